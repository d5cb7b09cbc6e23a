"""The interface of a Lie group."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.base import Manifold


class LieGroup(Manifold):
    """A manifold whose points compose. A twist is the `dim` coordinates of a tangent vector at the identity.

    A subclass sets `identity` and writes the six operations below, with `projection`. It gets `tangent_basis`.
    """

    identity: Array

    @abstractmethod
    def compose(self, a: Array, b: Array) -> Array:
        """The element that applies `b`, then `a`."""

    @abstractmethod
    def inverse(self, point: Array) -> Array:
        """The element that undoes `point`."""

    @abstractmethod
    def hat(self, twist: Array) -> Array:
        """The tangent vector at the identity that a twist stands for."""

    @abstractmethod
    def vee(self, tangent_vec: Array) -> Array:
        """The inverse of `hat`."""

    @abstractmethod
    def group_exp(self, twist: Array) -> Array:
        """Where the one-parameter subgroup of a twist is at time 1. It need not be a geodesic of any metric."""

    @abstractmethod
    def group_log(self, point: Array) -> Array:
        """The twist that `group_exp` takes to `point`."""

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        """The velocities of `base_point ∘ group_exp(t·e)` for the unit twists e."""
        base = self._with_twist_axis(base_point, "base_point")

        def chord(t: float) -> Array:
            forward, back = self.group_exp(t * np.eye(self.dim)), self.group_exp(-t * np.eye(self.dim))
            return (self.compose(base, forward) - self.compose(base, back)) / (2 * t)

        return 1.5 * chord(0.01) - 0.6 * chord(0.02) + 0.1 * chord(0.03)  # of sixth order

    def adjoint(self, point: ArrayLike) -> Array:
        """The (..., dim, dim) matrix A for which `point ∘ group_exp(ξ) = group_exp(A·ξ) ∘ point`."""
        element = self._with_twist_axis(point, "point")
        t = 0.125  # conjugation maps subgroups to subgroups, so a finite step is exact
        conjugates = self.compose(self.compose(element, self.group_exp(t * np.eye(self.dim))), self.inverse(element))
        return self.group_log(conjugates).mT / t

    def _with_twist_axis(self, points: ArrayLike, name: str) -> Array:
        return np.expand_dims(self.validate(points, name), -1 - len(self.point_shape))
