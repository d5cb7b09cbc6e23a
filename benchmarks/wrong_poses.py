"""How often `icp` and `match` are confidently wrong, on real scans and on simulated scanners."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from timing import table

from geodesica.io import read_points
from geodesica.manifolds import SE3
from geodesica.registration import icp, match
from geodesica.registration.result import NoMatchError, NotUniqueError

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import scanners
import shapes
from scanners import DOME, SIXTEEN_RINGS, SPINNING, station, sweep

DATA = Path(__file__).parents[2] / "shared" / "data" / "points"
MORE = Path(os.environ.get("MORE_SCANS", DATA))  # results/point-clouds.md says how to make these files
_MILK = "milk_cartoon_all_small_clorox.pcd"
G = SE3()
SCENES = scanners.room, scanners.street, scanners.yard


class Case(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    truth: np.ndarray | None
    """None if the clouds have nothing in common."""
    start: np.ndarray | None = G.identity
    """That of `icp`, or None for `match`."""
    solvable: bool = True
    doubt: float = 0.0
    """The RMS error of `truth` itself."""


def _anywhere(rng, case: Case) -> Case:
    pose = G.random_point(1, rng)[0]
    source = G.act(G.inverse(pose), case.source[case.source.any(axis=1)])
    return case._replace(source=source, truth=None if case.truth is None else case.truth @ pose, start=None)


def _both(rng, case: Case) -> list[Case]:
    return [case, _anywhere(rng, case)]


def _sweeps(rng, boxes, truth, *scanner, **options) -> Case:
    return Case(*(sweep(rng, boxes, pose, *scanner, **options) for pose in (truth, G.identity)), truth)


def _step(rng, length: float, degrees: float) -> np.ndarray:
    tilt = G.group_exp([*rng.normal(0, 0.01, 2), 0, 0, 0, 0])
    return station(rng.uniform(-degrees, degrees), length, rng.uniform(-0.3, 0.3) * length) @ tilt


def _lidar(scene: Callable, longest: float) -> Callable:
    def cases(rng) -> Iterator[Case]:
        for length, rings, bias in itertools.product((0.02, 0.15, 0.4, 1), (SPINNING, SIXTEEN_RINGS), (0, 0.015)):
            truth = _step(rng, length * longest, 10 * length)
            yield from _both(rng, _sweeps(rng, scene(rng), truth, rings, 900, ring_bias=bias))

    return cases


def _odd_sweep(rng, scene: Callable, rings, **options) -> Case:
    truth = _step(rng, rng.uniform(0.05, 1.5), 6) @ station(0, 0, 0, rng.normal(0, 0.05))
    return _sweeps(rng, scene(rng), truth, rings, rng.integers(500, 1200), **options)


def _rings(rng, count: int) -> np.ndarray:
    return rng.uniform(-22, -10) + np.arange(count) * rng.uniform(20, 36) / (count - 1)


def _few_rings(rng) -> Iterator[Case]:
    for scene, count in [*itertools.product(SCENES, (3, 4, 4, 5, 5, 6, 8))] * 4:
        yield _odd_sweep(rng, scene, _rings(rng, count), noise=rng.choice([0.005, 0.02]))


def _unrelated_rings(rng) -> Iterator[Case]:
    for scene, count in [*itertools.product(SCENES, (3, 4, 5, 6, 8))] * 2:
        rings = _rings(rng, count)
        yield Case(*(sweep(rng, scene(rng), G.identity, rings, 700) for _ in "ab"), None, solvable=False)


def _exact_or_pinned(rng) -> Iterator[Case]:
    for scene, reach in [*zip(SCENES, (8, 40, 25), strict=True)] * 4:
        yield from _both(rng, _odd_sweep(rng, scene, SIXTEEN_RINGS, noise=0))
        case = _odd_sweep(rng, scene, SIXTEEN_RINGS, reach=reach, pinned=True)
        yield from (case, case._replace(start=None))


def _stations(rng) -> Iterator[Case]:
    for _ in range(16):
        truth = station(rng.uniform(0, 360), *rng.uniform(-1.5, 1.5, 2))
        yield _sweeps(rng, scanners.room(rng), truth, DOME, 250, cart=True)._replace(start=None)


def _turned_round(rng) -> Iterator[Case]:
    """At the start the walls fit, and the furniture does not."""
    for rings in (SPINNING, SIXTEEN_RINGS) * 10:
        truth = station(rng.normal(180, 8), *rng.normal(0, 0.5, 2))
        yield _sweeps(rng, scanners.room(rng), truth, rings, 500)._replace(solvable=False)


def _planar(rng) -> Iterator[Case]:
    for turns in (360, 1000) * 8:
        yield from _both(rng, _sweeps(rng, scanners.room(rng), station(*rng.normal(0, [4, 0.2, 0.2])), [0], turns))


def _rasters(rng) -> Iterator[Case]:
    for noise in [*scanners.NOISES] * 2:
        yield from _both(rng, Case(*scanners.range_images(rng, noise)))
    for slide, relief in itertools.product((0.1, 0.3, 1, 2.2, 5, 8), (1, 4)):
        yield Case(*scanners.slid_part(rng, slide, relief))


def _parts(rng) -> Iterator[Case]:
    for seed, (shape, cut) in enumerate(
        [*itertools.product((shapes.bumpy_ellipsoid, shapes.height_field), (0.3, 0.6))] * 4
    ):
        truth, first, second = shapes.small_motion(rng), shape(rng, 6000, seed), shape(rng, 4000, seed)
        scans = shapes.scans(rng, first[first[:, 0] > -cut], second[second[:, 0] < cut], 0.003, truth)
        yield from _both(rng, Case(*scans, truth))


def _low_relief(rng) -> Iterator[Case]:
    for height, frequency, bend in itertools.product((0.003, 0.01), (6, 15), (0, 0, 0.3)):
        waves, phases = rng.normal(0, frequency, (2, 40)), rng.uniform(0, 7, 40)
        places, truth = rng.uniform(-1, 1, (2, 20_000, 2)), shapes.small_motion(rng, 0.1, 0.15)
        depths = height * np.sin(places @ waves + phases).sum(axis=-1) / np.sqrt(20) + bend * places[..., 0] ** 2
        yield from _both(rng, Case(*shapes.scans(rng, *np.dstack([places, depths]), 3e-4, truth), truth))


def _repeats(rng) -> Iterator[Case]:
    for period in (12, 17, 25, 33):

        def crate(x, y, period=period):
            return period / 10 * (np.sin(2 * np.pi * x / period) + np.sin(2 * np.pi * y / period))

        images = [scanners.raster(rng, 90, 90, crate).reshape(-1, 3) for _ in "ab"]
        truth = station(0, 0.7 * period)
        yield from _both(rng, Case(*shapes.scans(rng, *images, 0.05, truth), truth, solvable=False))
        empty = _sweeps(rng, scanners.room(rng, 0), station(170, 0.5, 0.2), DOME, 200)
        yield empty._replace(start=None, solvable=False)


def _unsolvable(rng) -> Iterator[Case]:
    for rings, length in itertools.product((SPINNING, SIXTEEN_RINGS, DOME, [0]), (0.3, 0.8)):
        yield from _both(
            rng, _sweeps(rng, scanners.corridor(), station(2, length), rings, 600)._replace(solvable=False)
        )
    for seed in range(3):
        yield _sweeps(rng, scanners.street(rng)[:1], station(5, 0.5), SPINNING, 600)._replace(solvable=False)
        for shape in (shapes.bumpy_ellipsoid, shapes.height_field):
            yield from _both(rng, Case(shape(rng, 3000, seed), shape(rng, 3000, seed + 9), None, solvable=False))
        rooms = (sweep(rng, scanners.room(rng), G.identity, SPINNING, 600) for _ in "ab")
        yield from _both(rng, Case(*rooms, None, solvable=False))


def _scan_lines(rng, path: Path, perspective: bool = False) -> Iterator[Case]:
    """Some lines of a range image against others."""
    scan = read_points(path)
    line = np.append(0, np.cumsum(np.diff(scan[:, 0] / (abs(scan[:, 2]) if perspective else 1)) < 0))
    for every in (3, 4, 6, 8, 12):
        for other in range(1, min(every, 5)):
            yield from _both(rng, Case(scan[line % every == 0], scan[line % every == other], G.identity))


def _lidar_pair() -> tuple[np.ndarray, ...]:
    sweeps = (read_points(DATA / f"lidar_{name}.ply") for name in ("source", "target"))
    return *sweeps, G.projection(np.loadtxt(DATA / "lidar_source_to_target.txt"))


def _real_rings(rng) -> Iterator[Case]:
    """Four to eight of the 32 rings, which are 4/3° apart."""
    *sweeps, truth = _lidar_pair()
    rings = [np.rint(np.degrees(np.arctan2(z, np.hypot(x, y))) * 0.75) for x, y, z in map(np.transpose, sweeps)]
    for every in (4, 6, 8):
        for first in range(every):
            yield Case(*(a[b % every == first] for a, b in zip(sweeps, rings, strict=True)), truth, doubt=0.02)


def _real_lidar(rng) -> Iterator[Case]:
    source, target, truth = _lidar_pair()
    for every in (1, 3, 7):
        yield from _both(rng, Case(source[::every], target[::every], truth, doubt=0.02))
        yield from _both(rng, Case(target[::every], source[::every], G.inverse(truth), doubt=0.02))
    for axis, side in itertools.product((0, 1), (-1, 1)):
        yield from _both(rng, Case(source[side * source[:, axis] > -1], target, truth, doubt=0.02))


def _views(rng, file_name: str, wanted: Callable) -> Iterator[Case]:
    """Pairs of range scans. One is solvable if 30% of a scan is within 1 mm of the other."""
    with np.load(MORE / file_name) as file:
        scans = {name: (file[name].astype(float), file[f"{name}_pose"]) for name in file if "_pose" not in name}
    for names in filter(wanted, itertools.combinations(scans, 2)):
        (source, first), (target, second) = (scans[name] for name in names)
        truth = G.inverse(second) @ first
        near = KDTree(target).query(G.act(truth, source[::20]), distance_upper_bound=1e-3)[0] < 1e-3
        start = G.group_exp(rng.normal(0, [0.02] * 3 + [0.002] * 3)) @ truth
        solvable = near.mean() * max(len(source) / len(target), 1) > 0.3
        yield from _both(rng, Case(source, target, truth, start, solvable, doubt=1e-4))


def _are_first_views(names) -> bool:
    return set(names) <= {"bun000", "bun045", "bun090", "bun180", "bun315"}


def _are_near_views(names) -> bool:
    first, second = (int(name.rpartition("_")[2]) for name in names)
    return min((first - second) % 360, (second - first) % 360) in (24, 72)


def _pair(rng, file_name: str, from_identity: bool = True) -> Iterator[Case]:
    with np.load(MORE / file_name) as file:
        source, target, truth = (file[name].astype(float) for name in ("source", "target", "pose"))
    for every, ways in itertools.product((1, 2, 5), [(source, target, truth), (target, source, G.inverse(truth))]):
        start = G.identity if from_identity else G.group_exp(rng.normal(0, 0.03, 6)) @ G.projection(ways[2])
        yield from _both(rng, Case(ways[0][::every], ways[1][::every], ways[2], start, doubt=0.02))


GROUPS = {
    "Lidar in rooms": _lidar(scanners.room, 1.5),
    "Lidar in streets": _lidar(scanners.street, 3),
    "Lidar of 3 to 8 rings": _few_rings,
    "The same, in unrelated places": _unrelated_rings,
    "Lidar without noise, or with pinned echoes": _exact_or_pinned,
    "Stations that see their cart": _stations,
    "Rooms, from a start half a turn off": _turned_round,
    "Planar scans": _planar,
    "Range images": _rasters,
    "Parts of smooth shapes": _parts,
    "Low relief, level or bent": _low_relief,
    "Repeats and symmetries": _repeats,
    "Corridors, bare ground, unrelated shapes": _unsolvable,
    "Real: scan lines of `bun000`": lambda rng: _scan_lines(rng, DATA / "bun000.ply"),
    "Real: `lidar_*.ply`, thinned and cut": _real_lidar,
    "Real: `lidar_*.ply`, 4 to 8 of its rings": _real_rings,
    "Real: pairs of five views of the bunny": lambda rng: _views(rng, "bunny_scans.npz", _are_first_views),
    "Real: pairs with five more views": lambda rng: _views(rng, "bunny_scans.npz", lambda x: not _are_first_views(x)),
    "Real: laser scans of a car": lambda rng: _pair(rng, "car_scans.npz"),
    "Real, held out: views of the dragon": lambda rng: _views(rng, "dragon_scans.npz", _are_near_views),
    "Real, held out: a room by depth camera": lambda rng: _pair(rng, "kinect_scans.npz", from_identity=False),
    "Real, held out: lines of a depth image": lambda rng: _scan_lines(rng, MORE / _MILK, perspective=True),
}


def outcome(case: Case) -> tuple[str, float]:
    """Whether the result is right, ambiguous, wrong or refused, and the true error over the stated one."""
    try:
        result = match(case.source, case.target) if case.start is None else icp(case.source, case.target, case.start)
    except (NoMatchError, NotUniqueError):
        return "refused", np.nan
    if case.truth is None:
        return "wrong" if result.alternative is None else "ambiguous", np.nan
    points, target = (cloud[cloud.any(axis=1)] for cloud in (case.source, case.target))
    error = np.sqrt(np.mean(np.sum((G.act(result.transform, points) - G.act(case.truth, points)) ** 2, axis=1)))
    stated = np.hypot(np.sqrt(np.mean(result.target_error(points) ** 2)), case.doubt)
    wrong = error > 5 * stated and error > 0.1 * np.median(KDTree(target).query(target[::50], 2)[0][:, 1])
    if wrong and result.alternative is not None:
        return "ambiguous", np.nan
    return "wrong" if wrong else "right" if result.alternative is None else "right, ambiguous", error / stated


def confidently_wrong(seed: int = 100) -> str:
    """Change the rules with other seeds in view."""
    rows, totals = [], np.zeros(5, int)
    for name, cases in GROUPS.items():
        try:
            results = [(*outcome(case), case.solvable) for case in cases(np.random.default_rng(seed))]
        except FileNotFoundError as error:
            rows.append([name, f"needs {Path(error.filename).name}", *[""] * 5])
            continue
        kinds, ratios, solvable = map(np.array, zip(*results, strict=True))
        counts = [
            len(kinds),
            sum(solvable),
            sum(kinds == "wrong"),
            sum((kinds == "refused") & solvable),
            sum("ambiguous" in kind for kind in kinds),
        ]
        totals += counts
        rows.append(
            [
                name,
                *map(str, counts),
                "" if np.isnan(ratios).all() else f"{np.nanmedian(ratios):.1f}, {np.nanmax(ratios):.1f}",
            ]
        )
    header = [
        "scans",
        "cases",
        "solvable",
        "confidently wrong",
        "solvable, refused",
        "second pose given",
        "true / stated error: median, worst",
    ]
    return table(header, [*rows, ["All", *map(str, totals), ""]])


def scanner_noise(trials: int = 200) -> str:
    rows = []
    for noise in scanners.NOISES:
        rng, results = np.random.default_rng(0), []
        for _ in range(trials):
            source, target, truth = scanners.range_images(rng, noise)
            result, some = icp(source, target), source[::50]
            gaps = G.act(result.transform, some) - G.act(truth, some)
            results.append([result.pvalue(truth) > 0.05, np.mean(gaps**2) * 3, np.mean(result.target_error(some) ** 2)])
        covered, true, stated = np.mean(results, axis=0)
        rows.append([noise, f"{covered:.0%}", f"{np.sqrt(true):.2g}", f"{np.sqrt(stated):.2g}"])
    return table(["noise of depth", "covered", "true error", "stated error"], rows)
