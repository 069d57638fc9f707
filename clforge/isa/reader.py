"""Analyzes the binaries of builds, and code objects from anywhere. Equal code is analyzed once."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from clforge.cache.store import Cache, make_cache_key
from clforge.errors import MachineError
from clforge.files import hash_file
from clforge.formats.elf import Elf
from clforge.formats.errors import FormatError
from clforge.isa.attribution import add_source_lines
from clforge.isa.disassembler import read_function_code
from clforge.isa.locations import InlineStack, has_line_table
from clforge.isa.results import CodeAnalysis, FunctionAnalysis
from clforge.isa.source_lines import (
    FunctionLocations,
    LineReader,
    NoLinesError,
    get_inputs,
    read_function_locations,
)
from clforge.isa.tools import DisassemblyError
from clforge.isa.worker import AnalysisTask, create_task, run_task, run_task_in_child
from clforge.llvm import discovery
from clforge.model.binary import Kernel
from clforge.model.cell import Toolchain
from clforge.model.manifest import Build, Outcome
from clforge.model.target import get_processor
from clforge.process import Runner, count_usable_cores, map_in_threads

_LINES_DISABLED = "They are off (--no-source-lines)."
_CODE_MISMATCH = "A build with line information produces different code than the audited binary."
_NO_LINE_TABLE = "The binary has no line table. Compile it with -g or -gline-tables-only."
_MIN_NOTIFIED_BINARY_COUNT = 50
_MIN_CHILD_CODE_BYTES = 64 << 10  # less is analyzed in about the time that an interpreter needs to start


def find_cell_binary(build: Build, cell: Outcome) -> Path:
    """Returns the HSA code object of `cell`, if it is inside the build directory and unchanged."""
    file, digest = (
        (cell.artifact, cell.sha256) if cell.artifact else (cell.withheld_artifact, cell.withheld_sha256)
    )
    if not file:
        raise DisassemblyError("The cell has no binary.")
    with suppress(OSError, ValueError):
        path = (build.folder / file).resolve()
        if path.is_relative_to(build.folder.resolve()) and path.is_file() and hash_file(path) == digest:
            if cell.binary_format != "hsa":
                raise DisassemblyError("LLVM cannot disassemble this format. Build with --keep isa.")
            return path
    raise DisassemblyError("The binary is missing, or has changed since the build.")


class IsaReader:
    def __init__(
        self,
        toolchain: str | None = None,
        *,
        jobs: int | None = None,
        notify: Callable[[str], None] | None = None,
        build_cache: Cache | None = None,
    ) -> None:
        """`toolchain` is the name or path of a toolchain to consider before those that are found."""
        self._jobs, self._notify = jobs, notify or (lambda _: None)
        self._toolchains: list[Toolchain] = []
        self._candidates = discovery.iter_candidates()
        self._runner, self._cache = Runner(), build_cache or Cache()
        self._line_reader = LineReader(self._runner, self._cache)
        self.find_changed_source = self._line_reader.find_changed_source
        if toolchain:
            self.add_toolchain(toolchain)

    def add_toolchain(self, toolchain: Toolchain | str) -> None:
        """Never pass a toolchain of a stored manifest, whose path is untrusted."""
        if isinstance(toolchain, str):
            toolchain = discovery.choose_toolchain(toolchain, (), download=False, notify=self._notify)
        self._toolchains.append(toolchain)

    def select_toolchain(self, target: str, preferred_name: str | None = None) -> Toolchain:
        """Prefers the toolchain `preferred_name`, then the first other one that can disassemble `target`."""
        capable = []
        for toolchain in self._iter_toolchains():
            if get_processor(target) in toolchain.targets and toolchain.find_tool("llvm-objdump"):
                if preferred_name in (None, toolchain.name):
                    return toolchain
                capable.append(toolchain)
        if not capable:
            raise MachineError("No llvm-objdump knows this target. `clforge toolchain install` fetches one.")
        return capable[0]

    def analyze_cells(
        self,
        cells: Iterable[tuple[Build, Outcome]],
        *,
        source_lines: bool = True,
        kernel_names: Collection[str] | None = None,
    ) -> list[CodeAnalysis]:
        """Returns a result for each cell, in order. Cells with equal code share one object."""
        requests: dict[object, tuple[Build, Outcome, AnalysisTask]] = {}
        results: dict[object, CodeAnalysis] = {}
        keys: list[object] = []
        select_toolchain = cache(self.select_toolchain)
        for build, cell in cells:
            try:
                path = find_cell_binary(build, cell)
                toolchain = select_toolchain(cell.target, cell.toolchain if cell.backend == "clang" else None)
                gpu = build.manifest.targets.get(get_processor(cell.target))
                task = create_task(
                    path, gpu.family if gpu else cell.target, toolchain, cell.kernels, kernel_names
                )
            except (DisassemblyError, MachineError) as error:
                keys.append(str(error))
                results[keys[-1]] = CodeAnalysis(error=str(error))
            else:
                keys.append(
                    (task.cache_key, (build.folder, cell.program, cell.recipe) if source_lines else None)
                )
                requests.setdefault(keys[-1], (build, cell, task))
        if source_lines and len(requests) > _MIN_NOTIFIED_BINARY_COUNT:
            self._notify(
                f"Finding the source lines of {len(requests):,} binaries; --no-source-lines skips that."
            )
        is_parallel = min(len(requests), self._jobs or count_usable_cores()) > 1
        analyze_cell = partial(self._analyze_cell, source_lines=source_lines, is_parallel=is_parallel)
        analyses = map_in_threads(
            lambda request: analyze_cell(*request), requests.values(), self._runner, self._jobs
        )
        results |= zip(requests, analyses, strict=True)
        self._cache.trim()
        return [results[key] for key in keys]

    def analyze_file(
        self,
        path: Path,
        target: str,
        kernels: Sequence[Kernel],
        *,
        source_lines: bool = True,
        kernel_names: Collection[str] | None = None,
    ) -> tuple[FunctionAnalysis, ...]:
        """`kernels` is the metadata of the code object `path`. Source lines need a line table in it."""
        toolchain = self.select_toolchain(target)
        functions = self._analyze_code(
            create_task(path, target, toolchain, kernels, kernel_names), is_parallel=False
        )
        self._cache.trim()
        if not source_lines:
            return _add_locations(functions, {}, _LINES_DISABLED)
        if not has_line_table(Elf(path.read_bytes())):
            return _add_locations(functions, {}, _NO_LINE_TABLE)
        locations = read_function_locations(path, path, _get_offsets(functions), toolchain, self._runner)
        return _add_locations(functions, locations, _NO_LINE_TABLE)

    def read_cell_locations(self, build: Build, cell: Outcome) -> dict[int, InlineStack]:
        """Returns the source locations of a cell's code, by address in its binary. Raises NoLinesError."""
        try:
            path = find_cell_binary(build, cell)
            toolchain = self.select_toolchain(cell.target, cell.toolchain)
            functions = read_function_code(Elf(path.read_bytes()))
            offsets = {function.name: range(0, len(function.code), 4) for function in functions}
            locations = self._line_reader.read_locations(build, cell, path, offsets, toolchain)
        except (DisassemblyError, MachineError, FormatError) as error:
            raise NoLinesError(str(error)) from error
        if not locations:
            raise NoLinesError(_CODE_MISMATCH)
        return {
            function.address + offset: stack
            for function in functions
            for offset, stack in locations.get(function.name, {}).items()
        }

    def _iter_toolchains(self) -> Iterable[Toolchain]:
        """Probes a compiler only when it is reached."""
        yield from self._toolchains
        for candidate in self._candidates:
            if candidate.toolchain:
                self._toolchains.append(candidate.toolchain)
                yield candidate.toolchain

    def _analyze_cell(
        self, build: Build, cell: Outcome, task: AnalysisTask, *, source_lines: bool, is_parallel: bool
    ) -> CodeAnalysis:
        try:
            functions = self._analyze_code(task, is_parallel=is_parallel)
        except DisassemblyError as error:
            return CodeAnalysis(error=str(error))
        if not (source_lines and functions):
            return CodeAnalysis(_add_locations(functions, {}, _LINES_DISABLED))
        path = Path(task.path)
        key = make_cache_key(
            "isa-locations", task.cache_key, hash_file(path), cell.recipe, get_inputs(build, cell)
        )
        is_current = not self.find_changed_source(build, cell)
        if not (is_current and (locations := self._cache.get(key, dict[str, dict[int, InlineStack]]))):
            # Code that computes addresses from the program counter changes when its neighbors are deleted.
            is_relocatable = not any(row.text.startswith("s_getpc") for row in functions[0].instructions)
            try:
                locations = self._line_reader.read_locations(
                    build,
                    cell,
                    path,
                    _get_offsets(functions),
                    task.toolchain,
                    compiles_alone=len(functions) == 1 and len(cell.kernels) > 2 and is_relocatable,
                )
            except (NoLinesError, DisassemblyError, FormatError) as error:
                return CodeAnalysis(_add_locations(functions, {}, str(error)))
            self._cache.put(key, locations)
        return CodeAnalysis(_add_locations(functions, locations, _CODE_MISMATCH))

    def _analyze_code(self, task: AnalysisTask, *, is_parallel: bool) -> tuple[FunctionAnalysis, ...]:
        if (functions := self._cache.get(task.cache_key, tuple[FunctionAnalysis, ...])) is None:
            run = run_task_in_child if is_parallel and task.code_bytes >= _MIN_CHILD_CODE_BYTES else run_task
            self._cache.put(task.cache_key, functions := run(task, self._runner))
        return functions


def _get_offsets(functions: Iterable[FunctionAnalysis]) -> dict[str, list[int]]:
    return {function.name: [row.offset for row in function.instructions] for function in functions}


def _add_locations(
    functions: Iterable[FunctionAnalysis], locations: FunctionLocations, missing_reason: str
) -> tuple[FunctionAnalysis, ...]:
    return tuple(
        add_source_lines(function, locations[function.name])
        if function.name in locations
        else replace(function, no_lines_reason=missing_reason)
        for function in functions
    )
