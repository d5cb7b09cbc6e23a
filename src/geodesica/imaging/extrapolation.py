"""A whole field from points at a few positions."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica import _progress
from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.conductance import even_out
from geodesica.imaging.field import Field, metric_for
from geodesica.imaging.harmonic_map import Energy, Grid, Springs, minimise
from geodesica.imaging.neighbours import UNCHANGED, NeighbourModel
from geodesica.imaging.stencil import voxel_measure
from geodesica.imaging.voxels import scatter
from geodesica.manifolds.arrays import as_finite, as_real, positive_number
from geodesica.metrics import RiemannianMetric

_TRUNCATE = 4
_MOST_SPRINGS = 50_000_000


def extrapolate(
    positions: ArrayLike,
    values: ArrayLike,
    like: Field,
    metric: RiemannianMetric | None = None,
    *,
    smoothness: float | None = None,
    sigma: float | None = None,
    tol: float = 1e-7,
    init: Field | None = None,
) -> Field:
    """Fill a dense field from sparse measurements, by harmonic diffusion (inpainting, or scattered interpolation).

    By default each source fixes the nearest voxel of the mask, and the rest is harmonic, under conductances that give
    a source the same reach on any grid. With `smoothness` or `sigma` the field is only attached to the sources, and
    minimises Pennec's criterion ½∫Σᵢ G_σ(x − xᵢ)·dist²(Σ(x), Σᵢ) dx + ½λ∫‖∇Σ‖² dx. A part of the mask without a source
    takes the value of the nearest one.

    Args:
        positions: (N, 3), the world positions of the sources.
        values: (N, *point_shape), their tensors, numbers or other points.
        like: The field whose grid and mask are filled. A field of zeros is filled whole.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.
        smoothness: λ, in world units to the power 2 − d on a grid of d dimensions. If only `sigma` is given, it is σ²
            times the height of G_σ, so that the sources and their neighbours pull about equally.
        sigma: In world units. If only `smoothness` is given, it is a quarter of the median gap between sources, and at
            least the longest side of a voxel. G_σ integrates to 1 over the mask.
        tol: The accuracy, as a share of the largest distance from the first source to another.
        init: A field on the same grid to start from, such as the answer for nearly the same sources. With None, each
            voxel starts at its nearest source.

    Returns:
        A field with the grid and mask of `like`, and points shaped like those of `values`.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, extrapolate
        >>> line = Field(np.zeros((5, 1, 1)))
        >>> extrapolate([[0, 0, 0], [4, 0, 0]], [1.0, 3.0], like=line).values.ravel().round(3)
        array([1. , 1.5, 2. , 2.5, 3. ])

    References:
        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1), 41–66.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    like, init = _grid_to_fill(like), None if init is None else in_memory(init, "init")
    places, sources, metric = _check(positions, values, like, metric)
    tol, grid = positive_number(tol, "tol"), Grid(like)
    centres = like.to_world(grid.cells)
    tree = KDTree(centres, balanced_tree=False, compact_nodes=False)
    gaps, nearest = KDTree(places).query(centres)
    points, free = sources[nearest], np.ones(len(centres), bool)
    if smoothness is None and sigma is None:
        springs = Springs(np.empty(0, int), np.empty(0, int), np.empty(0))
        anchors, fixed = _fix_voxels(tree, places, sources, like, metric)
        points[anchors], free[anchors] = fixed, False
        even_out(grid, centres, anchors)
    else:
        springs = _attach(tree, places, like, smoothness, sigma)
        anchors = springs.voxels
    parts = connected_components(grid.adjacency(), directed=False)[1]
    by_gap = np.argsort(gaps, kind="stable")
    closest = nearest[by_gap[np.unique(parts[by_gap], return_index=True)[1]]][parts]  # one source for each part
    orphans = ~np.isin(parts, parts[anchors])
    points[orphans], free[orphans] = sources[closest[orphans]], False
    if init is not None:
        init = like.reorder(init, "init")
        known = free & init.mask[like.mask]
        guesses = init.values[like.mask][known]
        points[known] = metric.manifold.validate_samples(guesses[:, None] if guesses.ndim == 1 else guesses, "init")

    model = NeighbourModel(metric, sources[0])
    mapping = (model.flat and model.straightening(sources)) or UNCHANGED
    rows = mapping.there(sources)
    spread = math.sqrt(model.logs(rows, np.arange(len(rows))[:, None], rows[:1])[1].max())
    goal = max(tol * spread, 1e3 * float(metric.resolution(sources[:: len(sources) // 16 + 1]).max()))
    if free.any() and spread > goal:
        with serial_blas():
            energy, start = Energy(model, grid, free, rows, springs), mapping.there(points)
            if len(springs.voxels):  # under weak springs the answer is nearly constant
                start = min(start, rows[closest], key=lambda candidate: energy(candidate)[0])
            points[free] = mapping.back(minimise(energy, start, spread, goal)[free])
    _progress.report("Extrapolating", 1)
    return Field(scatter(points.reshape(-1, *np.shape(values)[1:]), like.mask), like.affine, like.mask)


def _grid_to_fill(like: Field) -> Field:
    like = in_memory(like, "like")
    # Zero tensors are background, so a blank template has no mask of its own.
    if len(like.point_shape) == 2 and not (like.mask.any() or like.n_invalid or like.values.any()):
        return Field(np.zeros(like.shape), like.affine)
    return like


def _check(
    positions: ArrayLike, values: ArrayLike, like: Field, metric: RiemannianMetric | None
) -> tuple[Array, Array, RiemannianMetric]:
    places, sources = as_finite(positions, "positions", (3,)), as_real(values, "values")
    if places.ndim != 2 or not len(places) or sources.shape[:1] != places.shape[:1]:
        raise ValueError(
            "positions must have shape (N, 3) and values (N, *point_shape), with at least one source, "
            f"but they have shapes {places.shape} and {sources.shape}."
        )
    if not like.mask.any():
        raise ValueError("like has no usable voxel to fill. For a whole grid, pass Field(np.zeros(shape), affine).")
    if not (abs(like.to_voxel(places) - (np.array(like.shape) - 1) / 2) <= np.array(like.shape)).all(axis=1).any():
        raise ValueError("All positions lie far outside the grid of like. They must be in its world, not in voxels.")
    metric = metric_for(sources.shape[1:], metric)
    return (
        places,
        metric.manifold.validate_samples(sources[:, None] if sources.ndim == 1 else sources, "values"),
        metric,
    )


def _fix_voxels(tree: Any, places: Array, sources: Array, like: Field, metric: RiemannianMetric) -> tuple[Array, Array]:
    """The voxels nearest to the sources, and the mean of those in each. One from outside yields to a nearer one."""
    gaps, voxels = tree.query(places)
    outside = np.where(
        (abs(like.to_voxel(places) - like.to_voxel(tree.data[voxels])) > 0.5 + 1e-6).any(axis=1), gaps, 0
    )
    least = np.full(tree.n, np.inf)
    np.minimum.at(least, voxels, outside)
    kept = np.flatnonzero(outside <= least[voxels] * (1 + 1e-6))
    kept = kept[np.argsort(voxels[kept], kind="stable")]
    anchors, starts, counts = np.unique(voxels[kept], return_index=True, return_counts=True)
    fixed = sources[kept[starts]]
    for count in np.unique(counts[counts > 1]):
        fixed[counts == count] = metric.mean(sources[kept[starts[counts == count] + np.arange(count)[:, None]]])
    return anchors, fixed


def _attach(tree: Any, places: Array, like: Field, smoothness: float | None, sigma: float | None) -> Springs:
    """The data term of Pennec's criterion, divided by λ."""
    extended = np.array(like.shape) > 1
    if sigma is None:
        sigma = max(like.voxel_size[extended | ~extended.any()].max(), _usual_gap(places) / _TRUNCATE)
    sigma = positive_number(sigma, "sigma")
    balanced = sigma**2 / (math.sqrt(2 * math.pi) * sigma) ** extended.sum()
    smoothness = balanced if smoothness is None else positive_number(smoothness, "smoothness")
    gaps = tree.query(places)[0]
    radii = np.hypot(gaps, _TRUNCATE * sigma) * (1 + 1e-9)
    counts = tree.query_ball_point(places, radii, return_length=True)
    if counts.sum() > _MOST_SPRINGS:
        raise ValueError(
            f"With sigma={sigma:g} the sources reach {counts.sum():,} voxels in all, and at most {_MOST_SPRINGS:,} "
            "are allowed. Lower sigma, and raise smoothness for a smoother field."
        )
    voxels, weights = [], []
    for place, gap, radius in zip(places, gaps, radii, strict=True):
        voxels.append(np.array(tree.query_ball_point(place, radius), np.int32))
        exponents = (np.square(tree.data[voxels[-1]] - place).sum(axis=1) - gap**2) / (2 * sigma**2)
        bell = np.exp(exponents.min() - exponents)
        weights.append(bell / bell.sum())
    sources = np.repeat(np.arange(len(places), dtype=np.int32), counts)
    return Springs(np.concatenate(voxels), sources, np.concatenate(weights) / (smoothness * voxel_measure(like)))


def _usual_gap(places: Array) -> float:
    """The median distance from a position to the nearest other one."""
    from scipy.spatial import KDTree

    distinct = np.unique(places, axis=0)
    return float(np.median(KDTree(distinct).query(distinct, [2])[0])) if len(distinct) > 1 else 0.0
