import numpy as np
import pytest
from optional import optional

from geodesica.imaging import Field
from geodesica.io import read_image, write_image
from geodesica.manifolds import SE3
from geodesica.plot import overlay_figure

sitk = optional("SimpleITK")
get_fnames = optional("dipy.data").get_fnames

TRUTH = SE3().group_exp([0.1, -0.2, 0.15, 12, -20, 9])


@pytest.fixture(scope="module")
def source():
    return read_image(get_fnames(name="aniso_vox"))


@pytest.fixture
def command(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(source, "source.nii")
    write_image(Field(np.sqrt(source.values), TRUTH @ source.affine), "target.nii")
    return "register", "images", "source.nii", "target.nii"


def test_outputs_agree_with_simpleitk(run, command, source, tmp_path):
    outputs = "--output", "out.tfm", "--inverse", "back.tfm", "--resampled", "moved.nii", "--plot", "overlay.png"
    results = run(*command, "--json", *outputs)
    np.testing.assert_allclose(results["transform"], TRUTH, atol=0.4)  # a tenth of a voxel
    moving, fixed = (sitk.ReadImage(name, sitk.sitkFloat64) for name in command[2:])
    theirs = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, sitk.ReadTransform("back.tfm"))).T
    ours = read_image("moved.nii").values
    np.testing.assert_allclose(ours, theirs, atol=0.5)
    assert np.corrcoef(ours.ravel(), source.values.ravel())[0, 1] > 0.999
    assert (tmp_path / "overlay.png").stat().st_size > 10_000

    write_image(Field(source.values > 50, source.affine), "mask.nii")
    again = run(
        *command, "--init", "out.tfm", "--no-search", "--criterion", "cr", "--source-mask", "mask.nii", "--json"
    )
    np.testing.assert_allclose(again["transform"], TRUTH, atol=0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--resampled", "source.nii"], "would overwrite"), (["--centres", "--init", "a.tfm"], "Leave one out")],
)
def test_refusals(run, command, options, message):
    assert message in run(*command, *options, status=1)


def test_overlay_is_grey_only_after_registration(source):
    figure = overlay_figure(source, Field(source.values, TRUTH @ source.affine), TRUTH)
    colors = [axes.collections[0].get_array() for axes in figure.axes]
    tints = [abs(color[..., 0] - color[..., 1])[1:-1, 1:-1].max() for color in colors]
    assert min(tints[:3]) > 0.3
    assert max(tints[3:]) < 1e-6
