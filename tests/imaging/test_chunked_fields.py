import json
import signal
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs, optional
from plain import PlainRound, PlainSphere, scattered_spd

from geodesica import _progress
from geodesica.cli.job import leaving_on_sigterm
from geodesica.imaging import (
    ChunkedField,
    Field,
    anisotropic,
    anisotropic_filter,
    atlas,
    chunked_field,
    cohort,
    extrapolate,
    fractional_anisotropy,
    gaussian_filter,
    group_test,
    harmonic_filter,
    interpolate,
)
from geodesica.io import open_tensors, read_image, read_tensors, write_image, write_tensors
from geodesica.io.zarr_fields import SharedArray
from geodesica.learning import FrechetMean
from geodesica.manifolds import SE3, SO3, SPD
from geodesica.metrics import AffineInvariant

dask = optional("dask")
da = optional("dask.array")
zarr = optional("zarr")

AFFINE = np.array([[0, 2.0, 0, 5], [1.5, 0, 0, -3], [0, 0, 3, 1], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(chunked_field, "_BLOCK_BYTES", "64KiB")
    monkeypatch.setattr(cohort, "_STACK_BYTES", 2**16)


def tensors(rng, shape=(30, 14, 4), scale=1.0):
    values = scale * scattered_spd(rng, np.prod(shape), 3, 0.2).reshape(*shape, 3, 3)
    values[shape[0] // 2 :] *= 4
    values[rng.random(shape) < 0.05] = 0
    values[1, 1, 1] = -np.eye(3)
    return Field(values, AFFINE)


def lazy(field, chunks=(10, 7, 4)):
    return Field(da.from_array(field.values, (*chunks, *field.point_shape)), field.affine)


def assert_same(actual, expected, tolerance=1e-6):
    assert_array_equal(actual.mask, expected.mask)
    assert_allclose(actual.affine, expected.affine)
    assert_allclose(actual.values[actual.mask], expected.values[expected.mask], atol=tolerance)


def test_a_dask_array_makes_a_chunked_field(rng):
    field = tensors(rng)
    chunked = lazy(field)
    assert isinstance(chunked, ChunkedField)
    assert chunked.n_invalid == field.n_invalid == 1
    assert_same(chunked.compute(), field, 0)
    box = chunked.compute(np.s_[4:9, 2:, ::2])
    assert_allclose(box.to_world([1, 1, 1]), field.to_world([5, 3, 2]))
    assert_array_equal(interpolate(chunked, [12, 3, 4]), interpolate(field, [12, 3, 4]))
    assert_array_equal(fractional_anisotropy(chunked), fractional_anisotropy(field))


@pytest.mark.parametrize(
    "smooth",
    [partial(gaussian_filter, sigma=1.5), partial(harmonic_filter, time=1), anisotropic_filter],
    ids=["gaussian", "harmonic", "anisotropic"],
)
def test_filters_give_the_result_in_memory(smooth, rng, monkeypatch):
    monkeypatch.setattr(anisotropic, "JUDGED_VOXELS", 1000)
    values = tensors(rng, (300, 6, 2)).values * np.exp(np.sin(np.arange(300)))[:, None, None, None, None]
    values[:100] = 0
    field = Field(values, AFFINE)
    result = smooth(lazy(field))
    assert result.values.npartitions > 1
    assert_same(result.compute(), smooth(field))


def test_other_points_and_given_masks(rng):
    metric, mask = PlainRound(PlainSphere()), rng.random((60, 12, 1)) < 0.9
    vectors = metric.manifold.projection(rng.normal([0, 0, 4], 1, (*mask.shape, 3)))
    for values, options in (vectors, {"metric": metric}), (vectors[..., 0], {}):
        chunked = Field(da.from_array(values, 10), mask=mask)
        assert_same(
            gaussian_filter(chunked, 0.7, **options).compute(),
            gaussian_filter(Field(values, mask=mask), 0.7, **options),
        )


def test_cohorts_in_chunks_and_from_iterators(rng, monkeypatch):
    monkeypatch.setattr(cohort, "KEPT_BYTES", 100_000)
    subjects = [tensors(rng, (12, 9, 4), 1 + (k >= 4)) for k in range(8)]
    whole, test = atlas(subjects), group_test(subjects[:4], subjects[4:])
    assert test.significant().any()
    for stored in (lambda fields: [fields[0], *map(lazy, fields[1:])]), iter:
        found = atlas(stored(subjects))
        assert_same(found.mean, whole.mean, 1e-9)
        assert_allclose(found.variance, whole.variance)
        assert_array_equal(found.n_subjects, whole.n_subjects)
        assert_array_equal(group_test(stored(subjects[:4]), stored(subjects[4:])).pvalue, test.pvalue)


def test_an_iterator_of_subjects_is_not_held(rng, monkeypatch):
    monkeypatch.setattr(cohort, "KEPT_BYTES", 0)
    monkeypatch.setattr(cohort, "_BLOCK_ENTRIES", 5000)
    field = tensors(rng)
    tracemalloc.start()
    result = atlas(Field(field.values * 1.01**k, AFFINE) for k in range(-50, 51))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * field.values.nbytes
    assert_same(result.mean, field, 1e-8)


@needs("zarr")
def test_stored_subjects_are_read_a_few_chunks_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(chunked_field, "_BLOCK_BYTES", "32MiB")
    values = np.zeros((32, 32, 32, 3, 3))
    values[::8, ::8, ::8] = np.diag([1.0, 2, 3])
    write_tensors(Field(values), tmp_path / "scan.zarr")
    sizes, read = [], SharedArray.__getitem__
    monkeypatch.setattr(SharedArray, "__getitem__", lambda *where: sizes.append((block := read(*where)).size) or block)
    monkeypatch.setattr(cohort, "_STACK_BYTES", values.nbytes)
    assert_same(atlas([open_tensors(tmp_path / "scan.zarr") for _ in range(4)]).mean, Field(values))
    assert (max(sizes), sum(sizes)) == (values.size / 4, 4 * values.size)


def test_zarr_stores(rng, tmp_path):
    field, path = tensors(rng), tmp_path / "field.zarr"
    for each in (Field(2 * field.values), lazy(field)):
        write_tensors(each, path)
    assert_same(read_tensors(path), field, 0)
    assert isinstance(open_tensors(path), ChunkedField)

    def fail(block, block_id=None):
        if block_id[0] == 2:
            raise KeyboardInterrupt
        return 2 * block

    for target in (path, tmp_path / "new.zarr"):
        with pytest.raises(KeyboardInterrupt):
            write_tensors(Field(lazy(field).values.map_blocks(fail, meta=field.values[:0])), target)
    assert [entry.name for entry in tmp_path.iterdir()] == ["field.zarr"]
    assert_same(read_tensors(path), field, 0)


def test_version_1_opens_and_an_unfinished_store_does_not(tmp_path):
    values = np.broadcast_to(np.diag([3.0, 2, 1]), (2, 2, 2, 3, 3)).copy()
    stored = zarr.create_array(tmp_path / "a.zarr", data=values)
    with pytest.raises(ValueError, match="unfinished"):
        read_tensors(tmp_path / "a.zarr")
    stored.update_attributes({"geodesica_tensors": 1, "affine": AFFINE.tolist(), "axes": "world RAS"})
    assert_same(read_tensors(tmp_path / "a.zarr"), Field(values, AFFINE), 0)
    (tmp_path / "a.zarr" / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="it is a folder"):
        write_tensors(Field(values), tmp_path / "a.zarr")


@needs("zarr")
def test_a_store_that_has_gone_is_not_read_as_background(rng, tmp_path):
    write_tensors(tensors(rng), tmp_path / "a.zarr")
    field = open_tensors(tmp_path / "a.zarr")
    (tmp_path / "a.zarr").rename(tmp_path / "b.zarr")
    with pytest.raises(ValueError, match="does not see"):
        field.compute()


def test_a_lazy_subject_without_a_voxel_is_named(rng):
    subjects = [lazy(tensors(rng)), lazy(Field(np.zeros((30, 14, 4, 3, 3)), AFFINE))]
    with pytest.raises(ValueError, match=r"fields\[1\]: The field has no usable voxel"):
        atlas(subjects)


@needs("zarr")
def test_rotations_are_not_stored_as_tensors(tmp_path):
    with pytest.raises(ValueError, match="no tensors"):
        write_tensors(Field(SO3().random_point(8, 0).reshape(2, 2, 2, 3, 3)), tmp_path / "turns.zarr")
    assert not list(tmp_path.iterdir())


def test_a_store_is_not_called_damaged_for_want_of_zarr(tmp_path, monkeypatch):
    (tmp_path / "scan.zarr").mkdir()
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ValueError, match=r"^This needs zarr"):
        read_tensors(tmp_path / "scan.zarr")


def test_a_terminated_job_leaves_no_draft(rng, tmp_path):
    def read(block):
        signal.raise_signal(signal.SIGTERM)

    field = Field(lazy(tensors(rng)).values.map_blocks(read, meta=np.empty((0,) * 5)))
    with pytest.raises(SystemExit, match="143"), dask.config.set(scheduler="sync"), leaving_on_sigterm():
        write_tensors(field, tmp_path / "out.zarr")
    assert not list(tmp_path.iterdir())


def test_a_lazy_filter_reports_the_progress_of_the_whole(rng):
    seen = []
    with _progress.listening(lambda *news: seen.append(news)):
        gaussian_filter(lazy(tensors(rng)), 1).compute()
    tasks, shares = zip(*seen, strict=True)
    assert (set(tasks), shares[-1]) == ({"Blocks"}, 1)
    assert list(shares) == sorted(shares)


def test_progress_is_reported(rng):
    seen = []
    with _progress.listening(lambda task, share: seen.append((task, share))):
        FrechetMean(AffineInvariant(SPD(3))).fit(da.from_array(scattered_spd(rng, 8000, 3, 0.2), (2000, 3, 3)))
    assert {share for task, share in seen if task == "Pass 2"} >= {0.25, 0.5, 0.75, 1}


def test_stats_on_zarr_and_lists(run, rng, tmp_path):
    points = scattered_spd(rng, 9000, 3, 0.2)
    points[[8000, 77]] *= [[[50]], [[20]]]
    np.save("all.npy", points)
    zarr.create_array("all.zarr", data=points, chunks=(1000, 3, 3))
    (tmp_path / "parts").mkdir()
    np.save("parts/à 1.npy", points[:4000])
    np.savez("parts/b.npz", covs=points[4000:])
    (tmp_path / "parts" / "list.txt").write_text("# parts\r\nà 1.npy\r\n\r\nb.npz\r\n", encoding="utf-8-sig")
    expected = run("stats", "all.npy", "--json")
    for arguments in ["all.zarr", "--plot", "z.png"], ["parts/list.txt"], ["parts/à 1.npy", "parts/b.npz"]:
        found = run("stats", *arguments, "--json")
        assert_allclose(found["mean"], expected["mean"], atol=1e-9)
        assert found["passes"] > 1
        for ours, theirs in zip(found["outliers"], expected["outliers"], strict=True):
            assert ours == pytest.approx(theirs)

    zarr.open_array("all.zarr")[6543] = np.nan
    assert "Sample 6543" in run("stats", "all.zarr", status=1)
    skipping = run("stats", "all.zarr", "--skip-invalid", "--shrink", 0.01, "--json")
    assert (skipping["n"], skipping["skipped"], skipping["outliers"][0]["index"]) == (8999, 1, 8000)
    np.save("poses.npy", SE3().random_point(5, 0))
    (tmp_path / "gone.txt").write_text("all.npy\nnone.npy\n")
    (tmp_path / "empty.zarr").mkdir()
    for message, arguments in {
        "holds points of shape": ["all.npy", "poses.npy"],
        "Sample 15543 of all files, which is sample 6543 of all.zarr, is not finite": ["all.npy", "all.zarr"],
        "line 2: there is no file none.npy": ["gone.txt"],
        "no Zarr store": ["empty.zarr"],
        "only one of them": ["all.npy", "--workers", 1, "--scheduler", "tcp://127.0.0.1:1"],
    }.items():
        assert message in run("stats", *arguments, status=1)


@needs("zarr")
def test_dti_commands_on_zarr_and_lists(run, rng, tmp_path):
    subjects = [tensors(rng, (20, 9, 4)) for _ in range(3)]
    write_tensors(subjects[0], "0.nii.gz")
    write_tensors(subjects[1], "1.nrrd")
    run("dti", "convert", "1.nrrd", "1.zarr")
    write_tensors(subjects[2], "2.zarr")
    (tmp_path / "subjects.txt").write_text("0.nii.gz\n1.zarr\n2.zarr/\n")
    run("dti", "atlas", "subjects.txt", "-o", "mean.zarr", "--counts", "n.nii")
    assert_same(read_tensors("mean.zarr"), atlas(subjects).mean, 1e-5)
    assert read_image("n.nii").values.max() == 3
    for output in ("smooth.zarr", "smooth.nii"):
        assert run("dti", "filter", "2.zarr", output, "--sigma", 1, "--json")["voxels"] == subjects[2].mask.sum()
        assert_same(read_tensors(output), gaussian_filter(subjects[2], 1), 1e-5)
    assert "Cannot save spread.zarr" in run(
        "dti", "atlas", "?.zarr", "-o", "a.nii", "--variance", "spread.zarr", status=1
    )
    assert "would overwrite" in run("dti", "filter", "2.zarr", "2.zarr", status=1)
    assert json.loads((tmp_path / "smooth.zarr" / "zarr.json").read_text())["attributes"]["axes"] == "world RAS"


def test_lazy_fields_serve_as_grids_and_images(rng, tmp_path):
    field = tensors(rng)
    sources = [[5, 0, 1], [20, 30, 4]], [np.eye(3), 4 * np.eye(3)]
    assert_same(extrapolate(*sources, lazy(field)), extrapolate(*sources, field))
    write_image(lazy(Field(field.values[..., 0, 0], AFFINE)), tmp_path / "xx.nii")
    assert_allclose(read_image(tmp_path / "xx.nii").values, field.values[..., 0, 0], rtol=1e-6)
