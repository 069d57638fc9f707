"""Turns the launches of one test into a result for each cell, by comparing their outputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from msgspec.structs import replace

from clforge.config.test_table import TestTable
from clforge.emulator.rules import RESULT_MISMATCH
from clforge.model.finding import Finding, has_error
from clforge.model.manifest import Outcome
from clforge.model.test_results import TestResult
from clforge.testing.comparison import describe_mismatch
from clforge.testing.launch import Output
from clforge.testing.planning import TestPlan
from clforge.testing.scheduling import Scheduler
from clforge.text import format_list

_CellOutputs = list[tuple[Outcome, Output]]


def evaluate_test(
    plan: TestPlan,
    scheduler: Scheduler,
    expected: dict[str, Any],
    *,
    strict: bool,
    across_variants: bool = False,
) -> Iterator[TestResult]:
    """Outputs that `expected` lacks are compared between the targets of a variant, or else `across_variants`."""
    table = plan.test.table
    mismatches: defaultdict[str, list[Finding]] = defaultdict(list)
    for cell, finding in _iter_mismatches(plan, scheduler, expected, across_variants):
        mismatches[cell.id].append(finding)
    for cell in plan.cells:
        result = TestResult(
            test=table.name,
            program=cell.program,
            cell=cell.id,
            target=cell.target,
            status="failed",
            binary_sha256=cell.sha256,
        )
        if cell.id in plan.skipped:
            status, findings = plan.skipped[cell.id]
            yield replace(result, status=status, findings=findings)
            continue
        key = plan.launch_keys[cell.id]
        run = scheduler.results[key]
        findings = (*_filter_findings(run.findings, table, strict), *mismatches[cell.id])
        origin = "executed" if plan.launches[key].cell is cell else "shared"
        yield replace(
            result,
            status=("failed" if has_error(findings) else "passed") if run.is_complete else run.status,
            findings=findings,
            seconds=round(run.seconds, 3),
            origin=origin if key in scheduler.executed_keys else "cached",
            output=run.printed_text,
        )


def _filter_findings(findings: Iterable[Finding], table: TestTable, strict: bool) -> Iterator[Finding]:
    for finding in findings:
        if finding.rule not in table.ignore:
            yield replace(finding, severity="error") if strict and finding.severity == "warning" else finding


def _iter_mismatches(
    plan: TestPlan, scheduler: Scheduler, expected: dict[str, Any], across_variants: bool
) -> Iterator[tuple[Outcome, Finding]]:
    groups: defaultdict[tuple[str, str], _CellOutputs] = defaultdict(list)
    for cell in plan.cells:
        if cell.id in plan.launch_keys and (run := scheduler.results[plan.launch_keys[cell.id]]).is_complete:
            for name, output in run.outputs.items():
                groups[name, "" if across_variants else cell.variant].append((cell, output))
    for (name, _), outputs in groups.items():
        if name in expected:
            messages = _compare_with_expected(plan, name, expected[name], outputs)
        else:
            messages = _compare_targets(plan.test.table, name, outputs)
        for cell, message in messages:
            yield cell, RESULT_MISMATCH.create_finding(message, kernel=plan.test.table.kernel)


def _compare_with_expected(
    plan: TestPlan, name: str, expected: Any, outputs: _CellOutputs
) -> Iterator[tuple[Outcome, str]]:
    launch = plan.launches[plan.launch_keys[outputs[0][0].id]]

    @cache
    def find_mismatch(output: Output) -> str | None:
        actual, reader = output.to_elements(), launch.create_reader()
        return describe_mismatch(actual, reader.read_expected(name, expected, actual), plan.test.table)

    correct = [cell for cell, output in outputs if not find_mismatch(output)]
    suffix = f" It is correct on {_format_targets(correct)}." if correct else ""
    for cell, output in outputs:
        if mismatch := find_mismatch(output):
            yield cell, f"'{name}' differs from the expected values in {mismatch}.{suffix}"


def _compare_targets(table: TestTable, name: str, outputs: _CellOutputs) -> Iterator[tuple[Outcome, str]]:
    """If the targets disagree, all fail: the largest group is not known to be the correct one."""

    @cache
    def find_mismatch(output: Output, reference: Output) -> str | None:
        if output is reference:
            return None
        if output.shape != reference.shape or output.dtype != reference.dtype:
            return "its type or size"
        return describe_mismatch(output.to_elements(), reference.to_elements(), table)

    clusters: dict[Output, list[Outcome]] = {}
    for cell, output in outputs:
        reference = next((other for other in clusters if not find_mismatch(output, other)), output)
        clusters.setdefault(reference, []).append(cell)
    first, *others = clusters
    for output in others:
        message = (
            f"'{name}' on {_format_targets(clusters[output])} differs from that on {_format_targets(clusters[first])} "
            f"in {find_mismatch(output, first)}."
        )
        yield from ((cell, message) for cell in (*clusters[first], *clusters[output]))


def _format_targets(cells: list[Outcome]) -> str:
    return format_list(cell.target for cell in cells)
