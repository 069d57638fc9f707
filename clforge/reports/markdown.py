"""Summaries for a pull request or a CI job, short enough for a GitHub comment."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from clforge.builds.build_set import BuildSet
from clforge.formats.occupancy import count_arch_vgprs
from clforge.model.manifest import Outcome
from clforge.model.test_results import TestResult
from clforge.reports.changes import Diff
from clforge.reports.grouping import describe_cells, group_similar_findings
from clforge.reports.sources import Sources
from clforge.reports.test_summary import add_test_findings, summarize_tests
from clforge.text import format_list

_MAX_TABLE_LENGTH = 12_000  # five tables stay under a comment's 65,536
_MAX_TEXT_LENGTH = 500
# An underscore inside a word is plain text, and most names have one.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d]|\d+:)|(?<=www)\.")


def render_markdown(build_set: BuildSet, diff: Diff | None, baseline_name: str = "") -> str:
    test_summary = f" {summarize_tests(build_set.test_results)}." if build_set.test_results else ""
    diff_summary = f" Baseline {_escape_text(baseline_name)}: {diff.summary}." if diff else ""
    lines = [f"## {build_set.headline}", "", f"{build_set.status_summary}.{test_summary}{diff_summary}", ""]
    lines += [
        line for problem in build_set.problems for line in (f"**Problem:** {_escape_text(problem)}", "")
    ]
    findings = [
        (
            group.finding.severity,
            f"{group.finding.message} [{group.finding.rule}]",
            ":".join(str(part) for part in (group.finding.file, group.finding.line) if part),
            describe_cells(group.cells),
            group.finding.fix or "",
        )
        for group in group_similar_findings(add_test_findings(build_set), Sources(build_set))
    ]
    lines += _render_table("Findings", ("Severity", "Finding", "Source", "Where", "Fix"), findings)
    programs: dict[str, list[Outcome]] = {}
    for cell in sorted(build_set.cells, key=lambda cell: cell.passed):
        programs.setdefault(cell.program, []).append(cell)
    header = (
        "Program",
        "Cells",
        "Not passed on",
        "Most VGPRs",
        "Most VGPR spills",
        "Most SGPR spills",
        "Lowest occupancy",
    )
    lines += _render_table(
        "Programs", header, [_summarize_program(name, cells, build_set) for name, cells in programs.items()]
    )
    tests: dict[tuple[str, str], list[TestResult]] = {}
    for result in sorted(build_set.test_results, key=lambda result: result.status == "passed"):
        tests.setdefault((result.program, result.test), []).append(result)
    rows = [
        (
            *key,
            _count_statuses(results),
            format_list(result.target for result in results if result.status != "passed"),
        )
        for key, results in tests.items()
    ]
    lines += _render_table("Tests, run in an emulator", ("Program", "Test", "Results", "Not passed on"), rows)
    return "\n".join(lines) + (f"\n{render_changes(diff)}" if diff else "")


def render_changes(diff: Diff) -> str:
    lines = [f"## {diff.summary}", ""]
    for title, regression in (("Regressions", True), ("Other changes", False)):
        rows = [
            (
                change.subject,
                change.description.replace(" -> ", " → ") + (f": {change.reason}" if change.reason else ""),
                change.format_targets(),
            )
            for change in diff.changes
            if change.regression == regression
        ]
        lines += _render_table(title, ("Where", "Change", "Targets"), rows)
    return "\n".join(lines)


def _summarize_program(name: str, cells: list[Outcome], build_set: BuildSet) -> tuple[object, ...]:
    kernels = [(kernel, build_set.get_target(cell)) for cell in cells for kernel in cell.kernels]
    occupancies = [
        (kernel.occupancy / gpu.max_waves, f"{kernel.occupancy} of {gpu.max_waves} on {gpu.name}")
        for kernel, gpu in kernels
        if kernel.occupancy
    ]
    return (
        name,
        _count_statuses(cells),
        format_list(cell.target for cell in cells if not cell.passed),
        _get_max(count_arch_vgprs(kernel, gpu) for kernel, gpu in kernels),
        _get_max(kernel.vgpr_spills for kernel, _ in kernels),
        _get_max(kernel.sgpr_spills for kernel, _ in kernels),
        min(occupancies)[1] if occupancies else "",
    )


def _get_max(values: Iterable[int | None]) -> int | str:
    return max((value for value in values if value is not None), default="")


def _count_statuses(results: Iterable[Outcome | TestResult]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _render_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if not rows:
        return
    yield from (f"### {title}", "", f"| {' | '.join(header)} |", "|" + "---|" * len(header))
    remaining_length = _MAX_TABLE_LENGTH
    for index, row in enumerate(rows):
        line = f"| {' | '.join(_escape_text(str(value)) for value in row)} |"
        if (remaining_length := remaining_length - len(line)) < 0:
            yield from ("", f"{len(rows) - index:,} more are in the HTML report.")
            break
        yield line
    yield ""


def _escape_text(text: str) -> str:
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)
    return _MARKUP.sub(r"\\\g<0>", text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…")
