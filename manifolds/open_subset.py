"""A domain of coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.checking import checked
from geodesica.manifolds.euclidean_space import EuclideanSpace


class OpenSubset(EuclideanSpace):
    """An open set of vectors, such as the parameters of a family of distributions.

    It is the domain for a `CoordinateMetric` or `FisherRao`.

    Args:
        d: The dimension. Points have shape (d,).
        contains: A function from vectors (..., d) to booleans (...) that is true inside. With None, every vector
            belongs.

    Examples:
        >>> from geodesica.manifolds import OpenSubset
        >>> half_plane = OpenSubset(2, lambda x: x[..., 1] > 0)
        >>> half_plane.belongs([[0, 1], [0, -1]]).tolist()
        [True, False]
    """

    def __init__(self, d: int, contains: Callable[[Array], ArrayLike] | None = None) -> None:
        super().__init__(d)
        self.contains = contains

    def projection(self, array: ArrayLike) -> Array:
        """The points themselves. Nothing outside an open set has a nearest point in it, so that raises."""
        return self.validate(array, "array").copy()

    @property
    def may_have_holes(self) -> bool:  # type: ignore[override]
        """Nothing is known about `contains`."""
        return self.contains is not None

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        defect = super().defect(array, dtype)
        if self.contains is None:
            return defect
        with np.errstate(all="ignore"):
            inside = np.asarray(self.contains(array))
            if array.shape == (self.dim, self.dim):  # here a mistaken x[k] for x[..., k] would have the right shape
                self.defect(array[[*range(self.dim), 0]], dtype)
        if inside.shape != defect.shape:
            raise ValueError(
                f"contains must give one boolean per point, but gave shape {inside.shape} for points of shape "
                f"{array.shape}. Index coordinates as x[..., k], and reduce with axis=-1."
            )
        return np.where(inside, defect, np.inf)

    def diagnose(self, point: Array) -> str:
        return f"is outside the domain: contains({point.tolist()}) is false. Leave it out."

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Normal vectors that fall inside. If too few do, a random walk from what a search at all scales finds."""
        candidates = random_state.normal(size=(200 * n_samples + 1000, self.dim))
        inside = candidates[self.belongs(candidates)]
        if len(inside) >= n_samples:
            return inside[:n_samples]
        shape = (200_000, self.dim)
        common, own = (
            random_state.uniform(-6, 6, (shape[0], 1)),
            random_state.normal(size=shape) * random_state.random((shape[0], 1)),
        )
        candidates = random_state.choice([-1, 1], shape, p=[0.25, 0.75]) * 10 ** (common + own)
        inside = candidates[self.belongs(candidates)]
        if not len(inside):
            raise ValueError(f"No random point was found in this {self!r}. Centre and scale its coordinates.")
        points = random_state.choice(inside, n_samples)
        for _ in range(20):
            moved = points * (
                1 + random_state.normal(size=points.shape) * 10 ** random_state.uniform(-4, -1, (n_samples, 1))
            )
            points = np.where(self.belongs(moved)[:, None], moved, points)
        return points
