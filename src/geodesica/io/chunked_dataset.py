"""Points in large files, or in many, as one Dask array."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._chunks import PIECE_BYTES, add, by_rows, fold, require
from geodesica._typing import Array
from geodesica.io.arrays import MAX_ORDER, Entry, is_array_file, list_arrays
from geodesica.io.dataset import Dataset, read_dataset, recognise
from geodesica.io.spaces import Expected, projected, read_samples
from geodesica.io.zarr_fields import SharedArray, is_zarr, open_zarr
from geodesica.manifolds import SO3, SPD, Correlation, shrink
from geodesica.manifolds.rank_deficiency import is_covariance

_CHUNK_BYTES = 2 * PIECE_BYTES


def open_dataset(
    paths: Sequence[Path],
    *,
    key: str | None = None,
    skip_invalid: bool = False,
    amount: float | None = None,
    expected: Expected | None = None,
) -> Dataset:
    """`read_dataset` for the samples of all these files in turn. Those of .npy and .zarr files stay on disk.

    The points are checked only when they are used. Covariances are shrunk by `amount`, if it is given.
    """
    stacks = [_open(path, key, skip_invalid, expected) for path in paths]
    for path, stack in zip(paths, stacks, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:]:
            raise ValueError(f"{path} holds points of shape {stack.shape[1:]}, and {paths[0]} {stacks[0].shape[1:]}.")
    points = require("dask.array").concatenate(stacks)
    manifold = (expected.sized if expected else recognise)(points.blocks[0].compute())
    if manifold is None:
        raise ValueError(f"The first samples of {paths[0]} are not symmetric, no rotations and no rigid transforms.")
    if expected and expected.project:
        points = points.map_blocks(projected, manifold, meta=manifold.random_point(1, 0)[:0])
    if amount is not None:
        if not isinstance(manifold, SPD | Correlation):
            raise ValueError(f"{paths[0]} holds points of {manifold!r}, and only covariances can be rank deficient.")
        total, usable = fold(_total_variances, add, [points], "Measuring the channels")
        reference = np.diag(total / max(usable, 1))  # a channel may be dead in a whole chunk
        meta = shrink(np.eye(3)[None], amount)
        points = points.map_blocks(partial(_shrink_covariances, amount=amount, reference=reference), meta=meta)
    source, count = f"{len(paths)} files" if len(paths) > 1 else "in chunks", len(points)
    orientations = isinstance(manifold, SO3) and not any(is_zarr(path) or is_array_file(path) for path in paths)
    if not skip_invalid and not orientations:
        return Dataset(points, manifold, source, np.arange(count), None, 0)
    valid = points.map_blocks(manifold.belongs, drop_axis=range(1, points.ndim), meta=np.empty(0, bool)).compute()
    if not valid.any():
        raise ValueError(f"None of the {count} samples is valid. Read them without skipping to see why.")
    return Dataset(by_rows(points[valid]), manifold, source, np.flatnonzero(valid), None, count - int(valid.sum()))


def locate_sample(
    paths: Sequence[Path], key: str | None, index: int, expected: Expected | None = None
) -> tuple[Path, int]:
    """The file that holds a sample of `open_dataset`, and its index there."""
    for path in paths:
        if index < (count := len(_open(path, key, True, expected))):
            break
        index -= count
    return path, index


def _total_variances(offset: int, matrices: Array) -> tuple[Array, int]:
    usable = matrices[is_covariance(matrices)]
    return np.einsum("kii->i", usable, dtype=float), len(usable)


def _shrink_covariances(matrices: Array, amount: float, reference: Array) -> Array:
    """What is no covariance stays as it is, to be named or skipped."""
    result, usable = matrices.astype(float), is_covariance(matrices)
    if usable.any():
        result[usable] = shrink(matrices[usable], amount, reference)
    return result


def _open(path: Path, key: str | None, skip_invalid: bool, expected: Expected | None) -> Any:
    arrays = require("dask.array")
    if is_zarr(path):
        stored: Any = SharedArray(_zarr_array(path, key, expected), path)
    elif path.suffix.lower() == ".npy":
        stored = _NpyFile(path)
    elif expected:
        return arrays.from_array(read_samples(path, key, expected)[0], ("auto", *[-1] * expected.ndim), name=False)
    else:
        data = read_dataset(path, key=key, skip_invalid=skip_invalid)
        points = np.full((len(data.points) + data.skipped, *data.points.shape[1:]), np.nan)
        points[data.indices] = data.points
        return arrays.from_array(points, ("auto", -1, -1), name=False)
    shape = stored.shape
    if expected:
        expected.choose(path, {"": Entry(shape, stored.dtype)}, None)
    elif not Entry(shape, stored.dtype).holds_matrices or shape[-1] != shape[-2] or shape[-1] > MAX_ORDER:
        raise ValueError(f"{path} holds {stored.dtype} {shape}, but points are real numbers of shape (N, n, n).")
    step = getattr(stored, "chunks", (1,))[0]
    rows = max(_CHUNK_BYTES // (8 * step * math.prod(shape[1:])), 1) * step
    chunks, meta = (rows, *shape[1:]), np.empty((0,) * len(shape), stored.dtype)
    return arrays.from_array(stored, chunks, name=False, meta=meta).reshape(
        -1, *shape[-expected.ndim if expected else -2 :]
    )


def _zarr_array(path: Path, key: str | None, expected: Expected | None) -> Any:
    stored = open_zarr(path)
    if hasattr(stored, "shape"):
        return stored
    arrays = dict(stored.arrays())
    if expected:
        return arrays[expected.choose(path, {name: Entry(one.shape, one.dtype) for name, one in arrays.items()}, key)]
    names = [name for name, array in arrays.items() if Entry(array.shape, array.dtype).holds_matrices]
    if key is None and len(names) == 1:
        return arrays[names[0]]
    if key not in arrays:
        raise ValueError(
            f"{path} holds the arrays {', '.join(arrays) or '(none)'}. Name that of the points with --key."
        )
    return arrays[key]


class _NpyFile:
    """Maps its file anew for each read. Dask would copy a memory map whole, and send it to every worker."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.shape, self.dtype = list_arrays(path)[""]
        self.ndim = len(self.shape)
        if path.stat().st_size < math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError(f"{path} is cut short: its header promises an array of shape {self.shape}.")

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return np.array(np.load(self.path, mmap_mode="r")[index])
