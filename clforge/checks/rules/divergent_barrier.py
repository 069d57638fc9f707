"""Barriers that only some work-items of a group reach."""

from collections.abc import Iterator
from functools import cache, partial

from clforge.checks.context import CheckContext
from clforge.checks.ir.builtins import BARRIERS
from clforge.checks.ir.module import IrFunction, IrModule, create_call_steps
from clforge.checks.results import RuleResult
from clforge.model.common_rules import DIVERGENT_BARRIER
from clforge.model.finding import Finding, Step
lazy from clforge.checks.ir.divergence import FunctionDivergence, ModuleDivergence, find_varying_parameters


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    paths = module.find_builtin_callers(BARRIERS)
    # The first pass parses no callee, and finds nothing in most sources.
    if paths and any(_find_barriers(module, paths, follow_calls=False)):
        yield from _find_barriers(module, paths, follow_calls=True)


def _find_barriers(module: IrModule, paths: dict[str, str], *, follow_calls: bool) -> Iterator[Finding]:
    get_analysis = cache(partial(ModuleDivergence, module, follow_calls=follow_calls))
    queue: list[tuple[IrFunction, frozenset[str], frozenset[str], tuple[Step, ...]]] = []
    for kernel in module.kernels:
        if kernel.symbol in paths:
            unit_axes = frozenset(str(axis) for axis, size in enumerate(kernel.group_size) if size == 1)
            queue.append((kernel, frozenset(), unit_axes, ()))
    seen, reported = set(), set()
    for function, parameters, unit_axes, calls in queue:
        code = function.parse_prefix(function.find_last_call_end(paths))
        divergence = FunctionDivergence(code, parameters, get_analysis(unit_axes))
        for index, block in enumerate(code.blocks):
            for call in (call for call in block if call.opcode == "call" and call.detail in paths):
                location, callee = function.get_location(call), module.functions.get(call.detail)
                branch = divergence.branches.get(index)
                if branch and (origin := function.get_location(branch)) not in reported:
                    reported.add(origin)  # one finding for each condition
                    callee_text = (
                        f"this call of {callee.name}, which has a barrier" if callee else "this barrier"
                    )
                    message = f"Work-items that take the other branch on line {origin[1]} never reach {callee_text}."
                    cause = Step(*origin, "this condition differs between work-items")
                    trace = (cause, *_trace_to_barrier(module, callee, paths), *calls)
                    yield DIVERGENT_BARRIER.create_finding(message, *location, trace=trace)
                elif callee and not branch:
                    key = callee, find_varying_parameters(callee, call, divergence.registers), unit_axes
                    if key not in seen:
                        seen.add(key)
                        queue.append((*key, create_call_steps(function, callee, location) + calls))


def _trace_to_barrier(module: IrModule, function: IrFunction | None, paths: dict[str, str]) -> Iterator[Step]:
    while function:
        symbol = paths[function.symbol]
        if symbol not in module.functions:
            yield Step(*function.locate_use(symbol), "the barrier is here")
        function = module.functions.get(symbol)
