import numpy as np
import pytest
from lumps import any_pose, lump, noisy, sampled
from numpy.testing import assert_allclose
from scipy.special import expit

from geodesica.imaging import Field
from geodesica.io import read_image, read_transform, write_image
from geodesica.manifolds import SE3, to_rotvec
from geodesica.plot import extremal_figure, features_figure
from geodesica.registration import NoMatchError, extremal_points, register_features, register_images
from geodesica.registration.windows import window_sums

RADII = np.array([18.0, 13, 9])
SHEARED = np.array([[0.9, 0.1, 0.3], [0, -1, 0.8], [0, 0, 2.5]])
POSE = SE3().group_exp([1.9, -0.8, 1.1, 0.4, -0.7, 0.2])
LUMP = lump(np.random.default_rng(0))


def quadric(positions):
    """A Gaussian blur only adds a constant to it: −scale²·Σ1/r². So its iso-surfaces stay ellipsoids."""
    return -((positions.T / RADII) ** 2).sum(axis=1)


def places(points):
    return points.frames[:, :3, 3]


def partners(first, second):
    return np.linalg.norm(first[:, None] - second, axis=-1).argmin(axis=1)


def typical_gap(first, second):
    return np.median(np.linalg.norm(second[partners(first, second)] - first, axis=1))


@pytest.fixture(scope="module")
def image():
    return sampled(LUMP, (48,) * 3)


@pytest.mark.parametrize(("shape", "steps"), [((52, 52, 52), None), ((72, 68, 24), SHEARED)], ids=["cubic", "sheared"])
def test_an_ellipsoid_has_its_six_vertices(shape, steps):
    points = extremal_points(sampled(quadric, shape, steps, POSE), level=-1)
    frames = SE3().inverse(POSE) @ points.frames
    steps = np.eye(3) if steps is None else steps
    added = points.scale**2 * np.eye(3) - steps @ steps.T / 12  # a voxel is taken to have blurred by its own width
    radii = RADII * np.sqrt(1 - np.diag(POSE[:3, :3].T @ added @ POSE[:3, :3]) @ RADII**-2)
    assert len(points) == 6
    for frame, curvatures in zip(frames, points.curvatures, strict=True):
        axis = abs(frame[:3, 3]).argmax()
        outward, others = np.sign(frame[axis, 3]) * np.eye(3)[axis], np.delete(range(3), axis)[::-1]
        assert_allclose(frame[:3, 3], radii[axis] * outward, atol=0.05)
        assert_allclose(frame[:3, 2], outward, atol=3e-3)
        assert_allclose(abs(frame[others, [0, 1]]), 1, atol=1e-4)
        assert_allclose(curvatures, radii[axis] / radii[others] ** 2, rtol=2e-3)
    # Its one crest is the ellipse across the shortest axis, and the mesh lies on it.
    crests = SE3().act(SE3().inverse(POSE), points.crests.reshape(-1, 3))
    assert abs(crests[:, 2]).max() < 0.1
    length = np.linalg.norm(points.crests[:, 0] - points.crests[:, 1], axis=1).sum()
    assert_allclose(length, np.pi * (3 * radii[:2].sum() - np.sqrt(np.prod(radii[:2] @ [[3, 1], [1, 3]]))), rtol=0.02)
    assert_allclose(np.linalg.norm(SE3().act(SE3().inverse(POSE), points.vertices) / radii, axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("axes", [3, 2, 1], ids=["sphere", "cylinder", "planes"])
def test_shapes_of_constant_curvature_have_none(axes):
    shape = sampled(lambda p: expit((10 - np.linalg.norm(p[:axes], axis=0)) / 1.5), (36,) * 3, pose=POSE)
    points = extremal_points(shape)
    assert len(points) == 0
    assert len(points.faces)
    assert abs(points.level - 0.5) < 0.1
    with pytest.raises(NoMatchError, match="Too few frames: source has 0"):
        register_features(shape, shape)


def test_storage_pose_units_and_gain_change_nothing(image):
    points, order = extremal_points(image), np.array([[0, 0, -1, 47], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ POSE @ image.affine @ order
    other = extremal_points(Field(1e4 * image.values[::-1].transpose(1, 2, 0) - 300, affine))
    expected = POSE @ points.frames[:20]
    rows = partners(expected[:, :3, 3], 1e3 * places(other))
    assert_allclose((other.level + 300) / 1e4, points.level, atol=1e-3)
    assert_allclose(1e3 * places(other)[rows], expected[:, :3, 3], atol=0.01)
    assert_allclose(abs(other.frames[rows, :3, :3].mT @ expected[:, :3, :3]), [np.eye(3)] * 20, atol=0.01)
    assert_allclose(other.curvatures[rows] / 1e3, points.curvatures[:20], atol=2e-3)


def test_points_follow_a_shape_onto_another_grid(image):
    points = extremal_points(image, 0.5, 2)
    other = extremal_points(sampled(LUMP, (64, 60, 22), SHEARED, POSE), 0.5, 2)
    expected = SE3().act(POSE, places(points)[:20])
    assert typical_gap(expected, places(other)) < 0.25  # a tenth of a slice


def test_covariances_have_the_shape_of_what_noise_does(image):
    generator, points = np.random.default_rng(1), extremal_points(image, 0.5)
    frames, squares = points.frames[:20], []
    for _ in range(8):
        other = extremal_points(noisy(image, 0.005, generator), 0.5)
        gaps = SE3().inverse(frames) @ other.frames[partners(frames[:, :3, 3], places(other))]
        gaps[gaps[:, 0, 0] < 0, :3, :2] *= -1
        errors = np.hstack([to_rotvec(gaps[:, :3, :3]), gaps[:, :3, 3]])
        squares.append(errors**2 / points.covariances[:20].diagonal(axis1=1, axis2=2))
    assert np.ptp(np.log(np.median(squares, axis=(0, 1)))) < np.log(2)


def test_masked_voxels_and_padding_make_no_difference(image):
    points, values = extremal_points(image), image.values.copy()
    padded = np.pad(values, [(8, 8), (8, 8), (0, 0)], constant_values=-2)
    assert abs(extremal_points(Field(padded)).level - points.level) < 0.05
    values[:22] = np.nan
    half = extremal_points(Field(values, image.affine), points.level)
    assert len(half) > 5
    assert image.to_voxel(half.vertices)[:, 0].min() > 23
    assert typical_gap(places(half), places(points)) < 0.01


def test_any_pose_is_found_within_its_covariance():
    generator, pvalues = np.random.default_rng(2), []
    for _ in range(10):
        shape, truth = lump(generator), any_pose(generator)
        source, target = (noisy(sampled(shape, (44,) * 3, pose=pose), 0.02, generator) for pose in (None, truth))
        result = register_features(source, Field(3 * target.values + 7, target.affine))
        first, second = result.source_points.frames[result.pairs[:, 0]], result.target_points.frames[result.pairs[:, 1]]
        assert np.median(np.linalg.norm((truth @ first - second)[:, :3, 3], axis=1)) < 0.5
        assert abs(((result.transform - truth) @ first)[:, :3, 3]).max() < 0.1
        assert result.object_error < result.corner_error
        assert result.alternative is None
        assert result.noise[5, 5] < result.noise[3:5, 3:5].trace() / 4  # frames slide along the surface
        pvalues.append(result.pvalue(truth))
    assert np.sum(np.less(pvalues, 0.05)) <= 2
    assert min(pvalues) < 0.5


def test_a_symmetric_object_has_a_second_pose():
    twin = sampled(lambda p: np.maximum(LUMP(p), LUMP(p * [[-1], [-1], [1]])), (48,) * 3)
    result = register_features(twin, twin)
    assert_allclose(abs(result.transform[0, 0] - result.alternative[0, 0]), 2, atol=0.01)


def test_a_mirror_image_is_refused_unless_the_object_is_symmetric():
    def head(skew):
        def function(positions):
            x, y, z = positions
            folded = np.array([x + skew * y * z, y, z])
            return np.maximum(half(folded), half(folded * [[-1], [1], [1]]))

        return sampled(function, (56,) * 3, np.eye(3) * 0.8, POSE)

    half = lump(np.random.default_rng(4), 10)
    even, skewed = head(0), head(0.012)
    assert register_features(even, Field(even.values[::-1], even.affine)).object_error < 0.01
    assert register_features(skewed, skewed).object_error < 0.01
    with pytest.raises(NoMatchError, match="mirror image"):
        register_features(skewed, Field(skewed.values[::-1], skewed.affine))


def test_points_without_a_share_add_no_degrees_of_freedom():
    generator = np.random.default_rng(5)
    points, scores = generator.normal(size=(1000, 3)), generator.normal(size=(1000, 6))
    shares = (np.arange(1000) < 20).astype(float)
    dof = window_sums(points, scores * shares[:, None], shares)[1]
    assert_allclose(dof, window_sums(points[:20], scores[:20])[1], rtol=0.1)
    assert dof < window_sums(points, scores)[1] / 2


def test_refusals(image):
    for other in (sampled(lump(np.random.default_rng(3)), (48,) * 3), Field(image.values[::-1])):
        with pytest.raises(NoMatchError, match="Nothing matches"):
            register_features(image, other)
    for arguments, message in [
        ((image.values,), "must be a Field"),
        ((Field(np.ones((9, 9, 9, 2))),), "one number a voxel"),
        ((Field(np.ones((9, 9, 9))),), "constant"),
        ((Field(image.values[:1]),), "several slices"),
        ((image, 2), "level is 2"),
        ((image, [0.3, 0.6]), "Give one level"),
        ((image, None, [1, 1, 2]), "Give one length"),
        ((image, None, 1e-3), "scale is 0.001"),
    ]:
        with pytest.raises(ValueError, match=message):
            extremal_points(*arguments)


def test_the_picture_hides_the_far_side():
    points = extremal_points(sampled(quadric, (52, 44, 36)), level=-1)
    front = extremal_figure(points).axes[0]
    assert 0 < len(front.collections[1].get_offsets()) < 6
    assert np.isclose(np.isfinite(front.images[0].get_array().data).mean(), np.pi * 18 * 9 / 39.2**2, rtol=0.1)


def test_the_picture_of_a_part_shows_the_whole_target(image):
    result = register_features(image.compute(np.s_[:30, :, :]), image, 0.5)
    front, vertices = features_figure(result).axes[3], result.target_points.vertices
    assert all(front.viewLim.contains(-x, z) for x, _, z in vertices[::20])


def test_command(image, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(image, "a.nii")
    write_image(Field(2 * image.values, POSE @ image.affine), "b.nii")
    command = "register", "features", "a.nii", "b.nii", "--intensity", "0.5", "--intensity", "1"
    assert "Typical corner accuracy" in run(*command, "-o", "a.tfm", "--plot", "a.png")
    assert_allclose(read_transform("a.tfm"), POSE, atol=1e-3)
    assert (tmp_path / "a.png").stat().st_size


def test_two_tilted_scans_of_a_skull(shared_data):
    source, target = (read_image(shared_data / "images" / "ct_skull" / f"tilt_{name}.nii.gz") for name in "ab")
    result = register_features(source, Field(target.values, POSE @ target.affine))
    points = result.source_points.frames
    by_intensities = POSE @ register_images(source, target).transform
    assert np.linalg.norm(((result.transform - by_intensities) @ points)[:, :3, 3], axis=1).max() < 0.5
    assert result.n_matched > 2000
    assert result.object_error < 0.15
    assert result.alternative is None
