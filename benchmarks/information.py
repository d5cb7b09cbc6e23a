"""Fisher–Rao geometry from a log density alone, beside the formulas that geomstats holds for each family."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from geomstats.information_geometry.beta import BetaDistributions
from geomstats.information_geometry.normal import NormalDistributions
from geomstats.information_geometry.poisson import PoissonDistributions
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from scipy.integrate import solve_ivp
from scipy.special import betaln, gammaln, polygamma
from timing import duration, seconds, table

from geodesica.manifolds import OpenSubset
from geodesica.metrics import FisherRao


def _normal(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    return -0.5 * ((x - p[..., 0]) / p[..., 1]) ** 2 - np.log(p[..., 1] * np.sqrt(2 * np.pi))


def _poisson(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    return x * np.log(p[..., 0]) - p[..., 0] - gammaln(x + 1)


def _beta(x: np.ndarray, p: np.ndarray) -> np.ndarray:
    return (p[..., 0] - 1) * np.log(x) + (p[..., 1] - 1) * np.log1p(-x) - betaln(p[..., 0], p[..., 1])


def _beta_matrix(p: np.ndarray) -> np.ndarray:
    return np.diag(polygamma(1, p)) - polygamma(1, p.sum())


def _beta_acceleration(p: np.ndarray, v: np.ndarray) -> np.ndarray:
    return -0.5 * np.linalg.solve(_beta_matrix(p), polygamma(2, p) * v**2 - polygamma(2, p.sum()) * v.sum() ** 2)


def _arrival(acceleration: Callable, base: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The reference: the exact geodesic equation, integrated to rounding."""

    def rate(_: float, state: np.ndarray) -> np.ndarray:
        point, velocity = np.split(state, 2)
        return np.concatenate([velocity, acceleration(point, velocity)])

    return solve_ivp(rate, (0, 1), np.concatenate([base, vector]), "DOP853", rtol=1e-13, atol=1e-13).y[: len(base), -1]


def _cells(function: Callable[[], np.ndarray], expected: np.ndarray) -> list[str]:
    """The time and the relative error. A slow call is made only once."""
    start = time.perf_counter()
    result = function()
    elapsed = time.perf_counter() - start
    error = abs(result - expected).max() / abs(expected).max()
    if elapsed < 0.2:
        elapsed = seconds(function)
    return [duration(elapsed), f"{error:.0e}" if error else "0"]


def _rows(name: str, count: int, ours: FisherRao, space, base: np.ndarray, matrix: np.ndarray, acceleration: Callable):
    """The laws come in pairs on opposite sides of the base point, which is therefore their mean."""
    coords = np.random.default_rng(0).normal(scale=0.5, size=(count // 2, len(base)))
    coords = np.concatenate([coords, -coords])
    vectors = coords @ np.linalg.inv(np.linalg.cholesky(matrix))
    points = np.array([_arrival(acceleration, base, vector) for vector in vectors])
    theirs = space.metric
    cases = {
        "`exp`": (partial(ours.exp, vectors, base), partial(theirs.exp, vectors, base), points),
        "`log`": (partial(ours.log, points, base), partial(theirs.log, points, base), vectors),
        "`dist`": (
            partial(ours.dist, points, base),
            partial(theirs.dist, points, base),
            np.linalg.norm(coords, axis=1),
        ),
        "mean": (partial(ours.mean, points), lambda: GeomstatsMean(space).fit(points).estimate_, base),
    }
    for operation, (own, peer, expected) in cases.items():
        yield [f"{count} {name} distributions, {operation}", *_cells(own, expected), *_cells(peer, expected)]


def table_of_laws() -> str:
    half_plane, positive = OpenSubset(2, lambda p: p[..., 1] > 0), partial(OpenSubset, contains=lambda p: p.min(-1) > 0)
    rows = [
        *_rows(
            "normal",
            50,
            FisherRao(half_plane, _normal, (-np.inf, np.inf)),
            NormalDistributions(1),
            np.array([0.5, 1.0]),
            np.diag([1.0, 2.0]),
            lambda p, v: np.array([2 * v[0] * v[1], v[1] ** 2 - v[0] ** 2 / 2]) / p[1],
        ),
        *_rows(
            "Poisson",
            50,
            FisherRao(positive(1), _poisson, (0, np.inf), discrete=True),
            PoissonDistributions(),
            np.array([4.0]),
            np.array([[0.25]]),
            lambda p, v: v**2 / (2 * p),
        ),
        *_rows(
            "beta",
            10,
            FisherRao(positive(2), _beta, (0, 1)),
            BetaDistributions(),
            np.array([2.0, 5.0]),
            _beta_matrix(np.array([2.0, 5.0])),
            _beta_acceleration,
        ),
    ]
    return table(["operation", "time", "error", "geomstats", "its error"], rows)
