"""Images whose voxels are points of a manifold, such as diffusion tensors."""

from geodesica.imaging.anisotropic import AnisotropicSettings, anisotropic_filter, anisotropic_settings
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.diffusion import harmonic_filter
from geodesica.imaging.dwi import DWI
from geodesica.imaging.extrapolation import extrapolate
from geodesica.imaging.field import Field
from geodesica.imaging.fitting import TensorFit, check_gradients, fit_tensors
from geodesica.imaging.gaussian import gaussian_filter
from geodesica.imaging.groups import Atlas, GroupTest, atlas, group_test, regression_test
from geodesica.imaging.interpolation import interpolate, resample
from geodesica.imaging.maps import (
    axial_diffusivity,
    color_fa,
    fractional_anisotropy,
    geodesic_anisotropy,
    mean_diffusivity,
    principal_direction,
    radial_diffusivity,
)
from geodesica.imaging.masking import brain_mask
from geodesica.imaging.segmentation import segment

__all__ = [
    "DWI",
    "AnisotropicSettings",
    "Atlas",
    "ChunkedField",
    "Field",
    "GroupTest",
    "TensorFit",
    "anisotropic_filter",
    "anisotropic_settings",
    "atlas",
    "axial_diffusivity",
    "brain_mask",
    "check_gradients",
    "color_fa",
    "extrapolate",
    "fit_tensors",
    "fractional_anisotropy",
    "gaussian_filter",
    "geodesic_anisotropy",
    "group_test",
    "harmonic_filter",
    "interpolate",
    "mean_diffusivity",
    "principal_direction",
    "radial_diffusivity",
    "regression_test",
    "resample",
    "segment",
]
