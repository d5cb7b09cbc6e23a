"""KMeans and MinimumDistanceClassifier."""

import pickle

import numpy as np
import pytest
from optional import optional
from plain import PlainRound, PlainSphere
from scipy.special import expit
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from geodesica.learning import KMeans, MinimumDistanceClassifier
from geodesica.manifolds import SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LogEuclidean, Round

MDM = optional("pyriemann.classification").MDM

PLANE, TENSORS = Euclidean(EuclideanSpace(2)), AffineInvariant(SPD(3))
CURVED = [TENSORS, BiInvariant(SO3()), PlainRound(PlainSphere())]


def blobs(metric, count, groups, noise):
    labels = np.arange(count) % groups
    centres = metric.manifold.random_point(groups, 3)[labels]
    coords = np.random.default_rng(0).normal(scale=noise, size=(count, metric.manifold.dim))
    return metric.chart(centres).from_coords(coords), labels


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_in_flat_space_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(300, 2)), rng.integers(0, 4, 300)
    ours = KMeans(PLANE, 6, init=X[:6], tol=0).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(6, init=X[:6], tol=0).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-7)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("metric", CURVED, ids=repr)
def test_kmeans_finds_separate_groups(metric):
    X, labels = blobs(metric, 60, 4, 0.02)
    assert adjusted_rand_score(KMeans(metric, 4, n_init=3, random_state=0).fit_predict(X), labels) == 1


@pytest.mark.parametrize("metric", CURVED, ids=repr)
def test_kmeans_ends_at_a_fixed_point(metric):
    X, _ = blobs(metric, 150, 2, 0.3)
    model = KMeans(metric, 4, init="random", n_init=1, tol=0, random_state=0).fit(X)
    np.testing.assert_array_equal(model.labels_, metric.dist(X[:, None], model.cluster_centers_).argmin(axis=1))
    for label, centre in enumerate(model.cluster_centers_):
        assert metric.dist(centre, metric.mean(X[model.labels_ == label])) < 1e-8


def test_a_tiny_far_cluster_is_found_among_many_samples():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X[:10_000] += 10
    X[:2] += 1000
    model = KMeans(PLANE, 3, n_init=3, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == [2, 9998, 10_000]


def test_a_tiny_cluster_is_found_where_no_chart_will_do():
    rng, sphere = np.random.default_rng(0), Round(Sphere(2))
    corners = np.concatenate([np.eye(3), -np.eye(3)])
    labels = np.append(np.arange(6000) % 5, [5] * 6)
    X = sphere.manifold.projection(corners[labels] + rng.normal(scale=0.01, size=(6006, 3)))
    assert adjusted_rand_score(KMeans(sphere, 6, n_init=3, random_state=0).fit_predict(X), labels) == 1


def test_empty_clusters_are_filled_and_duplicates_reported():
    X, labels = blobs(TENSORS, 30, 3, 0.02)
    start = np.stack([X[0], X[0], 1e6 * X[0]])
    assert adjusted_rand_score(KMeans(TENSORS, 3, init=start).fit_predict(X), labels) == 1
    np.testing.assert_array_equal(start[1], X[0])
    with pytest.warns(ConvergenceWarning, match="Only 2 of the 4"):
        model = KMeans(TENSORS, 4, random_state=0).fit(X[[0, 1, 0, 1, 1]])
    assert model.inertia_ < 1e-25


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_clusters": 9}, "more than n_samples=8"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"init": "first"}, "k-means"),
        ({"init": np.zeros((3, 2))}, "one point for each cluster"),
        ({"tol": -1}, "tol"),
        ({"n_init": 0}, "n_init"),
    ],
)
def test_kmeans_refuses_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(PLANE, **{"n_clusters": 2} | options).fit(np.arange(16).reshape(8, 2))


@pytest.mark.parametrize(
    "model", [KMeans(TENSORS, 2), MinimumDistanceClassifier(TENSORS)], ids=["kmeans", "classifier"]
)
def test_errors_name_the_row_of_the_input(model):
    X, labels = blobs(TENSORS, 20, 2, 0.1)
    X[13] *= -1
    with pytest.raises(ValueError, match="Sample 13 of X"):
        model.fit(X, labels)


@pytest.mark.parametrize(("kind", "name"), [(AffineInvariant, "riemann"), (LogEuclidean, "logeuclid")])
def test_classifier_agrees_with_pyriemann(kind, name):
    X, codes = blobs(AffineInvariant(SPD(4)), 1500, 10, 0.5)
    y, weights = np.array(["b", "c", *"aaaaaaaa"])[codes], np.random.default_rng(1).random(1500)
    ours, theirs = MinimumDistanceClassifier(kind(SPD(4))).fit(X, y, weights), MDM(name).fit(X, y, weights)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-6)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_classifier_agrees_with_pyriemann_on_emg(shared_data):
    data = dict(np.load(shared_data / "spd" / "emg_gestures.npz"))
    X, y = data["covs"], data["labels"]
    ours = MinimumDistanceClassifier(AffineInvariant(SPD(8))).fit(X[::2], y[::2])
    np.testing.assert_array_equal(ours.predict(X), MDM().fit(X[::2], y[::2]).predict(X))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_probabilities_are_the_true_posterior_in_any_unit(unit):
    """The classes differ along the axis of most variance, where an isotropic temperature would be far too sure."""
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    X = rng.normal(size=(4000, 10)) * [1, *[0.1] * 9]
    X[:, 0] += 2 * y - 1
    model = MinimumDistanceClassifier(Euclidean(EuclideanSpace(10))).fit(unit * X, y)
    assert abs(model.predict_proba(unit * X)[:, 1] - expit(2 * X[:, 0])).max() < 0.08
    np.testing.assert_array_equal(np.sort(model.predict_proba(1e8 * unit * X[:1])), [[0, 1]])


def test_one_sample_a_class_is_enough():
    X = SPD(3).random_point(3, 0)
    np.testing.assert_allclose(
        MinimumDistanceClassifier(TENSORS).fit(X, [0, 1, 2]).predict_proba(X), np.eye(3), atol=1e-9
    )


def test_a_grid_search_over_the_metric_of_a_pipeline():
    X, y = blobs(TENSORS, 90, 2, 0.1)
    X *= np.exp(np.random.default_rng(0).normal(scale=0.3, size=(90, 1, 1)))
    pipeline = make_pipeline(KMeans(TENSORS, 2, n_init=2, random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"kmeans__metric": [Euclidean(SPD(3)), TENSORS]}, cv=2, error_score="raise")
    assert pickle.loads(pickle.dumps(search.fit(X, y))).score(X, y) > 0.95


def test_kmeans_separates_small_clusters_beside_a_far_one():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    X = np.array([[1e17, 0], [0, 0], [0, 1]])[labels] + rng.normal(scale=0.05, size=(90, 2))
    np.testing.assert_array_equal(KMeans(PLANE, 3, init=X[:3] + np.array([0, 0.3])).fit(X).labels_, labels)


def test_a_small_far_cluster_among_many_samples(rng):
    centres = np.repeat([[0.0, 0], [6, 0], [0, 900]], [30_000, 30_000, 3], axis=0)
    model = KMeans(Euclidean(EuclideanSpace(2)), 3, random_state=0).fit(centres + rng.normal(size=centres.shape))
    assert np.sort(np.bincount(model.labels_)) == pytest.approx([3, 30_000, 30_000], rel=0.01)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_restarts_do_as_well_as_scikit_learns(init):
    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, weights = rng.uniform(0, 12, (9, 2))[rng.integers(9, size=300)] + rng.normal(size=(300, 2)), rng.random(300)
        models = KMeans(PLANE, 9, init=init, random_state=seed), cluster.KMeans(9, init=init, n_init=10, random_state=0)
        ours, theirs = (model.fit(X, sample_weight=weights).inertia_ for model in models)
        ratios.append(ours / theirs)
    assert np.mean(ratios) < 1.01
