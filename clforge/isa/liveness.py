"""The registers that hold a needed value at each instruction, and the instructions that defined them."""

from collections import deque
from collections.abc import Sequence

from clforge.isa.dataflow import invert_edges, solve_dataflow
from clforge.isa.effects import Effect
from clforge.isa.lanes import LaneGraph
from clforge.isa.registers import VECTOR_REGISTERS, RegisterSet, iter_bits, make_vgpr_set, merge_halves


class Liveness:
    """A register is live where some lane has written it and will read it.

    Compilers read undefined values, such as the unused half of a VGPR. Those are not live.
    """

    def __init__(self, lanes: LaneGraph, effects: Sequence[Effect], inputs: RegisterSet) -> None:
        """`inputs` are the registers that can hold a value on entry."""
        self._lanes, self._effects = lanes, effects
        self._predecessors = invert_edges(lanes.successors)
        summaries = [_summarize_effects(effects[start:end]) for start, end in lanes.segments]
        # An inactive lane takes part in scalar instructions only.
        gens, writes, kills = (
            [
                summaries[segment][field] & (-1 if is_active else ~VECTOR_REGISTERS)
                for segment, is_active in zip(lanes.node_segments, lanes.is_active, strict=True)
            ]
            for field in range(3)
        )
        order = sorted(range(len(gens)), key=lanes.node_segments.__getitem__)
        live_outs, live_ins = solve_dataflow(gens, kills, self._predecessors, reversed(order))
        for node in lanes.entry_nodes:
            writes[node] |= inputs
        defined_ins, defined_outs = solve_dataflow(writes, [0] * len(gens), lanes.successors, order)
        for node in lanes.entry_nodes:
            defined_ins[node] |= inputs
        self._live_outs = [live & defined for live, defined in zip(live_outs, defined_outs, strict=True)]
        self._live_ins = [live & defined for live, defined in zip(live_ins, defined_ins, strict=True)]
        self.inputs = self._live_ins[lanes.entry_nodes[0]]
        self.live_after: list[RegisterSet] = [0] * len(effects)
        self.occupied: list[RegisterSet] = [0] * len(effects)  # live before the instruction, or written by it
        self._expand_segments(defined_ins)

    def _expand_segments(self, defined_ins: Sequence[RegisterSet]) -> None:
        lanes, effects = self._lanes, self._effects
        segment_count = len(lanes.segments)
        live_outs, retained, defined = [0] * segment_count, [0] * segment_count, [0] * segment_count
        for node, segment in enumerate(lanes.node_segments):
            mask = -1 if lanes.is_active[node] else ~VECTOR_REGISTERS
            live_outs[segment] |= self._live_outs[node] & mask
            retained[segment] |= self._live_outs[node] & ~mask
            defined[segment] |= defined_ins[node] & mask
        for (start, end), live, held, written in zip(
            lanes.segments, live_outs, retained, defined, strict=True
        ):
            for index in range(end - 1, start - 1, -1):
                reads, _, kills = effects[index]
                self.live_after[index] = live
                live = self.occupied[index] = live & ~kills | reads if kills else live | reads
            for index in range(start, end):
                writes = effects[index].writes
                self.occupied[index] = self.occupied[index] & written | writes | held
                written |= writes

    def find_definitions(self, index: int, registers: RegisterSet) -> dict[int, int]:
        """Returns the nearest write, at or before instruction `index`, that reaches it, by VGPR number."""
        lanes, definitions = self._lanes, {}
        remaining = registers
        queue = deque(
            (node, index + 1)
            for node, segment in enumerate(lanes.node_segments)
            if lanes.segments[segment].start <= index < lanes.segments[segment].end
        )
        visited: set[int] = set()
        while queue and remaining:
            node, end = queue.popleft()
            if lanes.is_active[node]:
                for position in range(end - 1, lanes.segments[lanes.node_segments[node]].start - 1, -1):
                    if found := self._effects[position].writes & remaining:
                        for number in iter_bits(
                            merge_halves(found & self.live_after[position] if position != index else found)
                        ):
                            definitions[number] = position
                            remaining &= ~make_vgpr_set(number)
            for predecessor in self._predecessors[node]:
                if predecessor not in visited and self._live_outs[predecessor] & remaining:
                    visited.add(predecessor)
                    queue.append((predecessor, lanes.segments[lanes.node_segments[predecessor]].end))
        return definitions


def _summarize_effects(effects: Sequence[Effect]) -> Effect:
    """Returns the effect of a sequence, whose `reads` are those that no earlier instruction overwrites."""
    all_reads = all_writes = all_kills = 0
    for reads, writes, kills in effects:
        all_reads |= reads & ~all_kills
        all_writes |= writes
        all_kills |= kills
    return Effect(all_reads, all_writes, all_kills)
