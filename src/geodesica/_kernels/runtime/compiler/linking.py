"""A kernel and its helpers are optimised together, once.

numba would optimise each helper and emit machine code for it, and then do so again within each of its callers.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary


class _Library(JITCodeLibrary):
    simplifies_first = can_fail = True

    def _optimize_functions(self, module: Any) -> None:
        if self.simplifies_first and module.name != "wrapper":
            super()._optimize_functions(module)

    def needs(self) -> dict[Any, None]:
        """The libraries that this one calls, directly or through helpers, each before all that call it."""
        found: dict[Any, None] = {}
        for library in dict.fromkeys(self._linking_libraries):
            found |= (library.needs() if isinstance(library, HelperLibrary) else {}) | {library: None}
        return found


class HelperLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


class KernelLibrary(_Library):
    def finalize(self) -> None:
        self._exported = {function.name for function in self._final_module.functions if not function.is_declaration}
        self._linking_libraries = list(reversed(self.needs()))  # LLVM links a helper only once a caller is there
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # numba's own functions have mangled names. Those of its runtime must keep theirs, to be pruned.
            if function.name.startswith("_ZN") and not function.is_declaration and function.name not in self._exported:
                function.linkage = "internal"
        passes = self._codegen._module_pass_manager()  # noqa: SLF001
        manager, *builder = passes if isinstance(passes, tuple) else [passes]  # numba 0.61 has no builder
        manager.run(self._final_module, *builder)
        for function in self._final_module.functions:
            if function.name.startswith("_ZN") and function.is_declaration:  # a call to it would crash the process
                raise RuntimeError(f"{self.name} was compiled without {function.name}")
