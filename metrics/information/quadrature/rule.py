"""Rules that integrate against a probability law, wherever its mass lies and however narrow it is.

Arrays hold one law a row and one node a column. Callers silence floating-point warnings: the search for the mass
visits places where densities overflow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from geodesica._typing import Array

LogDensity = Callable[[Array, Array], Array]
LogWeight = Callable[[Array], Array]

_NEGLIGIBLE = 36.0  # a drop of the log integrand that takes it below rounding
_ZOOM = np.arange(25.0)


class Bulk(NamedTuple):
    """Where each law lies. For one variable, every field has shape (M, 1)."""

    centre: Array
    width: Array
    below: Array  # how far the tails reach, in the rule's own variable; NaN if they do not end
    above: Array

    def take(self, rows: Array | slice) -> "Bulk":
        return Bulk(*(field[rows] for field in self))


class Rule(NamedTuple):
    nodes: Array
    log_weights: Array
    coarsening: Array  # factors on the weights that give a rule of twice the spacing, to judge the error by

    def take(self, rows: Array | slice) -> "Rule":
        return Rule(*(field[rows] for field in self))


class Support(ABC):
    """The set in which the variable lies, and how to integrate over it."""

    levels: ClassVar[int] = 8
    laws_at_once: ClassVar[int] = 512
    probes_everywhere: ClassVar[bool] = False

    @abstractmethod
    def evaluate(self, log_density: LogDensity, nodes: Array, params: Array) -> Array:
        """Log densities (S, M, N) at nodes (M, N), for parameters (S, M, dim)."""

    @abstractmethod
    def locate(self, log_density: LogDensity, log_weight: LogWeight, params: Array) -> Bulk:
        """Find the laws of parameters (M, dim), with tails that cover the density p and exp(log_weight(log p))."""

    @abstractmethod
    def rule(self, bulk: Bulk, level: int) -> Rule:
        """Each level halves the spacing and reaches further."""

    @abstractmethod
    def probes(self, bulk: Bulk) -> Rule:
        """The nodes on which difference steps are tried."""


def tabulate(log_density: LogDensity, x: Array, params: Array) -> Array:
    try:
        values, shape = np.asarray(log_density(x[None], params[:, :, None]), float), (len(params), *x.shape[:2])
    except IndexError as error:
        error.add_note("log_density gets many parameters at once. Use params[..., 0], params[..., 1] and so on.")
        raise
    if values.shape == shape:
        return values
    if values.ndim == 3 and all(size in (1, full) for size, full in zip(values.shape, shape, strict=True)):
        return np.broadcast_to(values, shape)
    raise ValueError(
        f"log_density returned shape {values.shape} instead of {shape}. It must give one number for each x and θ: "
        "read the parameters θ as params[..., 0], params[..., 1] and so on."
    )


def usable(log_values: Array) -> Array:
    """Far in the tails, formulas overflow to NaN or to either infinity where they mean no mass."""
    return np.where(log_values < np.inf, log_values, -np.inf)


def summit(height: Callable[[Array, Array], Array], grid: Array, finest: float) -> tuple[Array, Array]:
    """The top of `height(nodes, rows)`, and half the width of what lies within 1 of it, by zooming in from `grid`."""
    centre, width = np.full((2, len(grid), 1), np.nan)
    rows = np.arange(len(grid))
    for zooms in range(120):
        values, each = usable(height(grid, rows)), np.arange(len(rows))
        best = values.argmax(axis=1)
        top = values[each, best]
        high = values >= (top - 1 - 1e-12 * abs(top))[:, None]
        last = grid.shape[1] - 1
        start, stop = high.argmax(axis=1), last - high[:, ::-1].argmax(axis=1)
        left, right = grid[each, np.maximum(start - 1, 0)], grid[each, np.minimum(stop + 1, last)]
        found = top > -np.inf
        done = found & (((stop - start >= 8) & (zooms > 0)) | (right - left <= finest))
        centre[rows[done], 0] = grid[each, best][done]
        width[rows[done], 0] = 0.25 * (right - left + grid[each, stop] - grid[each, start])[done]
        going = found & ~done
        if not going.any():
            break
        # The best node stays in the grid: it may be the only one at which the density has not underflowed.
        kept, left, spacing = (a[going, None] for a in (grid[each, best], left, (right - left) / (len(_ZOOM) - 2)))
        rows, grid = rows[going], kept + spacing * (_ZOOM - np.ceil((kept - left) / spacing))
    return centre, width


def reaches(log_densities: Array, log_spacing: Array, log_weight: LogWeight, rungs: Array) -> tuple[Array, Array]:
    """The first rung at which the integrands are negligible, below and above. Columns follow [-rungs, rungs]."""
    terms = usable(np.stack([log_densities, log_weight(log_densities)]) + log_spacing)
    small = (terms <= terms.max(axis=-1, keepdims=True) - _NEGLIGIBLE).all(axis=0).reshape(len(log_densities), 2, -1)
    for _ in range(5):  # six rungs in a row, since a few may be a valley between modes
        small[..., :-1] &= small[..., 1:]
    reach = np.where(small.any(axis=-1), rungs[small.argmax(axis=-1)], np.nan)
    return reach[:, :1], reach[:, 1:]
