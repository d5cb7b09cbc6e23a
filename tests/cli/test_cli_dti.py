from pathlib import Path

import nibabel
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs, optional
from phantoms import add_noise, cylinders

from geodesica import imaging
from geodesica.imaging import Field
from geodesica.io import read_image, read_tensors, write_image, write_tensors, write_transform
from geodesica.io.tensor_table import read_tensor_table
from geodesica.manifolds import SPD
from geodesica.metrics import Euclidean

AFFINE = np.array([[-2.0, 0, 0, 8], [0, 2, 0, -10], [0, 0, 3, -3], [0, 0, 0, 1]])
BAR = np.pad(np.ones((3, 10, 2), bool), ((3, 3), (0, 0), (1, 1)))
CLEAN = np.where(BAR[..., None, None], cylinders([0, 1, 0]), 0.7e-3 * np.eye(3))


@pytest.fixture
def field(run, rng):
    write_tensors(Field(add_noise(CLEAN, 0.1, rng), AFFINE), "t.nrrd")
    return read_tensors("t.nrrd")


def test_maps(run, field):
    results = run("dti", "maps", "t.nrrd", "--fa", "fa.nii", "--color-fa", "c.nii.gz", "--plot", "a.png", "--json")
    assert results["saved"] == ["fa.nii", "c.nii.gz", "a.png"]
    assert_allclose(nibabel.load("fa.nii").get_fdata(), imaging.fractional_anisotropy(field), rtol=1e-6)
    assert_allclose(nibabel.load("c.nii.gz").affine, AFFINE)
    assert_allclose(results["md"]["median"], 0.72e-3, rtol=0.03)
    assert imread("a.png").std() > 0.05


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], imaging.anisotropic_filter),
        (["--sigma", 1.5, "--metric", "euclid"], lambda f: imaging.gaussian_filter(f, 1.5, metric=Euclidean(SPD(3)))),
        (["--method", "Harmonic"], lambda f: imaging.harmonic_filter(f, 2)),
    ],
)
def test_filter(run, field, options, expected):
    assert run("dti", "filter", "t.nrrd", "o.nii", "--to", "fsl", "--json", *options)["output"] == "o.nii"
    assert_allclose(read_tensors("o.nii", "fsl").values, expected(field).values, atol=1e-9)
    assert "use --convention" in run("dti", "maps", "o.nii", status=1)


def test_resample(run, field):
    assert run("dti", "resample", "t.nrrd", "fine.nrrd", "--voxel-size", 1, "--json")["shape"] == [18, 20, 12]
    assert_allclose(read_tensors("fine.nrrd").to_world([-0.5] * 3), field.to_world([-0.5] * 3))
    Path("turn.txt").write_text("0 -1 0 0\n1 0 0 0\n0 0 1 0\n0 0 0 1\n")
    run("dti", "resample", "t.nrrd", "o.nrrd", "--like", "fine.nrrd", "--transform", "turn.txt")
    assert_allclose(imaging.interpolate(read_tensors("o.nrrd"), [4, 0, 1.5]), cylinders([1, 0, 0]), atol=3e-4)
    write_transform(np.loadtxt("turn.txt").T, "back.tfm")
    run("dti", "resample", "t.nrrd", "same.nrrd", "--like", "fine.nrrd", "--inverse", "back.tfm")
    assert_allclose(read_tensors("same.nrrd").values, read_tensors("o.nrrd").values, atol=1e-9)


def test_interpolated_tensors_can_be_extrapolated(run, field):
    Path("p.csv").write_text("\ufeffPoints\r\nname;Z;Y;X\r\n\r\nfar;3;8;-8\r\n", "utf-8")
    arguments = "--at", "8,-10,0", "--positions", "p.csv"
    results = run("dti", "interpolate", "t.nrrd", *arguments, "-o", "s.csv", "--json", "--plot", "a.png")
    ends = field.values[[0, 8], [0, 9], [1, 2]]
    assert_allclose(results["tensors"], ends, atol=1e-12)
    assert_allclose(read_tensor_table("s.csv")[1], ends, atol=1e-12)
    assert run("dti", "interpolate", "t.nrrd", "--at", "-1 0 0", "--at", "99,0,0", "--json")["tensors"][1] is None
    assert "…" not in run("dti", "interpolate", "t.nrrd", "--at", "-1.25,-1.25,1.25")  # wider than the screen

    assert run("dti", "extrapolate", "s.csv", "o.nrrd", "--like", "t.nrrd", "--json")["voxels"] == BAR.size
    assert_allclose(read_tensors("o.nrrd").values[[0, 8], [0, 9], [1, 2]], ends, atol=1e-9)


@needs("zarr")
def test_the_gaps_of_a_store_are_filled(run):
    write_tensors(Field(CLEAN, AFFINE, BAR), "gaps.zarr")
    run("dti", "extrapolate", "gaps.zarr", "o.nrrd")
    assert_allclose(read_tensors("o.nrrd").values[0, 0, 0], cylinders([0, 1, 0]), atol=1e-8)


def test_segment(run, field):
    results = run("dti", "segment", "t.nrrd", "a.nii", "--at", "0,0,0", "--radius", 2, "--json", "--plot", "a.png")
    assert (results["seed_voxels"], results["voxels"], round(results["volume"])) == (5, 60, 720)
    assert_array_equal(read_image("a.nii").values, BAR)
    assert "60 voxels" in run("dti", "segment", "t.nrrd", "b.nii", "--seed-mask", "a.nii", "--model", "distance")


def test_atlas_and_group_test(run, rng):
    for group, clean in ("a", CLEAN), ("b", np.where(BAR[..., None, None], 4 * CLEAN, CLEAN)):
        Path(group).mkdir()
        for k in range(5):
            write_tensors(Field(add_noise(clean, 0.05, rng), AFFINE), f"{group}/{k}.nrrd")
    results = run("dti", "atlas", "a", "-o", "mean.nrrd", "--variance", "v.nii", "--json", "--plot", "a.png")
    assert_allclose([results["mean_variance"], read_image("v.nii").values.mean()], 9 * 0.05**2 * 4 / 5, rtol=0.05)
    assert_allclose(read_tensors("mean.nrrd").values, CLEAN, atol=2e-4)
    results = run("dti", "group-test", "a", "b/*.nrrd", "--significant", "s.nii", "--json", "--plot", "b.png")
    assert (results["groupings"], results["min_pvalue"]) == (252, 2 / 252)
    assert np.sum(read_image("s.nii").values != BAR) <= 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("maps t.nrrd --fa t.nrrd", "overwrite"),
        ("maps t.nrrd --fa a.nii --md a.nii", "overwrite"),
        ("maps t.nrrd --fa a.nii --plot nowhere/a.png", "folder"),
        ("filter missing.nii a.nii", "No such file"),
        ("filter t.nrrd a.nii --sigma 1 --time 2", "--time does not apply"),
        ("filter t.nrrd a.nii --sigma nan", "sigma"),
        ("filter t.nrrd a.nii --metric flat", "Choose from"),
        ("resample t.nrrd a.nii", "--like"),
        ("resample t.nrrd a.nii --voxel-size 1e-200", "allowed"),
        ("resample t.nrrd a.nii --transform flirt.mat", "FLIRT"),
        ("resample t.nrrd a.nii --transform flirt.mat --inverse flirt.mat", "Leave one out"),
        ("maps t.nrrd --fa a.zarr", "Cannot save"),
        ("interpolate t.nrrd --at 1,2", "three numbers"),
        ("interpolate t.nrrd --at 99,99,99", "not voxel indices"),
        ("interpolate t.nrrd --positions bad.csv", "9 columns"),
        ("extrapolate bad.csv a.nii", "no grid"),
        ("extrapolate bad.csv a.nii --like t.nrrd", "line 2: the tensor is not positive"),
        ("segment t.nrrd a.nii", "--seed-mask"),
        ("segment t.nrrd a.nii --at 40,40,20", "span -8 to 8"),
        ("segment t.nrrd a.nii --seed-mask other.nii", "other.nii is on another grid"),
        ("atlas t.nrrd t.nrrd -o a.nii", "twice"),
        ("atlas . -o t.nrrd", "overwrite"),
        ("group-test t.nrrd none*", "No image"),
    ],
)
def test_errors_are_plain_and_leave_no_file(run, field, tmp_path, command, message):
    Path("bad.csv").write_text("0,0,0,1,0,0,1,0,1\n2,0,0,1,1,1,0,0,0\n")
    write_image(Field(BAR), "other.nii")
    np.savetxt("flirt.mat", np.eye(4))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run("dti", *command.split(), status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "command", ["maps t.nrrd --fa a.nii --md b.nii", "convert t.nrrd a.nii", "fit {} a.nii --s0 b.nii"]
)
def test_outputs_are_saved_all_or_none(run, field, tmp_path, monkeypatch, command):
    def fail(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("geodesica.plot.save_figure", fail)
    words = [
        optional("dipy.data").get_fnames(name="small_64D")[0] if word == "{}" else word for word in command.split()
    ]
    assert "No space" in run("dti", *words, "--plot", "a.png", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["t.nrrd"]
