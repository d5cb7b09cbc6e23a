"""Estimators and probability laws. They see a metric only through its charts and its mean."""

from geodesica.learning.frechet_mean import FrechetMean
from geodesica.learning.gaussian import RiemannianGaussian, SmallVarianceGaussian, WrappedGaussian
from geodesica.learning.gaussian_classifier import GaussianClassifier
from geodesica.learning.mixture import GaussianMixture
from geodesica.learning.outliers import Outliers, find_outliers
from geodesica.learning.tangent_pca import TangentPCA
from geodesica.learning.tangent_space import TangentSpace
from geodesica.learning.uniform import Uniform

__all__ = [
    "FrechetMean",
    "GaussianClassifier",
    "GaussianMixture",
    "Outliers",
    "RiemannianGaussian",
    "SmallVarianceGaussian",
    "TangentPCA",
    "TangentSpace",
    "Uniform",
    "WrappedGaussian",
    "find_outliers",
]
