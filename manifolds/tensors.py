"""The arguments and results of a call with PyTorch tensors. It is imported only when one arrives."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch

from geodesica._arrays import any_true, constant, is_tensor, like, on_host
from geodesica._formulas.acceleration import Linearised
from geodesica._formulas.autograd import has_kernels, needs_gradient, on_host_with_gradient, to_float32, wrap
from geodesica._typing import Array, Shape
from geodesica.manifolds.arrays import InvalidPointError, as_finite, as_real, flatten_items, largest_entry, per_item
from geodesica.manifolds.base import TANGENT_TOLERANCE, Manifold
from geodesica.manifolds.checking import POINTS, TANGENTS, bare_form
from geodesica.manifolds.orbits import OrbitSpace
from geodesica.manifolds.product import Product

_TYPES: dict[Any, np.dtype[Any]] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}
_COMPLEX_TYPES = {torch.complex64: torch.float32, torch.complex128: torch.float64}
_NUDGE = 1e-5  # a vector this much smaller than its base may point anywhere: `gradcheck` nudges zero entry by entry


class TensorCall:
    """Arguments by name, of which one or more are tensors. The work is done in float64, on their device."""

    def __init__(self, manifold: Manifold, arguments: dict[str, Any]) -> None:
        self.manifold, self.arguments = manifold, arguments
        shaped = [name for name in arguments if manifold.is_complex and name in (*POINTS, *TANGENTS, "array")]
        tensors = {name: given for name, given in arguments.items() if is_tensor(given)}
        (first, self.example), *_ = tensors.items()
        for name, tensor in tensors.items():
            if tensor.device != self.example.device:
                raise ValueError(
                    f"{first} is on {self.example.device} and {name} on {tensor.device}. Move them to one device."
                )
            known = tensor.dtype in _TYPES or (tensor.dtype in _COMPLEX_TYPES and name in shaped)
            if not known and (tensor.is_floating_point() or tensor.is_complex()):
                raise ValueError(f"{name} has the type {tensor.dtype}. Convert it to float32 or float64.")
            if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:  # NumPy would drop it in silence
                raise NotImplementedError("geodesica has no forward-mode derivatives. Use torch.autograd.grad.")
        floating = [kind for tensor in tensors.values() if (kind := _real_type(tensor)) in _TYPES]
        self.arguments = arguments | {name: tensors[name] + 0j for name in shaped if name in tensors}
        self.dtype = functools.reduce(torch.promote_types, floating or [torch.float64])
        self.has_kernels, self.needs_gradient = has_kernels(self.example), needs_gradient(*tensors.values())

    def item_shape(self, name: str) -> Shape:
        if name == "t":
            return ()
        return (self.manifold.dim,) if name in ("coords", "twist") else tuple(self.manifold.point_shape)

    def result(self, values: Any) -> Any:
        """With the type and the device of the arguments."""
        tensor = values if is_tensor(values) else wrap(values, self.example.device)
        if tensor.is_complex():
            return tensor.to(self.dtype.to_complex())
        return to_float32(tensor) if self.dtype == torch.float32 else tensor.double()

    def arrays(self) -> dict[str, Array]:
        """The valid arguments in NumPy."""
        valid: dict[str, Array] = {}
        for name in self._in_order():
            valid[name] = self._valid_array(name, on_host(self.arguments[name]), valid)
        return {name: valid[name] for name in self.arguments}

    def tensors(self) -> dict[str, Any]:
        """The valid arguments as float64 tensors, through which gradients flow."""
        valid: dict[str, Any] = {}
        for name in self._in_order():
            given = self.arguments[name]
            if not is_tensor(given):
                valid[name] = like(self._valid_array(name, given, valid), self.example)
            elif not self.has_kernels:
                valid[name] = self._valid_on_device(name, given, valid)
            elif name in POINTS and _has_orbits(self.manifold):  # a gradient may also turn the matrix within its orbit
                self._valid_array(name, on_host(given), valid)
                valid[name] = self._projected(given)
            elif name in POINTS and type(self.manifold).smooth_projection is not Manifold.smooth_projection:
                valid[name] = on_host_with_gradient(functools.partial(self._snapped, name), self._projected, given)
            else:
                self._valid_array(name, on_host(given), valid)
                valid[name] = _widened(given)
        return {name: valid[name] for name in self.arguments}

    def _in_order(self) -> list[str]:
        return sorted(self.arguments, key=TANGENTS.__contains__)

    def _valid_array(self, name: str, values: Any, valid: dict[str, Any]) -> Array:
        shape = self.item_shape(name)
        if name in POINTS:
            return self.manifold.validate(values, name)
        if name not in TANGENTS:
            return as_finite(values, name, shape, self.manifold.as_array if name == "array" else as_real)
        vectors, bases = self.manifold.as_array(values, name, shape), on_host(valid["base_point"])
        try:
            return self.manifold.validate_tangent(vectors, bases, name)
        except InvalidPointError:
            tiny = largest_entry(vectors, shape) <= _NUDGE * largest_entry(bases, shape)
            self.manifold.validate_tangent(np.where(per_item(tiny, shape), 0.0, vectors), bases, name)
            return vectors

    def _snapped(self, name: str, points: Array) -> Linearised:
        valid = self.manifold.validate(points, name)
        return valid, lambda gradient, _: [self.manifold.unchecked.to_tangent(gradient, valid)]

    def _projected(self, points: Any) -> Any:
        return self.manifold.smooth_projection(_widened(points))

    def _valid_on_device(self, name: str, given: Any, valid: dict[str, Any]) -> Any:
        """Only what is in doubt is copied to the host, where the usual checks accept it or say what is wrong."""
        shape = self.item_shape(name)
        if tuple(given.shape[given.ndim - len(shape) :]) != shape:
            as_real(np.broadcast_to(0.0, given.shape), name, shape)
        doubts = attempt(lambda: self._doubts(name, given, valid)) if given.numel() else None
        if doubts is None or any_true(doubts):
            self._valid_array(name, on_host(given), valid)
        return self._projected(given) if name in POINTS else _widened(given)

    def _doubts(self, name: str, given: Any, valid: dict[str, Any]) -> Any:
        manifold, values, shape = self.manifold, _widened(constant(given)), self.item_shape(name)
        if name in POINTS:
            if _has_own_rule(manifold):
                return None
            precision = _TYPES.get(_real_type(given), _TYPES[torch.float64])
            return ~(manifold.defect(values, precision) <= manifold.tolerance)
        if name not in TANGENTS:
            return ~values.isfinite()
        across = values - manifold.unchecked.to_tangent(values, constant(valid["base_point"]))
        # Far stricter than on the host, where each block or factor is judged by its own size.
        limits = 1e-4 * TANGENT_TOLERANCE * torch.amax(flatten_items(abs(values), shape), -1, keepdim=True)
        return ~(flatten_items(abs(across), shape) <= limits)


def _real_type(tensor: Any) -> Any:
    return _COMPLEX_TYPES.get(tensor.dtype, tensor.dtype)


def _widened(tensor: Any) -> Any:
    return tensor.cdouble() if tensor.is_complex() else tensor.double()


def _has_orbits(manifold: Manifold) -> bool:
    if isinstance(manifold, Product):
        return any(map(_has_orbits, manifold.factors))
    return isinstance(manifold, OrbitSpace)


def _has_own_rule(manifold: Manifold) -> bool:
    if type(manifold).belongs is Product.belongs:
        return any(map(_has_own_rule, cast(Product, manifold).factors))
    return type(manifold).belongs is not Manifold.belongs


def attempt(compute: Callable[[], Any]) -> Any:
    """The tensor that some code gives, or None if it fails, as code for NumPy alone does on meeting a gradient."""
    try:
        result = compute()
    except (InvalidPointError, torch.OutOfMemoryError):
        raise
    except Exception:
        return None
    return result if is_tensor(result) else None


def call_manifold(manifold: Manifold, method: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """A checked method of a manifold, on tensors."""
    call = TensorCall(manifold, arguments)
    if call.needs_gradient or not call.has_kernels:
        tensors = call.tensors()
        if (result := attempt(lambda: bare_form(method)(manifold, *tensors.values()))) is not None:
            return call.result(result)
    if call.needs_gradient:
        raise ValueError(f"{method.__name__} of {manifold!r} takes NumPy arrays only. Detach the tensors.")
    return call.result(method(manifold, *map(on_host, arguments.values())))
