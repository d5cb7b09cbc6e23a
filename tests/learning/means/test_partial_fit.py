"""Means of streams, against those of all the samples at once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import PlainRound, PlainSphere, scattered_spd

from geodesica.learning import FrechetMean, MinimumDistanceClassifier, TangentSpace
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, Euclidean, LogEuclidean

AFFINE = AffineInvariant(SPD(3))


def streamed(model, size, *columns):
    for start in range(0, len(columns[0]), size):
        model.partial_fit(*(None if column is None else column[start : start + size] for column in columns))
    return model


@pytest.mark.parametrize("metric", [LogEuclidean(SPD(3)), Euclidean(SPD(3))], ids=repr)
def test_flat_streams_are_exact(metric, rng):
    points, weights = scattered_spd(rng, 1400, 3, 1.0), rng.random(1400) * np.linspace(0, 5, 1400)
    stream = streamed(FrechetMean(metric), 30, points, None, weights)
    whole = FrechetMean(metric).fit(points, sample_weight=weights)
    assert_allclose(stream.mean_, whole.mean_, atol=1e-9)
    assert_allclose(stream.variance_, whole.variance_)


def test_short_streams_are_exact(rng):
    metric, points = PlainRound(PlainSphere()), PlainSphere().projection(rng.normal([0, 0, 2], size=(60, 3)))
    stream = streamed(TangentSpace(metric), 7, points)
    assert_allclose(stream.transform(points), TangentSpace(metric).fit_transform(points), atol=1e-8)
    fixed = streamed(TangentSpace(metric, points[0]), 30, points)
    assert_allclose(fixed.base_point_, points[0])


def test_a_sorted_stream_of_spread_matrices_ends_near_the_mean_in_bounded_memory(rng):
    points = scattered_spd(rng, 4000, 3, 1.0)
    points = points[np.argsort(points[:, 0, 0] / points[:, 1, 1])]
    whole, stream = FrechetMean(AFFINE).fit(points), streamed(FrechetMean(AFFINE), 50, points)
    assert AFFINE.dist(stream.mean_, whole.mean_) < 0.01 * whole.variance_**0.5
    assert_allclose(stream.variance_, whole.variance_, rtol=0.01)
    assert len(pickle.dumps(stream)) < points.nbytes / 4
    with pytest.raises(ValueError, match="partial_fit"):
        stream.confidence_region()


def test_classes_join_as_they_come_and_a_bad_batch_changes_nothing(rng):
    labels = np.repeat(["b", "c", "aa"], 30)
    points = scattered_spd(rng, 90, 3, 0.3) * np.repeat([1, 2, 4], 30)[:, None, None]
    whole = MinimumDistanceClassifier(AFFINE).fit(points, labels)
    stream = streamed(
        MinimumDistanceClassifier("affine-invariant").fit(points[:10], labels[:10]), 20, points[10:], labels[10:]
    )
    for bad, cause in [
        ((-points, labels), "positive"),
        ((points, np.arange(90)), "classes so far"),
        ((points, labels, ["b", "c"]), "'aa', which is not in classes"),
        ((points[:, :2, :2], labels), "must have shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            stream.partial_fit(*bad)
    assert_array_equal(stream.classes_, whole.classes_)
    assert_allclose(stream.predict_proba(points), whole.predict_proba(points), atol=1e-7)
    assert_array_equal(stream.fit(points[:60], labels[:60]).classes_, ["b", "c"])
