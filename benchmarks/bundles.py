"""Whether `segment` repeats on real brains: from other seeds, and in another scan of one head."""

from functools import cache

import numpy as np
from timing import table
from warps import brain

from geodesica.imaging import Field, fractional_anisotropy, principal_direction, segment
from geodesica.registration import register_deformable

CHOSEN_ON = "prisma_ortho", "prisma_axis", "canon_9000", "tosh_all"
HELD_OUT = "canon_37000", "uih_PA", "dec_HFS", "WIP_dti_ax_601"
# A place in prisma_ortho, and the world axis that its fibres follow.
LANDMARKS = {
    "callosum": ([0, -6, -20], 0),
    "capsule, right": ([24, 14, -17], 2),
    "capsule, left": ([-21, 14, -17], 2),
    "cingulum, right": ([9, 17, 1], 1),
    "cingulum, left": ([-1, 23, 1], 1),
}


@cache
def seeds(name: str) -> list[np.ndarray]:
    """For each landmark, the voxel within 5 mm of its warped place whose fibres agree best."""
    field = brain(name)
    places = register_deformable(brain("prisma_ortho"), field).apply([place for place, _ in LANDMARKS.values()])
    voxels = np.argwhere(field.mask)
    scores = (abs(principal_direction(field)) * fractional_anisotropy(field)[..., None])[field.mask]
    near = np.linalg.norm(field.to_world(voxels) - places[:, None], axis=-1) < 5
    return [
        voxels[np.argmax(close * scores[:, axis])] for close, (_, axis) in zip(near, LANDMARKS.values(), strict=True)
    ]


def grown(field: Field, voxel: np.ndarray) -> np.ndarray:
    seed = np.zeros(field.shape, bool)
    seed[*voxel] = True
    return segment(field, seed)


def repeats(count: int = 100) -> str:
    rows = []
    for name in CHOSEN_ON + HELD_OUT:
        field, rng = brain(name), np.random.default_rng(0)
        regions = [grown(field, voxel) for voxel in seeds(name)]
        callosum = regions[0]
        inside = rng.permutation(np.argwhere(callosum & (fractional_anisotropy(field) > 0.6)))[:count]
        others = [grown(field, voxel) for voxel in inside]
        same = np.mean([2 * (other & callosum).sum() >= 0.8 * (other.sum() + callosum.sum()) for other in others])
        millilitres = [f"{region.sum() * abs(np.linalg.det(field.affine)) / 1e3:.1f}" for region in regions]
        rows.append([f"`{name}`" + ", held out" * (name in HELD_OUT), f"{same:.0%}", *millilitres])
    return table(["scan", "same callosum", *LANDMARKS], rows)
