"""Weighted sums over samples, for B problems at once.

Samples are (N, B, ...), weights (N, B) and bases (B, ...). The axes N and B broadcast where they have length 1.
"""

from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.jit import frozen, inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._kernels.simd.lanes import LANES
from geodesica._typing import Array, Shape


@inline
def weight_at(weights: Array, sample: int, problem: int) -> float:
    """weights[sample, problem], where an axis of length 1 broadcasts."""
    return weights[np.uintp(min(sample, weights.shape[0] - 1)), np.uintp(min(problem, weights.shape[1] - 1))]


def select(array: Array, samples: slice = slice(None), problems: slice | Array = slice(None)) -> Array:
    """array[samples, problems], where an axis of length 1 broadcasts."""
    return array[samples if len(array) > 1 else slice(None), problems if array.shape[1] > 1 else slice(None)]


def sum_over_samples(
    add: Callable[..., None], shape: Shape, size: int, points: Array, weights: Array, bases: Array
) -> Array:
    """Partial sums (runs, B, *shape) from `add(samples, points, point_sets, weights, bases, out)`."""
    samples, problems = len(points), len(bases)
    if samples * problems <= size:
        out = np.zeros((1, problems, *shape))
        add(samples, flat(points), points.shape[1], frozen(weights), flat(bases), out[0])
        return out

    def add_up(task: tuple[slice, slice]) -> Array:
        run, group = task
        some_points, some_weights = select(points, run, group), select(weights, run, group)
        out = np.zeros((group.stop - group.start, *shape))
        if points.flags.c_contiguous and points.shape[1] > 1:  # the kernel strides over the other problems: no copy
            entries, stride = flat(select(points, run))[group.start * points[0, 0].size :], points.shape[1]
        else:
            entries, stride = flat(some_points), some_points.shape[1]
        add(len(some_points), entries, stride, frozen(some_weights), flat(bases[group]), out)
        return out

    runs, groups = spans(samples, size), spans(problems, size // samples, LANES)
    parts = parallel_map(add_up, [(run, group) for group in groups for run in runs])
    return np.concatenate([parts[k : k + len(runs)] for k in range(0, len(parts), len(runs))], axis=1)


@kernel
def _sum_residuals(samples: int, values: Array, value_sets: int, weights: Array, centres: Array, out: Array) -> None:
    width = out.shape[2]
    for sample in range(samples):
        for problem in range(len(out)):
            weight = weight_at(weights, sample, problem)
            start = (sample * value_sets + min(problem, value_sets - 1)) * width
            for k in range(width):
                residual = values[np.uintp(start + k)] - centres[np.uintp(problem * width + k)]
                out[problem, 0, k] += weight * residual
                out[problem, 1, k] += weight * residual * residual


def _residual_sums(values: Array, weights: Array, centres: Array) -> tuple[Array, Array]:
    width = centres[0].size
    sums = sum_over_samples(_sum_residuals, (2, width), 250_000 // width, values, weights, centres).sum(axis=0)
    return sums[:, 0].reshape(centres.shape), sums[:, 1].reshape(centres.shape)


@standing_in_for(_residual_sums)
def residual_sums(values: Array, weights: Array, centres: Array) -> tuple[Array, Array]:
    """Entry by entry, the weighted sums of values − centres and of its square."""
    residuals = values.reshape(*values.shape[:2], -1) - centres.reshape(len(centres), -1)
    weighted = weights[..., None] * residuals
    return weighted.sum(axis=0).reshape(centres.shape), (weighted * residuals).sum(axis=0).reshape(centres.shape)


def weighted_sum(values: Array, weights: Array) -> Array:
    if values.dtype.kind == "c":
        return weighted_sum(np.ascontiguousarray(values).view(float), weights).view(complex)
    return residual_sums(values, weights, np.zeros((max(values.shape[1], weights.shape[1]), *values.shape[2:])))[0]
