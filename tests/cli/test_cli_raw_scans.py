from pathlib import Path

import nibabel
import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose
from phantoms import dice
from scans import FIBRE, head, scheme, signal_of

from geodesica.io import read_image, read_tensors

LAS = np.diag([-2.0, 2, 2, 1])


def save(signal, bvals, directions):
    nibabel.save(nibabel.Nifti1Image(signal.astype(np.float32), LAS), "scan.nii")
    np.savetxt("scan.bval", bvals[None])
    np.savetxt("scan.bvec", (directions * [-1, 1, 1]).T)


def test_a_flipped_table_is_refused_fixed_or_kept(run, rng):
    dwi, brain, tensors = head(rng, affine=LAS)
    save(dwi.signal, dwi.bvals, dwi.directions * [1, -1, 1])
    assert "--fix-gradients" in run("dti", "fit", "scan.nii", "t.nii", status=1)
    assert not Path("t.nii").exists()
    kept = run("dti", "fit", "scan.nii", "t.nii", "--keep-gradients", "--json")
    assert "(x, -y, z)" in kept["gradients"]
    assert not kept["fixed"]
    assert run("dti", "fit", "scan.nii", "t.nii", "--fix-gradients", "--save-mask", "m.nii", "--json")["fixed"]
    assert np.median(abs(read_tensors("t.nii").values - tensors)[brain]) < 5e-5
    assert dice(read_image("m.nii").values > 0, brain) > 0.95


@pytest.fixture
def two_shells(run):
    table = [np.concatenate(part) for part in zip(scheme(8, 1, 1005), scheme(8, 1, 3000), strict=True)]
    save(np.tile(signal_of(FIBRE, *table), (3, 3, 2, 1)), *table)


@pytest.mark.parametrize(
    ("options", "report"),
    [
        ([], "10 of 18 volumes (0-9), with b up to 1005"),
        (["--max-b", 3000], "all 18 volumes"),
        (["--volumes", "0, 10-17"], "9 of 18 volumes (0,10-17)"),
        (["--volumes", "1-17", "--max-b", 1000], "9 of 18 volumes (1-9)"),
    ],
)
def test_the_report_names_the_volumes(run, two_shells, options, report):
    assert report in run("dti", "fit", "scan.nii", "t.nii", *options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--volumes", "0-18"], "within 0-17"),
        (["--volumes", "first"], "not 'first'"),
        (["--volumes", "0-3"], "six independent"),
        (["--max-b", 500], "no weighted volume"),
        (["--fix-gradients", "--keep-gradients"], "not both"),
    ],
)
def test_bad_options(run, two_shells, options, message):
    assert message in run("dti", "fit", "scan.nii", "t.nii", *options, status=1)


def test_direction_and_diffusivities_are_saved(run, two_shells):
    run("dti", "fit", "scan.nii", "t.nii")
    run("dti", "maps", "t.nii", "--ad", "ad.nii", "--rd", "rd.nii", "--v1", "v1.nii", "--plot", "maps.png")
    for name, expected in ("ad", 1.7e-3), ("rd", 0.3e-3), ("v1", [1, 0, 0]):
        assert_allclose(nibabel.load(f"{name}.nii").get_fdata()[1, 1, 1], expected, atol=1e-6)
    assert imread("maps.png").std() > 0.05
