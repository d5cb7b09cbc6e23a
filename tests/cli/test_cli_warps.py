from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from tensor_fields import affine
from warped import AFFINE, Bend, error, head, numbers

from geodesica.imaging import Field, fractional_anisotropy, resample
from geodesica.io import read_deformation, read_image, read_tensors, write_image, write_tensors

BEND = Bend(0, 2)
SOURCE, TARGET = head(noise=0.01), head(BEND, noise=0.01, seed=1)


@pytest.fixture(autouse=True)
def _files(run):
    write_tensors(SOURCE, "a.nii")
    write_tensors(TARGET, "b.nrrd")


def write_scan(field, name):
    directions = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.6, 0.8, 0], [0.8, 0, 0.6], [0, 0.6, 0.8]])
    decay = np.exp(-1000 * np.einsum("...ij,ni,nj->...n", field.values, directions, directions))
    write_image(Field(100 * numbers(field).values[..., None] * decay, AFFINE), f"{name}.nii")
    np.savetxt(f"{name}.bvec", (directions * [-1, 1, 1]).T)
    np.savetxt(f"{name}.bval", [[0] + 6 * [1000]])


def test_a_warp_is_saved_and_carries_labels_there_and_back(run):
    outputs = "--warp", "w.nii.gz", "--inverse-warp", "i.nii", "--resampled", "m.nii", "--jacobian", "j.nii"
    results = run("register", "deformable", "a.nii", "b.nrrd", *outputs, "--plot", "a.png", "--json")
    warp = read_deformation("w.nii.gz")
    assert error(warp, BEND, TARGET) < 0.5
    assert_allclose(read_tensors("m.nii").values, resample(SOURCE, TARGET, warp).values, atol=1e-6)
    assert_allclose(read_image("j.nii").values[TARGET.mask].min(), results["jacobian"]["min"], rtol=1e-5)
    assert imread("a.png").std() > 0.05

    write_image(Field(7 * SOURCE.mask, AFFINE), "labels.nii")
    assert run("dti", "resample", "labels.nii", "there.nii", "--warp", "w.nii.gz", "--json")["kind"] == "labels"
    assert (read_image("there.nii").values == 7 * TARGET.mask).mean() > 0.98
    run("dti", "resample", "there.nii", "back.nii", "--warp", "w.nii.gz", "--backward", "--like", "a.nii")
    run("dti", "resample", "there.nii", "same.nii", "--warp", "i.nii", "--plot", "b.png")
    assert_array_equal(read_image("back.nii").values, read_image("same.nii").values)
    assert (read_image("back.nii").values == 7 * SOURCE.mask).mean() > 0.99


def test_against_a_map_a_scan_gives_its_b0_and_tensors_their_fa(run):
    write_scan(SOURCE, "scan")
    write_image(numbers(TARGET), "t2.nii")
    write_image(Field(fractional_anisotropy(TARGET), AFFINE), "fa.nii")
    for pair in ("scan.nii", "t2.nii"), ("a.nii", "fa.nii"):
        assert run("register", "deformable", *pair, "--warp", "w.nii", "--json")["metric"] == "euclidean"
        assert error(read_deformation("w.nii"), BEND, TARGET) < 1


def test_a_scan_is_registered_rigidly_by_its_b0(run):
    pose = affine([1, 1, 1], turn=(0.1, 0, -0.1))
    write_scan(SOURCE, "scan")
    write_image(Field(numbers(SOURCE).values, pose @ AFFINE), "t2.nii")
    assert_allclose(
        run("register", "images", "scan.nii", "t2.nii", "--no-search", "--json")["transform"], pose, atol=0.2
    )


def test_a_template_of_subjects_in_folders(run):
    for name, field in ("one", SOURCE), ("two", TARGET):
        Path(name).mkdir()
        write_tensors(field, f"{name}/dt.nii")
    outputs = "-o", "t.nii", "--aligned", "out", "--warps", "out"
    results = run("dti", "template", "one", "two", *outputs, "--json", "--plot", "a.png")
    assert list(results["likeness"]) == ["one_dt", "two_dt"]
    one, two = (read_tensors(f"out/{name}_dt.nii.gz") for name in ("one", "two"))
    before, after = (np.median(abs(a.values - b.values)[a.mask & b.mask]) for a, b in [(SOURCE, TARGET), (one, two)])
    assert after < before / 3
    again = resample(SOURCE, read_tensors("t.nii"), read_deformation("out/one_dt_warp.nii.gz"))
    assert_allclose(again.values, one.values, atol=1e-6)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dti template a.nii b.nrrd other.nii -o t.nii --aligned out", "other.nii cannot be aligned"),
        ("dti template a.nii map.nii -o t.nii", "map.nii is a map of numbers"),
        ("dti template a.nii a.nii -o t.nii", "Give each subject once"),
        ("dti template a.nii -o t.nii --warps out", "at least two"),
        ("dti template a.nii b.nrrd -o t.nii --warps no/out", "no/out"),
        ("dti template a.nii b.nrrd -o a.nii", "overwrite"),
        ("register deformable other.nii b.nrrd --warp w.nii", "cannot be aligned"),
        ("register deformable map.nii a.nii --metric log-euclidean", "only the Euclidean"),
        ("dti resample map.nii o.nii --warp a.nii", "no vectors as ITK"),
        ("dti resample map.nii o.nii --warp a.nii --backward", "--like"),
        ("dti resample a.nii o.nii --like b.nrrd --as-labels", "Labels are one number"),
    ],
)
def test_a_refusal_leaves_nothing(run, command, message):
    write_tensors(head(anatomy=2), "other.nii")
    write_image(numbers(SOURCE), "map.nii")
    before = set(Path().iterdir())
    assert message in run(*command.split(), status=1).replace("\\", "/")
    assert set(Path().iterdir()) == before
