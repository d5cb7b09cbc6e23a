"""Weighted least squares on rigid motions, for noise that leaves no closed form.

Both sets are centred first. A step is a turn about the origin and a shift, along the axes of the target.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds import SE3, SPD, InvalidPointError
from geodesica.manifolds.arrays import as_real, first_false
from geodesica.registration.motions import advance, shift_origins
from geodesica.registration.result import Registration

_MAX_STEPS = 200
_FEW_MATRICES = 40


def deviations(noise: ArrayLike) -> Array:
    values = as_real(noise, "noise")
    if not (valid := (values > 0) & (values < np.inf)).all():
        index = first_false(valid)
        raise InvalidPointError(
            "noise", index[:1], f"is {values[index]}, but must be positive and finite. Give None to estimate it."
        )
    return values


def whiteners(covariances: ArrayLike, size: int, name: str = "noise") -> Array:
    """Matrices (..., size, size) that turn errors of these covariances into standard normal ones."""
    factors = np.linalg.cholesky(SPD(size).validate(covariances, name))
    if factors.size <= _FEW_MATRICES * size**2:
        return np.linalg.inv(factors)
    roots = factors.reshape(-1, size, size).transpose(1, 2, 0).copy()
    inverses = np.zeros(roots.shape)
    for row in range(size):  # substitution in all matrices at once, many times faster than `inv`
        inverses[row, row] = 1
        inverses[row] = (inverses[row] - np.einsum("ke,kce->ce", roots[row, :row], inverses[:row])) / roots[row, row]
    return np.ascontiguousarray(inverses.transpose(2, 0, 1)).reshape(factors.shape)


def inverse_information(jacobians: Array) -> Array:
    """(JᵀJ)⁻¹, whatever the units of length."""
    rows = jacobians.reshape(-1, 6)
    information = rows.T @ rows
    scales = np.sqrt(information.diagonal())
    values, axes = np.linalg.eigh(information / scales / scales[:, None])
    root = axes / np.sqrt(np.maximum(values, 1e-16)) / scales[:, None]
    return root @ root.T


def refine(transform: Array, linearise: Callable[[Array], tuple[Array, Array]]) -> tuple[Array, Array]:
    """Gauss and Newton's minimum and its covariance. `linearise` gives whitened residuals (N, k) and Jacobians."""
    residuals, jacobians = linearise(transform)
    for _ in range(_MAX_STEPS):
        covariance, gradient = inverse_information(jacobians), residuals.ravel() @ jacobians.reshape(-1, 6)
        step, cost = covariance @ gradient, np.vdot(residuals, residuals)
        if step @ gradient <= 1e-14 * cost:
            break
        for length in 0.25 ** np.arange(8):
            trial = advance(SE3.identity, length * step) @ transform
            residuals, jacobians = linearise(trial)
            if np.vdot(residuals, residuals) < cost:
                transform = trial
                break
        else:
            break  # only rounding is left
    return transform, covariance


def uncentred(centred: Array, covariance: Array, centre: Array, image: Array, **details: Any) -> Registration:
    """The result, from the transform between sets less `centre` and `image`, and the covariance of a step."""
    back, transform = SE3().adjoint(SE3().inverse(centred)), shift_origins(centred, -centre, -image)
    return Registration.about(centre, transform, symmetric_part(back @ covariance @ back.T), **details)
