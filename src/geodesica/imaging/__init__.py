"""Images whose voxels are points of a manifold, such as diffusion tensors."""

from geodesica.imaging.anisotropic import anisotropic_filter, anisotropic_settings
from geodesica.imaging.diffusion import harmonic_filter
from geodesica.imaging.dwi import DWI
from geodesica.imaging.extrapolation import extrapolate
from geodesica.imaging.field import Field
from geodesica.imaging.fitting import TensorFit, fit_tensors
from geodesica.imaging.gaussian import gaussian_filter
from geodesica.imaging.interpolation import interpolate, resample
from geodesica.imaging.maps import color_fa, fractional_anisotropy, geodesic_anisotropy, mean_diffusivity
from geodesica.imaging.segmentation import segment

__all__ = [
    "DWI",
    "Field",
    "TensorFit",
    "anisotropic_filter",
    "anisotropic_settings",
    "color_fa",
    "extrapolate",
    "fit_tensors",
    "fractional_anisotropy",
    "gaussian_filter",
    "geodesic_anisotropy",
    "harmonic_filter",
    "interpolate",
    "mean_diffusivity",
    "resample",
    "segment",
]
