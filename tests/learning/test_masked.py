"""What lies under a mask is never used."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optional import needs

from geodesica import curves, imaging, learning
from geodesica.manifolds import SPD, shrink
from geodesica.manifolds.arrays import as_real
from geodesica.metrics import AffineInvariant

METRIC = AffineInvariant(SPD(3))
POINTS = SPD(3).random_point(20, 0)
MASKED = np.ma.array(POINTS.copy())
MASKED[3] = np.ma.masked
LABELS = np.arange(20) % 2

FORMS = {
    "array": MASKED,
    "list": list(MASKED),
    "mixed": (*POINTS[:3].tolist(), MASKED[3], *POINTS[4:]),
    "nested": [list(point) for point in MASKED],
}
CALLS = {
    "dist": lambda X: METRIC.dist(X, POINTS[0]),
    "mean": METRIC.mean,
    "shrink": shrink,
    "compress": lambda X: curves.compress(X, 4),
    "fit": learning.FrechetMean(METRIC).fit,
    "predict": lambda X: learning.MinimumDistanceClassifier(METRIC).fit(POINTS, LABELS).predict(X),
    "two samples": lambda X: learning.two_sample_test(METRIC, X, POINTS),
    "compare": lambda X: learning.compare_metrics(X, {"affine": METRIC}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_masked_points_are_refused(call, form):
    with pytest.raises(ValueError, match=r"Sample 3 .* masked"):
        CALLS[call](FORMS[form])


@needs("dask")
def test_masked_chunks_are_refused():
    import dask.array

    chunks = dask.array.from_array(MASKED, (8, 3, 3))
    for call in CALLS["fit"], lambda X: CALLS["predict"](X).compute():
        with pytest.raises(ValueError, match=r"Sample 3 .* masked"):
            call(chunks)


def test_a_mask_that_hides_nothing_changes_nothing():
    assert_array_equal(as_real(list(np.ma.array(POINTS, mask=False)), "X"), POINTS)


HIDDEN = np.arange(20) == 3


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.array(LABELS, mask=HIDDEN),
        np.ma.array(LABELS, mask=HIDDEN)[:, None],
        np.ma.array(LABELS.astype(str), mask=HIDDEN),
        list(np.ma.array(LABELS, mask=HIDDEN)),
        list(np.ma.array(LABELS.astype(str), mask=HIDDEN)),
        ["a", "b", "a", np.nan] * 5,
        ("a", "b", "a", None) * 5,
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_missing_labels_are_refused(labels):
    classifier = learning.MinimumDistanceClassifier(METRIC).fit(POINTS, LABELS)
    for call in classifier.score, classifier.fit:
        with pytest.raises(ValueError, match="at sample 3"):
            call(POINTS, labels)
    with pytest.raises(ValueError, match=r"groups\[3\] is missing"):
        learning.compare_metrics(POINTS, {"affine": METRIC}, groups=labels[:, 0] if np.shape(labels[0]) else labels)


def test_masked_voxels_leave_a_field():
    hidden = HIDDEN.reshape(2, 2, 5)
    ones = np.ma.array(np.ones(hidden.shape, bool), mask=hidden)
    assert_array_equal(imaging.Field(ones).mask, ~hidden)
    assert_array_equal(imaging.Field(ones.data, mask=ones).mask, ~hidden)
