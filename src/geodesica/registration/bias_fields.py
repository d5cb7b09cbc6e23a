"""The gains and smooth biases by which aligned scans differ."""

import numpy as np
from scipy.linalg import solve

from geodesica._kernels.imaging.blurring import blur
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.metrics.core.means.subsample import spread_evenly

_CELLS = 60_000  # of the coarse grid on which the fit is made
_DARK = 0.25  # of the tissue's intensity; below it lies background, whose noise has its own gain
_BUMPS = 6  # along the tissue's longest side
# Stiff at first, so that a lesion stands out before it can be fitted.
_RIDGES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-4, 1e-5, 1e-5, 1e-5)
_TUKEY, _LEAST_SPREAD = 4.685, 0.005


def is_signed(image: Field) -> bool:
    """Whether its zero is no absence of signal, as in Hounsfield's units or standard scores."""
    low, dark, high = np.quantile(_probes(image), [0.05, 0.25, 0.99])
    return bool(low < -_DARK * high or dark < -_DARK / 3 * high)  # noise about zero reaches neither


def equalise(images: list[Field]) -> tuple[Array, Array]:
    """Divide images on one grid, in place, by their gains and biases. Returns the gains, and each bias's RMS.

    Log ratios to the voxels' medians are fitted by wide Gaussian bumps, under Tukey's biweight. So what differs in
    one region only, or sharply, has no say. The fields' geometric mean is 1: a bias that all share stays.
    """
    grid = images[0]
    spacing = (grid.mask.size * grid.voxel_size.prod() / _CELLS) ** (1 / 3)
    steps = np.maximum(np.rint(spacing / grid.voxel_size), 1).astype(np.int64)
    levels = np.array([_tissue_level(image) for image in images])
    ratios = np.array([_coarse(image, level, steps) for image, level in zip(images, levels, strict=True)])
    shown = ratios > _DARK / 4
    tissue = np.count_nonzero(ratios > _DARK, axis=0) >= np.maximum(shown.sum(axis=0) / 2, 2)
    shown, logs = shown[:, tissue], np.log(ratios[:, tissue].clip(_DARK / 4), dtype=float)
    bumps = _Bumps(tissue, steps, grid)
    trust = np.exp(2 * _median(logs, shown).clip(max=0))  # noise adds, so it weighs more on dark tissue

    offsets, fields, heights = np.zeros(len(images)), np.zeros(logs.shape), np.zeros((len(images), *bumps.shape))
    for done, ridge in enumerate(_RIDGES):
        reference = _median(logs - offsets[:, None] - fields, shown)
        for index, seen in enumerate(shown):
            if not seen.any():
                continue
            gaps = logs[index] - reference
            offsets[index] = np.median((gaps - fields[index])[seen])
            gaps -= offsets[index]
            weights = seen * trust * _biweight((gaps - fields[index]) * np.sqrt(trust), seen)
            heights[index], fields[index] = bumps.fit(gaps, weights, ridge)
        offsets, fields, heights = (part - part.mean(axis=0) for part in (offsets, fields, heights))
        report("Correcting intensities", (done + 1) / len(_RIDGES))

    offsets += np.log(levels) - np.log(levels).mean()
    for image, offset, height in zip(images, offsets, heights, strict=True):
        image.values *= np.exp(-bumps.on_fine_grid(height)) * np.exp(-offset)
    return np.exp(offsets + fields.mean(axis=1)), fields.std(axis=1)


class _Bumps:
    """Gaussians on a lattice over the tissue. They are products along the axes, and so is all work with them."""

    def __init__(self, tissue: Array, steps: Array, grid: Field) -> None:
        self._tissue, cells = tissue, np.argwhere(tissue) * steps * grid.voxel_size
        low, high = np.quantile(cells, [0.002, 0.998], axis=0)
        width = max((high - low).max(), grid.voxel_size.max()) / (_BUMPS - 2)
        self.shape = tuple(np.rint((high - low) / width).astype(int) + 2)

        def along(axis: int, indices: Array) -> Array:
            centres = (low + high)[axis] / 2 + width * (np.arange(self.shape[axis]) - (self.shape[axis] - 1) / 2)
            places = (indices * grid.voxel_size[axis]).clip(low[axis] - width / 4, high[axis] + width / 4)
            return np.exp(-(((places[:, None] - centres) / width) ** 2) / 2)

        self._coarse = [along(axis, np.arange(tissue.shape[axis]) * steps[axis]) for axis in range(3)]
        self._fine = [along(axis, np.arange(grid.shape[axis])) for axis in range(3)]
        self._products = [(each[:, :, None] * each[:, None]).reshape(len(each), -1) for each in self._coarse]

    def fit(self, values: Array, weights: Array, ridge: float) -> tuple[Array, Array]:
        """The heights by weighted least squares, and their sum at the cells of the tissue."""
        volume, size = np.zeros(self._tissue.shape), np.prod(self.shape)
        volume[self._tissue] = weights = weights / weights.sum()
        normal = _contract(volume, self._products).reshape(np.repeat(self.shape, 2)).transpose(0, 2, 4, 1, 3, 5)
        volume[self._tissue] = weights * values
        pulls = _contract(volume, self._coarse).ravel()
        heights = solve(normal.reshape(size, size) + ridge * np.eye(size), pulls, assume_a="pos").reshape(self.shape)
        return heights, _contract(heights, [each.T for each in self._coarse])[self._tissue]

    def on_fine_grid(self, heights: Array) -> Array:
        return _contract(heights.astype(np.float32), [each.T.astype(np.float32) for each in self._fine])


def _contract(volume: Array, matrices: list[Array]) -> Array:
    for matrix in matrices:  # each product brings its axis to the back
        volume = np.tensordot(volume, matrix, (0, 0))
    return volume


def _probes(image: Field) -> Array:
    places = np.unravel_index(spread_evenly(image.mask.size, 50_000), image.shape)
    return image.values[places][image.mask[places]]


def _tissue_level(image: Field) -> float:
    values = _probes(image)
    values = values[values > 0]
    return float(np.median(values[values > values.clip(max=np.quantile(values, 0.99)).mean() / 2]))


def _coarse(image: Field, level: float, steps: Array) -> Array:
    """Local means over `level`, and 0 where much of a cell is unusable."""
    sums, cover = (blur(volume, steps / 2, steps, 0) for volume in (image.values / level, image.mask))
    return np.divide(sums, cover, out=np.zeros_like(sums), where=cover > 0.7 * cover.max())


def _median(values: Array, shown: Array) -> Array:
    """Of each column's entries that are shown."""
    ordered, counts = np.sort(np.where(shown, values, np.inf), axis=0), shown.sum(axis=0)
    return np.take_along_axis(ordered, np.stack([(counts - 1) // 2, counts // 2]), axis=0).mean(axis=0)


def _biweight(residuals: Array, seen: Array) -> Array:
    spread = max(1.4826 * np.median(abs(residuals[seen])), _LEAST_SPREAD)
    return (1 - (residuals / (_TUKEY * spread)) ** 2).clip(0) ** 2
