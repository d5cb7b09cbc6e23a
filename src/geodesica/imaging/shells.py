"""The volumes of a scan that one tensor can describe."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.imaging.dwi import DWI
from geodesica.imaging.signal_model import SignalModel

SHELL_WIDTH = 1.15  # the largest b of a shell over its least
_LEAST_DECAY, _MOST_DECAY = 0.3, 1.0  # of b·MD: in a living brain, b of about 400 and 1,300 s/mm²
_SAMPLED_VOXELS = 500


def low_shells(dwi: DWI, voxels: Array) -> Array:
    """The indices of the volumes in which the typical one of these `voxels` (3, N) keeps 1/e of its signal.

    Beyond, tissue no longer decays exponentially, and fluid sinks into the noise. Higher shells are added, one by
    one, only while the lower ones hardly decay or do not determine a tensor. No unit of b is assumed.
    """
    b = dwi.bvals
    tops: list[float] = []
    while (rest := b[b > tops[-1]] if tops else b).size:
        tops.append(b[b <= SHELL_WIDTH * rest.min()].max())
    if len(tops) > 2 and voxels.size:
        signal = dwi.signal[tuple(voxels[:, :: voxels.shape[1] // _SAMPLED_VOXELS + 1])].astype(float)
        shell_of = np.searchsorted(tops, b)
        means = np.array([signal[:, shell_of == k].mean(axis=1) for k in range(len(tops))])
        means = means[:, (np.isfinite(means) & (means > 0)).all(axis=0)]
        if means.size:
            # Background that a mask lets in does not decay, so voxels count by their signal.
            left = np.quantile(means[1:] / means[0], 0.5, axis=1, weights=means[0], method="inverted_cdf")
            decays = -np.log(left) * tops[1:] / (np.array(tops[1:]) - tops[0])
            beyond = np.append(np.maximum.accumulate(decays)[1:] > _MOST_DECAY, True)
            for top in np.array(tops[1:])[beyond & (decays >= _LEAST_DECAY)]:
                if _determines_a_tensor(dwi.b_matrices[b <= top]):
                    return np.flatnonzero(b <= top)
    return np.arange(len(b))


def check_volumes(volumes: ArrayLike, count: int) -> Array:
    """Sorted indices, from indices or a flag for each volume."""
    given = np.asarray(volumes)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= count:
        raise ValueError(
            f"volumes must choose some of the scan's {count} volumes, by indices from 0 or by a boolean for each, "
            "such as dwi.bvals <= 1500."
        )
    return np.unique(given)


def _determines_a_tensor(b_matrices: Array) -> bool:
    try:
        SignalModel(b_matrices)
    except ValueError:
        return False
    return True
