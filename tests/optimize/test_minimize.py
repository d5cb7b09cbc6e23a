"""`minimize`, on costs whose minima are known."""

import numpy as np
import pytest
from geometries import Derived
from numpy.testing import assert_allclose
from optional import needs, optional
from plain import PlainAffine, PlainRound, ProjectedSphere, conditioned_spd
from scipy.optimize import LbfgsInvHessProduct, rosen, rosen_der
from scipy.spatial.transform import Rotation
from sklearn.exceptions import ConvergenceWarning

from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogEuclidean,
    ProductMetric,
    QuotientMetric,
    RightInvariant,
    Round,
)
from geodesica.optimize import minimize
from geodesica.optimize.secants import Secants

torch, pymanopt = optional("torch"), optional("pymanopt")

both_methods = pytest.mark.parametrize("method", ["l-bfgs", "trust-region"])
FLAT, SPHERE, TARGET = Euclidean(EuclideanSpace(3)), Round(Sphere(9)), np.array([0.3, -1.2, 0.7])
A = np.random.default_rng(0).normal(size=(10, 10))
A = A + A.T
VALUES, VECTORS = np.linalg.eigh(A)
START = np.full(10, 0.1**0.5)


class Oblique(ProjectedSphere):
    def to_tangent(self, array, base_point):
        slant = base_point + 0.3 * np.roll(base_point, 1, axis=-1)
        return array - (np.vecdot(array, base_point) / np.vecdot(slant, base_point))[..., None] * slant


def quadratic(matrix):
    return lambda x: x @ matrix @ x, lambda x: 2 * matrix @ x, lambda x, v: 2 * matrix @ v


def pull_to(target, unit=1.0, offset=0.0):
    weights = unit * np.random.default_rng(1).uniform(1, 4, target.shape)
    return (
        lambda x: offset + (weights * (x - target) ** 2).sum(),
        lambda x: 2 * weights * (x - target),
        lambda x, v: 2 * weights * v,
    )


def likelihood(inverse):
    return (
        lambda X: np.vdot(inverse, X) - np.linalg.slogdet(X).logabsdet,
        lambda X: inverse - np.linalg.inv(X),
        lambda X, V: np.linalg.solve(X, np.linalg.solve(X, V).T),
    )


def every_way(functions, x0, metric):
    """The results of both methods, with all, some and none of the derivatives."""
    cost, gradient, hessian = functions
    ways = [(gradient,), (gradient, hessian), (gradient, None, "trust-region"), ()]
    results = [minimize(cost, x0, metric, *way) for way in ways]
    assert all(result.success and result.fun == cost(result.x) for result in results)
    return results


METRICS = [
    Round(Sphere(1)),
    AffineInvariant(SPD(2), scale=3),
    BuresWasserstein(SPD(2)),
    BiInvariant(SO3()),
    LeftInvariant(SE3(), length_scale=0.3),
    RightInvariant(SE3()),
    ProductMetric(Round(Sphere(1)), FLAT, Round(Sphere(1))),
    QuotientMetric(Round(Sphere(2)), [-np.eye(3)]),
    PlainRound(Oblique(2)),
    PlainAffine(SPD(2)),
]


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_any_metric_reaches_the_nearest_point(metric):
    start, end = metric.manifold.random_point(2, random_state=3)
    target = metric.geodesic(start, end, 0.6)
    for result in every_way(pull_to(target), start, metric):
        assert_allclose(result.x, target, atol=1e-7)


@pytest.mark.parametrize("metric", METRICS, ids=repr)
@pytest.mark.parametrize("stack", [(), (2,)])
def test_frames_agree_with_their_metric(metric, stack):
    points = metric.manifold.random_point(2, random_state=0)
    frame = metric.moving_frame(points if stack else points[0])
    gradient, other = np.random.default_rng(1).normal(size=(2, *frame.point.shape))
    row = frame.steepest(frame.slopes(other))
    vector = frame.tangent(row := row / frame.length(row))
    assert_allclose(metric.inner_product(vector, vector, frame.point).sum(), 1)
    assert_allclose(frame.slopes(gradient) @ row, np.vdot(gradient, vector))
    assert_allclose(frame.tangent(frame.steepest(frame.slopes(other))), metric.riemannian_gradient(other, frame.point))
    assert_allclose(frame.moved(1e-5 * row).point, metric.exp(1e-5 * vector, frame.point), rtol=0, atol=1e-8)
    if bend := frame.bend(gradient):
        ahead, behind = (metric.exp(t * vector, frame.point) for t in (1e-3, -1e-3))
        assert_allclose(row @ bend(row), np.vdot(gradient, ahead + behind - 2 * frame.point) * 1e6, atol=1e-5)


def test_the_lowest_eigenvector_from_anywhere():
    for start in (START, VECTORS[:, 0], VECTORS[:, 0] + 1e-6 * VECTORS[:, 1], VECTORS[:, -1] + 1e-7 * VECTORS[:, 0]):
        # With the shift, the cost at the minimum is nothing but rounding.
        for result in every_way(quadratic(A - VALUES[0] * np.eye(10)), start, SPHERE):
            assert_allclose(result.x * np.sign(result.x @ VECTORS[:, 0]), VECTORS[:, 0], atol=2e-7)


def test_a_stack_of_rotations_is_kabschs():
    matrices = np.random.default_rng(0).normal(size=(4, 3, 3))
    expected = [Rotation.align_vectors(matrix.T, np.eye(3))[0].as_matrix() for matrix in matrices]
    functions = lambda R: -np.vdot(matrices, R), lambda R: -matrices, lambda R, V: 0 * V
    for result in every_way(functions, np.tile(np.eye(3), (4, 1, 1)), BiInvariant(SO3())):
        assert_allclose(result.x, expected, atol=1e-6)


@pytest.mark.parametrize(("length", "cost"), [(1e-26, 1e40), (1e12, 1e-50)])
def test_units_change_nothing(length, cost):
    usual = every_way(pull_to(TARGET), np.ones(3), FLAT)
    for result, same in zip(every_way(pull_to(length * TARGET, cost), np.full(3, length), FLAT), usual, strict=True):
        assert_allclose(result.x / length, TARGET, atol=1e-9)
        assert abs(result.nit - same.nit) <= 2
    for result in every_way(pull_to(length * TARGET, cost), np.zeros(3), FLAT):
        assert_allclose(result.x / length, TARGET, atol=1e-9)
    covariance = SPD(2).random_point(1, 0)[0]
    for metric in AffineInvariant(SPD(2)), Derived(BuresWasserstein(SPD(2)), cost**0.25):
        for result in every_way(likelihood(np.linalg.inv(length * covariance)), length * np.eye(2), metric):
            assert_allclose(result.x / length, covariance, atol=1e-7)


@pytest.mark.parametrize(
    ("start", "target", "offset"),
    [(1e12, TARGET, 0), (1e-30, TARGET, 1), (1, 0 * TARGET, 1), (1e6, 1e6 + TARGET, 0), (1, TARGET, 1e6)],
)
def test_far_starts_and_origins_do_not_end_a_search_early(start, target, offset):
    for result in every_way(pull_to(target, offset=offset), np.full(3, float(start)), FLAT):
        assert_allclose(result.x, target, rtol=0, atol=1e-7)


@both_methods
def test_hard_valleys(method):
    plane, stiffness = Euclidean(EuclideanSpace(2)), np.array([1, 1e-12])
    assert_allclose(minimize(rosen, [-1.2, 1], plane, rosen_der, method=method).x, 1)
    functions = lambda x: stiffness @ (x - 1) ** 2, lambda x: 2 * stiffness * (x - 1)
    assert_allclose(minimize(functions[0], [2, 2], plane, functions[1], method=method).x, 1)
    covariance, metric = 1e-12 * conditioned_spd(np.random.default_rng(0), 4, 1e6), AffineInvariant(SPD(4))
    cost, gradient, _ = likelihood(np.linalg.inv(covariance))
    assert metric.dist(minimize(cost, np.eye(4), metric, gradient, method=method).x, covariance) < 1e-6


@both_methods
@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_a_pose_is_found_in_units_that_do_not_suit_the_metric(unit, method):
    points, pose = (
        np.c_[unit * np.random.default_rng(0).normal(size=(20, 3)), np.ones(20)].T,
        SE3().random_point(1, 5)[0],
    )
    pose[:3, 3] *= unit
    cost, gradient = lambda X: (((X - pose) @ points) ** 2).sum(), lambda X: 2 * (X - pose) @ points @ points.T
    result = minimize(cost, np.eye(4), LeftInvariant(SE3()), gradient, method=method)
    assert_allclose((result.x - pose) / [1, 1, 1, unit], 0, atol=1e-6)


@pytest.mark.parametrize("stiffness", [[1, 1, 1, 1, 1e-14], [1] * 39 + [1e-16], [1, 1e-10, 1e-20, 1e-30]], ids=len)
def test_soft_directions_are_not_overlooked(stiffness):
    start, target = np.random.default_rng(0).normal(size=(2, len(stiffness)))
    functions = lambda x: stiffness @ (x - target) ** 2, lambda x: 2 * (x - target) * stiffness
    for gradient in (functions[1], None)[: 1 + (len(start) < 10)]:
        result = minimize(functions[0], start, Euclidean(EuclideanSpace(len(start))), gradient)
        assert result.success
        assert_allclose(result.x, target, atol=1e-6)


def test_a_regression_on_columns_in_unlike_units():
    rng, units = np.random.default_rng(0), np.array([1, 1e6, 1e-6])
    X = rng.normal(size=(40, 3))
    y, scaled = X @ [1, 2, 3] + rng.normal(size=40), X * units
    for gradient in None, lambda w: 2 * (scaled @ w - y) @ scaled:
        result = minimize(lambda w: ((scaled @ w - y) ** 2).sum(), np.zeros(3), FLAT, gradient)
        assert_allclose(result.x * units, np.linalg.lstsq(X, y)[0], atol=1e-4)


@pytest.mark.parametrize("start", [[0, 0, 0, 1], [0, 1, 0, 0], [0, 0.6, 0.48, 0.64]], ids=["top", "saddle", "subspace"])
def test_a_saddle_is_no_minimum(start):
    for result in every_way(quadratic(np.diag([1.0, 2, 3, 40])), np.array(start, float), Round(Sphere(3))):
        assert_allclose(abs(result.x), [1, 0, 0, 0], atol=1e-7)


def test_equal_entries_may_part():
    def cost(x):
        return (x.sum() - 1) ** 2 + ((x[0] - x[1]) ** 2 - 0.01) ** 2

    result = minimize(cost, np.zeros(2), Euclidean(EuclideanSpace(2)))
    assert_allclose(np.sort(result.x), [0.45, 0.55], atol=1e-6)


def test_what_the_cost_ignores_stays_as_it_was():
    for start in [1.0, 2, 2], [3.0, 2, 2]:
        result = minimize(lambda x: 1 + (x[0] - 3) ** 2, start, FLAT, lambda x: 2 * (x - 3) * [1, 0, 0])
        assert result.success
        assert_allclose(result.x, [3, 2, 2], rtol=1e-12)


@both_methods
def test_a_search_that_runs_into_the_edge_comes_away(method):
    target, start = np.array([[2.0, 0.5], [0.5, 1]]), np.array([[1, 1 - 1e-12], [1 - 1e-12, 1]])
    cost, gradient, _ = pull_to(target)
    result = minimize(cost, start, AffineInvariant(SPD(2)), gradient, method=method, max_iter=300)
    assert_allclose(result.x, target, atol=1e-7)


@both_methods
def test_large_spaces_need_no_basis(method, monkeypatch):
    monkeypatch.setattr(SPD, "tangent_basis", None)
    diagonal, sphere = np.r_[0, np.linspace(1, 1.1, 30_000)], ProjectedSphere(30_000)
    functions = lambda x: x @ (diagonal * x), lambda x: 2 * diagonal * x
    result = minimize(functions[0], sphere.projection(np.ones(30_001)), PlainRound(sphere), functions[1], method=method)
    assert np.linalg.norm(result.x[1:]) < 1e-6
    covariance = np.eye(36) + 0.2 * SPD(36).random_point(1, 0)[0]
    cost, gradient, _ = likelihood(np.linalg.inv(covariance))
    metric = PlainAffine(SPD(36)) if method == "l-bfgs" else Derived(LogEuclidean(SPD(36)))  # a short form, and none
    assert_allclose(minimize(cost, np.eye(36), metric, gradient, method=method).x, covariance, atol=1e-5)


@both_methods
def test_calls_are_counted_and_may_overwrite_their_argument(method):
    calls, (cost, gradient, _) = [], quadratic(A)

    def spoiling(function):
        def call(x):
            calls.append(function)
            result, x[:] = function(x), np.nan
            return result

        return call

    result = minimize(spoiling(cost), START, SPHERE, spoiling(gradient), method=method)
    assert (result.nfev, result.njev) == (calls.count(cost), calls.count(gradient))
    assert_allclose(result.fun, VALUES[0])


@both_methods
def test_infinity_marks_the_edge_of_a_domain(method):
    def cost(x):
        return (100 * x - np.log(x)).sum() if (x > 0).all() else np.inf

    for gradient in None, lambda x: 100 - 1 / x:
        assert_allclose(minimize(cost, [9, 5, 1], FLAT, gradient, method=method).x, 0.01, rtol=1e-6)


CONE, (RAYLEIGH, ITS_GRADIENT, _) = AffineInvariant(SPD(2)), quadratic(A)
OUTSIDE = np.array([[1.0, 1.5], [1.5, 0.7]])
FAILURES = {
    "max_iter": (RAYLEIGH, START, SPHERE, ITS_GRADIENT, 2),
    "wrong sign": (RAYLEIGH, START, SPHERE, lambda x: -2 * A @ x, 1000),
    "slightly wrong": (RAYLEIGH, START, SPHERE, lambda x: 2 * A @ x + 0.003, 1000),
    "unbounded": (np.sum, TARGET, FLAT, np.ones_like, 1000),
    "at infinity": (lambda X: 1 + np.trace(X), np.eye(2), CONE, lambda X: np.eye(2), 1000),
    "to zero": (lambda X: np.linalg.slogdet(X)[1], np.eye(2), CONE, np.linalg.inv, 1000),
    "past a level": (lambda x: x[0] ** 3, [1.0], Euclidean(EuclideanSpace(1)), lambda x: 3 * x**2, 1000),
    "singular": (lambda X: ((X - OUTSIDE) ** 2).sum(), np.eye(2), CONE, lambda X: 2 * (X - OUTSIDE), 1000),
    "at an edge": (np.trace, np.eye(2), Euclidean(SPD(2)), lambda X: np.eye(2), 1000),
}


@both_methods
@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_told(case, method):
    cost, start, metric, gradient, max_iter = FAILURES[case]
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        result = minimize(cost, start, metric, gradient, method=method, max_iter=max_iter)
    assert not result.success
    assert result.fun == cost(result.x) <= cost(start) + 1e-12
    assert (result.nit == max_iter) == (case == "max_iter")


@both_methods
@pytest.mark.parametrize("gradient", [None, ITS_GRADIENT])
def test_a_cost_that_turns_nan_is_an_error(method, gradient):
    with pytest.raises(ValueError, match="The cost is NaN in call"):
        minimize(
            lambda x: RAYLEIGH(x) if RAYLEIGH(x) > VALUES[0] + 1e-6 else np.nan, START, SPHERE, gradient, None, method
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": 2 * START}, "x0 is not a unit vector"),
        ({"metric": Sphere(9)}, "metric must be a metric"),
        ({"method": "newton"}, "method must be 'l-bfgs' or 'trust-region'"),
        ({"cost": lambda x: x}, "cost must return one number"),
        ({"cost": lambda x: None}, "cost must return one number"),
        ({"cost": lambda x: np.nan}, "NaN at x0"),
        ({"cost": lambda x: np.inf}, "infinite at x0"),
        ({"gradient": True}, "gradient must be a function"),
        ({"gradient": lambda x: x[1:]}, r"gradient must return an array of the shape of x0, \(10,\)"),
        ({"gradient": lambda x: np.nan * x}, "gradient is NaN"),
        ({"hessian": lambda x, v: v}, "hessian needs gradient"),
        ({"gradient": ITS_GRADIENT, "hessian": lambda x, v: np.nan * v}, "hessian has returned NaN"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"cost": RAYLEIGH, "x0": START, "metric": SPHERE} | change)


def test_the_memory_is_scipys():
    rng, secants = np.random.default_rng(0), Secants(4)
    steps = rng.normal(size=(7, 10))
    changes = steps @ A @ A + 0.1 * rng.normal(size=steps.shape)
    for count, (step, change) in enumerate(zip(steps, changes, strict=True), 1):
        assert secants.add(step, change)
        assert not secants.add(step, -change)
        expected = LbfgsInvHessProduct(steps[:count][-4:], changes[:count][-4:]).matvec(START)
        assert_allclose(secants.solve(START, np.positive), expected)


@both_methods
@needs("torch")
@pytest.mark.parametrize(("dtype", "accuracy"), [("float64", 1e-7), ("float32", 1e-4)])
def test_tensors_in_and_out(dtype, accuracy, method):
    dtype = getattr(torch, dtype)
    matrix, start = torch.tensor(A, dtype=dtype, requires_grad=True), torch.tensor(START, dtype=dtype)
    cost, gradient, hessian = quadratic(matrix)  # which refuse any other type
    with torch.inference_mode():
        results = [minimize(cost, start, SPHERE, *given, method=method) for given in [(), (gradient,), (None, hessian)]]
    for result in results:
        assert result.success
        assert result.x.dtype == dtype
        assert_allclose(abs(result.x.numpy()), abs(VECTORS[:, 0]), atol=accuracy)
    assert matrix.grad is None
    with pytest.raises(ValueError, match="cannot differentiate"):
        minimize(lambda x: cost(x).item(), start, SPHERE, method=method)


@needs("torch")
def test_a_cost_may_use_tensors_that_were_computed_before():
    matrix = torch.tensor(A, requires_grad=True).exp().log()
    assert_allclose(minimize(quadratic(matrix)[0], torch.tensor(START), SPHERE).fun, VALUES[0])


def test_pymanopt_finds_the_same():
    space, target = pymanopt.manifolds.SymmetricPositiveDefinite(3), SPD(3).random_point(1, 0)[0]
    functions = [
        lambda *x, f=f, g=g: f(*x) + g(*x) for f, g in zip(pull_to(target), likelihood(np.eye(3)), strict=True)
    ]
    wrap, (cost, gradient, hessian) = pymanopt.function.numpy(space), functions
    derivatives = {
        "euclidean_gradient": wrap(lambda x: gradient(x)),
        "euclidean_hessian": wrap(lambda x, v: hessian(x, v)),
    }
    problem = pymanopt.Problem(space, wrap(lambda x: cost(x)), **derivatives)
    theirs = pymanopt.optimizers.TrustRegions(verbosity=0).run(problem, initial_point=np.eye(3))
    for result in every_way(functions, np.eye(3), AffineInvariant(SPD(3))):
        assert_allclose(result.x, theirs.point, atol=1e-6)
