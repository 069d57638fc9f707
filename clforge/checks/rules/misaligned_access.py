"""Accesses through a cast pointer, whose type needs more alignment than its address is known to have."""

import re
from collections.abc import Iterator
from math import gcd

from clforge.checks.context import CheckContext
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.model.finding import Finding, Rule
lazy from clforge.checks.ir.trace import MemoryAccess

RULE = Rule(
    "misaligned-access",
    "warning",
    "A cast raises a pointer's alignment, and nothing guarantees that the address has it.",
    "The compiler relies on the type's alignment when it selects instructions and computes addresses. "
    "A misaligned access may fault or use other bytes, depending on the GPU and the address space.",
    "Use vloadn and vstoren, or make the offset a multiple of the alignment.",
)

# A pointer converted to an integer, or a remainder compared with zero.
_ALIGNMENT_TEST = (
    r" = ptrtoint | = (?:and .*, (?:1|3|7|15|31)|[su]rem .*, (?:2|4|8|16|32)),.*\n.* = icmp (?:eq|ne) .*, 0,"
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    reported = set()
    for access in context.trace.accesses:
        pointer, variable, site = access.pointer, access.variable, access.site
        required = access.alignment
        known = gcd(variable.alignment, pointer.number, pointer.modulus)
        if required <= known or not variable.declaration or not context.is_user_code(variable.declaration):
            continue
        period = gcd(variable.alignment, pointer.modulus, required)
        is_certain = pointer.number % period != 0 and site.weight >= pointer.weight
        if (key := (id(site.instruction), variable, is_certain)) in reported:
            continue
        reported.add(key)
        if site.is_guarded and any(re.search(_ALIGNMENT_TEST, call.function.body) for call in site):
            continue
        yield ScopedFinding(_create_finding(access, known, is_certain), cause=variable.declaration.describe())


def _create_finding(access: MemoryAccess, known: int, is_certain: bool) -> Finding:
    variable, required = access.variable, access.alignment
    reason, fix = f"its offset in {variable.name} is only known to be a multiple of {known}", None
    if is_certain:
        reason = f"its offset in {variable.name} is not a multiple of {required}"
    elif variable.alignment < required:
        reason = f"{variable.name} is only aligned to {variable.alignment}"
        fix = f"Declare {variable.name} with __attribute__((aligned({required}))), or use vloadn and vstoren."
    return RULE.create_finding(
        f"This {'store' if access.writes else 'load'} needs an address aligned to {required} bytes, but {reason}.",
        *access.site.location,
        severity="error" if is_certain else "warning",
        fix=fix,
        trace=access.site.trace_calls(),
    )
