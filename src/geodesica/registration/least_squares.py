"""Weighted least squares on rigid motions: models of noise, and the covariances that they give."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.registration.landmark_errors import ROUNDING
from geodesica._kernels.registration.rigid_fit import recentre
from geodesica._typing import Array
from geodesica.manifolds import SPD, InvalidPointError
from geodesica.manifolds.arrays import as_real, first_false
from geodesica.registration.motions import shift_origins, turned_covariance
from geodesica.registration.result import Registration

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
    return inverse_roots(SPD(size).validate(covariances, name))


def inverse_roots(covariances: Array) -> Array:
    """`whiteners`, for matrices that are known to be positive definite."""
    factors, size = np.linalg.cholesky(covariances), covariances.shape[-1]
    if factors.size <= _FEW_MATRICES * size**2:
        return np.linalg.inv(factors)
    roots = factors.reshape(-1, size, size).transpose(1, 2, 0).copy()
    inverses = np.zeros(roots.shape)
    for row in range(size):  # substitution in all matrices at once, many times faster than `inv`
        inverses[row, row] = 1
        inverses[row] = (inverses[row] - np.einsum("ke,kce->ce", roots[row, :row], inverses[:row])) / roots[row, row]
    return np.ascontiguousarray(inverses.transpose(2, 0, 1)).reshape(factors.shape)


def rounding_variance(source: Array, target: Array) -> float:
    """What rounding alone leaves in the residuals of points (N, 3). Outliers do not change it."""
    sizes = abs(source.T.copy()).max(axis=0) + abs(target.T.copy()).max(axis=0)
    return (8 * ROUNDING * (np.partition(sizes, len(sizes) // 2)[len(sizes) // 2] or sizes.max())) ** 2


def inverse_information(information: Array) -> Array:
    """The inverse of a matrix JᵀJ, whatever the units of length."""
    scales = np.sqrt(information.diagonal())
    values, axes = np.linalg.eigh(information / scales / scales[:, None])
    root = axes / np.sqrt(np.maximum(values, 1e-16)) / scales[:, None]
    return root @ root.T


def excess_over(first: Array, second: Array) -> Array:
    """By how much covariances (..., n, n) exceed others, in the directions in which they do."""
    scales = np.sqrt((first + second).diagonal(axis1=-2, axis2=-1))[..., None]
    root = scales * np.linalg.cholesky((first + second) / scales / scales.mT + 1e-12 * np.eye(first.shape[-1]))
    gaps, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, first - second).mT))
    axes = root @ axes
    return axes * gaps.clip(0)[..., None, :] @ axes.mT


def uncentred(fit: tuple[Array, ...], centre: Array, image: Array, dof: float = math.inf) -> Registration:
    """The result, from what `rigid_steps.refine` gives for the sets less `centre` and `image`."""
    transform, covariance, residuals = fit
    covariance = turned_covariance(recentre(covariance, transform[:3, 3].copy()), transform[:3, :3].T)
    details = {"residuals": residuals, "inliers": np.ones(len(residuals), bool)}
    return Registration.about(centre, shift_origins(transform, -centre, -image), covariance, dof, **details)
