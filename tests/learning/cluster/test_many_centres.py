"""Labelling by the nearest of many centres."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn import cluster

from geodesica.learning import KMeans, MinimumDistanceClassifier

POINTS, COUNT = np.random.default_rng(0).random((20_000, 2)), 600
ALL_DISTANCES = 8 * len(POINTS) * COUNT


def within_bounds(call):
    tracemalloc.start()
    try:
        result, peak = call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < ALL_DISTANCES / 2
    return result


def test_k_means_works_in_blocks():
    options = {"n_clusters": COUNT, "init": POINTS[:COUNT], "max_iter": 3, "tol": 0}
    model = KMeans("euclidean", **options).fit(POINTS[: 2 * COUNT])  # kernels load outside the measurement
    within_bounds(lambda: model.fit(POINTS))
    expected = cluster.KMeans(**options).fit(POINTS)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(within_bounds(lambda: model.predict(POINTS)), expected.labels_)
    assert -within_bounds(lambda: model.score(POINTS)) == pytest.approx(expected.inertia_)
    assert model.inertia_ == pytest.approx(expected.inertia_)


def test_the_classifier_works_in_blocks():
    model = MinimumDistanceClassifier("euclidean").fit(POINTS[:COUNT], np.arange(COUNT))
    expected = KDTree(POINTS[:COUNT]).query(POINTS)[1]
    np.testing.assert_array_equal(within_bounds(lambda: model.predict(POINTS)), expected)
