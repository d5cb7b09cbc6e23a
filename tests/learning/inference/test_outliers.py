import numpy as np
import pytest
from optional import optional
from plain import PlainRound, PlainSphere

from geodesica.learning import OutlierDetector, TangentPCA, find_outliers
from geodesica.manifolds import SO3, SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean

da = optional("dask.array")

SPACE = Euclidean(EuclideanSpace(3))
METRICS = [BiInvariant(SO3()), AffineInvariant(SPD(3)), AffineInvariant(SPD(12)), PlainRound(PlainSphere())]


@pytest.mark.parametrize("metric", METRICS, ids=repr)
@pytest.mark.parametrize("count", [10, 40, 200])
@pytest.mark.parametrize("width", [0.01, 1])
def test_a_cluster_of_thirty_percent_is_found(metric, count, width, rng):
    chart, wrong = metric.chart(metric.manifold.random_point(1, rng)[0]), 3 * count // 10
    coords = rng.normal(scale=0.01, size=(count, chart.dim))
    coords[:wrong] = width * coords[:wrong] + 0.9 / chart.dim**0.5
    X = chart.from_coords(coords)
    detected = np.flatnonzero(OutlierDetector(metric).fit_predict(X) == -1)
    for found in (detected, find_outliers(TangentPCA(metric).fit(X), X).indices):
        assert set(range(wrong)) <= set(found)
        assert len(found) <= wrong + 2


def test_a_cluster_in_a_weak_direction_is_found_in_chunks(rng):
    X = rng.normal(size=(12_000, 3)) * [100, 10, 1]
    X[:3600, 2] += 15
    for given in (X, da.from_array(X, chunks=(5000, 3))):
        found = find_outliers(TangentPCA(SPACE).fit(given), given).indices
        assert (found < 3600).sum() == 3600 >= len(found) - 1
        assert (np.asarray(OutlierDetector(SPACE).fit(given).predict(given))[:3600] == -1).all()


@pytest.mark.parametrize("width", [0.05, 1])
def test_a_cluster_hidden_among_strong_directions_is_found(width, rng):
    X = rng.normal(size=(300, 21))
    X[:90] = width * X[:90] + 15 * np.eye(21)[-1]
    X = X * np.geomspace(100, 1, 21) @ np.linalg.qr(rng.normal(size=(21, 21))).Q
    assert (OutlierDetector("euclidean").fit_predict(X)[:90] == -1).all()


def test_a_metric_in_place_of_the_pca_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"Pass TangentPCA\(metric\)"):
        find_outliers(SPACE, np.eye(3))


def test_new_samples_are_flagged_at_the_level(rng):
    X = rng.normal(size=(22_000, 3)) * [3, 2, 1]
    assert 0.005 < np.mean(OutlierDetector(SPACE, 0.01).fit(X[:2000]).predict(X[2000:]) == -1) < 0.015


def test_a_stream_is_followed_and_its_artefacts_are_not(rng):
    X = rng.normal(size=(1000, 3)) + np.linspace(0, 20, 1000)[:, None] * [1, 0, 0]
    X[::5, 1] += 20
    detector = OutlierDetector(SPACE)
    for sample in X:
        detector.partial_fit(sample[None])
    assert detector.predict([[20, 0, 0], [0, 0, 0], [20, 20, 0]]).tolist() == [1, -1, -1]


def test_a_second_mode_is_no_cluster_of_outliers_but_scattered_samples_are(rng):
    X = rng.normal(size=(200, 10))
    X[:80, 0] += 40
    X[-3:, 1] += 20
    assert sorted(find_outliers(TangentPCA("euclidean").fit(X), X).indices) == [197, 198, 199]
    X[:80] = 40 * rng.normal(size=(80, 10))
    assert (OutlierDetector("euclidean").fit_predict(X)[:80] == -1).all()


@pytest.mark.parametrize("count", [150, 30_000])
def test_a_trajectory_may_wander_off_but_not_jump(count, rng):
    time = np.linspace(0, 1, count)
    X = np.column_stack([np.cos(9 * time), np.sin(9 * time), 30 * np.maximum(time - 0.75, 0)])
    X += 0.01 * rng.normal(size=X.shape)
    X[count // 3 : count // 3 + 4, 0] += 20
    assert sorted(find_outliers(TangentPCA(SPACE).fit(X), X).indices - count // 3) == [0, 1, 2, 3]
    assert np.mean(OutlierDetector(SPACE).fit_predict(X) == -1) < 0.08


@pytest.mark.parametrize("dim", [3, 6])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_cluster_that_straddles_the_threshold_does_not_widen_the_fit(dim, shuffled, rng):
    X, wrong = rng.normal(size=(1000, dim)), (rng.permutation(1000) if shuffled else np.arange(1000)) < 300
    X[wrong, 0] += 6
    flagged = OutlierDetector("euclidean").fit_predict(X) == -1
    assert flagged[wrong].mean() > 0.75  # a tenth or more lie under the threshold
    assert flagged[~wrong].mean() < 0.01
