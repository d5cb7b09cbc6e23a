"""Rotations (3×3) and rigid transforms (4×4). A twist is a rotation vector, then any three of translation."""

import math

import numpy as np

from geodesica._arrays import constant, like, namespace, zeros
from geodesica._formulas.acceleration import accelerated, first_of
from geodesica._formulas.rows import dot
from geodesica._formulas.special import angle_over_sine, sinc, sine_remainder, versine_ratio
from geodesica._formulas.spheres import lift
from geodesica._kernels.rigid import rigid_groups, rigid_pullbacks, rotations
from geodesica._kernels.rigid.rotations import SCREW, SQUARED_NORM, TANGENT
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array

_GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)


def _hat(turns: Array) -> Array:
    return (turns @ like(_GENERATORS, turns)).reshape(*turns.shape[:-1], 3, 3)


def _vee(blocks: Array) -> Array:
    """The inverse of `_hat`, for the skew part."""
    return blocks.reshape(*blocks.shape[:-2], 9) @ like(0.5 * _GENERATORS.T, blocks)


def _times(blocks: Array, vectors: Array) -> Array:
    return (blocks * vectors[..., None, :]).sum(-1)


def _cross(a: Array, b: Array) -> Array:
    return _times(_hat(a), b)


def _blocks(matrices: Array) -> Array:
    return matrices[..., :3, :3]


def _shifts(matrices: Array) -> Array:
    """Zero for rotations, so that one formula serves both groups."""
    return matrices[..., :3, 3] if matrices.shape[-1] == 4 else zeros((3,), matrices)


def _halves(twists: Array) -> tuple[Array, Array]:
    return twists[..., :3], twists[..., 3:] if twists.shape[-1] == 6 else zeros((3,), twists)


def _twists(turns: Array, shifts: Array, k: int) -> Array:
    return turns if k == 3 else namespace(turns).concat([turns, shifts + 0 * turns], axis=-1)


def _matrices(blocks: Array, shifts: Array, k: int, corner: float) -> Array:
    if k == 3:
        return blocks
    matrices = zeros((*blocks.shape[:-2], 4, 4), blocks)
    matrices[..., :3, :3], matrices[..., :3, 3], matrices[..., 3, 3] = blocks, shifts, corner
    return matrices


@accelerated(rigid_groups.defect)
def defect(matrices: Array) -> Array:
    """Of constants: the largest entry of R·Rᵀ − I or error in the last row; infinite if mirrored or not finite."""
    xp, blocks, k = namespace(matrices), _blocks(matrices), matrices.shape[-1]
    errors = _matrices(blocks @ blocks.mT, 0 * _shifts(matrices), k, 0.0) - like(identity(k), matrices)
    errors[..., 3:, :] += matrices[..., 3:, :]
    worst = xp.amax(abs(errors), (-2, -1))
    handedness = dot(_cross(blocks[..., 0, :], blocks[..., 1, :]), blocks[..., 2, :])[..., 0]
    return xp.where((handedness > 0) & xp.isfinite(worst), worst, math.inf)


def orthonormalise(matrices: Array) -> Array:
    """The nearest elements, by Newton–Schulz steps, each of which squares a small defect."""
    blocks = _blocks(matrices)
    for _ in range(3):
        blocks = blocks - 0.5 * (blocks @ (blocks.mT @ blocks) - blocks)
    return _matrices(blocks, _shifts(matrices), matrices.shape[-1], 1.0)


@accelerated(rigid_groups.invert)
def invert(points: Array) -> Array:
    blocks = _blocks(points).mT
    return _matrices(blocks, -_times(blocks, _shifts(points)), points.shape[-1], 1.0)


@accelerated(rigid_groups.compose)
def compose(a: Array, b: Array) -> Array:
    return a @ b


@accelerated(rigid_groups.act)
def act(transforms: Array, points: Array) -> Array:
    return _times(_blocks(transforms), points) + _shifts(transforms)


@accelerated(rigid_groups.act_on_oriented_points)
def act_on_oriented_points(poses: Array, features: Array, translate: bool = True) -> Array:
    """Turn both halves of six-vectors, and perhaps translate the first."""
    positions, directions = (_times(_blocks(poses), half) for half in _halves(features))
    return _twists(positions + _shifts(poses) if translate else positions, directions, 4)


@accelerated(rigid_groups.place)
def place(positions: Array, directions: Array) -> Array:
    """Poses at these positions, whose third axes are these unit vectors."""
    first = lift(np.array([1.0, 0.0]), directions)
    return _matrices(namespace(first).stack([first, _cross(directions, first), directions], -1), positions, 4, 1.0)


@accelerated(rigid_groups.conjugate)
def conjugate(twists: Array, points: Array) -> Array:
    """The adjoint of each point, times its twist."""
    turns, shifts = (_times(_blocks(points), half) for half in _halves(twists))
    return _twists(turns, shifts + _cross(_shifts(points), turns), points.shape[-1])


@accelerated(rigid_groups.velocity, rigid_pullbacks.linearised_velocity)
def velocity(twists: Array, bases: Array) -> Array:
    """base·hat(twist)."""
    (turns, shifts), blocks = _halves(twists), _blocks(bases)
    return _matrices(blocks @ _hat(turns), _times(blocks, shifts), bases.shape[-1], 0.0)


@accelerated(first_of(rigid_groups.body_twists), rigid_pullbacks.linearised_body_twists)
def body_twists(vectors: Array, bases: Array) -> Array:
    """The twists of base⁻¹·vector."""
    back = _blocks(bases).mT
    return _twists(_vee(back @ _blocks(vectors)), _times(back, _shifts(vectors)), bases.shape[-1])


@accelerated(rigid_pullbacks.tangent_parts)
def tangent_parts(vectors: Array, bases: Array) -> Array:
    return velocity(body_twists(vectors, bases), bases)


def _rotation_vectors(points: Array, bases: Array) -> Array:
    """Of baseᵀ·point, by the largest of the four multiples of its quaternion."""
    xp = namespace(points)
    excess = bases.mT @ (points - bases)  # the difference is exact for close rotations
    skew, trace = 2 * _vee(excess), excess.diagonal(0, -2, -1).sum(-1)[..., None]
    products = zeros((*excess.shape[:-2], 4, 4), excess)
    products[..., :3, :3] = excess + excess.mT - trace[..., None] * like(identity(3), excess)
    products[..., 3, :3], products[..., :3, 3], products[..., 3, 3:] = skew, skew, 4 + trace
    chosen = constant(products).diagonal(0, -2, -1).argmax(-1)[..., None] == like(np.arange(4), excess)
    quaternions = (products * chosen[..., None]).sum(-2)
    quaternions = xp.where(quaternions[..., 3:] < 0, -quaternions, quaternions)
    vectors = quaternions[..., :3]
    return 2 * angle_over_sine(dot(vectors, vectors), quaternions[..., 3:]) * vectors


@accelerated(rotations.relative_log, rigid_pullbacks.linearised_log)
def relative_log(points: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The motion from base to point, with translations measured in `unit`."""
    blocks, k = _blocks(bases), bases.shape[-1]
    turns, shifts = _rotation_vectors(_blocks(points), blocks), (_shifts(points) - _shifts(bases)) / unit
    if layout == SQUARED_NORM:
        return (dot(turns, turns) + dot(shifts, shifts))[..., 0]
    if layout == TANGENT:
        return _matrices(blocks @ _hat(turns), shifts, k, 0.0)
    shifts = _times(blocks.mT, shifts)
    if layout == SCREW:
        quarters, once = 0.25 * dot(turns, turns), _cross(turns, shifts)
        bend = 0.25 * (versine_ratio(quarters) - sine_remainder(quarters)) / sinc(quarters)
        shifts = shifts - 0.5 * once + bend * _cross(turns, once)
    return _twists(turns, shifts, k)


@accelerated(rotations.move, rigid_pullbacks.linearised_move)
def move(twists: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The inverse of `relative_log`, for STRAIGHT and SCREW."""
    (turns, shifts), blocks = _halves(twists), _blocks(bases)
    squares, spin = dot(turns, turns), _hat(turns)
    versines = versine_ratio(squares)
    if layout == SCREW:
        once = _times(spin, shifts)
        shifts = shifts + versines * once + sine_remainder(squares) * _times(spin, once)
    turned = blocks + blocks @ (sinc(squares)[..., None] * spin + versines[..., None] * (spin @ spin))
    return _matrices(turned, _shifts(bases) + unit * _times(blocks, shifts), bases.shape[-1], 1.0)


@accelerated(rotations.from_rotvecs, rigid_pullbacks.linearised_from_rotvecs)
def from_rotvecs(rotvecs: Array) -> Array:
    return move(rotvecs, identity(3), rotations.STRAIGHT)
