"""The argument of each rule's `detect` function."""

from functools import cached_property

from msgspec import Struct

from clforge.checks.frontend import Frontend, FrontendOutput
from clforge.checks.ir.debug import DebugNode
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.request import CheckRequest
from clforge.llvm.diagnostics import Diagnostic
lazy from clforge.checks.ir.interpreter import trace_module
lazy from clforge.checks.ir.trace import Trace


class CheckContext(Struct, dict=True):
    request: CheckRequest
    clang: Frontend  # for a rule that needs another run of clang
    diagnostics: list[Diagnostic]  # errors, and the warnings that rules enable in their `FLAGS`
    module: IrModule  # empty if the source does not compile

    @cached_property
    def trace(self) -> Trace:
        """What the kernels do when they are interpreted. It is empty unless the slow rules run."""
        return trace_module(self.module) if self.request.run_slow_rules else Trace()

    @cached_property
    def spir32(self) -> FrontendOutput:
        """The source compiled with 32-bit pointers, which no amdgcn target has."""
        return self.compile_for_spir("spir")

    def compile_for_spir(self, triple: str, *flags: str) -> FrontendOutput:
        return self.clang.compile_to_ir(["-ferror-limit=0", *flags], ["-D__AMD__"], triple)

    def is_builtin_file(self, file: str) -> bool:
        return file.startswith(self._builtin_prefixes)

    def is_user_code(self, item: IrFunction | DebugNode | None) -> bool:
        return item is not None and not self.is_builtin_file(item.location[0])

    @cached_property
    def _builtin_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{self.clang.normalize_path(path)}/" for path in self.request.builtin_directories)
