"""Checking a method's arguments once: `checked` adds the checks, and `unchecked` leaves them out again."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any, TypeVar, overload

import numpy as np

from geodesica.manifolds.arrays import as_finite, positive_integer, require_finite

Result = TypeVar("Result")
Method = Callable[..., Any]

_POINTS = ("point", "points", "base_point", "end_point", "a", "b")
_TANGENTS = ("tangent_vec", "u", "v", "w")
_OTHERS: dict[str, Callable[[Any, Any, Any, str], Any]] = {
    "X": lambda owner, manifold, value, name: manifold.validate_samples(value, name),
    "Y": lambda owner, manifold, value, name: None if value is None else manifold.validate_samples(value, name),
    "t": lambda owner, manifold, value, name: as_finite(value, name),
    "array": lambda owner, manifold, value, name: as_finite(value, name, tuple(manifold.point_shape)),
    "coords": lambda owner, manifold, value, name: as_finite(value, name, (owner.dim,)),
    "twist": lambda owner, manifold, value, name: as_finite(value, name, (owner.dim,)),
    "n_samples": lambda owner, manifold, value, name: positive_integer(value, name, 0),
    "random_state": lambda owner, manifold, value, name: np.random.default_rng(value),
}


@overload
def checked(method: Callable[..., Result], /) -> Callable[..., Result]: ...
@overload
def checked(
    *, fused: Method | None = None, skip: tuple[str, ...] = (), failure: str | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]: ...
def checked(
    method: Method | None = None,
    /,
    *,
    fused: Method | None = None,
    skip: tuple[str, ...] = (),
    failure: str | None = None,
) -> Method:
    """Decorate a method of a manifold, metric or chart, so that it gets valid float64 arrays.

    Each argument is checked as its name says, so keep the names of the method that you override. Algorithms whose
    arrays are valid already call `self.unchecked.method`, which is the function as you wrote it.

    Args:
        fused: Is tried first, on the arguments as they were given. It returns the result if it could check them on its
            way, as a compiled loop can, or else None.
        skip: The names of arguments that the method checks itself.
        failure: For a method that gives NaN or infinity where it fails: the rest of the sentence "Sample 3 of
            tangent_vec …", which the caller then gets as an `InvalidPointError`.
    """
    if method is None:
        return partial(checked, fused=fused, skip=skip, failure=failure)
    signature = inspect.signature(method)
    _, *names = signature.parameters
    if unknown := [name for name in names if name not in (*_POINTS, *_TANGENTS, *_OTHERS, *skip)]:
        raise TypeError(
            f"checked does not know the argument {unknown[0]} of {method.__qualname__}. "
            "Give it the name that it has in the base class, or list it in skip."
        )
    points, tangents, others = (
        [(index, name) for index, name in enumerate(names) if name in kind and name not in skip]
        for kind in (_POINTS, _TANGENTS, _OTHERS)
    )
    count, defaults = len(names), method.__defaults__ or ()
    base = names.index("base_point") if "base_point" in names else None

    def checking(self: Any, *given: Any, **named: Any) -> Any:
        if named or not count - len(defaults) <= len(given) <= count:
            bound = signature.bind(self, *given, **named)
            bound.apply_defaults()
            given = bound.args[1:]
        elif len(given) < count:
            given += defaults[len(given) - count :]
        if fused is None or (result := fused(self, *given)) is None:
            manifold, values = self._space, list(given)
            for index, name in points:
                values[index] = manifold.validate(given[index], name)
            for index, name in tangents:
                if index and given[index] is given[index - 1] and names[index - 1] in _TANGENTS:
                    values[index] = values[index - 1]
                else:
                    at = self.base_point if base is None else values[base]
                    values[index] = manifold.validate_tangent(given[index], at, name)
            for index, name in others:
                values[index] = _OTHERS[name](self, manifold, given[index], name)
            result = method(self, *values)
            if failure:
                require_finite(result, manifold.point_shape, names[0], failure)
        return result[()] if type(result) is np.ndarray and not result.ndim else result

    return pair(checking, method)


def pair(checking: Method, bare: Method) -> Method:
    """`checking`, documented as `bare` is, and with `bare` as its unchecked form."""
    wraps(bare)(checking)
    # It names itself too, since `functools.wraps` copies this attribute to functions that have nothing to do with it.
    vars(checking)["_forms"] = checking, bare
    return checking


def bare_form(function: Method) -> Method:
    """The function without its checks: itself, unless it is `checked`."""
    forms = getattr(function, "_forms", None)
    return forms[1] if forms and forms[0] is function else function


def is_checked(owner: Any, name: str) -> bool:
    function = getattr(type(owner), name)
    return bare_form(function) is not function


class Unchecked:
    """A view of an object, in which each method is found as usual and then stripped of its checks."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattribute__(self, name: str) -> Any:
        owner = object.__getattribute__(self, "owner")
        found = getattr(owner, name)
        return MethodType(bare_form(found.__func__), found.__self__) if type(found) is MethodType else found
