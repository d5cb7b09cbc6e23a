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
    """The result of `compare_registrations`."""

    squared_mahalanobis: float
    """The squared Mahalanobis distance μ² between the two transforms, under the sum of their covariances."""
    pvalue: float
    """The probability of a larger μ², if both measure the same motion and their covariances are right."""


class Bias(NamedTuple):
    """The result of `estimate_bias`: a motion of the source that the second method always adds."""

    registration: Registration
    """The bias, with its covariance: `second.transform` is about `first.transform @ registration.transform`."""
    squared_mahalanobis: float
    """The squared Mahalanobis distance μ² of the bias from the identity."""
    pvalue: float
    """The probability of so large an estimate if there were no bias."""

    def remove(self, second: Registration) -> Registration:
        """Correct a result of the second method for the bias.

        Args:
            second: A registration by the second method.

        Returns:
            The corrected registration, whose covariance includes that of the bias.
        """
        return second.compose(self.registration.inverse())


def compare_registrations(first: Registration, second: Registration) -> Comparison:
    """Test whether two independent registrations measure the same motion, within their covariances.

    Args:
        first: A registration from a source to a target.
        second: Another in the same direction, whose errors are independent of the first's.

    Returns:
        The squared Mahalanobis distance between them, and its p-value.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import Registration, compare_registrations
        >>> covariance = np.diag([0.01] * 3 + [0.5] * 3) ** 2
        >>> shifted = Registration(SE3().group_exp([0, 0, 0, 3, 0, 0]), covariance)
        >>> round(compare_registrations(Registration(np.eye(4), covariance), shifted).pvalue, 2)
        0.01

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
    """
    return _against_identity(_gaps([first], [second])[0])


def validate_registrations(first: Sequence[Registration], second: Sequence[Registration]) -> ChiSquaredTest:
    """Check predicted covariances without ground truth, from motions that were each registered twice.

    If the covariances are right, the squared Mahalanobis distances μ² within the pairs follow χ² with 6 degrees of
    freedom. Where a covariance was estimated, μ² is first replaced by the value of χ² that has the same p-value.

    Args:
        first: A registration of each motion.
        second: An independent registration of each, in the same order and direction.

    Returns:
        The χ² test of those distances. A `mean` far above 6 shows a bias, or covariances that are too small.

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
    """
    squares = []
    for gap in _gaps(first, second):
        square, pvalue = _against_identity(gap)
        squares.append(square if gap.dof == math.inf else chdtri(6, max(pvalue, 1e-300)))
    return chi_squared_test(squares, 6)


def estimate_bias(first: Sequence[Registration], second: Sequence[Registration]) -> Bias:
    """Estimate the systematic difference between two registration methods.

    It is the mean of first⁻¹ ∘ second over the pairs, weighted by their inverse covariances. If the pairs scatter more
    than their covariances predict, the covariance of the bias grows to match.

    Args:
        first: A registration of each motion by one method.
        second: An independent registration of each by the other, in the same order and direction.

    Returns:
        The bias, for which second = first ∘ bias, with its covariance and a test against the identity.

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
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
