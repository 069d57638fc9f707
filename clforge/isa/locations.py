"""Maps instruction addresses to source lines, with the toolchain's llvm-symbolizer."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from clforge.formats.elf import Elf
from clforge.isa.instruction import SourceLocation
from clforge.isa.tools import run_tool
from clforge.model.cell import Toolchain
from clforge.process import Runner, create_temporary_directory

type InlineStack = tuple[SourceLocation, ...]  # the innermost frame, then each inlined call site

_BODY_PREFIX = "__clang_ocl_kern_imp_"


class _Frame(Struct, rename="pascal"):
    file_name: str
    line: int
    column: int
    function_name: str


class _Result(Struct, rename="pascal"):
    address: str
    symbol: msgspec.Raw = msgspec.Raw(b"[]")


def has_line_table(elf: Elf) -> bool:
    return elf.find_section(".debug_line") is not None


def read_locations(
    path: Path, toolchain: Toolchain, addresses: Iterable[int], runner: Runner | None = None
) -> dict[int, InlineStack]:
    """Omits frames of line 0, and addresses that have no other frame or no debug information."""
    if not has_line_table(Elf(path.read_bytes())) or not (text := "\n".join(map(hex, addresses))):
        return {}
    with create_temporary_directory() as directory:
        response_file = Path(directory, "addresses.txt")
        response_file.write_text(text)
        arguments = (f"--obj={path.absolute()}", "--output-style=JSON", "--inlines", f"@{response_file}")
        output = run_tool(toolchain, "llvm-symbolizer", arguments, runner)

    @cache
    def parse_stack(data: bytes) -> InlineStack:
        frames = msgspec.json.decode(data, type=list[_Frame])
        # From LLVM 21 on, an OpenCL kernel is a stub into which its body is inlined.
        if (
            len(frames) > 1
            and frames[-2].function_name.removeprefix(_BODY_PREFIX) == frames[-1].function_name
        ):
            frames.pop()
        return tuple(
            SourceLocation(_normalize_path(frame.file_name), frame.line, frame.column, frame.function_name)
            for frame in frames
            if frame.line
        )

    return {
        int(result.address, 16): stack
        for result in msgspec.json.decode(output, type=list[_Result])
        if (stack := parse_stack(bytes(result.symbol)))
    }


@cache
def _normalize_path(file: str) -> str:
    return Path(os.path.normpath(file)).as_posix()
