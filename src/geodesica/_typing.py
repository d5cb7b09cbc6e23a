"""Type aliases shared by every layer."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Pullback: TypeAlias = Callable[[Array, Sequence[bool]], Sequence[Array | None]]
"""From the gradient by the result, and which arguments want one, to the gradients by the leading arguments.

They may keep the axes that broadcasting gave them. That by a point need only be right along the manifold.
"""
