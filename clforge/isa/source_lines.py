"""Source lines for a binary without debug information, from a second build with line tables.

A manifest is untrusted, so its `command` is never run. The command is built from a local toolchain and from
options that can neither write a file nor start a program.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from clforge.cache.store import Cache, make_cache_key
from clforge.errors import ClforgeError, UsageError
from clforge.files import hash_file
from clforge.formats.elf import Elf
from clforge.isa.disassembler import read_function_code
from clforge.isa.locations import InlineStack, has_line_table, read_locations
from clforge.isa.single_kernel import SingleKernelCompiler
from clforge.llvm.command import Commands
from clforge.model.cell import Recipe, Toolchain
from clforge.model.manifest import Build, Outcome
from clforge.process import Limits, Runner, create_temporary_directory

type FunctionLocations = dict[str, dict[int, InlineStack]]  # by function name, then by offset

# clang reads further options from a file whose name follows `@`, even as the value of an option.
_UNSAFE_ARGUMENT = re.compile(r"^(-[DUI])?@|^-[DUI]$|\0")


class NoLinesError(ClforgeError):
    """Source lines are unavailable; the message is the reason."""


def add_line_tables(recipe: Recipe) -> Recipe:
    return replace(recipe, options=(*recipe.options, "-gline-tables-only"))


def read_function_locations(
    path: Path, line_path: Path, offsets: Mapping[str, Iterable[int]], toolchain: Toolchain, runner: Runner
) -> FunctionLocations:
    """Reads the line table of `line_path` for the functions in `offsets` that have the same code in `path`."""
    codes = {function.name: function.code for function in read_function_code(Elf(path.read_bytes()))}
    keys = {
        function.address + offset: (function.name, offset)
        for function in read_function_code(Elf(line_path.read_bytes()))
        if function.name in offsets and function.code == codes.get(function.name)
        for offset in offsets[function.name]
    }
    locations: FunctionLocations = {name: {} for name, _ in keys.values()}
    for address, stack in read_locations(line_path, toolchain, keys, runner).items():
        name, offset = keys[address]
        locations[name][offset] = stack
    return locations


class LineReader:
    """Reads the source locations of cells. It hashes each source once, so it is valid for one command."""

    def __init__(self, runner: Runner, build_cache: Cache) -> None:
        self._runner, self._cache = runner, build_cache
        self._hash_source = cache(_hash_source)

    def read_locations(
        self,
        build: Build,
        cell: Outcome,
        path: Path,
        offsets: Mapping[str, Iterable[int]],
        toolchain: Toolchain,
        *,
        compiles_alone: bool = False,
    ) -> FunctionLocations:
        """`path` is the cell's binary. A file that is an input of the program has its name in the manifest.

        With `compiles_alone`, the one kernel in `offsets` is first compiled alone, which mostly gives equal code.
        """
        if has_line_table(Elf(path.read_bytes())):
            locations = read_function_locations(path, path, offsets, toolchain, self._runner)
        else:
            for kernel_name in (*offsets, None) if compiles_alone else (None,):
                with create_temporary_directory() as directory:
                    line_path = self._build_line_binary(build, cell, toolchain, kernel_name, Path(directory))
                    if locations := read_function_locations(
                        path, line_path, offsets, toolchain, self._runner
                    ):
                        break
        names = {Path(os.path.normpath(file)).as_posix(): file for file in get_inputs(build, cell)}

        @cache
        def rename_files(stack: InlineStack) -> InlineStack:
            return tuple(replace(frame, file=names.get(frame.file, frame.file)) for frame in stack)

        return {
            name: {offset: rename_files(stack) for offset, stack in stacks.items()}
            for name, stacks in locations.items()
        }

    def find_changed_source(self, build: Build, cell: Outcome) -> str | None:
        inputs = get_inputs(build, cell)
        return next(
            (
                file
                for file in (*cell.recipe.sources, *inputs)
                if file not in inputs or self._hash_source(build.project / file) != inputs[file]
            ),
            None,
        )

    def _build_line_binary(
        self, build: Build, cell: Outcome, toolchain: Toolchain, kernel_name: str | None, directory: Path
    ) -> Path:
        if cell.backend != "clang":
            raise NoLinesError(f"The {cell.backend} backend gives none.")
        if toolchain.name != cell.toolchain:
            raise NoLinesError(f"They need {cell.toolchain}, which was not found. Name it with --toolchain.")
        if file := self.find_changed_source(build, cell):
            raise NoLinesError(
                f"{file} has changed since the build, or has moved; --project names its new directory."
            )
        compiler = SingleKernelCompiler(
            _create_commands(build, cell, toolchain), cell.target, self._runner, directory
        )
        output_path, inputs = compiler.output_path, get_inputs(build, cell)
        key = make_cache_key("lines", toolchain.fingerprint, cell.recipe, cell.target, inputs, kernel_name)
        if data := self._cache.get(key, bytes):
            output_path.write_bytes(data)
            return output_path
        limits = Limits(2 * build.manifest.timeout, 2 * build.manifest.max_memory)
        run = compiler.compile_kernel(kernel_name, build.project, limits)
        if not run.succeeded:
            raise NoLinesError("The build with line information failed.")
        if any(_hash_source(build.project / file) != digest for file, digest in inputs.items()):
            raise NoLinesError("A source changed during the build with line information.")
        self._cache.put(key, output_path.read_bytes())
        return output_path


def get_inputs(build: Build, cell: Outcome) -> Mapping[str, str]:
    program = build.manifest.programs.get(cell.program)
    return program.inputs if program else {}


def _hash_source(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return hash_file(path) if path.is_file() else None
    return None


def _create_commands(build: Build, cell: Outcome, toolchain: Toolchain) -> Commands:
    with suppress(UsageError, KeyError):
        if Commands(toolchain, cell.recipe, build.manifest.targets).options.shareable:
            commands = Commands(toolchain, add_line_tables(cell.recipe), build.manifest.targets)
            arguments = commands.get_build_command(cell.target, "output")
            has_option_as_source = any(source.startswith("-") for source in cell.recipe.sources)
            if not (has_option_as_source or any(map(_UNSAFE_ARGUMENT.search, arguments))):
                return commands
    raise NoLinesError(
        "The build has options that are not safe to take from a manifest. Add -g to them instead."
    )
