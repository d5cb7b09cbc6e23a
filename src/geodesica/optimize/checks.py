"""Where a search has ended: looking for what its steps could not see. Each test is cheap unless it has a suspicion."""

import math
from collections.abc import Iterator

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.gradient import probes
from geodesica.optimize.progress import Progress, State, any_direction, size_of

_GROWTH = 8.0


def along_neglected_entries(state: State, first_slopes: Array, progress: Progress) -> MovingFrame | None:
    """A lower point, along the entries of the gradient that have hardly fallen.

    In units that make the cost 1e12 times softer along some entries, the rounding of the others hides their slopes.
    """
    sizes = abs(state.slopes)
    neglected = sizes > min(100 * progress.tol, 0.1) * first_slopes
    while np.count_nonzero(neglected):  # the softest first, and then without them, since they may be mere noise
        scales = np.maximum(sizes, first_slopes)
        least = scales[neglected].min()
        if lower := _down(state, np.where(neglected, -state.slopes / scales * (least / scales), 0.0), progress):
            return lower
        neglected &= scales > 1e4 * least
    return None


def _down(state: State, row: Array, progress: Progress) -> MovingFrame | None:
    """As far as the cost keeps falling about as its slope foretells, if that is farther than `tol` allows."""
    (frame, value, slopes), row = state, state.frame.project(row)
    if not (length := frame.length(row)) > 0 or not (rate := -float(slopes.dot(row)) / length) > 0:
        return None
    step, lower = max(progress.telling_step(rate), 10 * progress.rounding(value) / rate), None
    while step < frame.radius and (there := frame.moved(step / length * row)):
        gain = state.value - (reached := progress.objective.probe(there.point))
        if reached < value and gain > 0.3 * rate * step:
            lower, value, step = there, reached, _GROWTH * step
            continue
        vertex = (
            lower and gain < 0.5 * rate * step and frame.moved(0.5 * step / (1 - gain / rate / step) / length * row)
        )
        return vertex if vertex and progress.objective.probe(vertex.point) < value else lower
    return lower


def is_symmetric(state: State) -> bool:
    """Whether the gradient has more zero or equal entries than it must. Steps then keep to a subspace."""

    def count(row: Array) -> int:
        sizes = np.sort(abs(row))
        noise = 1e-14 * sizes[-1]
        return np.count_nonzero(sizes[1:] - sizes[:-1] > noise) + (sizes[0] > noise)

    frame = state.frame
    return (own := count(state.slopes)) < frame.width and own < count(frame.slopes(probes(frame.point.shape)[0]))


def nearby(state: State, progress: Progress) -> MovingFrame | None:
    """A start from which a search shows whether this is a saddle."""
    length = progress.eps**0.25 * (progress.extent if progress.has_moved else size_of(state.frame) or 1.0)
    return state.frame.moved(length * any_direction(state.frame))


def is_at_edge(state: State, progress: Progress) -> bool:
    """Whether the cost fails to rise towards an edge, where a metric that puts it infinitely far hides any slope."""
    frame = state.frame
    if (progress.has_moved and progress.travelled < 4 * frame.radius) or (vector := _across_edge(frame)) is None:
        return False
    ends = _points_among(frame, frame.point + vector, frame.point - vector)
    return any(progress.objective.probe(end) <= state.value + progress.rounding(state.value) for end in ends)


def off_the_edge(state: State, progress: Progress, gain: float = 0.0) -> MovingFrame | None:
    """A point that is lower by over `gain`, by a straight step down the Euclidean gradient, which no edge hides."""
    frame, objective, manifold = state.frame, progress.objective, state.frame.metric.manifold
    if not objective.has_gradient or _across_edge(frame) is None:
        return None
    vector = manifold.unchecked.to_tangent(objective.gradient(frame.point), frame.point)
    vector = vector * (np.linalg.norm(frame.point) / np.linalg.norm(vector))
    if not np.isfinite(vector).all():
        return None
    lowest, bound = None, state.value - max(gain, 1e-6 * progress.promised, progress.rounding(state.value))
    for end in _points_among(frame, *(manifold.projection(frame.point - vector / _GROWTH**k) for k in range(8))):
        if (value := objective.probe(end)) < bound:
            lowest, bound = end, value
    return None if lowest is None else frame.metric.moving_frame(lowest)


def _across_edge(frame: MovingFrame) -> Array | None:
    """Near the edge of an open set, a vector that is long under the metric and yet barely changes the entries."""
    if frame.radius == math.inf:
        return None
    metric, point = frame.metric, frame.point
    vector = metric.manifold.unchecked.to_tangent(probes(point.shape)[0], point)
    vector = vector * (0.25 * frame.radius / np.sqrt(np.sum(metric.unchecked.inner_product(vector, vector, point))))
    return vector if np.vdot(vector, vector) < 1e-6 * np.vdot(point, point) else None


def _points_among(frame: MovingFrame, *arrays: Array) -> Iterator[Array]:
    manifold = frame.metric.manifold
    return (manifold.validate(array) for array in arrays if np.all(manifold.belongs(array)))
