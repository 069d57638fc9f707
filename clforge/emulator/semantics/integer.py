"""Integer and bitwise operations. A name with a prefix applies only to that unit."""

import operator
from functools import partial, reduce

import numpy as np

from clforge.emulator.semantics.table import TYPES, Function, define_operation
from clforge.emulator.values import F64, I32, I64, SIGNED, U8, U16, U32, U64, Value, join_words, select

_BIT_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], U8)
_NOT_FOUND = np.uint32(0xFFFFFFFF)
_PREDICATES = frozendict(
    eq=operator.eq, ne=operator.ne, lg=operator.ne, lt=operator.lt, le=operator.le, gt=operator.gt, ge=operator.ge
)  # fmt: skip
BITWISE_OPERATIONS: frozendict[str, Function] = frozendict(
    {
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "nand": lambda a, b: ~(a & b),
        "nor": lambda a, b: ~(a | b),
        "xnor": lambda a, b: ~(a ^ b),
        **dict.fromkeys(("andn2", "and_not1"), lambda a, b: a & ~b),
        **dict.fromkeys(("orn2", "or_not1"), lambda a, b: a | ~b),
        **dict.fromkeys(("andn1", "and_not0"), lambda a, b: ~a & b),
        **dict.fromkeys(("orn1", "or_not0"), lambda a, b: ~a | b),
    }
)


def copy_value(value: Value) -> Value:
    return value


def is_nonzero(result: Value, *_: Value) -> Value:
    return result != 0


def count_bits(value: Value) -> Value:
    return np.bitwise_count(value).astype(U32)


def count_leading_zeros(value: Value) -> Value:
    """Returns -1 for zero."""
    if value.itemsize == 8:
        high, low = (count_leading_zeros(word.astype(U32)) for word in (value >> 32, value))
        return np.minimum(high, low | 32)
    return select(value == 0, _NOT_FOUND, (32 - np.frexp(value.astype(F64))[1]).astype(U32))


def count_trailing_zeros(value: Value) -> Value:
    """Returns -1 for zero."""
    return select(value == 0, _NOT_FOUND, count_bits(~value & (value - 1)))


def count_sign_bits(value: Value) -> Value:
    return count_leading_zeros((value ^ value >> 8 * value.itemsize - 1).view(f"u{value.itemsize}"))


def reverse_bits(value: Value) -> Value:
    data = _BIT_REVERSED_BYTES[np.frombuffer(value.byteswap().tobytes(), U8)]
    return data.view(value.dtype).reshape(value.shape)[()]


def extract_field(value: Value, offset: Value, width: Value) -> Value:
    """Extends the sign of a signed `value`. NumPy defines shifts by the type's width or more."""
    offset, width = offset.astype(value.dtype), width.astype(value.dtype)
    if value.dtype.kind == "u":
        return value >> offset & (1 << width) - 1
    unused_bits = np.maximum(8 * value.itemsize - width, 0)
    return value >> offset << unused_bits >> unused_bits


def align_bits(high: Value, low: Value, shift: Value) -> Value:
    return low >> shift | high << 32 - shift[()]


def permute_bytes(high: Value, low: Value, selectors: Value) -> Value:
    if selectors.ndim == 0 and not selectors & 0xF8F8F8F8:
        indexes = enumerate(int(selectors).to_bytes(4, "little"))
        parts = (
            ((low, high)[source // 4] >> source % 4 * 8 & 0xFF) << 8 * index for index, source in indexes
        )
        return reduce(operator.or_, parts)
    data, result = join_words(low, high), np.uint32(0)
    for shift in (0, 8, 16, 24):
        selector = selectors >> shift & 0xFF
        byte = (data >> (selector & 7) * 8).astype(U32) & 0xFF
        sign = (data >> (selector & 3) * 16 + 15).astype(U32) & 1
        constant = select(selector < 12, sign, (selector > 12).astype(U32)) * 0xFF
        result = result | select(selector < 8, byte, constant) << shift
    return result


def apply_truth_table(a: Value, b: Value, c: Value, table: Value) -> Value:
    result = a & 0
    for row in range(8):
        if int(table) >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def compute_carry(total: Value, a: Value, _: Value) -> Value:
    return total < a


def add_with_carry(a: Value, b: Value, carry: Value) -> Value:
    return a + b + carry


def multiply_wide(a: Value, b: Value) -> Value:
    return np.multiply(a, b, dtype=I64 if a.dtype.kind == "i" else U64)


def multiply_high(a: Value, b: Value) -> Value:
    return (multiply_wide(a, b) >> 32).astype(a.dtype)


def get_median(a: Value, b: Value, c: Value) -> Value:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def get_distance(a: Value, b: Value) -> Value:
    return np.maximum(a, b) - np.minimum(a, b)


def split_fields(value: Value, bits: int, is_signed: bool = False) -> list[Value]:
    word = value.astype(I32 if is_signed else U32)
    return [(word << 32 - bits - shift >> 32 - bits).astype(I64) for shift in range(0, 32, bits)]


def compute_dot_product(bits: int, signs: tuple[bool, bool], a: Value, b: Value, addend: Value) -> Value:
    products = map(
        operator.mul, split_fields(a, bits, signs[0]), split_fields(b, bits, signs[1]), strict=False
    )
    return sum(products, addend.astype(I64)).astype(addend.dtype)


def sum_distances(
    a: Value, b: Value, addend: Value, *, bits: int, shift: int = 0, masked: bool = False
) -> Value:
    pairs = zip(split_fields(a, bits), split_fields(b, bits), strict=True)
    total: Value = sum(abs(x - y) * (y != 0 if masked else 1) for x, y in pairs)
    return ((total << shift) + addend).astype(addend.dtype)


def sum_sliding_distances(window: Value, reference: Value, addends: Value, *, masked: bool) -> Value:
    """`v_qsad` and `v_mqsad`: four 16-bit sums, for byte offsets 0 to 3 into `window`."""
    sums = (
        sum_distances(
            (window >> 8 * x).astype(U32), reference, (addends >> 16 * x).astype(U16), bits=8, masked=masked
        )
        for x in range(4)
    )
    return reduce(operator.or_, (total.astype(U64) << 16 * index for index, total in enumerate(sums)))


def average_bytes(a: Value, b: Value, rounding: Value) -> Value:
    fields = zip(*(split_fields(value, 8) for value in (a, b, rounding)), strict=True)
    total: Value = sum((x + y + (z & 1)) >> 1 << 8 * index for index, (x, y, z) in enumerate(fields))
    return total.astype(U32)


def pack_halves(low: Value, high: Value) -> Value:
    return low.astype(U32) & 0xFFFF | high.astype(U32) << 16


def _define_sized_operations(bits: int) -> None:
    u, i, b, shift = f"u{bits}", f"i{bits}", f"b{bits}", f"shift{bits}"
    signed = SIGNED[bits // 8]
    define_operation(f"mov_{b}", f"{b} {b}", copy_value)
    define_operation(f"not_{b}", f"{u} {u}", operator.invert, is_nonzero)
    for name, function in BITWISE_OPERATIONS.items():
        define_operation(f"{name}_{b}", f"{u} {u} {u}", function, is_nonzero)
    define_operation(f"cndmask_{b}", f"{b} {b} {b} flag", lambda a, b, flag: select(flag, b, a))
    define_operation(f"cselect_{b}", f"{u} {u} {u} flag", lambda a, b, flag: select(flag, a, b))
    for name, type_name, function in (
        (f"lshl{{}}_{b}", u, operator.lshift),
        (f"lshr{{}}_{b}", u, operator.rshift),
        (f"ashr{{}}_{i}", i, lambda a, count: a >> count.astype(signed)),
    ):
        define_operation(name.format(""), f"{type_name} {type_name} {shift}", function, is_nonzero)
        define_operation(name.format("rev"), f"{type_name} {shift} {type_name}", swap_operands(function))
    for t in (u, i):
        binary, ternary = f"{t} {t} {t}", f"{t} {t} {t} {t}"
        for name, function in (("add", operator.add), ("sub", operator.sub), ("subrev", lambda a, b: b - a)):
            define_operation(f"{name}_{t} {name}_nc_{t}", binary, function, saturates=bits < 64)
        define_operation(f"mul_{t} mul_lo_{t}", binary, operator.mul)
        define_operation(f"mad_{t} mad_legacy_{t}", ternary, lambda a, b, c: a * b + c, saturates=bits < 32)
        define_operation(f"min_{t}", binary, np.minimum, lambda _, a, b: a < b)
        define_operation(f"max_{t}", binary, np.maximum, lambda _, a, b: a > b)
        define_operation(f"min3_{t}", ternary, lambda a, b, c: np.minimum(np.minimum(a, b), c))
        define_operation(f"max3_{t}", ternary, lambda a, b, c: np.maximum(np.maximum(a, b), c))
        define_operation(f"minmax_{t}", ternary, lambda a, b, c: np.maximum(np.minimum(a, b), c))
        define_operation(f"maxmin_{t}", ternary, lambda a, b, c: np.minimum(np.maximum(a, b), c))
        define_operation(f"med3_{t}", ternary, get_median)
        for name, function in _PREDICATES.items():
            define_operation(f"cmp_{name}_{t}", f"flag {t} {t}", function)
        define_operation(
            f"s_bfe_{t}",
            f"{t} {t} u32",
            lambda a, field: extract_field(a, field & bits - 1, field >> 16 & 0x7F),
            is_nonzero,
        )
    one = TYPES[u].type(1)
    define_operation(f"bfm_{b}", f"{u} {shift} {shift}", lambda width, offset: (one << width) - one << offset)
    define_operation(f"brev_{b} bfrev_{b}", f"{u} {u}", reverse_bits)
    define_operation(f"bcnt1_i32_{b}", f"u32 {u}", count_bits, is_nonzero)
    define_operation(f"bcnt0_i32_{b}", f"u32 {u}", lambda a: count_bits(~a), is_nonzero)
    define_operation(f"ff1_i32_{b} ffbl_{b} ctz_i32_{b}", f"u32 {u}", count_trailing_zeros)
    define_operation(f"ff0_i32_{b}", f"u32 {u}", lambda a: count_trailing_zeros(~a))
    define_operation(f"flbit_i32_{b} ffbh_{u} clz_i32_{u}", f"u32 {u}", count_leading_zeros)
    define_operation(f"flbit_i32_{i} ffbh_{i} cls_i32_{i}", f"u32 {i}", count_sign_bits)
    define_operation(f"bitcmp0_{b}", f"flag {u} {shift}", lambda a, index: a >> index & one == 0)
    define_operation(f"bitcmp1_{b}", f"flag {u} {shift}", lambda a, index: a >> index & one != 0)
    define_operation(
        f"bitset0_{b}", f"{u} {shift} {u}", lambda index, a: a & ~(one << index), accumulates=True
    )
    define_operation(f"bitset1_{b}", f"{u} {shift} {u}", lambda index, a: a | one << index, accumulates=True)
    define_operation(
        f"cmov_{b}", f"{u} {u} flag {u}", lambda a, flag, b: select(flag, a, b), accumulates=True
    )
    define_operation(f"bitop3_{b}", f"{u} {u} {u} {u} u32", apply_truth_table)


def swap_operands(function: Function) -> Function:
    return lambda a, b: function(b, a)


def _define_carry_operations() -> None:
    """On GFX8, `v_add_u32` and its relatives are the forms that later have `_co` in their names."""
    binary, ternary = "u32 u32 u32", "u32 u32 u32 flag"
    define_operation("add_co_u32 s_add_u32", binary, operator.add, compute_carry, saturates=True)
    define_operation("sub_co_u32 s_sub_u32", binary, operator.sub, lambda _, a, b: a < b, saturates=True)
    define_operation("subrev_co_u32", binary, lambda a, b: b - a, lambda _, a, b: b < a, saturates=True)
    define_operation(
        "addc_u32 addc_co_u32 add_co_ci_u32",
        ternary,
        add_with_carry,
        lambda r, a, _, carry: (r < a) | (r == a) & carry,
    )
    define_operation(
        "subb_u32 subb_co_u32 sub_co_ci_u32",
        ternary,
        lambda a, b, borrow: a - b - borrow,
        lambda _, a, b, borrow: (a < b) | (a == b) & borrow,
    )
    define_operation(
        "subbrev_u32 subbrev_co_u32 subrev_co_ci_u32",
        ternary,
        lambda a, b, borrow: b - a - borrow,
        lambda _, a, b, borrow: (b < a) | (a == b) & borrow,
    )
    define_operation(
        "s_add_i32 s_add_co_i32", binary, operator.add, lambda r, a, b: (r ^ a) & (r ^ b) >= 1 << 31
    )
    define_operation(
        "s_sub_i32 s_sub_co_i32", binary, operator.sub, lambda r, a, b: (a ^ b) & (r ^ a) >= 1 << 31
    )
    define_operation(
        "mad_u64_u32 mad_co_u64_u32",
        "u64 u32 u32 u64",
        lambda a, b, c: multiply_wide(a, b) + c,
        lambda r, _a, _b, c: r < c,
    )
    define_operation(
        "mad_i64_i32 mad_co_i64_i32",
        "i64 i32 i32 i64",
        lambda a, b, c: multiply_wide(a, b) + c,
        lambda r, a, b, c: np.where(multiply_wide(a, b) ^ c < 0, r, c) < 0,  # the sign of the 65-bit sum
    )
    for count in (1, 2, 3, 4):
        define_operation(
            f"lshl{count}_add_u32",
            binary,
            lambda a, b, count=count: (a << count) + b,
            lambda _, a, b, count=count: (a.astype(U64) << count) + b >= 1 << 32,
        )


def _define_word_operations() -> None:
    ternary = "u32 u32 u32 u32"
    define_operation("s_mul_i32", "u32 u32 u32", operator.mul)
    define_operation("accvgpr_read_b32 accvgpr_write_b32 accvgpr_mov_b32", "u32 u32", copy_value)
    define_operation("flbit_i32 cls_i32", "u32 i32", count_sign_bits)
    define_operation("abs_i32", "i32 i32", abs, is_nonzero)
    define_operation("absdiff_i32", "i32 i32 i32", lambda a, b: abs(a - b), is_nonzero)
    define_operation("sext_i32_i8", "i32 i32", lambda a: a << 24 >> 24)
    define_operation("sext_i32_i16", "i32 i32", lambda a: a << 16 >> 16)
    define_operation("cvt_i32_i16", "i32 i16", lambda a: a.astype(I32))
    define_operation("cvt_u32_u16", "u32 u16", lambda a: a.astype(U32))
    define_operation("add3_u32", ternary, lambda a, b, c: a + b + c)
    define_operation("or3_b32", ternary, lambda a, b, c: a | b | c)
    define_operation("xor3_b32", ternary, lambda a, b, c: a ^ b ^ c)
    define_operation("xad_u32", ternary, lambda a, b, c: (a ^ b) + c)
    define_operation("and_or_b32", ternary, lambda a, b, c: a & b | c)
    define_operation("bfi_b32", ternary, lambda mask, a, b: b ^ (a ^ b) & mask)
    define_operation("lshl_or_b32", "u32 u32 shift32 u32", lambda a, count, b: a << count | b)
    define_operation("lshl_add_u32", "u32 u32 shift32 u32", lambda a, count, b: (a << count) + b)
    define_operation("lshl_add_u64", "u64 u64 u32 u64", lambda a, count, b: (a << (count & 7)) + b)
    define_operation("add_lshl_u32", "u32 u32 u32 shift32", lambda a, b, count: a + b << count)
    define_operation("alignbit_b32", "u32 u32 u32 shift32", align_bits)
    define_operation(
        "alignbyte_b32", ternary, lambda high, low, count: align_bits(high, low, (count & 3) * 8)
    )
    define_operation("perm_b32", ternary, permute_bytes)
    define_operation("bcnt_u32_b32", "u32 u32 u32", lambda a, b: count_bits(a) + b)
    define_operation("lerp_u8", ternary, average_bytes)
    define_operation("sad_u32", ternary, lambda a, b, c: get_distance(a, b) + c, saturates=True)
    define_operation("sad_u16", ternary, partial(sum_distances, bits=16), saturates=True)
    define_operation("sad_u8", ternary, partial(sum_distances, bits=8), saturates=True)
    define_operation("sad_hi_u8", ternary, partial(sum_distances, bits=8, shift=16), saturates=True)
    define_operation("msad_u8", ternary, partial(sum_distances, bits=8, masked=True), saturates=True)
    define_operation("qsad_pk_u16_u8", "u64 u64 u32 u64", partial(sum_sliding_distances, masked=False))
    define_operation("mqsad_pk_u16_u8", "u64 u64 u32 u64", partial(sum_sliding_distances, masked=True))
    define_operation("pack_ll_b32_b16", "u32 u32 u32", pack_halves)
    define_operation("pack_lh_b32_b16", "u32 u32 u32", lambda a, b: pack_halves(a, b >> 16))
    define_operation("pack_hl_b32_b16", "u32 u32 u32", lambda a, b: pack_halves(a >> 16, b))
    define_operation("pack_hh_b32_b16", "u32 u32 u32", lambda a, b: pack_halves(a >> 16, b >> 16))
    define_operation(
        "sat_pk_u8_i16",
        "u16 i32",
        lambda a: (np.clip(a << 16 >> 16, 0, 255) | np.clip(a >> 16, 0, 255) << 8).astype(U16),
    )
    for sign, is_signed in (("u", False), ("i", True)):
        t, t24, t16 = f"{sign}32", f"{sign}24", f"{sign}16"
        limits = np.iinfo(TYPES[t16])
        define_operation(f"v_bfe_{t}", f"{t} {t} shift32 shift32", extract_field)
        define_operation(f"mul_hi_{t}", f"{t} {t} {t}", multiply_high)
        define_operation(f"mul_hi_{t}_{t24}", f"{t} {t24} {t24}", multiply_high)
        define_operation(f"mul_{t}_{t24}", f"{t} {t24} {t24}", operator.mul, saturates=True)
        define_operation(f"mad_{t}_{t24}", f"{t} {t24} {t24} {t}", lambda a, b, c: a * b + c, saturates=True)
        define_operation(
            f"mad_{t}_{t16}",
            f"{t} {t16} {t16} {t}",
            lambda a, b, c: a.astype(c.dtype) * b + c,
            saturates=True,
        )
        define_operation(
            f"cvt_pk_{t16}_{t}",
            f"u32 {t} {t}",
            lambda *values, limits=limits: pack_halves(*(np.clip(x, limits.min, limits.max) for x in values)),
        )
        for count in (2, 4, 8):
            name, signature = f"{t}_{sign}{32 // count}", f"{t} u32 u32 {t}"
            function = partial(compute_dot_product, 32 // count, (is_signed, is_signed))
            define_operation(f"dot{count}_{name}", signature, function, saturates=True)
            define_operation(f"dot{count}c_{name}", signature, function, accumulates=True)


def define_integer_operations() -> None:
    for bits in (16, 32, 64):
        _define_sized_operations(bits)
    _define_carry_operations()
    _define_word_operations()
