"""Estimators and probability laws. They see a metric only through its charts and its mean."""

from geodesica.learning.frechet_mean import FrechetMean
from geodesica.learning.gaussian import RiemannianGaussian, SmallVarianceGaussian
from geodesica.learning.outliers import Outliers, find_outliers
from geodesica.learning.tangent_pca import TangentPCA
from geodesica.learning.tangent_space import TangentSpace

__all__ = [
    "FrechetMean",
    "Outliers",
    "RiemannianGaussian",
    "SmallVarianceGaussian",
    "TangentPCA",
    "TangentSpace",
    "find_outliers",
]
