"""The fields of many subjects on one grid, taken a block of voxels at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

import numpy as np

from geodesica._chunks import persist, require
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.chunked_field import ChunkedField, not_gaps
from geodesica.imaging.field import Field, metric_for, with_point_axis
from geodesica.manifolds.arrays import per_item, positive_number
from geodesica.metrics import RiemannianMetric

Result = TypeVar("Result")

KEPT_BYTES = 2**28  # of fields that an iterator yields. Later ones wait in a temporary file.
_BLOCK_ENTRIES = 300_000
_BLOCKS_A_REPORT = 16
_STACK_BYTES = 2**26


class Cohort:
    """The subjects of some named groups, in order.

    Attributes:
        sizes: Those of the groups.
        grid: The first subject, with numbers as points of shape (1,).
        point_shape: That of the subjects as they were given.
        count: In how many subjects each voxel is usable. For chunked fields it is known only after `map`.
    """

    def __init__(self, groups: dict[str, Iterable[Field]], coverage: float, metric: RiemannianMetric | None) -> None:
        if positive_number(coverage, "coverage") > 1:
            raise ValueError(f"coverage is a share of the subjects, above 0 and at most 1, not {coverage!r}.")
        self._coverage, self.sizes = coverage, [0] * len(groups)
        self._subjects: list[Field | _Shelved] = []
        self._names: list[str] = []
        self._file: IO[bytes] | None = None
        for position, (group, fields) in enumerate(groups.items()):
            for k, field in enumerate(fields if isinstance(fields, Iterable) else []):
                if not isinstance(field, Field):
                    raise ValueError(
                        f"{group} must hold one Field for each subject, but {group}[{k}] is {field!r:.60}."
                    )
                if not self._subjects:
                    self.point_shape, self.metric = field.point_shape, metric_for(field.point_shape, metric)
                    self.grid = with_point_axis(field)
                    self.count = np.zeros(field.shape, np.int32)
                self._names.append(f"{group}[{k}]")
                self._subjects.append(self._admit(field, self._names[-1], held=isinstance(fields, Sequence)))
                self.sizes[position] += 1
            if not self.sizes[position]:
                raise ValueError(f"{group} must be a list with one Field for each subject.")

    @property
    def mask(self) -> Array:
        """The voxels that the share `coverage` of the subjects has."""
        return self.count / len(self._subjects) >= self._coverage

    def map(self, function: Callable[[Array, Array], Result], task: str) -> Iterator[tuple[tuple[Array, ...], Result]]:
        """For each block of B voxels of the mask, their index into a volume and `function(points, present)`.

        Points have shape (subjects, B, *point_shape). Where a subject is not present, another's point stands in.
        """
        try:
            yield from self._map_on_dask(function, task) if self._chunked else self._map_here(function, task)
        finally:
            if self._file is not None:
                self._file.close()
        if not self.mask.any():
            raise ValueError(
                f"No voxel is usable in {self._coverage:.0%} of the subjects. "
                "Check that they are aligned, or lower coverage."
            )

    def sample(self, function: Callable[[Array, Array], Result], count: int) -> Result:
        """`function`, as in `map`, of so many voxels spread over the mask. They do not depend on the chunks."""
        if self._chunked:
            delayed = require("dask").delayed
            pick = delayed(partial(_sample_box, self._coverage, count, self.grid.shape))
            parts = [pick(box, corner) for corner, box in self._boxes()]
            gapped = reduce(delayed(partial(_merge_samples, count)), parts).compute()[1]
        else:
            voxels = np.flatnonzero(self.mask)
            voxels = voxels[_scattered(voxels, count)]
            gapped = np.stack([_gather(subject, voxels) for subject in self._subjects]) if len(voxels) else voxels
        if not gapped.size:
            list(self.map(function, "Reading"))  # which says why there is none
        return _apply(function, gapped)

    @property
    def _chunked(self) -> bool:
        return any(isinstance(subject, ChunkedField) for subject in self._subjects)

    def _admit(self, field: Field, name: str, held: bool) -> "Field | _Shelved":
        """`held` says that the caller keeps the field in memory anyway."""
        field = self.grid.reorder(field, name)
        if field.point_shape != self.point_shape:
            raise ValueError(f"{name} has points of shape {field.point_shape}, unlike the first subject.")
        if isinstance(field, ChunkedField):
            return field
        try:
            field, _ = with_point_axis(field).on(self.metric)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        self.count += field.mask
        if held or (len(self._subjects) + 1) * field.values.nbytes <= KEPT_BYTES:
            return field
        self._file = self._file or TemporaryFile()  # noqa: SIM115 (`map` closes it)
        return _Shelved(field, self._file)

    def _map_here(self, function: Callable[[Array, Array], Result], task: str) -> Iterator[tuple[Any, Result]]:
        voxels, shape = np.flatnonzero(self.mask), self.grid.point_shape
        blocks = [voxels[span] for span in _block_spans(len(voxels), len(self._subjects), shape)]
        for batch in spans(len(blocks), _BLOCKS_A_REPORT):
            wanted = np.concatenate(blocks[batch])
            stack = np.stack([_gather(subject, wanted) for subject in self._subjects])
            parts = np.split(stack, np.cumsum([len(block) for block in blocks[batch]])[:-1], axis=1)
            indices = (np.unravel_index(block, self.grid.shape) for block in blocks[batch])
            yield from zip(indices, parallel_map(partial(_apply, function), parts), strict=True)
            report(task, batch.stop / len(blocks))

    def _boxes(self) -> list[tuple[tuple[int, ...], Any]]:
        """The corner of each box of the grid, and its delayed points (subjects, X, Y, Z, *point_shape)."""
        arrays = require("dask.array")
        everywhere, shape = np.arange(self.count.size), self.grid.values.shape
        gapped = [
            subject.read_in_blocks(_STACK_BYTES / len(self._subjects)).with_gaps(self.metric).reshape(shape)
            if isinstance(subject, ChunkedField)
            else arrays.from_array(_gather(subject, everywhere).reshape(shape), name=False)
            for subject in self._subjects
        ]
        chunks = (-1, "auto", "auto", "auto", *(-1,) * len(shape[3:]))
        stack = arrays.stack(gapped).rechunk(chunks, block_size_limit=_STACK_BYTES)
        corners = product(*(np.cumsum([0, *sizes[:-1]]) for sizes in stack.chunks[1:4]))
        return list(zip(corners, stack.to_delayed().ravel(), strict=True))

    def _map_on_dask(self, function: Callable[[Array, Array], Result], task: str) -> Iterator[tuple[Any, Result]]:
        dask, (corners, stack) = require("dask"), zip(*self._boxes(), strict=True)
        work = dask.delayed(partial(_apply_to_box, function, self._coverage))
        boxes = dask.compute(*persist([work(box) for box in stack], task))
        if not (seen := np.any([present for present, _, _ in boxes], axis=0)).all():
            raise ValueError(
                f"{self._names[seen.argmin()]}: The field has no usable voxel. "
                "Check its mask, and that its tensors are positive definite."
            )
        for corner, (_, count, results) in zip(corners, boxes, strict=True):
            self.count[tuple(map(slice, corner, np.add(corner, count.shape)))] = count
            for index, result in results:
                yield tuple(index + np.array(corner)[:, None]), result


class _Shelved:
    """A subject in a file, with NaN outside its mask."""

    def __init__(self, field: Field, file: IO[bytes]) -> None:
        self.file, self.start, self.point_shape = file, file.seek(0, 2), field.point_shape
        file.write(_gather(field, np.arange(field.mask.size)).data)

    def read(self, voxels: Array) -> Array:
        points = np.empty((voxels[-1] + 1 - voxels[0], *self.point_shape))
        self.file.seek(self.start + int(voxels[0]) * points[0].nbytes)
        self.file.readinto(points.data)  # type: ignore[attr-defined]
        return points[voxels - voxels[0]]


def _gather(subject: Field | _Shelved, voxels: Array) -> Array:
    """The points at these rising flat indices, with NaN for those that are not usable."""
    if isinstance(subject, _Shelved):
        return subject.read(voxels)
    index = np.unravel_index(voxels, subject.shape)
    points = np.ascontiguousarray(subject.values[index])
    points[~subject.mask[index]] = np.nan
    return points


def _block_spans(voxels: int, subjects: int, point_shape: tuple[int, ...]) -> list[slice]:
    return spans(voxels, _BLOCK_ENTRIES // (subjects * math.prod(point_shape)))


def _scattered(voxels: Array, count: int) -> Array:
    """The places of `count` of these flat indices, rising, chosen by a fixed rank that the golden ratio spreads."""
    ranks = voxels.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    places = np.argpartition(ranks, count)[:count] if len(voxels) > count else np.arange(len(voxels))
    return places[voxels[places].argsort()]


def _sample_box(coverage: float, count: int, shape: tuple[int, ...], box: Array, corner: Any) -> tuple[Array, Array]:
    index = np.array(np.nonzero(not_gaps(box, 4).sum(axis=0) / len(box) >= coverage))
    voxels = np.ravel_multi_index(tuple(index + np.array(corner)[:, None]), shape)
    places = _scattered(voxels, count)
    return voxels[places], box[:, *index[:, places]]


def _merge_samples(count: int, *parts: tuple[Array, Array]) -> tuple[Array, Array]:
    voxels, points = (np.concatenate(each, axis) for axis, each in enumerate(zip(*parts, strict=True)))
    places = _scattered(voxels, count)
    return voxels[places], points[:, places]


def _apply(function: Callable[[Array, Array], Result], gapped: Array) -> Result:
    present = not_gaps(gapped, 2)
    first = gapped[present.argmax(axis=0), np.arange(present.shape[1])]
    return function(np.where(per_item(present, gapped.shape[2:]), gapped, first), present)


def _apply_to_box(function: Callable[[Array, Array], Any], coverage: float, box: Array) -> tuple[Any, Array, list[Any]]:
    """For a box (subjects, X, Y, Z, *point_shape): who is in it, its counts, and each block's indices and result."""
    present = not_gaps(box, 4)
    count = present.sum(axis=0)
    voxels = np.array(np.nonzero(count / len(box) >= coverage))
    blocks = [voxels[:, span] for span in _block_spans(voxels.shape[1], len(box), box.shape[4:])]
    return present.any(axis=(1, 2, 3)), count, [(index, _apply(function, box[:, *index])) for index in blocks]
