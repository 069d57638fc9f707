"""Cycles in the call graph."""

from collections.abc import Iterator
from itertools import pairwise

from clforge.checks.context import CheckContext
from clforge.checks.ir.module import IrFunction, IrModule, create_call_steps
from clforge.checks.results import RuleResult
from clforge.model.finding import Rule, Step

RULE = Rule(
    "recursion",
    "error",
    "A function calls itself, directly or through others.",
    "OpenCL C forbids recursion, yet clang builds it without a warning and may reserve stack for one call only. "
    "Deeper calls then overwrite other memory.",
    "Rewrite it as a loop, with a stack of fixed size if it needs one.",
    languages=("opencl",),
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    for cycle in _find_cycles(module):
        first = cycle[0]
        steps: list[Step] = []
        for caller, callee in pairwise([*cycle, first]):
            steps += create_call_steps(caller, callee, caller.locate_use(callee.symbol))
        through = f" through {', '.join(function.name for function in cycle[1:])}" if cycle[1:] else ""
        yield RULE.create_finding(
            f"{first.name} calls itself{through}; OpenCL C forbids recursion.",
            steps[0].file,
            steps[0].line,
            severity="error" if first in module.reachable else "warning",
            trace=(*steps[1:], *module.trace_calls(first)),
        )


def _find_cycles(module: IrModule) -> Iterator[list[IrFunction]]:
    """Cycles that share no function, by depth-first search from the kernels first."""
    seen: set[IrFunction] = set()
    for start in [*module.kernels, *module.functions.values()]:
        if start in seen:
            continue
        seen.add(start)
        path = [(start, iter(module.get_callees(start)))]
        depths = {start: 0}  # of the functions on the path that are in no cycle yet
        while path:
            callee = next(path[-1][1], None)
            if callee is None:
                depths.pop(path.pop()[0], None)
            elif callee not in seen:
                seen.add(callee)
                depths[callee] = len(path)
                path.append((callee, iter(module.get_callees(callee))))
            elif callee in depths:
                cycle = [function for function, _ in path[depths[callee] :]]
                for function in cycle:
                    depths.pop(function, None)
                yield cycle
