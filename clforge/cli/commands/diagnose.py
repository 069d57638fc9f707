from pathlib import Path
from typing import Annotated

from typer import Exit, Option
lazy from msgspec.structs import asdict

from clforge.cli.flags import Json, Sources, with_project_flags
from clforge.cli.terminal import format_count, format_path, print_finding, print_json, print_line, print_table
from clforge.config.project import Flags
lazy from clforge.cli.progress import TerminalProgress
lazy from clforge.diagnosis.diagnose import diagnose
lazy from clforge.diagnosis.results import Case, Diagnosis, Profile

_MAX_REMARK_LENGTH = 100
_MAX_TARGET_ROWS = 4


@with_project_flags
def command(
    sources: Sources = None,
    reduce: Annotated[
        bool, Option("--reduce", help="Shrink the source with C-Vise, for a bug report.")
    ] = False,
    budget: Annotated[
        float, Option(metavar="SECONDS", help="For the experiments, and again for --reduce.")
    ] = 300,
    slow: Annotated[float, Option(metavar="SECONDS", help="Examine a compile that takes longer.")] = 3,
    json: Json = False,
    *,
    flags: Flags,
) -> None:
    """Find out why a cell fails, crashes, hangs or is slow."""
    with TerminalProgress() as progress:
        result = diagnose(*sources or (), reduce=reduce, budget=budget, slow=slow, progress=progress, **flags)
    if json:
        _print_json(result)
    else:
        for case in result.cases:
            _print_case(case, Path(result.project))
        _print_summary(result)
    raise Exit(0 if result.passed else 1)


def _print_json(result: Diagnosis) -> None:
    findings = [
        asdict(finding) | {"targets": case.targets, "cells": [case.cell]}
        for case in result.cases
        for finding in case.findings
    ]
    cases = [
        {key: value for key, value in asdict(case).items() if key != "findings"} for case in result.cases
    ]
    print_json({"findings": findings, "cases": cases, "built": result.built})


def _print_case(case: Case, project: Path) -> None:
    also = f" (the same on {', '.join(case.targets[1:])})" if len(case.targets) > 1 else ""
    print_line(f"{case.cell}: {'slow' if case.status == 'ok' else case.status}{also}\n")
    if case.experiments:
        targets = [row for row in case.experiments if row.change.startswith("--targets")]
        results = {"ok": "builds", "timeout": "stopped"}
        rows = (
            (
                row.change,
                results.get(row.status, row.status),
                f"{row.seconds:.1f} s",
                f"{row.peak_bytes >> 20} MiB",
                row.remark[:_MAX_REMARK_LENGTH],
            )
            for row in case.experiments
            if len(targets) <= _MAX_TARGET_ROWS or row not in targets  # the finding lists them
        )
        print_table(("experiment", "result", "time", "memory", ""), rows)
        print_line()
    if case.profile:
        _print_profile(case.profile)
    for finding in case.findings:
        print_finding(finding, project=project)
    if not case.complete:
        print_line(
            f"Not every experiment was run. Try --only {case.cell}, with a larger --budget.", "warning"
        )
    if case.bug_report:
        print_line(f"For a bug report: {format_path(Path(case.bug_report))}")
    print_line()


def _print_profile(profile: Profile) -> None:
    stages = (
        (cost.name, f"{cost.seconds:.2f} s", f"{(cost.peak_bytes or 0) >> 20} MiB") for cost in profile.stages
    )
    print_table(("stage", "time", "memory"), stages)
    for title, costs in (("pass", profile.passes), ("function", profile.functions)):
        if costs:
            print_line()
            print_table((title, "time"), ((cost.name, f"{cost.seconds:.2f} s") for cost in costs))
    print_line()


def _print_summary(result: Diagnosis) -> None:
    built = f"{format_count(len(result.built), 'cell')} built"
    if result.passed:
        print_line(
            f"Nothing fails: {built}; the slowest took {max(result.built.values(), default=0):.1f} s.", "good"
        )
    else:
        print_line(f"{format_count(len(result.cases), 'failure')}; {built}.", "error")
