import numpy as np
import pytest

from geodesica.imaging import Field, interpolate
from geodesica.io import read_image, read_transform, write_image
from geodesica.manifolds import SE3
from geodesica.plot import series_figure
from geodesica.registration import Registration, register_series

GROUP, SHAPE = SE3(), (36, 36, 30)
AFFINE = np.array([[3.0, 0, 0, -52.5], [0, 3, 0, -52.5], [0, 0, 3, -43.5], [0, 0, 0, 1]])
LESION, GAINS, RADII = np.array([16.0, 6, 3]), np.array([1.5, 1, 2.2, 1.2]), [0, 5, 9, 13]
TISSUE = np.random.default_rng(0).uniform(-20, 20, (400, 3)) * [0.6, 1, 0.8] - [18, 0, 0]


def visit(rng, gain=1.0, radius=0, subject=0):
    """A scan with motion, a bias of about 20% and noise, and its pose in the anatomy."""
    pose = GROUP.group_exp(rng.normal(0, [0.06] * 3 + [2] * 3))
    places = GROUP.act(pose, Field(np.zeros(SHAPE), AFFINE).to_world(np.indices(SHAPE).T).swapaxes(0, 2))
    own = np.random.default_rng(subject)
    texture = np.cos(np.float32(places @ own.normal(size=(3, 30)) / 6 + own.uniform(0, 7, 30))).sum(axis=-1) / 4
    values = (1 + 0.5 * np.tanh(texture)) * (10 * (1 - np.linalg.norm(places / [46, 42, 36], axis=-1))).clip(0, 1)
    values *= 1 + 0.4 * ((radius - np.linalg.norm(places - LESION, axis=-1)) / 3).clip(0, 1)
    values *= 1 + 0.2 * np.sin(places @ rng.normal(size=3) / 60)
    return Field(gain * abs(values + rng.normal(0, 0.01, SHAPE)), AFFINE), pose


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(1)
    scans, poses = zip(*(visit(rng, gain, radius) for gain, radius in zip(GAINS, RADII, strict=True)), strict=True)
    return scans, np.array(poses), register_series(scans)


def at(images, poses, points):
    return np.array([interpolate(image, GROUP.act(GROUP.inverse(poses[0]), points)) for image in images])


def test_poses_are_right_within_their_stated_error(study):
    _, poses, result = study
    for truth, pose, covariance in list(zip(poses, result.poses, result.covariances, strict=True))[1:]:
        gaps = GROUP.act(pose, TISSUE) - GROUP.act(GROUP.inverse(poses[0]) @ truth, TISSUE)
        stated = Registration(pose, covariance).target_error(TISSUE).mean()
        assert np.linalg.norm(gaps, axis=1).mean() < min(0.3, 2 * stated)
        assert stated < 0.4


def test_tissue_is_made_equal_and_a_growing_lesion_survives(study):
    _, poses, result = study
    tissue, lesion = at(result.images, poses, TISSUE), at(result.images, poses, LESION)
    assert np.mean(tissue.std(axis=0, ddof=1) / tissue.mean(axis=0)) < 0.02
    assert result.gains == pytest.approx(GAINS / GAINS.prod() ** 0.25, rel=0.03)
    assert lesion[-1] / lesion[0] == pytest.approx(1.4, abs=0.04)


def test_change_is_the_least_squares_line(study):
    result, times = study[2], [0, 1, 5, 6.5]
    values = [image.values[23, 20, 15] for image in result.images]
    assert result.change(times).values[23, 20, 15] == pytest.approx(6.5 * np.polyfit(times, values, 1)[0])
    with pytest.raises(ValueError, match="one for each scan"):
        result.change([1, 2])


def test_the_grid_favours_no_scan_and_no_voxel_order(study):
    scans, _, result = study
    turned = Field(
        scans[1].values[::-1].swapaxes(1, 2), AFFINE @ [[-1, 0, 0, 35], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    )
    far = Field(scans[0].values, GROUP.group_exp([0, 0, 0, 900, 0, 0]) @ AFFINE)
    other = register_series([scans[3], scans[2], turned, far])
    np.testing.assert_allclose(result.poses[3] @ other.images[0].affine, result.images[0].affine, atol=0.2)
    first, second = result.images[1], other.images[2]
    assert abs(first.values - second.values)[first.mask & second.mask].mean() < 0.01


def test_failed_and_foreign_scans_are_named_and_left_out(study, rng):
    scans, _, whole = study
    with pytest.warns(UserWarning, match="Scan [02] is left out") as caught:
        result = register_series([visit(rng, subject=1)[0], scans[0], Field(np.zeros(SHAPE)), scans[3]])
    assert len(caught) == 2
    assert "another subject" in result.left_out[0]
    assert "constant" in result.left_out[2]
    assert result.pairs.tolist() == [result.kept] == [[1, 3]]
    assert np.isnan(result.poses[0]).all()
    assert not result.images[0].mask.any()
    np.testing.assert_allclose(result.poses[3], whole.poses[3], atol=0.2)


@pytest.mark.parametrize(("shift", "correct"), [(0, False), (-0.5, True)])
def test_intensities_stay_on_request_and_without_a_true_zero(study, shift, correct):
    scan = study[0][0]
    result = register_series([Field(k * (scan.values + shift), AFFINE) for k in (1, 2)], correct=correct)
    np.testing.assert_allclose(result.images[1].values, 2 * (scan.values + shift), atol=0.05)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([Field(np.ones(SHAPE))], "at least 2 scans"),
        (np.ones((3, *SHAPE)), "list of Fields"),
        ([Field(np.ones(SHAPE)), np.ones(SHAPE)], r"images\[1\] must be a Field"),
        ([Field(np.ones((*SHAPE, 2)))] * 2, r"images\[0\] must hold one number"),
        ([Field(np.ones(SHAPE))] * 2, "No two scans"),
    ],
)
def test_bad_input(images, message):
    with pytest.raises(ValueError, match=message):
        register_series(images)


def test_the_line_of_the_picture_crosses_the_lesion(study):
    scans, _, result = study
    before, _, after = (axes.images[0].get_array() for axes in series_figure(scans, result).axes[:3])
    assert (after[-1] - after[0]).max() > 0.3
    assert np.ma.median(after.std(axis=0)) < 0.1 * np.ma.median(before.std(axis=0))


def test_command(study, run):
    scans, _, result = study
    write_image(Field(np.stack([scans[0].values, np.zeros(SHAPE), scans[3].values], axis=-1), AFFINE), "all.nii")
    found = run("register", "series", "all.nii", "-o", "out.nii", "--poses", "p.tfm", "--change", "c.nii", "--json")
    assert [entry["scan"] for entry in found["left_out"]] == ["volume 1 of all.nii"]
    np.testing.assert_allclose(read_transform("p.tfm"), result.poses[[0, 3]], atol=0.2)
    aligned, change = read_image("out.nii").values, read_image("c.nii").values
    np.testing.assert_allclose(change[8:-8, 8:-8, 8:-8], np.diff(aligned)[8:-8, 8:-8, 8:-8, 0], atol=1e-5)
    assert "would overwrite" in run("register", "series", "all.nii", "-o", "all.nii", status=1)
