"""Private memory that is read before it is written. Both clang's analysis and the interpreter find some."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Literal

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import BINARY_OPS, CAST_OPS, Instruction
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import Refinement, RuleResult, ScopedFinding
from clforge.model.common_rules import UNINITIALIZED_READ
from clforge.model.finding import Step
lazy from clforge.checks.ir.dataflow import get_expression, iter_uses
lazy from clforge.checks.ir.trace import MemoryAccess, Trace

RULE = UNINITIALIZED_READ
FLAGS = ("-Wuninitialized", "-Wno-uninitialized-const-reference")

_DIAGNOSTIC = r"variable '(.+?)' is (?:uninitialized when used|used uninitialized (whenever .*) \[)"
_SELECTORS = r"select|shuffle|update\.dpp|permlane"  # builtins that may ignore an argument
_MASKING_OPS = ("and", "shl", "lshr", "ashr")  # they may discard every uninitialized bit
_ARITHMETIC = {
    *BINARY_OPS - {"and"},
    "fadd",
    "fsub",
    "fmul",
    "fdiv",
    "icmp",
    "fcmp",
    "getelementptr",
    "br",
    "switch",
}
_CONVERSIONS = {
    *CAST_OPS,
    "fpext",
    "fptrunc",
    "fptosi",
    "fptoui",
    "sitofp",
    "uitofp",
    "fneg",
    "extractelement",
}


def detect(context: CheckContext) -> Iterator[RuleResult]:
    by_line: dict[object, ScopedFinding] = {}
    for scoped in sorted([*_convert_diagnostics(context), *_check_trace(context)], key=_is_warning):
        by_line.setdefault((scoped.finding.file, scoped.finding.line), scoped)
    yield from by_line.values()
    for diagnostic in context.diagnostics:
        if match := re.match(_DIAGNOSTIC, diagnostic.message):
            yield Refinement("compile-warning", None, re.escape(match[0]), context.clang.locate(diagnostic))


def _is_warning(scoped: ScopedFinding) -> bool:
    return scoped.finding.severity == "warning"


def _check_trace(context: CheckContext) -> Iterator[ScopedFinding]:
    reported = set()
    for read in context.trace.uninitialized_reads:
        access, node = read.access, read.access.variable.declaration
        is_certain = not read.is_conditional and access.site.weight >= access.pointer.weight
        if (key := (id(access.site.instruction), access.variable, is_certain)) in reported:
            continue
        reported.add(key)
        use = _classify_use(context.module, access.site.function, access.site.instruction)
        is_likely = is_certain and use in ("certain", "likely")
        if node and context.is_user_code(node) and use and (is_likely or not read.is_partial):
            is_certain = is_certain and use == "certain" and not _may_follow_write(context.trace, access)
            subject = f"{_describe_part(context.module, access)} of " * read.is_partial + node["name"]
            finding = RULE.create_finding(
                f"{'Reads' if is_certain else 'May read'} {subject} before it is initialized.",
                *access.site.location,
                severity="error" if is_certain else "warning",
                trace=(*access.site.trace_calls(), node.create_step()),
            )
            yield ScopedFinding(finding, cause=node.describe())


def _may_follow_write(trace: Trace, read: MemoryAccess) -> bool:
    """Whether an outer loop may skip the inner loop with the read until it has written the variable."""
    loops = read.site.find_loops()
    if len(loops) < 2 or not read.site.is_guarded:
        return False
    writes = (access for access in trace.accesses if access.writes and access.variable is read.variable)
    return any(0 < len(loops & write.site.find_loops()) < len(loops) for write in writes)


def _convert_diagnostics(context: CheckContext) -> Iterator[ScopedFinding]:
    module = context.module
    for diagnostic in context.diagnostics:
        if not (match := re.match(_DIAGNOSTIC, diagnostic.message)):
            continue
        location, (name, condition) = context.clang.locate(diagnostic), match.groups()
        if not (function := module.find_function(location)) or function not in module.reachable:
            continue
        variables = {register: node for register, node in function.locals.items() if node["name"] == name}
        declarations = [node for node in variables.values() if node.location <= location][-1:]
        loads = (load for load in function.code if load.opcode == "load" and load.operands[0] in variables)
        uses = (
            _classify_use(module, function, load) for load in loads if function.get_location(load) == location
        )
        notes = (
            note for note in diagnostic.notes if condition and note.file and "use occurs" in note.message
        )
        steps = [Step(*context.clang.locate(note), f"{name} is read here") for note in notes]
        finding = RULE.create_finding(
            f"{name} is not initialized {condition}."
            if condition
            else f"Reads {name} before it is initialized.",
            *location,
            severity="error" if not condition and "certain" in uses else "warning",
            trace=(*steps, *module.trace_calls(function), *(node.create_step() for node in declarations)),
        )
        yield ScopedFinding(finding, cause="".join(node.describe() for node in declarations))


def _classify_use(
    module: IrModule, function: IrFunction, read: Instruction
) -> Literal["certain", "likely", "possible"] | None:
    """Whether a value reaches a result. Copying it within private memory is harmless, as is replacing part of it.

    The use is "likely" if code always computes with the value, but may discard what it computed.
    """
    if not read.result:  # a copy of a struct
        return "certain" if _is_shared(module, function, read.operands[0], read.types[0]) else None
    users = function.code.users.get(read.result, ())
    if [user.operands for user in users] == [[read.result, read.operands[0]]]:
        return None  # `int x = x;`, the idiom that silences compilers
    result: Literal["possible"] | None = None
    for owner, user, operand in iter_uses(
        module, function, read.result, lambda user: user.opcode in _CONVERSIONS
    ):
        if user.opcode in ("load", "store"):
            is_used = operand == user.operands[-1] or _is_shared(
                module, owner, user.operands[-1], user.types[-1]
            )
        else:
            is_used = user.opcode in _ARITHMETIC or (
                user.opcode == "call" and not re.search(_SELECTORS, user.detail)
            )
        if is_used:
            # In another block, a condition may exclude the undefined value.
            block = owner.code.find_block(user)
            if (
                block == (function.code.find_block(read) if owner is function else 0)
                or function.symbol in owner.calls
            ):
                return "certain" if _has_effect(module, function, read) else "likely"
            result = "possible"
    return result


def _has_effect(module: IrModule, function: IrFunction, read: Instruction) -> bool:
    """Whether a value, or one computed from it, always decides an address, a branch or a stored result."""
    address = get_expression(function, read.operands[0])
    may_be_skipped = partial(_may_be_skipped, function, function.code.find_block(read))
    for owner, user, operand in iter_uses(module, function, read.result, _is_computation, may_be_skipped):
        if user.opcode == "store" and operand != user.operands[-1]:
            is_accumulated = owner is function and get_expression(owner, user.operands[-1]) == address
            if is_accumulated or _is_shared(module, owner, user.operands[-1], user.types[-1]):
                return True
        elif user.opcode not in _MASKING_OPS and (user.opcode != "call" or _reads_arguments(user)):
            return True
    return False


def _reads_arguments(call: Instruction) -> bool:
    """Inline assembly has no callee, and may only write an operand that is declared with `+`."""
    return bool(call.detail) and not re.search(_SELECTORS, call.detail)


def _is_computation(user: Instruction) -> bool:
    if user.opcode == "call":
        return bool(user.result) and not user.has_pointer_argument and _reads_arguments(user)
    return bool(user.result) and user.opcode not in ("load", "getelementptr", *_MASKING_OPS)


def _may_be_skipped(function: IrFunction, start: int, owner: IrFunction, user: Instruction) -> bool:
    """Whether a condition can exclude `user` after block `start` of `function` ran."""
    code, block = owner.code, owner.code.find_block(user)
    if owner is not function:
        return function.symbol not in owner.calls and bool(code.list_bypasses(0, block))
    if block > start and set(code.list_loops(start)) - set(code.list_loops(block)):
        return False  # it uses the result of the whole loop
    return block < start or bool(code.list_bypasses(start, block))


def _is_shared(module: IrModule, function: IrFunction, pointer: str, pointer_type: str) -> bool:
    """A generic pointer counts only in a kernel, where one that is not derived from a variable is a buffer."""
    base = function.code.definitions.get(function.code.find_base_pointer(pointer))
    if pointer_type != "ptr":
        return pointer_type != "ptr5"
    return not (base and base.opcode == "alloca") and function in map(module.get_kernel_body, module.kernels)


def _describe_part(module: IrModule, access: MemoryAccess) -> str:
    layout, start = module.types[access.variable.type], access.pointer.number
    if layout.count * access.size == layout.size:
        return f"element {start // access.size}"
    type_node = access.variable.declaration and access.variable.declaration.get_link("type")
    for member in type_node.list_members() if type_node and layout.fields else ():
        if (member.get_number("offset") // 8, member.size_bytes) == (start, access.size):
            return f"member {member['name']}"
    return f"byte {start}"
