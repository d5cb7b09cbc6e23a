import numpy as np
import pytest
import shapes
from optional import needs
from scipy.spatial import KDTree

from geodesica.io import read_frames, read_points
from geodesica.manifolds import SE3
from geodesica.registration import NoMatchError, icp, match


def error(result, truth, points):
    return np.linalg.norm(SE3().act(result.transform, points) - SE3().act(truth, points), axis=1).max()


@pytest.mark.parametrize("count", [10, 40, 300])
def test_sparse_sets_with_missing_and_spurious_points(rng, count):
    for truth in SE3().random_point(3, rng):
        source, target = shapes.features(rng, count, 0.7, 0.005, truth)
        result = match(source, target)
        assert error(result, truth, source) < 0.05
        assert abs(len(result.pairs) - 0.7 * count) <= 0.04 * count


@pytest.mark.parametrize("surface", [shapes.bumpy_ellipsoid, shapes.height_field])
def test_surfaces_that_overlap_in_part(rng, surface):
    truth, first, second = SE3().random_point(1, rng)[0], surface(rng, 4000), surface(rng, 3000)
    source, target = shapes.scans(rng, first[first[:, 0] > -0.5], second[second[:, 0] < 0.5], 0.002, truth)
    result = match(source, target)
    assert error(result, truth, source) < 0.01
    assert np.array_equal(result.transform, match(source, target).transform)


def test_frames(rng):
    truth, frames, order = SE3().random_point(1, rng)[0], SE3().random_point(30, rng), rng.permutation(20)
    target = (truth @ frames[10:] @ SE3().group_exp(rng.normal(scale=0.01, size=(20, 6))))[order]
    result = match(frames[:20], target)
    assert np.array_equal(result.pairs[:, 0], np.arange(10, 20))
    assert np.array_equal(order[result.pairs[:, 1]], np.arange(10))
    assert result.pvalue(truth) > 1e-3


def test_sets_with_nothing_in_common(rng):
    points = rng.normal(size=(40, 3))
    for source, target in [
        rng.normal(size=(2, 12, 3)),
        (points, points * [1, 1, -1]),
        (SE3().random_point(40, rng), SE3().random_point(40, rng)),
        (shapes.bumpy_ellipsoid(rng, 2000), shapes.height_field(rng, 2000)),
    ]:
        with pytest.raises(NoMatchError, match="Nothing matches"):
            match(source, target)
    with pytest.raises(ValueError, match="two sets of points or two of frames"):
        match(points, SE3().random_point(40, rng))


def test_the_bunny_from_any_pose(rng, shared_data):
    scan, target = (read_points(shared_data / "points" / name) for name in ("bun045.ply", "bun000.ply"))
    for pose in SE3().random_point(3, rng):
        source = SE3().act(pose, scan)
        placed = SE3().act(icp(source, target, match(source, target)).transform, source)
        assert np.mean(KDTree(target).query(placed, distance_upper_bound=1e-3)[0] < 1e-3) > 0.9


@needs("gemmi")
def test_the_globins(shared_data):
    source, target = (read_frames(shared_data / "points" / name) for name in ("d1mbaa_.pdb", "d1ecaa_.pdb"))
    result = match(source, target)
    first, second = result.pairs.T
    gaps = SE3().act(result.transform, source[first, :3, 3]) - target[second, :3, 3]
    assert len(gaps) > 100
    assert np.sqrt((gaps**2).sum(axis=1).mean()) < 2
    assert np.mean(np.diff(second) > 0) > 0.95  # the search knows nothing of the sequence
