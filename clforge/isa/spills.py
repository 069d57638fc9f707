"""Finds the register allocator's spills in machine code, which marks none of them.

LLVM places spill slots above the private variables of a frame, and addresses them only by constants. So the
spill area is the run of slots from the top of the frame that are both stored and loaded. The spill count in a
kernel's metadata bounds it, and so separates it from variables that are accessed in the same way.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clforge.isa.constants import STACK_POINTER, Constant, ConstantState, iter_constant_states
from clforge.isa.effects import Effect
from clforge.isa.instruction import Instruction, IsaFunction, Operand, Operation
from clforge.isa.registers import ARGUMENT_VGPRS, RegisterSet, get_register_set, merge_halves
from clforge.isa.results import SpillKind

_SCRATCH_OPCODE = re.compile(r"(buffer|scratch)_(load|store)_(\w+)")
_SPILL_WIDTH = re.compile(r"dword(?:x\d)?|b(?:32|64|96|128)|(?:d16_)?(?:hi_)?b16")
_MIN_VGPR_LIMIT = 60  # LLVM gives a function at least 64 VGPRs by default, and reserves some
_VOLATILE_MODIFIERS = frozenset(("glc", "dlc", "slc", "sc0", "sc1", "nt", "scope"))


class _Access(NamedTuple):
    instruction_index: int
    kind: SpillKind
    offset: int  # in bytes of one lane, from the base of the frame
    data: Operand
    can_spill: bool
    saves_caller_register: bool


def find_spills(
    function: IsaFunction, effects: Sequence[Effect | None], spill_count: int | None
) -> dict[int, SpillKind]:
    """Returns the scratch accesses that are spills, by instruction index.

    `spill_count` is the kernel's `.vgpr_spill_count`, or None for a function without metadata.
    """
    if spill_count == 0 or not any(
        row.text.startswith(("buffer_", "scratch_")) for row in function.instructions
    ):
        return {}
    accesses = list(_iter_accesses(function, effects))
    accesses_by_slot = defaultdict(list)
    for access in accesses:
        for offset in range(access.offset, access.offset + 4 * max(access.data.count, 1), 4):
            accesses_by_slot[offset & ~3].append(access)

    area_start, store_count, is_in_spill_area = math.inf, 0, True
    saved_slots = set()
    for slot, slot_accesses in sorted(accesses_by_slot.items(), reverse=True):
        stores = [access for access in slot_accesses if access.kind == "store"]
        is_candidate = 0 < len(stores) < len(slot_accesses) and all(row.can_spill for row in slot_accesses)
        is_in_spill_area &= is_candidate and (spill_count is None or store_count < spill_count)
        store_count += len(stores)
        if is_in_spill_area and all(access.offset >= slot for access in slot_accesses):
            area_start = slot
        # The slots of callee-saved registers lie below the variables.
        if is_candidate and all(store.saves_caller_register for store in stores):
            saved_slots.add(slot)
    spills = [
        access for access in accesses if access.offset >= area_start and access.offset & ~3 not in saved_slots
    ]
    if spill_count is None and spills and _may_be_array_elements(function, effects, spills):
        spills = []
    spills += (access for access in accesses if access.offset & ~3 in saved_slots)
    return {access.instruction_index: access.kind for access in spills}


def _may_be_array_elements(
    function: IsaFunction, effects: Sequence[Effect | None], accesses: Sequence[_Access]
) -> bool:
    """The last elements of an indexed array can look like spill slots, but need no call or shortage of VGPRs."""
    span, written = slice(accesses[0].instruction_index, accesses[-1].instruction_index), 0
    if _has_calls(function.instructions[span]):
        return False
    for effect in filter(None, effects[span]):
        written |= effect.writes
    return merge_halves(written).bit_length() < _MIN_VGPR_LIMIT and any(
        _split_operands(row.operations[0], is_buffer=match[1] == "buffer")[1] is None
        for row in function.instructions
        if (match := _SCRATCH_OPCODE.fullmatch(row.opcode))
    )


def find_sgpr_spills(function: IsaFunction) -> dict[int, tuple[SpillKind, tuple[int, object]]]:
    """Returns the kind, VGPR and lane of each access to a constant lane that is both written and read."""
    accesses: dict[int, tuple[SpillKind, tuple[int, object]]] = {}
    for index, instruction in enumerate(function.instructions):
        if instruction.text.startswith(("v_writelane", "v_readlane")) and instruction.operations:
            destination, source, lane = instruction.operations[0].operands[:3]
            if lane.kind == "integer" and destination.kind == "vgpr":
                accesses[index] = "store", (destination.index, lane.value)
            elif lane.kind == "integer":
                accesses[index] = "reload", (source.index, lane.value)
    distinct = set(accesses.values())
    return {
        index: (kind, slot)
        for index, (kind, slot) in accesses.items()
        if ("store", slot) in distinct and ("reload", slot) in distinct
    }


def _iter_accesses(function: IsaFunction, effects: Sequence[Effect | None]) -> Iterator[_Access]:
    has_calls = _has_calls(function.instructions)
    written: RegisterSet = 0
    is_whole_wave = False
    for index, instruction, state in iter_constant_states(function, effects):
        if not (effect := effects[index]):
            continue
        if match := _SCRATCH_OPCODE.fullmatch(instruction.opcode):
            operation = instruction.operations[0]
            data, base = _split_operands(operation, is_buffer=match[1] == "buffer")
            # In a function that makes calls, the stack pointer addresses the arguments of its callees.
            if base and not (has_calls and base.kind == "sgpr" and base.index == STACK_POINTER):
                scale = function.wave_size if match[1] == "buffer" else 1
                if (offset := _evaluate_offset(operation, base, state, scale)) is not None:
                    is_nonvolatile = _VOLATILE_MODIFIERS.isdisjoint(operation.modifiers)
                    excluded = written if is_whole_wave else written | ARGUMENT_VGPRS
                    yield _Access(
                        index,
                        "store" if match[2] == "store" else "reload",
                        offset,
                        data,
                        can_spill=is_nonvolatile and bool(_SPILL_WIDTH.fullmatch(match[3])),
                        saves_caller_register=not function.is_kernel
                        and not get_register_set(data) & excluded,
                    )
        elif "exec" in instruction.text:
            is_whole_wave = instruction.text.endswith(", -1")
        written |= effect.writes


def _has_calls(instructions: Sequence[Instruction]) -> bool:
    return any(row.text.startswith(("s_swappc", "s_call")) for row in instructions)


def _split_operands(operation: Operation, *, is_buffer: bool) -> tuple[Operand, Operand | None]:
    """Returns the data, and the scalar base of the address unless a VGPR takes part in the address."""
    first, second, *_, base = operation.operands
    data, address = (first, second) if is_buffer or "load" in operation.opcode else (second, first)
    return data, base if address.text == "off" else None


def _evaluate_offset(operation: Operation, base: Operand, state: ConstantState, scale: int) -> int | None:
    """The SGPR offset of a buffer instruction counts the bytes of all lanes; `scale` is their number."""
    match state.evaluate(base), operation.modifiers.get("offset", 0):
        case Constant("zero" | "stack", base_offset), int(offset):
            return base_offset // scale + offset
    return None
