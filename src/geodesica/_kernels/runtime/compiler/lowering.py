"""Less code for LLVM to optimise: no reference counts on borrowed arrays, and no copies of loops over SIMD values."""

from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.callconv import RETCODE_OK
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.postproc import PostProcessor
from numba.core.typed_passes import NativeLowering

from geodesica._kernels.runtime.compiler import short_forms
from geodesica._kernels.runtime.compiler.linking import HelperLibrary, KernelLibrary

# Loops over tiles are SIMD already. Those of a constant length are still unrolled.
_AS_WRITTEN = (
    ["llvm.loop.unroll.runtime.disable"],
    ["llvm.loop.vectorize.width", llvm.IntType(32)(1)],
    ["llvm.loop.interleave.count", llvm.IntType(32)(1)],
)


def _is_counted(kind: Any, context: Any) -> bool:
    return bool(context.data_model_manager[kind].contains_nrt_meminfo())


def _is_view(operation: Any, signature: Any) -> bool:
    if operation.op not in ("getitem", "static_getitem"):
        return bool(operation.op == "exhaust_iter")
    index = signature.args[1]
    parts = index if isinstance(index, types.BaseTuple) else [index]
    return all(isinstance(part, types.Integer | types.SliceType) for part in parts)


def _may_own_arrays(state: Any) -> bool:
    """If not, each array is a view of an argument, which the caller keeps alive."""
    kinds = [state.return_type]
    for operation, signature in state.calltypes.items():
        if isinstance(operation, ir.SetItem | ir.StaticSetItem):
            kinds.append(signature.args[-1])  # an array is copied before it is assigned, if the two overlap
        elif isinstance(operation, ir.Expr) and signature is not None and not _is_view(operation, signature):
            kinds.append(signature.return_type)
    return any(_is_counted(kind, state.targetctx) for kind in kinds)


class _Lower(Lower):
    context: Any

    def lower_normal_function(self, description: Any) -> None:
        self._jumps: dict[int, Any] = {}
        whole, owns_arrays = self.context, self.metadata["owns_arrays"]
        self.context = whole.subtarget(enable_nrt=owns_arrays)
        super().lower_normal_function(description)
        self.context = whole
        exits = [block.terminator for block in self.function.blocks if isinstance(block.terminator, llvm.Ret)]
        self.library.can_fail = any(end.return_value is not RETCODE_OK for end in exits)
        loops = compute_cfg_from_blocks(self.func_ir.blocks).loops().values()
        has_tiles = any(kind.name == "Tile" for kind in description.typemap.values())
        for loop in loops if has_tiles else ():
            self._keep_as_written(loop)
        # Before loops are vectorised, reference counts must be pruned and constant branches moved out of them.
        self.library.simplifies_first = owns_arrays or bool(loops)

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        self._jumps[id(block)] = self.builder.block.terminator

    def _keep_as_written(self, loop: Any) -> None:
        hints = [self.module.add_metadata(hint) for hint in _AS_WRITTEN]
        node = llvm.MDValue(self.module, [], str(len(self.module.metadata)))
        node.operands = (node, *hints)  # LLVM tells loops apart by a reference to themselves
        for block in map(self.func_ir.blocks.get, loop.body):
            if loop.header in block.terminator.get_targets():
                self._jumps[id(block)].set_metadata("llvm.loop", node)

    def lower_expr(self, result: Any, operation: Any) -> Any:
        form = short_forms.EXPRESSIONS.get(operation.op)
        if form is None or (value := form(self, operation)) is None:
            return super().lower_expr(result, operation)
        signature = self.fndesc.calltypes.get(operation)
        return self.context.cast(self.builder, value, signature.return_type, result) if signature else value

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if not short_forms.setitem(self, array, index, value):
            super().lower_setitem(array, index, value, signature)

    def alloca_lltype(self, name: str, kind: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, kind, name=name)  # without its size, which only a debugger needs

    def lower_binop(self, result: Any, operation: Any, operator: Any) -> Any:
        """numba first tries three forms for constant operands, which exist only for powers."""
        if "pow" in operator.__name__:
            return super().lower_binop(result, operation, operator)
        context, signature = self.context, self.fndesc.calltypes[operation]
        operands = list(map(self._cast_var, (operation.lhs, operation.rhs), signature.args))
        function = context.typing_context.resolve_value_type(operator)
        emit = context.get_function(function, function.get_call_type(context.typing_context, signature.args, {}))
        return context.cast(self.builder, emit(self.builder, operands), signature.return_type, result)


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(NativeLowering):
    _name = "geodesica_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        context, is_helper = state.targetctx, state.flags.no_cpython_wrapper
        state.flags.no_compile = is_helper
        library = (HelperLibrary if is_helper else KernelLibrary)(context.codegen(), state.func_id.func_qualname)
        library.enable_object_caching()
        state.library, state.metadata["owns_arrays"] = library, _may_own_arrays(state)
        if state.metadata["owns_arrays"]:
            PostProcessor(state.func_ir).run(emit_dels=True)
            for block in state.func_ir.blocks.values():
                block.body = [
                    line
                    for line in block.body
                    if not isinstance(line, ir.Del) or _is_counted(state.typemap[line.value], context)
                ]
        super().run_pass(state)
        if is_helper:  # callers look a function up by its entry point, and a helper has none
            state.cr = state.cr._replace(cfunc=library)
            context.insert_user_function(library, state.cr.fndesc, [library])
        return True
