"""A finite group of maps of a manifold, checked on a few probe points."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like, namespace
from geodesica._formulas import rigid
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.spd import SPD
from geodesica.manifolds.value import Value

Symmetries: TypeAlias = Sequence[Callable[[Array], Array]] | ArrayLike

_EXACT, _PRINTED = 1e-7, 5e-3  # relative errors allowed to functions, and to products of rounded matrices


def probe_points(manifold: Manifold) -> Array:
    """A few points in general position, always the same."""
    points = manifold.random_point(32, 0)
    points = points[manifold.belongs(points)][:7]
    if len(points) < 2:
        raise ValueError(f"Symmetries are checked on random points, but those of {manifold!r} do not belong to it.")
    return manifold.validate(points)


class FiniteGroup(Value):
    """Distinct maps, closed under composition. Element 0 is the identity, and `inverses[k]` undoes element k."""

    def __init__(self, manifold: Manifold, symmetries: Symmetries) -> None:
        self.manifold = manifold
        probes = probe_points(manifold)
        self.elements = self._read(symmetries, probes)
        images = self.orbit(probes).reshape(len(self), -1)
        if not np.isfinite(images).all():
            raise ValueError("symmetries must give finite values at every point.")
        table, given = self._multiplication_table(images, probes)
        self.inverses = table.argmin(axis=1)
        self._refine(table)
        kept = manifold.belongs(self.orbit(probes)).all(axis=1)
        if not kept.all():
            raise ValueError(f"symmetries[{given[kept.argmin()]}] takes points off {manifold!r}.")
        self.given = given

    @staticmethod
    def of(manifold: Manifold, symmetries: Symmetries) -> "FiniteGroup":
        if callable(symmetries):
            symmetries = [symmetries]
        functions = isinstance(symmetries, list | tuple) and all(map(callable, symmetries))
        return (_Functions if functions else _Matrices)(manifold, symmetries)

    def __len__(self) -> int:
        return len(self.elements)

    def orbit(self, points: Array, elements: slice = slice(None)) -> Array:
        """The images under the elements, along a new first axis."""
        leading = points.ndim - len(self.manifold.point_shape)
        return self.apply(np.arange(len(self))[elements].reshape(-1, *(1,) * leading), points)

    def apply(self, index: Array, points: Array) -> Array:
        """The image of each point under the element that `index` picks for it."""
        raise NotImplementedError

    def _read(self, symmetries: Any, probes: Array) -> Array:
        """The identity, then the elements as given."""
        raise NotImplementedError

    def _refine(self, table: Array) -> None:
        pass

    def _multiplication_table(self, images: Array, probes: Array) -> tuple[Array, Array]:
        """Drop repeated elements. Return which is "j, then i" at [i, j], and where each stood among those given."""
        from scipy.spatial import KDTree

        size = abs(images).max()
        twins = KDTree(images).query_ball_point(images, 10 * _EXACT * size, p=np.inf)
        distinct = np.unique([min(found) for found in twins])
        self.elements, images, given = self.elements[distinct], images[distinct], distinct - 1
        tree, slack = KDTree(images), size * (_PRINTED if self.is_linear else _EXACT)
        table = np.empty((len(self), len(self)), int)
        for i in range(len(self)):
            twice = self.apply(np.array(i), images.reshape(len(self), *probes.shape))
            gaps, table[i] = tree.query(twice.reshape(len(self), -1), p=np.inf)
            if gaps.max() > slack:
                raise ValueError(
                    f"symmetries is not closed: symmetries[{given[gaps.argmax()]}] followed by symmetries[{given[i]}] "
                    "is none of them. List every element of the group, not only its generators."
                )
            if len(set(table[i])) < len(self):
                raise ValueError(f"symmetries is not closed: none of them undoes symmetries[{given[i]}].")
        return table, given

    @property
    def is_linear(self) -> bool:
        """Whether `apply` also carries tangent vectors along."""
        return isinstance(self, _Matrices)


class _Matrices(FiniteGroup):
    def apply(self, index: Array, points: Array) -> Array:
        matrices = like(self.elements[index], points)
        if len(self.manifold.point_shape) == 1:
            return namespace(points).einsum("...ij,...j->...i", matrices, points)
        if isinstance(self.manifold, SPD):
            return matrices @ points @ matrices.mT
        return rigid.compose(points, matrices) if points.shape[-2:] == (3, 3) else points @ matrices

    def _read(self, symmetries: Any, probes: Array) -> Array:
        matrices = as_finite(symmetries.as_matrix() if hasattr(symmetries, "as_matrix") else symmetries, "symmetries")
        shape = tuple(self.manifold.point_shape)
        n = shape[-1] if shape else 0
        turns_poses = shape == (4, 4) and matrices.shape[-2:] == (3, 3) and not isinstance(self.manifold, SPD)
        if len(shape) > 2 or matrices.ndim > 3 or not (turns_poses or matrices.shape[-2:] == (n, n)):
            raise ValueError(
                f"symmetries must be a list of functions, or matrices of shape (order, {n}, {n}) that multiply the "
                f"points of {self.manifold!r}, but has shape {matrices.shape}."
            )
        k = matrices.shape[-1]
        elements = np.tile(np.eye(n), (1 + matrices.size // k**2, 1, 1))
        elements[1:, :k, :k] = matrices
        return elements

    def _refine(self, table: Array) -> None:
        """Make rounded matrices an exact group. Each round averages g = (g·h)·h⁻¹ over h, which squares the error."""
        matrices, identity = self.elements, np.eye(self.elements.shape[-1])
        products = table if len(self.manifold.point_shape) == 1 or isinstance(self.manifold, SPD) else table.T
        orthogonal = abs(matrices @ matrices.mT - identity).max() < _PRINTED
        for _ in range(3):
            if orthogonal:
                matrices = matrices - 0.5 * matrices @ (matrices.mT @ matrices - identity)
            inverses = np.linalg.inv(matrices)
            matrices = matrices + [
                (matrices[row] @ inverses - g).mean(0) for g, row in zip(matrices, products, strict=True)
            ]
        matrices[0] = identity
        self.elements = matrices


class _Functions(FiniteGroup):
    def apply(self, index: Array, points: Array) -> Array:
        shape = tuple(self.manifold.point_shape)
        leading = np.broadcast_shapes(index.shape, points.shape[: points.ndim - len(shape)])
        images = np.broadcast_to(points, leading + shape).copy()
        stack, choices = images.reshape(-1, *shape), np.broadcast_to(index, leading).ravel()
        for k in range(1, len(self)):
            chosen = np.flatnonzero(choices == k)
            if len(chosen):
                stack[chosen] = self.elements[k](stack[chosen])
        return images

    def _read(self, symmetries: Any, probes: Array) -> Array:
        elements = np.empty(1 + len(symmetries), object)
        for k, function in enumerate(symmetries):
            one_by_one = _OneByOne(function)
            expected = one_by_one(probes.copy())
            if expected.shape != probes.shape:
                raise ValueError(f"symmetries[{k}] must return a point, not an array of shape {expected.shape[1:]}.")
            try:
                stacked = np.asarray(function(probes.copy()))
                takes_stacks = (
                    stacked.shape == probes.shape and abs(stacked - expected).max() <= _EXACT * abs(expected).max()
                )
            except (ValueError, TypeError, IndexError):
                takes_stacks = False
            elements[k + 1] = function if takes_stacks else one_by_one
        return elements


class _OneByOne(Value):
    """A function of one point, such as `lambda x: g @ x`, applied to a stack."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function

    def __call__(self, points: Array) -> Array:
        return np.array([self.function(point) for point in points], float)
