"""The minimum of Pennec's capped cost Σ min(μ², χ²), grown outwards from the pairs whose loops close best."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, chdtri, fdtrc

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.registration.graph.agreement import CONTRADICTED, Trust, better_bridges, better_votes, gap_sizes
from geodesica.registration.graph.fit import GraphFit, differentiate, residuals_of
from geodesica.registration.graph.loops import spanning_forest
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.noise import BEYOND_DOUBT, CommonNoise, StatedNoise, leniency

FALSE_DISCOVERIES = 0.01
_MAX_ROUNDS, _MAX_PURGES, _MAX_REPAIRS = 60, 20, 8
_MOST_DEPARTURES = 3  # then a borderline pair stays in, or it could go in and out for ever
_PATIENCE = 4  # rounds
_FEW_NODES = 100  # even a dense factor is cheap
_FEW_PAIRS = 16  # too few to fill a factor
_DRAWS, _NEAR = 6, 30  # a pair is near within this many times its squared error, as the draws predict it
_MOST_GROWTH = 2  # of the noise in a repair; enough noise would explain any pair
_STEP_BENEFIT = 2  # a step of a trajectory counts for this many closures, and must be this much worse to be blamed
_MOSTLY_STEPS = 0.8  # of the pairs, so that loops are long
_LOOSE = 0.3  # radians
_WORST = 0.7  # the share of a node's worst residual from which pairs are purged together


class Examination(NamedTuple):
    """How each pair stands to the fit, in whitened coordinates."""

    errors: Array
    spread: Array
    """(E, dim, dim): the covariance of what the poses predict."""
    squares: Array
    """μ² against the fit without this pair. Zero where nothing else checks it."""


def _with_all_steps(data: Measurements, poses: Array, used: Array, trust: Trust) -> Array:
    """A false closure can leave after the steps that it has cut, and nothing then calls them back."""
    return used | data.odometry


class Search:
    """Alternates between the poses, the noise and, if `robust`, the set of pairs `used`."""

    def __init__(self, data: Measurements, trust: Trust, whiteners: Array | None) -> None:
        self.data, self.used, self._stated = data, trust.used, whiteners
        self._near = np.full(len(self.used), data.n_nodes <= _FEW_NODES)
        self.gross = np.zeros(len(self.used), bool)
        self._uneven, self._dim = False, data.freedom.dim
        self._fitted: tuple[Array, GraphFit] | None = None
        self.restart()
        self._purge(trust)
        if whiteners is None:
            setting = len(self.used), data.freedom, data.floors, data.length, data.pivot
            self.noise: CommonNoise | StatedNoise = CommonNoise(self.residuals()[self.used], *setting)
        else:
            self.noise = StatedNoise(whiteners)

    def fit(self) -> tuple[Array, GraphFit]:
        """The pairs worth a place in the sparse system, and that system. Wild ties would fill its factor."""
        active = np.flatnonzero(self.used | self._near)
        if self._fitted is None or not np.array_equal(active, self._fitted[0]):
            self._fitted = active, GraphFit(self.data, active)
        return self._fitted

    def residuals(self) -> Array:
        return residuals_of(self.data.pairs, self.data.transforms, self.poses, self.data.freedom)

    def restart(self) -> None:
        active, fit = self.fit()
        whiteners = np.eye(self._dim) if self._stated is None else self._stated[active]
        self.poses = fit.start(whiteners * self.used[active, None, None])

    def _purge(self, trust: Trust) -> None:
        """Failures of one kind, such as half turns, close loops with each other. The majority at each node decides."""
        for _ in range(_MAX_PURGES if trust.score < math.inf else 0):
            sizes = gap_sizes(self.residuals(), self.data, trust)
            turns, shifts = sizes.T * self.used
            worst = turns if turns.max() > CONTRADICTED else shifts  # wrong turns spoil all shifts
            used = self._drop_worst(self.used, worst > CONTRADICTED, worst, _WORST)
            if np.array_equal(used, self.used):
                break
            self.used = used | (sizes < 1).all(axis=1)
            self.restart()
        if self.used.sum() < self.data.n_nodes <= trust.used.sum():  # no loop is left to show the noise
            self.used = trust.used
            self.restart()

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
            twists = fit.system.solve(own, weights * targets.take(active, axis=0))[0]
            return np.einsum("esij,esj->ei", jacobians, twists.take(self.data.pairs, axis=0))

        errors -= response(errors)  # what the last step would have gained
        if widen and not (self._near.all() or self.used.all()):
            generator = np.random.default_rng(0)  # a fixed probe of the poses' covariance
            draws = np.array([response(generator.normal(size=errors.shape)) for _ in range(_DRAWS)])
            expected = self.data.freedom.sums(np.mean(draws**2, axis=0) / self.noise.slack + 1)
            sizes = self.data.freedom.sums(errors**2) / self.noise.scale
            self._near = (sizes < _NEAR * expected).all(axis=1) & ~self.used
        spread = np.zeros((len(errors), self._dim, self._dim))
        spread[active] = fit.spread(own)
        return self._scored(errors, spread)

    def _scored(self, errors: Array, spread: Array) -> Examination:
        signs = np.where(self.used, -1, 1 / self.noise.slack)[:, None, None]
        covariances = (1 + 1e-7) * np.eye(self._dim) + signs * spread
        squares = np.vecdot(errors, np.linalg.solve(covariances, errors[..., None])[..., 0])
        return Examination(errors, spread, squares.clip(0))

    def settle(self, robust: bool) -> None:
        """Repeat until nothing changes. No pair is judged before the noise is roughly right."""
        departures = np.zeros(len(self.used), int)
        judging, streak = False, 0
        for count in range(_MAX_ROUNDS):
            report("Fitting poses", 1 - 0.8**count)
            if judging or not count or self._stated is None:
                self.refine(1e-4)
                examination = self.examine(widen=judging)
            else:  # only the scale of the stated noise has changed, and that moves no pose
                examination = self._scored(*examination[:2])
            (errors, spread, squares), active = examination, self.fit()[0]
            all_heard = (judging or len(active) == len(errors)) and self._near[active].sum() == self._near.sum()
            squares = squares / self.noise.scale
            if judging and self._stated is None:
                allowance = leniency(squares, self.used, self.data)
                # Failures that are still in use spread μ² too, but only until they are found.
                streak = streak + 1 if allowance > 1 else 0
                self._uneven |= streak > _PATIENCE
                squares /= allowance if self._uneven else 1
            self.gross = squares >= BEYOND_DOUBT
            failed, cap = self._judge(squares) if robust else (np.zeros_like(self.used), math.inf)
            excess = np.where(failed, squares / cap, 1).clip(1)
            change = self._learn_noise(errors / np.sqrt(excess)[:, None], spread, cap)
            judging = robust and (judging or change < 0.3 or count > 5)
            spared = (departures >= _MOST_DEPARTURES) & ~self.gross
            revised = self._drop_worst(self.used | ~failed, failed & ~spared, squares) if judging else self.used
            if change < 2e-3 and all_heard and np.array_equal(revised, self.used):
                if self._uneven or not streak or revised.all():
                    return
                self._uneven = True
            departures += self.used & ~revised
            self.used = revised

    def _judge(self, squares: Array) -> tuple[Array, float]:
        """Which pairs fail, at Benjamini and Hochberg's level, and the χ² of that level."""
        used, dim, dof = self.used, self._dim, self.noise.dof
        if dof == math.inf:
            chances = chdtrc(dim, squares)
        else:
            chances = fdtrc(dim, dof, squares / dim)
            # A pair in use has had its share in the noise. Hotelling's identity takes it out again.
            ratios = (dof - 1) / dim * squares / np.maximum(dof + dim - 1 - squares, 1e-9)
            chances[used] = fdtrc(dim, dof - 1, ratios[used]) if dof > dim else 1
        levels = FALSE_DISCOVERIES * np.arange(1, len(chances) + 1) / len(chances)
        # Gross failures cast no doubt on the others. Nor do a trajectory's steps, of which hundreds share one μ².
        plausible = np.sort(np.where((squares < BEYOND_DOUBT) & ~self.data.odometry, chances, 1))
        level = levels[plausible <= levels].max(initial=levels[0])
        return chances <= level, float(chdtri(dim, level))

    def _learn_noise(self, errors: Array, spread: Array, cap: float) -> float:
        kept = errors[self.used]
        truncation = chdtr(self._dim + 2, cap) / chdtr(
            self._dim, cap
        )  # the share of its mean that χ² keeps below the cap
        return self.noise.learn(
            kept.T @ kept / truncation, len(kept) * np.eye(self._dim) - spread[self.used].sum(axis=0)
        )

    def _drop_worst(self, used: Array, failed: Array, sizes: Array, share: float = 1.0) -> Array:
        """A failure drags its neighbours along, so only the worst pairs at a node leave, and never its last tie."""
        pairs, suspects, used = self.data.pairs, np.flatnonzero(failed & used), used.copy()
        if (steps := self.data.odometry)[suspects].any():  # a loop's closure fails far more often than its steps
            sizes = np.where(steps, sizes / _STEP_BENEFIT, sizes)
            suspects = suspects[~steps[suspects] | (sizes[suspects] > sizes[suspects[~steps[suspects]]].max(initial=0))]
        if len(suspects):
            worst = np.zeros(self.data.n_nodes)
            np.maximum.at(worst, pairs[suspects], sizes[suspects, None])
            leaving = suspects[sizes[suspects] >= share * worst[pairs[suspects]].max(axis=1)]
            used[leaving] = False
            order = np.append(np.flatnonzero(used), leaving[np.argsort(sizes[leaving])])
            used |= spanning_forest(pairs, self.data.n_nodes, order)[0]
        return used

    def repair(self, trust: Trust) -> None:
        """Where the choice of pairs is in doubt, try others, and keep those that explain more pairs as closely."""
        sparse = self.data.odometry.mean() > _MOSTLY_STEPS
        if sparse and isinstance(self.noise, StatedNoise) and self.noise.scale > _MOST_GROWTH**2:
            self._try_stated_noise(self.noise)
        worth = np.where(self.data.odometry, _STEP_BENEFIT, 1)  # a cut trajectory has room for any one closure
        mends = self._with_loose_pairs, self._with_whole_trajectory, _with_all_steps
        for propose in better_votes, better_bridges, *mends:
            for _ in range(_MAX_REPAIRS if not self.used.all() else 0):
                before, noisiest = self._state(), self._log_noise() + math.log(_MOST_GROWTH)
                self.used = propose(self.data, self.poses, self.used, trust)
                if np.array_equal(self.used, before[0]):
                    break
                self.restart()
                self.settle(robust=True)
                if worth @ self.used <= worth @ before[0] or self._log_noise() > noisiest:
                    self._restore(*before)
                    break

    def _try_stated_noise(self, noise: StatedNoise) -> None:
        """Where loops are long, false closures pass for noise. They do not if most closures fit the noise stated."""
        before, closures = self._state(), ~self.data.odometry
        for may_grow in False, True:
            self.used, noise.may_grow, noise.scale = self.used | self.data.odometry, may_grow, 1.0
            self.restart()
            self.settle(robust=True)
        if noise.scale > 1 or self.used[closures].mean() < 0.5:
            self._restore(*before)

    def _state(self) -> tuple[Array, Array, Array, dict[str, object]]:
        return self.used, self.poses, self.gross, vars(self.noise).copy()

    def _restore(self, used: Array, poses: Array, gross: Array, noise: dict[str, object]) -> None:
        self.used, self.poses, self.gross = used, poses, gross
        vars(self.noise).update(noise)

    def _with_loose_pairs(self, data: Measurements, poses: Array, used: Array, trust: Trust) -> Array:
        """The test of a rejected pair is linear, and void where the rest lets its ends turn far. A refit is not."""
        self._near |= ~used & (np.count_nonzero(~used) <= _FEW_PAIRS)
        if not self._near[~used].any():
            return used
        roots = np.linalg.inv(self.noise.whiteners[~used])[:, : data.freedom.turns]
        variances = np.sum(roots @ self.examine().spread[~used] * roots, axis=(1, 2))
        chosen = used.copy()
        chosen[~used] = variances * self.noise.scale / self.noise.slack > _LOOSE**2
        return chosen

    def _with_whole_trajectory(self, data: Measurements, poses: Array, used: Array, trust: Trust) -> Array:
        """Cut, or short of a closure, a trajectory bends so far that the linear test of a pair across it is void."""
        return used | data.odometry | self._near if data.odometry.any() else used

    def _log_noise(self) -> float:
        """The mean logarithm of the deviations by which the first pair is judged."""
        return math.log(self.noise.scale) / 2 - np.linalg.slogdet(self.noise.whiteners[0])[1] / self._dim
