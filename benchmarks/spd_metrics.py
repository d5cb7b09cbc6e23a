"""The Bures–Wasserstein and log-Cholesky metrics, beside pyRiemann and geomstats."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from geomstats.geometry.positive_lower_triangular_matrices import PositiveLowerTriangularMatrices
from geomstats.geometry.pullback_metric import PullbackDiffeoMetric
from geomstats.geometry.spd_matrices import CholeskyMap, SPDBuresWassersteinMetric, SPDMatrices
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from matrices import covariances
from pyriemann.geometry.distance import distance_logchol, distance_wasserstein
from pyriemann.geometry.mean import mean_logchol, mean_wasserstein
from pyriemann.geometry.tangentspace import exp_map_logchol, exp_map_wasserstein, log_map_logchol, log_map_wasserstein
from timing import race, table

from geodesica.manifolds import SPD
from geodesica.metrics import BuresWasserstein, LogCholesky

SIZES = {3: 50_000, 8: 2000, 22: 500, 64: 100}

Operations = list[Callable[..., np.ndarray]]


def _geomstats(n: int, kind: type, **options: object) -> Operations:
    space = SPDMatrices(n, equip=False)
    space.equip_with_metric(kind, **options)
    return [space.metric.exp, space.metric.log, space.metric.dist, lambda X: GeomstatsMean(space).fit(X).estimate_]


def _contenders(n: int) -> Iterator[tuple[str, list[Operations]]]:
    """For each metric, our exp, log, distance and mean, then pyRiemann's, then geomstats'."""
    bures, cholesky = ([m.exp, m.log, m.dist, m.mean] for m in (BuresWasserstein(SPD(n)), LogCholesky(SPD(n))))
    peer = [exp_map_wasserstein, log_map_wasserstein, distance_wasserstein, mean_wasserstein]
    yield "Bures–Wasserstein", [bures, peer, _geomstats(n, SPDBuresWassersteinMetric)]
    peer = [exp_map_logchol, log_map_logchol, distance_logchol, mean_logchol]
    pullback = _geomstats(n, PullbackDiffeoMetric, diffeo=CholeskyMap(), image_space=PositiveLowerTriangularMatrices(n))
    yield "log-Cholesky", [cholesky, peer, pullback]


def table_of_metrics() -> str:
    rows = []
    for n, count in SIZES.items():
        X = covariances(count, n)
        for name, contenders in _contenders(n):
            _, log, _, mean = contenders[0]
            base = mean(X)
            inputs = [(log(X, base), base), (X, base), (X, base), (X,)]
            row = [f"{name}, {count:,} of {n}×{n}"]
            for arguments, *functions in zip(inputs, *contenders, strict=True):
                row += race(*(partial(function, *arguments) for function in functions))
            rows.append(row)
    headers = [name for task in ("exp", "log", "distances", "mean") for name in (task, "pyRiemann", "geomstats")]
    return table(["matrices", *headers], sorted(rows, key=lambda row: row[0][0]))
