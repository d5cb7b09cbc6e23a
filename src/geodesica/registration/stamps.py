"""Pairing the poses of two trajectories by their times."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_finite

_GAP = 3.5  # usual steps: two lost samples are bridged, and three are not
_SAME_TIME = 1e-3  # of a usual step
_DENSER = 2


class Paired(NamedTuple):
    times: Array
    first: Array
    second: Array


class _Series(NamedTuple):
    name: str
    times: Array
    poses: Array
    step: float
    """The upper quartile of the intervals, since stamps of arrival come in bursts."""


def pair_by_time(first: Any, second: Any, names: tuple[str, str], max_gap: float | None = None) -> Paired:
    """The poses of two (times, poses) at the stamps of the first, or of the second if the first is far denser."""
    if max_gap is not None and not max_gap >= 0:
        raise ValueError(f"max_gap is {max_gap}, but must be a time of 0 or more.")
    one, other = _series(first, names[0]), _series(second, names[1])
    if np.array_equal(one.times, other.times):
        return Paired(one.times, one.poses, other.poses)
    _check_clocks(one, other)
    swapped = 0 < _DENSER * one.step < other.step
    sampled, dense = (other, one) if swapped else (one, other)
    rows, poses = _interpolate(dense, sampled.times, max_gap)
    if not len(rows):
        raise ValueError(
            f"Every pose of {sampled.name} falls into a gap of {dense.name}, so the two have no overlap. "
            "To interpolate across longer intervals, raise max_gap."
        )
    own = sampled.poses if len(rows) == len(sampled.poses) else sampled.poses[rows]
    return Paired(sampled.times[rows], *((poses, own) if swapped else (own, poses)))


def _series(trajectory: Any, name: str) -> _Series:
    if not is_timed(trajectory):
        raise ValueError(
            f"{name} must be a pair (times, poses), as read_poses gives. For rows, let times be arange(N)."
        )
    times, poses = np.asarray(trajectory[0]), SE3().validate(trajectory[1], name)
    if times.dtype.kind in "iu":  # nanoseconds exceed the digits of a float
        times = times.astype(np.int64, copy=False)
    else:
        times = as_finite(times, f"the times of {name}", ())
    if not len(times) or poses.shape[:-2] != times.shape:
        raise ValueError(f"{name} must have a time for each of its poses, but has shapes {times.shape}, {poses.shape}.")
    if ((steps := np.diff(times)) < 0).any():
        order = np.argsort(times, kind="stable")
        times, poses, steps = times[order], poses[order], np.diff(times[order])
    steps = steps[steps > 0]
    rank = 3 * (len(steps) - 1) // 4
    return _Series(name, times, poses, float(np.partition(steps, rank)[rank]) if len(steps) else 0.0)


def is_timed(trajectory: Any) -> bool:
    """Whether this is (times, poses), and not poses alone."""
    return isinstance(trajectory, tuple | list) and len(trajectory) == 2 and np.ndim(trajectory[0]) == 1


def _check_clocks(one: _Series, other: _Series) -> None:
    (start, end), (other_start, other_end) = (map(float, each.times[[0, -1]]) for each in (one, other))
    ranges = (
        f"{one.name} runs from {start:.13g} to {end:.13g}, and {other.name} from {other_start:.13g} to {other_end:.13g}"
    )
    counted = [each.name for each in (one, other) if np.array_equal(each.times, np.arange(len(each.times)))]
    apart = end < other_start or other_end < start
    spans, steps = _decades(end - start, other_end - other_start), _decades(one.step, other.step)
    if len(counted) == 2:
        warnings.warn(
            f"Neither has times, so row is paired with row, but {one.name} has {len(one.times):,} poses and "
            f"{other.name} {len(other.times):,}. That is right only if the missing ones are the last.",
            stacklevel=4,
        )
        return
    if counted and (apart or (len(one.times) == len(other.times) and abs(spans) > 0.2)):
        raise ValueError(
            f"The times have no overlap in the same unit: those of {counted[0]} are row numbers, and {ranges}. "
            "Give it the times of its poses, or give both row numbers."
        )
    # Another unit multiplies the stamps, their span and their steps alike. Another epoch, length or rate changes one.
    power = 3 * round((spans + steps) / 6)
    sizes = _decades(max(-start, end), max(-other_start, other_end))
    if power and abs(sizes) > 1 and abs(spans - power) < 0.5 + 1.5 * apart and abs(steps - power) < 2:
        larger = one.name if power > 0 else other.name
        raise ValueError(
            f"The times seem to be in different units: {ranges}. Divide those of {larger} by 1e{abs(power)}, "
            f"in the file or with `trajectory._replace(times=trajectory.times / 1e{abs(power)})`."
        )
    if apart:
        raise ValueError(
            f"The times have no overlap: {ranges}. Check that both are of the same run and in the same unit, and add "
            "the offset between their clocks to one."
        )
    if counted and abs(spans) > 0.5:
        warnings.warn(f"The times of {counted[0]} may be mere row numbers: {ranges}.", stacklevel=4)


def _decades(first: float, second: float) -> float:
    return math.log10(first / second) if first and second else 0.0


def _interpolate(series: _Series, times: Array, max_gap: float | None) -> tuple[Array, Array]:
    """Which `times` lie at a stamp of the series or in a short interval, and its poses then."""
    stamps = series.times
    before = (np.searchsorted(stamps, times, "right") - 1).clip(0)
    after = np.minimum(before + 1, len(stamps) - 1)
    since, until, widths = times - stamps[before], stamps[after] - times, stamps[after] - stamps[before]
    bridged = (since >= 0) & (until > 0) & (widths <= (_GAP * series.step if max_gap is None else max_gap))
    rows = np.flatnonzero(bridged | (np.minimum(abs(since), abs(until)) <= _SAME_TIME * series.step))
    shares = np.where(bridged, since / np.where(bridged, widths, 1), abs(until) < abs(since))[rows]
    starts = series.poses.take(before[rows], axis=0)
    steps = rotations.relative_log(series.poses.take(after[rows], axis=0), starts, rotations.STRAIGHT)
    return rows, rotations.move(steps * shares[:, None], starts, rotations.STRAIGHT)
