"""Correlation, Hermitian and fixed-rank matrices, the torus and the simplex, beside geomstats and pyRiemann."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from geomstats.geometry import full_rank_correlation_matrices as correlations
from geomstats.geometry.hpd_matrices import HPDAffineMetric, HPDLogEuclideanMetric, HPDMatrices
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.nfold_manifold import NFoldManifold
from geomstats.geometry.rank_k_psd_matrices import PSDBuresWassersteinMetric, RankKPSDMatrices
from geomstats.information_geometry.categorical import CategoricalDistributions
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from pyriemann.geometry.distance import distance_logeuclid, distance_riemann
from pyriemann.geometry.mean import mean_logeuclid, mean_riemann
from pyriemann.geometry.tangentspace import log_map_logeuclid, log_map_riemann
from timing import duration, race, seconds, table

from geodesica.learning import TangentPCA
from geodesica.manifolds import HPD, Correlation, FixedRankPSD, Simplex, Torus
from geodesica.metrics import (
    AffineInvariant,
    BuresWasserstein,
    Euclidean,
    EuclideanCholesky,
    FisherSimplex,
    LogEuclidean,
    LogScaled,
    OffLog,
    RiemannianMetric,
)

ON_CORRELATIONS = {
    OffLog: correlations.OffLogMetric,
    LogScaled: correlations.LogScaledMetric,
    EuclideanCholesky: correlations.EuclideanCholeskyMetric,
}
ON_HERMITIAN = {
    AffineInvariant: (HPDAffineMetric, [distance_riemann, partial(log_map_riemann, C12=True), mean_riemann]),
    LogEuclidean: (HPDLogEuclideanMetric, [distance_logeuclid, log_map_logeuclid, mean_logeuclid]),
}


def _equipped(space: Any, kind: type) -> Any:
    space.equip_with_metric(kind)
    return space


def _cases() -> Iterator[tuple[str, RiemannianMetric, int, Any, list[Callable[..., Any]] | None]]:
    """A name, our metric, the number of samples, geomstats' space, and pyRiemann's distance, log and mean."""
    for kind, theirs in ON_CORRELATIONS.items():
        for n, count in (5, 1000), (28, 86):
            space = _equipped(correlations.FullRankCorrelationMatrices(n, equip=False), theirs)
            yield kind.__name__, kind(Correlation(n)), count, space, None
    for kind, (theirs, functions) in ON_HERMITIAN.items():
        for n, count in (3, 2000), (8, 500), (32, 50):
            yield kind.__name__, kind(HPD(n)), count, _equipped(HPDMatrices(n, equip=False), theirs), functions
    for n, rank, count in (6, 2, 1000), (32, 5, 200):
        space = _equipped(RankKPSDMatrices(n, rank, equip=False), PSDBuresWassersteinMetric)
        yield "BuresWasserstein", BuresWasserstein(FixedRankPSD(n, rank)), count, space, None
    for d in 2, 20:
        yield "Euclidean", Euclidean(Torus(d)), 20_000 // d, NFoldManifold(Hypersphere(1), d), None
        yield "FisherSimplex", FisherSimplex(Simplex(d)), 20_000 // d, CategoricalDistributions(d), None


def speed() -> str:
    rows = []
    for name, metric, count, space, pyriemann in _cases():
        X = metric.manifold.random_point(count, 0)
        is_torus = isinstance(metric.manifold, Torus)
        base = metric.mean(X := 0.5 * X if is_torus else X)
        Y, origin = (np.stack([np.cos(x), np.sin(x)], -1) if is_torus else x for x in (X, base))
        ours = [partial(metric.dist, X, base), partial(metric.log, X, base), partial(metric.mean, X)]
        theirs = [partial(space.metric.dist, Y, origin), partial(space.metric.log, Y, origin)]
        theirs.append(lambda space=space, Y=Y: GeomstatsMean(space).fit(Y))
        row = [f"`{name}({metric.manifold!r})`, {count:,}"]
        for k, arguments in enumerate([(X, base), (X, base), (X,)]):
            row += race(ours[k], theirs[k], pyriemann and partial(pyriemann[k], *arguments))
        rows.append(row)
    headers = [name for task in ("distances", "log", "mean") for name in (task, "geomstats", "pyRiemann")]
    return table(["metric, samples", *headers], rows)


def connectomes() -> str:
    generator = np.random.default_rng(0)
    mixing = np.eye(116) + generator.normal(size=(116, 8)) @ generator.normal(scale=0.04, size=(8, 116))
    X = np.array([np.corrcoef(mixing @ generator.normal(size=(116, 400))) for _ in range(200)])

    def logarithms() -> np.ndarray:
        values, vectors = np.linalg.eigh(X)
        return (vectors * np.log(values)[:, None]) @ vectors.mT

    rows, plain = [], duration(seconds(logarithms))
    for kind in ON_CORRELATIONS:
        metric = kind(Correlation(116))
        times = [duration(seconds(call)) for call in (partial(TangentPCA(metric).fit, X), partial(metric.log, X, X[0]))]
        tracemalloc.start()
        TangentPCA(metric).fit(X)
        rows.append([f"`{kind.__name__}`", *times, plain, f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"])
        tracemalloc.stop()
    return table(["metric", "PCA", "`log`", "matrix logarithms in NumPy", "peak memory of PCA"], rows)
