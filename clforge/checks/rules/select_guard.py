"""`select` used as a bounds check. It is a function, so it evaluates the load that it appears to guard."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import Instruction
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import RuleResult
from clforge.model.common_rules import OUT_OF_BOUNDS
lazy from clforge.checks.ir.dataflow import Expression, get_expression, iter_sources

_SELECT = "_Z6select"
_CONDITION_OPS = ("and", "or", "phi", "sub", "insertelement", "shufflevector")
_NEGATIONS = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    for function in module.reachable:
        if f"@{_SELECT}" in function.body:
            for call in function.code:
                if call.detail.startswith(_SELECT) and _guards_load(module, function, call):
                    yield OUT_OF_BOUNDS.create_finding(
                        "select() evaluates both operands, so its condition does not guard this load.",
                        *function.get_location(call),
                        severity="warning",
                        fix="Use the ?: operator or an if statement, or clamp the index.",
                        trace=module.trace_calls(function),
                    )


def _guards_load(module: IrModule, function: IrFunction, select: Instruction) -> bool:
    *values, condition = select.operands
    false_loads, true_loads = (_find_loads(module, function, value) for value in values)
    if false_loads and true_loads:
        return False  # a choice between two elements
    sources = iter_sources(function, condition, lambda source: source.opcode in _CONDITION_OPS)
    tests = [source for source in sources if isinstance(source, Instruction) and source.opcode == "icmp"]
    return any(
        _is_bounds_test(function, test, load, is_negated=bool(false_loads))
        for load in false_loads + true_loads
        for test in tests
        if not _is_repeated(function, load)
    )


def _find_loads(module: IrModule, function: IrFunction, value: str) -> list[Instruction]:
    """The loads that a value is computed from. A call counts if nothing in it can limit the index."""
    code = function.code
    sources = iter_sources(
        function, value, lambda source: source.opcode != "phi" and not code.is_memory_access(source)
    )
    return [
        source
        for source in sources
        if isinstance(source, Instruction) and code.is_memory_access(source)
        if not (callee := module.functions.get(source.detail))
        or not re.search(r"\n  br |= (?:select|and|[su]rem) |@_Z\d(?:min|max|clamp)", callee.body)
    ]


def _is_repeated(function: IrFunction, load: Instruction) -> bool:
    """Whether the function also accesses this address without `select`, which shows that it is valid."""
    if load.opcode != "load":
        return False
    code, address = function.code, get_expression(function, load.operands[0])
    others = (other for other in code if other.opcode in ("load", "store") and code.is_memory_access(other))
    return any(
        other is not load
        and get_expression(function, other.operands[-1]) == address
        and not any(user.detail.startswith(_SELECT) for user in code.users.get(other.result, ()))
        for other in others
    )


def _is_bounds_test(function: IrFunction, test: Instruction, load: Instruction, *, is_negated: bool) -> bool:
    """Whether the load's value is selected when an input of its index is below a bound, or not below zero."""
    inputs, signs = _analyze_sum(function, load.operands)
    relation = _NEGATIONS[test.detail[-2:]] if is_negated else test.detail[-2:]
    smaller, larger = test.operands[:: -1 if relation[0] == "g" else 1]
    (low, low_signs), (high, _) = _analyze_sum(function, [smaller]), _analyze_sum(function, [larger])
    if relation in ("eq", "ne"):
        is_sentinel = larger in ("-1", "null")
        return (
            relation == "ne"
            and bool(low)
            and low <= inputs
            and (is_sentinel or ("-" if larger == "0" else "+") in signs)
        )
    if not low:
        is_sign_test = (smaller, relation[1]) in (("0", "e"), ("-1", "t"))
        return bool(high) and high <= inputs and (is_sign_test or "-" in signs)
    # Comparing two inputs of the index, as for a triangular matrix, is a bounds test only for a neighbor.
    return low <= inputs and (not high or not high <= inputs or bool(low_signs) or "-" in signs)


def _analyze_sum(function: IrFunction, operands: list[str]) -> tuple[set[Expression], set[str]]:
    """The inputs of index arithmetic, and the signs of its offsets. A clamped or masked value is a new input."""
    inputs: set[Expression] = set()
    signs: set[str] = set()
    for source in (
        source for operand in operands for source in iter_sources(function, operand, _is_arithmetic)
    ):
        if isinstance(source, str):
            inputs |= {source} if source[0] in "%@" else set()
        elif not _is_arithmetic(source):
            inputs.add(get_expression(function, source.result))
        elif source.opcode == "sub" or source.operands[-1].startswith("-"):
            signs.add("-")
        elif source.opcode == "add" and source.operands[-1].isdigit():
            signs.add("+")
    return inputs, signs


def _is_arithmetic(instruction: Instruction) -> bool:
    is_builtin = instruction.detail.startswith(("_Z5mad24", "_Z5mul24"))
    return is_builtin or instruction.opcode in ("add", "sub", "mul", "shl", "getelementptr")
