"""Estimators and probability laws. They see a metric only through its charts and its mean."""

from geodesica.learning.alpha_centre import AlphaCentre, GeometricMedian
from geodesica.learning.frechet_mean import FrechetMean
from geodesica.learning.gaussian import RiemannianGaussian, SmallVarianceGaussian
from geodesica.learning.group_mean import GroupMean
from geodesica.learning.outliers import Outliers, find_outliers
from geodesica.learning.propagation import Uncertain, propagate
from geodesica.learning.robust_mean import RobustMean
from geodesica.learning.tangent_pca import TangentPCA
from geodesica.learning.tangent_space import TangentSpace
from geodesica.learning.uncertain_transforms import apply_uncertain, compose_uncertain, invert_uncertain

__all__ = [
    "AlphaCentre",
    "FrechetMean",
    "GeometricMedian",
    "GroupMean",
    "Outliers",
    "RiemannianGaussian",
    "RobustMean",
    "SmallVarianceGaussian",
    "TangentPCA",
    "TangentSpace",
    "Uncertain",
    "apply_uncertain",
    "compose_uncertain",
    "find_outliers",
    "invert_uncertain",
    "propagate",
]
