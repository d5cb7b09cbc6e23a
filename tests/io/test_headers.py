"""The headers of binary files and Slicer's JSON: random ones read back, and damaged or enormous ones are refused."""

import io
import json
import warnings
import zipfile

import nibabel as nib
import numpy as np
import pytest
from dialects import LPS, damage, flat, numbers
from numpy.testing import assert_allclose
from optional import optional, skip_without
from scipy.spatial.transform import Rotation

from geodesica.io import open_tensors, read_curves, read_dataset, read_dwi, read_image, read_points
from geodesica.io.chunked_dataset import open_dataset

zarr = optional("zarr")

TRIALS = 30
NRRD = """NRRD0005
type: uchar
dimension: 4
space: LPS
sizes: {}
kinds: space space space list
space directions: (1,0,0) (0,1,0) (0,0,1) none
encoding: raw
"""


def joined(values, separator=","):
    return separator.join(map(str, np.ravel(values).tolist()))


def mif(rng):
    """Any layout and type. Each voxel is looked up by its place in the world."""
    shape, ranks, signs = rng.integers(2, 4, 4), rng.permutation(4), rng.choice(["+", "-"], 4)
    values, sizes = rng.integers(100, size=shape), rng.uniform(1, 3, 3)
    name, kind = [("UInt8", "u1"), ("Int16BE", ">i2"), ("float32le", "<f4"), ("Float64BE", ">f8")][rng.integers(4)]
    transform, separator = flat(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)), rng.choice([",", ", "])
    entries = [
        f"dim: {joined(shape, separator)}",
        f"Vox:{joined(sizes, separator)},nan  # mm",
        f"layout: {joined(np.char.add(signs, ranks.astype(str)), separator)}",
        f"DATATYPE : {name}",
        "comments: été: 1",
        "file: . 640",
    ]
    lines = ["mrtrix image", *rng.permutation(entries), *(f"transform: {joined(row)}" for row in transform), "END", ""]
    stored = np.flip(values, np.flatnonzero(signs == "-")).transpose(np.argsort(ranks)).astype(kind)
    places = np.indices(shape[:3]).reshape(3, -1).T * sizes @ transform[:, :3].T + transform[:, 3]

    def read(path):
        field = read_image(path)
        return field.values[*np.rint(field.to_voxel(places)).astype(int).T]

    header = rng.choice(["\n", "\r\n"]).join(lines).encode().ljust(640)
    return "a.mif", header + stored.tobytes("F"), read_image, read, values.reshape(-1, shape[3])


def nrrd_scan(rng):
    repeats, frame = rng.integers(1, 4, 5), Rotation.random(rng=rng).as_matrix()
    directions, b = Rotation.random(5, rng=rng).as_matrix()[:, 0], np.append(rng.uniform(200, 2000, 4), 2000)
    gradients = rng.uniform(0.5, 2) * np.sqrt(b / 2000)[:, None] * directions * LPS @ frame
    keys = ["DWMRI_b-value:=2000", "modality:=DWMRI"]
    for start, count, gradient in zip(np.cumsum(repeats) - repeats, repeats, gradients, strict=True):
        keys.append(f"DWMRI_gradient_{start:04}:={joined(gradient, rng.choice([' ', '   ']))}")
        keys += [f"DWMRI_NEX_{start:04}:= {count}"] * int(count > 1)
    keys.append("measurement frame: " + " ".join(f"({joined(column)})" for column in frame.T))
    header = NRRD.format(f"1 1 1 {repeats.sum()}") + "\n".join(rng.permutation(keys)) + "\n\n"

    def read(path):
        dwi = read_dwi(path)
        return flat(dwi.directions, dwi.bvals)

    content = header.replace("\n", rng.choice(["\n", "\r\n"])).encode() + bytes(int(repeats.sum()))
    return "a.nrrd", content, read_dwi, read, flat(directions, b).repeat(repeats, axis=0)


def markups(rng):
    points, listed = numbers(rng, 3, 4, 3), []
    for part in points:
        frame, unit = rng.choice(["LPS", "RAS", "ras"]), rng.choice(["mm", "um"])
        stored = part * (LPS if frame == "LPS" else 1) * (1000 if unit == "um" else 1)
        controls = [{"label": "é", "position": point} for point in stored.tolist()]
        controls.insert(rng.integers(5), {"position": "", "positionStatus": "undefined"})
        listed.append({"coordinateSystem": frame, "coordinateUnits": unit, "controlPoints": controls})
    text = json.dumps({"markups": listed}, indent=[None, 2, "\t"][rng.integers(3)], ensure_ascii=rng.random() < 0.5)
    content = text.replace("\n", rng.choice(["\n", "\r\n"])).encode(rng.choice(["utf-8", "utf-8-sig"]))
    return "a.MRK.JSON", content, read_points, read_points, points.reshape(-1, 3)


def tck(rng):
    points, kind = np.float32(numbers(rng, 3, 4, 3)), rng.choice(["Float32LE", "Float64BE"])
    keys = rng.permutation([f"datatype: {kind}", "count:0003", "File: . 80", "step: 1"])
    rows = np.vstack([*np.pad(points, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan), [np.inf] * 3])
    header = "\n".join(["mrtrix tracks", *keys, "END\n"]).encode().ljust(80)
    return "a.tck", header + rows.astype("<f4" if "LE" in kind else ">f8").tobytes(), read_curves, read_curves, points


@pytest.mark.parametrize("make", [mif, nrrd_scan, markups, tck])
def test_random_headers_are_read_and_damaged_ones_refused(make, rng, tmp_path):
    refused = 0
    for _ in range(TRIALS):
        name, content, reader, read, expected = make(rng)
        (path := tmp_path / name).write_bytes(content)
        assert_allclose(read(path), expected, rtol=1e-9)
        path.write_bytes(content[: rng.integers(len(content))])
        with pytest.raises(ValueError, match=name):
            reader(path)
        path.write_bytes(damage(content, rng))
        try:
            with warnings.catch_warnings(action="ignore"):  # of the libraries that read it first
                reader(path)
        except ValueError as error:
            refused += 1
            assert name in str(error)  # noqa: PT017
    assert refused > TRIALS / 3


def npy(shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return header.getvalue()


def npz(shape):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(shape))
    return content.getvalue()


def nifti2(shape):
    header = nib.Nifti2Header()
    header.set_data_shape(shape)
    return header.binaryblock + bytes(100)


MIF = "mrtrix image\ndim: {}\nvox: 1,1,1\nlayout: +0,+1,+2\ndatatype: {}\nfile: . {}\nEND\n"
SCAN = NRRD.format("1 1 1 2") + "DWMRI_b-value:=1\nDWMRI_gradient_0000:=1 0 0\n"
PLY = "ply\nformat binary_little_endian 1.0\nelement vertex {}\nproperty float x\nend_header\n"
ENORMOUS = {
    "beyond.npy": (read_dataset, npy((10**15, 3, 3)), "limits"),
    "within.npy": (read_dataset, npy((10**8, 3, 3)), "cut short"),
    "within.npz": (read_dataset, npz((10**8, 3, 3)), "cut short"),
    "chunked.npy": (lambda path: open_dataset([path]), npy((10**15, 3, 3)), "cut short"),
    "beyond.nii": (read_image, nifti2((2**40,) * 3), "the limit is"),
    "within.nii": (read_image, nifti2((1000,) * 3), "holds less than"),
    "beyond.nrrd": (read_image, NRRD.format("99999 99999 99999 9") + "\n", "the limit is"),
    "within.nrrd": (read_image, NRRD.format("1000 1000 1000 4") + "\n", "holds less than"),
    "skip.nrrd": (read_image, SCAN + f"line skip: {10**15}\n\nab", "lines before the data"),
    "repeats.nrrd": (read_dwi, SCAN + f"DWMRI_NEX_0000:={10**15}\n\nab", "cannot be repeated"),
    "beyond.mif": (read_image, MIF.format("99999,99999,99999", "Bit", 90), "the limit is"),
    "within.mif": (read_image, MIF.format("1000,1000,1000", "Float64LE", 90), "holds less than"),
    "offset.mif": (read_image, MIF.format("1,1,1", "UInt8", 10**30), "holds less than"),
    "a.ply": (read_points, PLY.format(10**20), "cut short"),
}


@pytest.mark.parametrize("name", ENORMOUS)
def test_enormous_claims(name, tmp_path):
    read, content, message = ENORMOUS[name]
    if name == "chunked.npy":
        skip_without("dask")
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize(("side", "chunk"), [(10**6, 100), (1000, 1), (1000, 1000)])
def test_enormous_stores(side, chunk, tmp_path):
    attributes = {"geodesica_tensors": 1, "affine": np.eye(4).tolist()}
    shape, chunks, path = (side, side, side, 3, 3), (chunk, chunk, chunk, 3, 3), tmp_path / "a.zarr"
    zarr.create_array(str(path), shape=shape, chunks=chunks, dtype=float, attributes=attributes)
    for read in open_tensors, lambda path: open_dataset([path]):
        with pytest.raises(ValueError, match="the limits are"):
            read(path)
