"""The Gaussian classifier and mixture."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, scattered_spd
from scipy import special, stats
from scipy.integrate import lebedev_rule
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.mixture import GaussianMixture as FlatMixture
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score

from geodesica.learning import GaussianClassifier, GaussianMixture, MinimumDistanceClassifier, WrappedGaussian
from geodesica.manifolds import SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BuresWasserstein, Euclidean, Round

AFFINE, FLAT = AffineInvariant(SPD(3)), Euclidean(EuclideanSpace(3))


def blobs(rng):
    labels = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    noise = (rng.normal(size=(600, 1, 3)) @ rng.normal(size=(3, 3, 3))[labels])[:, 0]
    return 5 * np.eye(3)[labels] + noise, labels


def tensors(rng, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return scattered_spd(rng, len(labels), 3, 0.1) * 3.0 ** labels[:, None, None], labels


@pytest.mark.parametrize("priors", [None, [0.1, 0.1, 0.8]])
def test_the_classifier_is_bayes_rule_in_flat_space(rng, priors):
    X, y = blobs(rng)
    laws = [stats.multivariate_normal(X[y == k].mean(axis=0), np.cov(X[y == k].T, ddof=0)) for k in range(3)]
    joint = np.stack([law.logpdf(X) for law in laws], axis=1) + np.log(priors or np.bincount(y))
    model = GaussianClassifier(FLAT, priors=priors).fit(X, y)
    assert_allclose(model.predict_log_proba(X), special.log_softmax(joint, axis=1), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 2, 50), (3, 4, 5)])
def test_classes_of_very_few_samples(rng, sizes):
    (X, y), test = tensors(rng, sizes), tensors(rng, (50, 50, 50))
    model = GaussianClassifier(AFFINE).fit(X, y)
    assert model.score(*test) > 0.95
    rescaled = GaussianClassifier(PlainAffine(SPD(3))).fit(1e-12 * X, y)
    assert_allclose(rescaled.predict_proba(1e-12 * test[0]), model.predict_proba(test[0]), atol=1e-4)
    with pytest.raises(ValueError, match="singular"):
        GaussianClassifier(AFFINE, shrinkage=None).fit(X, y)


def test_real_classes(shared_data):
    eeg, emg = (dict(np.load(shared_data / "spd" / name)) for name in ("eeg_motor_imagery.npz", "emg_gestures.npz"))
    model = GaussianClassifier(AffineInvariant(SPD(16)))
    assert cross_val_score(model, eeg["covs"][:200], eeg["labels"][:200]).mean() > 0.75
    model = GaussianClassifier(AffineInvariant(SPD(8)))
    assert cross_val_score(model, emg["covs"], emg["labels"], groups=emg["run"], cv=StratifiedGroupKFold()).mean() > 0.8


def test_the_mixture_is_scikit_learns_in_flat_space(rng):
    X, _ = blobs(rng)
    ours = GaussianMixture(FLAT, 3, tol=1e-10, max_iter=500, means_init=5 * np.eye(3)).fit(X)
    theirs = FlatMixture(3, tol=1e-10, max_iter=500, reg_covar=0, means_init=ours.means_, random_state=0).fit(X)
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3)
    for name in ("score", "bic", "aic"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)


def test_a_mixture_on_the_sphere_is_normalised_and_draws_its_law():
    metric, means = Round(Sphere(2)), np.array([[0, 0, 1.0], [1, 0, 0]])
    parts = zip(means, ([0.02, 0.1], [0.2, 0.05]), (2100, 900), strict=True)
    X = np.concatenate([WrappedGaussian.from_moments(metric, m, np.diag(v)).sample(n, n) for m, v, n in parts])
    model = GaussianMixture(metric, 2, n_init=2, random_state=0).fit(X)
    order = np.argsort(-model.weights_)
    assert_allclose(model.weights_[order], [0.7, 0.3], atol=0.01)
    assert_allclose(model.means_[order], means, atol=0.04)
    points, areas = lebedev_rule(101)
    masses = np.exp(model.score_samples(points.T)) * areas
    assert_allclose(masses.sum(), 1, atol=1e-3)
    assert_allclose(model.sample(40_000)[0].mean(axis=0), points @ masses, atol=0.01)
    assert_allclose(model.entropy(), -masses @ np.log(masses / areas), atol=0.01)


def test_bic_finds_the_number_of_components(rng):
    X, _ = tensors(rng, (300, 200, 100))
    assert np.argmin([GaussianMixture(AFFINE, k, random_state=0).fit(X).bic(X) for k in range(1, 6)]) == 2


def test_no_component_collapses_in_any_units(rng):
    X = np.concatenate([rng.normal(size=(100, 3)), np.full((30, 3), 20.0)])
    small, large = (GaussianMixture(FLAT, 2, random_state=0).fit(unit * X) for unit in (1e-9, 1e9))
    assert_allclose(1e18 * small.covariances_, 1e-18 * large.covariances_)
    assert np.linalg.eigvalsh(1e18 * small.covariances_).min() > 0.3
    assert_allclose(np.sort(small.weights_), [3 / 13, 10 / 13])


@pytest.mark.parametrize("model", [GaussianClassifier(AFFINE), GaussianMixture(AFFINE, 2, random_state=0)], ids=repr)
def test_weights_clones_and_pickles(rng, model):
    (X, y), repeats = tensors(rng, (12, 12)), rng.integers(0, 4, 24)
    with pytest.raises(NotFittedError):
        model.predict(X)
    weighted = clone(model).fit(X, y, sample_weight=repeats)
    repeated = clone(model).fit(np.repeat(X, repeats, axis=0), np.repeat(y, repeats))
    assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(weighted)).predict_proba(X), weighted.predict_proba(X))


def test_wrong_mixtures(rng):
    X, _ = blobs(rng)
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMixture(FLAT, 3, max_iter=1, random_state=0).fit(X).converged_
    for options in ({"n_components": 601}, {"tol": -1}, {"means_init": X[:2]}, {"n_init": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            GaussianMixture(FLAT, **options).fit(X)


@pytest.mark.parametrize("metric", [AFFINE, BuresWasserstein(SPD(3)), PlainAffine(SPD(3))], ids=repr)
def test_a_point_gets_the_same_density_alone_as_among_many(rng, metric):
    X, _ = tensors(rng, (30, 30))
    model = GaussianMixture(metric, 2, random_state=0).fit(X)
    expected = special.logsumexp([law.score_samples(X) for law in model.laws_], axis=0, b=model.weights_[:, None])
    assert_allclose(model.score_samples(X), expected, atol=1e-6)
    assert_allclose([model.score_samples(point) for point in X[::10]], expected[::10], atol=1e-6)


def test_a_far_point_midway_between_two_classes_has_even_odds():
    X = [[-1, 0, 0], [1, 0, 0], [-1.001, 0, 0], [1.001, 0, 0]]
    model = MinimumDistanceClassifier(FLAT).fit(X, [0, 1, 0, 1])
    assert_allclose(model.predict_log_proba([[0, 1e6, 0]]), np.log([[0.5, 0.5]]))


def test_repeats_count_as_weights_beside_a_huge_entry(rng):
    X = np.c_[np.full(8, 1e18), rng.normal(size=(8, 2))]
    with pytest.raises(ValueError, match="the 8 distinct samples"):
        GaussianMixture(FLAT, 9).fit(np.tile(X, (5, 1)))
