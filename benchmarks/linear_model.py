"""False alarms and power of the tests at a nominal 5%, on samples that are not independent, normal and alike."""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from geodesica import imaging
from geodesica.learning import FrechetMean, one_sample_test, regression_test, two_sample_test
from geodesica.manifolds import EuclideanSpace
from geodesica.metrics import Euclidean

FLAT, FIRST = Euclidean(EuclideanSpace(6)), np.eye(6)[0]
Trial = Callable[[np.random.Generator, float], float]  # from the size of the effect to a p-value


def unequal(spread, first: int = 10, second: int = 40) -> Trial:
    def trial(rng, effect):
        a, b = spread * (rng.normal(size=(first, 6)) + 1.5 * effect * FIRST), rng.normal(size=(second, 6))
        return two_sample_test(FLAT, a, b, n_permutations=199, random_state=rng).pvalue

    return trial


def wishart(rng, effect):
    z = rng.normal(size=(28, 3, 4))
    rows = (z @ z.mT / 4 - np.eye(3))[:, *np.triu_indices(3)]
    return one_sample_test(FLAT, rows - 0.5 * effect * FIRST, np.zeros(6)).pvalue


def confounded(rng, effect):
    age = rng.normal(size=40)
    dose = age + rng.normal(size=40)
    rows = rng.normal(size=(40, 6)) * np.exp(0.4 * dose)[:, None] + 2 * age[:, None] + effect * np.outer(dose, FIRST)
    return regression_test(FLAT, rows, dose, age, None, 199, rng).pvalue


def visits(within: bool) -> Trial:
    def trial(rng, effect):
        subject = np.repeat(np.arange(24), rng.integers(2, 6, 24))
        time, patient = rng.normal(size=len(subject)), subject < 10
        rows = rng.normal(size=(24, 6))[subject] + 0.5 * rng.normal(size=(len(subject), 6))
        rows += 0.3 * rng.normal(size=(24, 6))[subject] * time[:, None]  # each has a slope of their own
        tested, other = (time, patient) if within else (patient, time)
        rows += effect * (0.6 if within else 2) * np.outer(tested, FIRST)
        return regression_test(FLAT, rows, tested, other, subject, 199, rng).pvalue

    return trial


def voxels(spread: float, shape: tuple[int, ...] = (), *, first: int = 10, skewed: bool = False) -> Trial:
    def trial(rng, effect):
        size = (5 * first, 5, 5, 5, *shape)
        values = (rng.gamma(2, size=size) - 2) / 2**0.5 if skewed else rng.normal(size=size)
        values[:first, 0, 0, 0] += 2 * effect / (shape[0] ** 0.25 if shape else 1)
        values[:first] *= spread
        fields, metric = [imaging.Field(each) for each in values], FLAT if shape else None
        found = imaging.group_test(fields[:first], fields[first:], n_permutations=199, metric=metric, random_state=rng)
        return found.pvalue[0, 0, 0] if effect else found.pvalue.min()

    return trial


def pairs(rng, effect):
    subject, after = np.divmod(np.arange(30), 2)
    changes = (rng.gamma(2, size=(15, 5, 5, 5)) - 2) / 2**0.5
    changes[:, 0, 0, 0] += 2 * effect
    values = rng.normal(size=changes.shape)[subject] + changes[subject] * after[:, None, None, None]
    found = imaging.regression_test(
        map(imaging.Field, values), after, None, subject, n_permutations=199, random_state=rng
    )
    return found.pvalue[0, 0, 0] if effect else found.pvalue.min()


def series(correlation: float) -> Trial:
    def trial(rng, effect):
        rows = lfilter([1 - correlation], [1, -correlation], rng.normal(size=(400, 6)), axis=0)[100:]
        return FrechetMean(FLAT).fit(rows).confidence_region().pvalue(0.25 * effect * FIRST)

    return trial


CASES = {
    "10 against 40, three times the spread": unequal(3),
    "10 against 40, three times in one direction": unequal(1 + 2 * FIRST),
    "9 against 9, three times the spread": unequal(3, 9, 9),
    "28 Wishart matrices of 4 degrees of freedom, Euclidean": wishart,
    "A correlated confound, and a spread that grows": confounded,
    "2 to 5 visits, an effect between subjects": visits(within=False),
    "2 to 5 visits, an effect within subjects": visits(within=True),
    "125 voxels of numbers, 10 against 40, three times the spread": voxels(3),
    "Likewise, 5 against 20": voxels(3, first=5),
    "Likewise, 10 against 40, with a skewness of 1.4": voxels(3, skewed=True),
    "125 voxels of numbers, 15 pairs, with a skewness of 1.4": pairs,
    "125 voxels of dimension 6, 10 against 40, three times the spread": voxels(3, (6,)),
    "Region of 300 independent samples": series(0),
    "Region of 300 at a serial correlation of 0.6": series(0.6),
}


def levels_and_power(trials: int = 600) -> str:
    """A Markdown table."""
    lines = ["| Case | False alarms | Power |", "|---|---|---|"]
    for name, trial in CASES.items():
        rng = np.random.default_rng(0)
        level, power = (
            np.mean([trial(rng, effect) <= 0.05 for _ in range(count)])
            for effect, count in [(0, trials), (1, trials // 4)]
        )
        lines.append(f"| {name} | {level:.1%} | {power:.0%} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(levels_and_power())
