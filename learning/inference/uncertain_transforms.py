"""Uncertainty through the operations of a group, in closed form."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning.inference.propagation import Uncertain, check_covariance
from geodesica.manifolds import EuclideanSpace, LieGroup, Manifold
from geodesica.manifolds.rigid import RigidGroup

Pair: TypeAlias = tuple[ArrayLike, ArrayLike | None]


def compose_uncertain(group: LieGroup, a: Pair, b: Pair, *, first_order: bool = False) -> Uncertain:
    """`a ∘ b`, which applies `b` first, with its covariance to fourth order (Barfoot and Furgale 2014).

    Each of `a` and `b` is a pair: T, and the covariance of ξ in `T ∘ group_exp(ξ)`, or None if T is exact. They count
    as independent. Leading axes broadcast. With `first_order`, the result is that of `propagate`.
    """
    first, second = _unpack(_require(group, LieGroup), a, "a"), _unpack(group, b, "b")
    by_first, _ = group.compose_jacobians(first.mean, second.mean)
    parts = _carry(by_first, first), second.covariance
    linear = first_order or a[1] is None or b[1] is None
    covariance = parts[0] + parts[1] if linear else _compounded(group.ad(np.eye(group.dim)), *parts)
    return _joined(group, group.compose(first.mean, second.mean), covariance)


def _compounded(brackets: Array, first: Array, second: Array) -> Array:
    """The second moment of log(exp(ξ)∘exp(η)) ≈ ξ + η + [ξ, η]/2 + [ξ, [ξ, η]]/12 + [η, [η, ξ]]/12, for normal ξ and η.

    `brackets` is `ad` of each unit twist. Each term is a congruence, so the sum is a covariance however large they are.
    """
    dim = len(brackets)
    mixed = [np.tensordot(covariance, brackets, 1) for covariance in (first, second)]
    by_first, by_second = (np.eye(dim) + (brackets @ each).sum(axis=-3) / 12 for each in mixed)
    crossed = (brackets @ second[..., None, :, :] @ mixed[0].mT).sum(axis=-3)
    return by_second @ first @ by_second.mT + by_first @ second @ by_first.mT + crossed / 4


def invert_uncertain(group: LieGroup, transform: Pair) -> Uncertain:
    """The inverse of `transform`, a pair as in `compose_uncertain`, with its covariance to first order."""
    given = _unpack(_require(group, LieGroup), transform, "transform")
    return _joined(group, group.inverse(given.mean), _carry(group.inverse_jacobian(given.mean), given))


def apply_uncertain(
    group: RigidGroup, transform: Pair, points: ArrayLike, point_covariance: ArrayLike | None = None
) -> Uncertain:
    """Where a rotation or rigid transform takes points (..., 3), with a (..., 3, 3) covariance for each.

    `transform` is a pair as in `compose_uncertain`. `point_covariance` is that of the points before they move.
    """
    motion, space = _unpack(_require(group, RigidGroup), transform, "transform"), EuclideanSpace(3)
    places = _unpack(space, (points, point_covariance), "points")
    by_motion, by_places = group.act_jacobians(motion.mean, places.mean)
    return _joined(space, group.act(motion.mean, places.mean), _carry(by_motion, motion) + _carry(by_places, places))


def _require(group: LieGroup, kind: type) -> LieGroup:
    if not isinstance(group, kind):
        raise ValueError(f"group must be a {kind.__name__}, such as SO3() or SE3(), not {group!r}.")
    return group


def _unpack(manifold: Manifold, pair: Pair, name: str) -> Uncertain:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (mean, covariance). Use None as the covariance of an exact value.")
    mean, dim = manifold.validate(pair[0], name), manifold.dim
    if pair[1] is None:
        return Uncertain(mean, np.zeros((dim, dim)))
    return Uncertain(mean, check_covariance(pair[1], dim, f"the covariance of {name}"))


def _carry(jacobian: Array, given: Uncertain) -> Array:
    return jacobian @ given.covariance @ jacobian.mT


def _joined(manifold: Manifold, mean: Array, covariance: Array) -> Uncertain:
    """With one mean for each covariance."""
    shape = covariance.shape[:-2] + tuple(manifold.point_shape)
    return Uncertain(np.broadcast_to(mean, shape).copy(), symmetric_part(covariance))
