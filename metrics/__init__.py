"""Geometries: exponential and logarithm maps, distances, charts and means. No estimator is known here."""

from geodesica.manifolds import checked
from geodesica.metrics.constant_curvature.euclidean import Euclidean
from geodesica.metrics.constant_curvature.fisher_simplex import FisherSimplex
from geodesica.metrics.constant_curvature.hyperbolic import Hyperbolic
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.constant_curvature.torus import FlatTorus
from geodesica.metrics.constructions.homogeneous import HomogeneousMetric, OrientedPointChart, PrincipalChart
from geodesica.metrics.constructions.oriented_points import OrientedPointMetric
from geodesica.metrics.constructions.product import ProductMetric
from geodesica.metrics.constructions.pullback import PullbackMetric
from geodesica.metrics.constructions.quotient import QuotientMetric
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.symmetric_chart import SymmetricChart
from geodesica.metrics.core.working_chart import Moments, WorkingChart
from geodesica.metrics.correlation.euclidean_cholesky import EuclideanCholesky
from geodesica.metrics.correlation.log_scaled import LogScaled
from geodesica.metrics.correlation.off_log import OffLog
from geodesica.metrics.frames.canonical import Canonical
from geodesica.metrics.frames.principal_angles import PrincipalAngles
from geodesica.metrics.frames.procrustes import Procrustes
from geodesica.metrics.information.alpha_connection import AlphaConnection
from geodesica.metrics.information.fisher_rao import FisherRao
from geodesica.metrics.information.phi_entropy import PhiEntropy
from geodesica.metrics.lie.bi_invariant import BiInvariant
from geodesica.metrics.lie.left_invariant import LeftInvariant
from geodesica.metrics.lie.right_invariant import RightInvariant
from geodesica.metrics.numerical.coordinate import CoordinateMetric
from geodesica.metrics.spd.affine_invariant import AffineInvariant
from geodesica.metrics.spd.bures_wasserstein import BuresWasserstein
from geodesica.metrics.spd.fixed_rank import FixedRankBuresWasserstein
from geodesica.metrics.spd.hermitian import HermitianAffineInvariant, HermitianLogEuclidean
from geodesica.metrics.spd.log_cholesky import LogCholesky
from geodesica.metrics.spd.log_euclidean import LogEuclidean

__all__ = [
    "AffineInvariant",
    "AlphaConnection",
    "BiInvariant",
    "BuresWasserstein",
    "Canonical",
    "Chart",
    "CoordinateMetric",
    "Euclidean",
    "EuclideanCholesky",
    "FisherRao",
    "FisherSimplex",
    "FixedRankBuresWasserstein",
    "FlatMetric",
    "FlatTorus",
    "HermitianAffineInvariant",
    "HermitianLogEuclidean",
    "HomogeneousMetric",
    "Hyperbolic",
    "LeftInvariant",
    "LogCholesky",
    "LogEuclidean",
    "LogScaled",
    "MeanResult",
    "Moments",
    "MovingFrame",
    "OffLog",
    "OrientedPointChart",
    "OrientedPointMetric",
    "PhiEntropy",
    "PrincipalAngles",
    "PrincipalChart",
    "Procrustes",
    "ProductMetric",
    "PullbackMetric",
    "QuotientMetric",
    "RiemannianMetric",
    "RightInvariant",
    "Round",
    "SymmetricChart",
    "WorkingChart",
    "checked",
    "checked_mean",
]
