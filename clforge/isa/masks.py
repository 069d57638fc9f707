"""Interprets the scalar instructions that compute lane masks, for the bit of one lane.

A state is an integer with a 4-bit field for each mask. Each bit of a field is a fact, so the facts that two
states share are their bitwise `and`. A key is the position of a field.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from clforge.isa.effects import Effect
from clforge.isa.instruction import Instruction, IsaFunction, Operand
from clforge.isa.registers import (
    EXEC,
    EXEC_SET,
    SGPR_BASE,
    VCC,
    VECTOR_REGISTERS,
    RegisterSet,
    get_register_set,
)

type MaskState = int
type _Operator = Callable[[int, int], int]

# The lane's bit of a mask. In this order, `and` is the minimum, `or` the maximum and `not` the negation.
_ALL_CLEAR, _CLEAR, _UNKNOWN, _SET, _ALL_SET = -2, -1, 0, 1, 2
_FIELD = 0b1111
_FIELDS = frozendict({_UNKNOWN: 0, _SET: 0b0001, _ALL_SET: 0b0011, _CLEAR: 0b0100, _ALL_CLEAR: 0b1100})
_VALUES = frozendict({field: value for value, field in _FIELDS.items()})
# The first fields are constant, and those of the registers follow.
_UNKNOWN_KEY, _ONES_KEY, _ZEROS_KEY, _FIRST_REGISTER_KEY = 0, 4, 8, 12
_EXEC_KEY, _VCC_KEY = (_FIRST_REGISTER_KEY + 4 * (bit - SGPR_BASE) for bit in (EXEC, VCC))
_CONSTANTS = _FIELDS[_ALL_SET] << _ONES_KEY | _FIELDS[_ALL_CLEAR] << _ZEROS_KEY
_EXEC_FIELD = _FIELD << _EXEC_KEY
PERMANENT_FIELDS = _CONSTANTS | _EXEC_FIELD
ACTIVE, INACTIVE = (_CONSTANTS | _FIELDS[value] << _EXEC_KEY for value in (_SET, _CLEAR))

_MAX_FORK_COUNT = 3
_ODD_SGPRS = sum(1 << bit for bit in range(SGPR_BASE + 1, VCC + 2, 2))
_OPERATORS: frozendict[str, _Operator] = frozendict(
    {
        "mov": lambda _, right: right,
        "not": lambda _, right: -right,
        "and": min,
        "or": max,
        "xor": lambda left, right: max(min(left, -right), min(-left, right)),
        "andn2": lambda left, right: min(left, -right),
        "andn1": lambda left, right: min(-left, right),
        "orn2": lambda left, right: max(left, -right),
        "orn1": lambda left, right: max(-left, right),
    }
)
_MASK_OPCODE = re.compile(rf"s_({'|'.join(_OPERATORS)})(_saveexec|_wrexec)?_b(32|64)")


class Step(NamedTuple):
    """`destination = operator(left, right)`. Only the fields in `preserved` keep their values."""

    preserved: MaskState
    operator: _Operator = min
    destination: int = _UNKNOWN_KEY
    left: int = _UNKNOWN_KEY
    right: int = _UNKNOWN_KEY
    exec_copy: int = _UNKNOWN_KEY  # the register that receives the old EXEC
    forks: bool = False  # whether both values of an unknown source are followed


class Condition(NamedTuple):
    key: int
    is_taken_on_zero: bool


def make_steps(
    function: IsaFunction, effects: Sequence[Effect], lane_slots: Mapping[int, int], indices: Iterable[int]
) -> list[Step]:
    steps, clobbered = [], 0
    for index in indices:
        writes = effects[index].writes & ~VECTOR_REGISTERS
        if writes or index in lane_slots:
            if step := _make_step(
                function.instructions[index], writes, function.wave_size, lane_slots.get(index)
            ):
                steps += [Step(_get_preserved_fields(clobbered)), step] if clobbered else [step]
                clobbered = 0
            else:
                # A 64-bit mask is known by its first register, and depends on its second too.
                clobbered |= writes | (writes & _ODD_SGPRS) >> 1 if function.wave_size == 64 else writes
    if clobbered:
        steps.append(Step(_get_preserved_fields(clobbered)))
    # The steps that compute EXEC fork, so that the masks which they save agree with it.
    needed, fork_count = {_EXEC_KEY}, 0
    for index in reversed(range(len(steps))):
        if (step := steps[index]).destination and step.destination in needed and fork_count < _MAX_FORK_COUNT:
            steps[index] = step._replace(forks=True)
            needed = needed - {step.destination} | {step.left, step.right}
            fork_count += 1
    return steps


def run_steps(steps: Sequence[Step], initial_state: MaskState) -> set[MaskState]:
    """Returns the possible final states. In each, the lane's bit of EXEC is known."""
    pending, final_states = [(0, initial_state)], set()
    while pending:
        start, state = pending.pop()
        for index in range(start, len(steps)):
            preserved, operator, destination, left, right, exec_copy, forks = steps[index]
            left_value, right_value = _VALUES[state >> left & _FIELD], _VALUES[state >> right & _FIELD]
            value = operator(left_value, right_value)
            if forks and not value and (key := (not left_value and left) or (not right_value and right)):
                pending += [(index, state | _FIELDS[bit] << key) for bit in (_SET, _CLEAR)]
                break
            state &= preserved
            if exec_copy:
                state |= (state >> _EXEC_KEY & _FIELD) << exec_copy
            if destination == _EXEC_KEY:
                state &= ~_EXEC_FIELD
                if not value:
                    pending.append((index + 1, state | ACTIVE))
                state |= ACTIVE if value > 0 else INACTIVE
            elif destination:
                state |= _FIELDS[value] << destination
        else:
            final_states.add(state)
    return final_states


def find_needed_fields(steps: Sequence[Step], condition: Condition | None, needed: MaskState) -> MaskState:
    """Returns the fields before `steps` that decide `condition`, or the fields `needed` after them."""
    needed |= _FIELD << condition.key if condition else 0
    for preserved, _, destination, left, right, _, _ in reversed(steps):
        sources = _FIELD << left | _FIELD << right if destination and needed >> destination & 1 else 0
        needed = needed & preserved | sources
    return needed


def parse_condition(opcode: str) -> Condition | None:
    if not opcode.startswith(("s_cbranch_exec", "s_cbranch_vcc")):
        return None
    return Condition(_EXEC_KEY if "exec" in opcode else _VCC_KEY, not opcode.endswith("nz"))


def select_exits(exits: Sequence[int], condition: Condition | None, state: MaskState) -> Sequence[int]:
    """`exits` is the fall-through, then the destination of the branch."""
    if condition and len(exits) == 2:
        value = _VALUES[state >> condition.key & _FIELD]
        if value > 0 or value == _ALL_CLEAR:
            return exits[1:] if (value < 0) == condition.is_taken_on_zero else exits[:1]
    return exits


def _make_step(
    instruction: Instruction, writes: RegisterSet, wave_size: int, lane_slot: int | None
) -> Step | None:
    opcode, operands = instruction.operations[0].opcode, instruction.operations[0].operands
    move = _OPERATORS["mov"]
    if lane_slot is not None and opcode == "v_writelane_b32":
        return Step(
            _get_preserved_fields(1 << lane_slot), move, _get_bit_key(lane_slot), right=_get_key(operands[1])
        )
    operator, exec_variant = _parse_mask_opcode(opcode, wave_size)
    if lane_slot is None and not (operator or opcode.startswith("v_cmp") or writes & EXEC_SET):
        return None
    preserved = _get_preserved_fields(writes)
    if lane_slot is not None:
        return Step(preserved, move, _get_key(operands[0]), right=_get_bit_key(lane_slot))
    if opcode.startswith("v_cmp"):  # clears the bits of inactive lanes
        return Step(
            preserved, min, _EXEC_KEY if opcode.startswith("v_cmpx") else _get_key(operands[0]), _EXEC_KEY
        )
    if operator and exec_variant:
        exec_copy = _get_key(operands[0]) if exec_variant == "_saveexec" else _UNKNOWN_KEY
        return Step(preserved, operator, _EXEC_KEY, _get_key(operands[1]), _EXEC_KEY, exec_copy)
    if operator:
        left = _get_key(operands[1]) if len(operands) == 3 else _UNKNOWN_KEY
        return Step(preserved, operator, _get_key(operands[0]), left, _get_key(operands[-1]))
    return Step(preserved, move, _EXEC_KEY)


@cache
def _parse_mask_opcode(opcode: str, wave_size: int) -> tuple[_Operator | None, str | None]:
    match = _MASK_OPCODE.fullmatch(opcode.replace("_not1", "n2").replace("_not0", "n1"))
    return (_OPERATORS[match[1]], match[2]) if match and int(match[3]) == wave_size else (None, None)


@lru_cache(maxsize=1 << 12)
def _get_preserved_fields(clobbered: RegisterSet) -> MaskState:
    return ~(int(f"{clobbered >> SGPR_BASE:b}", 16) * _FIELD << _FIRST_REGISTER_KEY) | _EXEC_FIELD


def _get_bit_key(register_bit: int) -> int:
    return _FIRST_REGISTER_KEY + 4 * (register_bit - SGPR_BASE)


@lru_cache(maxsize=1 << 12)
def _get_key(operand: Operand) -> int:
    if operand.kind == "integer":
        return _ONES_KEY if operand.value == -1 else _ZEROS_KEY if operand.value == 0 else _UNKNOWN_KEY
    registers = get_register_set(operand)
    return _get_bit_key((registers & -registers).bit_length() - 1) if registers >> SGPR_BASE else _UNKNOWN_KEY
