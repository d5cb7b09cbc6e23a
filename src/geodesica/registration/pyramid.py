"""An image at several resolutions."""

from functools import cached_property

import numpy as np

from geodesica._kernels.imaging import intensities
from geodesica._kernels.imaging.blurring import blur
from geodesica._kernels.registration.similarity import look_up
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.field import Field
from geodesica.metrics.core.means.subsample import spread_evenly

_TAILS = (0.002, 0.998)  # intensities beyond these quantiles are clipped
_BLUR = 0.5  # sigma, in spacings
_LEAST_BLUR = 0.45  # in voxels: enough to fill the holes of a mask
_TREND = 2.5  # sigma, in spacings, of what counts as a slow trend
_PROBES = 10_000
_TINY = np.float32(1e-20)


class Level:
    """One resolution. `intensity` runs from 0 to 1, and `trust` falls from 1 to 0 where usable voxels end.

    It is made of blurred intensities `sums`, and the mask blurred alike, and takes over both arrays.
    """

    def __init__(self, sums: Array, cover: Array, affine: Array, finer: "Level | None" = None) -> None:
        self.affine, self.to_voxels, self._finer = affine, np.linalg.inv(affine), finer
        self._voxel_volume = float(abs(np.linalg.det(affine[:3, :3])))
        probes = spread_evenly(cover.size, _PROBES)
        if np.count_nonzero(cover.ravel()[probes]) < 200:
            probes = np.flatnonzero(cover)
        covered = cover.ravel()[probes]
        full = float(np.quantile(covered[covered > 0], 0.9))  # less than 1 in a thin slab or a porous mask
        solid = probes[covered >= full / 2]
        low, high = _limits(sums.ravel()[solid] / cover.ravel()[solid])
        intensities.normalise(sums, cover, low, max(high - low, 1e-3 * intensities.LEVELS), full)
        self.intensity, self.trust = sums, cover

    def covers(self, points: Array, pose: Array, least_trust: float = 0.1) -> Array:
        return look_up(self.trust, self.to_voxels @ pose, points) > least_trust

    def draw(self, interest: Array, count: int, generator: np.random.Generator) -> tuple[Array, Array]:
        """Points in `cells`, as dense as their `interest`, and the volume that each stands for.

        They lie between voxels, so that no pose is favoured for lining up the grids.
        """
        ends = np.cumsum(interest)
        repeats = np.diff((ends * (count / ends[-1]) + generator.random()).astype(int), prepend=0)
        jitter = generator.random((repeats.sum(), 3)) - 0.5
        volumes = self._voxel_volume * ends[-1] / count / interest.repeat(repeats)
        return self.cells[0].repeat(repeats, axis=0) + jitter @ self.affine[:3, :3].T, volumes

    def samples(self, points: Array, volumes: Array) -> tuple[Array, Array, Array]:
        """The points, their intensities, and the trusted volume that each stands for."""
        trusted = look_up(self.trust, self.to_voxels, points) * volumes
        return points, look_up(self.intensity, self.to_voxels, points).clip(0, 1), trusted

    @cached_property
    def volume(self) -> float:
        """That of the trusted voxels."""
        return float(self.trust.sum()) * self._voxel_volume

    @cached_property
    def edges(self) -> Array:
        """The norm of the gradient, squeezed so that its typical value is ½ and its largest below 1.

        A coarse level averages a finer one's: echoes come from fine interfaces, however coarsely they are looked at.
        """
        sizes = np.linalg.norm(self.affine[:3, :3], axis=0)
        if (finer := self._finer) is not None:
            steps = np.rint(sizes / np.linalg.norm(finer.affine[:3, :3], axis=0)).astype(np.int64)
            sigmas = np.maximum(_BLUR * steps, 0.8)
            return blur(finer.edges * finer.trust, sigmas, steps) / (blur(finer.trust, sigmas, steps) + _TINY)
        norm = intensities.gradient_norm(self.intensity, sizes.min() / sizes)
        probes = spread_evenly(norm.size, _PROBES)
        some, trust = norm.ravel()[probes], self.trust.ravel()[probes]
        typical = np.float32(trust @ some**2 / (trust @ some + 1e-9) + 1e-3)
        for plane in norm:
            plane /= plane + typical
        return norm

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The positions of the trusted voxels, and how much each can tell about a motion."""
        chosen = np.flatnonzero(self.trust > 0.02)
        indices = np.column_stack(np.unravel_index(chosen, self.trust.shape)).astype(float)
        interest = self.trust.ravel()[chosen].astype(float) * (self.edges.ravel()[chosen] + 0.02)
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3], interest

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The centre and the covariance of what the image shows."""
        positions, interest = self.cells
        weights = interest**2 / (interest @ interest)
        centre = weights @ positions
        return centre, (positions - centre).T * weights @ (positions - centre)


class Pyramid:
    """The levels of an image, in a frame whose origin is the middle of its grid.

    Attributes:
        blank: The one value that fills the image's surroundings, if any. It may be true background, as round a
            stripped brain, or padding, as round an ultrasound fan.
        volume: Roughly that of the object shown.
    """

    def __init__(self, field: Field, name: str) -> None:
        self.field = field = in_memory(field, name)
        _check(field, name)
        self.origin = field.to_world((np.array(field.shape) - 1) / 2)
        self.voxel = abs(np.linalg.det(field.affine[:3, :3])) ** (1 / 3)
        self.blank = _blank(field)
        probes = np.unravel_index(spread_evenly(field.mask.size, _PROBES), field.shape)
        values = field.values[probes][field.mask[probes]]
        if np.count_nonzero(values != self.blank) < 200 or np.ptp(values) == 0:
            values = field.values[field.mask]
        if values.min() == values.max():
            raise ValueError(f"{name} is constant ({values[0]:g}), so nothing can be matched. Check it and its mask.")
        low, high = _limits(values[values != self.blank])
        zero = low
        if self.blank is not None:
            reach = (high - low) / 2 or np.inf
            zero = np.clip(self.blank, low - reach, high + reach)
            if low == high:
                self.blank = None  # a silhouette has nothing but its outline
            low, high = min(low, zero), max(high, zero)
        values = values.clip(low, high)
        bright = np.mean(values > values.mean())
        self.volume = max(min(bright, 1 - bright), 1e-3) * np.count_nonzero(field.mask) * self.voxel**3
        self._values = intensities.quantise(field.values, field.mask, low, high, zero)
        self._blurred: dict[tuple[tuple[float, ...], str], tuple[Array, Array]] = {}
        self._levels: dict[tuple[tuple[float, ...], str], Level] = {}

    def level(self, spacings: tuple[float, ...], view: str, *, finest: bool = False) -> Level:
        """The level of the last spacing, made by way of the others, which are finer. For views see `image_pair`.

        The `finest` one is large and serves once, so it is not kept.
        """
        view = "whole" if view == "inner" and self.blank is None else view
        if (spacings, view) in self._levels:
            return self._levels[spacings, view]
        blurred = self._blur if finest else self._kept_blur
        cover, affine = blurred(spacings, "mask" if view == "whole" or self.blank is None else "inner")
        sums = blurred(spacings, "values")[0]
        if view == "detail":
            sums = _without_trend(sums, cover, _TREND * spacings[-1] / np.linalg.norm(affine[:3, :3], axis=0))
        if finest:
            return Level(sums, cover, affine)
        finer = self.level(spacings[:-1], view) if len(spacings) > 1 else None
        self._levels[spacings, view] = Level(sums.copy(), cover.copy(), affine, finer)
        return self._levels[spacings, view]

    def forget(self) -> None:
        """Free the levels made so far."""
        self._blurred, self._levels = {}, {}

    def _kept_blur(self, spacings: tuple[float, ...], kind: str) -> tuple[Array, Array]:
        if (spacings, kind) not in self._blurred:
            self._blurred[spacings, kind] = self._blur(spacings, kind)
        return self._blurred[spacings, kind]

    def _blur(self, spacings: tuple[float, ...], kind: str) -> tuple[Array, Array]:
        if len(spacings) > 1:
            (volume, affine), present = self._kept_blur(spacings[:-1], kind), _BLUR * spacings[-2]
        else:
            volume = self._values if kind == "values" else self.field.mask
            if kind == "inner":
                volume = volume & (self.field.values != self.blank)
            affine, present = self.field.affine.copy(), 0.0
            affine[:3, 3] = affine[:3, :3] @ (1 - np.array(self.field.shape)) / 2
        sizes = np.linalg.norm(affine[:3, :3], axis=0)
        sigmas = np.sqrt(max((_BLUR * spacings[-1]) ** 2 - present**2, 0)) / sizes
        steps = np.maximum(spacings[-1] / sizes + 0.13, 1).astype(np.int64)
        thinning = np.diag([*steps, 1.0])
        thinning[:3, 3] = -steps
        return blur(volume, np.maximum(sigmas, _LEAST_BLUR), steps), affine @ thinning


def _without_trend(sums: Array, cover: Array, sigmas: Array) -> Array:
    """The trend is smooth, so it is found on a thinner grid and interpolated."""
    steps = np.maximum(sigmas + 0.5, 1).astype(np.int64)
    trend = blur(sums, sigmas, steps) / (blur(cover, sigmas, steps) + _TINY)
    for size, step in zip(sums.shape, steps, strict=True):  # each product brings its axis to the back
        hats = (1 - abs(np.arange(size) / step + 1 - np.arange(len(trend))[:, None])).clip(0)
        trend = np.tensordot(trend, hats.astype(np.float32), (0, 0))
    trend *= cover
    return np.subtract(sums, trend, out=trend)


def require_numbers(field: Field, name: str) -> None:
    if field.point_shape:
        raise ValueError(
            f"{name} must hold one number a voxel, but its voxels have shape {field.point_shape}. "
            "Take one volume of it, or a map such as the fractional anisotropy."
        )


def _check(field: Field, name: str) -> None:
    require_numbers(field, name)
    if min(field.shape) < 3:
        raise ValueError(f"{name} has shape {field.shape}, which is too thin. Give a volume of at least 3 slices.")
    if (count := np.count_nonzero(field.mask)) < 100:
        raise ValueError(f"{name} has {count} usable voxels, and at least 100 are needed. Check its mask and its NaNs.")


def _blank(field: Field) -> float | None:
    """The value of a quarter or more of the usable voxels on the faces of the grid."""
    faces = [
        (slice(None, None, 2),) * axis + (end, slice(None, None, 2))[: 3 - axis] for axis in range(3) for end in (0, -1)
    ]
    values, counts = np.unique(np.concatenate([field.values[f][field.mask[f]] for f in faces]), return_counts=True)
    return float(values[counts.argmax()]) if counts.max(initial=0) > max(counts.sum() / 4, 20) else None


def _limits(values: Array) -> tuple[float, float]:
    ordered = np.sort(values)
    low, high = ordered[np.rint(np.multiply(_TAILS, len(ordered) - 1)).astype(int)]
    return (low, high) if low < high else (ordered[0], ordered[-1])
