"""`build`, `check` and `test` as Python functions."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Unpack

from msgspec.structs import replace

from clforge.backends.context import BuildContext
from clforge.backends.registry import DEFAULT_BACKEND, get_artifact_name
from clforge.cache.inputs import InputTracker
from clforge.config.arguments import to_list
from clforge.config.command_line import format_arguments
from clforge.config.project import Flags, PathLike, load_project
from clforge.engine.evaluate import evaluate_matrix
from clforge.engine.history import History
from clforge.engine.manifest import add_current_cells, create_manifest
from clforge.engine.output import REPORT_NAME, OutputDirectory
from clforge.engine.pipeline import CellResult, create_planned_outcome, run_cells
from clforge.engine.plan import plan_cells, select_shard
from clforge.engine.progress import Progress
from clforge.files import write_atomically
from clforge.model.cell import Cell
from clforge.model.manifest import Build
lazy from clforge.backends.clang.cluster import Cluster
lazy from clforge.model.test_results import TestResults
lazy from clforge.reports.light import render_light_report
lazy from clforge.testing.runner import run_tests, select_tests


def build(
    *sources: PathLike,
    check: bool = True,
    dry_run: bool = False,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Build:
    """Compile and audit the matrix, and write it to the output directory. A failed cell is no exception.

    `check=False` skips the slow source rules. `dry_run` writes nothing, and returns each cell as `skipped`.
    """
    started, progress = time.monotonic(), progress or Progress()
    project = load_project(sources, flags)
    tracker = InputTracker(project.directory)
    cells = plan_cells(project, progress.notify)
    if shard:
        cells = select_shard(cells, *shard)
    if dry_run:
        planned = [CellResult(cell, create_planned_outcome(cell, project)) for cell in cells]
        return Build(project.out, create_manifest(project, planned, progress.notify, shard))
    with OutputDirectory(project.out, progress.notify) as output:
        output.require_writable(map(get_artifact_name, cells))
        history = History(project, output.load_manifest)
        cluster = Cluster(scheduler, cells, progress.notify) if scheduler else None
        with BuildContext(project, tracker, cluster, run_slow_rules=check) as context:
            results = _run_with_progress(cells, context, progress, history, output)
            manifest = create_manifest(project, results, progress.notify, shard)
            if error := context.cache.write_error:
                progress.notify(
                    f"The cache in {context.cache.folder} could not be written: {error.strerror}."
                )
            if project.is_partial and history.manifest:
                manifest = add_current_cells(manifest, history.manifest, project, progress.notify)
            outcomes = evaluate_matrix(cells, manifest.cells, manifest.programs, project)
            arguments = (
                *format_arguments(project, flags, has_sources=bool(sources)),
                *["--no-check"] * (not check),
            )
            manifest = replace(
                manifest,
                arguments=arguments,
                cells=tuple(outcomes),
                seconds=round(time.monotonic() - started, 3),
            )
            result = Build(project.out, manifest)
            output.publish(manifest, render_light_report(result).encode())
    return result


def check(*sources: PathLike, progress: Progress | None = None, **flags: Unpack[Flags]) -> Build:
    """Run every source rule, and write nothing. The cells of the result hold the findings."""
    progress = progress or Progress()
    project = load_project(sources, flags)
    # The rules use clang's front end, whichever compiler makes the binaries.
    toolchains = project.config.toolchains if project.config.backends == (DEFAULT_BACKEND,) else ()
    project = replace(
        project, config=replace(project.config, backends=(DEFAULT_BACKEND,), toolchains=toolchains)
    )
    tracker = InputTracker(project.directory)
    cells = plan_cells(project, progress.notify)
    with BuildContext(project, tracker, is_check_only=True) as context:
        results = _run_with_progress(cells, context, progress)
    return Build(project.directory, replace(create_manifest(project, results, progress.notify), project="."))


def test(
    *sources: PathLike,
    tests: str | Sequence[str] | None = None,
    save_expected: bool = False,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> TestResults:
    """Build, then run the config's tests on each binary in the emulator. `tests` are patterns for their names."""
    progress = progress or Progress()
    project = load_project(sources, flags)
    selected = select_tests(project, to_list(tests))
    result = build(*sources, progress=progress, **flags)
    results = run_tests(project, result, selected, progress.notify, save_expected=save_expected)
    write_atomically(result.folder / REPORT_NAME, render_light_report(result, include_tests=True).encode())
    return results


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it from a module that imports it


def _run_with_progress(
    cells: Sequence[Cell],
    context: BuildContext,
    progress: Progress,
    history: History | None = None,
    output: OutputDirectory | None = None,
) -> list[CellResult]:
    """The results in the order of `cells`. Their files are staged in `output`, and not kept in memory."""
    progress.start(cells)
    results = {}
    with closing(run_cells(cells, context, history, progress.notify)) as finished:
        for result in finished:
            outcome = result.outcome
            if output:
                output.stage_files(result.files)
            if history and result.inputs and outcome.origin != "cached":
                outcome = replace(
                    outcome, rebuilt_because=history.get_rebuild_reason(result.cell, result.inputs.hashes)
                )
            results[outcome.id] = replace(result, outcome=outcome, files={})
            progress.finish(replace(outcome, status="skipped") if result.omission_reason else outcome)
    context.runner.cancel()  # speculative compiles that were not needed
    return [results[cell.id] for cell in cells]
