"""Interpolation, filters and extrapolation of tensor fields."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pyriemann.geometry.mean import mean_riemann
from scipy.spatial.transform import Rotation
from timing import duration, seconds, table

from geodesica.imaging import (
    Field,
    anisotropic_filter,
    extrapolate,
    gaussian_filter,
    harmonic_filter,
    interpolate,
    resample,
)
from geodesica.io import read_tensors
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, LogEuclidean

BRAIN = Path(__file__).resolve().parents[2] / "shared/data/tensors/fsl_ortho_tensor.nii.gz"
METRIC = AffineInvariant(SPD(3))


def _operations(field: Field) -> dict[str, Callable[[], object]]:
    generator, cells = np.random.default_rng(0), np.argwhere(field.mask)
    positions = field.to_world(cells + generator.uniform(-0.5, 0.5, cells.shape))
    sources = generator.choice(cells, 1250, replace=False)
    sparse = field.to_world(sources), field.values[tuple(sources.T)], field
    move = np.eye(4)
    move[:3, :3] = Rotation.from_rotvec([0.02, 0.03, 0.04]).as_matrix()
    return {
        "`interpolate`, a position in each voxel": partial(interpolate, field, positions),
        "`resample`, turned by 3°": partial(resample, field, field, move),
        "`gaussian_filter`, σ = 3 mm": partial(gaussian_filter, field, 3),
        "The same, log-Euclidean": partial(gaussian_filter, field, 3, metric=LogEuclidean(SPD(3))),
        "`harmonic_filter`, time 4.5 mm²": partial(harmonic_filter, field, 4.5),
        "`anisotropic_filter`": partial(anisotropic_filter, field),
        "`extrapolate`, 1,250 sources": partial(extrapolate, *sparse),
        "The same, with attachment": partial(extrapolate, *sparse, sigma=3),
    }


def _copies(function: Callable[[], object], field: Field) -> str:
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / field.values.nbytes:.1f}"


def whole_brain() -> str:
    brain = read_tensors(BRAIN, "fsl")
    rows = [[name, duration(seconds(run)), _copies(run, brain)] for name, run in _operations(brain).items()]
    return table([f"{brain.mask.sum():,} voxels", "Time", "Peak memory, in copies of the field"], rows)


def ten_brains() -> str:
    brain = read_tensors(BRAIN, "fsl")
    for run in _operations(Field(brain.values[28:44, 28:44, 10:26], brain.affine)).values():
        run()  # loads the kernels
    large, rows = Field(np.tile(brain.values, (1, 2, 5, 1, 1)), brain.affine), []
    for name, run in _operations(large).items():
        start = time.perf_counter()
        copies = _copies(run, large)
        rows.append([name, duration(time.perf_counter() - start), copies])
    return table([f"{large.mask.sum():,} voxels", "Time", "Peak memory, in copies of the field"], rows)


def beside_pyriemann() -> str:
    brain = read_tensors(BRAIN, "fsl")
    chosen, rows = np.random.default_rng(0).choice(np.argwhere(brain.mask), 100, replace=False), []

    def loop(radius: int) -> list[np.ndarray]:
        offsets, means = np.indices((2 * radius + 1,) * 3).reshape(3, -1).T - radius, []
        weights = np.exp(-0.5 * np.square(3 * offsets / radius).sum(axis=1))
        for voxel in chosen:
            inside = np.flatnonzero(((voxel + offsets >= 0) & (voxel + offsets < brain.shape)).all(axis=1))
            inside = inside[brain.mask[tuple((voxel + offsets[inside]).T)]]
            means.append(mean_riemann(brain.values[tuple((voxel + offsets[inside]).T)], sample_weight=weights[inside]))
        return means

    for radius in (1, 2, 3):  # with voxels of 3 mm and `truncate=3`, also σ in mm
        ours = seconds(partial(gaussian_filter, brain, radius)) / brain.mask.sum()
        theirs = seconds(partial(loop, radius)) / len(chosen)
        gap = METRIC.dist(gaussian_filter(brain, radius).values[tuple(chosen.T)], loop(radius)).max()
        rows.append([f"{2 * radius + 1}³", duration(ours), f"{theirs / ours:.0f}×", f"{gap:.0e}"])
    return table(["Window", "Time per voxel", "pyRiemann", "Largest distance between results"], rows)


def _fibres(angles: np.ndarray) -> np.ndarray:
    directions = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=-1)
    return 0.3 * np.eye(3) + 1.4 * directions[..., :, None] * directions[..., None, :]


def _phantoms(shape: tuple[int, int, int]) -> dict[str, np.ndarray]:
    x, y, _ = np.indices(shape) / shape[0]

    def bundle(centre: float, inner: float, outer: float) -> np.ndarray:
        radius = np.hypot(x - centre, y - centre)[..., None, None]
        along = _fibres(np.arctan2(y - centre, x - centre) + np.pi / 2)
        return np.where((radius > inner) & (radius < outer), along, 0.8 * np.eye(3))

    return {
        "Two constant halves": _fibres(np.pi / 2 * (x >= 0.5)),
        "Two halves that turn by 45°": _fibres(np.pi / 2 * (x >= 0.5) + np.pi / 4 * y),
        "A quarter arc in isotropic tissue": bundle(0, 0.45, 0.75),
        "A tight ring in isotropic tissue": bundle(0.5, 0.22, 0.4),
    }


def phantoms() -> str:
    shapes, generator, rows = [(32, 32, 16), (64, 64, 1)], np.random.default_rng(0), {}
    for shape in shapes:
        for name, clean in _phantoms(shape).items():
            noise = generator.normal(scale=0.15, size=(*shape, 6)) * np.sqrt([1, 2, 2, 1, 2, 1])
            noisy = METRIC.chart(clean).from_coords(noise)
            before, after = (
                METRIC.squared_dist(x, clean).mean() for x in (noisy, anisotropic_filter(Field(noisy)).values)
            )
            rows.setdefault(name, [name]).append(f"{np.sqrt(before / after):.1f}×")
    return table(["Fall in RMS error", *("×".join(map(str, shape)) for shape in shapes)], rows.values())
