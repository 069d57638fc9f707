"""Reads the modifiers of an operation."""

from collections.abc import Set

from clforge.emulator.errors import UnsupportedError
from clforge.isa.instruction import Operation


def check_modifiers(operation: Operation, supported: Set[str]) -> None:
    for name in operation.modifiers:
        if name not in supported:
            raise UnsupportedError(f"{operation.opcode} with {name}")


def get_bit_list(operation: Operation, name: str, default: int = 0) -> tuple[int, ...]:
    """Returns a modifier such as `op_sel:[0,1]`, padded to one element for each possible operand."""
    bits = operation.modifiers.get(name)
    return (*map(int, bits if isinstance(bits, tuple) else ()), *(default,) * 5)


def get_integer(operation: Operation, name: str, default: int = 0) -> int:
    value = operation.modifiers.get(name, default)
    if not isinstance(value, int):
        raise UnsupportedError(f"{operation.opcode} with {name}:{value}")
    return value
