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
    """Mean diffusivity (MD): the mean eigenvalue, or a third of the trace.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        A volume (X, Y, Z) that is zero outside the mask, or an array (...), in the unit of the tensors.
    """
    return _map(tensors, _mean_eigenvalue)


def axial_diffusivity(tensors: Field | ArrayLike) -> Array:
    """Axial diffusivity (AD): the largest eigenvalue, which is the diffusivity along the fibres.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        A volume (X, Y, Z) that is zero outside the mask, or an array (...), in the unit of the tensors.
    """
    return _map(tensors, lambda block: spectral.eigenvalues(block).max(axis=1))


def radial_diffusivity(tensors: Field | ArrayLike) -> Array:
    """Radial diffusivity (RD): the mean of the two lesser eigenvalues, which is the diffusivity across the fibres.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        A volume (X, Y, Z) that is zero outside the mask, or an array (...), in the unit of the tensors.
    """
    return _map(tensors, lambda block: np.sort(spectral.eigenvalues(block))[:, :2].mean(axis=1))


def principal_direction(tensors: Field | ArrayLike) -> Array:
    """The principal diffusion direction (V1): the unit eigenvector of the largest eigenvalue.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        (X, Y, Z, 3), zero outside the mask, or (..., 3). Vectors are in the tensors' axes, which for a field are those
            of the world, and have their largest entry positive.
    """
    return _map(tensors, _principal_direction, (3,))


def fractional_anisotropy(tensors: Field | ArrayLike) -> Array:
    """Fractional anisotropy (FA), which runs from 0 for isotropic diffusion to 1 for diffusion along one line.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        A volume (X, Y, Z) that is zero outside the mask, or an array (...).

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import fractional_anisotropy
        >>> fractional_anisotropy([np.eye(3), np.diag([1.7, 0.3, 0.3])]).round(2)
        array([0. , 0.8])

    References:
        Basser and Pierpaoli (1996). Microstructural and physiological features of tissues elucidated by
        quantitative-diffusion-tensor MRI. Journal of Magnetic Resonance, Series B 111(3), 209–219.
    """
    return _map(tensors, _fractional_anisotropy)


def color_fa(tensors: Field | ArrayLike) -> Array:
    """Direction-encoded colour (DEC) map: FA times the absolute components of the principal direction.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        (X, Y, Z, 3), zero outside the mask, or (..., 3), from 0 to 1. Red is left–right, green is anterior–posterior
            and blue is inferior–superior.

    References:
        Pajevic and Pierpaoli (1999). Color schemes to represent the orientation of anisotropic tissues from diffusion
        tensor data: application to white matter fiber tract mapping in the human brain. Magnetic Resonance in Medicine
        42(3), 526–540.
    """
    return _map(tensors, _color_fa, (3,))


def geodesic_anisotropy(tensors: Field | ArrayLike) -> Array:
    """Geodesic anisotropy (GA): the affine-invariant distance from a tensor to the nearest multiple of the identity.

    Args:
        tensors: A field, or an array (..., 3, 3).

    Returns:
        A volume (X, Y, Z) that is zero outside the mask, or an array (...). It has no unit and no upper bound.

    References:
        Batchelor, Moakher, Atkinson, Calamante and Connelly (2005). A rigorous framework for diffusion tensor calculus.
        Magnetic Resonance in Medicine 53, 221–225.
    """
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
