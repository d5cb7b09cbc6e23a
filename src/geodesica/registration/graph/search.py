"""The minimum of Pennec's capped cost Σ min(μ², χ²), grown outwards from the pairs whose loops close best."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, chdtri, fdtrc

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.graph.fit import GraphFit, differentiate, residuals_of
from geodesica.registration.graph.loops import close_loops, looped_parts, spanning_forest
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.noise import CommonNoise, StatedNoise

FALSE_DISCOVERIES = 0.01
_MAX_ROUNDS, _MAX_REPAIRS = 60, 8
_MOST_DEPARTURES = 3  # a borderline pair could go in and out for ever
_FEW_NODES = 100  # even a dense factor is cheap
_DRAWS, _NEAR = 6, 30  # a pair is near within this many times its squared error, as the draws predict it
_CLOSED_LOOP, _OPEN_LOOP = 4, 300  # times a good loop's score
_BEYOND_DOUBT = 100  # as μ²


class Examination(NamedTuple):
    """How each pair stands to the fit, in whitened coordinates."""

    errors: Array
    spread: Array
    """(E, 6, 6): the covariance of what the poses predict."""
    squares: Array
    """μ² against the fit without this pair. Zero where nothing else checks it."""


class Search:
    """Alternates between the poses, the noise and, if `robust`, the set of pairs `used`."""

    def __init__(self, data: Measurements, used: Array, whiteners: Array | None) -> None:
        self.data, self.used, self._stated = data, used, whiteners
        self._near = np.full(len(used), data.n_nodes <= _FEW_NODES)
        self.gross = np.zeros(len(used), bool)
        self._fitted: tuple[Array, GraphFit] | None = None
        self.restart()
        if whiteners is None:
            self.noise: CommonNoise | StatedNoise = CommonNoise(data, self.residuals()[used])
        else:
            self.noise = StatedNoise(whiteners)

    def fit(self) -> tuple[Array, GraphFit]:
        """The pairs worth a place in the sparse system, and that system. Wild ties would fill its factor."""
        active = np.flatnonzero(self.used | self._near)
        if self._fitted is None or not np.array_equal(active, self._fitted[0]):
            data = self.data
            self._fitted = active, GraphFit(data.pairs[active], data.transforms[active], data.n_nodes, data.floors)
        return self._fitted

    def residuals(self) -> Array:
        return residuals_of(self.data.pairs, self.data.transforms, self.poses)

    def restart(self) -> None:
        active, fit = self.fit()
        whiteners = np.eye(6) if self._stated is None else self._stated[active]
        self.poses = fit.start(whiteners * self.used[active, None, None])

    def refine(self, tolerance: float) -> bool:
        active, fit = self.fit()
        whiteners = self.noise.whiteners[active] * self.used[active, None, None]
        self.poses, converged = fit.refine(self.poses, whiteners, tolerance)
        return converged

    def linearise(self) -> tuple[Array, Array]:
        """The whitened residuals and their Jacobians, for all pairs. The system is left factorised."""
        residuals, whiteners = self.residuals(), self.noise.whiteners
        jacobians = differentiate(self.data.transforms, residuals, whiteners)
        active, fit = self.fit()
        fit.system.factorise(jacobians if self.used.all() else jacobians[active] * self.used[active, None, None, None])
        return np.einsum("eij,ej->ei", whiteners, residuals), jacobians

    def examine(self, widen: bool = False) -> Examination:
        """With `widen`, also choose the rejected pairs that are near enough for an exact test next time."""
        errors, jacobians = self.linearise()
        active, fit = self.fit()
        own, weights = jacobians[active], self.used[active, None]

        def response(targets: Array) -> Array:
            return np.einsum(
                "esij,esj->ei", jacobians, fit.system.solve(own, weights * targets[active])[0][self.data.pairs]
            )

        errors -= response(errors)  # what the last step would have gained
        if widen and not (self._near.all() or self.used.all()):
            generator = np.random.default_rng(0)  # a fixed probe of the poses' covariance
            draws = np.array([response(generator.normal(size=errors.shape)) for _ in range(_DRAWS)])
            expected = np.mean(draws**2, axis=0).reshape(-1, 2, 3).sum(axis=2) / self.noise.slack + 3
            sizes = np.sum(errors.reshape(-1, 2, 3) ** 2, axis=2) / self.noise.scale
            self._near = (sizes < _NEAR * expected).all(axis=1) & ~self.used
        spread = np.zeros((len(errors), 6, 6))
        spread[active] = fit.spread(own)
        covariances = (1 + 1e-7) * np.eye(6) + np.where(self.used, -1, 1 / self.noise.slack)[:, None, None] * spread
        squares = np.vecdot(errors, np.linalg.solve(covariances, errors[..., None])[..., 0])
        return Examination(errors, spread, squares.clip(0))

    def settle(self, robust: bool) -> None:
        """Repeat until nothing changes. No pair is judged before the noise is roughly right."""
        departures = np.zeros(len(self.used), int)
        judging = False
        for count in range(_MAX_ROUNDS):
            report("Fitting poses", 1 - 0.8**count)
            self.refine(1e-4)
            active = self.fit()[0]
            errors, spread, squares = self.examine(widen=judging)
            all_heard = (judging or len(active) == len(errors)) and self._near[active].sum() == self._near.sum()
            squares = squares / self.noise.scale
            self.gross = squares >= _BEYOND_DOUBT
            failed, cap = _judge(squares, self.used, self.noise.dof) if robust else (np.zeros_like(self.used), math.inf)
            excess = np.where(failed, squares / cap, 1).clip(1)
            change = self._learn_noise(errors / np.sqrt(excess)[:, None], spread, cap)
            judging = robust and (judging or change < 0.3 or count > 5)
            barred = ~self.used & (departures >= _MOST_DEPARTURES)
            revised = self._revise(failed | barred, squares) if judging else self.used
            if change < 2e-3 and all_heard and np.array_equal(revised, self.used):
                return
            departures += self.used & ~revised
            self.used = revised

    def _learn_noise(self, errors: Array, spread: Array, cap: float) -> float:
        kept = errors[self.used]
        truncation = chdtr(8, cap) / chdtr(6, cap)  # the share of its mean that χ²₆ keeps below the cap
        return self.noise.learn(kept.T @ kept / truncation, len(kept) * np.eye(6) - spread[self.used].sum(axis=0))

    def _revise(self, failed: Array, squares: Array) -> Array:
        """A failure drags its neighbours along, so only the worst pair at a node leaves, and never its last tie."""
        pairs, suspects = self.data.pairs, np.flatnonzero(failed & self.used)
        used = self.used | ~failed
        if len(suspects):
            worst = np.zeros(self.data.n_nodes)
            np.maximum.at(worst, pairs[suspects], squares[suspects, None])
            leaving = suspects[squares[suspects] >= worst[pairs[suspects]].max(axis=1)]
            used[leaving] = False
            order = np.append(np.flatnonzero(used), leaving[np.argsort(squares[leaving])])
            used |= spanning_forest(pairs, self.data.n_nodes, order)[0]
        return used

    def repair(self, good_score: float) -> None:
        """Where parts of the graph hang by one pair against others, try the pairs that agree best instead."""
        pairs, transforms = self.data.pairs, self.data.transforms
        for _ in range(_MAX_REPAIRS if not self.used.all() else 0):
            parts = looped_parts(pairs[self.used], self.data.n_nodes).astype(int)[pairs]
            between = np.flatnonzero(parts[:, 0] != parts[:, 1])
            if self.used[between].all():
                return
            ends = self.poses[pairs[between]]
            gaps = ends[:, 0] @ transforms[between] @ SE3().inverse(ends[:, 1])
            loops = close_loops(parts[between], gaps, self.data.floors, ends[..., :3, 3], breadth=256)
            scores = np.minimum(loops.repeat_score, loops.detour_score).clip(0, _OPEN_LOOP * good_score)
            order = np.lexsort((~self.used[between], scores))
            ties = spanning_forest(parts[between], parts.max() + 1, order)[0]
            if np.array_equal(ties, self.used[between]):
                return
            before = self.used, self.poses, self.gross, vars(self.noise).copy()
            self.used = self.used.copy()
            self.used[between] = ties
            self.restart()
            self.settle(robust=True)
            if self.used.sum() <= before[0].sum():
                self.used, self.poses, self.gross = before[:3]
                vars(self.noise).update(before[3])
                return


def trusted_pairs(data: Measurements) -> tuple[Array, float]:
    """A connected set of pairs that are very likely right, since a failure seldom closes a loop; and a good score."""
    # A registration that gave up returns its start, with no turn or no shift, and such failures agree with each other.
    heard = np.ones(len(data.pairs), bool)
    for idle in (data.transforms[:, :3, :3] == np.eye(3)).all(axis=(1, 2)), ~data.transforms[:, :3, 3].any(axis=1):
        heard &= ~idle | (idle.mean() >= 0.5)
    loops = close_loops(data.pairs[heard], data.transforms[heard], data.floors)
    # Repeats count last, because they can fail in the same way.
    scores = np.full(len(heard), np.inf)
    scores[heard] = np.where(np.isfinite(loops.detour_score), loops.detour_score, loops.repeat_score)
    finite = np.sort(scores[np.isfinite(scores)])
    if not len(finite):
        return np.ones(len(scores), bool), math.inf
    good = float(finite[len(finite) // 5])
    # Where loops cannot tell, poses with close numbers are the likeliest to be truly tied, as along a trajectory.
    order = np.lexsort((abs(data.pairs[:, 0] - data.pairs[:, 1]), np.minimum(scores, _OPEN_LOOP * good)))
    tree = spanning_forest(data.pairs, data.n_nodes, order)[0]
    trusted = tree | (scores <= _CLOSED_LOOP * good)
    return trusted if trusted.sum() > tree.sum() else tree | np.isfinite(scores), good


def _judge(squares: Array, used: Array, dof: float) -> tuple[Array, float]:
    """Which pairs fail, at Benjamini and Hochberg's level, and the χ² of that level."""
    if dof == math.inf:
        chances = chdtrc(6, squares)
    else:
        chances = fdtrc(6, dof, squares / 6)
        # A pair in use has had its share in the noise, which must be taken out again.
        chances[used] = (
            fdtrc(6, dof - 6, (dof - 6) / 6 * squares / np.maximum(dof - squares, 1e-9))[used] if dof > 6 else 1
        )
    levels = FALSE_DISCOVERIES * np.arange(1, len(chances) + 1) / len(chances)
    plausible = np.sort(np.where(squares < _BEYOND_DOUBT, chances, 1))  # gross failures cast no doubt on the others
    level = levels[plausible <= levels].max(initial=levels[0])
    return chances <= level, float(chdtri(6, level))
