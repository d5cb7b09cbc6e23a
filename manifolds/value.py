"""What makes manifolds and metrics values."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np


class Value:
    """Equal when type and attributes are. The attributes named in `_fixed` can be set only once."""

    _fixed: ClassVar[tuple[str, ...]] = ()

    def _state(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed and getattr(self, name, value) is not value:
            raise AttributeError(f"{type(self).__name__} is immutable: make a new one instead of changing {name}.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._state(), other._state()
        return mine.keys() == theirs.keys() and all(_same(mine[name], theirs[name]) for name in mine)

    def __hash__(self) -> int:
        fixed = (vars(self).get(name) for name in self._fixed)
        return hash((type(self), *(value for value in fixed if isinstance(value, int | float | Value))))

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._state().items() if name[0] != "_" and value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def _same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(a, b)
