"""Calls, loops and indexing in few instructions. numba's forms for these are most of what LLVM has to read.

Each is named after an operation of numba's, and gives None or False where numba's form is needed.
"""

from typing import Any

from llvmlite import ir as llvm
from numba import config, types
from numba.core import cgutils
from numba.core.ir_utils import get_definition, guard

from geodesica._kernels.runtime.compiler.linking import HelperLibrary

_INDEX = llvm.IntType(64)


def _slot(builder: Any, kind: Any) -> Any:
    with builder.goto_entry_block():
        return builder.alloca(kind)


def _member(lower: Any, kind: Any, value: Any, name: str) -> Any:
    return lower.context.data_model_manager[kind].get(lower.builder, value, name)


def call(lower: Any, operation: Any) -> Any:
    function, signature = lower.typeof(operation.func.name), lower.fndesc.calltypes[operation]
    if not isinstance(function, types.Dispatcher) or isinstance(signature.return_type, types.Optional):
        return None
    context, builder, helper = lower.context, lower.builder, function.dispatcher.overloads[signature.args]
    if not isinstance(helper.library, HelperLibrary) or helper.library.can_fail:
        return None
    values = lower.fold_call_args(function, signature, operation.args, operation.vararg, operation.kws)
    callee = context.declare_function(builder.module, helper.fndesc)
    result, no_error = _slot(builder, callee.args[0].type.pointee), callee.args[1].type(None)
    builder.call(callee, [result, no_error, *context.get_arg_packer(signature.args).as_arguments(builder, values)])
    lower.library.add_linking_library(helper.library)
    return context.get_returned_value(builder, signature.return_type, builder.load(result))


def _step(lower: Any, span: Any) -> int:
    """That of a range, if it is a constant, and else 0."""
    source = guard(get_definition, lower.func_ir, span)
    if getattr(source, "op", "") != "call" or getattr(lower.typeof(source.func.name), "typing_key", None) is not range:
        return 0
    if source.vararg:
        return 0
    return 1 if len(source.args) < 3 else getattr(lower.typeof(source.args[2].name), "literal_value", 0)


def getiter(lower: Any, operation: Any) -> Any:
    if lower.typeof(operation.value.name) != types.range_state64_type or not (step := _step(lower, operation.value)):
        return None
    builder, span = lower.builder, lower.loadvar(operation.value.name)
    start, stop = builder.extract_value(span, 0), builder.extract_value(span, 1)
    count = builder.sub(stop, start) if step > 0 else builder.sub(start, stop)
    if abs(step) > 1:
        count = builder.sdiv(builder.add(count, _INDEX(abs(step) - 1)), _INDEX(abs(step)))
    place, left = _slot(builder, _INDEX), _slot(builder, _INDEX)
    builder.store(start, place)
    builder.store(builder.select(builder.icmp_signed(">", count, _INDEX(0)), count, _INDEX(0)), left)
    return cgutils.make_anonymous_struct(builder, [place, stop, _INDEX(step), left])


def iternext(lower: Any, operation: Any) -> Any:
    if lower.typeof(operation.value.name) != types.range_iter64_type:
        return None
    builder, iterator = lower.builder, lower.loadvar(operation.value.name)
    place, step, left = (builder.extract_value(iterator, k) for k in (0, 2, 3))
    value, count = builder.load(place), builder.load(left)
    goes_on = builder.icmp_signed(">", count, _INDEX(0))
    with builder.if_then(goes_on):  # without this branch, LLVM makes slower loops
        builder.store(builder.sub(count, _INDEX(1), flags=["nsw"]), left)
        builder.store(builder.add(value, step), place)
    return cgutils.make_anonymous_struct(builder, [value, goes_on])


def pair_first(lower: Any, operation: Any) -> Any:
    is_number = isinstance(lower.typeof(operation.value.name).first_type, types.Number)
    return lower.builder.extract_value(lower.loadvar(operation.value.name), 0) if is_number else None


def pair_second(lower: Any, operation: Any) -> Any:
    return lower.builder.extract_value(lower.loadvar(operation.value.name), 1)


def getitem(lower: Any, operation: Any) -> Any:
    if (entry := _address(lower, operation.value, operation.index)) is None:
        return None
    return lower.context.unpack_value(lower.builder, lower.typeof(operation.value.name).dtype, entry)


def setitem(lower: Any, array: Any, index: Any, value: Any) -> bool:
    kind = lower.typeof(value.name)
    if not isinstance(kind, types.Number | types.Boolean) or (entry := _address(lower, array, index)) is None:
        return False
    context, builder, dtype = lower.context, lower.builder, lower.typeof(array.name).dtype
    context.pack_value(builder, dtype, context.cast(builder, lower.loadvar(value.name), kind, dtype), entry)
    return True


def _address(lower: Any, array: Any, index: Any) -> Any:
    """That of one entry of a contiguous array."""
    kind, index_kind = lower.typeof(array.name), lower.typeof(index.name)
    parts = list(index_kind) if isinstance(index_kind, types.BaseTuple) else [index_kind]
    is_plain = isinstance(kind, types.Array) and kind.layout == "C" and kind.aligned and not config.BOUNDSCHECK
    if not (is_plain and len(parts) == kind.ndim and all(isinstance(part, types.Integer) for part in parts)):
        return None
    builder, whole, given = lower.builder, lower.loadvar(array.name), lower.loadvar(index.name)
    values = cgutils.unpack_tuple(builder, given, len(parts)) if isinstance(index_kind, types.BaseTuple) else [given]
    shape, offset = _member(lower, kind, whole, "shape"), None
    for axis, (value, part) in enumerate(zip(values, parts, strict=True)):
        place, length = lower.context.cast(builder, value, part, types.intp), builder.extract_value(shape, axis)
        if part.signed:
            place = builder.select(builder.icmp_signed("<", place, place.type(0)), builder.add(place, length), place)
        offset = place if offset is None else builder.add(builder.mul(offset, length), place)
    return builder.gep(_member(lower, kind, whole, "data"), [offset])


EXPRESSIONS = {form.__name__: form for form in (call, getiter, iternext, pair_first, pair_second, getitem)}
