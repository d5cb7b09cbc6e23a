"""What operations on fields need of a geometry: logs of many neighbours, and steps from many bases.

Neighbours are indices (K, B) into a stack of points. Tangent vectors are rows of numbers, in a form of the model's own.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._kernels.linalg.packing import unpack
from geodesica._kernels.spd import neighbours as spd_neighbours
from geodesica._kernels.spd import spectral
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items, per_item, zero_where_equal
from geodesica.metrics.core.chart import row_times
from geodesica.metrics.core.means.variance import VarianceModel

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric


class Mapping(NamedTuple):
    """A change of coordinates for rows of numbers or for points, and its inverse."""

    there: Callable[[Array], Array]
    back: Callable[[Array], Array]


UNCHANGED = Mapping(np.asarray, np.asarray)


class NeighbourModel:
    """For any metric. Vectors are the flattened results of `log`."""

    flat = False
    """Whether `straightening` is exact."""
    temporaries = 10
    """About how many copies of its samples a call holds at once."""

    def __init__(self, metric: "RiemannianMetric") -> None:
        self.metric = metric
        self.point_shape = tuple(metric.manifold.point_shape)

    def straightening(self, points: Array) -> Mapping | None:
        """From points to vectors whose averages are near the means of the points, if such a map is known."""
        return None

    def logs(self, points: Array, neighbours: Array, bases: Array) -> tuple[Array, Array]:
        """The logs (K, B, width) of points[neighbours] at the bases, and their squared norms."""
        gathered = points.take(neighbours, axis=0)
        with np.errstate(all="ignore"):
            logs = np.asarray(self.metric._try_log(gathered, bases), float)
        if np.isnan(logs).any():  # many a `log` divides zero by zero at its base point
            logs = zero_where_equal(logs, gathered, bases, self.point_shape)
        if not np.isfinite(logs).all():
            raise ValueError(
                f"The distances between some voxels are not finite under {self.metric!r}. "
                "Check its log on these points."
            )
        return flatten_items(logs, self.point_shape), np.asarray(self.metric.inner_product(logs, logs, bases))

    def squared_norm(self, vectors: Array, bases: Array) -> Array:
        vectors = vectors.reshape(vectors.shape[:-1] + self.point_shape)
        return np.asarray(self.metric.inner_product(vectors, vectors, bases))

    def advance(self, vectors: Array, bases: Array) -> Array:
        """`exp`. A point that would leave the manifold stays where it is."""
        return VarianceModel(self.metric).advance(vectors.reshape(bases.shape), bases)

    def stiffness(self, squares: Array) -> Array:
        """A bound on the Hessian of ½dist², concave in these squared distances. It is 1 in flat space."""
        return np.full(squares.shape, np.inf)

    def alignment(self, bases: Array) -> Mapping:
        """From vectors at the bases to rows of the same length, which can be compared between nearby bases.

        A chart's axes may jump from one base to the next. The nearest orthonormal axes among the entries do not.
        """
        chart, dim = self.metric.chart(bases), self.metric.manifold.dim
        frames = flatten_items(chart.to_tangent(np.eye(dim)[:, None]), self.point_shape).swapaxes(0, 1)
        values, rows = spectral.eigh(frames @ frames.mT)
        scales = np.maximum(values, 1e-14 * values.max(axis=-1, keepdims=True)) ** -0.5
        axes = rows.mT @ (per_item(scales, (1,)) * rows) @ frames
        return Mapping(
            lambda vectors: row_times(chart._from_tangent(vectors.reshape(bases.shape)), axes),
            lambda aligned: row_times(row_times(aligned, axes.mT), frames),
        )


class _OrthonormalModel(NeighbourModel):
    """Vectors are coordinates in an orthonormal frame that varies smoothly with the base."""

    def squared_norm(self, vectors: Array, bases: Array) -> Array:
        return np.einsum("...i,...i", vectors, vectors)

    def alignment(self, bases: Array) -> Mapping:
        return UNCHANGED


class FlatNeighbours(_OrthonormalModel):
    """All methods but `straightening` work on the vectors that it gives."""

    flat, temporaries = True, 4

    def __init__(self, metric: "RiemannianMetric", embedding: Mapping) -> None:
        super().__init__(metric)
        self.embedding = embedding

    def straightening(self, points: Array) -> Mapping:
        return self.embedding

    def logs(self, points: Array, neighbours: Array, bases: Array) -> tuple[Array, Array]:
        logs = points.take(neighbours, axis=0)
        logs -= bases
        return logs, self.squared_norm(logs, bases)

    def advance(self, vectors: Array, bases: Array) -> Array:
        return bases + vectors

    def stiffness(self, squares: Array) -> Array:
        return np.ones(squares.shape)


class WhitenedNeighbours(_OrthonormalModel):
    """For the affine-invariant metric. Vectors are packed, after whitening by the base's Cholesky factor."""

    def __init__(self, metric: "RiemannianMetric", scale: float) -> None:
        super().__init__(metric)
        self.scale, self.temporaries = scale, 3 if self.point_shape == (3, 3) else 6

    def straightening(self, points: Array) -> Mapping:
        """The log-Euclidean map once the points are whitened, so that it commutes with Σ ↦ AΣAᵀ."""
        some = points[:: len(points) // 256 + 1]
        centre = self.metric._find_means(some[:, None], np.full((1, 1), 1 / len(some)), None, 1e-3, 20).mean[0]
        return Mapping(
            lambda points: spectral.packed_log(points, centre), lambda rows: spectral.white_exp(unpack(rows), centre)
        )

    def logs(self, points: Array, neighbours: Array, bases: Array) -> tuple[Array, Array]:
        if self.point_shape == (3, 3):
            logs, squares = spd_neighbours.packed_logs(points, neighbours, bases)
        else:
            logs = spectral.packed_log(points.take(neighbours, axis=0), bases)
            squares = self.squared_norm(logs, bases)
        if self.scale != 1:
            logs *= self.scale**0.5
            squares *= self.scale
        return logs, squares

    def advance(self, vectors: Array, bases: Array) -> Array:
        return spectral.white_exp(unpack(vectors / self.scale**0.5), bases)

    def stiffness(self, squares: Array) -> Array:
        """δ·coth δ ≤ √(1 + δ²), where δ² is at most half the squared distance."""
        return np.sqrt(1 + squares * (0.5 / self.scale))
