"""Charts whose volume and Hessian have closed forms."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like
from geodesica._formulas.special import log_sinhc
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.metrics.core.chart import Chart

LinearMap = Callable[[Array], Array]


class LiftedChart(Chart):
    """For a manifold whose `lift` and `lower` go between tangent vectors and their orthonormal coordinates."""

    manifold: Any

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self.manifold.lift(coords, like(self.base_point, coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self.manifold.lower(tangent_vec, like(self.base_point, tangent_vec))


class SymmetricChart(Chart):
    """The chart of a symmetric space, whose volume density and Hessian follow from the Jacobi operator.

    That operator is w ↦ R(w, v)v, for the vector v with given coordinates. For each of its eigenvalues φ², `exp`
    stretches by sin φ / φ, and the Hessian of ½dist² is φ·cot φ. Where geodesics stop being shortest before φ reaches
    π, override `contains` too. The arguments are those of `Chart`.
    """

    @abstractmethod
    def jacobi_spectrum(self, coords: Array) -> tuple[Array, Array]:
        """The eigenvalues of the Jacobi operator. Zeros may be left out.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Eigenvalues of shape (..., k), and their multiplicities, of shape (k,).
        """

    @abstractmethod
    def jacobi_function(self, function: LinearMap, coords: Array) -> LinearMap:
        """Apply a function to the Jacobi operators of N vectors, through their eigenvalues.

        Args:
            function: An elementwise function of arrays of eigenvalues.
            coords: The vectors' coordinates, of shape (N, dim).

        Returns:
            A function that multiplies rows of shape (..., N, dim) by the resulting operators.
        """

    @checked
    def contains(self, coords: Array) -> Array:
        if self.metric.injectivity_radius == math.inf:
            return self.constant(True, coords)
        return (self.jacobi_spectrum(coords)[0] <= math.pi**2).all(axis=-1) & self.constant(True, coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        values, counts = self.jacobi_spectrum(coords)
        roots = np.sqrt(abs(values))
        logs = np.where(values < 0, log_sinhc(roots), np.log(abs(np.sinc(roots / math.pi))))
        return logs @ counts + self.constant(0.0, coords)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        rows, shares = self.weighted_coords(coords, weights)
        hessian, axes = np.zeros((self.dim, self.dim)), np.eye(self.dim)[:, None]
        for run in spans(len(rows), 200_000 // self.dim**2):
            hessian += shares[run] @ self.jacobi_function(stiffness, rows[run])(axes)
        return 0.5 * (hessian + hessian.T)


def stiffness(eigenvalues: Array) -> Array:
    """φ·cot φ, from φ² of either sign. It is kept finite at the first conjugate point."""
    roots = np.sqrt(abs(eigenvalues)) + 1e-100
    within = np.minimum(roots, math.pi - 1e-7)
    return np.where(eigenvalues < 0, roots / np.tanh(roots), within / np.tan(within))
