"""Derivatives of functions of symmetric matrices, by divided differences (Daleckii and Krein).

Eigenvectors have no derivative where eigenvalues repeat, so they are held constant, and these rules stand in.
"""

from typing import TYPE_CHECKING, Any

import torch

from geodesica._formulas.autograd import last_derivatives

if TYPE_CHECKING:
    from geodesica._formulas.eigenframe import Eigenframe, Gain

_CLOSE = 1e-5  # at this gap, a divided difference and a derivative are both within 1e-10


class MatrixFunction(torch.autograd.Function):
    """`apply(matrices, frame, results, gain, is_inverse)` has the eigenvalues `results` in the frame.

    `gain` gives its divided differences, from the frame's eigenvalues. With `is_inverse`, those are the result's own.
    """

    @staticmethod
    def forward(context: Any, matrices: Any, frame: "Eigenframe", results: Any, gain: "Gain", is_inverse: bool) -> Any:
        result = frame.compose(results)
        context.frame, context.gain = frame, gain
        context.save_for_backward(result if is_inverse else matrices)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        frame = context.frame.following(*context.saved_tensors)
        return frame.weigh(gradient, context.gain), None, None, None, None


class Scaled(torch.autograd.Function):
    """`apply(entries, diagonal, values, gain)` is entries·gain(λi, λj), where `diagonal` is diag(λ) with a gradient."""

    @staticmethod
    def forward(context: Any, entries: torch.Tensor, diagonal: torch.Tensor, values: torch.Tensor, gain: "Gain") -> Any:
        context.gain, context.values = gain, values
        context.save_for_backward(entries, diagonal)
        return entries * gain(values[..., :, None], values[..., None, :])

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        entries, diagonal = context.saved_tensors
        gain, rows, columns = context.gain, context.values[..., :, None], context.values[..., None, :]
        with torch.no_grad():
            gains, outer = gain(rows, columns), 0.5 * (gradient + gradient.mT)
            slopes = (gain(rows + _CLOSE, columns) - gain(rows - _CLOSE, columns)) / (2 * _CLOSE)
            # Entry (i, k) sums (gain(λi, λj) − gain(λk, λj)) / (λi − λk)·(outer_ij·entries_kj + the same with i ↔ k).
            apart, close = ((g * outer) @ entries + (g * entries) @ outer for g in (gains, slopes))
            gaps = rows - columns
            by_diagonal = torch.where(abs(gaps) < _CLOSE, 0.5 * (close + close.mT), (apart - apart.mT) / gaps)
            gradients = (gradient * gains).sum_to_size(entries.shape), by_diagonal.sum_to_size(diagonal.shape)
        return *last_derivatives(gradients, gradient, entries, diagonal), None, None
