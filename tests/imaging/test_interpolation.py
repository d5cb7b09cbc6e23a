import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation
from tensor_fields import D0, METRICS, TENSORS, affine, scattered

from geodesica.imaging import Field, interpolate, resample
from geodesica.manifolds import SE3, SO3, SPD, Sphere
from geodesica.metrics import BiInvariant, LeftInvariant, LogEuclidean, Round

EIGHTH_TURN = np.eye(4)
EIGHTH_TURN[:3, :3] = Rotation.from_euler("z", 45, degrees=True).as_matrix()


def constant(point):
    centred = np.eye(4)
    centred[:3, 3] = -2
    return Field(np.broadcast_to(point, (5, 5, 5, *np.shape(point))), centred)


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_interpolation_is_the_mean_with_trilinear_weights(metric, rng):
    mask = np.ones((2, 2, 2), bool)
    mask[0, 1, 1] = False
    field = Field(scattered(metric, (2, 2, 2), rng), affine([1, -2, 3], 0.4), mask)
    weights = np.einsum("i,j,k", [0.8, 0.2], [0.3, 0.7], [0.6, 0.4])
    found = interpolate(field, field.to_world([[0.2, 0.7, 0.4], [1, 0, 1], [0.25, 0, 0]]), metric)
    assert_allclose(found[0], metric.mean(field.values[mask], weights[mask]), atol=1e-8)
    assert_allclose(found[1], field.values[1, 0, 1], atol=1e-14)
    assert_allclose(found[2], metric.geodesic(field.values[0, 0, 0], field.values[1, 0, 0], 0.25), atol=1e-8)


def test_numbers_are_interpolated_as_in_scipy(rng):
    field, indices = Field(rng.normal(size=(4, 5, 1)), affine([2, 1, 3])), rng.uniform(-0.5, [3.5, 4.5, 0.5], (6, 9, 3))
    expected = ndimage.map_coordinates(field.values, np.moveaxis(indices, -1, 0), order=1, mode="nearest")
    assert_allclose(interpolate(field, field.to_world(indices)), expected, atol=1e-12)


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_few_positions_get_the_answers_that_they_get_among_many(metric, rng):
    values = np.asfortranarray(scattered(metric, (4, 3, 3), rng))
    field = Field(values, affine([1, -2, 3], 0.4), rng.random((4, 3, 3)) < 0.6)
    positions = field.to_world(rng.uniform(-0.7, [3.7, 2.7, 2.7], (40, 3)))
    few = np.concatenate([interpolate(field, some, metric) for some in np.split(positions, 5)])
    assert_allclose(few, interpolate(field, positions, metric), atol=1e-8)


def test_a_voxel_that_is_no_point_of_the_metric_is_left_out():
    field = Field(np.reshape([[1.0, 0, 0], [0, 0, 0], [0, 1, 0]], (3, 1, 1, 3)))
    assert_array_equal(interpolate(field, [0.5, 0, 0], Round(Sphere(2))), [1, 0, 0])


def test_numbers_are_resampled_as_in_scipy(rng):
    field, like = Field(rng.normal(size=(6, 7, 5))), Field(np.zeros((7, 3, 11)), affine([0.9, 1.3, 0.6]))
    like.affine[:3, 3] = 0.3
    found = resample(field, like)
    expected = ndimage.affine_transform(field.values, like.affine, output_shape=like.shape, order=1, mode="nearest")
    assert 50 < found.mask.sum() < found.mask.size
    assert_allclose(found.values[found.mask], expected[found.mask], atol=1e-12)


def test_background_is_left_out():
    field = Field(np.reshape([D0, 0 * D0], (2, 1, 1, 3, 3)))
    assert_allclose(interpolate(field, [0.5, 0, 0]), D0, rtol=1e-14)
    assert np.isnan(interpolate(field, [[1, 0, 0], [-0.6, 0, 0], [0, 0.6, 0], [1e300, 0, 0]])).all()
    assert interpolate(field, np.empty((0, 3))).shape == (0, 3, 3)


def test_resampling_onto_the_same_grid_changes_nothing(rng):
    field = Field(scattered(TENSORS, (4, 5, 3), rng), affine([1, 2, 3], 0.3), rng.random((4, 5, 3)) < 0.7)
    same = resample(field, field)
    assert_array_equal(same.mask, field.mask)
    assert_array_equal(same.values[same.mask], field.values[field.mask])


@pytest.mark.parametrize("stretch", [1, 1.3])
def test_tensors_turn_with_the_anatomy(stretch):
    field = constant(D0)
    turned = resample(field, field, EIGHTH_TURN @ np.diag([stretch, 1, 1, 1]))
    assert_allclose(turned.values[2, 2, 2], np.array([[1, 0.7, 0], [0.7, 1, 0], [0, 0, 0.3]]) * 1e-3, atol=1e-15)
    assert_allclose(resample(field, field, EIGHTH_TURN, reorient=False).values[2, 2, 2], D0, atol=1e-15)


def test_the_transform_moves_the_source_to_the_target(rng):
    field, move = Field(scattered(TENSORS, (3, 4, 2), rng), affine([2, 1, 3])), affine([1, -1, 1], turn=(1, 0.2, 0))
    moved = resample(field, Field(np.zeros(field.shape), move @ field.affine), move)
    assert_allclose(moved.values, move[:3, :3] @ field.values @ move[:3, :3].T, atol=1e-12)


@pytest.mark.parametrize("metric", [Round(Sphere(2)), BiInvariant(SO3()), LeftInvariant(SE3())], ids=repr)
def test_directions_and_frames_turn_on_one_side(metric):
    point = metric.manifold.random_point(1, 0)[0]
    turned = resample(constant(point), constant(0.0), EIGHTH_TURN, metric)
    assert_allclose(turned.values[2, 2, 2], EIGHTH_TURN[: len(point), : len(point)] @ point, atol=1e-12)


def test_other_points_need_an_action():
    field, metric = constant(D0[:2, :2]), LogEuclidean(SPD(2))
    with pytest.raises(ValueError, match="reorient=False"):
        resample(field, field, EIGHTH_TURN, metric)
    turned = resample(field, field, EIGHTH_TURN, metric, reorient=lambda D, R: R[:2, :2] @ D @ R[:2, :2].T)
    assert turned.values[2, 2, 2, 0, 1] == pytest.approx(0.7e-3)


@pytest.mark.parametrize(
    ("transform", "message"),
    [(np.eye(3), "shape"), (np.diag([1, 0, 1, 1]), "invertible"), (np.eye(4) + 99 * np.eye(4, k=3), "lands")],
)
def test_bad_transforms_are_refused(transform, message):
    with pytest.raises(ValueError, match=message):
        resample(constant(D0), constant(D0), transform)
