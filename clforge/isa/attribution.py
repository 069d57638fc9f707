"""Credits instructions, spills and live values to source lines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clforge.isa.locations import InlineStack
from clforge.isa.results import AnnotatedInstruction, FunctionAnalysis, LineSummary, LoopSummary


def add_source_lines(function: FunctionAnalysis, stacks: Mapping[int, InlineStack]) -> FunctionAnalysis:
    """`stacks` has the locations of the function's instructions, by offset."""
    instructions = tuple(
        replace(row, file=stack[0].file, line=stack[0].line, inlined_at=stack[1:])
        if (stack := stacks.get(row.offset))
        else row
        for row in function.instructions
    )
    return replace(
        function,
        instructions=instructions,
        lines=_summarize_lines(function, stacks),
        loops=tuple(_locate_loop(function, instructions, loop) for loop in function.loops),
        no_lines_reason=None,
    )


def _summarize_lines(
    function: FunctionAnalysis, stacks: Mapping[int, InlineStack]
) -> tuple[LineSummary, ...]:
    value_counts: defaultdict[int | None, int] = defaultdict(int)
    for value in function.peak_values:
        value_counts[value.definition] += 1
    indices_by_stack = defaultdict(list)
    for index, row in enumerate(function.instructions):
        if stack := stacks.get(row.offset):
            indices_by_stack[stack].append(index)
    all_indices: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    self_indices: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for stack, indices in indices_by_stack.items():
        self_indices[stack[0].file, stack[0].line] += indices
        for key in {(frame.file, frame.line) for frame in stack}:
            all_indices[key] += indices

    is_known = function.peak_index is not None

    def count_values(indices: Sequence[int]) -> int | None:
        return sum(value_counts[index] for index in value_counts.keys() & indices) if is_known else None

    def summarize_line(key: tuple[str, int]) -> LineSummary:
        rows = [function.instructions[index] for index in all_indices[key]]
        kinds = [row.spill for row in rows]
        return LineSummary(
            *key,
            instruction_count=len(rows),
            spill_store_count=kinds.count("store"),
            spill_reload_count=kinds.count("reload"),
            live_vgprs_at_peak=count_values(all_indices[key]),
            max_live_vgprs=max([row.live_vgprs or 0 for row in rows]) if is_known else None,
            self_instruction_count=len(self_indices[key]),
            self_live_vgprs_at_peak=count_values(self_indices[key]),
        )

    return tuple(map(summarize_line, sorted(all_indices)))


def _locate_loop(
    function: FunctionAnalysis, instructions: Sequence[AnnotatedInstruction], loop: LoopSummary
) -> LoopSummary:
    """Prefers a branch that leaves the loop or repeats it, since its line has the loop's condition."""
    body = set(loop.blocks)
    blocks = [function.blocks[index] for index in loop.blocks]
    branches = [
        instructions[block.end - 1]
        for is_latch in (True, False)
        for block in reversed(blocks)
        if len(block.successors) == 2
        and (loop.header in block.successors if is_latch else not body.issuperset(block.successors))
    ]
    header = function.blocks[loop.header]
    located = next((row for row in (*branches, *instructions[header.start : header.end]) if row.line), None)
    return replace(loop, file=located.file, line=located.line) if located else loop
