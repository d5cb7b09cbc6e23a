import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from plain import PlainAffine, PlainRound, PlainSphere

from geodesica import _chunks
from geodesica.learning import (
    FrechetMean,
    GaussianMixture,
    KMeans,
    MinimumDistanceClassifier,
    RiemannianGaussian,
    TangentPCA,
    TangentSpace,
    WrappedGaussian,
)
from geodesica.learning._base import subsample
from geodesica.manifolds import SE3, SO3, SPD, InvalidPointError, Sphere, axis_symmetries
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogEuclidean,
    QuotientMetric,
    Round,
)

da = optional("dask.array")
xarray = optional("xarray")
zarr = optional("zarr")

TENSORS = AffineInvariant(SPD(3))
COUNT = 3000


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    """So that a few thousand samples are too many to keep."""
    monkeypatch.setattr(subsample, "_FEWEST", 300)
    monkeypatch.setattr(_chunks, "PIECE_BYTES", 2**16)


def drifting(metric, rng, spread=0.3, count=COUNT):
    """No chunk is like the whole."""
    shape = metric.manifold.point_shape
    chart = metric.chart(np.eye(shape[0]) if len(shape) == 2 else np.eye(shape[0])[0])
    return chart.from_coords(spread * (rng.normal(size=(count, chart.dim)) + np.linspace(-1, 1, count)[:, None]))


def lazy(array, rows=700):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def clusters(rng):
    labels = rng.integers(3, size=COUNT)
    return drifting(TENSORS, rng) * 1.8 ** labels[:, None, None], labels


@pytest.mark.parametrize(
    ("metric", "spread", "most_passes"),
    [
        (TENSORS, 1.0, 5),
        (AffineInvariant(SPD(3), 0.5), 0.3, 4),
        (AffineInvariant(SPD(6)), 0.5, 7),
        (LogEuclidean(SPD(3)), 0.5, 2),
        (Euclidean(SPD(3)), 0.05, 2),
        (BuresWasserstein(SPD(3)), 0.05, 6),
        (BiInvariant(SO3()), 0.4, 6),
        (LeftInvariant(SE3()), 0.3, 6),
        (Round(Sphere(150)), 0.05, 9),
        (QuotientMetric(Round(Sphere(2)), axis_symmetries()), 0.2, 6),
        (PlainAffine(SPD(2)), 0.5, 7),
        (PlainRound(PlainSphere()), 0.3, 7),
    ],
    ids=repr,
)
def test_means(metric, spread, most_passes, rng):
    points = drifting(metric, rng, spread)
    whole, chunked = FrechetMean(metric).fit(points), FrechetMean(metric).fit(lazy(points))
    assert_allclose(chunked.mean_, whole.mean_, atol=1e-9)
    assert chunked.variance_ == pytest.approx(whole.variance_, rel=1e-12)
    assert chunked.converged_
    assert 2 <= chunked.n_passes_ <= most_passes


def test_passes_are_counted_truly(rng):
    reads = []
    array = lazy(drifting(TENSORS, rng), 1000).map_blocks(lambda x: reads.append(len(x)) or x, meta=np.empty((0, 3, 3)))
    for estimator in (
        FrechetMean(TENSORS),
        TangentPCA(TENSORS),
        WrappedGaussian(TENSORS),
        KMeans(TENSORS, 2, max_iter=2),
    ):
        reads.clear()
        assert estimator.fit(array).n_passes_ == sum(reads) / COUNT


@pytest.mark.parametrize("store", [np.asarray, lambda weights: lazy(weights, 450)], ids=["numpy", "dask"])
def test_weights(store, rng):
    points, weights = drifting(TENSORS, rng), rng.exponential(size=COUNT) * (np.arange(COUNT) > 1000)
    expected = TENSORS.mean(points, weights)
    assert_allclose(FrechetMean(TENSORS).fit(lazy(points), sample_weight=store(weights)).mean_, expected, atol=1e-9)
    lone = np.arange(COUNT) == 1234
    assert_allclose(FrechetMean(TENSORS).fit(lazy(points), sample_weight=store(lone)).mean_, points[1234], atol=1e-12)


@pytest.mark.parametrize("kind", [TangentSpace, TangentPCA])
def test_transformers(kind, rng):
    points = drifting(TENSORS, rng)
    whole, chunked = kind(TENSORS).fit(points), kind(TENSORS).fit(lazy(points))
    coords = chunked.transform(lazy(points))
    back = chunked.inverse_transform(coords)
    assert isinstance(coords, da.Array)
    assert (coords.shape, back.shape) == ((COUNT, 6), points.shape)
    chunked.fit(2 * points[:10])
    assert_allclose(coords.compute(), whole.transform(points), atol=1e-7)
    assert_allclose(back.compute(), points, atol=1e-11)


def test_weak_modes_keep_their_digits(rng):
    points = TENSORS.chart(np.eye(3)).from_coords(rng.normal(size=(COUNT, 6)) * np.geomspace(0.1, 1e-6, 6))
    variances = [TangentPCA(TENSORS).fit(x).explained_variance_ for x in (points, lazy(points))]
    assert_allclose(*variances, rtol=1e-8)


@pytest.mark.parametrize("kind", [RiemannianGaussian, WrappedGaussian])
def test_gaussians(kind, rng):
    points = drifting(TENSORS, rng)
    whole, chunked = kind(TENSORS).fit(points), kind(TENSORS).fit(lazy(points))
    assert_allclose(chunked.covariance_, whole.covariance_, atol=1e-10)
    assert_allclose(chunked.score_samples(lazy(points)).compute(), whole.score_samples(points), atol=1e-5)
    assert chunked.score(lazy(points)) == pytest.approx(whole.score(points))


def test_classifier(rng):
    points, codes = clusters(rng)
    labels = np.array(["a", "bb", "c", "rare"])[np.where(np.arange(COUNT) == 2999, 3, np.sort(codes))]
    points = points[np.argsort(codes)]
    whole = MinimumDistanceClassifier(TENSORS).fit(points, labels)
    for y in (labels, list(labels), lazy(labels, 500)):
        chunked = MinimumDistanceClassifier(TENSORS).fit(lazy(points), y)
        assert_array_equal(chunked.classes_, whole.classes_)
        assert_allclose(chunked.means_, whole.means_, atol=1e-9)
        assert chunked.n_passes_ <= 5
    assert_array_equal(chunked.predict(lazy(points)).compute(), whole.predict(points))
    assert_allclose(chunked.predict_proba(lazy(points)).compute(), whole.predict_proba(points), atol=1e-8)


@pytest.mark.parametrize("tol", [1e-4, 0])
def test_kmeans_follows_the_same_path(tol, rng):
    points, _ = clusters(rng)
    whole, chunked = (KMeans(TENSORS, 3, init=points[:3], tol=tol).fit(x) for x in (points, lazy(points, 1500)))
    assert_allclose(chunked.cluster_centers_, whole.cluster_centers_, atol=1e-8)
    assert_array_equal(chunked.labels_.compute(), whole.labels_)
    assert (chunked.n_iter_, chunked.inertia_) == (whole.n_iter_, pytest.approx(whole.inertia_))
    assert chunked.score(lazy(points)) == pytest.approx(-whole.inertia_)


def test_kmeans_from_its_own_starts_and_from_a_useless_one(rng):
    points, _ = clusters(rng)
    best = KMeans(TENSORS, 3, random_state=0).fit(points).inertia_
    for init in ("k-means++", np.stack([points[0], points[1], 1e6 * np.eye(3)])):
        assert KMeans(TENSORS, 3, init=init, random_state=0).fit(lazy(points, 1500)).inertia_ < 1.01 * best


def test_kmeans_finds_a_far_sample_that_is_no_stand_in(rng):
    points = drifting(TENSORS, rng, 0.02)
    points[np.setdiff1d(np.arange(1, COUNT), subsample.Subsample(points.shape, None).rows)[1000]] *= 1e6
    whole, chunked = (KMeans(TENSORS, 2, random_state=0).fit(x) for x in (points, lazy(points)))
    assert chunked.inertia_ == pytest.approx(whole.inertia_)


def test_lazy_labels_can_be_pickled(rng):
    points, _ = clusters(rng)
    restored = pickle.loads(pickle.dumps(KMeans(TENSORS, 2, init=points[:2], max_iter=1).fit(lazy(points))))
    assert_array_equal(restored.labels_.compute(), restored.predict(points))


def test_few_samples_have_weight(rng):
    (points, labels), weights = clusters(rng), np.zeros(COUNT)
    weights[rng.choice(COUNT, 9, replace=False)] = rng.exponential(size=9)
    whole, chunked = (KMeans(TENSORS, 4, random_state=0).fit(x, None, weights) for x in (points, lazy(points)))
    assert chunked.inertia_ == pytest.approx(whole.inertia_)
    whole, chunked = (WrappedGaussian(TENSORS).fit(x, None, weights) for x in (points, lazy(points)))
    assert whole.shrinkage_ == chunked.shrinkage_ > 0
    assert_allclose(chunked.covariance_, whole.covariance_, atol=1e-9)

    weights = rng.exponential(size=COUNT) * (rng.random(COUNT) < 0.5)
    whole = MinimumDistanceClassifier(TENSORS).fit(points, labels, weights)
    chunked = MinimumDistanceClassifier(TENSORS).fit(lazy(points), labels[:, None], lazy(weights, 450))
    assert chunked.temperature_ == pytest.approx(whole.temperature_)


def test_stand_ins_follow_uneven_weights(rng):
    errors = []
    for logs in 4 * rng.normal(size=(40, 20_000)):
        weights = np.exp(logs)
        chosen = subsample.Subsample((len(weights), 3, 3), weights)
        assert weights.argmax() in chosen.rows
        errors.append(chosen.shares(weights[chosen.rows]) @ logs[chosen.rows] - np.average(logs, weights=weights))
    assert np.std(errors) < 0.2
    assert abs(np.mean(errors)) < 4 * np.std(errors) / np.sqrt(len(errors))


def test_odd_chunks_and_types(rng):
    points = drifting(TENSORS, rng).astype(np.float32)
    array = lazy(points)
    for odd in (
        da.from_array(points, (900, 2, 1)),
        da.from_array(points, ((0, 1, COUNT - 1, 0), 3, 3)),
        array[array[:, 0, 0] > 0],
    ):
        assert_allclose(FrechetMean(TENSORS).fit(odd).mean_, TENSORS.mean(points), atol=1e-9)
        assert TangentSpace(TENSORS).fit(points).transform(odd).compute().shape == (COUNT, 6)
    rounded = drifting(BiInvariant(SO3()), rng).round(4)
    assert_allclose(
        FrechetMean(BiInvariant(SO3())).fit(lazy(rounded)).mean_, BiInvariant(SO3()).mean(rounded), atol=1e-9
    )
    assert FrechetMean(TENSORS).fit(array[:50]).n_passes_ == 1


def test_stored_arrays_stream(rng, tmp_path):
    points = drifting(TENSORS, rng, count=40_000)
    np.save(tmp_path / "points.npy", points)
    zarr.create_array(tmp_path / "points.zarr", data=points, chunks=(1000, 3, 3))
    expected = TangentPCA(TENSORS).fit(points)
    for stored in (np.load(tmp_path / "points.npy", mmap_mode="r"), zarr.open_array(tmp_path / "points.zarr")):
        tracemalloc.start()
        pca = TangentPCA(TENSORS).fit(stored)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < points.nbytes / 2
        assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-9)
        assert_allclose(pca.transform(stored), expected.transform(points), atol=1e-7)


def test_errors_name_the_place_in_the_whole_array(rng):
    points, weights, labels = drifting(TENSORS, rng), np.ones(COUNT), np.zeros(COUNT)
    fitted = TangentSpace(TENSORS).fit(points)
    weights[2500] = labels[2501] = np.nan
    with pytest.raises(ValueError, match=r"sample_weight\[2500\] is nan"):
        FrechetMean(TENSORS).fit(lazy(points), sample_weight=weights)
    with pytest.raises(ValueError, match="NaN at sample 2501"):
        MinimumDistanceClassifier(TENSORS).fit(lazy(points), labels)
    with pytest.raises(ValueError, match="sums to 0"):
        FrechetMean(TENSORS).fit(lazy(points), sample_weight=np.zeros(COUNT))
    with pytest.raises(ValueError, match=r"X must have shape \(n_samples, 3, 3\)"):
        FrechetMean(TENSORS).fit(lazy(points[:, :2]))
    points[2222] *= -1
    with pytest.raises(InvalidPointError, match="Sample 2222 of X"):
        fitted.transform(lazy(points)).compute()
    points[2900] = np.nan
    with pytest.raises(InvalidPointError, match="Sample 2222 of X"):
        FrechetMean(TENSORS).fit(lazy(points))


def test_the_base_install_does_not_import_dask():
    code = "import sys, geodesica.io; assert not {'dask', 'zarr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("weighted", [False, True])
def test_confidence_regions(weighted, rng):
    points = drifting(TENSORS, rng)
    if not weighted:  # in a series, each chunk gives its own slow terms
        whole, chunked = (FrechetMean(TENSORS).fit(X).confidence_region() for X in (points, lazy(points)))
        assert_allclose(chunked.radii[0], whole.radii[0], rtol=0.1)
    points = np.random.default_rng(0).permutation(points)
    weights = rng.exponential(size=COUNT) * (np.arange(COUNT) > 1000) if weighted else None
    whole = FrechetMean(TENSORS).fit(points, sample_weight=weights).confidence_region()
    fitted = FrechetMean(TENSORS).fit(lazy(points), sample_weight=lazy(weights, 450) if weighted else None)
    chunked = fitted.confidence_region()
    trials = whole.chart.from_coords(rng.normal(size=(5, 6)) * np.geomspace(1e-3, 1, 5)[:, None])
    assert chunked.threshold == pytest.approx(whole.threshold)
    assert_allclose(chunked.covariance, whole.covariance, rtol=1e-8)
    assert_allclose(chunked.t_squared(trials), whole.t_squared(trials), rtol=1e-8)
    with pytest.raises(ValueError, match="not saved"):
        pickle.loads(pickle.dumps(fitted)).confidence_region()


def test_mixtures_predict_lazily(rng):
    points, _ = clusters(rng)
    model = GaussianMixture(TENSORS, 2, random_state=0).fit(points[:300])
    assert_allclose(model.predict_proba(lazy(points)).compute(), model.predict_proba(points), atol=1e-12)
    assert model.bic(lazy(points)) == pytest.approx(model.bic(points))


def test_chunks_of_unknown_length_are_measured_once(rng):
    reads = []

    def positive(block):
        reads.append(len(block))
        return block[:, 0, 0] > 0

    stored = lazy(drifting(TENSORS, rng))
    kept = stored[stored.map_blocks(positive, drop_axis=(1, 2), meta=np.empty(0, bool))]
    assert FrechetMean(TENSORS).fit(kept).n_passes_ + 1 == sum(reads) / COUNT


@pytest.mark.parametrize("lazy", [True, False])
def test_an_xarray_gives_the_result_of_its_array(lazy):
    points = SPD(3).random_point(COUNT, 0)
    array, weights = da.from_array(points, (500, 3, 3)) if lazy else points, np.linspace(1, 2, COUNT)
    labelled = xarray.DataArray(array), xarray.DataArray(weights).chunk(700)
    ours, plain = (TangentSpace(TENSORS).fit(X, sample_weight=w) for X, w in (labelled, (array, weights)))
    assert type(ours.transform(labelled[0])) is type(array)
    assert_allclose(ours.transform(labelled[0]), plain.transform(array), atol=1e-12)
