"""SIMD in single precision, for products with a Hessian. A `Strip` is WIDTH neighbours in a flat float32 array."""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from geodesica._kernels.simd.lanes import LANES, pack_type

Strip: TypeAlias = Any

WIDTH = 2 * LANES
_STRIP, _HALF = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.FloatType(), LANES)


class _StripType(types.Type):
    pass


_strip = _StripType("Strip")
register_model(_StripType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _STRIP))


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]], inbounds=True), kind.as_pointer())


@intrinsic
def put_pack(typing_context: Any, singles: Any, start: Any, pack: Any) -> Any:
    """Round a pack into singles[start : start + LANES]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(builder.fptrunc(values[2], _HALF), _address(context, builder, signature, values, _HALF), align=4)
        return context.get_dummy_value()

    return types.none(singles, types.intp, pack_type), lower


@intrinsic
def take_pack(typing_context: Any, singles: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        half = builder.load(_address(context, builder, signature, values, _HALF), align=4)
        return builder.fpext(half, context.get_value_type(pack_type))

    return pack_type(singles, types.intp), lower


@intrinsic
def put_strip(typing_context: Any, singles: Any, start: Any, strip: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values, _STRIP), align=4)
        return context.get_dummy_value()

    return types.none(singles, types.intp, _strip), lower


@intrinsic
def take_strip(typing_context: Any, singles: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _STRIP), align=4)

    return _strip(singles, types.intp), lower


@intrinsic
def repeat(typing_context: Any, number: Any) -> Any:
    """A strip of equal entries."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_STRIP(ir.Undefined), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _strip(types.float32), lower


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(builder.fmul(values[0], values[1], flags=["contract"]), values[2], flags=["contract"])

    return _strip(_strip, _strip, _strip), lower
