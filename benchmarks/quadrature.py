"""The quadrature of `FisherRao` beside SciPy's, on Fisher matrices that have closed forms. Run it as a script.

SciPy is given the exact scores, where `FisherRao` takes differences. "Centred" also gives it each distribution's centre
and width, in a variable that sends finite ends to infinity, as `FisherRao` has to find them.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from timeit import repeat
from typing import NamedTuple

import numpy as np
from scipy import integrate
from scipy.special import betaln, digamma, expit, gammaln, polygamma
from timing import duration, table

from geodesica.manifolds import OpenSubset
from geodesica.metrics import FisherRao

LINE, RAY, UNIT = (-np.inf, np.inf), (0, np.inf), (0, 1)
ACCURACY = 1e-7
trigamma = partial(polygamma, 1)


class Family(NamedTuple):
    support: tuple[float, float]
    log_density: Callable
    scores: Callable
    information: Callable
    bulk: Callable | None
    """The centre and width of x, log x or logit x. None for a discrete family."""
    cases: list[list[float]]


PLACES = [[0, 1], [0.3, 2], [50, 1], [1e4, 1e-3], [1e4, 1e3], [-3e-9, 1e-12]]
NORMAL = Family(
    LINE,
    lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi)),
    lambda x, m, s: [(x - m) / s**2, ((x - m) ** 2 / s**2 - 1) / s],
    lambda m, s: np.diag([1, 2]) / s**2,
    lambda m, s: (m, s),
    PLACES,
)
CONTINUOUS = [
    NORMAL,
    Family(  # Cauchy
        LINE,
        lambda x, m, s: np.log(s / np.pi / (s**2 + (x - m) ** 2)),
        lambda x, m, s: [2 * (x - m) / (s**2 + (x - m) ** 2), 1 / s - 2 * s / (s**2 + (x - m) ** 2)],
        lambda m, s: np.eye(2) / (2 * s**2),
        lambda m, s: (m, s),
        PLACES,
    ),
    Family(  # gamma
        RAY,
        lambda x, k, s: (k - 1) * np.log(x) - x / s - k * np.log(s) - gammaln(k),
        lambda x, k, s: [np.log(x / s) - digamma(k), (x / s - k) / s],
        lambda k, s: np.array([[trigamma(k), 1 / s], [1 / s, k / s**2]]),
        lambda k, s: (np.log(k * s), trigamma(k) ** 0.5),
        [[3, 2], [0.5, 1], [0.5, 1e-9], [0.01, 1e9], [1e4, 1], [30, 100]],
    ),
    Family(  # beta
        UNIT,
        lambda x, a, b: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - betaln(a, b),
        lambda x, a, b: [np.log(x) - digamma(a) + digamma(a + b), np.log1p(-x) - digamma(b) + digamma(a + b)],
        lambda a, b: np.diag(trigamma([a, b])) - trigamma(a + b),
        lambda a, b: (np.log(a / b), (trigamma(a) + trigamma(b)) ** 0.5),
        [[2, 5], [0.5, 0.5], [0.1, 0.1], [1e4, 3], [1e3, 0.3], [1e5, 1e5]],
    ),
]
DISCRETE = [
    Family(  # Poisson
        RAY,
        lambda k, r: k * np.log(r) - r - gammaln(k + 1),
        lambda k, r: [k / r - 1],
        lambda r: np.array([[1 / r]]),
        None,
        [[0.01], [4], [300], [1e5], [1e7]],
    ),
    Family(  # geometric, by its mean
        RAY,
        lambda k, m: -k * np.log1p(1 / m) - np.log1p(m),
        lambda k, m: [(k - m) / (m * (1 + m))],
        lambda m: np.array([[1 / (m * (1 + m))]]),
        None,
        [[1], [100], [1e9]],
    ),
]


def integrand(family: Family, centred: bool, x: np.ndarray, entry: np.ndarray, *params: np.ndarray) -> np.ndarray:
    """Entry 0, 1 or 2 of the upper triangle of the matrix. Overflow in the tails counts as zero."""
    slope = 1.0
    if centred:
        centre, slope = family.bulk(*params)
        x = centre + slope * x
        if family.support == RAY:
            x, slope = np.exp(x), slope * np.exp(x)
        elif family.support == UNIT:
            x, slope = expit(x), slope * expit(x) * expit(-x)
    scores = family.scores(x, *params)
    products = np.where(entry < 2, scores[0], scores[-1]) * np.where(entry < 1, scores[0], scores[-1])
    return np.nan_to_num(np.exp(family.log_density(x, *params)) * slope * products, posinf=0, neginf=0)


def by_scipy(name: str, centred: bool, family: Family, params: np.ndarray) -> np.ndarray:
    """All distributions in one call, with each entry in units of its true size, so that one tolerance suits all."""
    lengths = np.sqrt([family.information(*row).diagonal() for row in params])
    units = lengths[:, [0, 0, -1]] * lengths[:, [0, -1, -1]]
    arguments, (low, high) = (np.arange(3), *params.T[..., None]), LINE if centred else family.support

    def function(x: np.ndarray, unit: np.ndarray = units, *given: np.ndarray) -> np.ndarray:
        return integrand(family, centred, x, *(given or arguments)) / unit

    if name == "quad_vec":
        return units * integrate.quad_vec(function, low, high, 1e-9, 1e-9, norm="max", limit=200)[0]
    if name == "cubature":
        limits = {"rtol": 1e-9, "atol": 1e-9, "max_subdivisions": 200}
        return units * integrate.cubature(lambda x: function(x[:, None]), [low], [high], **limits).estimate
    if name == "tanhsinh":
        return units * integrate.tanhsinh(function, low, high, args=(units, *arguments), atol=1e-9, rtol=1e-9).integral
    return units * integrate.nsum(function, low, high, args=(units, *arguments)).sum


def by_ours(family: Family, params: np.ndarray) -> np.ndarray:
    space = OpenSubset(params.shape[1], lambda p: (p[..., int(family.support == LINE) :] > 0).all(axis=-1))
    metric = FisherRao(
        space, lambda x, p: family.log_density(x, *np.moveaxis(p, -1, 0)), family.support, not family.bulk
    )
    return metric.metric_matrix(params)[:, [0, 0, -1], [0, -1, -1]]


def error(method: Callable, family: Family, case: list[float]) -> float:
    """Relative to the diagonal."""
    exact = family.information(*case)
    scales = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    places = [0, 0, -1], [0, -1, -1]
    return float(
        np.nan_to_num(abs(method(family, np.array([case], float)) - exact[places]) / scales[places], nan=1).max()
    )


def beside_scipy() -> str:
    spread = np.exp(0.5 * np.random.default_rng(0).normal(size=(100, 2)))
    methods = [("`FisherRao`", by_ours, CONTINUOUS, spread)]
    for centred in (False, True):
        for name in ("quad_vec", "tanhsinh", "cubature"):
            methods.append((f"`{name}`" + ", centred" * centred, partial(by_scipy, name, centred), CONTINUOUS, spread))
    methods.append(("`FisherRao`, discrete", by_ours, DISCRETE, 4 * spread[:, :1]))
    methods.append(("`nsum`", partial(by_scipy, "nsum", False), DISCRETE, 4 * spread[:, :1]))
    rows = []
    with warnings.catch_warnings(action="ignore"):
        for name, method, families, batch in methods:
            errors = np.array([error(method, family, case) for family in families for case in family.cases])
            calls = (partial(method, families[0], some) for some in (batch[:1], batch))
            taken = [min(repeat(call, number=1, repeat=5, timer=time.process_time)) for call in calls]
            right = f"{np.sum(errors < ACCURACY)} of {len(errors)}"
            rows.append([name, right, f"{errors.max():.0e}", *map(duration, taken)])
    return table(["method", "within 1e-7", "worst error", "one matrix", "100 matrices"], rows)


if __name__ == "__main__":
    print(beside_scipy())
