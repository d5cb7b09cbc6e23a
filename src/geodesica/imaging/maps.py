"""Numbers that summarise each tensor. A field gives a volume, zero outside its mask; bare tensors give one each."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._kernels.spd import spectral
from geodesica._typing import Array, Shape
from geodesica.imaging.field import Field
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import as_real

_BLOCK = 8192


def mean_diffusivity(tensors: Field | ArrayLike) -> Array:
    """The mean eigenvalue of each tensor (..., 3, 3), in their unit. A field gives a volume, zero outside its mask."""
    return _map(tensors, _mean_eigenvalue)


def axial_diffusivity(tensors: Field | ArrayLike) -> Array:
    """The largest eigenvalue of each tensor (..., 3, 3) or voxel: the diffusivity along the fibres."""
    return _map(tensors, lambda block: spectral.eigenvalues(block).max(axis=1))


def radial_diffusivity(tensors: Field | ArrayLike) -> Array:
    """The mean of the two lesser eigenvalues of each tensor (..., 3, 3) or voxel: the diffusivity across the fibres."""
    return _map(tensors, lambda block: np.sort(spectral.eigenvalues(block))[:, :2].mean(axis=1))


def principal_direction(tensors: Field | ArrayLike) -> Array:
    """The unit eigenvector (..., 3) of the largest eigenvalue, in the tensors' axes. Its largest entry is positive."""
    return _map(tensors, _principal_direction, (3,))


def fractional_anisotropy(tensors: Field | ArrayLike) -> Array:
    """The FA of each tensor (..., 3, 3) or voxel: from 0 for a ball to 1 for a needle."""
    return _map(tensors, _fractional_anisotropy)


def color_fa(tensors: Field | ArrayLike) -> Array:
    """Red, green and blue along a last axis: FA times the principal direction's share of each world axis."""
    return _map(tensors, _color_fa, (3,))


def geodesic_anisotropy(tensors: Field | ArrayLike) -> Array:
    """The affine-invariant distance from each tensor (..., 3, 3) or voxel to the nearest multiple of the identity."""
    return _map(tensors, _geodesic_anisotropy)


def _mean_eigenvalue(block: Array) -> Array:
    return (block[:, 0, 0] + block[:, 1, 1] + block[:, 2, 2]) / 3


def _fractional_anisotropy(block: Array) -> Array:
    deviations = block.reshape(-1, 9) / _mean_eigenvalue(block)[:, None]
    deviations[:, ::4] -= 1
    squares = np.einsum("ij,ij->i", deviations, deviations)
    return np.sqrt(1.5 * squares / (squares + 3))


def _main_axis(block: Array) -> Array:
    values, directions = spectral.eigh(block)
    return directions[np.arange(len(block)), values.argmax(axis=1)]


def _principal_direction(block: Array) -> Array:
    axes = _main_axis(block)
    return axes * np.sign(np.take_along_axis(axes, abs(axes).argmax(axis=1)[:, None], axis=1))


def _color_fa(block: Array) -> Array:
    return abs(_main_axis(block)) * _fractional_anisotropy(block)[:, None]


def _geodesic_anisotropy(block: Array) -> Array:
    a, b, c = spectral.log_spectrum(block)[0].T
    return np.sqrt(((a - b) ** 2 + (b - c) ** 2 + (c - a) ** 2) / 3)


def _map(tensors: Field | ArrayLike, function: Callable[[Array], Array], item_shape: Shape = ()) -> Array:
    if isinstance(tensors, Field):
        if tensors.point_shape != (3, 3):
            raise ValueError(f"Maps need a field of 3×3 tensors, but its voxels have shape {tensors.point_shape}.")
        values, usable = np.asarray(tensors.values), np.asarray(tensors.mask)
    else:
        values = as_real(tensors, "tensors", (3, 3))
        usable = np.ones(values.shape[:-2], bool)
        SPD(3).validate(values, "tensors")
    stack, chosen = values.reshape(-1, 3, 3), np.flatnonzero(usable)
    result = np.zeros((usable.size, *item_shape))

    def fill(span: slice) -> None:
        result[chosen[span]] = function(stack.take(chosen[span], axis=0))

    parallel_map(fill, spans(len(chosen), _BLOCK))
    return result.reshape(usable.shape + item_shape)[()]
