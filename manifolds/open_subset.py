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

    def _inspect(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        array, defect = super()._inspect(points, name)
        if self.contains is None:
            return array, defect
        with np.errstate(all="ignore"):
            inside = np.asarray(self.contains(array))
        if inside.shape != defect.shape:
            raise ValueError(
                f"contains must give one boolean per point, but gave shape {inside.shape} for points of shape "
                f"{array.shape}. Index coordinates as x[..., k], and reduce with axis=-1."
            )
        return array, np.where(inside, defect, np.inf)

    def _diagnose(self, point: Array) -> str:
        return f"is outside the domain: contains({point.tolist()}) is false. Leave it out."

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        """Normal vectors that fall inside, at the first scale where enough do."""
        for scale in (1, 0.1, 10, 0.01, 100, 1e-4, 1e4):
            candidates = generator.normal(scale=scale, size=(200 * count + 1000, self.dim))
            inside = candidates[self.belongs(candidates)]
            if len(inside) >= count:
                return inside[:count]
        raise ValueError(f"Random vectors hardly ever fall in this {self!r}. Draw its points yourself.")
