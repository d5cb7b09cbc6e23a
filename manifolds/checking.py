"""Checking a method's arguments once: `checked` adds the checks, and `unchecked` leaves them out again."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from itertools import pairwise
from types import MethodType
from typing import Any, TypeVar, cast, overload

import numpy as np

from geodesica._arrays import is_tensor
from geodesica.manifolds.arrays import as_finite, positive_integer, require_finite

Result = TypeVar("Result")
Method = Callable[..., Any]

POINTS = ("point", "points", "base_point", "end_point", "a", "b")
TANGENTS = ("tangent_vec", "u", "v", "w")
_CHECKS = {
    **dict.fromkeys(POINTS, "manifold.validate({name}, '{name}')"),
    **dict.fromkeys(TANGENTS, "manifold.validate_tangent({name}, {base}, '{name}')"),
    "X": "manifold.validate_samples(X, 'X')",
    "Y": "None if Y is None else manifold.validate_samples(Y, 'Y')",
    "t": "as_finite(t, 't')",
    "array": "as_finite(array, 'array', tuple(manifold.point_shape), manifold.as_array)",
    "gradient": "as_finite(gradient, 'gradient', tuple(manifold.point_shape), manifold.as_array)",
    "coords": "as_finite(coords, 'coords', (self.dim,))",
    "twist": "as_finite(twist, 'twist', (self.dim,))",
    "n_samples": "positive_integer(n_samples, 'n_samples', 0)",
    "random_state": "np.random.default_rng(random_state)",
}
_DIFFERENTIABLE = (
    *("inner_product", "exp", "log", "squared_dist", "pairwise_dist", "geodesic", "parallel_transport", "chart"),
    "translate",
    "align",
    *("to_coords", "from_coords", "to_tangent", "from_tangent", "compose", "inverse", "hat", "group_exp", "group_log"),
)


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
    arrays are valid already call `self.unchecked.method`, which is the function as you wrote it. Where a caller gives
    PyTorch tensors to a map, a distance or a chart, the method is first tried on float64 tensors.

    Args:
        method: The method. It is None where the decorator is called with options.
        fused: A function that is tried first, on the arguments as they were given. It returns the result if it could
            check them on its way, as a compiled loop can, or else None.
        skip: The names of arguments that the method checks itself.
        failure: For a method that gives NaN or infinity where it fails: the rest of the sentence "Sample 3 of
            tangent_vec …", which the caller then gets as an `InvalidPointError`.

    Returns:
        The method with its checks or, without `method`, a decorator.
    """
    if method is None:
        return partial(checked, fused=fused, skip=skip, failure=failure)
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]
    if method.__code__.co_kwonlyargcount or method.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise TypeError(f"checked takes plain arguments only. Remove the * and ** from {method.__qualname__}.")
    if unknown := [name for name in names if name not in _CHECKS and name not in skip]:
        raise TypeError(
            f"checked does not know the argument {unknown[0]} of {method.__qualname__}. "
            "Give it the name that it has in the base class, or list it in skip."
        )
    options = fused is not None, failure is not None, method.__name__ in _DIFFERENTIABLE
    checking = _wrapper_for(names, skip, *options)(method, fused, failure)
    checking.__defaults__ = method.__defaults__
    vars(pair(checking, method))["_has_checks"] = True
    return checking


@cache
def _wrapper_for(names: tuple[str, ...], skip: tuple[str, ...], fused: bool, failure: bool, tensors: bool) -> Method:
    """The wrapper is written out, as a dataclass's methods are. A loop over the arguments would double small calls."""
    listed, base = ", ".join(names), "base_point" if "base_point" in names else "self.base_point"
    order = sorted((name for name in names if name not in skip), key=TANGENTS.__contains__)
    checks = {name: _CHECKS[name].format(name=name, base=base) for name in order}
    repeats = [two for two in pairwise(order) if set(two) <= set(TANGENTS)]  # a norm checks its vector once
    checks |= {name: f"{before} if {name}_again else {checks[name]}" for before, name in repeats}
    general = [
        "manifold = self._space",
        *(f"{name}_again = {name} is {before}" for before, name in repeats),
        *(f"{name} = {check}" for name, check in checks.items()),
        f"result = method(self, {listed})",
        *([f"require_finite(result, manifold.point_shape, '{names[0]}', failure)"] if failure else []),
    ]
    arrives = f"'torch' in modules and any(map(is_tensor, [{listed}]))"
    source = f"""
def wrap(method, fused, failure):
    def checking(self, {listed}):
        if {tensors and arrives}:
            return self._on_tensors(checking, dict({", ".join(f"{name}={name}" for name in names)}))
        if {f"(result := fused(self, {listed})) is None" if fused else True}:
            {"; ".join(general)}
        return result[()] if type(result) is np.ndarray and not result.ndim else result
    return checking
"""
    functions = as_finite, is_tensor, positive_integer, require_finite
    known = {"np": np, "modules": sys.modules} | {function.__name__: function for function in functions}
    exec(compile(source, "<checked>", "exec"), known)
    return cast(Method, known["wrap"])


def taking_tensors(method: Method, name: str, names: tuple[str, ...]) -> Method:
    """An override that has no checks, and gets none, but hands on a call with tensors, under the usual names."""

    def routing(self: Any, *given: Any, **named: Any) -> Any:
        if "torch" in sys.modules and any(map(is_tensor, (*given, *named.values()))):
            (bound := inspect.signature(method).bind(self, *given, **named)).apply_defaults()
            if len(bound.args) <= 1 + len(names) and not bound.kwargs:
                return self._on_tensors(routing, dict(zip(names, bound.args[1:], strict=False)))
        return method(self, *given, **named)

    pair(routing, method).__name__, vars(routing)["_has_checks"] = name, False
    return routing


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
    return has_checks(getattr(type(owner), name))


def has_checks(function: Method) -> bool:
    return bare_form(function) is not function and getattr(function, "_has_checks", True)


class Unchecked:
    """A view of an object, in which each method is found as usual and then stripped of its checks."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattribute__(self, name: str) -> Any:
        found = getattr(owner := _owner_of(self), name)
        if not callable(found):  # a parameter such as `curvature` may hide the method of that name
            methods = (vars(base).get(name) for base in type(owner).__mro__)
            found = next((MethodType(method, owner) for method in methods if inspect.isfunction(method)), found)
        forms = getattr(found, "_forms", None)
        return MethodType(forms[1], found.__self__) if forms and forms[0] is found.__func__ else found


_owner_of = vars(Unchecked)["owner"].__get__
