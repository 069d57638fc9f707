"""Summarizes the results of `clforge test` for the reports."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from clforge.builds.build_set import BuildSet
from clforge.model.finding import Finding
from clforge.model.manifest import Outcome
from clforge.model.test_results import TestResult
from clforge.text import format_count


def summarize_tests(results: Sequence[TestResult]) -> str:
    """As in `5 of 6 test runs passed, 1 timeout`."""
    counts = Counter(result.status for result in results)
    passed = f"{counts.pop('passed', 0):,} of {format_count(len(results), 'test run')} passed"
    return ", ".join(
        (passed, *(f"{count:,} {status}" for status, count in counts.items() if status != "failed"))
    )


def add_test_findings(build_set: BuildSet) -> list[Outcome]:
    """Return the cells with the findings of their tests, each of which names its test."""
    findings: defaultdict[str, tuple[Finding, ...]] = defaultdict(tuple)
    for result in build_set.test_results:
        findings[result.cell] += tuple(
            replace(finding, message=f"Test {result.test}: {finding.message}") for finding in result.findings
        )
    return [replace(cell, findings=cell.findings + findings[cell.id]) for cell in build_set.cells]
