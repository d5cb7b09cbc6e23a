"""The two models of hyperbolic space.

A point is *seen from* a base as the vector of length sinh(distance) that points to it, in the orthonormal axes that
parallel transport brings there from the origin. No formula subtracts large numbers, however far out the two lie.
"""

from geodesica._arrays import constant, namespace
from geodesica._formulas.rows import dot
from geodesica._typing import Array

_SMALL = 1e-3


def _even(squares: Array, name: str, series: tuple[float, ...]) -> Array:
    """function(r) / r, from r². Each branch gets a harmless argument where the other holds, or its gradient is NaN."""
    xp, small = namespace(squares), squares < _SMALL
    near, far, total = xp.where(small, squares, 0.0), xp.sqrt(xp.where(small, 1.0, squares)), 0.0
    for coefficient in series[::-1]:
        total = (total + coefficient) * near
    return xp.where(small, 1 + total, getattr(xp, name)(far) / far)


def sinh_ratio(squares: Array) -> Array:
    return _even(squares, "sinh", (1 / 6, 1 / 120, 1 / 5040))


def asinh_ratio(squares: Array) -> Array:
    return _even(squares, "asinh", (-1 / 6, 3 / 40, -15 / 336, 105 / 3456))


def height(space: Array) -> Array:
    """The time coordinate over these space coordinates."""
    return (1 + dot(space, space)) ** 0.5


def with_time(space: Array) -> Array:
    return namespace(space).concat([height(space), space], axis=-1)


def split(vectors: Array, space: Array) -> tuple[Array, Array, Array]:
    """Whether `space` is longer than 1 and, where it is, the multiple of it in each vector. Then the rest."""
    xp, squares = namespace(space), dot(space, space)
    duals = xp.where(squares > 1, space, 0.0) / squares.clip(min=1)
    along = dot(vectors, duals)
    across = vectors - along * space
    return squares > 1, along, across - dot(across, duals) * space


def boost(points: Array, bases: Array) -> Array:
    """The space coordinates of points on the hyperboloid, after the boost that takes the base to the origin."""
    xp, s, t, steps = namespace(points), height(points), height(bases), points - bases
    close = dot(steps, steps) < dot(points, points)  # the shorter of the two has the more exact part across the base
    far, along, across = split(xp.where(close, steps, points), bases)
    gain, share = xp.where(close, along, along - 1), xp.where(close, along + 1, along)
    ahead = (gain * (1 + share) - dot(across, across)) / (t * abs(share) + s)
    near = dot(across, bases) / (1 + t) - xp.where(close, dot(steps, points + bases) / (s + t), s)
    return across + xp.where(far, xp.where(share > 0, ahead, t * share - s), near) * bases


def margin(points: Array) -> Array:
    """1 − |x|², to full precision near the edge of the ball: squares of the leading 25 bits are exact."""
    high = namespace(points).round(constant(points) * 2**25) / 2**25
    return (1 - dot(high, high)) - dot(points - high, points + high)


def seen_in_ball(points: Array, bases: Array) -> Array:
    steps = points - bases
    return 2 * (steps - dot(steps, steps) / margin(bases) * bases) / margin(points)


def placed_in_ball(seen: Array, bases: Array) -> Array:
    """Möbius addition. What rounds onto the edge is NaN."""
    xp, own, theirs = namespace(seen), margin(bases), 2 / (1 + height(seen))
    steps = 0.5 * theirs * seen
    sums, squares = steps + bases, dot(steps, steps)
    numerators = xp.where(squares < 0.5, steps + squares * bases, sums - theirs * bases)
    points = bases + own * numerators / (own * theirs + dot(sums, sums))
    return xp.where(margin(constant(points)) > 0, points, xp.nan)


def gyrate(coords: Array, bases: Array, ends: Array, margins: Array) -> Array:
    """What coordinates become by transport between two points of the ball, whose margins have this sum.

    They turn in the plane of the two points, by the area of their triangle with the origin.
    """
    steps = ends - bases

    def turned(vectors: Array) -> Array:
        return dot(vectors, bases) * steps - dot(vectors, steps) * bases

    cosine, once = 0.5 * (margins + dot(steps, steps)), turned(coords)
    return coords + 2 * (turned(once) - cosine * once) / (cosine**2 + dot(turned(bases), steps))
