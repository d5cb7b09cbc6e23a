"""Where an image lies: NIfTI's two transforms and their codes, FreeSurfer's header, and the order of voxels."""

import copy
import gzip
import itertools
import pickle

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs, optional
from scans import fibres, oblique, scheme, signal_of

from geodesica.imaging import ChunkedField, Field, atlas, fit_tensors, gaussian_filter, resample
from geodesica.io import open_tensors, read_dwi, read_image, read_tensors, write_image, write_tensors

xarray, arrays = optional("xarray"), optional("dask.array")

SFORM, QFORM = oblique(-1)[0], nib.affines.from_matvec(np.diag([-2, 3, 4]), [5, 6, 7])


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(values, sform_code, qform_code, name="in.nii", **fields):
    image = nib.Nifti1Image(values, None)
    image.header.set_qform(QFORM, qform_code)
    image.header.set_sform(SFORM, sform_code)
    image.to_filename(name)
    with open(name, "r+b") as stream:
        header = nib.Nifti1Header(stream.read(348))
        for field, value in fields.items():
            header[field] = value
        stream.seek(0)
        stream.write(header.binaryblock)
    return name


def assert_in_mni(name):
    header = nib.load(name).header
    assert (header["sform_code"], header["qform_code"]) == (4, 1)
    assert_allclose(header.get_qform() @ np.linalg.inv(header.get_sform()), QFORM @ np.linalg.inv(SFORM), atol=1e-4)


def test_results_stay_in_the_space_of_their_input(rng):
    image = read_image(save(rng.random((3, 4, 5)), 4, 1))
    tensors = Field(fibres(rng, (3, 4, 5)), image.affine)
    for field in image.compute((slice(1, 3),) * 3), pickle.loads(pickle.dumps(image)), copy.deepcopy(image):
        write_image(field, "out.nii")
        assert_in_mni("out.nii")
    for field in gaussian_filter(tensors, 1), resample(Field(tensors.values, SFORM), image):
        write_tensors(field, "out.nii")
        assert_in_mni("out.nii")
    write_image(Field(image.values, np.diag([1, 1, -1, 1]) @ image.affine), "moved.nii")
    assert nib.load("moved.nii").header["sform_code"] == 1


def test_a_changed_affine_has_left_its_space():
    affine = read_image(save(np.ones((3, 4, 5)), 4, 1)).affine
    write_image(Field(np.ones((3, 4, 5)), edited := affine.copy()), "copy.nii")
    assert_in_mni("copy.nii")
    edited[:3, 3] = 0
    for changed in edited, affine.dot(np.diag([2, 2, 2, 1])):
        write_image(Field(np.ones((3, 4, 5)), changed), "out.nii")
        header = nib.load("out.nii").header
        assert header["sform_code"] == 1
        assert_allclose(header.get_qform(), changed, atol=1e-4)
        assert b"geodesica" not in pickle.dumps(changed)


@needs("zarr")
def test_a_store_keeps_the_space(rng):
    write_tensors(Field(fibres(rng, (3, 4, 5)), read_image(save(np.ones((3, 4, 5)), 4, 1)).affine), "a.zarr")
    write_tensors(open_tensors("a.zarr"), "out.nii")
    assert_in_mni("out.nii")


def test_an_unoriented_scan_follows_the_standard_and_fsl(rng):
    """FSL does not reverse x in such a file, though the standard's affine is right-handed."""
    tensors, (bvals, directions) = fibres(rng, (2, 3, 4)), scheme()
    with pytest.warns(UserWarning, match=r"orientation of in\.nii is unknown"):
        field = fit_tensors(read_dwi(save(signal_of(tensors, bvals, directions), 0, 0), bvals, directions))
    assert_array_equal(field.affine, np.diag([2, 3, 4, 1]))
    assert_allclose(field.values, tensors, atol=1e-9)
    write_tensors(field, "whole.nii", "fsl")
    whole = nib.load("whole.nii")
    assert (whole.header["sform_code"], whole.header["qform_code"]) == (0, 0)
    assert_allclose(whole.get_fdata()[..., 1], tensors[..., 0, 1], atol=1e-9)
    write_tensors(field.compute((slice(1, None),) * 3), "part.nii", "fsl")
    part = read_tensors("part.nii", "fsl")
    assert_allclose(part.values, tensors[1:, 1:, 1:], atol=1e-9)
    assert_allclose(part.to_world([0, 0, 0]), [2, 3, 4])


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"xyzt_units": 5}, "code 5"), ({"intent_code": 3002}, "CIFTI"), ({"magic": b"abc"}, "no NIfTI header")],
)
def test_what_is_not_read_is_named(fields, named):
    with pytest.raises(ValueError, match=named) as refusal:
        read_image(save(np.ones((2, 2, 2)), 1, 1, **fields))
    assert "damaged" not in str(refusal.value)


def test_unknown_spaces_and_suffixes(tmp_path):
    whole = (tmp_path / save(np.ones((2, 2, 2)), 1, 1)).read_bytes()
    (tmp_path / "a.nii").write_bytes(whole[:254] + b"\7" + whole[255:])
    with pytest.raises(ValueError, match="sform_code is 7"):
        read_image("a.nii")
    (tmp_path / "a.mnc").touch()
    with pytest.raises(ValueError, match=r"\.nii.*\.nrrd.*\.mgz"):
        read_image("a.mnc")


def test_pairs_and_misnamed_compression(rng, tmp_path):
    values = rng.random((2, 3, 4))
    nib.Nifti1Pair(values, SFORM).to_filename("pair.img.gz")
    whole = (tmp_path / save(values, 1, 1, quatern_b=2)).read_bytes()  # a qform that is no rotation
    (tmp_path / "unpacked.nii.gz").write_bytes(whole)
    (tmp_path / "packed.nii").write_bytes(gzip.compress(whole))
    for name in "pair.img.gz", "pair.hdr.gz", "unpacked.nii.gz", "packed.nii":
        assert_array_equal((field := read_image(name)).values, values)
        assert_allclose(field.affine, SFORM, atol=1e-5)


@pytest.mark.parametrize("name", ["a.mgz", "a.mgh"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 4, 5, 2)])
def test_freesurfer_images(rng, tmp_path, name, shape):
    for values in rng.random(shape, np.float32), rng.integers(-999, 999, shape, np.int16):
        nib.MGHImage(values, SFORM).to_filename(name)
        field = read_image(name)
        write_image(field, name)
        again = nib.MGHImage.from_bytes((gzip.decompress if name == "a.mgz" else bytes)((tmp_path / name).read_bytes()))
        assert_array_equal([field.values, again.get_fdata()], [values, values])
        assert_allclose([field.affine, again.affine], [SFORM, SFORM], atol=1e-4)


def test_freesurfer_holds_only_single_precision():
    for value in 1e-60, 1e60:
        with pytest.raises(ValueError, match="only float32"):
            write_image(Field(np.full((2, 2, 2), value)), "a.mgz")


def test_freesurfer_takes_an_unoriented_image_for_coronal(tmp_path):
    whole = nib.MGHImage(np.ones((2, 4, 6), "f4"), SFORM).to_bytes()
    (tmp_path / "a.mgh").write_bytes(whole[:28] + bytes(2) + whole[30:])
    with pytest.warns(UserWarning, match="orientation"):
        assert nib.aff2axcodes(read_image("a.mgh").affine) == ("L", "I", "A")


def reoriented(field, axes, signs):
    image = nib.Nifti1Image(field.values, field.affine).as_reoriented(np.column_stack([axes, signs]))
    return Field(image.get_fdata(), image.affine)


def test_a_mask_in_any_voxel_order(rng):
    mask = Field(rng.random((3, 4, 5)) < 0.5, SFORM)
    for axes, signs in itertools.product(itertools.permutations(range(3)), itertools.product([1, -1], repeat=3)):
        other = reoriented(mask, axes, signs)
        assert_array_equal(Field(np.ones(mask.shape), SFORM, other).mask, mask.values)
        other.affine[:, 3] += other.affine[:, 0]
        with pytest.raises(ValueError, match="another grid"):
            mask.check_volume(other, "mask")


@pytest.mark.parametrize("lazy", [False, pytest.param(True, marks=needs("dask"))])
def test_subjects_in_another_voxel_order(rng, lazy):
    first = Field(fibres(rng, (3, 4, 5)), SFORM)
    second = reoriented(Field(4 * first.values, SFORM), [2, 0, 1], [-1, 1, -1])
    second = Field(arrays.from_array(second.values), second.affine) if lazy else second
    assert_allclose(atlas([first, second]).mean.values, 2 * first.values, atol=1e-10)


@needs("dask")
def test_fields_of_xarray(rng):
    values, mask = rng.random((4, 5, 6)), rng.random((4, 5, 6)) < 0.8
    expected = gaussian_filter(Field(values, mask=mask), 1).values[mask]
    labelled = xarray.DataArray(values), xarray.DataArray(mask)
    for kind, (given, inside) in (Field, labelled), (ChunkedField, [array.chunk() for array in labelled]):
        field = Field(given, mask=inside)
        assert type(field) is kind
        assert_allclose(gaussian_filter(field, 1).compute().values[mask], expected)
