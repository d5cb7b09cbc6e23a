"""Checking covariances without ground truth, from independent registrations of the same motions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from geodesica._typing import Array
from geodesica.learning.inference.chi_squared import ChiSquaredTest, chi_squared_test
from geodesica.manifolds import SE3
from geodesica.registration.least_squares import inverse_information, whiteners
from geodesica.registration.motions import advance, shift_origins
from geodesica.registration.result import Registration, chance_of_more

_SE3 = SE3()


class Comparison(NamedTuple):
    """What `compare_registrations` returns."""

    squared_mahalanobis: float
    """μ² of the gap, against both covariances."""
    pvalue: float
    """The chance of a larger one, if both measure the same motion and their covariances are right."""


class Bias(NamedTuple):
    """A motion of the source that the second method always adds: second = first ∘ bias."""

    registration: Registration
    """The bias, with its covariance."""
    squared_mahalanobis: float
    """μ² of the bias, against that covariance."""
    pvalue: float
    """The chance of so large an estimate if there were no bias."""

    def remove(self, second: Registration) -> Registration:
        """A result of the second method without the bias, and with the uncertainty of the correction."""
        return second.compose(self.registration.inverse())


def compare_registrations(first: Registration, second: Registration) -> Comparison:
    """Test whether two independent registrations measure the same motion, within their covariances."""
    return _against_identity(_gaps([first], [second])[0])


def validate_registrations(first: Sequence[Registration], second: Sequence[Registration]) -> ChiSquaredTest:
    """Test the μ² of independent pairs against χ²₆.

    Where a covariance was estimated, μ² is first replaced by the value of χ²₆ that has the same p-value.
    """
    squares = []
    for gap in _gaps(first, second):
        square, pvalue = _against_identity(gap)
        squares.append(square if gap.dof == math.inf else chdtri(6, max(pvalue, 1e-300)))
    return chi_squared_test(squares, 6)


def estimate_bias(first: Sequence[Registration], second: Sequence[Registration]) -> Bias:
    """The mean of first⁻¹ ∘ second over independent pairs, weighted by their precisions.

    If the pairs scatter more than their covariances predict, the covariance of the bias grows to match.
    """
    gaps = _gaps(first, second)
    centre = np.mean([gap._centred()[0] for gap in gaps], axis=0)  # noqa: SLF001
    motions = shift_origins(np.array([gap.transform for gap in gaps]), centre, centre)
    whitening = whiteners([gap.covariance_about(centre) for gap in gaps], 6, "the covariances")
    rows = whitening.reshape(-1, 6)
    covariance, mean = inverse_information(rows.T @ rows), motions[0]
    for _ in range(50):
        white = whitening @ _SE3.group_log(_SE3.inverse(mean) @ motions)[..., None]
        gradient: Array = white.ravel() @ rows
        mean = advance(mean, covariance @ gradient)
        if gradient @ covariance @ gradient < 1e-12:
            break
    scatter, dof = float(np.vdot(white, white)), 6.0 * (len(gaps) - 1)
    if scatter > dof > 0:
        covariance = covariance * scatter / dof
    else:
        dof = sum(gap.dof for gap in gaps)
    bias = Registration.about(centre, shift_origins(mean, -centre, -centre), covariance, dof)
    return Bias(bias, *_against_identity(bias))


def _gaps(first: Sequence[Registration], second: Sequence[Registration]) -> list[Registration]:
    if len(first) != len(second) or not len(first):
        raise ValueError(f"first and second must pair up, but hold {len(first)} and {len(second)} registrations.")
    if not all(isinstance(item, Registration) for item in (*first, *second)):
        raise ValueError("Expected registrations. Wrap a matrix as Registration(transform, covariance).")
    return [one.inverse().compose(other) for one, other in zip(first, second, strict=True)]


def _against_identity(gap: Registration) -> Comparison:
    square = gap.squared_mahalanobis(_SE3.identity)
    return Comparison(float(square), float(chance_of_more(square, gap.dof)))
