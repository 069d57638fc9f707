"""Computes the last iteration of a long counted loop."""

from clforge.checks.ir.code import ControlFlowGraph
from clforge.checks.ir.values import Value, Variables, get_bit_width, get_exact, to_signed


def compute_last_iteration(code: ControlFlowGraph, header: int, variables: Variables) -> Variables | None:
    """The known variables in the last iteration of `for (...; i < n; i += step)`, if it has no other exit."""
    end = code.loops[header]
    blocks = range(header, end + 1)
    exits = [block for block in blocks if any(target > end for target in code.successors[block])]
    test = code.definitions.get("".join(code.blocks[header][-1].operands))
    if exits != [header] or code.successors[header][0] > end or not test or test.opcode != "icmp":
        return None
    counter, limit = (_find_variable(code, operand) for operand in test.operands)
    stores = [(block, store) for block in blocks for store in code.blocks[block] if store.opcode == "store"]
    increments = [(block, store) for block, store in stores if store.operands[1] == counter]
    if not get_exact(variables.get(counter)) or [block for block, _ in increments] != [end]:
        return None
    step = code.definitions.get(increments[0][1].operands[0])
    if not step or step.opcode not in ("add", "sub") or _find_variable(code, step.operands[0]) != counter:
        return None
    assigned = {store.operands[1] for _, store in stores}
    invariant = {name: value for name, value in variables.items() if name not in assigned}
    if not step.operands[1].lstrip("-").isdigit() or not (limit.isdigit() or get_exact(invariant.get(limit))):
        return None
    start, bits = variables[counter], get_bit_width(step.type)
    stride = int(step.operands[1]) * (1 if step.opcode == "add" else -1)
    bound = int(limit) if limit.isdigit() else invariant[limit].number
    if to_signed(start.number, bits) < 0 or bound >= 1 << (bits - 1):
        return None
    counter_values = _compute_counter_range(start.number, test.detail[-2:], bound, stride)
    return invariant | {counter: Value(counter_values[-1], start.weight)} if counter_values else None


def _compute_counter_range(start: int, comparison: str, bound: int, stride: int) -> range:
    """The counter's values, or none if it would not stop at the bound."""
    if comparison == "ne" and stride and (bound - start) % stride == 0:
        return range(start, bound, stride)
    if comparison in ("lt", "le") and stride > 0:
        return range(start, bound + (comparison == "le"), stride)
    if comparison in ("gt", "ge") and stride < 0:
        return range(start, bound - (comparison == "ge"), stride)
    return range(0)


def _find_variable(code: ControlFlowGraph, operand: str) -> str:
    """The variable that an operand was loaded from, or else the operand."""
    while (definition := code.definitions.get(operand)) and definition.opcode in ("zext", "sext"):
        operand = definition.operands[0]
    is_read = definition and definition.opcode == "load" and definition.operands[0] in code.variables
    return definition.operands[0] if definition and is_read else operand
