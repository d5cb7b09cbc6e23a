"""The memory of L-BFGS, for every search that uses one."""

from collections.abc import Callable

import numpy as np

from geodesica._typing import Array

Linear = Callable[[Array], Array]
Inner = Callable[[Array, Array], Array]


class Secants:
    """The last `size` steps and the changes that they made to the gradient, as an estimate of the inverse Hessian.

    The two loops of L-BFGS are written as products of matrices (Byrd, Nocedal and Schnabel's compact form), so that
    their number does not grow with the memory. `inner` takes rows (k, width) and one row.
    """

    def __init__(self, size: int) -> None:
        self._size, self._added = size, 0
        self._steps = self._changes = self._rows = np.empty((2, 0, 0))

    def __len__(self) -> int:
        return min(self._added, self._size)

    def clear(self) -> None:
        self._added = 0

    @property
    def last(self) -> tuple[Array, Array, float]:
        """The newest step, its change, and their inner product."""
        k = (self._added - 1) % self._size
        return self._steps[k], self._changes[k], self._overlaps[k]

    def add(self, step: Array, change: Array, inner: Inner = np.dot) -> bool:
        """Remember a step, if the cost was convex along it."""
        if not (overlap := float(inner(step, change))) > 0:
            return False
        if not self._added:
            if self._rows.shape[-1] != len(step):
                self._rows = np.empty((2, self._size, len(step)))
            self._overlaps = np.zeros(self._size)
            self._whole = np.zeros((self._size, self._size))
        k = self._added % self._size
        self._added += 1
        if (count := self._added) <= self._size:
            self._steps, self._changes = self._rows[0, :count], self._rows[1, :count]
            # The inverse of the triangle of products of each step with the changes that are no older
            self._inverse, self._diagonal = self._whole[:count, :count], self._overlaps[:count]
        else:
            self._inverse[k] = self._inverse[:, k] = 0
        self._steps[k], self._changes[k], self._overlaps[k] = step, change, overlap
        self._inverse[:, k] = self._inverse.dot(inner(self._steps, change)) / -overlap
        self._inverse[k, k] = 1 / overlap
        return True

    def carry(self, move: Callable[[Array], Array | None]) -> None:
        """Rewrite all rows (k, width) for another point, or forget them if `move` gives None."""
        if self._added:
            held = self._rows[:, : len(self)]
            if (moved := move(held.reshape(-1, held.shape[-1]))) is None:
                self.clear()
            else:
                held[...] = moved.reshape(held.shape)

    def solve(self, gradient: Array, first_guess: Linear, inner: Inner = np.dot) -> Array:
        """The inverse Hessian times the gradient. `first_guess` is that without a memory."""
        if not self._added:
            return first_guess(gradient)
        shares = self._inverse.dot(inner(self._steps, gradient))
        guess = first_guess(gradient - shares.dot(self._changes))
        result = (self._diagonal * shares - inner(self._changes, guess)).dot(self._inverse).dot(self._steps)
        result += guess
        return result
