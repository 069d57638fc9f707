"""Adds the responsible arrays to findings on local memory, stack and spills."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import NAME
from clforge.checks.ir.debug import DebugNode, unquote
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import Refinement, RuleResult
from clforge.model.common_rules import LDS_LIMIT, STACK_LIMIT
from clforge.model.finding import Finding, Step

_MIN_ARRAY_BYTES = 128  # a smaller array does not exhaust the registers or the stack


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    for name, arrays in _find_local_arrays(module).items():
        steps = tuple(_create_step(array, "local") for array in sorted(arrays, key=_get_size, reverse=True))
        refined = Finding(LDS_LIMIT.id, "error", "", steps[0].file, steps[0].line, trace=steps)
        yield Refinement(LDS_LIMIT.id, refined, kernel=name)
    for function, array in _find_largest_private_arrays(module).items():
        step = _create_step(array, "private")
        refined = Finding(STACK_LIMIT.id, "error", "", step.file, step.line, trace=(step,))
        name = unquote(function.symbol) if function.symbol.startswith("_Z") else function.name
        for kernel in dict.fromkeys([name, function.symbol]):  # the compiler quotes as the IR does
            yield Refinement(STACK_LIMIT.id, refined, kernel=kernel)
        if function.is_kernel:
            refined = Finding("spills", "warning", "", *function.location, trace=(step,))
            yield Refinement(refined.rule, refined, kernel=name)


def _find_local_arrays(module: IrModule) -> dict[str, list[DebugNode]]:
    arrays: dict[str, list[DebugNode]] = {}
    for variable in module.globals.values():
        if variable.is_local_memory and (node := variable.node) and (scope := node.get_link("scope")):
            symbol = scope["linkageName"] if scope["linkageName"].startswith("_Z") else scope["name"]
            arrays.setdefault(symbol, []).append(node)
    return arrays


def _find_largest_private_arrays(module: IrModule) -> dict[IrFunction, DebugNode]:
    """For each function, the largest variable of its own or of a function that it calls."""
    owned = []
    for function in module.reachable:
        entry = function.body[: function.body.find("!dbg")]
        aggregates = re.findall(rf"\n  (%{NAME}) = alloca ([\[%].*), align", entry)
        for register, type_name in aggregates:
            if module.types[type_name].size >= _MIN_ARRAY_BYTES and register in function.locals:
                owned.append((function, function.locals[register]))
    largest: dict[IrFunction, DebugNode] = {}
    for owner, array in sorted(owned, key=lambda pair: _get_size(pair[1]), reverse=True):
        queue = [owner]
        for function in queue:
            if function not in largest:
                largest[function] = array
                queue += module.callers.get(function.symbol, ())
    return largest


def _get_size(variable: DebugNode) -> int:
    return type_node.size_bytes if (type_node := variable.get_link("type")) else 0


def _create_step(variable: DebugNode, memory: str) -> Step:
    message = f"{variable['name']} takes {_get_size(variable)} bytes of {memory} memory"
    return Step(*variable.location, message)
