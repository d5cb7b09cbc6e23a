"""Geometric medians beside pyRiemann and geomstats, and the cost of a global mean."""

import logging
import warnings
from functools import partial

import numpy as np
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.spd_matrices import SPDMatrices
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.geometric_median import GeometricMedian as GeomstatsMedian
from pyriemann.geometry.median import median_riemann
from timing import race, table

from geodesica.learning import FrechetMean, GeometricMedian
from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, RiemannianMetric, Round


def _cloud(metric: RiemannianMetric, count: int, rms: float) -> np.ndarray:
    """About the identity on a group, since geomstats refuses rotations near a half turn."""
    chart = metric.chart(getattr(metric.manifold, "identity", metric.manifold.random_point(1, 0)[0]))
    return chart.from_coords(np.random.default_rng(1).normal(scale=rms / chart.dim**0.5, size=(count, chart.dim)))


def medians() -> str:
    """The peers keep their default tolerances. pyRiemann's is 1e-5, and ours 5e-9."""
    rows = []
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        for n, count, rms in [(3, 100, 1), (3, 10_000, 1), (8, 1000, 2), (16, 600, 4), (64, 100, 6), (200, 20, 8)]:
            metric = AffineInvariant(SPD(n))
            X = _cloud(metric, count, rms)
            slowest = partial(GeomstatsMedian(SPDMatrices(n)).fit, X) if X.size < 200_000 else None
            times = race(partial(GeometricMedian(metric).fit, X), partial(median_riemann, X), slowest)
            rows.append([f"{count:,} of SPD({n}), RMS {rms}", *times])
        for metric, space in [(BiInvariant(SO3()), SpecialOrthogonal(3)), (Round(Sphere(2)), Hypersphere(2))]:
            for count, rms in [(100, 0.3), (1000, 0.3), (1000, 0.8)]:
                X = _cloud(metric, count, rms)
                # geomstats takes about 0.1 s a rotation.
                slowest = partial(GeomstatsMedian(space).fit, X) if X.size < 5000 else None
                times = race(partial(GeometricMedian(metric).fit, X), None, slowest)
                rows.append([f"{count:,} of {metric.manifold!r}, RMS {rms}", *times])
    logging.disable(logging.NOTSET)
    return table(["samples", "median", "pyRiemann", "geomstats"], rows)


def global_means() -> str:
    """Uniform samples are the hardest: their minima are many, and almost equal."""
    metrics = [BiInvariant(SO3()), Round(Sphere(2))]
    rows = [
        [f"{count:,}", *(race(partial(FrechetMean(m).fit, m.manifold.random_point(count, 0)))[0] for m in metrics)]
        for count in (30, 300, 5000, 100_000)
    ]
    return table(["uniform samples", "SO(3)", "sphere"], rows)
