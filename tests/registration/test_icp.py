import numpy as np
import pytest
import shapes
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

from geodesica._kernels.registration.kdtree import build_tree, nearest, neighbours
from geodesica.manifolds import SE3
from geodesica.registration import NoMatchError, Registration, icp

METHODS = ["plane", "point"]


def error(result, truth, points):
    return np.linalg.norm(SE3().act(result.transform, points) - SE3().act(truth, points), axis=1).max()


def resampled(rng, surface, count, noise):
    truth = shapes.small_motion(rng)
    return *shapes.scans(rng, surface(rng, count), surface(rng, count), noise, truth), truth


@pytest.mark.parametrize("count", [5, 17, 1000])
@pytest.mark.parametrize("decimals", [0, 12])
def test_neighbours_are_scipys(rng, count, decimals):
    points, queries = rng.normal(size=(count, 3)).round(decimals), rng.normal(scale=2, size=(200, 3))
    tree, expected = build_tree(points), KDTree(points).query(queries, 5)[0]
    distances, found = neighbours(tree, queries, 5)
    assert_allclose(distances, expected)
    assert_allclose(np.linalg.norm(points[tree.order[found]] - queries[:, None], axis=-1), expected)
    assert_allclose(nearest(tree, queries, 1.0)[0], np.minimum(expected[:, 0], 1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cloud", ["surface", "volume", "sparse"])
def test_a_shuffled_copy_is_recovered_exactly(rng, cloud, method):
    target = (
        shapes.bumpy_ellipsoid(rng, 800)
        if cloud == "surface"
        else rng.normal(size=(12 if cloud == "sparse" else 500, 3))
    )
    truth, order = shapes.small_motion(rng), rng.permutation(len(target))
    result = icp(SE3().act(SE3().inverse(truth), target[order]), target, method=method)
    assert_allclose(result.transform, truth, atol=1e-9)
    assert np.array_equal(order[result.pairs[:, 0]], result.pairs[:, 1])


@pytest.mark.parametrize(
    ("surface", "noise", "method"),
    [
        (shapes.bumpy_ellipsoid, 0.002, "plane"),
        (shapes.height_field, 0.02, "plane"),
        (shapes.bumpy_ellipsoid, 0.002, "point"),
    ],
)
def test_the_region_covers_the_truth(rng, surface, noise, method):
    trials = [resampled(rng, surface, 700, noise) for _ in range(50)]
    pvalues = np.array([icp(source, target, method=method).pvalue(truth) for source, target, truth in trials])
    assert np.mean(pvalues > 0.05) >= 0.85
    assert np.mean(pvalues > 0.5) <= 0.75


@pytest.mark.parametrize(("count", "noise", "trials"), [(1300, 0.008, 40), (6500, 0.006, 15)])
def test_gentle_relief_is_neither_refused_nor_pulled_over_the_edge(rng, count, noise, trials):
    slips, pvalues = [], []
    for _ in range(trials):
        truth, first, second = shapes.small_motion(rng), *(shapes.gentle_hills(rng, count) for _ in "ab")
        result = icp(*shapes.scans(rng, first[first[:, 0] > -0.54], second[second[:, 0] < 0.54], noise, truth))
        slips.append((result.transform @ SE3().inverse(truth))[0, 3])
        pvalues.append(result.pvalue(truth))
    assert abs(np.mean(slips)) < 1.3 * np.std(slips)
    assert np.mean(np.array(pvalues) > 0.05) >= 0.8


def test_noise_above_the_spacing(rng):
    for _ in range(12):
        source, target, truth = resampled(rng, shapes.bumpy_ellipsoid, 1000, 0.09)
        assert icp(source, target).pvalue(truth) > 1e-3


@pytest.mark.parametrize("cloud", ["plane", "sphere", "lattice", "dense volume"])
def test_a_copy_does_not_slide(rng, cloud):
    target = {
        "plane": shapes.plane(rng, 500),
        "sphere": shapes.sphere(rng, 500),
        "lattice": np.indices((12, 9, 7)).reshape(3, -1).T / 10,
        "dense volume": rng.uniform(-1, 1, (20_000, 3)),
    }[cloud]
    truth = shapes.small_motion(rng, 0.02 if cloud == "lattice" else 0.3, 0.1)
    assert_allclose(icp(rng.permutation(SE3().act(SE3().inverse(truth), target)), target).transform, truth, atol=1e-9)


def test_a_part_of_a_noisy_scan_is_placed_exactly(rng):
    target, truth = resampled(rng, shapes.height_field, 3000, 0.02)[1:]
    assert_allclose(icp(SE3().act(SE3().inverse(truth), target[:2000]), target).transform, truth, atol=1e-9)


def test_two_parts_of_one_scan_are_placed_exactly(rng):
    scan, truth = resampled(rng, shapes.height_field, 3000, 0.002)[1:]
    for source, target in [(scan[scan[:, 0] > -0.4], scan[scan[:, 0] < 0.4]), (scan, scan[::2]), (scan[::2], scan)]:
        result = icp(SE3().act(SE3().inverse(truth), source), target)
        assert_allclose(result.transform, truth, atol=1e-9)
        assert np.array_equal(source[result.pairs[:, 0]], target[result.pairs[:, 1]])


@pytest.mark.parametrize(("count", "noise"), [(4, 0.001), (5, 0.01)])
def test_a_few_noisy_points(rng, count, noise):
    for _ in range(10):
        truth, points = shapes.small_motion(rng), rng.normal(size=(count, 3))
        assert np.array_equal(*icp(*shapes.scans(rng, points, points, noise, truth)).pairs.T)


def test_partial_overlap_with_stray_points(rng):
    source, target, truth = resampled(rng, shapes.bumpy_ellipsoid, 5000, 0.002)
    source, target = source[source[:, 0] > -0.4], target[target[:, 0] < 0.4]
    result = icp(*(np.vstack([points, rng.uniform(-2, 2, (600, 3))]) for points in (source, target)))
    assert error(result, truth, source) < 0.005
    assert np.mean(result.pairs[:, 0] >= len(source)) < 0.02


@pytest.mark.parametrize("counts", [(300, 6000), (6000, 300)])
def test_different_densities(rng, counts):
    truth = shapes.small_motion(rng)
    source, target = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, count) for count in counts), 0.001, truth)
    result = icp(source, target)
    assert error(result, truth, source) < 0.003
    assert result.pvalue(truth) > 1e-3
    assert np.linalg.norm(result.residuals, axis=1).max() < 0.2


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e6, 0), (1, 1e7)])
def test_units_and_origin_do_not_matter(rng, unit, origin):
    source, target, _ = resampled(rng, shapes.bumpy_ellipsoid, 800, 0.005)
    plain, scaled = icp(source, target), icp(unit * source + origin, unit * target + origin)
    assert_allclose(scaled.transform[:3, :3], plain.transform[:3, :3], atol=1e-6)
    assert_allclose(scaled.target_error(unit * source + origin), unit * plain.target_error(source), rtol=1e-2)


def test_repeated_read_only_points_and_a_start(rng):
    source, target, truth = resampled(rng, shapes.bumpy_ellipsoid, 800, 0.001)
    away = SE3().group_exp([2, 0, 1, 30, 0, 0])
    source = np.repeat(SE3().act(SE3().inverse(away), source), 6, axis=0).astype(np.float32)
    source.setflags(write=False)
    for init in (away, Registration(away, np.eye(6))):
        assert error(icp(source, target[::-1], init), truth @ away, source) < 0.01


def test_shapes_that_differ_do_not_end_farther_apart_than_they_start(rng):
    source, target = shapes.height_field(rng, 1000, 1), shapes.height_field(rng, 1000, 21)
    poses = np.eye(4), icp(source, target, max_distance=2).transform
    before, after = (np.mean(KDTree(target).query(SE3().act(pose, source))[0] ** 2) for pose in poses)
    assert after < before


@pytest.mark.parametrize("scale", [0.97, 1.1])
def test_with_a_range_a_scaled_shape_is_fitted(rng, scale):
    truth = shapes.small_motion(rng)
    source, target = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, 1500, 2) * k for k in (scale, 1)), 0, truth)
    assert error(icp(source, target, max_distance=0.3), truth, source) < abs(scale - 1)


@pytest.mark.parametrize("method", METHODS)
def test_nothing_matches(rng, method):
    surface = shapes.bumpy_ellipsoid(rng, 2000)
    for source, target, options in [
        (surface + 100, surface, {}),
        (surface + np.array([0, 0, 2]), surface, {"max_distance": 0.01}),
        (shapes.bumpy_ellipsoid(rng, 2000, seed=1), surface, {}),
        (*rng.normal(size=(2, 15, 3)), {}),
        (*rng.normal(size=(2, 500, 3)), {}),
    ]:
        with pytest.raises(NoMatchError, match="Nothing matches"):
            icp(source, target, method=method, **options)


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize("surface", [shapes.plane, shapes.sphere, shapes.cylinder])
def test_a_free_motion_is_refused(rng, surface, noise):
    for count in (1000, 1000, 1000, 1000, 2000):
        with pytest.raises(ValueError, match="not unique"):
            icp(*resampled(rng, surface, count, noise)[:2])


def test_bad_input(rng):
    good = shapes.bumpy_ellipsoid(rng, 100)
    for source, options, message in [
        (np.vstack([good, [0, np.inf, 0]]), {}, "Sample 100 of source"),
        (good * np.nan, {}, "besides 100 missing"),
        (good[:, :2], {}, "shape"),
        (np.ones((50, 3)), {}, "1 distinct"),
        (good[:0], {}, "0 distinct"),
        (good, {"method": "line"}, "method"),
        (good, {"max_distance": -1}, "max_distance"),
        (good, {"init": 2 * np.eye(4)}, "init"),
    ]:
        with pytest.raises(ValueError, match=message):
            icp(source, good, **options)
