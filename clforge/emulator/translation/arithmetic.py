"""Translates the scalar and vector ALU instructions that the table of semantics defines."""

import operator
import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from clforge.emulator.architecture import INDEX_MODE_SHIFT
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.semantics import rounding
from clforge.emulator.semantics.floating import clamp_to_unit
from clforge.emulator.semantics.integer import compute_dot_product, copy_value, pack_halves
from clforge.emulator.semantics.lookup import find_semantics
from clforge.emulator.semantics.table import TYPES, Function, Semantics
from clforge.emulator.translation.builder import EXEC, VCC, Builder, Half, get_register_names
from clforge.emulator.translation.cross_lane import DPP_MODIFIERS, read_dpp_source
from clforge.emulator.translation.graph import Node, Term
from clforge.emulator.translation.modifiers import check_modifiers, get_bit_list
from clforge.emulator.values import BOOL, F16, F32, F64, I32, I64, U32, UNSIGNED, DType, Value, select
from clforge.isa.instruction import Operand, Operation

_MODIFIERS = frozenset(
    {"clamp", "mul", "div", "op_sel", "dst_sel", "dst_unused", "src0_sel", "src1_sel", "bitop3"}
    | DPP_MODIFIERS
)
_PACKED_MODIFIERS = frozenset({"clamp", "op_sel", "op_sel_hi", "neg_lo", "neg_hi"})
_SOURCE_MASKS = frozendict(shift16=15, shift32=31, shift64=63, u24=0xFFFFFF)
_SDWA_FIELDS = frozendict(
    BYTE_0=(0, 8), BYTE_1=(8, 8), BYTE_2=(16, 8), BYTE_3=(24, 8), WORD_0=(0, 16), WORD_1=(16, 16)
)
_ROUNDING_DIRECTIONS = ("nearest", "positive", "negative", "zero")
_ROUNDING_INDEPENDENT = re.compile(r"._(min|max|med|floor|ceil|trunc|rndne|frexp|cvt_f32_f16|cvt_f64|pack).*")
# The 16-bit operations that preserve the other half of the destination on GFX9; from GFX10 on, all do.
_GFX9_HALF_WRITERS = re.compile(r"v_(mad|fma|div_fixup|min3|max3|med3)_[fiu]16|v_(add|sub)_i16")
_GFX11_VOP3_ENCODING = 0b110101
_HALVES: tuple[Half, Half] = ("l", "h")


def _extract_field(word: Value, offset: int, width: int) -> Value:
    return word << 32 - offset - width >> 32 - width


def _insert_field(old: Value, word: Value, offset: int, width: int) -> Value:
    mask = np.uint32((1 << width) - 1 << offset)
    return old & ~mask | word << offset & mask


def _saturate(compute: Function, dtype: DType, *sources: Value) -> Value:
    limits = np.iinfo(dtype)
    return np.clip(compute(*(source.astype(I64) for source in sources)), limits.min, limits.max).astype(dtype)


def _apply_denormal_mode(
    builder: Builder, term: Term, is_forced: bool = False, *, is_result: bool = False
) -> Term:
    if term.dtype.kind != "f" or (type(term) is Node and term.function is rounding.flush_denormals):
        return term
    allows_denormals = builder.mode >> (4 if term.dtype == F32 else 6) + is_result & 1
    return (
        term
        if allows_denormals and not is_forced
        else builder.call(rounding.flush_denormals, term.dtype, term)
    )


def _apply_sign_modifiers(builder: Builder, term: Term, is_absolute: bool, is_negated: bool) -> Term:
    dtype = term.dtype
    if is_absolute or is_negated:
        term = builder.bitcast(term, np.dtype(f"f{dtype.itemsize}"))
        term = builder.call(abs, term.dtype, term) if is_absolute else term
        term = builder.call(operator.neg, term.dtype, term) if is_negated else term
    return builder.bitcast(term, dtype)


def _finish_source(builder: Builder, term: Term, type_name: str, semantics: Semantics) -> Term:
    if mask := _SOURCE_MASKS.get(type_name):
        return builder.call(operator.and_, term.dtype, term, term.dtype.type(mask))
    if type_name == "i24":
        return builder.call(_extract_field, I32, term, 0, 24)
    return _apply_denormal_mode(builder, term, semantics.flushes_denormals)


def _narrow_word(builder: Builder, word: Term, dtype: DType, half: Half | None = None) -> Term:
    return builder.bitcast(builder.get_half(word, half or "l") if dtype.itemsize == 2 else word, dtype)


def _read_source(
    builder: Builder, operation: Operation, index: int, operand: Operand, type_name: str
) -> Term:
    if type_name == "flag":
        return builder.get_word("scc") if operation.opcode[0] == "s" else builder.read_flags(operand)
    dtype, modifiers = TYPES[type_name], operation.modifiers
    if type_name == "f16x2" and isinstance(operand.value, float):
        return np.float16(operand.value).view(np.uint16).astype(U32)
    if type_name == "b64" and operation.opcode.startswith("v_cmp"):
        return builder.bitcast(builder.read(operand, F64), dtype)
    if not modifiers:
        return builder.read(operand, dtype)
    if field := _SDWA_FIELDS.get(str(modifiers.get(f"src{index}_sel"))):
        word = builder.read(operand, I32 if operand.sext else U32)
        return _narrow_word(builder, builder.call(_extract_field, word.dtype, word, *field), dtype)
    is_high = dtype.itemsize == 2 and get_bit_list(operation, "op_sel")[index]
    return builder.read(operand, dtype, "h" if is_high else None)


def _apply_result_modifiers(builder: Builder, operation: Operation, result: Term, is_flushed: bool) -> Term:
    modifiers = operation.modifiers
    if "mul" in modifiers or "div" in modifiers:
        factor = int(str(modifiers.get("mul", 1))) / int(str(modifiers.get("div", 1)))
        result = builder.call(operator.mul, result.dtype, result, result.dtype.type(factor))
    if "clamp" in modifiers and result.dtype.kind == "f":
        result = builder.call(clamp_to_unit, result.dtype, result)
    return _apply_denormal_mode(builder, result, is_flushed, is_result=True)


def _compute_result(
    builder: Builder, operation: Operation, semantics: Semantics, sources: Sequence[Term]
) -> Term:
    dtype = TYPES[semantics.result_type]
    if semantics.compute is copy_value:
        return sources[0]
    if dtype.kind != "f":
        if "clamp" not in operation.modifiers or sources[0].dtype.kind == "f":
            return builder.call(semantics.compute, dtype, *sources)
        if not semantics.saturates:
            raise UnsupportedError(f"{operation.opcode} with clamp")
        return builder.call(_saturate, dtype, semantics.compute, dtype, *sources)
    direction = _ROUNDING_DIRECTIONS[builder.mode >> (0 if dtype == F32 else 2) & 3]
    if direction == "nearest" or _ROUNDING_INDEPENDENT.fullmatch(operation.opcode):
        result = builder.call(semantics.compute, dtype, *sources)
    elif re.fullmatch(r"._cvt_f\d+_[fiu]\d+", operation.opcode):
        result = builder.call(
            rounding.round_directed, dtype, builder.convert(sources[0], F64), dtype, direction
        )
    else:
        raise UnsupportedError(f"{operation.opcode} with rounding toward {direction}")
    return _apply_result_modifiers(builder, operation, result, semantics.flushes_denormals)


def _write_result(builder: Builder, operation: Operation, result: Term, source_count: int) -> None:
    destination, modifiers = operation.operands[0], operation.modifiers
    if field := _SDWA_FIELDS.get(str(modifiers.get("dst_sel"))):
        word = builder.convert(builder.bitcast(result, UNSIGNED[result.dtype.itemsize]), U32)
        old = np.uint32(0)
        if modifiers["dst_unused"] == "UNUSED_PRESERVE":
            old = builder.read(destination, U32)
        elif modifiers["dst_unused"] == "UNUSED_SEXT":
            word = builder.bitcast(
                builder.call(_extract_field, I32, builder.bitcast(word, I32), 0, field[1]), U32
            )
            field = (field[0], 32 - field[0])
        builder.write(destination, builder.call(_insert_field, U32, old, word, *field))
    elif result.dtype.itemsize == 2 and _preserves_other_half(builder, operation):
        is_high = destination.half == "h" or get_bit_list(operation, "op_sel")[source_count]
        builder.write_half(destination, result, "h" if is_high else "l")
    else:
        builder.write(destination, result)


def _preserves_other_half(builder: Builder, operation: Operation) -> bool:
    if operation.operands[0].kind != "vgpr" or operation.suffix == "sdwa":
        return False
    generation = builder.architecture.generation
    return generation >= 10 or (generation == 9 and bool(_GFX9_HALF_WRITERS.fullmatch(operation.opcode)))


@cache
def _normalize_operation(operation: Operation) -> tuple[Semantics, Operation, int] | None:
    """Returns the semantics, the operation with all its operands explicit, and its number of destinations."""
    opcode, operands = operation.opcode, list(operation.operands)
    if match := re.fullmatch(r"s_(movk|cmovk|addk|addk_co|mulk|cmpk_\w+)_([iu])32", opcode):
        name, sign = match[1].replace("k", "", 1), match[2]
        immediate = int(str(operands[1].value)) & 0xFFFF
        operands[1] = Operand("integer", "", value=immediate - (immediate >> 15 << 16) * (sign == "i"))
        operands[1:1] = operands[:1] if name.startswith(("add", "mul")) else []
        opcode = f"s_{name}_{'b' if name.endswith('mov') else sign}32"
    elif re.fullmatch(r"v_(add|sub|subrev)_u32", opcode) and len(operands) == 4:
        opcode = opcode.replace("_u32", "_co_u32")
    if not (semantics := find_semantics(opcode.replace("_cmpx_", "_cmp_"))):
        return None
    if opcode.startswith("v_dot") and semantics.accumulates:
        operands = operands[:3]
    source_count = len(semantics.source_types) - semantics.accumulates
    if opcode[0] == "s":
        destination_count = int(semantics.result_type != "flag")
    elif semantics.result_type == "flag":
        destination_count = len(operands) - source_count
    else:
        has_carry = semantics.compute_flag and re.search("_co_|addc|subb|mad_[iu]64", opcode)
        destination_count = 2 if has_carry or "div_scale" in opcode else 1
    if "bitop3" in opcode:
        operands.append(Operand("integer", "", value=int(str(operation.modifiers.get("bitop3", 0)))))
    if "flag" in semantics.source_types and len(operands) < destination_count + source_count:
        operands.append(VCC)  # a scalar operation reads SCC instead
    operands += operands[:1] if semantics.accumulates else []
    if len(operands) != destination_count + len(semantics.source_types):
        return None
    check_modifiers(operation, _MODIFIERS)
    return semantics, replace(operation, opcode=opcode, operands=tuple(operands)), destination_count


def _check_half_selection(builder: Builder, operation: Operation) -> None:
    """LLVM 19 does not print the `op_sel` bits of some 16-bit instructions that later releases emit."""
    word = int.from_bytes(builder.instruction.encoding[:4], "little")
    is_printed = "op_sel" in operation.modifiers or any(operand.half for operand in operation.operands)
    if word >> 26 == _GFX11_VOP3_ENCODING and word >> 11 & 15 and not is_printed:
        raise UnsupportedError(f"{operation.opcode} on register halves, which only a newer toolchain decodes")


def _read_sources(
    builder: Builder, operation: Operation, semantics: Semantics, operands: Sequence[Operand]
) -> tuple[list[Term], Term]:
    """Also returns the flags of the lanes that DPP enables, or None."""
    sources, enabled = [], None
    for index, (operand, type_name) in enumerate(zip(operands, semantics.source_types, strict=True)):
        if index == 0 and operation.suffix.endswith("dpp"):
            words, enabled = read_dpp_source(builder, operation, operand)
            half = operand.half or _HALVES[get_bit_list(operation, "op_sel")[0]]
            word = builder.join(*words) if len(words) == 2 else words[0]
            source = _narrow_word(builder, word, TYPES[type_name], half)
        else:
            source = _read_source(builder, operation, index, operand, type_name)
        if operand.abs or operand.neg:
            source = _apply_sign_modifiers(builder, source, operand.abs, operand.neg)
        sources.append(_finish_source(builder, source, type_name, semantics))
    return sources, enabled


def _write_enabled_lanes(
    builder: Builder, operation: Operation, result: Term, source_count: int, enabled: Term
) -> None:
    names = () if enabled is None else get_register_names(operation.operands[0])
    old_words = [builder.bitcast(builder.get_word(name), U32) for name in names]
    _write_result(builder, operation, result, source_count)
    for name, old in zip(names, old_words, strict=True):
        new = builder.bitcast(builder.get_word(name), U32)
        builder.unmerged[name] = builder.call(select, U32, enabled, new, old)


def translate_arithmetic(builder: Builder, operation: Operation) -> None:
    if not (normalized := _normalize_operation(operation)):
        raise UnsupportedError(f"the instruction {operation.opcode}")
    semantics, operation, destination_count = normalized
    opcode, destinations = operation.opcode, operation.operands[:destination_count]
    if builder.mode >> INDEX_MODE_SHIFT and opcode[0] == "v":
        raise UnsupportedError(f"{opcode} with indexed registers")
    if builder.architecture.generation >= 11 and "16" in opcode:
        _check_half_selection(builder, operation)
    sources, enabled = _read_sources(builder, operation, semantics, operation.operands[destination_count:])
    if semantics.compute is rounding.scale_division:
        pair = builder.call(semantics.compute, None, *sources)
        builder.write(destinations[0], builder.call(operator.getitem, sources[0].dtype, pair, 0))
        builder.write_flags(destinations[1:], builder.call(operator.getitem, BOOL, pair, 1))
        return
    result = flags = _compute_result(builder, operation, semantics, sources)
    if semantics.result_type != "flag":
        _write_enabled_lanes(builder, operation, result, len(sources), enabled)
        destinations = destinations[1:]
        if not semantics.compute_flag or not (destinations or opcode[0] == "s"):
            return
        unsaturated = builder.call(semantics.compute, result.dtype, *sources)
        flags = builder.call(semantics.compute_flag, BOOL, unsaturated, *sources)
    if opcode[0] == "s":
        builder.set_word("scc", flags)
        return
    if enabled is not None:
        flags = builder.call(operator.and_, BOOL, flags, enabled)
    builder.write_flags((*destinations, EXEC) if "_cmpx_" in opcode else destinations, flags)


def translate_packed(builder: Builder, operation: Operation) -> None:
    """`v_pk_*`: two 16-bit operations in a register, or two 32-bit operations in a pair."""
    if not (semantics := find_semantics(operation.opcode.replace("_pk_", "_"))) or operation.suffix.endswith(
        "dpp"
    ):
        raise UnsupportedError(f"the instruction {operation.opcode}")
    check_modifiers(operation, _PACKED_MODIFIERS)
    destination, *operands = operation.operands
    operands += [destination] if semantics.accumulates else []

    def read_element(operand: Operand, dtype: DType, is_high: int) -> Term:
        if dtype.itemsize == 2:
            if isinstance(operand.value, float) and dtype != F16:
                return _narrow_word(builder, builder.read(operand, U32), dtype, _HALVES[is_high])
            return builder.read(operand, dtype, _HALVES[is_high])
        if operand.count:
            return builder.read(replace(operand, index=operand.index + is_high, count=1), dtype)
        if operand.kind == "special":
            return builder.bitcast(builder.read_words(operand)[is_high], dtype)
        return dtype.type(0) if is_high else builder.read(operand, dtype)

    selections = get_bit_list(operation, "op_sel"), get_bit_list(operation, "op_sel_hi", default=1)
    if operation.opcode == "v_pk_mov_b32":
        builder.write_words(
            destination, [read_element(x, U32, y) for x, y in zip(operands, selections[0], strict=False)]
        )
        return
    results = []
    for selection, negations in zip(selections, ("neg_lo", "neg_hi"), strict=True):
        sources = []
        for operand, type_name, is_high, is_negated in zip(
            operands, semantics.source_types, selection, get_bit_list(operation, negations), strict=False
        ):
            source = read_element(operand, TYPES[type_name], is_high)
            source = _apply_sign_modifiers(builder, source, False, bool(is_negated))
            sources.append(_finish_source(builder, source, type_name, semantics))
        result = _compute_result(builder, operation, semantics, sources)
        results.append(
            builder.bitcast(result, UNSIGNED[result.dtype.itemsize]) if result.dtype.itemsize == 2 else result
        )
    builder.write_words(
        destination, results if destination.count == 2 else [builder.call(pack_halves, U32, *results)]
    )


def translate_mixed(builder: Builder, operation: Operation) -> None:
    """`v_fma_mix*` and `v_mad_mix*`: single precision, with sources and a result of either precision."""
    check_modifiers(operation, _PACKED_MODIFIERS)
    destination, *operands = operation.operands
    is_fused, sources = "fma" in operation.opcode, []
    semantics = find_semantics("v_fma_f32" if is_fused else "v_mad_f32")
    assert semantics
    for operand, is_half, is_high in zip(
        operands, get_bit_list(operation, "op_sel_hi"), get_bit_list(operation, "op_sel"), strict=False
    ):
        source = builder.read(operand, F16, _HALVES[is_high]) if is_half else builder.read(operand, F32)
        source = _apply_sign_modifiers(builder, builder.convert(source, F32), operand.abs, operand.neg)
        sources.append(_finish_source(builder, source, "f32", semantics))
    result = _compute_result(builder, operation, semantics, sources)
    if operation.opcode.endswith("f32"):
        builder.write(destination, result)
    else:
        builder.write_half(
            destination, builder.convert(result, F16), "h" if "mixhi" in operation.opcode else "l"
        )


def translate_mixed_sign_dot(builder: Builder, operation: Operation) -> None:
    """`v_dot4_i32_iu8` and `v_dot8_i32_iu4`, whose `neg_lo` marks the signed sources."""
    check_modifiers(operation, {"neg_lo", "clamp"})
    first, second, *_ = map(bool, get_bit_list(operation, "neg_lo"))
    compute = partial(compute_dot_product, int(operation.opcode[-1]), (first, second))
    semantics = Semantics("i32", ("u32", "u32", "i32"), compute, saturates=True)
    destination, *operands = operation.operands
    sources = [builder.read(x, TYPES[name]) for x, name in zip(operands, semantics.source_types, strict=True)]
    builder.write(destination, _compute_result(builder, operation, semantics, sources))


def translate_swap(builder: Builder, operation: Operation) -> None:
    first, second = operation.operands
    dtype = UNSIGNED[int(operation.opcode[-2:]) // 8]
    for operand, value in ((first, builder.read(second, dtype)), (second, builder.read(first, dtype))):
        if dtype == U32:
            builder.write(operand, value)
        else:
            builder.write_half(operand, value, operand.half or "l")
