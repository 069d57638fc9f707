"""Barriers whose flags omit the address space of the data that passes through them."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.builtins import FENCE_FLAGS, FLAGGED_BARRIERS
from clforge.checks.ir.module import IrFunction, IrModule, has_store
from clforge.checks.results import RuleResult
from clforge.model.finding import Rule, Step
lazy from clforge.checks.ir.exchanges import ExchangeFinder

RULE = Rule(
    "barrier-flags",
    "warning",
    "A barrier's flags omit the address space of the data that work-items exchange across it.",
    "A barrier orders memory accesses only in the address spaces that its flags name. In the others, a "
    "work-item may read a stale value.",
    "Add CLK_LOCAL_MEM_FENCE or CLK_GLOBAL_MEM_FENCE to the flags.",
    languages=("opencl",),
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    barriers = module.find_builtin_callers(FLAGGED_BARRIERS)
    for space, flag in FENCE_FLAGS.items():
        # Text searches exclude most kernels, so that they need not be parsed.
        functions = [function for function in module.reachable if function.symbol in barriers]
        weak = module.find_callers(
            function.symbol for function in functions if _may_omit_flag(function, flag)
        )
        functions = [function for function in functions if function.symbol in weak]
        late = module.find_callers(
            f.symbol for f in functions if _may_store_before_barrier(module, f, weak, space)
        )
        for kernel in (kernel for kernel in module.kernels if kernel.symbol in late):
            yield from _check_kernel(module, kernel, space)


def _check_kernel(module: IrModule, kernel: IrFunction, space: str) -> Iterator[RuleResult]:
    reported = set()
    for store, load, barrier in ExchangeFinder(module, kernel, space).exchanges:
        if barrier and barrier not in reported:
            reported.add(barrier)
            flag = f"CLK_{space.upper()}_MEM_FENCE"
            yield RULE.create_finding(
                f"Work-items exchange __{space} data across this barrier, and its flags omit {flag}.",
                *barrier,
                fix=f"Add {flag} to the flags.",
                trace=(Step(*store.location, "written here"), Step(*load.location, "read here")),
            )


def _may_omit_flag(function: IrFunction, flag: int) -> bool:
    arguments = re.findall(rf"@(?:{FLAGGED_BARRIERS})\w*\(i32 (?:noundef )?([^,)]+)", function.body)
    return any(not (argument.isdigit() and int(argument) & flag) for argument in arguments)


def _may_store_before_barrier(
    module: IrModule, function: IrFunction, callees: dict[str, str], space: str
) -> bool:
    end = function.find_last_call_end(
        [*callees, *(name for name in function.calls if re.match(FLAGGED_BARRIERS, name))]
    )
    text = function.body if function.has_back_edge(end) else function.body[:end]
    writers = module.find_writers(space)
    return has_store(text, space) or any(
        f"@{symbol}(" in text for symbol in function.calls if symbol in writers
    )
