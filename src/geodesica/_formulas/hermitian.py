"""Complex matrices as real ones of twice the size. Products, inverses and functions of matrices all carry over."""

import math

import numpy as np

from geodesica._arrays import is_tensor, namespace
from geodesica._formulas.correlation import below_diagonal, strictly_lower
from geodesica._formulas.matrices import pack, unpack
from geodesica._typing import Array


def hermitian_part(matrices: Array) -> Array:
    return 0.5 * matrices + 0.5 * matrices.conj().mT


def _blocks(real: Array, imaginary: Array) -> Array:
    xp = namespace(real)
    return xp.concat([xp.concat([real, -imaginary], axis=-1), xp.concat([imaginary, real], axis=-1)], axis=-2)


def _parts(matrices: Array) -> tuple[Array, Array]:
    n = matrices.shape[-1] // 2
    top, bottom = matrices[..., :n, :], matrices[..., n:, :]
    return 0.5 * top[..., :n] + 0.5 * bottom[..., n:], 0.5 * bottom[..., :n] - 0.5 * top[..., n:]


def doubled(matrices: Array) -> Array:
    """[[A, −B], [B, A]] for A + iB."""
    matrices = matrices + 0j if is_tensor(matrices) else matrices
    return _blocks(matrices.real, matrices.imag)


def halved(matrices: Array) -> Array:
    """The complex matrix whose `doubled` form is nearest."""
    real, imaginary = _parts(matrices)
    if is_tensor(matrices):
        return namespace(matrices).complex(real, imaginary)
    return np.stack([real, imaginary], axis=-1).view(np.complex128)[..., 0]


def pack_doubled(matrices: Array) -> Array:
    """n² orthonormal coordinates of A + iB, from its doubled form: A packed, then √2 times B below the diagonal."""
    real, imaginary = _parts(matrices)
    return namespace(real).concat([pack(real), math.sqrt(2) * below_diagonal(imaginary)], axis=-1)


def unpack_doubled(coords: Array) -> Array:
    """The inverse of `pack_doubled`."""
    n = math.isqrt(coords.shape[-1])
    lower = strictly_lower(coords[..., n * (n + 1) // 2 :] / math.sqrt(2))
    return _blocks(unpack(coords[..., : n * (n + 1) // 2]), lower - lower.mT)
