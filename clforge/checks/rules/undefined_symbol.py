"""Functions and variables that a kernel uses and nothing defines, with the line that uses them."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import NAME
from clforge.checks.ir.debug import unquote
from clforge.checks.ir.module import IrModule, create_call_steps
from clforge.checks.results import Location, Refinement, RuleResult, make_symbol_pattern
from clforge.checks.rules import inline_without_body
from clforge.model.common_rules import UNDEFINED_SYMBOL
from clforge.model.finding import Finding, Step


def detect(context: CheckContext) -> Iterator[RuleResult]:
    candidates = dict(_find_undefined_functions(context)) | dict(_find_undefined_variables(context.module))
    for symbol, (name, finding) in candidates.items():
        yield Refinement(UNDEFINED_SYMBOL.id, finding, make_symbol_pattern(name, symbol))
    if context.request.run_slow_rules and context.request.device_libraries:
        yield from (candidates[symbol][1] for symbol in _filter_unresolved(context, list(candidates)))


def _filter_unresolved(context: CheckContext, symbols: list[str]) -> list[str]:
    """The symbols that remain undefined after linking the device libraries and optimizing."""
    for optimized in (False, True) if context.clang.options.is_optimized else (False,):
        if symbols:
            ir = context.clang.compile_and_link(context.request.device_libraries, optimized=optimized).text
            declared = re.findall(
                rf"\n(?:declare [^@]*@({NAME})\(|@({NAME}) = external (?!.*addrspace\(3\)))", ir
            )
            symbols = [symbol for symbol in symbols if (symbol, "") in declared or ("", symbol) in declared]
    return symbols


def _find_undefined_functions(context: CheckContext) -> Iterator[tuple[str, tuple[str, Finding]]]:
    """By symbol, the name and the finding."""
    module, users = context.module, {}
    for symbol, function in module.declarations.items():
        if symbol.startswith("llvm.") or symbol == "printf" or function.is_builtin:
            continue  # provided by clang
        callers = (caller for caller in module.callers.get(symbol, ()) if caller in module.reachable)
        if user := next(filter(context.is_user_code, callers), None):
            users[function] = user
    # clang gives a function that is only declared a debug node, but not one whose definition it omits.
    may_be_inline = any(not function.node and not function.symbol.startswith("__") for function in users)
    definitions = inline_without_body.find_omitted_definitions(context) if may_be_inline else {}
    for function, user in users.items():
        use, trace = user.locate_use(function.symbol), module.trace_calls(user)
        if definition := definitions.get(function.symbol):
            trace = create_call_steps(user, definition, use) + trace
            yield (
                function.symbol,
                (definition.name, inline_without_body.create_finding(definition, trace, True)),
            )
        else:
            trace = ((function.node.create_step(),) if function.node else ()) + trace
            yield function.symbol, (function.name, _create_finding(function.name, use, trace))


def _find_undefined_variables(module: IrModule) -> Iterator[tuple[str, tuple[str, Finding]]]:
    missing = {name for name, item in module.globals.items() if not (item.is_defined or item.is_local_memory)}
    for user in module.reachable if missing else ():
        for symbol in sorted(missing.intersection(user.globals)):
            name = unquote(symbol)
            yield symbol, (name, _create_finding(name, user.locate_use(symbol), module.trace_calls(user)))
            missing.remove(symbol)


def _create_finding(name: str, use: Location, trace: tuple[Step, ...]) -> Finding:
    return UNDEFINED_SYMBOL.create_finding(
        f"{name} has no definition. Is a source file missing?", *use, trace=trace
    )
