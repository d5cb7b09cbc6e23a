import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import scattered_spd
from tensor_fields import D0, METRICS, MIXING, TENSORS, affine, scattered

from geodesica.imaging import Field, extrapolate
from geodesica.imaging.conductance import even_out
from geodesica.imaging.harmonic_map import Grid


def grid(shape, placement=None, mask=None):
    return Field(np.zeros(shape), placement, mask)


def intrinsic_laplacian(field, metric):
    total = np.zeros(field.values.shape)
    for axis, step in enumerate(field.voxel_size):
        for shift in (1, -1):
            neighbours = np.clip(np.arange(field.shape[axis]) + shift, 0, field.shape[axis] - 1)
            total += metric.log(field.values.take(neighbours, axis), field.values) / step**2
    return total


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_two_sources_on_a_line_give_their_geodesic(metric):
    line, ends = grid((1, 45, 1), affine([1, 2, 3], 0.4)), metric.manifold.random_point(2, 1)
    result = extrapolate(line.to_world([[0, 2, 0], [0, 42, 0]]), ends, line, metric)
    expected = metric.geodesic(*ends, np.clip((np.arange(45) - 2) / 40, 0, 1))
    assert metric.dist(result.values[0, :, 0], expected).max() < 1e-5


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_the_field_is_harmonic_between_two_walls(metric, rng):
    like = grid((7, 3, 2), affine([1, 2, 3]))
    cells = np.argwhere(np.indices(like.shape)[0] % 6 == 0)
    values = scattered(metric, (len(cells),), rng)
    result = extrapolate(like.to_world(cells + 0.3), values, like, metric)
    assert_allclose(result.values[tuple(cells.T)], values, atol=1e-14)
    rest = intrinsic_laplacian(result, metric)
    rest[tuple(cells.T)] = 0
    assert abs(rest).max() < 1e-6


def test_a_large_grid_converges_from_distant_tensors_and_commutes_with_congruence(rng):
    like, values = grid((24, 20, 10), affine([1, 1, 4])), scattered_spd(rng, 6, 3, 1.5)
    cells = rng.integers(like.shape, size=(6, 3))
    result, mixed = (extrapolate(like.to_world(cells), v, like) for v in (values, MIXING @ values @ MIXING.T))
    assert TENSORS.dist(mixed.values, MIXING @ result.values @ MIXING.T).max() < 1e-5
    graph, points = Grid(like), result.values[like.mask]
    even_out(graph, like.to_world(graph.cells), np.ravel_multi_index(tuple(cells.T), like.shape))
    pull = np.einsum(
        "kn,knij->nij", graph.weights / graph.weights.sum(0), TENSORS.log(points[graph.neighbours], points)
    )
    assert np.count_nonzero(TENSORS.norm(pull, points) > 1e-6) == 6


@pytest.mark.parametrize("options", [{}, {"smoothness": 0.01}])
@pytest.mark.parametrize(("dim", "sizes"), [(2, (2, 0.25)), (3, (2, 1))])
def test_a_finer_grid_gives_the_same_field(dim, sizes, options):
    positions, found = np.array([[4, 6, 8], [20, 16, 12], [22, 4, 10]]) * (np.arange(3) < dim), []
    for size in sizes:
        like = grid((round(24 / size) + 1,) * dim + (1,) * (3 - dim), np.diag([size] * 3 + [1]))
        step = round(sizes[0] / size)
        found.append(extrapolate(positions, [0.0, 1, 0.4], like, **options).values[::step, ::step, ::step])
    assert np.sqrt(np.mean(np.square(found[0] - found[1]))) < 0.02
    assert found[1].std() > 0.12


def test_a_source_reaches_as_far_with_a_close_twin_and_equals_meet_halfway():
    like, ends = grid((25, 17, 17)), [[4, 8, 8], [20, 8, 8]]
    alone = extrapolate(ends, [0.0, 1], like).values
    assert_allclose(alone[12], 0.5, atol=1e-6)
    assert alone[7, 8, 8] < 0.2  # the geodesic has 0.19 there, and a harmonic field 0.46
    assert abs(extrapolate([*ends, [4, 10, 8]], [0.0, 1, 0], like).values - alone).mean() < 0.03


def test_a_tube_and_a_hole_are_filled_linearly():
    x, y, z = np.indices((17, 17, 17)) - 8
    for mask, known in ((y == 0) & (z == 0), abs(x) == 8), (x < 9, x * x + y * y + z * z > 40):
        result = extrapolate(np.argwhere(mask & known), (x + y / 2)[mask & known], grid(x.shape, mask=mask))
        assert_allclose(result.values[mask], (x + y / 2)[mask], atol=1e-4)


def test_attachment_minimises_pennecs_criterion(rng):
    like, values = grid((8, 7, 1), affine([1, 1.5, 3])), scattered_spd(rng, 3, 3, 0.7)
    positions = like.to_world([[1.2, 1.5, 0], [6.4, 2, 0], [3, 5.7, 0]])
    result = extrapolate(positions, values, like, smoothness=0.05, sigma=3)
    centres = like.to_world(np.moveaxis(np.indices(like.shape), 0, -1))
    gradient = 0.05 * intrinsic_laplacian(result, TENSORS)
    for position, value in zip(positions, values, strict=True):
        bell = np.exp(-np.square(centres - position).sum(axis=-1) / 18)
        gradient += (bell / (1.5 * bell.sum()))[..., None, None] * TENSORS.log(value, result.values)
    assert TENSORS.norm(gradient, result.values).max() < 1e-7
    stiff = extrapolate(positions, values, like, smoothness=1e6)
    assert TENSORS.dist(stiff.values, TENSORS.mean(values)).max() < 1e-5


def test_very_stiff_springs_converge(rng):
    like, values = grid((14, 12, 6)), scattered_spd(rng, 5, 3, 0.7)
    result = extrapolate(rng.uniform(0, 5, (5, 3)), values, like, smoothness=1e-9)
    assert TENSORS.norm(intrinsic_laplacian(result, TENSORS), result.values)[10:].max() < 1e-5


def test_sources_that_share_a_voxel_or_miss_the_mask():
    mask = np.array([0, 1, 1, 1, 1, 1, 0, 0, 1, 1], bool).reshape(-1, 1, 1)
    positions = np.outer([-1, 4.8, 5.2, 6.1], [1, 0, 0])
    result = extrapolate(positions, [8.0, 1, 3, 50], grid(mask.shape, mask=mask))
    assert_array_equal(result.mask, mask)
    assert_allclose(result.values.ravel(), [0, 8, 6.5, 5, 3.5, 2, 0, 0, 50, 50], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"sigma": 1e-3}])
def test_one_source_fills_the_mask(options):
    assert_allclose(extrapolate([[1.4, 1, 0]], [D0], grid((3, 3, 2)), **options).values, np.tile(D0, (3, 3, 2, 1, 1)))


@pytest.mark.parametrize(
    ("positions", "values", "options", "message"),
    [
        ([[0, 0, 0], [1, 0, 0]], [D0, -D0], {}, "Sample 1 of values is not positive definite"),
        ([[0, 0, 0]], [D0, D0], {}, "shapes"),
        (np.empty((0, 3)), np.empty((0, 3, 3)), {}, "at least one"),
        ([[np.nan, 0, 0]], [D0], {}, "not finite"),
        ([[500, 0, 0]], [D0], {}, "outside the grid"),
        ([[0, 0, 0]], [D0], {"smoothness": 0}, "smoothness"),
    ],
)
def test_bad_sources_are_refused(positions, values, options, message):
    with pytest.raises(ValueError, match=message):
        extrapolate(positions, values, grid((3, 3, 2)), **options)


def test_a_blank_tensor_template_is_filled_whole():
    line = extrapolate([[0, 0, 0], [2, 0, 0]], [np.eye(3), 4 * np.eye(3)], Field(np.zeros((3, 1, 1, 3, 3))))
    assert_allclose(line.values[1, 0, 0], 2 * np.eye(3), atol=1e-6)
