"""Registration of images: beside SimpleITK, against simulated ultrasound, and the calibration of its covariance."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from timing import duration, table
from ultrasound import simulate_ultrasound

from geodesica._kernels.runtime.threads import serial_blas
from geodesica.imaging import Field
from geodesica.io import read_image
from geodesica.manifolds import SE3
from geodesica.registration import register_images

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "images"
CRITERIA = ("mi", "cr", "bcr")
LPS = np.diag([-1.0, -1, 1, 1])
SUCCESS = 3.0  # mm
GROUP = SE3()


def matrix_of(transform: sitk.Transform) -> np.ndarray:
    images = np.array([transform.TransformPoint(point) for point in np.eye(4, 3).tolist()])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([(images[:3] - images[3]).T, images[3]])
    return LPS @ matrix @ LPS


def to_itk(field: Field) -> sitk.Image:
    image, affine = sitk.GetImageFromArray(field.values.T.astype(np.float32)), LPS @ field.affine
    image.SetSpacing(field.voxel_size.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / field.voxel_size).ravel().tolist())
    return image


def real_pair(enlarge: float = 1) -> tuple[Field, Field, np.ndarray]:
    """T1 and T2, interpolated to `enlarge` times as many voxels, and the reference transform."""
    fields = [read_image(DATA / name) for name in ("flash_t1.nii.gz", "epi_t2.nii.gz")]
    if enlarge != 1:
        for index, field in enumerate(fields):
            values = ndimage.zoom(field.values, enlarge ** (1 / 3), order=1)
            steps = (np.array(field.shape) - 1) / (np.array(values.shape) - 1)
            fields[index] = Field(values, field.affine @ np.diag([*steps, 1]))
    return *fields, matrix_of(sitk.ReadTransform(str(DATA / "t1_to_t2_rigid.tfm")))


def offset(generator: np.random.Generator, centre: np.ndarray, degrees: float, length: float) -> np.ndarray:
    """A turn about `centre` and a shift, of these sizes, in random directions."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in generator.normal(size=(2, 3)))
    move = GROUP.group_exp([*np.radians(degrees) * axis, 0, 0, 0])
    move[:3, 3] = centre - move[:3, :3] @ centre + length * direction
    return move


def mean_error(found: np.ndarray, truth: np.ndarray, points: np.ndarray) -> float:
    return np.linalg.norm(GROUP.act(found, points) - GROUP.act(truth, points), axis=1).mean()


def foreground(field: Field) -> np.ndarray:
    return field.to_world(np.argwhere(field.values[::3, ::3, ::3] > 0) * 3)


def mattes(source: sitk.Image, target: sitk.Image) -> np.ndarray:
    """SimpleITK from the centres of mass, at three resolutions, with random samples and no gradient images."""
    # With fewer samples, or a relaxation of 0.5, it stops a millimetre or more short.
    samples = np.array([5000, 10_000, 30_000])
    shrink = max(round(2 / source.GetSpacing()[0]), 1) * np.array([4, 2, 1])
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel(np.minimum(samples * shrink**3 / source.GetNumberOfPixels(), 1), 1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(
        2.0, 0.01, 200, relaxationFactor=0.7, gradientMagnitudeTolerance=1e-8
    )
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel(shrink.tolist())
    method.SetSmoothingSigmasPerLevel([4, 2, 0])
    moments = sitk.CenteredTransformInitializerFilter.MOMENTS
    method.SetInitialTransform(sitk.CenteredTransformInitializer(source, target, sitk.Euler3DTransform(), moments))
    return matrix_of(method.Execute(source, target))


def _race(enlarge: float, n_starts: int) -> list[list[str]]:
    source, target, truth = real_pair(enlarge)
    points, generator = foreground(source), np.random.default_rng(0)
    runs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(n_starts):
        move = truth @ offset(generator, points.mean(axis=0), 20, 50)
        moved = Field(source.values, move @ source.affine)
        images = to_itk(moved), to_itk(target)
        for name in (*CRITERIA, "SimpleITK"):
            time.sleep(0.05)
            began = time.perf_counter()
            found = register_images(moved, target, name).transform if name in CRITERIA else mattes(*images)
            runs.setdefault(name, []).append((time.perf_counter() - began, mean_error(found @ move, truth, points)))
    rows, peer = [], np.median(runs["SimpleITK"], axis=0)[0]
    for name, results in runs.items():
        seconds, errors = np.transpose(results)
        size = f"{(source.mask.size + target.mask.size) / 1e6:.1f} M"
        accuracy = f"{np.median(errors):.2f} mm", f"{errors.max():.2f} mm"
        speed = duration(np.median(seconds)), f"{peer / np.median(seconds):.1f}×"
        rows.append([name, size, *accuracy, *speed, _memory(name, enlarge) if name in ("mi", "SimpleITK") else ""])
    return rows


_PEAK = """
import re, images
def resident(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
source, target, _ = images.real_pair({enlarge})
pair = images.to_itk(source), images.to_itk(target)
images.register_images(*images.noisy_pair(0)[:2])
open("/proc/self/clear_refs", "w").write("5")
before = resident("VmRSS")
images.mattes(*pair) if "{name}" == "SimpleITK" else images.register_images(source, target, "{name}")
print(resident("VmHWM") - before)
"""


def _memory(name: str, enlarge: float) -> str:
    """The growth of resident memory during a call, in a process of its own. Linux only."""
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})" + _PEAK.format(**locals())
    return f"{int(subprocess.check_output([sys.executable, '-c', script], timeout=300)) * 1.024e-3:.0f} MB"


def beside_simpleitk() -> str:
    with serial_blas() as threads:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    source, target, _ = real_pair()
    register_images(source, target)  # both warm up
    mattes(to_itk(source), to_itk(target))
    headers = ["method", "voxels", "median error", "worst error", "time", "speed", "extra memory"]
    return table(headers, _race(1, 7) + _race(10, 3))


def against_ultrasound(n_probes: int = 3, n_starts: int = 8) -> str:
    """Pennec's table. Repeatability is the RMS scatter of a scan's successes, at the centre of its fan."""
    t1 = real_pair()[0]
    scans = [simulate_ultrasound(t1, probe) for probe in range(n_probes)]
    rows = []
    for search, length in (False, 20), (True, 50):
        for criterion in CRITERIA:
            generator, errors, squares, dof = np.random.default_rng(0), [], np.zeros(2), 0
            for scan in scans:
                points, twists = foreground(scan), []
                centre = points.mean(axis=0)
                for seed in range(n_starts):
                    start = offset(generator, centre, 20, length)
                    try:
                        found = register_images(t1, scan, criterion, start, search=search, random_state=seed).transform
                    except ValueError:
                        continue
                    if (error := mean_error(found, np.eye(4), points)) < SUCCESS:
                        errors.append(error)
                        twists.append([np.degrees(GROUP.group_log(found)[:3]), GROUP.act(found, centre)])
                if twists:
                    squares += len(twists) * np.var(twists, axis=0).sum(axis=1)
                    dof += len(twists) - 1
            figures = [f"{x:.2f}" for x in (*np.sqrt(squares / dof), np.mean(errors))] if dof else [""] * 3
            success = f"{len(errors) / (n_probes * n_starts):.0%}"
            label = f"20°, {length} mm" + ("" if search else ", `search=False`")
            rows.append([label, criterion, success, *figures])
    return table(["start", "criterion", "success", "σ rot (°)", "σ trans (mm)", "error (mm)"], rows)


def noisy_pair(seed: int, noise: float = 0.1, grain: float = 0) -> tuple[Field, Field, np.ndarray]:
    """A random texture seen twice, in two contrasts, with noise that is correlated over `grain` voxels."""
    generator, shape = np.random.default_rng(seed), (40, 40, 40)
    waves, phases = generator.normal(size=(40, 3)) / 3.5, generator.uniform(0, 2 * np.pi, 40)
    truth = offset(generator, np.full(3, 20.0), 8, 3)
    grid, fields = np.indices(shape).reshape(3, -1).T, []
    for positions, contrast in (GROUP.act(truth, grid), np.tanh), (grid, lambda u: np.exp(-((u - 0.7) ** 2))):
        values = contrast(np.cos(np.float32(positions @ waves.T + phases)).sum(axis=1) / 20**0.5).reshape(shape)
        errors = ndimage.gaussian_filter(generator.normal(size=shape), grain)
        fields.append(Field(values + noise * errors / errors.std()))
    return *fields, truth


def calibration(n_trials: int = 70) -> str:
    rows, points = [], np.indices((3, 3, 3)).reshape(3, -1).T * 15 + 5
    for label, noise, grain in ("white, 0.03", 0.03, 0), ("white, 0.3", 0.3, 0), ("correlated, 0.1", 0.1, 1.5):
        results = []
        for seed in range(n_trials):
            source, target, truth = noisy_pair(seed, noise, grain)
            for criterion in CRITERIA:
                found = register_images(source, target, criterion, search=False)
                real = np.sum((GROUP.act(found.transform, points) - GROUP.act(truth, points)) ** 2, axis=1).mean()
                results.append([found.pvalue(truth) > 0.05, real, np.mean(found.target_error(points) ** 2)])
        means = np.reshape(results, (n_trials, len(CRITERIA), 3)).mean(axis=0)
        for criterion, (covered, real, predicted) in zip(CRITERIA, means, strict=True):
            rows.append([label, criterion, f"{covered:.0%}", f"{real**0.5:.3f}", f"{predicted**0.5:.3f}"])
    return table(["noise", "criterion", "95% region covers", "RMS error (voxels)", "predicted"], rows)
