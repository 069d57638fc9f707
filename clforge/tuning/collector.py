"""Collects the kernels of builds and of code objects that a selection matches."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from clforge.audit.discovery import load_inspected_file
from clforge.catalog import Catalog
from clforge.config.project import Flags
from clforge.errors import MachineError, UsageError
from clforge.formats import bundle, fatbin
from clforge.formats.errors import FormatError
from clforge.formats.reader import read_binary
from clforge.isa.disassembler import select_function_code
from clforge.isa.reader import IsaReader
from clforge.isa.results import CodeAnalysis
from clforge.isa.tools import DisassemblyError
from clforge.model.binary import Binary, Kernel
from clforge.model.manifest import Build, Outcome
from clforge.model.target import get_processor
from clforge.process import create_temporary_directory
from clforge.source.names import demangle, matches_kernel
from clforge.text import format_list
from clforge.tuning.results import KernelAnalysis, Origin, SkippedBinary, create_kernel_analyses

type SourceLines = bool | Literal["first"]


class KernelCollector:
    def __init__(self, reader: IsaReader, kernel_name: str | None, *, source_lines: SourceLines) -> None:
        self._reader, self._kernel_name, self._source_lines = reader, kernel_name, source_lines
        self.kernels: list[KernelAnalysis] = []
        self.skipped: list[SkippedBinary] = []
        self.available_names: set[str] = set()
        self.has_match = False  # whether any binary has a kernel of the requested name
        self._line_readers: dict[int, Callable[[], list[KernelAnalysis]]] = {}  # by the id of a kernel

    def add_cells(self, build: Build, cells: Sequence[Outcome], *, is_temporary: bool = False) -> None:
        cells = [cell for cell in cells if not cell.kernels or self._select_names(cell.kernels) != set()]
        names = self._select_names(kernel for cell in cells for kernel in cell.kernels)
        pairs = [(build, cell) for cell in cells]
        codes = self._reader.analyze_cells(pairs, source_lines=self._source_lines is True, kernel_names=names)

        def create_analyses(cell: Outcome, code: CodeAnalysis | None = None) -> list[KernelAnalysis]:
            code = code or self._reader.analyze_cells([(build, cell)], kernel_names=names)[0]
            file = cell.artifact or cell.withheld_artifact
            origin = Origin(
                target=cell.target,
                cell=cell.id,
                binary=str(build.folder / file) if file and not is_temporary else None,
                matrix=cell.matrix,
                source_directory=None
                if self._reader.find_changed_source(build, cell)
                else str(build.project),
            )
            gpu = build.manifest.targets.get(get_processor(cell.target))
            return create_kernel_analyses(code.functions, cell.kernels, gpu, origin)

        for cell, code in zip(cells, codes, strict=True):
            if code.error:
                self.skipped.append(_skip_cell(cell, code.error, build.project))
            for kernel in create_analyses(cell, code):
                self.kernels.append(kernel)
                self._line_readers[id(kernel)] = partial(create_analyses, cell)

    def add_file(self, path: Path, catalog: Catalog, targets: Sequence[str] | None) -> None:
        """`path` is a code object, an offload bundle, or a host program that embeds bundles."""
        try:
            entries = _read_code_objects(path)
        except FormatError as error:
            raise UsageError(f"{path}: {error}") from error
        is_selected = _create_target_filter(catalog, targets)
        binaries = {entry: read_binary(entry, catalog) for entry in entries}
        selected = [
            entry for entry, binary in binaries.items() if not binary.target or is_selected(binary.target)
        ]
        if not selected:
            found = format_list(binary.target or "" for binary in binaries.values()) or "no target"
            self.skipped.append(
                SkippedBinary(str(path), f"It has code for {found}, and none that is selected.")
            )
        for entry in selected:
            with create_temporary_directory() as directory:
                (entry_path := Path(directory, path.name)).write_bytes(entry)
                try:
                    self._add_code_object(entry_path, path, binaries[entry], catalog)
                except (DisassemblyError, MachineError) as error:
                    self.skipped.append(
                        SkippedBinary(str(path), str(error).replace(str(entry_path), str(path)))
                    )

    def add_source_lines(self, kernel: KernelAnalysis) -> KernelAnalysis:
        """Returns one of `kernels` with its source lines."""
        located = self._line_readers.get(id(kernel), list)()
        return next((other for other in located if other.name == kernel.name), kernel)

    def _add_code_object(self, path: Path, container_path: Path, binary: Binary, catalog: Catalog) -> None:
        if binary.format != "hsa" or not binary.target:
            reasons = (finding.message for finding in binary.findings if finding.severity == "error")
            raise DisassemblyError(next(reasons, f"LLVM cannot disassemble the format {binary.format}."))
        # Hand-written assembly can lack the metadata.
        kernels = binary.kernels or [
            Kernel(code.name) for code in select_function_code(path, None) if code.is_kernel
        ]
        if (names := self._select_names(kernels)) == set():
            return
        functions = self._reader.analyze_file(
            path, binary.target, binary.kernels, source_lines=bool(self._source_lines), kernel_names=names
        )
        origin = Origin(target=binary.target, binary=str(container_path), source_directory=str(Path.cwd()))
        if not any(function.is_kernel for function in functions):
            raise DisassemblyError("It has no kernel.")
        self.kernels += create_kernel_analyses(
            functions, binary.kernels, catalog.get(get_processor(binary.target)), origin
        )

    def _select_names(self, kernels: Iterable[Kernel]) -> set[str] | None:
        """Returns the symbols that the kernel name selects, or None for all."""
        names = {kernel.name for kernel in kernels}
        self.available_names |= {demangle(name) or name for name in names}
        if self._kernel_name is None:
            return None
        selected = {name for name in names if matches_kernel(self._kernel_name, name)}
        self.has_match |= bool(selected)
        return selected


def select_cells(build: Build, catalog: Catalog, flags: Flags) -> list[Outcome]:
    """Applies the flags `targets`, `programs`, `bits` and `only` to a finished build."""
    is_selected = _create_target_filter(
        Catalog({**catalog, **build.manifest.targets}.values()), flags.get("targets")
    )
    selected = [
        cell
        for cell in build.manifest.cells
        if is_selected(cell.target)
        and cell.program in (flags.get("programs") or [cell.program])
        and cell.bits in (flags.get("bits") or [cell.bits])
        and any(fnmatchcase(cell.id, pattern) for pattern in flags.get("only") or "*")
    ]
    if not selected:
        ids = format_list(cell.id for cell in build.manifest.cells) or "none"
        raise UsageError(f"No cell of {build.folder} matches the selection. Its cells are {ids}.")
    return selected


def _read_code_objects(path: Path) -> list[bytes]:
    data = load_inspected_file(str(path))
    section = fatbin.find_section(data)
    if not (section or data[:24].startswith(bundle.MAGICS)):
        return [data[:]]
    return [
        entry
        for container in (fatbin.iter_bundles(section) if section else [data[:]])
        for entry_id, entry in bundle.iter_entries(bytes(container))
        if not entry_id.startswith("host-")
    ]


def _create_target_filter(catalog: Catalog, selectors: Sequence[str] | None) -> Callable[[str], bool]:
    targets = set(catalog.select(selectors)) if selectors else None
    return lambda target: targets is None or not targets.isdisjoint((target, get_processor(target)))


def _skip_cell(cell: Outcome, reason: str, project: Path) -> SkippedBinary:
    if cell.status == "ok":
        return SkippedBinary(cell.id, reason)
    errors = tuple(
        replace(finding, file=str(project / finding.file)) if finding.file else finding
        for finding in cell.findings
        if finding.severity == "error"
    )
    return SkippedBinary(cell.id, f"The status of the cell is '{cell.status}'.", errors)
