"""Shrinkage, the wrapped and uniform laws, entropy, and the Gaussian on the circle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import HalfLine, PlainAffine, PlainRound, PlainSphere, scattered_spd
from scipy import special, stats
from scipy.integrate import lebedev_rule, quad
from test_gaussian import covariance_with, legendre

from geodesica.learning import RiemannianGaussian, SmallVarianceGaussian, Uniform, WrappedGaussian
from geodesica.learning.distributions.quadrature import NORMALIZER_GOAL
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, OpenSubset, Sphere, from_rotvec
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    ProductMetric,
    QuotientMetric,
    Round,
)

AFFINE, ANGLE, CIRCLE, SPHERE = AffineInvariant(SPD(3)), BiInvariant(SO3()), Round(Sphere(1)), Round(Sphere(2))
FOUR_GROUP = np.array([np.diag(signs) for signs in [(1.0, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]])


def flat(dim):
    return Euclidean(EuclideanSpace(dim))


def on_circle(angles):
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


@pytest.mark.parametrize(("count", "dim"), [(30, 6), (200, 15)])
def test_plenty_of_samples_keep_the_plain_covariance(rng, count, dim):
    points = rng.normal(size=(count, dim))
    law = WrappedGaussian(flat(dim)).fit(points)
    assert law.shrinkage_ == 0
    assert_allclose(law.covariance_, np.cov(points.T, ddof=0), atol=1e-14)


@pytest.mark.parametrize("decades", [0, 1, 4])
@pytest.mark.parametrize("count", [15, 40, 100])
def test_the_chosen_amount_is_nearly_the_best(rng, count, decades):
    points = rng.normal(size=(count + 2000, 30)) * np.logspace(0, decades / 2, 30)
    amounts = ["auto", *np.geomspace(1e-6, 1, 19)]
    scores = [WrappedGaussian(flat(30), amount).fit(points[:count]).score(points[count:]) for amount in amounts]
    assert scores[0] > max(scores) - 0.03 * 30


def test_shrinkage_keeps_the_invariances_and_takes_weights_as_repeats(rng):
    metric, mixing, repeats = AffineInvariant(SPD(5)), 1e-4 * rng.normal(size=(5, 5)), rng.integers(0, 4, 14)
    points = mixing.T @ scattered_spd(rng, 14, 5, 0.2) @ mixing
    law = WrappedGaussian(metric).fit(points, sample_weight=repeats)
    moved = WrappedGaussian(metric).fit(np.repeat(mixing @ points @ mixing.T, repeats, axis=0))
    assert 0 < law.shrinkage_ == moved.shrinkage_
    assert_allclose(moved.score_samples(mixing @ points @ mixing.T), law.score_samples(points), atol=1e-5)


def test_what_shrinkage_cannot_mend():
    for points in (np.eye(3) * np.arange(1, 30)[:, None, None], [np.eye(3)] * 4):
        with pytest.raises(ValueError, match="singular"):
            WrappedGaussian(AFFINE).fit(points)
    for wrong in ("oas", -0.1, 2, np.nan, True):
        with pytest.raises(ValueError, match="shrinkage must"):
            WrappedGaussian(AFFINE, wrong).fit(SPD(3).random_point(9, 0))


@pytest.mark.parametrize("kind", [AffineInvariant, LogEuclidean, LogCholesky, BuresWasserstein, Euclidean])
def test_eeg_is_predicted_better_than_by_the_plain_covariance(shared_data, rng, kind):
    points, metric = (
        rng.permutation(np.load(shared_data / "spd" / "eeg_motor_imagery.npz")["covs"][:200]),
        kind(SPD(16)),
    )
    chosen, plain = (WrappedGaussian(metric, rule).fit(points[:160]) for rule in ("auto", None))
    assert chosen.score(points[160:]) > plain.score(points[160:]) + 100


def test_the_error_of_the_normaliser_in_high_dimension():
    """On a sphere, the normaliser of an isotropic law is a radial integral."""
    dim, concentration = 136, 400.0
    law = RiemannianGaussian.from_concentration(Round(Sphere(dim)), np.eye(dim + 1)[0], concentration)
    radii, weights = legendre(0, np.pi / 2, 200)
    log_area = np.log(2) + dim / 2 * np.log(np.pi) - special.gammaln(dim / 2)
    exact = -log_area - special.logsumexp((dim - 1) * np.log(np.sin(radii)) - concentration * radii**2 / 2, b=weights)
    assert abs(law.log_normalizer_ - exact) < 4 * law.log_normalizer_error_ < 0.05


@pytest.mark.parametrize("variances", [[0.01, 0.02, 0.05], [0.9, 0.5, 0.1], [9, 4, 1]])
def test_wrapped_rotations(variances):
    mean = from_rotvec([0.3, -1, 2])
    law = WrappedGaussian.from_moments(ANGLE, mean, covariance_with(variances))
    (angles, radial), (axes, angular) = legendre(0, np.pi, 60), lebedev_rule(41)
    points = mean @ from_rotvec(angles[:, None, None] * axes.T).reshape(-1, 3, 3)
    log_densities = law.score_samples(points)
    masses = np.exp(log_densities) * np.outer(radial * 2 * (1 - np.cos(angles)), angular).ravel()
    assert_allclose(masses.sum(), 1, atol=0.005)
    assert_allclose(law.entropy(), -masses @ log_densities, atol=0.02)
    assert_allclose(law.sample(50_000, 0).mean(axis=0), np.tensordot(masses, points, 1), atol=0.012)


@pytest.mark.parametrize(("metric", "deviations"), [(Round(Sphere(1)), [1.7]), (ANGLE, [1.6, 1.1, 0.6])])
def test_a_wrapped_law_is_as_spread_as_its_data(metric, deviations):
    coords = np.random.default_rng(0).normal(size=(2000, len(deviations))) * deviations
    points = metric.chart(metric.manifold.random_point(1, 0)[0]).from_coords(coords)
    law = WrappedGaussian(metric).fit(points)
    for own in (law.chart_.to_coords(points), law.chart_.to_coords(law.sample(40_000, 0))):
        assert_allclose(own.T @ own / len(own), law.covariance_, atol=0.04)


def test_wrapped_under_a_users_metrics():
    points, covariance = SPD(3).random_point(20, 0), covariance_with([0.35, 0.3, 0.2, 0.1, 0.1, 0.05])
    own, known = (WrappedGaussian.from_moments(m, np.eye(3), covariance) for m in (PlainAffine(SPD(3)), AFFINE))
    assert_allclose(own.score_samples(points), known.score_samples(points), atol=1e-5)
    law, cut = WrappedGaussian.from_moments(Euclidean(HalfLine()), [1.0], [[4.0]]), stats.truncnorm(-0.5, 99, 1, 2)
    assert_allclose(law.score_samples([[0.5], [3.0]]), cut.logpdf([0.5, 3.0]))
    assert_allclose([law.entropy(), law.outside_share_], [cut.entropy(), stats.norm.cdf(-0.5)])
    assert stats.kstest(law.sample(5000, 0)[:, 0], cut.cdf).pvalue > 0.01
    assert_allclose([law.mean_[0], law.covariance_[0, 0]], cut.stats(), rtol=0.06)


def test_a_law_that_hardly_meets_the_manifold():
    box = Euclidean(OpenSubset(12, lambda x: (abs(x) < 0.4).all(axis=-1)))
    law, side = WrappedGaussian.from_moments(box, np.zeros(12), np.eye(12)), stats.truncnorm(-0.4, 0.4)
    assert abs(law.score_samples(np.zeros(12)) - 12 * side.logpdf(0)) < 4 * law.log_normalizer_error_ < 1
    assert stats.kstest(law.sample(500, 0)[:, 3], side.cdf).pvalue > 0.01


@pytest.mark.parametrize(("metric", "variances"), [(ANGLE, [0.9, 0.7, 0.6]), (AFFINE, [0.5] * 6), (SPHERE, [0.5, 0.4])])
def test_no_law_has_more_entropy_than_the_gaussian(metric, variances):
    mean = metric.manifold.random_point(1, 0)[0]
    kinds = (RiemannianGaussian, WrappedGaussian, SmallVarianceGaussian)
    laws = [kind.from_moments(metric, mean, covariance_with(variances)) for kind in kinds]
    for law in laws:
        assert_allclose(law.entropy(), -law.score_samples(law.sample(40_000, 0)).mean(), atol=0.03)
    assert laws[0].entropy() > laws[1].entropy() - 3 * sum(law.log_normalizer_error_ for law in laws[:2])


@pytest.mark.parametrize("kind", [RiemannianGaussian, WrappedGaussian])
def test_entropy_in_flat_space(kind):
    covariance = covariance_with([1e-6, 1, 3, 50])
    expected = stats.multivariate_normal(cov=covariance).entropy()
    assert_allclose(kind.from_moments(flat(4), np.zeros(4), covariance).entropy(), expected, rtol=1e-6)


@pytest.mark.parametrize("concentration", [0, 1e-4, 0.1, 1, 30, 1e12])
def test_the_circle_from_uniform_to_dirac(concentration):
    end = min(np.pi, 12 / np.sqrt(concentration + 1e-9))
    mass, moment = (
        quad(lambda x, k=k: x**k * np.exp(-concentration * x**2 / 2), -end, end, epsabs=0)[0] for k in (0, 2)
    )
    angles, variance = np.linspace(-0.99, 0.99, 7) * end / 3, moment / mass
    for law in (
        RiemannianGaussian.from_concentration(CIRCLE, [1, 0], concentration),
        RiemannianGaussian.from_moments(CIRCLE, [1, 0], [[variance]]),
    ):
        assert_allclose(law.covariance_, variance, rtol=1e-9)
        assert_allclose(law.concentration_, concentration, rtol=1e-6, atol=1e-7)
        assert_allclose(law.score_samples(on_circle(angles)), -concentration * angles**2 / 2 - np.log(mass), atol=1e-6)
        assert_allclose(law.entropy(), concentration * variance / 2 + np.log(mass), atol=1e-6)
        assert_allclose(np.mean(CIRCLE.squared_dist(law.sample(20_000, 0), [1, 0])), variance, rtol=0.04)


def test_limits_of_variance_and_concentration():
    with pytest.raises(ValueError, match="too widely spread"):
        RiemannianGaussian.from_moments(CIRCLE, [1, 0], [[1.01 * np.pi**2 / 3]])
    with pytest.raises(ValueError, match="unbounded"):
        RiemannianGaussian.from_concentration(flat(2), [1, 0], np.diag([1, 0]))
    uniform = RiemannianGaussian.from_concentration(ANGLE, np.eye(3), 0)
    assert_allclose(uniform.entropy(), np.log(8 * np.pi**2), atol=0.005)


@pytest.mark.parametrize(
    ("metric", "radius", "volume", "tolerance"),
    [
        (CIRCLE, None, 2 * np.pi, 1e-10),
        (Round(Sphere(99)), None, 2 * np.pi**50 / special.gamma(50), 1e-9),
        (PlainRound(PlainSphere()), None, 4 * np.pi, 1e-4),
        (ANGLE, None, 8 * np.pi**2, 1e-10),
        (QuotientMetric(ANGLE, FOUR_GROUP), None, 2 * np.pi**2, 2e-3),
        (ProductMetric([SPHERE, CIRCLE]), None, 8 * np.pi**2, 2e-3),
        (SPHERE, 1e-6, np.pi * 1e-12, 1e-9),
        (ANGLE, 1.0, 8 * np.pi * (1 - np.sin(1)), 1e-10),
        (ANGLE, 5.0, 8 * np.pi**2, 1e-10),
        (LeftInvariant(SE3()), 1e3, 8 * np.pi**2 * 4 / 3 * np.pi * 1e9, 3e-3),
        (AffineInvariant(SPD(1)), 2.0, 4, 1e-10),
    ],
    ids=repr,
)
def test_volumes(metric, radius, volume, tolerance):
    law = Uniform(metric, None if radius is None else metric.manifold.random_point(1, 1)[0], radius)
    assert_allclose(law.volume, volume, rtol=tolerance)
    assert_allclose(law.score_samples(law.sample(50, 0)), -law.entropy())


def test_uniform_draws():
    angles = ANGLE.dist(Uniform(ANGLE).sample(50_000, 0), np.eye(3))
    assert_allclose(np.mean(angles < np.pi / 2), 0.182, atol=0.005)
    assert stats.kstest(angles, lambda x: (x - np.sin(x)) / np.pi).pvalue > 0.01
    for coordinate in Uniform(ProductMetric([SPHERE, SPHERE])).sample(20_000, 0).reshape(-1, 6).T:
        assert stats.kstest(coordinate, stats.uniform(-1, 2).cdf).pvalue > 0.001


def test_a_ball_of_tensors():
    """SPD(2) is a line times a hyperbolic plane of curvature −½."""

    def volume(r):
        return quad(lambda t: 4 * np.pi * (np.cosh(np.sqrt((r**2 - t**2) / 2)) - 1), -r, r)[0]

    metric = AffineInvariant(SPD(2))
    law = Uniform(metric, 1e-6 * np.eye(2), 4)
    assert_allclose(law.volume, volume(4), rtol=2e-3)
    assert_allclose(np.mean(metric.dist(law.sample(40_000, 0), law.centre) < 3), volume(3) / volume(4), atol=0.008)
    assert law.score_samples(np.eye(2)) == -np.inf


@pytest.mark.parametrize("metric", [AFFINE, PlainAffine(SPD(2)), Euclidean(SPD(2)), LeftInvariant(SE3())], ids=repr)
def test_no_uniform_law_without_compactness(metric):
    with pytest.raises(ValueError, match="not compact"):
        Uniform(metric)


def test_draws_from_a_ball_in_high_dimension():
    dim, metric = 40, Round(Sphere(40))
    angles = metric.dist(Uniform(metric, np.eye(41)[0], 2).sample(4000, 0), np.eye(41)[0])
    heights = stats.beta(dim / 2, dim / 2)
    assert stats.kstest(angles, lambda x: heights.cdf(np.sin(x / 2) ** 2) / heights.cdf(np.sin(1) ** 2)).pvalue > 0.01


def test_an_edge_that_few_draws_pass_is_still_allowed_for(rng):
    distances, shares = np.linspace(2, 3, 30), []
    for distance, normal in zip(distances, Sphere(2).random_point(30, rng), strict=True):
        half_space = Euclidean(OpenSubset(3, lambda x, a=distance, u=normal: x @ u > -a))
        shares.append(WrappedGaussian.from_moments(half_space, np.zeros(3), np.eye(3)).outside_share_)
    assert min(shares) > 0
    assert np.sqrt(np.mean((shares - stats.norm.cdf(-distances)) ** 2)) < NORMALIZER_GOAL
