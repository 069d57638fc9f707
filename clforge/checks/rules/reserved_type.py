"""`long long` and `long double`, which OpenCL C reserves and clang makes 128 bits wide."""

import re
from collections.abc import Iterator

from msgspec import Struct

from clforge.checks.context import CheckContext
from clforge.checks.ir.code import Instruction
from clforge.checks.ir.debug import DebugNode
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.results import Location, Refinement, RuleResult
from clforge.model.finding import SEVERITIES, Rule, Severity, Step

RULE = Rule(
    "reserved-type",
    "error",
    "The source uses `long long` or `long double`.",
    "OpenCL C reserves these types, and clang silently makes them 128 bits wide. Buffers get 16-byte "
    "elements, and shifts, rotations and overflow no longer work as on the host.",
    "Use long or ulong, and the suffix L or UL.",
    languages=("opencl",),
)

_REPLACEMENTS = {"long long": "long", "unsigned long long": "ulong", "long double": "double"}
_GROWING = ("add", "sub", "mul", "shl")
_LITERAL = "A literal's LL suffix, or a cast, makes this expression 128 bits wide"
_LONG_DOUBLE = "An L suffix or a cast makes this a long double. Unless it is optimized away, clang crashes."
_POINTER = "This pointer is cast to one of long long, whose elements have 16 bytes here and 8 on the host."
_MESSAGE_SUFFIXES = {
    "error": ", and the upper bits change its result.",
    "warning": "; its result differs from the host's if it overflows 64 bits.",
    "note": ". That is reserved, but harmless here.",
}


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    yield Refinement(
        "compile-warning", RULE.create_finding(""), r"from '(?:unsigned )?long long'.* changes value"
    )
    has_declaration = re.search('long (?:long|double)"', module.debug.text)
    declared = list(_check_declarations(module)) if has_declaration else []
    yield from declared
    if not declared and re.search("128(?<=[ip]128)", module.code) and '__int128"' not in module.debug.text:
        for function in module.reachable:
            if " i128" in function.body:
                yield from _check_expressions(module, function)
            for location in function.find_locations(r" to fp128\b") if " fp128" in function.body else ():
                yield RULE.create_finding(_LONG_DOUBLE, *location, severity="warning", fix="Use double.")


def _check_declarations(module: IrModule) -> Iterator[RuleResult]:
    """One finding for each typedef or declaration that names the type."""
    users: dict[tuple[Location, str], dict[Step, None]] = {}
    for node in module.debug.iter_declarations():
        type_node = node.get_link("type") or node.get_link("baseType")
        if type_node and type_node.get_link("types"):  # of a function, only the result is not a variable
            type_node = _get_return_type(type_node)
        chain = list(type_node.iter_bases()) if type_node else []
        if chain and chain[-1]["name"] in _REPLACEMENTS and node.get_number("line"):
            declaration = [node, *(base for base in chain if base["tag"] == "DW_TAG_typedef")][-1]
            steps = users.setdefault((declaration.location, chain[-1]["name"]), {})
            steps[Step(*node.location, f"{node['name']} has this type")] = None
    for (location, name), steps in users.items():
        yield RULE.create_finding(
            f"{name} is reserved in OpenCL C, and 128 bits wide here.",
            *location,
            fix=f"Use {_REPLACEMENTS[name]}.",
            trace=tuple(steps)[:5],
        )


def _get_return_type(signature: DebugNode) -> DebugNode | None:
    types = signature.get_link("types")
    return None if not types or "{null" in types.text else next(iter(signature.get_links("types")), None)


class _WideValue(Struct, frozen=True):
    """A 128-bit value, compared with the result of 64-bit arithmetic."""

    bits: int  # the maximum number of significant bits
    matching_bits: int = 128  # the number of equal low bits
    is_certain: bool = False  # the other bits differ for nearly every input


def _check_expressions(module: IrModule, function: IrFunction) -> Iterator[RuleResult]:
    """128-bit temporaries are harmless unless the bits above 64 reach a result."""
    values: dict[str, _WideValue] = {}
    severities: dict[Location, Severity] = {}
    casts: dict[Location, None] = {}
    for instruction in function.code:
        if instruction.type == "i128" and instruction.opcode in ("load", "store", "getelementptr"):
            # No variable has the type, so the address came from a cast.
            casts[function.get_location(instruction)] = None
        elif "i128" in (instruction.type, *instruction.types):
            operands = [values.get(operand) or _classify_operand(operand) for operand in instruction.operands]
            value = values[instruction.result] = _compute_result(instruction, operands)
            used_bits = int(instruction.type[1:]) if instruction.opcode == "trunc" else 0
            severity: Severity = "error" if value.is_certain else "warning"
            if (128 if instruction.opcode == "icmp" else used_bits) <= value.matching_bits:
                severity = "note"
            location = function.get_location(instruction)
            severities[location] = min(severity, severities.get(location, severity), key=SEVERITIES.index)
    for location in casts:
        yield RULE.create_finding(_POINTER, *location, fix="Use ulong.", trace=module.trace_calls(function))
    for location, severity in severities.items():
        trace = () if severity == "note" else module.trace_calls(function)
        if location not in casts:
            yield RULE.create_finding(
                _LITERAL + _MESSAGE_SUFFIXES[severity], *location, severity=severity, trace=trace
            )


def _classify_operand(operand: str) -> _WideValue:
    if operand.isdigit():
        return _WideValue(int(operand).bit_length())
    return _WideValue(128, 64) if operand.startswith("-") else _WideValue(64)  # no ulong equals `~0ULL`


def _compute_result(operation: Instruction, operands: list[_WideValue]) -> _WideValue:
    opcode = operation.opcode
    if opcode in ("zext", "sext"):
        return _WideValue(int(operation.types[0][1:]))
    bits = max((operand.bits for operand in operands), default=64)
    matching_bits = min((operand.matching_bits for operand in operands), default=128)
    is_certain = any(operand.is_certain for operand in operands)
    constants = [int(operand) for operand in operation.operands if operand.isdigit()]
    distance = int(operation.operands[1]) if "sh" in opcode and operation.operands[1].isdigit() else 63
    if opcode == "and":
        bits = min(operand.bits for operand in operands)
        return _WideValue(bits) if bits <= matching_bits else _WideValue(bits, matching_bits, is_certain)
    if opcode in ("lshr", "ashr"):  # extracting the upper half shows that 128 bits are intended
        is_exact = matching_bits == 128 or distance >= 64
        return _WideValue(64) if is_exact else _WideValue(64, matching_bits - distance, is_certain)
    if opcode.endswith(("div", "rem")):
        return _WideValue(bits, 128 if matching_bits == 128 else 0, is_certain)
    if opcode in ("add", "sub", "shl"):
        bits = operands[0].bits + distance if opcode == "shl" else bits + 1
    elif opcode == "mul":
        bits = sum(operand.bits for operand in operands)
        is_certain = is_certain or any(constant >> 60 for constant in constants)  # a hash's multiplier
    overflows = bits > 64 and opcode in _GROWING
    return _WideValue(bits, min(matching_bits, 64) if overflows else matching_bits, is_certain)
