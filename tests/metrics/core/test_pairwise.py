"""All distances at once, at sizes on either side of the blocks and panels in which they are computed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from geodesica.manifolds import SPD, EuclideanSpace, InvalidPointError, Sphere
from geodesica.metrics import BuresWasserstein, Euclidean, Round


@pytest.mark.parametrize("d", [1, 3, 33, 256, 600])
@pytest.mark.parametrize(("rows", "columns"), [(0, 3), (3, 0), (1, 1), (7, 17), (301, 530)])
def test_euclidean_distances_equal_scipys_far_from_the_origin(rng, d, rows, columns):
    metric, X, Y = Euclidean(EuclideanSpace(d)), 1e8 + rng.normal(size=(rows, d)), 1e8 + rng.normal(size=(columns, d))
    assert_allclose(metric.pairwise_dist(X, Y), cdist(X, Y), rtol=1e-14)
    assert_allclose(metric.dist(X[:20, None], Y), cdist(X[:20], Y), rtol=1e-14)
    within = metric.pairwise_dist(X)
    assert_allclose(within, cdist(X, X), rtol=1e-14)
    assert_array_equal(within, within.T)


def test_a_bad_vector_is_named_though_it_meets_no_other():
    with pytest.raises(InvalidPointError, match="b is not finite"):
        Euclidean(EuclideanSpace(2)).dist(np.empty((0, 2)), [0, np.nan])


@pytest.mark.parametrize("d", [1, 2, 40])
def test_angles_are_as_accurate_as_single_ones(rng, d):
    metric, points = Round(Sphere(d)), Sphere(d).random_point(150, 0)
    near = Sphere(d).projection(points + np.geomspace(1e-14, 1, 150)[:, None] * rng.normal(size=points.shape))
    X = np.concatenate([points, near, -near])
    within = metric.pairwise_dist(X)
    assert_allclose(within, metric.dist(X[:, None], X), rtol=5e-15)
    assert_allclose(metric.pairwise_dist(X, points), within[:, :150], rtol=5e-15)
    assert_array_equal(within, within.T)


@pytest.mark.parametrize("count", [3, 20])
def test_row_by_row_equals_all_at_once(count):
    metric, X = BuresWasserstein(SPD(5)), SPD(5).random_point(90, 0)
    expected = metric.dist(X[:, None], X)
    assert_allclose(metric.pairwise_dist(X), expected, rtol=1e-12)
    assert_allclose(metric.pairwise_dist(X, X[:count]), expected[:, :count], rtol=1e-12)
    assert_allclose(metric.pairwise_dist(X[:count], X), expected[:count], rtol=1e-12)
