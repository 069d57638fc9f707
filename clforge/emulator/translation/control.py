"""Translates branches, barriers, waits, and the instructions that change EXEC or the mode."""

import operator
import re

import numpy as np

from clforge.emulator.architecture import (
    CODE_BASE,
    INDEX_MODE_SHIFT,
    LDS_BASE,
    MODE_BITS,
    MODE_REGISTER_MASK,
    SCRATCH_BASE,
)
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.registers import Cohort
from clforge.emulator.semantics.integer import BITWISE_OPERATIONS, is_nonzero
from clforge.emulator.translation.builder import EXEC, VCC, Builder, Exit
from clforge.emulator.translation.graph import Term
from clforge.emulator.values import BOOL, U32, U64, Value
from clforge.isa.instruction import Operation

_MODE_REGISTER, _MEMORY_BASES_REGISTER = 1, 15
_FLAT_SCRATCH_REGISTERS = (20, 21)
_DEBUG_TRAP = 3
_COUNTERS_BY_NAME = frozendict(
    vmcnt=("vector",),
    lgkmcnt=("lds", "scalar"),
    loadcnt=("vector",),
    samplecnt=("sample",),
    dscnt=("lds",),
    kmcnt=("scalar",),
)


def _get_immediate(builder: Builder) -> int:
    return int.from_bytes(builder.instruction.encoding[:2], "little")


def translate_nothing(builder: Builder, operation: Operation) -> None:
    """Scheduling hints and cache controls have no effect on one coherent memory."""


def translate_end(builder: Builder, operation: Operation) -> Exit:
    return Exit("end")


def translate_branch(builder: Builder, operation: Operation) -> Exit:
    target, condition = builder.instruction.branch_target, operation.opcode.rpartition("_")[2]
    assert target is not None
    if operation.opcode == "s_call_b64":
        builder.write(operation.operands[0], np.uint64(CODE_BASE + builder.next_address))
    if not operation.opcode.startswith("s_cbranch"):
        return Exit("jump", target=target)
    if condition.startswith("scc"):
        flag = builder.get_word("scc")
        return Exit(
            "branch", flag if condition == "scc1" else builder.call(operator.invert, BOOL, flag), target
        )
    mask = builder.read_mask(VCC if condition.startswith("vcc") else EXEC)
    compare = operator.ne if condition.endswith("nz") else operator.eq
    return Exit("branch", builder.call(compare, BOOL, mask, mask.dtype.type(0)), target)


def _get_location(address: Value, mode: Value) -> Value:
    return address - CODE_BASE << MODE_BITS | mode


def translate_program_counter(builder: Builder, operation: Operation) -> Exit | None:
    """`s_getpc`, `s_setpc` and `s_swappc`."""
    target = None if "getpc" in operation.opcode else builder.read(operation.operands[-1], U64)
    if "setpc" not in operation.opcode:
        builder.write(operation.operands[0], np.uint64(CODE_BASE + builder.next_address))
    return (
        None if target is None else Exit("indirect", builder.call(_get_location, U64, target, builder.mode))
    )


def translate_barrier(builder: Builder, operation: Operation) -> Exit | None:
    if operation.operands and _get_immediate(builder) & 0xFF not in (0xFF, 0xC1):  # both encode -1
        raise UnsupportedError("named barriers")
    return None if operation.opcode == "s_barrier_signal" else Exit("barrier", builder.read_mask(EXEC))


def translate_save_exec(builder: Builder, operation: Operation) -> None:
    name, _, _ = operation.opcode[2:].rsplit("_", 2)
    destination, source = operation.operands
    dtype = U64 if operation.opcode.endswith("64") else U32
    old = builder.read(EXEC, dtype)
    new = builder.call(BITWISE_OPERATIONS[name], dtype, builder.read(source, dtype), old)
    builder.write(destination, new if "wrexec" in operation.opcode else old)
    builder.write(EXEC, new)
    builder.set_word("scc", builder.call(is_nonzero, BOOL, new))


def translate_wait(builder: Builder, operation: Operation) -> None:
    counts: dict[str, object]
    if operation.opcode == "s_waitcnt":
        counts = dict(operation.modifiers)
    elif operation.opcode == "s_wait_idle":
        counts = dict.fromkeys(_COUNTERS_BY_NAME, 0)
    else:
        names, immediate = operation.opcode.split("_")[2:], _get_immediate(builder)
        counts = dict(zip(names[::-1], (immediate & 0x3F, immediate >> 8 & 0x3F), strict=False))
    builder.use.limits = {
        counter: count
        for name, count in counts.items()
        if isinstance(count, int)
        for counter in _COUNTERS_BY_NAME.get(name, ())
    }


def _insert_mode_bits(mode: int, value: Value, offset: int, width: int) -> Value:
    mask = (1 << width) - 1 << offset & MODE_REGISTER_MASK
    return value << offset & mask | mode & ~mask


def translate_set_mode(builder: Builder, operation: Operation) -> None:
    """`s_round_mode` and `s_denorm_mode`."""
    offset = 4 if "denorm" in operation.opcode else 0
    builder.mode = _insert_mode_bits(builder.mode, _get_immediate(builder), offset, 4)


def translate_hardware_register(builder: Builder, operation: Operation) -> Exit | None:
    immediate = _get_immediate(builder)
    register, offset, width = immediate & 63, immediate >> 6 & 31, (immediate >> 11) + 1
    if operation.opcode == "s_getreg_b32":
        words = {_MODE_REGISTER: builder.mode & MODE_REGISTER_MASK}
        if builder.architecture.generation < 12:
            words[_MEMORY_BASES_REGISTER] = LDS_BASE >> 32 | SCRATCH_BASE >> 48
        if register in words:
            builder.write(operation.operands[0], np.uint32(words[register] >> offset & (1 << width) - 1))
            return None
    elif register in _FLAT_SCRATCH_REGISTERS:
        return None  # each lane has its own scratch array
    elif register == _MODE_REGISTER:
        value: Term = builder.read(operation.operands[-1], U32)
        mode = builder.call(_insert_mode_bits, U32, builder.mode, value, offset, width)
        if isinstance(mode, np.generic):
            builder.mode = int(mode)
            return None
        return Exit(
            "indirect", builder.call(_get_location, U64, np.uint64(CODE_BASE + builder.next_address), mode)
        )
    name = re.sub(r",.*", ")", next(item.text for item in operation.operands if item.kind == "symbol"))
    raise UnsupportedError(f"{operation.opcode} of {name}")


def translate_index_mode(builder: Builder, operation: Operation) -> None:
    """`s_set_gpr_idx_on`, `_off` and `_idx`."""
    if operation.operands:
        builder.set_word("m0", builder.read(operation.operands[0], U32))
    if not operation.opcode.endswith("_idx"):
        operand_mask = builder.instruction.encoding[1] & 15 if operation.operands else 0
        builder.mode = builder.mode & MODE_REGISTER_MASK | operand_mask << INDEX_MODE_SHIFT


def _report_trap(cohort: Cohort, lanes: Value, address: int) -> None:
    cohort.memory.report_trap(lanes, address)


def translate_trap(builder: Builder, operation: Operation) -> Exit | None:
    if operation.opcode == "s_trap" and _get_immediate(builder) == _DEBUG_TRAP:
        return None
    builder.call_for_effect(
        _report_trap, None, builder.cohort, builder.get_lanes(), builder.instruction.address
    )
    return Exit("end")


def _serve_host_calls(cohort: Cohort) -> None:
    cohort.memory.serve_host_calls()


def translate_sleep(builder: Builder, operation: Operation) -> None:
    """A wavefront sleeps while it polls for another one, or for the host."""
    builder.call_for_effect(_serve_host_calls, None, builder.cohort)
