"""`icp` and `match` on clouds sampled as scanners sample them."""

import itertools
import pickle
from contextlib import suppress

import numpy as np
import pytest
import scanners
import shapes
from numpy.testing import assert_allclose
from scanners import DOME, SIXTEEN_RINGS, SPINNING, station, sweep
from scipy.spatial import KDTree

from geodesica._kernels.registration.cells import average_cells
from geodesica._progress import listening
from geodesica.io import read_points
from geodesica.manifolds import SE3
from geodesica.registration import icp, match
from geodesica.registration.result import NoMatchError, NotUniqueError

G = SE3()


def error(transform, truth, points):
    return np.sqrt(np.mean(np.sum((G.act(transform, points) - G.act(truth, points)) ** 2, axis=1)))


def sweeps(rng, boxes, truth, *scanner, **options):
    return [sweep(rng, boxes, pose, *scanner, **options) for pose in (truth, G.identity)]


@pytest.mark.parametrize("step", [0.02, 0.7])
def test_cells_hold_the_moments_of_their_points(rng, step):
    points, origin = rng.normal(size=(20_000, 3)), np.array([0.3, 0, -1])
    cells = average_cells(points, origin, step)
    assert np.array_equal(np.bincount(cells.labels), cells.counts)
    offsets = points - origin - cells.centres[cells.labels]
    assert_allclose(np.bincount(cells.labels, offsets[:, 0]), 0, atol=1e-9)
    spreads = np.bincount(cells.labels, (offsets**2).sum(axis=1)) / cells.counts
    assert_allclose(np.minimum(spreads, step**2), cells.spreads, atol=1e-9)


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize(("scene", "step"), [(scanners.room, 0.03), (scanners.room, 0.5), (scanners.street, 2)])
def test_a_lidar_step(rng, scene, step, limit):
    truth = station(1, step, 0.02)
    result = icp(*sweeps(rng, scene(rng), truth, SPINNING, 600), max_distance=limit)
    assert np.linalg.norm((result.transform - truth)[:3, 3]) < 0.003
    assert result.alternative is None


def test_sweeps_of_few_rings_are_within_their_stated_error(rng):
    ratios = []
    for scene, count in [*itertools.product((scanners.room, scanners.street), (4, 5))] * 6:
        truth = station(rng.uniform(-5, 5), rng.uniform(0.2, 1.2), 0.1, 0.05)
        source, target = sweeps(rng, scene(rng), truth, np.linspace(-15, 12, count), 700)
        points = source[source.any(axis=1)]
        with suppress(ValueError):
            result = icp(source, target)
            ratios.append(error(result.transform, truth, points) / result.target_error(points).mean())
    assert len(ratios) >= 20
    assert max(ratios) < 4


def test_sweeps_of_few_rings_in_different_places_are_refused(rng):
    for scene in (scanners.room, scanners.yard) * 4:
        with pytest.raises(ValueError, match=r"Nothing matches|not unique"):
            icp(*(sweep(rng, scene(rng), G.identity, np.linspace(-18, 12, 5), 600) for _ in "ab"))


@pytest.mark.parametrize("seed", [15, 50, 95])
def test_rooms_that_share_only_a_floor_and_a_wall_are_refused(seed):
    rng = np.random.default_rng(seed)
    with pytest.raises(NoMatchError, match="scan lines are too few"):
        icp(*(sweep(rng, scanners.room(rng), G.identity, np.linspace(-18, 12, 4), 600) for _ in "ab"))


def test_sweeps_without_noise(rng):
    truth, errors = station(3, 0.6, 0.1), []
    for scene in (scanners.room, scanners.street, scanners.yard) * 4:
        source, target = sweeps(rng, scene(rng), truth, SIXTEEN_RINGS, 900, noise=0)
        with suppress(NotUniqueError):  # in some rooms the rings hardly reach the floor
            errors.append(error(icp(source, target).transform, truth, source))
    assert len(errors) >= 10
    assert max(errors) < 0.03


@pytest.mark.parametrize("register", [icp, match])
def test_echoes_pinned_at_the_greatest_range_are_missing(rng, register):
    truth = station(3, 0.6, 0.1)
    pinned = sweeps(rng, scanners.street(rng), truth, SPINNING, 500, reach=40, pinned=True)
    beyond = [np.linalg.norm(cloud, axis=1) > 39.98 for cloud in pinned]
    result = register(*pinned)
    assert result.n_missing == tuple(map(np.count_nonzero, beyond))
    assert error(result.transform, truth, pinned[0][~beyond[0]]) < 0.02


def test_a_shape_without_noise_is_fitted_to_single_points(rng):
    truth = shapes.small_motion(rng)
    source, target = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, 40_000) for _ in "ab"), 0, truth)
    assert error(icp(source, target).transform, truth, source) < 4e-6


def test_walls_that_fit_half_a_turn_off_do_not_settle_the_pose(rng):
    truth, alternatives = station(178, 0.3, -0.2), []
    for _ in range(8):
        source, target = sweeps(rng, scanners.room(rng), truth, SPINNING, 400)
        with suppress(NoMatchError):
            alternatives.append(error(icp(source, target).alternative, truth, source))
    assert max(alternatives) < 0.05


def test_a_scanner_that_sees_its_own_cart(rng):
    truth = station(40, 1.4, 0.1)
    source, target = sweeps(rng, scanners.room(rng), truth, DOME, 200, cart=True)
    assert np.mean(np.linalg.norm(source, axis=1) < 1) > 0.2
    assert error(match(source, target).transform, truth, source) < 0.003


@pytest.mark.parametrize("slide", [0.3, 1, 5])
def test_pixels_of_one_raster_are_not_partners(rng, slide):
    source, target, truth = scanners.slid_part(rng, slide)
    assert error(icp(source, target).transform, truth, source) < 0.03


@pytest.mark.parametrize(("slide", "depth"), [(0.2, 1), (0.3, 2), (2.7, 1), (12.3, 2)])
def test_depths_rounded_to_a_lattice_are_not_partners(rng, slide, depth):
    source, target, truth = scanners.slid_part(rng, slide, relief=2)
    result = icp(*((image / [1, 1, depth]).round() * [1, 1, depth] for image in (source, target)))
    assert error(result.transform, truth, source) < min(0.2 * depth, 5 * result.target_error(source).mean())


@pytest.mark.parametrize("noise", ["correlated over 2 pixels", "an offset for each line", "white, on 16 lines"])
def test_the_region_covers_the_truth_under_a_scanners_noise(rng, noise):
    trials = [scanners.range_images(rng, noise) for _ in range(20)]
    assert sum(icp(source, target).pvalue(truth) > 0.05 for source, target, truth in trials) >= 16


def test_planar_scans_are_solved_in_their_plane(rng):
    truth, room, covered = station(3, 0.15, 0.1), scanners.room(rng), 0
    for _ in range(12):
        source, target = (scan * [1, 1, 0] for scan in sweeps(rng, room, truth, [0], 600))
        result = icp(source, target)
        assert_allclose(result.transform[2], [0, 0, 1, 0], atol=1e-12)
        covered += result.pvalue(truth) > 0.05
    assert covered >= 10
    away = G.random_point(1, rng)[0]
    assert error(match(G.act(G.inverse(away), source), target).transform @ G.inverse(away), truth, source) < 0.005


@pytest.mark.parametrize("missing", [0, np.nan])
@pytest.mark.parametrize("counts", [(500, 4000), (4000, 500)])
def test_missing_echoes_are_left_out_and_counted(rng, missing, counts):
    source, target = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, n) for n in counts), 0.002, station(3, 0.05))
    plain = icp(source, target)
    holed = np.insert(source, np.full(900, 7), missing, axis=0), np.insert(target, [0, 0], missing, axis=0)
    result, kept = icp(*holed), [cloud.copy() for cloud in holed]
    for cloud in holed:  # pairs are found when they are first read
        cloud[:] = 1
    result = pickle.loads(pickle.dumps(result))
    assert result.n_missing == (900, 2)
    assert np.array_equal(result.transform, plain.transform)
    moved, partners = G.act(result.transform, kept[0][result.pairs[:, 0]]), kept[1][result.pairs[:, 1]]
    assert_allclose(result.residuals, partners - moved, atol=1e-12)
    assert np.linalg.norm(result.residuals, axis=1).mean() < 0.04


def test_a_repeating_surface_has_a_second_pose(rng):
    images = [scanners.raster(rng, height=lambda x, y: 2 * np.sin(x / 3) + 2 * np.sin(y / 3)) for _ in "ab"]
    result = icp(*shapes.scans(rng, *(image.reshape(-1, 3) for image in images), 0.05, G.identity))
    assert_allclose(result.transform, G.identity, atol=0.05)
    periods = result.alternative[:2, 3] / (6 * np.pi)
    assert periods.round().any()
    assert_allclose(periods, periods.round(), atol=0.01)
    assert_allclose(result.inverse().alternative @ result.alternative, G.identity, atol=1e-9)


def test_symmetries_give_a_second_pose(rng):
    markers = rng.normal(size=(8, 3))
    markers, box = np.vstack([markers, markers * [-1, -1, 1]]), [shapes.box(rng, 2000) for _ in "ab"]
    for source, target in ([markers, markers], box):
        result = match(*shapes.scans(rng, source, target, 0.002, G.random_point(1, rng)[0]))
        assert np.trace(G.inverse(result.transform) @ result.alternative) == pytest.approx(0, abs=0.01)  # a half turn
    assert match(markers[:11], markers[:11] + 1).alternative is None


@pytest.mark.parametrize("scene", ["corridor", "bare ground"])
def test_rings_do_not_fix_a_pose_that_the_scene_leaves_free(rng, scene):
    boxes = scanners.corridor() if scene == "corridor" else scanners.street(rng)[:1]
    with pytest.raises(ValueError, match="not unique"):
        icp(*sweeps(rng, boxes, station(2, 0.5), SIXTEEN_RINGS if scene == "corridor" else SPINNING, 300))


def test_progress_is_reported(rng):
    shares = {}
    with listening(lambda task, share: shares.setdefault(task, []).append(share)):
        icp(*scanners.range_images(rng, "white")[:2])
    assert [(each[-1], sorted(each) == each) for each in shares.values()] == [(1, True)] * 2


def test_real_lidar(shared_data):
    source, target = (read_points(shared_data / "points" / f"lidar_{name}.ply") for name in ("source", "target"))
    truth = np.loadtxt(shared_data / "points" / "lidar_source_to_target.txt")
    for result in [match(source, target), *(icp(source, target, max_distance=limit) for limit in (None, 0.5, 5))]:
        assert np.linalg.norm((result.transform - truth)[:3, 3]) < 0.03
        assert result.alternative is None


def test_real_scan_lines(shared_data):
    scan = read_points(shared_data / "points" / "bun000.ply")
    line = np.append(0, np.cumsum(np.diff(scan[:, 0]) < 0)) % 6
    results = [icp(scan[line == a], scan[line == b]) for a, b in itertools.combinations(range(6), 2)]
    assert np.mean([error(result.transform, G.identity, scan[::20]) for result in results]) < 6e-5
    assert sum(result.pvalue(G.identity) > 0.05 for result in results) >= 14


def test_a_real_radar_scan_stays_in_its_plane(shared_data):
    source, target = (read_points(shared_data / "points" / f"multisensor_{name}.xyz") for name in ("radar", "lidar"))
    for result in (icp(source, target, max_distance=1), match(source, target)):
        assert_allclose(result.transform[2], [0, 0, 1, 0], atol=1e-6)
        assert np.median(KDTree(target).query(G.act(result.transform, source))[0]) < 0.08  # 0.21 at the start
