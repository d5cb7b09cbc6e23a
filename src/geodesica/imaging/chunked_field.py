"""A field that is too large for memory, and work on it block by block."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import is_chunked, is_dask, persist, require, unlabelled
from geodesica._progress import listening
from geodesica._typing import Array
from geodesica.imaging.field import (
    Field,
    check_affine,
    check_grid_shape,
    metric_for,
    require_field,
    require_point_shape,
)
from geodesica.manifolds.arrays import flatten_items
from geodesica.metrics import RiemannianMetric

_BLOCK_BYTES = "32MiB"  # a filter holds some copies of a block and its margin


class ChunkedField(Field):
    """An out-of-core field, which is what `Field` gives for a Dask or Zarr array.

    `values` and `mask` are Dask arrays, and `compute` loads them. Filters return another chunked field, and atlases and
    group tests read it in blocks. Anything else needs it loaded.

    Args:
        values: A Dask or Zarr array (X, Y, Z, *point_shape).
        affine: (4, 4), from voxel indices to world RAS positions. None makes voxels unit cubes.
        mask: (X, Y, Z), chunked or in memory, nonzero in the voxels to use. None uses all that are valid.
        flagged: (X, Y, Z), the voxels to mark as doubtful. None marks none.
    """

    values: Any
    mask: Any

    def __init__(self, values: Any, affine: ArrayLike | None = None, mask: Any = None, *, flagged: Any = None) -> None:
        values = unlabelled(values)
        check_grid_shape(values.shape)
        self._stored, array = None if is_dask(values) else values, _as_dask(values)
        self.values = array.rechunk(dict.fromkeys(range(3, array.ndim), -1)).astype(float)
        self.affine = check_affine(affine)
        self._given = None if mask is None else self._volume(mask, "mask")
        self.mask = self._each_block(_usable, self._given)
        self.flagged = self.mask & (False if flagged is None else self._volume(flagged, "flagged"))

    @property
    def n_invalid(self) -> int:  # type: ignore[override]
        """How many voxels left the mask. Counting them takes a pass over the field."""
        return int(self._each_block(_invalid_count, self._given, chunks=(1, 1, 1), dtype=int).sum())

    def compute(self, region: tuple[slice, slice, slice] = (slice(None),) * 3) -> Field:
        parts = [array[region] for array in (self.values, self.flagged, self._given) if array is not None]
        values, flagged, *given = require("dask").compute(*persist(parts, "Blocks"))
        return Field(values, self.affine_of(region), *given, flagged=flagged)

    def on(self, metric: RiemannianMetric | None) -> tuple[Any, RiemannianMetric]:
        """Load the field, and restrict its mask as `Field.on` does."""
        return self.compute().on(metric)

    def read_in_blocks(self, size: float) -> "ChunkedField":
        """Choose how much of a Zarr store is read at a time.

        Rechunking would not do, since Dask then still reads the large blocks, and holds them.

        Args:
            size: The bytes of one read. At least one stored chunk is read.

        Returns:
            The same field in blocks of about that size, or this one if its values lie in no store.
        """
        if not (stored_chunks := getattr(self._stored, "chunks", None)):
            return self
        sides = np.array(stored_chunks[:3])
        for axis in (2, 1, 0):
            affordable = int(size // (8 * sides.prod() * math.prod(self.point_shape)))
            sides[axis] *= np.clip(affordable, 1, math.ceil(self.shape[axis] / sides[axis]))
        chunks = (*sides.tolist(), *self.point_shape)
        return ChunkedField(_as_dask(self._stored, chunks), self.affine, self._given)

    def with_gaps(self, metric: RiemannianMetric) -> Any:
        """The values, with NaN in the voxels that are not usable.

        Args:
            metric: Voxels that are no points of its manifold count as not usable.

        Returns:
            A Dask array (X, Y, Z, *point_shape).
        """
        return require("dask.array").where(
            self._usable_under(metric)[..., *[None] * len(self.point_shape)], self.values, np.nan
        )

    def filtered(self, function: Callable[..., Field], reach: Array, metric: RiemannianMetric | None) -> "ChunkedField":
        """Apply a local filter lazily, in overlapping blocks.

        Args:
            function: Called as `function(field, metric=metric)` on each block in memory. It returns a field.
            reach: (3,), the most voxels that the filter looks along each axis.
            metric: None means affine-invariant for tensors, and Euclidean for numbers.

        Returns:
            The filtered field, of which nothing is computed yet.
        """
        geometry, points = metric_for(self.point_shape, metric), (-1,) * len(self.point_shape)
        gapped = self.with_gaps(geometry).rechunk(("auto",) * 3 + points, block_size_limit=_BLOCK_BYTES)
        gapped = gapped.rechunk({axis: -1 for axis in range(3) if 2 * reach[axis] >= self.shape[axis]})
        depth = {axis: int(reach[axis]) for axis in range(3) if gapped.numblocks[axis] > 1}
        values = gapped.map_overlap(
            partial(_filter_block, function, self.affine, geometry),
            depth,
            "none",
            meta=self.values._meta,  # noqa: SLF001
        )
        return ChunkedField(values, self.affine, self._usable_under(geometry), flagged=self.flagged)

    def _usable_under(self, metric: RiemannianMetric) -> Any:
        require_point_shape(self.point_shape or (1,), metric)
        return self._each_block(partial(_belonging, metric), self.mask)

    def _volume(self, volume: Any, name: str) -> Any:
        if not is_chunked(volume := unlabelled(volume)):
            volume = self.check_volume(volume, name)
        elif volume.shape != self.shape:
            raise ValueError(f"{name} must have the shape {self.shape} of the grid, but has shape {volume.shape}.")
        return (abs(_as_dask(volume)) > 0).rechunk(self.values.chunks[:3])

    def _each_block(self, function: Callable[..., Array], volume: Any, chunks: Any = None, dtype: type = bool) -> Any:
        """A volume, from `function(values, volume)` on each block."""
        return require("dask.array").blockwise(
            *(
                function,
                "xyz",
                self.values,
                "xyzabcdefgh"[: self.values.ndim],
                volume,
                None if volume is None else "xyz",
            ),
            adjust_chunks=chunks and dict(zip("xyz", chunks, strict=True)),
            concatenate=True,
            meta=np.empty((0, 0, 0), dtype),
        )

    def __repr__(self) -> str:
        return f"<ChunkedField of {'×'.join(map(str, self.shape))} voxels, point shape {self.point_shape}>"


def in_memory(field: Field, name: str) -> Field:
    """The argument called `name`, loaded if it is chunked."""
    require_field(field, name)
    return field.compute() if isinstance(field, ChunkedField) else field


def not_gaps(gapped: Array, leading: int) -> Array:
    """Which points along the `leading` axes are there, and not the NaN that `with_gaps` puts in their place."""
    return ~np.isnan(flatten_items(gapped, gapped.shape[leading:])[..., 0])


def _as_dask(array: Any, chunks: Any = None) -> Any:
    return array if is_dask(array) else require("dask.array").from_array(array, chunks or _BLOCK_BYTES, name=False)


def _usable(values: Array, given: Array | None) -> Array:
    return Field(values, mask=given).mask


def _invalid_count(values: Array, given: Array | None) -> Array:
    return np.full((1, 1, 1), Field(values, mask=given).n_invalid)


def _belonging(metric: RiemannianMetric, values: Array, mask: Array) -> Array:
    return mask & metric.manifold.belongs(values.reshape(*mask.shape, *metric.manifold.point_shape))


def _filter_block(function: Callable[..., Field], affine: Array, metric: RiemannianMetric, gapped: Array) -> Array:
    """Filters do not depend on where the grid lies, so a block keeps the affine of the whole."""
    usable = not_gaps(gapped, 3)
    with listening(lambda task, share: None):  # the progress of one block would pass for that of the whole
        return function(Field(gapped, affine, usable), metric=metric).values if usable.any() else np.zeros(gapped.shape)
