"""Propagates the scalar constants from which LLVM forms jump targets, callees and stack addresses."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from clforge.isa.effects import Effect
from clforge.isa.instruction import Instruction, IsaFunction, Operand
from clforge.isa.registers import SGPR_BASE, SGPRS, VCC, iter_bits

_ADDITIONS = frozendict(
    s_add_u32=1, s_add_i32=1, s_add_co_u32=1, s_add_co_i32=1, s_sub_u32=-1, s_sub_i32=-1, s_sub_co_i32=-1
)
_MOVES = frozenset(("s_mov_b32", "s_mov_b64", "s_movk_i32"))
STACK_POINTER, _FRAME_POINTER = 32, 33


class Constant(NamedTuple):
    """The low 32 bits of a register, relative to `base`. A `code` constant is an address in the binary."""

    base: Literal["zero", "code", "stack"]
    offset: int


class ConstantState:
    """Known SGPR values, and those that v_writelane saved."""

    def __init__(self, function: IsaFunction) -> None:
        self._sgprs = {} if function.is_kernel else {STACK_POINTER: Constant("stack", 0)}
        self._lanes: dict[tuple[int, object], Constant | None] = {}

    def evaluate(self, operand: Operand) -> Constant | None:
        if operand.kind == "integer" and isinstance(operand.value, int):
            return Constant("zero", _sign_extend(operand.value, 32))
        if operand.value in ("off", "null"):
            return Constant("zero", 0)
        return self._sgprs.get(_get_sgpr_index(operand))

    def update(self, instruction: Instruction, effect: Effect) -> None:
        opcode, operands = instruction.operations[0].opcode, instruction.operations[0].operands
        if opcode == "v_writelane_b32":
            self._lanes[operands[0].index, operands[2].value] = self.evaluate(operands[1])
            return
        result = self._evaluate_result(instruction)
        for index in iter_bits((effect.writes & SGPRS) >> SGPR_BASE):
            # A function restores both pointers in an epilogue, which other blocks can follow.
            if index not in (STACK_POINTER, _FRAME_POINTER) or not self._is_epilogue(index, result):
                self._sgprs.pop(index, None)
            else:
                result = None
        if result and (index := _get_sgpr_index(operands[0])) >= 0:
            self._sgprs[index] = result

    def _is_epilogue(self, index: int, result: Constant | None) -> bool:
        previous = self._sgprs.get(index)
        return previous is not None and previous.base == "stack" and (result is None or result < previous)

    def _evaluate_result(self, instruction: Instruction) -> Constant | None:
        opcode, operands = instruction.operations[0].opcode, instruction.operations[0].operands
        if opcode == "s_getpc_b64":
            return Constant("code", instruction.address + instruction.size)
        if opcode == "v_readlane_b32":
            return self._lanes.get((operands[1].index, operands[2].value))
        if opcode in _MOVES:
            value = self.evaluate(operands[1])
            return (
                Constant("zero", _sign_extend(value.offset, 16))
                if value and opcode == "s_movk_i32"
                else value
            )
        if opcode == "s_and_b32":
            match self.evaluate(operands[1]), self.evaluate(operands[2]):
                case Constant("stack", offset), Constant("zero", mask) if mask < 0:
                    return Constant(
                        "stack", offset + ~mask & mask
                    )  # a realigned frame, at its highest address
        if opcode in _ADDITIONS or opcode.startswith("s_addk"):
            left, right = map(self.evaluate, operands[-2:])
            if left and right and right.base == "zero":
                addend = _sign_extend(right.offset, 16 if opcode.startswith("s_addk") else 32)
                return Constant(left.base, left.offset + _ADDITIONS.get(opcode, 1) * addend)
        return None


def iter_constant_states(
    function: IsaFunction, effects: Sequence[Effect | None]
) -> Iterator[tuple[int, Instruction, ConstantState]]:
    """Yields the state before each instruction, in address order.

    LLVM forms these values in the block of their use or in one that dominates it, so no join is computed.
    """
    state = ConstantState(function)
    for index, (instruction, effect) in enumerate(zip(function.instructions, effects, strict=True)):
        yield index, instruction, state
        if effect and (effect.writes & SGPRS or instruction.text.startswith("v_writelane")):
            state.update(instruction, effect)


def _get_sgpr_index(operand: Operand) -> int:
    if operand.kind == "sgpr":
        return operand.index
    return {"vcc": VCC, "vcc_lo": VCC, "vcc_hi": VCC + 1}.get(operand.text, SGPR_BASE - 1) - SGPR_BASE


def _sign_extend(value: int, bit_count: int) -> int:
    sign = 1 << bit_count - 1
    return (value & sign - 1) - (value & sign)
