"""The results of the analysis. `clforge isa --json` prints them, and the HTML report renders them."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from clforge.isa.flow import BasicBlock
from clforge.isa.instruction import SourceLocation

type SpillKind = Literal["store", "reload"]


class AnnotatedInstruction(Struct, frozen=True, gc=False):
    """A live count includes the registers that the instruction writes, and is None if liveness is unknown."""

    offset: int  # in bytes, from the start of the function
    size: int
    text: str
    live_vgprs: int | None
    live_sgprs: int | None
    live_agprs: int | None
    spill: SpillKind | None  # of a vector register, to scratch memory
    sgpr_spill: SpillKind | None  # of an SGPR, to a lane of a VGPR
    jump_target: int | None  # the index of the instruction that a branch or a far jump goes to
    callee: str | None
    file: str | None = None
    line: int | None = None
    inlined_at: tuple[SourceLocation, ...] = ()  # the call sites, innermost first


class LineSummary(Struct, frozen=True):
    """The counts include the code that is inlined at this line; the `self_` counts exclude it."""

    file: str
    line: int
    instruction_count: int
    spill_store_count: int
    spill_reload_count: int
    live_vgprs_at_peak: int | None  # the values defined on this line that are live at the peak
    max_live_vgprs: int | None
    self_instruction_count: int
    self_live_vgprs_at_peak: int | None


class LoopSummary(Struct, frozen=True):
    """The counts include nested loops. `file` and `line` are those of the branch back to the header."""

    header: int  # a block index
    blocks: tuple[int, ...]
    depth: int  # 1 for an outermost loop
    instruction_count: int
    spill_store_count: int
    spill_reload_count: int
    max_live_vgprs: int | None
    file: str | None = None
    line: int | None = None


class LiveValue(Struct, frozen=True):
    """A VGPR that is live at the peak."""

    register: int
    definition: int | None  # an instruction index, or None for a value that the function receives


class FunctionAnalysis(Struct, frozen=True, kw_only=True):
    """A kernel or a function that it calls. It has no addresses, so equal code gives equal results."""

    name: str
    is_kernel: bool
    peak_live_vgprs: int | None
    peak_live_sgprs: int | None
    peak_live_agprs: int | None
    peak_index: int | None  # the first instruction with `peak_live_vgprs`
    peak_values: tuple[LiveValue, ...]
    unknown_reason: str | None  # why liveness is unknown
    spill_store_count: int
    spill_reload_count: int
    blocks: tuple[BasicBlock, ...]
    loops: tuple[LoopSummary, ...]
    instructions: tuple[AnnotatedInstruction, ...]
    lines: tuple[LineSummary, ...] = ()  # sorted by file and line
    no_lines_reason: str | None = None


class CodeAnalysis(Struct, frozen=True):
    """The functions of one binary in address order, or the reason why it has no disassembly."""

    functions: tuple[FunctionAnalysis, ...] = ()
    error: str | None = None


def find_callees(
    function: FunctionAnalysis, functions: Mapping[str, FunctionAnalysis]
) -> tuple[FunctionAnalysis, ...]:
    """Returns those of `functions` that `function` calls, directly or not."""
    found, pending = {function.name: function}, [function] if len(functions) > 1 else []
    while pending:
        for name in {row.callee: None for row in pending.pop().instructions if row.callee}:
            if name in functions and name not in found:
                pending.append(found.setdefault(name, functions[name]))
    return tuple(found.values())[1:]
