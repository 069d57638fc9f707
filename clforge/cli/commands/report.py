from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Exit, Option

from clforge.cli.terminal import format_path, print_bytes, print_line
lazy from clforge.config.workspace import load_workspace
lazy from clforge.reports.api import Format, report


def command(
    builds: Annotated[
        list[Path] | None,
        Argument(
            metavar="[BUILD]...",
            help="Directories that `build` wrote, such as shards. Default: the config's `out`.",
        ),
    ] = None,
    format: Annotated[
        str, Option("--format", "-f", metavar="NAME", help="html, markdown, csv, junit, sarif or github.")
    ] = "html",
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="FILE",
            help="Default: report.html in the first BUILD; other formats are printed.",
        ),
    ] = None,
    baseline: Annotated[
        list[Path] | None, Option(metavar="BUILD", help="Show what changed since this build.")
    ] = None,
    source_lines: Annotated[bool, Option(help="Compile again, to put the source beside the ISA.")] = True,
    project: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Where the sources are, if the build has moved.")
    ] = None,
    toolchain: Annotated[
        str | None, Option(metavar="NAME|PATH", help="The build's compiler, if clforge does not find it.")
    ] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", min=1, help="Tools to run at once.")
    ] = None,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 1 if the builds are not ready to ship, or regressed.")
    ] = False,
) -> None:
    """Write the full HTML report, or a format for CI."""
    result = report(
        builds or load_workspace().out,
        format=cast("Format", format),
        baseline=baseline,
        source_lines=source_lines,
        project=project,
        toolchain=toolchain,
        jobs=jobs,
        notify=lambda message: print_line(message, to_stderr=True),
    )
    out = out or (result.folder / "report.html" if format == "html" else Path("-"))
    if out == Path("-"):
        print_bytes(result.text.encode())
    else:
        result.write(out)
        print_line(result.summary, "good" if result.passed else "error", to_stderr=True)
        print_line(f"Report: {format_path(out)}", to_stderr=True)
    raise Exit(1 if exit_code and not result.passed else 0)
