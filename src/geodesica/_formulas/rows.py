"""Sums, differences and products of vectors along the last axis."""

from geodesica._formulas.acceleration import accelerated, first_of
from geodesica._kernels.linalg import rows
from geodesica._kernels.linalg.rows import DIFFERENCE, DOT, SUM
from geodesica._typing import Array


def dot(a: Array, b: Array) -> Array:
    """With a last axis of length 1."""
    return (a * b).sum(-1)[..., None]


@accelerated(first_of(rows.combine))
def combine(a: Array, b: Array, task: int) -> Array:
    if task == SUM:
        return a + b
    if task == DOT:
        return (a * b).sum(-1)
    return a - b if task == DIFFERENCE else ((a - b) ** 2).sum(-1)
