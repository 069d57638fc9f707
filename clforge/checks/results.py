"""The analysis of a source, and how it applies to one cell. A fully cached build imports only this module."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from clforge.model.cell import Cell
from clforge.model.finding import SEVERITIES, Finding, Step
from clforge.model.target import RUNTIMES, Runtime

type Location = tuple[str, int]

# These errors concern a valid binary, so a project may suppress them.
_ADVISORY_RULES = ("workgroup-limit", "spills", "lds-limit", "budget")
_MAX_GROUPED_LINES = 4


class ScopedFinding(Struct, frozen=True):
    """A finding for the cells with this wave size and host width; None matches any."""

    finding: Finding
    wave: int | None = None
    bits: int | None = None
    containers: tuple[
        str, ...
    ] = ()  # it applies only if a driver of one of these formats compiles the source
    cause: str = ""  # findings of one rule with the same cause are reported as one


class Refinement(Struct, frozen=True):
    """Source details for a finding that the compiler or the audit may report."""

    rule: str
    replacement: Finding | None  # keeps the original's severity and other fields; None drops a warning
    pattern: str = ""  # for the compiler's message
    location: Location | None = None
    kernel: str | None = None

    @property
    def key(self) -> str:
        return f"{self.rule} {self.kernel or (self.location[1] if self.location else '')}"

    def matches(self, finding: Finding) -> bool:
        return (
            self.kernel in (None, finding.kernel)
            and self.location in (None, (finding.file, finding.line))
            and re.search(self.pattern, finding.message) is not None
        )


type RuleResult = Finding | ScopedFinding | Refinement


class Analysis(Struct, frozen=True):
    """Valid for every target with the same preprocessed source."""

    complete: bool = True  # false if a check exceeded a limit
    kernel_locations: dict[str, Location] = {}
    findings: tuple[ScopedFinding, ...] = ()
    refinements: dict[str, list[Refinement]] = {}  # by `Refinement.key`
    suppressions: dict[str, dict[int, tuple[str, ...]]] = {}  # rule ids by file and line
    unchecked: Finding | None = None  # for a cell that builds although the analysis could not compile it

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(self.kernel_locations)


def merge_findings(
    analysis: Analysis,
    cell: Cell,
    findings: Sequence[Finding],
    compiled: bool,
    named_runtimes: Sequence[Runtime] = (),
) -> list[Finding]:
    """Refine `findings`, add those of the analysis, remove the suppressed ones, and group them by cause."""
    advisory_rules = _ADVISORY_RULES if compiled else ()
    fatal = {item for item in findings if item.severity == "error" and item.rule not in advisory_rules}
    merged: list[Finding] = []
    for finding in findings:
        refined = _refine_finding(analysis, finding)
        if refined and (finding in fatal or not _is_suppressed(analysis, cell, refined)):
            merged.append(refined)
    reported = {(finding.rule, finding.file, finding.line) for finding in merged}
    applicable = [_apply_scope(scoped, cell, named_runtimes) for scoped in analysis.findings]
    for finding in filter(None, [*applicable, None if fatal else analysis.unchecked]):
        is_new = (finding.rule, finding.file, finding.line) not in reported
        if is_new and not _is_suppressed(analysis, cell, finding):
            merged.append(finding)
    return _group_by_cause(analysis, dict.fromkeys(merged))


def make_symbol_pattern(name: str, symbol: str) -> str:
    """Matches a message that names the symbol; the linker demangles it, and the audit does not."""
    return rf"(?<!\w)(?:{re.escape(name)}|{re.escape(symbol)})(?!\w)"


def _apply_scope(scoped: ScopedFinding, cell: Cell, named_runtimes: Sequence[Runtime]) -> Finding | None:
    if scoped.wave not in (None, cell.recipe.wave or cell.gpu.wave_sizes[0]) or scoped.bits not in (
        None,
        cell.bits,
    ):
        return None
    if not scoped.containers:
        return scoped.finding
    runtimes = [
        runtime
        for runtime, limits in cell.gpu.runtimes.items()
        if runtime in (named_runtimes or RUNTIMES) and cell.bits in limits.host_bits
        if "hsa" not in limits.containers and set(limits.containers) <= set(scoped.containers)
    ]
    # Another backend's binary is for such a driver, which then does not need the source.
    if not runtimes or not cell.source_fallback or cell.toolchain.backend != "clang":
        return None
    return scoped.finding if named_runtimes else replace(scoped.finding, severity="warning")


def _group_by_cause(analysis: Analysis, findings: Iterable[Finding]) -> list[Finding]:
    """The most severe finding of each cause, with the locations of the others in its trace."""
    causes = {_get_identity(scoped.finding): scoped.cause for scoped in analysis.findings if scoped.cause}
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        cause = causes.get(_get_identity(finding))
        groups.setdefault((finding.rule, cause) if cause else finding, []).append(finding)
    grouped = []
    for group in groups.values():
        first, *others = sorted(group, key=lambda finding: SEVERITIES.index(finding.severity))
        locations = dict.fromkeys((finding.file or "", finding.line or 0) for finding in (first, *others))
        if steps := [Step(*location, "also here") for location in list(locations)[1:]]:
            message = f"{first.message} {len(steps)} more {'lines have' if steps[1:] else 'line has'} the same cause."
            first = replace(first, message=message, trace=(*first.trace, *steps[:_MAX_GROUPED_LINES]))
        grouped.append(first)
    return grouped


def _get_identity(finding: Finding) -> object:
    return finding.rule, finding.file, finding.line, finding.message


def _refine_finding(analysis: Analysis, finding: Finding) -> Finding | None:
    for suffix in (finding.kernel or "", finding.line or "", ""):
        for refinement in analysis.refinements.get(f"{finding.rule} {suffix}", ()):
            if refinement.matches(finding):
                if refinement.replacement is None:
                    return finding if finding.severity == "error" else None
                fields = {name: value for name, value in asdict(refinement.replacement).items() if value}
                return replace(finding, **fields | {"severity": finding.severity})
    if not finding.line and finding.kernel in analysis.kernel_locations:
        file, line = analysis.kernel_locations[finding.kernel]
        return replace(finding, file=file, line=line)
    return finding


def _is_suppressed(analysis: Analysis, cell: Cell, finding: Finding) -> bool:
    rules_by_line = analysis.suppressions.get(finding.file or "", {})
    return finding.rule in cell.ignore or finding.rule in rules_by_line.get(finding.line or 0, ())
