"""Fields as Zarr arrays, which can be read and written a block at a time."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._chunks import persist, require
from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.imaging import ChunkedField, Field
from geodesica.manifolds import SPD

_KEY, _VERSION = "geodesica_tensors", 1
_MOST_VALUES, _MOST_CHUNKS, _LARGEST_CHUNK = 2**36, 2**24, 2**28


def is_zarr(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".zarr"


def open_zarr(path: FilePath) -> Any:
    """The array or group at `path`, for reading."""
    Path(path).stat()
    zarr = require("zarr")
    try:
        return zarr.open(str(Path(path).resolve()), mode="r")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged or is no Zarr store ({error}). Write it again.") from None


class SharedArray:
    """A Zarr array that checks that each worker sees its store. One that did not would read zeros, or write in vain."""

    def __init__(self, array: Any, path: FilePath) -> None:
        if (
            math.prod(array.shape) > _MOST_VALUES
            or array.nchunks > _MOST_CHUNKS
            or math.prod(array.chunks) > _LARGEST_CHUNK
        ):
            raise ValueError(
                f"{path} claims the shape {array.shape} in chunks of {array.chunks}, but the limits are 2³⁶ values, "
                "2²⁴ chunks and 2²⁸ values a chunk. Split it, or store it in other chunks."
            )
        self._array, self._path = array, Path(path).resolve()
        self.shape, self.dtype, self.ndim, self.chunks = array.shape, array.dtype, array.ndim, array.chunks

    def __getitem__(self, region: tuple[slice, ...]) -> Array:
        return self._visible()[region]

    def __setitem__(self, region: tuple[slice, ...], block: Array) -> None:
        self._visible()[region] = block

    def _visible(self) -> Any:
        if not self._path.is_dir():
            raise ValueError(f"A worker does not see {self._path}. Use a file system that the whole cluster shares.")
        return self._array


def open_zarr_tensors(path: FilePath, mask: Field | None = None) -> ChunkedField:
    array = open_zarr(path)
    if _KEY not in array.attrs:
        raise ValueError(
            f"{path} is unfinished, or was not written by geodesica, so its axes and affine are unknown. "
            "Write it again, or wrap the array as Field(values, affine)."
        )
    if array.attrs[_KEY] != _VERSION:
        raise ValueError(f"{path} has version {array.attrs[_KEY]} of the format. Read it with a newer geodesica.")
    return ChunkedField(SharedArray(array, path), array.attrs["affine"], mask)


def write_zarr_tensors(field: Field, path: FilePath) -> None:
    """The attributes come last. A store lacks its empty chunks, so nothing else tells that it is complete."""
    dask, arrays = require("dask"), require("dask.array")
    side = 16 if np.prod(field.shape) <= 2**21 else 32  # small enough to hold one chunk of every subject at once
    values = arrays.where(field.mask[..., None, None], arrays.asarray(field.values), 0.0)
    sides = [max(round(max(sizes) / side), 1) * side for sizes in values.chunks[:3]]
    values = values.rechunk((*sides, 3, 3))  # no two tasks write to one chunk
    with whole_file(path) as draft:
        stored = require("zarr").create_array(
            str(draft.resolve()), shape=values.shape, chunks=(side, side, side, 3, 3), dtype=float, fill_value=0.0
        )
        write = dask.delayed(partial(_write_block, SharedArray(stored, draft)))
        regions = arrays.core.slices_from_chunks(values.chunks)
        parts = [write(region, block) for region, block in zip(regions, values.to_delayed().ravel(), strict=True)]
        # After a failure, Dask's own pool would go on writing, and so bring back the draft that was removed.
        threads = dask.config.get("num_workers", None) or require("dask.system").CPU_COUNT
        with ThreadPoolExecutor(threads) as pool, dask.config.set(pool=pool):
            dask.compute(*persist(parts, "Writing"))
        stored.update_attributes({_KEY: _VERSION, "affine": field.affine.tolist(), "axes": "world RAS"})


def _write_block(stored: SharedArray, region: tuple[slice, ...], block: Array) -> None:
    if not SPD(3).belongs(block[block.any(axis=(-2, -1))]).all():
        raise ValueError("The field's mask holds matrices that are not positive definite, so they are no tensors.")
    stored[region] = block
