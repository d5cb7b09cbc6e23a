"""Products of manifolds and of metrics."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainRound, PlainSphere

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, InvalidPointError, Product, Sphere, axis_symmetries
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    Chart,
    Euclidean,
    LeftInvariant,
    ProductMetric,
    QuotientMetric,
    RiemannianMetric,
    Round,
)
from geodesica.testing import check_metric

TORUS = ProductMetric([Round(Sphere(1))] * 2)
MIXED = ProductMetric(AffineInvariant(SPD(2)), Round(Sphere(2)), Euclidean(EuclideanSpace(1)))
METRICS = [
    TORUS,
    MIXED,
    ProductMetric(PlainRound(PlainSphere()), BiInvariant(SO3())),
    ProductMetric(TORUS, QuotientMetric(Round(Sphere(2)), axis_symmetries())),
    ProductMetric(LeftInvariant(SE3())),
]
every_metric = pytest.mark.parametrize("metric", METRICS, ids=repr)


@every_metric
def test_laws(metric):
    check_metric(metric, metric.manifold.random_point(5, 0))
    copy = pickle.loads(pickle.dumps(metric))
    assert (copy, hash(copy)) == (metric, hash(metric))
    assert METRICS.count(metric) == 1


@every_metric
def test_estimators(metric, rng):
    space = metric.manifold
    points = metric.chart(space.random_point(1, 0)[0]).from_coords(rng.normal(0, 0.2, (60, space.dim)))
    weights = rng.random(60)
    mean = FrechetMean(metric).fit(points, sample_weight=weights)
    for factor, part, own in zip(metric.factors, space.split(points), space.split(mean.mean_), strict=True):
        assert_allclose(own, factor.mean(part, weights), atol=1e-12)
    assert TangentPCA(metric).fit(points, sample_weight=weights).explained_variance_.sum() == pytest.approx(
        mean.variance_
    )
    assert_allclose(TangentSpace(metric).fit_transform(points).mean(axis=0), 0, atol=1e-9)
    assert space.belongs(RiemannianGaussian(metric).fit(points).sample(5, 0)).all()
    assert_allclose(metric.mean(points.reshape(20, 3, -1))[1], metric.mean(points[1::3]), atol=1e-9)


def test_the_parts_agree_with_what_is_derived_for_the_whole(rng):
    base, end = MIXED.manifold.random_point(2, 0)
    fast, derived, coords = MIXED.chart(base), Chart(MIXED, base), rng.normal(size=(20, 6))
    assert_allclose(fast.from_coords(coords), derived.from_coords(coords), atol=1e-9)
    assert_array_equal(fast.contains(2 * coords), derived.contains(2 * coords))
    assert_allclose(fast.volume_density(coords / 2), derived.volume_density(coords / 2), rtol=1e-5)
    assert_allclose(MIXED.log_volume_element(end), RiemannianMetric.log_volume_element(MIXED, end))
    u, v, w = fast.to_tangent(coords[:3])
    assert_allclose(
        MIXED.parallel_transport(v, base, end), RiemannianMetric.parallel_transport(MIXED, v, base, end), atol=1e-5
    )
    assert_allclose(MIXED.curvature(u, v, w, base), RiemannianMetric.curvature(MIXED, u, v, w, base), atol=1e-4)
    assert MIXED.scalar_curvature(base) == pytest.approx(2 - 1, abs=1e-4)


def test_split_and_join():
    space, tensors = Product(SPD(2), Sphere(2)), SPD(2).random_point(4, 0)
    assert space == Product([SPD(2), Sphere(2)])
    points = space.join(tensors, [0, 0, 1])
    assert points.shape == (4, 7)
    assert_array_equal(space.split(points)[0], tensors)
    assert_array_equal(space.join(space.split(points)), points)
    assert space.validate(points) is points
    assert_allclose(space.validate(space.join(tensors, [0, 0, 1.0001])), points)
    with pytest.raises(ValueError, match="2 parts"):
        space.join(tensors)


def test_large_batches_equal_small_ones():
    points = MIXED.manifold.random_point(1000, 0)
    for layout in (points, np.asfortranarray(points), np.repeat(points, 2, axis=0)[::2]):
        assert_array_equal(MIXED.manifold.join(*MIXED.manifold.split(layout)), points)
        assert_allclose(MIXED.log(layout, points[0])[-5:], MIXED.log(points[-5:], points[0]))


def test_points_are_checked_for_a_plain_factor():
    metric = METRICS[2]
    points = metric.manifold.random_point(3, 0)
    points[1, :3] *= 2
    for call in (metric.log, metric.dist, lambda x, _: metric.exp(0 * x, x)):
        with pytest.raises(InvalidPointError, match=r"Sample 1 .* factor 0"):
            call(points, points[0])


def test_errors_name_the_first_sample_and_its_factor():
    points = MIXED.manifold.random_point(5, 0)
    good, zero = points[0].copy(), np.zeros(8)
    points[3, :4] *= -1
    points[2, 4:7] *= 2
    assert MIXED.manifold.belongs(points).tolist() == [True, True, False, False, True]
    for call in [
        lambda: MIXED.log(points, good),
        lambda: MIXED.exp(zero, points),
        lambda: MIXED.inner_product(zero, zero, points),
        lambda: MIXED.dist(good, points),
        lambda: MIXED.chart(good).to_coords(points),
        lambda: FrechetMean(MIXED).fit(points),
    ]:
        with pytest.raises(InvalidPointError, match=r"Sample 2 of .* factor 1, Sphere\(2\), that is not a unit"):
            call()
    with pytest.raises(InvalidPointError, match=r"factor 1.*not tangent"):
        MIXED.exp(good, good)


@pytest.mark.parametrize("make", [Product, ProductMetric, lambda: Product(TORUS), lambda: ProductMetric(Sphere(1))])
def test_wrong_factors_are_refused(make):
    with pytest.raises(ValueError, match="needs one or more"):
        make()
