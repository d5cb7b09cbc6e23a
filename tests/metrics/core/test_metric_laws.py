"""Laws that every metric obeys, built in or written by a user."""

import pickle

import numpy as np
import pytest
from geometries import BUILT_IN, LARGE, PLAIN, aligned, built_in, every_metric, sample
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine

from geodesica.manifolds import SPD, Correlation, FixedRankPSD, Simplex
from geodesica.metrics import (
    AffineInvariant,
    Chart,
    RiemannianMetric,
    RightInvariant,
)


def close(actual, expected, tolerance=1e-11):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@every_metric
def test_exp_undoes_log_whose_norm_is_the_distance(metric):
    a, b = metric.manifold.random_point(11, 0), metric.manifold.random_point(11, 1)
    vectors = metric.log(b, a)
    close(aligned(metric, metric.exp(vectors, a), b), b)
    close(metric.norm(vectors, a), metric.dist(a, b))
    close(metric.dist(b, a) ** 2, metric.squared_dist(a, b))
    close(metric.manifold.to_tangent(vectors, a), vectors)


@every_metric
def test_geodesics_have_constant_speed_under_the_inner_product(metric):
    a, b = metric.manifold.random_point(2, 0)
    t, step = np.linspace(0, 1, 5), 1e-5
    path = metric.geodesic(a, b, t)
    velocity = (metric.geodesic(a, b, t + step) - metric.geodesic(a, b, t - step)) / (2 * step)
    close(aligned(metric, path[[0, -1]], [a, b]), np.stack([a, b]))
    close(metric.dist(a, path), t * metric.dist(a, b))
    close(metric.norm(velocity, path), np.full(5, metric.dist(a, b)), 1e-7)


@every_metric
def test_charts_are_orthonormal(metric):
    base, *points = metric.manifold.random_point(6, 0)
    points, chart = np.array(points), metric.chart(base)
    coords, vectors = chart.to_coords(points), metric.log(points, base)
    assert coords.shape == (5, metric.manifold.dim)
    close(coords @ coords.T, metric.inner_product(vectors[:, None], vectors, base))
    close(aligned(metric, chart.from_coords(coords), points), points)
    close(chart.to_tangent(coords), vectors)
    close(chart.from_tangent(vectors), coords)
    assert chart.contains(coords).all()


@built_in
def test_closed_forms_equal_what_is_derived_from_exp_log_and_inner_product(metric):
    base, *points = metric.manifold.random_point(6, 0)
    points, fast, derived = np.array(points), metric.chart(base), Chart(metric, base)
    coords = derived.to_coords(points)
    own = fast.to_coords(points)
    close(own @ own.T, coords @ coords.T, 1e-9)
    has_own_axes = isinstance(metric.manifold, Correlation | Simplex | FixedRankPSD)
    if not (has_own_axes or isinstance(metric, RightInvariant)):  # its basis is that of world-frame twists
        close(own, coords, 1e-9)
    close(fast.volume_density(own), derived.volume_density(coords), 1e-6)
    close(metric.volume_density(metric.log(points, base), base), fast.volume_density(own))
    assert_array_equal(fast.contains(2.5 * own), derived.contains(2.5 * coords))
    close(metric.log_volume_element(points), RiemannianMetric.log_volume_element(metric, points), 1e-9)


@every_metric
@pytest.mark.parametrize(("left", "right"), [((), (3,)), ((3,), ()), ((2, 1), (3,)), ((3,), (2, 1)), ((2, 3), (2, 1))])
def test_leading_axes_broadcast_like_a_loop(metric, left, right):
    manifold = metric.manifold
    a = manifold.random_point(int(np.prod(left)), 0).reshape(left + manifold.point_shape)
    b = manifold.random_point(int(np.prod(right)), 1).reshape(right + manifold.point_shape)
    shape = np.broadcast_shapes(left, right)
    pairs = list(
        zip(
            *(np.broadcast_to(x, shape + manifold.point_shape).reshape(-1, *manifold.point_shape) for x in (a, b)),
            strict=True,
        )
    )
    operations = [
        metric.dist,
        metric.log,
        lambda a, b: metric.exp(0.5 * metric.log(a, b), b),
        lambda a, b: metric.geodesic(a, b, 0.3),
        lambda a, b: metric.chart(b).to_coords(a),
        lambda a, b: metric.chart(b).from_coords(metric.chart(a).to_coords(manifold.random_point(1, 2)[0]) / 9),
    ]
    for operation in operations:
        looped = np.array([operation(*pair) for pair in pairs])
        close(operation(a, b), looped.reshape(shape + looped.shape[1:]))


@every_metric
def test_pairwise_distances(metric):
    X, Y = metric.manifold.random_point(9, 0), metric.manifold.random_point(4, 1)
    close(metric.pairwise_dist(X, Y), np.array([metric.dist(x, Y) for x in X]))
    within = metric.pairwise_dist(X)
    close(within, metric.pairwise_dist(X, X), 1e-10)
    assert_array_equal(within, within.T)
    assert not within.diagonal().any()


@built_in
def test_empty_batches(metric):
    base, none = metric.manifold.random_point(1, 0)[0], metric.manifold.random_point(0, 0)
    assert metric.dist(none, base).shape == (0,)
    assert metric.exp(metric.log(none, base), base).shape == none.shape
    assert metric.chart(base).to_coords(none).shape == (0, metric.manifold.dim)
    assert metric.mean(np.stack([none, none])).shape == none.shape
    with pytest.raises(ValueError, match="at least one sample"):
        metric.mean(none)


@every_metric
def test_read_only_and_strided_arrays_work(metric):
    points = sample(metric, 10, 0)
    awkward = np.asfortranarray(np.repeat(points, 2, axis=0))[::2]
    awkward.setflags(write=False)
    close(metric.dist(awkward, awkward[0]), metric.dist(points, points[0]))
    close(metric.mean(awkward), metric.mean(points), 1e-9)
    assert_array_equal(awkward, points)


@every_metric
def test_metrics_are_immutable_values(metric):
    copy = pickle.loads(pickle.dumps(metric))
    assert copy == metric
    assert hash(copy) == hash(metric)
    assert [other == metric for other in BUILT_IN + PLAIN + LARGE].count(True) == 1
    with pytest.raises(AttributeError, match="immutable"):
        copy.manifold = SPD(7)


def test_a_subclass_that_changes_a_built_in_geometry_loses_its_closed_forms():
    class Doubling:
        def inner_product(self, u, v, base_point):
            return 4 * super().inner_product(u, v, base_point)

    class Doubled(Doubling, AffineInvariant):
        pass

    points, doubled, scaled = SPD(3).random_point(5, 0), Doubled(SPD(3)), AffineInvariant(SPD(3), scale=4)
    close(doubled.dist(points[0], points[1]), scaled.dist(points[0], points[1]))
    close(doubled.chart(points[0]).to_coords(points), scaled.chart(points[0]).to_coords(points))
    close(doubled.fit_mean(points).variance, scaled.fit_mean(points).variance)


def test_derived_chart_is_orthonormal_at_an_ill_conditioned_point():
    base, metric = np.array([[1.0, 9e-5, 0], [9e-5, 1e-8, 0], [0, 0, 1e-4]]), PlainAffine(SPD(3))
    vectors = metric.chart(base).to_tangent(np.eye(6))
    close(metric.inner_product(vectors[:, None], vectors, base), np.eye(6), 1e-9)
