"""The uniform distribution on a compact manifold or a geodesic ball."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import one_point
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning.distributions.base import Distribution
from geodesica.learning.distributions.covariance import LARGEST_DIM
from geodesica.learning.distributions.cut_locus import reach
from geodesica.learning.distributions.quadrature import draw_by_rejection, in_runs, most_nodes, normalise, sobol_nodes
from geodesica.manifolds.arrays import InvalidPointError, positive_integer, positive_number
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.names import MetricLike, resolve_metric

_VOLUME_GOAL = 5e-4


class Uniform(Distribution):
    """The uniform distribution on a compact manifold, such as the Haar measure of SO(3), or on a geodesic ball.

    The volume is integrated along geodesics from the centre, up to the radius, the cut locus or the manifold's edge.
    That is exact where all directions are alike, as on spheres and SO(3). Nothing is fitted.

    Args:
        metric: A Riemannian metric. With a `centre`, it may be a name.
        centre: The centre of the ball. It may be None for the whole manifold.
        radius: The geodesic radius of the ball. None takes the whole manifold, which must be compact.

    Attributes:
        log_volume: The logarithm of `volume`, which does not overflow.
        log_volume_error: The standard error of that, from the choice of directions.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import Uniform
        >>> hemisphere = Uniform("round", centre=[0, 0, 1], radius=np.pi / 2)
        >>> round(hemisphere.volume / np.pi, 6)
        2.0
        >>> bool((hemisphere.sample(100, random_state=0)[:, 2] > 0).all())
        True
    """

    @serial_blas()
    def __init__(self, metric: MetricLike, centre: ArrayLike | None = None, radius: float | None = None) -> None:
        if centre is not None:
            metric = resolve_metric(metric, np.asarray(centre)[None], "[centre]")
        if not isinstance(metric, RiemannianMetric):
            raise ValueError(
                f"metric must be a RiemannianMetric such as BiInvariant(SO3()), not {metric!r}. A name needs a centre."
            )
        if centre is None and radius is not None:
            raise ValueError("A ball needs a centre as well as a radius.")
        manifold = metric.manifold
        if manifold.dim > LARGEST_DIM:
            raise ValueError(
                f"A uniform distribution is normalised in at most {LARGEST_DIM} dimensions, and {manifold!r} has "
                f"{manifold.dim}. Use WrappedGaussian.from_factor for a distribution that is alike in all directions."
            )
        self.metric = self.metric_ = metric
        self.radius = math.inf if radius is None else positive_number(radius, "radius")
        point = manifold.random_point(1, 0)[0] if centre is None else one_point(manifold, centre, "centre")
        self._chart = metric.chart(point)
        self.centre = self._chart.base_point
        self._rim = (1 + 1e-12) * self.radius + 10 * metric.resolution(self.centre)
        # Coordinates z are stretched along each axis so that the domain is roughly round, whatever the units.
        axes = np.eye(manifold.dim)
        self._scales = self._reach(np.concatenate([axes, -axes])).reshape(2, -1).mean(axis=0)
        size, largest = 128, max(most_nodes(self._chart, 2**20) // 4, 128)
        self._integrate(size)
        while self.log_volume_error > _VOLUME_GOAL and size < largest:
            size = min(4 * size, largest)
            self._integrate(size)

    def __repr__(self) -> str:
        ball = f", centre={self.centre.tolist()}, radius={self.radius}" if self.radius < math.inf else ""
        return f"Uniform({self.metric_!r}{ball})"

    @property
    def volume(self) -> float:
        """The Riemannian volume of the manifold or the ball."""
        return math.exp(self.log_volume)

    def entropy(self) -> float:
        """Give the differential entropy.

        Returns:
            The logarithm of the volume.
        """
        return self.log_volume

    @chunkwise
    def score_samples(self, X: ArrayLike) -> Array:
        """Compute the log density at each point: −`log_volume`, or −inf outside the ball."""
        distances = np.sqrt(self.metric_.unchecked.squared_dist(self.metric_.manifold.validate(X, "X"), self.centre))
        return np.where(distances <= self._rim, -self.log_volume, -np.inf)[()]

    @serial_blas()
    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw independent samples from the distribution.

        Args:
            n_samples: The number of draws.
            random_state: A seed or a NumPy generator. None gives a different result in each call.

        Returns:
            Points of shape (n_samples, *point_shape).
        """
        count, generator = positive_integer(n_samples, "n_samples", 0), np.random.default_rng(random_state)
        dim, (edges, log_bounds) = self._chart.dim, self._shells
        hollows = (edges[:-1] / edges[1:]) ** dim
        chances, log_total = normalise(log_bounds + dim * np.log(edges[1:]) + np.log1p(-hollows))

        def propose(size: int) -> tuple[Array, Array]:
            shells, z = generator.choice(len(chances), size, p=chances), generator.normal(size=(size, dim))
            radii = edges[1:][shells] * generator.uniform(hollows[shells], 1) ** (1 / dim)
            z *= (radii / np.linalg.norm(z, axis=1))[:, None]
            near = np.flatnonzero(np.linalg.norm(z * self._scales, axis=1) <= self.radius)
            inside = near[in_runs(self._chart.contains, z[near], self._stretch).astype(bool)]
            return z[inside], self._log_density(z[inside]) - log_bounds[shells[inside]]

        log_mean = self.log_volume - self._log_unit_ball() - log_total
        return self._chart.from_coords(draw_by_rejection(propose, count, dim, 0.0, log_mean, generator) * self._scales)

    def _stretch(self, z: Array) -> Array:
        return z * self._scales

    def _reach(self, vectors: Array) -> Array:
        """The multiples of these vectors at which the domain ends."""
        lengths = np.linalg.norm(vectors, axis=1)
        if self.radius < math.inf:
            return reach(self._chart, vectors / lengths[:, None], self.radius) / lengths
        # On a compact manifold every geodesic meets the cut locus, and can be followed beyond it.
        with suppress(InvalidPointError), np.errstate(all="ignore"):
            ends = reach(self._chart, vectors / lengths[:, None], math.inf) / lengths
            if np.isfinite(ends).all() and not self._chart.leaves_manifold(2 * ends[:, None] * vectors).any():
                return ends
        raise ValueError(
            f"{self.metric_.manifold!r} is not compact, so it has no uniform distribution. Give a centre and a radius."
        )

    def _log_density(self, z: Array) -> Array:
        with np.errstate(divide="ignore"):
            return in_runs(self._chart.log_volume_density, z, self._stretch)

    def _log_unit_ball(self) -> float:
        """The flat volume of the ball |z| ≤ 1."""
        half = self._chart.dim / 2
        return float(half * math.log(math.pi) - gammaln(half + 1) + np.log(self._scales).sum())

    def _integrate(self, size: int) -> None:
        dim = self._chart.dim
        nodes = sobol_nodes(dim, size, seed=0)
        self._directions = nodes.z / np.linalg.norm(nodes.z, axis=1, keepdims=True)
        self._ends = self._reach(self._directions * self._scales)
        places, weights = np.polynomial.legendre.leggauss(16 + 6 * math.isqrt(dim))
        fractions, rims = 0.5 * (places + 1), self._directions * self._ends[:, None]
        log_weights = np.log(0.5 * dim * weights) + (dim - 1) * np.log(fractions)
        log_densities = np.stack([self._log_density(fraction * rims) for fraction in fractions], axis=1)
        shares, log_total = normalise(logsumexp(log_densities + log_weights, axis=1) + dim * np.log(self._ends))
        self.log_volume = log_total - math.log(size) + self._log_unit_ball()
        self.log_volume_error = nodes.relative_error(shares)

    @cached_property
    def _shells(self) -> tuple[Array, Array]:
        """The radii of shells in z that cover the domain, and about the greatest log density in each."""
        farthest = self._ends.max()
        outer = farthest + 0.5 * (farthest - np.median(self._ends))  # corners lie between the directions
        edges = np.linspace(0, min(outer, self.radius / self._scales.min()), 33 + 2 * self._chart.dim)
        directions, ends = self._directions[:256], self._ends[:256] * (1 - 1e-6)
        radii = np.linspace(0, edges[-1], min(len(edges), 65))
        seen = [self._log_density(directions * np.minimum(radius, ends)[:, None]).max() for radius in radii]
        tops = np.interp(edges, radii, seen)
        return edges, np.maximum(tops[:-1], tops[1:])
