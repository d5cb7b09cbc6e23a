"""A Zarr store of tensors notices damage, and one of version 1 still opens."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optional import needs, optional

from geodesica.imaging import Field
from geodesica.io import open_tensors, read_tensors, write_tensors
from geodesica.io.chunked_dataset import open_dataset

zarr = optional("zarr")
pytestmark = needs("zarr")

AFFINE = [[2.0, 0, 0, -5], [0, 2, 0, 7], [0, 0, 3, 1], [0, 0, 0, 1]]
VALUES = np.arange(40.0).reshape(40, 1, 1, 1, 1) * np.diag([3, 2, 1])
VALUES[:16] = 0  # so the first chunk has no file


@pytest.fixture
def store(tmp_path):
    write_tensors(Field(VALUES, AFFINE), tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


def chunk(store, index):
    return store / f"c/{index}/0/0/0/0"


def flipped(content, bit):
    return content[: bit // 8] + bytes([content[bit // 8] ^ 1 << bit % 8]) + content[bit // 8 + 1 :]


def test_any_zarr_reader_opens_it(store):
    assert_array_equal(zarr.open_array(store)[:], VALUES)
    assert zarr.open_array(store).attrs["geodesica_tensors"] == 2
    assert not chunk(store, 0).exists()


def test_changed_chunks(store, rng):
    lazy, whole = open_tensors(store), chunk(store, 1).read_bytes()
    flips = [flipped(whole, bit) for bit in rng.integers(8 * len(whole), size=3)]
    for content in *flips, whole[:-9], b"", chunk(store, 2).read_bytes():
        chunk(store, 1).write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.zarr is damaged"):
            lazy.compute()


def test_lost_chunks(store):
    lazy = open_tensors(store)
    chunk(store, 2).unlink()
    for read in lazy.compute, lambda: read_tensors(store), lambda: open_dataset([store], skip_invalid=True):
        with pytest.raises(ValueError, match=r"a\.zarr is damaged.* c/2/0/0/0/0 is missing"):
            read()
    assert_array_equal(lazy.values[20:30].compute(), VALUES[20:30])
    shutil.rmtree(store / "c")
    with pytest.raises(ValueError, match="is missing"):
        lazy.values[20, 0].compute()


@pytest.mark.parametrize(
    ("text", "bit"), [(b"-5.0", 9), (b"40,", 8), (b'"/"', 8), (b"0.0,", 0), (b"null", 0), (b"chunk_checksums", 0)]
)
def test_a_flipped_bit_in_the_header(store, text, bit):
    whole = (store / "zarr.json").read_bytes()
    (store / "zarr.json").write_bytes(flipped(whole, 8 * whole.index(text) + bit))
    with pytest.raises(ValueError, match=r"a\.zarr"):
        read_tensors(store)


def test_a_later_version_is_named(store):
    zarr.open_array(store).attrs["geodesica_tensors"] = 3
    with pytest.raises(ValueError, match=r"version 3 .* newer geodesica"):
        read_tensors(store)


def test_version_1_opens_whole(tmp_path):
    attributes = {"geodesica_tensors": 1, "affine": AFFINE, "axes": "world RAS"}
    layout = {"shape": VALUES.shape, "chunks": (16, 16, 16, 3, 3), "dtype": float, "fill_value": 0.0}
    zarr.create_array(tmp_path / "a.zarr", **layout, attributes=attributes)[:] = VALUES
    field = read_tensors(tmp_path / "a.zarr")
    assert_array_equal(field.values, VALUES)
    assert (field.affine.tolist(), field.mask.sum(), field.n_invalid) == (AFFINE, 24, 0)
    write_tensors(open_tensors(tmp_path / "a.zarr"), tmp_path / "a.zarr")
    assert json.loads((tmp_path / "a.zarr/zarr.json").read_text())["attributes"]["geodesica_tensors"] == 2
    assert_array_equal(read_tensors(tmp_path / "a.zarr").values, VALUES)


def test_a_store_of_release_0_2(shared_data):
    field, (i, j, k) = read_tensors(shared_data / "stored/tensors_v1.zarr"), np.indices((6, 5, 4))
    assert_array_equal(field.mask, i > 0)
    assert_array_equal(field.affine, AFFINE)
    zero = 0 * i
    expected = np.stack([1 + i, zero + 0.25, zero, zero + 0.25, 2 + j, zero, zero, zero, 3 + k], -1)
    np.testing.assert_allclose(field.values[1:].reshape(5, 5, 4, 9), 1e-3 * expected[1:], rtol=1e-15)
