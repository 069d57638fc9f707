"""Runs clang's front end for a check request."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from clforge.checks.request import CheckRequest
from clforge.checks.results import Location
from clforge.llvm.diagnostics import Diagnostic, parse_diagnostics
from clforge.process import Runner
from clforge.source.options import get_arguments, parse_options

_SILENCING_FLAGS = ("-w", "-Wfatal-errors")  # they would hide the diagnostics that rules read
_DIAGNOSTIC_FLAGS = (
    *("-Wno-everything", "-Wno-error", "-fno-caret-diagnostics", "-fno-color-diagnostics"),
    *("-fmessage-length=0", "-fmacro-backtrace-limit=0", "-fno-crash-diagnostics"),
)
_DISABLE_PASSES = ("-Xclang", "-disable-llvm-passes")
# The front end's IR, with source names and without lifetime markers.
_IR_FLAGS = (
    *("-S", "-emit-llvm", *_DISABLE_PASSES, "-Xclang", "-disable-lifetime-markers"),
    "-fno-discard-value-names",
    *("-g", "-gdwarf-5", "-gno-column-info", "-fdebug-compilation-dir=."),
)


class FrontendOutput(Struct, frozen=True):
    succeeded: bool
    text: str
    diagnostics: list[Diagnostic]

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]


class IncompleteError(Exception):
    """A check could not finish. The message gives the reason."""


class Frontend:
    def __init__(self, request: CheckRequest, runner: Runner, directory: Path) -> None:
        self._runner = runner
        self._project = request.project
        self._output_path = directory / "output"
        self.options = parse_options(request.recipe.options)
        excluded = (*_SILENCING_FLAGS, *get_arguments(self.options.select("optimization")))
        self._command = [argument for argument in request.command if argument not in excluded]
        # Without optimization, clang emits no body for an `inline` function.
        level = self.options.optimization_option or "-O3"
        self._command += (
            [level] if self.options.is_optimized else ["-O1", "-U__OPTIMIZE__", "-fno-strict-aliasing"]
        )

    def compile_to_ir(self, flags: Sequence[str], prefix: Sequence[str], triple: str = "") -> FrontendOutput:
        """Compile for the request's GPU, or for `triple`. `prefix` precedes the request's arguments."""
        clang, *arguments = self._command
        if triple:  # machine options are specific to amdgcn
            arguments = [name for name in arguments if name == "-mllvm" or not name.startswith("-m")]
            arguments += ["-target", triple]
        return self._run([clang, *prefix, *arguments, *_DIAGNOSTIC_FLAGS, *_IR_FLAGS, *flags, "-o", "-"])

    def compile_and_link(self, libraries: str, *, optimized: bool) -> FrontendOutput:
        """Compile to IR that includes the device library functions that it calls."""
        arguments = [argument for argument in self._command if argument != "-nogpulib"]
        arguments += [f"--rocm-device-lib-path={libraries}", *(() if optimized else _DISABLE_PASSES)]
        return self._run([*arguments, *_DIAGNOSTIC_FLAGS, "-S", "-emit-llvm", "-o", "-"])

    def parse(self, *flags: str) -> FrontendOutput:
        return self._run([*self._command, *_DIAGNOSTIC_FLAGS, "-fsyntax-only", *flags])

    def normalize_path(self, path: str) -> str:
        """The path as findings show it: relative to the project if it is inside."""
        return os.path.normpath(path).removeprefix(f"{self._project}{os.sep}").replace(os.sep, "/")

    def locate(self, diagnostic: Diagnostic) -> Location:
        return self.normalize_path(diagnostic.file or ""), diagnostic.line

    def _run(self, command: list[str]) -> FrontendOutput:
        run = self._runner.run(command, self._project, stdout=self._output_path)
        if run.ending == "timeout":
            raise IncompleteError(f"clang exceeded the timeout ({self._runner.limits.seconds:g} s)")
        if run.ending != "exited":
            raise IncompleteError(f"clang was terminated ({run.ending})")
        if run.exit_code not in (0, 1):
            raise IncompleteError(f"clang crashed with exit code {run.exit_code}")
        diagnostics = [diagnostic for diagnostic in parse_diagnostics(run.stderr) if diagnostic.file]
        return FrontendOutput(run.succeeded, self._output_path.read_text("utf-8", "replace"), diagnostics)
