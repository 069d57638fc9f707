"""The commands that reproduce a cell. They write to their own path, since a stray file blocks the next build."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from clforge.model.manifest import Manifest, Outcome
from clforge.process import format_command

_OUTPUT_NAME = "clforge-debug"


def format_build_command(manifest: Manifest, cell: Outcome, runtimes: Sequence[str]) -> str | None:
    """`runtimes` are those that the verdict requires. Return None for a manifest without its arguments."""
    if manifest.arguments is None:
        return None
    selection = ["--only", cell.id]
    if any(finding.origin == "coverage" for finding in cell.findings):
        # Coverage depends on the program's other cells. A name with a comma would be read as a list.
        selection = ["--program", cell.program] * ("," not in cell.program)
        selection += ["--runtime", ",".join(runtimes)] * (set(runtimes) != set(manifest.runtimes))
    return format_command(
        ("clforge", "build", *manifest.arguments, *selection, "--out", f"{_OUTPUT_NAME}/{cell.id}")
    )


def format_compiler_command(cell: Outcome) -> str:
    arguments = list(cell.command)
    if cell.backend == "clang" and "-o" in arguments[:-1]:
        index = arguments.index("-o") + 1
        arguments[index] = _OUTPUT_NAME + PurePosixPath(arguments[index]).suffix
    return format_command(arguments)
