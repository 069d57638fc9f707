"""Tests for NaN and infinity, under options that let the optimizer assume that neither occurs."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import Instruction
from clforge.checks.ir.module import IrFunction
from clforge.checks.results import Refinement, RuleResult, ScopedFinding
from clforge.model.finding import Rule
lazy from clforge.checks.ir.dataflow import get_expression

RULE = Rule(
    "finite-math",
    "warning",
    "A test for NaN or infinity is compiled with an option that assumes finite values.",
    "-cl-fast-relaxed-math, -cl-finite-math-only and -ffast-math let the optimizer replace such a test with "
    "a constant, so the code that handles the special value never runs.",
    "Test the operands before the operation, or use -cl-unsafe-math-optimizations, which keeps these tests.",
)

# Whether each option makes the compiler assume that there is no NaN, and no infinity. None leaves it as it is.
_OPTIONS: dict[str, tuple[bool | None, bool | None]] = {
    **dict.fromkeys(("-cl-fast-relaxed-math", "-cl-finite-math-only"), (True, True)),
    **dict.fromkeys(("-ffast-math", "-ffinite-math-only", "-Ofast"), (True, True)),
    **dict.fromkeys(("-fno-fast-math", "-fno-finite-math-only"), (False, False)),
    "-fno-honor-nans": (True, None),
    "-fhonor-nans": (False, None),
    "-fno-honor-infinities": (None, True),
    "-fhonor-infinities": (None, False),
}
_BUILTINS = {"NaN": r"_ZL?\d+is(?:nan|(?:un)?ordered)", "infinity": r"_ZL?\d+is(?:inf|finite)"}
_FINITE_CLASSES, _INFINITE_CLASSES = 0x1F8, 0x204  # bits of `llvm.is.fpclass`
_INFINITY = r"0x[7F]FF0{13}|0xH[7F]C00|[-+]?inf"


def detect(context: CheckContext) -> Iterator[RuleResult]:
    options: dict[str, str] = {}
    for option in context.clang.options.options:
        for kind, is_assumed in zip(_BUILTINS, _OPTIONS.get(option.text, ()), strict=False):
            options |= {} if is_assumed is None else {kind: option.text * is_assumed}
    if not any(options.values()):
        return
    module = context.module
    for function in module.reachable:
        if not context.is_user_code(function) or not re.search(
            r"fcmp |\dis[nfiou]|is\.fpclass", function.body
        ):
            continue
        for instruction in function.code:
            if name := options.get(kind := _classify_test(function, instruction)):
                location = function.get_location(instruction)
                message = f"{name} lets the optimizer remove this test for {kind}."
                fix = None if name.startswith("-cl") else "Test the operands, or add -fno-finite-math-only."
                finding = RULE.create_finding(message, *location, fix=fix, trace=module.trace_calls(function))
                yield ScopedFinding(finding, cause=name)
                yield Refinement("compile-warning", None, r"\[-Wnan-infinity-disabled\]", location)


def _classify_test(function: IrFunction, instruction: Instruction) -> str:
    """The special value that an instruction tests for, if any."""
    if instruction.opcode == "fcmp":
        left, right = (get_expression(function, operand) for operand in instruction.operands)
        if instruction.detail in ("ord", "uno") or (left == right and instruction.detail in ("une", "oeq")):
            return "NaN"
        constants = (side for side in (left, right) if isinstance(side, str))
        return "infinity" if any(re.match(_INFINITY, constant) for constant in constants) else ""
    if instruction.detail.startswith("llvm.is.fpclass") and instruction.operands[1].isdigit():
        mask = int(instruction.operands[1])
        mask = ~mask if mask & _FINITE_CLASSES == _FINITE_CLASSES else mask  # a negated test
        return "" if mask & _FINITE_CLASSES else "infinity" if mask & _INFINITE_CLASSES else "NaN"
    return next((kind for kind, pattern in _BUILTINS.items() if re.match(pattern, instruction.detail)), "")
