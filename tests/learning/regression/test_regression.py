"""GeodesicRegression."""

import pickle

import numpy as np
import pytest
from plain import PlainAffine, PlainRound, PlainSphere
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

from geodesica.learning import FrechetMean, GeodesicRegression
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


def test_residuals_of_mere_rounding_end_the_search():
    metric = LeftInvariant(SE3())
    for speed in range(8, 28):
        t, points, *_ = trajectory(metric, speed, 0)
        assert GeodesicRegression(metric).fit(t, points).n_iter_ < 20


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
        (np.column_stack([t, t**2, 1 - 3 * t]), None, "Column 2 of t follows from"),
        (np.column_stack([t, np.ones(40)]), None, "Column 1 of t is the same"),
        (np.column_stack([t, t**2]), np.arange(40) < 2, "too few for 2 predictors"),
        (np.where(np.arange(40) == 5, np.datetime64("NaT", "D"), np.arange(40).astype("M8[D]")), None, "Sample 5 of t"),
        (np.ma.masked_equal(np.arange(40), 6), None, "Sample 6 of t"),
        (np.where(np.arange(40) == 7, np.nan, t), None, "Sample 7 of t"),
    ]:
        with pytest.raises(ValueError, match=cause):
            GeodesicRegression(SPHERE).fit(times, points, weights)
    with pytest.raises(NotFittedError):
        GeodesicRegression(SPHERE).predict(t)
    with pytest.warns(ConvergenceWarning):
        assert not GeodesicRegression(SPHERE, max_iter=1).fit(t, points).converged_
    with pytest.raises(ValueError, match=r"shape \(n_samples, 2\)"):
        GeodesicRegression(SPHERE).fit(np.column_stack([t, t**2]), points).predict(t)


def test_cross_validation_and_pickling():
    t, points, _, _ = trajectory(ROTATIONS, 2, 0.02)
    assert cross_val_score(GeodesicRegression(ROTATIONS), t[:, None], points, cv=KFold(3)).min() > 0.98
    model = GeodesicRegression(ROTATIONS).fit(t, points)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(t), model.predict(t))


@pytest.mark.parametrize(
    ("count", "speed", "noise", "seed"),
    [(1000, 300, 0.6, 4), (1000, 300, 0.6, 3), (5000, 1500, 0.5, 3), *((100, 30, 0.9, k) for k in range(12))],
)
def test_noisy_winding_data_are_fitted_at_least_as_well_as_by_the_truth(count, speed, noise, seed):
    rng = np.random.default_rng(seed)
    t, direction = np.sort(rng.random(count)) if count > 100 else np.linspace(0, 1, count), rng.normal(size=2)
    chart = SPHERE.chart(Sphere(2).random_point(1, seed)[0])
    truth = chart.from_coords(np.outer(t, speed * direction / np.linalg.norm(direction)))
    points = SPHERE.chart(truth).from_coords(rng.normal(size=(count, 2)) * noise / 2**0.5)
    fitted = GeodesicRegression(SPHERE).fit(t, points).predict(t)
    assert SPHERE.squared_dist(fitted, points).sum() < SPHERE.squared_dist(truth, points).sum()


@pytest.mark.parametrize(
    ("stamps", "per_step"),
    [
        (lambda steps: 1_700_000_000_123_456_789 + steps, 1),
        (lambda steps: np.uint64(2**63 + 5) + steps.astype(np.uint64), 1),
        (lambda steps: np.datetime64("2024-05-01T12:00:00.999999500") + steps.astype("m8[ns]"), 1e-9),
        (lambda steps: np.datetime64("1969-01-01") + steps.astype("m8[D]"), 86_400),
        (lambda steps: steps.astype("m8[ms]"), 1e-3),
    ],
)
def test_stamps_and_dates_keep_every_digit(stamps, per_step):
    t, points, _, _ = trajectory(ROTATIONS, 5, 0.1)
    steps = (1000 * t).astype(np.int64)
    expected, model = (GeodesicRegression(ROTATIONS).fit(times, points) for times in (steps, stamps(steps)))
    assert ROTATIONS.dist(model.predict(stamps(steps)), expected.predict(steps)).max() < 1e-7
    np.testing.assert_allclose(model.velocity_ * per_step, expected.velocity_, atol=1e-9)


@pytest.mark.parametrize("metric", [LeftInvariant(SE3()), PlainRound(PlainSphere())], ids=repr)
@pytest.mark.parametrize(
    ("starts", "size", "speed", "noise"),
    [
        (2.5 * np.arange(5), 20, np.pi, 0.02),
        (np.arange(4), 10, 2 * np.pi, 0.02),  # each burst finds the points where the last one did
        ([0, 1.7, 5.1, 6.2, 11], 10, 9, 0.05),
        (3 * np.arange(30), 2, 5, 0.1),  # no one burst tells the number of turns
    ],
)
def test_turns_between_bursts_are_counted(metric, starts, size, speed, noise):
    rng, chart = np.random.default_rng(0), metric.chart(metric.manifold.random_point(1, 1)[0])
    t, direction = np.add.outer(starts, np.linspace(0, 0.2, size)).ravel(), rng.normal(size=chart.dim)
    truth = chart.from_coords(np.outer(t, speed * direction / np.linalg.norm(direction[:3])))
    points = metric.chart(truth).from_coords(rng.normal(scale=noise, size=(len(t), chart.dim)))
    model = GeodesicRegression(metric).fit(t, points)
    assert model.converged_
    assert metric.squared_dist(model.predict(t), points).sum() < metric.squared_dist(truth, points).sum()


def test_visits_that_show_no_motion_get_no_turns_between_them():
    """The visits are not evenly on their way, so many a fast geodesic passes nearer to all three."""
    rng = np.random.default_rng(0)
    t = np.repeat([0, 1, 2.37], 15) + rng.normal(scale=1e-3, size=45)
    places = SPHERE.chart([0, 0, 1]).from_coords(np.outer(np.repeat([0, 0.7, 0.8], 15), [1, 0]))
    model = GeodesicRegression(SPHERE).fit(t, SPHERE.chart(places).from_coords(rng.normal(scale=0.1, size=(45, 2))))
    assert np.linalg.norm(model.velocity_) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_two_widely_spread_groups_in_negative_curvature_are_joined_at_their_means(seed):
    metric, t = AffineInvariant(SPD(2)), np.arange(60) % 2
    coords = np.random.default_rng(seed).normal(scale=3, size=(60, 3)) + np.outer(t - 0.5, [5, -5, 0])
    points = metric.chart(np.eye(2)).from_coords(coords)
    means = [FrechetMean(metric).fit(points[t == group]).mean_ for group in (0, 1)]
    assert metric.dist(GeodesicRegression(metric).fit(t, points).predict([0, 1]), means).max() < 1e-4


def surface(metric, speeds, noise, count=60):
    """Three correlated predictors in unlike units, the points, and the chart and coordinates that made them."""
    rng, chart = np.random.default_rng(0), metric.chart(metric.manifold.random_point(1, 1)[0])
    t = rng.uniform(-1, 1, (count, 3))
    t[:, 1], t[:, 2] = t[:, 1] > 0, t[:, 2] + t[:, 0] / 2
    slopes = rng.normal(size=(3, chart.dim))
    slopes *= (speeds / np.linalg.norm(slopes, axis=1))[:, None]
    points = chart.from_coords((t - t.mean(axis=0)) @ slopes)
    points = metric.chart(points).from_coords(rng.normal(scale=noise, size=(count, chart.dim)))
    units = np.array([1e3, 1, 1e-4])
    return (t + 2) * units, points, chart, slopes / units[:, None]


@pytest.mark.parametrize(
    ("metric", "speeds"),
    [(SPHERE, 0.5), (TENSORS, 1.5), (PlainAffine(SPD(2)), 1), (ROTATIONS, [9, 0.2, 0.2])],
    ids=repr,
)
def test_several_predictors_are_recovered_without_noise(metric, speeds):
    t, points, chart, slopes = surface(metric, speeds, 0)
    model = GeodesicRegression(metric).fit(t, points)
    assert model.converged_
    assert model.n_features_in_ == 3
    np.testing.assert_allclose(model.mean_time_, t.mean(axis=0))
    np.testing.assert_allclose(model.center_, chart.base_point, atol=1e-9)
    np.testing.assert_allclose(chart.from_tangent(model.velocity_), slopes, rtol=1e-7)


@pytest.mark.parametrize("metric", [SPHERE, AffineInvariant(SPD(2))], ids=repr)
def test_a_generic_optimiser_agrees_for_several_predictors(metric):
    t, points, chart, slopes = surface(metric, 0.6, 0.25)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(t))
    scaled = (t - np.average(t, 0, weights)) / t.std(axis=0)

    def fitted(x):
        start = chart.from_coords(x[: chart.dim])
        return metric.chart(start).from_coords(scaled @ x[chart.dim :].reshape(3, -1))

    truth = np.concatenate([np.zeros(chart.dim), (slopes * t.std(axis=0)[:, None]).ravel()])
    best = minimize(lambda x: weights @ metric.squared_dist(fitted(x), points), truth, tol=1e-5)
    model = GeodesicRegression(metric).fit(t, points, weights)
    assert metric.dist(model.predict(t), fitted(best.x)).max() < 1e-4


def test_several_predictors_in_flat_space_give_linear_regression():
    rng = np.random.default_rng(0)
    t, y, weights = rng.normal(5, 2, (30, 4)), rng.normal(size=(30, 3)), rng.integers(0, 3, 30)
    ours, theirs = GeodesicRegression("euclidean").fit(t, y, weights), LinearRegression().fit(t, y, weights)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-12)
    np.testing.assert_allclose(ours.coef_, theirs.coef_.T, atol=1e-9)
    np.testing.assert_allclose(ours.predict(t[3]), theirs.predict(t)[3], atol=1e-12)
