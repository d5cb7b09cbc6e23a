"""Integrals of the derivatives of a log density, refined until each law's have converged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Shape
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import as_real
from geodesica.metrics.information.quadrature.box import Box
from geodesica.metrics.information.quadrature.integers import Integers
from geodesica.metrics.information.quadrature.interval import Interval
from geodesica.metrics.information.quadrature.rule import LogDensity, LogWeight, Rule, Support
from geodesica.metrics.information.scores import choose_steps, hides_kink, roughness_of, shrink_into, stencil

_MASS_TOLERANCE = 1e-6
# For a rule of twice the spacing. Where convergence is quick, its error is about the square root of the true one.
_QUICK_TOLERANCE, _SLOW_TOLERANCE = 2e-5, 2e-6
_SMOOTH, _KINKED = 1e-5, 1e-3  # the roughness from which steps are chosen again, and from which a result is refused
_VALUES_AT_ONCE = 60_000  # few enough to stay in the cache

_NO_MASS = (
    "log_density is nowhere finite. Check the support and the manifold, and work with logarithms throughout: "
    "log(pdf(x)) underflows."
)
_NO_END = "the integrand does not fall off towards the ends of the support. Check that the integrals exist."
_NO_STEPS = (
    "log_density is not a smooth function of every parameter. Check that the manifold holds valid parameters only, "
    "that each of them matters, that the support does not depend on them, and that counts have discrete=True."
)
_ROUGH = (
    "the integrals do not converge. The density must be smooth inside the support, without kinks or jumps, and its "
    "formula must not lose most of its digits to cancellation."
)


def as_support(support: ArrayLike, discrete: bool) -> Support:
    ends = as_real(support, "support")
    if ends.shape not in [(2,), (2, 2), (3, 2)] or not (ends[..., 0] < ends[..., 1]).all():
        raise ValueError(
            "support must be (low, high) with low < high, such as (0, np.inf), or two or three such pairs for as "
            f"many variables, not {support!r}."
        )
    if not discrete:
        return Interval(*ends.tolist()) if ends.ndim == 1 else Box(tuple(Interval(*pair) for pair in ends.tolist()))
    if ends.ndim > 1 or not np.ceil(ends[0]) < np.floor(ends[1]):
        raise ValueError(f"A discrete support must be one interval that holds two integers or more, not {support!r}.")
    return Integers(float(np.ceil(ends[0])), float(np.floor(ends[1])))


class Scores(NamedTuple):
    """The derivatives of log p on the nodes of M laws. Each parameter is measured in its own step."""

    log_density: Array  # (M, N)
    weights: Array  # (M, N): those of the rule, times the weight function of p
    first: Array  # (M, dim, N)
    second: Array  # (M, dim, dim, N), or empty if not asked for
    gram: Array  # (M, dim, dim): the integrals of the products of first derivatives


class Integrals(NamedTuple):
    values: Array  # (M, ...), with parameters measured in steps; NaN for the laws that failed
    steps: Array  # (M, dim)
    failures: dict[int, str]


@dataclass(frozen=True)
class Family:
    """A parametric family of laws."""

    manifold: Manifold
    log_density: LogDensity
    support: Support

    def integrate(
        self, points: Array, log_weight: LogWeight, order: int, reduce: Callable[[Scores], Array], shape: Shape
    ) -> Integrals:
        """`reduce` of the derivatives up to `order` at points (M, dim), under the weight exp(log_weight(log p))."""
        result = Integrals(np.full((len(points), *shape), np.nan), np.full(points.shape, np.nan), {})
        with np.errstate(all="ignore"):
            for span in spans(len(points), self.support.laws_at_once):
                self._fill(result, np.arange(len(points))[span], points[span], log_weight, order, reduce)
        return result

    def _fill(
        self,
        result: Integrals,
        rows: Array,
        points: Array,
        log_weight: LogWeight,
        order: int,
        reduce: Callable[[Scores], Array],
    ) -> None:
        def passing(which: Array, good: Array, cause: str) -> Array:
            result.failures.update(dict.fromkeys(rows[which[~good]].tolist(), cause))
            return which[good]

        bulk = self.support.locate(self.log_density, log_weight, points)
        todo = passing(np.arange(len(points)), np.isfinite(bulk.centre.sum(axis=1)), _NO_MASS)
        todo = passing(todo, np.isfinite(bulk.below + bulk.above)[todo, 0], _NO_END)
        if not len(todo):
            return
        offsets, differences = stencil(points.shape[1], order)
        steps = np.full(points.shape, np.nan)
        steps[todo] = self._steps(points[todo], self.support.probes(bulk.take(todo)), log_weight, order)
        refits, shortened = np.zeros(len(points), int), np.zeros(len(points), bool)

        def refit(which: Array, rule: Rule) -> Array:
            """The probes lie near the highest mode. Another may need shorter steps, or alone feel a parameter."""
            new = np.fmin(steps[which], self._steps(points[which], rule, log_weight, order))
            changed = (new != steps[which]).any(axis=1)
            steps[which], refits[which], shortened[which[changed]] = new, refits[which] + 1, True
            return changed

        if len(unfelt := todo[np.isnan(steps[todo].sum(axis=1))]):
            refit(unfelt, self.support.rule(bulk.take(unfelt), self.support.levels // 4))
        todo = passing(todo, np.isfinite(steps[todo].sum(axis=1)), _NO_STEPS)

        mass, error = np.full((2, len(points)), np.nan)
        done, dim = np.zeros(len(points), bool), points.shape[1]
        for level in range(self.support.levels):
            if not len(todo):
                return
            rule = self.support.rule(bulk.take(todo), level)
            tolerance = _QUICK_TOLERANCE if level < 2 else _SLOW_TOLERANCE
            # A little missing mass may be a second mode. It is put down to rounding once further reach adds nothing.
            slack = np.where((level > 2) & (abs(mass - 1) <= _MASS_TOLERANCE), _MASS_TOLERANCE, 1e-8)
            for span in spans(len(todo), _VALUES_AT_ONCE // (len(offsets) * rule.nodes.shape[1])):
                some, part = todo[span], rule.take(span)
                values = self.support.evaluate(
                    self.log_density, part.nodes, points[some] + offsets[:, None] * steps[some]
                )
                scores, mass[some], error[some], roughness = _scores(values, differences, part, log_weight, dim)
                if (suspect := shortened[some]).any():
                    error[some[suspect & hides_kink(values, _weights(values[0], part), scores.first)]] = np.inf
                good = (abs(mass[some] - 1) <= slack[some]) & (error[some] <= tolerance)
                rough = ~(roughness < _SMOOTH) & (refits[some] < 2) & (abs(mass[some] - 1) < 0.1)
                if level < self.support.levels - 1 and rough.any():
                    good[rough] &= ~refit(some[rough], part.take(rough))
                done[some] = good
                if good.any():
                    kept = scores if good.all() else Scores(*(field[good] for field in scores))
                    result.values[rows[some[good]]], result.steps[rows[some[good]]] = reduce(kept), steps[some[good]]
            todo = todo[~done[todo]]
        for index in todo:
            result.failures[int(rows[index])] = diagnose(mass[index], error[index])

    def _steps(self, points: Array, probes: Rule, log_weight: LogWeight, order: int) -> Array:
        def log_density(params: Array, rows: Array) -> Array:
            return self.support.evaluate(self.log_density, probes.nodes[rows], params)

        centre = self.support.evaluate(self.log_density, probes.nodes, points[None])[0]
        weights = _weights(log_weight(centre), probes)
        # Long steps quell rounding in the formula, but spoil mixed derivatives and may hide what was not probed.
        bold = self.support.probes_everywhere and (order == 1 or points.shape[1] == 1)
        steps = choose_steps(self.manifold, log_density, points, centre, weights, 8.0 if bold else 0.1)
        return shrink_into(self.manifold, points, steps, stencil(points.shape[1], order)[0])


def _weights(log_values: Array, rule: Rule) -> Array:
    logs = log_values + rule.log_weights
    return np.exp(logs, out=np.zeros(logs.shape), where=abs(logs) < 700)


def _scores(
    values: Array, differences: Array, rule: Rule, log_weight: LogWeight, dim: int
) -> tuple[Scores, Array, Array, Array]:
    """The scores, the masses, the coarser rule's relative error in the moments of order 0 to 2, and the roughness."""
    count, centre = values.shape[1], values[0]
    logs = log_weight(centre)
    weights = _weights(logs, rule)
    total = weights.sum(axis=1)
    derivatives = (differences @ values.reshape(len(values), -1)).reshape(len(differences), count, -1)
    broken = ~(abs(derivatives).sum(axis=0) < 1e50)
    if broken.any():  # overflow in the far tails is harmless; elsewhere the law fails
        derivatives[:, broken] = np.where(weights <= 1e-14 * total[:, None], 0.0, np.nan)[broken]
    first, second = derivatives[:dim].swapaxes(0, 1), derivatives[dim:].swapaxes(0, 1)
    excess = weights * (rule.coarsening - 1)
    gram, gap = (first * weights[:, None]) @ first.mT, first * excess[:, None]
    lengths = np.sqrt(np.einsum("mii->mi", gram))
    errors = [
        np.where((roughness := roughness_of(values, weights, lengths)) > _KINKED, np.inf, 0.0),
        abs(excess.sum(axis=1)) / total,
        (abs(gap.sum(axis=2)) / lengths).max(axis=1) / np.sqrt(total),
        (abs(gap @ first.mT) / (lengths[:, :, None] * lengths[:, None])).max(axis=(1, 2)),
    ]
    scores = Scores(centre, weights, first, second.reshape(count, dim, -1, centre.shape[1]), gram)
    mass = total if logs is centre else _weights(centre, rule).sum(axis=1)
    return scores, mass, np.max(errors, axis=0), roughness


def diagnose(mass: float, error: float) -> str:
    doubt = 0.01 if np.isnan(error) else min(error, 0.01)  # how wrong the rule itself may be about the mass
    if abs(mass - 1) > max(_MASS_TOLERANCE, doubt):
        return (
            f"the density integrates to {mass:.7g}, not to 1. Include the normalising constant in log_density, and "
            "check `support` and `discrete`."
        )
    return _NO_STEPS if np.isnan(error) else _ROUGH
