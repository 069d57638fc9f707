from pathlib import Path
from typing import Annotated

import typer

from clforge.cli.flags import split_comma_lists
lazy from clforge.cli.inspection_display import print_files
lazy from clforge.release.archive import is_archive_name
lazy from clforge.release.inspection import inspect


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Binaries, directories, builds or release archives."),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar="GPU", help="The GPU that the files are for. Default: the one in each file's name."
        ),
    ] = None,
    runtime: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST", help="Fail if one of these refuses a file: rocm, windows, amdgpu-pro, hip."
        ),
    ] = None,
    bits: Annotated[
        int | None, typer.Option(metavar="N", help="The width of the host application, 32 or 64.")
    ] = None,
    kernels: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Kernels that must be in every file.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show kernels, arguments and verdicts of every file.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Check that binaries are complete, and list which drivers load them."""
    runtimes, kernel_names = split_comma_lists(runtime), split_comma_lists(kernels)
    files = inspect(paths, target=target, runtimes=runtimes, bits=bits, kernels=kernel_names)
    is_one_binary = len(paths) == 1 and paths[0].is_file() and not is_archive_name(paths[0].name)
    if not print_files(files, json=json, detailed=verbose or is_one_binary, arguments=verbose, strict=strict):
        raise typer.Exit(1)
