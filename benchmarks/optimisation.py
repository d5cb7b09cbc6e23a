"""`minimize` beside Pymanopt, on the same functions."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from timeit import timeit
from typing import Any, NamedTuple

import numpy as np
import pymanopt
from pymanopt import manifolds, optimizers
from scipy import sparse
from threadpoolctl import threadpool_limits
from timing import duration, table, times

from geodesica.manifolds import SO3, SPD, Grassmann, Sphere, Stiefel
from geodesica.metrics import AffineInvariant, BiInvariant, Canonical, PrincipalAngles, RiemannianMetric, Round
from geodesica.optimize import minimize

ACCURACY = 1e-6  # the distance from the minimum
PEERS = {"CG": optimizers.ConjugateGradient, "TR": optimizers.TrustRegions}


class Problem(NamedTuple):
    name: str
    metric: RiemannianMetric
    theirs: Any
    start: np.ndarray
    cost: Callable[..., Any]
    gradient: Callable[..., Any]
    hessian: Callable[..., Any]


def eigenvector(n: int, is_sparse: bool = False) -> Problem:
    rng = np.random.default_rng(n)
    if is_sparse:
        A = sparse.coo_array((rng.normal(size=3 * n), rng.integers(n, size=(2, 3 * n))), (n, n))
        A = (A + A.T).tocsr()
    else:
        A = rng.normal(size=(n, n))
        A = A + A.T
    name, start = (
        f"Lowest eigenvector, {'sparse' if is_sparse else 'dense'}, {n:,}",
        Sphere(n - 1).random_point(1, 0)[0],
    )
    functions = lambda x: x @ (A @ x), lambda x: 2 * (A @ x), lambda x, v: 2 * (A @ v)
    return Problem(name, Round(Sphere(n - 1)), manifolds.Sphere(n), start, *functions)


def eigenspace(n: int, p: int, is_ordered: bool) -> Problem:
    """The leading eigenvectors of a covariance: their span or, by Brockett's cost, each of them."""
    data = np.random.default_rng(n).normal(size=(n, 2 * n)) * np.arange(1, n + 1)[:, None] ** -0.5
    A, weights = -data @ data.T / n, np.arange(1.0, p + 1) if is_ordered else np.ones(p)
    metric = Canonical(Stiefel(n, p)) if is_ordered else PrincipalAngles(Grassmann(n, p))
    theirs = (manifolds.Stiefel if is_ordered else manifolds.Grassmann)(n, p)
    functions = (
        lambda X: np.vdot(X * weights, A @ X),
        lambda X: 2 * weights * (A @ X),
        lambda X, V: 2 * weights * (A @ V),
    )
    name = f"Leading eigenvectors, {metric.manifold!r}"
    return Problem(name, metric, theirs, metric.manifold.random_point(1, 0)[0], *functions)


def one_rotation() -> Problem:
    rng = np.random.default_rng(0)
    X, (truth, start) = rng.normal(size=(3, 50)) * [[3], [1], [0.5]], SO3().random_point(2, 1)
    Y = truth @ X + 0.1 * rng.normal(size=X.shape)
    functions = lambda R: ((R @ X - Y) ** 2).sum(), lambda R: 2 * (R @ X - Y) @ X.T, lambda R, V: 2 * V @ X @ X.T
    return Problem("One rotation, 50 pairs", BiInvariant(SO3()), manifolds.SpecialOrthogonalGroup(3), start, *functions)


def many_rotations(count: int) -> Problem:
    """From noisy relative rotations, four for each, and a prior on the first."""
    rng, group = np.random.default_rng(count), SO3()
    truth, i = group.random_point(count, 0), np.arange(4 * count) % count
    j = (i + rng.integers(1, count, len(i))) % count
    blocks = truth[i] @ group.group_exp(0.1 * rng.normal(size=(len(i), 3))) @ truth[j].mT
    rows, columns = np.broadcast_arrays(3 * i[:, None, None] + np.c_[:3], 3 * j[:, None, None] + np.r_[:3])
    A = sparse.coo_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (3 * count, 3 * count))
    A, prior = -(A + A.T).tocsr(), -4 * truth * (np.arange(count) == 0)[:, None, None]

    def product(R: np.ndarray) -> np.ndarray:
        return (A @ R.reshape(-1, 3)).reshape(R.shape)

    functions = lambda R: np.vdot(R, 0.5 * product(R) + prior), lambda R: product(R) + prior, lambda R, V: product(V)
    start = truth @ group.group_exp(0.5 * rng.normal(size=(count, 3)))
    theirs = manifolds.SpecialOrthogonalGroup(3, k=count)
    return Problem(f"{count:,} rotations, synchronised", BiInvariant(group), theirs, start, *functions)


def _spd(name: str, n: int, *functions: Callable[..., Any]) -> Problem:
    return Problem(name, AffineInvariant(SPD(n)), manifolds.SymmetricPositiveDefinite(n), np.eye(n), *functions)


def riccati(n: int) -> Problem:
    """tr(A·X) + tr(B·X⁻¹), which is least where X·A·X = B."""
    A, B = SPD(n).random_point(2, n)

    def gradient(X: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(X)
        return A - inverse @ B @ inverse

    def hessian(X: np.ndarray, V: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(X)
        half = inverse @ V @ inverse @ B @ inverse
        return half + half.T

    return _spd(
        f"Riccati equation, SPD({n})", n, lambda X: np.vdot(A, X) + np.vdot(B, np.linalg.inv(X)), gradient, hessian
    )


def student(n: int) -> Problem:
    """The precision matrix of Student's law with 3 degrees of freedom, from 5n samples."""
    rng = np.random.default_rng(n)
    Y = rng.normal(size=(5 * n, n)) @ SPD(n).random_point(1, 1)[0] / np.sqrt(rng.chisquare(3, (5 * n, 1)) / 3)
    share = (n + 3) / len(Y)

    def cost(X: np.ndarray) -> float:
        return share * np.log(3 + np.vecdot(Y @ X, Y)).sum() - np.linalg.slogdet(X).logabsdet

    def gradient(X: np.ndarray) -> np.ndarray:
        return share * (Y.T / (3 + np.vecdot(Y @ X, Y))) @ Y - np.linalg.inv(X)

    def hessian(X: np.ndarray, V: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(X)
        return inverse @ V @ inverse - share * (Y.T * np.vecdot(Y @ V, Y) / (3 + np.vecdot(Y @ X, Y)) ** 2) @ Y

    return _spd(f"Student's t, SPD({n})", n, cost, gradient, hessian)


def problems() -> Iterator[Problem]:
    yield from (eigenvector(3), eigenvector(100), eigenvector(1500), eigenvector(30_000, is_sparse=True))
    yield from (eigenspace(n, p, is_ordered) for is_ordered in (False, True) for n, p in [(20, 3), (500, 5)])
    yield from (one_rotation(), many_rotations(20), many_rotations(500))
    yield from (riccati(3), riccati(30), riccati(200), student(5), student(100))


def error(problem: Problem, point: np.ndarray, minimum: np.ndarray) -> float:
    metric = problem.metric
    if isinstance(metric, Canonical):  # each column has either sign
        point = point * np.sign((point * minimum).sum(axis=0))
    distance = float(np.linalg.norm(metric.dist(point, minimum)))
    return min(distance, np.pi - distance) if isinstance(metric, Round) else distance


def pymanopt_run(problem: Problem, kind: type, minimum: np.ndarray) -> Callable[[], Any] | None:
    """The method, cut off at the very first step that is accurate enough. None if it stalls before."""
    space = problem.theirs
    cost, gradient, hessian = map(pymanopt.function.numpy(space), problem[4:])
    theirs = pymanopt.Problem(space, cost, euclidean_gradient=gradient, euclidean_hessian=hessian)

    def run(steps: int, log: int = 0) -> Any:
        limits = {"min_gradient_norm": 0, "min_step_size": 1e-14, "max_cost_evaluations": 10**6}
        return kind(max_iterations=steps, verbosity=0, log_verbosity=log, **limits).run(
            theirs, initial_point=problem.start
        )

    if kind is optimizers.TrustRegions:  # which keeps no log
        points = (run(steps).point for steps in range(1, 100))
    else:
        points = iter(run(400, 1).log["iterations"]["point"])
    steps = next((k for k, point in enumerate(points, 1) if error(problem, point, minimum) <= ACCURACY), None)
    return None if steps is None else partial(run, steps)


def our_run(problem: Problem, call: Callable[..., Any], minimum: np.ndarray) -> Callable[[], Any]:
    """With the loosest tolerance that is accurate enough."""
    runs = (partial(call, tol=tol) for tol in np.logspace(-2, -9, 15))
    return next(run for run in runs if error(problem, run().x, minimum) <= ACCURACY)


@threadpool_limits.wrap(1)
def beside_pymanopt() -> str:
    rows = []
    for problem in problems():
        first = partial(minimize, problem.cost, problem.start, problem.metric, problem.gradient)
        second = partial(first, problem.hessian)
        minimum = second(tol=1e-12).x
        with warnings.catch_warnings(action="ignore"):
            theirs = {name: run for name, kind in PEERS.items() if (run := pymanopt_run(problem, kind, minimum))}
            calls = [our_run(problem, first, minimum), our_run(problem, second, minimum), first, *theirs.values()]
            taken = least_times(calls)
        best, name = min(zip(taken[3:], theirs, strict=True))
        ratios = [times(best / own) for own in taken[:3]]
        rows.append([problem.name, f"{duration(best)}, {name}", *ratios, f"{error(problem, first().x, minimum):.0e}"])
    return table(["problem", "Pymanopt's best", "L-BFGS", "trust region", "L-BFGS, default `tol`", "its error"], rows)


def least_times(calls: list[Callable[[], Any]]) -> list[float]:
    """The calls take turns, at least three times and for at least a second in all."""
    rounds: list[list[float]] = []
    while len(rounds) < 3 or np.sum(rounds) < 1:
        rounds.append([timeit(call, number=1, timer=time.process_time) for call in calls])
    return list(np.min(rounds, axis=0))
