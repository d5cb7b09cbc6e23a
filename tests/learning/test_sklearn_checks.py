"""scikit-learn's own checks. An estimator enrols with one line in ESTIMATORS.

They pass several features and a number as the target, so GeodesicRegression is covered in its own file.
"""

import functools

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import estimator_checks_generator

from geodesica import learning
from geodesica.manifolds import EuclideanSpace
from geodesica.metrics import Euclidean

FLAT = Euclidean(EuclideanSpace(3))
RANDOM_STARTS = {"check_sample_weight_equivalence_on_dense_data": "random starts depend on the order of the rows"}
NO_DENSITY = {"check_fit2d_1sample": "one sample is refused, in other words than the check expects"}

# Each estimator, and the checks that do not apply to it, with the reason.
ESTIMATORS = [
    (learning.FrechetMean(FLAT), {}),
    (learning.GeometricMedian(FLAT), {}),
    (learning.AlphaCentre(FLAT, 3), {}),
    (learning.RobustMean(FLAT), {}),
    (
        learning.OutlierDetector(FLAT, 0.2),
        {"check_sample_weight_equivalence_on_dense_data": "weights are importances, and limits depend on the count"},
    ),
    (learning.TangentSpace(FLAT), {}),
    (learning.TangentPCA(FLAT, 1), {}),
    (learning.PrincipalGeodesicAnalysis(FLAT), {}),
    (learning.KMeans(FLAT, 2, n_init=2), RANDOM_STARTS),
    (learning.KMedoids(FLAT, 2, n_init=2), RANDOM_STARTS),
    (learning.MeanShift(FLAT), {}),
    (learning.Distances(FLAT), {}),
    (learning.Kernel(FLAT), {}),
    (learning.MinimumDistanceClassifier(FLAT), {}),
    (learning.RiemannianGaussian(FLAT), NO_DENSITY),
    (learning.WrappedGaussian(FLAT), NO_DENSITY),
    (learning.GaussianClassifier(FLAT), NO_DENSITY),
    (learning.GaussianMixture(FLAT, 2), RANDOM_STARTS | NO_DENSITY),
]

# The checks that apply to none.
EXEMPT = {
    "check_complex_data": "wants scikit-learn's own wording; see test_bad_input_is_refused",
    "check_estimators_empty_data_messages": "wants scikit-learn's own wording; see test_bad_input_is_refused",
    "check_n_features_in_after_fitting": "wants scikit-learn's own wording; see test_bad_input_is_refused",
    "check_dtype_object": "wants a TypeError, where all our refusals are ValueErrors",
    "check_fit2d_predict1d": "a vector is one point, which charts and densities accept",
}


def fit_any_width(monkeypatch, kind):
    """The checks vary the number of features, which a metric fixes. So `fit` first takes the metric that suits X."""
    fit = kind.fit

    @functools.wraps(fit)
    def adapted(self, X, y=None, *weights, **named):
        shape = np.asarray(X).shape
        if len(shape) == 2 and shape[1] not in (0, self.metric.manifold.dim):
            self.metric = Euclidean(EuclideanSpace(shape[1]))
        return fit(self, X, y, *weights, **named)

    monkeypatch.setattr(kind, "fit", adapted)


def cases():
    for estimator, exempt in ESTIMATORS:
        for instance, check in estimator_checks_generator(estimator):
            name = check.func.__name__
            if name not in EXEMPT | exempt:
                yield pytest.param(instance, check, id=f"{type(estimator).__name__}-{name}")


@pytest.mark.parametrize(("estimator", "check"), list(cases()))
def test_estimator_check(estimator, check, monkeypatch):
    if check.func.__name__ == "check_estimators_overwrite_params":  # it would notice the change of metric
        estimator = clone(estimator).set_params(metric=Euclidean(EuclideanSpace(2)))
    fit_any_width(monkeypatch, type(estimator))
    check(estimator)


@pytest.mark.parametrize("estimator", [row[0] for row in ESTIMATORS], ids=lambda estimator: type(estimator).__name__)
def test_bad_input_is_refused(estimator):
    X, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2
    for bad, cause in [(X + 1j, "real numbers"), (X[:0], "at least one sample"), (X[:, :0], "must have shape")]:
        with pytest.raises(ValueError, match=cause):
            clone(estimator).fit(bad, y[: len(bad)])
    fitted = clone(estimator).fit(X, y)
    assert fitted.n_features_in_ == 3
    for method in {"predict", "predict_proba", "transform", "score_samples"} & set(dir(fitted)):
        with pytest.raises(ValueError, match="must have shape"):
            getattr(fitted, method)(X[:, :2])
