"""From the tensors along some curves to those of a whole volume."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from geodesica import _progress
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.curves.mean_curve import MeanCurve
from geodesica.curves.polylines import Polylines
from geodesica.imaging import Field, extrapolate, interpolate
from geodesica.imaging.field import metric_for
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import RiemannianMetric

Source = MeanCurve | tuple[ArrayLike, ArrayLike]
Sources = MeanCurve | Iterable[Source] | Mapping[Any, Source]

_VOXELS, _MOST_VOXELS = 32_000, 256**3
_VOXELS_AT_ONCE = 300_000  # small grids are solved side by side; large ones keep the cores busy alone
_MARGIN = 0.1
_HELD_OUT_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The result of `leave_one_curve_out`: how well the other curves predict the tensors of each."""

    errors: list[Array]
    """For each curve, the distances from its tensors to their predictions."""
    error: float
    """Their root mean square."""
    baseline: float
    """The same, if the prediction is the Fréchet mean of the other curves' tensors everywhere."""


def extrapolate_curves(
    curves: Sources, like: Field | None = None, metric: RiemannianMetric | None = None, **options: Any
) -> Field:
    """Extrapolate the covariance tensors along some curves to a whole volume, by harmonic diffusion.

    Args:
        curves: One fitted `MeanCurve`, or a list or dict. Each curve in those is a fitted `MeanCurve`, or a pair of
            world positions (n, 3) and tensors (n, 3, 3).
        like: The field whose mask is filled. None is `grid_around(curves)`.
        metric: The metric of the diffusion. None is affine-invariant.
        **options: Passed on to `imaging.extrapolate`.

    Returns:
        A field of tensors on the grid of `like`, along the world's axes and in the units of the given ones.

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """
    positions, tensors, _ = _gather(curves := _listed(curves))
    return extrapolate(positions, tensors, grid_around(curves) if like is None else like, metric, **options)


def leave_one_curve_out(
    curves: Sources, like: Field | None = None, metric: RiemannianMetric | None = None, **options: Any
) -> HeldOut:
    """Cross-validate `extrapolate_curves`: predict the tensors of each curve from those of all the others.

    Args:
        curves: Two or more, as for `extrapolate_curves`.
        like: The field whose mask is filled. None is `grid_around(curves)`.
        metric: The metric of the diffusion and of the errors. None is affine-invariant.
        **options: Passed on to `imaging.extrapolate`.

    Returns:
        The geodesic distances from the tensors to their predictions, and those of a constant prediction for comparison.

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """
    from scipy.spatial import KDTree

    positions, tensors, owners = _gather(curves := _listed(curves))
    if len(curves) < 2:
        raise ValueError("Leaving a curve out needs at least two curves, but there is one. Add another family.")
    like, metric = grid_around(curves) if like is None else like, metric_for(tensors.shape[1:], metric)
    options = {"tol": _HELD_OUT_TOLERANCE} | options
    whole = extrapolate(positions, tensors, like, metric, **options)
    outside = np.isnan(interpolate(Field(np.zeros(like.shape), like.affine, like.mask), positions))
    probes = positions.copy()
    if outside.any():
        centres = like.to_world(np.argwhere(like.mask))
        probes[outside] = centres[KDTree(centres).query(positions[outside])[1]]

    def predict(k: int) -> tuple[Array, Array]:
        own = owners == k
        with _progress.listening(lambda task, share: None):
            field = extrapolate(positions[~own], tensors[~own], like, metric, init=whole, **options)
        guesses = interpolate(field, probes[own], metric), metric.mean(tensors[~own])
        return metric.dist(tensors[own], guesses[0]), metric.dist(tensors[own], guesses[1])

    results: list[tuple[Array, Array]] = []
    for span in spans(len(curves), _VOXELS_AT_ONCE // like.mask.size):
        results += parallel_map(predict, range(len(curves))[span])
        _progress.report("Leaving curves out", len(results) / len(curves))
    errors, plain = map(list, zip(*results, strict=True))
    error, baseline = (float(np.sqrt(np.mean(np.concatenate(parts) ** 2))) for parts in (errors, plain))
    return HeldOut(errors, error, baseline)


def grid_around(curves: Sources, voxel_size: float | None = None) -> Field:
    """An empty grid that encloses some curves, with a margin of a tenth of their longest extent.

    Args:
        curves: As for `extrapolate_curves`.
        voxel_size: The side of a voxel, in the curves' unit. None gives about 32,000 voxels.

    Returns:
        A field of zeros along the world's axes, to pass as `like`.
    """
    positions = _gather(_listed(curves))[0]
    sides = np.ptp(positions, axis=0)
    sides += 2 * _MARGIN * sides.max()
    size = np.cbrt(sides.prod() / _VOXELS) if voxel_size is None else positive_number(voxel_size, "voxel_size")
    shape = np.ceil(sides / size)
    if shape.prod() > _MOST_VOXELS:
        raise ValueError(f"Voxels of size {size:g} make a grid of more than {_MOST_VOXELS:,}. Take larger ones.")
    affine = np.diag([size, size, size, 1.0])
    affine[:3, 3] = (positions.min(axis=0) + positions.max(axis=0) - (shape - 1) * size) / 2
    return Field(np.zeros(shape.astype(int)), affine)


def _listed(curves: Sources) -> list[Any]:
    if isinstance(curves, MeanCurve):
        return [curves]
    return list(curves.values() if isinstance(curves, Mapping) else curves)


def _gather(curves: list[Any]) -> tuple[Array, Array, Array]:
    """All positions, all tensors, and the number of the curve that each is on."""
    pairs = []
    for k, curve in enumerate(curves):
        if isinstance(curve, MeanCurve):
            check_is_fitted(curve)
            curve = curve.mean_, curve.covariances_
        if not isinstance(curve, tuple | list) or len(curve) != 2 or np.shape(curve[0])[:1] != np.shape(curve[1])[:1]:
            raise ValueError(f"Curve {k} must be a fitted MeanCurve, or a pair of n positions and n tensors.")
        pairs.append(curve)
    lines = Polylines.check([positions for positions, _ in pairs])
    return lines.vertices, np.concatenate([tensors for _, tensors in pairs]), np.repeat(range(len(lines)), lines.counts)
