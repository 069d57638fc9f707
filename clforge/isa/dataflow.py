"""The solver of the gen/kill problems on register sets."""

from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush

from clforge.isa.registers import RegisterSet


def invert_edges(successors: Sequence[Collection[int]]) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def solve_dataflow(
    gens: Sequence[RegisterSet],
    kills: Sequence[RegisterSet],
    edges: Sequence[Collection[int]],
    order: Iterable[int],
) -> tuple[list[RegisterSet], list[RegisterSet]]:
    """Returns the input and output of each node, where outputs flow along `edges` and are joined by union."""
    nodes = list(order)
    ranks = {node: rank for rank, node in enumerate(nodes)}
    inputs, outputs = [0] * len(nodes), [0] * len(nodes)
    queued = set(nodes)
    current_pass = list(range(len(nodes)))
    while current_pass:
        # Back edges wait for the next pass, so the number of passes follows the loop depth.
        next_pass: list[int] = []
        while current_pass:
            rank = heappop(current_pass)
            node = nodes[rank]
            queued.remove(node)
            output = outputs[node] = gens[node] | inputs[node] & ~kills[node]
            for target in edges[node]:
                if output & ~inputs[target]:
                    inputs[target] |= output
                    if target not in queued:
                        queued.add(target)
                        heappush(current_pass if ranks[target] > rank else next_pass, ranks[target])
        current_pass = next_pass
    return inputs, outputs
