"""Diffusion that stops at edges, with its edge scale and its duration taken from the data."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica import _progress
from geodesica._typing import Array
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.diffusion import HeatFlow, divide, flow_reach
from geodesica.imaging.field import Field, require_field
from geodesica.imaging.noise import Noise, measure_noise
from geodesica.imaging.voxels import Voxels, not_negative
from geodesica.metrics import RiemannianMetric

_TASK = "Anisotropic filter"
_FIRST_SCALE = 1.75  # in distances that noise puts between voxels
_LAST_SCALE, _DECAY = 0.15, 0.7  # the edge scale falls towards this share of its first value, by this factor a step
_MOST_STEPS = 200
_LEAST_GAIN = 2e-4  # of the prediction error, for each step
_SAMPLED_VOXELS = 20_000
JUDGED_VOXELS = 2**20  # a larger grid gets the settings of a box of this size


class AnisotropicSettings(NamedTuple):
    """The arguments of `anisotropic_filter` that it would otherwise estimate from the whole field."""

    time: float
    """The diffusion time, in squared world units."""
    edge_scale: float
    """The first κ of the edge-stopping function, as a distance under the metric."""


def anisotropic_filter(
    field: Field, time: float | None = None, edge_scale: float | None = None, metric: RiemannianMetric | None = None
) -> Field:
    """Denoise a field by edge-preserving anisotropic diffusion, in the manner of Perona and Malik.

    It follows the heat equation, with the flow between neighbours scaled by exp(−dist²/κ²).

    Args:
        field: Tensors, numbers, or any points of `metric`.
        time: The diffusion time in squared world units, as for `harmonic_filter`. With None, diffusion goes on while
            generalised cross-validation improves.
        edge_scale: κ at first, as a distance under the metric. It falls to 15% as the noise fades. None means 1.75
            times the distance that noise puts between voxels too far apart to share it.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        The filtered field, with the same grid and mask. It is chunked if `field` is.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, anisotropic_filter
        >>> step = np.zeros((16, 16, 8))
        >>> step[8:] = 1
        >>> noisy = step + np.random.default_rng(0).normal(0, 0.05, step.shape)
        >>> errors = anisotropic_filter(Field(noisy), time=2, edge_scale=0.4).values - step
        >>> bool(errors.std() < 0.015), bool(abs(errors[7:9]).max() < 0.1)  # less noise, and the edge stays
        (True, True)

    References:
        Perona and Malik (1990). Scale-space and edge detection using anisotropic diffusion. IEEE Transactions on
        Pattern Analysis and Machine Intelligence 12(7), 629–639.

        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1), 41–66.
    """
    require_field(field, "field")
    if isinstance(field, ChunkedField) or math.prod(field.shape) > JUDGED_VOXELS:
        if time is None or edge_scale is None:
            chosen = _diffuse(HeatFlow(Voxels(_middle(field), metric)), None if time is None else 0.0, edge_scale)
            time, edge_scale = chosen.time if time is None else time, chosen.edge_scale
        if isinstance(field, ChunkedField):
            each = partial(anisotropic_filter, time=time, edge_scale=not_negative(edge_scale, "edge_scale"))
            return field.filtered(each, flow_reach(field, time), metric)
    flow = HeatFlow(Voxels(field, metric))
    _diffuse(flow, time, edge_scale)
    return flow.finish()


def anisotropic_settings(field: Field, metric: RiemannianMetric | None = None) -> AnisotropicSettings:
    """Estimate the settings that `anisotropic_filter` would choose, so that other fields can be filtered alike.

    Args:
        field: Of a grid with over a million voxels, only a box in the middle of the mask is used.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        The diffusion time and the edge scale, in the order in which `anisotropic_filter` takes them.
    """
    require_field(field, "field")
    return _diffuse(HeatFlow(Voxels(_middle(field), metric)), None, None)


def _middle(field: Field) -> Field:
    """The field in memory or, if it is large, a box round the voxel that halves its mask along each axis in turn."""
    sides = np.array(field.shape)
    while sides.prod() > JUDGED_VOXELS:
        sides[sides.argmax()] *= 0.95
    region = [slice(None)] * 3
    for axis in np.flatnonzero(sides < field.shape):
        counts = np.asarray(field.mask[tuple(region)].sum(axis=tuple({0, 1, 2} - {axis}))).cumsum()
        first = np.clip(np.searchsorted(counts, counts[-1] / 2) - sides[axis] // 2, 0, len(counts) - sides[axis])
        region[axis] = slice(int(first), int(first + sides[axis]))
    return field.compute((region[0], region[1], region[2]))


def _diffuse(flow: HeatFlow, time: float | None, edge_scale: float | None) -> AnisotropicSettings:
    time = None if time is None else not_negative(time, "time")
    noise = measure_noise(flow) if time is None or edge_scale is None else Noise()
    scale = _FIRST_SCALE * noise.distance if edge_scale is None else not_negative(edge_scale, "edge_scale")
    if not (scale**2) or not flow.rate:
        time = 0.0
    elif time is None:
        time = _diffuse_while_it_helps(flow, scale, noise) * flow.longest_step
    else:
        steps, duration = divide(flow.rate, time)
        for step in range(steps):
            flow.step(duration, _scale_after(step * duration / flow.longest_step, scale))
            _progress.report(_TASK, step / steps)
    _progress.report(_TASK, 1)
    return AnisotropicSettings(time, scale)


def _scale_after(steps: float, first: float) -> float:
    """Edges that noise hid at first would leak for as long as the scale stayed high."""
    return first * (_LAST_SCALE + (1 - _LAST_SCALE) * _DECAY**steps)


def _diffuse_while_it_helps(flow: HeatFlow, scale: float, noise: Noise) -> int:
    """Stop by generalised cross-validation, and return the number of steps.

    Simulated noise diffuses beside the field. What is left of it is the share of their noise that the voxels keep.
    """
    start, count = flow.points, flow.voxels.count
    repeats = -(-_SAMPLED_VOXELS // max(count, 2500))
    signs = noise.draw(flow.voxels.mask, repeats)
    probe, probed = signs.astype(np.float32), np.empty(signs.shape, np.float32)
    errors = np.empty(count, np.float32)

    def follow(run: slice, neighbours: Array, weights: Array, exponents: Array) -> None:
        # The derivative of the flow, averaged over directions: a neighbour that moves away also loses weight.
        weights = weights * np.maximum(1 - exponents * (2 / noise.dim), 0)
        probed[run] = probe[run] + np.einsum("kb,kbi->bi", weights, probe.take(neighbours, axis=0) - probe[run])

    def measure(run: slice) -> None:
        errors[run] = flow.model.logs(start, np.arange(run.start, run.stop)[None], flow.points[run])[1][0] / scale**2

    best, checked = math.inf, 0
    for steps in range(1, _MOST_STEPS + 1):
        flow.step(flow.longest_step, _scale_after(steps - 1, scale), follow)
        probe, probed = probed, probe
        _progress.report(_TASK, steps / (steps + 20))
        if steps >= 1.2 * checked:
            flow.runs.each(measure)
            shed = 1 - float(np.mean(probe * signs, dtype=float))
            score = float(errors.mean(dtype=float)) / shed**2 if shed > 0 else math.inf
            if not score < best * (1 - _LEAST_GAIN * (steps - checked)):
                break
            best, checked = score, steps
    return steps
