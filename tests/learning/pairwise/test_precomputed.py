"""Distances and kernels, in scikit-learn's pipelines."""

import numpy as np
import pytest
from geometries import Derived
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainAffine, PlainRound, PlainSphere
from sklearn.cluster import AgglomerativeClustering
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from geodesica.learning import Distances, Kernel
from geodesica.manifolds import SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, Euclidean, Round

SPHERE = PlainRound(PlainSphere())
GLOBE = Sphere(2).random_point(120, 0)
KINDS = ["rbf", "linear", "geodesic"]


def test_distances_are_arcs_to_a_copy_of_the_samples():
    points = GLOBE[:20].copy()
    within = (model := Distances(SPHERE)).fit_transform(points)
    points[:] = GLOBE[0]
    assert_array_equal(within, within.T)
    assert not within.diagonal().any()
    assert_allclose(model.transform(GLOBE[20:]), np.arccos(GLOBE[20:] @ GLOBE[:20].T), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [4, 1500], ids=["chart", "span"])
def test_flat_kernels_are_scikit_learns(kind, dim, rng):
    old, new = np.split(rng.normal(size=(20, dim)), [12])
    model, mean = Kernel(Derived(Euclidean(EuclideanSpace(dim))), kind).fit(old), old.mean(axis=0)
    expected = rbf_kernel(new, old, gamma=1 / old.var(axis=0).sum())
    assert_allclose(model.transform(new), linear_kernel(new - mean, old - mean) if kind == "linear" else expected)


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_are_positive_where_the_gaussian_of_distances_is_not(kind):
    assert np.linalg.eigvalsh(np.exp(-0.2 * SPHERE.pairwise_dist(GLOBE) ** 2))[0] < -0.1
    matrix = (model := Kernel(SPHERE, kind, gamma=0.2)).fit_transform(GLOBE)
    assert_array_equal(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12
    assert_allclose(model.transform(GLOBE[:7]), matrix[:7], atol=1e-12)


def test_kernels_do_not_depend_on_units_or_mixing(rng):
    points, mixing = SPD(3).random_point(15, 0), rng.normal(size=(3, 3))
    own = Kernel(Derived(PlainAffine(SPD(3)), unit=1e-9)).fit_transform(mixing @ points @ mixing.T)
    assert_allclose(own, Kernel("affine-invariant").fit_transform(points), rtol=1e-7)
    assert_allclose(Kernel(AffineInvariant(SPD(3))).fit_transform(points[[0, 0, 0]]), 1)


def test_pipelines_learn_all_round_a_sphere():
    metric, north = Round(Sphere(2)), GLOBE[:, 2] > 0
    for steps in [
        (Distances(metric), KNeighborsClassifier(metric="precomputed")),
        (Kernel(metric, "geodesic"), SVC(kernel="precomputed")),
    ]:
        assert cross_val_score(make_pipeline(*steps), GLOBE, north, cv=3).mean() > 0.9
    poles = GLOBE[abs(GLOBE[:, 2]) > 0.7]
    tree = make_pipeline(Distances(metric), AgglomerativeClustering(metric="precomputed", linkage="average"))
    assert len(set(zip(tree.fit_predict(poles), poles[:, 2] > 0, strict=True))) == 2
    process = make_pipeline(Distances(metric), GaussianProcessRegressor(RBF(10.0, "fixed")))
    assert process.fit(GLOBE[:60], GLOBE[:60, 0]).score(GLOBE[60:], GLOBE[60:, 0]) > 0.99


@pytest.mark.parametrize(("options", "cause"), [({"kernel": "poly"}, "one of 'rbf'"), ({"gamma": 0}, "gamma")])
def test_wrong_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        Kernel(SPHERE, **options).fit(GLOBE[:3])
