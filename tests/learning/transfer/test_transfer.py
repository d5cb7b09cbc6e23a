import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from geodesica.learning import DomainScorer, MinimumDistanceClassifier, ProcrustesAlignment, Recentre
from geodesica.manifolds import HPD, SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LogEuclidean, RiemannianMetric, Round

METRIC, FLAT = AffineInvariant(SPD(4)), Euclidean(EuclideanSpace(3))


class Bare(RiemannianMetric):
    """A user's sphere, with the three required methods alone."""

    def inner_product(self, u, v, base_point):
        return (u * v).sum(axis=-1)

    def exp(self, tangent_vec, base_point):
        return Round(self.manifold).exp(tangent_vec, base_point)

    def log(self, point, base_point):
        return Round(self.manifold).log(point, base_point)


METRICS = [METRIC, LogEuclidean(SPD(4)), AffineInvariant(HPD(2)), BiInvariant(SO3()), Bare(Sphere(3)), FLAT]


def cohort(metric, rng, n_classes=2, count=24):
    """Three domains, each with its own place, spread and directions of the classes."""
    origin, dim, y = metric.manifold.random_point(1, rng)[0], metric.manifold.dim, np.arange(count) % n_classes
    parts = []
    for spread in 0.1, 0.15, 0.05:
        chart = metric.chart(metric.chart(origin).from_coords(rng.normal(scale=0.4, size=dim)))
        axes = np.linalg.qr(rng.normal(size=(dim, dim))).Q[:n_classes]
        parts.append(chart.from_coords(spread * (2 * axes[y] + 0.2 * rng.normal(size=(count, dim)))))
    return np.concatenate(parts), np.tile(y, 3), np.repeat(["a", "b", "c"], count)


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_each_domain_is_carried_to_the_centre(metric, rng):
    X, _, domains = cohort(metric, rng)
    for scale in False, True:
        model = pickle.loads(pickle.dumps(Recentre(metric, scale).fit(X[:48], domains=domains[:48])))
        moved = model.transform(X, domains)
        for name in "abc":  # the last is new
            old, new = X[domains == name], moved[domains == name]
            found = metric.fit_mean(new)
            assert metric.dist(found.mean, model.centre_) < 1e-6
            if scale:
                assert_allclose(found.variance, model.variance_, rtol=1e-6)
            else:
                assert_allclose(metric.dist(new[1:], new[0]), metric.dist(old[1:], old[0]), atol=1e-6)
        assert_allclose(model.transform(X[30:31], ["b"])[0], moved[30], atol=1e-7)


def test_recentring_on_the_identity_is_whitening(rng):
    X = SPD(4).random_point(10, rng)
    values, vectors = np.linalg.eigh(METRIC.mean(X))
    white = vectors / np.sqrt(values) @ vectors.T
    assert_allclose(Recentre(METRIC, centre=np.eye(4)).fit_transform(X), white @ X @ white, atol=1e-9)


@pytest.mark.parametrize("model", [Recentre(METRIC, True), ProcrustesAlignment(METRIC, "a")], ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_units_do_not_matter(model, n_classes, rng):
    (X, y, domains), units = cohort(METRIC, rng, n_classes), np.outer(*2 * [[1e-13, 1e-6, 1, 1e3]])
    plain, scaled = (clone(model).fit_transform(points, y, domains=domains) for points in (X, units * X))
    assert METRIC.dist(plain, scaled / units).max() < 1e-6


def test_a_stream_finds_its_mean_and_follows_a_change(rng):
    X, _, domains = cohort(METRIC, rng)
    model = Recentre(METRIC).fit(X[:48], domains=domains[:48])
    centre = model.centre_.copy()
    for point in X[48:]:
        model.partial_fit(point[None], domains="c").transform(point[None], "c")
    assert METRIC.dist(model.means_["c"], METRIC.mean(X[48:])) < 2e-3
    assert_array_equal(model.centre_, centre)

    fading = Recentre(FLAT, memory=10).fit(np.zeros((50, 3)))
    for _ in range(20):
        fading.partial_fit(np.ones((1, 3)))
    assert_allclose(fading.means_[None], 1 - 0.9**20)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("metric", [FLAT, METRIC], ids=repr)
def test_covariates_are_kept_where_sites_differ_in_them(metric, scale, rng):
    site, dim, origin = np.repeat([0, 1, 2], 60), metric.manifold.dim, metric.manifold.random_point(1, rng)[0]
    age, chart = 20 + 20 * site + rng.uniform(0, 20, 180), metric.chart(origin)
    clean = chart.from_coords(0.01 * np.outer(age - 50, np.eye(dim)[0]) + rng.normal(scale=0.02, size=(180, dim)))
    X = metric.translate(clean, origin, chart.from_coords(rng.normal(scale=0.2, size=(3, dim)))[site])

    def slope(points):
        return np.linalg.norm(np.polyfit(age, metric.chart(metric.mean(points)).to_coords(points), 1)[0])

    model = Recentre(metric, scale).fit(X[:120], domains=site[:120], covariates={"age": age[:120]})
    assert_allclose(slope(model.transform(X, site, age)), 0.01, rtol=0.1)
    assert slope(Recentre(metric).fit_transform(X, domains=site)) < 0.002
    with pytest.raises(ValueError, match="needs the fit's 1 covariates"):
        model.transform(X, site)
    with pytest.raises(ValueError, match="constant within each domain"):
        model.fit(X, domains=site, covariates=0.1 * site)


@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_procrustes_undoes_a_mixing_of_channels(n_classes, rng):
    (target, y, _), mixing = (part[:24] for part in cohort(METRIC, rng, n_classes)), rng.normal(size=(4, 4))
    source = mixing @ METRIC.geodesic(METRIC.mean(target), target, 1.7) @ mixing.T
    model = ProcrustesAlignment(METRIC, "new")
    moved = model.fit_transform(np.concatenate([source, target]), np.tile(y, 2), np.repeat(["old", "new"], 24))
    assert_array_equal(moved[24:], target)
    assert METRIC.dist(moved[:24], target).max() < 1e-2
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(source[:1], "old"), moved[:1])


@pytest.mark.parametrize("metric", METRICS[1:], ids=repr)
def test_class_means_meet_in_any_proportions(metric, rng):
    X, y, domains = cohort(metric, rng, 3)
    kept = (domains != "b") | (y == 0) | (np.arange(72) % 2 == 0)
    X, y, domains = X[kept], y[kept], domains[kept]
    moved = ProcrustesAlignment(metric, "a").fit_transform(X, y, domains)
    means = np.array([[metric.mean(moved[(domains == name) & (y == k)]) for k in range(3)] for name in "abc"])
    assert metric.dist(means[1:], means[0]).max() < 0.15 * metric.dist(means[0, 0], means[0, 1])


@pytest.mark.parametrize("step", [Recentre(METRIC), ProcrustesAlignment(METRIC, "a")], ids=repr)
def test_domains_are_routed_and_labels_are_not(step, rng):
    X, y, domains = cohort(METRIC, rng)
    y = np.where(rng.random(72) < 0.3, 1 - y, y)
    model, folds = (
        make_pipeline(step, MinimumDistanceClassifier(METRIC)),
        list(StratifiedKFold(2, shuffle=True, random_state=0).split(X, y)),
    )
    accuracies, areas = [], []
    for train, test in folds:  # by hand, where the test labels cannot reach the model
        alone = clone(step)
        classifier = MinimumDistanceClassifier(METRIC).fit(
            alone.fit_transform(X[train], y[train], domains[train]), y[train]
        )
        moved = alone.transform(X[test], domains[test])
        accuracies.append(classifier.score(moved, y[test]))
        areas.append(roc_auc_score(y[test], classifier.predict_proba(moved)[:, 1]))

    with config_context(enable_metadata_routing=True):
        options = {"cv": folds, "params": {"domains": domains}}
        assert_allclose(cross_val_score(model, X, y, **options), accuracies)
        assert_allclose(cross_val_score(model, X, y, scoring=DomainScorer("roc_auc"), **options), areas)
        search = GridSearchCV(model, {"minimumdistanceclassifier__metric": [METRIC]}, cv=folds).fit(
            X, y, domains=domains
        )
        assert_allclose(search.best_score_, np.mean(accuracies))
        predicted = model.fit(X[train], y[train], domains=domains[train]).predict(X[test], domains=domains[test])
        assert_array_equal(predicted, classifier.predict(moved))
        with pytest.raises(ValueError, match="came without domains"):  # scikit-learn gives them to `fit` alone
            cross_val_predict(model, X, y, **options)
    assert len(model.predict(X[domains == "a"])) == 24


@pytest.mark.parametrize("step", [Recentre(METRIC, True), ProcrustesAlignment(METRIC, "a")], ids=repr)
def test_the_labels_of_a_test_fold_change_no_prediction(step, rng):
    (X, y, domains), seen = cohort(METRIC, rng), []

    def record(classifier, moved, labels):
        seen.append(classifier.predict_proba(moved))
        return 0.0

    test, model = np.arange(72) % 3 == 0, make_pipeline(step, MinimumDistanceClassifier(METRIC))
    folds, search = PredefinedSplit(np.where(test, 0, -1)), GridSearchCV(model, {}, cv=2)
    options = {"cv": folds, "scoring": DomainScorer(record), "params": {"domains": domains}, "error_score": "raise"}
    with config_context(enable_metadata_routing=True):
        for estimator, flipped in (model, False), (model, test), (model, ~test):
            cross_val_score(estimator, X, y ^ flipped, **options)
        order = rng.permutation(72)  # so that each inner fold has all domains
        cross_val_score(search, X[order], y[order], **options | {"params": {"domains": domains[order]}})
    assert_array_equal(seen[1], seen[0])
    assert_allclose(seen[2], 1 - seen[0], atol=1e-6)
    assert len(seen) == 4


def test_several_new_domains_without_labels_are_doubted(rng):
    X = rng.normal(size=(5, 40, 3)) + 3 * np.arange(5)[:, None, None]
    model = Recentre(FLAT).fit(np.concatenate(X[:2]), domains=np.arange(80) // 40)
    assert_allclose(model.transform(X[2] + 100).mean(axis=0), model.centre_)
    with pytest.warns(UserWarning, match="as if it held several"):
        model.transform(np.concatenate(X[2:]) + 100)


def test_a_point_that_would_leave_the_manifold_is_named():
    X, metric = np.array([1, 19, 1, 1.2])[:, None, None] * np.eye(2), Euclidean(SPD(2))
    with pytest.raises(ValueError, match=r"carries sample 0 off SPD\(2\)"):
        Recentre(metric).fit_transform(X, domains=list("aabb"))


def test_bad_domains(rng):
    X, y, domains = cohort(METRIC, rng)
    fitted, aligning = Recentre(METRIC).fit(X, domains=domains), ProcrustesAlignment(METRIC, "a")
    for call, message in [
        (lambda: fitted.transform(X[:1], "d"), "'d' is new, and one sample"),
        (lambda: fitted.transform(X, domains[1:]), "each of the 72"),
        (lambda: fitted.transform(X[:2], ["a", None]), r"domains\[1\] is missing"),
        (lambda: aligning.fit(X[24:], y[24:], domains[24:]), "not among the fitted domains"),
        (lambda: aligning.fit(X, y * (domains != "a"), domains), "one class only"),
        (lambda: aligning.fit(X, y * (domains != "b"), domains), "'b' has no sample of the target's class 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
