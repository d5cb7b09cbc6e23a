from .classification.gaussian_classifier import GaussianClassifier
from .classification.minimum_distance import MinimumDistanceClassifier
from .cluster.kmeans import KMeans
from .cluster.kmedoids import KMedoids
from .cluster.mean_shift import MeanShift
from .cluster.mixture import GaussianMixture
from .decomposition.principal_geodesics import PrincipalGeodesicAnalysis
from .decomposition.tangent_pca import TangentPCA
from .decomposition.tangent_space import TangentSpace
from .distributions.gaussian import RiemannianGaussian, SmallVarianceGaussian, WrappedGaussian
from .distributions.uniform import Uniform
from .inference.chi_squared import ChiSquaredTest, chi_squared_test
from .inference.confidence import ConfidenceRegion
from .inference.linear_model import RegressionTest, regression_test
from .inference.mean_tests import MeanTest, one_sample_test, two_sample_test
from .inference.outlier_detector import OutlierDetector
from .inference.outliers import Outliers, find_outliers
from .inference.propagation import Uncertain, propagate
from .inference.uncertain_transforms import apply_uncertain, compose_uncertain, invert_uncertain
from .means.alpha_centre import AlphaCentre, GeometricMedian
from .means.frechet_mean import FrechetMean
from .means.group_mean import GroupMean
from .means.robust_mean import RobustMean
from .model_selection.comparison import MetricComparison, MetricScore, compare_metrics
from .pairwise.distances import Distances
from .pairwise.kernel import Kernel
from .regression.geodesic_regression import GeodesicRegression
from .transfer.domains import DomainScorer
from .transfer.procrustes import ProcrustesAlignment
from .transfer.recentre import Recentre

__all__ = [
    "AlphaCentre",
    "ChiSquaredTest",
    "ConfidenceRegion",
    "Distances",
    "DomainScorer",
    "FrechetMean",
    "GaussianClassifier",
    "GaussianMixture",
    "GeodesicRegression",
    "GeometricMedian",
    "GroupMean",
    "KMeans",
    "KMedoids",
    "Kernel",
    "MeanShift",
    "MeanTest",
    "MetricComparison",
    "MetricScore",
    "MinimumDistanceClassifier",
    "OutlierDetector",
    "Outliers",
    "PrincipalGeodesicAnalysis",
    "ProcrustesAlignment",
    "Recentre",
    "RegressionTest",
    "RiemannianGaussian",
    "RobustMean",
    "SmallVarianceGaussian",
    "TangentPCA",
    "TangentSpace",
    "Uncertain",
    "Uniform",
    "WrappedGaussian",
    "apply_uncertain",
    "chi_squared_test",
    "compare_metrics",
    "compose_uncertain",
    "find_outliers",
    "invert_uncertain",
    "one_sample_test",
    "propagate",
    "regression_test",
    "two_sample_test",
]
