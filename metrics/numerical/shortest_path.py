"""Geodesics between two points, from a field of metric matrices.

A path is the straight segment plus polynomials that vanish at its ends. Newton's method minimises its energy, and the
degree doubles until its speed is constant. Unlike shooting, this cannot settle on a geodesic past a conjugate point,
and is not thrown off by geodesics that part exponentially.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from geodesica._kernels.runtime.threads import serial_blas, spans
from geodesica._typing import Array
from geodesica.metrics.numerical.differences import metric_jet, second_partials_along

Field = Callable[[Array], Array]
Flow = Callable[[Array, Array], Array]

_DEGREES = (8, 16, 32, 64, 128)
_MAX_STEPS, _MAX_SHOTS = 60, 12
_DENSE = 128  # the points at which a finished path is checked
_RESOLVED, _USABLE = 1e-8, 1e-6  # the relative variation of speed that is aimed at, and that is accepted at the end


class Variation(NamedTuple):
    """How ½·ẋᵀGẋ changes when a path moves by V: by V′ᵀGẋ + Vᵀ·force + ½(V′ᵀGV′ + 2V′ᵀ·twist·V + Vᵀ·bend·V)."""

    matrices: Array  # (M, d, d)
    force: Array  # (M, d)
    twist: Array  # (M, d, d)
    bend: Array  # (M, d, d), roughly: Newton's method needs no more


Vary = Callable[[Array, Array], Variation]


def vary_by_differences(field: Field, positions: Array, velocities: Array) -> Variation:
    jet = metric_jet(field, positions)
    twist = np.einsum("mlij,mj->mil", jet.slopes, velocities)  # ∂ₗ(Gẋ)ᵢ
    force = 0.5 * np.einsum("mil,mi->ml", twist, velocities)
    return Variation(jet.value, force, twist, 0.5 * second_partials_along(field, positions, jet, velocities))


def vary_by_connection(matrices: Array, symbols: Array, riemann: Array, velocities: Array) -> Variation:
    """Jacobi's form |∇V|² − ⟨R(V, ẋ)ẋ, V⟩, which is the second variation once the path is a geodesic."""
    along = np.einsum("mklj,mj->mkl", symbols, velocities)
    twist = matrices @ along
    tide = matrices @ np.einsum("mlijk,mj,mk->mli", riemann, velocities, velocities)
    bend = along.mT @ twist - 0.5 * (tide + tide.mT)
    return Variation(matrices, np.einsum("mil,mi->ml", twist, velocities), twist, bend)


class Geodesics(NamedTuple):
    """The outcome of a search, from which one with nearby starts and the same ends can begin."""

    velocities: Array  # (M, d), NaN where none was found
    starts: Array
    matrices: Array  # the metric at the starts
    degrees: Array  # (M,): that which resolved each path, or 0
    bends: Array  # (M, the highest degree, d)


class _Basis(NamedTuple):
    times: Array
    weights: Array
    values: Array  # (nodes, degree)
    slopes: Array


@lru_cache
def _basis(degree: int) -> _Basis:
    nodes, weights = np.polynomial.legendre.leggauss(degree + degree // 2 + 1)
    return _Basis((nodes + 1) / 2, weights / 2, *_polynomials((nodes + 1) / 2, degree))


def _polynomials(times: Array, degree: int) -> tuple[Array, Array]:
    """Integrals of the orthonormal Legendre polynomials on [0, 1], and those polynomials."""
    legendre = np.polynomial.legendre.legvander(2 * times - 1, degree + 1)
    norms = np.sqrt(2 * np.arange(1, degree + 1) + 1)
    return (legendre[:, 2:] - legendre[:, :-2]) / (2 * norms), legendre[:, 1:-1] * norms


class _Paths(NamedTuple):
    starts: Array  # (M, d)
    chords: Array
    bends: Array  # (M, degree, d)

    def take(self, chosen: Array | slice) -> "_Paths":
        return _Paths(*(part[chosen] for part in self))

    def at_times(self, times: Array, polynomials: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """Positions and velocities (M, times, d)."""
        values, slopes = polynomials or _polynomials(times, self.bends.shape[1])
        positions = self.starts[:, None] + (times[:, None] * self.chords[:, None] + values @ self.bends)
        return positions, self.chords[:, None] + slopes @ self.bends

    def at_nodes(self) -> tuple[Array, Array]:
        """The same at Gauss's nodes, as rows (M·nodes, d)."""
        basis, dim = _basis(self.bends.shape[1]), self.starts.shape[1]
        positions, velocities = self.at_times(basis.times, (basis.values, basis.slopes))
        return positions.reshape(-1, dim), velocities.reshape(-1, dim)

    def speeds(self, field: Field, count: int) -> Array:
        """At evenly spaced times."""
        positions, velocities = self.at_times((np.arange(count) + 0.5) / count)
        matrices = field(positions.reshape(-1, positions.shape[-1])).reshape(*positions.shape, -1)
        return np.sqrt(np.einsum("mti,mtij,mtj->mt", velocities, matrices, velocities))

    def energy(self, field: Field) -> Array:
        positions, velocities = self.at_nodes()
        weights = _basis(self.bends.shape[1]).weights
        return np.einsum("mi,mij,mj->m", velocities, field(positions), velocities).reshape(-1, len(weights)) @ weights


def find_geodesics(
    field: Field,
    vary: Vary,
    starts: Array,
    ends: Array,
    follow: Flow | None = None,
    earlier: Geodesics | None = None,
) -> Geodesics:
    """For rows (M, d), locally shortest geodesics that arrive at time 1.

    `field` gives metric matrices, and NaN outside the domain. `follow(velocities, starts)` gives the ends of geodesics:
    with it, paths too intricate for polynomials are finished by shooting.
    """
    count, dim = starts.shape
    unresolved = (starts != ends).any(axis=1)
    velocities, best = np.where(unresolved[:, None], np.nan, np.zeros(dim)), np.full(count, _USABLE)
    with np.errstate(all="ignore"), serial_blas():
        at_starts, degrees = field(starts), np.zeros(count, int)
        bends, entries, inspected = _warm_start(starts, earlier)
        for degree in _DEGREES:
            active = np.flatnonzero(unresolved & (entries <= degree))
            if len(active) and degree > bends.shape[1]:
                bends = np.pad(bends, ((0, 0), (0, degree - bends.shape[1]), (0, 0)))
            for run in spans(len(active), 2_000_000 // (degree * dim**2 * max(degree, 8 * dim, 24))):
                chosen = active[run]
                paths = _Paths(starts[chosen], ends[chosen] - starts[chosen], bends[chosen, :degree])
                momenta, error = _relax(field, vary, paths)
                # An error that a higher degree no longer lowers is the noise of the field.
                noisy = (error > 0.1 * best[chosen]) & (np.maximum(error, best[chosen]) < _USABLE)
                done, improved = (error <= _RESOLVED) | noisy, error < best[chosen]
                doubtful = np.flatnonzero(improved & ~inspected[chosen])
                if len(doubtful):  # a narrow feature of the metric can lie between the nodes
                    speeds = paths.take(doubtful).speeds(field, _DENSE)
                    unsteady = doubtful[~(np.ptp(speeds, axis=1) < 10 * _USABLE * speeds.mean(axis=1))]
                    done[unsteady] = improved[unsteady] = False
                bends[chosen, :degree], unresolved[chosen], degrees[chosen[done]] = paths.bends, ~done, degree
                chosen = chosen[improved]
                velocities[chosen] = np.linalg.solve(at_starts[chosen], momenta[improved, :, None])[..., 0]
                best[chosen] = error[improved]
        missing = np.isnan(velocities[:, 0])
        if follow is not None and missing.any():
            velocities[missing] = _shoot(field, follow, _Paths(starts, ends - starts, bends).take(missing))
    return Geodesics(velocities, starts.copy(), at_starts, degrees, bends)


def _warm_start(starts: Array, earlier: Geodesics | None) -> tuple[Array, Array, Array]:
    """The first bends, the degree at which each path begins, and which have been inspected between their nodes.

    A path whose start has moved far begins straight, so that it finds the geodesic which any other search would.
    """
    count, dim = starts.shape
    if earlier is None:
        return np.zeros((count, 0, dim)), np.zeros(count, int), np.zeros(count, bool)
    moves = _lengths(starts - earlier.starts, earlier.matrices) / _lengths(earlier.velocities, earlier.matrices)
    near = (moves < 0.2) & (earlier.degrees > 0)
    return np.where(near[:, None, None], earlier.bends, 0.0), near * earlier.degrees, near & (moves < 1 / _DENSE)


def _lengths(vectors: Array, matrices: Array) -> Array:
    return np.sqrt(np.einsum("mi,mij,mj->m", vectors, matrices, vectors))


def _shoot(field: Field, follow: Flow, paths: _Paths) -> Array:
    """Newton's method on the end point, from paths that are nearly geodesics. A longer geodesic is not accepted."""
    starts, ends, dim = paths.starts, paths.starts + paths.chords, paths.starts.shape[1]
    lengths = paths.speeds(field, 8 * _DENSE).mean(axis=1)
    at_start, at_end = field(starts), field(ends)
    heading = paths.at_times(np.array([0.01]))[0][:, 0] - starts
    trial = heading * (lengths / _lengths(heading, at_start))[:, None]
    nudges = 1e-6 * lengths[:, None] / np.sqrt(at_start.diagonal(axis1=1, axis2=2))
    velocities, misses = 0.8 * trial, np.full(len(starts), np.inf)
    active = np.flatnonzero(np.isfinite(trial.sum(axis=1)))
    for _ in range(_MAX_SHOTS):
        if not len(active):
            break
        shots = trial[active, None] + np.eye(dim + 1, dim, -1) * nudges[active, None]
        landed = follow(shots.reshape(-1, dim), np.repeat(starts[active], dim + 1, axis=0)).reshape(shots.shape)
        gaps = ends[active] - landed[:, 0]
        miss = _lengths(gaps, at_end[active]) / lengths[active]
        closer = (miss < misses[active]) & np.isfinite(landed.sum(axis=(1, 2)))
        nearer, farther = active[closer], active[~closer]
        velocities[nearer], misses[nearer] = trial[nearer], miss[closer]
        slopes = (landed[closer, 1:] - landed[closer, :1]).mT
        trial[nearer] += nudges[nearer] * (np.linalg.pinv(slopes, rcond=0) @ gaps[closer, :, None])[..., 0]
        trial[farther] = 0.5 * (trial[farther] + velocities[farther])
        active = active[(misses[active] > 1e-10) & (closer | (misses[active] > _RESOLVED))]
    found = (misses <= _RESOLVED) & (_lengths(velocities, at_start) < 1.02 * lengths)
    return np.where(found[:, None], velocities, np.nan)


def _enter_domain(field: Field, paths: _Paths) -> Array:
    """Replace paths that leave the domain by the straight one or, round an obstacle, by an arc. Return the energies."""
    energy, generator = paths.energy(field), np.random.default_rng(0)
    for attempt in range(25):
        lost = np.flatnonzero(np.isnan(energy))
        if not len(lost):
            break
        paths.bends[lost] = 0
        bulge = generator.normal(size=paths.starts.shape[1]) * attempt / 15
        paths.bends[lost, 0] = np.linalg.norm(paths.chords[lost], axis=1, keepdims=True) * bulge
        energy[lost] = paths.take(lost).energy(field)
    return energy


def _relax(field: Field, vary: Vary, paths: _Paths) -> tuple[Array, Array]:
    """Minimise the energy in place. Return the momenta at the start, and a relative error (infinite on failure)."""
    energy = _enter_domain(field, paths)
    momenta, errors = np.zeros(paths.starts.shape), np.full(len(energy), np.inf)
    active = np.flatnonzero(np.isfinite(energy))
    previous = np.full(len(active), np.inf)
    for _ in range(_MAX_STEPS):
        if not len(active):
            break
        step, decrement, momenta[active], unevenness = _newton_step(vary, paths.take(active), energy[active])
        errors[active] = np.maximum(unevenness, decrement)
        stalled = (decrement < _USABLE) & (decrement > 0.5 * previous)
        going = ~((decrement < 1e-10) | stalled | ((decrement < 1e-3 * unevenness) & (unevenness > _RESOLVED)))
        going &= np.isfinite(step).all(axis=(1, 2))
        active, step, previous = active[going], step[going], decrement[going]
        pending = np.arange(len(active))
        for halvings in range(20):
            if not len(pending):
                break
            chosen = active[pending]
            trial = paths.take(chosen)._replace(bends=paths.bends[chosen] + 0.5**halvings * step[pending])
            trial_energy = trial.energy(field)
            lower = (trial_energy < energy[chosen]) | ((previous[pending] < 1e-4) & np.isfinite(trial_energy))
            paths.bends[chosen[lower]], energy[chosen[lower]] = trial.bends[lower], trial_energy[lower]
            pending = pending[~lower]
        active, previous = np.delete(active, pending), np.delete(previous, pending)
    return momenta, errors


def _newton_step(vary: Vary, paths: _Paths, energy: Array) -> tuple[Array, Array, Array, Array]:
    """The step, its size relative to the path, the momentum at the start, and the relative variation of the speed."""
    count, degree, dim = paths.bends.shape
    basis, (positions, velocities) = _basis(degree), paths.at_nodes()
    matrices, force, twist, bend = vary(positions, velocities)
    momentum = np.einsum("mij,mj->mi", matrices, velocities)
    squared_speeds = np.einsum("mi,mi->m", momentum, velocities).reshape(count, -1)
    momentum, force = (rows.reshape(count, -1, dim) * basis.weights[:, None] for rows in (momentum, force))

    def assemble(left: Array, blocks: Array, right: Array) -> Array:
        products = ((left * basis.weights[:, None])[:, :, None] * right[:, None, :]).reshape(len(left), -1)
        summed = products.T @ blocks.reshape(count, len(left), dim * dim)
        return summed.reshape(count, degree, degree, dim, dim).swapaxes(2, 3).reshape(count, degree * dim, -1)

    gradient = (basis.slopes.T @ momentum + basis.values.T @ force).reshape(count, -1)
    kinetic, mixed = assemble(basis.slopes, matrices, basis.slopes), assemble(basis.slopes, twist, basis.values)
    hessian = kinetic + mixed + mixed.mT + assemble(basis.values, bend, basis.values)
    step, convex = _descent_steps(hessian, kinetic, gradient, energy)
    decrement = np.where(convex, np.sqrt(abs(np.vecdot(step, gradient)) / energy), np.inf)
    # The derivative of the energy by the start point is far more accurate than the path's own slope there.
    start_momentum = (momentum - (1 - basis.times[:, None]) * force).sum(axis=1)
    return step.reshape(paths.bends.shape), decrement, start_momentum, np.ptp(squared_speeds, axis=1) / (4 * energy)


def _descent_steps(hessian: Array, kinetic: Array, gradient: Array, energy: Array) -> tuple[Array, Array]:
    """Newton's step where the energy is convex. Elsewhere a damped one, with a push down the steepest saddle."""
    from scipy.linalg import eigh
    from scipy.linalg.lapack import dposv

    steps, convex = np.full(gradient.shape, np.nan), np.zeros(len(gradient), bool)
    for k in np.flatnonzero(np.isfinite(hessian.sum(axis=(1, 2)))):
        _, steps[k], failed = dposv(hessian[k], -gradient[k])
        convex[k] = not failed
        if failed:
            try:
                (lowest,), direction = eigh(hessian[k], kinetic[k], subset_by_index=(0, 0))
            except np.linalg.LinAlgError:
                steps[k] = np.nan
                continue
            # Zero, within the error of the Hessian, means a family of equally short geodesics: any will do.
            convex[k] = lowest > -2e-3
            steps[k] = dposv(hessian[k] + (1e-3 - 2 * lowest) * kinetic[k], -gradient[k])[1]
            if not convex[k]:
                steps[k] -= np.copysign(0.1 * np.sqrt(energy[k]), gradient[k] @ direction[:, 0]) * direction[:, 0]
    return steps, convex
