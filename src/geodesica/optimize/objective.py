"""The user's functions, with their results checked, and whatever derivatives are missing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import as_complex, as_real
from geodesica.metrics.core.frame import Linear, MovingFrame
from geodesica.optimize.differences import Differences

EPS = float(np.finfo(float).eps)
_OUTSIDE = "Where it is not defined, return infinity, and the search will step back."


class Objective:
    """A cost of NumPy arrays.

    Attributes:
        eps: The precision of the coarsest floats that it has shown.
        is_apart: Whether the gradient can be had without the cost, and for about as much work.
        is_complex: Whether points and gradients are.
    """

    is_complex = False

    def __init__(self, cost: Callable[..., Any], gradient: Any, hessian: Any) -> None:
        self._cost, self._gradient, self._hessian = cost, gradient, hessian
        self.nfev = self.njev = self.nhev = 0
        self.eps, self.is_apart = EPS, gradient is not None
        self._differences = Differences(self) if gradient is None else None

    @property
    def has_gradient(self) -> bool:
        """Whether `gradient` can be called."""
        return self._differences is None

    @property
    def least_step(self) -> float:
        """The shortest step over which a change of gradient shows, if that comes from differences."""
        return 10 * self._differences.step if self._differences else 0.0

    def given(self, array: Array) -> Any:
        """What the user's functions get, and may overwrite."""
        return array.copy()

    def taken(self, result: Any, name: str, shape: tuple[int, ...]) -> Array:
        """What one of them has returned."""
        if type(result) is np.ndarray and result.dtype == np.float64 and result.shape == shape:
            return result
        if isinstance(result, np.ndarray | np.floating) and result.dtype.kind in "fc":
            self.eps = max(self.eps, float(np.finfo(result.dtype).eps))
        convert = as_complex if shape and self.is_complex else as_real
        array = None if result is None else convert(result, f"The result of {name}")
        if array is None or (array.shape != shape if shape else array.size != 1):
            expected = f"an array of the shape of x0, {shape}" if shape else "one number"
            raise ValueError(
                f"{name} must return {expected}, not {'None' if array is None else f'shape {array.shape}'}."
            )
        return array.reshape(shape)

    def evaluate(self, point: Array) -> Any:
        return self._cost(self.given(point))

    def value(self, point: Array) -> float:
        """The cost, which may be infinite."""
        if math.isnan(value := self._number(point)):
            where = "at x0" if self.nfev == 1 else f"in call {self.nfev}, at\n{np.array2string(point, threshold=20)}"
            raise ValueError(f"The cost is NaN {where}. {_OUTSIDE}")
        return value

    def probe(self, point: Array) -> float:
        """The cost where the search itself has not gone, so that NaN is no error, and counts as infinity."""
        return math.inf if math.isnan(value := self._number(point)) else value

    def _number(self, point: Array) -> float:
        self.nfev += 1
        result = self.evaluate(point)
        return float(result if isinstance(result, float) else self.taken(result, "cost", ()))

    def gradient(self, point: Array) -> Array:
        """The Euclidean gradient."""
        return self.taken(self._gradient(self.given(point)), "gradient", point.shape)

    def slopes(self, frame: MovingFrame, value: float | None = None) -> Array | None:
        """The gradient in the frame, or None if it overflows or the cost is infinite. `value` is the cost, if known."""
        self.njev += 1
        if self._differences:
            return self._differences.slopes(frame, self.value(frame.point) if value is None else value)
        self._latest = gradient = self.gradient(frame.point)
        if np.vdot(gradient, gradient).real < math.inf:
            return frame.slopes(gradient)
        if np.isnan(gradient).any() and (self.value(frame.point) if value is None else value) < math.inf:
            raise ValueError(
                f"The gradient is NaN where the cost is finite, at\n{np.array2string(frame.point, threshold=20)}. "
                "Check that the cost is smooth there."
            )
        return None

    def hessian(self, frame: MovingFrame, slopes: Array, nudge: Callable[[], float]) -> Linear:
        """The Hessian on rows, at the frame whose `slopes` were taken last. `nudge` gives the step of a difference."""

        def change(row: Array, slopes_at: Callable[[MovingFrame], Array | None]) -> Array:
            forward = nudge() / frame.length(row)
            for factor in (forward, -forward):
                if (there := frame.moved(factor * row)) and (others := slopes_at(there)) is not None:
                    return (others - slopes) / factor
            return np.zeros_like(row)

        if self._hessian is None:
            return lambda row: frame.along(change(row, self.slopes))
        gradient = self._latest.copy()
        bend = frame.bend(gradient) or (lambda row: frame.along(change(row, lambda there: there.slopes(gradient))))

        def times(row: Array) -> Array:
            self.nhev += 1
            result = self._hessian(self.given(frame.point), self.given(frame.tangent(row)))
            product = self.taken(result, "hessian", frame.point.shape)
            if not np.vdot(product, product).real < math.inf:
                raise ValueError("hessian has returned NaN or infinity. Check it, or leave it out.")
            total = frame.slopes(product)
            total += bend(row)
            return total

        return times


class TensorObjective(Objective):
    """A cost of PyTorch tensors, which are of the type of `like` and on its device."""

    def __init__(self, cost: Callable[..., Any], gradient: Any, hessian: Any, like: Any) -> None:
        import torch

        super().__init__(cost, gradient, hessian)
        self._torch, self._device, self._differences = torch, like.device, None
        self._dtype = like.real.dtype if like.real.is_floating_point() else torch.get_default_dtype()
        if (eps := torch.finfo(self._dtype).eps) > 1e-6:
            raise ValueError(f"x0 is of {self._dtype}, which is too coarse to stay on a manifold. Use float32.")
        self.eps = eps
        self._graph: tuple[Any, Any, Any] = None, None, None

    def given(self, array: Array) -> Any:
        dtype = self._dtype.to_complex() if self.is_complex else self._dtype
        return self._torch.from_numpy(array.copy()).to(self._device, dtype)

    def taken(self, result: Any, name: str, shape: tuple[int, ...]) -> Array:
        return super().taken(result.numpy(force=True) if self._torch.is_tensor(result) else result, name, shape)

    def evaluate(self, point: Array) -> Any:
        if self.is_apart:
            return super().evaluate(point)
        with self._torch.inference_mode(False), self._torch.enable_grad():
            tensor = self.given(point).requires_grad_()
            self._graph = point, tensor, self._cost(tensor)
        return self._graph[2]

    def gradient(self, point: Array) -> Array:
        if self.is_apart:
            return super().gradient(point)
        if self._graph[0] is not point and math.isinf(self.value(point)):
            return np.full(point.shape, math.inf)
        (_, tensor, cost), self._graph = self._graph, (None, None, None)
        if getattr(cost, "requires_grad", False):
            (result,) = self._torch.autograd.grad(cost, tensor, allow_unused=True)
            if result is not None:
                return self.taken(result, "gradient", point.shape)
        raise ValueError(
            "PyTorch cannot differentiate the cost by its argument. Compute it by tensor operations, without item, "
            "detach or NumPy, or pass a gradient."
        )
