"""The nearest points on a geodesic submanifold: the image of a subspace of a chart."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.metrics import Chart
from geodesica.metrics.core.logs import inner_product_or_nan, safe_log

_ENTRIES = 2**17  # of the samples that are projected at once
_STEPS = 200
_SIGNS = np.array([1.0, -1.0])


class Feet(NamedTuple):
    """For each of N samples, the nearest point of the submanifold that k axes span."""

    scores: Array
    """(N, k): its coordinates along the axes."""
    squares: Array
    """(N,): its squared distance from the sample."""
    pulls: Array
    """(N, dim): minus the gradient of half that, by the chart's coordinates. In flat space it is the residual."""
    inverses: Array
    """(N, k, k): estimates of the inverse Hessian by the scores, with which a later search starts."""


class Projector:
    """Projects points that lie about `size` from the chart's base point, to within `tol` times that."""

    def __init__(self, chart: Chart, size: float, tol: float) -> None:
        self.chart, self.size = chart, size
        rounding = float(chart.metric.resolution(chart.base_point)) + 2e-16 * size
        self.resolution = max(rounding, 1e-9 * size) if chart.metric.has_numerical_geodesics else rounding
        self._nudge = min(2 * (self.resolution / size) ** 0.25, 0.1)
        self._least = tol * size + 10 * self.resolution / self._nudge

    def noise(self, squares: Array | float) -> Array:
        """The rounding of squared distances."""
        return 10 * self.resolution * (np.sqrt(squares) + self.resolution)

    def __call__(self, points: Array, coords: Array, axes: Array, near: Feet | None = None) -> Feet:
        """For points and their coordinates, and orthonormal axes (k, dim). A search starts from `near`, if given."""
        metric, inverses = self.chart.metric, np.broadcast_to(np.eye(len(axes)), (len(points), len(axes), len(axes)))
        low, high = metric.curvature_bounds
        cut = math.pi / high**0.5 if high > 0 else math.inf
        if low == high != 0 and metric.injectivity_radius >= cut and self.chart.dim == metric.manifold.dim:
            return Feet(*_in_constant_curvature(coords, axes, high), inverses)
        scores, inverses = (coords @ axes.T, inverses) if near is None else (near.scores, near.inverses)
        with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
            parts = [
                self._search(points[rows], axes, scores[rows].copy(), inverses[rows].copy())
                for rows in spans(len(points), max(_ENTRIES // points[0].size, 1))
            ]
        return Feet(*map(np.concatenate, zip(*parts, strict=True)))

    def _search(self, points: Array, axes: Array, scores: Array, inverses: Array) -> Feet:
        """Each sample has its own BFGS search, so that none depends on the others. All take their steps together."""
        squares, pulls = self._measure(points, scores @ axes)
        for factor in (0.5, 0.5, 0.5, 0.0):
            if (off := np.isinf(squares)).any():
                scores[off] *= factor
                squares[off], pulls[off] = self._measure(points[off], scores[off] @ axes)
        rows, limits = np.arange(len(points)), np.full(len(points), self.size)
        for _ in range(_STEPS):
            downhill = pulls[rows] @ axes.T
            steps = (inverses[rows] @ downhill[..., None])[..., 0]
            lengths = np.minimum(full := np.sqrt(np.vecdot(steps, steps)), limits[rows])
            if not (going := lengths > self._least).any():
                break
            rows, downhill, lengths = rows[going], downhill[going], lengths[going]
            steps = steps[going] * (lengths / full[going])[:, None]
            new_squares, new_pulls = self._measure(points[rows], (scores[rows] + steps) @ axes)
            better = new_squares <= squares[rows] + self.noise(squares[rows])
            limits[rows] = np.where(better, np.maximum(limits[rows], 2 * lengths), lengths / 4)
            moved, steps, new_pulls = rows[better], steps[better], new_pulls[better]
            inverses[moved] = _updated(inverses[moved], steps, downhill[better] - new_pulls @ axes.T)
            scores[moved], squares[moved], pulls[moved] = scores[moved] + steps, new_squares[better], new_pulls
        return Feet(scores, squares, pulls, inverses)

    def _measure(self, points: Array, coords: Array) -> tuple[Array, Array]:
        """Squared distances, infinite where the coordinates are those of no point, and pulls.

        The adjoint of exp's derivative is exp's derivative along the geodesic run backwards. So the pull is how the way
        back to the base point ends elsewhere if it is turned towards the sample: two geodesics, whatever the dimension.
        """
        chart, metric = self.chart, self.chart.metric
        if np.vecdot(coords, coords).max() < metric.injectivity_radius**2:
            usable, feet = np.array(True), chart.unchecked.from_coords(coords)
            back = safe_log(metric, chart.base_point, feet)
        else:  # the shortest way back may be another
            usable, (feet, halfway) = chart.usable(chart.unchecked.from_coords(np.stack([coords, coords / 2])))
            usable, back = usable[0] & usable[1], 2 * safe_log(metric, halfway, feet)
        residuals = safe_log(metric, points, feet)
        squares = abs(inner_product_or_nan(metric, residuals, residuals, feet))
        turned = back + np.multiply.outer(self._nudge * _SIGNS, residuals)
        if not np.isfinite(turned).all():
            usable, turned = usable & np.isfinite(turned[0]).reshape(len(feet), -1).all(axis=1), np.nan_to_num(turned)
        ends = metric.unchecked.exp(turned, feet)
        towards, away = chart.unchecked.to_coords(
            ends if metric.injectivity_radius == np.inf else chart.usable(ends)[1]
        )
        return np.where(usable & (squares >= 0), squares, np.inf), (towards - away) / (2 * self._nudge)


def _in_constant_curvature(coords: Array, axes: Array, curvature: float) -> tuple[Array, Array, Array]:
    """The base point, a sample and its foot are a right triangle on a sphere, or in hyperbolic space."""

    def lengths(rows: Array) -> Array:
        return np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-150)[:, None]

    unit, sine = abs(curvature) ** -0.5, np.sin if curvature > 0 else np.sinh
    angles = lengths(coords) / unit
    seen = coords * (sine(angles) / angles / unit)
    along = seen @ axes.T
    across = seen - along @ axes
    a, b = lengths(along), lengths(across)
    if curvature > 0:
        leg, residual = np.arctan2(a, np.cos(angles)), np.arctan2(b, np.hypot(a, np.cos(angles)))
    else:
        leg, residual = np.arcsinh(a / np.hypot(1, b)), np.arcsinh(b)
    return along * (unit * leg / a), (unit * residual[:, 0]) ** 2, across * (unit * residual / b * (sine(leg) / leg))


def _updated(inverses: Array, steps: Array, changes: Array) -> Array:
    """BFGS's rule. Where the cost was not convex, the next step is longer."""
    overlaps = np.vecdot(steps, changes)[:, None, None]
    left = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None] / overlaps
    renewed = left @ inverses @ left.mT + steps[:, :, None] * steps[:, None] / overlaps
    return np.where(overlaps > 0, renewed, 2 * inverses)
