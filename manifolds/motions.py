"""Rotations and rigid transforms in any dimension. Those of three dimensions have kernels, and are in `rigid`."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, like, namespace, zeros
from geodesica._formulas import skew
from geodesica._formulas.orthogonal import expm1, eye, joined, orthonormalise, singular_function
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, largest_entry, positive_integer
from geodesica.manifolds.base import require_room_for_basis
from geodesica.manifolds.checking import checked
from geodesica.manifolds.frames import frame_defect
from geodesica.manifolds.lie_group import LieGroup
from geodesica.manifolds.rigid import SE3, SO3, diagnose_motion


class MotionGroup(LieGroup):
    """What `SO` and `SE` share: square matrices whose upper left n×n block is a rotation.

    A twist has the rates at which axis i turns towards axis j, for the pairs i < j row by row, and then any n of
    translation.
    """

    tolerance = 1e-3
    may_have_holes = False
    has_shifts: bool

    def __new__(cls, n: int | None = None, *given: Any, **named: Any) -> Any:
        if cls in (SO, SE) and n is not None and positive_integer(n, "n", 2) == 3:
            return SE3() if cls.has_shifts else SO3()
        return super().__new__(cls)

    def __init__(self, n: int) -> None:
        self.n = positive_integer(n, "n", 2)
        self.n_turns, size = self.n * (self.n - 1) // 2, self.n + self.has_shifts
        self.dim, self.point_shape, self.identity = (
            self.n_turns + self.n * self.has_shifts,
            (size, size),
            identity(size),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def parts(self, matrices: Array) -> tuple[Array, Array]:
        """Split points or tangent vectors into their rotation and translation parts.

        Args:
            matrices: Arrays of shape (..., *point_shape).

        Returns:
            The blocks (..., n, n), and the translations as columns (..., n, 1), or (..., n, 0) on `SO`.
        """
        return matrices[..., : self.n, : self.n], matrices[..., : self.n, self.n :]

    def whole(self, blocks: Array, shifts: Array, corner: float) -> Array:
        """Assemble matrices from their rotation and translation parts. It is the inverse of `parts`.

        Args:
            blocks: Matrices of shape (..., n, n).
            shifts: Translations of shape (..., n, 1). `SO` ignores them.
            corner: The last entry: 1 for a point, and 0 for a tangent vector.

        Returns:
            Arrays of shape (..., *point_shape).
        """
        if not self.has_shifts:
            return blocks
        return joined([joined([blocks, shifts], -1), like(corner * self.identity[-1:], blocks)], -2)

    def twist_parts(self, twists: Array) -> tuple[Array, Array]:
        """Split twists into their rotation and translation parts, as `parts(hat(twists))` does.

        Args:
            twists: Twists of shape (..., dim).

        Returns:
            Skew matrices (..., n, n), and translations as columns (..., n, 1), or (..., n, 0) on `SO`.
        """
        shifts = twists[..., self.n_turns :].reshape(*twists.shape[:-1], self.n, int(self.has_shifts))
        return skew.hat(twists[..., : self.n_turns], self.n), shifts

    def twists(self, spins: Array, shifts: Array) -> Array:
        """Assemble twists from their rotation and translation parts. It is the inverse of `twist_parts`.

        Args:
            spins: Skew matrices of shape (..., n, n).
            shifts: Translations of shape (..., n, 1). `SO` ignores them.

        Returns:
            Twists of shape (..., dim).
        """
        turns = skew.vee(spins)
        return joined([turns[..., None], shifts], -2)[..., 0] if self.has_shifts else turns

    def projection(self, array: ArrayLike) -> Array:
        """Replace the n×n block by the rotation nearest to it. A translation is kept."""
        blocks, shifts = self.parts(as_finite(array, "array", self.point_shape))
        sizes = largest_entry(blocks, blocks.shape[-2:])[..., None, None] + 1e-300
        return self.whole(singular_function(blocks / sizes, proper=True), shifts, 1.0)

    @checked
    def compose(self, a: Array, b: Array) -> Array:
        """`a @ b`, which applies `b`, then `a`."""
        return a @ b

    @checked
    def inverse(self, point: Array) -> Array:
        """The inverse matrix."""
        turns, shifts = self.parts(point)
        return self.whole(1.0 * turns.mT, -turns.mT @ shifts, 1.0)

    @checked
    def hat(self, twist: Array) -> Array:
        """The skew matrix of the turns, with any translation in the last column."""
        return self.whole(*self.twist_parts(twist), 0.0)

    def vee(self, tangent_vec: ArrayLike) -> Array:
        """The inverse of `hat`."""
        return self.unchecked.body_twist(tangent_vec, self.identity)

    @checked(skip=("tangent_vec", "name"))
    def body_twist(self, tangent_vec: Any, base_point: Array, name: str = "tangent_vec") -> Array:
        """The twist ξ for which `tangent_vec = base_point @ hat(ξ)`."""
        vectors = tangent_vec if is_tensor(tangent_vec) else self.validate_tangent(tangent_vec, base_point, name)
        back = like(self.parts(base_point)[0], vectors).mT
        return self.twists(*(back @ part for part in self.parts(vectors)))

    def from_body_twist(self, twists: Array, bases: Array) -> Array:
        return like(bases, twists) @ self.unchecked.hat(twists)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        (blocks, shifts), turns = self.parts(array), self.parts(base_point)[0]
        return self.whole(0.5 * (blocks - turns @ blocks.mT @ turns), shifts, 0.0)

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """`base_point @ hat(e)` for the unit twists e."""
        require_room_for_basis(self)
        return self.from_body_twist(np.eye(self.dim), base_point[..., None, :, :])

    @checked
    def group_exp(self, twist: Array) -> Array:
        """The matrix exponential of `hat(twist)`: a screw motion."""
        spins, shifts = self.twist_parts(twist)
        shifts = _mean_turn(spins) @ shifts if self.has_shifts else shifts
        return self.whole(eye(self.n, spins) + expm1(spins), shifts, 1.0)

    @checked
    def group_log(self, point: Array) -> Array:
        """The twist that `group_exp` takes to `point`, and that turns no plane by more than π."""
        turns, shifts = self.parts(point)
        spins = skew.rotation_log(turns - eye(self.n, turns))
        return self.twists(
            spins, namespace(spins).linalg.inv(_mean_turn(spins)) @ shifts if self.has_shifts else shifts
        )

    def adjoint_times(self, twists: Array, points: Array) -> Array:
        (spins, slides), (turns, shifts) = self.twist_parts(twists), self.parts(like(points, twists))
        spins = turns @ spins @ turns.mT
        return self.twists(spins, turns @ slides - spins @ shifts)

    def adjoint(self, point: ArrayLike) -> Array:
        """The (..., dim, dim) matrix A for which `point @ group_exp(ξ) = group_exp(A·ξ) @ point`."""
        return self.adjoint_times(np.eye(self.dim), self._with_twist_axis(point, "point")).mT

    def ad(self, twist: ArrayLike) -> Array:
        """The (..., dim, dim) matrix of the bracket η ↦ [twist, η]."""
        matrices = self.hat(twist)[..., None, :, :]
        return self.twists(*self.parts(matrices @ self._generators - self._generators @ matrices)).mT

    @cached_property
    def _generators(self) -> Array:
        return self.tangent_basis(self.identity)

    def act(self, transform: ArrayLike, points: ArrayLike) -> Array:
        """Apply rotations or rigid transforms to points of space.

        Args:
            transform: Elements of the group, of shape (..., *point_shape).
            points: Positions of shape (..., n). Their leading axes broadcast against those of `transform`.

        Returns:
            The moved positions, of shape (..., n).
        """
        turns, shifts = self.parts(self.validate(transform, "transform"))
        return (turns @ as_finite(points, "points", (self.n,))[..., None])[..., 0] + shifts.sum(axis=-1)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Uniform rotations, and standard normal translations."""
        return self.projection(random_state.normal(size=(n_samples, *self.point_shape)))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        xp, (turns, shifts) = namespace(array), self.parts(array)
        with np.errstate(all="ignore"):
            errors = frame_defect(turns.mT)
            if self.has_shifts:
                last_row = abs(array[..., -1, :] - like(self.identity[-1], array)) + 0 * shifts.sum(-2)
                errors = xp.maximum(errors, xp.amax(last_row, -1))
            return xp.where(xp.linalg.det(turns) > 0, errors, np.inf)

    def snap(self, points: Array, rounded: Array) -> Array:
        snapped = points.copy()
        snapped[rounded] = self.smooth_projection(points[rounded])
        return snapped

    def smooth_projection(self, points: Array) -> Array:
        turns, shifts = self.parts(points)
        return self.whole(orthonormalise(turns), shifts, 1.0)

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        """The block is judged by its own size, which a long translation would hide."""
        sizes = largest_entry(self.parts(vectors)[0], (self.n, self.n)) + 1e-9
        return largest_entry(vectors - self.unchecked.to_tangent(vectors, base_point), self.point_shape) / sizes

    def diagnose(self, point: Array) -> str:
        return diagnose_motion(point, self.n, self.tolerance) or super().diagnose(point)


def _mean_turn(spins: Array) -> Array:
    """The mean of exp(t·spin) over t from 0 to 1."""
    n = spins.shape[-1]
    return expm1(joined([joined([spins, eye(n, spins)], -1), zeros((n, 2 * n), spins)], -2))[..., :n, n:]


class SO(MotionGroup):
    """The special orthogonal group SO(n): rotation matrices in any dimension. Its metric is `BiInvariant`.

    A twist lists the rates at which axis i turns towards axis j, for i < j row by row. The exception is `SO(3)`, which
    is `SO3()`, whose twists are rotation vectors.

    Args:
        n: The dimension of the space that is rotated, at least 2. Points have shape (n, n).
    """

    has_shifts = False


class SE(MotionGroup):
    """The special Euclidean group SE(n): rigid transforms in any dimension, as matrices [[R, t], [0, 1]].

    A twist is one of `SO(n)` followed by n entries of translation, so (θ, x, y) in the plane. `SE(3)` is `SE3()`. Its
    metrics are `LeftInvariant` and `RightInvariant`.

    Args:
        n: The dimension of the space that is moved, at least 2. Points have shape (n + 1, n + 1).
    """

    has_shifts = True
