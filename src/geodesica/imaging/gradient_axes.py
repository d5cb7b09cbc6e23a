"""Whether the axes of a gradient table are those of its image.

Fibres continue along themselves, so a field of tensors changes least along their principal directions. Flipping or
swapping the axes of the table turns all tensors alike, and leaves the sizes of their changes as they are. So one fit
scores every such table.
"""

import itertools
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.space import nearest_orthogonal

_SAMPLED_VOXELS, _JUDGED_VOXELS = 8000, 2000
_ANISOTROPIC = 0.4  # the norm of D / MD − I, which is an FA of 0.28
_LEAST_BLOCK, _MOST_BLOCKS = 6, 12  # voxels along a block whose score counts as independent; blocks along an axis
_SURE, _LIKELY, _TIED = 4.0, 3.0, 2.0  # leads, in standard errors
_LEAST_COHERENCE = 0.1  # brains have 0.25 to 0.4

_SIGNS = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])  # a direction and its opposite are the same
_CHANGES = (_SIGNS[:, :, None] * np.eye(3)[list(itertools.permutations(range(3)))][:, None]).reshape(-1, 3, 3)
_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0) and not all(step)])
_IDENTITY = np.array([1.0, 0, 0, 1, 0, 1])


class Verdict(NamedTuple):
    """What the fibres say of a gradient table."""

    turn: Array | None = None
    """The matrix that puts its world directions right, if another table is clearly better."""
    change: str = ""
    """The same in words."""
    decisive: bool = False
    """Whether that table is far enough ahead of all 23 others for the given one to be refused."""


def judge_axes(field: Field) -> Verdict:
    """Score the 24 flips and swaps of the grid's axes, and those of the world's, on the tensors of a fit."""
    if (sample := _sample(field)) is None:
        return Verdict()
    shapes, courses, blocks = sample
    axes = nearest_orthogonal(field.affine[:3, :3])
    turns = np.stack([axes @ _CHANGES @ axes.T, _CHANGES])
    packed = _on_tensors(turns)
    moments = np.add.reduceat(shapes[:, :, None] * courses[:, None], blocks)
    scores = packed.reshape(2, -1, 36) @ moments.reshape(-1, 36).T
    winners = scores.sum(axis=2).argmax(axis=1)
    frame = int(_lead(scores[1, winners[1]] - scores[0, winners[0]]) > _TIED)
    scores, best = scores[frame], winners[frame]
    if scores[best].sum() <= _LEAST_COHERENCE * np.linalg.norm(shapes) * np.linalg.norm(courses):
        return Verdict()

    # Fibres that lie in one plane leave some axes open, and there rings cannot be told from rays.
    leads = _lead(scores[best] - scores)
    least = np.delete(leads, best).min()
    if leads[0] <= _SURE or least <= _TIED:
        return Verdict()
    names = ", ".join("-" * int(row.sum() < 0) + "xyz"[abs(row).argmax()] for row in _CHANGES[best])
    change = f"(x, y, z) should be ({names}) along the axes of the {('grid', 'world')[frame]}"
    return Verdict(turns[frame, best], change, bool(least > _LIKELY))


def _sample(field: Field) -> tuple[Array, Array, Array] | None:
    """The shapes of some anisotropic tensors, those of the field's course around them, and where each block starts.

    Both are packed matrices. A course is largest in the direction in which the tensors change least.
    """
    sides, voxels = np.array(field.shape), np.flatnonzero(field.mask)
    wide = sides > 2
    if wide.sum() < 2 or np.prod(-(-sides // _LEAST_BLOCK)) <= _SURE**2:  # no lead exceeds √blocks
        return None
    steps = _STEPS[~_STEPS[:, ~wide].any(axis=1)]
    jumps, stack = steps @ [sides[1] * sides[2], sides[2], 1], field.values.reshape(-1, 3, 3)
    voxels = _spread(voxels, _SAMPLED_VOXELS)
    cells = np.transpose(np.unravel_index(voxels, field.shape))
    shapes = _shapes(stack, voxels)
    inner = ((cells > 0) & (cells < sides - 1))[:, wide].all(axis=1)
    chosen = _spread(np.flatnonzero(inner & (np.einsum("vi,vi->v", shapes, shapes) > 0.5)), _JUDGED_VOXELS)
    around = voxels[chosen] + np.stack([jumps, -jumps])[..., None]
    whole = field.mask.ravel()[around].all(axis=(0, 1))
    if not whole.any():
        return None
    shapes, cells = shapes[chosen[whole]], cells[chosen[whole]]
    gaps = _shapes(stack, around[..., whole]) - shapes
    changes = np.log(np.einsum("esvi,esvi->vs", gaps, gaps) + 1e-6)
    changes -= changes.mean(axis=1, keepdims=True)
    changes -= changes.mean(axis=0)  # what the voxels' shape and the scanner's blur add everywhere
    directions = steps @ field.affine[:3, :3].T
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    courses = -changes @ np.linalg.pinv(pack(directions[:, :, None] * directions[:, None]), 1e-6).T

    side = np.maximum(np.ptp(cells, axis=0) // _MOST_BLOCKS + 1, _LEAST_BLOCK)
    blocks = np.ravel_multi_index(tuple((cells // side).T), field.shape)
    order = np.argsort(blocks, kind="stable")
    return shapes[order], courses[order], np.flatnonzero(np.diff(blocks[order], prepend=-1))


def _spread(items: Array, most: int) -> Array:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]


def _shapes(stack: Array, voxels: Array) -> Array:
    """Packed tensors without their size. Their norm rises with anisotropy towards 1, so that none outweighs many."""
    packed = pack(stack.take(voxels, axis=0))
    sizes = packed @ _IDENTITY / 3
    packed /= sizes[..., None]
    packed -= _IDENTITY
    packed /= np.sqrt(np.einsum("...i,...i->...", packed, packed) + _ANISOTROPIC**2)[..., None]
    return packed


def _on_tensors(turns: Array) -> Array:
    """Matrices (..., 6, 6) that turn packed rows from the right."""
    return pack(turns[..., None, :, :] @ unpack(np.eye(6)) @ turns[..., None, :, :].mT)


def _lead(gains: Array) -> Array:
    """The sum over the blocks, in the standard errors that it would have if their signs were random."""
    return gains.sum(axis=-1) / (np.linalg.norm(gains, axis=-1) + 1e-9)
