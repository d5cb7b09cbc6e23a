import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere, conditioned_spd, scattered_spd
from scipy.spatial.transform import Rotation
from scipy.special import exprel
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from geodesica.learning import AlphaCentre, FrechetMean, GeometricMedian, GroupMean, RobustMean
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, LieGroup, Sphere, from_rotvec, make_pose
from geodesica.metrics import AffineInvariant, BiInvariant, BuresWasserstein, Euclidean, LeftInvariant, Round

PLANE, TENSORS, TURNS = Euclidean(EuclideanSpace(2)), AffineInvariant(SPD(3)), BiInvariant(SO3())
METRICS = [
    PLANE,
    TENSORS,
    TURNS,
    AffineInvariant(SPD(10)),
    BuresWasserstein(SPD(3)),
    LeftInvariant(SE3(), 0.5),
    Round(Sphere(4)),
    PlainAffine(SPD(2)),
    PlainRound(PlainSphere()),
]


def cloud(metric, rng, count, spread=0.3):
    chart = metric.chart(metric.manifold.random_point(1, rng)[0])
    return chart.from_coords(rng.normal(size=(count, chart.dim)) * spread / chart.dim**0.5)


def median_gradient(metric, points, median, weights=None):
    coords = metric.chart(median).to_coords(points)
    return np.linalg.norm(np.average(coords / np.linalg.norm(coords, axis=1)[:, None], axis=0, weights=weights))


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_centres_zero_their_gradients(metric, rng):
    points, weights = cloud(metric, rng, 200), rng.random(200)
    median = GeometricMedian(metric).fit(points, sample_weight=weights).median_
    assert median_gradient(metric, points, median, weights) < 1e-8
    assert_array_equal(AlphaCentre(metric, 1).fit(points, sample_weight=weights).centre_, median)
    square = AlphaCentre(metric, 2).fit(points, sample_weight=weights).centre_
    assert metric.dist(square, metric.mean(points, weights)) < 1e-8


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_a_median_on_a_sample_is_that_sample(metric, rng):
    points = cloud(metric, rng, 7)
    line = metric.geodesic(points[0], points[1], np.array([0, 0.1, 0.15, 0.7, 1]))
    for X, weights, index in [
        (points[:1], None, 0),
        (points[[2] * 4], None, 0),
        (points[:2], [1, 1.001], 1),
        (points, [1, 1, 1, 6.01, 1, 1, 1], 3),
        (points[[0, 1, 4, 4, 2, 4, 4]], None, 2),
        (line, None, 2),
        (line, [1, 1, 0, 1, 1.5], 3),
    ]:
        median = GeometricMedian(metric).fit(X, sample_weight=weights).median_
        assert_allclose(median, X[index], rtol=1e-14, atol=1e-14)
    assert metric.dist(GeometricMedian(metric).fit(points[:2]).median_, metric.mean(points[:2])) < 1e-9


@pytest.mark.parametrize("degrees", [60, 119, 119.9999, 120.0001, 150])
@pytest.mark.parametrize("scale", [1e-20, 1e12])
def test_fermat_point_from_any_start(degrees, scale):
    sine, cosine = np.sin(np.radians(degrees / 2)), np.cos(np.radians(degrees / 2))
    points = scale * np.array([[0, 0], [cosine, sine], [cosine, -sine]])
    for init in (None, *points):
        median = GeometricMedian(PLANE, init=init).fit(points).median_
        assert_allclose(median / scale, [max(cosine - sine / 3**0.5, 0), 0], atol=1e-8)


def test_medians_of_hard_samples(rng, brain_tensors):
    far = np.concatenate([rng.normal(size=(30, 2)), np.full((9, 2), 1e13)])
    for metric, points in [(PLANE, far), (TENSORS, brain_tensors), (TENSORS, 1e-26 * scattered_spd(rng, 99, 3, 2.5))]:
        assert median_gradient(metric, points, GeometricMedian(metric).fit(points).median_) < 1e-8
    factor, white = np.linalg.cholesky(conditioned_spd(rng, 3, 1e10)), scattered_spd(rng, 40, 3, 0.3)
    plain, skewed = (GeometricMedian(TENSORS).fit(X).median_ for X in (white, factor @ white @ factor.T))
    assert TENSORS.dist(skewed, factor @ plain @ factor.T) < 1e-4
    values = rng.exponential(size=(2001, 1))
    assert GeometricMedian(Euclidean(EuclideanSpace(1))).fit(values).median_ == np.median(values)


def test_limits_of_alpha(rng):
    points = np.concatenate([[[-1, 0], [1, 0]], rng.uniform(0, 0.6, size=(40, 2))])
    assert abs(AlphaCentre(PLANE, 1e4).fit(points).centre_).max() < 0.03
    points = np.concatenate([rng.normal(size=(40, 2)), 3 + 1e-3 * rng.normal(size=(15, 2))])
    costs = (PLANE.pairwise_dist(points) ** 0.1).sum(axis=1)
    assert_array_equal(AlphaCentre(PLANE, 0.1).fit(points).centre_, points[costs.argmin()])


@pytest.mark.parametrize("metric", [TURNS, Round(Sphere(1)), PlainRound(PlainSphere())], ids=repr)
@pytest.mark.parametrize("alpha", [0.5, 1, 4])
def test_spread_samples_get_the_lowest_centre(metric, alpha, rng):
    grid = metric.manifold.random_point(5000, rng)
    for count in (4, 11, 30):
        points = metric.manifold.random_point(count, rng)
        costs = (metric.pairwise_dist(np.concatenate([grid, points]), points) ** alpha).mean(axis=1)
        assert AlphaCentre(metric, alpha).fit(points).spread_ ** alpha <= costs.min() * (1 + 1e-9)


@pytest.mark.parametrize("metric", [TENSORS, TURNS, LeftInvariant(SE3()), PlainAngle(PlainRotations())], ids=repr)
@pytest.mark.parametrize("width", [0.001, 1])
def test_robust_mean_drops_a_cluster_of_forty_percent(metric, width, rng):
    chart = metric.chart(metric.manifold.random_point(1, rng)[0])
    coords = rng.normal(size=(200, chart.dim))
    coords[:80] = width * coords[:80] + 10 / chart.dim**0.5
    points = chart.from_coords(0.05 * coords)
    fit = RobustMean(metric).fit(points)
    assert not fit.inliers_[:80].any()
    assert fit.inliers_[80:].mean() > 0.94
    assert fit.converged_
    assert metric.dist(fit.mean_, metric.mean(points[fit.inliers_])) < 1e-9


@pytest.mark.parametrize("level", [0.9, 0.99])
def test_robust_covariance_is_consistent(level, rng):
    deviations = np.array([1e-4, 1e3])
    fit = RobustMean(PLANE, level).fit(rng.normal(size=(30_000, 2)) * deviations)
    assert_allclose(fit.inliers_.mean(), level, atol=0.08 * (1 - level) + 0.002)
    assert_allclose(fit.covariance_ / np.outer(deviations, deviations), np.eye(2), atol=0.05)


def test_robust_mean_with_few_or_degenerate_samples(rng):
    metric, points = AffineInvariant(SPD(8)), scattered_spd(rng, 30, 8, 0.1)
    points[:12] *= 3
    fit = RobustMean(metric).fit(points)
    assert not fit.inliers_[:12].any()
    assert fit.inliers_.sum() >= 17
    assert np.linalg.eigvalsh(fit.covariance_)[0] > 0
    for count in (1, 2, 9, 90):
        assert_allclose(RobustMean(metric).fit(points[[0] * count]).mean_, points[0], atol=1e-12)
    weights = np.append(0, np.ones(99))
    planar = from_rotvec(np.append(rng.normal(scale=0.1, size=90), np.full(10, 2))[:, None] * [0, 0, 1])
    inliers = RobustMean(TURNS).fit(planar, sample_weight=weights).inliers_
    assert not inliers[[0, *range(90, 100)]].any()
    assert inliers.sum() > 84


class Scalings(LieGroup):
    """The maps x ↦ eᵃ·x + b of the line, as (a, b)."""

    dim, point_shape, identity = 2, (2,), np.zeros(2)

    def compose(self, a, b):
        return np.stack([a[..., 0] + b[..., 0], a[..., 1] + np.exp(a[..., 0]) * b[..., 1]], axis=-1)

    def inverse(self, point):
        return np.stack([-point[..., 0], -np.exp(-point[..., 0]) * point[..., 1]], axis=-1)

    def hat(self, twist):
        return twist

    vee = projection = hat

    def group_exp(self, twist):
        return np.stack([twist[..., 0], twist[..., 1] * exprel(twist[..., 0])], axis=-1)

    def group_log(self, point):
        return np.stack([point[..., 0], point[..., 1] / exprel(point[..., 0])], axis=-1)


@pytest.mark.parametrize("group", [SO3(), SE3(), PlainRotations(), Scalings()], ids=repr)
@pytest.mark.parametrize("count", [2, 25, 600])
def test_group_mean_is_equivariant(group, count, rng):
    points, weights = group.group_exp(0.8 * rng.normal(size=(count, group.dim))), rng.random(count)
    left, right = group.random_point(2, rng)

    def mean(X):
        return GroupMean(group).fit(X, sample_weight=weights).mean_

    assert abs(weights @ group.group_log(group.compose(group.inverse(mean(points)), points))).max() < 1e-9 * count
    moved = group.compose(left, group.compose(points, right))
    assert_allclose(mean(moved), group.compose(left, group.compose(mean(points), right)), atol=1e-8)
    assert_allclose(mean(group.inverse(points)), group.inverse(mean(points)), atol=1e-8)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-12, 0), (1e9, 0), (1, 1e7)])
def test_group_mean_in_any_units(unit, origin, rng):
    poses = make_pose(from_rotvec([[0, 0, 0], [0, 0, np.pi / 2]]), unit * np.array([[0, 0, 0], [2, 0, 0]]) + origin)
    mean = GroupMean(LeftInvariant(SE3())).fit(poses).mean_
    assert_allclose((mean[:3, 3] - origin) / unit, [1, 1 - 2**0.5, 0], atol=1e-8)
    assert_allclose(Rotation.from_matrix(mean[:3, :3]).as_rotvec(), [0, 0, np.pi / 4], atol=1e-12)
    shifts = rng.normal(size=(50, 3))
    mean = GroupMean(SE3()).fit(make_pose(from_rotvec([1, 2, 0]), unit * shifts + origin)).mean_
    assert_allclose((mean[:3, 3] - origin) / unit, shifts.mean(axis=0), atol=1e-7)


def test_group_mean_of_spread_rotations_is_the_frechet_mean(rng):
    points = SO3().random_point(30, rng)
    assert_allclose(GroupMean(SO3()).fit(points).mean_, FrechetMean(TURNS).fit(points).mean_, atol=1e-9)


@pytest.mark.parametrize("kind", [GeometricMedian, AlphaCentre, RobustMean, GroupMean])
def test_estimator_manners(kind, rng):
    points = cloud(TURNS, rng, 20).astype(np.float32)
    points.setflags(write=False)
    fit = pickle.loads(pickle.dumps(clone(kind(TURNS)).fit(points[::2])))
    centre = next(getattr(fit, name) for name in ("median_", "centre_", "mean_") if hasattr(fit, name))
    assert TURNS.dist(centre, TURNS.mean(points[::2])) < 0.3
    with pytest.raises(ValueError, match=r"Sample 1 .* reflection"):
        kind(TURNS).fit([np.eye(3), -np.eye(3)])
    with pytest.raises(ValueError, match="all zero"):
        kind(TURNS).fit(points, sample_weight=np.zeros(20))


def test_bad_settings(rng):
    points = SE3().random_point(20, rng)
    metric = LeftInvariant(SE3())
    for estimator, message in [
        (AlphaCentre(metric, 0), "alpha"),
        (RobustMean(metric, 1), "level"),
        (GeometricMedian(metric, init=points), "one point"),
        (GroupMean(TENSORS), "Lie group"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(points)
    for estimator in (GeometricMedian(metric, max_iter=1), GroupMean(metric, max_iter=1)):
        with pytest.warns(ConvergenceWarning):
            assert not estimator.fit(points).converged_
