from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clforge.cli import completion
from clforge.cli.flags import split_comma_lists
from clforge.cli.terminal import format_path, print_line
lazy from clforge.config.starter import DEFAULT_TARGETS, write_starter


def command(
    directory: Annotated[Path, Argument(metavar="DIRECTORY", help="The project directory.")] = Path(),
    targets: Annotated[
        list[str] | None,
        Option(
            "--targets", "-t", metavar="LIST", help="GPUs to build for.", autocompletion=completion.targets
        ),
    ] = None,
) -> None:
    """Write a starter clforge.toml for the kernels in a directory."""
    file, notes = write_starter(directory, split_comma_lists(targets) or DEFAULT_TARGETS)
    for note in notes:
        print_line(note)
    print_line(f"Wrote {format_path(file)}. Review it, then run `clforge build`.")
