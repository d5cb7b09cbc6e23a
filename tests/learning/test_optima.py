"""Fits that have several optima end in the best, and say whether they have converged."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from geodesica.curves import MeanCurve
from geodesica.learning import FrechetMean, GaussianMixture, KMeans, MinimumDistanceClassifier
from geodesica.manifolds import (
    SE3,
    SO3,
    SPD,
    Sphere,
    from_rotvec,
    make_pose,
    non_oriented_symmetries,
    semi_oriented_symmetries,
)
from geodesica.metrics import AffineInvariant, BiInvariant, LeftInvariant, QuotientMetric, Round

TENSORS, ROTATIONS = AffineInvariant(SPD(3)), BiInvariant(SO3())


@pytest.mark.parametrize("seed", range(12))
def test_a_mixture_finds_small_clusters_beside_a_large_one(seed):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(4), [400, 100, 50, 40])
    centres = TENSORS.chart(np.eye(3)).from_coords(rng.normal(scale=0.7, size=(4, 6)))
    spreads = np.linspace(0.22, 0.1, 4)[labels, None]
    X = TENSORS.chart(centres[labels]).from_coords(spreads * rng.normal(size=(len(labels), 6)))
    best = GaussianMixture(TENSORS, 4, means_init=centres).fit(X).lower_bound_
    assert GaussianMixture(TENSORS, 4, random_state=seed).fit(X).lower_bound_ > best - 0.01


def test_a_mixture_parts_long_clusters_that_k_means_cuts_across():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    X = rng.normal(size=(600, 2)) * [5, 0.1] + np.outer(labels, [0, 1])
    assert adjusted_rand_score(labels, GaussianMixture("euclidean", 2, random_state=0).fit_predict(X)) == 1


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_mixture_is_no_less_likely_than_one_gaussian(count):
    X = np.random.default_rng(count).normal(size=(3000, 3))
    mixture = GaussianMixture("euclidean", count, random_state=0).fit(X)
    assert len(mixture.weights_) == count
    assert mixture.score(X) >= GaussianMixture("euclidean").fit(X).score(X) - 1e-12


def test_classes_are_not_merged_for_the_sake_of_less_shrinkage():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    X = rng.standard_t(5, size=(300, 100)) + rng.normal(scale=0.9, size=(3, 100))[labels]
    assert adjusted_rand_score(labels, GaussianMixture("euclidean", 3, random_state=0).fit_predict(X)) > 0.95


@pytest.mark.parametrize("symmetries", [non_oriented_symmetries, semi_oriented_symmetries])
def test_the_mean_of_frames_turns_as_that_of_their_axes_alone(symmetries):
    frames, axes = QuotientMetric(LeftInvariant(SE3(), 2), symmetries()), QuotientMetric(ROTATIONS, symmetries())
    for seed in range(4):
        rng = np.random.default_rng(seed)
        turns, places = from_rotvec(rng.normal(size=(30, 3))), rng.normal(scale=20, size=(30, 3))
        poses = make_pose(turns, places)
        fitted = FrechetMean(frames).fit(poses)
        assert frames.dist(fitted.mean_, make_pose(axes.mean(turns), places.mean(axis=0))) < 1e-8
        assert fitted.variance_ == pytest.approx(frames.squared_dist(poses, fitted.mean_).mean())


def on_disk(points, folder):
    np.save(folder / "points.npy", points)
    return np.load(folder / "points.npy", mmap_mode="r")


@pytest.mark.parametrize("metric", [ROTATIONS, Round(Sphere(5))], ids=repr)
def test_uniform_samples_in_chunks_have_the_mean_that_they_have_in_memory(metric, tmp_path):
    points = metric.manifold.random_point(9000, 0)
    chunked, whole = (FrechetMean(metric).fit(X) for X in (on_disk(points, tmp_path), points))
    assert chunked.converged_
    assert 1 < chunked.n_passes_ < 80
    assert metric.dist(chunked.mean_, whole.mean_) < 0.01
    assert chunked.variance_ == pytest.approx(whole.variance_, rel=1e-6)


def test_each_class_in_chunks_gets_its_lowest_mean(tmp_path):
    metric, labels = Round(Sphere(2)), np.arange(18_000) % 2
    points = Sphere(2).random_point(len(labels), 1)
    chunked = MinimumDistanceClassifier(metric).fit(on_disk(points, tmp_path), labels)
    assert metric.dist(chunked.means_, [metric.mean(points[labels == k]) for k in (0, 1)]).max() < 0.01


def test_k_means_says_whether_it_came_to_rest():
    X = SPD(3).random_point(200, 0)
    assert KMeans(TENSORS, 4, init=X[:4]).fit(X).converged_
    assert not KMeans(TENSORS, 4, init=X[:4], max_iter=1).fit(X).converged_


def test_a_mean_curve_says_whether_it_came_to_rest(monkeypatch):
    s = np.linspace(0, 3, 40)
    curves = [np.column_stack([np.cos(s), np.sin(s), pitch * s]) for pitch in (0.1, 0.2, 0.4)]
    assert MeanCurve().fit(curves).converged_
    monkeypatch.setattr("geodesica.curves.matching._MOST_ROUNDS", 1)
    assert not MeanCurve().fit(curves).converged_
