"""The Fisher metric on probability vectors."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like, namespace
from geodesica._formulas import spheres
from geodesica._formulas.rows import combine
from geodesica._formulas.special import angle_over_sine
from geodesica._kernels.linalg.rows import DOT
from geodesica._kernels.sphere import simplex as kernels
from geodesica._typing import Array
from geodesica.manifolds import Simplex, Sphere, checked
from geodesica.manifolds.arrays import as_real
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.isometric import ImageChart, IsometricMetric
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.pairwise import refine_near


class FisherSimplex(IsometricMetric):
    """The Fisher–Rao metric of categorical distributions: dist(p, q) = 2·arccos Σ√(p·q).

    The inner product at p is Σ u·v/p, and the points 2√p lie on a sphere of radius 2. The metric is incomplete: a
    geodesic reaches an edge, where some probability is 0. `exp` bounces back from there, but `log` no longer undoes it.
    `chart(p).contains` tells the two sides apart.

    Args:
        simplex: `Simplex(d)`, for d + 1 categories.

    References:
        Atkinson and Mitchell (1981). Rao's distance measure. Sankhyā, Series A.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Simplex
        >>> from geodesica.metrics import FisherSimplex
        >>> metric = FisherSimplex(Simplex(1))
        >>> round(float(metric.dist([0.25, 0.75], [0.75, 0.25]) / np.pi), 4)
        0.3333
    """

    keeps_geometry, stretch, injectivity_radius = True, 2.0, 0.0

    def __init__(self, simplex: Simplex) -> None:
        super().__init__(self.require(simplex, Simplex, "Simplex(d)"))
        self.metric = Round(Sphere(simplex.dim))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.manifold!r})"

    def to_image(self, points: Array) -> Array:
        """The square roots."""
        return namespace(points).sqrt(points)

    def from_image(self, images: Array) -> Array:
        """The squares."""
        return images * images

    def push(self, vectors: Array, base_point: Array) -> Array:
        """v/(2√p)."""
        return vectors * (0.5 / self.to_image(base_point))

    def pull(self, vectors: Array, base_point: Array) -> Array:
        """2√p·v."""
        return vectors * (2 * self.to_image(base_point))

    def _log_if_clean(self, point: ArrayLike, base_point: ArrayLike) -> Array | None:
        if type(self.manifold) is not Simplex:
            return None
        shape = self.manifold.point_shape
        return kernels.log(as_real(point, "point", shape), as_real(base_point, "base_point", shape))

    @checked(fused=_log_if_clean)
    def log(self, point: Array, base_point: Array) -> Array:
        """Along the great circle."""
        return self.pull(_arcs(point, base_point), base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """From the chord, which keeps the digits of close points."""
        chords = _chords(a, b)
        squares = combine(chords, chords, DOT)
        if isinstance(chords, np.ndarray):
            return 16 * np.arcsin(0.5 * np.sqrt(squares)) ** 2
        return 4 * squares * angle_over_sine(0.25 * squares, (1 - 0.25 * squares) ** 0.5) ** 2

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """The angles between all pairs."""
        return refine_near(super().pairwise_dist(X, Y), self.unchecked.squared_dist, X, Y)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are twice those of `Round` for the square roots."""
        return _OrthantChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """p·(g − Σ p·g), the field of the replicator equation."""
        return base_point * (gradient - np.vecdot(gradient, base_point)[..., None])

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """Jeffreys' prior: −½·Σ log p, less a constant."""
        return -0.5 * (np.log(points).sum(axis=-1) + math.log(points.shape[-1]))

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Always: no two points are a quarter turn apart, so the variance is convex."""
        return np.ones(len(reach), bool)


def _chords(a: Array, b: Array) -> Array:
    """√a − √b."""
    return (a - b) / (namespace(a).sqrt(a) + namespace(b).sqrt(b))


def _arcs(points: Array, bases: Array) -> Array:
    """The `log` on the unit sphere."""
    chords = _chords(points, bases)
    drops = 0.5 * combine(chords, chords, DOT)[..., None]  # 1 − cos θ
    squares = drops * (2 - drops)
    if isinstance(chords, np.ndarray):
        sines = np.sqrt(squares) + 1e-300
        ratios = np.arctan2(sines, 1 - drops) / sines
    else:
        ratios = angle_over_sine(squares, 1 - drops)
    return ratios * spheres.tangent_parts(chords, namespace(bases).sqrt(bases))


class _OrthantChart(ImageChart):
    @checked
    def to_coords(self, points: Array) -> Array:
        return 2 * spheres.lower(_arcs(points, like(self.base_point, points)), self.image.base_point)

    @checked
    def contains(self, coords: Array) -> Array:
        inside = (self.image.unchecked.from_coords(0.5 * coords) > 0).all(axis=-1)
        return inside & (np.vecdot(coords, coords) < math.pi**2)

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        """There is no cut locus: a geodesic that leaves the domain has crossed an edge."""
        return ~self.unchecked.contains(coords)
