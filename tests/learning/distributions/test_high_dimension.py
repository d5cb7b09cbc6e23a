"""Wrapped Gaussians, and what is built on them, with far more dimensions than samples."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import optional
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from geodesica.learning import (
    GaussianClassifier,
    GaussianMixture,
    RiemannianGaussian,
    Uniform,
    WrappedGaussian,
    compare_metrics,
)
from geodesica.learning._base import subsample
from geodesica.learning.distributions import covariance
from geodesica.manifolds import SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BuresWasserstein, Chart, Euclidean, RiemannianMetric, Round

da = optional("dask.array")

DIM, SIZE = 1035, 45  # the smallest matrices whose covariance is held in factors
FLAT = Euclidean(EuclideanSpace(DIM))
NAMES = ["affine-invariant", "log-euclidean", "log-cholesky", "bures-wasserstein", "euclidean"]


def vectors(count, rng, dim=DIM):
    return rng.normal(size=(count, 3)) @ rng.normal(size=(3, dim)) + rng.normal(size=(count, dim))


def connectomes(labels, rng, size=SIZE, length=100):
    """Sample covariances of signals that mix five networks, with loadings that differ by class."""
    loadings = rng.normal(size=(5, size)) + 0.5 * rng.normal(size=(2, 5, size))
    signals = rng.normal(size=(len(labels), length, 5)) @ loadings[labels]
    signals += rng.normal(size=signals.shape)
    return signals.mT @ signals / length


def test_density_is_scipys(rng):
    X, weights = vectors(30, rng), rng.exponential(size=20)
    law = WrappedGaussian(FLAT, shrinkage=0.3).fit(X[:20], sample_weight=weights)
    plain = np.cov(X[:20].T, aweights=weights, ddof=0)
    expected = 0.7 * plain + 0.3 * plain.trace() / DIM * np.eye(DIM)
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(expected))
    normal = stats.multivariate_normal(np.average(X[:20], 0, weights), root)
    factor = law.covariance_factor_
    assert factor.shape[1] <= 20
    assert_allclose(factor @ factor.T + law.covariance_ridge_ * np.eye(DIM), expected, atol=1e-12)
    assert_allclose(law.covariance_, expected, atol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(law)).score_samples(X), normal.logpdf(X), rtol=1e-11)
    assert_allclose(law.squared_mahalanobis(X[0]), np.square(root.whiten(X[0] - normal.mean)).sum())
    assert law.entropy() == pytest.approx(normal.entropy(), rel=1e-12)
    assert_allclose(WrappedGaussian.from_moments(FLAT, normal.mean, expected).score_samples(X), normal.logpdf(X))


@pytest.mark.parametrize("kind", [GaussianClassifier, GaussianMixture])
def test_factors_agree_with_matrices(kind, rng, monkeypatch):
    labels = np.arange(24) % 3 > 0
    X = vectors(24, rng, 40) + 5 * labels[:, None]
    model = kind("euclidean", **({"n_components": 2, "random_state": 0} if kind is GaussianMixture else {}))
    matrices, chances = model.fit(X, labels).covariances_, [law.score_samples(X) for law in model.laws_]
    monkeypatch.setattr(covariance, "DENSE_DIM", 0)
    assert model.fit(X, labels).laws_[0].covariance_ridge_ > 0
    assert_allclose(model.covariances_, matrices, atol=1e-11)
    assert_allclose([law.score_samples(X) for law in model.laws_], chances)


def test_draws_have_the_covariance(rng):
    axis = np.full(DIM, DIM**-0.5)
    draws = WrappedGaussian.from_factor(FLAT, np.zeros(DIM), 3 * axis[:, None], 4).sample(2000, rng)
    assert np.var(draws @ axis) == pytest.approx(13, rel=0.1)
    assert np.var(draws) == pytest.approx(4 + 9 / DIM, rel=0.005)


def test_shrinkage_is_the_best_for_new_samples(rng):
    X = vectors(240, rng)
    law = WrappedGaussian(FLAT).fit(X[:40])
    for ratio in (0.85, 1.15):
        assert law.score(X[40:]) > WrappedGaussian(FLAT, ratio * law.shrinkage_).fit(X[:40]).score(X[40:])


@pytest.mark.parametrize("radius", [1.0, 3.1, 3.2])
def test_mass_short_of_the_antipode(radius):
    law = WrappedGaussian.from_factor(Round(Sphere(DIM)), np.eye(1, DIM + 1)[0], None, radius**2 / DIM)
    expected = -DIM / 2 * np.log(2 * np.pi * radius**2 / DIM) - stats.chi2.logcdf(DIM * (np.pi / radius) ** 2, DIM)
    assert law.log_normalizer_ == pytest.approx(expected, abs=3 * law.log_normalizer_error_ + 1e-9)
    assert law.log_normalizer_error_ < 0.05
    scores = law.score_samples(law.sample(300, 0))
    assert law.entropy() == pytest.approx(-scores.mean(), abs=4 * stats.sem(scores))


def test_mass_in_the_cone():
    """Nearly all of the variance is along the identity, which leaves the cone one deviation from the mean."""
    metric = Euclidean(SPD(SIZE))
    law = WrappedGaussian.from_factor(
        metric, np.eye(SIZE), metric.chart(np.eye(SIZE)).from_tangent([np.eye(SIZE)]).T, 1e-10
    )
    assert law.outside_share_ == pytest.approx(stats.norm.cdf(-1), abs=0.015)
    assert SPD(SIZE).belongs(law.sample(50, 0)).all()


@pytest.mark.parametrize("name", NAMES)
def test_classes_are_found(name, rng):
    labels = np.arange(40) % 2
    X = connectomes(labels, rng) + 20 * np.eye(SIZE)  # far from the edge of the cone
    assert GaussianClassifier(name).fit(X[:20], labels[:20]).score(X[20:], labels[20:]) == 1
    assert adjusted_rand_score(GaussianMixture(name, 2, random_state=0).fit(X[:20]).predict(X), labels) == 1


def test_a_small_class_is_not_lost(rng):
    """The means are 9 deviations apart, but that of 5 samples is 14 off."""
    labels = np.concatenate([np.arange(50) < 5, np.arange(200) % 2])
    X = rng.normal(size=(250, DIM)) + 9 / DIM**0.5 * labels[:, None]
    assert GaussianClassifier(FLAT).fit(X[:50], labels[:50]).score(X[50:], labels[50:]) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_clusters_are_found_in_noise_that_is_longer_than_their_gap(seed, rng):
    labels = np.arange(60) % 3
    X = rng.normal(size=(60, DIM)) + 0.3 * rng.normal(size=(3, DIM))[labels]
    assert adjusted_rand_score(GaussianMixture(FLAT, 3, random_state=seed).fit_predict(X), labels) == 1


def test_entropy_of_components_that_do_not_overlap(rng):
    mixture = GaussianMixture(FLAT, 2, random_state=0).fit(vectors(20, rng) + 20 * (np.arange(20) % 2)[:, None])
    assert mixture.entropy(3000) == pytest.approx(np.mean([law.entropy() for law in mixture.laws_]) + np.log(2))


@pytest.mark.parametrize("name", ["affine-invariant", "log-cholesky", "euclidean"])
def test_the_generating_metric_wins(name):
    X = WrappedGaussian.from_factor(name, np.diag(np.geomspace(1, 1000, SIZE)), None, 1e-4).sample(20, 0)
    comparison = compare_metrics(X, NAMES, cv=2)
    assert comparison.ranking[0].name == name
    assert comparison.decisive


def test_a_mass_out_of_reach_is_a_note(rng):
    labels = np.arange(12) % 2
    X = connectomes(labels, rng, length=60)
    with pytest.raises(ValueError, match="too few to normalise"):
        WrappedGaussian(BuresWasserstein(SPD(SIZE))).fit(X)
    refused, ranked = compare_metrics(
        X, ["euclidean", "log-euclidean"], labels, cv=2, classifier=GaussianClassifier
    ).scores
    assert "too few to normalise" in refused.note
    assert (refused.accuracy, ranked.accuracy, ranked.gap) == (None, 1, 0)


@pytest.mark.parametrize(("count", "shrinkage"), [(60, "auto"), (5 * DIM, None)])
def test_chunks(count, shrinkage, rng, monkeypatch):
    monkeypatch.setattr(subsample, "_MOST_BYTES", 0)
    X = vectors(count, rng)
    chunked = WrappedGaussian(FLAT, shrinkage).fit(da.from_array(X, chunks=(count // 3, -1)))
    assert chunked.n_passes_ > 1
    expected = WrappedGaussian(FLAT).fit(X).covariance_ if shrinkage else np.cov(X.T, ddof=0)
    assert_allclose(chunked.covariance_, expected, atol=1e-10)


class LogChart(Chart):
    def to_coords(self, points):
        return np.log(points / self.base_point)

    def from_coords(self, coords):
        return self.base_point * np.exp(coords)

    def contains(self, coords):
        return np.ones(coords.shape[:-1], bool)

    def log_volume_density(self, coords):
        return np.zeros(coords.shape[:-1])


class Ratios(RiemannianMetric):
    """Among vectors with positive entries."""

    def inner_product(self, u, v, base_point):
        return (u * v / base_point**2).sum(axis=-1)

    def exp(self, tangent_vec, base_point):
        return base_point * np.exp(tangent_vec / base_point)

    def log(self, point, base_point):
        return base_point * np.log(point / base_point)

    def chart(self, base_point):
        return LogChart(self, base_point)


def test_a_users_chart(rng):
    logs, metric = 0.1 * vectors(20, rng, 20_000), Ratios(EuclideanSpace(20_000))
    expected = WrappedGaussian("euclidean").fit(logs[:15]).score_samples(logs[15:])
    assert_allclose(WrappedGaussian(metric).fit(np.exp(logs[:15])).score_samples(np.exp(logs[15:])), expected)


def test_memory_is_proportional_to_the_samples(rng):
    """One dim × dim matrix would take 7 GB."""
    labels = np.arange(30) % 2
    X = Sphere(30_000).projection(1 + 0.3 * (rng.normal(size=(30, 30_001)) + labels[:, None] * rng.normal(size=30_001)))
    tracemalloc.start()
    try:
        classifier = GaussianClassifier("round").fit(X[:20], labels[:20])
        assert classifier.score(X[20:], labels[20:]) == 1
        assert np.isfinite(GaussianMixture("round", 2, random_state=0).fit(X).bic(X))
        assert tracemalloc.get_traced_memory()[1] < 15 * X.nbytes
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match=r"14 GB.*covariance_factor_"):
        _ = classifier.covariances_
    assert not hasattr(classifier.laws_[0], "covariance_")


def test_refusals(rng):
    large = AffineInvariant(SPD(400))
    for message, call in [
        ("at most 10000 dimensions", lambda: Uniform(large, np.eye(400), 1)),
        ("Use WrappedGaussian", lambda: RiemannianGaussian.from_concentration(large, np.eye(400), 1)),
        ("singular", lambda: WrappedGaussian(FLAT, shrinkage=None).fit(vectors(9, rng))),
        ("singular", lambda: WrappedGaussian(FLAT).fit(np.ones((9, DIM)))),
        ("singular", lambda: WrappedGaussian.from_factor(FLAT, np.zeros(DIM), np.ones((DIM, 2)), 0)),
        (r"shape \(1035, rank\)", lambda: WrappedGaussian.from_factor(FLAT, np.zeros(DIM), np.ones((2, DIM)), 1)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
