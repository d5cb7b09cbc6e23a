"""Estimators on a user's geometry whose basis would be too large, against the built-in geometry."""

import pickle
import tracemalloc

import numpy as np
import pytest
from plain import PlainAffine, PlainRound, ProjectedSphere, scattered_spd

from geodesica.learning import (
    KMeans,
    MinimumDistanceClassifier,
    TangentPCA,
    find_outliers,
    one_sample_test,
    two_sample_test,
)
from geodesica.learning._base.span_chart import SpanChart
from geodesica.manifolds import SPD, Sphere
from geodesica.metrics import AffineInvariant, Round

DIM, LABELS = 3000, np.arange(20) % 2
PLAIN, ROUND = PlainRound(ProjectedSphere(DIM)), Round(Sphere(DIM))
POLE = np.full(DIM + 1, (DIM + 1) ** -0.5)


def directions(rng):
    entries = POLE + rng.normal(scale=0.2 / DIM**0.5, size=(20, DIM + 1))
    entries[:, 0] += 0.2 * LABELS
    return ROUND.manifold.projection(entries)


def matrices(rng):
    scales = np.where(LABELS[:, None], np.linspace(1, 1.2, 48), 1)
    return scattered_spd(rng, 20, 48, 0.01) * scales[:, None] * scales[..., None]


@pytest.fixture(
    params=[(PLAIN, ROUND, directions), (PlainAffine(SPD(48)), AffineInvariant(SPD(48)), matrices)],
    ids=["sphere", "matrices"],
)
def case(request):
    plain, built_in, draw = request.param
    return plain, built_in, draw(np.random.default_rng(0))


def test_principal_modes(case):
    *metrics, points = case
    ours, expected = (TangentPCA(metric).fit(points[:16]) for metric in metrics)
    ours = pickle.loads(pickle.dumps(ours))
    assert ours.chart_.dim <= ours.n_components_ == expected.n_components_ == 16
    np.testing.assert_allclose(ours.explained_variance_, expected.explained_variance_, atol=1e-10)
    coords, reference = ours.transform(points)[:, :15], expected.transform(points)[:, :15]  # of new points too
    signs = np.sign(np.sum(coords * reference, axis=0))
    np.testing.assert_allclose(coords * signs, reference, atol=1e-6)
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(points[:16])), points[:16], atol=1e-9)
    np.testing.assert_allclose(ours.mode(0, [2 * signs[0]]), expected.mode(0, [2]), atol=1e-6)
    np.testing.assert_allclose(*(find_outliers(pca, points[:16]).scores for pca in (ours, expected)), rtol=1e-6)
    assert ours.transform(points[0]).shape == (16,)
    assert ours.transform(points[:0]).shape == (0, 16)


def test_clusters_and_classes(case):
    *metrics, points = case
    ours, expected = (KMeans(metric, 2, random_state=0).fit(points) for metric in metrics)
    np.testing.assert_array_equal(ours.labels_ != ours.labels_[0], LABELS)
    assert ours.inertia_ == pytest.approx(expected.inertia_)
    ours, expected = (MinimumDistanceClassifier(metric).fit(points, LABELS) for metric in metrics)
    np.testing.assert_allclose(ours.transform(points), expected.transform(points), rtol=1e-6)


def test_permutation_tests(case):
    *metrics, points = case
    options = {"n_permutations": 199, "random_state": 0}
    for test in (
        lambda metric: two_sample_test(metric, points[:6], points[6:12], **options),
        lambda metric: two_sample_test(metric, points[:6], points[7:13], paired=True, **options),
        lambda metric: one_sample_test(metric, points[:8], points[8], **options),
    ):
        ours, expected = map(test, metrics)
        assert ours.pvalue == expected.pvalue
        assert ours.statistic == pytest.approx(expected.statistic, rel=1e-5)


def test_the_antipode_is_no_mean():
    points = directions(np.random.default_rng(0))[:10]
    assert one_sample_test(PLAIN, points, -ROUND.mean(points)).pvalue < 0.01


def test_equal_samples():
    points = np.tile(POLE, (6, 1))
    pca = TangentPCA(PLAIN, 2).fit(points)
    np.testing.assert_allclose(pca.transform(points), np.zeros((6, 2)), atol=1e-14)
    np.testing.assert_allclose(pca.mode(1), POLE)
    assert not len(find_outliers(pca, points).indices)
    assert two_sample_test(PLAIN, points[:3], points[3:]).pvalue == one_sample_test(PLAIN, points, POLE).pvalue == 1


MIXTURES = {
    "repeated": np.eye(4)[[0, 1, 1, 2, 0, 3, 3]],
    "nearly dependent": np.array([[1, 0, 0, 0], [1, 1e-4, 0, 0], [1, 1e-4, 1e-8, 0], [1, 0, 0, 1e-11], [2, 0, 0, 0]]),
    "unequal": np.diag([1, 1e-3, 1e-7, 1e-11]),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_the_span_is_found_to_rounding(name):
    axes = np.linalg.qr(np.column_stack([POLE, np.random.default_rng(0).normal(size=(DIM + 1, 4))])).Q.T[1:]
    logs = 0.5 * MIXTURES[name] @ axes
    points = PLAIN.exp(logs, POLE)
    chart = SpanChart(PLAIN, POLE, points)
    assert chart.dim == 4
    np.testing.assert_allclose(chart.basis @ chart.basis.T, np.eye(4), atol=1e-11)
    np.testing.assert_allclose(chart.basis @ POLE, 0, atol=1e-13)
    np.testing.assert_allclose(chart.to_tangent(chart.to_coords(points)), logs, rtol=0, atol=1e-14)


def test_faults_of_a_metric_are_named():
    class Gap(PlainRound):
        def log(self, point, base_point):
            return np.where(point[..., :1] > 0.1, np.nan, super().log(point, base_point))

    class Negative(PlainRound):
        def inner_product(self, u, v, base_point):
            return -super().inner_product(u, v, base_point)

    for kind, message in [(Gap, "Sample 1 has no finite log"), (Negative, "not positive definite")]:
        with pytest.raises(ValueError, match=message):
            SpanChart(kind(PLAIN.manifold), POLE, directions(np.random.default_rng(0)))


def test_products_of_all_pairs_are_not_held_at_once():
    metric = PlainRound(ProjectedSphere(30_000))
    points = metric.manifold.projection(1 + np.random.default_rng(0).normal(size=(31, 30_001)))
    tracemalloc.start()
    try:
        SpanChart(metric, points[0], points[1:])
        assert tracemalloc.get_traced_memory()[1] < 10 * points.nbytes
    finally:
        tracemalloc.stop()


def test_a_small_basis_is_kept():
    points = SPD(10).random_point(5, 0)
    assert TangentPCA(PlainAffine(SPD(10))).fit(points).components_.shape == (5, 55)
