import tracemalloc

import numpy as np
import pytest
from geometries import BUILT_IN, CURVED, PLAIN, every_metric, sample
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere, conditioned_spd, scattered_spd
from sklearn.exceptions import ConvergenceWarning

from geodesica.learning import FrechetMean
from geodesica.manifolds import (
    SE3,
    SO3,
    SPD,
    EuclideanSpace,
    Sphere,
    from_quaternion,
    from_rotvec,
    make_pose,
    to_rotvec,
)
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, LogEuclidean

A = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
B = np.array([[2, 0, 1], [0, 5, 2], [1, 2, 3]])


def relative_gradient(metric, points, mean, weights=None):
    coords = metric.chart(mean).to_coords(points)
    gradient = np.average(coords, axis=0, weights=weights)
    return np.linalg.norm(gradient) / np.sqrt(np.average((coords**2).sum(axis=1), weights=weights))


@every_metric
def test_weighted_mean_zeroes_the_gradient(metric, rng):
    points, weights = sample(metric, 13, rng), rng.random(13)
    fit = FrechetMean(metric).fit(points, sample_weight=weights)
    assert fit.converged_
    assert relative_gradient(metric, points, fit.mean_, weights) <= 1e-10
    assert_allclose(fit.variance_, np.average(metric.squared_dist(points, fit.mean_), weights=weights), rtol=1e-11)


@every_metric
def test_few_or_equal_points(metric):
    a, b = sample(metric, 2, 0)
    assert_allclose(metric.mean([a]), a, atol=1e-12)
    assert_allclose(metric.mean([a] * 7), a, atol=1e-12)
    assert_allclose(metric.mean([b, a], [0, 5]), a, atol=1e-12)
    assert_allclose(metric.mean([a, b], [3, 1]), metric.geodesic(a, b, 0.25), atol=1e-8)


@pytest.mark.parametrize(
    ("metric", "batch"),
    [(one, batch) for one in BUILT_IN + PLAIN for batch in ([(2,)] if one in CURVED else [(3,), (2, 7)])],
    ids=repr,
)
def test_many_means_match_a_loop(metric, batch, rng):
    count, shape = int(np.prod(batch)), metric.manifold.point_shape
    points, weights = sample(metric, 5 * count, rng).reshape(5, count, *shape), rng.random((5, count))
    stacked_points, stacked_weights = points.reshape(5, *batch, *shape), weights.reshape(5, *batch)
    cases = [
        (metric.mean(stacked_points, stacked_weights), lambda k: metric.mean(points[:, k], weights[:, k])),
        (metric.mean(stacked_points, weights[:, 0]), lambda k: metric.mean(points[:, k], weights[:, 0])),
        (metric.mean(points[:, 0], stacked_weights), lambda k: metric.mean(points[:, 0], weights[:, k])),
    ]
    for together, alone in cases:
        assert_allclose(together, np.reshape([alone(k) for k in range(count)], batch + shape), atol=1e-8)


@pytest.mark.parametrize(("n", "samples", "means"), [(3, 30, 9000), (3, 20_000, 3), (4, 3000, 3), (18, 200, 2)])
def test_means_that_span_several_chunks(rng, n, samples, means):
    metric = AffineInvariant(SPD(n))
    points, weights = (
        SPD(n).random_point(samples * means, rng).reshape(samples, means, n, n),
        rng.random((samples, means)),
    )
    coords = metric.chart(metric.mean(points, weights)).to_coords(points)
    assert abs(np.average(coords, axis=0, weights=weights[..., None] + 0 * coords)).max() < 2e-10


@pytest.mark.parametrize("kind", [AffineInvariant, PlainAffine])
@pytest.mark.parametrize(("n", "spread"), [(3, 1e-4), (3, 0.1), (3, 1), (3, 2), (2, 3), (6, 1.2), (17, 0.6)])
@pytest.mark.parametrize("scale", [1e-26, 1e9])
def test_any_spread_and_scale(rng, kind, n, spread, scale):
    points = scale * scattered_spd(rng, 200, n, spread)
    fit = FrechetMean(kind(SPD(n))).fit(points)
    assert fit.converged_
    assert relative_gradient(kind(SPD(n)), points, fit.mean_) <= 1.1e-10
    assert fit.n_iter_ <= (9 if kind is AffineInvariant else 60)


@pytest.mark.parametrize(
    "metric",
    [AffineInvariant(SPD(2)), AffineInvariant(SPD(3), 0.01), AffineInvariant(SPD(6), 50), BiInvariant(SO3())],
    ids=repr,
)
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-7, 1e-10])
def test_a_last_step_taken_on_trust_keeps_its_bound(metric, tol, rng):
    manifold, spreads = metric.manifold, np.geomspace(1e-3, 1.5, 400)[:, None]
    unit = type(metric)(manifold).chart(np.eye(manifold.point_shape[0]))
    points = unit.from_coords(spreads * rng.exponential(size=(5, 400, manifold.dim)) / manifold.dim**0.5)
    result = metric.fit_mean(points, init=points[0], tol=tol)
    coords = metric.chart(result.mean).to_coords(points)
    gradients, variances = np.linalg.norm(coords.mean(axis=0), axis=1), (coords**2).sum(axis=2).mean(axis=0)
    assert (gradients < 0.5 * result.gradient_norm).any()  # some are bounds, and not measured
    assert (gradients <= result.gradient_norm * (1 + 1e-9) + 1e-13).all()
    assert (result.gradient_norm <= tol * np.sqrt(result.variance)).all()
    assert_allclose(result.variance, variances, rtol=max(tol, 1e-11))


def test_many_lopsided_tensors_take_two_passes(rng):
    metric = AffineInvariant(SPD(3))
    points = metric.chart(A).from_coords(rng.exponential(size=(50_000, 6)) * [0.8, 0.1, 0.4, 0.2, 0.1, 0.05])
    fit = FrechetMean(metric).fit(points)
    assert fit.n_iter_ == 2
    assert relative_gradient(metric, points, fit.mean_) <= 1e-10


@pytest.mark.parametrize("n", [3, 5])
def test_any_start(rng, n):
    points, metric = scattered_spd(rng, 50, n, 1.5), AffineInvariant(SPD(n))
    for start in (1e-40 * np.eye(n), 1e30 * conditioned_spd(rng, n, 1e10), points[7]):
        assert metric.dist(FrechetMean(metric, init=start).fit(points).mean_, metric.mean(points)) < 2e-9


@pytest.mark.parametrize("n", [3, 7, 20])
@pytest.mark.parametrize("spread", [1e-9, 0.3])
def test_ill_conditioned_data_converge_to_their_rounding_floor(rng, n, spread):
    metric, factor = AffineInvariant(SPD(n)), np.linalg.cholesky(conditioned_spd(rng, n, 1e10))
    white = scattered_spd(rng, 40, n, spread / n**0.5)
    fit = FrechetMean(metric).fit(factor @ white @ factor.T)
    assert fit.converged_
    assert fit.n_iter_ < 15
    assert metric.dist(fit.mean_, factor @ metric.mean(white) @ factor.T) < 1e-5


def test_samples_that_are_ill_conditioned_in_different_directions(rng):
    points, metric = np.array([conditioned_spd(rng, 4, 1e11) for _ in range(30)]), AffineInvariant(SPD(4))
    assert relative_gradient(metric, points, metric.mean(points)) <= 1e-10


def test_brain_tensors(brain_tensors):
    metric = AffineInvariant(SPD(3))
    mean = metric.mean(brain_tensors)
    assert relative_gradient(metric, brain_tensors, mean) <= 1e-10
    assert_allclose(np.linalg.slogdet(mean)[1], np.linalg.slogdet(brain_tensors)[1].mean(), rtol=1e-10)


def test_known_means():
    three = [np.diag([9, 1]), [[5, 4], [4, 5]], np.diag([1, 9])]
    assert_allclose(AffineInvariant(SPD(2)).mean(three), [[3.130655, 0.894988], [0.894988, 3.130655]], atol=1e-6)
    for metric in (AffineInvariant(SPD(3)), LogEuclidean(SPD(3))):
        assert_allclose(metric.mean([np.eye(3), 16 * np.eye(3)], [0.75, 0.25]), 2 * np.eye(3), atol=1e-13)
    turns = from_rotvec(np.radians([[0, 0, 0], [0, 0, 0], [0, 0, 90]]))
    assert_allclose(np.degrees(to_rotvec(BiInvariant(SO3()).mean(turns))), [0, 0, 30], atol=1e-9)
    poses = [np.eye(4), make_pose(turns[2], [2, 0, 0])]
    assert_allclose(LeftInvariant(SE3()).mean(poses), make_pose(from_rotvec([0, 0, np.pi / 4]), [1, 0, 0]), atol=1e-12)


@pytest.mark.parametrize("kind", [AffineInvariant, LogEuclidean, Euclidean])
def test_mean_is_symmetric_bit_for_bit(kind):
    mean = FrechetMean(kind(SPD(3))).fit(1e-4 * np.array([A, B, np.diag([1, 2, 3])])).mean_
    assert_array_equal(mean, mean.T)


def test_far_origin(rng):
    offsets = rng.integers(-1000, 1000, size=(100_000, 3)) / 1024
    fit = FrechetMean(Euclidean(EuclideanSpace(3))).fit(2.0**40 + offsets)
    assert_allclose(fit.mean_ - 2.0**40, offsets.mean(axis=0), atol=2.0**-12)
    assert_allclose(fit.variance_, offsets.var(axis=0).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    "metric", [BiInvariant(SO3()), PlainAngle(PlainRotations()), PlainRound(PlainSphere())], ids=repr
)
def test_widely_spread_data_get_the_lowest_minimum(metric, rng):
    grid = metric.manifold.random_point(3000, rng)
    for _ in range(10):
        points = metric.manifold.random_point(9, rng)
        fit = FrechetMean(metric).fit(points)
        assert fit.variance_ <= (metric.pairwise_dist(grid, points) ** 2).mean(axis=1).min()


def lowest_rotation_variance(quaternions, weights, rng):
    """Plain gradient descent on unit quaternions, from the best of many random starts."""
    centres = Sphere(3).random_point(3000, rng)
    for passes in range(60):
        cosines = centres @ quaternions.T
        halves = np.arccos(np.minimum(abs(cosines), 1 - 1e-16))
        variances = 4 * halves**2 @ weights
        shares = weights * np.sign(cosines) * halves / np.sin(halves)
        centres = centres + 1.5 * (shares @ quaternions - np.vecdot(shares, cosines)[:, None] * centres)
        centres = Sphere(3).projection(centres if passes else centres[variances.argsort()[:150]])
    return variances.min()


@pytest.mark.parametrize(("count", "blur"), [(3, 9), (30, 9), (200, 9), (30, 0.3)])
def test_spread_rotations_beat_a_brute_force_search(count, blur, rng):
    poles = Sphere(3).random_point(16, rng).reshape(2, 8, 4)
    quaternions = Sphere(3).projection(poles[np.arange(count) % 2] + blur * rng.normal(size=(count, 8, 4)))
    weights = np.where(np.arange(8) < 5, 1, rng.exponential(size=(count, 8)))
    found = BiInvariant(SO3()).fit_mean(from_quaternion(quaternions), weights).variance
    for k in range(8):
        lowest = lowest_rotation_variance(quaternions[:, k], weights[:, k] / weights[:, k].sum(), rng)
        assert found[k] <= lowest * (1 + 1e-10)


def test_a_start_on_the_cut_locus():
    points = from_rotvec([[0, 0, np.pi]] * 3)
    assert_allclose(FrechetMean(BiInvariant(SO3()), init=np.eye(3)).fit(points).mean_, points[0], atol=1e-12)


def test_stopping_short_is_never_silent(rng):
    class Noisy(PlainRound):
        def log(self, point, base_point):
            return super().log(point, base_point) * (1 + 1e-4 * rng.normal(size=np.shape(point)))

    with pytest.warns(ConvergenceWarning, match="after 2 passes"):
        assert not FrechetMean(AffineInvariant(SPD(3)), max_iter=2).fit(scattered_spd(rng, 20, 3, 2)).converged_
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        Noisy(PlainSphere()).mean(PlainSphere().projection(rng.normal(1, 0.3, size=(20, 3))))


def test_estimators_use_a_mean_that_a_subclass_supplies(rng):
    class Quick(PlainAffine):
        def mean(self, points, weights=None):
            return AffineInvariant(self.manifold).fit_mean(points, weights, tol=1e-13).mean

    points, weights = scattered_spd(rng, 30, 3, 1), rng.random(30)
    fit = FrechetMean(Quick(SPD(3))).fit(points, sample_weight=weights)
    assert fit.n_iter_ == 1
    assert_allclose(fit.mean_, AffineInvariant(SPD(3)).mean(points, weights), rtol=1e-8)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1, 1], r"\[1\] is -1"), ([0, 0, 0], "all zero"), ([1, 1, np.nan], r"\[2\] is nan"), ([1, 1], "3 samples")],
)
@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), LogEuclidean(SPD(3)), BiInvariant(SO3())], ids=repr)
def test_bad_weights(metric, weights, message):
    points = metric.manifold.random_point(3, 0)
    with pytest.raises(ValueError, match=message):
        metric.mean(points, weights)
    with pytest.raises(ValueError, match=message):
        FrechetMean(metric).fit(points, sample_weight=weights)


@pytest.mark.parametrize(
    ("metric", "count"),
    [(AffineInvariant(SPD(3)), 500_000), (AffineInvariant(SPD(12)), 30_000), (LeftInvariant(SE3()), 300_000)],
    ids=repr,
)
def test_a_mean_needs_less_memory_than_its_input(metric, count):
    points = metric.manifold.random_point(count, 0)
    metric.mean(points[:50])
    tracemalloc.start()
    metric.mean(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes


def test_other_starts_follow_the_weights(rng):
    metric = BiInvariant(SO3())
    for _ in range(8):
        points, chosen, weights = SO3().random_point(2000, rng), rng.choice(2000, 5, replace=False), np.zeros(2000)
        weights[chosen] = 1
        assert metric.fit_mean(points, weights).variance < (1 + 1e-9) * metric.fit_mean(points[chosen]).variance


@pytest.mark.parametrize(("count", "sets"), [(1000, 4), (30_000, 1)])
def test_uniform_rotations_converge(count, sets):
    for seed in range(sets):
        assert FrechetMean(BiInvariant(SO3())).fit(SO3().random_point(count, seed)).converged_


def test_a_log_that_divides_zero_by_zero_at_its_base():
    class Naive(PlainRound):
        def log(self, point, base_point):
            cosine = np.sum(point * base_point, axis=-1, keepdims=True)
            return np.arccos(cosine) * (point - cosine * base_point) / np.sqrt(1 - cosine**2)

    assert_allclose(Naive(PlainSphere()).mean(np.eye(3)), np.full(3, 3**-0.5))
    assert_allclose(Naive(PlainSphere()).mean(np.eye(3)[:1]), [1, 0, 0])


def test_large_matrices_start_near_their_mean_in_any_units(rng):
    metric, units = AffineInvariant(SPD(64)), np.outer(*2 * [np.logspace(-13, 3, 64)])
    series = rng.normal(size=(18, 2, 64, 200)) * rng.lognormal(size=(18, 2, 1, 1))
    points, weights = units * (series @ series.mT), rng.dirichlet(np.ones(18), 2).T
    found = metric.fit_mean(points, weights)
    start, average = metric.initial_mean(points, weights), np.einsum("kb,kbij->bij", weights, points)
    assert (metric.dist(start, found.mean) < 0.1 * metric.dist(average, found.mean)).all()
    assert metric.norm(np.einsum("kb,kbij->bij", weights, metric.log(points, found.mean)), found.mean).max() < 1e-7
