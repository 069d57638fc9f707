"""Addresses, the arrays that they point into, and whether an access stays inside."""

import re
from collections.abc import Callable, Iterator
from math import gcd

from msgspec import Struct

from clforge.checks.ir.code import Instruction
from clforge.checks.ir.debug import DebugNode
from clforge.checks.ir.module import IrFunction, IrModule
from clforge.checks.ir.values import (
    MAX_ALIGNMENT,
    UNKNOWN,
    Member,
    Value,
    Variable,
    get_bit_width,
    get_exact,
    to_signed,
)

_COPY = r"_Z21async_work_group_copyPU3AS\d(?:Dv(\d+)_)?(\w)"
_MANGLED_BYTES = {
    letter: 1 << power for power, letters in enumerate(("ach", "stD", "ijf", "lmd")) for letter in letters
}

type Lookup = Callable[[str], Value | None]


class Operand(Struct, gc=False):
    """Memory that a builtin accesses through one of its arguments."""

    index: int
    size: int
    writes: bool
    offset: int = 0
    weight: float = 0.0  # of the values that gave the offset and the size


class Overrun(Struct, frozen=True):
    register: str  # of a member array
    type: str
    declaration: DebugNode | None
    span: range  # in bytes from the array's start
    required_weight: float  # the least weight of a path on which the overrun is certain


class Memory:
    def __init__(self, module: IrModule) -> None:
        self._module = module
        self._types = module.types
        self._addresses: dict[object, Value | None] = {}

    def get_global_address(self, symbol: str) -> Value | None:
        if symbol not in self._addresses:
            self._addresses[symbol] = None
            if (found := self._module.globals.get(symbol)) and found.is_defined:
                self._addresses[symbol] = Value(0, variable=Variable(found.type, found.node, found.alignment))
            elif found:
                self._addresses[symbol] = Value(0, variable=Variable("", found.node, MAX_ALIGNMENT))
        return self._addresses[symbol]

    def get_private_address(self, function: IrFunction, alloca: Instruction) -> Value | None:
        if (key := (function, alloca.result)) not in self._addresses:
            variable = Variable(
                alloca.type, function.locals.get(alloca.result), alloca.alignments[0], function
            )
            self._addresses[key] = Value(0, variable=variable)
        return self._addresses[key]

    def create_arguments(self, kernel: IrFunction) -> tuple[Value | None, ...]:
        """A distinct buffer for each pointer. The runtime aligns local memory only as its type requires."""
        arguments: list[Value | None] = []
        for register, type_name in kernel.parameters.items():
            declared = re.search(rf"align (\d+)[^,]* {re.escape(register)}[,)]", kernel.header)
            alignment = int(declared[1]) if declared and type_name == "ptr3" else MAX_ALIGNMENT
            variable = Variable("", kernel.locals.get(f"{register.removesuffix('.coerce')}.addr"), alignment)
            arguments.append(Value(0, variable=variable) if type_name.startswith("ptr") else None)
        return tuple(arguments)

    def compute_address(self, step: Instruction, values: list[Value | None]) -> Value | None:
        """The result of a `getelementptr`. Even in an unknown struct, a member array has known bounds."""
        base = values[0] or UNKNOWN
        offset, weight, modulus, member = base.number, base.weight, base.modulus, base.member
        type_name = ""
        for position in range(1, len(values)):
            index = values[position] or UNKNOWN
            weight = max(weight, index.weight)
            if type_name and self._types[type_name].fields:
                start, type_name = self._types[type_name].fields[index.number]
                offset += start
                is_array = self._types[type_name].count > 1  # a last member `[1]` stands for any length
                member = Member(step.result, type_name) if is_array else None
                continue
            type_name = self._types[type_name].element if type_name else step.type
            if not type_name:
                return None
            size = self._types[type_name].size
            distance = to_signed(index.number, get_bit_width(step.types[position])) * size
            offset, modulus = offset + distance, gcd(modulus, index.modulus * size)
            if member and (distance or index.modulus):
                member = (
                    None if index.modulus else Member(member.register, member.type, member.offset + distance)
                )
        if base.variable is None:
            return Value(0, weight, 1, None, member) if member else None
        return Value(offset % modulus if modulus else offset, weight, modulus, base.variable, member)

    def iter_operands(self, call: Instruction, arguments: list[Value | None]) -> Iterator[Operand]:
        """The accesses of a copy, a fill, `vloadn`, `vstoren` or a builtin with a pointer result."""
        values, last = list(map(get_exact, arguments)), len(arguments) - 1
        if call.detail.startswith(("llvm.memcpy", "llvm.memmove", "llvm.memset")):
            if (size := values[2]) and size.number:
                if "memset" not in call.detail:
                    yield Operand(1, size.number, False, 0, size.weight)
                yield Operand(0, size.number, True, 0, size.weight)
        elif (vector := re.match(r"_Z\dv(load|store)\d", call.detail)) and (index := values[-2]):
            writes = vector[1] == "store"
            count, _, element = (call.types[0] if writes else call.type)[1:-1].partition(" x ")
            if element:
                size_bytes = int(count) * self._types[element].size
                yield Operand(
                    last, size_bytes, writes, to_signed(index.number, 64) * size_bytes, index.weight
                )
        elif (copy := re.match(_COPY, call.detail)) and (length := values[2]) and length.number:
            size_bytes = length.number * _MANGLED_BYTES[copy[2]] * int((copy[1] or "1").replace("3", "4"))
            yield Operand(0, size_bytes, True, 0, length.weight)
            yield Operand(1, size_bytes, False, 0, length.weight)
        elif (name := re.match(r"_Z\d+(atom|sincos|fract|modf)", call.detail)) and call.type != "void":
            yield Operand(
                0 if name[1] == "atom" else last, self._types[call.type].size, "load" not in call.detail
            )

    def check_subscript(self, function: IrFunction, pointer: str, get_value: Lookup) -> Overrun | None:
        """An index outside the declared length, even if the array's address is unknown."""
        definitions = function.code.definitions
        step = definitions.get(pointer)
        while step and step.opcode == "getelementptr" and len(step.operands) > 1 and step.operands[1] == "0":
            layout = self._types[step.type]
            index = get_exact(get_value(step.operands[2])) if layout.count > 1 and step.operands[2:] else None
            number = to_signed(index.number, get_bit_width(step.types[2])) if index else 0
            if index and not 0 <= number < layout.count:
                variable = (get_value(function.code.find_base_pointer(step.operands[0])) or UNKNOWN).variable
                declaration = None
                if variable and variable.type and not variable.type.startswith("%struct"):
                    declaration = (
                        variable.declaration if self._types[variable.type].size == layout.size else None
                    )
                size = layout.size // layout.count
                span = range(number * size, (number + 1) * size)
                return Overrun(step.operands[0], step.type, declaration, span, index.weight)
            step = definitions.get(step.operands[0])
        return None

    def check_address(self, pointer: Value, size: int, writes: bool) -> Overrun | None:
        variable, member = pointer.variable, pointer.member
        if variable and variable.type and variable.declaration and not pointer.modulus:
            start, end = pointer.number, self._types[variable.type].size
            if start < 0 or start + size > end:
                # Code may use only the start of a wide read.
                weight = float("inf") if 0 <= start < end and not writes else pointer.weight
                return Overrun("", variable.type, variable.declaration, range(start, start + size), weight)
        if member and not 0 <= member.offset <= self._types[member.type].size - size:
            # Code may run into the next member on purpose.
            span = range(member.offset, member.offset + size)
            return Overrun(member.register, member.type, None, span, float("inf"))
        return None


def add_offset(pointer: Value, offset: int, weight: float) -> Value:
    member = pointer.member and Member(
        pointer.member.register, pointer.member.type, pointer.member.offset + offset
    )
    return Value(
        pointer.number + offset, max(pointer.weight, weight), pointer.modulus, pointer.variable, member
    )
