"""What a user overrides is what runs, and a built-in geometry has no other way in."""

import functools
import inspect
import pickle
import tracemalloc
from collections import Counter
from typing import Protocol

import numpy as np
import pytest
from copies import copy_of
from geometries import Derived
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, PlainRound, PlainSphere, ProjectedSphere, scattered_spd

from geodesica import learning, metrics
from geodesica.imaging import Field, gaussian_filter
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, InvalidPointError, Manifold, OpenSubset, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Chart,
    CoordinateMetric,
    Euclidean,
    FlatMetric,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    ProductMetric,
    RiemannianMetric,
    Round,
    WorkingChart,
    checked,
)
from geodesica.testing import check_metric

P, Q = np.eye(3)[:2]
PLANE = EuclideanSpace(2)


class Straight(RiemannianMetric):
    def inner_product(self, u, v, base_point):
        return np.sum(u * v + 0 * base_point, axis=-1)

    def exp(self, tangent_vec, base_point):
        return base_point + tangent_vec

    def log(self, point, base_point):
        return point - base_point


def spied(kind, *names):
    """A subclass that counts the calls of these methods, and the counter."""
    calls = Counter()

    def spy(name):
        def method(self, *arguments, **options):
            calls[name] += 1
            return getattr(kind, name)(self, *arguments, **options)

        return method

    return type("Spied", (kind,), {name: spy(name) for name in names}), calls


USES = {
    "KMeans": lambda metric, X: learning.KMeans(metric, 2, n_init=1, random_state=0).fit(X).cluster_centers_,
    "classifier": lambda metric, X: learning.MinimumDistanceClassifier(metric).fit(X, np.arange(30) % 2).transform(X),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("name", ["dist", "squared_dist", "pairwise_dist", "fit_mean", "chart"])
@pytest.mark.parametrize(("kind", "manifold"), [(Straight, PLANE), (AffineInvariant, SPD(2)), (Round, Sphere(2))])
def test_estimators_call_an_override(kind, manifold, name, use):
    points, (own, calls) = manifold.random_point(30, 0), spied(kind, name)
    assert_allclose(use(own(manifold), points), use(kind(manifold), points), atol=1e-7)
    assert calls[name]


def test_a_closed_form_spares_the_log():
    class Measured(Straight):
        def log(self, point, base_point):
            raise AssertionError

        def dist(self, a, b):
            return np.linalg.norm(np.subtract(a, b), axis=-1)

    metric = Measured(PLANE)
    assert_allclose(metric.pairwise_dist([[0, 0]], [[3, 4], [0, 2]]), [[5, 2]])
    assert metric.squared_dist([0, 0], [3, 4]) == pytest.approx(25)
    with pytest.raises(InvalidPointError, match="Sample 1 of Y"):
        metric.pairwise_dist([[0, 0]], [[3, 4], [0, np.nan]])


def test_a_mean_that_takes_one_set_at_a_time_serves_all_algorithms(rng):
    class Averaging(Straight):
        def mean(self, points, weights=None):
            calls.append(points.shape)
            return np.average(points, axis=0, weights=weights)

    calls, metric, points = [], Averaging(PLANE), rng.normal(size=(30, 2))
    found = learning.MinimumDistanceClassifier(metric).fit(points, np.arange(30) % 2).means_
    assert_allclose(found, [points[::2].mean(axis=0), points[1::2].mean(axis=0)])
    assert len(calls) == 2
    field = Field(rng.normal(size=(3, 3, 3, 2)))
    expected = gaussian_filter(field, 1, metric=Euclidean(PLANE)).values
    assert_allclose(gaussian_filter(field, 1, metric=metric).values, expected, atol=1e-8)
    assert ProductMetric(metric, metric).fit_mean(np.tile(points, 2)).n_iter == 1


TURN = np.array([[0.0, -1], [1, 0]])


class TurnedChart(Chart):
    def to_coords(self, points):
        return (np.asarray(points) - self.base_point) @ TURN

    def from_coords(self, coords):
        return self.base_point + np.asarray(coords) @ TURN.T

    def to_tangent(self, coords):
        return np.asarray(coords) @ TURN.T + 0 * self.base_point

    def from_tangent(self, v):
        return np.asarray(v) @ TURN + 0 * self.base_point


def with_chart(kind):
    return type("Charted", (Straight,), {"chart": lambda self, base_point: kind(self, base_point)})(PLANE)


def test_densities_and_draws_do_not_depend_on_a_charts_axes(rng):
    points, labels = rng.normal(size=(200, 2)) * np.repeat([[3, 0.3], [0.3, 3]], 100, 0), np.repeat([0, 1], 100)
    chart, calls = spied(TurnedChart, "to_coords")
    turned, plain = (learning.GaussianClassifier(m).fit(points, labels) for m in (with_chart(chart), Straight(PLANE)))
    assert_allclose(turned.predict_log_proba(points), plain.predict_log_proba(points), atol=1e-6)
    assert_allclose(turned.laws_[0].score(points[:100]), plain.laws_[0].score(points[:100]))
    assert_allclose(turned.laws_[0].sample(5000, 0).std(axis=0), points[:100].std(axis=0), rtol=0.05)
    for estimator in (learning.FrechetMean, learning.GeometricMedian):
        calls.clear()
        estimator(with_chart(chart)).fit(points)
        assert calls["to_coords"]


def test_check_metric_finds_a_chart_whose_methods_disagree():
    class HalfTurned(TurnedChart):
        to_tangent, from_tangent = Chart.to_tangent, Chart.from_tangent

    points = PLANE.random_point(4, 0)
    check_metric(with_chart(TurnedChart), points)
    with pytest.raises(AssertionError, match="chart coordinates"):
        check_metric(with_chart(HalfTurned), points)


def doubled(self, u, v, base_point):
    return 4 * Round.inner_product(self, u, v, base_point)


@pytest.mark.parametrize("disguise", [lambda f: f, functools.wraps(Round.inner_product), checked])
def test_closed_forms_are_dropped_by_position_whatever_the_function_looks_like(disguise):
    members = {"inner_product": disguise(lambda self, u, v, base_point: doubled(self, u, v, base_point))}
    big = type("Big", (Round,), {"__module__": "geodesica.metrics.big", **members})
    for metric in (big(Sphere(2)), type("Grandchild", (big,), {})(Sphere(2))):
        assert metric.dist(P, Q) == metric.pairwise_dist([P, Q])[0, 1] == pytest.approx(np.pi)
        assert metric.fit_mean([P, Q]).variance == pytest.approx(np.pi**2 / 4)
        assert metric.scalar_curvature(P) == pytest.approx(0.5, rel=1e-5)
        assert (metric.injectivity_radius, metric.is_symmetric_space) == (0, False)


def test_a_subclass_may_say_that_it_keeps_the_geometry():
    class Same(AffineInvariant):
        keeps_geometry = True

        def log(self, point, base_point):
            return super().log(point, base_point)

    class Changed(Same):
        def inner_product(self, u, v, base_point):
            return 4 * super().inner_product(u, v, base_point)

    points = SPD(3).random_point(50, 0)
    expected = AffineInvariant(SPD(3)).fit_mean(points)
    assert all(map(np.array_equal, Same(SPD(3)).fit_mean(points), expected))
    assert Changed(SPD(3)).fit_mean(points).variance == pytest.approx(4 * expected.variance)


class LogByDist(PlainRound):
    def dist(self, a, b):
        return 2 * np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))

    def log(self, point, base_point):
        across = point - np.sum(point * base_point, axis=-1, keepdims=True) * base_point
        return across / np.linalg.norm(across, axis=-1, keepdims=True) * self.dist(point, base_point)[..., None]


class Wider(LogByDist):
    def inner_product(self, u, v, base_point):
        return 4 * super().inner_product(u, v, base_point)


def test_a_users_closed_form_is_dropped_too_but_still_serves_its_own_log():
    metric = pickle.loads(pickle.dumps(Wider(PlainSphere())))
    assert_allclose(metric.log(Q, P), np.pi / 2 * Q)
    assert_allclose(metric.pairwise_dist([P, Q], [P, Q]), [[0, np.pi], [np.pi, 0]])  # its log is 0/0 at the base
    assert metric.dist(P, Q) == pytest.approx(np.pi)


def test_ricci_follows_an_overridden_curvature():
    class Mirrored(Round):
        def curvature(self, u, v, w, base_point):
            return -super().curvature(u, v, w, base_point)

    assert Mirrored(Sphere(2)).scalar_curvature(P) == pytest.approx(-2)


def test_geodesics_follow_overridden_christoffel_symbols():
    class Plane(CoordinateMetric):
        def metric_matrix(self, base_point):
            return np.eye(2)

    own, calls = spied(Plane, "christoffels")
    assert_allclose(own(OpenSubset(2)).exp([1, 2], [0, 1]), [1, 3])
    assert calls["christoffels"]


def test_a_manifolds_overrides_run():
    sphere, calls = spied(Sphere, "to_tangent")
    PlainRound(sphere(2)).resolution(P)
    group, composed = spied(SO3, "compose")
    LeftInvariant(group(), inertia=[1, 2, 3]).exp(SO3().hat([0.1, 0.2, 0]), np.eye(3))
    assert calls["to_tangent"]
    assert composed["compose"]
    assert not sphere(2).may_have_holes
    assert spied(Sphere, "belongs")[0](2).may_have_holes


class Checking(Straight):
    @checked(failure="is too long.")
    def exp(self, tangent_vec, base_point):
        return np.where(abs(tangent_vec) < 5, base_point + tangent_vec, np.nan)


def test_checked_and_unchecked():
    metric = Checking(PLANE)
    assert_array_equal(metric.exp(base_point=[0, 1], tangent_vec=[1, 1]), [1, 2])
    with pytest.raises(InvalidPointError, match="Sample 1 of base_point is not finite"):
        metric.exp([1, 1], [[0, 1], [0, np.inf]])
    with pytest.raises(InvalidPointError, match="Sample 1 of tangent_vec is too long"):
        metric.exp([[1, 1], [9, 9]], [0, 1])
    assert np.isnan(metric.unchecked.exp(np.full(2, 9.0), np.zeros(2))).all()
    with pytest.raises(TypeError, match="does not know the argument x"):
        checked(lambda self, x, base_point: x)


def test_samples_are_validated_once():
    class Counting(SPD):
        def defect(self, array, dtype):
            seen.append(array.size)
            return super().defect(array, dtype)

    seen, points = [], SPD(3).random_point(2000, 0)
    learning.KMeans(AffineInvariant(Counting(3)), 2, n_init=1, random_state=0).fit(points)
    assert points.size <= sum(seen) < 1.5 * points.size


def test_a_users_parameters_are_immutable():
    class Scaled(Straight):
        def __init__(self, manifold, factor):
            super().__init__(manifold)
            self.factor = factor
            self.factor = float(self.factor)

    metric = Scaled(PLANE, 2)
    with pytest.raises(AttributeError, match="immutable"):
        metric.factor = 3
    assert list(inspect.signature(Scaled).parameters) == ["manifold", "factor"]
    assert type("Typed", (Scaled, type(Protocol)("Drawable", (Protocol,), {})), {}).__mro__[1] is Scaled
    assert len({metric, Scaled(PLANE, 2.0), Scaled(PLANE, 3)}) == 2


COPIED = [
    AffineInvariant(SPD(3)),
    AffineInvariant(SPD(5)),
    LogEuclidean(SPD(3)),
    LogCholesky(SPD(3)),
    BuresWasserstein(SPD(3)),
    Round(Sphere(2)),
    LeftInvariant(SE3()),
]


@pytest.mark.parametrize("metric", COPIED, ids=repr)
def test_a_copy_outside_the_package_takes_the_same_steps(metric):
    copy = copy_of(type(metric))(metric.manifold)
    assert not isinstance(copy, type(metric))
    points = metric.geodesic(metric.manifold.random_point(1, 1), metric.manifold.random_point(30, 0), 0.5)
    assert all(map(np.array_equal, copy.fit_mean(points), metric.fit_mean(points)))
    for use in (*USES.values(), lambda metric, X: learning.GeometricMedian(metric).fit(X).median_):
        assert_array_equal(use(copy, points), use(metric, points))
    field = Field(points[:27].reshape(3, 3, 3, *points.shape[1:]))
    assert_array_equal(gaussian_filter(field, 1, metric=copy).values, gaussian_filter(field, 1, metric=metric).values)


@pytest.mark.parametrize("interface", [RiemannianMetric, FlatMetric, WorkingChart, Chart])
def test_no_built_in_class_fills_a_private_hook(interface):
    def descendants(kind):
        return [found for child in kind.__subclasses__() for found in (child, *descendants(child))]

    hooks = {name for name in dir(interface) if name[0] == "_" and callable(getattr(interface, name, None))}
    hooks -= {name for name in hooks if name.endswith("__")}
    built_in = [kind for kind in descendants(interface) if kind.__module__.startswith(f"{metrics.__name__}.")]
    assert built_in
    assert not [(kind, name) for kind in built_in for name in hooks & vars(kind).keys()]


class Circle(Manifold):
    dim, point_shape = 1, (1,)

    def projection(self, array):
        return (array + np.pi) % (2 * np.pi) - np.pi

    def to_tangent(self, array, base_point):
        return array + 0 * base_point


class LongWayRound(Straight):
    def exp(self, tangent_vec, base_point):
        return self.manifold.projection(base_point + tangent_vec)


class ShortWayRound(LongWayRound):
    def log(self, point, base_point):
        return self.manifold.projection(point - base_point)


@pytest.mark.parametrize("angles", [[3, -3, 1], [0.5, 2.2, 1.4, -0.3]])
def test_check_metric_finds_a_log_that_is_not_shortest(angles):
    points = np.array(angles, float)[:, None]
    check_metric(ShortWayRound(Circle()), points)
    with pytest.raises(AssertionError, match="no geodesic is shorter than the log"):
        check_metric(LongWayRound(Circle()), points)


@pytest.mark.parametrize("claim", [{"injectivity_radius": np.inf}, {"curvature_bounds": (-1.0, 0.9)}])
def test_check_metric_finds_a_false_bound(claim):
    with pytest.raises(AssertionError, match="declared bounds"):
        check_metric(type("Boasting", (PlainRound,), claim)(PlainSphere()), Sphere(2).random_point(6, 0))


class Simplex(Manifold):
    def __init__(self, dim):
        self.dim, self.point_shape = dim, (dim + 1,)

    def projection(self, array):
        array = np.maximum(array, 1e-9)
        return array / array.sum(axis=-1, keepdims=True)

    def to_tangent(self, array, base_point):
        return array - array.mean(axis=-1, keepdims=True) + 0 * base_point


class Ball(EuclideanSpace):
    def belongs(self, points):
        return np.linalg.norm(points, axis=-1) < 1


@pytest.mark.parametrize("manifold", [Simplex(2), Simplex(100), Ball(2), Ball(30)], ids=repr)
def test_random_points_belong(manifold):
    points = manifold.random_point(200, 0)
    assert manifold.belongs(points).all()
    assert np.linalg.matrix_rank(points[1:] - points[0]) == manifold.dim


def test_a_manifold_needs_one_account_of_its_tangent_spaces():
    with pytest.raises(TypeError, match="to_tangent_or_tangent_basis"):
        type("Bare", (Manifold,), {"dim": 1, "point_shape": (1,), "projection": lambda self, array: array})()


def test_coordinates_from_to_tangent_alone():
    metric, points = PlainRound(ProjectedSphere(4)), Sphere(4).random_point(6, 0)
    check_metric(metric, points)
    coords = metric.chart(points[0]).to_coords(points)
    expected = Round(Sphere(4)).chart(points[0]).to_coords(points)
    assert_allclose(coords @ coords.T, expected @ expected.T, atol=1e-12)
    nudged = Sphere(4).projection(points[0] + 1e-9)
    assert_allclose(metric.chart(nudged).to_coords(points), coords, atol=1e-6)


def test_centres_and_checks_in_a_dimension_too_large_for_a_basis(rng):
    own, built_in = PlainRound(ProjectedSphere(30_000)), Round(Sphere(30_000))
    points = built_in.manifold.projection(rng.normal(1, 0.5, (12, 30_001)))
    tracemalloc.start()
    mean, median = own.mean(points), learning.GeometricMedian(own).fit(points).median_
    check_metric(own, points)
    check_metric(metrics.QuotientMetric(own, [np.negative]), points * np.resize([1, -1], (12, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * points.nbytes
    assert built_in.dist(mean, built_in.mean(points)) < 1e-9
    assert built_in.dist(median, learning.GeometricMedian(built_in).fit(points).median_) < 1e-7
    with pytest.raises(ValueError, match=r"would take 7 GB.*TangentPCA"):
        learning.TangentSpace(own).fit_transform(points)


@pytest.mark.parametrize("alpha", [1, 1.5, 4])
@pytest.mark.parametrize("shape", ["round", "line", "repeats"])
def test_centres_without_a_basis(alpha, shape, rng):
    built_in, points = AffineInvariant(SPD(6)), scattered_spd(rng, 15, 6, 0.3)
    if shape == "line":
        points = built_in.geodesic(built_in.geodesic(*points[:2], rng.normal(size=15)), points, 0.01)
    if shape == "repeats":
        points[:8] = points[0]
    own, expected = (learning.AlphaCentre(metric, alpha).fit(points) for metric in (PlainAffine(SPD(6)), built_in))
    assert own.spread_ == pytest.approx(expected.spread_, rel=1e-10)
    assert built_in.dist(own.centre_, expected.centre_) < 1e-4


@pytest.mark.parametrize("metric", [BiInvariant(SO3()), ProductMetric([Round(Sphere(1))] * 2)], ids=repr)
def test_the_general_test_of_a_basin_passes_no_local_minimum(metric, rng):
    verdicts = []

    class Trusting(Derived):
        def is_global_mean(self, *arguments):
            verdicts.append(super().is_global_mean(*arguments)[0])
            return np.ones(1, bool)

    chart, local = metric.chart(metric.manifold.random_point(1, 0)[0]), []
    for spread in np.linspace(0.4, 2.5, 60):
        points = chart.from_coords(rng.normal(0, spread / chart.dim**0.5, (rng.integers(3, 40), chart.dim)))
        local.append(Trusting(metric).fit_mean(points).variance > (1 + 1e-8) * metric.fit_mean(points).variance)
    assert any(local)
    assert sum(verdicts) > 10
    assert not (np.array(local) & verdicts).any()


def test_a_chart_for_one_base_point_is_given_one_at_a_time(rng):
    class Lonely(TurnedChart):
        def to_coords(self, points):
            calls.append(self.base_point.shape)
            return (points - self.base_point.reshape(-1, 2)[0]) @ TURN

    calls, metric = [], with_chart(Lonely)
    for count in (3, 100):
        points = rng.normal(size=(5, count, 2))
        assert_allclose(metric.fit_mean(points).variance, points.var(axis=0).sum(axis=1))
    assert set(calls) == {(2,)}
    with pytest.raises(AssertionError, match="batches match loops"):
        check_metric(metric, points[0, :4])


def test_a_sphere_with_another_chart_still_finds_the_lowest_mean():
    class Charted(Round):
        def chart(self, base_point):
            return Chart(self, base_point)

    points = Sphere(2).random_point(7, 42)
    assert Charted(Sphere(2)).fit_mean(points).variance == pytest.approx(Round(Sphere(2)).fit_mean(points).variance)


def test_a_log_may_be_nan_at_its_own_base():
    metric = LogByDist(PlainSphere())
    check_metric(metric, Sphere(2).random_point(5, 0))
    assert_array_equal(ProductMetric(metric, Straight(PLANE)).log([0, 0, 1, 1, 2], [0, 0, 1, 0, 0]), [0, 0, 0, 1, 2])
    large, points = LogByDist(ProjectedSphere(2000)), np.eye(2001)[:4]
    assert learning.TangentPCA(large).fit(points[[0, 0]]).transform(points[:1]).tolist() == [[0, 0]]


def test_a_parameter_may_be_called_curvature():
    metric = PlainRound(PlainSphere())
    metric.curvature = 1.0
    assert metric.scalar_curvature(P) == pytest.approx(2)
