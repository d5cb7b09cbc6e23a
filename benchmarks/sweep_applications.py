"""Imaging, registration and curves on the least input, a usual one and ten times that."""

import itertools
from collections.abc import Callable
from functools import cache, partial

import gtsam
import numpy as np
import SimpleITK as sitk
from curve_families import arc
from dipy.core.gradients import gradient_table
from dipy.reconst import dti
from images import to_itk
from landmarks import TRUTH
from pose_graphs import SIGMAS, gtsam_graph, measure, scatter
from pyriemann.geometry.base import expm, logm
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from scipy import ndimage
from timing import Call, Case, sweep

from geodesica import curves, imaging, registration
from geodesica.imaging import Field
from geodesica.manifolds import SE3, SO3, SPD
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LogEuclidean, RiemannianMetric

Calls = tuple[Call, dict[str, Call]]

GROUP, TENSORS, ROTATIONS = SE3(), AffineInvariant(SPD(3)), BiInvariant(SO3())
TURN = GROUP.group_exp([0.02, 0.03, 0.04, 0, 0, 0])
LOOPED = 1000  # peers that loop in Python are left out above this many items


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


@cache
def _field(count: int, metric: RiemannianMetric | None = TENSORS) -> Field:
    """A noisy cube of two halves, with about so many voxels. Without a metric they are numbers."""
    side = round(count ** (1 / 3))
    coords = _normal(side, side, side, metric.manifold.dim if metric else 1)
    coords[side // 2 :] += 3
    return Field(
        metric.chart(metric.manifold.random_point(1, 0)[0]).from_coords(0.1 * coords) if metric else coords[..., 0]
    )


def _positions(field: Field, count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, field.shape[0] - 1, (count, 3))


def _interpolate_tensors(count: int) -> Calls:
    field = _field(100_000)
    positions = _positions(field, count)

    def loop() -> None:
        for (x, y, z), shares in zip(positions.astype(int), positions % 1, strict=True):
            weights = np.einsum("i,j,k", *np.column_stack([1 - shares, shares])).ravel()
            mean_riemann(field.values[x : x + 2, y : y + 2, z : z + 2].reshape(8, 3, 3), sample_weight=weights)

    return partial(imaging.interpolate, field, positions), {"pyRiemann": loop} if count <= LOOPED else {}


def _interpolate_numbers(count: int) -> Calls:
    field = _field(100_000, None)
    positions = _positions(field, count)
    peer = partial(ndimage.map_coordinates, field.values, positions.T.copy(), order=1)
    return partial(imaging.interpolate, field, positions), {"SciPy": peer}


def _resample_numbers(count: int) -> Calls:
    field = _field(count, None)
    itk = partial(sitk.Resample, to_itk(field), sitk.AffineTransform(TURN[:3, :3].T.ravel().tolist(), [0, 0, 0]))
    peers = {"SciPy": partial(ndimage.affine_transform, field.values, TURN[:3, :3].T, order=1), "SimpleITK": itk}
    return partial(imaging.resample, field, field, TURN), peers


def _blur_numbers(count: int) -> Calls:
    field = _field(count, None)
    peers = {
        "SciPy": partial(ndimage.gaussian_filter, field.values, 1, truncate=3),
        "SimpleITK": partial(sitk.DiscreteGaussian, to_itk(field), 1.0),
    }
    return partial(imaging.gaussian_filter, field, 1), peers


def _blur_logarithms(count: int) -> Calls:
    field = _field(count)

    def peer() -> np.ndarray:
        return expm(ndimage.gaussian_filter(logm(field.values), 1, truncate=3, axes=(0, 1, 2)))

    return partial(imaging.gaussian_filter, field, 1, metric=LogEuclidean(SPD(3))), {"pyRiemann and SciPy": peer}


def _on_field(function: Callable[..., object], metric: RiemannianMetric, *arguments: object) -> Callable[[int], Calls]:
    return lambda count: (partial(function, _field(count, metric), *arguments, metric=metric), {})


def _extrapolate(count: int) -> Calls:
    field = _field(count)
    cells = np.random.default_rng(0).integers(field.shape[0], size=(20, 3))
    return partial(imaging.extrapolate, cells, field.values[*cells.T], field), {}


def _segment(count: int) -> Calls:
    field = _field(count)
    return partial(imaging.segment, field, ~np.indices(field.shape).any(axis=0)), {}


def _atlas(count: int) -> Calls:
    shape = _field(count).shape
    values = TENSORS.chart(_field(count).values).from_coords(0.1 * _normal(10, *shape, 6))

    def loop() -> list[np.ndarray]:
        return [mean_riemann(voxel) for voxel in values.reshape(10, -1, 3, 3).swapaxes(0, 1)]

    return partial(imaging.atlas, [Field(each) for each in values]), {"pyRiemann": loop} if count <= LOOPED else {}


def _fit(count: int, robust: bool) -> Calls:
    bvals, directions = np.append(0, np.full(30, 1000)), SO3().random_point(31, 0)[:, 0]
    decay = bvals * np.einsum("ni,...ij,nj->...n", directions, 5e-4 * _field(count).values, directions)
    dwi = imaging.DWI(abs(1000 * np.exp(-decay) + 10 * _normal(*decay.shape)), bvals, directions)
    options = {"fit_method": "RESTORE", "sigma": 10} if robust else {}
    model = dti.TensorModel(gradient_table(bvals, bvecs=dwi.directions), **options)
    peers = {} if robust and count > LOOPED else {"DIPY": partial(model.fit, dwi.signal)}
    return partial(imaging.fit_tensors, dwi, robust=robust), peers


def images() -> str:
    """Sizes count positions for `interpolate`, and voxels elsewhere."""
    return sweep(
        [
            Case("`fit_tensors`", 1000, partial(_fit, robust=False)),
            Case("`fit_tensors`, robust", 1000, partial(_fit, robust=True)),
            Case("`interpolate`", 1000, _interpolate_tensors),
            Case("`interpolate`, numbers", 10_000, _interpolate_numbers),
            Case("`resample`, numbers", 1_000_000, _resample_numbers, 8),
            Case("`gaussian_filter`, numbers", 1_000_000, _blur_numbers, 8),
            Case("`gaussian_filter`, log-Euclidean", 27_000, _blur_logarithms, 8),
            Case("`gaussian_filter`, rotations", 8000, _on_field(imaging.gaussian_filter, ROTATIONS, 0.4), 8),
            Case("`harmonic_filter`, rotations", 8000, _on_field(imaging.harmonic_filter, ROTATIONS, 0.4), 8),
            Case("`anisotropic_filter`, Euclidean", 8000, _on_field(imaging.anisotropic_filter, Euclidean(SPD(3))), 8),
            Case("`extrapolate`, 20 sources", 8000, _extrapolate, 8),
            Case("`segment`", 8000, _segment, 8),
            Case("`atlas` of 10", 1000, _atlas),
        ]
    )


def _landmarks(count: int) -> tuple[np.ndarray, np.ndarray]:
    source, noise = _normal(2, count, 3)
    return 50 * source, GROUP.act(TRUTH, 50 * source) + noise


def _gtsam_pose(factors: Callable[[], list[gtsam.NonlinearFactor]], start: Callable[[], gtsam.Pose3]) -> np.ndarray:
    graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    for factor in factors():
        graph.add(factor)
    values.insert(0, start())
    return gtsam.Marginals(graph, gtsam.GaussNewtonOptimizer(graph, values).optimize()).marginalCovariance(0)


def _anisotropic_landmarks(count: int) -> Calls:
    (x, y), sigmas = _landmarks(count), np.array([1.0, 1, 3])
    noise = gtsam.noiseModel.Diagonal.Sigmas(sigmas)
    start = partial(gtsam.Pose3.Align, np.asfortranarray(y.T), np.asfortranarray(x.T))
    peer = partial(_gtsam_pose, lambda: [gtsam.GPSFactorArm(0, b, a, noise) for a, b in zip(x, y, strict=True)], start)
    return partial(registration.register_points, x, y, sigmas), {"GTSAM": peer}


def _robust_landmarks(count: int) -> Calls:
    x, y = _landmarks(count)
    y[: count // 5] += 50 * _normal(count // 5, 3)
    return partial(registration.register_points, x, y, robust=True), {}


def _frames(count: int) -> Calls:
    x = scatter(count, np.random.default_rng(0))
    y = TRUTH @ x @ GROUP.group_exp(_normal(count, 6) * SIGMAS)
    return partial(registration.register_frames, x, y), {}


def _target_error(count: int) -> Calls:
    return partial(registration.register_points(*_landmarks(20)).target_error, _normal(count, 3)), {}


def _pvalue(count: int) -> Calls:
    return partial(registration.register_points(*_landmarks(20)).pvalue, GROUP.random_point(count, 0)), {}


def _validate(count: int) -> Calls:
    first, second = ([registration.register_points(*_landmarks(n + k)) for k in range(count)] for n in (10, 11))
    return partial(registration.validate_registrations, first, second), {}


def _match(count: int) -> Calls:
    x, y = _landmarks(count)
    return partial(registration.match, x, y[::-1]), {}


def _robust_graph(count: int) -> Calls:
    rng = np.random.default_rng(0)
    pairs = np.array([(i, j) for i, step in itertools.product(range(count), range(1, 5)) if (j := i + step) < count])
    problem = pairs, measure(pairs, scatter(count, rng), rng), np.diag(SIGMAS**2)
    problem[1][9::10] = scatter(len(pairs) // 10, rng)
    graph = gtsam_graph(*problem)

    def peer() -> gtsam.Values:
        return gtsam.GncLMOptimizer(graph, gtsam.InitializePose3.initialize(graph), gtsam.GncLMParams()).optimize()

    return partial(registration.register_multiple, *problem), {"GTSAM": peer} if count <= 100 else {}


def _mean_curve(count: int) -> Calls:
    return partial(curves.MeanCurve().fit, list(arc(np.linspace(0, 1, 100)) + 2 * _normal(count, 1, 3))), {}


def _compress(count: int) -> Calls:
    tensors = TENSORS.chart(np.eye(3)).from_coords(np.sin(np.cumsum(0.1 * _normal(count, 6), axis=0)))
    return partial(curves.compress, tensors, max(count // 5, 2)), {}


def _asymmetry(count: int) -> Calls:
    left, right, mirror = SPD(3).random_point(count, 0), SPD(3).random_point(count, 1), np.diag([-1.0, 1, 1])
    return partial(curves.asymmetry, left, right), {
        "pyRiemann": lambda: distance_riemann(left, mirror @ right @ mirror)
    }


def registrations_and_curves() -> str:
    """Sizes count points, frames, transforms, pairs of results, poses, curves or tensors."""
    return sweep(
        [
            Case("`register_points`, anisotropic noise", 32, _anisotropic_landmarks, 4),
            Case("`register_points`, robust", 32, _robust_landmarks, 4),
            Case("`register_frames`", 100, _frames, 2),
            Case("`target_error`", 10_000, _target_error),
            Case("`pvalue`", 1000, _pvalue),
            Case("`validate_registrations`", 30, _validate, 2),
            Case("`match`, points", 100, _match, 8),
            Case("`register_multiple`, a tenth failed", 100, _robust_graph, 3),
            Case("`MeanCurve`", 80, _mean_curve),
            Case("`compress` to a fifth", 100, _compress, 3),
            Case("`asymmetry`", 1000, _asymmetry),
        ]
    )
