"""A squared distance as a node of PyTorch's graph, whose gradient is a formula in the `log`."""

from typing import Any

import torch

from geodesica._formulas.acceleration import Function


class WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Function, slope: Function, a: torch.Tensor, b: torch.Tensor) -> Any:
        context.slope = slope
        context.save_for_backward(a, b)
        return value(a.detach(), b.detach())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        a, b = (tensor if torch.is_grad_enabled() else tensor.detach() for tensor in context.saved_tensors)
        slopes = [
            (gradient[..., None, None] * context.slope(there, here)).sum_to_size(here.shape) if wanted else None
            for (here, there), wanted in zip([(a, b), (b, a)], context.needs_input_grad[2:], strict=True)
        ]
        return None, None, *slopes
