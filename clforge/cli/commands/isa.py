from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from clforge.cli.flags import Json, with_project_flags
from clforge.cli.terminal import print_json
from clforge.config.project import Flags
lazy from clforge.cli.isa_display import print_report
lazy from clforge.cli.progress import TerminalProgress
lazy from clforge.cli.watch_display import WatchProgress, print_watch_results
lazy from clforge.tuning.changes import measure_report
lazy from clforge.tuning.request import analyze_isa, watch_isa

_SORT_HELP = (
    "worst, vgprs, live, sgprs, lds, scratch, spills, occupancy, instructions or name. The worst is first."
)


@with_project_flags
def command(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[BUILD|BINARY|SOURCE]...", help="Default: the last build of the project."),
    ] = None,
    kernel: Annotated[
        str | None,
        Option("--kernel", "-k", metavar="NAME", help="Explain this kernel. Of a source, compile only it."),
    ] = None,
    sort: Annotated[str, Option(metavar="KEY", help=_SORT_HELP)] = "worst",
    reverse: Annotated[bool, Option("--reverse", help="Put the best first.")] = False,
    listing: Annotated[
        bool | None, Option(help="Print the instructions of --kernel. Default: on, except with --watch.")
    ] = None,
    source_lines: Annotated[
        bool, Option(help="Compile again, to find the source line of each instruction.")
    ] = True,
    watch: Annotated[
        bool, Option("--watch", help="Compile again on each save, and show what changed.")
    ] = False,
    json: Json = False,
    *,
    flags: Flags,
) -> None:
    """Show why kernels use their registers: the peak by source line, spills and occupancy."""
    # The terminal shows the source lines of one kernel at most.
    lines = source_lines and (json or ("first" if kernel else False))
    options: dict[str, Any] = {
        "kernel": kernel,
        "sort": sort,
        "reverse": reverse,
        "source_lines": lines,
        **flags,
    }
    print_result = partial(
        print_report, has_details=bool(kernel), has_listing=not watch if listing is None else listing
    )
    if watch:
        reports = watch_isa(*paths or (), progress=WatchProgress(), **options)
        print_watch_results(reports, print_result, measure_report, (lambda report: report) if json else None)
    with TerminalProgress(print_lines=False) as progress:
        report = analyze_isa(*paths or (), progress=progress, **options)
    (print_json if json else print_result)(report)
    raise Exit(0 if report.kernels else 1)
