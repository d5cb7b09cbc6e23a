"""A few tensors that stand for whole sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geodesica._typing import Array
from geodesica.curves.knots import Sequences
from geodesica.imaging.field import metric_for
from geodesica.manifolds.arrays import as_real, positive_integer
from geodesica.metrics import RiemannianMetric


@dataclass(frozen=True, eq=False)
class Compression:
    """The result of `compress`. Where it was given several sequences, arrays become lists with one for each."""

    indices: Any
    """(n_keep,), the increasing indices of the tensors that are kept, which include the first and the last."""
    kept: Any
    """The tensors at `indices`."""
    errors: Any
    """(n,), the geodesic distance from each tensor to its reconstruction."""
    error: float
    """The root mean square of all `errors`, which `compress` minimises."""
    max_error: float
    """The largest of them."""
    exhaustive: bool
    """Whether every choice was examined, so that `error` is certainly the least."""
    metric: RiemannianMetric
    """The metric whose geodesics `reconstruct` follows."""

    def reconstruct(self) -> Any:
        """Rebuild all tensors by geodesic interpolation between those that were kept.

        Returns:
            An array of the shape that `compress` was given, or a list with one for each sequence.
        """
        if isinstance(self.indices, list):
            return [_rebuild(self.metric, *pair) for pair in zip(self.indices, self.kept, strict=True)]
        return _rebuild(self.metric, self.indices, self.kept)


def compress(tensors: Any, n_keep: int, metric: RiemannianMetric | None = None) -> Compression:
    """Choose the `n_keep` tensors of a sequence from which geodesic interpolation best rebuilds the others.

    Args:
        tensors: A sequence (n, *point_shape) taken at even steps, or a list of sequences that share the budget.
        n_keep: How many to keep in all. The two ends of each sequence are among them.
        metric: The metric that interpolates and measures the errors. None is affine-invariant.

    Returns:
        The tensors that are kept, their indices, and the errors of the reconstruction.

    Examples:
        The sequence grows along one geodesic and shrinks along another, so the turning point is kept.

        >>> import numpy as np
        >>> from geodesica.curves import compress
        >>> tensors = [size * np.eye(3) for size in (1, 2, 4, 8, 4, 2)]
        >>> compress(tensors, n_keep=3).indices
        array([0, 3, 5])

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """
    tensors = list(tensors) if np.iterable(tensors) else []
    if not tensors:
        raise ValueError("tensors must be a sequence of shape (n, 3, 3), or a list of such sequences, and not empty.")
    first = as_real(tensors[0], "tensors")
    metric = metric_for(first.shape[-2:], metric)
    several = first.ndim > len(metric.manifold.point_shape)
    named = {f"sequence {k}": part for k, part in enumerate(tensors)} if several else {"tensors": tensors}
    parts = [metric.manifold.validate_samples(part, name) for name, part in named.items()]
    counts = np.array([len(part) for part in parts])
    if not counts.all():
        raise ValueError(f"Sequence {np.argmin(counts)} of tensors is empty. Leave it out.")
    sequences = Sequences(metric, np.concatenate(parts), counts)
    if not len(sequences.ends) <= positive_integer(n_keep, "n_keep") <= counts.sum():
        raise ValueError(
            f"n_keep must be from {len(sequences.ends)}, for the ends of each sequence, to {counts.sum()}, the number "
            f"of tensors. It is {n_keep}."
        )
    knots, exhaustive = sequences.best_knots(int(n_keep))
    errors = np.sqrt(
        abs(metric.unchecked.squared_dist(sequences.points, _rebuild(metric, knots, sequences.points[knots])))
    )
    errors[knots] = 0
    starts = np.cumsum(counts) - counts
    indices = [
        own - start for own, start in zip(np.split(knots, np.searchsorted(knots, starts[1:])), starts, strict=True)
    ]
    columns = indices, [part[own] for part, own in zip(parts, indices, strict=True)], np.split(errors, starts[1:])
    own_indices, kept, own_errors = (column if several else column[0] for column in columns)
    rms = float(np.sqrt(np.mean(errors**2)))
    return Compression(own_indices, kept, own_errors, rms, float(errors.max()), exhaustive, metric)


def along_geodesics(metric: RiemannianMetric, points: Array, indices: Array) -> Array:
    """A sequence at fractional indices."""
    below = indices.astype(int)
    result, inside = points[below], indices > below
    if inside.any():
        result[inside] = metric.unchecked.geodesic(result[inside], points[below[inside] + 1], (indices - below)[inside])
    return result


def _rebuild(metric: RiemannianMetric, indices: Array, kept: Array) -> Array:
    return along_geodesics(metric, kept, np.interp(np.arange(indices[-1] + 1), indices, np.arange(len(indices))))
