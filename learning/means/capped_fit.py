"""The samples that one Gaussian explains, among coordinates of which up to half may be wrong.

Two fits share the work. A ball needs few samples, and no cluster of outliers can stretch it towards itself. An
ellipsoid, fitted within that ball, sees the outliers that are far only in a direction of little variance.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.special import chdtr, chdtri, fdtri, stdtrit

from geodesica._typing import Array
from geodesica.learning.decomposition.principal_axes import principal_axes
from geodesica.learning.distributions.normal import squared_lengths
from geodesica.metrics.core.means.subsample import spread_evenly

_MOST_ROUNDS, _DIRECTIONS, _CENTRES, _START_ROWS = 50, 32, 32, 1000
_WIDEST = 1.1  # the deviation of a log squared distance that gives the tail of one dimension, a Gaussian's longest
_MIDWAY = 0.4  # standard deviations from the mean to the gap before a cluster of 30%
_BALL_LEVEL = 0.99
DOUBTFUL = 40  # samples. Set by simulation of clean Gaussian sets.


class Fit(ABC):
    """A fit to the chosen rows. In `squares` each is judged as if it had been left out, so that all are comparable."""

    squares: Array

    def __init__(self, coords: Array, weights: Array, chosen: Array) -> None:
        self.weights, self.chosen = weights, chosen
        self.shares = weights * chosen / (weights @ chosen)
        self.count, self.centre = 1 / float(self.shares @ self.shares), self.shares @ coords

    @abstractmethod
    def cap(self, level: float) -> float:
        """The quantile `level` of the square of a new sample."""

    def majority(self) -> Array:
        return nearest_half(self.squares, self.weights)

    def correction(self, dof: float, level: float) -> float:
        """What restores the variance of `dof` directions, if the fit was to keep the share `level` of a Gaussian.

        One that kept less may hold the tight middle of a clean set, the more easily the fewer its samples are.
        """
        kept, doubt = min(float(self.weights @ self.chosen), level), min(DOUBTFUL / max(self.count - dof, 1), 1)
        return consistency(dof, level) ** (1 - doubt) * consistency(dof, kept) ** doubt

    def _rows(self, offsets: Array) -> Array:
        """Those whose outer products add up to the covariance."""
        rows = offsets.compress(self.chosen, axis=0)
        rows *= np.sqrt(self.shares[self.chosen])[:, None]
        return rows


class Ball(Fit):
    """Squared distances from the mean of the chosen rows. Those under `floor`² are rounding."""

    def __init__(self, coords: Array, weights: Array, chosen: Array, floor: float) -> None:
        super().__init__(coords, weights, chosen)
        offsets, self.least = coords - self.centre, max(floor, 1e-150) ** 2
        self.squares = squared_lengths(offsets) / np.maximum(1 - self.shares, 1e-9) ** 2
        logs = np.log(self.squares + self.least)
        self.middle = float(self.shares @ logs)
        self.width = min(math.sqrt(self.shares @ (logs - self.middle) ** 2), _WIDEST)
        self.mean, rows = float(self.shares @ self.squares), self._rows(offsets)
        products = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
        products /= products.trace() or 1.0
        squared = products @ products
        # The share of the variance in each strong mode, and how many such modes give the distances their spread.
        self.strong = np.vdot(squared, squared) / (np.vdot(squared, products) or 1.0) or 1.0
        self.dof = max(squared.trace() / self.strong**2, 1.0)

    def cap(self, level: float) -> float:
        return self.quantile(level, consistency(self.dof, _BALL_LEVEL))

    def limit(self, level: float) -> float:
        """The cap by which samples are flagged."""
        return self.quantile(level, self.correction(self.dof, _BALL_LEVEL))

    def quantile(self, level: float, widening: float) -> float:
        """The larger of two: a log-normal one, which suits real data, and that of a Gaussian's distances.

        The second is a constant plus a χ² for the strong modes, which the error of their variance makes an F.
        """
        if self.count < 2.5:
            return math.inf
        if self.mean <= self.least:
            return 4 * self.least
        spare = self.count - 1
        log_normal = math.exp(min(self.middle + stdtrit(spare, level) * self.width * math.sqrt(1 + 2 / spare), 700))
        excess = widening * fdtri(self.dof, self.dof * spare, level) - 1
        return max(log_normal, self.mean * (1 + self.strong * self.dof * excess))

    def within(self, level: float) -> Array:
        """The rows that a fit at `level` may keep. The ball takes few Gaussian ones beyond those of that fit."""
        return self.chosen | (self.squares <= self.cap(1 - (1 - max(level, _BALL_LEVEL)) / 10))


class Ellipsoid(Fit):
    """Squared Mahalanobis distances under the mean and covariance of the chosen rows.

    Directions with a standard deviation under `floor` count as exact. With `shrink`, the covariance is drawn towards a
    multiple of the identity.
    """

    def __init__(self, coords: Array, weights: Array, chosen: Array, floor: float, shrink: bool) -> None:
        super().__init__(coords, weights, chosen)
        self.shrink, self.ridge, self.rank, intensity = shrink, 0.0, coords.shape[1], 0.0
        self.axes: Array | None = None
        offsets = coords - self.centre
        rows = self._rows(offsets)
        if shrink or not self._factorise(rows, floor):
            intensity = self._diagonalise(rows, floor)
        squares = self.mahalanobis(offsets)
        self.squares = squares / np.maximum(1 - self.shares * (1 + (1 - intensity) * squares), 1e-9)

    def _factorise(self, rows: Array, floor: float) -> bool:
        """The quick way, if no direction is weak."""
        self.root, failed = dpotrf(products := rows.T @ rows)
        if failed:
            return False
        self.whitener = dtrtri(self.root)[0]
        self.log_determinant = 2 * np.log(self.root.diagonal()).sum()
        return bool(1 / np.vdot(self.whitener, self.whitener) > max(1e-8 * products.trace(), (100 * floor) ** 2))

    def _diagonalise(self, rows: Array, floor: float) -> float:
        """Return the intensity of the shrinkage."""
        (deviations, axes), dim = principal_axes(rows), rows.shape[1]
        floor = max(floor, 1e-14 * deviations[0], 1e-150)
        intensity = _shrinkage(deviations**2, dim, self.count) if self.shrink and deviations[0] > floor else 0.0
        self.rank = dim if intensity else max(int((deviations > floor).sum()), 1)
        self.ridge, variances = intensity * (deviations @ deviations) / dim, (1 - intensity) * deviations**2
        self.least, self.axes = max(self.ridge, floor**2), axes if len(axes) < dim else None
        self.root, self.whitener = axes * np.sqrt(variances)[:, None], axes.T / np.sqrt(variances + self.least)
        self.log_determinant = np.log(variances + self.least).sum() + (dim - len(axes)) * np.log(self.least)
        return intensity

    def mahalanobis(self, offsets: Array) -> Array:
        squares = squared_lengths(offsets @ self.whitener)
        if self.axes is not None:
            squares += squared_lengths(offsets - offsets @ self.axes.T @ self.axes) / self.least
        return squares

    def cap(self, level: float) -> float:
        return consistency(self.rank, level) * self.quantile(level) if not self.shrink else self._shrunk_cap(level)

    def quantile(self, level: float) -> float:
        """Of a new Gaussian sample, had no tail been cut. For many samples it is that of χ²."""
        spare = max(self.count - self.rank - 1, 1)
        return float(self.rank * self.count / spare * fdtri(self.rank, spare, level))

    def _shrunk_cap(self, level: float) -> float:
        """No distribution is known after shrinkage, but the cube root of a sum of squares is nearly normal."""
        roots = np.cbrt(self.squares)
        centre = self.shares @ roots
        width = max((self.shares @ (roots - centre) ** 2) ** 0.5, centre * (2 / 9 / self.rank) ** 0.5)
        spare = max(self.count - 1, 2)
        return float(centre + stdtrit(spare, level) * width * (1 + 2 / spare) ** 0.5) ** 3

    def covariance(self, level: float) -> Array:
        return consistency(self.rank, level) * (self.root.T @ self.root + self.ridge * np.eye(len(self.centre)))

    def misfit(self) -> float:
        """The Kolmogorov distance from χ² of the chosen rows' distances, scaled to have its mean."""
        squares, weights = self.squares[self.chosen], self.weights[self.chosen]
        order, scale = squares.argsort(), self.rank / max(np.average(squares, weights=weights), 1e-300)
        observed = (weights[order].cumsum() - 0.5 * weights[order]) / weights.sum()
        return float(abs(chdtr(self.rank, scale * squares[order]) - observed).max())


def consistency(dof: float, level: float) -> float:
    """What undoes the loss of variance when a normal distribution is cut at the quantile `level`."""
    return float(level / chdtr(dof + 2, chdtri(dof, 1 - level)))


def _shrinkage(variances: Array, dim: int, count: float) -> float:
    """The oracle-approximating intensity of Chen et al., as in scikit-learn's `OAS`, from the spectrum alone."""
    shares = variances / variances.sum()
    purity = shares @ shares
    return float(min((purity + 1) / max((count + 1) * (purity - 1 / dim), 1e-300), 1))


def nearest_half(scores: Array, weights: Array) -> Array:
    """The rows with the lowest scores that hold more than half the weight."""
    order = scores.argsort()
    last = np.searchsorted(weights[order].cumsum(), 0.5 * weights.sum() * (1 + 1e-9))
    return scores <= scores[order[last]]


SomeFit = TypeVar("SomeFit", bound=Fit)


def settle(fit_to: Callable[[Array], SomeFit], starts: list[Array], level: float, allowed: Array) -> list[SomeFit]:
    """From each start, fit the allowed rows within the cap until they repeat. They keep more than half the weight.

    A start that meets the path of an earlier one ends there.
    """
    fits: list[SomeFit] = []
    seen: dict[bytes, int] = {}
    for start, chosen in enumerate(starts):
        for turn in range(_MOST_ROUNDS):
            if seen.setdefault(chosen.tobytes(), start) != start:
                break
            fit = fit_to(chosen)
            chosen = (fit.squares <= fit.cap(level)) & allowed
            if fit.weights @ chosen <= 0.5 * fit.weights.sum():
                chosen = fit.majority()
            if seen.get(chosen.tobytes()) == start or turn == _MOST_ROUNDS - 1:
                fits.append(fit)
                break
    return fits


def robust_ball(coords: Array, weights: Array, floor: float) -> Ball:
    """The smaller of the balls that grow from the tightest half, and from the larger side of the principal axis."""
    side = _along_principal_axis(coords - weights @ coords, weights)
    starts = [_tightest_ball(coords, weights), _larger_side(side, weights)]
    fits = settle(partial(Ball, coords, weights, floor=floor), starts, _BALL_LEVEL, np.ones(len(coords), bool))
    return min(fits, key=lambda fit: weights @ fit.chosen)


def robust_ellipsoid(coords: Array, weights: Array, floor: float, shrink: bool, level: float, ball: Ball) -> Ellipsoid:
    """Settle from several halves of the rows, and keep the tightest fit among those that look Gaussian.

    Tightness alone, as in the minimum covariance determinant, would prefer a dense cluster of outliers. With few rows,
    some half is always flat by chance, so the only start is the ball.
    """
    allowed = ball.within(level)
    fit_to, dim = partial(Ellipsoid, coords, weights, floor=floor, shrink=shrink), coords.shape[1]
    if is_few(weights, dim):
        return settle(fit_to, [ball.chosen], level, allowed)[0]
    if len(some := spread_evenly(len(coords), max(_START_ROWS, 10 * dim))) < len(coords) / 2 and not np.ptp(weights):
        few, shares = coords[some], np.full(len(some), 1 / len(some))
        start = robust_ellipsoid(few, shares, floor, shrink, level, robust_ball(few, shares, floor))
        return settle(fit_to, [start.mahalanobis(coords - start.centre) <= start.cap(level)], level, allowed)[0]
    halves = [ball.majority(), *_halves(coords, weights)]
    for _ in range(2):
        halves = [fit_to(half).majority() for half in halves]
    fits = settle(fit_to, halves, level, allowed)
    if len(fits) == 1:
        return fits[0]
    misfits = np.array([fit.misfit() for fit in fits])
    plausible = [fit for fit, misfit in zip(fits, misfits, strict=True) if misfit <= misfits.min() + fit.count**-0.5]
    return min(plausible, key=lambda fit: fit.log_determinant)


def is_few(weights: Array, dim: int) -> bool:
    """Whether half of these samples are too few for a covariance."""
    return bool(1 / (weights @ weights) < 5 * dim + 5 - 1e-6)


def _halves(coords: Array, weights: Array) -> list[Array]:
    """The tightest balls with each axis rescaled, before and after whitening, and the larger side of a split."""
    offsets = coords - weights @ coords
    deviations, axes = principal_axes(offsets * np.sqrt(weights)[:, None])
    varying = deviations > 1e-13 * deviations[0]
    if not varying.any():
        return []
    white, halves, middle = offsets @ (axes[varying].T / deviations[varying]), [], len(coords) // 2
    for rows in (offsets, white):
        rows = rows - np.partition(rows, middle, axis=0)[middle]
        widths = np.partition(abs(rows), middle, axis=0)[middle]
        halves.append(_tightest_ball(rows / np.where(widths > 0, widths, np.inf), weights))
    return [*halves, _larger_side(_along_split(white, weights), weights)]


def _along_principal_axis(offsets: Array, weights: Array) -> Array:
    """The rows along the direction of the largest mean absolute deviation."""
    side = offsets @ offsets[squared_lengths(offsets).argmax()]
    for _ in range(6):
        side = offsets @ ((weights * np.sign(side)) @ offsets)
    return side


def _along_split(white: Array, weights: Array) -> Array:
    """Whitened rows along the direction that best parts two clusters.

    The lesser one shows first as a bounded skewness, which has fewer false peaks than the 2-means that follow.
    """
    directions, weighted = white[:: len(white) // _DIRECTIONS + 1], white * weights[:, None]
    for turn in range(16):
        sides = directions / (np.sqrt(squared_lengths(directions))[:, None] + 1e-300) @ white.T
        directions = (np.tanh(np.maximum(sides, 0)) ** 2 if turn < 10 else sides > _MIDWAY) @ weighted
    return sides[(abs(sides) @ weights).argmax()]


def _larger_side(side: Array, weights: Array) -> Array:
    """Half the weight, from the end of a centred coordinate that holds more."""
    return nearest_half(side if weights @ np.sign(side) < 0 else -side, weights)


def _tightest_ball(rows: Array, weights: Array) -> Array:
    """Half the weight, within the smallest radius of some row and then of its own mean."""
    count, ends = len(rows), weights.cumsum()
    centres, lengths = rows[:: count // _CENTRES + 1], squared_lengths(rows)
    squares = lengths - 2 * centres @ rows.T
    # Rows that repeat by their weight have a plain median, which needs no sorting.
    repeated = squares[:, ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])]
    radii = np.partition(repeated, count // 2)[:, count // 2] + squared_lengths(centres)
    chosen = nearest_half(squares[radii.argmin()], weights)
    for _ in range(2):
        chosen = nearest_half(squared_lengths(rows - (weights * chosen) @ rows / (weights @ chosen)), weights)
    return chosen
