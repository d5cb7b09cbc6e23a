"""Explicit SIMD for numba: one matrix per lane, with code that reads as if it were scalar.

A `Pack` is LANES float64 values, with the usual operators. Comparing packs gives a `Mask`, for `where` and `any_lane`.
A `Tile` is a matrix of packs in scratch memory: `tile[i, j]` is a pack and `tile[i, j, lane]` a number.
LLVM maps packs onto whatever vector registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from geodesica._kernels.runtime.jit import inline
from geodesica._typing import Array

Pack: TypeAlias = Any
Mask: TypeAlias = Any
Tile: TypeAlias = Any

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


class _PackType(types.Type):
    pass


class _MaskType(types.Type):
    pass


class _TileType(types.Type):
    pass


pack_type, _mask, _tile = _PackType("Pack"), _MaskType("Mask"), _TileType("Tile")
register_model(_PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))
register_model(_MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))
register_model(_TileType)(
    lambda manager, kind: models.StructModel(
        manager, kind, [("data", types.CPointer(types.float64)), ("stride", types.intp)]
    )
)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Repeat a number in every lane; leave packs and masks alone."""
    if kind in (pack_type, _mask):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define(function: Any, emit: Callable[..., Any], result: Any, *forms: tuple[Any, ...]) -> None:
    """Teach numba `function` for the argument classes in `forms`; `emit(builder, *packs)` writes its code."""

    def typer(*kinds: Any) -> Any:
        matches = any(all(map(isinstance, kinds, form)) for form in forms)
        return result if matches else None

    fixed_arity = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)][len(forms[0]) - 1]
    type_callable(function)(lambda context: fixed_arity)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(values, signature.args, strict=True)))

    for form in forms:
        lower_builtin(function, *form)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *packs: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(packs))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), packs)

    return emit


def _compiled_only(name: str) -> Any:
    def function(*arguments: Any) -> Any:
        raise TypeError(f"{name} exists only inside kernels")

    function.__name__ = function.__qualname__ = name
    return function


splat = _compiled_only("splat")  # splat(number): a pack of equal lanes
where = _compiled_only("where")  # where(mask, if_true, if_false)
any_lane = _compiled_only("any_lane")  # any_lane(mask): a bool
sqrt = _compiled_only("sqrt")
copysign = _compiled_only("copysign")
maximum = _compiled_only("maximum")  # these two give their second argument where either is NaN
minimum = _compiled_only("minimum")
binary_exponent = _compiled_only("binary_exponent")  # floor(log2(x)) for positive, normal x
binary_floor = _compiled_only("binary_floor")  # 2 ** binary_exponent(x)


def _exponent(builder: Any, pack: Any) -> Any:
    # Placing the exponent field in the mantissa of 2**52 converts it without a 64-bit integer instruction.
    field = builder.lshr(builder.bitcast(pack, _INTEGERS), _INTEGERS([52] * LANES))
    shifted = builder.bitcast(builder.or_(field, _INTEGERS([0x433 << 52] * LANES)), _DOUBLES)
    return builder.fsub(shifted, _DOUBLES([2.0**52 + 1023] * LANES))


def _power_of_two(builder: Any, pack: Any) -> Any:
    return builder.bitcast(builder.and_(builder.bitcast(pack, _INTEGERS), _INTEGERS([0x7FF << 52] * LANES)), _DOUBLES)


def _any(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


_ONE = (_PackType,)
_TWO = [(_PackType, _PackType), (_PackType, types.Number), (types.Number, _PackType)]
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _arithmetic(_instruction), pack_type, *_TWO)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), _mask, *_TWO)
_define(operator.neg, lambda builder, a: builder.fneg(a), pack_type, _ONE)
_define(operator.and_, lambda builder, a, b: builder.and_(a, b), _mask, (_MaskType, _MaskType))
_define(operator.invert, lambda builder, a: builder.xor(a, _BITS([1] * LANES)), _mask, (_MaskType,))
_define(abs, _llvm("fabs"), pack_type, _ONE)
_define(sqrt, _llvm("sqrt"), pack_type, _ONE)
_define(copysign, _llvm("copysign"), pack_type, *_TWO)
_define(maximum, _extreme(">"), pack_type, *_TWO)
_define(minimum, _extreme("<"), pack_type, *_TWO)
_define(binary_exponent, _exponent, pack_type, _ONE)
_define(binary_floor, _power_of_two, pack_type, _ONE)
_define(splat, lambda builder, a: a, pack_type, (types.Number,))
_define(any_lane, _any, types.boolean, (_MaskType,))
_define(
    where,
    lambda builder, mask, a, b: builder.select(mask, a, b),
    pack_type,
    *[(_MaskType, *form) for form in [*_TWO, (types.Number, types.Number)]],
)


@overload(where)
def _where_for_numbers(condition: Any, if_true: Any, if_false: Any) -> Any:
    def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
        return if_true if condition else if_false

    return choose if isinstance(condition, types.Boolean) else None


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    tile = cgutils.create_struct_proxy(_tile)(context, builder, value=values[0])
    indices = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
    row, column, *lane = (context.cast(builder, index, kind, types.intp) for index, kind in indices)
    offset = builder.add(builder.mul(row, tile.stride, flags=["nsw"]), column, flags=["nsw"])
    pack = builder.gep(builder.bitcast(tile.data, _DOUBLES.as_pointer()), [offset], inbounds=True)
    return builder.gep(builder.bitcast(pack, ir.DoubleType().as_pointer()), lane, inbounds=True) if lane else pack


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda tile, index: (pack_type if len(index) == 2 else types.float64) if tile == _tile else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda tile, index, value: types.none if tile == _tile else None


@lower_builtin(operator.getitem, _TileType, types.BaseTuple)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=8)


@lower_builtin(operator.setitem, _TileType, types.BaseTuple, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if len(signature.args[1]) == 2:
        value = _widen(context, builder, values[2], signature.args[2])
    else:
        value = context.cast(builder, values[2], signature.args[2], types.float64)
    builder.store(value, _address(context, builder, signature, values), align=8)
    return context.get_dummy_value()


@intrinsic
def tile_at(typing_context: Any, scratch: Any, offset: Any, stride: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(scratch)(context, builder, values[0]).data
        integer = values[1].type
        misalignment = builder.and_(builder.neg(builder.ptrtoint(start, integer)), integer(8 * LANES - 1))
        aligned = builder.gep(start, [builder.lshr(misalignment, integer(3))])
        tile = cgutils.create_struct_proxy(_tile)(context, builder)
        tile.data, tile.stride = builder.gep(aligned, [values[1]]), values[2]
        return tile._getvalue()  # noqa: SLF001

    return _tile(scratch, types.intp, types.intp), lower


@inline
def new_scratch(tiles: int, n: int) -> Array:
    """Memory for tiles of n + 1 rows and n columns. Tiles do not own it: end their use with `keep_alive`."""
    return np.empty((tiles * (n + 1) * (n | 1) + 1) * LANES)


@inline
def tile_of(scratch: Array, slot: int, n: int) -> Tile:
    stride = n | 1  # rows a power of two apart would compete for the same cache sets
    return tile_at(scratch, slot * (n + 1) * stride * LANES, stride)


@intrinsic
def keep_alive(typing_context: Any, scratch: Any) -> Any:
    """Do nothing, except stop numba from freeing `scratch` before this point."""
    return types.none(scratch), lambda context, *unused: context.get_dummy_value()


@inline
def dot(a: Tile, i: int, b: Tile, j: int, start: int, stop: int) -> Pack:
    """Σ a[i, k]·b[j, k] over start ≤ k < stop."""
    even = odd = splat(0.0)
    k = start
    while k + 1 < stop:
        even += a[i, k] * b[j, k]
        odd += a[i, k + 1] * b[j, k + 1]
        k += 2
    if k < stop:
        even += a[i, k] * b[j, k]
    return even + odd


@inline
def log_shifted(x: Pack, shift: Pack) -> Pack:
    """log(shift + x) for a shift of 0 or 1, as accurate as log1p for small x."""
    total = shift + x
    centred = total * 1.4142135623730951
    power, exponent = binary_floor(centred), binary_exponent(centred)
    excess = where(abs(exponent) < shift, x, total - power)
    # log(total / power) = 2 atanh(s), with |s| < 0.172: ten terms of the series reach rounding.
    s = excess / (total + power)
    s2 = s * s
    s4 = s2 * s2
    odd_terms = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    even_terms = 2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17 + s4 * (2 / 21))))
    return exponent * 0.6931471805599453 + s * (2.0 + s2 * (odd_terms + s2 * even_terms))
