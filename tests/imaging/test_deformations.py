import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from tensor_fields import affine
from warped import AFFINE, GRID, SHAPE, Bend, head

from geodesica.imaging import Field, resample
from geodesica.imaging.deformation import Deformation, grid_positions
from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, Round

MATRIX = affine([1.1, 0.9, 1.0], 0.1, (0.2, -0.1, 0.3))
BEND = Bend(0, 3, MATRIX)
OBLIQUE = Field(np.zeros((30, 24, 26)), affine([2.5, 3, -2.8]) + np.outer([-32, -33, 10, 0], [0, 0, 0, 1]))


@pytest.mark.parametrize("grid", [GRID, OBLIQUE], ids=["axial", "oblique"])
def test_positions_volumes_and_turns_are_those_of_the_closed_form(grid, rng):
    warp = Deformation(BEND.displacements(grid))
    here = grid.to_world(rng.uniform(1, np.subtract(grid.shape, 2), (5, 40, 3)))
    assert_allclose(warp.apply_inverse(here), BEND(here), atol=0.1)
    assert_allclose(warp.apply(BEND(here)), here, atol=0.1)
    assert_allclose(warp.rotations(here), BEND.turns(here), atol=0.01)
    shrinking = np.linalg.det(BEND.jacobians(grid_positions(grid)))
    assert_allclose((warp.jacobian_determinant() * shrinking)[1:-1, 1:-1, 1:-1], 1, atol=0.02)


def test_it_is_inverted_everywhere_and_composes(rng):
    warp, anywhere = Deformation(BEND.displacements(), OBLIQUE), rng.normal(0, 60, (500, 3))
    assert_allclose(warp.apply_inverse(warp.apply(anywhere)), anywhere, atol=1e-4)
    nodes = grid_positions(OBLIQUE)
    assert_allclose(warp.inverse().apply_inverse(nodes), warp.apply(nodes), atol=1e-6)

    nodes, other = grid_positions(GRID), Bend(1, 2)
    assert_allclose((warp @ np.linalg.inv(MATRIX)).apply_inverse(nodes), Bend(matrix=MATRIX)(BEND(nodes)), atol=1e-9)
    assert_allclose((MATRIX @ warp).apply_inverse(Bend(matrix=MATRIX)(nodes)), BEND(nodes), atol=1e-9)
    both = Deformation(other.displacements()) @ warp
    assert_allclose(both.apply_inverse(nodes)[4:-4, 4:-4, 4:-4], BEND(other(nodes))[4:-4, 4:-4, 4:-4], atol=0.1)


def test_tensors_turn_with_the_anatomy():
    warp, truth = Deformation(BEND.displacements()), head(BEND)
    inner, distance = ndimage.binary_erosion(truth.mask, iterations=2), AffineInvariant(SPD(3)).dist
    turned, unturned = (resample(head(), GRID, warp, reorient=turn).values[inner] for turn in (True, False))
    assert distance(turned, truth.values[inner]).mean() < 0.11 < 0.3 < distance(unturned, truth.values[inner]).mean()


@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), Round(Sphere(2)), BiInvariant(SO3())], ids=repr)
@pytest.mark.parametrize("mirror", [1, -1])
def test_an_affine_deformation_resamples_as_its_matrix(metric, mirror):
    points = metric.geodesic(metric.manifold.random_point(1, 0)[0], metric.manifold.random_point(125, 1), 0.2)
    field, matrix = Field(points.reshape(5, 5, 5, *points.shape[1:]), AFFINE), MATRIX * [mirror, 1, 1, 1]
    grid = Field(np.zeros((4, 4, 4)), matrix @ AFFINE @ np.diag([0.9, 1.1, 1.3, 1]))
    warp = Deformation(Bend(matrix=np.linalg.inv(matrix)).displacements(grid))
    ours, expected = (resample(field, grid, transform, metric) for transform in (warp, matrix))
    assert_array_equal(ours.mask, expected.mask)
    assert_allclose(ours.values[ours.mask], expected.values[ours.mask], atol=1e-7)


def _regions(positions):
    return np.array([0, 4, 251, 2035])[(positions[..., 0] > 0) + 2 * (np.linalg.norm(positions, axis=-1) < 15)]


@pytest.mark.parametrize(
    "transform", [Deformation(BEND.displacements()), np.linalg.inv(MATRIX)], ids=["warp", "matrix"]
)
def test_labels_stay_labels(transform):
    nodes = grid_positions(GRID)
    labels = Field(_regions(nodes), AFFINE)
    moved = resample(labels, GRID, transform)
    truth = _regions((BEND if isinstance(transform, Deformation) else Bend(matrix=MATRIX))(nodes))
    assert set(moved.values[moved.mask]) == {0, 4, 251, 2035}
    assert (moved.values == truth)[moved.mask].mean() > 0.98
    assert len(np.unique(resample(labels, GRID, transform, labels=False).values)) > 100


def test_a_scan_of_whole_numbers_is_blended(rng):
    scan = np.rint(rng.normal(100, 5, SHAPE)) * head().mask
    warp = Deformation(BEND.displacements())
    moved = resample(Field(scan, AFFINE), GRID, warp)
    indices = np.moveaxis(GRID.to_voxel(BEND(grid_positions(GRID))), -1, 0)
    assert_allclose(moved.values[moved.mask], ndimage.map_coordinates(scan, indices, None, 1, "nearest")[moved.mask])
    assert np.isin(resample(Field(scan, AFFINE), GRID, warp, labels=True).values, scan).all()


def test_refusals():
    moves = BEND.displacements().values.copy()
    with pytest.raises(ValueError, match="Labels are one number"):
        resample(head(), GRID, labels=True)
    with pytest.raises(ValueError, match="grid is not known"):
        Deformation(Field(moves, AFFINE)).inverse()
    with pytest.raises(ValueError, match="flattens"):
        Deformation(Field(-grid_positions(GRID), AFFINE)).apply([0, 0, 0])
    moves[3, 3, 3] = np.nan
    for bad in (Field(moves, AFFINE), GRID, Field(moves[:, :, :1], AFFINE)):
        with pytest.raises(ValueError, match="finite vector"):
            Deformation(bad)
