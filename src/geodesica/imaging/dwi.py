"""Diffusion-weighted images."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Shape
from geodesica.imaging.field import check_affine
from geodesica.manifolds.arrays import as_finite, as_real, unmasked

_NEGLIGIBLE_B = 0.05  # of the largest
_ROUNDED_LENGTH = 0.03


class DWI:
    """A diffusion-weighted MRI scan with its gradient table. `geodesica.io.read_dwi` reads one from a file.

    A volume whose direction is zero or NaN is unweighted, provided that its b is at most 5% of the largest.

    Args:
        signal: (X, Y, Z, n), for n volumes.
        bvals: (n,), in any unit. Tensors come out in its inverse, so s/mm² gives mm²/s.
        directions: (n, 3), the gradient directions in world RAS axes. FSL's bvecs are in other axes.
        affine: (4, 4), from voxel indices to world RAS positions. None makes voxels unit cubes.

    Attributes:
        signal: (X, Y, Z, n), in the type that it was given in, to save memory.
        bvals: (n,), zero for volumes without a direction.
        directions: (n, 3), of unit length, or zero where b is.
        b_matrices: (n, 3, 3): b·g·gᵀ, unless they were given.
    """

    def __init__(
        self, signal: ArrayLike, bvals: ArrayLike, directions: ArrayLike, affine: ArrayLike | None = None
    ) -> None:
        plain = isinstance(signal, np.ndarray) and signal.dtype.kind in "iuf"
        self.signal = unmasked(signal) if plain else as_real(signal, "signal")
        if self.signal.ndim != 4 or not self.signal.size:
            raise ValueError(
                f"signal must have shape (X, Y, Z, volumes), but has shape {self.signal.shape}. "
                "Give a slice or a line axes of length 1."
            )
        self.affine = check_affine(affine)
        self.bvals, self.directions = _check_table(bvals, directions, self.signal.shape[3])
        self.b_matrices = np.einsum("n,ni,nj->nij", self.bvals, self.directions, self.directions)

    @classmethod
    def from_b_matrices(cls, signal: ArrayLike, b_matrices: ArrayLike, affine: ArrayLike | None = None) -> Self:
        """Make a scan from full B-matrices, for which signal = S0·exp(−trace(B·D)).

        Args:
            signal: (X, Y, Z, n), for n volumes.
            b_matrices: (n, 3, 3), in world RAS axes and in the unit of b.
            affine: (4, 4), from voxel indices to world RAS positions. None makes voxels unit cubes.

        Returns:
            The scan. Its b-values are the traces of the matrices, and its directions their principal axes.
        """
        matrices = as_finite(b_matrices, "b_matrices", (3, 3))
        matrices = (matrices + matrices.mT) / 2
        dwi = cls(signal, np.linalg.trace(matrices), np.linalg.eigh(matrices)[1][..., -1], affine)
        dwi.b_matrices = matrices
        return dwi

    @property
    def shape(self) -> Shape:
        """The shape (X, Y, Z) of the grid."""
        return self.signal.shape[:3]

    def turned(self, turn: Array) -> Self:
        """Rotate, flip or swap the axes of the gradient table.

        Args:
            turn: An orthogonal matrix (3, 3) in world axes, which multiplies each direction from the left.

        Returns:
            A scan with the new table, which shares its signal with this one.
        """
        dwi = copy.copy(self)
        dwi.directions, dwi.b_matrices = self.directions @ turn.T, turn @ self.b_matrices @ turn.T
        return dwi

    def __repr__(self) -> str:
        return f"<DWI of {'×'.join(map(str, self.shape))} voxels, {len(self.bvals)} volumes, b ≤ {max(self.bvals):g}>"


def require_dwi(dwi: DWI) -> None:
    if not isinstance(dwi, DWI):
        raise ValueError(f"dwi must be a DWI, not {type(dwi).__name__}. Use read_dwi, or DWI(signal, bvals, ...).")


def _check_table(bvals: ArrayLike, directions: ArrayLike, count: int) -> tuple[Array, Array]:
    b, vectors = as_real(bvals, "bvals"), as_real(directions, "directions")
    if b.shape != (count,) or vectors.shape != (count, 3):
        raise ValueError(
            f"The scan has {count} volumes, so bvals must have shape ({count},) and directions ({count}, 3), "
            f"not {b.shape} and {vectors.shape}."
        )
    if (bad := np.flatnonzero(~(np.isfinite(b) & (b >= 0)))).size:
        raise ValueError(f"Volume {bad[0]} has b = {b[bad[0]]:g}. b-values must be finite, and not negative.")
    lengths = np.linalg.norm(vectors, axis=1)
    directed = np.isfinite(lengths) & (lengths > 0) & (b > 0)
    weighted = b > _NEGLIGIBLE_B * b.max()
    if (bad := np.flatnonzero(weighted & ~directed)).size:
        raise ValueError(
            f"Volume {bad[0]} has b = {b[bad[0]]:g} but no direction. If it is unweighted, set its b to 0. "
            "If it is a trace image that the scanner added, remove it."
        )
    if weighted.any() and lengths[weighted].min() < (1 - _ROUNDED_LENGTH) * lengths[weighted].max():
        short, long = (np.flatnonzero(weighted)[pick(lengths[weighted])] for pick in (np.argmin, np.argmax))
        raise ValueError(
            f"The direction of volume {short} has length {lengths[short]:.3g}, and that of volume {long} has "
            f"{lengths[long]:.3g}. Programs disagree on whether lengths scale b. Normalise the directions, and if "
            "their lengths encode shells, multiply each b by the squared length."
        )
    unit = np.zeros((count, 3))
    unit[directed] = vectors[directed] / lengths[directed, None]
    return np.where(directed, b, 0.0), unit
