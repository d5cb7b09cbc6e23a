"""KMedoids and MeanShift."""

from itertools import combinations

import numpy as np
import pytest
from geometries import Derived
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainRound, PlainSphere, scattered_spd
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from geodesica.learning import KMedoids, MeanShift
from geodesica.learning.cluster import kmedoids, mean_shift
from geodesica.manifolds import SPD, Sphere
from geodesica.metrics import AffineInvariant

SPHERE = PlainRound(PlainSphere())


@pytest.mark.parametrize("count", [1, 2, 3])
def test_medoids_are_the_best_of_all_subsets(count, rng):
    points, weights = Sphere(2).random_point(18, rng), rng.integers(4, size=18)
    arcs = np.arccos(np.clip(points @ points.T, -1, 1))
    best = min(combinations(np.flatnonzero(weights), count), key=lambda rows: weights @ arcs[:, rows].min(axis=1))
    model = KMedoids(SPHERE, count, random_state=0).fit(points, sample_weight=weights)
    assert tuple(model.medoid_indices_) == best
    assert_allclose(model.inertia_, weights @ arcs[:, best].min(axis=1), rtol=1e-6)
    assert_allclose(model.score(points, sample_weight=weights), -model.inertia_)
    assert model.converged_


def test_no_swap_improves_the_medoids(rng):
    points = rng.normal(size=(400, 2))
    model = KMedoids("euclidean", 5, n_init=1, random_state=0).fit(points)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    for others in combinations(model.medoid_indices_, 4):
        assert np.minimum(distances[:, others].min(axis=1), distances).sum(axis=1).min() > model.inertia_ - 1e-9


def test_few_far_samples_are_found_among_many(monkeypatch, rng):
    monkeypatch.setattr(kmedoids, "_MOST", 200)
    monkeypatch.setattr(mean_shift, "_SEEDS", 10)
    points = rng.normal(size=(3000, 2))
    points[1234:1237] += 2000
    for model in (KMedoids("euclidean", 2, random_state=0), MeanShift("euclidean", 4.0)):
        assert sorted(np.bincount(model.fit_predict(points))) == [3, 2997]
        assert np.linalg.norm(model.cluster_centers_, axis=1).min() < 0.3


def test_modes_from_a_subsample_are_those_of_all_samples(monkeypatch, rng):
    for name, value in {"_SEEDS": 40, "_FEW": 150, "_MANY": 300}.items():
        monkeypatch.setattr(mean_shift, name, value)
    points = rng.normal(scale=0.5, size=(1200, 2)) + np.repeat([[0, 0], [4, 0], [0, 50]], [800, 394, 6], axis=0)
    theirs = cluster.MeanShift(bandwidth=1.5, bin_seeding=True).fit(points)
    assert_allclose(MeanShift("euclidean", 1.5).fit(points).cluster_centers_, theirs.cluster_centers_, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 1.0, "cluster_all": False}])
def test_flat_mean_shift_is_scikit_learns(options, rng):
    points = rng.normal(scale=0.6, size=(60, 2)) + np.repeat([[0, 0], [4, 0], [0, 5]], [30, 20, 10], axis=0)
    ours, theirs = MeanShift("euclidean", **options).fit(points), cluster.MeanShift(**options).fit(points)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert_array_equal(ours.labels_, theirs.labels_)


def test_modes_are_the_means_of_their_neighbours_in_any_unit(rng):
    """Unit steps along the mean log would diverge on these."""
    metric, points = AffineInvariant(SPD(2)), scattered_spd(rng, 40, 2, 2.5)
    model = MeanShift(metric).fit(points)
    for mode in model.cluster_centers_:
        assert metric.dist(mode, metric.mean(points[metric.dist(points, mode) <= model.bandwidth_])) < 1e-7
    assert_array_equal(MeanShift(Derived(metric, unit=1e-6)).fit_predict(points), model.labels_)


def test_equal_points_and_limits(rng):
    same = SPD(2).random_point(2, 0)[[0, 0, 0, 1, 1]]
    assert_array_equal(MeanShift("affine-invariant").fit_predict(same), [0, 0, 0, 1, 1])
    with pytest.warns(ConvergenceWarning, match="Only 2 of the 3"):
        KMedoids("affine-invariant", 3, random_state=0).fit(same)
    points = rng.normal(size=(100, 2))
    for model in (MeanShift("euclidean", max_iter=1), KMedoids("euclidean", 4, max_iter=1, n_init=1, random_state=0)):
        with pytest.warns(ConvergenceWarning, match="max_iter=1"):
            assert not model.fit(points).converged_
    with pytest.raises(ValueError, match="No sample is within"):
        MeanShift("euclidean", 1.0, seeds=[[50, 50]]).fit(points)
