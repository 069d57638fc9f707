"""Serializes the analysis of each binary into the blobs that the ISA view decodes on demand."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clforge.builds.build_set import BuildSet
from clforge.files import hash_bytes, read_text
from clforge.isa.instruction import SourceLocation
from clforge.isa.reader import IsaReader
from clforge.isa.results import AnnotatedInstruction, CodeAnalysis, FunctionAnalysis
from clforge.model.binary import Kernel
from clforge.model.manifest import WITHHELD_SUFFIX, Outcome
from clforge.reports.page import encode_blob
from clforge.reports.sources import Sources
from clforge.source.names import demangle
lazy from clforge.reports.vendor_listing import analyze_vendor_listing

_MAX_EXTRA_BYTES = 64 << 20


class FunctionEntry(Struct, frozen=True, omit_defaults=True):
    """The integers are blob indices. `live_registers` and `flow_graph` are the reports of RGA or CodeXL."""

    name: str
    code: int | None = None
    lines: int | None = None
    no_lines_reason: str | None = None
    live_registers: int | None = None
    flow_graph: int | None = None
    demangled_name: str | None = None


class CellCode(Struct, frozen=True, omit_defaults=True):
    """The data of the ISA view for one cell."""

    functions: tuple[FunctionEntry, ...] = ()
    sources: tuple[tuple[str, int], ...] = ()
    error: str | None = None  # why there is no disassembly


class CodeSerializer:
    """Equal code, line tables and sources share a blob."""

    def __init__(self, reader: IsaReader, notify: Callable[[str], None]) -> None:
        self.blobs: list[str] = []
        self._index_by_digest: dict[str, int] = {}
        self._reader, self._notify = reader, notify

    def serialize_cells(self, build_set: BuildSet, *, source_lines: bool) -> list[CellCode]:
        cells, sources = build_set.cells, Sources(build_set)
        analyses = self._reader.analyze_cells(
            ((build_set.build_by_cell_id[cell.id], cell) for cell in cells), source_lines=source_lines
        )
        serialized: dict[int, CellCode] = {}
        codes = []
        for cell, analysis in zip(cells, analyses, strict=True):
            if id(analysis) not in serialized:
                serialized[id(analysis)] = self._serialize_code(analysis, cell, sources)
            codes.append(self._add_vendor_reports(serialized[id(analysis)], build_set, cell))
        errors = (
            code.error
            for cell, code in zip(cells, codes, strict=True)
            if cell.artifact and not code.functions
        )
        for error in dict.fromkeys(filter(None, errors)):
            self._notify(f"Some cells of {build_set.builds[0].folder} have no disassembly. {error}")
        return codes

    def _serialize_code(self, analysis: CodeAnalysis, cell: Outcome, sources: Sources) -> CellCode:
        functions = [function for function in analysis.functions if function.instructions]
        files = sorted({line.file for function in functions for line in function.lines})
        texts = ((file, sources.read_lines(cell, file)) for file in files)
        return CellCode(
            tuple(map(self._serialize_function, functions)),
            tuple((file, self._add_blob(text)) for file, text in texts if text),
            analysis.error,
        )

    def _serialize_function(self, function: FunctionAnalysis) -> FunctionEntry:
        lines = self._add_blob(_make_line_table(function)) if function.lines else None
        return FunctionEntry(
            function.name,
            self._add_blob(_make_listing(function)),
            lines,
            function.no_lines_reason,
            demangled_name=demangle(function.name),
        )

    def _add_vendor_reports(self, code: CellCode, build_set: BuildSet, cell: Outcome) -> CellCode:
        """The vendor's listing is used only if LLVM cannot disassemble the binary."""
        if cell.backend == "clang":
            return code
        functions = {function.name: function for function in code.functions}
        kernels = {kernel.name: kernel for kernel in cell.kernels}
        for extra in cell.extras:
            name, _, kind = extra.removeprefix(
                f"{Path(cell.files[0].removesuffix(WITHHELD_SUFFIX)).stem}."
            ).partition(".")
            path = build_set.find_file(cell, extra)
            if not path or path.stat().st_size > _MAX_EXTRA_BYTES:
                continue
            entry = functions.get(name, FunctionEntry(name))
            if kind == "livereg.txt":
                functions[name] = replace(entry, live_registers=self._add_blob(read_text(path)))
            elif kind == "dot":
                functions[name] = replace(entry, flow_graph=self._add_blob(read_text(path)))
            elif (
                kind == "isa"
                and code.error
                and (function := analyze_vendor_listing(read_text(path), kernels.get(name) or Kernel(name)))
            ):
                reason = f"This is the listing that {cell.toolchain} wrote."
                functions[name] = replace(
                    entry, code=self._add_blob(_make_listing(function)), no_lines_reason=reason
                )
        return replace(code, functions=tuple(functions.values()))

    def _add_blob(self, value: object) -> int:
        data = msgspec.json.encode(value)
        index = self._index_by_digest.setdefault(hash_bytes(data), len(self.blobs))
        if index == len(self.blobs):
            self.blobs.append(encode_blob(data))
        return index


def _make_listing(function: FunctionAnalysis) -> dict[str, object]:
    """By column, which compresses best. It has nothing that depends on the source."""
    rows = function.instructions
    return {
        "texts": "\n".join(map(_remove_branch_operand, rows)),
        "words": [row.size // 4 for row in rows],
        "jumps": {index: row.jump_target for index, row in enumerate(rows) if row.jump_target is not None},
        "calls": {index: row.callee for index, row in enumerate(rows) if row.callee},
        "spills": {
            index: f"spill {row.spill}" if row.spill else f"SGPR spill {row.sgpr_spill}"
            for index, row in enumerate(rows)
            if row.spill or row.sgpr_spill
        },
        "live": {}
        if function.unknown_reason
        else {
            "vgprs": [row.live_vgprs for row in rows],
            "sgprs": [row.live_sgprs for row in rows],
            "agprs": [row.live_agprs for row in rows] if function.peak_live_agprs else None,
        },
        "unknown_reason": function.unknown_reason,
        "blocks": function.blocks,
        "loops": [replace(loop, blocks=(), file=None, line=None) for loop in function.loops],
    }


def _remove_branch_operand(row: AnnotatedInstruction) -> str:
    """The page shows a label in place of the relative offset."""
    is_relative = row.jump_target is not None and row.text.startswith(("s_branch", "s_cbranch"))
    return row.text.partition(" ")[0] if is_relative else row.text


def _make_line_table(function: FunctionAnalysis) -> dict[str, object]:
    indices: dict[tuple[str | None, int | None, tuple[SourceLocation, ...]], int] = {}
    stack_indices = [
        indices.setdefault((row.file, row.line, row.inlined_at), len(indices))
        for row in function.instructions
    ]
    return {
        "stacks": [
            [(file, line), *((site.file, site.line) for site in sites)] if file else []
            for file, line, sites in indices
        ],
        "stack_indices": stack_indices,
        "lines": function.lines,
        "loop_locations": [{"file": loop.file, "line": loop.line} for loop in function.loops],
    }
