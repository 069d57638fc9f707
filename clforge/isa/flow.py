"""The control-flow graph of a function, its calls and its loops."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from msgspec import Struct

from clforge.isa.constants import iter_constant_states
from clforge.isa.effects import Effect
from clforge.isa.instruction import IsaFunction

_TRANSFERS = ("s_branch", "s_cbranch", "s_setpc", "s_swappc", "s_call", "s_endpgm", "s_code_end")


class BasicBlock(Struct, frozen=True):
    """`start` and `end` are instruction indices; `end` is exclusive."""

    start: int
    end: int
    successors: tuple[int, ...]  # block indices; of a conditional branch, the fall-through comes first
    loop_depth: int = 0


class Loop(Struct, frozen=True):
    header: int
    blocks: tuple[int, ...]  # including those of nested loops
    depth: int  # 1 for an outermost loop


class ControlFlowGraph(Struct, frozen=True):
    """The keys of the mappings, and the elements of `returns` and `unresolved_jumps`, are instruction indices."""

    blocks: tuple[BasicBlock, ...]
    loops: tuple[Loop, ...]
    jumps: dict[int, int]  # the index of the destination of each branch and far jump
    calls: dict[int, str | None]  # the callee, or None for an indirect call
    returns: tuple[int, ...]  # a tail call is in `calls` too
    unresolved_jumps: tuple[int, ...]


def build_flow_graph(
    function: IsaFunction, effects: Sequence[Effect | None], names_by_address: Mapping[int, str]
) -> ControlFlowGraph:
    """`names_by_address` has the functions that `function` can call."""
    instructions = function.instructions
    transfers = [index for index, row in enumerate(instructions) if row.text.startswith(_TRANSFERS)]
    indices = {instruction.address: index for index, instruction in enumerate(instructions)}
    targets = _resolve_targets(function, effects, transfers)
    jumps, calls, returns, unresolved, terminators = {}, {}, [], [], set()
    for index in transfers:
        opcode, target = instructions[index].opcode, targets.get(index, -1)
        if opcode.startswith(("s_swappc", "s_call")):
            calls[index] = names_by_address.get(target)
            continue
        if not opcode.startswith("s_cbranch"):
            terminators.add(index)
        if target in indices:
            jumps[index] = indices[target]
        elif opcode == "s_setpc_b64" and not function.is_kernel:
            returns.append(index)
            if target >= 0:
                calls[index] = names_by_address.get(target)
        elif not opcode.startswith(("s_endpgm", "s_code_end")):
            unresolved.append(index)

    boundaries = sorted(
        {0, len(instructions), *jumps.values(), *(index + 1 for index in (*jumps, *terminators))}
    )
    block_indices = {start: block_index for block_index, start in enumerate(boundaries[:-1])}
    successors = [
        tuple(
            block_indices[start]
            for start in dict.fromkeys((None if end - 1 in terminators else end, jumps.get(end - 1)))
            if start in block_indices
        )
        for end in boundaries[1:]
    ]
    loops, depths = _find_loops(successors)
    blocks = tuple(
        BasicBlock(start, end, successors[index], depths[index])
        for index, (start, end) in enumerate(pairwise(boundaries))
    )
    return ControlFlowGraph(blocks, loops, jumps, calls, tuple(returns), tuple(unresolved))


def _resolve_targets(
    function: IsaFunction, effects: Sequence[Effect | None], transfers: Sequence[int]
) -> dict[int, int]:
    instructions = function.instructions
    targets = {
        index: target for index in transfers if (target := instructions[index].branch_target) is not None
    }
    if computed := {
        index for index in transfers if instructions[index].opcode in ("s_setpc_b64", "s_swappc_b64")
    }:
        for index, instruction, state in iter_constant_states(function, effects):
            if index in computed:
                value = state.evaluate(instruction.operations[0].operands[-1])
                if value and value.base == "code":
                    targets[index] = value.offset
    return targets


def _find_loops(successors: Sequence[Sequence[int]]) -> tuple[tuple[Loop, ...], list[int]]:
    """Returns a loop for each destination of a back edge, and the loop depth of each block."""
    preorder: dict[int, int] = {}
    last_descendant: dict[int, int] = {}
    latches: dict[int, list[int]] = {}
    predecessors: list[list[int]] = [[] for _ in successors]
    stack = [(0, iter(successors[0]))] if successors else []
    while stack:
        block, remaining = stack[-1]
        preorder.setdefault(block, len(preorder))
        successor = next(remaining, None)
        if successor is None:
            last_descendant[block] = len(preorder) - 1
            stack.pop()
            continue
        predecessors[successor].append(block)
        if successor not in preorder:
            stack.append((successor, iter(successors[successor])))
        elif successor not in last_descendant:
            latches.setdefault(successor, []).append(block)

    depths = [0] * len(successors)
    bodies = {}
    for header, worklist in sorted(latches.items()):
        body = bodies[header] = {header}
        while worklist:
            block = worklist.pop()
            # The second test keeps the other entries of an irreducible loop out of it.
            if block not in body and preorder[header] <= preorder[block] <= last_descendant[header]:
                body.add(block)
                worklist += predecessors[block]
        for block in body:
            depths[block] += 1
    return tuple(Loop(header, tuple(sorted(body)), depths[header]) for header, body in bodies.items()), depths
