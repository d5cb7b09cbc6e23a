"""NRRD files as Teem, ITK and Slicer write them."""

import bz2
import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from scans import scheme, signal_of
from scipy.spatial.transform import Rotation

from geodesica.imaging import fit_tensors
from geodesica.io import read_dwi, read_image, volume
from geodesica.io.images import detached_data

sitk = optional("SimpleITK")

VALUES = np.arange(300, 324).reshape(2, 3, 4)
RAW = VALUES.astype(">i2").tobytes("F")
GRID = "space directions: (2,0,0) (0,3,0) (0,0,4)\nspace origin: (10,20,30)"
AFFINE = np.array([[2.0, 0, 0, 10], [0, 3, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1]])
LPS = np.diag([-1, -1, 1, 1])


@pytest.fixture
def saved(tmp_path):
    def save(fields, data=RAW, encoding="raw", name="a.nrrd", text="utf-8"):
        start = f"NRRD0005\ntype: short\nendian: big\ndimension: 3\nsizes: 2 3 4\nencoding: {encoding}\n"
        (tmp_path / name).write_bytes(f"{start}{fields}\n\n".encode(text) + data)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (f"space dimension: 3\n{GRID}", LPS @ AFFINE),
        (f"space: 3D-right-handed\n{GRID}", LPS @ AFFINE),
        (f"space: right-anterior-superior\n{GRID}\nspace:=LPS\nsizes:=large", AFFINE),
        (f"space: RAS\n{GRID}\nOME:x:=1\nOME:y:=2\nspace:old:=LPS\ncontent: a:=b", AFFINE),
        ("SPACE: ras\nSpace Directions: (2, 0, 0) ( 0,3,0 ) (0,0,4)\nspaceorigin: (10,20,30)", AFFINE),
        ("space: RAST\nspace directions: (2,0,0,0) (0,3,0,0) (0,0,4,0)\nspace origin: (10,20,30,5)", AFFINE),
        ("spacings: 2 3 4\naxis mins: 10 20 30\ncenters: node node node", LPS @ AFFINE),
        ("spacings: 2 3 4\naxis mins: 9 20 28\ncenterings: cell node ???", LPS @ AFFINE),
        ("axis mins: 9 20 30\naxis maxs: 13 26 42\ncenters: cell node node", LPS @ AFFINE),
        ('spacings: .2 3 4000\nunits: "cm" "" "um"\naxis mins: .9 18.5 28000', LPS @ AFFINE),
    ],
)
def test_geometry(saved, fields, expected):
    field = read_image(saved(fields))
    assert_allclose(field.affine, expected)
    assert_array_equal(field.values, VALUES)


def test_units(saved):
    units = {"µm": 1e-3, "μm": 1e-3, "micrometer": 1e-3, "Microns": 1e-3, "nm": 1e-6, "inch": 25.4, "m": 1e3, "mm": 1}
    for unit, size in units.items():
        path = saved(
            f"space: RAS\n{GRID}\nspace units:" + f' "{unit}"' * 3, text="latin-1" if unit == "µm" else "utf-8"
        )
        assert_allclose(read_image(path).affine[:3], size * AFFINE[:3])


@pytest.mark.parametrize(
    ("fields", "encoding", "named"),
    [
        (f'space: RAS\n{GRID}\nspace units: "pixel" "pixel" "pixel"', "raw", "'pixel'"),
        (f"space: Talairach\n{GRID}", "raw", "'Talairach'"),
        (f"space: RAS\n{GRID}", "zrl", "'zrl'"),
        ("data file: gone.raw", "raw", "gone.raw"),
        (f"data file: s%d.raw 0 {10**15} 1", "raw", "s0.raw"),
    ],
)
def test_what_is_not_read_is_named_and_not_called_damaged(saved, fields, encoding, named):
    with pytest.raises(ValueError, match=named) as refusal:
        read_image(saved(fields, encoding=encoding))
    assert "is damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    ("encoding", "skips", "data"),
    [
        ("raw", "line skip: 1\nbyte skip: 3", b"title\nabc" + RAW + b"\n"),
        ("raw", "byte skip: -1", b"abc" + RAW),
        ("gzip", "line skip: 1\nbyte skip: 3", b"title\n" + gzip.compress(b"abc" + RAW, mtime=0) + b"\n"),
        ("gz", "byte skip: -1", gzip.compress(b"abc" + RAW[:9], mtime=0) + gzip.compress(RAW[9:], mtime=0)),
        ("bzip2", "byte skip: 30", bz2.compress(bytes(30) + RAW)),
        ("hex", "#", RAW.hex("\n", 7).encode()),
        ("ASCII", "#", " \n".join(map(str, VALUES.ravel("F"))).encode()),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("chunk", [7, volume.CHUNK])
def test_encodings(saved, monkeypatch, encoding, skips, data, chunk):
    monkeypatch.setattr("geodesica.io.nrrd_file.CHUNK", chunk)
    assert_array_equal(read_image(saved(skips, data, encoding)).values, VALUES)
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_image(saved(skips, data[:-6], encoding))


@pytest.mark.parametrize("files", ["s%02d.raw 3 0 -1 2", "LIST\ns03.raw\ns02.raw\ns01.raw\ns00.raw"])
def test_a_file_for_each_slice(saved, tmp_path, files):
    names = [tmp_path / f"s{3 - k:02d}.raw" for k in range(4)]
    for k, name in enumerate(names):
        name.write_bytes(RAW[12 * k : 12 * k + 12])
    assert_array_equal(read_image(path := saved(f"data file: {files}", b"", name="a.nhdr")).values, VALUES)
    assert detached_data(path) == names


def test_a_slice_keeps_its_place(saved):
    field = read_image(saved("space: RAS\nspace directions: none (0,3,4) (2,0,0)\nspace origin: (1,2,3)"))
    assert_array_equal(field.values[:, :, 0], VALUES.transpose(1, 2, 0))
    assert_allclose(field.to_world([1, 1, 0]), [3, 5, 7])
    assert_allclose(abs(field.affine[:3, 2]), [0, 0.8, 0.6], atol=1e-15)


@pytest.mark.parametrize(("shape", "vector"), [((5, 4), False), ((5, 4, 3), True), ((7, 4, 3, 2), False)])
def test_itk_writes_the_same_image_in_both_formats(rng, tmp_path, shape, vector):
    image = sitk.GetImageFromArray(rng.random(shape), vector)
    count = image.GetDimension()
    direction = np.eye(count)
    direction[:2, :2] = Rotation.from_rotvec([0, 0, 0.3]).as_matrix()[:2, :2]
    image.SetDirection(direction.ravel())
    image.SetSpacing(rng.uniform(1, 3, count))
    image.SetOrigin(rng.normal(size=count))
    for name in "a.nii", "a.nrrd":
        sitk.WriteImage(image, tmp_path / name, True)
    nifti, teem = read_image(tmp_path / "a.nii"), read_image(tmp_path / "a.nrrd")
    assert_array_equal(teem.values, nifti.values)
    assert_allclose(teem.affine, nifti.affine, atol=1e-6)


@pytest.mark.parametrize(("gradient", "mark"), [("3 0 0", "DWMRI_skip_0005:=true"), ("n/a", "DWMRI_skip_0004:=false")])
def test_skipped_volumes_are_left_out(tmp_path, gradient, mark):
    tensor, (bvals, directions) = np.diag([1.7e-3, 3e-4, 3e-4]), scheme(12)
    signal = signal_of(tensor, bvals, directions)
    signal[5] /= 5
    rows = [gradient if k == 5 else " ".join(map(str, row)) for k, row in enumerate(directions)]
    lines = ["NRRD0005", "type: double", "endian: little", "dimension: 4", "sizes: 1 1 1 13", "encoding: raw"]
    lines += ["space: RAS", "space directions: (-1,0,0) (0,1,0) (0,0,1) none", "DWMRI_b-value:=1000", mark]
    lines += [f"DWMRI_gradient_{k:04d}:={row}" for k, row in enumerate(rows)]
    (tmp_path / "a.nrrd").write_bytes("\n".join([*lines, "\n"]).encode() + signal.tobytes())
    for tables in (), (bvals, directions * [-1, 1, 1]):
        dwi = read_dwi(tmp_path / "a.nrrd", *tables)
        assert len(dwi.bvals) == 12
        assert_allclose(fit_tensors(dwi).values[0, 0, 0], tensor, atol=1e-12)
