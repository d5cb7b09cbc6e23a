"""Compression, asymmetry and extrapolation of the tensors along curves."""

from itertools import combinations

import numpy as np
import pytest
from curve_shapes import arc, family, helix
from plain import PlainAffine, PlainRound, PlainSphere, spectral

from geodesica.curves import MeanCurve, asymmetry, compress, extrapolate_curves, grid_around, knots, leave_one_curve_out
from geodesica.imaging import Field, extrapolate, interpolate
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, LogEuclidean

METRIC, PLAIN = AffineInvariant(SPD(3)), PlainAffine(SPD(3))


def wandering(rng, count, roughness=0.02):
    logs = np.sin(np.linspace(0, count / 8, count)[:, None, None] * rng.random((3, 3)) + 6 * rng.random((3, 3)))
    logs += roughness * rng.normal(size=logs.shape)
    return spectral(np.exp, (logs + logs.mT) / 2)


def through(metric, corners, indices):
    pieces = zip(corners, corners[1:], np.diff(indices), strict=False)
    return np.concatenate([*(metric.geodesic(a, b, np.arange(n) / n) for a, b, n in pieces), corners[-1:]])


def total(metric, points, indices):
    return metric.squared_dist(points, through(metric, points[list(indices)], indices)).sum()


@pytest.mark.parametrize("metric", [METRIC, PLAIN, LogEuclidean(SPD(3))])
def test_compression_is_the_best_of_all_choices(rng, metric):
    tensors = wandering(rng, 10, 0.2)
    best = min(((0, *inner, 9) for inner in combinations(range(1, 9), 2)), key=lambda c: total(metric, tensors, c))
    result = compress(tensors, 4, metric)
    assert tuple(result.indices) == best
    assert result.exhaustive
    assert np.allclose(result.reconstruct(), through(metric, tensors[list(best)], best))
    assert np.isclose(result.error, np.sqrt(total(metric, tensors, best) / 10))
    assert np.isclose(result.max_error, metric.dist(tensors, result.reconstruct()).max())


def test_one_budget_is_shared_at_best(rng):
    a, b, single = wandering(rng, 30, 0.2), wandering(rng, 20), wandering(rng, 1)
    splits = [30 * compress(a, k).error ** 2 + 20 * compress(b, 11 - k).error ** 2 for k in range(2, 10)]
    result = compress([a, single, b], 12)
    assert np.isclose(51 * result.error**2, min(splits))
    assert [len(indices) for indices in result.indices] == [2 + np.argmin(splits), 1, 9 - np.argmin(splits)]
    assert [len(part) for part in result.reconstruct()] == [30, 1, 20]


@pytest.mark.parametrize("indices", [[0, 3, 4, 20, 41], [0, 1, 7, 640, 643, 2999, 3000]])
def test_knots_are_found_exactly(rng, indices):
    result = compress(1e-20 * through(METRIC, SPD(3).random_point(len(indices), rng), indices), len(indices))
    assert result.indices.tolist() == indices
    assert result.max_error < 1e-9


def test_knots_on_a_users_sphere(rng):
    metric = PlainRound(PlainSphere())
    points = through(metric, metric.manifold.projection(rng.normal(size=(4, 3))), [0, 5, 17, 30])
    assert compress(points, 4, metric).indices.tolist() == [0, 5, 17, 30]


@pytest.mark.parametrize("n_keep", [9, 40])
def test_the_search_for_long_sequences_is_near_the_best(rng, monkeypatch, n_keep):
    parts = [wandering(rng, 110), wandering(rng, 60, 0.1)]
    best = compress(parts, n_keep)
    monkeypatch.setattr(knots, "_MOST_DISTANCES", 0)
    found = compress(parts, n_keep)
    assert best.exhaustive
    assert not found.exhaustive
    assert sum(map(len, found.indices)) == n_keep
    assert best.error <= found.error < 1.01 * best.error


def test_limits_of_compression(rng):
    tensors = wandering(rng, 6)
    assert np.array_equal(compress(tensors, 6).reconstruct(), tensors)
    assert compress(tensors, 2).indices.tolist() == [0, 5]
    for n_keep in (1, 7, 2.5):
        with pytest.raises(ValueError, match="n_keep must be"):
            compress(tensors, n_keep)
    with pytest.raises(ValueError, match="Sample 0 of sequence 1"):
        compress([tensors, -tensors], 4)


def test_asymmetry_mirrors_the_tensor():
    oblique = np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])
    assert np.isclose(asymmetry(oblique, oblique), np.sqrt(2) * np.log(3))
    assert np.isclose(asymmetry(oblique, oblique * [[1, -1, 1], [-1, 1, 1], [1, 1, 1]]), 0)
    assert np.isclose(asymmetry(oblique, 4 * oblique, normal=[5, 5, 0], metric=PLAIN), np.sqrt(3) * np.log(4))


@pytest.mark.parametrize("step", [1, -1])
def test_counterparts_are_found_across_any_plane(rng, step):
    normal, point = np.array([1, 2, 2]) / 3, np.array([30, -5, 8])
    mirror = np.eye(3) - 2 * np.outer(normal, normal)
    left = family(rng, helix, 12)
    right = [((curve - point) @ mirror + point)[::step] for curve in left]
    assert asymmetry(MeanCurve(30).fit(left), MeanCurve(30).fit(right), 3 * normal, point).max() < 1e-4

    ends, t, s = SPD(3).random_point(2, rng), np.linspace(0, 1, 20), np.linspace(0, 1, 90)[::step] ** 2
    curves = arc(t), (arc(s) + np.array([0, 0, 3]) - point) @ mirror + point
    there = 2 * mirror @ METRIC.geodesic(*ends, s) @ mirror
    found = asymmetry(METRIC.geodesic(*ends, t), there, normal, point, curves=curves)
    assert np.allclose(found, np.sqrt(3) * np.log(2), atol=0.01)


def test_bad_asymmetry(rng):
    tensors = wandering(rng, 5)
    with pytest.raises(ValueError, match="one counterpart for each"):
        asymmetry(tensors, tensors[:4])
    with pytest.raises(ValueError, match="not zero"):
        asymmetry(tensors, tensors, [0, 0, 0])
    with pytest.raises(ValueError, match="a point for each tensor"):
        asymmetry(tensors, tensors, curves=(np.eye(3), np.eye(3)))


def test_a_curve_between_two_others_is_predicted(rng):
    """Tensors follow a geodesic along x, which is a harmonic field."""
    ends = SPD(3).random_point(2, rng)
    curves = [([[x, y, 0] for y in range(5)], [METRIC.geodesic(*ends, x / 8)] * 5) for x in (0, 3, 8)]
    held_out = leave_one_curve_out(curves, Field(np.zeros((9, 5, 1))), tol=1e-8)
    expected = METRIC.dist(*ends) * np.array([3, 0, 5]) / 8
    assert np.allclose(held_out.errors, expected[:, None], atol=1e-6)
    assert np.isclose(held_out.error, np.sqrt(np.mean(expected**2)))
    assert np.isclose(held_out.baseline, METRIC.dist(*ends) * np.sqrt(np.mean(np.square([5.5, 1, 6.5]))) / 8)
    with pytest.raises(ValueError, match="at least two curves"):
        leave_one_curve_out(curves[:1])


def test_the_volume_passes_through_the_tensors(rng):
    fit = MeanCurve(20).fit(family(rng, count=10))
    field = extrapolate_curves(fit, grid_around({"arc": fit}, 4))
    assert METRIC.dist(interpolate(field, fit.mean_), fit.covariances_).max() < 0.3
    with pytest.raises(ValueError, match="Take larger ones"):
        grid_around([fit], 1e-3)


def test_a_starting_field_does_not_change_the_answer(rng):
    like, positions, tensors = Field(np.zeros((6, 5, 4))), 3 * rng.random((5, 3)), SPD(3).random_point(5, rng)
    warm = extrapolate(positions[:3], tensors[:3], like, init=extrapolate(positions, tensors, like))
    assert METRIC.dist(warm.values, extrapolate(positions[:3], tensors[:3], like).values).max() < 1e-5
