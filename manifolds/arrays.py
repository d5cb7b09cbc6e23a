"""Turning what callers pass into arrays, with errors that say what is wrong and where."""

import math
import numbers
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._chunks import is_dask
from geodesica._typing import Array, Shape


class InvalidPointError(ValueError):
    """The `ValueError` for a sample that cannot be used. Its message names the sample, the cause and the remedy.

    Args:
        name: The argument that holds the sample.
        index: The sample's position along the leading axes. It is empty for a single point.
        cause: Why the sample is refused, and what to do about it.

    Examples:
        >>> from geodesica.manifolds import SPD, InvalidPointError
        >>> try:
        ...     SPD(2).validate([[[1, 0], [0, 1]], [[1, 2], [2, 1]]])
        ... except InvalidPointError as error:
        ...     print(error.index)
        (1,)
    """

    def __init__(self, name: str, index: Shape, cause: str) -> None:
        super().__init__(name, index, cause)
        self.name, self.index, self.cause = name, index, cause

    def __str__(self) -> str:
        if not self.index:
            return f"{self.name} {self.cause}"
        return f"Sample {self.index[0] if len(self.index) == 1 else self.index} of {self.name} {self.cause}"


NOT_FINITE = "is not finite: it holds NaN or infinity, or is masked. Leave it out or fill in its values."


def all_true(flags: Array | np.bool_) -> bool:
    """`flags.all()`, without the microsecond that a reduction takes to start."""
    return np.count_nonzero(flags) == flags.size if flags.ndim else bool(flags)


def first_false(valid: Array | np.bool_) -> Shape:
    return tuple(int(index) for index in np.unravel_index(np.argmin(valid), np.shape(valid)))


def unmasked(values: ArrayLike) -> Array:
    """A plain array, with NaN for what is masked. NumPy would drop the mask, also that of arrays in a list."""
    if getattr(values, "requires_grad", False):
        raise ValueError("This call cannot follow a tensor that needs a gradient. Detach it.")
    array = np.asanyarray(values.compute() if is_dask(values) else values)  # type: ignore[union-attr]
    if type(array) is np.ndarray:
        if array.ndim > 1 and isinstance(values, (list, tuple)) and _holds_masks(values, array.ndim - 1):
            return np.array([unmasked(item) for item in values])
        return array
    if not np.ma.is_masked(array):
        return np.asarray(array)
    return np.where(np.ma.getmask(array), np.nan, array if array.dtype.kind in "biufc" else array.astype(object))


def _not_numbers(values: Any, name: str, kind: str, error: Exception) -> ValueError:
    if hasattr(values, "as_matrix"):
        given = type(values).__name__
        return ValueError(f"{name} must be an array, not a {given}. Convert it with geodesica.manifolds.from_scipy.")
    return ValueError(f"{name} must be a rectangular array of {kind} numbers ({error}).")


def _holds_masks(items: Any, depth: int) -> bool:
    """By the types on each level, which costs little beside the conversion."""
    kinds = set(map(type, items))
    if kinds == {np.ndarray}:
        return False
    if kinds <= {list, tuple}:
        return depth > 1 and _holds_masks(list(chain.from_iterable(items)), depth - 1)
    return any(isinstance(item, np.ma.MaskedArray) for item in items) or (
        depth > 1 and _holds_masks([item for item in items if type(item) in (list, tuple)], depth)
    )


def as_real(values: ArrayLike, name: str, item_shape: Shape = ()) -> Array:
    """Convert to float64 and check the shape of each item. The values are copied only if need be.

    Args:
        values: Anything that NumPy reads as an array of real numbers. Masked entries become NaN.
        name: What an error message calls the argument.
        item_shape: The shape that the last axes must have.

    Returns:
        An array of shape (..., *item_shape).
    """
    if type(values) is np.ndarray and values.dtype == np.float64:
        array = values
    else:
        try:
            array = unmasked(values)
            if array.dtype.kind not in "biufO":
                raise TypeError(f"got {array.dtype}")
            array = array.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise _not_numbers(values, name, "real", error) from None
    if array.shape[array.ndim - len(item_shape) :] != item_shape:
        expected = ", ".join(["...", *map(str, item_shape)])
        raise ValueError(f"{name} must have shape ({expected}), with samples first, but has shape {array.shape}.")
    return array


def as_complex(values: ArrayLike, name: str, item_shape: Shape = ()) -> Array:
    """Convert to complex128 and check the shape of each item. The values are copied only if need be.

    Args:
        values: Anything that NumPy reads as an array of numbers. Masked entries become NaN.
        name: What an error message calls the argument.
        item_shape: The shape that the last axes must have.

    Returns:
        An array of shape (..., *item_shape).
    """
    try:
        array = unmasked(values)
        if array.dtype.kind not in "biufcO":
            raise TypeError(f"got {array.dtype}")
        array = array.astype(np.complex128, copy=False)
    except (TypeError, ValueError) as error:
        raise _not_numbers(values, name, "complex", error) from None
    as_real(array.real, name, item_shape)
    return array


def real_or_tensor(values: Any, name: str, item_shape: Shape) -> Array:
    """`as_real`, for a method that checks an argument itself. A tensor has been checked on its way there."""
    return values if is_tensor(values) else as_real(values, name, item_shape)


def as_finite(values: ArrayLike, name: str, item_shape: Shape = (), convert: Callable[..., Array] = as_real) -> Array:
    return require_finite(convert(values, name, item_shape), item_shape, name, NOT_FINITE)


def require_finite(values: Array, item_shape: Shape, name: str, cause: str) -> Array:
    """`values`, unless an item holds NaN or infinity."""
    finite = np.isfinite(values)
    if not all_true(finite):
        raise InvalidPointError(name, first_false(finite)[: values.ndim - len(item_shape)], cause)
    return values


def flatten_items(array: Array, item_shape: Shape) -> Array:
    if len(item_shape) == 1:
        return array
    return array.reshape(*array.shape[: array.ndim - len(item_shape)], math.prod(item_shape))


def real_rows(array: Array, item_shape: Shape) -> Array:
    """`flatten_items`, with a complex entry as two real ones."""
    rows = flatten_items(array, item_shape)
    return np.ascontiguousarray(rows).view(np.float64) if rows.dtype == np.complex128 else rows


def from_real_rows(rows: Array, item_shape: Shape) -> Array:
    """The inverse of `real_rows`."""
    entries = rows if rows.shape[-1] == math.prod(item_shape) else rows[..., ::2] + 1j * rows[..., 1::2]
    return entries.reshape(rows.shape[:-1] + tuple(item_shape))


def largest_entry(array: Array, item_shape: Shape) -> Array:
    rows = flatten_items(array, item_shape)
    if rows.shape[-1] > 32 or rows.size < 500:
        return abs(rows).max(axis=-1)
    return np.abs(np.moveaxis(rows, -1, 0), order="C").max(axis=0)  # NumPy is slow to reduce along a short last axis


def per_item(values: ArrayLike, item_shape: Shape) -> Array:
    """Give one number per item the trailing axes that let it multiply the items."""
    array: Any = values if is_tensor(values) else np.asarray(values)
    return array.reshape(array.shape + (1,) * len(item_shape))


def probe_generator() -> np.random.Generator:
    """Always the same draws, but not those of a seed that users choose: their own points may be those very draws."""
    return np.random.default_rng([0, 1])


def positive_integer(value: int, name: str, smallest: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < smallest:
        raise ValueError(f"{name} must be an integer of at least {smallest}, not {value!r}.")
    return int(value)


def positive_number(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)
