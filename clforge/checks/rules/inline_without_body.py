"""C99 `inline` definitions, which provide no function to call."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import Refinement, RuleResult, ScopedFinding, make_symbol_pattern
from clforge.model.common_rules import UNDEFINED_SYMBOL
from clforge.model.finding import Finding, Rule, Step

RULE = Rule(
    "inline-without-body",
    "warning",
    "A function is `inline` but not `static`.",
    "As in C99, such a definition emits no body. The program links only as long as the optimizer inlines "
    "every call, so it fails without optimization, or when the function grows.",
    "Write `static inline`.",
    languages=("opencl",),
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    for function in module.reachable:
        if not function.header.startswith("define available_externally"):
            continue
        attributes = " ".join(module.attributes[group] for group in re.findall(r"#\d+", function.header))
        if "alwaysinline" in attributes:
            continue
        is_error = "noinline" in attributes or not context.clang.options.is_optimized
        finding = create_finding(function, module.trace_calls(function), is_error)
        yield ScopedFinding(finding, cause=RULE.id)
        yield Refinement(UNDEFINED_SYMBOL.id, finding, make_symbol_pattern(function.name, function.symbol))


def find_omitted_definitions(context: CheckContext) -> dict[str, IrFunction]:
    """The module's functions under GNU semantics, which define even an `inline` function that is `noinline`."""
    if not RULE.supports(context.request.recipe.language):
        return {}
    output = context.clang.compile_to_ir(["-fgnu89-inline"], [])
    return IrModule(output.text if output.succeeded else "", context.clang.normalize_path).functions


def create_finding(function: IrFunction, trace: tuple[Step, ...], is_error: bool) -> Finding:
    message = f"{function.name} is inline but not static, so a call that is not inlined has no body."
    return RULE.create_finding(
        message, *function.location, severity="error" if is_error else None, trace=trace
    )
