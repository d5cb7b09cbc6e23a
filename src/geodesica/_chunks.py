"""Arrays that are read a chunk at a time. Dask runs its own; memory maps and Zarr arrays are read in a loop."""

import importlib
import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from geodesica._progress import is_watched, report
from geodesica._typing import Array

Result = TypeVar("Result")

PIECE_BYTES = 2**24  # in float64. Larger chunks are worked on in pieces, which bounds the temporaries.
_FAN_IN = 8


def require(module: str) -> Any:
    """Import a module of the `dask` extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"This needs {module} ({error}). Install it with: pip install 'geodesica[dask]'.") from None


def is_dask(array: Any) -> bool:
    return hasattr(array, "__dask_graph__") and hasattr(array, "rechunk")


def unlabelled(array: Any) -> Any:
    """The Dask or NumPy array in one of xarray's. Anything else is returned as it is."""
    xarray = sys.modules.get("xarray")
    return array.data if xarray and isinstance(array, (xarray.DataArray, xarray.Variable)) else array


def is_chunked(array: Any) -> bool:
    """Whether it is a Dask array, a memory map, or a stored array such as Zarr's or HDF5's."""
    array = unlabelled(array)
    stored = hasattr(array, "chunks") and hasattr(array, "dtype") and hasattr(array, "__getitem__")
    return (stored or isinstance(array, np.memmap)) and len(array.shape) > 0


def by_rows(array: Any) -> Any:
    """A Dask array whose chunks hold whole samples, and know how many. Any other is returned `unlabelled`."""
    if not is_dask(array := unlabelled(array)):
        return array
    arrays = require("dask.array")
    if array.ndim > 1 and isinstance(arrays.utils.meta_from_array(array), np.ma.MaskedArray):
        array = arrays.ma.filled(array * 1.0, np.nan)  # Dask drops masks when it joins blocks
    if any(math.isnan(length) for length in array.shape):
        array = array.copy().compute_chunk_sizes()
    return (
        array.rechunk({0: "auto"} | dict.fromkeys(range(1, array.ndim), -1))
        if max(array.numblocks[1:], default=1) > 1
        else array
    )


def add(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(operator.add, first, second))


def fold(
    statistic: Callable[..., Result], combine: Callable[[Result, Result], Result], arrays: Sequence[Any], task: str
) -> Result:
    """Combine `statistic(offset, *pieces)` over the rows of `arrays`, in an order that depends on the chunks alone.

    The first array sets the chunks. The others have as many rows, or are None.
    """
    if not is_dask(arrays[0]):
        return _fold_pieces(statistic, combine, 0, arrays, task)
    import dask.array

    sizes = arrays[0].chunks[0]
    offsets = np.cumsum([0, *sizes[:-1]]).tolist()
    blocks = [[None] * len(sizes) if array is None else _aligned(array, sizes).to_delayed().ravel() for array in arrays]
    work = dask.delayed(partial(_fold_block, statistic, combine), name=None, pure=False)
    parts = [work(offset, *block) for offset, size, *block in zip(offsets, sizes, *blocks, strict=True) if size]
    parts = list(persist(parts, task))
    merge = dask.delayed(partial(reduce, combine), pure=False)
    while len(parts) > 1:
        parts = [merge(parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)]
    return parts[0].compute()


def persist(parts: Sequence[Any], task: str) -> Sequence[Any]:
    """If anyone watches the progress, compute these Dask values now, and report it. They stay Dask values."""
    if not is_watched():
        return parts
    import dask
    from dask.callbacks import Callback
    from dask.core import flatten

    pending = set(flatten([part.__dask_keys__() for part in parts]))
    size = len(pending)
    report(task, 0)

    def count(key: object, *unused: object) -> None:
        pending.discard(key)
        report(task, 1 - len(pending) / size)

    with Callback(posttask=count):
        parts = dask.persist(*parts)
    if distributed := sys.modules.get("distributed"):  # on a cluster, they have only been started
        for future in distributed.as_completed(futures) if (futures := distributed.futures_of(parts)) else ():
            count(future.key)
    return parts


def map_rows(function: Callable[[int, Array], Array], array: Any, sample: Array) -> Any:
    """`function(offset, piece)` for all rows, lazily for a Dask array. `sample` is what it gives for no rows."""
    if not is_dask(array):
        return _map_pieces(function, sample, array, 0)
    return array.map_blocks(
        partial(_map_block, function, sample),
        chunks=(array.chunks[0], *((length,) for length in sample.shape[1:])),
        drop_axis=range(1, array.ndim),
        new_axis=range(1, sample.ndim),
        meta=sample,
    )


def _aligned(array: Any, sizes: tuple[int, ...]) -> Any:
    import dask.array

    chunks = (sizes, *(-1,) * (len(array.shape) - 1))
    return array.rechunk(chunks) if is_dask(array) else dask.array.from_array(array, chunks, name=False)


def _pieces(array: Any) -> list[slice]:
    """A stored chunk is never split between pieces, or it would be decompressed for each."""
    rows = max(PIECE_BYTES // (8 * max(math.prod(array.shape[1:]), 1)), 1)
    if stored := getattr(array, "chunks", None):
        rows = max(rows // stored[0], 1) * stored[0]
    return [slice(first, min(first + rows, array.shape[0])) for first in range(0, array.shape[0], rows)]


def _fold_block(statistic: Callable[..., Result], combine: Callable[..., Result], offset: int, *arrays: Any) -> Result:
    return _fold_pieces(statistic, combine, offset, arrays, None)


def _fold_pieces(
    statistic: Callable[..., Result],
    combine: Callable[..., Result],
    offset: int,
    arrays: Sequence[Any],
    task: str | None,
) -> Result:
    def on_piece(rows: slice) -> Result:
        pieces = [None if array is None else np.asanyarray(array[rows]) for array in arrays]
        result = statistic(offset + rows.start, *pieces)
        if task:
            report(task, rows.stop / arrays[0].shape[0])
        return result

    return reduce(combine, map(on_piece, _pieces(arrays[0])))


def _map_block(function: Callable[[int, Array], Array], sample: Array, block: Array, block_info: Any) -> Array:
    return _map_pieces(function, sample, block, block_info[0]["array-location"][0][0])


def _map_pieces(function: Callable[[int, Array], Array], sample: Array, array: Any, offset: int) -> Array:
    results = np.empty((array.shape[0], *sample.shape[1:]), sample.dtype)
    for rows in _pieces(array):
        results[rows] = function(offset + rows.start, np.asanyarray(array[rows]))
    return results
