"""A flat normal distribution in a chart, cut to the chart's domain and carried to the manifold by `exp`."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array
from geodesica.learning.distributions.covariance import DENSE_DIM
from geodesica.learning.distributions.normal import Normal, squared_lengths
from geodesica.learning.distributions.quadrature import (
    NORMALIZER_GOAL,
    Nodes,
    in_runs,
    is_well_inside,
    most_nodes,
    normal_nodes,
    normalise,
    share_off_manifold,
)
from geodesica.learning.distributions.subset_simulation import Particles
from geodesica.metrics import Chart

RARE = 2e-3  # a smaller mass is out of the reach of quadrature and of rejection
SLIGHT_LOSS = 2e-3  # of mass, which takes at most about 2% off a variance
_LEAST_KEPT = 0.1  # a distribution that is widened further hardly changes in the domain
_FEWEST_HITS = 8  # plain draws in the domain, which give its mass to about a third


class RareMassError(ValueError):
    """So little of a normal distribution lies in the chart's domain that its mass there cannot be found."""


class TruncatedNormal:
    """`log_mass` is that of the flat distribution `normal` in the domain."""

    @serial_blas()
    def __init__(self, chart: Chart, normal: Normal) -> None:
        self.chart, self.normal = chart, normal
        self.log_mass = self.log_mass_error = self.off_manifold = 0.0
        self.particles: Particles | None = None
        if is_well_inside(chart, normal):
            return
        size, plain = chart.quadrature_nodes[0] // (1 if chart.dim <= 16 else 4), chart.dim > DENSE_DIM
        largest = max(size, most_nodes(chart, 2**24 if plain else 2**21))
        while True:
            nodes = normal_nodes(chart, normal, size, seed=1)
            inside = in_runs(chart.contains, nodes.z, normal.colour)
            if inside.all():
                return
            if plain and inside.mean() * largest < _FEWEST_HITS:  # subset simulation needs dense moments
                raise RareMassError(
                    f"Only {inside.sum()} of {size} draws of the Gaussian with this covariance stay within the chart "
                    f"of {chart.metric!r}: too few to normalise it in {chart.dim} dimensions. Use a metric under which "
                    "the samples are far from any edge, such as AffineInvariant or LogEuclidean on SPD."
                )
            if not plain and np.exp(nodes.log_weights) @ inside < RARE and chart.dim > 1:
                self.particles = Particles(chart, normal.factor)
                self.log_mass, self.log_mass_error = self.particles.log_mass, self.particles.error
                break
            weights, self.log_mass = normalise(np.where(inside, nodes.log_weights, -np.inf))
            self.log_mass_error = nodes.relative_error(weights)
            if self.log_mass_error <= NORMALIZER_GOAL or size >= largest:
                break
            size = min(4 * size, largest)
        self.off_manifold = share_off_manifold(chart, normal, nodes.where(~inside))

    @classmethod
    def keeping_covariance(cls, chart: Chart, normal: Normal) -> Self:
        """The distribution that still has this covariance after its loss beyond the cut locus, or comes nearest to it.

        The edge of a manifold is lopsided and moves the mean too, which no wider law makes up for.
        """
        law = cls(chart, normal)
        if chart.dim > DENSE_DIM or law.off_manifold or not _LEAST_KEPT < math.exp(law.log_mass) < 1 - SLIGHT_LOSS:
            return law
        nodes, inside = law._fine_nodes()
        if inside.sum() < 20 * chart.dim**2:  # too few to tell a covariance
            return law
        return cls(chart, Normal.of(normal.factor @ _covariance_before_cut(nodes.where(inside)) @ normal.factor.T))

    @property
    def log_normalizer(self) -> float:
        return self.normal.log_peak - self.log_mass

    def log_density(self, coords: Array) -> Array:
        """Against the Riemannian volume."""
        with np.errstate(divide="ignore"):
            return self.normal.log_density(coords) - self.chart.log_volume_density(coords) - self.log_mass

    @cached_property
    @serial_blas()
    def entropy(self) -> float:
        dim = self.chart.dim
        if self.particles is None:
            nodes, inside = self._fine_nodes()
            squares = in_runs(squared_lengths, nodes.z, np.asarray)
            squares *= dim / (np.exp(nodes.log_weights) @ squares)  # their mean is known
            z, squares, weights = nodes.z[inside], squares[inside], normalise(nodes.log_weights[inside])[0]
        else:
            z = self.particles.z.reshape(-1, dim)
            squares, weights = squared_lengths(z), np.full(len(z), 1 / len(z))
        log_volume = in_runs(self.chart.log_volume_density, z, self.normal.colour)
        return float(weights @ (0.5 * squares + log_volume) - self.log_normalizer)

    @serial_blas()
    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Coordinates."""
        if self.particles is not None:
            return self.normal.colour(self.particles.sample(count, generator))
        dim = self.chart.dim
        kept, missing = [np.empty((0, dim))], count
        while missing > 0:
            draws = min(math.ceil(missing * math.exp(-self.log_mass)), max(2**22 // dim, 1))
            coords = self.normal.colour(generator.normal(size=(draws, dim)))
            kept.append(coords[self.chart.contains(coords)])
            missing -= len(kept[-1])
        return np.concatenate(kept)[:count]

    def _fine_nodes(self) -> tuple[Nodes, Array]:
        """Enough nodes for an expectation, and which of them are in the domain."""
        size = min(most_nodes(self.chart, 2**21), 2**15)
        if self.chart.dim > DENSE_DIM:  # plain draws take no room, so enough of them can be inside
            size = max(size, math.ceil(128 * math.exp(-self.log_mass)))
        nodes = normal_nodes(self.chart, self.normal, size, seed=1)
        return nodes, in_runs(self.chart.contains, nodes.z, self.normal.colour)


@serial_blas()
def _covariance_before_cut(nodes: Nodes) -> Array:
    """That of the Gaussian whose second moment over these nodes is Id. Each round stretches it by what is missing."""
    z = nodes.z
    covariance = trial = identity = np.eye(z.shape[1])
    for _ in range(200):
        tilts = 0.5 * np.vecdot(z @ (identity - np.linalg.inv(trial)), z)
        weights, log_total = normalise(nodes.log_weights + tilts)
        if log_total - 0.5 * np.linalg.slogdet(trial).logabsdet < math.log(_LEAST_KEPT):
            break
        covariance, (variances, axes) = trial, np.linalg.eigh((z.T * weights) @ z)
        if abs(variances - 1).max() < 1e-3:
            break
        stretch = (axes / np.sqrt(variances)) @ axes.T
        trial = stretch @ covariance @ stretch
    return covariance
