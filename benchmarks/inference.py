"""The levels of confidence regions and tests, and the choice of a metric, by simulation."""

import time

import numpy as np
from timing import duration, table

from geodesica.learning import FrechetMean, compare_metrics, two_sample_test
from geodesica.manifolds import SO3, SPD
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean

RUNS = 3000
METRICS = {"SO(3)": BiInvariant(SO3())} | {f"SPD({n})": AffineInvariant(SPD(n)) for n in (3, 16)}


def _rate(trial) -> list[str]:
    began = time.perf_counter()
    share = np.mean([trial() for _ in range(RUNS)])
    return [f"{share:.1%}", duration((time.perf_counter() - began) / RUNS)]


def _law(name, rng):
    chart = METRICS[name].chart(METRICS[name].manifold.random_point(1, rng)[0])
    return chart.base_point, lambda count, spread: chart.from_coords(rng.normal(0, spread, (count, chart.dim)))


def coverage() -> str:
    def row(name, count, spread):
        truth, draw = _law(name, np.random.default_rng(0))
        estimator = FrechetMean(METRICS[name])
        rate = _rate(lambda: estimator.fit(draw(count, spread)).confidence_region().contains(truth))
        return [name, str(count), str(spread), *rate]

    cases = (
        [("SO(3)", 25, s) for s in (0.1, 0.6, 1.0)] + [("SPD(3)", 60, s) for s in (0.1, 2.0)] + [("SPD(3)", 12, 1.0)]
    )
    return table(["manifold", "samples", "spread", "covered", "time"], [row(*case) for case in cases])


def false_alarms() -> str:
    def row(name, sizes, spreads):
        rng = np.random.default_rng(0)
        draw = _law(name, rng)[1]

        def test():
            return two_sample_test(METRICS[name], *map(draw, sizes, spreads), n_permutations=199, random_state=rng)

        described = [", ".join(map(str, pair)) for pair in (sizes, spreads)]
        return [name, *described, test().method, *_rate(lambda: test().pvalue <= 0.05)]

    cases = [
        ("SO(3)", (25, 25), (0.6, 0.6)),
        ("SO(3)", (6, 8), (0.6, 0.6)),
        ("SO(3)", (15, 25), (0.6, 0.2)),
        ("SPD(3)", (30, 90), (1.5, 0.3)),
        ("SPD(3)", (9, 9), (0.6, 0.2)),
        ("SPD(16)", (15, 15), (0.2, 0.2)),
        ("SPD(16)", (10, 30), (0.1, 0.2)),
    ]
    return table(["manifold", "samples", "spreads", "method", "false alarms", "time"], [row(*case) for case in cases])


def metric_choice() -> str:
    metrics, rng, rows = [METRICS["SPD(3)"], Euclidean(SPD(3))], np.random.default_rng(0), []
    for noise, truth, spread in (("multiplicative", 0, 0.2), ("additive", 1, 0.15), ("additive", 1, 0.001)):
        results, began = [], time.perf_counter()
        for scale in np.geomspace(1e-9, 1e9, 40):
            chart = metrics[truth].chart(np.diag([3.0, 2, 1]))
            results.append(compare_metrics(scale * chart.from_coords(rng.normal(0, spread, (2000, 6))), metrics))
        right = sum(result.decisive and result.best == metrics[truth] for result in results)
        unsure = sum(not result.decisive for result in results)
        counts = map(str, (right, unsure, len(results) - right - unsure))
        rows.append([noise, str(spread), *counts, duration((time.perf_counter() - began) / len(results))])
    return table(["noise", "spread", "right", "cannot tell", "wrong", "time"], rows)
