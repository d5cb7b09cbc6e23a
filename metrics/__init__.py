"""Geometries: exponential and logarithm maps, distances, charts and means. No estimator is known here."""

from geodesica.metrics.affine_invariant import AffineInvariant
from geodesica.metrics.alpha_connection import AlphaConnection
from geodesica.metrics.base import RiemannianMetric
from geodesica.metrics.bi_invariant import BiInvariant
from geodesica.metrics.bures_wasserstein import BuresWasserstein
from geodesica.metrics.chart import Chart
from geodesica.metrics.coordinate import CoordinateMetric
from geodesica.metrics.euclidean import Euclidean
from geodesica.metrics.fisher_rao import FisherRao
from geodesica.metrics.homogeneous import HomogeneousMetric, OrientedPointChart, PrincipalChart
from geodesica.metrics.left_invariant import LeftInvariant
from geodesica.metrics.log_cholesky import LogCholesky
from geodesica.metrics.log_euclidean import LogEuclidean
from geodesica.metrics.mean import MeanResult
from geodesica.metrics.oriented_points import OrientedPointMetric
from geodesica.metrics.phi_entropy import PhiEntropy
from geodesica.metrics.product import ProductMetric
from geodesica.metrics.quotient import QuotientMetric
from geodesica.metrics.right_invariant import RightInvariant
from geodesica.metrics.round import Round

__all__ = [
    "AffineInvariant",
    "AlphaConnection",
    "BiInvariant",
    "BuresWasserstein",
    "Chart",
    "CoordinateMetric",
    "Euclidean",
    "FisherRao",
    "HomogeneousMetric",
    "LeftInvariant",
    "LogCholesky",
    "LogEuclidean",
    "MeanResult",
    "OrientedPointChart",
    "OrientedPointMetric",
    "PhiEntropy",
    "PrincipalChart",
    "ProductMetric",
    "QuotientMetric",
    "RiemannianMetric",
    "RightInvariant",
    "Round",
]
