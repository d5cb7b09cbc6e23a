"""The samples that one Gaussian explains, among coordinates of which up to half may be wrong."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chdtr, chdtri, fdtri, stdtrit

from geodesica._typing import Array
from geodesica.learning.decomposition.principal_axes import principal_axes
from geodesica.learning.distributions.normal import squared_lengths

_MOST_ROUNDS, _DIRECTIONS = 50, 32


class CappedFit:
    """The mean and covariance of the chosen rows, and which rows lie within the cap on their Mahalanobis distance.

    Each chosen row is judged as if it had been left out, so that all are held to one law. Directions with a standard
    deviation under `floor` count as exact. With `shrink`, the covariance is drawn towards a multiple of the identity.
    """

    def __init__(self, coords: Array, weights: Array, chosen: Array, floor: float, shrink: bool) -> None:
        self.weights, self.chosen, self.shrink = weights, chosen, shrink
        shares = np.where(chosen, weights, 0.0) / weights[chosen].sum()
        self.count, dim = 1 / float(shares @ shares), coords.shape[1]
        offsets = coords - shares @ coords
        rows = offsets.compress(chosen, axis=0)
        rows *= np.sqrt(shares[chosen])[:, None]
        deviations, self.axes = principal_axes(rows)
        floor = max(floor, 1e-14 * deviations[0], 1e-150)
        intensity = _shrinkage(deviations**2, dim, self.count) if shrink and deviations[0] > floor else 0.0
        self.rank = dim if intensity else max(int((deviations > floor).sum()), 1)
        self.ridge, self.variances = intensity * (deviations @ deviations) / dim, (1 - intensity) * deviations**2
        along, least = offsets @ self.axes.T, max(self.ridge, floor**2)
        squares = along**2 @ (1 / (self.variances + least))
        if len(self.axes) < dim:
            squares += squared_lengths(offsets - along @ self.axes) / least
        self.log_determinant = np.log(self.variances + least).sum() + (dim - len(self.axes)) * np.log(least)
        self.squares = squares / np.maximum(1 - shares - (1 - intensity) * shares * squares, 1e-9)

    def majority(self) -> Array:
        return nearest_half(self.squares, self.weights)

    def cap(self, level: float) -> float:
        """The quantile `level` of the squared distance of a new sample. For many samples it is that of χ²."""
        spare = max(self.count - self.rank - 1, 1)
        if not self.shrink:
            return self.consistency(level) * self.rank * self.count / spare * fdtri(self.rank, spare, level)
        # No law is known after shrinkage, but the cube root of a sum of squares is nearly normal.
        roots, weights = np.cbrt(self.squares[self.chosen]), self.weights[self.chosen]
        centre = np.average(roots, weights=weights)
        width = max(np.average((roots - centre) ** 2, weights=weights) ** 0.5, centre * (2 / 9 / self.rank) ** 0.5)
        spare = max(self.count - 1, 2)
        return float(centre + stdtrit(spare, level) * width * (1 + 2 / spare) ** 0.5) ** 3

    def consistency(self, level: float) -> float:
        """What undoes the loss of variance when a normal law is cut at the quantile `level`."""
        return level / chdtr(self.rank + 2, chdtri(self.rank, 1 - level))

    def covariance(self, level: float) -> Array:
        target = self.ridge * np.eye(self.axes.shape[1])
        return self.consistency(level) * ((self.axes.T * self.variances) @ self.axes + target)

    def misfit(self) -> float:
        """The Kolmogorov distance from χ² of the chosen rows' distances, scaled to have its mean."""
        squares, weights = self.squares[self.chosen], self.weights[self.chosen]
        order, scale = squares.argsort(), self.rank / max(np.average(squares, weights=weights), 1e-300)
        observed = (weights[order].cumsum() - 0.5 * weights[order]) / weights.sum()
        return float(abs(chdtr(self.rank, scale * squares[order]) - observed).max())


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


def settle(coords: Array, weights: Array, chosen: Array, floor: float, shrink: bool, level: float) -> CappedFit:
    """Fit the rows within the cap, again and again until they repeat. They never fall below half the weight."""
    seen = set()
    for _ in range(_MOST_ROUNDS):
        fit = CappedFit(coords, weights, chosen, floor, shrink)
        seen.add(chosen.tobytes())
        chosen = fit.squares <= fit.cap(level)
        if weights[chosen].sum() <= 0.5 * weights.sum():
            chosen = fit.majority()
        if chosen.tobytes() in seen:
            break
    return fit


def robust_fit(coords: Array, weights: Array, floor: float, shrink: bool, level: float) -> CappedFit:
    """Settle from several halves of the rows, and keep the tightest fit among those that look Gaussian.

    Tightness alone, as in the minimum covariance determinant, would prefer a dense cluster of outliers.
    """
    halves = {half.tobytes(): half for half in _halves(coords, weights, shrink)}
    for _ in range(3):  # starts that meet go on as one
        tighter = (CappedFit(coords, weights, half, floor, shrink).majority() for half in halves.values())
        halves = {half.tobytes(): half for half in tighter}
    fits = [settle(coords, weights, half, floor, shrink, level) for half in halves.values()]
    misfits = np.array([fit.misfit() for fit in fits])
    plausible = [fit for fit, misfit in zip(fits, misfits, strict=True) if misfit <= misfits.min() + fit.count**-0.5]
    return min(plausible, key=lambda fit: fit.log_determinant)


def _halves(coords: Array, weights: Array, shrink: bool) -> list[Array]:
    """The tightest ball; then, given enough rows, those with each axis rescaled, and the larger side of a split."""
    halves = [_tightest_ball(coords, weights)]
    if shrink:
        return halves
    offsets = coords - weights @ coords
    white, deviations, _ = np.linalg.svd(offsets * np.sqrt(weights)[:, None], False)
    white = (white / np.sqrt(weights)[:, None])[:, deviations > 1e-13 * deviations[0]]
    if not white.size:
        return halves
    for rows in (coords, white):
        widths = np.median(abs(rows - np.median(rows, axis=0)), axis=0)
        halves.append(_tightest_ball(rows / np.where(widths > 0, widths, np.inf), weights))
    # After whitening, two clusters show as the direction with the largest mean absolute deviation.
    sides = white @ white[:: len(white) // _DIRECTIONS + 1].T
    for _ in range(20):
        sides = white @ (white.T @ (weights[:, None] * np.sign(sides)))
    side = sides[:, (weights @ abs(sides)).argmax()]
    halves.append(nearest_half(side if weights @ np.sign(side) < 0 else -side, weights))
    return halves


def _tightest_ball(rows: Array, weights: Array) -> Array:
    """Half the weight, within the smallest radius of some row and then of its own mean."""
    ends, centres = weights.cumsum(), rows[:: len(rows) // 128 + 1]
    # Rows that repeat by their weight have a plain median, which needs no sorting.
    repeated = rows[ends.searchsorted((np.arange(len(rows)) + 0.5) / len(rows) * ends[-1])]
    radii = np.partition(cdist(centres, repeated, "sqeuclidean"), len(rows) // 2)[:, len(rows) // 2]
    chosen = nearest_half(squared_lengths(rows - centres[radii.argmin()]), weights)
    for _ in range(3):
        chosen = nearest_half(squared_lengths(rows - (weights * chosen) @ rows / (weights @ chosen)), weights)
    return chosen
