"""The surface on which a smooth image has one value: its mesh, and its differential geometry."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._kernels.imaging.jets import ENTRIES, ORDERS
from geodesica._kernels.runtime.threads import parallel_map
from geodesica._typing import Array

_UNITS = np.eye(3, dtype=int)
ALONG = ENTRIES[*(ORDERS[:20, None] + _UNITS).T]
"""(3, 20): the entries of a jet that are the derivatives of its first 20 along each axis."""
_FIRST = ALONG[:, 0]
_SECOND = ALONG[:, _FIRST]
_THIRD = [(k, np.repeat(range(3), ORDERS[k]), 6 / math.prod(map(math.factorial, ORDERS[k]))) for k in range(10, 20)]


class Shape(NamedTuple):
    """That of the iso-surfaces through N points, which lie along the last axis."""

    axes: Array
    """(3, 3, N): the two principal directions, and the normal towards the darker side."""
    curvatures: Array
    """(2, N), the larger first, and positive where the bright side is convex."""
    extremalities: Array
    """(2, N): the derivative of each curvature along its direction."""
    slope: Array


def shape_of(jets: Array, like: Array | None = None) -> Shape:
    """From derivatives (20, N). The first direction gets the sign that is nearer to `like` (3, N)."""
    gradient, hessian = jets[_FIRST], jets[_SECOND]
    slope = np.sqrt(dots(gradient, gradient)) + 1e-30
    x, y, z = normal = gradient / -slope
    sign = np.copysign(1.0, z)
    a = -1 / (sign + z)
    u = np.array([1 + sign * x * x * a, sign * x * y * a, -sign * x])  # Duff and others' basis, without a branch
    v = np.array([x * y * a, sign + y * y * a, -y])
    along_u, along_v = (np.einsum("ijn,jn->in", hessian, w) / -slope for w in (u, v))
    uu, uv, vv = dots(along_u, u), dots(along_u, v), dots(along_v, v)
    angle, half_gap = np.arctan2(2 * uv, uu - vv) / 2, np.sqrt(uv**2 + (uu - vv) ** 2 / 4)
    cosine, sine = np.cos(angle), np.sin(angle)
    if like is not None:
        sign = np.copysign(1.0, cosine * dots(u, like) + sine * dots(v, like))
        cosine, sine = sign * cosine, sign * sine
    axes = np.array([cosine * u + sine * v, cosine * v - sine * u, normal])
    curvatures = (uu + vv) / 2 + np.array([half_gap, -half_gap])
    un, vn = dots(along_u, normal), dots(along_v, normal)
    # The image is constant along a geodesic of the surface. Three derivatives of that give the curvature's.
    cubic = sum(count * jets[entry] * axes[:2, i] * axes[:2, j] * axes[:2, k] for entry, (i, j, k), count in _THIRD)
    bends = np.array([cosine * un + sine * vn, cosine * vn - sine * un])
    return Shape(axes, curvatures, cubic / -slope - 3 * curvatures * bends, slope)


def dots(first: Array, second: Array) -> Array:
    """Of vectors along the first axis."""
    return np.einsum("i...,i...->...", first, second)


def surface_net(values: Array, level: float) -> tuple[Array, Array]:
    """Gibson's mesh: a vertex (3, V) in each cell that the surface cuts, and a quadrilateral (F, 4) round each edge."""
    bright, flat = values > level, values.reshape(-1)
    strides = np.array(values.strides) // values.itemsize

    def cut_edges(axis: int) -> tuple[Array, Array]:
        changes = np.zeros(values.shape, bool)
        ahead = tuple(slice(1 + k, k - 1 or None) for k in _UNITS[axis])
        changes[1:-1, 1:-1, 1:-1] = bright[1:-1, 1:-1, 1:-1] != bright[ahead]
        edges = np.flatnonzero(changes)
        places = np.array(np.unravel_index(edges, values.shape), np.float32)
        places[axis] += (level - flat[edges]) / (flat[edges + strides[axis]] - flat[edges])
        one, other = np.delete(strides, axis)
        return edges[:, None] - [0, one, one + other, other], places

    cells, crossings = zip(*parallel_map(cut_edges, range(3)), strict=True)
    corners, numbers = np.concatenate(cells), np.zeros(values.size, np.int32)
    numbers[corners] = 1
    cut = np.flatnonzero(numbers)
    numbers[cut] = np.arange(len(cut))
    faces = numbers[corners]
    sums = [np.bincount(faces.ravel(), row.repeat(4), len(cut)) for row in np.hstack(crossings)]
    return np.array(sums) / np.bincount(faces.ravel()), faces
