"""What a least-squares fit to a series is worth if its errors are autocorrelated, also where the series is short."""

import numpy as np

from geodesica._typing import Array

_CORRELATIONS = np.append(0, np.linspace(0.01, 0.99, 50))
_PRIOR = np.append(50, np.ones(50))  # independence is as likely as all other values together


def with_autocorrelation(covariance: Array, errors: Array, jacobians: Array) -> Array:
    """The mean squared error of a fit, over the posterior of one AR(1) coefficient that all coordinates share.

    Args:
        covariance: (p, p), that of the fit if the errors are independent.
        errors: (N, m), its whitened residuals in order.
        jacobians: (N, m, p), their derivatives.
    """
    (count, width, size), rho = jacobians.shape, _CORRELATIONS[:, None, None]
    if np.vdot(errors, errors) < 1:  # whitened by the floor of the noise, so only rounding is left
        return covariance
    rows = np.concatenate([jacobians, errors[..., None]], axis=2).reshape(-1, size + 1)
    same, lagged, ends = rows.T @ rows, rows[width:].T @ rows[:-width], np.vstack([rows[:width], rows[-width:]])
    # The normal equations of generalised least squares, after the Prais–Winsten transform.
    normal = (1 + rho**2) * same - rho * (lagged + lagged.T) - rho**2 * (ends.T @ ends)
    units = np.sqrt(same.diagonal()[:size] * same.diagonal()[:size, None])
    information = normal[:, :size, :size] / units + 1e-15 * np.eye(size)
    inverses = np.linalg.inv(information) / units
    steps = inverses @ normal[:, :size, size:]
    dof = count * width - size
    squares = np.maximum(normal[:, size, size] - (normal[:, size:, :size] @ steps).ravel(), 1e-12)
    # The likelihood is the restricted one, since the fit absorbs most of a slow error.
    deviances = dof * np.log(squares) + np.linalg.slogdet(information)[1] - width * np.log1p(-(_CORRELATIONS**2))
    weights = _PRIOR * np.exp((deviances.min() - deviances) / 2)
    spreads = inverses * (squares / dof)[:, None, None] + steps @ steps.mT
    spreads[0] = covariance
    mean = np.average(spreads, axis=0, weights=weights)
    return (mean + mean.T) / 2
