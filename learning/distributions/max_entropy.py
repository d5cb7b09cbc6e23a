"""The distribution of greatest entropy with a given mean and covariance, found by quadrature in a chart.

With covariance L·Lᵀ and standardised coordinates z = L⁻¹x, its density over z is φ(z)·exp(−½zᵀAz − bᵀz)·J(x) in the
chart's domain, up to a constant: the standard normal φ, tilted by A and b to undo what the volume density J and the
domain do to the moments. In flat space the tilt is zero, and the result is exact.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from geodesica._kernels.runtime.threads import parallel_map, serial_blas, spans
from geodesica._typing import Array
from geodesica.learning.distributions.normal import Normal, serial_product, squared_lengths
from geodesica.learning.distributions.quadrature import (
    NORMALIZER_GOAL,
    REPLICATES,
    WIDE_EVERY,
    Nodes,
    draw_by_rejection,
    in_runs,
    log_normal_ratio,
    most_nodes,
    normal_nodes,
    normalise,
    share_off_manifold,
    widening,
)
from geodesica.learning.distributions.truncated_normal import RARE
from geodesica.metrics import Chart

_MOMENT_GOAL, _MOMENT_LIMIT = 4e-3, 2e-2


class NoSuchDistributionError(ValueError):
    """No distribution of this form was found with the given moments."""


class Tilt(NamedTuple):
    quadratic: Array
    linear: Array

    @classmethod
    def none(cls, dim: int) -> "Tilt":
        return cls(np.zeros((dim, dim)), np.zeros(dim))

    def __call__(self, z: Array) -> Array:
        return -0.5 * np.einsum("...i,...i", serial_product(z, self.quadratic), z) - z @ self.linear


class _Quadrature(NamedTuple):
    nodes: Nodes  # those in the domain, with the weights of φ·J
    log_volume: Array
    flat_moment: Array  # the second moment of φ by all the nodes. To aim at it, not at Id, cancels most of their noise
    off_manifold: float
    halved: bool  # whether each node also stands for its opposite

    @property
    def too_few(self) -> bool:
        return (1 + self.halved) * len(self.nodes.z) < 20 * len(self.flat_moment) ** 2


class MaxEntropyDistribution:
    """The distribution in `chart` with covariance `factor @ factor.T`, or that with the given `tilt`, normalised.

    `moment` is its second moment in z.
    """

    @serial_blas()
    def __init__(self, chart: Chart, factor: Array, tilt: Tilt | None = None) -> None:
        self.chart, self.factor, self.normal = chart, factor, Normal(factor)
        dim = chart.dim
        self.tilt, matched = Tilt.none(dim) if tilt is None else tilt, tilt is None
        fewest, largest = chart.quadrature_nodes[0], most_nodes(chart, 2**24)
        size = min(max(fewest, 2 ** math.ceil(math.log2(dim**2))), largest)  # the tilt has dim²/2 parameters
        even = False
        if size > fewest:
            probe = self._quadrature(fewest, seed=1)
            if not matched or (len(probe.nodes.z) == fewest and not probe.log_volume.any()):
                size = fewest
            elif probe.off_manifold > 0.2:  # so large a tilt is not found from one node a parameter
                raise NoSuchDistributionError
            else:
                even = len(probe.nodes.z) == fewest and _is_even(probe.log_volume)
        while True:
            if matched:
                rule = self._quadrature(size, seed=0, halved=even)
                if rule.too_few and not self.tilt.quadratic.any():
                    self.tilt = self._curvature_tilt(rule)
                self.tilt = _match_moments(rule, self.tilt)
            # Fresh nodes, because the tilt also fits the noise of those that it was found on.
            rule = self._quadrature(size, seed=1, halved=even)
            z, tilts = rule.nodes.z, self.tilt(rule.nodes.z)
            weights, self.log_mass = normalise(rule.nodes.log_weights + tilts)
            self.log_mass_error = rule.nodes.relative_error(weights)
            gaps = _second_moment(z, weights) - rule.flat_moment
            moment_error = float(np.linalg.norm(gaps)) / dim if matched else 0.0
            precise = self.log_mass_error <= NORMALIZER_GOAL and moment_error <= _MOMENT_GOAL
            if precise or 2 * size > largest or (moment_error > 10 * _MOMENT_LIMIT and size > 2**12):
                break
            size *= 4 if 4 * size <= largest else 2
        self.off_manifold = rule.off_manifold
        # Where the manifold has an edge, a tilt that outgrows φ can fit the nodes and yet have no finite mass.
        # On a circle it passes the uniform distribution, and peaks at the antipode of its mean.
        least = 1 + np.linalg.eigvalsh(self.tilt.quadratic)[0]
        if not moment_error <= _MOMENT_LIMIT or (least <= 0 < self.off_manifold) or (dim == 1 and least < -1e-4):
            raise NoSuchDistributionError
        self.moment = np.eye(dim) if matched else np.eye(dim) + gaps
        energy = 0.5 * (self.moment.trace() + np.vdot(self.tilt.quadratic, self.moment))
        self.entropy = float(energy - self.log_normalizer)  # the linear term is zero, or else the mean is
        drawn = abs(z[:, 0]) < 4 * widening(dim)  # the nodes of a line reach far beyond any candidate
        self.log_bound = float((log_normal_ratio(z) + rule.log_volume + tilts)[drawn].max())

    def log_density(self, coords: Array) -> Array:
        """Against the Riemannian volume."""
        z = self.normal.standardise(coords)
        return self.tilt(z) - 0.5 * squared_lengths(z) + self.log_normalizer

    @property
    def log_normalizer(self) -> float:
        return self.normal.log_peak - self.log_mass

    @serial_blas()
    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Coordinates."""
        dim = self.chart.dim

        def propose(size: int) -> tuple[Array, Array]:
            z = generator.normal(size=(size, dim))
            z[generator.random(size) < 1 / WIDE_EVERY] *= widening(dim)
            inside, log_volume = self._log_volume(z)
            z = z[inside]
            return z, log_normal_ratio(z) + log_volume + self.tilt(z)

        return draw_by_rejection(propose, count, dim, self.log_bound, self.log_mass, generator) @ self.factor.T

    def _log_volume(self, z: Array) -> tuple[Array, Array]:
        """Which rows are in the domain, and log J for those."""
        inside = in_runs(self.chart.contains, z, self.normal.colour)
        return inside, in_runs(self.chart.log_volume_density, z if inside.all() else z[inside], self.normal.colour)

    def _curvature_tilt(self, rule: _Quadrature) -> Tilt:
        """The quadratic part of log J at the origin, which is Ricci's, scaled to fit the nodes.

        Without it, a fit to too few nodes would learn their noise in place of the curvature.
        """
        if not rule.log_volume.any():
            return self.tilt
        axes = 0.5 * self.factor.T
        singles = self.chart.log_volume_density(axes)
        pairs = np.zeros((len(axes), len(axes)))
        rows, columns = np.triu_indices(len(axes))
        for run in spans(len(rows), 2**20 // len(axes)):
            i, j = rows[run], columns[run]
            pairs[i, j] = pairs[j, i] = self.chart.log_volume_density(axes[i] + axes[j]) - singles[i] - singles[j]
        cancelling = Tilt(pairs, self.tilt.linear)(rule.nodes.z)
        (variance, covariance), _ = np.cov(
            cancelling, rule.log_volume, aweights=np.exp(rule.nodes.log_weights - rule.log_volume)
        )
        return Tilt(pairs * (-covariance / variance if variance else 0.0), self.tilt.linear)

    def _quadrature(self, size: int, seed: int, halved: bool = False) -> _Quadrature:
        nodes = normal_nodes(self.chart, self.normal, size, seed, paired=not halved)
        inside, log_volume = self._log_volume(nodes.z)
        weights = np.exp(nodes.log_weights)
        if weights @ inside < RARE or not np.isfinite(log_volume).any():
            raise NoSuchDistributionError
        kept = nodes.where(inside)
        return _Quadrature(
            kept._replace(log_weights=kept.log_weights + log_volume),
            log_volume,
            _second_moment(nodes.z, weights),
            share_off_manifold(self.chart, self.normal, nodes.where(~inside)),
            halved,
        )


def _is_even(values: Array) -> bool:
    """Whether values at all of the paired nodes are the same at opposite ones, as volumes are in a symmetric space."""
    ahead, behind = values.reshape(REPLICATES, 2, -1).swapaxes(0, 1)
    return bool(np.allclose(ahead, behind, rtol=1e-9, atol=1e-12))


def _second_moment(z: Array, weights: Array) -> Array:
    def part(run: slice) -> Array:
        rows = z[run] * np.sqrt(weights[run, None])
        return rows.T @ rows

    return np.sum(parallel_map(part, _runs(z)), axis=0)


def _runs(z: Array) -> list[slice]:
    return spans(len(z), max(2**18 // z.shape[1], 1024, 4 * z.shape[1]))


def _match_moments(rule: _Quadrature, start: Tilt) -> Tilt:
    """Minimise the dual of the entropy, which is convex and whose gradient is the error in the moments."""
    dim, z = len(start.linear), rule.nodes.z

    def unravel(parameters: Array) -> Tilt:
        return Tilt(math.sqrt(2) * parameters[dim:].reshape(dim, dim), parameters[:dim])

    def dual(parameters: Array) -> tuple[float, Array]:
        tilt = unravel(parameters)
        tilts = np.concatenate(parallel_map(lambda run: tilt(z[run]), _runs(z)))
        weights, log_mass = normalise(rule.nodes.log_weights + tilts)
        gaps = rule.flat_moment - _second_moment(z, weights)
        value = log_mass + 0.5 * float(np.vdot(tilt.quadratic, rule.flat_moment))
        return value, np.concatenate([np.zeros(dim) if rule.halved else -weights @ z, gaps.ravel() / math.sqrt(2)])

    initial = np.concatenate([start.linear, start.quadratic.ravel() / math.sqrt(2)])
    # In high dimension, the last digits would only fit the noise of the nodes.
    options = {"gtol": 2e-3 if rule.too_few else 1e-10 if dim == 1 else 1e-7, "ftol": 0, "maxiter": 100}
    return unravel(minimize(dual, initial, jac=True, method="L-BFGS-B", options=options).x)
