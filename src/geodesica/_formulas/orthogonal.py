"""Linear algebra for orthonormal frames. First derivatives are right where singular values repeat."""

from collections.abc import Callable

import numpy as np

from geodesica._arrays import any_true, constant, like, namespace, zeros
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.matrices import first_order
from geodesica._formulas.spectral import eigh
from geodesica._kernels.rigid import rigid_groups
from geodesica._kernels.rigid.polar import nearest_rotations
from geodesica._typing import Array

_GAP = 1e-5  # at this half width, a divided difference and a derivative are both within 1e-10
_NULL = 1e-14
TOO_LONG = "turns by over 1e9 radians, so that its end point is lost in rounding. Check its units."
TOO_FAR = "is followed for over 1e9 radians, so that the end point is lost in rounding. Check the units of t."


def eye(n: int, other: Array) -> Array:
    return like(np.eye(n), other)


def skew(matrices: Array) -> Array:
    return 0.5 * (matrices - matrices.mT)


def frobenius(a: Array, b: Array) -> Array:
    return namespace(a).einsum("...ij,...ij", a, b)


def needs_gradient(*arrays: Array) -> bool:
    return any(getattr(array, "requires_grad", False) for array in arrays)


def joined(blocks: list[Array], axis: int) -> Array:
    """Concatenate matrices whose leading axes broadcast."""
    xp, leading = namespace(blocks[0]), np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    return xp.concat([xp.broadcast_to(block, leading + tuple(block.shape[-2:])) for block in blocks], axis=axis)


def orthonormalise(frames: Array) -> Array:
    """The nearest orthonormal columns, by Newton–Schulz steps, each of which squares a small defect."""
    for _ in range(3):
        frames = frames - 0.5 * frames @ (frames.mT @ frames - eye(frames.shape[-1], frames))
    return frames


def residual(target: Array, a: Array, b: Array) -> Array:
    """target − a @ b to about 1e-23, if rows of `a` and columns of `b` are no longer than 1.

    Products of the leading 25 bits, and their sums, are exact.
    """
    high_a, high_b = np.rint(a * 2**25) / 2**25, np.rint(b * 2**25) / 2**25
    return (target - high_a @ high_b) - ((a - high_a) @ high_b + a @ (b - high_b))


def chosen(flags: Array, *matrices: Array) -> list[Array]:
    """The matrices at the places of the flags, against which their leading axes broadcast."""
    return [np.broadcast_to(each, flags.shape + each.shape[-2:])[flags] for each in matrices]


def _svd_by_gram(matrices: Array) -> tuple[Array, Array, Array]:
    """Ten times as quick as LAPACK on small matrices, which gets those whose left vectors come out askew."""
    size = matrices.shape[-1]
    if matrices.size < 16 * size**2:
        return tuple(np.linalg.svd(matrices))  # type: ignore[return-value]
    rows = np.ascontiguousarray(eigh(np.ascontiguousarray(matrices.mT) @ matrices)[1])
    images = rows @ np.ascontiguousarray(matrices.mT)
    values = np.sqrt(np.einsum("...i,...i", images, images))
    images /= values[..., None] + 1e-300
    left = np.ascontiguousarray(images.mT)
    errors = images @ left - np.eye(size)
    if (hard := frobenius(errors, errors) > 1e-27).any():
        left[hard], values[hard], rows[hard] = np.linalg.svd(matrices[hard])
    return left, values, rows


@accelerated(_svd_by_gram)
def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """Of square constants: U, the singular values in no particular order, and Vᵀ."""
    return tuple(namespace(matrices).linalg.svd(matrices))


def singular_function(matrices: Array, function: Callable[[Array], Array] | None = None, proper: bool = False) -> Array:
    """U·function(s)·Vᵀ. By default it is the nearest orthogonal matrix, or with `proper` the nearest rotation."""
    xp, (left, values, right) = namespace(matrices), svd(constant(matrices))
    if proper and any_true(mirrored := xp.linalg.det(left @ right) < 0):
        least = values.argmin(-1)[..., None] == like(np.arange(values.shape[-1]), values)
        signs = 1 - 2 * (least & mirrored[..., None])
        left, values = left * signs[..., None, :], values * signs
    results = xp.ones_like(values) if function is None else function(values)
    result = (left if function is None else left * results[..., None, :]) @ right
    if not needs_gradient(matrices):
        return result
    inner, sums = left.mT @ matrices @ right.mT, values[..., None] + values[..., None, :]
    change = skew(inner) * (results[..., None] + results[..., None, :]) / xp.where(sums > _NULL, sums, np.inf)
    if function is not None:
        half = (0.5 * abs(values[..., None] - values[..., None, :])).clip(min=_GAP)
        change = change + (inner + inner.mT) * (function(sums / 2 + half) - function(sums / 2 - half)) / (4 * half)
    return first_order(result, left @ change @ right)


def _nearest_rotation_by_kernel(matrices: Array) -> Array:
    if matrices.shape[-1] == 2:
        turns = (matrices[..., 0, 0] + matrices[..., 1, 1]) + 1j * (matrices[..., 1, 0] - matrices[..., 0, 1])
        turns = np.where(abs(turns) > 1e-100, turns, 1.0)
        turns = turns / abs(turns)
        return np.stack([turns.real, -turns.imag, turns.imag, turns.real], axis=-1).reshape(matrices.shape)
    if matrices.shape[-1] > 3:
        return singular_function(matrices, proper=True)
    turns = nearest_rotations(matrices)
    if (hard := np.isnan(turns[..., 0, 0])).any():
        found, unique = rigid_groups.project(matrices[hard])
        if not unique.all():
            found[~unique] = singular_function(matrices[hard][~unique], proper=True)
        turns[hard] = found
    return turns


@accelerated(_nearest_rotation_by_kernel)
def nearest_rotation(matrices: Array) -> Array:
    return singular_function(matrices, proper=True)


def arc_ratio(cosines: Array) -> Array:
    """θ / sin θ of constants, continued a little beyond cos θ = 1."""
    xp, within = namespace(cosines), cosines.clip(-1 + 1e-16, 1 - 1e-16)
    return xp.acos(within) / xp.sqrt((1 - within) * (1 + within)) - (cosines - within) / 3


def sylvester(symmetric: Array, skews: Array) -> Array:
    """The skew Ω with S·Ω + Ω·S = `skews`, for S of size about 1. It is zero in the planes where S is."""
    xp, (values, rows) = namespace(symmetric), eigh(constant(symmetric))
    sums = values[..., None] + values[..., None, :]
    gains = (1 - eye(sums.shape[-1], sums)) / xp.where(abs(sums) > _NULL, sums, np.inf)

    def solve(target: Array) -> Array:
        return rows.mT @ (gains * (rows @ target @ rows.mT)) @ rows

    if not needs_gradient(symmetric):
        return solve(skews)
    solution = solve(constant(skews))
    return first_order(solution, solve(skews - symmetric @ solution - solution @ symmetric))


def expm1(matrices: Array) -> Array:
    """exp(M) − I for any square matrices, by scaling, Taylor's series and squaring. NaN where few digits remain."""
    squares, halvings = frobenius(constant(matrices), constant(matrices)), 0
    if any_true(huge := squares > 1e18):
        matrices = namespace(matrices).where(huge[..., None, None], np.nan, matrices)
    while any_true(~huge & (squares > 0.1 * 4**halvings)):
        halvings += 1
    first = matrices / 2.0**halvings
    second = first @ first
    third, unit, total = second @ first, eye(first.shape[-1], first), None
    for k in (9, 6, 3, 0):  # twelve terms, three at a time
        last = third if total is None else third @ (unit + total)
        total = (first + (second + last / (k + 3)) / (k + 2)) / (k + 1)
    for _ in range(halvings):
        total = 2 * total + total @ total  # type: ignore[operator]
    return total  # type: ignore[return-value]


def frame_flow(spin: Array, gram: Array) -> tuple[Array, Array]:
    """F and G, for which the geodesic from a frame X with velocity X·spin + H ends at X + X·F + H·G. `gram` is HᵀH."""
    p, balance = gram.shape[-1], (0.01 + constant(gram).diagonal(0, -2, -1).sum(-1)[..., None, None]) ** 0.5
    flow = expm1(joined([joined([spin, -gram / balance], -1), balance * like(np.eye(p, 2 * p), gram)], -2))
    return flow[..., :p, :p], flow[..., p:, :p] / balance


class Complement:
    """An orthonormal basis of what is orthogonal to p orthonormal columns, held as their Householder reflections."""

    def __init__(self, frames: Array) -> None:
        xp, (n, p) = namespace(frames), frames.shape[-2:]
        rest, signs = constant(frames)[..., :p, :], zeros((*frames.shape[:-2], 1, p), frames)
        for k in range(p):  # each sign keeps its pivot away from 0. It jumps where special frames have no entry.
            signs[..., k] = sign = 2 * (rest[..., :1, 0] < -0.1234) - 1
            rest = rest[..., 1:, 1:] - rest[..., 1:, :1] * rest[..., :1, 1:] / (rest[..., :1, :1] - sign[..., None])
        mirrors = frames - like(np.eye(n, p), frames) * signs
        self.p, self.below = p, frames[..., p:, :]
        self.mirrors = mirrors @ xp.linalg.inv(eye(p, frames) - frames[..., :p, :].mT * signs)

    def lift(self, coords: Array) -> Array:
        """The columns (..., n, m) with the coordinates (..., n − p, m)."""
        padded = joined([zeros((self.p, coords.shape[-1]), coords), coords], -2)
        return padded - like(self.mirrors, coords) @ (like(self.below, coords).mT @ coords)

    def lower(self, columns: Array) -> Array:
        """The inverse of `lift`, which ignores the part along the frame."""
        return columns[..., self.p :, :] - like(self.below, columns) @ (like(self.mirrors, columns).mT @ columns)


def with_slopes(value: Callable[..., Array], slope: Callable[..., Array], a: Array, b: Array) -> Array:
    """A symmetric function of two matrices, whose gradient by `b` is `slope(a, b)`. That needs one derivative less."""
    if not needs_gradient(a, b):
        return value(a, b)
    from geodesica._formulas.slopes_autograd import WithSlopes

    return WithSlopes.apply(value, slope, a, b)
