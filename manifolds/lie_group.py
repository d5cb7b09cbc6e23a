"""The interface of a Lie group."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, flatten_items, per_item
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked


class LieGroup(Manifold):
    """The base class of Lie groups: manifolds whose points can be composed and inverted.

    A twist is an element of the Lie algebra, written as the `dim` coordinates of a tangent vector at the identity. A
    subclass sets `dim`, `point_shape` and `identity`, and writes `compose`, `inverse`, `hat`, `vee`, `group_exp` and
    `group_log`. It gets the rest.

    Attributes:
        identity: The identity element, of shape `point_shape`.
    """

    identity: Array

    @abstractmethod
    def compose(self, a: Array, b: Array) -> Array:
        """The group product a∘b, which applies `b` and then `a`.

        Args:
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            The products, of shape (..., *point_shape).
        """

    @abstractmethod
    def inverse(self, point: Array) -> Array:
        """The group inverse.

        Args:
            point: Points of shape (..., *point_shape).

        Returns:
            The elements that undo them, of the same shape.
        """

    @abstractmethod
    def hat(self, twist: Array) -> Array:
        """The hat operator, from twists to the matrices of the Lie algebra.

        Args:
            twist: Twists of shape (..., dim).

        Returns:
            Tangent vectors at the identity, of shape (..., *point_shape).
        """

    @abstractmethod
    def vee(self, tangent_vec: Array) -> Array:
        """The vee operator, which is the inverse of `hat`.

        Args:
            tangent_vec: Tangent vectors at the identity, of shape (..., *point_shape).

        Returns:
            Twists of shape (..., dim).
        """

    @abstractmethod
    def group_exp(self, twist: Array) -> Array:
        """The exponential map of the group. Its curves need not be the geodesics of any metric.

        Args:
            twist: Twists of shape (..., dim).

        Returns:
            Where the one-parameter subgroup of each twist is at time 1, of shape (..., *point_shape).
        """

    @abstractmethod
    def group_log(self, point: Array) -> Array:
        """The log map of the group, which is the inverse of `group_exp`.

        Args:
            point: Points of shape (..., *point_shape).

        Returns:
            Twists of shape (..., dim).
        """

    def projection(self, array: Array) -> Array:
        """By default through `group_log`, which is near the nearest point for arrays near the group."""
        return self.group_exp(self.group_log(array))

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        """The velocities of `base_point ∘ group_exp(t·e)` for the unit twists e."""
        bases = as_finite(base_point, "base_point", tuple(self.point_shape))
        return self.from_body_twist(np.eye(self.dim), np.expand_dims(bases, -1 - len(self.point_shape)))

    @checked(skip=("tangent_vec", "name"))
    def body_twist(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """Express velocities in the body frame (the left trivialisation).

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).
            name: What an error message calls the argument.

        Returns:
            The twists ξ, of shape (..., dim), for which `tangent_vec` is the velocity of `base_point ∘ group_exp(t·ξ)`.
        """
        vectors = flatten_items(self.validate_tangent(tangent_vec, base_point, name), self.point_shape)
        basis = flatten_items(self.unchecked.tangent_basis(base_point), self.point_shape)
        return (vectors[..., None, :] @ np.linalg.pinv(basis))[..., 0, :]

    def from_body_twist(self, twists: Array, bases: Array) -> Array:
        """The velocities that have these body-frame twists. It is the inverse of `body_twist`.

        Args:
            twists: Twists of shape (..., dim).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Tangent vectors at `bases`, of shape (..., *point_shape).
        """
        size = np.maximum(abs(twists).max(axis=-1), 1e-300)
        rate = _derivative(lambda t: self.compose(bases, self.group_exp(t * twists / size[..., None])))
        return per_item(size, self.point_shape) * rate

    def adjoint_times(self, twists: Array, points: Array) -> Array:
        """Multiply twists by `adjoint(points)`, which takes them from the body frame to the world frame.

        Args:
            twists: Twists of shape (..., dim).
            points: Valid points of shape (..., *point_shape). They are not checked.

        Returns:
            Twists of shape (..., dim).
        """
        return (self.adjoint(points) @ twists[..., None])[..., 0]

    def adjoint(self, point: ArrayLike) -> Array:
        """The adjoint representation Ad, which takes body-frame twists to world-frame twists.

        Args:
            point: Points of shape (..., *point_shape).

        Returns:
            The matrices A, of shape (..., dim, dim), for which `point ∘ group_exp(ξ) = group_exp(A·ξ) ∘ point`.
        """
        element = self._with_twist_axis(point, "point")
        # Conjugation maps subgroups to subgroups, so a finite step is exact while `group_log` can undo it.
        t = 0.125
        conjugates = self.compose(self.compose(element, self.group_exp(t * np.eye(self.dim))), self.inverse(element))
        return self.group_log(conjugates).mT / t

    def ad(self, twist: ArrayLike) -> Array:
        """The adjoint representation of the Lie algebra.

        Args:
            twist: Twists of shape (..., dim).

        Returns:
            The matrices of the Lie bracket η ↦ [twist, η], of shape (..., dim, dim).
        """
        twists = as_finite(twist, "twist", (self.dim,))
        return (twists @ self._structure.reshape(self.dim, -1)).reshape(*twists.shape, self.dim)

    def right_jacobian(self, twist: ArrayLike) -> Array:
        """The right Jacobian of `group_exp`. The left Jacobian is that of `-twist`.

        Args:
            twist: Twists of shape (..., dim).

        Returns:
            The matrices J, of shape (..., dim, dim), for which `group_exp(twist + δ) ≈ group_exp(twist) ∘
                group_exp(J·δ)`.
        """
        brackets, identity = -self.ad(twist), np.eye(self.dim)
        # J = (eᴬ − I)/A: sum the series for a fraction of A, then double it back.
        doublings = max(math.frexp(4 * self.dim * abs(brackets).max(initial=0))[1], 0)
        brackets, jacobian = brackets / 2**doublings, identity
        for k in range(12, 1, -1):
            jacobian = identity + brackets @ jacobian / k
        excess = brackets @ jacobian
        for _ in range(doublings):
            jacobian, excess = jacobian + 0.5 * jacobian @ excess, excess @ excess + 2 * excess
        return jacobian

    def compose_jacobians(self, a: ArrayLike, b: ArrayLike) -> tuple[Array, Array]:
        """The Jacobians of `compose(a, b)`, with all perturbations in the body frame (on the right).

        Args:
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            The Jacobian by `a` and that by `b`, each of shape (..., dim, dim).
        """
        _, second = np.broadcast_arrays(self.validate(a, "a"), self.validate(b, "b"))
        by_a = self.adjoint(self.inverse(second))
        return by_a, np.zeros_like(by_a) + np.eye(self.dim)

    def inverse_jacobian(self, point: ArrayLike) -> Array:
        """The Jacobian of `inverse`, with both perturbations in the body frame (on the right).

        Args:
            point: Points of shape (..., *point_shape).

        Returns:
            Matrices of shape (..., dim, dim).
        """
        return -self.adjoint(point)

    @cached_property
    def _structure(self) -> Array:
        """`ad` of each unit twist."""
        return _derivative(lambda t: self.adjoint(self.group_exp(t * np.eye(self.dim))))

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return self.group_exp(random_state.normal(size=(n_samples, self.dim)))

    def _clipped(self, moves: Array, points: Array) -> Array:
        if type(self).projection is LieGroup.projection:  # its error, where `group_log` is ill conditioned, is tangent
            return np.zeros(len(moves), bool)
        return super()._clipped(moves, points)

    def _with_twist_axis(self, points: ArrayLike, name: str) -> Array:
        return np.expand_dims(self.validate(points, name), -1 - len(self.point_shape))


def _derivative(curve: Callable[[float], Array]) -> Array:
    """At 0, by differences of sixth order."""
    chords = [curve(t) - curve(-t) for t in (2**-7, 2 * 2**-7, 3 * 2**-7)]
    return (45 * chords[0] - 9 * chords[1] + chords[2]) * (2**7 / 60)
