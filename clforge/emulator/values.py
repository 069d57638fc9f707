"""Register values, and conversions between their representations.

A value is a NumPy scalar or array that broadcasts to (wavefronts, lanes), so a uniform value stays small.
Values are never modified in place: registers and temporaries share them.
"""

from typing import Any

import numpy as np

type Value = Any
type DType = Any

U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
BOOL = np.dtype(bool)
UNSIGNED = frozendict({1: U8, 2: U16, 4: U32, 8: U64})
SIGNED = frozendict({1: I8, 2: I16, 4: I32, 8: I64})

_WORD_BITS = np.uint64(32)
MAX_WHERE_SIZE = 512  # np.where branches on each element, so bitwise selection is faster above this size


def bitcast(value: Value, dtype: DType) -> Value:
    return value.view(dtype)


def convert(value: Value, dtype: DType) -> Value:
    return value.astype(dtype)


def get_bits(value: Value) -> Value:
    return value.view(UNSIGNED[value.itemsize])


def get_low_word(value: Value) -> Value:
    return value.astype(U32)


def get_high_word(value: Value) -> Value:
    return (value >> _WORD_BITS).astype(U32)


def join_words(low: Value, high: Value) -> Value:
    if low.ndim == high.ndim == 0:
        return np.uint64(int(high) << 32 | int(low))
    return high.astype(U64) << _WORD_BITS | low


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """`if_true` and `if_false` are unsigned integers of one type."""
    if condition.ndim == 0:
        return if_true if condition else if_false
    if condition.size <= MAX_WHERE_SIZE:
        return np.where(condition, if_true, if_false)
    return if_false ^ (if_true ^ if_false) * condition


def collapse_uniform(value: Value) -> Value:
    """Returns a scalar if all elements are equal."""
    first = value.flat[0]
    return first if value.size == 1 or (value == first).all() else value


def pack_lanes(flags: Value, dtype: DType) -> Value:
    """Converts one boolean per lane to one bit mask per wavefront."""
    if flags.ndim == 0 or flags.shape[1] == 1:
        return flags * ~dtype.type(0)
    masks = np.packbits(flags, bitorder="little").view(dtype)
    return masks[0] if len(masks) == 1 else masks[:, None]


def unpack_lanes(masks: Value) -> Value:
    bits = np.unpackbits(np.frombuffer(masks.tobytes(), U8), bitorder="little")
    return bits.view(BOOL).reshape(-1, 8 * masks.itemsize)
