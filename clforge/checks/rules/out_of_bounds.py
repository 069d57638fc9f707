"""Accesses outside an array, at an index that the source itself fixes."""

from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.ir.debug import unquote
from clforge.checks.ir.module import IrModule
from clforge.checks.results import Refinement, RuleResult, ScopedFinding
from clforge.model.common_rules import OUT_OF_BOUNDS
from clforge.model.finding import Finding
lazy from clforge.checks.ir.memory import Overrun
lazy from clforge.checks.ir.trace import Site

type _Record = tuple[Site, Overrun, bool]


def detect(context: CheckContext) -> Iterator[RuleResult]:
    groups: dict[object, list[_Record]] = {}
    for site, overrun, writes in context.trace.overruns:
        groups.setdefault((site.location, overrun.declaration), []).append((site, overrun, writes))
    for records in groups.values():
        site, overrun, writes = max(records, key=lambda record: _is_certain(*record[:2]))
        max_end = max(record[1].span.stop for record in records)
        cause = overrun.declaration.describe() if overrun.declaration else ""
        yield ScopedFinding(_create_finding(context.module, site, overrun, writes, max_end), cause=cause)
        yield Refinement("compile-warning", None, r"\[-W(?:array-bounds|fortify-source)\]", site.location)


def _is_certain(site: Site, overrun: Overrun) -> bool:
    if not site.weight or site.weight < overrun.required_weight:
        return False
    is_guarded_literal = site.weight < 1 and not overrun.required_weight
    return not (is_guarded_literal and _is_index_tested(site, overrun.span.start // len(overrun.span)))


def _is_index_tested(site: Site, index: int) -> bool:
    """Whether a literal index has a guard such as `if (count > 2)` or `case 2:`, as in an unrolled loop."""
    code = site.function.code
    bypasses = code.list_bypasses(0, code.find_block(site.instruction))
    # A `return` or the end of a then-branch has no condition, so the branch before it is the guard.
    guards = (code.blocks[block if code.successors[block][1:] else block - 1][-1] for block in bypasses)
    for guard in guards:
        test = code.definitions.get(guard.operands[0]) if guard.opcode == "br" and guard.operands else guard
        literals = test.operands if test and test.opcode in ("icmp", "switch") else ()
        if index > 0 and (str(index) in literals or str(index + 1) in literals):
            return True
    return False


def _create_finding(module: IrModule, site: Site, overrun: Overrun, writes: bool, max_end: int) -> Finding:
    """`max_end` is the highest end offset of any access on this line."""
    span, node = overrun.span, overrun.declaration
    name = node["name"] if node else _get_member_name(module, overrun.register)
    layout = module.types[overrun.type]
    step = len(span)
    extent = f"bytes {span[0]} to {span[-1]}" if step > 1 else f"byte {span[0]}"
    message = f"{extent} of {name}, which has {layout.size} bytes."
    fix = None
    if layout.count * step == layout.size and not span.start % step:
        message = f"index {span.start // step} of {name}, which has {layout.count} elements."
        if max_end == layout.size * step and step > 1:
            message += f" The loop runs to {layout.size}, which is its sizeof in bytes."
            fix = f"Divide the sizeof by that of one element, which is {step}."
    elif step == layout.size * (layout.size // layout.count if layout.count else 0):
        fix = f"The length is a sizeof in bytes. Divide it by that of one element, {step // layout.size}."
    elif not layout.element and not layout.fields and overrun.type[0] != "<":
        fix = f"{name} is a scalar. If it is used as an array, declare it as one."
    verb, is_certain = "write" if writes else "read", _is_certain(site, overrun)
    return OUT_OF_BOUNDS.create_finding(
        f"{verb.title()}s {message}" if is_certain else f"May {verb} {message}",
        *site.location,
        severity="error" if is_certain else "warning",
        fix=fix,
        trace=site.trace_calls() + ((node.create_step(),) if node else ()),
    )


def _get_member_name(module: IrModule, register: str) -> str:
    """clang names a member's address after the member, and adds a number if that name is taken."""
    name = unquote(register[1:])
    while f'DW_TAG_member, name: "{name}"' not in module.debug.text:
        if not name[-1:].isdigit():
            return "an inner array"
        name = name[:-1]
    return name
