"""A field as deformable registration sees it: up to six numbers a voxel, in a chart of the metric, at several blurs."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from geodesica._kernels.imaging.blurring import blur
from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._kernels.registration.warps import BACKGROUND, FEATURES, USABLE, packs
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.field import Field, metric_for, with_point_axis
from geodesica.manifolds import SO3, SPD, from_rotvec
from geodesica.metrics import LogEuclidean, RiemannianMetric

_FEWEST, _THINNEST = 200, 4  # voxels: in all, and along an axis
_MARGIN = 3
_ACROSS = 40  # voxels, which are enough to find a pose
_STEP = 1e-5
IDENTITY = np.array([1.0, 0, 0, 1, 0, 1])  # packed
_FEW = 5000


class WarpImage:
    """All images of one registration take the chart of the first, which is given as `like`.

    Attributes:
        affine: That of `mask`, which is the field's within a box round it.
        features: (6, N), of the voxels of `mask`, with a mean square of 1.
        size: The cube root of the object's volume.
    """

    def __init__(
        self, field: Field, metric: RiemannianMetric | None, name: str, like: "WarpImage | None" = None
    ) -> None:
        self.field, self.name = in_memory(field, name), name
        if like is not None and field.point_shape != like.field.point_shape:
            raise ValueError(
                f"The voxels of {name} have shape {field.point_shape}, and those of {like.name} "
                f"{like.field.point_shape}. Register tensors to tensors, or a map such as FA to a map."
            )
        whole = self.field.mask if field.point_shape else _without_blank(self.field)
        box = ndimage.find_objects(whole.view(np.uint8))
        if not box or whole.sum() < _FEWEST or min(axis.stop - axis.start for axis in box[0]) < _THINNEST:
            raise ValueError(
                f"{name} is too small to warp: it needs {_FEWEST} usable voxels, and {_THINNEST} along each axis. "
                "Check its mask."
            )
        region = tuple(slice(max(axis.start - _MARGIN, 0), axis.stop + _MARGIN) for axis in box[0])
        self.affine, self.mask = self.field.affine_of(region), whole[region]  # type: ignore[arg-type]
        self.metric = metric_for(field.point_shape, metric)
        points = with_point_axis(self.field).values[region]
        if metric is not None:
            self.mask = Field(points, mask=self.mask).on(self.metric)[0].mask
        self.voxel = abs(np.linalg.det(self.affine)) ** (1 / 3)
        self.size = self.voxel * self.mask.sum() ** (1 / 3)
        self.chart: _Chart = like.chart if like else _Chart(self.metric, points[self.mask])
        self._standardise(self.chart.features(points[self.mask]))

    def _standardise(self, features: Array) -> None:
        """Scanners differ in units and gain. The few extreme voxels, such as failed fits, are drawn in."""
        some = features[:: len(features) // _FEW + 1]
        self._centre = np.median(some, axis=0)
        if self.chart.turns:
            self._centre = IDENTITY * np.median(some @ IDENTITY) / 3
        features -= self._centre
        lengths = np.sqrt(np.einsum("ij,ij->i", features, features))
        longest = np.quantile(lengths[:: len(features) // _FEW + 1], 0.99) or lengths.max()
        self._scale = np.sqrt(np.mean(np.minimum(lengths, longest) ** 2))
        if not self._scale > 1e-9 * abs(self._centre).max():
            raise ValueError(f"{self.name} is constant, so there is nothing to align. Check it and its mask.")
        features *= (longest / self._scale / np.maximum(lengths, longest))[:, None]
        self.features = np.ascontiguousarray(features.T, np.float32)

    @cached_property
    def positions(self) -> Array:
        """Those of the usable voxels, (N, 3)."""
        return np.argwhere(self.mask) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def summary(self) -> Field:
        """One number a voxel that no turn changes: a tensor's anisotropy, or else the main feature."""
        numbers = self.features[0] - self.features[0].min()
        if self.chart.turns:
            squares = np.square(self.features).sum(axis=0) - (IDENTITY @ self.features) ** 2 / 3
            numbers = np.sqrt(squares.clip(0)) if squares.mean() > 1e-3 else numbers
        volume = np.zeros(self.mask.shape)
        volume[self.mask] = numbers + 0.1 * numbers.std()
        steps = np.maximum(self.size / _ACROSS // np.linalg.norm(self.affine[:3, :3], axis=0), 1).astype(int)
        return Field(blur(volume.astype(np.float32), 0.4 * steps - 0.3, steps, 0), self.affine * [*steps, 1])

    @cached_property
    def _background(self) -> Array:
        """Holes in the mask are neither usable nor background."""
        labels = ndimage.label(np.pad(~self.mask, 1, constant_values=True))[0]
        return (labels == labels[0, 0, 0])[1:-1, 1:-1, 1:-1]

    def blurred(self, sigma: float) -> tuple[Array, Array]:
        """Packs that a quadratic spline blurs to `sigma` in all, and their affine."""
        sigmas = sigma / np.linalg.norm(self.affine[:3, :3], axis=0)
        steps = np.maximum(sigmas * 1.3, 1).astype(int)
        sigmas = np.sqrt(np.maximum(sigmas**2 - steps**2 / 4, 0.01))
        volume, layers = np.zeros(self.mask.shape, np.float32), {}
        for lane, numbers in enumerate(self.features[: self.chart.width]):
            volume[self.mask] = numbers
            layers[lane] = blur(volume, sigmas, steps, _MARGIN)
        for lane, share in (USABLE, self.mask), (BACKGROUND, self._background):
            layers[lane] = blur(share.astype(np.float32), sigmas, steps, _MARGIN)
        out, indices = packs(layers[0].shape), np.diag([*steps, 1])
        for x, plane in enumerate(out):  # which stays in the cache
            for lane, layer in layers.items():
                plane[..., lane] = layer[x]
        indices[:3, 3] = -_MARGIN * steps
        return out, self.affine @ indices

    def points(self, features: Array) -> Array:
        """The points that have these features (N, 6)."""
        return self.chart.points(self._centre + self._scale * features)

    def aims(self, own: Array, others: Array) -> Array:
        """Features (N, 6) whose squared gaps from `own` have the gradient of the metric's squared distances.

        They stand in for `others`. So a search that is quick in a flat chart ends at the minimum under the metric.
        """
        gaps = own - others
        with np.errstate(all="ignore"):
            points, distance = self.points(others), self.metric.unchecked.squared_dist
            squares, slopes = distance(self.points(own), points), np.zeros(own.shape)
            for lane in range(self.chart.width):
                nudged = self.points(own + _STEP * np.eye(FEATURES)[lane])
                slopes[:, lane] = (distance(nudged, points) - squares) / _STEP
            flat = np.einsum("ij,ij->i", gaps, gaps)
            known = np.isfinite(slopes.sum(axis=1)) & (flat > 1e3 * _STEP)
            if known.any():
                gaps[known] = slopes[known] / (2 * np.median(squares[known] / flat[known]))
        return own - gaps


class _Chart:
    """Coordinates at the middle of the points. Those of tensors are packed matrices, which turn as the tensors do."""

    def __init__(self, metric: RiemannianMetric, points: Array) -> None:
        some = points[:: len(points) // 256 + 1]
        self.turns = points.shape[1:] == (3, 3) and metric.manifold.dim == 6 and not SO3().belongs(some).all()
        self.is_exact, self._axes = metric.curvature_bounds == (0, 0), None
        if self.turns:
            centre, turn = np.median(np.linalg.trace(some)) / 3 * np.eye(3), from_rotvec([0.3, 0.5, 0.7])
            self._chart = metric.chart(centre).unchecked
            expected = pack(turn @ unpack(self._chart.to_coords(some)) @ turn.T)
            if not abs(self._chart.to_coords(turn @ some @ turn.T) - expected).max() <= 1e-6 * abs(expected).max():
                self._chart, self.is_exact = LogEuclidean(SPD(3)).chart(centre).unchecked, False
        else:
            self._chart = metric.chart(metric.fit_mean(some, tol=1e-3).mean).unchecked
            if metric.manifold.dim > FEATURES:
                self._axes = np.linalg.svd(self._chart.to_coords(some), full_matrices=False)[2][:FEATURES]
        self.width = min(metric.manifold.dim, FEATURES)

    def features(self, points: Array) -> Array:
        coords = self._chart.to_coords(points)
        coords = coords if self._axes is None else coords @ self._axes.T
        return np.pad(coords, ((0, 0), (0, FEATURES - self.width)))

    def points(self, features: Array) -> Array:
        return self._chart.from_coords(features[:, : self.width] if self._axes is None else features @ self._axes)


def _without_blank(image: Field) -> Array:
    """Zeros round an object are no data, unless the object has no other feature than its outline."""
    inside = image.mask & (image.values != 0)
    return inside if inside.any() and np.ptp(image.values[inside]) else image.mask
