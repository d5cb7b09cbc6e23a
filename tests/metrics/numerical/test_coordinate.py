from itertools import pairwise

import numpy as np
import pytest
from geomstats.geometry.poincare_ball import PoincareBall
from models import Conformal, HalfSpace, Klein, Paraboloid
from numpy.testing import assert_allclose
from scipy.integrate import quad

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA
from geodesica.manifolds import SPD, EuclideanSpace, OpenSubset, Product, Torus
from geodesica.metrics import CoordinateMetric


def in_ball(rng, count, radius):
    x = rng.normal(size=(count, 3))
    return x / np.linalg.norm(x, axis=1, keepdims=True) * radius * rng.random((count, 1)) ** (1 / 3)


def in_half_space(rng, count, spread, unit=1.0):
    x = rng.normal(scale=spread, size=(count, 3))
    return unit * np.column_stack([x[:, :2], np.exp(x[:, 2])])


MODELS = {
    "half-space": (HalfSpace(), -1, lambda rng: in_half_space(rng, 20, 1.5)),
    "in other units": (HalfSpace(radius=1e6), -1e-12, lambda rng: in_half_space(rng, 20, 0.7, 1e-9)),
    "tiny radius": (
        HalfSpace(radius=1e-7),
        -1e14,
        lambda rng: in_half_space(rng, 20, 0.7, 1e5) + np.array([1e7, 0, 0]),
    ),
    "ball, to its edge": (Conformal(-1), -1, lambda rng: in_ball(rng, 20, 0.999)),
    "Klein": (Klein(), -1, lambda rng: in_ball(rng, 20, 0.95)),
    "sphere": (Conformal(1), 1, lambda rng: in_ball(rng, 20, 0.95)),
}


@pytest.mark.parametrize("name", MODELS)
def test_constant_curvature(name, rng):
    metric, curvature, draw = MODELS[name]
    a, b, (u, v) = draw(rng), draw(rng), rng.normal(size=(2, 20, 3))
    assert_allclose(metric.dist(a, b), metric.exact(a, b), rtol=1e-7)
    assert (metric.exact(metric.exp(metric.log(b, a), a), b) < 1e-6 * metric.exact(a, b)).all()
    assert_allclose(metric.sectional_curvature(u, v, a), curvature, rtol=1e-5)
    assert_allclose(metric.ricci(u, u, a), 2 * curvature * metric.inner_product(u, u, a), rtol=1e-5)
    assert_allclose(metric.scalar_curvature(a), 6 * curvature, rtol=1e-5)

    coords = rng.normal(size=(4, 3)) / 2 / abs(curvature) ** 0.5
    angles = np.linalg.norm(coords, axis=1) * np.sqrt(curvature + 0j)
    assert_allclose(metric.chart(a[0]).volume_density(coords), (np.sin(angles) / angles).real ** 2, rtol=1e-5)


def test_close_and_equal_points():
    metric, a = HalfSpace(), np.array([0.3, 0.1, 2.0])
    b = a + np.array([[1e-11, 0, 1e-11], [0, 0, 0]])
    assert_allclose(metric.dist(a, b), metric.exact(a, b), rtol=1e-9)
    assert metric.dist(a, b[:0]).shape == (0,)
    assert_allclose(metric.exp(np.zeros(3), a), a, rtol=0)


def test_christoffel_symbols_and_varying_curvature(rng):
    metric, x = Paraboloid(OpenSubset(2)), rng.normal(size=(2, 5, 2))
    stretch = 1 + (x**2).sum(axis=-1)
    assert_allclose(metric.christoffels(x), (x / stretch[..., None])[..., None, None] * np.eye(2), atol=1e-9)
    assert_allclose(metric.scalar_curvature(x), 2 / stretch**2, atol=1e-7)


def test_transport_round_a_triangle_turns_by_its_area():
    metric, corners = Conformal(1, d=2), np.array([[0.0, 0], [1, 0], [0, 1], [0, 0]])
    vector = np.array([1.0, 0])
    for start, end in pairwise(corners):
        vector = metric.parallel_transport(vector, start, end)
    assert_allclose(vector, [0, 1], atol=1e-8)


class Stereographic(Conformal):
    """With the connection in closed form, since differences make each failed shot at the pole take seconds."""

    def christoffels(self, base_point):
        slopes = -2 * base_point / self.factor(base_point)[..., None]  # of the logarithm of the scale
        one_way = np.eye(2)[:, :, None] * slopes[..., None, None, :]
        return one_way + one_way.mT - slopes[..., None, None] * np.eye(2)


def test_the_short_way_is_found_when_the_straight_segment_lies_near_the_long_one():
    metric, a, b = Conformal(1, d=2), np.array([1.5, 0.2]), np.array([-1.5, 0.2])
    assert_allclose(metric.dist(a, b), metric.exact(a, b), rtol=1e-7)
    with pytest.raises(ValueError, match="did not converge"):
        Stereographic(1, d=2).dist([2, 0], [-2, 0])  # the short way is through infinity, and the straight no minimum


def test_estimators_agree_with_the_poincare_ball(rng):
    points, metric, space = in_ball(rng, 100, 0.8), Conformal(-1), PoincareBall(3)
    fit = FrechetMean(metric).fit(points)
    logs = space.metric.log(points, fit.mean_)
    assert fit.converged_
    assert_allclose(logs.mean(axis=0), 0, atol=1e-9)
    assert_allclose(metric.log(points, fit.mean_), logs, atol=1e-8)
    assert_allclose(TangentPCA(metric).fit(points).explained_variance_.sum(), fit.variance_)


def test_gaussian_on_the_hyperbolic_plane():
    law = RiemannianGaussian.from_moments(HalfSpace(d=2), [0, 1], 0.2 * np.eye(2))

    def moment(power):
        shell = lambda r: np.exp(law.log_normalizer_ - 0.5 * law.concentration_.trace() / 2 * r**2) * np.sinh(r)  # noqa: E731
        return quad(lambda r: 2 * np.pi * shell(r) * r**power, 0, 10)[0]

    assert_allclose([moment(0), moment(2)], [1, 0.4], rtol=0.003)
    assert law.sample(20, 0)[:, 1].min() > 0


class Flat(CoordinateMetric):
    def metric_matrix(self, base_point):
        return np.diag([1.0, 4.0])


def test_geodesics_that_leave_the_domain_raise():
    metric = Flat(OpenSubset(2, lambda x: abs(x[..., 0]) > 1))
    assert_allclose(metric.dist([1 + 1e-9, 0], [4, 2]), 5)
    with pytest.raises(ValueError, match=r"Sample 1 of tangent_vec .* leaves the domain"):
        metric.exp([[1, 0], [-1.5, 0]], [2, 0])
    with pytest.raises(ValueError, match="did not converge"):
        metric.log([-2, 0], [2, 0])
    with pytest.raises(ValueError, match="Sample 1 of a is outside the domain"):
        metric.dist([[2, 0], [0, 0]], [2, 0])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [(np.diag([1.0, -1]), "positive definite"), (np.array([[1.0, 0.5], [0, 1]]), "symmetric"), (np.eye(3), "must map")],
)
def test_wrong_metric_matrices(matrix, message):
    class Wrong(CoordinateMetric):
        def metric_matrix(self, base_point):
            return matrix

    with pytest.raises(ValueError, match=message):
        Wrong(OpenSubset(2)).dist([0, 0], [1, 1])
    with pytest.raises(ValueError, match="needs coordinates"):
        Wrong(SPD(2))


@pytest.mark.parametrize(("height", "width"), [(50, 0.05), (1, 0.1), (50, 0.5)])
def test_a_narrow_bump_in_the_metric(height, width):
    class Bump(CoordinateMetric):
        def metric_matrix(self, base_point):
            return 1 + height * np.exp(-(((base_point[..., None] - 3.37) / width) ** 2))

    metric = Bump(OpenSubset(1))
    exact = quad(lambda x: metric.metric_matrix(np.array([x]))[0, 0] ** 0.5, 0, 10, points=[3, 3.37, 4], limit=200)[0]
    assert_allclose(metric.dist([0], [10]), exact, rtol=1e-7)


def test_code_that_does_not_broadcast_is_named():
    class Summed(CoordinateMetric):
        def metric_matrix(self, base_point):
            return np.eye(2) * (1 + np.sum(base_point**2))

    with pytest.raises(ValueError, match="axis=-1"):
        Summed(OpenSubset(2)).dist([0, 0], [1, 1])
    with pytest.raises(ValueError, match="axis=-1"):
        OpenSubset(2, lambda x: x[1] > 0).belongs([[0, -1], [1, 1]])


@pytest.mark.parametrize("low", [2, 1000, 1e-4])
def test_random_points_of_a_box_away_from_the_origin(low):
    points = OpenSubset(2, lambda x: ((x > low) & (x < 1.5 * low)).all(axis=-1)).random_point(10, 0)
    assert len(np.unique(points)) == 20
    assert abs(points / low - 1.25).max() < 0.25


def test_angles_are_taken_the_shorter_way_round():
    class Cylinder(CoordinateMetric):
        def metric_matrix(self, base_point):
            return np.diag([1.0, 4.0])

    metric, ends = Cylinder(Product(EuclideanSpace(1), Torus(1))), np.array([[-5, 3], [5, -3]])
    assert_allclose(metric.dist(*ends), np.hypot(10, 2 * (2 * np.pi - 6)))
    assert_allclose(abs(metric.mean(ends)), [0, np.pi], atol=1e-9)
