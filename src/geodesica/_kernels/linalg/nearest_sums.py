"""Weighted sums of vectors by their nearest centre, for the centres of several runs at once."""

import numpy as np

from geodesica._kernels.runtime.jit import frozen, kernel
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array

_BLOCK = 64  # vectors whose distances are taken side by side
_TASK = 4_000_000  # products of entries that are worth a thread


@kernel
def _add_to_nearest(vectors: Array, weights: Array, centres: Array, out: Array) -> None:
    sets, count, dim = centres.shape
    block, squares, least = np.zeros((dim, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    nearest = np.zeros(_BLOCK, np.uintp)
    for first in range(0, len(vectors), _BLOCK):
        size = min(_BLOCK, len(vectors) - first)
        for item in range(size):
            for axis in range(dim):
                block[axis, item] = vectors[np.uintp(first + item), axis]
        for run in range(sets):
            least[:] = np.inf
            for centre in range(count):
                squares[:] = 0.0
                for axis in range(dim):
                    entry = centres[run, centre, axis]
                    for item in range(_BLOCK):
                        squares[item] += (block[axis, item] - entry) ** 2
                for item in range(_BLOCK):
                    nearer = squares[item] < least[item]
                    nearest[item] = np.uintp(centre) if nearer else nearest[item]
                    least[item] = squares[item] if nearer else least[item]
            for item in range(size):
                row, owner = np.uintp(first + item), nearest[item]
                weight = weights[row]
                out[run, owner, 0] += weight
                out[run, owner, 1] += weight * least[item]
                for axis in range(dim):
                    out[run, owner, np.uintp(axis + 2)] += weight * vectors[row, axis]


def sums_by_nearest(vectors: Array, weights: Array, centres: Array) -> tuple[Array, Array, Array]:
    """For centres (sets, count, dim): the sums at each of the weights, of the squared distances, and of the vectors."""

    def add_up(rows: slice) -> Array:
        out = np.zeros((*centres.shape[:2], centres.shape[2] + 2))
        _add_to_nearest(frozen(vectors[rows]), frozen(weights[rows]), frozen(centres), out)
        return out

    first, *others = parallel_map(add_up, spans(len(vectors), max(_TASK // (8 * centres.size), 16 * _BLOCK), _BLOCK))
    sums = sum(others, first)
    return sums[..., 0], sums[..., 1], sums[..., 2:]
