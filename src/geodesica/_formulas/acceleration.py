"""Pairing a formula with the kernels that give its value and its derivative on the CPU."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

from geodesica._arrays import is_tensor
from geodesica._typing import Array, Pullback

Function: TypeAlias = Callable[..., Any]
Linearised: TypeAlias = tuple[Array, Pullback]


def accelerated(
    kernel: Function, linearised: Callable[..., Linearised] | None = None, pays: Function | None = None
) -> Callable[[Function], Function]:
    """Decorate a formula. It stays at hand as `.formula`.

    Args:
        kernel: Gives its value.
        linearised: Gives the value with its pullback. Without it, tensors that need a gradient run the formula.
        pays: Whether `linearised` is quicker than the formula on these arguments. By default it always is.
    """

    def decorate(formula: Function) -> Function:
        @wraps(formula)
        def primitive(*arguments: Any) -> Any:
            if "torch" not in sys.modules or not any(map(is_tensor, arguments)):
                return kernel(*arguments)
            from geodesica._formulas.autograd import evaluate

            return evaluate(formula, kernel, linearised if pays is None or pays(*arguments) else None, arguments)

        vars(primitive)["formula"] = formula
        return primitive

    return decorate


def first_of(kernel: Function) -> Function:
    """A kernel without its report on whether the input was clean."""
    return lambda *arguments: kernel(*arguments)[0]
