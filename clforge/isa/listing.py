"""Instructions as text, and the files of `--keep`: disassembly, live VGPRs and flow graph."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from clforge.files import hash_bytes
from clforge.isa.registers import merge_halves
from clforge.isa.results import AnnotatedInstruction, FunctionAnalysis, find_callees
lazy from clforge.isa.analysis import AnalyzedFunction

_MAX_NAME_LENGTH = 100
_SYMBOLS = str.maketrans("01357", " :v^x")
_LEGEND = "One column for each VGPR:  : live   v read   ^ written   x read and written\n"


def get_labels(function: FunctionAnalysis) -> dict[int, str]:
    """Returns a label for each destination of a jump, by instruction index."""
    targets = {row.jump_target for row in function.instructions if row.jump_target is not None}
    return {index: f"L{number}" for number, index in enumerate(sorted(targets))}


def format_instruction(row: AnnotatedInstruction, labels: Mapping[int, str]) -> str:
    """Names the destination of a jump or a call, and marks a spill."""
    if row.jump_target is not None:
        is_relative = "branch" in row.text
        return (
            f"{row.text.partition(' ')[0] if is_relative else row.text + '  ; to'} {labels[row.jump_target]}"
        )
    if row.spill or row.sgpr_spill:
        return f"{row.text}  ; {'SGPR ' * bool(row.sgpr_spill)}spill {row.spill or row.sgpr_spill}"
    return f"{row.text}  ; calls {row.callee}" if row.callee else row.text


def format_kept_files(functions: Sequence[AnalyzedFunction], kinds: Collection[str]) -> dict[str, bytes]:
    """Returns a file of each of `kinds` for each kernel and its callees, by the end of its name."""
    analyzed = {function.result.name: function for function in functions}
    results = {name: function.result for name, function in analyzed.items()}
    files = {}
    for kernel in filter(lambda result: result.is_kernel, results.values()):
        members = (kernel, *find_callees(kernel, results))
        texts = {
            "isa": ("isa", (line for member in members for line in _iter_disassembly(member))),
            "live-registers": (
                "livereg.txt",
                _iter_live_registers(analyzed[member.name] for member in members),
            ),
            "flow-graph": ("dot", _iter_flow_graph(members)),
        }
        for suffix, lines in (texts[kind] for kind in kinds if kind in texts):
            files[f"{get_file_stem(kernel.name)}.{suffix}"] = "".join(f"{line}\n" for line in lines).encode()
    return files


def get_file_stem(kernel_name: str) -> str:
    stem = re.sub(r"[^\w$-]", "_", kernel_name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    return stem if stem == kernel_name else f"{stem}-{hash_bytes(kernel_name.encode())[:8]}"


def _iter_disassembly(function: FunctionAnalysis) -> Iterator[str]:
    labels = get_labels(function)
    yield f"{function.name}:"
    for index, row in enumerate(function.instructions):
        if index in labels:
            yield f"{labels[index]}:"
        yield f"\t{format_instruction(row, labels):<72} // {row.offset:08X}"
    yield ""


def _iter_live_registers(functions: Iterable[AnalyzedFunction]) -> Iterator[str]:
    yield _LEGEND
    for function, live_registers, effects in functions:
        yield f"{function.name}:"
        if function.unknown_reason:
            yield f"{function.unknown_reason}\n"
            continue
        labels, live_sets = get_labels(function), list(map(merge_halves, live_registers))
        width = max((live.bit_length() for live in live_sets), default=0)
        yield f"{'Offset':>8} | Live | {'':<{width}} | Instruction"
        for index, (row, live, effect) in enumerate(
            zip(function.instructions, live_sets, effects, strict=True)
        ):
            reads, writes = merge_halves(effect.reads) & live, merge_halves(effect.writes) & live
            # As octal digits, the three sets add up without a carry.
            digits = sum(
                int(f"{registers:b}", 8) * weight
                for registers, weight in ((live, 1), (reads, 2), (writes, 4))
            )
            chart = f"{digits:0{width}o}"[::-1].translate(_SYMBOLS)
            label = f"{labels[index]}: " if index in labels else ""
            yield f"{row.offset:8x} | {row.live_vgprs:4} | {chart} | {label}{format_instruction(row, labels)}"
        yield f"Peak: {function.peak_live_vgprs} live VGPRs\n"


def _iter_flow_graph(functions: Iterable[FunctionAnalysis]) -> Iterator[str]:
    yield 'digraph {\nnode [shape=box fontname="monospace"]'
    for number, function in enumerate(functions):
        labels = get_labels(function)
        for index, block in enumerate(function.blocks):
            title = [function.name] * (index == 0) + (
                [f"{labels[block.start]}:"] if block.start in labels else []
            )
            rows = (format_instruction(row, labels) for row in function.instructions[block.start : block.end])
            text = "".join(re.sub(r'(["\\])', r"\\\1", line) + "\\l" for line in (*title, *rows))
            yield f'"f{number}_b{index}" [label="{text}"]'
            yield from (f'"f{number}_b{index}" -> "f{number}_b{successor}"' for successor in block.successors)
    yield "}"
