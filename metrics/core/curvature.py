"""Curvature from exp, log and the inner product alone.

In the chart at a point, the geodesic from x − a to x + a has its midpoint at x + R(x, a)a/3, to third order.
"""

from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item, probe_generator
from geodesica.manifolds.base import require_room_for_basis
from geodesica.metrics.core.logs import sure_log

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

_MOST_AXES = 200


def orthonormal_frame(metric: "RiemannianMetric", base: Array, *vectors: Array) -> Array:
    """A basis along a new axis 0, placed so that it broadcasts against the base points and the vectors."""
    leading = max(array.ndim for array in (base, *vectors)) - len(metric.manifold.point_shape)
    dim = metric.manifold.dim
    require_room_for_basis(metric.manifold, "give the metric a ricci and a scalar_curvature")
    return metric.chart(base).to_tangent(np.eye(dim).reshape(dim, *(1,) * leading, dim))


def unit_vectors(metric: "RiemannianMetric", vectors: Array, base: Array) -> tuple[Array, Array]:
    """Directions and lengths. Zero stays zero."""
    lengths = per_item(np.sqrt(abs(metric.inner_product(vectors, vectors, base))), metric.manifold.point_shape)
    return vectors / np.where(lengths > 0, lengths, 1.0), lengths


def clean_log(metric: "RiemannianMetric", points: Array, base: Array) -> Array:
    """`log`, without the noise or the 0/0 that many a formula gives between points that are equal or nearly so."""
    return metric.manifold.unchecked.to_tangent(sure_log(metric, points, base, always=True), base)


def _bulge(metric: "RiemannianMetric", ends: Array, centre: Array, base: Array) -> Array:
    middle = metric.exp(0.5 * clean_log(metric, ends[1], ends[0]), ends[0])
    return clean_log(metric, middle, base) - centre


def _pairs_of_directions(metric: "RiemannianMetric", base: Array) -> Array:
    """Unit vectors (2, count, *base.shape). In many dimensions a basis is dear, and random planes are all alike."""
    shape, dim, generator = tuple(metric.manifold.point_shape), metric.manifold.dim, probe_generator()
    leading = (1,) * (base.ndim - len(shape))
    if dim > _MOST_AXES:
        vectors = metric.manifold.unchecked.to_tangent(generator.normal(size=(2, 1, *leading, *shape)) + 0 * base, base)
        return unit_vectors(metric, vectors, base)[0]
    axes = np.eye(dim).reshape(dim, *leading, dim)[:12]
    coords = np.concatenate([generator.normal(size=(2, 4, *leading, dim)), [axes, np.roll(axes, 1, axis=0)]], axis=1)
    return metric.chart(base).to_tangent(coords / np.linalg.norm(coords, axis=-1, keepdims=True))


def tame_radius(metric: "RiemannianMetric", base: Array) -> Array:
    """A length within which the manifold has no edge and no cut locus, and is nearly flat."""
    shape, directions = metric.manifold.point_shape, _pairs_of_directions(metric, base)
    directions = np.concatenate([directions, -directions], axis=1)

    def is_tame(radius: Array) -> Array:
        vectors = 4 * per_item(radius, shape) * directions
        ends = metric.unchecked.exp(vectors, base)
        usable = metric.manifold.belongs(ends).all(axis=(0, 1))
        ends = np.where(per_item(usable, shape), ends, base)
        errors = np.stack([*(metric.log(ends, base) - vectors), _bulge(metric, ends, vectors.mean(axis=0), base)])
        errors = metric.manifold.unchecked.to_tangent(errors, base)
        return np.asarray(usable & (metric.inner_product(errors, errors, base) < (0.1 * radius) ** 2).all(axis=(0, 1)))

    radius = np.maximum(0.1, 1e8 * metric.resolution(base))
    found, growing = np.zeros(radius.shape), np.ones(radius.shape, bool)
    for attempt in range(50):
        try:
            with np.errstate(all="ignore"):
                tame = is_tame(radius)
        except (ValueError, ArithmeticError):  # a subclass may fail in any way this far out
            tame = np.zeros(radius.shape, bool)
        found = np.where(tame & (growing | (found == 0)), radius, found)
        growing &= tame & (attempt < 16)
        if not growing.any() and found.all():
            return found
        radius = np.where(growing, 4 * radius, np.where(found == 0, radius / 4, found))
    raise ValueError(
        f"exp and log of {metric!r} do not undo each other at any scale. Run geodesica.testing.check_metric."
    )


def curvature_from_geodesics(metric: "RiemannianMetric", u: Array, v: Array, w: Array, base: Array) -> Array:
    """R(u, v)w, from four values of R(x, a)a by polarisation and Bianchi's identity."""
    radius = per_item(tame_radius(metric, base), metric.manifold.point_shape)
    (u, u_length), (v, v_length), (w, w_length) = (unit_vectors(metric, vector, base) for vector in (u, v, w))
    u, v, w = np.broadcast_arrays(u, v, w)
    centres, halves = np.stack([u, u, v, v]), np.stack([v + w, v - w, u + w, u - w])
    # R(x, a)a is quadratic in a, so every a can be given a length at which `log` is accurate.
    halves, lengths = unit_vectors(metric, metric.manifold.unchecked.to_tangent(halves, base), base)
    halves = np.where(lengths > 1e-8, 0.7 * halves, 0.7 * centres)
    total = np.zeros(())
    # Opposite signs cancel the even orders, and three sizes cancel the fifth and the seventh.
    for share, weight in ((1, 1 / 45), (0.5, -20 / 45), (0.25, 64 / 45)):
        for step in (share * radius, -share * radius):
            ends = metric.exp(step * np.stack([centres - halves, centres + halves]), base)
            total = total + weight / step**3 * _bulge(metric, ends, step * centres, base)
    total = total * (lengths / 1.4) ** 2
    tensor = metric.manifold.unchecked.to_tangent(total[0] - total[1] - total[2] + total[3], base)
    return u_length * v_length * w_length * tensor
