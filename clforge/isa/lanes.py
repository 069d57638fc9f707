"""The paths of one lane through a function.

A vector instruction writes only the lanes in EXEC, so liveness on the wave's control-flow graph would end
the values of the other lanes. Here a node is a run of instructions together with what is known about the lane's
bit in EXEC and in the saved masks. A lane that takes the `then` side is thereby inactive on the `else` side,
and active again at the instruction that restores its bit.
"""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from clforge.isa.dataflow import invert_edges
from clforge.isa.effects import Effect
from clforge.isa.flow import ControlFlowGraph
from clforge.isa.instruction import IsaFunction
from clforge.isa.masks import (
    ACTIVE,
    INACTIVE,
    PERMANENT_FIELDS,
    Condition,
    MaskState,
    Step,
    find_needed_fields,
    make_steps,
    parse_condition,
    run_steps,
    select_exits,
)
from clforge.isa.registers import EXEC_SET

# Further states of a segment are merged into one, which bounds the graph's size and only adds paths.
_MAX_STATE_COUNT = 4


class Segment(NamedTuple):
    """Instructions of one basic block that run under the same EXEC mask."""

    start: int
    end: int


class LaneGraph(NamedTuple):
    """Node 0 is the entry of an active lane."""

    segments: list[Segment]
    node_segments: list[int]
    is_active: list[bool]
    successors: list[set[int]]
    entry_nodes: tuple[int, ...]


def build_lane_graph(
    function: IsaFunction, graph: ControlFlowGraph, effects: Sequence[Effect], lane_slots: Mapping[int, int]
) -> LaneGraph:
    """`lane_slots` has the register bit that each SGPR spill or reload accesses, by instruction index."""
    instructions = function.instructions
    exec_writes = (index + 1 for index, effect in enumerate(effects) if effect.writes & EXEC_SET)
    boundaries = sorted({len(instructions), *exec_writes, *(block.start for block in graph.blocks)})
    segments = [Segment(*bounds) for bounds in pairwise(boundaries)]
    segment_indices = {segment.start: index for index, segment in enumerate(segments)}
    block_exits = {
        block.end: [graph.blocks[index].start for index in block.successors] for block in graph.blocks
    }
    exits = [[segment_indices[start] for start in block_exits.get(end, (end,))] for _, end in segments]
    steps = [make_steps(function, effects, lane_slots, range(*segment)) for segment in segments]
    conditions = [parse_condition(instructions[end - 1].opcode) for _, end in segments]
    live_fields = _find_live_fields(steps, conditions, exits)

    lanes = LaneGraph(segments, [], [], [], (0, 1))
    states: list[MaskState] = []
    nodes_by_state: list[dict[MaskState | None, int]] = [{} for _ in range(2 * len(segments))]
    worklist: list[tuple[int, int]] = []
    queued: set[int] = set()

    def get_node(segment: int, state: MaskState) -> int:
        state &= live_fields[segment]
        is_active = state & ACTIVE == ACTIVE
        nodes = nodes_by_state[2 * segment + is_active]
        key = state if state in nodes or len(nodes) < _MAX_STATE_COUNT else None
        if (node := nodes.setdefault(key, len(states))) == len(states):
            states.append(state)
            lanes.node_segments.append(segment)
            lanes.is_active.append(is_active)
            lanes.successors.append(set())
        elif states[node] & state == states[node]:
            return node
        states[node] &= state
        if node not in queued:
            queued.add(node)
            heappush(worklist, (segment, node))
        return node

    get_node(0, ACTIVE)
    get_node(0, INACTIVE)
    while worklist:
        segment, node = heappop(worklist)
        queued.remove(node)
        for state in run_steps(steps[segment], states[node]):
            for successor in select_exits(exits[segment], conditions[segment], state):
                lanes.successors[node].add(get_node(successor, state))
    return lanes


def _find_live_fields(
    steps: Sequence[Sequence[Step]], conditions: Sequence[Condition | None], exits: Sequence[Sequence[int]]
) -> list[MaskState]:
    """Returns the masks that can reach EXEC or a branch from each segment. Others would only multiply the states."""
    live_fields = [0] * len(steps)
    predecessors = invert_edges(exits)
    worklist = [-segment for segment in reversed(range(len(steps)))]
    queued = set(range(len(steps)))
    while worklist:
        queued.remove(segment := -heappop(worklist))
        live = PERMANENT_FIELDS
        for successor in exits[segment]:
            live |= live_fields[successor]
        if (live := find_needed_fields(steps[segment], conditions[segment], live)) != live_fields[segment]:
            live_fields[segment] = live
            for predecessor in set(predecessors[segment]) - queued:
                queued.add(predecessor)
                heappush(worklist, -predecessor)
    return live_fields
