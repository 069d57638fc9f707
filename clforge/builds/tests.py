"""Compares the stored results of `clforge test` with the project's tests and the builds' binaries."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from clforge.builds.issues import Issue
from clforge.builds.loading import find_build_config
from clforge.catalog import Catalog
from clforge.config.kernel_tests import list_tests
from clforge.config.reader import read_config
from clforge.model.manifest import Build, Outcome
from clforge.model.test_results import TestResult, load_test_results
from clforge.text import format_list

_CellIds = defaultdict[tuple[str, str], defaultdict[str, list[str]]]  # by program and test, then by status
_Comparisons = defaultdict[tuple[str, str, str], set[Path]]  # build directories by program, test and variant


def verify_tests(
    builds: Sequence[Build], cells: Sequence[Outcome], build_by_cell_id: Mapping[str, Build], catalog: Catalog
) -> tuple[list[TestResult], list[Issue]]:
    """The results that are current, and an issue for each test that did not pass on every cell that it applies to."""
    current: list[TestResult] = []
    issues: list[Issue] = []
    comparisons: _Comparisons = defaultdict(set)
    for build in builds:
        built_cells = [cell for cell in cells if cell.status == "ok" and build_by_cell_id[cell.id] is build]
        config, results = find_build_config(build), load_test_results(build.folder)
        cell_ids: _CellIds = defaultdict(lambda: defaultdict(list))
        if not config:
            # The tests are unknown, but a stored failure of the same binary still holds.
            binaries = {(cell.id, cell.sha256) for cell in built_cells}
            for result in results:
                if result.status != "passed" and (result.cell, result.binary_sha256) in binaries:
                    current.append(result)
                    cell_ids[result.program, result.test][result.status].append(result.cell)
        stored = {(result.test, result.cell): result for result in results}
        for test in list_tests(read_config(config), build.project, catalog) if config else ():
            name, digest, compares_targets = test.table.name, test.compute_digest(), test.compares_targets
            for cell in filter(test.is_applicable, built_cells):
                found = stored.get((name, cell.id))
                status = "stale" if found else "missing"
                if found and (found.binary_sha256, found.test_digest) == (cell.sha256, digest):
                    current.append(found)
                    status = found.status
                cell_ids[test.program, name][status].append(cell.id)
                if compares_targets:
                    comparisons[test.program, name, cell.variant].add(build.folder)
        issues += _iter_status_issues(cell_ids)
    return current, [*issues, *_iter_comparison_issues(comparisons)]


def _iter_status_issues(cell_ids: _CellIds) -> Iterator[Issue]:
    templates = {
        "missing": "has not run on {}. Run `clforge test`.",
        "stale": "is out of date on {}. Run `clforge test`.",
        "failed": "fails on {}.",
        "timeout": "exceeds max_steps on {}.",
        "unsupported": "cannot be emulated on {}. Set its `targets` to leave them out.",
    }
    for (program, name), cell_ids_by_status in cell_ids.items():
        for status, template in templates.items():
            if ids := cell_ids_by_status.get(status):
                yield Issue("test", f"Test '{name}' of {program} {template.format(format_list(ids, 4))}")


def _iter_comparison_issues(comparisons: _Comparisons) -> Iterator[Issue]:
    """`clforge test` compares the targets of one build only."""
    tests = {
        (program, name) for (program, name, _), directories in comparisons.items() if len(directories) > 1
    }
    for program, name in sorted(tests):
        yield Issue(
            "test",
            f"Test '{name}' of {program} compares targets, and those of separate builds were not compared. "
            "Give it expected values, as `clforge test --save-expected` does, and test each build again.",
        )
