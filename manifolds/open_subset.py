"""A domain of coordinates."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.euclidean_space import EuclideanSpace


class OpenSubset(EuclideanSpace):
    """The vectors of `d` numbers for which `contains`, a map from (..., d) to booleans (...), is true."""

    _fixed = (*EuclideanSpace._fixed, "contains")

    def __init__(self, d: int, contains: Callable[[Array], ArrayLike] | None = None) -> None:
        super().__init__(d)
        self.contains = contains

    def projection(self, array: ArrayLike) -> Array:
        """The points themselves. Nothing outside an open set has a nearest point in it, so that raises."""
        return self.validate(array, "array").copy()

    @property
    def may_have_holes(self) -> bool:
        return self.contains is not None or super().may_have_holes

    def _inspect(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        array, defect = super()._inspect(points, name)
        if self.contains is None:
            return array, defect
        with np.errstate(all="ignore"):
            inside = np.asarray(self.contains(array))
            if array.shape == (self.dim, self.dim):  # here a mistaken x[k] for x[..., k] would have the right shape
                self._inspect(array[[*range(self.dim), 0]], name)
        if inside.shape != defect.shape:
            raise ValueError(
                f"contains must give one boolean per point, but gave shape {inside.shape} for points of shape "
                f"{array.shape}. Index coordinates as x[..., k], and reduce with axis=-1."
            )
        return array, np.where(inside, defect, np.inf)

    def _diagnose(self, point: Array) -> str:
        return f"is outside the domain: contains({point.tolist()}) is false. Leave it out."

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        """Normal vectors that fall inside. If too few do, a random walk from what a search at all scales finds."""
        candidates = generator.normal(size=(200 * count + 1000, self.dim))
        inside = candidates[self.belongs(candidates)]
        if len(inside) >= count:
            return inside[:count]
        shape = (200_000, self.dim)
        common, own = (
            generator.uniform(-6, 6, (shape[0], 1)),
            generator.normal(size=shape) * generator.random((shape[0], 1)),
        )
        candidates = generator.choice([-1, 1], shape, p=[0.25, 0.75]) * 10 ** (common + own)
        inside = candidates[self.belongs(candidates)]
        if not len(inside):
            raise ValueError(f"No random point was found in this {self!r}. Centre and scale its coordinates.")
        points = generator.choice(inside, count)
        for _ in range(20):
            moved = points * (1 + generator.normal(size=points.shape) * 10 ** generator.uniform(-4, -1, (count, 1)))
            points = np.where(self.belongs(moved)[:, None], moved, points)
        return points
