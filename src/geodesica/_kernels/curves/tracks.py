"""The records of files of streamlines."""

from geodesica._kernels.runtime.jit import kernel
from geodesica._typing import Array


@kernel
def count_points(words: Array, per_point: int, per_curve: int, counts: Array) -> int:
    """Enter each TrackVis record's number of points. Returns the number of records, or −1 if one is damaged."""
    at, found = 0, 0
    while at < len(words):
        if words[at] < 0:
            return -1
        counts[found] = words[at]
        at, found = at + 1 + words[at] * per_point + per_curve, found + 1
    return found if at == len(words) else -1


@kernel
def read_points(numbers: Array, per_point: int, gap: int, counts: Array, affine: Array, out: Array) -> None:
    """Map the first three of each point's numbers. `gap` others lie between the streamlines."""
    at, row = 0, 0
    for count in counts:
        for _ in range(count):
            x, y, z = numbers[at], numbers[at + 1], numbers[at + 2]
            for axis in range(3):
                out[row, axis] = affine[axis, 0] * x + affine[axis, 1] * y + affine[axis, 2] * z + affine[axis, 3]
            at, row = at + per_point, row + 1
        at += gap
