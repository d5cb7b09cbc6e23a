"""What makes manifolds and metrics values."""

import inspect
import traceback
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

_ALWAYS_FIXED = ("manifold", "factors", "dim", "point_shape", "identity", "tolerance")


@cache
def _fixed(cls: Any) -> tuple[str, ...]:
    constructors = (vars(base).get("__init__") for base in cls.__mro__)
    arguments = (
        name for init in constructors if inspect.isfunction(init) for name in inspect.signature(init).parameters
    )
    return tuple(dict.fromkeys([*_ALWAYS_FIXED, *arguments]))


class Value:
    """Equal when type and attributes are. Once it is built, attributes named as its arguments cannot be changed."""

    def _state(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __setattr__(self, name: str, value: Any) -> None:
        if (
            name in _fixed(cast(Any, type(self)))
            and getattr(self, name, value) is not value
            and not _is_being_built(self)
        ):
            raise AttributeError(f"{type(self).__name__} is immutable: make a new one instead of changing {name}.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        mine, theirs = self._state(), other._state()
        return mine.keys() == theirs.keys() and all(_same(mine[name], theirs[name]) for name in mine)

    def __hash__(self) -> int:
        fixed = (vars(self).get(name) for name in _fixed(cast(Any, type(self))))
        return hash((type(self), *(value for value in fixed if isinstance(value, int | float | Value))))

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._state().items() if name[0] != "_" and value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_being_built(value: Value) -> bool:
    """Asked only when an attribute is set again, so that building a value costs nothing for being frozen."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if frame.f_code.co_name == "__init__")
    return any(frame.f_locals.get(frame.f_code.co_varnames[0]) is value for frame in frames)


def _same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(a, b)
