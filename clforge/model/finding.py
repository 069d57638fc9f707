"""Rules, and the findings that they raise."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Step(Struct, frozen=True):
    """A source location that leads to a finding: a call, a declaration or a macro."""

    file: str
    line: int
    message: str


class Finding(Struct, frozen=True):
    """An error, warning or note. Paths inside the project are relative to its directory."""

    rule: str
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    kernel: str | None = None
    fix: str | None = None
    trace: tuple[Step, ...] = ()
    origin: Literal["coverage"] | None = None  # `coverage`: about a runtime that another build may cover


class Rule(Struct, frozen=True):
    """A kind of finding. It is defined once, in the `rules` module of the layer that raises it."""

    id: str
    severity: Severity
    summary: str
    why: str
    fix: str
    languages: tuple[str, ...] = ("opencl", "hip")

    def supports(self, language: str) -> bool:
        return language in self.languages

    def create_finding(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        *,
        severity: Severity | None = None,
        kernel: str | None = None,
        fix: str | None = None,
        trace: tuple[Step, ...] = (),
    ) -> Finding:
        return Finding(
            self.id, severity or self.severity, message, file, line, kernel, fix or self.fix, trace
        )


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
