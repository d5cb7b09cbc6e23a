"""Broadcasting for kernels, without copying an array that many items share."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import inline
from geodesica._typing import Array, Shape


def flat(array: Array) -> Array:
    """The entries as one `frozen` row."""
    view = array.ravel()
    view.setflags(False)
    return view


def pair_up(items: Array, item_ndim: int, bases: Array, base_ndim: int = 2) -> tuple[Shape, Array, int, Array]:
    """Return (shape, items, repeats, bases): entry k of `shape` pairs item k // repeats with base k % len(bases)."""
    item_lead, base_lead = items.shape[: items.ndim - item_ndim], bases.shape[: bases.ndim - base_ndim]
    if not base_lead or item_lead == base_lead:
        return item_lead, items, 1, bases
    shape = np.broadcast_shapes(item_lead, base_lead)
    item_shape, base_shape = items.shape[len(item_lead) :], bases.shape[len(base_lead) :]
    item_lead, base_lead = ((1,) * (len(shape) - len(lead)) + lead for lead in (item_lead, base_lead))
    split = next((axis for axis, size in enumerate(base_lead) if size != 1), len(shape))
    bases = np.broadcast_to(bases.reshape(base_lead[split:] + base_shape), shape[split:] + base_shape)
    if math.prod(item_lead[split:]) == 1:
        return shape, items, math.prod(shape[split:]), bases
    return shape, np.broadcast_to(items, shape + item_shape), 1, bases


@inline
def paired_indices(item: int, repeats: int, n_bases: int) -> tuple[int, int]:
    """The item and the base that `pair_up` means by this entry."""
    base = 0 if n_bases == 1 else item if item < n_bases else item % n_bases
    return (item if repeats == 1 else item // repeats), base
