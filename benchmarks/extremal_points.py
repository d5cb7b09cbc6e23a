"""Extremal points: the time and memory to find them, and the accuracy of registering by them."""

import sys
import time
import tracemalloc
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import numpy as np
from images import DATA, mattes, to_itk
from scipy import ndimage
from timing import duration, seconds, table, times

from geodesica.imaging import Field
from geodesica.io import read_image
from geodesica.manifolds import SE3
from geodesica.registration import (
    NoMatchError,
    compare_registrations,
    extremal_points,
    register_features,
    register_images,
)

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from lumps import any_pose, lump, noisy, sampled

_TRIALS = ["Runs", "Refused", "Frames matched", "Error", "Worst", "Predicted", "In the 95% region"]


def _skull(step: int = 1) -> Field:
    scan = read_image(DATA / "ct_skull" / "axial_1mm.nii.gz")
    blurred = scan if step == 1 else Field(ndimage.gaussian_filter(scan.values, 0.35 * step), scan.affine)
    return blurred.compute((slice(None, None, step),) * 3)


def _gap(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> float:
    return float(np.sqrt(((SE3().act(first, points) - SE3().act(second, points)) ** 2).sum(axis=1).mean()))


def speed() -> str:
    def row(name: str, image: Field) -> list[str]:
        tracemalloc.start()
        points = extremal_points(image)
        peak = tracemalloc.get_traced_memory()[1] / image.values.nbytes
        tracemalloc.stop()
        own, start = seconds(lambda: extremal_points(image)), time.perf_counter()
        ndimage.gaussian_filter(image.values, points.scale / image.voxel_size, order=1)
        ratio = 20 * (time.perf_counter() - start) / own
        return [name, f"{image.values.size:,}", f"{len(points):,}", duration(own), times(ratio), f"{peak:.1f}"]

    half, whole = _skull(2), _skull()
    extremal_points(half)
    rows = [row("2 mm", half), row("1 mm", whole)]
    rows.append(row("1 mm, eight side by side", Field(np.tile(whole.values, (2, 2, 2)), whole.affine)))
    return table(["Image", "Voxels", "Frames", "Time", "20 Gaussian filters", "Memory"], rows)


def _trials(cases: Iterable[tuple[Field, Field, np.ndarray]]) -> list[str]:
    runs, refused = [], 0
    for source, target, truth in cases:
        try:
            result = register_features(source, target)
        except NoMatchError:
            refused += 1
            continue
        error = _gap(result.transform, truth, result.source_points.frames[:, :3, 3])
        runs.append([result.n_matched, error, result.object_error, result.pvalue(truth) > 0.05])
    counts = [str(len(runs) + refused), str(refused)]
    if not runs:
        return [*counts, *[""] * 5]
    matched, errors, predicted, covered = np.transpose(runs)
    lengths = (f"{value:.2g}" for value in (errors.mean(), errors.max(), predicted.mean()))
    return [*counts, f"{matched.mean():,.0f}", *lengths, f"{covered.mean():.0%}"]


def _copy(scan: Field, generator: np.random.Generator, noise: float, shared: bool) -> tuple[Field, Field, np.ndarray]:
    truth, centre = any_pose(generator, 8), scan.to_world((np.array(scan.shape) - 1) / 2)
    truth[:3, 3] += centre - truth[:3, :3] @ centre
    back = np.linalg.solve(truth @ scan.affine, scan.affine)
    values = ndimage.affine_transform(scan.values, back, order=1, cval=0 if shared else scan.values.min())
    errors = ndimage.gaussian_filter(generator.standard_normal(scan.shape, np.float32), float(shared))
    return scan, Field(values + noise / errors.std() * errors, scan.affine), truth


def _copies(scan: Field, *cases: tuple[str, float, bool, int]) -> str:
    generator = np.random.default_rng(7)
    rows = [[name, *_trials(_copy(scan, generator, *how) for _ in range(runs))] for name, *how, runs in cases]
    return table(["Copy", *_TRIALS], rows)


def copies() -> str:
    return _copies(_skull(), ("1 mm, white noise of 20 HU", 20, False, 15))


def coarse_copies() -> str:
    white = "2 mm, white noise of 100 HU", 100, False, 15
    return _copies(_skull(2), white, ("2 mm, correlated noise of 60 HU, padded with water", 60, True, 40))


def phantoms() -> str:
    generator = np.random.default_rng(7)

    def case(noise: float, related: bool) -> tuple[Field, Field, np.ndarray]:
        shape, truth = lump(generator), any_pose(generator)
        images = sampled(shape, (48,) * 3), sampled(shape if related else lump(generator), (48,) * 3, pose=truth)
        return noisy(images[0], noise, generator), noisy(images[1], noise, generator), truth

    cases = [("One lump, 2% noise", 0.02, True, 150), ("One lump, 8% noise", 0.08, True, 100)]
    cases.append(("Two different lumps", 0.02, False, 50))
    return table(
        ["Images", *_TRIALS], [[name, *_trials(case(*how) for _ in range(runs))] for name, *how, runs in cases]
    )


def real_pairs() -> str:
    rows = []
    for folder in ("ct_skull", "t1_repeats"):
        scans = {path.name.split(".")[0]: read_image(path) for path in sorted((DATA / folder).glob("*.nii.gz"))}
        results = {}
        for first, second in combinations(scans, 2):
            source, target = scans[first], scans[second]
            result, other = register_features(source, target), register_images(source, target)
            results[first, second], points = result, result.source_points.frames[:, :3, 3]
            row = [f"{first} to {second}", f"{result.n_matched:,} of {len(points):,}"]
            row += [f"{value:.2g}" for value in (result.object_error, result.corner_error)]
            row += [f"{_gap(result.transform, other.transform, points):.2f}"]
            row += [f"{compare_registrations(result, other).squared_mahalanobis:.1f}"]
            rows.append([*row, *(_race(source, target) if len(results) == 1 else [""] * 3)])
        for a, b, c in combinations(scans, 3):
            way, direct = results[b, c].compose(results[a, b]), results[a, c]
            gap = _gap(way.transform, direct.transform, direct.source_points.frames[:, :3, 3])
            square = compare_registrations(way, direct).squared_mahalanobis
            rows.append([f"Loop of {a}, {b} and {c}", "", "", "", f"{gap:.2f}", f"{square:.1f}", "", "", ""])
    headers = ["Scans", "Frames matched", "On the object", "At the corners", "Gap", "μ²"]
    return table([*headers, "Time", "`register_images`", "SimpleITK"], rows)


def _race(source: Field, target: Field) -> list[str]:
    own, images = seconds(lambda: register_features(source, target)), (to_itk(source), to_itk(target))
    peers = seconds(lambda: register_images(source, target)), seconds(lambda: mattes(*images))
    return [duration(own), *(times(peer / own) for peer in peers)]
