"""Images whose voxels are points of a manifold, such as diffusion tensors."""

from geodesica.imaging.dwi import DWI
from geodesica.imaging.field import Field
from geodesica.imaging.fitting import TensorFit, fit_tensors
from geodesica.imaging.maps import color_fa, fractional_anisotropy, geodesic_anisotropy, mean_diffusivity

__all__ = [
    "DWI",
    "Field",
    "TensorFit",
    "color_fa",
    "fit_tensors",
    "fractional_anisotropy",
    "geodesic_anisotropy",
    "mean_diffusivity",
]
