"""The registers that each instruction reads and writes."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from clforge.isa.instruction import Instruction, Operand, Operation
from clforge.isa.opcodes import OpcodeClass, classify_opcode
from clforge.isa.parser import parse_instruction
from clforge.isa.registers import (
    EXEC_SET,
    HIGH_HALVES,
    LOW_HALVES,
    VCC,
    VCC_SET,
    VGPR_COUNT,
    VGPRS,
    RegisterSet,
    get_register_set,
    make_sgpr_set,
    make_vgpr_set,
)

# LLVM's widest register tuple. The code does not state the length of an indexed array.
_MAX_INDEXED_COUNT = 32
_RELATIVE_MODES = frozendict(movrels=("SRC0",), movreld=("DST",), movrelsd=("SRC0", "DST"))

_HIGH_RESULT = re.compile(r"_(?:load|read)_.*d16_hi|_mixhi_")
_LOW_RESULT = re.compile(r"_(?:load|read)_(?:.*_d16|d16_[biu]\d+|format_d16_x|d16_format_x)$|_mixlo_")
_PARTIAL_RESULT = re.compile(r"v_writelane|v_permlanex?16|v_cvt_(?:scalef32_)?(?:sr_|pk_(?:fp|bf)[48]_)")
_16_BIT_SOURCES = re.compile(r"v_cvt_f32_f16|v_(?!.*(?:pk|dot|sad|mix|mma|mfma|32_|interp))\w+_[biuf]16")
_DPP_PERMUTATIONS = frozenset(
    (
        "quad_perm",
        "dpp8",
        "row_ror",
        "wave_rol",
        "wave_ror",
        "row_mirror",
        "row_half_mirror",
        "row_share",
        "row_xmask",
    )
)


class Effect(NamedTuple):
    reads: RegisterSet = 0
    writes: RegisterSet = 0
    kills: RegisterSet = 0  # the part of `writes` that is overwritten in every active lane


def get_effects(instructions: Sequence[Instruction], vgpr_count: int = VGPR_COUNT) -> list[Effect | None]:
    """Returns None for each unknown instruction. An indexed array ends within `vgpr_count` VGPRs."""
    allocated = make_vgpr_set(0, vgpr_count) | ~VGPRS
    effects = []
    index_mode = ""
    for instruction in instructions:
        if instruction.text.startswith("s_set_gpr_idx_o"):
            operands = instruction.operations[0].operands if instruction.operations else ()
            index_mode = operands[1].text if operands else ""
        effect = _get_instruction_effect(instruction.text, index_mode)
        if effect and (index_mode or instruction.text.startswith("v_movrel")):
            effect = Effect(*(registers & allocated for registers in effect))
        effects.append(effect)
    return effects


@lru_cache(maxsize=1 << 16)
def _get_instruction_effect(text: str, index_mode: str) -> Effect | None:
    match [_get_operation_effect(operation, index_mode) for operation in parse_instruction(text)]:
        case [effect]:
            return effect
        case [Effect() as first, Effect() as second]:  # both operations read before either writes
            condition = 1 << VCC if "cndmask" in text else 0
            reads = first.reads | second.reads | condition
            return Effect(reads, first.writes | second.writes, first.kills | second.kills)
    return None


class _Traits(NamedTuple):
    opcode_class: OpcodeClass | None
    source_mask: RegisterSet
    result_mask: RegisterSet
    is_partial: bool
    implicit_reads: RegisterSet
    implicit_writes: RegisterSet
    indexed_operands: tuple[str, ...]


@cache
def _get_traits(opcode: str) -> _Traits:
    opcode_class = classify_opcode(opcode)
    writes_exec = opcode_class == "compare_exec" or "_saveexec" in opcode or "_wrexec" in opcode
    return _Traits(
        opcode_class,
        source_mask=~HIGH_HALVES if _16_BIT_SOURCES.fullmatch(opcode) else -1,
        result_mask=~LOW_HALVES
        if _HIGH_RESULT.search(opcode)
        else ~HIGH_HALVES
        if _LOW_RESULT.search(opcode)
        else -1,
        is_partial=bool(_PARTIAL_RESULT.match(opcode)),
        implicit_reads=VCC_SET if opcode.startswith(("s_cbranch_vcc", "v_div_fmas")) else 0,
        implicit_writes=EXEC_SET if writes_exec else 0,
        indexed_operands=_RELATIVE_MODES.get(opcode[2:].partition("_")[0], ()),
    )


def _get_operation_effect(operation: Operation, index_mode: str) -> Effect | None:
    traits = _get_traits(operation.opcode)
    if traits.opcode_class is None:
        return None
    operands, modifiers = operation.operands, operation.modifiers
    result_count, reads_results = _count_results(operation, traits.opcode_class)
    registers = list(map(_get_cached_register_set, operands))
    source_mask, result_mask, is_partial = traits.source_mask, traits.result_mask, traits.is_partial
    if modifiers:
        source_mask = -1
        selected_mask, is_conditional = _get_result_selection(operation)
        result_mask &= selected_mask
        is_partial |= is_conditional
    if traits.indexed_operands or (index_mode and operation.opcode.startswith("v_")):
        for position, name in enumerate(("DST", "SRC0", "SRC1", "SRC2")[: len(operands)]):
            if name in traits.indexed_operands or name in index_mode:
                registers[position] |= _get_indexed_registers(operands[position])
                is_partial |= position == 0
    reads, writes = traits.implicit_reads, traits.implicit_writes
    for position, operand in enumerate(operands):
        if position < result_count:
            writes |= registers[position] if operand.half else registers[position] & result_mask
        if position >= result_count or reads_results:
            reads |= registers[position] if operand.half else registers[position] & source_mask
    if data_mask := _get_store_data_mask(operation.opcode):
        reads = _narrow_store_data(operation, registers, data_mask)
    return Effect(reads, writes, 0 if is_partial else writes)


_get_cached_register_set = lru_cache(maxsize=1 << 12)(get_register_set)


def _count_results(operation: Operation, opcode_class: OpcodeClass) -> tuple[int, bool]:
    """Returns the number of leading operands that are written, and whether they are read too."""
    operand_count, modifiers = len(operation.operands), operation.modifiers
    match opcode_class:
        case "result":
            # GFX8 names its carry-out additions without `_co`.
            has_carry = operand_count == 4 and operation.opcode in ("v_add_u32", "v_sub_u32", "v_subrev_u32")
            return (0 if "lds" in modifiers else 2 if has_carry else 1), False
        case "accumulate":
            return 1, True
        case "carry":
            return 2, False
        case "swap":
            return 2, True
        case "compare_exec":  # from GFX10 on it writes only EXEC
            return operand_count - 2, False
        case "atomic" if "glc" in modifiers or "sc0" in modifiers or "RETURN" in str(modifiers.get("th")):
            return 1, not operation.opcode.startswith(("flat", "global"))
    return 0, False


def _get_result_selection(operation: Operation) -> tuple[RegisterSet, bool]:
    """Returns the halves that the modifiers select, and whether old bits or lanes can remain in them."""
    modifiers = operation.modifiers
    if modifiers.get("dst_unused") == "UNUSED_PRESERVE" and (selector := modifiers["dst_sel"]) != "DWORD":
        is_high = selector in ("WORD_1", "BYTE_2", "BYTE_3")
        return ~LOW_HALVES if is_high else ~HIGH_HALVES, str(selector).startswith("BYTE")
    if operation.suffix.endswith("dpp") and operation.operands[0].kind == "vgpr":
        has_all_sources = "bound_ctrl" in modifiers or not _DPP_PERMUTATIONS.isdisjoint(modifiers)
        return -1, not (
            has_all_sources and modifiers.get("row_mask", 15) == modifiers.get("bank_mask", 15) == 15
        )
    selectors = modifiers.get("op_sel")
    if isinstance(selectors, tuple) and len(selectors) == len(operation.operands) and selectors[-1]:
        return ~LOW_HALVES, False
    return -1, "tfe" in modifiers or "lwe" in modifiers


def _get_indexed_registers(operand: Operand) -> RegisterSet:
    if operand.kind == "sgpr":
        return make_sgpr_set(operand.index, _MAX_INDEXED_COUNT)
    return make_vgpr_set(operand.index, _MAX_INDEXED_COUNT) if operand.kind == "vgpr" else 0


@cache
def _get_store_data_mask(opcode: str) -> RegisterSet:
    """Returns the half that an 8- or 16-bit store reads of its data, or 0 for any other opcode."""
    if not re.search(r"_(?:store|write)_(?:d16_hi_)?(?:byte|short|b8|b16)", opcode):
        return 0
    return HIGH_HALVES if "d16_hi" in opcode else LOW_HALVES


def _narrow_store_data(operation: Operation, registers: list[RegisterSet], mask: RegisterSet) -> RegisterSet:
    data_position = 0 if operation.opcode.startswith("buffer") else 1
    reads = 0
    for position, operand in enumerate(operation.operands):
        is_data = position == data_position and not operand.half
        reads |= registers[position] & (mask | ~VGPRS if is_data else -1)
    return reads
