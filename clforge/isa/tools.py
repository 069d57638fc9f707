"""Runs the LLVM tools of a toolchain on a code object."""

from collections.abc import Sequence
from pathlib import Path

from clforge.errors import ClforgeError
from clforge.files import read_text
from clforge.model.cell import Toolchain
from clforge.process import Runner, create_temporary_directory


class DisassemblyError(ClforgeError):
    """The toolchain cannot read the code object."""


def run_tool(toolchain: Toolchain, name: str, arguments: Sequence[str], runner: Runner | None) -> str:
    """Returns the complete standard output. Paths in `arguments` must be absolute."""
    if not (tool := toolchain.find_tool(name)):
        raise DisassemblyError(f"{toolchain.name} has no {name}. `clforge toolchain install` installs one.")
    with create_temporary_directory() as directory:
        output_path = Path(directory, "output.txt")
        run = (runner or Runner()).run((tool, *arguments), Path(directory), stdout=output_path)
        if not run.succeeded:
            reason = run.stderr.strip().partition("\n")[0] or run.ending
            raise DisassemblyError(f"The {name} of {toolchain.name} failed: {reason}")
        return read_text(output_path)
