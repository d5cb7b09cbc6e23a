"""One subject's scans over time, brought to one grid and one brightness so that change can be seen."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._progress import report
from geodesica._typing import Array, Seed
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.field import Field
from geodesica.imaging.interpolation import resample
from geodesica.imaging.space import regridded
from geodesica.manifolds import SO3
from geodesica.manifolds.arrays import as_finite
from geodesica.metrics import BiInvariant
from geodesica.registration.bias_fields import equalise, is_signed
from geodesica.registration.pyramid import require_numbers
from geodesica.registration.series_pairs import SeriesPairs


@dataclass(frozen=True, eq=False)
class SeriesRegistration:
    """The result of `register_series`. The entries of a scan that is left out are NaN, or have an empty mask."""

    poses: Array
    """(N, 4, 4), from world positions in each scan to those in the first that is kept."""
    covariances: Array
    """(N, 6, 6), of the twist ξ in `pose @ exp(ξ)`: rotation in radians, then translation in world units."""
    images: list[Field]
    """The scans, aligned and corrected. They share one grid, whose affine leads to the first kept scan's world."""
    gains: Array
    """(N,): how bright each scan was beside the others. Their geometric mean is 1."""
    biases: Array
    """(N,): the strength of each scan's bias field, as its RMS deviation from 1 over the tissue."""
    left_out: dict[int, str]
    """The index of each failed or foreign scan, and the reason."""
    pairs: Array
    """(E, 2): the pairs of scans that the poses rest on."""

    @property
    def kept(self) -> list[int]:
        """The indices of the scans that were not left out."""
        return [index for index in range(len(self.images)) if index not in self.left_out]

    def change(self, times: ArrayLike | None = None) -> Field:
        """Map the change of intensity over time, from a least-squares line through each voxel's values.

        Args:
            times: (N,), the time of each scan in any unit, including those left out. None spaces them evenly.

        Returns:
            The rise of that line from the first time to the last, in units of intensity, on the grid of `images`. The
            mask holds the voxels that most of the kept scans show.
        """
        given = np.arange(len(self.images)) if times is None else as_finite(times, "times", ())
        if given.shape != (len(self.images),) or not np.ptp(given[self.kept]):
            raise ValueError(f"times must be {len(self.images)} numbers, one for each scan, that are not all equal.")
        shares = (given[self.kept] - given[self.kept].min()) / np.ptp(given[self.kept])
        count, first, second, total, moment = np.zeros((5, *self.images[0].shape))
        for share, index in zip(shares, self.kept, strict=True):
            mask, values = self.images[index].mask, self.images[index].values
            for sums, term in (count, 1), (first, share), (second, share**2), (total, values), (moment, share * values):
                np.add(sums, term, out=sums, where=mask)
        spread = count * second - first**2
        shown = (count > len(shares) / 2) & (spread > 1e-9)
        slopes = np.divide(count * moment - first * total, spread, out=np.zeros(shown.shape), where=shown)
        return Field(slopes, self.images[0].affine, shown)

    def __repr__(self) -> str:
        return f"SeriesRegistration({len(self.kept)} of {len(self.images)} scans, {len(self.pairs)} pairs)"


def register_series(images: Iterable[Field], *, correct: bool = True, random_state: Seed = 0) -> SeriesRegistration:
    """Longitudinal registration: align one subject's scans rigidly, and correct their gains and bias fields.

    Each scan is registered with up to six others, `register_multiple` finds the poses, and each scan is resampled once.
    A scan that fails to register, or shows another subject, is left out with a warning.

    Args:
        images: Two or more scalar images of one contrast, in the order of time. Their grids may differ.
        correct: Divide each scan by its gain and its smooth bias field, relative to the others. Scans with large
            negative values, such as CT, have neither, and keep their intensities.
        random_state: The seed or generator that chooses the samples of each registration.

    Returns:
        The transform from each scan to the first, its covariance, and the aligned scans on one grid.

    Raises:
        ValueError: If no two scans agree.
    """
    if isinstance(images, Field | np.ndarray):
        raise ValueError("images must be a list of Fields, one for each scan. Wrap each as Field(values, affine).")
    scans = [in_memory(image, f"images[{index}]") for index, image in enumerate(images)]
    if len(scans) < 2:
        raise ValueError(f"A series needs at least 2 scans, but has {len(scans)}.")
    for index, scan in enumerate(scans):
        require_numbers(scan, f"images[{index}]")

    with serial_blas():
        series = SeriesPairs(scans, np.random.default_rng(random_state))
        kept, solved = series.solve()
        grid = _mean_grid([scans[index] for index in kept], solved.poses)
        aligned = [grid] * len(scans)
        for done, (index, pose) in enumerate(zip(kept, solved.poses, strict=True)):
            aligned[index] = resample(scans[index], grid, pose)
            report("Resampling", (done + 1) / len(kept))
        gains, biases = np.ones(len(kept)), np.zeros(len(kept))
        if correct and not any(is_signed(scans[index]) for index in kept):
            gains, biases = equalise([aligned[index] for index in kept])

    def for_all(values: Array) -> Array:
        entries = np.full((len(scans), *values.shape[1:]), np.nan)
        entries[kept] = values
        return entries

    left_out = dict(sorted(series.left_out.items()))
    for index, reason in left_out.items():
        warnings.warn(f"Scan {index} is left out: {reason}", stacklevel=2)
    pairs = np.array(kept)[solved.pairs[solved.inliers]]
    poses, covariances = for_all(solved.poses), for_all(solved.covariances)
    return SeriesRegistration(poses, covariances, aligned, for_all(gains), for_all(biases), left_out, pairs)


def _mean_grid(scans: list[Field], poses: Array) -> Field:
    """An empty field at the mean place and orientation of the scans' grids, with their median voxels and extent."""
    centres, turns, sizes, extents = [], [], [], []
    axes = SO3().projection(_handed(scans[0].affine[:3, :3] / scans[0].voxel_size))
    for scan, pose in zip(scans, poses, strict=True):
        directions = pose[:3, :3] @ scan.affine[:3, :3] / scan.voxel_size
        cosines = axes.T @ directions
        order = linear_sum_assignment(abs(cosines), maximize=True)[1]  # voxels may be stored in any order
        turns.append(SO3().projection(directions[:, order] * np.sign(cosines[range(3), order])))
        centres.append(pose[:3] @ [*scan.to_world(np.subtract(scan.shape, 1) / 2), 1])
        sizes.append(scan.voxel_size[order])
        extents.append((scan.voxel_size * scan.shape)[order])
    size = np.median(sizes, axis=0)
    shape = np.rint(np.median(extents, axis=0) / size).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = _handed(BiInvariant(SO3()).mean(np.array(turns)) * size, like=scans[0].affine)
    affine[:3, 3] = np.mean(centres, axis=0) - affine[:3, :3] @ (shape - 1) / 2
    affine = regridded(scans[0].affine, np.linalg.solve(scans[0].affine, affine))
    return Field(np.full(shape, np.nan), affine)


def _handed(steps: Array, like: Array | None = None) -> Array:
    """With the first axis reversed if the grid `like`, by default its own, is a mirrored one."""
    return steps * [np.sign(np.linalg.det(steps if like is None else like)), 1, 1]
