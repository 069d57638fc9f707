"""Known integers and addresses, and LLVM's arithmetic on them."""

import operator
import re
from collections.abc import Callable
from functools import cache
from math import gcd

from msgspec import Struct

from clforge.checks.ir.code import Instruction
from clforge.checks.ir.debug import DebugNode
from clforge.checks.ir.module import IrFunction

MAX_ALIGNMENT = 128  # of a `double16`, and the least that a buffer has


class Variable(Struct, eq=False):
    """A variable in memory, or the buffer behind a kernel argument."""

    type: str  # empty if the host decides the size
    declaration: DebugNode | None  # None for clang's temporaries
    alignment: int
    owner: IrFunction | None = None  # of private memory

    @property
    def name(self) -> str:
        return self.declaration["name"] if self.declaration else "a temporary"


class Member(Struct, frozen=True, gc=False):
    """A position in an array inside a struct."""

    register: str
    type: str
    offset: int = 0


class Value(Struct, frozen=True, gc=False):
    """An integer, or an address as a byte offset. It is `number` plus an unknown multiple of `modulus`."""

    number: int
    weight: float = 0.0  # of the path that computed it; 0 for a constant
    modulus: int = 0
    variable: Variable | None = None
    member: Member | None = None

    def with_weight(self, weight: float) -> Value:
        return Value(self.number, weight, self.modulus, self.variable, self.member)


type Variables = dict[str, Value]

UNKNOWN = Value(0, modulus=1)


@cache
def get_bit_width(type_name: str) -> int:
    return int(type_name[1:]) if type_name.startswith("i") else 64


def to_signed(number: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (number + half) % (half << 1) - half


def get_exact(value: Value | None) -> Value | None:
    return None if value is None or value.modulus else value


def join_values(left: Value, right: Value) -> Value | None:
    """What is known of a value that is `left` or `right`."""
    if left.variable is not right.variable:
        return None
    modulus = gcd(left.modulus, right.modulus, left.number - right.number)
    weight, member = max(left.weight, right.weight), left.member if left.member == right.member else None
    if left.variable or member or not modulus:
        return Value(
            left.number % modulus if modulus else left.number, weight, modulus, left.variable, member
        )
    return _create_residue(left.number, modulus, weight)


def _create_residue(number: int, modulus: int, weight: float) -> Value | None:
    """Only a power of two remains a modulus when an integer wraps around."""
    modulus = gcd(modulus, MAX_ALIGNMENT)
    return Value(number % modulus, weight, modulus) if modulus > 1 else None


def _divide_toward_zero(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne")},
    **{sign + name: getattr(operator, name) for sign in "us" for name in ("lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": operator.rshift,
    "udiv": _divide_toward_zero,
    "sdiv": _divide_toward_zero,
    "urem": operator.mod,
    "srem": lambda left, right: left - right * _divide_toward_zero(left, right),
}
_SIGNED = {"slt", "sle", "sgt", "sge", "ashr", "sdiv", "srem"}
_SELECTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "clamp": lambda number, low, high: min(max(number, low), high),
}


def compute_builtin(call: Instruction, arguments: list[Value | None]) -> Value | None:
    """The result of one of OpenCL's integer functions that are common in index expressions."""
    mangled = re.fullmatch(r"_Z\d(min|max|clamp|mul24|mad24)(?:([il]+)|[jm]+)", call.detail)
    if not mangled:
        return None
    if mangled[1].endswith("24"):
        product = compute_binary("mul", call.type, *arguments[:2])
        return compute_binary("add", call.type, product, arguments[2]) if arguments[2:] else product
    values, bits = [value or UNKNOWN for value in arguments], get_bit_width(call.type)
    weight = max(value.weight for value in values)
    if any(value.modulus for value in values):
        moduli = (gcd(value.modulus, value.number - values[0].number) for value in values)
        return _create_residue(values[0].number, gcd(*moduli), weight)
    numbers = (to_signed(value.number, bits) if mangled[2] else value.number for value in values)
    return Value(_SELECTIONS[mangled[1]](*numbers) % (1 << bits), weight)


def compute_cast(cast: Instruction, value: Value) -> Value | None:
    bits = get_bit_width(cast.type)
    if value.modulus:
        return _create_residue(value.number, gcd(value.modulus, 1 << bits), value.weight)
    number = to_signed(value.number, get_bit_width(cast.types[0])) if cast.opcode == "sext" else value.number
    return Value(number % (1 << bits), value.weight)


def compute_binary(name: str, type_name: str, left: Value | None, right: Value | None) -> Value | None:
    """`name` is an opcode or the predicate of a comparison."""
    if left is None or right is None or left.modulus or right.modulus:
        return _compute_residue(name, left or UNKNOWN, right or UNKNOWN) if left or right else None
    bits, first, second = get_bit_width(type_name), left.number, right.number
    if name in _SIGNED:
        first, second = to_signed(first, bits), to_signed(second, bits)
    if type_name.startswith("ptr") and (left.variable is None or left.variable is not right.variable):
        return None
    if (name.endswith(("div", "rem")) and not second) or ("sh" in name and not 0 <= second < bits):
        return None
    return Value(_OPERATIONS[name](first, second) % (1 << bits), max(left.weight, right.weight))


def _compute_residue(name: str, left: Value, right: Value) -> Value | None:
    """The low bits of a result, which decide the alignment of an address."""
    modulus, weight = gcd(left.modulus, right.modulus), max(left.weight, right.weight)
    if name in ("add", "sub", "or", "xor", "urem", "srem"):
        if name.endswith("rem"):
            return _create_residue(left.number, gcd(modulus, right.number), weight)
        return _create_residue(_OPERATIONS[name](left.number, right.number), modulus, weight)
    if name == "and":
        zeros = max(gcd(value.number, value.modulus, MAX_ALIGNMENT) for value in (left, right))
        return _create_residue(left.number & right.number, max(modulus, zeros), weight)
    if name == "shl":
        name, right = "mul", UNKNOWN if right.modulus else Value(1 << min(right.number, 64))
    if name == "mul":
        modulus = gcd(left.modulus * right.modulus, left.modulus * right.number, right.modulus * left.number)
        return _create_residue(left.number * right.number, modulus, weight)
    if name.endswith(("shr", "div")) and not right.modulus:
        divisor = right.number if name.endswith("div") else 1 << min(right.number, 64)
        if divisor and not left.modulus % divisor and not left.number % divisor:
            return _create_residue(left.number // divisor, left.modulus // divisor, weight)
    return None
