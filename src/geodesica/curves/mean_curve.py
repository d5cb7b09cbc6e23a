"""The mean of a family of curves, and the covariance along it."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from geodesica._typing import Array
from geodesica.curves.alignment import align_families
from geodesica.curves.ends import Levelled, level_ends
from geodesica.curves.matching import NODES, match_family, tangents_of
from geodesica.curves.polylines import Polylines, between, even_indices
from geodesica.manifolds.arrays import positive_integer

_RELATIVE_FLOOR = 1e-4  # of the variance, for planar families and for two curves
_LENGTH_FLOOR = 1e-5  # of the length, as a standard deviation, for curves that coincide
_SPACING_ROUNDS = 24


class MeanCurve(BaseEstimator):
    """The mean of 3D curves, such as streamlines or sulcal lines, and their covariance along it.

    The curves may differ in length, sampling and direction. Matching each curve to the mean by dynamic programming
    alternates with averaging the matches. Ends match ends, and in between a curve is matched about where it crosses the
    mean's normal plane.

    Args:
        n_points: The number of points on the mean curve.
        align: First move each curve rigidly onto the others. For subjects with several curves, use `align_subjects`.

    Attributes:
        mean_: (n_points, 3), evenly spaced, running the way of the first curve. It is the average of `matched_`, except
            near an end where the curves stop far apart on a bend. There they count where they cross the mean.
        matched_: (n_curves, n_points, 3), the corresponding points on each curve, after any alignment.
        covariances_: (n_points, 3, 3), positive definite, along the x, y and z axes and in squared units of length.
            Across the curve they are the sample covariances of the matches. Sliding along it cannot be seen, so that
            direction gets the mean of the two variances across.
        spread_: (n_points,), the RMS distance of the matches across the curve, with the divisor n_curves − 1.
        tangents_: (n_points, 3), the unit vectors along the curve.
        flipped_: (n_curves,), true for the curves that run against the mean.
        transforms_: (n_curves, 4, 4), from each given curve to its aligned copy. Without `align` they are identities.
        n_iter_: The number of rounds of matching.
        converged_: Whether the mean's moves became negligible, or stopped shrinking, before the last round.

    Examples:
        Two parallel lines are sampled differently, and run opposite ways.

        >>> import numpy as np
        >>> from geodesica.curves import MeanCurve
        >>> curves = [np.linspace([0, 1, 5], [10, 1, 5], 7), np.linspace([10, 3, 5], [0, 3, 5], 20)]
        >>> fit = MeanCurve(n_points=3).fit(curves)
        >>> fit.mean_[1].round(2), fit.flipped_
        (array([5., 2., 5.]), array([False,  True]))

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """

    def __init__(self, n_points: int = 50, *, align: bool = False) -> None:
        self.n_points = n_points
        self.align = align

    def fit(self, curves: Iterable[ArrayLike], y: object = None) -> Self:
        """Find the mean curve and the covariances along it.

        Args:
            curves: An array of shape (n, 3) for each curve, with its own n ≥ 2.
            y: Ignored, as in scikit-learn.

        Returns:
            This estimator, fitted.
        """
        n_points, lines = positive_integer(self.n_points, "n_points", 2), Polylines.check(curves)
        self.transforms_ = np.tile(np.eye(4), (len(lines), 1, 1))
        if self.align:
            self.transforms_ = align_families([lines], [np.arange(len(lines))], len(lines))
            lines = lines.moved(self.transforms_)
        origin = lines.vertices[0]  # far from it, sums of points would lose digits
        matching = match_family(Polylines(lines.vertices - origin, lines.counts))
        levelled = level_ends(matching)
        indices = _evenly_spaced(levelled, n_points)
        matched, points = matching.lines.at(between(matching.places, indices)), levelled.at(indices)
        mean = points.mean(axis=0)
        tangents = between(tangents_of(levelled.at(np.arange(NODES)).mean(axis=0)).T, indices).T
        self.tangents_ = tangents / np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-300)
        self.covariances_, self.spread_ = _covariances(points - mean, self.tangents_, lines.lengths.mean())
        self.mean_, self.matched_ = mean + origin, matched + origin
        self.flipped_, self.n_iter_, self.converged_ = matching.flipped, matching.rounds, matching.converged
        return self


def _evenly_spaced(levelled: Levelled, n_points: int) -> Array:
    """Fractional indices of nodes, between which the mean has chords of equal length."""
    steps, best = np.arange(n_points), np.linspace(0, NODES - 1, n_points)
    indices, least = best, np.inf
    for done in range(_SPACING_ROUNDS):
        mean = levelled.at(indices).mean(axis=0)
        chords = np.linalg.norm(np.diff(mean, axis=0), axis=1)
        if np.ptp(chords) < least:
            best, least = indices, np.ptp(chords)
        if least <= 1e-3 * chords.mean():
            break
        # Where the mean is rough, whole moves would overshoot.
        indices = between(indices, steps + (even_indices(mean) - steps) / (1 + done / 4))
    return best


def _covariances(displacements: Array, tangents: Array, length: float) -> tuple[Array, Array]:
    """The tensors, and the spread across the curve."""
    along = tangents[:, :, None] * tangents[:, None, :]
    across = displacements.swapaxes(0, 1) @ (np.eye(3) - along)
    tensors = across.mT @ across / max(len(displacements) - 1, 1)
    variances = np.trace(tensors, axis1=1, axis2=2) / 2
    floors = _RELATIVE_FLOOR * np.maximum(variances, variances.mean()) + (_LENGTH_FLOOR * length) ** 2
    tensors += variances[:, None, None] * along + floors[:, None, None] * np.eye(3)
    return (tensors + tensors.mT) / 2, np.sqrt(2 * variances)
