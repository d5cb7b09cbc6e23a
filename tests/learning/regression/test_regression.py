"""GeodesicRegression."""

import pickle

import numpy as np
import pytest
from plain import PlainAffine, PlainRound, PlainSphere
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

from geodesica.learning import GeodesicRegression
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, LogEuclidean, Round

SPHERE, TENSORS, ROTATIONS = Round(Sphere(2)), AffineInvariant(SPD(3)), BiInvariant(SO3())
CASES = [
    (SPHERE, 1),
    (SPHERE, 15),
    (ROTATIONS, 5),
    (ROTATIONS, 20),
    (LeftInvariant(SE3()), 12),
    (TENSORS, 4),
    (LogEuclidean(SPD(2)), 2),
    (PlainRound(PlainSphere()), 8),
    (PlainAffine(SPD(2)), 3),
]


def trajectory(metric, speed, noise, count=40):
    """Unsorted times in [0, 1], the points, and the true intercept and velocity."""
    rng, chart = np.random.default_rng(0), metric.chart(metric.manifold.random_point(1, 1)[0])
    t, velocity = rng.random(count), rng.normal(size=chart.dim)
    velocity *= speed / np.linalg.norm(velocity)
    points = chart.from_coords(np.outer(t, velocity))
    if noise:
        points = metric.chart(points).from_coords(rng.normal(scale=noise, size=(count, chart.dim)))
    return t, points, chart.base_point, chart.to_tangent(velocity)


@pytest.mark.parametrize(("metric", "speed"), CASES, ids=repr)
def test_noiseless_geodesics_are_recovered(metric, speed):
    t, points, intercept, velocity = trajectory(metric, speed, 0)
    model = GeodesicRegression(metric).fit(t, points)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-11)
    np.testing.assert_allclose(model.coef_, velocity, atol=1e-10)
    assert model.score(t, points) == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize(("metric", "speed"), CASES, ids=repr)
def test_a_generic_optimiser_finds_the_same_least_squares(metric, speed):
    t, points, intercept, velocity = trajectory(metric, speed, 0.25)
    weights, chart = np.random.default_rng(1).uniform(0.5, 2, len(t)), metric.chart(intercept)

    def fitted(x):
        start = chart.from_coords(x[: chart.dim])
        tangent = metric.manifold.to_tangent(chart.to_tangent(x[chart.dim :]), start)
        return metric.exp(np.multiply.outer(t, tangent), start)

    truth = np.concatenate([np.zeros(chart.dim), chart.from_tangent(velocity)])
    best = minimize(lambda x: weights @ metric.squared_dist(fitted(x), points), truth, tol=1e-5)
    predicted = GeodesicRegression(metric).fit(t, points, weights).predict(t)
    assert weights @ metric.squared_dist(predicted, points) <= best.fun * (1 + 1e-12)
    assert metric.dist(predicted, fitted(best.x)).max() < 1e-4


def test_flat_space_gives_linear_regression():
    rng = np.random.default_rng(0)
    t, y, weights = rng.normal(5, 2, (30, 1)), rng.normal(size=(30, 3)), rng.integers(0, 3, 30)
    ours = GeodesicRegression(Euclidean(EuclideanSpace(3))).fit(t, y, weights)
    theirs = LinearRegression().fit(t, y, weights)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-13)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[:, 0], atol=1e-13)
    errors, spread = (np.sum((y - guess) ** 2, axis=1) for guess in (theirs.predict(t), np.average(y, 0, weights)))
    assert ours.score(t, y, weights) == pytest.approx(1 - (weights @ errors) / (weights @ spread))


def test_a_straight_line_may_leave_the_cone():
    t = np.arange(8.0)
    points = np.exp(t)[:, None, None] * np.eye(2)
    model, (slope, intercept) = GeodesicRegression(Euclidean(SPD(2))).fit(t, points), np.polyfit(t, np.exp(t), 1)
    np.testing.assert_allclose(model.intercept_, intercept * np.eye(2), rtol=1e-10)
    np.testing.assert_allclose(model.coef_, slope * np.eye(2), rtol=1e-9)


@pytest.mark.parametrize("metric", [ROTATIONS, TENSORS], ids=repr)
@pytest.mark.parametrize(("origin", "unit"), [(1_700_000_000, 1), (0, 1e-20), (2**60, 2**20)])
def test_the_origin_and_unit_of_time_do_not_matter(metric, origin, unit):
    t, points, _, _ = trajectory(metric, 5, 0.1)
    t = (1000 * t).astype(np.int64)
    expected = GeodesicRegression(metric).fit(t, points).predict(t)
    stamps = origin + unit * t
    assert metric.dist(GeodesicRegression(metric).fit(stamps, points).predict(stamps), expected).max() < 1e-8


def test_an_intercept_out_of_reach_is_refused():
    t, points, _, _ = trajectory(TENSORS, 2, 0.1)
    with pytest.raises(ValueError, match="center_ and velocity_"):
        _ = GeodesicRegression(TENSORS).fit(t + 1.7e9, points).intercept_


@pytest.mark.parametrize("count", [2, 3, 4, 30])
def test_steps_of_almost_half_a_turn(count):
    t = np.arange(count)
    points = np.column_stack([np.cos(3 * t), np.sin(3 * t), 0 * t])
    np.testing.assert_allclose(GeodesicRegression(SPHERE).fit(t, points).coef_, [0, 3, 0], atol=1e-10)


def test_points_that_stand_still():
    points = np.tile(SPD(3).random_point(1, 0), (5, 1, 1))
    model = GeodesicRegression(TENSORS).fit(range(5), points)
    assert abs(model.coef_).max() < 1e-13
    assert model.score(range(5), points) == 1


def test_bad_input_and_an_unfinished_search_are_reported():
    t, points, _, _ = trajectory(SPHERE, 2, 0.2)
    for times, weights, cause in [
        (np.ones(40), None, "two different times"),
        (t, np.arange(40) == 3, "two different times"),
        (t[1:], None, "one time for each"),
        (np.column_stack([t, t]), None, "n_samples, 1"),
        (np.where(np.arange(40) == 7, np.nan, t), None, "Sample 7 of t"),
    ]:
        with pytest.raises(ValueError, match=cause):
            GeodesicRegression(SPHERE).fit(times, points, weights)
    with pytest.raises(NotFittedError):
        GeodesicRegression(SPHERE).predict(t)
    with pytest.warns(ConvergenceWarning):
        GeodesicRegression(SPHERE, max_iter=1).fit(t, points)


def test_cross_validation_and_pickling():
    t, points, _, _ = trajectory(ROTATIONS, 2, 0.02)
    assert cross_val_score(GeodesicRegression(ROTATIONS), t[:, None], points, cv=KFold(3)).min() > 0.98
    model = GeodesicRegression(ROTATIONS).fit(t, points)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(t), model.predict(t))


@pytest.mark.parametrize(
    ("count", "speed", "noise", "seed"),
    [(1000, 300, 0.6, 4), (5000, 1500, 0.5, 3), *((100, 30, 0.9, k) for k in range(12))],
)
def test_noisy_winding_data_are_fitted_at_least_as_well_as_by_the_truth(count, speed, noise, seed):
    rng = np.random.default_rng(seed)
    t, direction = np.sort(rng.random(count)) if count > 100 else np.linspace(0, 1, count), rng.normal(size=2)
    chart = SPHERE.chart(Sphere(2).random_point(1, seed)[0])
    truth = chart.from_coords(np.outer(t, speed * direction / np.linalg.norm(direction)))
    points = SPHERE.chart(truth).from_coords(rng.normal(size=(count, 2)) * noise / 2**0.5)
    fitted = GeodesicRegression(SPHERE).fit(t, points).predict(t)
    assert SPHERE.squared_dist(fitted, points).sum() < SPHERE.squared_dist(truth, points).sum()
