"""Geometries: exponential and logarithm maps, distances, charts and means. No estimator is known here."""

from geodesica.metrics.affine_invariant import AffineInvariant
from geodesica.metrics.base import RiemannianMetric
from geodesica.metrics.bi_invariant import BiInvariant
from geodesica.metrics.bures_wasserstein import BuresWasserstein
from geodesica.metrics.chart import Chart
from geodesica.metrics.coordinate import CoordinateMetric
from geodesica.metrics.euclidean import Euclidean
from geodesica.metrics.left_invariant import LeftInvariant
from geodesica.metrics.log_cholesky import LogCholesky
from geodesica.metrics.log_euclidean import LogEuclidean
from geodesica.metrics.mean import MeanResult
from geodesica.metrics.right_invariant import RightInvariant

__all__ = [
    "AffineInvariant",
    "BiInvariant",
    "BuresWasserstein",
    "Chart",
    "CoordinateMetric",
    "Euclidean",
    "LeftInvariant",
    "LogCholesky",
    "LogEuclidean",
    "MeanResult",
    "RiemannianMetric",
    "RightInvariant",
]
