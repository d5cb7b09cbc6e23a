"""Metrics by name, and the fitted `metric_`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.validation import check_is_fitted

from geodesica import learning, manifolds, metrics
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, Sphere

NAMED = [
    ("affine-invariant", metrics.AffineInvariant(SPD(4))),
    ("log-euclidean", metrics.LogEuclidean(SPD(3))),
    ("bures-wasserstein", metrics.BuresWasserstein(SPD(2))),
    ("log-cholesky", metrics.LogCholesky(SPD(3))),
    ("euclidean", metrics.Euclidean(SPD(3))),
    ("euclidean", metrics.Euclidean(EuclideanSpace(5))),
    ("bi-invariant", metrics.BiInvariant(SO3())),
    ("left-invariant", metrics.LeftInvariant(SO3())),
    ("left-invariant", metrics.LeftInvariant(SE3())),
    ("right-invariant", metrics.RightInvariant(SE3())),
    ("round", metrics.Round(Sphere(3))),
    ("log-euclidean", metrics.LogEuclidean(manifolds.HPD(2))),
    ("log-scaled", metrics.LogScaled(manifolds.Correlation(3))),
    ("bi-invariant", metrics.BiInvariant(manifolds.SO(4))),
    ("left-invariant", metrics.LeftInvariant(manifolds.SE(2))),
    ("principal-angles", metrics.PrincipalAngles(manifolds.Grassmann(4, 2))),
    ("canonical", metrics.Canonical(manifolds.Stiefel(4, 2))),
    ("procrustes", metrics.Procrustes(manifolds.KendallShapes(4, 2))),
    ("fisher-simplex", metrics.FisherSimplex(manifolds.Simplex(2))),
    ("hyperbolic", metrics.Hyperbolic(manifolds.Hyperboloid(2))),
    ("hyperbolic", metrics.Hyperbolic(manifolds.PoincareBall(3))),
]
# Each estimator, and a result of its fit.
ESTIMATORS = [
    (learning.FrechetMean("euclidean"), lambda fit, X: fit.confidence_region().radii),
    (learning.GeometricMedian("euclidean"), lambda fit, X: fit.median_),
    (learning.AlphaCentre("euclidean", 3), lambda fit, X: fit.centre_),
    (learning.RobustMean("euclidean"), lambda fit, X: fit.covariance_),
    (learning.TangentSpace("euclidean"), lambda fit, X: fit.transform(X)),
    (learning.TangentPCA("euclidean", 1), lambda fit, X: learning.find_outliers(fit, X).scores),
    (learning.PrincipalGeodesicAnalysis("euclidean"), lambda fit, X: fit.transform(X)),
    (learning.KMeans("euclidean", 2, n_init=2, random_state=0), lambda fit, X: fit.score(X) * fit.transform(X)),
    (learning.KMedoids("euclidean", 2, random_state=0), lambda fit, X: fit.score(X) * fit.transform(X)),
    (learning.MeanShift("euclidean"), lambda fit, X: fit.transform(X)),
    (learning.Distances("euclidean"), lambda fit, X: fit.transform(X)),
    (learning.Kernel("euclidean"), lambda fit, X: fit.transform(X)),
    (learning.MinimumDistanceClassifier("euclidean"), lambda fit, X: fit.predict_proba(X)),
]
every_estimator = pytest.mark.parametrize(("estimator", "result"), ESTIMATORS, ids=lambda x: type(x).__name__)
SMALL, LARGE, LABELS = SPD(2).random_point(30, 0), SPD(4).random_point(30, 0), np.arange(30) % 2


@pytest.mark.parametrize(("name", "metric"), NAMED, ids=repr)
def test_a_name_is_sized_from_the_samples(name, metric):
    fitted = learning.TangentSpace(name, base_point=metric.manifold.random_point(1, 1)[0])
    assert fitted.fit(metric.manifold.random_point(3, 0)).metric_ == metric
    assert fitted.metric == name


@every_estimator
def test_only_the_fitted_metric_is_used(estimator, result):
    metric = metrics.AffineInvariant(SPD(2))
    expected = result(clone(estimator).set_params(metric=metric).fit(SMALL, LABELS), SMALL)
    fitted = clone(estimator).set_params(metric="affine-invariant").fit(LARGE, LABELS).fit(SMALL, LABELS)
    fitted = pickle.loads(pickle.dumps(fitted)).set_params(metric=metrics.LogEuclidean(SPD(4)))
    np.testing.assert_array_equal(result(fitted, SMALL), expected)
    assert (fitted.metric_, fitted.n_features_in_) == (metric, 2)
    for method in {"predict", "transform"} & set(dir(fitted)):
        with pytest.raises(ValueError, match="must have shape"):
            getattr(fitted, method)(LARGE)


@every_estimator
def test_a_failed_refit_leaves_no_mixture_of_sizes(estimator, result):
    fitted = clone(estimator).set_params(metric="affine-invariant").fit(SMALL, LABELS)
    with pytest.raises(ValueError, match="must have shape"):
        fitted.fit(SMALL[:, 0], LABELS)
    result(fitted, SMALL)
    with pytest.raises(ValueError, match="positive"):
        fitted.fit(-LARGE, LABELS)
    with pytest.raises(NotFittedError):
        check_is_fitted(fitted)
    with pytest.raises((NotFittedError, AttributeError)):
        result(fitted, LARGE)


def test_scores_do_not_change_the_metric():
    times = np.arange(30.0)
    clusters = learning.KMeans("log-euclidean", 2, random_state=0).fit(SMALL)
    line = learning.GeodesicRegression("log-euclidean").fit(times, SMALL)
    for score in (clusters.score, lambda X: line.score(times, X)):
        before = score(SMALL)
        with pytest.raises(ValueError, match=r"must have shape \(n_samples, 2, 2\)"):
            score(LARGE)
        assert score(SMALL) == before


@pytest.mark.parametrize(
    ("metric", "shape", "message"),
    [
        ("riemann", (5, 3, 3), "one of 'affine-invariant', .*'round', .*, not 'riemann'"),
        (["euclidean"], (5, 3), "must be a RiemannianMetric"),
        ("affine-invariant", (5, 3), r"\(n_samples, n, n\), but has shape \(5, 3\).*'euclidean', 'round'"),
        ("euclidean", (5, 3, 4), r"\(n_samples, n, n\) or \(n_samples, d\)"),
        ("euclidean", (5,), "must have shape"),
        ("euclidean", (0, 3), "at least one sample"),
        ("left-invariant", (5, 2, 2), r"\(n_samples, 3, 3\) or \(n_samples, 4, 4\)"),
        ("round", (5, 1), "must have shape"),
    ],
)
def test_names_and_shapes_that_do_not_suit_are_refused(metric, shape, message):
    with pytest.raises(ValueError, match=message):
        learning.FrechetMean(metric).fit(np.ones(shape))


def test_tests_take_names():
    metric, options = metrics.LogEuclidean(SPD(2)), {"n_permutations": 99, "random_state": 0}
    for test, second in [(learning.two_sample_test, SMALL[15:]), (learning.one_sample_test, np.eye(2))]:
        assert test("log-euclidean", SMALL[:15].tolist(), second, **options) == test(
            metric, SMALL[:15], second, **options
        )


def first_channels(X, count):
    return X[:, :count, :count]


def test_a_grid_search_varies_the_metric_and_the_channels():
    scales = np.where(LABELS[:, None], [1, 1, 1, 30], 1)  # only the last channel tells the classes apart
    steps = [
        ("pick", FunctionTransformer(first_channels)),
        ("tangent", learning.TangentSpace("euclidean")),
        ("model", LogisticRegression()),
    ]
    grid = {"pick__kw_args": [{"count": 2}, {"count": 4}], "tangent__metric": ["affine-invariant", "log-euclidean"]}
    search = GridSearchCV(Pipeline(steps), grid, cv=2, error_score="raise")
    search.fit(LARGE * scales[:, None] * scales[..., None], LABELS)
    assert search.best_score_ == 1
    assert search.best_estimator_["tangent"].metric_.manifold == SPD(4)


def test_a_name_is_sized_from_a_dask_array():
    dask = pytest.importorskip("dask.array")
    points = SPD(2).random_point(6000, 0)
    chunked, labels = dask.from_array(points, chunks=(2000, 2, 2)), np.arange(6000) % 2
    fitted = learning.MinimumDistanceClassifier("log-euclidean").fit(chunked, labels)
    whole = learning.MinimumDistanceClassifier(metrics.LogEuclidean(SPD(2))).fit(points, labels)
    assert fitted.n_passes_ > 1
    np.testing.assert_allclose(fitted.transform(chunked).compute(), whole.transform(points), rtol=1e-6)


# Those that vary the number of features, or watch the parameters and the fitted state.
CHECKS = {
    "check_dont_overwrite_parameters",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_fit_check_is_fitted",
    "check_fit1d",
    "check_fit2d_1feature",
    "check_n_features_in",
}


@every_estimator
def test_scikit_learn_checks_pass_on_a_name(estimator, result):
    for instance, check in estimator_checks_generator(estimator):
        if check.func.__name__ in CHECKS:
            check(instance)
