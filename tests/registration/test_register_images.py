import numpy as np
import pytest
from optional import optional
from scipy import ndimage

from geodesica._kernels.imaging.blurring import blur
from geodesica.imaging import Field
from geodesica.io import read_image
from geodesica.manifolds import SE3
from geodesica.registration import register_images
from geodesica.registration.windows import window_sums

sitk = optional("SimpleITK")
get_fnames = optional("dipy.data").get_fnames

GROUP = SE3()
CRITERIA = ["mi", "cr", "bcr"]
CORNERS = 40.0 * (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5)


def offset(rng, degrees, length, centre=(0, 0, 0)):
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    move = GROUP.group_exp([*np.radians(degrees) * axis, 0, 0, 0])
    move[:3, 3] = centre - move[:3, :3] @ centre + length * direction
    return move


def error(found, truth, points=CORNERS):
    return np.linalg.norm(GROUP.act(found, points) - GROUP.act(truth, points), axis=1).mean()


def texture(positions, seed=0):
    rng = np.random.default_rng(seed)
    angles = positions @ rng.normal(size=(3, 30)) / 8 + rng.uniform(0, 7, 30)
    return np.cos(angles.astype(np.float32)).sum(axis=-1) / 15**0.5


def head(positions):
    return np.where(np.linalg.norm(positions / [42, 34, 28], axis=-1) < 1, 2 + np.tanh(texture(positions)), 0)


def scan(anatomy, pose=None, shape=(48, 48, 40), steps=None):
    """An image, centred on the origin, of an anatomy that `pose` has moved."""
    affine = np.eye(4)
    affine[:3, :3] = 2 * np.eye(3) if steps is None else steps
    affine[:3, 3] = affine[:3, :3] @ (1 - np.array(shape)) / 2
    inward = affine if pose is None else GROUP.inverse(pose) @ affine
    return Field(anatomy(np.moveaxis(np.indices(shape), 0, -1) @ inward[:3, :3].T + inward[:3, 3]), affine)


@pytest.fixture(scope="module")
def pair():
    """Two contrasts. The target's grid is oblique, mirrored and anisotropic."""
    rng = np.random.default_rng(1)
    truth = offset(rng, 20, 8)
    steps = offset(rng, 30, 0)[:3, :3] * [-1.8, 2.2, 3.5]
    return scan(head), scan(lambda x: np.sin(0.9 * head(x)), truth, (56, 46, 28), steps), truth


@pytest.fixture(scope="module")
def real_pair(shared_data):
    t1, t2 = (read_image(shared_data / "images" / name) for name in ("flash_t1.nii.gz", "epi_t2.nii.gz"))
    itk = sitk.ReadTransform(str(shared_data / "images" / "t1_to_t2_rigid.tfm"))
    flip, truth = np.array([-1.0, -1, 1]), np.eye(4)
    images = np.array([itk.TransformPoint(point) for point in (np.eye(4, 3) * flip).tolist()]) * flip
    truth[:3] = np.column_stack([(images[:3] - images[3]).T, images[3]])
    return t1, t2, truth


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("swap", [False, True])
def test_real_t1_and_t2_from_far_starts(real_pair, criterion, swap, rng):
    source, target, truth = (*real_pair[1::-1], GROUP.inverse(real_pair[2])) if swap else real_pair
    brain = source.to_world(np.argwhere(source.values > 0)[::100])
    start = truth @ offset(rng, 20, 50, brain.mean(axis=0))
    if swap:
        found = register_images(source, target, criterion, start).transform
    else:
        found = register_images(Field(source.values, start @ source.affine), target, criterion).transform @ start
    assert error(found, truth, brain) < 1.25


def test_the_top_of_a_head_ends_at_the_pose_of_the_whole(shared_data):
    pd, t1 = (read_image(shared_data / "images" / f"chris_{name}.nii.gz") for name in ("PD", "t1"))
    pd, t1 = (Field(image.values[::2, ::2], image.affine * [2, 2, 1, 1]) for image in (pd, t1))
    top = Field(pd.values[:, :, 42:], pd.affine + np.outer(42 * pd.affine[:, 2], [0, 0, 0, 1]))
    points = top.to_world(np.argwhere(top.values > top.values.mean())[::50])
    assert error(register_images(top, t1).transform, register_images(pd, t1).transform, points) < 1


def test_a_part_of_a_stretched_image_states_its_distance_from_the_whole_pose():
    stretched = scan(lambda x: head(x * [1.02, 0.98, 1]))
    part = stretched.compute(np.s_[30:, :, :])
    points = part.to_world(np.argwhere(part.values > 0)[::20])
    found = register_images(part, scan(head), search=False)
    assert error(found.transform, np.eye(4), points) == pytest.approx(found.target_error(points).mean(), rel=0.6)


def test_a_small_part_of_a_skull_is_found_from_afar(shared_data):
    whole = read_image(shared_data / "images" / "ct_skull" / "tilt_b.nii.gz").compute(np.s_[::2, ::2, :])
    part = whole.compute(np.s_[:, :, -14:-4])
    points = part.to_world(np.argwhere(part.values > -500))
    start = offset(np.random.default_rng(2), 15, 45, points.mean(axis=0))  # between the lattice's places
    assert error(register_images(part, whole, init=start).transform, np.eye(4), points) < 0.5


def test_a_flat_peak_is_not_refused(shared_data):
    t2, dwi = (read_image(shared_data / "images" / f"{name}.nii.gz") for name in ("T2w", "dwi"))
    assert 0.7 < register_images(t2, dwi).target_error(CORNERS).mean() < 3


def test_an_overturned_head_is_found(pair, rng):
    source, target, truth = pair
    found = register_images(source, target, init=truth @ offset(rng, 150, 10))
    assert error(found.transform, truth) < 0.3
    assert found.alternative is None


def test_a_symmetric_object_gets_the_pose_near_the_start_and_names_the_other(rng):
    def symmetric(positions):
        return head(positions) + head(positions * [-1, -1, 1])

    truth = offset(rng, 15, 5)
    found = register_images(*(scan(symmetric, pose, (32, 32, 24), 3 * np.eye(3)) for pose in (None, truth)))
    assert error(found.transform, truth) < 0.3
    assert error(found.alternative, truth @ np.diag([-1.0, -1, 1, 1])) < 1


def test_unstripped_scan_against_a_stripped_map_of_another_scan(shared_data, rng):
    volumes = read_image(shared_data / "dwi" / "prisma_axis.nii.gz")
    fa = read_image(shared_data / "tensors" / "fsl_ortho_FA.nii.gz")
    brain = fa.to_world(np.argwhere(fa.values > 0)[::50])
    found = register_images(Field(volumes.values[..., 0], volumes.affine), fa, init=offset(rng, 20, 50, brain.mean(0)))
    assert error(found.transform, np.eye(4), brain) < 1


@pytest.mark.parametrize("criterion", CRITERIA)
def test_real_thick_slices_return_to_themselves(criterion, rng):
    image, move = read_image(get_fnames(name="aniso_vox")), offset(rng, 20, 50)
    found = register_images(image, Field(image.values, move @ image.affine), criterion)
    assert error(found.transform, move) < 0.1


@pytest.mark.parametrize("criterion", CRITERIA)
def test_another_contrast_on_another_grid(pair, criterion, rng):
    source, target, truth = pair
    assert error(register_images(source, target, criterion, truth @ offset(rng, 20, 30)).transform, truth) < 0.3


@pytest.mark.parametrize("damage", ["nan", "mask", "padding", "spikes", "slab"])
@pytest.mark.parametrize("swap", [False, True])
def test_missing_and_wild_voxels(pair, damage, swap, rng):
    source, other, truth = pair
    values, mask = source.values.copy(), None
    if damage == "nan":
        values[rng.random(values.shape) < 0.3] = np.nan
    elif damage == "mask":
        values[28:], mask = 100 * rng.random(values[28:].shape), np.indices(values.shape)[0] < 28
    elif damage == "padding":
        values[26:] = 0
    elif damage == "spikes":
        values[rng.random(values.shape) < 1e-4] = 1e30
    else:
        values = values[:, :, :18]
    damaged = Field(values, source.affine, mask)
    found = register_images(other, damaged) if swap else register_images(damaged, other)
    assert error(GROUP.inverse(found.transform) if swap else found.transform, truth) < 0.6


def test_bivariate_ratio_finds_echoes_in_a_fan(rng):
    source, truth = scan(head), offset(rng, 15, 6)
    echoes = ndimage.gaussian_gradient_magnitude(scan(head, truth).values, 0.7)
    x, y, z = np.indices(source.shape)
    fan = (np.hypot(x - 24, y - 24) < 0.7 * (38 - z)) & (z > 12)
    target = Field(fan * (echoes + 0.03) * rng.rayleigh(size=fan.shape), source.affine)
    assert error(register_images(source, target, "bcr").transform, truth) < 1


@pytest.mark.parametrize("levels", [(1, 1, 1), (1, 2, 3)])
def test_flat_shapes_are_registered_by_their_outlines(levels, rng):
    def balls(positions):
        centres = [[-20, -10, 0], [18, -12, 6], [0, 20, -8]]
        inside = np.linalg.norm(positions[..., None, :] - centres, axis=-1) < [16, 13, 10]
        return inside @ np.array(levels)

    truth = offset(rng, 20, 6)
    assert error(register_images(scan(balls), scan(balls, truth)).transform, truth) < 0.4


@pytest.mark.parametrize(("unit", "gain", "origin"), [(1e-3, 1e-20, 0), (1e4, 1e60, 0), (1, 1, 1e7)])
def test_units_and_origin_do_not_matter(pair, unit, gain, origin):
    world = np.diag([unit, unit, unit, 1.0])
    world[:3, 3] = origin
    plain = register_images(*pair[:2])
    found = register_images(*(Field(gain * (field.values - 5), world @ field.affine) for field in pair[:2]))
    assert error(np.linalg.solve(world, found.transform @ world), plain.transform) < 0.05  # rounding moves samples
    assert found.target_error(unit * CORNERS + origin) == pytest.approx(unit * plain.target_error(CORNERS), rel=0.2)


def test_results_repeat_and_inputs_stay(pair):
    values = np.asfortranarray(pair[0].values)
    values.setflags(write=False)
    first, second = register_images(*pair[:2]), register_images(Field(values, pair[0].affine), pair[1])
    assert np.array_equal(first.transform, second.transform)
    assert np.array_equal(first.covariance, second.covariance)


def test_covariance_is_calibrated(rng):
    pvalues, real, predicted = [], [], []
    for seed in range(30):
        truth, away = offset(rng, 8, 4), [offset(rng, 90, 300) for _ in range(2)]
        fields = []
        for pose, contrast, frame in zip((None, truth), (np.tanh, np.cos), away, strict=True):
            clean = scan(lambda x, seed=seed: texture(x, seed), pose, (32, 32, 32))
            noise = ndimage.gaussian_filter(rng.normal(size=clean.shape), 0.7)
            fields.append(Field(contrast(clean.values + 0.5) + 0.15 * noise / noise.std(), frame @ clean.affine))
        truth, points = away[1] @ truth @ GROUP.inverse(away[0]), GROUP.act(away[0], CORNERS)
        found = register_images(*fields, CRITERIA[seed % 3], away[1] @ GROUP.inverse(away[0]), search=False)
        pvalues.append(found.pvalue(truth))
        real.append(error(found.transform, truth, points))
        predicted.append(found.target_error(points).mean())
    assert np.mean(np.array(pvalues) > 0.05) > 0.85
    assert 0.25 < np.median(pvalues) < 0.85
    assert np.mean(predicted) == pytest.approx(np.mean(real), rel=0.3)


def test_far_images_are_refused_unless_centres_are_joined(pair, rng):
    source, target, truth = pair
    move = offset(rng, 0, 400)
    far = Field(target.values, move @ target.affine)
    with pytest.raises(ValueError, match="do not overlap"):
        register_images(source, far)
    assert error(register_images(source, far, init="centres").transform, move @ truth) < 0.3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": Field(np.full((9, 9, 9), 3.0))}, "source is constant"),
        ({"target": Field(np.zeros((40, 40, 40)))}, "target is constant"),
        ({"target": Field(np.full((9, 9, 9), np.nan))}, "0 usable voxels"),
        ({"source": Field(np.ones((9, 9, 9, 2)))}, "one number a voxel"),
        ({"source": Field(np.eye(30)[..., None])}, "too thin"),
        ({"source": np.ones((9, 9, 9))}, "must be a Field"),
        ({"criterion": "ssd"}, "mi, cr, bcr"),
        ({"init": np.diag([2.0, 1, 1, 1])}, "init is not orthogonal"),
        ({"init": "middle"}, "centres"),
    ],
)
def test_bad_input(pair, change, message):
    with pytest.raises(ValueError, match=message):
        register_images(**{"source": pair[0], "target": pair[1]} | change)


def test_stripes_do_not_determine_a_transform():
    stripes = scan(lambda x: np.sin(x[..., 0] / 7) + x[..., 0] / 30)
    with pytest.raises(ValueError, match="do not determine"):
        register_images(stripes, stripes)


def test_windows_give_the_variance_of_a_sum_of_correlated_terms(rng):
    points, squares = np.indices((24, 24, 12)).reshape(3, -1).T.astype(float), []
    for _ in range(100):
        terms = ndimage.gaussian_filter(rng.normal(size=(24, 24, 12, 6)), [0.7, 0.7, 0.7, 0]).reshape(-1, 6)
        rows, dof = window_sums(points, terms - terms.mean(axis=0))
        squares.append(terms.sum(axis=0) @ np.linalg.solve(rows.T @ rows, terms.sum(axis=0)))
    assert np.mean(squares) == pytest.approx(6 * dof / (dof - 2), rel=0.2)


def test_blur_is_scipys(rng):
    volume, sigmas, steps = rng.random((11, 14, 17), np.float32), np.array([0.5, 1.0, 1.7]), np.array([1, 2, 3])
    found = blur(volume, sigmas, steps)
    padded = np.pad(volume, [(step, 9) for step in steps])
    expected = ndimage.gaussian_filter(padded, sigmas, mode="constant", radius=[2, 3, 5])[:, ::2, ::3]
    np.testing.assert_allclose(found, expected[tuple(map(slice, found.shape))], atol=1e-6)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_chance_peak_between_unrelated_images_is_refused(seed):
    first, second = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 32, 32, 32)), (0, 2, 2, 2))
    with pytest.raises(ValueError, match="do not determine"):
        register_images(Field(first), Field(second), search=False)
