"""The result of a launch, and the violations from which its findings are made."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from clforge.isa.instruction import Instruction, SourceLocation
from clforge.model.finding import SEVERITIES, Finding, Rule, Severity, Step

type Status = Literal["passed", "failed", "timeout", "unsupported"]
type Locator = Callable[[Collection[int]], Mapping[int, tuple[SourceLocation, ...]]]

DEFAULT_MAX_STEPS = 10_000_000
DEFAULT_MAX_MEMORY = 4 << 30
_MAX_FINDINGS_PER_RULE = 5


class KernelRun(Struct, frozen=True):
    """`passed` means that the launch completed in emulation with no error. It may have warnings."""

    status: Status
    findings: tuple[Finding, ...] = ()
    output: str = ""  # what the kernel printed
    is_complete: bool = False  # every work-item ran to its end
    step_count: int = 0  # instructions, summed over the wavefronts
    local_size: tuple[int, ...] = ()


class Violation(NamedTuple):
    """A finding at an instruction's address, and optionally at a related one."""

    rule: Rule
    severity: Severity
    message: str
    address: int | None
    related_address: int | None = None
    related_message: str = ""
    fix: str | None = None


class AbortError(Exception):
    """Ends a launch, as a memory fault does on a GPU."""

    def __init__(self, violation: Violation) -> None:
        self.violation = violation


def create_findings(
    violations: Collection[Violation], kernel: str, instructions: Mapping[int, Instruction], locate: Locator
) -> tuple[Finding, ...]:
    """Keeps the most severe finding of each rule and source line, since unrolling repeats instructions."""
    addresses = {x for item in violations for x in (item.address, item.related_address) if x is not None}
    stacks = locate(addresses) if addresses else {}
    findings: dict[Rule, dict[object, Finding]] = {}
    for violation in sorted(violations, key=lambda item: SEVERITIES.index(item.severity)):
        stack, related_stack = (
            stacks.get(address, ()) if address is not None else ()
            for address in (violation.address, violation.related_address)
        )
        message = violation.message
        for label, address in (
            ("Instruction", violation.address),
            ("Other instruction", violation.related_address),
        ):
            if address is not None and address in instructions:
                message += f" {label}: `{instructions[address].text}` at {address:#x}."
        trace = [*_iter_call_steps(stack)]
        trace += [Step(frame.file, frame.line, violation.related_message) for frame in related_stack[:1]]
        file, line = (stack[0].file, stack[0].line) if stack else (None, None)
        finding = violation.rule.create_finding(
            message,
            file,
            line,
            severity=violation.severity,
            kernel=kernel,
            fix=violation.fix,
            trace=tuple(trace),
        )
        lines = frozenset((frames[0].file, frames[0].line) for frames in (stack, related_stack) if frames)
        findings.setdefault(violation.rule, {}).setdefault(lines or message, finding)
    kept = (item for group in findings.values() for item in list(group.values())[:_MAX_FINDINGS_PER_RULE])
    return tuple(sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity)))


def _iter_call_steps(stack: tuple[SourceLocation, ...]) -> Iterable[Step]:
    for callee, caller in itertools.pairwise(stack):
        yield Step(caller.file, caller.line, f"'{callee.function}' is called here")
