"""Packs of consecutive numbers at any place in a flat array. Nothing checks its bounds."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from geodesica._kernels.simd.lanes import _DOUBLES, pack_type


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(start, [values[1]]), _DOUBLES.as_pointer())


@intrinsic
def load(typing_context: Any, values: Any, at: Any) -> Any:
    """values[at : at + LANES]"""
    return pack_type(values, types.intp), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def add_to(typing_context: Any, values: Any, at: Any, pack: Any) -> Any:
    """values[at : at + LANES] += pack"""

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address = _address(context, builder, signature, given)
        builder.store(builder.fadd(builder.load(address, align=8), given[2]), address, align=8)
        return context.get_dummy_value()

    return types.none(values, types.intp, pack_type), lower
