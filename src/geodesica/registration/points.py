"""Rigid registration of paired landmarks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.rigid_fit import fit_rigid
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_finite
from geodesica.registration.result import Registration


def register_points(source: ArrayLike, target: ArrayLike, noise: float | None = None) -> Registration:
    """The rigid transform that takes landmarks (N, 3) to their partners."""
    x, y = as_finite(source, "source", (3,)), as_finite(target, "target", (3,))
    transform, centre = fit_rigid(x, y), x.mean(axis=0)
    if np.isnan(transform).any():
        raise ValueError("The transform is not unique: the landmarks lie on a line. Add one away from it.")
    residuals, jacobians = y - SE3().act(transform, x), SE3().act_jacobians(np.eye(4), x - centre)[0].reshape(-1, 6)
    dof = 3 * len(x) - 6 if noise is None else math.inf
    variance = (residuals**2).sum() / dof if noise is None else noise**2
    covariance = variance * np.linalg.inv(jacobians.T @ jacobians)
    return Registration.about(centre, transform, covariance, dof, residuals=residuals, inliers=np.ones(len(x), bool))
