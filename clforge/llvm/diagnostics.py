"""Parses the text that clang and lld print."""

import posixpath
import re

from msgspec import Struct

from clforge.llvm.rules import COMPILE_ERROR, COMPILE_WARNING
from clforge.model.common_rules import LDS_LIMIT, STACK_LIMIT, UNDEFINED_SYMBOL
from clforge.model.finding import Finding, Severity, Step

_MAX_WARNINGS = 200
_DIAGNOSTIC = re.compile(
    r"^(?:(?P<file>(?! *\d* \|).+?):(?P<line>\d+):(?P<column>\d+): |[\w.+-]+: )?"
    r"(?:fatal )?(?P<severity>error|warning|note): (?P<message>.*)",
    re.MULTILINE,
)
_SEVERITIES: dict[str, Severity] = {"error": "error", "warning": "warning", "note": "note"}
_NOISE = re.compile(
    r"(ld\.lld|linker) command failed|too many errors emitted|<unknown>:0:0: in function __clang_ocl_kern_imp_"
    r"|in function __clang_ocl_kern_imp_.*local memory global used by non-kernel function"
)
_RESOURCE_LIMIT = re.compile(
    r"(local memory|stack frame size) \(\d+\) exceeds limit \(\d+\) in (?:function )?'(.+?)'"
)
_FIXES = {
    r"^'.*\\.*' file not found": "Write the path with /, which every system accepts.",
    r"^'.*' file not found": "Add its directory with -I or `include`. On Linux, the letter case must match too.",
    "byte order mark detected": "Save the file as UTF-8.",
    "^invalid .* in '-mcode-object-version=": "This toolchain lacks that code object version. Choose another.",
}


class Diagnostic(Struct, frozen=True):
    severity: Severity
    message: str
    file: str | None = None  # normalized; None for the command line, inline assembly and the linker
    line: int = 0
    column: int = 0
    notes: list[Diagnostic] = []


def parse_diagnostics(log: str) -> list[Diagnostic]:
    """The errors and warnings of a log, each with the notes that follow it."""
    diagnostics: list[Diagnostic] = []
    for match in _DIAGNOSTIC.finditer(log):
        file = match["file"]
        location: tuple[str | None, int, int] = None, 0, 0
        if file and not file.startswith(("<", "error: ", "warning: ")):
            location = posixpath.normpath(file.replace("\\", "/")), int(match["line"]), int(match["column"])
        diagnostic = Diagnostic(_SEVERITIES[match["severity"]], match["message"].rstrip(), *location)
        if diagnostic.severity != "note":
            diagnostics.append(diagnostic)
        elif diagnostics:
            diagnostics[-1].notes.append(diagnostic)
    return diagnostics


def parse_log(log: str) -> list[Finding]:
    findings: list[Finding] = []
    for diagnostic in parse_diagnostics(log):
        is_kept = diagnostic.severity == "error" or len(findings) < _MAX_WARNINGS
        if is_kept and not _NOISE.search(diagnostic.message):
            findings.append(_create_finding(diagnostic, has_inline_assembly="<inline asm>" in log))
    return list(dict.fromkeys(findings))


def is_out_of_memory(log: str) -> bool:
    pattern = r"^(LLVM ERROR: out of memory|terminate called .*bad_alloc|\S+: error: unable to execute command: Killed)"
    return bool(re.search(pattern, log, re.MULTILINE))


def find_crash_reason(log: str) -> str | None:
    """None if the log reports no crash."""
    if not re.search(r"(?m)^(PLEASE submit a bug report|Stack dump:|\S+: error: .* due to signal)", log):
        return None
    patterns = (
        r"^(?:LLVM ERROR|fatal error: error in backend): (.{1,200})",
        r"(?s).*^\d+\.\s+(Running pass [^\n]{1,200})",
        r"unable to execute command: (.*)",
    )
    matches = (re.search(pattern, log, re.MULTILINE) for pattern in patterns)
    return next((match[1].rstrip(".") for match in matches if match), "it gave no reason")


def get_last_line(log: str) -> str:
    """Skips LLVM's "Did you mean", which follows the line that names an unknown option."""
    lines = [line for line in log.strip().split("\n") if ": Did you mean '" not in line]
    return "".join(lines[-1:])[:300] or "no message"


def _create_finding(diagnostic: Diagnostic, *, has_inline_assembly: bool) -> Finding:
    message = diagnostic.message.removeprefix("<unknown>:0:0: ")
    file, line = diagnostic.file, diagnostic.line or None
    trace = [Step(note.file, note.line, note.message) for note in diagnostic.notes if note.file and note.line]
    if not file:  # for inline assembly, only a note has the source location
        if trace and has_inline_assembly:
            file, line = trace[0].file, trace[0].line
        trace = trace[1:] if file else []
    if diagnostic.severity == "warning":
        return Finding(COMPILE_WARNING.id, "warning", message, file, line, trace=tuple(trace))
    if resource := _RESOURCE_LIMIT.search(message):
        rule = LDS_LIMIT if resource[1] == "local memory" else STACK_LIMIT
        return rule.create_finding(message, file, line, severity="error", kernel=resource[2])
    if re.match(r"undefined (\w+ )?symbol: ", message):
        return UNDEFINED_SYMBOL.create_finding(message)
    # Most compiler messages already say what to change, so only a few get a fix.
    fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, message)), None)
    return Finding(COMPILE_ERROR.id, "error", message, file, line, fix=fix, trace=tuple(trace))
