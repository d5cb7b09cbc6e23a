"""Weighted least squares on rigid motions, for noise that leaves no closed form.

Both sets are centred first. A step is a turn about the origin and a shift, along the axes of the target.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels import rotations
from geodesica._kernels.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds import SE3, SPD, InvalidPointError
from geodesica.manifolds.arrays import as_real, first_false
from geodesica.registration.result import Registration

_MAX_STEPS = 200
# Row k is the derivative, by coordinate k of a point, of the 3×6 Jacobian of its motion.
_LEVERS = np.concatenate([np.cross(np.eye(3)[:, None], np.eye(3)), np.zeros((3, 3, 3))], axis=-1).reshape(3, 18)
_SHIFTS = np.eye(3, 6, 3)


def deviations(noise: ArrayLike) -> Array:
    values = as_real(noise, "noise")
    if not (valid := (values > 0) & (values < np.inf)).all():
        index = first_false(valid)
        raise InvalidPointError(
            "noise", index[:1], f"is {values[index]}, but must be positive and finite. Give None to estimate it."
        )
    return values


def whiteners(covariances: Array, name: str = "noise") -> Array:
    """Matrices that turn errors of these covariances into standard normal ones."""
    return np.linalg.inv(np.linalg.cholesky(SPD(covariances.shape[-1]).validate(covariances, name)))


def move(transforms: Array, points: Array) -> Array:
    """Points (N, 3) under each of the transforms (..., 4, 4), which may hold NaN."""
    return points @ transforms[..., :3, :3].mT + transforms[..., None, :3, 3]


def motion_jacobians(points: Array) -> Array:
    """How a step moves points (N, 3): (N, 3, 6)."""
    return (points @ _LEVERS).reshape(-1, 3, 6) + _SHIFTS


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
            trial = rotations.move(length * step, SE3.identity, rotations.SCREW) @ transform
            residuals, jacobians = linearise(trial)
            if np.vdot(residuals, residuals) < cost:
                transform = trial
                break
        else:
            break  # only rounding is left
    return transform, covariance


def uncentred(centred: Array, covariance: Array, centre: Array, image: Array, **details: Any) -> Registration:
    """The result, from the transform between sets less `centre` and `image`, and the covariance of a step."""
    back, transform = SE3().adjoint(SE3().inverse(centred)), centred.copy()
    transform[:3, 3] += image - centred[:3, :3] @ centre
    return Registration.about(centre, transform, symmetric_part(back @ covariance @ back.T), **details)
