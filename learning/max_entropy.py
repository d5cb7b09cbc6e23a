"""The law of greatest entropy with a given mean and covariance, found by quadrature in a chart.

With covariance L·Lᵀ and standardised coordinates z = L⁻¹x, its density over z is φ(z)·exp(−½zᵀAz − bᵀz)·J(x) in the
chart's domain, up to a constant: the standard normal φ, tilted by A and b to undo what the volume density J and the
domain do to the moments. In flat space the tilt is zero, and the result is exact.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import qmc

from geodesica._kernels.threads import parallel_map, serial_blas, spans
from geodesica._typing import Array
from geodesica.metrics import Chart

MAX_DIM = 1000
_REPLICATES = 4
_WIDE_EVERY = 8  # one node in so many comes from a wider normal law, to see tails heavier than φ
_NORMALIZER_GOAL, _MOMENT_GOAL, _MOMENT_LIMIT = 1.5e-3, 4e-3, 2e-2


class NoSuchLawError(ValueError):
    """No law of this form was found with the given moments."""


class Tilt(NamedTuple):
    quadratic: Array
    linear: Array

    @classmethod
    def none(cls, dim: int) -> "Tilt":
        return cls(np.zeros((dim, dim)), np.zeros(dim))

    def __call__(self, z: Array) -> Array:
        return -np.vecdot(0.5 * (z @ self.quadratic) + self.linear, z)


class _Nodes(NamedTuple):
    """Those in the domain, out of a weighted set that has the first two moments of φ exactly."""

    z: Array
    log_weights: Array  # of φ·J
    log_volume: Array
    replicate: Array
    off_manifold: float


class MaxEntropyLaw:
    """The law in `chart` with covariance `factor @ factor.T`, or the law with the given `tilt`, normalised."""

    @serial_blas()
    def __init__(self, chart: Chart, factor: Array, tilt: Tilt | None = None) -> None:
        self.chart, self.factor = chart, factor
        dim = chart.dim
        self.widening = 1 + 1.5 / math.sqrt(dim)
        self.tilt, matched = Tilt.none(dim) if tilt is None else tilt, tilt is None
        fewest, most = chart.quadrature_nodes
        largest = min(most, 2 ** int(math.log2(2**24 / dim)))
        size = min(max(fewest, 2 ** math.ceil(math.log2(dim**2))), largest)  # the tilt has dim²/2 parameters
        while True:
            if matched:
                nodes = self._nodes(size, seed=0)
                if _too_few(nodes) and not self.tilt.quadratic.any():
                    self.tilt = self._curvature_tilt(nodes)
                self.tilt = _match_moments(nodes, self.tilt)
            # Fresh nodes, because the tilt also fits the noise of those that it was found on.
            nodes = self._nodes(size, seed=1)
            log_weights = nodes.log_weights + self.tilt(nodes.z)
            weights, self.log_mass = _normalise(log_weights)
            shares = np.bincount(nodes.replicate, weights, _REPLICATES)
            self.log_mass_error = float(shares.std(ddof=1) * math.sqrt(_REPLICATES))
            moment_error = math.sqrt(np.square(_moment_gaps(nodes.z, weights)[0]).sum() / dim**2) if matched else 0.0
            precise = self.log_mass_error <= _NORMALIZER_GOAL and moment_error <= _MOMENT_GOAL
            if precise or 2 * size > largest or (moment_error > 10 * _MOMENT_LIMIT and size > 2**12):
                break
            size *= 4 if 4 * size <= largest else 2
        self.off_manifold = nodes.off_manifold
        # Where the manifold has an edge, a tilt that outgrows φ can fit the nodes and yet have no finite mass.
        unbounded = self.off_manifold > 0 and np.linalg.eigvalsh(self.tilt.quadratic)[0] <= -1
        if not moment_error <= _MOMENT_LIMIT or unbounded:
            raise NoSuchLawError(f"No Gaussian under {chart.metric!r} was found with this covariance.")
        self.log_bound = float(log_weights.max()) + math.log(size)

    @serial_blas()
    def log_density(self, coords: Array) -> Array:
        """Against the Riemannian volume."""
        z = standardise(coords, self.factor)
        return self.tilt(z) - 0.5 * np.vecdot(z, z) + self.log_normalizer

    @property
    def log_normalizer(self) -> float:
        return -0.5 * self.chart.dim * math.log(2 * math.pi) - np.log(self.factor.diagonal()).sum() - self.log_mass

    @serial_blas()
    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Coordinates, by rejection. A ratio above the bound raises the bound for earlier candidates too."""
        bound, dim = self.log_bound, self.chart.dim
        kept, keys = np.empty((0, dim)), np.empty(0)
        while len(kept) < count:
            expected = (count - len(kept)) * math.exp(min(bound - self.log_mass, 20))
            z = generator.normal(size=(min(int(1.1 * expected) + 16, 2**22 // dim), dim))
            z[generator.random(len(z)) < 1 / _WIDE_EVERY] *= self.widening
            inside, log_volume = self._log_volume(z)
            z = z[inside]
            log_ratios = self._log_normal_ratio(z) + log_volume + self.tilt(z)
            bound = max(bound, log_ratios.max(initial=-np.inf))
            kept = np.concatenate([kept, z])
            keys = np.concatenate([keys, log_ratios + generator.exponential(size=len(z))])
            kept, keys = kept[keys > bound], keys[keys > bound]
        return kept[:count] @ self.factor.T

    def _log_normal_ratio(self, z: Array) -> Array:
        """log(φ / the mixture that nodes and candidates are drawn from)."""
        wide = 0.5 * (1 - self.widening**-2) * np.vecdot(z, z) - self.chart.dim * math.log(self.widening)
        return -np.logaddexp(math.log(1 - 1 / _WIDE_EVERY), wide - math.log(_WIDE_EVERY))

    def _log_volume(self, z: Array) -> tuple[Array, Array]:
        """Which rows are in the domain, and log J for those."""
        inside, parts = [], []
        for run in spans(len(z), 2**20 // self.chart.dim):
            coords = z[run] @ self.factor.T
            inside.append(self.chart.contains(coords))
            parts.append(self.chart.log_volume_density(coords[inside[-1]]) if inside[-1].any() else np.empty(0))
        return np.concatenate(inside), np.concatenate(parts)

    def _curvature_tilt(self, nodes: _Nodes) -> Tilt:
        """The quadratic part of log J at the origin, which is Ricci's, scaled to fit the nodes.

        Without it, a fit to too few nodes would learn their noise in place of the curvature.
        """
        if not nodes.log_volume.any():
            return self.tilt
        axes = 0.5 * self.factor.T
        singles = self.chart.log_volume_density(axes)
        pairs = np.zeros((len(axes), len(axes)))
        for i, axis in enumerate(axes):
            pairs[i, i:] = pairs[i:, i] = self.chart.log_volume_density(axis + axes[i:]) - singles[i] - singles[i:]
        cancelling = Tilt(pairs, self.tilt.linear)(nodes.z)
        (variance, covariance), _ = np.cov(
            cancelling, nodes.log_volume, aweights=np.exp(nodes.log_weights - nodes.log_volume)
        )
        return Tilt(pairs * (-covariance / variance if variance else 0.0), self.tilt.linear)

    def _nodes(self, size: int, seed: int) -> _Nodes:
        dim, block = self.chart.dim, size // (2 * _REPLICATES)
        blocks = []
        for replicate in range(_REPLICATES):
            uniform = qmc.Sobol(dim, rng=seed * _REPLICATES + replicate).random(block)
            normal = ndtri(uniform + 2.0**-31)
            normal[: block // _WIDE_EVERY] *= self.widening
            blocks += [normal, -normal]
        z = np.concatenate(blocks)
        weights = np.exp(self._log_normal_ratio(z)).reshape(_REPLICATES, -1)
        weights = (weights / (_REPLICATES * weights.sum(axis=1, keepdims=True))).ravel()
        z = standardise(z, np.linalg.cholesky((z.T * weights) @ z))
        inside, log_volume = self._log_volume(z)
        if not np.isfinite(log_volume).any():
            raise NoSuchLawError(f"The covariance is far too large for {self.chart.metric!r}.")
        off_manifold = 0.0
        if not inside.all():
            off_manifold = weights[~inside][self.chart.leaves_manifold(z[~inside] @ self.factor.T)].sum()
        replicates = np.repeat(np.arange(_REPLICATES), 2 * block)
        return _Nodes(
            z[inside], np.log(weights[inside]) + log_volume, log_volume, replicates[inside], float(off_manifold)
        )


@serial_blas()
def standardise(coords: Array, factor: Array) -> Array:
    rows = coords.reshape(-1, coords.shape[-1])
    return solve_triangular(factor, rows.T, lower=True, check_finite=False).T.reshape(coords.shape)


def _normalise(log_weights: Array) -> tuple[Array, float]:
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    total = weights.sum()
    return weights / total, float(top + np.log(total))


def _moment_gaps(z: Array, weights: Array) -> tuple[Array, Array]:
    def second_moment(run: slice) -> Array:
        rows = z[run] * np.sqrt(weights[run, None])
        return rows.T @ rows

    return np.eye(z.shape[1]) - sum(parallel_map(second_moment, _runs(z))), -weights @ z


def _too_few(nodes: _Nodes) -> bool:
    return len(nodes.z) < 20 * nodes.z.shape[1] ** 2


def _runs(z: Array) -> list[slice]:
    return spans(len(z), max(2**18 // z.shape[1], 1024))


def _match_moments(nodes: _Nodes, start: Tilt) -> Tilt:
    """Minimise the dual of the entropy, which is convex and whose gradient is the error in the moments."""
    dim = len(start.linear)

    def unravel(parameters: Array) -> Tilt:
        return Tilt(math.sqrt(2) * parameters[dim:].reshape(dim, dim), parameters[:dim])

    def dual(parameters: Array) -> tuple[float, Array]:
        tilt = unravel(parameters)
        tilts = np.concatenate(parallel_map(lambda run: tilt(nodes.z[run]), _runs(nodes.z)))
        weights, log_mass = _normalise(nodes.log_weights + tilts)
        second, first = _moment_gaps(nodes.z, weights)
        return log_mass + 0.5 * tilt.quadratic.trace(), np.concatenate([first, second.ravel() / math.sqrt(2)])

    initial = np.concatenate([start.linear, start.quadratic.ravel() / math.sqrt(2)])
    # In high dimension, the last digits would only fit the noise of the nodes.
    options = {"gtol": 2e-3 if _too_few(nodes) else 1e-7, "ftol": 0, "maxiter": 100}
    return unravel(minimize(dual, initial, jac=True, method="L-BFGS-B", options=options).x)
