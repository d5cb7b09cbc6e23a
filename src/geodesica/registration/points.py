"""Rigid registration of paired landmarks."""

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.registration.landmark_errors import landmark_errors
from geodesica._kernels.registration.rigid_fit import NO_WEIGHTS, fit_moments, fit_rigid, recentre
from geodesica._kernels.registration.rigid_steps import refine
from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array, Seed
from geodesica.manifolds import SO3
from geodesica.manifolds.arrays import as_finite, as_real
from geodesica.registration.consensus import (
    Split,
    draw_triples,
    likeliest_subset,
    searched,
    settle,
    widened,
    with_second_pose,
)
from geodesica.registration.least_squares import deviations, rounding_variance, uncentred, whiteners
from geodesica.registration.motions import moved
from geodesica.registration.result import Registration

_PRODUCTS = np.triu_indices(4)


def register_points(
    source: ArrayLike, target: ArrayLike, noise: ArrayLike | None = None, robust: bool = False, random_state: Seed = 0
) -> Registration:
    """Rigid registration of paired landmarks by least squares (Kabsch/Umeyama, or Procrustes without scaling).

    If the noise is estimated, the covariance is σ²(JᵀJ)⁻¹, moved towards the sandwich estimate as far as the residuals
    show that the noise differs between landmarks or directions.

    Args:
        source: (N, 3), with at least three points that are not on one line.
        target: (N, 3), the corresponding points, row for row and in the same unit.
        noise: The noise of the residuals, to which the errors of both sets add, along the target's axes. It is a
            standard deviation per coordinate: a number, one per landmark (N,), one per axis (3,), or both (N, 3). Or it
            is a covariance, (3, 3) or (N, 3, 3). For three landmarks, (3,) is one per landmark and (3, 3) a covariance.
            None estimates it from the residuals.
        robust: Leave out the outliers, which must be fewer than half of the pairs. If nearly as many pairs agree on
            another pose, that is the result's `alternative`.
        random_state: The seed or generator for the first guesses of a robust fit.

    Returns:
        The transform from source to target, which is never a reflection, with its covariance and the residuals (N, 3).

    Raises:
        ValueError: If the transform is not unique, as for landmarks on one line.

    Examples:
        >>> import numpy as np
        >>> from geodesica.registration import register_points
        >>> rng = np.random.default_rng(0)
        >>> source = rng.normal(scale=50, size=(20, 3))
        >>> target = source + [10, 20, -5] + rng.normal(scale=0.1, size=(20, 3))
        >>> target[7] += 30  # a misplaced landmark
        >>> result = register_points(source, target, robust=True)
        >>> result.transform[:3, 3].round(), np.flatnonzero(~result.inliers)
        (array([10., 20., -5.]), array([7]))

    References:
        Umeyama (1991). Least-squares estimation of transformation parameters between two point patterns. IEEE
        Transactions on Pattern Analysis and Machine Intelligence 13(4).

        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
    """
    x, y = as_real(source, "source", (3,)), as_real(target, "target", (3,))
    if x.ndim != 2 or x.shape != y.shape:
        raise ValueError(
            f"source and target must both have shape (N, 3), row for row, but have {x.shape} and {y.shape}. "
            "For points that are not paired, use icp or match."
        )
    if len(x) < 3:
        raise ValueError(f"The transform is not unique with {len(x)} landmarks. Give at least 3, not on one line.")
    model = None if noise is None else _noise_model(noise, len(x))
    if robust:
        return _fit_majority(as_finite(x, "source", (3,)), as_finite(y, "target", (3,)), model, random_state)
    return _fit(x, y, model)


def _noise_model(noise: ArrayLike, count: int) -> Array:
    """Standard deviations, () or (N,), or whiteners, (3, 3) or (N, 3, 3)."""
    values = as_real(noise, "noise")
    if values.shape in ((), (count,)):
        return deviations(values)
    if values.shape in ((3, 3), (count, 3, 3)):
        return whiteners(values, 3)
    if values.shape in ((3,), (count, 3)):
        return SO3.identity / deviations(values)[..., None]
    raise ValueError(
        f"noise has shape {values.shape}. Give standard deviations of shape (), ({count},), (3,) or ({count}, 3), "
        f"or covariances of shape (3, 3) or ({count}, 3, 3)."
    )


def _fit(x: Array, y: Array, noise: Array | None) -> Registration:
    if noise is not None and noise.ndim > 1:
        return _fit_anisotropic(x, y, noise)
    variance, weights = math.nan, NO_WEIGHTS
    if noise is not None:
        variance = float(noise.min() if noise.ndim else noise) ** 2
        weights = frozen(variance / noise**2) if noise.ndim else NO_WEIGHTS
    fit, source, target = _closed_form(x, y, weights)
    residuals, covariance, centre = np.empty(x.shape), np.empty((6, 6)), fit[16:19]
    dof = landmark_errors(source, target, fit, variance, residuals.reshape(-1), covariance.reshape(-1))
    transform, inliers = fit[:16].reshape(4, 4), np.ones(len(x), bool)
    return Registration(transform, recentre(covariance, -centre), dof, residuals, inliers, centre, covariance)


def _closed_form(x: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """What `fit_moments` gives, and the flat sets that it took."""
    source, target = frozen(x).reshape(-1), frozen(y).reshape(-1)
    fit = fit_moments(source, target, weights)
    if math.isnan(fit[0]):
        _refuse(x, y)
    return fit, source, target


def _refuse(x: Array, y: Array) -> NoReturn:
    for name, points in ("source", as_finite(x, "source", (3,))), ("target", as_finite(y, "target", (3,))):
        if np.isnan(fit_rigid(points, points)).any():
            raise ValueError(
                f"The transform is not unique: the landmarks of {name} lie on one line, about which they can turn "
                "freely. Add a landmark away from it."
            )
    raise ValueError(
        "The transform is not unique: several rotations fit equally well. Check that the rows correspond, that one "
        "set is not the mirror image of the other, and that three landmarks have noise of a comparable size."
    )


def _fit_anisotropic(x: Array, y: Array, whitening: Array) -> Registration:
    fit = _closed_form(x, y, NO_WEIGHTS)[0]
    start, centre, image = fit[:16].reshape(4, 4), fit[16:19], fit[19:22]
    start[:3, 3] = 0
    return uncentred(refine(x - centre, y - image, None, whitening, start), centre, image)


def _fit_majority(x: Array, y: Array, noise: Array | None, random_state: Seed) -> Registration:
    generator = np.random.default_rng(random_state)
    if noise is not None and noise.ndim in (0, 2):
        noise = np.broadcast_to(noise, (len(x), *noise.shape))
    isotropic = noise is not None and noise.ndim == 1
    rows = searched(len(x), generator)
    if np.isnan(fit_rigid(x[rows], y[rows])).any():  # only a few landmarks, if any, lie off a line
        rows = np.union1d(rows, np.argsort(_fit(x, y, np.ones(())).target_error(x))[-3:])  # those of most leverage
    source, target = x[rows], y[rows]
    floor = rounding_variance(source, target)
    weights = noise[rows] ** -2.0 if noise is not None and isotropic else np.ones(len(rows))

    def squares(transforms: Array) -> Array:
        residuals = target - moved(transforms, source)
        return (weights * (np.einsum("bni,bni->bn", residuals, residuals) + floor))[..., None]

    def refit(masks: Array, _: Array) -> Array:
        return squares(fit_rigid(source, target, masks * weights))

    def fit(inliers: Array) -> tuple[Registration, Array]:
        result = _fit(x[inliers], y[inliers], None if noise is None else noise[inliers])
        residuals = y - moved(result.transform, x)
        return replace(result, residuals=residuals, inliers=inliers), _misfits(result, x, residuals, noise, floor)

    triples = draw_triples(len(rows), generator)
    inliers = np.zeros(len(x), bool)
    inliers[rows], doubt = likeliest_subset(squares(fit_rigid(source[triples], target[triples])), refit, 3, isotropic)
    result = settle(Split(inliers, doubt), fit, 3, 3)
    result = with_second_pose(result, lambda rest: _fit_majority(x[rest], y[rest], None, generator))
    return result if noise is not None else _with_correlation(result, x)


def _with_correlation(result: Registration, x: Array) -> Registration:
    """Errors that neighbours share move the fit most, and also show in the smooth part of the residuals.

    So the variance is taken from their quadratic trend, where that exceeds the overall one by a standard error.
    """
    inliers = np.asarray(result.inliers)
    arms, residuals = x[inliers] - result.centre, np.asarray(result.residuals)[inliers]
    arms = np.column_stack([np.ones(len(arms)), arms / np.linalg.norm(arms) * math.sqrt(len(arms))])
    terms = arms[:, _PRODUCTS[0]] * arms[:, _PRODUCTS[1]]
    solution, _, rank, _ = np.linalg.lstsq(terms, residuals, rcond=1e-6)
    few, many = 3.0 * rank - 6, residuals.size - 6
    smooth, total = np.sum((terms @ solution) ** 2) / few, np.sum(residuals**2) / many
    if few == many or not smooth > total * (1 + math.sqrt(2 / few - 2 / many)):
        return result
    return replace(widened(result, smooth / total), dof=min(result.dof, few))


def _misfits(result: Registration, x: Array, residuals: Array, noise: Array | None, floor: float) -> Array:
    """Each residual's χ², against the noise and the error of the fit at that place."""
    if noise is not None and noise.ndim == 3:
        white, spread = noise @ residuals[..., None], noise @ result.target_covariance(x) @ noise.mT
        return (white * np.linalg.solve(spread + np.eye(3), white)).sum(axis=(1, 2))
    own = np.asarray(result.residuals)
    variance = np.vdot(own, own) / (own.size - 6) if noise is None else noise**2
    return np.einsum("ni,ni->n", residuals, residuals) / (variance + floor + result.target_error(x) ** 2 / 3)
