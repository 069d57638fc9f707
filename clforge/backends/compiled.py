"""The result of one compile, by any backend."""

import signal

from msgspec import Struct

from clforge.llvm.diagnostics import find_crash_reason, get_last_line, is_out_of_memory, parse_log
from clforge.llvm.rules import COMPILE_ERROR, COMPILER_CRASH, COMPILER_MEMORY, SLOW_COMPILE
from clforge.model.finding import Finding, has_error
from clforge.model.manifest import Status
from clforge.process import Limits, Run


class Anchor(Struct, frozen=True):
    """A line of preprocessed source, identified as number `index` of the `count` lines with this text."""

    text: str
    index: int
    count: int


class CompileResult(Struct, frozen=True):
    """`ok` means only that the compiler reported success. `data` has not been audited."""

    status: Status
    data: bytes = b""
    findings: tuple[Finding, ...] = ()
    log: str = ""
    seconds: float = 0.0
    peak_bytes: int = 0
    extras: dict[str, bytes] = {}  # the files of --keep, by name
    has_image_kernel: bool = False  # set by a front end that can tell before the binary exists
    is_shared: bool = False  # derived from the binary of an equivalent target
    source_digest: str = ""  # of the preprocessed source that the line numbers of `findings` refer to
    anchors: tuple[tuple[Anchor, ...], ...] = ()  # for each finding


def interpret_run(
    run: Run, limits: Limits, log: str | None = None, *, has_failed: bool = False
) -> CompileResult:
    """The status and findings of a run. `has_failed` overrides an exit status of 0."""
    log = run.stderr if log is None else log
    findings = parse_log(log)
    status: Status
    if run.succeeded and not has_failed:
        status = "ok"
    elif run.ending == "timeout":
        status = "timeout"
        findings.append(
            SLOW_COMPILE.create_finding(f"The compiler exceeded the timeout ({limits.seconds:g} s).")
        )
    elif run.ending == "out-of-memory" or is_out_of_memory(log):
        status = "out-of-memory"
        is_over_limit = run.peak_bytes > limits.memory_bytes
        cause = (
            f"exceeded max_memory ({limits.memory_bytes >> 20} MiB)" if is_over_limit else "ran out of memory"
        )
        findings = [COMPILER_MEMORY.create_finding(f"The compiler {cause}.")]
    elif run.ending == "flooded":
        status = "crashed"
        findings = [COMPILER_CRASH.create_finding("The compiler exceeded the output size limit.")]
    elif (reason := find_crash_reason(log)) or run.ending == "crashed" or run.exit_code > 128:
        status = "crashed"
        findings = [finding for finding in findings if finding.line]
        findings.append(
            COMPILER_CRASH.create_finding(
                f"The compiler crashed: {reason or _describe_exit_code(run.exit_code)}."
            )
        )
    else:
        status = "failed"
        if not has_error(findings):
            ending = f"ended with status {run.exit_code}" if run.exit_code else "failed"
            findings.append(COMPILE_ERROR.create_finding(f"The compiler {ending}: {get_last_line(log)}"))
    return CompileResult(status, b"", tuple(findings), log, run.seconds, run.peak_bytes)


def is_deterministic_failure(result: CompileResult) -> bool:
    """Whether the source alone causes every error. One from a full disk has no location and no specific rule."""
    return result.status == "failed" and all(
        finding.rule != COMPILE_ERROR.id
        or finding.message.startswith("in function ")
        or (finding.line and "cannot open" not in finding.message)
        for finding in result.findings
        if finding.severity == "error"
    )


def _describe_exit_code(exit_code: int) -> str:
    return signal.strsignal(-exit_code) or "a signal" if exit_code < 0 else f"status {exit_code}"
