from .alpha_centre import AlphaCentre, GeometricMedian
from .chi_squared import ChiSquaredTest, chi_squared_test
from .comparison import MetricComparison, MetricScore, compare_metrics
from .confidence import ConfidenceRegion
from .frechet_mean import FrechetMean
from .gaussian import RiemannianGaussian, SmallVarianceGaussian, WrappedGaussian
from .gaussian_classifier import GaussianClassifier
from .geodesic_regression import GeodesicRegression
from .group_mean import GroupMean
from .kmeans import KMeans
from .mean_tests import MeanTest, one_sample_test, two_sample_test
from .minimum_distance import MinimumDistanceClassifier
from .mixture import GaussianMixture
from .outliers import Outliers, find_outliers
from .propagation import Uncertain, propagate
from .robust_mean import RobustMean
from .tangent_pca import TangentPCA
from .tangent_space import TangentSpace
from .uncertain_transforms import apply_uncertain, compose_uncertain, invert_uncertain
from .uniform import Uniform

__all__ = [
    "AlphaCentre",
    "ChiSquaredTest",
    "ConfidenceRegion",
    "FrechetMean",
    "GaussianClassifier",
    "GaussianMixture",
    "GeodesicRegression",
    "GeometricMedian",
    "GroupMean",
    "KMeans",
    "MeanTest",
    "MetricComparison",
    "MetricScore",
    "MinimumDistanceClassifier",
    "Outliers",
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
    "two_sample_test",
]
