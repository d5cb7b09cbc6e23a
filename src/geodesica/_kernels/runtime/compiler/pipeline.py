"""The passes that kernels need, and types that are worked out once.

Left out are the passes for closures, `with`, `literal_unroll` and the fusion of array expressions.
"""

import gc
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import numpy as np
from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher
from numba.extending import models, register_model

from geodesica._kernels.runtime.compiler.lowering import Lowering

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    Lowering,
    typed_passes.NoPythonBackend,
)
_COMPILED_AS_HELPERS = (min, max, np.empty, np.zeros)  # numba writes them in Python, which these passes suffice for
_subroutines: dict[Any, Any] = {}


class Compiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state  # whose target context is a copy
        state.typingctx = state.targetctx.typing_context = _Typing(state.typingctx)
        state.targetctx.cached_internal_func = _subroutines
        manager = PassManager("geodesica")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        if not gc.isenabled():
            return super().compile_extra(function)
        gc.disable()  # the compiler's many objects would set off one search of the whole process after another
        try:
            return super().compile_extra(function)
        finally:
            gc.enable()


class Helper(CPUDispatcher):
    """A function that only compiled code calls."""

    def __init__(self, function: Any, **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=Compiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """One version serves all constant arguments, which LLVM folds anyway."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled


class _Function(types.Function):
    """numba tries each definition of `+` in turn, at every `+`, in every round of inference. This remembers."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        key = *args, *kws.items()
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


register_model(_Function)(models.OpaqueModel)


def _as_helper(template: Any) -> Any:
    """A copy of numba's definition of a function, which compiles it as a helper."""
    if not hasattr(template, "_overload_func"):
        return template
    members = {"_impl_cache": {}, "_compiled_overloads": {}, "_get_jit_decorator": lambda self: lambda **_: Helper}
    return type(template)(template.__name__, (template,), members)


@cache
def _remembering(kind: Any) -> _Function:
    is_plain = kind.typing_key in _COMPILED_AS_HELPERS
    return _Function([_as_helper(template) if is_plain else template for template in kind.templates])


class _Typing:
    """numba's typing context, with functions that remember."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._builtins: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Any:
        if not isinstance(value, BuiltinFunctionType):
            return self._ours(self._context.resolve_value_type(value))
        if value not in self._builtins:
            self._builtins[value] = self._ours(self._context.resolve_value_type(value))
        return self._builtins[value]

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        return self._ours(self._context.resolve_getattr(owner, name))

    @staticmethod
    def _ours(kind: Any) -> Any:
        return _remembering(kind) if type(kind) is types.Function else kind
