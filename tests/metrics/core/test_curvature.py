"""Transport and curvature: closed forms against the numerical route, and that against known values."""

import numpy as np
import pytest
from geometries import Derived, assert_same_geometry, built_in
from geomstats.geometry.spd_matrices import SPDMatrices
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from models import Paraboloid
from numpy.testing import assert_allclose
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere

from geodesica.learning import RiemannianGaussian, SmallVarianceGaussian
from geodesica.manifolds import SO3, SPD, OpenSubset
from geodesica.metrics import AffineInvariant, BiInvariant
from geodesica.testing import check_metric


@built_in
def test_closed_forms_match_the_numerical_route(metric):
    points = metric.manifold.random_point(10, 0).reshape(5, 2, *metric.manifold.point_shape)
    assert_same_geometry(metric, Derived(metric), points, 1e-6)
    u, v = metric.log(points[1:3], points[0])
    assert_allclose(Derived(metric).ricci(u, v, points[0]), metric.ricci(u, v, points[0]), atol=1e-6)
    assert_allclose(Derived(metric).scalar_curvature(points[0]), metric.scalar_curvature(points[0]), atol=1e-6)


def test_the_numerical_route_where_curvature_varies():
    metric = Paraboloid(OpenSubset(2))
    assert_same_geometry(metric, Derived(metric), 0.5 * metric.manifold.random_point(5, 0), 1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
@pytest.mark.parametrize(
    ("metric", "scalar"),
    [(PlainRound(PlainSphere()), 2), (PlainAngle(PlainRotations()), 1.5), (PlainAffine(SPD(3)), -3.75)],
)
def test_scalar_curvature_of_plain_subclasses_in_any_unit(metric, scalar, unit):
    assert_allclose(
        Derived(metric, unit).scalar_curvature(metric.manifold.random_point(3, 0)) * unit**2, scalar, rtol=1e-7
    )


def test_the_sign_is_that_of_the_sphere():
    metric, (x, y, z) = PlainRound(PlainSphere()), np.eye(3)
    assert_allclose(metric.curvature(x, y, y, z), x, atol=1e-8)
    assert_allclose(metric.sectional_curvature(x, [1e-6 * y + x, 1e5 * y], z), 1, rtol=1e-7)
    with pytest.raises(ValueError, match="span no plane"):
        metric.sectional_curvature(x, 3 * x, z)


@pytest.mark.parametrize(
    ("metric", "space"), [(AffineInvariant(SPD(3)), SPDMatrices(3)), (BiInvariant(SO3()), SpecialOrthogonal(3))]
)
def test_transport_agrees_with_geomstats(metric, space):
    base, end, other = metric.manifold.random_point(3, 0)
    v = metric.log(other, base)
    assert_allclose(
        metric.parallel_transport(v, base, end), space.metric.parallel_transport(v, base, end_point=end), atol=1e-12
    )


@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), PlainAffine(SPD(3))], ids=repr)
def test_the_small_variance_gaussian(metric):
    trace = np.array([1, 0, 0, 1, 0, 1])
    ricci, mean = -(3 * np.eye(6) - np.outer(trace, trace)) / 4, SPD(3).random_point(1, 0)[0]
    covariance = np.diag([1, 2, 3, 1, 2, 3]) * 0.01
    approximate, exact = (
        kind.from_moments(metric, mean, covariance) for kind in (SmallVarianceGaussian, RiemannianGaussian)
    )
    assert_allclose(approximate.concentration_, np.linalg.inv(covariance) - ricci / 3, atol=1e-6)
    assert_allclose(approximate.concentration_, exact.concentration_, atol=0.01)
    assert_allclose(approximate.log_normalizer_, -0.5 * np.linalg.slogdet(2 * np.pi * covariance)[1], atol=1e-3)


def test_a_variance_too_large_for_the_approximation():
    with pytest.raises(ValueError, match="too large"):
        SmallVarianceGaussian.from_moments(BiInvariant(SO3()), np.eye(3), 7 * np.eye(3))


def test_a_sphere_whose_log_is_noisy_between_close_points(rng):
    class Arccos(PlainRound):
        def log(self, point, base_point):
            cosine = np.clip(np.sum(point * base_point, axis=-1, keepdims=True), -1, 1)
            across = point - cosine * base_point
            return np.arccos(cosine) * across / np.maximum(np.linalg.norm(across, axis=-1, keepdims=True), 1e-300)

    metric, points = Arccos(PlainSphere()), PlainSphere().random_point(200, rng)
    vectors = np.cross(points, [0, 0, 1])
    assert_allclose(metric.scalar_curvature(points), 2, atol=1e-5)
    assert_allclose(metric.parallel_transport(vectors, points, points), vectors, atol=1e-7)
    for spread in (0.3, 0.03):
        check_metric(metric, PlainSphere().projection(rng.normal([1, 2, 2], spread, (10, 3))))
