"""Estimators and probability laws. They see a metric only through its charts and its mean."""

from geodesica.learning.chi_squared import ChiSquaredTest, chi_squared_test
from geodesica.learning.comparison import MetricComparison, MetricScore, compare_metrics
from geodesica.learning.confidence import ConfidenceRegion
from geodesica.learning.frechet_mean import FrechetMean
from geodesica.learning.gaussian import RiemannianGaussian, SmallVarianceGaussian, WrappedGaussian
from geodesica.learning.gaussian_classifier import GaussianClassifier
from geodesica.learning.geodesic_regression import GeodesicRegression
from geodesica.learning.kmeans import KMeans
from geodesica.learning.mean_tests import MeanTest, one_sample_test, two_sample_test
from geodesica.learning.minimum_distance import MinimumDistanceClassifier
from geodesica.learning.mixture import GaussianMixture
from geodesica.learning.outliers import Outliers, find_outliers
from geodesica.learning.tangent_pca import TangentPCA
from geodesica.learning.tangent_space import TangentSpace
from geodesica.learning.uniform import Uniform

__all__ = [
    "ChiSquaredTest",
    "ConfidenceRegion",
    "FrechetMean",
    "GaussianClassifier",
    "GaussianMixture",
    "GeodesicRegression",
    "KMeans",
    "MeanTest",
    "MetricComparison",
    "MetricScore",
    "MinimumDistanceClassifier",
    "Outliers",
    "RiemannianGaussian",
    "SmallVarianceGaussian",
    "TangentPCA",
    "TangentSpace",
    "Uniform",
    "WrappedGaussian",
    "chi_squared_test",
    "compare_metrics",
    "find_outliers",
    "one_sample_test",
    "two_sample_test",
]
