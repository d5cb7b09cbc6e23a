"""A real brain scanned again and again in simulation: accuracy, and speed beside SimpleITK."""

import time
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from images import DATA, GROUP, foreground, mattes, offset, to_itk
from scipy import ndimage
from timing import duration, table, times

from geodesica._kernels.runtime.threads import serial_blas
from geodesica.imaging import Field, interpolate
from geodesica.io import read_image
from geodesica.registration import SeriesRegistration, register_series

LESION, CONTRAST = np.array([24.0, 10, 22]), 0.6  # from the brain's centre, in mm; and its share of the intensity


class Study(NamedTuple):
    scans: list[Field]
    poses: np.ndarray
    """From each scan to the brain."""
    brain: Field
    lesion: np.ndarray


def simulate(brain: Field, count: int, seed: int = 0, radius: float = 12, contrast: float = CONTRAST) -> Study:
    """Moves of up to 10° and 10 mm, gains from 1 to 2.2, biases of up to ±20%, Rician noise of 2%, a growing lesion."""
    generator, centre = np.random.default_rng(seed), foreground(brain).mean(axis=0)
    positions = brain.to_world(np.moveaxis(np.indices(brain.shape), 0, -1))
    distances, tissue = np.linalg.norm(positions - centre - LESION, axis=-1), brain.values > brain.values.mean()
    scans, poses, noise = [], [], 0.02 * np.median(brain.values[tissue])
    for share, gain in zip(np.linspace(0, 1, count), generator.permutation(np.linspace(1, 2.2, count)), strict=True):
        anatomy = brain.values * (1 - (1 - contrast) * (share * radius - distances).clip(0, 1))
        poses.append(offset(generator, centre, *generator.uniform(0, 10, 2)))
        values = ndimage.affine_transform(anatomy, np.linalg.solve(brain.affine, poses[-1] @ brain.affine), order=1)
        waves = np.cos(np.float32(positions @ generator.normal(size=(3, 4)) / 70 + generator.uniform(0, 7, 4))).sum(-1)
        waves -= waves[tissue].mean()
        values *= 1 + 0.2 * (waves / abs(waves[tissue]).max()).clip(-1.5, 1.5)
        real, imaginary = noise * generator.standard_normal((2, *brain.shape), np.float32)
        scans.append(Field(gain * np.hypot(values + real, imaginary), brain.affine))
    return Study(scans, np.array(poses), brain, centre + LESION)


def accuracy(study: Study, result: SeriesRegistration) -> tuple[float, float, float, float]:
    """The worst RMS error of a pose, the coverage of 95% regions, the variation of tissue, the lesion's contrast."""
    to_first, brain = GROUP.inverse(study.poses[0]), study.brain
    points = brain.to_world(np.argwhere(ndimage.binary_erosion(brain.values > brain.values.mean(), iterations=2))[::37])
    points = GROUP.act(to_first, points[np.linalg.norm(points - study.lesion, axis=1) > 30])
    truths = to_first @ study.poses
    errors = [GROUP.act(gap, points) - points for gap in result.poses @ GROUP.inverse(truths)]
    twists = GROUP.group_log(GROUP.inverse(result.poses) @ truths)[1:]
    squares = np.vecdot(twists, np.linalg.solve(result.covariances[1:], twists[..., None])[..., 0])
    values = np.array([interpolate(image, points) for image in result.images])
    core = GROUP.act(to_first, study.lesion + 2.0 * (np.indices((3, 3, 3)).reshape(3, -1).T - 1))
    first, last = (interpolate(result.images[index], core).mean() for index in (0, -1))
    variation = np.sqrt(np.nanmean(values.var(axis=0, ddof=1) / values.mean(axis=0) ** 2))
    return np.sqrt(3 * np.mean(np.square(errors), axis=(1, 2))).max(), np.mean(squares < 12.59), variation, last / first


def _row(brain: Field, count: int, raced: int) -> list[str]:
    """SimpleITK is timed on `raced` of our pairs, evenly chosen."""
    study = simulate(brain, count)
    began = time.perf_counter()
    result = register_series(study.scans)
    own, taken = time.perf_counter() - began, []
    for first, second in result.pairs[np.linspace(0, len(result.pairs) - 1, raced).astype(int)]:
        pair = to_itk(study.scans[second]), to_itk(study.scans[first])
        began = time.perf_counter()
        mattes(*pair)
        taken.append(time.perf_counter() - began)
    error, covered, variation, contrast = accuracy(study, result)
    sizes = [str(count), f"{brain.mask.size / 1e6:.1f} M", str(len(result.pairs))]
    figures = [f"{error:.2f} mm", f"{covered:.0%}", f"{variation:.1%}", f"{contrast:.2f}"]
    return [*sizes, *figures, duration(own), times(np.mean(taken) * len(result.pairs) / own)]


def beside_simpleitk() -> str:
    with serial_blas() as threads:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    brain, head = (read_image(DATA / name) for name in ("flash_t1.nii.gz", "chris_t1.nii.gz"))
    register_series(simulate(brain, 2).scans)
    headers = ["scans", "voxels each", "pairs", "worst pose", "covered", "tissue varies", "lesion", "time", "speed"]
    return table(headers, [_row(brain, 6, 4), _row(brain, 24, 18), _row(head, 6, 3)])
