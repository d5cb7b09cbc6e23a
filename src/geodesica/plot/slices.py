"""Slices of fields, with the subject's left on the left whatever the order of the voxels."""

from itertools import permutations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.maps import color_fa
from geodesica.manifolds.arrays import as_finite, as_real, positive_number
from geodesica.plot.ellipsoids import draw_ellipsoids, large_eigenvalue

PLANES = {"axial": (0, 1, 2), "coronal": (0, 2, 1), "sagittal": (1, 2, 0)}
"""The world axes that run rightwards, upwards and through each picture."""

_SIDES = ("LR", "PA", "IS")
_LABEL_PLACES = (
    (0.01, 0.5, "left", "center"),
    (0.99, 0.5, "right", "center"),
    (0.5, 0.005, "center", "bottom"),
    (0.5, 0.99, "center", "top"),
)
_MOST_ELLIPSOIDS = 80
BRIGHTNESS = 1.4  # of colour FA, which rarely exceeds 0.7


class Slice:
    """An axial, coronal or sagittal view of a field, for drawing into your own matplotlib axes.

    It shows the layer of voxels that lies nearest to the anatomical plane, in the neurological convention, with the
    subject's left on the left.

    Args:
        field: The field whose grid and mask are shown.
        plane: "axial", "coronal" or "sagittal".
        center: (3,), a world position that the layer passes through. None means the middle of the mask.
        width: The side of a square around `center` to show, in world units. None shows all of the mask.

    Attributes:
        box: The three slices that take the layer out of a volume.

    Examples:
        >>> import numpy as np
        >>> from matplotlib.figure import Figure
        >>> from geodesica import imaging, plot
        >>> image = imaging.Field(np.random.default_rng(0).random((8, 10, 6)))
        >>> view, axes = plot.Slice(image, "coronal", center=[4, 7, 3]), Figure().subplots()
        >>> mesh = view.draw_map(axes, image.values, cmap="magma")
        >>> view.draw_outline(axes, image.values > 0.8)
        >>> image.values[view.box].shape
        (8, 1, 6)
    """

    def __init__(
        self, field: Field, plane: str = "axial", center: ArrayLike | None = None, width: float | None = None
    ) -> None:
        if plane not in PLANES:
            raise ValueError(f"plane must be one of {', '.join(PLANES)}, not {plane!r}.")
        self.field, self.plane = field, plane
        world_axes, steps = list(PLANES[plane]), field.affine[:3, :3]
        cosines = abs(steps / field.voxel_size)[world_axes]
        self._axes = np.array(max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum()))
        mask = field.mask if field.mask.any() else np.ones(field.shape, bool)
        counts = [mask.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
        centroid = np.array([np.average(np.arange(len(count)), weights=count) for count in counts])
        middle = centroid if center is None else field.to_voxel(as_finite(center, "center", (3,)))
        if not ((middle > -1) & (middle < field.shape)).all():
            raise ValueError(f"center {np.asarray(center).tolist()} lies outside the image. Give a world position.")
        middle = np.clip(np.rint(middle), 0, np.subtract(field.shape, 1)).astype(int)
        first, last = np.transpose([np.flatnonzero(count)[[0, -1]] for count in counts])
        if width is not None:
            reach = (positive_number(width, "width") / 2 / field.voxel_size).astype(int)
            first, last = np.maximum(middle - reach, 0), middle + reach
        first[self._axes[2]] = last[self._axes[2]] = middle[self._axes[2]]
        self.box = slice(first[0], last[0] + 1), slice(first[1], last[1] + 1), slice(first[2], last[2] + 1)

        self._signs = np.where(steps[world_axes, self._axes] < 0, -1, 1)
        right, up = (steps[:, self._axes] * self._signs).T[:2]
        normal = np.cross(right, up)
        frame = np.stack([right, np.cross(normal, right), normal])
        self._frame = frame / np.linalg.norm(frame, axis=1, keepdims=True)
        # Pictures are measured in ellipsoid cells, which are squares about as large as the voxels.
        in_plane, sides = self._frame[:2] @ np.column_stack([right, up]), self._cut(field.mask).shape
        cell = max(in_plane.diagonal().max(), (in_plane.diagonal() * sides).max() / _MOST_ELLIPSOIDS)
        self._steps = in_plane / cell
        corners = np.stack(np.meshgrid(*(np.arange(side + 1) for side in sides), indexing="ij"), axis=-1)
        corners = corners @ self._steps.T
        self._corners = corners - corners.min(axis=(0, 1)) - 0.5

    @property
    def area(self) -> int:
        """How many voxels the picture shows."""
        return self._cut(self.field.mask).size

    def draw_map(self, axes: Axes, volume: ArrayLike, **style: Any) -> QuadMesh:
        """Draw a map of numbers or colours, within the field's mask.

        Args:
            axes: The matplotlib axes to draw into.
            volume: Numbers (X, Y, Z) or colours (X, Y, Z, 3) from 0 to 1, or only their `box`.
            **style: Options of matplotlib's `pcolormesh`, such as `cmap`, `vmin` and `vmax`.

        Returns:
            The mesh, from which a colour bar can be made.
        """
        values = as_real(volume, "volume")
        layer = values[self.box] if values.shape[:3] == self.field.shape else values
        if layer.shape[:3] != self.field.mask[self.box].shape or layer.shape[3:] not in ((), (3,)):
            raise ValueError(f"volume must have the shape {self.field.shape} of the grid, not {values.shape}.")
        values, usable = self._upright(layer), self._cut(self.field.mask)
        if values.ndim == 3:
            values = np.where(usable[..., None], values, 0).clip(0, 1)
        else:
            values, style = np.where(usable, values, np.nan), {"cmap": "gray"} | style
        mesh = axes.pcolormesh(*np.moveaxis(self._corners, -1, 0), values, rasterized=True, **style)
        self._finish(axes)
        return mesh

    def draw_color_fa(self, axes: Axes) -> None:
        """Draw the colour FA of the field's tensors.

        Args:
            axes: The matplotlib axes to draw into.
        """
        self.draw_map(axes, BRIGHTNESS * color_fa(Field(self.field.values[self.box], mask=self.field.mask[self.box])))

    def draw_ellipsoids(self, axes: Axes, field: Field | None = None, *, largest: float | None = None) -> None:
        """Draw tensors as ellipsoid glyphs. Red, green and blue stand for the world's axes, in any plane.

        Args:
            axes: The matplotlib axes to draw into.
            field: Other tensors on this grid. None means those of the slice's own field.
            largest: The eigenvalue that fills a cell. None means one that four fifths of the tensors stay under.
        """
        field = self.field if field is None else self.field.reorder(field, "field")
        columns, rows = np.maximum(np.rint(self._corners.max(axis=(0, 1)) + 0.5), 1).astype(int)
        cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        voxels = np.floor((cells - self._corners[0, 0]) @ np.linalg.inv(self._steps).T + 1e-6).astype(int)
        mask = self._cut(field.mask)
        nearest = np.clip(voxels, 0, np.subtract(mask.shape, 1))
        chosen = nearest[..., 0], nearest[..., 1]
        shown = Field(self._cut(field.values)[chosen][None], mask=(mask[chosen] & (nearest == voxels).all(-1))[None])
        colors = color_fa(shown)[0]
        tensors = np.where(shown.mask[0, ..., None, None], shown.values[0], np.eye(3))
        largest = largest or large_eigenvalue(tensors[shown.mask[0]])
        colors = 0.75 + 1.1 * colors - 0.67 * np.linalg.norm(colors, axis=-1, keepdims=True)  # grey for a ball
        turned = self._frame @ tensors @ self._frame.T
        draw_ellipsoids(axes, turned, largest=largest, colors=np.dstack([colors, shown.mask[0]]))
        self._finish(axes)

    def draw_outline(self, axes: Axes, region: ArrayLike, color: str = "yellow") -> None:
        """Draw the outline of a region, along the edges of its voxels.

        Args:
            axes: The matplotlib axes to draw into.
            region: A boolean volume (X, Y, Z).
            color: Any colour of matplotlib.
        """
        inside, corners = np.pad(self._cut(self.field.check_volume(region, "region")), 1), self._corners
        upright = np.stack([corners[:, :-1], corners[:, 1:]], axis=2)[np.diff(inside[:, 1:-1], axis=0)]
        level = np.stack([corners[:-1], corners[1:]], axis=2)[np.diff(inside[1:-1], axis=1)]
        axes.add_collection(LineCollection([*upright, *level], colors=color, linewidths=1.2, capstyle="round"))
        self._finish(axes)

    def _cut(self, volume: Array) -> Array:
        return self._upright(volume[self.box])

    def _upright(self, layer: Array) -> Array:
        """Indexed rightwards and then upwards."""
        return np.moveaxis(layer, self._axes, range(3))[:: self._signs[0], :: self._signs[1], 0]

    def _finish(self, axes: Axes) -> None:
        right, top = self._corners.max(axis=(0, 1))
        margin = 0.06 * (max(right, top) + 0.5)
        limits = {"xlim": (-0.5 - margin, right + margin), "ylim": (-0.5 - margin, top + margin)}
        axes.set(xticks=[], yticks=[], aspect="equal", facecolor="black", frame_on=True, **limits)
        if any(text.get_gid() == "side" for text in axes.texts):
            return
        letters = _SIDES[PLANES[self.plane][0]] + _SIDES[PLANES[self.plane][1]]
        for letter, (x, y, ha, va) in zip(letters, _LABEL_PLACES, strict=True):
            axes.text(x, y, letter, ha=ha, va=va, color="white", fontsize=8, transform=axes.transAxes, gid="side")
