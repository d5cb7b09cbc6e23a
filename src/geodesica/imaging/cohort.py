"""The fields of many subjects on one grid, taken a block of voxels at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from geodesica._kernels.threads import parallel_map, spans
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.manifolds.arrays import per_item, positive_number
from geodesica.metrics import RiemannianMetric

Result = TypeVar("Result")

_BLOCK_ENTRIES = 300_000
_BLOCKS_A_REPORT = 16


class Cohort:
    """The subjects of some named groups, in order.

    Attributes:
        sizes: Those of the groups.
        count: In how many subjects each voxel is usable.
        mask: Where that is at least the share `coverage` of them.
    """

    def __init__(self, groups: dict[str, Iterable[Field]], coverage: float, metric: RiemannianMetric | None) -> None:
        if positive_number(coverage, "coverage") > 1:
            raise ValueError(f"coverage is a share of the subjects, above 0 and at most 1, not {coverage!r}.")
        self.fields: list[Field] = []
        self.sizes: list[int] = []
        for group, fields in groups.items():
            subjects = list(fields) if isinstance(fields, Iterable) else []
            if not subjects or not all(isinstance(field, Field) for field in subjects):
                raise ValueError(f"{group} must be a list with one Field for each subject.")
            self.sizes.append(len(subjects))
            for k, subject in enumerate(subjects):
                if self.fields:
                    self.fields[0].require_same_grid(subject, f"{group}[{k}]")
                try:
                    field, metric = subject.on(metric)
                except ValueError as error:
                    raise ValueError(f"{group}[{k}]: {error}") from None
                self.fields.append(field)
                self.metric = metric
        self.count = np.zeros(self.fields[0].shape, np.int32)
        for field in self.fields:
            self.count += field.mask
        self.mask = self.count / len(self.fields) >= coverage
        if not self.mask.any():
            raise ValueError(
                f"No voxel is usable in {coverage:.0%} of the subjects. Check that they are aligned, or lower coverage."
            )

    def map(self, function: Callable[[Array, Array], Result], task: str) -> Iterator[tuple[tuple[Array, ...], Result]]:
        """For each block of B voxels of the mask, their index into a volume and `function(points, present)`.

        Points have shape (subjects, B, *point_shape). Where a subject is not present, another's point stands in.
        """
        voxels, shape = np.flatnonzero(self.mask), self.fields[0].point_shape
        size = _BLOCK_ENTRIES // (len(self.fields) * int(np.prod(shape)))
        blocks = spans(len(voxels), size)

        def apply(span: slice) -> tuple[tuple[Array, ...], Result]:
            index = np.unravel_index(voxels[span], self.mask.shape)
            points = np.stack([field.values[index] for field in self.fields])
            present = np.stack([field.mask[index] for field in self.fields])
            if not present.all():
                first = points[present.argmax(axis=0), np.arange(present.shape[1])]
                np.copyto(points, first, where=per_item(~present, shape))
            return index, function(points, present)

        for batch in spans(len(blocks), _BLOCKS_A_REPORT):
            yield from parallel_map(apply, blocks[batch])
            report(task, batch.stop / len(blocks))
