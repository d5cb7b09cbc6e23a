import pickle

import numpy as np
import pytest
from geometries import aligned, every_metric, sample
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, scattered_spd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace, find_outliers
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, LogEuclidean

AFFINE = AffineInvariant(SPD(3))
ESTIMATORS = [FrechetMean, TangentSpace, TangentPCA, RiemannianGaussian]


@every_metric
def test_variances_add_up_and_coordinates_go_back(metric, rng):
    points, weights = sample(metric, 12, rng), rng.random(12)
    pca = TangentPCA(metric).fit(points, sample_weight=weights)
    assert_allclose(pca.explained_variance_.sum(), FrechetMean(metric).fit(points, sample_weight=weights).variance_)
    assert_allclose(
        np.average(pca.transform(points) ** 2, axis=0, weights=weights), pca.explained_variance_, atol=1e-12
    )
    for model in (pca, TangentSpace(metric).fit(points)):
        assert_allclose(aligned(metric, model.inverse_transform(model.transform(points)), points), points, atol=1e-9)
    assert_allclose(metric.dist(pca.mode(0, [-0.3, 0.3]), pca.mean_), 0.3 * pca.explained_variance_[0] ** 0.5)


@pytest.mark.parametrize(
    ("metric", "isometry"),
    [
        (
            AFFINE,
            lambda X: np.array([[9, 1, 0], [0, 1, 4], [2, 0, 0.1]]) @ X @ np.array([[9, 0, 2], [1, 1, 0], [0, 4, 0.1]]),
        ),
        (AFFINE, np.linalg.inv),
        (LogEuclidean(SPD(3)), lambda X: 1e-9 * np.linalg.inv(X)),
        (BiInvariant(SO3()), lambda X: X[0] @ X @ X[1]),
        (LeftInvariant(SE3(), 2.0), lambda X: X[0] @ X),
    ],
)
def test_variances_do_not_change_under_an_isometry(metric, isometry):
    points = metric.manifold.random_point(20, 0)
    before, after = (TangentPCA(metric).fit(X).explained_variance_ for X in (points, isometry(points)))
    assert_allclose(after, before, rtol=1e-8)


def test_modes_follow_the_metric_and_not_the_entries():
    points = [np.diag(100 * np.exp([a, b]) / [1, 100]) for a, b in [(0.1, 0), (-0.1, 0), (0, 1), (0, -1)]]
    pca = TangentPCA(AffineInvariant(SPD(2)), n_components=1).fit(points)
    assert_allclose(pca.explained_variance_ratio_, [100 / 101])
    assert_allclose(pca.mode(0, 2**0.5), np.diag([100, np.e]), atol=1e-9)


def test_a_dimension_far_above_the_sample_count(rng):
    """A covariance matrix here would take 20 GB."""
    points = rng.normal(size=(8, 50_000))
    pca = TangentPCA(Euclidean(EuclideanSpace(50_000))).fit(points)
    assert_allclose(pca.explained_variance_.sum(), points.var(axis=0).sum())


def test_number_of_components(rng):
    points, metric = rng.normal(size=(2000, 3)) * [3, 2, 1], Euclidean(EuclideanSpace(3))
    assert TangentPCA(metric, 0.8).fit(points).n_components_ == 2
    assert TangentPCA(metric, 2).fit_transform(points).shape == (2000, 2)
    for wrong in (0, 4, 1.5, "all"):
        with pytest.raises(ValueError, match="n_components"):
            TangentPCA(metric, wrong).fit(points)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_clone_set_params_and_pickle(kind):
    points, other = SPD(3).random_point(30, 0), LogEuclidean(SPD(3))
    fitted = clone(kind(AFFINE)).set_params(metric=other).fit(points)
    restored, fresh = pickle.loads(pickle.dumps(fitted)), kind(other).fit(points)
    for name, value in vars(fresh).items():
        if isinstance(value, np.ndarray):
            assert_array_equal(getattr(restored, name), value)
    for method in {"transform", "score_samples"} & set(dir(kind)):
        assert_array_equal(getattr(restored, method)(points), getattr(fresh, method)(points))
        with pytest.raises(NotFittedError):
            getattr(kind(AFFINE), method)(points)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_wrong_arguments(kind):
    with pytest.raises(ValueError, match="must be a RiemannianMetric"):
        kind("riemann").fit(SPD(3).random_point(9, 0))
    for points in (np.eye(3), np.empty((0, 3, 3)), SPD(4).random_point(9, 0)):
        with pytest.raises(ValueError, match=r"shape \(n_samples, 3, 3\)"):
            kind(AFFINE).fit(points)


def test_grid_search_over_metrics_in_two_processes(rng):
    """The classes differ in a small eigenvalue, which the Euclidean metric hardly sees."""
    labels = np.arange(120) % 2
    roots = np.sqrt(np.array([[100, 1, 0.01], [100, 1, 0.03]]))[labels]
    points = roots[:, :, None] * scattered_spd(rng, 120, 3, 0.1) * roots[:, None, :]
    pipeline = Pipeline([("pca", TangentPCA(AFFINE, 2)), ("classify", LogisticRegression())])
    grid = {"pca__metric": [Euclidean(SPD(3)), AFFINE, PlainAffine(SPD(3))]}
    scores = (
        GridSearchCV(pipeline, grid, n_jobs=2, error_score="raise").fit(points, labels).cv_results_["mean_test_score"]
    )
    assert scores[0] < 0.7 < 0.95 < scores[1] == scores[2]

    search = GridSearchCV(RiemannianGaussian(AFFINE), {"metric": [Euclidean(SPD(3)), AFFINE]}, n_jobs=2, cv=3)
    assert search.fit(1e-3 * scattered_spd(rng, 900, 3, 0.15)).best_params_ == {"metric": AFFINE}


@pytest.mark.parametrize(("count", "dim"), [(18, 6), (200, 3)])
def test_outlier_level_by_simulation(rng, count, dim):
    metric, mixing = Euclidean(EuclideanSpace(dim)), rng.normal(size=(dim, dim))
    sets = rng.normal(size=(300, count, dim)) @ mixing
    alarms = [len(find_outliers(TangentPCA(metric).fit(X), X).indices) > 0 for X in sets]
    assert 0.01 < np.mean(alarms) < 0.075


@pytest.mark.parametrize(("n", "rule"), [(3, "mahalanobis"), (10, "distance")])
def test_a_planted_outlier_is_found(rng, n, rule):
    points = scattered_spd(rng, 60, n, 0.05)
    points[17] *= 3
    outliers = find_outliers(TangentPCA(AffineInvariant(SPD(n))).fit(points), points)
    assert (outliers.indices[0], outliers.rule) == (17, rule)
    same = np.stack([points[0]] * 30)
    assert not len(find_outliers(TangentPCA(AffineInvariant(SPD(n))).fit(same), same).indices)


@pytest.mark.parametrize(("count", "dim"), [(200, 30), (31, 30), (30, 30), (20, 50)])
@pytest.mark.parametrize("decades", [1, 2.5, 7])
def test_modes_are_those_of_an_svd_however_weak(count, dim, decades, rng):
    X = rng.normal(size=(count, dim)) * np.logspace(0, -decades, dim) @ np.linalg.qr(rng.normal(size=(dim, dim))).Q
    pca = TangentPCA(Euclidean(EuclideanSpace(dim))).fit(X)
    deviations = np.linalg.svdvals(X - X.mean(axis=0)) / count**0.5
    np.testing.assert_allclose(np.sqrt(pca.explained_variance_), deviations, rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(len(deviations)), atol=1e-9)
    np.testing.assert_allclose(pca.transform(X).std(axis=0), deviations, rtol=1e-8, atol=1e-10)
