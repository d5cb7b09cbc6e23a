import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import skip_without

from geodesica.manifolds import SPD, common_range, project_onto_range, shrink
from geodesica.metrics import AffineInvariant, LogEuclidean

UNITS = np.outer(*[np.repeat([1e-13, 1e-5], 4)] * 2)


def distances(points, metric=AffineInvariant):
    return metric(SPD(points.shape[-1])).dist(points[:-1], points[1:])


def covariances(rng, times=50, dead=None):
    """Magnetometers that lack one pattern, beside EEG with an average reference."""
    signals = rng.normal(size=(8, 8)) @ rng.normal(size=(12, 8, times))
    signals[:, 4:] -= signals[:, 4:].mean(axis=1, keepdims=True)
    signals[:, 0] = signals[:, 1] - 0.3 * signals[:, 2]
    if dead is not None:
        signals[dead, 3] = 0
    return signals @ signals.mT / times


@pytest.mark.parametrize("dead", [None, slice(None), slice(0, 3)], ids=["none", "always", "sometimes"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_shrinking_ignores_units(rng, dead, dtype):
    plain = covariances(rng, 5, dead)
    mixed = (plain * UNITS).astype(dtype)
    assert_allclose(distances(shrink(mixed)), distances(shrink(plain)), rtol=1e-4)
    assert_allclose(shrink(mixed[0], reference=mixed), shrink(mixed)[0], rtol=1e-12)


def test_a_channel_that_is_always_dead_adds_nothing_to_distances(rng):
    points = covariances(rng, 5, slice(None)) * UNITS
    without = np.delete(np.delete(points, 3, 1), 3, 2)
    assert_allclose(distances(shrink(points)), distances(shrink(without)))


def test_the_rounding_of_a_flat_channel_counts_as_dead(rng):
    exact = covariances(rng, dead=0)
    rounded = exact.copy()
    rounded[0, 3, 3] = 1e-30
    assert_allclose(distances(shrink(rounded)), distances(shrink(exact)))


@pytest.mark.parametrize("dead", [None, slice(None)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_projecting_ignores_units_and_loses_nothing(rng, dead, dtype):
    plain = covariances(rng, dead=dead)
    mixed = (plain * UNITS).astype(dtype)
    basis = common_range(mixed[:6])
    reduced = np.concatenate([project_onto_range(mixed[:6]), project_onto_range(mixed[6:], basis)])
    independent = [1, 2, 4, 5, 6] + [3] * (dead is None)
    assert_allclose(distances(reduced), distances(plain[:, independent][:, :, independent]), rtol=1e-4)
    assert_allclose(basis @ reduced @ basis.T / UNITS, plain, atol=1e-5 * plain.max())
    assert_allclose(*(distances(project_onto_range(each), LogEuclidean) for each in (mixed, plain)), rtol=1e-4)


def test_an_orthonormal_basis_projects_orthogonally(rng):
    points, axes = covariances(rng), np.linalg.qr(rng.normal(size=(8, 3))).Q
    assert_allclose(project_onto_range(points, axes), axes.T @ points @ axes)


@pytest.mark.parametrize("remedy", [shrink, project_onto_range])
def test_large_channels_do_not_hide_a_fault_in_small_ones(remedy):
    wrong = np.eye(8)
    wrong[0, 1] = wrong[1, 0] = 1.005
    with pytest.raises(ValueError, match="negative eigenvalue"):
        remedy(wrong * UNITS)


def test_files_are_shrunk_as_one_set(rng, run):
    skip_without("dask")
    points = covariances(rng, dead=slice(0, 6)) * UNITS
    for name, part in {"a": points[:6], "b": points[6:], "all": points}.items():
        np.save(name, part)
    apart, whole = (run("stats", *files, "--shrink", 0.01, "--json") for files in (["a.npy", "b.npy"], ["all.npy"]))
    assert_allclose(apart["variance"], whole["variance"], rtol=1e-6)


@pytest.mark.parametrize("use", [SPD(6).validate, shrink, project_onto_range])
def test_correlations_with_a_zero_diagonal_are_told_so(rng, use):
    correlations = np.corrcoef(rng.normal(size=(6, 80)))
    with pytest.raises(ValueError, match=r"Sample 1 .* its diagonal is zero"):
        use([correlations, correlations * (1 - np.eye(6))])
