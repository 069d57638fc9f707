"""Analyzes the functions of a disassembly: control flow, register pressure and spills."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from clforge.isa.effects import Effect, get_effects
from clforge.isa.flow import ControlFlowGraph, Loop, build_flow_graph
from clforge.isa.instruction import Disassembly, IsaFunction
from clforge.isa.lanes import build_lane_graph
from clforge.isa.liveness import Liveness
from clforge.isa.registers import (
    AGPRS,
    ARGUMENT_SGPRS,
    ARGUMENT_VGPRS,
    EXEC_SET,
    LANE_SLOT_BASE,
    SGPRS,
    VCC_SET,
    VECTOR_REGISTERS,
    VGPR_COUNT,
    VGPRS,
    RegisterSet,
    iter_bits,
    make_vgpr_set,
    merge_halves,
)
from clforge.isa.results import AnnotatedInstruction, FunctionAnalysis, LiveValue, LoopSummary, SpillKind
from clforge.isa.spills import find_sgpr_spills, find_spills
from clforge.model.binary import Kernel

_ARGUMENTS = ARGUMENT_VGPRS | ARGUMENT_SGPRS
_KERNEL_INPUTS = make_vgpr_set(0, 3) | SGPRS
_FUNCTION_INPUTS = VECTOR_REGISTERS | SGPRS
_MAX_CALL_DEPTH = 100


class _Callee(NamedTuple):
    """A function as its callers see it."""

    effect: Effect
    peak_registers: RegisterSet
    unknown_reason: str | None = None


# An indirect or recursive call can use all that the calling convention allows.
_ANY_CALLEE = _Callee(Effect(_ARGUMENTS, ARGUMENT_VGPRS | VCC_SET, ARGUMENT_VGPRS | VCC_SET), 0)


class AnalyzedFunction(NamedTuple):
    result: FunctionAnalysis
    live_registers: Sequence[RegisterSet]  # by instruction; empty if liveness is unknown
    effects: Sequence[Effect]  # likewise


def analyze_disassembly(disassembly: Disassembly, kernels: Iterable[Kernel]) -> list[AnalyzedFunction]:
    """Returns the kernels, and the functions that they can call. `kernels` is the binary's metadata."""
    return _Analyzer(disassembly, kernels).analyze_functions()


class _Analyzer:
    def __init__(self, disassembly: Disassembly, kernels: Iterable[Kernel]) -> None:
        self._functions = {function.name: function for function in disassembly.functions}
        self._names_by_address = {function.address: function.name for function in disassembly.functions}
        self._kernels = {kernel.name: kernel for kernel in kernels}
        self._results: dict[str, AnalyzedFunction] = {}
        self._callees: dict[str, _Callee] = {}
        self._has_indirect_call = False

    def analyze_functions(self) -> list[AnalyzedFunction]:
        kernels = [function for function in self._functions.values() if function.is_kernel]
        for function in kernels:
            self._get_callee(function.name, 0)
        if self._has_indirect_call or not kernels:
            for name in self._functions:
                self._get_callee(name, 0)
        return [self._results[name] for name in self._functions if name in self._results]

    def _get_callee(self, name: str | None, depth: int) -> _Callee:
        if name is None or depth > _MAX_CALL_DEPTH:
            self._has_indirect_call = True
            return _ANY_CALLEE
        if name not in self._callees:
            self._callees[name] = _ANY_CALLEE
            self._callees[name] = self._analyze_function(self._functions[name], depth)
        return self._callees[name]

    def _analyze_function(self, function: IsaFunction, depth: int) -> _Callee:
        kernel = self._kernels.get(function.name)
        peers = [kernel] if kernel else self._kernels.values()
        vgpr_count = max((peer.vgprs or VGPR_COUNT for peer in peers), default=VGPR_COUNT)
        effects = get_effects(function.instructions, vgpr_count)
        graph = build_flow_graph(function, effects, self._names_by_address)
        callees = {index: self._get_callee(name, depth + 1) for index, name in graph.calls.items()}
        sgpr_spills = find_sgpr_spills(function)
        spills = find_spills(function, effects, kernel.vgpr_spills if kernel else None)

        unknown_reason = _get_unknown_reason(function, effects, graph, callees)
        pressure = _Pressure([], [], [], [], None, ())
        callee = _ANY_CALLEE._replace(unknown_reason=unknown_reason)
        known_effects = [] if unknown_reason else [effect for effect in effects if effect]
        if known_effects:
            slots = {index: slot for index, (_, slot) in sgpr_spills.items()}
            liveness = _compute_liveness(function, graph, known_effects, callees, slots)
            pressure = _measure_pressure(liveness, callees)
            lane_holders = sum(
                make_vgpr_set(register) for register in {register for register, _ in slots.values()}
            )
            callee = _Callee(
                _get_call_effect(liveness, known_effects, lane_holders),
                pressure.registers[pressure.peak_index or 0] & VECTOR_REGISTERS,
            )
        sgpr_spill_kinds = {index: kind for index, (kind, _) in sgpr_spills.items()}
        result = _make_result(function, graph, pressure, spills, sgpr_spill_kinds, unknown_reason)
        self._results[function.name] = AnalyzedFunction(result, pressure.registers, known_effects)
        return callee


class _Pressure(NamedTuple):
    registers: list[RegisterSet]
    vgpr_counts: list[int]
    sgpr_counts: list[int]
    agpr_counts: list[int]
    peak_index: int | None
    peak_values: tuple[LiveValue, ...]


def _get_unknown_reason(
    function: IsaFunction,
    effects: Sequence[Effect | None],
    graph: ControlFlowGraph,
    callees: Mapping[int, _Callee],
) -> str | None:
    def describe_instruction(index: int) -> str:
        instruction = function.instructions[index]
        return (
            f"`{instruction.text}` at offset {instruction.address - function.address:#x} of '{function.name}'"
        )

    if None in effects:
        return f"The instruction {describe_instruction(effects.index(None))} is unknown."
    if graph.unresolved_jumps:
        return f"The destination of {describe_instruction(graph.unresolved_jumps[0])} is unknown."
    return next((callee.unknown_reason for callee in callees.values() if callee.unknown_reason), None)


def _compute_liveness(
    function: IsaFunction,
    graph: ControlFlowGraph,
    effects: list[Effect],
    callees: Mapping[int, _Callee],
    sgpr_slots: Mapping[int, object],
) -> Liveness:
    """Adds the registers that calls and returns use to `effects`."""
    for index, callee in callees.items():
        effects[index] = Effect(
            *(caller_mask | called for caller_mask, called in zip(effects[index], callee.effect, strict=True))
        )
    slot_bits = {
        slot: LANE_SLOT_BASE + number for number, slot in enumerate(dict.fromkeys(sgpr_slots.values()))
    }
    lanes = build_lane_graph(
        function, graph, effects, {index: slot_bits[slot] for index, slot in sgpr_slots.items()}
    )
    if function.is_kernel:
        return Liveness(lanes, effects, _KERNEL_INPUTS)
    # The code does not state the size of the return value. It starts at v0, and the function does not read it.
    liveness = Liveness(lanes, effects, _FUNCTION_INPUTS)
    unread = 0
    for index, (effect, live) in enumerate(zip(effects, liveness.live_after, strict=True)):
        if not effect.writes & live & VGPRS and index not in callees and not _is_restore(function, index):
            unread |= effect.writes & ARGUMENT_VGPRS
    results = make_vgpr_set(0, merge_halves(unread).bit_length())
    for index in graph.returns:
        if index not in callees:
            effects[index] = effects[index]._replace(reads=effects[index].reads | results)
    return Liveness(lanes, effects, _FUNCTION_INPUTS) if results else liveness


def _is_restore(function: IsaFunction, index: int) -> bool:
    """Whether the instruction is one of an epilogue's loads for the inactive lanes."""
    while index and function.instructions[index].text.startswith(("buffer_load", "scratch_load", "s_clause")):
        index -= 1
    text = function.instructions[index].text
    return "exec" in text and text.endswith(", -1")


def _get_call_effect(liveness: Liveness, effects: Sequence[Effect], lane_holders: RegisterSet) -> Effect:
    written = 0
    for effect in effects:
        written |= effect.writes
    # A function reads a register that is not an argument only to save it, and restores it before it returns.
    clobbered = written & ~(liveness.inputs & ~_ARGUMENTS) & ~EXEC_SET
    return Effect(liveness.inputs & _ARGUMENTS & ~lane_holders, clobbered, clobbered)


def _measure_pressure(liveness: Liveness, callees: Mapping[int, _Callee]) -> _Pressure:
    registers = liveness.occupied
    for index, callee in callees.items():
        preserved = liveness.live_after[index] & ~callee.effect.writes
        registers[index] = (
            registers[index] & (~callee.effect.writes | callee.effect.reads | preserved)
            | callee.peak_registers
        )
    vgpr_counts = [merge_halves(live).bit_count() for live in registers]
    peak_index = vgpr_counts.index(max(vgpr_counts))
    live_at_peak = registers[peak_index] & VGPRS
    definitions = liveness.find_definitions(peak_index, live_at_peak)
    return _Pressure(
        registers,
        vgpr_counts,
        [(live & SGPRS).bit_count() for live in registers],
        [(live & AGPRS).bit_count() for live in registers],
        peak_index,
        tuple(LiveValue(number, definitions.get(number)) for number in iter_bits(merge_halves(live_at_peak))),
    )


def _make_result(
    function: IsaFunction,
    graph: ControlFlowGraph,
    pressure: _Pressure,
    spills: Mapping[int, SpillKind],
    sgpr_spills: Mapping[int, SpillKind],
    unknown_reason: str | None,
) -> FunctionAnalysis:
    unknown = [None] * len(function.instructions)
    counts = zip(
        pressure.vgpr_counts or unknown,
        pressure.sgpr_counts or unknown,
        pressure.agpr_counts or unknown,
        strict=True,
    )
    instructions = tuple(
        AnnotatedInstruction(
            row.address - function.address,
            row.size,
            row.text,
            vgprs,
            sgprs,
            agprs,
            spills.get(index),
            sgpr_spills.get(index),
            graph.jumps.get(index),
            graph.calls.get(index),
        )
        for index, (row, (vgprs, sgprs, agprs)) in enumerate(zip(function.instructions, counts, strict=True))
    )
    spill_kinds = list(spills.values())
    return FunctionAnalysis(
        name=function.name,
        is_kernel=function.is_kernel,
        peak_live_vgprs=max(pressure.vgpr_counts, default=None),
        peak_live_sgprs=max(pressure.sgpr_counts, default=None),
        peak_live_agprs=max(pressure.agpr_counts, default=None),
        peak_index=pressure.peak_index,
        peak_values=pressure.peak_values,
        unknown_reason=unknown_reason,
        spill_store_count=spill_kinds.count("store"),
        spill_reload_count=spill_kinds.count("reload"),
        blocks=graph.blocks,
        loops=_summarize_loops(graph, instructions, pressure.vgpr_counts),
        instructions=instructions,
    )


def _summarize_loops(
    graph: ControlFlowGraph, instructions: Sequence[AnnotatedInstruction], vgpr_counts: Sequence[int]
) -> tuple[LoopSummary, ...]:
    @cache
    def summarize_block(index: int) -> tuple[int, int, int, int]:
        start, end = graph.blocks[index].start, graph.blocks[index].end
        kinds = [row.spill for row in instructions[start:end]]
        return (
            end - start,
            kinds.count("store"),
            kinds.count("reload"),
            max(vgpr_counts[start:end], default=0),
        )

    def summarize_loop(loop: Loop) -> LoopSummary:
        sizes, stores, reloads, peaks = zip(*map(summarize_block, loop.blocks), strict=True)
        peak = max(peaks) if vgpr_counts else None
        return LoopSummary(loop.header, loop.blocks, loop.depth, sum(sizes), sum(stores), sum(reloads), peak)

    return tuple(map(summarize_loop, graph.loops))
