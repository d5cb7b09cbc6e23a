"""What code needs to run on NumPy arrays and PyTorch tensors alike. Nothing here imports PyTorch."""

import sys
from typing import Any

import numpy as np

from geodesica._typing import Array


def is_tensor(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(array: Any) -> Any:
    """`torch` or `numpy`. Formulas keep to the functions of the array API that both have under one name."""
    return sys.modules["torch"] if is_tensor(array) else np


def like(values: Any, other: Any) -> Any:
    """An array as a tensor on the device of `other`, if that is one. Anything else stays as it is."""
    if isinstance(values, np.ndarray) and is_tensor(other):
        return namespace(other).tensor(np.require(values, requirements="C"), device=other.device)
    return values


def constant(array: Any) -> Any:
    """The same values, through which no gradient flows."""
    return array.detach() if is_tensor(array) else array


def on_host(array: Any) -> Array:
    """The values of a tensor as a NumPy array, which shares its memory on the CPU."""
    return array.numpy(force=True) if is_tensor(array) else array


def any_true(flags: Any) -> bool:
    """`flags.any()`. A tensor on PyTorch's meta device has a shape but no values, so none is true."""
    return not getattr(flags, "is_meta", False) and bool(flags.any())


def zeros(shape: tuple[int, ...], other: Any) -> Any:
    return other.new_zeros(shape) if is_tensor(other) else np.zeros(shape)
