from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from clforge.cli.flags import Json, Sources, split_comma_lists, with_project_flags
from clforge.cli.terminal import print_finding, print_json, print_line, print_table
from clforge.config.project import Flags
from clforge.model.finding import Finding
from clforge.model.test_results import TestResult
from clforge.text import format_list
lazy from clforge.api import test
lazy from clforge.cli.progress import TerminalProgress
lazy from clforge.config.project import load_project


@with_project_flags
def command(
    sources: Sources = None,
    tests: Annotated[
        list[str] | None,
        Option("--test", metavar="LIST", help="Only the tests whose names match, such as 'ramp*'."),
    ] = None,
    save_expected: Annotated[
        bool, Option("--save-expected", help="Record the outputs as the expected ones, if all targets agree.")
    ] = False,
    json: Json = False,
    *,
    flags: Flags,
) -> None:
    """Build, run each binary on the CPU, and check its results."""
    with TerminalProgress(print_lines=False) as progress:
        run = test(
            *sources or (),
            tests=split_comma_lists(tests),
            save_expected=save_expected,
            progress=progress,
            **flags,
        )
    if json:
        print_json(run)
    else:
        _print_results(run.results, load_project(sources or (), flags).directory)
        if run.failed_cells:
            cell_ids = format_list(run.failed_cells, 4)
            print_line(f"The build failed on {cell_ids}. `clforge build` prints the errors.", "error")
        summary = f"{_format_status_counts(run.results)}, in emulation on the CPU."
        print_line(f"{'Passed' if run.passed else 'Failed'}: {summary}", "good" if run.passed else "error")
    raise Exit(0 if run.passed else 1)


def _print_results(results: tuple[TestResult, ...], project_directory: Path) -> None:
    results_by_test: defaultdict[tuple[str, str], list[TestResult]] = defaultdict(list)
    for result in results:
        results_by_test[result.program, result.test].append(result)
    rows = (
        (*key, _format_status_counts(group), _format_time(group)) for key, group in results_by_test.items()
    )
    print_table(("program", "test", "cells", "time"), rows)
    print_line()
    for (_, name), group in results_by_test.items():
        targets_by_finding: defaultdict[Finding, dict[str, None]] = defaultdict(dict)
        for result in group:
            for finding in result.findings:
                targets_by_finding[finding][result.target] = None
        for finding, targets in targets_by_finding.items():
            print_finding(finding, f"{format_list(targets, 40)} (test {name})", project_directory)
        for output, result in {result.output: result for result in reversed(group) if result.output}.items():
            print_line(f"printf output of test {name} on {result.target}:\n{output.rstrip()}")


def _format_status_counts(results: Iterable[TestResult]) -> str:
    return ", ".join(
        f"{count} {status}" for status, count in Counter(result.status for result in results).items()
    )


def _format_time(results: list[TestResult]) -> str | None:
    seconds = [result.seconds for result in results if result.origin == "executed"]
    return f"{sum(seconds):.2f} s" if seconds else results[0].origin
