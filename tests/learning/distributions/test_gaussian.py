"""Densities are integrated here by rules of their own, from textbook volume elements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import HalfLine, PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere, scattered_spd
from scipy import stats
from scipy.integrate import lebedev_rule

from geodesica.learning import RiemannianGaussian, WrappedGaussian
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, OpenSubset, from_rotvec
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogEuclidean,
    ProductMetric,
)


def covariance_with(variances):
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(len(variances),) * 2)).Q
    return (axes * variances) @ axes.T


def assert_moments(law, coords, weights=None, tolerance=0.02):
    white = coords @ np.linalg.inv(np.linalg.cholesky(law.covariance_)).T
    weights = np.full(len(white), 1 / len(white)) if weights is None else weights / weights.sum()
    assert_allclose(weights @ white, 0, atol=tolerance)
    assert_allclose((white.T * weights) @ white, np.eye(white.shape[1]), atol=tolerance)


def assert_is_its_law(law, points, volumes, draws=100_000):
    masses = np.exp(law.score_samples(points)) * volumes
    assert_allclose(masses.sum(), 1, atol=0.005)
    assert_moments(law, law.chart_.to_coords(points), masses, 0.01)
    assert_moments(law, law.chart_.to_coords(law.sample(draws, random_state=0)), tolerance=0.02 * (1e5 / draws) ** 0.5)


def legendre(low, high, count):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2


@pytest.mark.parametrize("variances", [[0.05, 0.1, 0.2], [0.9] * 3, [0.9, 0.5, 0.1], [1.76] * 3, [2.2, 1.2, 0.6]])
@pytest.mark.parametrize("metric", [BiInvariant(SO3()), PlainAngle(PlainRotations())], ids=repr)
def test_rotations(metric, variances):
    mean = from_rotvec([0.3, -1, 2])
    law = RiemannianGaussian.from_moments(metric, mean, covariance_with(variances))
    (angles, radial), (axes, angular) = legendre(0, np.pi, 40), lebedev_rule(41)
    points = mean @ from_rotvec(angles[:, None, None] * axes.T).reshape(-1, 3, 3)
    volumes = np.outer(radial * 2 * (1 - np.cos(angles)), angular).ravel()
    assert_is_its_law(law, points, volumes, 100_000 if isinstance(metric, BiInvariant) else 10_000)
    assert law.outside_share_ == 0


@pytest.mark.parametrize("variances", [[0.35] * 6, [0.35, 0.3, 0.2, 0.1, 0.1, 0.05]])
@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), PlainAffine(SPD(3))], ids=repr)
def test_tensors(metric, variances):
    """Over Cholesky factors L with logarithms on the diagonal, the volume is 2^4.5·l33⁻¹·l11·(Lebesgue measure)."""
    law = RiemannianGaussian.from_moments(metric, np.eye(3), covariance_with(variances))
    proposal = stats.t(12, scale=0.36)
    free = proposal.ppf(stats.qmc.Sobol(6, rng=0).random(2**18) + 2.0**-31)
    factors = np.tile(np.eye(3), (len(free), 1, 1))
    factors[:, [1, 2, 2], [0, 0, 1]] = 1.3 * free[:, 3:]
    factors *= np.exp(free[:, None, :3])
    diagonal = np.exp(free[:, :3])
    volumes = 2**4.5 * diagonal[:, 0] / diagonal[:, 2] * 1.3**3
    volumes *= diagonal[:, 0] / diagonal[:, 2]  # the free entries are ratios to the diagonal of their column
    volumes /= proposal.pdf(free).prod(axis=1) * len(free)
    points = factors @ factors.mT
    kept = np.linalg.cond(points) < 1e7
    assert_is_its_law(law, points[kept], volumes[kept], 100_000 if isinstance(metric, AffineInvariant) else 10_000)


@pytest.mark.parametrize("variances", [[1e-8, 1e-7], [0.1, 0.3], [1.2, 0.6]])
def test_a_users_sphere(variances):
    law = RiemannianGaussian.from_moments(PlainRound(PlainSphere()), [0, 0, 1], covariance_with(variances))
    (polar, radial), longitudes = legendre(0, min(np.pi, 8 * max(variances) ** 0.5), 60), np.arange(80) * np.pi / 40
    ring = np.stack([np.cos(longitudes), np.sin(longitudes), 0 * longitudes], axis=1)
    points = np.sin(polar)[:, None, None] * ring + np.cos(polar)[:, None, None] * [0, 0, 1]
    assert_is_its_law(law, points.reshape(-1, 3), np.repeat(radial * np.sin(polar) * np.pi / 40, 80))


def test_poses_with_correlated_parts_in_millimetres():
    units = np.array([1, 1, 1, 1e3, 1e3, 1e3])
    covariance = covariance_with([0.9, 0.8, 0.6, 0.5, 0.3, 0.1]) * np.outer(units, units)
    law = RiemannianGaussian.from_moments(LeftInvariant(SE3()), SE3().random_point(1, 0)[0], covariance)
    assert_moments(law, law.chart_.to_coords(law.sample(100_000, 0)))


@pytest.mark.parametrize("metric", [Euclidean(EuclideanSpace(4)), LogEuclidean(SPD(3))], ids=repr)
def test_flat_spaces_give_the_normal_law(metric, rng):
    points, weights = metric.manifold.random_point(50, rng), rng.random(50)
    law = RiemannianGaussian(metric).fit(points, sample_weight=weights)
    coords = law.chart_.to_coords(points)
    normal = stats.multivariate_normal(cov=np.cov(coords.T, aweights=weights, ddof=0))
    assert_allclose(law.covariance_, normal.cov, atol=1e-12)
    assert_allclose(law.score_samples(points), normal.logpdf(coords), atol=1e-9)
    assert_allclose(np.average(law.squared_mahalanobis(points), weights=weights), metric.manifold.dim)


def test_small_variances_follow_the_ricci_correction():
    covariance = covariance_with([0.01, 0.02, 0.03])
    law = RiemannianGaussian.from_moments(BiInvariant(SO3()), np.eye(3), covariance)
    assert_allclose(law.concentration_ - np.linalg.inv(covariance), -np.eye(3) / 6, atol=0.005)


def test_a_lopsided_domain_needs_a_linear_term():
    law = RiemannianGaussian.from_moments(Euclidean(HalfLine()), [1.0], [[0.4]])
    points, volumes = legendre(0, 10, 200)
    assert_is_its_law(law, points[:, None], volumes)
    assert law.linear_term_[0] > 0.1
    assert_allclose(law.outside_share_, stats.norm.cdf(-(0.4**-0.5)), atol=0.002)


def test_euclidean_tensors_stay_in_the_cone(rng):
    law = RiemannianGaussian.from_moments(Euclidean(SPD(3)), np.eye(3), 0.1 * np.eye(6))
    flat = law.chart_.from_coords(rng.normal(scale=0.1**0.5, size=(200_000, 6)))
    assert_allclose(law.outside_share_, np.mean(np.linalg.eigvalsh(flat)[:, 0] <= 0), atol=0.003)
    assert law.outside_share_ > 0.01
    assert_moments(law, law.chart_.to_coords(law.sample(100_000, rng)))


def test_moments_that_no_gaussian_on_the_manifold_has():
    """On a half line, the standard deviation of such a law is less than its mean."""
    with pytest.warns(UserWarning, match="falls off the manifold"):
        law = RiemannianGaussian.from_moments(Euclidean(HalfLine()), [1.0], [[4.0]])
    cut = stats.truncnorm(-0.5, np.inf, 1, 2)
    assert_allclose(law.score_samples([[0.5], [3.0]]), cut.logpdf([0.5, 3.0]), atol=0.005)
    assert stats.kstest(law.sample(5000, 0)[:, 0], cut.cdf).pvalue > 0.01
    with pytest.raises(ValueError, match="too widely spread"):
        RiemannianGaussian.from_moments(BiInvariant(SO3()), np.eye(3), 4 * np.eye(3))


def test_fit_recovers_the_law_that_drew_the_data():
    metric, mean = AffineInvariant(SPD(3)), SPD(3).random_point(1, 0)[0]
    truth = RiemannianGaussian.from_moments(metric, mean, covariance_with([0.35, 0.3, 0.2, 0.1, 0.1, 0.05]))
    fitted = RiemannianGaussian(metric).fit(truth.sample(100_000, 1))
    assert metric.dist(fitted.mean_, mean) < 0.015
    assert_allclose(fitted.covariance_, truth.covariance_, atol=0.005)
    assert_array_equal(truth.sample(3, random_state=5), truth.sample(3, random_state=5))


def test_real_covariances_in_high_dimension(shared_data):
    covariances = np.load(shared_data / "spd" / "eeg_motor_imagery.npz")["covs"]
    law = RiemannianGaussian(AffineInvariant(SPD(16))).fit(covariances)
    assert law.log_normalizer_error_ < 0.005
    assert_allclose(law.squared_mahalanobis(law.sample(10_000, 0)).mean(), 136, rtol=0.005)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_score_ranks_metrics_whatever_the_units(rng, scale):
    points = scale * scattered_spd(rng, 2000, 3, 0.15)
    scores = [
        RiemannianGaussian(metric).fit(points).score(points)
        for metric in (Euclidean(SPD(3)), AffineInvariant(SPD(3)), AffineInvariant(SPD(3), 7))
    ]
    assert scores[0] < scores[1] < scores[0] + 1
    assert_allclose(scores[1], scores[2], atol=1e-3)


@pytest.mark.parametrize("points", [SPD(3).random_point(6, 0), np.eye(3) * np.arange(1, 30)[:, None, None]])
def test_singular_covariance_is_refused(points):
    with pytest.raises(ValueError, match="singular"):
        RiemannianGaussian(AffineInvariant(SPD(3)), shrinkage=None).fit(points)


def test_variance_that_is_only_rounding_counts_as_none():
    about_one_axis = from_rotvec([0.3, 0.5, 0.7]) @ from_rotvec(np.outer(np.linspace(-0.5, 0.5, 100), [0, 0, 1]))
    with pytest.raises(ValueError, match=r"singular \(rank 1"):
        RiemannianGaussian(BiInvariant(SO3())).fit(about_one_axis)


def test_bures_wasserstein_reports_the_share_that_crosses_the_edge(rng):
    """At the identity, the geodesic with coordinates X reaches the edge when X has the eigenvalue −1."""
    law = RiemannianGaussian.from_moments(BuresWasserstein(SPD(2)), np.eye(2), 0.1 * np.eye(3))
    a, b, c = rng.normal(scale=0.1**0.5, size=(3, 200_000))
    assert_allclose(law.outside_share_, np.mean((a + c) / 2 - np.hypot((a - c) / 2, b / 2**0.5) < -1), atol=0.002)
    assert law.outside_share_ > 0


def outside_a_ball(x):
    return np.linalg.norm(x - [1.2, 0, 0], axis=-1) > 1


class Holed(EuclideanSpace):
    def belongs(self, points):
        return outside_a_ball(points)


@pytest.mark.parametrize(
    "metric",
    [
        Euclidean(OpenSubset(3, outside_a_ball)),
        Euclidean(Holed(3)),
        ProductMetric(Euclidean(OpenSubset(3, outside_a_ball)), Euclidean(EuclideanSpace(1))),
    ],
)
def test_a_hole_near_the_mean_takes_its_mass(metric):
    dim, lost = metric.manifold.dim, stats.ncx2.cdf(1, 3, 1.2**2)
    law = WrappedGaussian.from_moments(metric, np.zeros(dim), np.eye(dim))
    assert law.outside_share_ == pytest.approx(lost, abs=5e-3)
    assert law.log_normalizer_ == pytest.approx(-dim / 2 * np.log(2 * np.pi) - np.log1p(-lost), abs=5e-3)
