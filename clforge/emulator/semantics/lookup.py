"""Finds the semantics of an opcode."""

from clforge.emulator.semantics.floating import define_float_operations
from clforge.emulator.semantics.integer import define_integer_operations
from clforge.emulator.semantics.table import OPERATIONS, Semantics

define_integer_operations()
define_float_operations()


def find_semantics(opcode: str) -> Semantics | None:
    return OPERATIONS.get(opcode) or OPERATIONS.get(opcode[2:])
