"""An image as a smooth function of position, blurred alike in all directions whatever its grid."""

import math

import numpy as np
import scipy

from geodesica._kernels.imaging.jets import TAPS, VARIANCE, filter_rows, jets
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.field import Field
from geodesica.metrics.core.means.subsample import spread_evenly
from geodesica.registration.pyramid import require_numbers

SIGMA = 1.5
"""The scale, in steps of the grid on which the blurred image is kept."""
_PER_VOXEL, _PER_SLICE = 1.6, 0.8  # the default scale, by the mean and by the longest side of a voxel
_LEAST_SCALE = 0.75  # in mean sides
_MARGIN, _COVER = 2.0, 0.95  # how many scales from the grid's faces, and how much usable, a trusted place is
_PHASES, _BINS, _PROBES = 256, 256, 20_000
_SPECKS = 500  # the steepest cells, which may be metal or faulty voxels, count as the next
_CHUNK = 1 << 14


def scalar_volume(image: Field, name: str) -> Field:
    image = in_memory(image, name)
    require_numbers(image, name)
    if min(image.shape) < 2 or not image.mask.any():
        raise ValueError(f"{name} is {image!r}, but a surface needs several slices and usable voxels. Check its mask.")
    return image


def default_scale(image: Field) -> float:
    """The least at which the grid leaves little trace in third derivatives."""
    return float(max(_PER_VOXEL * _mean_side(image), _PER_SLICE * image.voxel_size.max()))


class SmoothImage:
    """The image under a Gaussian of deviation `scale`, as a spline on cubic cells. Points are indices (3, N) of those.

    With the affine's columns factored as QR, a Gaussian of the world is a product of three along Q's axes, each shifted
    by the indices that remain. So three passes along rows blur a sheared grid exactly.

    Attributes:
        values: The spline's coefficients, with the image's range brought to 0..1.
        affine: From the cells to the world: a rotation, times `step`.
        noise: The deviation of `values` that comes from noise which neighbouring voxels do not share.
    """

    def __init__(self, image: Field, scale: float, name: str) -> None:
        if np.ndim(scale):
            raise ValueError(f"scale is {scale}, but the blur is alike in all directions. Give one length.")
        least, most = _LEAST_SCALE * _mean_side(image), float((image.voxel_size * image.shape).max())
        if not least <= scale <= most:
            raise ValueError(
                f"scale is {scale:.3g}, but the voxels and the extent of {name} allow {least:.3g} to {most:.3g}. "
                "Give it in the units of the affine, and check those."
            )
        self.scale, self.step = float(scale), scale / SIGMA
        usable = True if image.mask.all() else image.mask
        self.low = float(image.values.min(where=usable, initial=np.inf))
        self.range = float(image.values.max(where=usable, initial=-np.inf)) - self.low
        if not self.range:
            raise ValueError(f"{name} is constant ({self.low:g}), so it has no surface. Check it and its mask.")
        self._order = np.argsort(image.voxel_size.round(4 - int(math.log10(scale))), kind="stable")
        axes, self._steps = np.linalg.qr(image.affine[:3, self._order] / self.step)
        if np.linalg.det(axes) < 0:
            axes, self._steps = -axes, -self._steps
        self._half = (np.array(image.shape)[self._order] - 1) / 2
        # Centred on the image, so that the order in which a file stores its voxels changes nothing.
        self._centre = 2 * np.ceil(abs(self._steps) @ self._half / 2 + 1)
        self.affine = np.eye(4)
        self.affine[:3, :3] = self.step * axes
        self.affine[:3, 3] = image.to_world((np.array(image.shape) - 1) / 2) - self.step * axes @ self._centre
        self.noise = _voxel_noise(image) / self.range * (_mean_side(image) / (2 * math.sqrt(math.pi) * scale)) ** 1.5
        self.values = self._blurred(image.values, usable, self.low, self.range)
        self._cover = None if usable is True else self._blurred(image.mask, True, 0.0, 1.0)
        if self._cover is not None:
            self.values /= np.maximum(self._cover, 1e-3)

    def _blurred(self, volume: Array, usable: Array | bool, low: float, size: float) -> Array:
        counts, steps = (2 * self._centre + 1).astype(int), self._steps
        tables = [_taps((SIGMA**2 - VARIANCE) / step**2) for step in steps.diagonal()]
        source, mask = (np.broadcast_to(a, volume.shape).transpose(self._order[::-1]) for a in (volume, usable))
        slices, rows = (np.arange(2 * half + 1) - half for half in self._half[:0:-1])

        def along(axis: int, lines: Array, shifts: Array) -> Array:
            first = self._half[axis] - (self._centre[axis] + shifts) / steps[axis, axis]
            return filter_rows(lines, first, 1 / steps[axis, axis], counts[axis], tables[axis])

        def blur_slices(part: slice) -> None:
            block = np.zeros(source[part].shape, np.float32)
            np.divide(source[part] - low, size, out=block, where=usable is True or mask[part], casting="same_kind")
            shifts = steps[0, 2] * slices[part, None] + steps[0, 1] * rows
            block = along(0, block.reshape(shifts.size, -1), shifts.ravel()).reshape(*shifts.shape, -1)
            shifts = np.tile(steps[1, 2] * slices[part], counts[0])
            block = along(1, block.transpose(2, 0, 1).reshape(len(shifts), -1), shifts)
            planes[..., part] = block.reshape(counts[0], -1, counts[1]).mT

        planes = np.empty((counts[0], counts[1], len(slices)), np.float32)
        parallel_map(blur_slices, spans(len(slices), 8))
        return along(2, planes.reshape(-1, len(slices)), np.zeros(counts[0] * counts[1])).reshape(counts)

    def jets(self, points: Array, fourth: bool = False) -> Array:
        return jets(self.values, points, fourth)

    def depths(self, points: Array) -> Array:
        """How many scales inside the faces of the image's grid."""
        inverse = np.linalg.inv(self._steps)
        room = self._half[:, None] + 0.5 - abs(inverse @ (points - self._centre[:, None]))
        return (room / (SIGMA * np.linalg.norm(inverse, axis=1))[:, None]).min(axis=0)

    def trusts(self, points: Array) -> Array:
        """Where what lies beyond the grid or outside the mask could change the surface but little."""
        on_spline = abs(points - self._centre[:, None]) <= self._centre[:, None] + 1 - TAPS // 2
        trusted = on_spline.all(axis=0) & (self.depths(points) >= _MARGIN)
        if self._cover is not None:
            trusted[trusted] = self._cover[tuple(np.rint(points[:, trusted]).astype(int))] > _COVER
        return trusted

    def to_world(self, points: Array) -> Array:
        """(N, 3)."""
        return points.T @ self.affine[:3, :3].T + self.affine[:3, 3]

    def sample(self, positions: Array) -> tuple[Array, Array, Array]:
        """Which world positions (N, 3) are trusted, and there the intensities and their gradients (M, 3)."""
        points = np.linalg.solve(self.affine[:3, :3], (positions - self.affine[:3, 3]).T)
        trusted = self.trusts(points)
        found = self.range * self.jets(points[:, trusted])
        return trusted, self.low + found[0], found[3:0:-1].T @ self.affine[:3, :3].T / self.step**2

    def edge_level(self) -> float:
        """The intensity at which most strong edges that curve both ways lie.

        The flat and cylindrical edges of padding, a couch or a field of view have no Gaussian curvature, and no say.
        """
        coarse = self.values[::2, ::2, ::2]
        slopes = np.square(np.gradient(coarse)).sum(axis=0)
        rank = max(slopes.size - min(_SPECKS, slopes.size // 100), 0) - 1
        slopes = np.minimum(slopes, np.partition(slopes, rank, axis=None)[rank])
        points = 2.0 * np.array(np.nonzero(slopes > 0.2 * np.vdot(slopes, slopes) / (slopes.sum() + 1e-30)))
        points = points[:, self.trusts(points)]
        if not points.size:
            return self.low + self.range / 2
        values, weights = np.hstack(parallel_map(self._edges, chunks(points)))
        weights = np.minimum(weights, np.quantile(weights, 0.98)) + 1e-300
        mean = np.average(values, weights=weights)
        spread = math.sqrt(np.average((values - mean) ** 2, weights=weights)) + 1e-9
        counts, edges = np.histogram(values, _BINS, (mean - 4 * spread, mean + 4 * spread), weights=weights)
        level = edges[np.argmax(scipy.ndimage.gaussian_filter1d(counts, _BINS / 16))]
        for _ in range(5):  # to the mode, between the bins
            level = np.average(values, weights=weights * np.exp(-2 * ((values - level) / spread) ** 2) + 1e-300)
        return self.low + self.range * float(level)

    def _edges(self, points: Array) -> Array:
        """The intensity, and the slope⁴ times the root of the Gaussian curvature."""
        f, z, y, x, zz, yz, yy, xz, xy, xx = self.jets(points)[:10]
        squares = x * x * (yy * zz - yz * yz) + y * y * (xx * zz - xz * xz) + z * z * (xx * yy - xy * xy)
        mixed = x * y * (xz * yz - xy * zz) + x * z * (xy * yz - xz * yy) + y * z * (xy * xz - yz * xx)
        return np.array([f, np.sqrt(abs(squares + 2 * mixed)) * (x * x + y * y + z * z)])


def chunks(columns: Array) -> list[Array]:
    """Parts of the last axis, small enough that their temporaries stay in the cache."""
    return [columns[..., part] for part in spans(max(columns.shape[-1], 1), _CHUNK)]


def _mean_side(image: Field) -> float:
    return float(abs(np.linalg.det(image.affine[:3, :3])) ** (1 / 3))


def _voxel_noise(image: Field) -> float:
    """From mixed differences over blocks of eight voxels, in which anything smooth cancels."""
    cells = np.subtract(image.shape, 1)
    corners = np.unravel_index(spread_evenly(int(cells.prod()), _PROBES), cells)
    offsets = np.indices((2, 2, 2)).reshape(3, 8)
    blocks = tuple(np.array(corners)[..., None] + offsets[:, None])
    differences = image.values[blocks][image.mask[blocks].all(axis=1)] @ (-1.0) ** offsets.sum(axis=0)
    return float(np.median(abs(differences))) / (0.6745 * math.sqrt(8)) if len(differences) else 0.0


def _taps(variance: float) -> Array:
    """A cubic B-spline, which leaves no steps between slices, widened by a Gaussian. A voxel's own width counts."""
    rest = max(variance - 1 / 3 - 1 / 12, 0)
    count = 2 * math.ceil(5 * math.sqrt(rest + 1 / 3))
    cycles = np.arange(count * _PHASES // 2 + 1) / count
    spectrum = np.sinc(cycles) ** 4 * np.exp(-np.minimum(2 * np.pi**2 * rest * cycles**2, 100))
    curve = np.fft.fftshift(np.fft.irfft(spectrum)) * _PHASES
    return curve.take(np.arange(_PHASES + 1)[:, None] + _PHASES * np.arange(count)[::-1], mode="wrap")
