import re
import sys
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from clforge.cli.flags import Json, Sources, with_project_flags
from clforge.cli.terminal import format_count, format_path, print_json, print_line
from clforge.config.project import Flags
from clforge.config.workspace import check_output_path
from clforge.errors import UsageError
from clforge.model.manifest import Build
lazy from clforge.api import build
lazy from clforge.builds.build_set import NOT_READY, merge_builds
lazy from clforge.cli.progress import TerminalProgress
lazy from clforge.cli.summary import format_status_counts, print_cells, print_findings
lazy from clforge.cli.watch_display import WatchProgress, print_watch_results
lazy from clforge.process import format_command
lazy from clforge.release.depfile import write_depfile
lazy from clforge.tuning.changes import measure_build
lazy from clforge.tuning.watch import watch_build

_DIAGNOSABLE_STATUSES = ("crashed", "timeout", "out-of-memory")


@with_project_flags
def command(
    sources: Sources = None,
    check: Annotated[bool, Option("--check/--no-check", help="Run the slow source rules too.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the cells and their commands.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Build only part I of N.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Compile on a dask cluster.")] = None,
    depfile: Annotated[Path | None, Option(metavar="FILE", help="Write a depfile for Make or Ninja.")] = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Show each cell and why it was rebuilt.")
    ] = False,
    watch: Annotated[
        bool, Option("--watch", help="Build again on each save, and show what changed.")
    ] = False,
    json: Json = False,
    *,
    flags: Flags,
) -> None:
    """Compile the sources for each target, and audit every binary."""
    if watch:
        if dry_run or shard or scheduler or depfile:
            raise UsageError("--watch cannot be combined with --dry-run, --shard, --scheduler or --depfile.")
        builds = watch_build(*sources or (), check=check, progress=WatchProgress(), **flags)
        get_document = attrgetter("manifest") if json else None
        print_watch_results(builds, partial(_print_result, verbose=verbose), measure_build, get_document)
    if depfile:
        check_output_path(depfile, sources or ())
    with TerminalProgress() as progress:
        result = build(
            *sources or (),
            check=check,
            dry_run=dry_run,
            shard=_parse_shard(shard) if shard else None,
            scheduler=scheduler,
            progress=progress,
            **flags,
        )
    if depfile and not dry_run:
        write_depfile(depfile, result)
    if json:
        print_json(result.manifest)
    elif dry_run:
        _print_plan(result)
    else:
        _print_result(result, verbose=verbose)
    raise Exit(0 if dry_run or result.manifest.passed else 1)


def _parse_shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise UsageError(f"--shard takes I/N, such as 1/4, not {text}.")
    return int(match[1]), int(match[2])


def _print_plan(result: Build) -> None:
    for cell in result.manifest.cells:
        print_line(
            f"{cell.id}\n  {format_command(cell.command) or f'unsupported: {cell.findings[0].message}'}"
        )
    print_line(f"{format_count(len(result.manifest.cells), 'cell')}. The commands run from {result.project}.")


def _print_result(result: Build, *, verbose: bool) -> None:
    manifest = result.manifest
    print_cells(manifest.cells, verbose=verbose)
    print_line()
    for cell in manifest.cells if verbose else ():
        if cell.rebuilt_because:
            print_line(f"{cell.id} was rebuilt: {cell.rebuilt_because}.")
    print_findings(result, verbose=verbose)
    if failed_cell := next((cell for cell in manifest.cells if cell.status in _DIAGNOSABLE_STATUSES), None):
        arguments = ["clforge", "diagnose", *_get_diagnose_arguments(), "--only", failed_cell.id]
        print_line(f"To find the cause: {format_command(arguments)}")
    build_set = merge_builds([result])
    is_incomplete = build_set.verdict == NOT_READY
    verdict = "Failed" if not manifest.passed else "Compiled" if is_incomplete else "Passed"
    counts = format_status_counts(manifest.cells) or "no cells"
    if cached_count := sum(cell.origin == "cached" for cell in manifest.cells):
        counts += f" ({cached_count} from the cache)"
    if not manifest.passed and all(cell.status == "ok" for cell in manifest.cells):
        verdict = "Failed by the errors above, though the binaries are complete"
    print_line(f"{verdict}: {counts} in {manifest.seconds:.1f} s.", "good" if manifest.passed else "error")
    for problem in build_set.problems if is_incomplete else ():
        print_line(f"warning: {problem}", "warning")
    if manifest.passed:
        print_line(f"{build_set.headline}.", "warning" if is_incomplete else None)
    print_line(f"Report: {format_path(result.folder / 'report.html')}")


def _get_diagnose_arguments() -> list[str]:
    """This command's arguments, without those that `diagnose` does not take."""
    arguments, kept = iter(sys.argv[2:]), []
    for argument in arguments:
        if argument in ("--shard", "--scheduler", "--only", "--depfile"):
            next(arguments, None)
        elif not re.fullmatch(
            r"--(no-)?check|--watch|--verbose|-v|--(shard|scheduler|only|depfile)=.*", argument
        ):
            kept.append(argument)
    return kept
