import gzip
import json

import nibabel as nib
import nrrd
import numpy as np
import pytest
import typer
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs
from scans import fibres, oblique, scheme, signal_of
from typer.testing import CliRunner

from geodesica.cli import dti_fitting
from geodesica.imaging import Field, fit_tensors
from geodesica.io import read_dwi, read_image, read_tensors, write_image, write_tensors

ORDERS = {"fsl": "xx xy xz yy yz zz", "mrtrix": "xx yy zz xy xz yz", "ants": "xx xy yy xz yz zz"}
ORDERS["dipy"] = ORDERS["dtitk"] = ORDERS["ants"]
LPS = np.diag([-1.0, -1, 1])
either_hand = pytest.mark.parametrize("hand", [1, -1])


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def components(tensors, order):
    return np.stack([tensors[..., "xyz".index(i), "xyz".index(j)] for i, j in order.split()], axis=-1)


def as_program_stores(tensors, convention, hand):
    if convention == "dtitk":
        return 1000 * as_program_stores(tensors, "ants", hand)
    axes = {"mrtrix": np.eye(3), "ants": oblique(hand)[1]}.get(convention, oblique(-1)[1])
    stored = components(axes.T @ tensors @ axes, ORDERS[convention])
    return stored[:, :, :, None] if convention in ("ants", "dipy") else stored


def save(data, affine=None, name="in.nii"):
    image = nib.Nifti1Image(np.asarray(data, float), np.eye(4) if affine is None else affine)
    if image.ndim == 5:
        image.header.set_intent("symmetric matrix", (3,))
    image.to_filename(name)
    return name


@either_hand
@pytest.mark.parametrize("convention", ORDERS)
def test_nifti_conventions(rng, convention, hand):
    tensors, affine = fibres(rng, (3, 4, 5)), oblique(hand)[0]
    stored = as_program_stores(tensors, convention, hand)
    assert_allclose(read_tensors(save(stored, affine), convention).values, tensors, atol=1e-9)
    write_tensors(Field(tensors, affine), "out.nii.gz", convention)
    image = nib.load("out.nii.gz")
    assert_allclose(image.get_fdata(), stored, atol=1e-6 if convention == "dtitk" else 1e-9)
    assert_allclose([image.get_qform(coded=True)[0], image.get_sform(coded=True)[0]], [affine, affine], atol=1e-5)
    assert image.header.get_xyzt_units()[0] == "mm"
    assert image.header["intent_code"] == (1005 if stored.ndim == 5 else 0)
    if stored.ndim == 5:
        assert_allclose(read_tensors("out.nii.gz").values, tensors, atol=1e-9)


@needs("dipy")
def test_dipy_four_dimensional_forms(rng):
    from dipy.reconst.dti import lower_triangular

    tensors, (affine, axes) = fibres(rng, (3, 4, 5)), oblique(-1)
    local = axes.T @ tensors @ axes
    for stored in lower_triangular(local), lower_triangular(local, b0=900), components(local, ORDERS["fsl"]):
        assert_allclose(read_tensors(save(stored, affine), "dipy").values, tensors, atol=1e-9)


def test_what_headers_leave_open(rng):
    tensors = fibres(rng, (2, 2, 2))
    with pytest.raises(ValueError, match="does not state the order"):
        read_tensors(save(as_program_stores(tensors, "fsl", 1)))
    with pytest.raises(ValueError, match="ANTs and DIPY differ"):
        read_tensors(save(as_program_stores(tensors, "ants", 1), oblique(1)[0]))
    with pytest.raises(ValueError, match=r"header .* contradicts"):
        read_tensors("in.nii", "fsl")
    field = read_tensors(save(as_program_stores(tensors, "ants", -1), oblique(-1)[0]))
    assert_allclose(field.values, tensors, atol=1e-9)


@pytest.mark.parametrize("true", ["fsl", "mrtrix", "ants"])
@pytest.mark.parametrize("size", [1, 25])
def test_data_refuse_only_wrong_orders(rng, true, size):
    stored = rng.normal(size=(size, size, size, 6))
    stored[:1] = components(np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]]), ORDERS[true])
    assert read_tensors(save(stored), true).mask[0].all()
    for wrong in {"fsl", "mrtrix", "ants"} - {true}:
        with pytest.raises(ValueError, match=f"contradict.* {true}"):
            read_tensors("in.nii", wrong)


def test_invalid_voxels_are_counted(rng):
    stored = components(fibres(rng, (6, 2, 2)), ORDERS["fsl"])
    stored[0, 0, 0], stored[1, 0, 0, 2], stored[2, 0, 0, 0], stored[3, 0, 0, 5] = 0, np.nan, np.inf, -1e-4
    field = read_tensors(save(stored, oblique(1)[0]), "fsl")
    assert (field.n_invalid, field.mask.sum()) == (3, 20)


@pytest.mark.parametrize("name", ["t.nii", "T.NII.GZ", "t.nrrd", "t.mif", "t.mif.gz"])
@pytest.mark.parametrize("values", [(3, 2, 1), (1, 1e-9, 1e-9), (3e-50, 2e-50, 1e-50)])
def test_tensors_survive_writing(rng, name, values):
    field = Field(fibres(rng, (3, 4, 5), np.diag(values)), oblique(1)[0], rng.random((3, 4, 5)) < 0.7)
    write_tensors(field, name)
    again = read_tensors(name)
    assert_array_equal(again.mask, field.mask)
    assert_allclose(again.affine, field.affine, atol=1e-5)
    assert_allclose(again.values[field.mask], field.values[field.mask], atol=1e-6 * values[0])


def nrrd_header(space, kind, position):
    """For an oblique grid, with a measurement frame that is not its own inverse."""
    to_ras = {"RAS": np.eye(3), "left-posterior-superior": LPS, "LAS": np.diag([-1.0, 1, 1])}[space]
    affine, frame = oblique(-1)[0], oblique(1)[1]
    return to_ras @ frame, {
        "space": space,
        "kinds": np.insert(np.array(["space"] * 3, object), position, kind).tolist(),
        "space directions": np.insert((to_ras @ affine[:3, :3]).T, position, np.nan, axis=0),
        "space origin": to_ras @ affine[:3, 3],
        "measurement frame": frame.T,
    }


@pytest.mark.parametrize("kind", ["3D-symmetric-matrix", "3D-masked-symmetric-matrix", "3D-matrix", "3D-masked-matrix"])
@pytest.mark.parametrize(("space", "position"), [("RAS", 0), ("left-posterior-superior", 3), ("LAS", 1)])
def test_nrrd_tensors(rng, kind, space, position):
    tensors, confidence = fibres(rng, (3, 4, 5)), rng.random((3, 4, 5, 1))
    frame, header = nrrd_header(space, kind, position)
    local = frame.T @ tensors @ frame
    stored = components(local, ORDERS["fsl"]) if "symmetric" in kind else local.reshape(3, 4, 5, 9)
    stored = np.concatenate([confidence, stored], axis=-1) if "masked" in kind else stored
    nrrd.write("t.nhdr", np.moveaxis(stored, 3, position), header)
    field = read_tensors("t.nhdr")
    assert_array_equal(field.mask, (confidence[..., 0] >= 0.5) | ("masked" not in kind))
    assert_allclose(field.values[field.mask], tensors[field.mask], atol=1e-15)
    assert_allclose(field.affine, oblique(-1)[0])


def test_mif_layout(rng):
    values = rng.integers(100, size=(2, 3, 4, 2))
    header = "mrtrix image\ndim: 2,3,4,2\nvox: 1,2,3,nan\nlayout: +2,-1,+3,-0\ndatatype: Int16BE\nscaling: 1,2\n"
    header += "transform: 0,-1,0,5\ntransform: 1,0,0,6\ntransform: 0,0,1,7\nfile: . 256\nEND\n"
    with open("a.mif", "wb") as stream:
        stream.write(
            header.encode().ljust(256) + values[:, ::-1, :, ::-1].transpose(2, 0, 1, 3).astype(">i2").tobytes()
        )
    field = read_image("a.mif")
    for i, j, k in np.ndindex(2, 3, 4):
        voxel = np.rint(field.to_voxel([5 - 2 * j, 6 + i, 7 + 3 * k])).astype(int)
        assert_array_equal(field.values[tuple(voxel)], 1 + 2 * values[i, j, k])


def test_four_programs_agree(shared_data):
    folder = shared_data / "tensors"
    fsl = read_tensors(folder / "fsl_axis_tensor.nii.gz", "fsl")
    white = fsl.mask & (read_image(folder / "fsl_axis_FA.nii.gz").values > 0.4)
    for name, degrees in (
        ("ants_axis_tensor.nii.gz", 0.1),
        ("teem_axis_tensor.nrrd", 0.1),
        ("mrtrix_axis_tensor.mif.gz", 3),
    ):
        other = read_tensors(folder / name)
        other.require_same_grid(fsl, name)
        a, b = (np.linalg.eigh(f.values[white & other.mask])[1][..., 2] for f in (fsl, other))
        assert np.median(abs((a * b).sum(axis=1))) > np.cos(np.radians(degrees))
    write_tensors(fsl, "ants.nii")
    theirs = nib.load(folder / "ants_axis_tensor.nii.gz").get_fdata()
    assert_allclose(nib.load("ants.nii").get_fdata()[fsl.mask], theirs[fsl.mask], atol=1e-9)


@either_hand
@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
@needs("SimpleITK")
def test_itk_opens_images(rng, name, hand):
    import SimpleITK

    for values, rgb in (
        (rng.random((3, 4, 5)), False),
        (rng.random((3, 4, 5)) < 0.5, False),
        (rng.random((3, 4, 5, 3)), True),
    ):
        field = Field(values, oblique(hand)[0])
        write_image(field, name, rgb=rgb)
        image = SimpleITK.ReadImage(name)
        expected = np.rint(255 * values) if rgb else values
        assert_allclose(image[1, 2, 3], expected[1, 2, 3], rtol=1e-6)
        assert_allclose(LPS @ image.TransformIndexToPhysicalPoint((1, 2, 3)), field.to_world([1, 2, 3]), atol=1e-4)
        assert_allclose(read_image(name).values, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mif", "a.mif.gz", "a.mgz"])
def test_damaged_files(rng, tmp_path, name):
    write_image(Field(rng.random((9, 9, 9))), name)
    whole = (tmp_path / name).read_bytes()
    damaged = [b"", whole[:20], whole[:-50], rng.bytes(2000)]
    if not name.endswith((".nii", ".mif")):
        damaged.append(whole[:-500] + bytes(4) + whole[-496:])
    for content in damaged:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"Cannot read {name}"):
            read_image(name)


@pytest.mark.parametrize(("size", "cause"), [(1000, "holds less than"), (30000, "the limit is")])
def test_enormous_headers(tmp_path, size, cause):
    header = nib.Nifti1Header()
    header.set_data_shape((size,) * 3)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(ValueError, match=cause):
        read_image("a.nii.gz")


@pytest.fixture
def scan(rng):
    """True tensors, in scan.nii on a right-handed grid with its FSL sidecars."""
    tensors, (bvals, directions) = fibres(rng, (4, 4, 3)), scheme()
    save(500 * signal_of(tensors, bvals, directions), oblique(1)[0], "scan.nii")
    np.savetxt("scan.bval", bvals[None], "%d")
    np.savetxt("scan.bvec", (directions @ oblique(-1)[1]).T)
    return tensors


def test_sidecars(scan, tmp_path):
    bvals, bvecs = np.loadtxt("scan.bval"), np.loadtxt("scan.bvec")
    np.savetxt("b.txt", bvals, header="b-values", newline="\r\n", encoding="utf-8-sig")
    np.savetxt("g.csv", bvecs.T, delimiter=";", header="x;y;z", comments="")
    (tmp_path / "scan.bval").rename("SCAN.BVALS")
    for tables in (), (bvals, bvecs), ("b.txt", "g.csv"):
        assert_allclose(fit_tensors(read_dwi("scan.nii", *tables)).values, scan, atol=1e-9)
    with pytest.raises(ValueError, match=r"3×30 numbers, but the 31 volumes"):
        read_dwi("scan.nii", bvals, bvecs[:, 1:])
    (tmp_path / "scan.bvec").unlink()
    with pytest.raises(ValueError, match=r"no scan\.bvec"):
        read_dwi("scan.nii")


def test_a_weighted_volume_needs_a_direction(scan):
    vectors = np.loadtxt("scan.bvec")
    vectors[:, 0], vectors[1, 7] = np.nan, np.nan
    np.savetxt("scan.bvec", vectors)
    with pytest.raises(ValueError, match=r"scan\.nii .* Volume 7 has b = 1000 but no direction"):
        read_dwi("scan.nii")


def test_mrtrix_table_beside_the_scan(scan, tmp_path):
    bvals, directions = scheme()
    np.savetxt("scan.b", np.column_stack([directions, bvals]))
    (tmp_path / "scan.bvec").unlink()
    assert_allclose(fit_tensors(read_dwi("scan.nii")).values, scan, atol=1e-9)


@pytest.mark.parametrize("key", ["gradient", "B-matrix"])
def test_nrrd_scan_with_shells_and_repeats(rng, key):
    tensors, (bvals, directions) = fibres(rng, (2, 3, 4)), scheme(12, unweighted=3)
    bvals[::2] /= 4
    frame, header = nrrd_header("left-posterior-superior", "list", 2)
    header |= {"modality": "DWMRI", "DWMRI_b-value": "1000", "DWMRI_NEX_0000": "3"}
    for k in 0, *range(3, 15):
        g = 2 * np.sqrt(bvals[k] / 1000) * directions[k] @ frame
        entry = g if key == "gradient" else components(np.outer(g, g), ORDERS["fsl"])
        header[f"DWMRI_{key}_{k:04d}"] = " ".join(map(str, entry))
    nrrd.write("scan.nrrd", np.moveaxis(signal_of(tensors, bvals, directions), 3, 2), header)
    assert_allclose(fit_tensors(read_dwi("scan.nrrd")).values, tensors, atol=1e-14)


def test_mif_scan(tmp_path):
    header = "mrtrix image\ndim: 1,1,1,2\nvox: 1,1,1,1\nlayout: -0,+1,+2,+3\ndatatype: UInt8\n"
    header += "dw_scheme: 0.6,0.8,0,1000\ndw_scheme: 0,0,0.5,1000\nfile: . 256\nEND\n"
    (tmp_path / "scan.mif").write_text(header.ljust(258))
    dwi = read_dwi("scan.mif")
    assert_allclose(dwi.bvals, [1000, 250])
    assert_allclose(dwi.directions, [[0.6, 0.8, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    "pair", [("prisma_axis.nii.gz", "prisma_axis.nrrd"), ("WIP_dti_ax_601.nii.gz", "WIP_dti_ax_601.nhdr")]
)
def test_real_scans_in_two_formats(shared_data, pair):
    a, b = (read_dwi(shared_data / "dwi" / name) for name in pair)
    assert_allclose(a.affine, b.affine, atol=1e-4)
    assert_allclose(a.b_matrices, b.b_matrices, atol=0.1)
    assert_allclose(a.signal[:, :, 20] / a.signal.max(), b.signal[:, :, 20] / b.signal.max(), atol=1e-6)


def dti(command):
    app = typer.Typer()
    app.command()(dti_fitting.fit)
    app.command()(dti_fitting.convert)
    return json.loads(CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False).stdout)


def test_fit_and_convert_commands(scan, tmp_path):
    results = dti("fit scan.nii t.nii --to fsl --robust --s0 s0.nii --residuals r.nrrd --flagged f.nii --plot t.png")
    assert (results["voxels"], results["flagged"], results["spoilt_slices"]) == (48, 0, {})
    assert (tmp_path / "t.png").stat().st_size > 5000
    assert_allclose(nib.load("s0.nii").get_fdata(), 500)
    assert_allclose(nrrd.read("r.nrrd")[0], np.zeros((31, 4, 4, 3)), atol=1e-4)
    save(np.indices((4, 4, 3))[0] > 0, oblique(1)[0], "mask.nii")
    assert dti("convert t.nii same.nii --convention fsl --mask mask.nii") == {
        "voxels": 36,
        "invalid": 0,
        "output": "same.nii",
        "convention": "fsl",
        "saved": ["same.nii"],
    }
    dti("convert t.nii t.nrrd --convention fsl")
    dti("convert t.nrrd m.nii --to mrtrix")
    assert_allclose(nib.load("m.nii").get_fdata(), components(scan, ORDERS["mrtrix"]), atol=1e-9)


def test_commands_keep_their_inputs(scan, tmp_path):
    (tmp_path / "scan.nhdr").write_text("NRRD0005\ndata file: scan.nii\n")
    for command in "fit scan.nii scan.nii", "fit scan.nii a.nii --s0 a.nii", "fit scan.nhdr scan.nii":
        with pytest.raises(ValueError, match="would overwrite"):
            dti(command)


@pytest.mark.parametrize("shape", [(90, 80, 75), (40, 50, 45, 6)])
def test_images_too_large_for_the_cache_keep_their_order(tmp_path, shape):
    values = np.arange(np.prod(shape)).reshape(shape) / 2
    write_image(Field(values), tmp_path / "large.nii")
    assert np.array_equal(nib.load(tmp_path / "large.nii").get_fdata(), values)
    assert np.array_equal(read_image(tmp_path / "large.nii").values, values)
