"""The sphere, against closed forms, 50-digit arithmetic and geomstats."""

import numpy as np
import pytest
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.learning.frechet_mean import FrechetMean as TheirMean
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA
from geodesica.manifolds import InvalidPointError, Sphere
from geodesica.metrics import Chart, RiemannianMetric, Round
from geodesica.testing import check_metric

mpmath = optional("mpmath")

S2 = Round(Sphere(2))
E1, E2, E3 = np.eye(3)


def cloud(rng, d, count, spread):
    return Round(Sphere(d)).chart(Sphere(d).random_point(1, 5)[0]).from_coords(rng.normal(0, spread, (count, d)))


@pytest.mark.parametrize("d", [1, 2, 5, 30])
def test_laws(d):
    check_metric(Round(Sphere(d)), Sphere(d).random_point(8, 0), tol=1e-8)


@pytest.mark.parametrize("d", [1, 2, 4])
def test_closed_forms_equal_the_derived_ones(d, rng):
    metric = Round(Sphere(d))
    base, end = metric.manifold.random_point(2, 0)
    fast, derived = metric.chart(base), Chart(metric, base)
    points = metric.manifold.random_point(9, 1)
    coords = fast.to_coords(points)
    assert_allclose(coords, derived.to_coords(points), atol=1e-13)
    assert_allclose(fast.volume_density(coords), derived.volume_density(coords), rtol=1e-5)
    assert_array_equal(fast.contains(2 * coords), derived.contains(2 * coords))
    assert_allclose(metric.log_volume_element(points), RiemannianMetric.log_volume_element(metric, points), atol=1e-13)
    u, v, w = fast.to_tangent(rng.normal(size=(3, d)))
    assert_allclose(
        metric.parallel_transport(v, base, end), RiemannianMetric.parallel_transport(metric, v, base, end), atol=1e-6
    )
    assert_allclose(metric.curvature(u, v, w, base), RiemannianMetric.curvature(metric, u, v, w, base), atol=1e-4)
    assert_allclose(metric.ricci(u, v, base), RiemannianMetric.ricci(metric, u, v, base), atol=1e-12)
    assert_allclose(metric.scalar_curvature(base), RiemannianMetric.scalar_curvature(metric, base), atol=1e-12)


@pytest.mark.parametrize("gap", [1e-3, 1e-8, 1e-13])
@pytest.mark.parametrize("pole", [1, -1])
def test_exact_near_both_poles(gap, pole):
    base = Sphere(2).random_point(1, 3)[0]
    point = pole * S2.chart(base).from_coords([0.6 * gap, 0.8 * gap])
    with mpmath.workdps(50):
        x, b = (mpmath.matrix(v.tolist()) / mpmath.norm(v.tolist()) for v in (point, base))
        across = x - (x.T * b)[0] * b
        angle = mpmath.atan2(mpmath.norm(across), (x.T * b)[0])
        expected = np.array([float(entry) for entry in across * angle / mpmath.norm(across)])
    assert_allclose(S2.dist(point, base), float(angle), rtol=2e-15)
    assert_allclose(S2.pairwise_dist([point, base])[0, 1], float(angle), rtol=2e-15)
    assert_allclose(S2.log(point, base), expected, rtol=0, atol=2e-15 * float(angle))


@pytest.mark.parametrize("d", [1, 2, 7])
def test_the_antipode(d):
    metric = Round(Sphere(d))
    base = np.concatenate([np.eye(d + 1), Sphere(d).random_point(50, 0)])
    for opposite in (-base, -base * (1 + 2e-16)):
        vectors = metric.log(opposite, base)
        assert_allclose(np.linalg.norm(vectors, axis=1), np.pi, rtol=1e-15)
        assert_allclose(np.vecdot(vectors, base), 0, atol=3e-15)
        assert_allclose(metric.exp(vectors, base), opposite, atol=3e-15)
        assert_allclose(metric.parallel_transport(vectors, base, opposite), -vectors, atol=1e-14)
        assert_allclose(metric.dist(opposite, base), np.pi, rtol=1e-15)
    assert S2.dist(E1, [1, 1e-9, 0]) == pytest.approx(1e-9, rel=1e-15, abs=0)


def test_the_chart_of_the_circle_is_the_anticlockwise_angle():
    angles = np.linspace(-3, 3, 13)
    base, ahead = (np.stack([np.cos(t), np.sin(t)], axis=1) for t in (angles, angles + 0.5))
    assert_allclose(Round(Sphere(1)).chart(base).to_coords(ahead), 0.5)


def test_against_geomstats(rng):
    space, metric = Hypersphere(3), Round(Sphere(3))
    a, b, weights = cloud(rng, 3, 40, 0.5), cloud(rng, 3, 40, 0.5), rng.random(40)
    v = metric.log(b, a)
    assert_allclose(v, space.metric.log(b, a), atol=1e-12)
    assert_allclose(metric.exp(2 * v, a), space.metric.exp(2 * v, a), atol=1e-12)
    assert_allclose(metric.parallel_transport(v, a, b[::-1]), space.metric.parallel_transport(v, a, end_point=b[::-1]))
    theirs = TheirMean(space, method="adaptive").set(epsilon=1e-12, max_iter=500).fit(a, weights=weights)
    assert_allclose(metric.mean(a, weights), theirs.estimate_, atol=1e-8)


@pytest.mark.parametrize("d", [1, 2, 5, 40])
@pytest.mark.parametrize("spread", [1e-9, 0.3, 1.5, 30])
def test_means_are_global_minima(d, spread, rng):
    metric, points, weights = Round(Sphere(d)), cloud(rng, d, 60, spread / d**0.5), rng.random((60, 3))
    result = metric.fit_mean(points[:, None], weights)
    assert result.converged.all()
    shares = weights / weights.sum(axis=0)
    gradients = (shares[..., None] * metric.log(points[:, None], result.mean)).sum(axis=0)
    assert abs(gradients).max() < 1e-9 * spread + 1e-14
    rivals = metric.pairwise_dist(metric.manifold.random_point(4000, 0), points) ** 2 @ shares
    assert (result.variance <= rivals.min(axis=0)).all()


def test_means_of_balanced_points():
    assert S2.fit_mean([E1, -E1]).variance == pytest.approx(np.pi**2 / 4)
    turns = 2 * np.pi * np.arange(5) / 5
    for d in (2, 40):
        equator = np.pad(np.stack([np.cos(turns), np.sin(turns)], axis=1), [(0, 0), (0, d - 1)])
        assert_allclose(Round(Sphere(d)).mean(equator)[:2], 0, atol=1e-8)


def test_high_dimensions_form_no_square_matrix(rng):
    points = cloud(rng, 200_000, 5, 1e-3)
    pca = TangentPCA(Round(Sphere(200_000))).fit(points)
    assert_allclose(pca.inverse_transform(pca.transform(points)), points, atol=1e-12)


def test_the_gaussian_integrates_to_one(rng):
    points = cloud(rng, 2, 300, 0.8)
    law = RiemannianGaussian(S2).fit(points)
    assert 4 * np.pi * np.exp(law.score_samples(Sphere(2).random_point(100_000, 0))).mean() == pytest.approx(
        1, abs=0.02
    )
    assert FrechetMean(S2).fit(law.sample(5000, 0)).variance_ == pytest.approx(law.covariance_.trace(), rel=0.05)


def test_rounded_points_are_projected():
    points = Sphere(2).random_point(20, 0)
    for rounded in (points.round(4), points.astype(np.float32)):
        assert_allclose(S2.log(rounded, rounded[0]), S2.log(Sphere(2).projection(rounded), rounded[0]), atol=1e-13)
        assert_allclose(np.linalg.norm(S2.exp(0 * points, rounded), axis=1), 1, rtol=1e-15)
    assert_allclose(Sphere(1).projection([[3e200, 4e200], [3e-200, 4e-200]]), [[0.6, 0.8]] * 2)


@pytest.mark.parametrize("bad", [[0, 0, 0], [1, 1, 0], [np.nan, 0, 1], [np.inf, 0, 0], [1e200, 0, 0]])
def test_invalid_points_are_refused(bad):
    points, zero = np.array([E1, bad]), np.zeros(3)
    for call in [
        lambda: S2.log(points, E1),
        lambda: S2.log(E1, points),
        lambda: S2.exp(zero, points),
        lambda: S2.dist(E1, points),
        lambda: S2.dist(np.empty((0, 1, 3)), points),
        lambda: S2.inner_product(zero, zero, points),
        lambda: S2.mean(points),
        lambda: S2.chart(points),
    ]:
        with pytest.raises(InvalidPointError, match="Sample 1"):
            call()


@pytest.mark.parametrize("bad", [E1, [0, np.nan, 0], [0, np.inf, 0]])
def test_invalid_vectors_are_refused(bad):
    with pytest.raises(InvalidPointError, match="Sample 1 of tangent_vec"):
        S2.exp([E2, bad], E1)


@pytest.mark.parametrize("noise", [1e-7, 0.2, 1])
def test_a_weighted_mean_of_many_directions(noise, rng):
    metric, weights = Round(Sphere(30)), rng.random(1000)
    points = metric.manifold.projection(np.eye(31)[0] + noise * rng.normal(size=(1000, 31)))
    found = metric.fit_mean(points, weights)
    logs = metric.log(points, found.mean)
    assert_allclose(found.variance, np.average(np.vecdot(logs, logs), weights=weights), rtol=1e-9)
    assert np.linalg.norm(np.average(logs, 0, weights)) < 1e-10 * found.variance**0.5 + 1e-15
