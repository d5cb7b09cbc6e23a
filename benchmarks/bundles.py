"""Whether `segment` repeats on real brains: from other seeds, and in another scan of one head."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from timing import table
from warps import brain

from geodesica.imaging import Field, color_fa, fractional_anisotropy, segment
from geodesica.registration import Deformation, register_deformable

CHOSEN_ON = "prisma_ortho", "prisma_axis", "canon_9000", "tosh_all"
OTHERS = "canon_37000", "uih_PA", "dec_HFS", "WIP_dti_ax_601"
# A place in prisma_ortho, and the world axis that its fibres follow.
LANDMARKS = {
    "callosum": ([0, -6, -20], 0),
    "capsule, right": ([24, 14, -17], 2),
    "capsule, left": ([-21, 14, -17], 2),
    "cingulum, right": ([9, 17, 1], 1),
    "cingulum, left": ([-1, 23, 1], 1),
}
REPEATED = ("prisma_ortho", "prisma_axis"), ("canon_9000", "canon_37000")


@cache
def warp(name: str) -> Deformation:
    return register_deformable(brain("prisma_ortho"), brain(name))


@cache
def seeds(name: str) -> list[np.ndarray]:
    """For each landmark, the voxel within 5 mm of its warped place whose fibres agree best."""
    field = brain(name)
    places = warp(name).apply([place for place, _ in LANDMARKS.values()])
    voxels, scores = np.argwhere(field.mask), color_fa(field)[field.mask]
    near = np.linalg.norm(field.to_world(voxels) - places[:, None], axis=-1) < 5
    return [
        voxels[np.argmax(close * scores[:, axis])] for close, (_, axis) in zip(near, LANDMARKS.values(), strict=True)
    ]


def midline(name: str) -> np.ndarray:
    """Voxels of the callosum, chosen without `segment`: left-right fibres near its warped midsagittal section."""
    first, field = brain("prisma_ortho"), brain(name)
    x = first.to_world(np.moveaxis(np.indices(first.shape), 0, -1))[..., 0]
    labels = ndimage.label((color_fa(first)[..., 0] > 0.4) & (abs(x - 2) < 4), np.ones((3, 3, 3)))[0]
    section = warp(name).apply(first.to_world(np.argwhere(labels == labels[*seeds("prisma_ortho")[0]])))
    voxels = np.argwhere(color_fa(field)[..., 0] > 0.5)
    return voxels[KDTree(section).query(field.to_world(voxels))[0] < 5]


def grown(field: Field, voxel: np.ndarray) -> np.ndarray:
    seed = np.zeros(field.shape, bool)
    seed[*voxel] = True
    return segment(field, seed)


def millilitres(name: str, voxels: Iterable[np.ndarray]) -> np.ndarray:
    field = brain(name)
    return np.array([grown(field, voxel).sum() for voxel in voxels]) * abs(np.linalg.det(field.affine)) / 1e3


def repeats(names: Iterable[str] = CHOSEN_ON + OTHERS) -> str:
    rows = []
    for name in names:
        field, rng = brain(name), np.random.default_rng(0)
        callosum, fa, cells = grown(field, seeds(name)[0]), fractional_anisotropy(field), []
        for voxels, count in (midline(name), 50), (np.argwhere(callosum & (fa > 0.6)), 100):
            others = (grown(field, voxel) for voxel in rng.permutation(voxels)[:count])
            same = [2 * (other & callosum).sum() >= 0.8 * (other.sum() + callosum.sum()) for other in others]
            cells.append(f"{sum(same)} of {len(same)}")
        largest = millilitres(name, rng.permutation(np.argwhere(fa > 0.4))[:30]).max()
        rows.append([f"`{name}`", *cells, f"{largest:.0f} ml"])
    return table(["scan", "seeds at the midline", "seeds all over the callosum", "largest region"], rows)


def volumes() -> str:
    found = {name: millilitres(name, seeds(name)) for name in CHOSEN_ON + OTHERS}
    rows = [[f"`{name}`", *(f"{volume:.1f}" for volume in row)] for name, row in found.items()]
    for a, b in REPEATED:
        ratios = np.maximum(found[a] / found[b], found[b] / found[a])
        rows.append([f"ratio of `{a}` and `{b}`", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["scan", *LANDMARKS], rows)
