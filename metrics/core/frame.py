"""The view of a geometry that an optimiser takes: axes that are carried along with the point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from geodesica._typing import Array

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

Linear: TypeAlias = Callable[[Array], Array]


class MovingFrame(ABC):
    """A retraction with its vector transport: the view of a geometry that `optimize.minimize` takes.

    Tangent vectors at `point` are rows of `width` numbers, which stand for about the same vectors after a step. A
    subclass writes `slopes`, `tangent` and `moved`, so that inner products are the dot products of rows. Nothing is
    checked.

    Args:
        metric: The geometry.
        point: A valid point, or a stack of points that share one row.
    """

    radius = math.inf
    """About how far a geodesic goes before the manifold or its metric has changed shape. Infinite if they never do."""
    is_near = True
    """Whether the rows of the frame that this one has come from still hold."""

    def __init__(self, metric: "RiemannianMetric", point: Array) -> None:
        self.metric, self.point = metric, point

    @property
    def width(self) -> int:
        """By default, the number of entries."""
        return self.point.size

    @abstractmethod
    def slopes(self, gradient: Array) -> Array:
        """Express a Euclidean gradient in the frame.

        Args:
            gradient: The derivatives of a cost by the entries of `point`, of the same shape.

        Returns:
            A new row of shape (width,), whose dot product with any row is Σ gradient·tangent(row).
        """

    @abstractmethod
    def tangent(self, row: Array) -> Array:
        """The tangent vector that a row stands for.

        Args:
            row: A tangent vector as a row of shape (width,).

        Returns:
            An array of the shape of `point`.
        """

    @abstractmethod
    def moved(self, row: Array) -> "MovingFrame | None":
        """Take a step, along the geodesic or a cheaper curve near it (a retraction).

        Args:
            row: A tangent vector as a row of shape (width,).

        Returns:
            The frame at the end of the step, or None if that is off the manifold.
        """

    def bend(self, gradient: Array) -> Linear | None:
        """The term that curvature adds to the Euclidean Hessian (the Weingarten map), if it has a closed form.

        Args:
            gradient: The derivatives of a cost by the entries of `point`, of the same shape.

        Returns:
            The symmetric map for which row·map(row) is Σ gradient·(the acceleration of the geodesic along the row). By
                default it is None, and differences of `slopes` stand in for it.
        """
        return None

    def project(self, row: Array) -> Array:
        """Project a row onto those that stand for tangent vectors, if not all do.

        Args:
            row: Any array of shape (width,).

        Returns:
            The nearest such row.
        """
        return row

    def along(self, slopes: Array) -> Array:
        """Remove the part of a gradient that points across the manifold. It is the transpose of `project`.

        Args:
            slopes: A row of shape (width,), such as the `slopes` of another frame.

        Returns:
            A row of the same shape.
        """
        return self.project(slopes)

    def steepest(self, slopes: Array) -> Array:
        """The Riemannian gradient, as a row.

        Args:
            slopes: A result of `slopes`, of shape (width,).

        Returns:
            The direction of steepest ascent, of shape (width,).
        """
        return slopes

    def length(self, row: Array) -> float:
        """The Riemannian norm of a row.

        Args:
            row: A tangent vector as a row of shape (width,).

        Returns:
            The length of its tangent vector.
        """
        return math.sqrt(row.dot(row))

    def axes(self) -> Iterator[tuple[Array, Array]]:
        """The directions along which finite differences of a cost are taken.

        Yields:
            Rows at most 1 long, each with its dual. The slopes are the sum of the duals times the derivative along each
                row.
        """
        for k in range(self.width):
            unit = np.eye(1, self.width, k)[0]
            yield self.project(unit), unit

    @cached_property
    def resolution(self) -> float:
        """That of the metric, over the whole stack."""
        return float(np.linalg.norm(self.metric.resolution(self.point)))


class JointFrame(MovingFrame):
    """Frames side by side. `places` says where each one's entries lie in the flattened point."""

    def __init__(
        self, metric: "RiemannianMetric", point: Array, parts: Sequence[MovingFrame], places: Sequence[Array]
    ) -> None:
        super().__init__(metric, point)
        self._parts, self._places = parts, places
        self._runs = [slice(*ends) for ends in pairwise(accumulate((part.width for part in parts), initial=0))]

    @property
    def width(self) -> int:
        return self._runs[-1].stop

    @property
    def radius(self) -> float:  # type: ignore[override]
        return min(part.radius for part in self._parts)

    @cached_property
    def resolution(self) -> float:
        return math.hypot(*(part.resolution for part in self._parts))

    def _rows(self, row: Array) -> Iterator[tuple[MovingFrame, Array]]:
        return zip(self._parts, map(row.__getitem__, self._runs), strict=True)

    def _entries(self, array: Array) -> Iterator[tuple[MovingFrame, Array]]:
        return zip(self._parts, map(array.take, self._places), strict=True)

    def _joined(self, arrays: Sequence[Array]) -> Array:
        whole = np.empty(self.point.size)
        for places, array in zip(self._places, arrays, strict=True):
            whole[places] = array
        return whole.reshape(self.point.shape)

    def slopes(self, gradient: Array) -> Array:
        return np.concatenate([part.slopes(own) for part, own in self._entries(gradient)])

    def tangent(self, row: Array) -> Array:
        return self._joined([part.tangent(own) for part, own in self._rows(row)])

    def moved(self, row: Array) -> MovingFrame | None:
        parts = [there for part, own in self._rows(row) if (there := part.moved(own) if own.any() else part)]
        if len(parts) < len(self._parts):
            return None
        joint = JointFrame(self.metric, self._joined([part.point for part in parts]), parts, self._places)
        joint.is_near = all(new is old or new.is_near for new, old in zip(parts, self._parts, strict=True))
        return joint

    def bend(self, gradient: Array) -> Linear | None:
        bends = [bend for part, own in self._entries(gradient) if (bend := part.bend(own))]
        if len(bends) < len(self._parts):
            return None
        return lambda row: np.concatenate([bend(row[run]) for bend, run in zip(bends, self._runs, strict=True)])

    def project(self, row: Array) -> Array:
        return np.concatenate([part.project(own) for part, own in self._rows(row)])

    def along(self, slopes: Array) -> Array:
        return np.concatenate([part.along(own) for part, own in self._rows(slopes)])

    def steepest(self, slopes: Array) -> Array:
        return np.concatenate([part.steepest(own) for part, own in self._rows(slopes)])

    def length(self, row: Array) -> float:
        return math.hypot(*(part.length(own) for part, own in self._rows(row)))

    def axes(self) -> Iterator[tuple[Array, Array]]:
        for part, run in zip(self._parts, self._runs, strict=True):
            for pair in part.axes():
                rows = np.zeros((2, self.width))
                rows[:, run] = pair
                yield rows[0], rows[1]
