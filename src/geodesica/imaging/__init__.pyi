from .anisotropic import AnisotropicSettings, anisotropic_filter, anisotropic_settings
from .chunked_field import ChunkedField
from .diffusion import harmonic_filter
from .dwi import DWI
from .extrapolation import extrapolate
from .field import Field
from .fitting import TensorFit, check_gradients, fit_tensors
from .gaussian import gaussian_filter
from .groups import Atlas, GroupTest, atlas, group_test, regression_test
from .interpolation import interpolate, resample
from .maps import (
    axial_diffusivity,
    color_fa,
    fractional_anisotropy,
    geodesic_anisotropy,
    mean_diffusivity,
    principal_direction,
    radial_diffusivity,
)
from .masking import brain_mask
from .segmentation import segment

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
