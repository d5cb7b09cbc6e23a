"""The misfit of a warped image, and its derivatives by the displacements.

A voxel is one pack: six features times the share of the voxel that is usable, that share, and the share that is
background. Tensors are packed, and turn with the rotation part of the warp's Jacobian.
"""

import math

import numpy as np

from geodesica._kernels.linalg.polar import IDENTITY, cofactors_of, mix, polar
from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
    dot,
    plus,
    product,
    rotation_at,
    scaled,
    translation_at,
    transpose,
)
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.simd.lane_rows import add_to, load
from geodesica._kernels.simd.lanes import (
    LANES,
    Pack,
    Tile,
    any_lane,
    keep_alive,
    maximum,
    minimum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array, Shape

FEATURES, USABLE, BACKGROUND = 6, 6, 7
_ROOT = math.sqrt(2)
_FAINT = 0.02  # of a voxel's share
_CRUSHED, _BARRIER = 0.7, 0.5  # the determinant below which a barrier rises, and its height


def packs(shape: Shape) -> Array:
    """Zeros (*shape, 8) whose packs each lie in one line of the cache."""
    memory = np.zeros((math.prod(shape) + 1) * LANES)
    start = -memory.ctypes.data % (8 * LANES) // 8
    return memory[start : start - LANES or None].reshape(*shape, LANES)


@inline
def _spline(index: float) -> tuple:
    """The first of three voxels, and their quadratic B-spline's weights and slopes.

    Linear weights average noise more between voxels than at them, which would draw a warp to the places between.
    """
    middle = int(index + 0.5)
    u = index - middle
    return middle - 1, (0.5 * (0.5 - u) ** 2, 0.75 - u * u, 0.5 * (0.5 + u) ** 2), (u - 0.5, -2 * u, u + 0.5)


@inline
def _sample(volume: Array, shape: tuple, index: Vector, out: Tile) -> None:
    """The pack at an index, and then its three derivatives, in rows 2 to 5 of `out`."""
    (x, wx, dx), (y, wy, dy), (z, wz, dz) = _spline(index[0]), _spline(index[1]), _spline(index[2])
    value = by_x = by_y = by_z = splat(0.0)
    for i in range(3):
        plane = plane_y = plane_z = splat(0.0)
        for j in range(3):
            at = LANES * (((x + i) * shape[1] + y + j) * shape[2] + z)
            a, b, c = load(volume, at), load(volume, at + LANES), load(volume, at + 2 * LANES)
            line = wz[0] * a + wz[1] * b + wz[2] * c
            plane, plane_y = plane + wy[j] * line, plane_y + dy[j] * line
            plane_z = plane_z + wy[j] * (dz[0] * a + dz[1] * b + dz[2] * c)
        value, by_x = value + wx[i] * plane, by_x + dx[i] * plane
        by_y, by_z = by_y + wx[i] * plane_y, by_z + wx[i] * plane_z
    out[2, 0], out[3, 0], out[4, 0], out[5, 0] = value, by_x, by_y, by_z


@inline
def _turned(v: tuple, turn: Matrix) -> tuple:
    """turnᵀ·V·turn, for a packed V."""
    xy, xz, yz = v[1] * (1 / _ROOT), v[2] * (1 / _ROOT), v[4] * (1 / _ROOT)
    a, b, c = transpose(turn)
    d, e, f = product((a, b, c), ((v[0], xy, xz), (xy, v[3], yz), (xz, yz, v[5])))
    return dot(d, a), _ROOT * dot(d, b), _ROOT * dot(d, c), dot(e, b), _ROOT * dot(e, c), dot(f, c)


@inline
def _twist(s: tuple, e: tuple, turn: Matrix, jacobian: Matrix) -> Matrix:
    """The derivative of ⟨e, s⟩ by the Jacobian's columns, through `turn` alone: the exact one of Yeo et al. (2009)."""
    torque = (
        _ROOT * (e[4] * (s[5] - s[3]) - s[4] * (e[5] - e[3])) + e[1] * s[2] - e[2] * s[1],
        _ROOT * (e[2] * (s[0] - s[5]) - s[2] * (e[0] - e[5])) + e[4] * s[1] - e[1] * s[4],
        _ROOT * (e[1] * (s[3] - s[0]) - s[1] * (e[3] - e[0])) + e[2] * s[4] - e[4] * s[2],
    )
    p = product(transpose(turn), jacobian)
    trace = p[0][0] + p[1][1] + p[2][2]
    gap = mix(trace, IDENTITY, -1.0, p)
    cofactors = cofactors_of(gap)
    x, y, z = scaled(1 / dot(gap[0], cofactors[0]), apply(cofactors, torque))
    return apply(turn, (0.0, z, -y)), apply(turn, (-z, 0.0, x)), apply(turn, (y, -x, 0.0))


@inline
def _load_vector(values: Array, at: int, layer: int) -> Vector:
    return load(values, at), load(values, at + layer), load(values, at + 2 * layer)


@inline
def _add_vector(values: Array, at: int, layer: int, a: Vector) -> None:
    add_to(values, at, a[0])
    add_to(values, at + layer, a[1])
    add_to(values, at + 2 * layer, a[2])


@inline
def _difference(values: Array, at: int, step: int, layer: int) -> Vector:
    return plus(_load_vector(values, at + step, layer), -1.0, _load_vector(values, at - step, layer))


@inline
def _row(tile: Tile, row: int) -> tuple:
    return tile[row, 0], tile[row, 1], tile[row, 2], tile[row, 3], tile[row, 4], tile[row, 5]


@inline
def _dot_six(a: tuple, b: tuple) -> Pack:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + a[5] * b[5]


@kernel
def misfit(start: int, stop: int, source: tuple, target: Array, warp: tuple, loss: tuple, results: tuple) -> None:
    """Over the planes of a lattice, eight nodes at a time. Its outer layer only serves differences.

    source: Its packs, their shape, and whether they hold tensors.
    target: Eight volumes, whose features are not multiplied by the usable share.
    warp: The lattice's shape, first position and steps; three volumes of displacements; the 4×4 matrix from displaced
        positions to the source's voxels; and the linear part of that to its world, of determinant 1.
    loss: The inverse of a typical squared residual, the loss of a voxel that has no partner, the weight of outlines.
    results: Eight costs for each plane; the derivatives by the displacements, but for those by their differences
        along x, which follow; and room for the moved source, or nothing.
    """
    (values, extent, turns), (shape, origin, steps, shifts, matrix, strain) = source, warp
    (precision, neutral, outline), (costs, forces, stresses, moved) = loss, results
    linear, offset, stretch = rotation_at(matrix, 0, 4), translation_at(matrix, 0, 4), rotation_at(strain, 0, 3)
    scratch = new_scratch(2, LANES)
    samples, spare = tile_of(scratch, 0, LANES), tile_of(scratch, 1, LANES)
    plane, line, layer = shape[1] * shape[2], shape[2], shape[0] * shape[1] * shape[2]
    half = 0.5 / steps[0], 0.5 / steps[1], 0.5 / steps[2]
    for lane in range(LANES):
        spare[0, 0, lane] = lane
    ramp = spare[0, 0]
    for i in range(max(start, 1), min(stop, shape[0] - 1)):
        for j in range(1, shape[1] - 1):
            for k in range(1, shape[2] - 1, LANES):
                at = i * plane + j * line + k
                columns = (
                    plus(IDENTITY[0], half[0], _difference(shifts, at, plane, layer)),
                    plus(IDENTITY[1], half[1], _difference(shifts, at, line, layer)),
                    plus(IDENTITY[2], half[2], _difference(shifts, at, 1, layer)),
                )
                cofactors, share = cofactors_of(columns), load(target, at + USABLE * layer)
                determinant = dot(columns[0], cofactors[0])
                if not (any_lane(share > _FAINT) or any_lane(determinant < _CRUSHED)):
                    continue
                crush = _CRUSHED / maximum(determinant, 1e-30)
                excess = maximum(crush - 1, 0.0)
                cost = _BARRIER * excess * excess
                stress = mix(-2 * _BARRIER / _CRUSHED * excess * crush * crush, cofactors, splat(0.0), cofactors)

                place = origin[0] + i * steps[0], origin[1] + j * steps[1], origin[2] + (k + ramp) * steps[2]
                x, y, z = plus(apply(linear, plus(place, 1.0, _load_vector(shifts, at, layer))), 1.0, offset)
                room = minimum(minimum(extent[0] - 1 - x, extent[1] - 1 - y), extent[2] - 1 - z)
                share = where((share > _FAINT) & (minimum(minimum(room, x), minimum(y, z)) > 0.5), share, 0.0)
                spare[1, 0], spare[1, 1], spare[1, 2], spare[1, 3] = x, y, z, share
                for lane in range(LANES):
                    if spare[1, 3, lane] > 0:
                        _sample(values, extent, (spare[1, 0, lane], spare[1, 1, lane], spare[1, 2, lane]), spare)
                    else:
                        spare[2, 0] = spare[3, 0] = spare[4, 0] = spare[5, 0] = 0.0
                    for row in range(4):
                        for number in range(LANES):
                            samples[row, number, lane] = spare[2 + row, 0, number]

                usable, background = samples[0, USABLE], samples[0, BACKGROUND]
                blank, inverse, raw = load(target, at + BACKGROUND * layer), 1 / (usable + 1e-6), _row(samples, 0)
                s = scaled(inverse, raw[:3]) + scaled(inverse, raw[3:])
                turn = jacobian = product(stretch, transpose(columns))
                if turns:
                    turn = polar(jacobian, 3)
                    s = _turned(s, turn)
                e = plus(s[:3], -1.0, _load_vector(target, at, layer)) + plus(
                    s[3:], -1.0, _load_vector(target, at + 3 * layer, layer)
                )
                root = sqrt(1 + precision * _dot_six(e, e))
                gap, excess = usable * blank - background * share, 2 * root - 2 - neutral
                add_to(costs, LANES * i, cost + share * usable * excess + outline * gap * gap)
                weight = 2 * precision * share * usable / root
                by_usable = share * excess - weight * inverse * _dot_six(e, s) + 2 * outline * gap * blank
                if turns:
                    stress = mix(splat(1.0), stress, weight, product(_twist(s, e, turn, jacobian), stretch))
                    e = _turned(e, transpose(turn))
                for axis in range(1, 4):
                    spare[1, axis] = (
                        weight * inverse * _dot_six(e, _row(samples, axis))
                        + by_usable * samples[axis, USABLE]
                        - 2 * outline * gap * share * samples[axis, BACKGROUND]
                    )
                _add_vector(forces, at, layer, apply_transpose(linear, (spare[1, 1], spare[1, 2], spare[1, 3])))
                _add_vector(stresses, at, layer, scaled(half[0], stress[0]))
                for sign in range(-1, 2, 2):
                    _add_vector(forces, at + sign * line, layer, scaled(sign * half[1], stress[1]))
                    _add_vector(forces, at + sign, layer, scaled(sign * half[2], stress[2]))
                if len(moved):
                    for number, pack in enumerate((*s, usable, background)):
                        add_to(moved, at + number * layer, pack)
    keep_alive(scratch)
