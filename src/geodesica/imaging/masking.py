"""The brain in a diffusion-weighted scan."""

import numpy as np
from scipy import ndimage

from geodesica._typing import Array
from geodesica.imaging.dwi import DWI, require_dwi

_SAMPLED_VOXELS = 20_000
_AIR, _LEAST_AIR = 0.25, 0.02  # air is darker than this share of tissue at b = 0, and fills this share of a scan
_TISSUE, _DIM = 0.45, 0.1  # of the way from air to typical tissue, in the weighted volumes
_BRIDGE = 1 / 25  # half the width of a link to the scalp or the eyes, as a share of the cube root of the volume
_DEEP = 5  # half the width of a dim gap inside the brain, in the same half widths
_LEAST_PART = 0.1  # of the largest


def brain_mask(dwi: DWI) -> Array:
    """Extract the brain, with its cerebrospinal fluid, from a diffusion-weighted scan (skull stripping).

    Tissue is bright in the weighted volumes, and fluid in the unweighted ones. What only a thin link joins to them,
    such as the scalp and the eyes, is left out. In a scan without background, such as a patch or one that was masked
    before, every voxel with signal is kept.

    Args:
        dwi: The scan, as `read_dwi` gives it.

    Returns:
        A boolean volume (X, Y, Z).
    """
    require_dwi(dwi)
    plain, weighted = _mean_images(dwi)
    present = (plain != 0) | (weighted != 0)
    if not np.isfinite(plain + weighted).all():
        plain, weighted = (np.nan_to_num(image, posinf=0, neginf=0) for image in (plain, weighted))
    step = np.count_nonzero(present) // _SAMPLED_VOXELS | 1
    some_plain, some_weighted = plain[present][::step], weighted[present][::step]
    if not (some_weighted > 0).any():
        return present
    bright = some_weighted >= _split(some_weighted)
    usual_plain, usual_weighted = np.median(some_plain[bright]), np.median(some_weighted[bright])
    air = present & (plain < _AIR * usual_plain) & (weighted < usual_weighted)
    ones = np.ones(3, int)
    if np.count_nonzero(~_widen(present & ~air, ones) & air) <= _LEAST_AIR * np.count_nonzero(present):
        return present

    floor = np.median(weighted[air][::step])
    rise = (weighted - floor) / (usual_weighted - floor)
    solid = (rise > _TISSUE) | (plain > usual_plain)
    sizes = np.linalg.norm(dwi.affine[:3, :3], axis=0)
    wide = np.greater(dwi.shape, 1)
    bridge = _BRIDGE * (np.count_nonzero(solid) * sizes[wide].prod()) ** (1 / wide.sum())
    reach = np.rint(bridge / sizes).astype(int)
    core = _large_parts(~_widen(~solid, reach))
    brain = _widen(_widen(core, reach), ones) & solid if core.any() else solid
    # Coils see the middle of the head worst, so what lies deep between the brain's parts may be dim.
    dim = (_widen(brain, ones) | _closed(brain, _DEEP * reach)) & (~air | (rise > _DIM))
    brain = _closed(_widen(~_widen(~dim, ones), ones) | brain, reach)
    return ~_large_parts(~brain) & present  # holes are filled even where the edge of the scan cuts them open


def _mean_images(dwi: DWI) -> tuple[Array, Array]:
    """Of the least weighted volumes, and of the others."""
    low = dwi.bvals <= dwi.bvals.min() + 0.05 * np.ptp(dwi.bvals)
    kind = np.result_type(dwi.signal.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        plain, weighted = (
            np.einsum("xyzn,n->xyz", dwi.signal, (chosen / max(chosen.sum(), 1)).astype(kind)) for chosen in (low, ~low)
        )
    return np.ascontiguousarray(plain), np.ascontiguousarray(weighted)


def _split(values: Array) -> float:
    """Otsu's threshold, on square roots so that a few very bright voxels do not make a class."""
    ordered = np.sort(values)
    roots = np.sqrt(ordered.clip(0), dtype=float)
    below = np.arange(1, len(roots))
    gains = np.cumsum(roots - roots.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[gains.argmax() + 1 if len(gains) else 0])


def _widen(volume: Array, reach: Array) -> Array:
    """Dilate by an octahedron with these half axes, in voxels."""
    for done in range(reach.max()):
        before, volume = volume, volume.copy()
        for axis in np.flatnonzero(reach > done):
            source, target = before.swapaxes(0, axis), volume.swapaxes(0, axis)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
    return volume


def _large_parts(volume: Array) -> Array:
    labels = ndimage.label(volume)[0]
    sizes = np.bincount(labels[volume], minlength=1)
    return (sizes > _LEAST_PART * sizes.max()).take(labels)


def _closed(volume: Array, reach: Array) -> Array:
    """The brain goes on beyond a face of the scan that cuts it, so gaps in that face close as those inside do."""
    padded = np.pad(volume, np.transpose([reach, reach]), "edge")
    inner = tuple(slice(margin, margin + side) for margin, side in zip(reach, volume.shape, strict=True))
    return ~_widen(~_widen(padded, reach), reach)[inner]
