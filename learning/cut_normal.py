"""A flat normal law in a chart, cut to the chart's domain and carried to the manifold by `exp`."""

import math
from functools import cached_property

import numpy as np

from geodesica._kernels.threads import serial_blas
from geodesica._typing import Array
from geodesica.learning.nodes import (
    NORMALIZER_GOAL,
    in_runs,
    most_nodes,
    normal_nodes,
    normalise,
    share_off_manifold,
    standardise,
)
from geodesica.learning.rare_mass import Particles
from geodesica.metrics import Chart

RARE = 2e-3  # a smaller mass is out of the reach of quadrature and of rejection


def log_peak(factor: Array) -> float:
    """The log density at its mean of the flat normal law with covariance `factor @ factor.T`."""
    return float(-0.5 * len(factor) * math.log(2 * math.pi) - np.log(factor.diagonal()).sum())


def log_wrapped_density(chart: Chart, factor: Array, coords: Array) -> Array:
    """Against the Riemannian volume, before the law is normalised to the chart's domain."""
    z = standardise(coords, factor)
    with np.errstate(divide="ignore"):
        return log_peak(factor) - 0.5 * np.vecdot(z, z) - chart.log_volume_density(coords)


class CutNormal:
    """The law for the covariance `factor @ factor.T`. `log_mass` is that of the flat law in the domain."""

    @serial_blas()
    def __init__(self, chart: Chart, factor: Array) -> None:
        self.chart, self.factor = chart, factor
        self.log_mass = self.log_mass_error = self.off_manifold = 0.0
        self.particles: Particles | None = None
        size, largest = chart.quadrature_nodes[0] // (1 if chart.dim <= 16 else 4), most_nodes(chart, 2**21)
        while True:
            nodes = normal_nodes(chart, factor, size, seed=1)
            inside = in_runs(chart.contains, nodes.z, factor)
            if inside.all():
                return
            if np.exp(nodes.log_weights) @ inside < RARE and chart.dim > 1:
                self.particles = Particles(chart, factor)
                self.log_mass, self.log_mass_error = self.particles.log_mass, self.particles.error
                break
            weights, self.log_mass = normalise(np.where(inside, nodes.log_weights, -np.inf))
            self.log_mass_error = nodes.relative_error(weights)
            if self.log_mass_error <= NORMALIZER_GOAL or size >= largest:
                break
            size = min(4 * size, largest)
        self.off_manifold = share_off_manifold(chart, factor, nodes.where(~inside))

    @property
    def log_normalizer(self) -> float:
        return log_peak(self.factor) - self.log_mass

    def log_density(self, coords: Array) -> Array:
        return log_wrapped_density(self.chart, self.factor, coords) - self.log_mass

    @cached_property
    @serial_blas()
    def entropy(self) -> float:
        dim = self.chart.dim
        if self.particles is None:
            nodes = normal_nodes(self.chart, self.factor, min(most_nodes(self.chart, 2**21), 2**15), seed=1)
            inside = in_runs(self.chart.contains, nodes.z, self.factor)
            noise = np.exp(nodes.log_weights) @ np.vecdot(nodes.z, nodes.z) / dim  # known to be 1
            z, weights = nodes.z[inside], normalise(nodes.log_weights[inside])[0]
        else:
            z, noise = self.particles.z.reshape(-1, dim), 1.0
            weights = np.full(len(z), 1 / len(z))
        log_volume = in_runs(self.chart.log_volume_density, z, self.factor)
        return float(weights @ (0.5 * np.vecdot(z, z) / noise + log_volume) - self.log_normalizer)

    @serial_blas()
    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Coordinates."""
        if self.particles is not None:
            return self.particles.sample(count, generator) @ self.factor.T
        dim = self.chart.dim
        kept, missing = [np.empty((0, dim))], count
        while missing > 0:
            draws = min(math.ceil(missing * math.exp(-self.log_mass)), 2**22 // dim)
            coords = generator.normal(size=(draws, dim)) @ self.factor.T
            kept.append(coords[self.chart.contains(coords)])
            missing -= len(kept[-1])
        return np.concatenate(kept)[:count]
