"""The noise of one measurement, from residuals that the fit has partly absorbed."""

import math

import numpy as np
from scipy.special import chdtrc, chdtri

from geodesica._typing import Array
from geodesica.manifolds import SO3
from geodesica.registration.graph.freedom import Freedom
from geodesica.registration.graph.measurements import Measurements

BEYOND_DOUBT = 100  # as μ²
_LOOPS_FOR_SCALE, _LOOPS_FOR_CENTRE, _LOOPS_FOR_AXES, _LOOPS_FOR_SHAPE = 4, 4, 6, 15
_THINNEST = 1e-2  # share of the isotropic deviation that any direction keeps
_LEAST_RATIO = 1e-5  # of translation noise to that of rotation over a typical pair; beyond it, rounding spoils the fit
_MOST_SLACK = 100
_EVEN_SPREAD = {6: 1.21, 3: 1.83}  # of log χ² with these degrees of freedom, between its quantiles 0.16 and 0.84
_REACH, _USUAL_CAP = 3.5, {6: 30, 3: 23}  # standard deviations of log μ²; and about the μ² at which a pair fails


class StatedNoise:
    """Covariances from the caller. They weigh the pairs, but are multiplied by `scale` to judge them.

    That is `slack` times the scale which the residuals show. μ² follows F with `dof`, as in `CommonNoise`.
    """

    def __init__(self, whiteners: Array) -> None:
        self.whiteners, self.scale, self.slack, self.dof = whiteners, 1.0, 1.0, math.inf
        self.may_grow = True

    def learn(self, scatter: Array, redundancy: Array) -> float:
        dof, before = float(redundancy.trace()), self.scale
        self.scale, self.slack, self.dof = 1.0, 1.0, math.inf
        if round(dof / len(scatter)) >= _LOOPS_FOR_SCALE:
            seen = float(scatter.trace()) / dof
            if self.may_grow and seen > chdtri(dof, 1e-3) / dof:
                self.scale, self.dof = seen, dof
            else:  # the benefit of a cautious covariance has a limit: files often hold placeholders such as 1 m
                self.scale = min(1.0, max(_MOST_SLACK * seen, 1e-6))
                self.slack = min(max(self.scale / max(seen, 1e-8), 1.0), _MOST_SLACK)
        return abs(math.log(self.scale / before))


class CommonNoise:
    """One unknown covariance for all pairs, by restricted maximum likelihood.

    Schwarz's criterion picks its form: a turn and a shift, each isotropic, about the origin or about a fitted centre;
    a variance for each axis; or any matrix.
    """

    scale = slack = 1.0

    def __init__(
        self, residuals: Array, count: int, freedom: Freedom, floors: tuple[float, float], length: float, pivot: Array
    ) -> None:
        """From some `residuals` of `count` pairs. The other arguments are as in `Measurements`."""
        self._count, self._freedom, self._floors, self._length, self._pivot = count, freedom, floors, length, pivot
        self.n_parameters, self.dof = 2, math.inf
        self.whitener = self._isotropic(residuals.T / math.sqrt(len(residuals)), np.zeros(3))

    @property
    def whiteners(self) -> Array:
        return np.broadcast_to(self.whitener, (self._count, *self.whitener.shape))

    def learn(self, scatter: Array, redundancy: Array) -> float:
        """Take the sum of the whitened residuals' squares, and what it should be. Returns the relative change."""
        freedom, dim, floors = self._freedom, self._freedom.dim, self._freedom.each(self._floors)
        loops = round(redundancy.trace() / dim)
        if loops == 0:
            return 0.0
        excess = _power(redundancy, -0.5, 1e-6) @ _power(scatter, 0.5, 0)
        root = np.linalg.solve(self.whitener, excess)
        # Each form has a whitener, a number of parameters, and the degrees of freedom of its μ²'s F distribution.
        # In the plane, the tail of that distribution is set by the one angle that each loop shows.
        plain, centred, by_axis = (
            (4 * loops - 2, 3 * (loops - 1), 2 * loops) if dim == 6 else (1.5 * loops, 1.5 * (loops - 1), 1.25 * loops)
        )
        forms = [(self._isotropic(root, -self._pivot), 2, plain)]
        if self._pivot.any():
            forms.append((self._isotropic(root, np.zeros(3)), 3, plain))
        if loops >= _LOOPS_FOR_CENTRE:
            whole = np.zeros((6, dim))
            whole[freedom.axes] = root
            centre = np.linalg.lstsq(SO3().hat(whole[:3].T).reshape(-1, 3), -whole[3:].T.ravel(), rcond=1e-6)[0]
            forms.append((self._isotropic(root, centre, loops / (loops - 1)), 2 + freedom.shifts, centred))
            base = forms[-1][0]
        if loops >= _LOOPS_FOR_AXES:
            axial = forms[0][0]
            sizes = np.hypot(np.linalg.norm(axial @ root, axis=1), np.linalg.norm(axial * floors, axis=1))
            forms.append((axial / np.maximum(sizes, _THINNEST)[:, None], dim, by_axis))
        if loops >= _LOOPS_FOR_SHAPE:
            shape = (base @ root) @ (base @ root).T + (base * floors) @ (base * floors).T
            forms.append((_power(shape, -0.5, _THINNEST**2) @ base, dim * (dim + 1) // 2, loops - dim + 1))

        def criterion(form: tuple[Array, int, float]) -> float:
            deviance = np.sum((form[0] @ root) ** 2) - 2 * np.linalg.slogdet(form[0])[1]
            charged = (form[1] + 2) / 2 if form[1] == self.n_parameters else form[1]  # or two forms could alternate
            return loops * deviance + charged * math.log(dim * loops + 20)

        whitener, self.n_parameters, self.dof = min(forms, key=criterion)
        change = np.linalg.svd(np.linalg.solve(self.whitener.T, whitener.T), compute_uv=False)
        self.whitener = whitener
        return 2 * float(abs(np.log(change)).max())

    def _isotropic(self, root: Array, centre: Array, inflation: float = 1.0) -> Array:
        freedom, about = self._freedom, self._freedom.twists_about(centre)
        squares = freedom.sums(np.sum((about @ root) ** 2, axis=1))
        turn = max(math.sqrt(squares[0] / freedom.turns), self._floors[0])
        shift = max(
            math.sqrt(squares[1] * inflation / freedom.shifts), self._floors[1], _LEAST_RATIO * turn * self._length
        )
        return about / freedom.each([turn, shift])[:, None]


def leniency(squares: Array, used: Array, data: Measurements) -> float:
    """What the pairs' μ² must be divided by before they are judged: 1, unless the pairs differ much in noise.

    The logarithms of those in use then spread more widely than χ²'s. Or some only just fail, and μ² goes with the
    image, which far fewer pairs can show. The limit moves out along the spread until no more pairs join.
    """
    checked = squares > 1e-4  # the rest lie on no loop
    count, loops = np.count_nonzero(used & checked), np.count_nonzero(used) - data.n_nodes + 1
    if loops < 1 or not count:
        return 1.0
    wide = is_uneven(squares[used & checked], int(loops), data.freedom.dim)
    doubtful = (squares[checked & ~used] < BEYOND_DOUBT).any()
    if not (wide or (doubtful and _goes_with_the_image(squares[checked], data.pairs[checked]))):
        return 1.0
    return allowance(squares[checked], int(count), data.freedom.dim)


def is_uneven(squares: Array, loops: float, dim: int) -> bool:
    """Whether log μ² spreads more widely than log χ², beyond a tenth more and about three standard errors."""
    low, high = np.log(np.sort(squares)[[int(0.16 * len(squares)), int(0.84 * len(squares))]])
    return bool(high - low >= _EVEN_SPREAD[dim] * (1.1 + 3 / math.sqrt(loops)))


def allowance(squares: Array, count: int, dim: int) -> float:
    """By how much the limit moves out along the spread of μ², starting from the lowest `count`."""
    logs = np.sort(np.log(squares))
    while True:
        low, middle, high = logs[[int(0.16 * count), count // 2, int(0.84 * count)]]
        limit = middle + _REACH * max(middle - low, high - middle)
        if (within := int(np.searchsorted(logs, limit))) <= count:
            return max(math.exp(limit) / _USUAL_CAP[dim], 1.0)
        count = within


def _goes_with_the_image(squares: Array, pairs: Array) -> bool:
    """Kruskal and Wallis's test at 5%, with each pair in the groups of both its ends.

    It needs most of all possible pairs. In a sparser graph, the μ² of neighbours go together under any noise.
    """
    count, ends = len(squares), np.unique(pairs.ravel(), return_inverse=True)[1]
    ranks, degrees = squares.argsort().argsort() - (count - 1) / 2, np.bincount(ends)
    seen = np.sum(np.bincount(ends, ranks.repeat(2)) ** 2 / degrees)
    expected, dof = (count + 1) / 12 * np.sum(count - degrees), len(degrees) - 1
    return bool(expected and degrees.mean() > dof / 2 and chdtrc(dof, dof * seen / expected) < 0.05)


def _power(matrix: Array, exponent: float, least: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, least) ** exponent @ vectors.T
