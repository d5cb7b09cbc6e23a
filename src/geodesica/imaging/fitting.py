"""Positive tensors from diffusion-weighted images."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import pack, symmetric_part, unpack
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._kernels.spd import spectral
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.dwi import DWI, require_dwi
from geodesica.imaging.field import Field
from geodesica.imaging.gradient_axes import judge_axes
from geodesica.imaging.masking import brain_mask
from geodesica.imaging.outliers import inliers, spoilt_volumes
from geodesica.imaging.shells import check_volumes, low_shells
from geodesica.imaging.signal_model import SignalModel, Solution, times

_VALUES_PER_TASK = 2**17
_TASKS_PER_REPORT = 16
_VOXELS_TO_JUDGE_A_SCAN, _VOXELS_TO_JUDGE_A_SLICE = 2000, 300

# Floors of eigenvalues, as shares of their mean size. Tensors are in units of 1 / b here.
_FLOOR_IF_NEGATIVE, _HIGHEST_FLOOR = 0.1, 0.25
_LEAST_SIZE = 0.2  # for signals that hardly decay
_ZERO = 1e-11


class TensorFit(Field):
    """The field of diffusion tensors that `fit_tensors` returns, with the details of the fit.

    Args:
        values: (X, Y, Z, 3, 3), the tensors in world RAS axes.
        affine: (4, 4), that of the scan.
        mask: (X, Y, Z), the voxels that were to be fitted.
        flagged: (X, Y, Z), the voxels in which an eigenvalue was raised to keep the tensor positive.

    Attributes:
        s0: (X, Y, Z), the fitted signal at b = 0.
        volumes: The indices of the scan's volumes that were fitted.
        n_ignored: (X, Y, Z), how many measurements each voxel's fit left out, as not positive or as outliers.
        spoilt: (Z, n), true for the corrupted slices of each volume, which a robust fit left out whole.
    """

    s0: Array
    volumes: Array
    n_ignored: Array
    spoilt: Array

    def residuals(self, dwi: DWI) -> Array:
        """The measured signal minus the signal that the tensors predict.

        Args:
            dwi: The scan that was fitted, or another on its grid.

        Returns:
            (X, Y, Z, n) in float32 and in the unit of the signal, for all n volumes. It is zero outside the mask.
        """
        self.require_same_grid(Field(np.zeros(dwi.shape), dwi.affine), "The scan")
        result = np.zeros(dwi.signal.shape, np.float32, order="F")
        for z in range(self.shape[2]):
            inside = self.mask[:, :, z]
            decay = np.exp(-pack(self.values[:, :, z][inside]) @ pack(dwi.b_matrices).T)
            result[:, :, z][inside] = dwi.signal[:, :, z][inside] - self.s0[:, :, z][inside][:, None] * decay
        return result


def fit_tensors(
    dwi: DWI,
    mask: "ArrayLike | Field | None" = None,
    robust: bool = False,
    *,
    volumes: ArrayLike | None = None,
    check: bool = True,
) -> TensorFit:
    """Fit positive-definite diffusion tensors (DTI) to a scan, by weighted least squares.

    An eigenvalue that is negative, or lost in its own noise, is held at a floor of about that noise, and the voxel is
    `flagged`. Voxels with a value that is not finite, or with too few positive ones, leave the mask.

    Args:
        dwi: The scan, as `read_dwi` gives it.
        mask: The voxels to fit, as an array (X, Y, Z) or an image. None means those of `brain_mask`.
        robust: Whether to reject outliers: corrupted volumes, slices and single measurements.
        volumes: The volumes to fit, as indices or booleans, such as `dwi.bvals <= 2000`. None means the shells in which
            tissue keeps over 1/e of its signal: up to about b = 1,300 s/mm² in a living brain, or else the lowest.
        check: Whether to refuse gradients whose axes are decisively flipped or swapped.

    Returns:
        Tensors (X, Y, Z, 3, 3) in world RAS axes and in the inverse of the unit of b, usually mm²/s.

    Raises:
        ValueError: If the gradient table is refused. Fit `check_gradients(dwi)` instead.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import DWI, fit_tensors
        >>> directions = np.random.default_rng(0).normal(size=(13, 3))
        >>> directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        >>> bvals = np.array([0] + 12 * [1000])
        >>> signal = 500 * np.exp(-bvals * (directions**2 @ [1.7e-3, 0.3e-3, 0.3e-3]))  # a fibre along x
        >>> field = fit_tensors(DWI(signal.reshape(1, 1, 1, 13), bvals, directions))
        >>> (1e3 * field.values[0, 0, 0].diagonal()).round(3)
        array([1.7, 0.3, 0.3])

    References:
        Veraart, Sijbers, Sunaert, Leemans and Jeurissen (2013). Weighted linear least squares estimation of diffusion
        MRI parameters: strengths, limitations, and pitfalls. NeuroImage 81, 335–346.
    """
    require_dwi(dwi)
    wanted = brain_mask(dwi) if mask is None else Field(np.zeros(dwi.shape), dwi.affine).check_volume(mask, "mask")
    # Voxels are visited in the order of memory.
    x_fastest = abs(dwi.signal.strides[0]) < abs(dwi.signal.strides[2])
    voxels = np.array(np.nonzero(wanted.T)[::-1] if x_fastest else np.nonzero(wanted))
    chosen = low_shells(dwi, voxels) if volumes is None else check_volumes(volumes, len(dwi.bvals))
    model, kept = SignalModel(dwi.b_matrices[chosen]), slice(None) if len(chosen) == len(dwi.bvals) else chosen

    tensors, s0, n_ignored = np.zeros((*dwi.shape, 3, 3)), np.zeros(dwi.shape), np.zeros(dwi.shape, np.int32)
    flagged = np.zeros(dwi.shape, bool)
    spoilt = np.zeros(dwi.signal.shape[2:], bool)
    if robust:
        spoilt[:, kept] = _spoilt_slices(model, dwi.signal[..., kept], wanted)

    def fit_some(span: slice) -> None:
        at = tuple(voxels[:, span])
        logs, used, peak = _logarithms(dwi.signal[at][:, kept])
        if robust:
            used = inliers(model, logs, used, spoilt[:, kept][at[2]].T)
        solution = model.solve(logs, used)
        found, log_s0, flagged[at] = _positive(model, solution)
        with np.errstate(over="ignore", invalid="ignore"):
            unweighted = peak * np.exp(log_s0)
        fitted = (solution.spare >= 0) & np.isfinite(unweighted)
        tensors[at] = found * (fitted / model.largest_b)[:, None, None]
        s0[at] = np.where(fitted, unweighted, 0)
        n_ignored[at] = np.count_nonzero(~used, axis=0) * fitted

    tasks = spans(voxels.shape[1], max(_VALUES_PER_TASK // len(dwi.bvals), 256))
    for first in range(0, len(tasks), _TASKS_PER_REPORT):
        parallel_map(fit_some, tasks[first : first + _TASKS_PER_REPORT])
        report("Fitting tensors", min((first + _TASKS_PER_REPORT) / len(tasks), 1))
    field = TensorFit(tensors, dwi.affine, wanted, flagged=flagged)
    if not field.mask.any():
        raise ValueError("No voxel could be fitted: the mask is empty, or the signal in it is not positive and finite.")
    field.s0, field.volumes, field.n_ignored, field.spoilt = s0, chosen, n_ignored, spoilt
    if check and (verdict := judge_axes(field)).decisive:
        raise ValueError(
            f"The gradients' axes are not those of the image: for the fibres to join up, {verdict.change}. Fit "
            "check_gradients(dwi) instead, or pass check=False to keep them. On the command line, use --fix-gradients "
            "or --keep-gradients."
        )
    return field


def check_gradients(dwi: DWI, mask: "ArrayLike | Field | None" = None) -> DWI:
    """Correct a gradient table (bvecs) whose axes are flipped or swapped, from the coherence of the fibres.

    It has the purpose of MRtrix's `dwigradcheck`, but compares neighbouring tensors and tracks no streamlines.

    Args:
        dwi: The scan, as `read_dwi` gives it.
        mask: The voxels to judge by, as an array (X, Y, Z) or an image. None means those of `brain_mask`.

    Returns:
        The scan with the table whose fibres join up best. It is `dwi` itself if no other table is clearly better, as
            also in scans with too few fibres to tell, such as small patches and water phantoms.

    References:
        Jeurissen, Leemans and Sijbers (2014). Automated correction of improperly rotated diffusion gradient
        orientations in diffusion weighted MRI. Medical Image Analysis 18(7), 953–962.
    """
    turn = judge_axes(fit_tensors(dwi, mask, check=False)).turn
    return dwi if turn is None else dwi.turned(turn)


def _logarithms(rows: Array) -> tuple[Array, Array, Array]:
    """ln(signal / peak) with a column for each voxel, which of those exist, and the peaks."""
    signal = np.array(rows.T, float, order="C")
    used = signal > 0
    if rows.dtype.kind == "f":
        used &= np.isfinite(signal).all(axis=0)
    signal[~used] = 0
    peak = signal.max(axis=0)
    signal /= np.where(peak > 0, peak, 1)
    signal += signal == 0
    return np.log(signal, out=signal), used, peak


def _spoilt_slices(model: SignalModel, signal: Array, wanted: Array) -> Array:
    """Judge whole volumes first, and then each slice, since motion often spoils only some."""

    def judge(region: tuple[Array, ...], most: int, known: Array) -> Array:
        step = len(region[0]) // most + 1
        logs, used, _ = _logarithms(signal[tuple(index[::step] for index in region)])
        return known | spoilt_volumes(model, logs, used & ~known[:, None])

    bright = _bright(signal, wanted)
    volumes = judge(np.nonzero(bright), _VOXELS_TO_JUDGE_A_SCAN, np.zeros(signal.shape[3], bool))

    def judge_slice(z: int) -> Array:
        x, y = np.nonzero(bright[:, :, z])
        return judge((x, y, np.full_like(x, z)), _VOXELS_TO_JUDGE_A_SLICE, volumes)

    return np.array([judge_slice(z) for z in range(signal.shape[2])])


def _bright(signal: Array, wanted: Array) -> Array:
    """The voxels that are surely no background. That has no signal to lose, and would outvote the brain."""
    level = signal.mean(axis=3, dtype=float)
    wanted = wanted & np.isfinite(level)
    return wanted & (level > 0.5 * np.percentile(level[wanted], 95)) if wanted.any() else wanted


def _positive(model: SignalModel, solution: Solution) -> tuple[Array, Array, Array]:
    """Tensors, ln S0, and where an eigenvalue had to be raised."""
    parameters = model.to_parameters @ solution.coefficients
    tensors = unpack(parameters[:6].T)
    values = spectral.eigenvalues(tensors).T
    least = np.minimum(np.minimum(values[0], values[1]), values[2])
    size = np.maximum(sum(abs(values)) / 3, _LEAST_SIZE)
    flagged = (least < _HIGHEST_FLOOR * size) & (solution.spare >= 0)
    suspects = np.flatnonzero(flagged)
    if not len(suspects):
        return tensors, parameters[6], flagged

    # The least eigenvalue is vᵀ·D·v, a linear function of the coefficients with a known standard error.
    least, size = least[suspects], size[suspects]
    values, vectors = spectral.eigh(tensors[suspects])
    axis = vectors[np.arange(len(suspects)), values.argmin(axis=1)]
    gradient = model.to_parameters[:6].T @ pack(axis[:, :, None] * axis[:, None, :]).T
    response = times(solution.inverse[:, suspects], gradient)
    spread = np.einsum("kv,kv->v", gradient, response)
    floor = np.minimum(0.5 * np.sqrt(spread * solution.variance[suspects]), _HIGHEST_FLOOR * size)
    floor = np.where(least < _ZERO * size, np.maximum(floor, _FLOOR_IF_NEGATIVE * size), floor)
    flagged[suspects] = low = least < floor
    if low.any():
        # The best fit with that eigenvalue at its floor. The other two may still need raising.
        parameters[:, flagged] += model.to_parameters @ (response * (floor - least) / spread)[:, low]
        values, vectors = spectral.eigh(unpack(parameters[:6, flagged].T))
        tensors[flagged] = symmetric_part(vectors.mT * np.maximum(values, floor[low, None])[:, None, :] @ vectors)
    return tensors, parameters[6], flagged
