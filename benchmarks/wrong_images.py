"""How often a registration of images or of landmarks is far more wrong than it says."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from images import CRITERIA, DATA, GROUP, noisy_pair, offset
from landmarks import RATERS
from timing import table
from ultrasound import simulate_ultrasound

from geodesica.imaging import Field
from geodesica.io import read_image, read_points
from geodesica.registration import Registration, register_images, register_points

HEADS = [
    ("images/chris_PD", "images/chris_t1"),
    ("images/flash_t1", "images/epi_t2"),
    ("images/t1_repeats/t1_HFS", "images/t1_repeats/t1_HFDL"),
    ("images/dwi", "images/T2w"),
]
FURTHER = [
    ("images/ct_skull/tilt_a", "images/ct_skull/axial_1mm"),
    ("images/ct_skull/tilt_b", "images/ct_skull/tilt_a"),
    ("images/t1_repeats/t1_HFP", "images/t1_repeats/t1_HFDR"),
    ("dwi/prisma_axis", "tensors/fsl_ortho_FA"),
    ("dwi/canon_9000", "dwi/canon_37000"),
]


class Case(NamedTuple):
    register: Callable[[], Registration]
    truth: np.ndarray
    points: np.ndarray
    """Of the source, where errors are measured."""
    step: float


@cache
def _scan(name: str) -> Field:
    field = read_image(DATA.parent / f"{name}.nii.gz")
    return Field(field.values[..., 0], field.affine) if field.point_shape else field


@cache
def _whole_pose(source: str, target: str) -> np.ndarray:
    return register_images(_scan(source), _scan(target)).transform


def _bright(field: Field) -> np.ndarray:
    indices = np.argwhere(field.values[::2, ::2, ::2] > field.values.mean()) * 2
    return field.to_world(indices[:: len(indices) // 3000 + 1])


def _shared(source: Field, target: Field, truth: np.ndarray) -> np.ndarray:
    """The bright points of the source that the target's grid holds."""
    points, to_voxels = _bright(source), np.linalg.solve(target.affine, truth)
    voxels = points @ to_voxels[:3, :3].T + to_voxels[:3, 3]
    return points[((voxels >= -0.5) & (voxels <= np.subtract(target.shape, 0.5))).all(axis=1)]


def _part(field: Field, middle: np.ndarray, sizes: np.ndarray) -> Field:
    """A box of these sizes in mm, about a world position as far as the grid allows."""
    counts = np.minimum(np.ceil(sizes / field.voxel_size), field.shape).astype(int)
    centre = np.linalg.solve(field.affine, [*middle, 1])[:3]
    first = np.clip(np.rint(centre - counts / 2), 0, field.shape - counts).astype(int)
    affine = field.affine.copy()
    affine[:3, 3] = field.to_world(first)
    return Field(field.values[tuple(map(slice, first, first + counts))], affine)


def _cut(field: Field, shared: np.ndarray, kind: str, generator: np.random.Generator) -> Field:
    middle, axis = generator.choice(shared), generator.integers(3)
    if kind == "edge":
        axis = abs(field.affine[2, :3] / field.voxel_size).argmax()
        heights = generator.choice([-1, 1]) * field.to_voxel(shared)[:, axis] * field.voxel_size[axis]
        middle = shared[abs(heights - (np.quantile(heights, 0.998) - 12.5)).argmin()]
    return _part(field, middle, np.full(3, 70) if kind == "box" else np.where(np.arange(3) == axis, 25, np.inf))


def real(pairs: list[tuple[str, str]], kind: str, generator: np.random.Generator) -> Iterator[Case]:
    for names in itertools.cycle(pairs):
        source, target, truth = *map(_scan, names), _whole_pose(*names)
        if generator.random() < 0.5:
            source, target, truth = target, source, GROUP.inverse(truth)
        shared = _shared(source, target, truth)
        if kind != "whole" and generator.random() < 0.5:
            source = _cut(source, shared, kind, generator)
        elif kind != "whole":
            target = _cut(target, GROUP.act(truth, shared), kind, generator)
        points = _shared(source, target, truth)
        degrees = generator.uniform(0, 180 if kind == "whole" else 20)
        start = truth @ offset(generator, points.mean(axis=0), degrees, generator.uniform(0, 50))
        register = partial(register_images, source, target, "mi", start, random_state=generator.integers(1000))
        yield Case(register, truth, points, min(*source.voxel_size, *target.voxel_size))


def textures(generator: np.random.Generator) -> Iterator[Case]:
    for criterion in itertools.cycle(CRITERIA):
        noise, grain = generator.choice([0.03, 0.1, 0.3]), generator.choice([0, 1.5, 3])
        source, target, truth = noisy_pair(generator.integers(10**6), noise, grain)
        yield Case(partial(register_images, source, target, criterion), truth, _bright(source), 1)


def ultrasound(generator: np.random.Generator) -> Iterator[Case]:
    t1 = _scan("images/flash_t1")
    while True:
        scan = simulate_ultrasound(t1, generator.integers(1000), voxel=1.5)
        points = _bright(scan)
        for criterion in CRITERIA:
            start = offset(generator, points.mean(axis=0), 20, 50)
            yield Case(partial(register_images, t1, scan, criterion, start), np.eye(4), points, 1.5)


def raters(robust: bool, generator: np.random.Generator) -> Iterator[Case]:
    sets = np.array([read_points(path) for path in sorted(RATERS.glob("*.fcsv"))])
    for count in itertools.cycle([5, 6, 8, 12, 32]):
        source, target = generator.choice(sets, 2, replace=False)[:, generator.permutation(32)[:count]]
        yield Case(partial(register_points, source, target, robust=robust), np.eye(4), source, 1)


def outcome(case: Case) -> list[float]:
    """The RMS error, the stated one, and the error of the second pose. NaN where there is none."""
    try:
        result = case.register()
    except ValueError:
        return [np.nan] * 3

    def error(pose: np.ndarray | None) -> float:
        if pose is None:
            return np.nan
        return np.sqrt(np.mean((GROUP.act(pose, case.points) - GROUP.act(case.truth, case.points)) ** 2) * 3)

    stated = np.sqrt(np.mean(result.target_error(case.points) ** 2))
    return [error(result.transform), stated, error(result.alternative)]


def count(scale: int = 1, seed: int = 0) -> str:
    generator = np.random.default_rng(seed)
    kinds = {
        "whole": "whole, from any orientation",
        "slab": "one cut to a 25 mm slab",
        "edge": "one cut to its top or bottom 25 mm",
        "box": "one cut to a 70 mm box",
    }
    groups = {
        f"{name}, {label}": (real(pairs, kind, generator), (1 if kind == "edge" else 2) * len(pairs))
        for name, pairs in [("Real scans", HEADS), ("Further scans", FURTHER)]
        for kind, label in kinds.items()
    }
    groups |= {
        "Simulated textures": (textures(generator), 27),
        "Simulated ultrasound": (ultrasound(generator), 9),
        "5 to 32 placed landmarks": (raters(False, generator), 1000),
        "The same, robust": (raters(True, generator), 1000),
    }
    rows = []
    for name, (cases, number) in groups.items():
        results = [[*outcome(case), case.step] for case in itertools.islice(cases, scale * number)]
        errors, stated, second, steps = np.transpose(results)
        wrong = (errors > 5 * stated) & (errors > steps / 10)
        counts = np.isnan(errors), ~np.isnan(second), wrong, wrong & np.isnan(second)
        rows.append([name, f"{len(errors):,}", f"{np.nanmedian(errors):.2f}", *(str(k.sum()) for k in counts)])
    headers = ["Cases", "Runs", "Median error", "Refused", "Second pose", "Wrong", "Wrong, no second pose"]
    return table(headers, rows)
