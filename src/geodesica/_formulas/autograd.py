"""Kernels and hand-derived gradients as nodes of PyTorch's graph. Second derivatives are right, or raise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from geodesica._arrays import is_tensor, like, on_host
from geodesica._formulas.acceleration import Function, Linearised

KERNEL_DEVICES = {"cpu"}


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
        gradients = [
            _summed_to(pulled[k], tensors[k].shape, gradient.device) if want else None for k, want in enumerate(wanted)
        ]
        return None, None, *last_derivatives(gradients, gradient, *tensors)


def _summed_to(array: Any, shape: torch.Size, device: Any) -> torch.Tensor:
    tensor = wrap(array, device)
    return tensor if tensor.shape == shape else tensor.sum_to_size(shape)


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
