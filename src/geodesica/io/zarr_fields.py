"""Fields as Zarr arrays, which can be read and written a block at a time."""

import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._chunks import persist, require
from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.imaging import ChunkedField, Field
from geodesica.imaging.field import check_affine
from geodesica.imaging.space import SCANNER, Space, in_space, space_of
from geodesica.io.zarr_checksums import chunk_checksum, chunk_keys, header_checksum
from geodesica.manifolds import SPD

_KEY, _VERSION = "geodesica_tensors", 2
_MOST_VALUES, _MOST_CHUNKS, _LARGEST_CHUNK = 2**36, 2**24, 2**28


def is_zarr(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".zarr"


def open_zarr(path: FilePath) -> Any:
    """The array or group at `path`, for reading."""
    Path(path).stat()
    zarr = require("zarr")
    try:
        return zarr.open(str(Path(path).resolve()), mode="r")
    except PermissionError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{path} is no Zarr store that can be read ({error}). Copy or write it again.") from None


class SharedArray:
    """A Zarr array that checks that each worker sees its store, and that each chunk of tensors is the one written.

    Zarr itself reads zeros for whatever it does not find.
    """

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
        self._checksums = _checksums(array, path)

    def __getitem__(self, region: tuple[slice, ...]) -> Array:
        array = self._visible()
        try:
            block = array[region]
        except (ValueError, RuntimeError, EOFError, zlib.error) as error:  # from its codecs
            raise ValueError(_damage(self._path, f"a chunk cannot be decoded ({error})")) from None
        if self._checksums is not None:
            for place, key in chunk_keys(array, region).items():
                if (found := chunk_checksum(self._path, key)) != self._checksums[place]:
                    cause = "is missing" if found is None else "is not the one that was written"
                    raise ValueError(_damage(self._path, f"its chunk {key} {cause}"))
        return block

    def __setitem__(self, region: tuple[slice, ...], block: Array) -> None:
        self._visible()[region] = block

    def _visible(self) -> Any:
        if not self._path.is_dir():
            raise ValueError(f"A worker does not see {self._path}. Use a file system that the whole cluster shares.")
        return self._array


def _checksums(array: Any, path: FilePath) -> list[int | None] | None:
    """Those of the chunks, if it is a store of tensors. Version 1 has none."""
    attributes = array.attrs.asdict()
    version = attributes.get(_KEY, 1)
    if isinstance(version, int) and version > _VERSION:
        raise ValueError(f"{path} has version {version} of the format. Read it with a newer geodesica.")
    if version == 1 and "chunk_checksums" not in attributes:
        return None
    if attributes.get("header_checksum") != header_checksum(array, attributes):
        raise ValueError(_damage(path, "its zarr.json is not the one that was written"))
    return attributes["chunk_checksums"]


def _damage(path: FilePath, cause: str) -> str:
    return f"{path} is damaged, or another program has changed it: {cause}. Copy or write it again."


def open_zarr_tensors(path: FilePath, mask: Field | None = None) -> ChunkedField:
    return ChunkedField(*_stored_tensors(path), mask)


def read_zarr_tensors(path: FilePath, mask: Any = None) -> Field:
    stored, affine = _stored_tensors(path)
    return Field(stored[(slice(None),)], affine, mask)


def _stored_tensors(path: FilePath) -> tuple[SharedArray, Array]:
    array = open_zarr(path)
    if not hasattr(array, "shape") or not {_KEY, "affine"} <= set(array.attrs):
        raise ValueError(
            f"{path} is unfinished, or was not written by geodesica, so its axes and affine are unknown. "
            "Write it again, or wrap the array as Field(values, affine)."
        )
    stored, space = SharedArray(array, path), SCANNER
    if stated := array.attrs.get("space"):
        space = Space(**stated | {name: np.array(stated[name]) for name in ("to_qform", "to_itk")})
    return stored, in_space(check_affine(array.attrs["affine"]), space)


def write_zarr_tensors(field: Field, path: FilePath) -> None:
    """The attributes come last. A store lacks its empty chunks, so only they tell whether it is complete."""
    dask, arrays = require("dask"), require("dask.array")
    side = 16 if np.prod(field.shape) <= 2**21 else 32  # small enough to hold one chunk of every subject at once
    values = arrays.where(field.mask[..., None, None], arrays.asarray(field.values), 0.0)
    sides = [max(round(max(sizes) / side), 1) * side for sizes in values.chunks[:3]]
    values = values.rechunk((*sides, 3, 3))  # no two tasks write to one chunk
    with whole_file(path) as draft:
        codecs = require("zarr.codecs")
        stored = require("zarr").create_array(
            str(draft.resolve()),
            shape=values.shape,
            chunks=(side, side, side, 3, 3),
            dtype=float,
            fill_value=0.0,
            compressors=[codecs.ZstdCodec(), codecs.Crc32cCodec()],
            zarr_format=3,
        )
        write = dask.delayed(partial(_write_block, SharedArray(stored, draft)))
        regions = arrays.core.slices_from_chunks(values.chunks)
        parts = [write(region, block) for region, block in zip(regions, values.to_delayed().ravel(), strict=True)]
        # After a failure, Dask's own pool would go on writing, and so bring back the draft that was removed.
        threads = dask.config.get("num_workers", None) or require("dask.system").CPU_COUNT
        with ThreadPoolExecutor(threads) as pool, dask.config.set(pool=pool):
            dask.compute(*persist(parts, "Writing"))
        attributes = {_KEY: _VERSION, "affine": field.affine.tolist(), "axes": "world RAS"}
        if (space := space_of(field.affine)) is not SCANNER:
            attributes["space"] = {name: np.asarray(value).tolist() for name, value in space._asdict().items()}
        attributes["chunk_checksums"] = [chunk_checksum(draft, key) for key in chunk_keys(stored).values()]
        stored.update_attributes(attributes | {"header_checksum": header_checksum(stored, attributes)})


def _write_block(stored: SharedArray, region: tuple[slice, ...], block: Array) -> None:
    if not SPD(3).belongs(block[block.any(axis=(-2, -1))]).all():
        raise ValueError("The field's mask holds matrices that are not positive definite, so they are no tensors.")
    stored[region] = block
