"""Translates the instructions that move data between lanes, or between indexed registers."""

import operator

import numpy as np

from clforge.emulator.architecture import INDEX_MODE_SHIFT
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.lanes import Lanes, broadcast
from clforge.emulator.semantics.integer import count_bits
from clforge.emulator.translation.builder import Builder, get_register_names
from clforge.emulator.translation.graph import Term
from clforge.emulator.translation.modifiers import check_modifiers, get_bit_list, get_integer
from clforge.emulator.values import BOOL, U32, U64, Value, collapse_uniform, join_words, select
from clforge.isa.instruction import Operand, Operation

_DPP_CONTROLS = (
    *("quad_perm", "dpp8", "row_shl", "row_shr", "row_ror", "row_mirror", "row_half_mirror", "row_bcast"),
    *("wave_shl", "wave_shr", "wave_rol", "wave_ror", "row_share", "row_xmask", "row_newbcast"),
)
DPP_MODIFIERS = frozenset({*_DPP_CONTROLS, "row_mask", "bank_mask", "bound_ctrl", "fi"})
_ZERO = np.uint32(0)


def _get_dpp_source_lanes(operation: Operation, lane: Value) -> Value:
    """Returns -1 for a lane that has no source."""
    control = next(name for name in _DPP_CONTROLS if name in operation.modifiers)
    if control in ("quad_perm", "dpp8"):
        size = 4 if control == "quad_perm" else 8
        return lane - lane % size + np.array(get_bit_list(operation, control))[lane % size]
    count, row, column = get_integer(operation, control), lane & ~15, lane & 15
    return {
        "row_shl": np.where(column + count < 16, lane + count, -1),
        "row_shr": np.where(column >= count, lane - count, -1),
        "row_ror": row + (column - count) % 16,
        "row_mirror": lane ^ 15,
        "row_half_mirror": lane ^ 7,
        "row_bcast": row - 1 if count == 15 else np.where(lane >= 32, 31, -1),
        "wave_shl": np.where(lane < 63, lane + 1, -1),
        "wave_shr": lane - 1,
        "wave_rol": (lane + 1) % 64,
        "wave_ror": (lane - 1) % 64,
        "row_share": row + count,
        "row_newbcast": row + count,
        "row_xmask": lane ^ count,
    }[control]


def _gather_lanes(lanes: Lanes, value: Value, source_lanes: Value) -> Value:
    value = broadcast(value, lanes.shape)
    if source_lanes.ndim == 1:
        return value.take(source_lanes, axis=1)
    return np.take_along_axis(value, broadcast(source_lanes, lanes.shape), axis=1)


def _find_valid_sources(lanes: Lanes, source_lanes: Value, fetches_inactive: bool) -> Value:
    if fetches_inactive or lanes.flags is None:
        return np.atleast_2d(source_lanes >= 0)
    return _gather_lanes(lanes, lanes.flags, source_lanes) & (source_lanes >= 0)


def _permute(builder: Builder, word: Term, source_lanes: Term, fetches_inactive: bool) -> tuple[Term, Term]:
    """Returns the gathered word, which is 0 where its source is invalid, and the flags of the valid sources."""
    lanes = builder.get_lanes()
    is_valid = builder.call(_find_valid_sources, BOOL, lanes, source_lanes, fetches_inactive)
    gathered = builder.call(_gather_lanes, U32, lanes, word, source_lanes)
    return builder.call(operator.mul, U32, gathered, is_valid), is_valid


def read_dpp_source(builder: Builder, operation: Operation, operand: Operand) -> tuple[list[Term], Term]:
    """Returns the words of the first source, and the flags of the lanes that write a result."""
    lane = np.arange(builder.architecture.wave_size)
    source_lanes = _get_dpp_source_lanes(operation, lane)
    builder.merge_registers(get_register_names(operand))
    fetches_inactive = bool(operation.modifiers.get("fi"))
    results = [
        _permute(builder, word, source_lanes, fetches_inactive) for word in builder.read_words(operand)
    ]
    rows, banks = get_integer(operation, "row_mask", 15), get_integer(operation, "bank_mask", 15)
    enabled = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1 == 1)[None]
    if "bound_ctrl" not in operation.modifiers and "dpp8" not in operation.modifiers:
        enabled = builder.call(operator.and_, BOOL, enabled, results[0][1])
    return [word for word, _ in results], enabled


def _read_lane(value: Value, lane: Value) -> Value:
    if value.ndim == 0 or value.shape[1] == 1:
        return value
    if lane.ndim == 0:
        return collapse_uniform(value[:, lane, None].copy())
    return collapse_uniform(np.take_along_axis(value, lane, axis=1))


def _read_first_lane(lanes: Lanes, value: Value) -> Value:
    return _read_lane(value, _ZERO if lanes.flags is None else lanes.flags.argmax(axis=1)[:, None])


def _read_lane_index(builder: Builder, operand: Operand) -> Term:
    return builder.call(
        operator.and_, U32, builder.read(operand, U32), np.uint32(builder.architecture.wave_size - 1)
    )


def translate_read_lane(builder: Builder, operation: Operation) -> None:
    destination, source, *lane = operation.operands
    value = builder.read_all_lanes(source)
    if lane:
        builder.write(destination, builder.call(_read_lane, U32, value, _read_lane_index(builder, lane[0])))
    else:
        builder.write(destination, builder.call(_read_first_lane, U32, builder.get_lanes(), value))


def translate_write_lane(builder: Builder, operation: Operation) -> None:
    destination, source, lane = operation.operands
    all_lanes = np.arange(builder.architecture.wave_size, dtype=U32)[None]
    is_selected = builder.call(operator.eq, BOOL, all_lanes, _read_lane_index(builder, lane))
    word = builder.call(
        select, U32, is_selected, builder.read(source, U32), builder.read_all_lanes(destination)
    )
    builder.set_word(get_register_names(destination)[0], word)


def translate_count_lower_lanes(builder: Builder, operation: Operation) -> None:
    """`v_mbcnt_lo` and `v_mbcnt_hi`."""
    check_modifiers(operation, set())
    destination, mask, addend = operation.operands
    lower_lanes = (np.uint64(1) << np.arange(builder.architecture.wave_size, dtype=U64)) - 1
    lower_lanes = (lower_lanes >> (32 if "_hi_" in operation.opcode else 0)).astype(U32)[None]
    count = builder.call(
        count_bits, U32, builder.call(operator.and_, U32, builder.read(mask, U32), lower_lanes)
    )
    builder.write(destination, builder.call(operator.add, U32, count, builder.read(addend, U32)))


def _select_row_lanes(rows: Value, low: Value, high: Value | None = None) -> Value:
    selectors = low if high is None else join_words(low, high) >> np.arange(rows.size, dtype=U64) % 16 * 4
    return rows + (selectors & 15).astype(np.intp)


def translate_permute_lanes(builder: Builder, operation: Operation) -> None:
    """`v_permlane16`, `v_permlanex16`, their `_var` forms, and `v_permlane64`."""
    check_modifiers(operation, {"op_sel"})
    destination, source, *selectors = operation.operands
    lane, value = np.arange(builder.architecture.wave_size), builder.read_all_lanes(source)
    if not selectors:
        if len(lane) == 64:
            builder.write(destination, _permute(builder, value, lane ^ 32, True)[0])
        return
    fetches_inactive, writes_zero, *_ = get_bit_list(operation, "op_sel")
    rows = (lane & ~15 ^ 16 * ("lanex" in operation.opcode))[None]
    source_lanes = builder.call(_select_row_lanes, None, rows, *(builder.read(x, U32) for x in selectors))
    word, is_valid = _permute(builder, value, source_lanes, bool(fetches_inactive))
    if not writes_zero:
        word = builder.call(select, U32, is_valid, word, builder.read(destination, U32))
    builder.write(destination, word)


def _get_addressed_lanes(address: Value, offset: int, lane: Value, span: int) -> Value:
    return lane - lane % span + ((address + offset >> 2) % span).astype(np.intp)


def _scatter_lanes(lanes: Lanes, value: Value, target_lanes: Value) -> Value:
    result = np.zeros(lanes.shape, U32)
    index = target_lanes + np.arange(0, result.size, lanes.shape[1])[:, None]
    result.ravel()[lanes.flatten(lanes.compress(index))] = lanes.flatten(lanes.compress(value))
    return result


def _get_swizzled_lanes(pattern: int, lane: Value) -> Value:
    if pattern >= 0xC000:
        raise UnsupportedError("ds_swizzle_b32 in its rotate or FFT mode")
    if pattern & 0x8000:
        return lane & ~3 | pattern >> 2 * (lane & 3) & 3
    return lane & 32 | (lane & pattern | pattern >> 5) & 31 ^ pattern >> 10 & 31


def translate_lds_permute(builder: Builder, operation: Operation) -> None:
    """`ds_swizzle`, `ds_permute` and `ds_bpermute`, which access no memory."""
    destination, *sources = operation.operands
    architecture = builder.architecture
    lane, value = np.arange(architecture.wave_size), builder.read(sources[-1], U32)
    if "swizzle" in operation.opcode:
        # The printed form of the pattern is symbolic.
        other_lanes = _get_swizzled_lanes(int.from_bytes(builder.instruction.encoding[:2], "little"), lane)
    else:
        span = 32 if architecture.generation in (10, 11) else architecture.wave_size
        address, offset = builder.read(sources[0], U32), get_integer(operation, "offset")
        other_lanes = builder.call(_get_addressed_lanes, None, address, offset, lane[None], span)
    if operation.opcode == "ds_permute_b32":
        word = builder.call(_scatter_lanes, U32, builder.get_lanes(), value, other_lanes)
    else:
        word = _permute(builder, value, other_lanes, False)[0]
    builder.add_site("permute", "lds")
    builder.write(destination, word)


def _read_indexed(registers: dict[str, Value], prefix: str, base: int, index: Value) -> Value:
    result = _ZERO
    for offset in np.unique(index).tolist():
        result = select(index == offset, registers[f"{prefix}{base + offset}"], result)
    return result


def _write_indexed(
    registers: dict[str, Value], prefix: str, base: int, index: Value, value: Value, lanes: Lanes | None
) -> None:
    for offset in np.unique(index).tolist():
        old = registers[name := f"{prefix}{base + offset}"]
        registers[name] = select(index == offset, lanes.merge(value, old) if lanes else value, old)


def translate_indexed_move(builder: Builder, operation: Operation) -> None:
    """`movrels` and `movreld`, and `v_mov_b32` between `s_set_gpr_idx_on` and `s_set_gpr_idx_off`."""
    check_modifiers(operation, set())
    destination, source = operation.operands
    prefix, index = operation.opcode[0], builder.bitcast(builder.get_word("m0"), U32)
    if "movrel" in operation.opcode:
        indexes_source, indexes_destination = "movrels" in operation.opcode, "d_" in operation.opcode
    else:
        index = builder.call(operator.and_, U32, index, np.uint32(0xFF))
        mode = builder.mode >> INDEX_MODE_SHIFT
        indexes_source, indexes_destination = bool(mode & 1) and source.kind == "vgpr", bool(mode & 8)
    lanes = builder.get_lanes() if prefix == "v" else None
    builder.store_registers()
    if indexes_source:
        words = [
            builder.call_for_effect(
                _read_indexed, U32, builder.registers, prefix, source.index + offset, index
            )
            for offset in range(source.count)
        ]
    else:
        words = builder.split(builder.read(source, U64 if destination.count == 2 else U32))
    if not indexes_destination:
        builder.write_words(destination, words)
        return
    builder.store_registers()
    for base, word in enumerate(words, destination.index):
        builder.call_for_effect(_write_indexed, None, builder.registers, prefix, base, index, word, lanes)
