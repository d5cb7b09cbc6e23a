"""Laws, and what is built on them, take a metric by its name and keep it as `metric_`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from geodesica.learning import (
    GaussianClassifier,
    GaussianMixture,
    RiemannianGaussian,
    Uniform,
    WrappedGaussian,
    compare_metrics,
)
from geodesica.manifolds import SPD
from geodesica.metrics import Euclidean, LogEuclidean

NAME, METRIC = "log-euclidean", LogEuclidean(SPD(2))
SMALL, LARGE, LABELS = SPD(2).random_point(30, 0), SPD(3).random_point(30, 0), np.arange(30) % 2
every_estimator = pytest.mark.parametrize(
    "estimator",
    [RiemannianGaussian(NAME), WrappedGaussian(NAME), GaussianClassifier(NAME), GaussianMixture(NAME, random_state=0)],
    ids=lambda estimator: type(estimator).__name__,
)


@every_estimator
def test_only_the_fitted_metric_is_used(estimator):
    expected = clone(estimator).set_params(metric=METRIC).fit(SMALL, LABELS).score(SMALL, LABELS)
    fitted = clone(estimator).fit(LARGE, LABELS).fit(SMALL, LABELS).set_params(metric=Euclidean(SPD(3)))
    assert (fitted.metric_, fitted.score(SMALL, LABELS)) == (METRIC, expected)


@every_estimator
def test_a_failed_refit_leaves_no_mixture_of_sizes(estimator):
    fitted = clone(estimator).fit(SMALL, LABELS)
    with pytest.raises(ValueError, match="varied samples"):
        fitted.fit(LARGE[[0] * 30], LABELS)
    with pytest.raises(NotFittedError):
        fitted.score(LARGE, LABELS)


def test_a_failed_refit_leaves_no_new_classes_beside_old_laws():
    classifier = GaussianClassifier(NAME).fit(SMALL, LABELS)
    with pytest.raises(ValueError, match="varied samples"):
        classifier.fit(SMALL[[0] * 30], LABELS + 5)
    with pytest.raises(NotFittedError):
        classifier.predict(SMALL)


@pytest.mark.parametrize(
    "build",
    [
        lambda metric: WrappedGaussian.from_moments(metric, np.eye(2), np.eye(3)),
        lambda metric: WrappedGaussian.from_factor(metric, np.eye(2), np.ones((3, 1)), 1),
        lambda metric: RiemannianGaussian.from_concentration(metric, np.eye(2), 2),
        lambda metric: Uniform(metric, np.eye(2), 5),
    ],
)
def test_a_name_is_sized_from_the_centre(build):
    assert build(NAME).metric_ == METRIC
    assert build(NAME).score(SMALL) == build(METRIC).score(SMALL)


def test_comparison_takes_names():
    named, given = (compare_metrics(SMALL, [first, Euclidean(SPD(2))], cv=2).scores for first in (NAME, METRIC))
    assert [score.name for score in named] == [NAME, "Euclidean"]
    assert_array_equal(*([score.log_likelihood for score in scores] for scores in (named, given)))
    assert compare_metrics(SMALL, {"mine": NAME}).best == METRIC
    with pytest.raises(ValueError, match="must be a list"):
        compare_metrics(SMALL, NAME)
