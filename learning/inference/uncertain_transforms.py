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
    """Compose (compound) two independent uncertain transforms, with the covariance to fourth order.

    Args:
        group: The Lie group, such as `SE3()`.
        a: The transform that is applied last. It is a pair: T, and the covariance (..., dim, dim) of ξ in `T ∘
            group_exp(ξ)`, or None if T is exact. On SE(3), rotation comes first in ξ.
        b: The transform that is applied first, as such a pair. Leading axes broadcast.
        first_order: Keep only the terms of first order, as `propagate` does.

    Returns:
        `a ∘ b` and its covariance, in the same convention.

    References:
        Barfoot and Furgale (2014). Associating uncertainty with three-dimensional poses for use in estimation problems.
        IEEE Transactions on Robotics 30(3).

    Examples:
        An error of heading of 0.01 radians becomes a sideways error of 0.1 after a step of 10.

        >>> import numpy as np
        >>> from geodesica.learning import compose_uncertain
        >>> from geodesica.manifolds import SE3, make_pose
        >>> start = np.eye(4), np.diag([0, 0, 0.01**2, 0, 0, 0])
        >>> end = compose_uncertain(SE3(), start, (make_pose(np.eye(3), [10, 0, 0]), None))
        >>> np.sqrt(end.covariance.diagonal()).round(6).tolist()
        [0.0, 0.0, 0.01, 0.0, 0.1, 0.0]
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
    """Invert an uncertain transform. The covariance is carried by the adjoint, which is exact.

    Args:
        group: The Lie group, such as `SE3()`.
        transform: A pair of a transform and its covariance, as in `compose_uncertain`.

    Returns:
        The inverse and its covariance, in the same convention.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import invert_uncertain
        >>> from geodesica.manifolds import SO3, from_rotvec
        >>> quarter_turn = from_rotvec([0, 0, np.pi / 2]), np.diag([0.01, 0.02, 0.03])
        >>> invert_uncertain(SO3(), quarter_turn).covariance.diagonal().round(6)
        array([0.02, 0.01, 0.03])
    """
    given = _unpack(_require(group, LieGroup), transform, "transform")
    return _joined(group, group.inverse(given.mean), _carry(group.inverse_jacobian(given.mean), given))


def apply_uncertain(
    group: RigidGroup, transform: Pair, points: ArrayLike, point_covariance: ArrayLike | None = None
) -> Uncertain:
    """Move points by an uncertain rotation or rigid transform, with their covariances to first order.

    The root of the trace of such a covariance is the target registration error (TRE) at that point.

    Args:
        group: `SO3()` or `SE3()`.
        transform: A pair of a transform and its covariance, as in `compose_uncertain`.
        points: Positions of shape (..., 3).
        point_covariance: Their covariances (..., 3, 3) before they move. None takes them as exact.

    Returns:
        The moved points (..., 3), and a covariance (..., 3, 3) for each.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import apply_uncertain
        >>> from geodesica.manifolds import SO3
        >>> tip = apply_uncertain(SO3(), (np.eye(3), 0.01**2 * np.eye(3)), [0, 0, 100])
        >>> np.sqrt(tip.covariance.diagonal()).round(6)
        array([1., 1., 0.])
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
