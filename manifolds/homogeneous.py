"""Spaces on which a group takes any point to any other."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.manifolds.arrays import as_finite, flatten_items
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked
from geodesica.manifolds.lie_group import LieGroup

# Times and weights of a central difference of sixth order.
_TIMES = np.array([0.01, -0.01, 0.02, -0.02, 0.03, -0.03])
_WEIGHTS = np.array([1.5, -1.5, -0.6, 0.6, 0.1, -0.1]) / (2 * abs(_TIMES))
_NOISE = 1e-8


class NoInvariantMetricError(ValueError):
    """No Riemannian metric on the space is left unchanged by its group."""


class HomogeneousSpace(Manifold):
    """A homogeneous space: all the points to which a Lie group can move one origin.

    `HomogeneousMetric` gives it an invariant metric, if it has one. Both functions must broadcast over leading axes.

    Args:
        group: The Lie group, such as `SE3()`.
        action: `action(g, x)` moves the points x by the group elements g.
        origin: One point of the space. It sets `point_shape`.
        placement: `placement(x)` is any group element that takes the origin to x. It also gets arrays that are off the
            space, since `projection` is `action(placement(x), origin)`.

    References:
        Pennec. Statistical Computing on Riemannian Manifolds. Lecture slides.
    """

    may_have_holes = False

    def __init__(
        self,
        group: LieGroup,
        action: Callable[[Array, Array], Array],
        origin: ArrayLike,
        placement: Callable[[Array], Array],
    ) -> None:
        if not isinstance(group, LieGroup) or not callable(action) or not callable(placement):
            raise ValueError(
                "HomogeneousSpace needs a Lie group, a function action(g, x), a point and a function of x."
            )
        self.group, self.action, self.placement = group, action, placement
        self.origin = as_finite(origin, "origin").copy()
        self.origin.setflags(write=False)
        self.point_shape = self.origin.shape
        self._require_laws()
        velocities = self._derivative(flatten_items(self._curves(np.eye(group.dim)), self.point_shape))
        twists, speeds, _ = np.linalg.svd(velocities, full_matrices=False)
        self.dim = int(np.sum(speeds > 1e-11 * max(speeds[0], abs(self.origin).max())))
        if not self.dim:
            raise ValueError(f"{group!r} does not move this origin, so the space is a single point.")
        self._twists = twists[:, : self.dim].T  # orthonormal, and across those that leave the origin in place
        self._neighbours = self._curves(self._twists)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.group!r}, dim={self.dim})"

    def projection(self, array: ArrayLike) -> Array:
        """Where the placement of each array takes the origin."""
        return self.action(self.placement(as_finite(array, "array", self.point_shape)), self.origin)

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """One basis at the origin, carried along by the placement."""
        return self.placed_basis(self.placement(base_point))

    def differentiate(self, function: Callable[[Array], Array]) -> Array:
        """Differentiate a function at the origin along the tangent basis there, by central differences.

        Args:
            function: A map from points of shape (..., *point_shape) to vectors of shape (..., k).

        Returns:
            Derivatives of shape (..., dim, k).
        """
        return self._derivative(np.asarray(function(self._neighbours)))

    def act(self, element: ArrayLike, points: ArrayLike) -> Array:
        """Move points by group elements. This is `action`, with its arguments checked.

        Args:
            element: Elements of the group, whose leading axes broadcast against those of the points.
            points: Points of shape (..., *point_shape).

        Returns:
            The moved points, of shape (..., *point_shape).
        """
        return self.action(self.group.validate(element, "element"), self.validate(points))

    def random_isotropy(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw from the isotropy group (the stabiliser): the elements that leave the origin in place.

        Args:
            n_samples: How many to draw.
            random_state: A seed or a NumPy `Generator`. With None, each call draws anew.

        Returns:
            Group elements of shape (n_samples, *group.point_shape).
        """
        elements = self.group.random_point(n_samples, random_state)
        return self.group.compose(self.group.inverse(self.placement(self.action(elements, self.origin))), elements)

    def check_invariant_metric(self) -> None:
        """Raise `NoInvariantMetricError` unless the group leaves some Riemannian metric unchanged.

        It does exactly when the elements that fix the origin preserve an inner product of its tangent vectors.
        """
        maps = self._twists @ self.group.adjoint(self.random_isotropy(12, 0)) @ self._twists.T
        identity = np.eye(self.dim**2)
        changes = np.array([np.kron(matrix.T, matrix.T) - identity for matrix in maps])
        # If an inner product is preserved, averaging any other over the group gives one. That average is the
        # projection onto the preserved forms, along the changes that the maps can make.
        preserved, unchanged = _null_space(np.concatenate(changes)), _null_space(np.concatenate(changes.mT))
        shares = np.linalg.lstsq(unchanged @ preserved.T, unchanged @ np.eye(self.dim).ravel(), rcond=_NOISE)[0]
        average = (shares @ preserved).reshape(self.dim, self.dim)
        values = np.linalg.eigvalsh(average + average.T)
        if values[0] > _NOISE * values[-1] > 0:
            return
        stretches = abs(np.linalg.eigvals(maps)).max() > 1.01
        raise NoInvariantMetricError(
            f"{self!r} has no metric that is invariant under {self.group!r}. The existence condition "
            "dist(h·x, origin) = dist(x, origin) must hold for every h that leaves the origin in place, but this "
            f"isotropy group is not compact: it {'stretches' if stretches else 'shears'} tangent vectors without "
            f"bound, so no inner product is preserved. {self._why_no_metric}"
        )

    _why_no_metric = "Use a smaller group, or add to the feature whatever pins those elements down."

    def _curves(self, twists: Array) -> Array:
        """Points (time, twist, ...) on the paths of the origin under one-parameter subgroups."""
        return self.action(self.group.group_exp(_TIMES[:, None, None] * twists), self.origin)

    @staticmethod
    def _derivative(values: Array) -> Array:
        """The velocities of the curves, from values of shape (..., time, twist, entries) along them."""
        return np.einsum("t,...tij->...ij", _WEIGHTS, values - values[..., :1, :, :])

    def placed_basis(self, placements: Array) -> Array:
        """Carry the tangent basis at the origin along by group elements.

        Args:
            placements: Valid group elements of shape (..., *group.point_shape).

        Returns:
            Bases of shape (..., dim, *point_shape), at the points to which they take the origin.
        """
        axis = -1 - len(self.group.point_shape)
        elements = np.expand_dims(placements, (axis - 1, axis))
        vectors = self.differentiate(lambda points: flatten_items(self.action(elements, points), self.point_shape))
        return vectors.reshape(vectors.shape[:-1] + self.point_shape)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return self.action(self.group.random_point(n_samples, random_state), self.origin)

    def _require_laws(self) -> None:
        a, b = self.group.random_point(7, 0), self.group.random_point(7, 1)
        points = np.asarray(self.action(b, self.origin))
        if points.shape != (7, *self.point_shape):
            raise ValueError(f"action(g, x) must broadcast: 7 elements and one point gave the shape {points.shape}.")
        laws = {
            "action(identity, x) must be x": (self.action(self.group.identity, points), points),
            "action(a, action(b, x)) must be action(a∘b, x)": (
                self.action(a, points),
                self.action(self.group.compose(a, b), self.origin),
            ),
            "action(placement(x), origin) must be x": (
                self.action(self.group.validate(self.placement(points), "placement(x)"), self.origin),
                points,
            ),
        }
        for law, (actual, expected) in laws.items():
            if not abs(actual - expected).max() <= 1e-6 * abs(expected).max():
                raise ValueError(f"{law}, and is not on random points.")


def _null_space(matrix: Array) -> Array:
    _, values, rows = np.linalg.svd(matrix, full_matrices=False)
    return rows[values <= _NOISE * max(values[0], 1.0)]
