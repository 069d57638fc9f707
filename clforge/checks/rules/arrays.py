"""Array declarations that cannot be what was intended."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import NAME
from clforge.checks.results import Refinement, RuleResult
from clforge.model.finding import Finding, Rule, Step

ZERO_LENGTH_ARRAY = Rule(
    "zero-length-array",
    "warning",
    "An array has no elements.",
    "Its length is usually computed from defines whose values do not fit together. Loops over the array "
    "then do nothing, and any other access is out of bounds.",
    "Check the defines that the length depends on, and reject invalid values with #error.",
)

_ZERO_LENGTH = r"(?:\[\d+ x )*\[0 x "
_OVERALIGNED = (
    r"size of array element of type '(?:\w+ )*(\w+)'.* isn't a multiple of its alignment \((\d+) bytes\)"
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    yield from _find_zero_length_arrays(context)
    yield from _refine_alignment_errors(context)


def _find_zero_length_arrays(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    if "[0 x " not in module.code:
        return
    nodes = [
        item.node for item in module.globals.values() if item.is_defined and re.match(_ZERO_LENGTH, item.type)
    ]
    for function in module.reachable:
        nodes += map(function.locals.get, re.findall(rf"(%{NAME}) = alloca {_ZERO_LENGTH}", function.body))
    for node in filter(None, nodes):
        yield ZERO_LENGTH_ARRAY.create_finding(f"The array {node['name']} has length 0.", *node.location)


def _refine_alignment_errors(context: CheckContext) -> Iterator[RuleResult]:
    """Locates the typedef whose alignment exceeds its size, which clang's error for the array does not."""
    matches = (re.match(_OVERALIGNED, diagnostic.message) for diagnostic in context.diagnostics)
    for name, alignment in dict.fromkeys(match.groups() for match in matches if match):
        tree = context.clang.parse("-Xclang", "-ast-dump", "-Xclang", f"-ast-dump-filter={name}").text
        typedefs = re.findall(rf"(?m)^Type\w+Decl [^<]*<(.+?):(\d+):\d+[,>].* {name} '", tree)
        message = f"{name} is declared here with an alignment of {alignment} bytes"
        trace = tuple(
            Step(context.clang.normalize_path(file), int(line), message) for file, line in typedefs[:1]
        )
        fix = (
            f"Move __attribute__((aligned({alignment}))) from the typedef {name} to the arrays that need it."
        )
        refined = Finding("compile-error", "error", "", fix=fix, trace=trace)
        yield Refinement(refined.rule, refined, rf"size of array element of type '(?:\w+ )*{name}'")
