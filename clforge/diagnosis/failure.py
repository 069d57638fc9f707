"""When two compiles fail the same way. C-Vise loads this module for each candidate, so it imports little."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from clforge.backends.compiled import CompileResult, interpret_run
from clforge.llvm.diagnostics import parse_log
from clforge.model.manifest import Outcome, Status
from clforge.process import Limits, Runner

LIMIT_STATUSES = ("timeout", "out-of-memory")
_VARIABLE_PARTS = r" on (module|function|loop) .*|\b(t\d+|0x\w+):.*|\d+"


class Failure(Struct, frozen=True):
    """The failure that a reduced source must reproduce."""

    command: tuple[str, ...]
    limits: Limits
    status: Status
    signature: str

    def run_compiler(
        self, directory: Path, runner: Runner, *, backtrace: bool = True
    ) -> CompileResult | None:
        """The failed compile of the source in `directory`, or None for any other result."""
        environment = {"TMPDIR": str(directory)} | ({} if backtrace else {"LLVM_DISABLE_SYMBOLIZATION": "1"})
        compiled = interpret_run(
            runner.run(self.command, directory, limits=self.limits, env=environment), self.limits
        )
        hit_other_limit = self.status in LIMIT_STATUSES and compiled.status != self.status
        return compiled if get_failure_signature(compiled) == self.signature and not hit_other_limit else None


def get_failure_signature(result: Outcome | CompileResult) -> str:
    """Equal for compiles that fail the same way. It omits names and numbers, which reduction changes."""
    if result.status in LIMIT_STATUSES:
        return "limit-exceeded"
    # This one comes with a crash report only if the compiler runs inside clang's driver, as it does with -c.
    if backend_error := re.search("error in backend: .*", result.log):
        return re.sub(_VARIABLE_PARTS, "", backend_error[0])
    # The source checks reword a build's errors, so the compiler's messages come first.
    findings = (*(parse_log(result.log) if result.status == "failed" else ()), *result.findings)
    first = next((finding.message for finding in findings if finding.severity == "error"), "")
    return f"{result.status}: {re.sub(_VARIABLE_PARTS, '', first)}"


def is_still_failing(description: str) -> bool:
    """The test that C-Vise runs, in the directory of each candidate."""
    failure = msgspec.msgpack.decode(Path(description).read_bytes(), type=Failure)
    return failure.run_compiler(Path.cwd(), Runner(), backtrace=False) is not None
