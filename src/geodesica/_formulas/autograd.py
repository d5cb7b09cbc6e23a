"""Kernels and hand-derived gradients as nodes of PyTorch's graph. Second derivatives are right, or raise."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from geodesica._arrays import is_tensor, like, on_host
from geodesica._formulas.acceleration import Function, Linearised

KERNEL_DEVICES = {"cpu"}
_THREADED = 2**15  # entries, from which PyTorch shares out a loop


def needs_gradient(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(is_tensor(argument) and argument.requires_grad for argument in arguments)


def has_kernels(tensor: torch.Tensor) -> bool:
    return tensor.device.type in KERNEL_DEVICES


def wrap(values: Any, device: Any = None) -> Any:
    """A fresh result of NumPy as a tensor, which takes over its memory on the CPU."""
    array = np.asarray(values)
    usable = array.flags.writeable and min(array.strides, default=1) > 0
    return torch.as_tensor(array if usable else array.copy(), device=device)


def evaluate(
    formula: Function, kernel: Function, linearised: Callable[..., Linearised] | None, arguments: Sequence[Any]
) -> Any:
    """A primitive on arguments of which one or more are tensors."""
    first = next(filter(is_tensor, arguments))
    if has_kernels(first):
        if not needs_gradient(*arguments):
            result = kernel(*map(on_host, arguments))
            return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)
        if linearised is not None:
            return on_host_with_gradient(linearised, formula, *arguments)
    return formula(*[like(argument, first) for argument in arguments])


def on_host_with_gradient(linearised: Callable[..., Linearised], formula: Function | None, *arguments: Any) -> Any:
    """The value and gradient that `linearised` gives in NumPy. Second derivatives are those of `formula`, or raise."""
    return _OnHost.apply(linearised, formula, *arguments)


class _OnHost(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, linearised: Function, formula: Function | None, *arguments: Any) -> Any:
        result, context.pullback = linearised(*map(on_host, arguments))
        context.formula, context.others = formula, [None if is_tensor(given) else given for given in arguments]
        context.save_for_backward(*[given if is_tensor(given) else None for given in arguments])
        return wrap(result, next(filter(is_tensor, arguments)).device)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        tensors, wanted = context.saved_tensors, context.needs_input_grad[2:]
        if torch.is_grad_enabled() and context.formula is not None:
            # Views keep apart the arguments that are one tensor, or depend on each other.
            arguments = [
                like(other, gradient) if tensor is None else tensor.view_as(tensor)
                for tensor, other in zip(tensors, context.others, strict=True)
            ]
            inputs = [argument for argument, want in zip(arguments, wanted, strict=True) if want]
            result = context.formula(*arguments)
            found = iter(torch.autograd.grad(result, inputs, gradient, create_graph=True, allow_unused=True))
            return None, None, *[next(found) if want else None for want in wanted]
        pulled = context.pullback(on_host(gradient), wanted)
        gradients = [_shaped_as(pulled[k], tensors[k]) if want else None for k, want in enumerate(wanted)]
        return None, None, *last_derivatives(gradients, gradient, *tensors)


def _shaped_as(array: Any, argument: torch.Tensor) -> torch.Tensor:
    """Large sums and casts are left to NumPy. After one of PyTorch's, its threads spin on the kernels' cores."""
    array = np.asarray(array)
    if (extra := array.ndim - argument.ndim) > 0 and array.size:
        array = np.einsum("ij->j", array.reshape(math.prod(array.shape[:extra]), -1)).reshape(array.shape[extra:])
    if argument.dtype == torch.float32 and array.shape == argument.shape:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    tensor = wrap(array, argument.device)
    return tensor if tensor.shape == argument.shape else tensor.sum_to_size(argument.shape)


def to_float32(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor.float()`, by NumPy where PyTorch would start its threads."""
    if tensor.dtype != torch.float64 or tensor.numel() < _THREADED or not has_kernels(tensor):
        return tensor.float()
    return on_host_with_gradient(_linearised_cast, torch.Tensor.float, tensor)


def _linearised_cast(array: Any) -> Linearised:
    with np.errstate(over="ignore"):
        return array.astype(np.float32), lambda gradient, _: [gradient.astype(np.float64)]


def last_derivatives(gradients: Sequence[Any], *sources: Any) -> Sequence[Any]:
    """Gradients that raise if they are differentiated by what they were computed from.

    PyTorch's `once_differentiable` would give zero there whenever the incoming gradient is a constant.
    """
    if not torch.is_grad_enabled():
        return gradients
    return [None if gradient is None else _Last.apply(gradient.detach(), *sources) for gradient in gradients]


class _Last(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gradient: torch.Tensor, *sources: Any) -> torch.Tensor:
        return gradient.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        raise NotImplementedError(
            "This result of geodesica has no derivative of so high an order. Take differences of its gradient instead."
        )


class FirstOrder(torch.autograd.Function):
    """`apply(value, linear)` is `value`, with the first derivative of `linear` and no second one."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, linear: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(linear)
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return None, *last_derivatives([gradient], gradient, *context.saved_tensors)
