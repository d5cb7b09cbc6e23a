"""Positive-definite matrices, beside pyRiemann and geomstats."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from geomstats.geometry.spd_matrices import SPDLogEuclideanMetric, SPDMatrices
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from pyriemann.geometry.distance import distance_logeuclid, distance_riemann, pairwise_distance
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_euclid, mean_logeuclid, mean_riemann
from pyriemann.geometry.tangentspace import exp_map_riemann, log_map_riemann, tangent_space
from pyriemann.tangentspace import TangentSpace as PyriemannTangentSpace
from sklearn.decomposition import PCA
from timing import duration, race, seconds, table

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, Euclidean, LogEuclidean

SIZES = {2: 50_000, 3: 50_000, 4: 20_000, 5: 20_000, 8: 2000, 12: 1000, 16: 500, 22: 500, 32: 400, 45: 300, 64: 300}
SIZES |= {96: 150, 116: 100, 140: 100, 200: 60, 300: 40, 400: 24}
REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "spd"


def covariances(count: int, n: int) -> np.ndarray:
    """Sample covariances of 2n + 2 time points of n mixed channels."""
    rng = np.random.default_rng(n)
    signals = (np.eye(n) + rng.normal(scale=0.4 / n**0.5, size=(n, n))) @ rng.normal(size=(count, n, 2 * n + 2))
    return signals @ signals.mT


def _data_sets() -> Iterator[tuple[str, np.ndarray]]:
    for n, count in SIZES.items():
        yield f"{count:,} of {n}×{n}", covariances(count, n)
    for path in sorted(REAL_DATA.glob("*.npz")):
        points = np.load(path)["covs"].astype(float)
        yield f"{path.name[:3].upper()}: {len(points):,} of {points.shape[1]}×{points.shape[1]}", points


def _three_races(X: np.ndarray) -> list[str]:
    metric, space = AffineInvariant(SPD(X.shape[1])), SPDMatrices(X.shape[1])
    mean = metric.mean(X)
    return [
        *race(lambda: FrechetMean(metric).fit(X), lambda: mean_riemann(X), lambda: GeomstatsMean(space).fit(X)),
        *race(lambda: metric.dist(X, mean), lambda: distance_riemann(X, mean), lambda: space.metric.dist(X, mean)),
        *race(
            lambda: metric.chart(mean).to_coords(X), lambda: tangent_space(X, mean), lambda: space.metric.log(X, mean)
        ),
    ]


def affine_invariant() -> str:
    headers = [name for task in ("mean", "distances", "coordinates") for name in (task, "pyRiemann", "geomstats")]
    return table(["matrices", *headers], ([name, *_three_races(X)] for name, X in _data_sets()))


def _other_races(X: np.ndarray) -> dict[str, list[str]]:
    manifold, Y, few = SPD(X.shape[1]), X[::-1].copy(), X[:100]
    affine, flat, space, flat_space = (
        AffineInvariant(manifold),
        LogEuclidean(manifold),
        *(SPDMatrices(manifold.n) for _ in "ab"),
    )
    flat_space.equip_with_metric(SPDLogEuclideanMetric)
    a, b, V = X[0], X[1], affine.log(X, X[0])
    cases = {
        "one distance": [partial(f, a, b) for f in (affine.dist, distance_riemann, space.metric.dist)],
        "distances between pairs": [partial(f, X, Y) for f in (affine.dist, distance_riemann, space.metric.dist)],
        "all distances among 100": [partial(affine.pairwise_dist, few), partial(pairwise_distance, few), None],
        "log": [partial(f, X, a) for f in (affine.log, partial(log_map_riemann, C12=True), space.metric.log)],
        "exp": [partial(f, V, a) for f in (affine.exp, partial(exp_map_riemann, Cm12=True), space.metric.exp)],
        "midpoints of pairs": [partial(affine.geodesic, X, Y, 0.5), partial(geodesic_riemann, X, Y, 0.5), None],
        "`TangentSpace`": [
            partial(TangentSpace(affine).fit_transform, X),
            partial(PyriemannTangentSpace().fit_transform, X),
            None,
        ],
        "`TangentPCA`": [
            partial(TangentPCA(affine).fit, X),
            lambda: PCA().fit(PyriemannTangentSpace().fit_transform(X)),
            None,
        ],
        "log-Euclidean mean": [partial(f, X) for f in (flat.mean, mean_logeuclid, GeomstatsMean(flat_space).fit)],
        "log-Euclidean distances": [partial(f, X, a) for f in (flat.dist, distance_logeuclid, flat_space.metric.dist)],
        "Euclidean mean": [partial(Euclidean(manifold).mean, X), partial(mean_euclid, X), None],
    }
    return {name: race(*contenders) for name, contenders in cases.items()}


def other_operations() -> str:
    small, large = _other_races(covariances(50_000, 3)), _other_races(covariances(500, 22))
    headers = ["operation", "50,000 of 3×3", "pyRiemann", "geomstats", "500 of 22×22", "pyRiemann", "geomstats"]
    return table(headers, ([name, *small[name], *large[name]] for name in small))


def lenglet_table() -> str:
    metric = AffineInvariant(SPD(3))
    published = {10: 0.0665, 100: 0.4143, 500: 1.9685, 1000: 3.8459, 5000: 19.5005, 10_000: 39.4221, 50_000: 193.7162}
    rows = []
    for count in [*published, 500_000]:
        X = covariances(count, 3)
        times = race(partial(FrechetMean(metric).fit, X), partial(mean_riemann, X))
        paper = duration(published[count]) if count in published else ""
        rows.append([f"{count:,}", *times, str(metric.fit_mean(X).n_iter), paper])
    return table(["tensors", "mean", "pyRiemann", "passes", "the paper, in Matlab in 2004"], rows)


def gaussians() -> str:
    rows = []
    for count, n in [(2000, 3), (2000, 8), (2000, 16)]:
        X, law = covariances(count, n), RiemannianGaussian(AffineInvariant(SPD(n)))
        calls = partial(law.fit, X), partial(law.score_samples, X), partial(law.sample, count, 0)
        rows.append([f"{count:,} of {n}×{n}", *(duration(seconds(call)) for call in calls)])
    return table(["matrices", "`fit`", "`score_samples`", "`sample`"], rows)


_PEAK = """
import re, sys
from pathlib import Path
from geodesica.manifolds import *
from geodesica.metrics import *
metric = {metric}
points = metric.manifold.random_point({count}, 0)
metric.mean(points[:50])
def status(key):
    return int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
metric.mean(points)
print(points.nbytes, status("VmHWM") - before)
"""


_FIRST_MEAN = "import numpy; x = numpy.random.default_rng(0).normal(size=(100, 3, 9)); X = x @ x.mT; "


def first_mean() -> str:
    def process(program: str, is_fresh: bool) -> None:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"NUMBA_CACHE_DIR": folder, "GEODESICA_COMPILE": ""} if is_fresh else {}
            command = [sys.executable, "-c", _FIRST_MEAN + program]
            subprocess.run(command, check=True, cwd=folder, env=os.environ | settings, capture_output=True)

    metric = "from geodesica.manifolds import SPD; from geodesica.metrics import AffineInvariant as M; m = M(SPD(3)); "
    stats = "import sys; from geodesica.cli import main; sys.argv[1:] = 'stats', 'x.npy'; numpy.save('x', {}); main()"
    rotations = "numpy.linalg.qr(numpy.eye(3) + 0.1 * x[..., :3]).Q"
    programs = {
        "`FrechetMean(metric).fit`": metric + "from geodesica.learning import FrechetMean; FrechetMean(m).fit(X)",
        "`metric.mean`, which needs no scikit-learn": metric + "m.mean(X)",
        "`geodesica stats`": stats.format("X"),
        "`geodesica stats`, on 100 rotations": stats.format(rotations),
    }
    calls = [partial(process, program, is_fresh) for program in programs.values() for is_fresh in (True, False)]
    calls.append(partial(process, "from pyriemann.geometry.mean import mean_riemann; mean_riemann(X)", False))
    *taken, peer = np.median([[seconds(call, 0, 0) for call in calls] for _ in range(3)], axis=0)
    cells = [f"{duration(own)} ({own / peer:.2f})" for own in taken]
    rows = [[name, *cells[2 * k : 2 * k + 2]] for k, name in enumerate(programs)]
    return table(["call", "nothing compiled", "kernels cached"], [*rows, ["pyRiemann's mean", duration(peer), ""]])


def memory() -> str:
    """The growth of resident memory during a mean, each in a process of its own. Linux only."""
    cases = {
        f"AffineInvariant(SPD({n}))": 10 * SIZES[n] * k for n, k in [(3, 10), (8, 30), (22, 10), (64, 3), (200, 1)]
    }
    cases |= {"LogEuclidean(SPD(3))": 5_000_000, "BiInvariant(SO3())": 5_000_000, "LeftInvariant(SE3())": 3_000_000}
    rows = []
    for metric, count in cases.items():
        output = subprocess.check_output([sys.executable, "-c", _PEAK.format(metric=metric, count=count)], timeout=600)
        rows.append([f"`{metric}`", f"{count:,}", *(f"{int(size) / 1e6:.0f} MB" for size in output.split())])
    return table(["metric", "samples", "input", "extra at the peak"], rows)
