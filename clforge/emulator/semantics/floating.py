"""Floating-point operations and conversions. The translator applies the denormal mode around them."""

import operator
from functools import partial

import numpy as np

from clforge.emulator.semantics import rounding
from clforge.emulator.semantics.integer import pack_halves
from clforge.emulator.semantics.rounding import SMALLEST_NORMAL, flush_denormals, round_directed
from clforge.emulator.semantics.table import TYPES, Function, define_operation
from clforge.emulator.values import F16, F32, F64, I16, I32, U8, U16, U32, DType, Value, get_bits

FUSED_MULTIPLY_ADD = frozendict(f16=rounding.fma_f16, f32=rounding.fma_f32, f64=rounding.fma_f64)
_PREDICATES: frozendict[str, Function] = frozendict(
    eq=operator.eq,
    lt=operator.lt,
    le=operator.le,
    gt=operator.gt,
    ge=operator.ge,
    lg=lambda a, b: (a < b) | (a > b),
    o=lambda a, b: (a == a) & (b == b),
)


def _order_zeros(result: Value, a: Value, b: Value, combine_bits: Function) -> Value:
    """The hardware orders -0 before +0; NumPy may return either."""
    is_equal = a == b
    if not is_equal.any():
        return result
    return np.where(is_equal, combine_bits(get_bits(a), get_bits(b)).view(a.dtype), result)


def get_minimum(a: Value, b: Value) -> Value:
    return _order_zeros(np.fmin(a, b), a, b, operator.or_)


def get_maximum(a: Value, b: Value) -> Value:
    if a is b:  # the compiler's idiom to quiet a signaling NaN
        return a * 1
    return _order_zeros(np.fmax(a, b), a, b, operator.and_)


def get_median(a: Value, b: Value, c: Value) -> Value:
    median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    is_nan = np.isnan(median)
    return np.where(is_nan, np.fmin(np.fmin(a, b), c), median) if is_nan.any() else median


def clamp_to_unit(value: Value) -> Value:
    return np.fmin(np.fmax(value + 0, 0), 1)


def get_fraction(value: Value) -> Value:
    return np.minimum(value - np.floor(value), 1 - np.finfo(value.dtype).epsneg)


def get_exponent(value: Value) -> Value:
    return (np.frexp(value)[1] * np.isfinite(value)).astype(I16 if value.dtype == F16 else I32)


def compute_sine(revolutions: Value) -> Value:
    reduced = revolutions - np.rint(revolutions)
    reduced = np.where(abs(reduced) > 0.25, np.copysign(0.5, reduced) - reduced, reduced)
    return np.where(revolutions == 0, revolutions, np.sin(2 * np.pi * reduced))


def compute_cosine(revolutions: Value) -> Value:
    return compute_sine(0.25 - abs(revolutions - np.rint(revolutions)))


def _in_double_precision(function: Function) -> Function:
    return lambda value: function(value.astype(F64)).astype(value.dtype)


def has_class(dtype: DType, bits: Value, classes: Value) -> Value:
    """Bits 0 to 9 of `classes`: signaling NaN, quiet NaN, then from negative to positive infinity."""
    sign_bit = 1 << 8 * bits.itemsize - 1
    magnitude = bits & sign_bit - 1
    normal, infinity = int(get_bits(SMALLEST_NORMAL[dtype])), int(get_bits(dtype.type(np.inf)))
    rank = (magnitude > 0).view(U8) + (magnitude >= normal) + (magnitude >= infinity)
    index = (rank + 6) - (bits >= sign_bit) * (2 * rank + 1)
    if (is_nan := magnitude > infinity).any():
        index = np.where(is_nan, magnitude >= infinity + normal // 2, index)
    return classes >> index & 1 != 0


def convert_to_integer(dtype: DType, value: Value) -> Value:
    """Truncates and saturates. NaN becomes 0."""
    limits = np.iinfo(dtype)
    if limits.min <= float(value.min()) and float(value.max()) <= limits.max:
        return value.astype(dtype)
    return np.clip(np.nan_to_num(value.astype(F64)), limits.min, limits.max).astype(dtype)


def multiply_legacy(a: Value, b: Value) -> Value:
    return np.where((a == 0) | (b == 0), np.float32(0), a * b)


def multiply_add_unfused(a: Value, b: Value, c: Value) -> Value:
    return flush_denormals(a * b) + c


def unpack_halves(value: Value) -> tuple[Value, Value]:
    return value.astype(U16).view(F16), (value >> 16).astype(U16).view(F16)


def compute_dot_product(a: Value, b: Value, addend: Value) -> Value:
    pairs = zip(unpack_halves(a), unpack_halves(b), strict=True)
    return sum((np.multiply(x, y, dtype=F64) for x, y in pairs), addend.astype(F64)).astype(addend.dtype)


def insert_byte(value: Value, index: Value, word: Value) -> Value:
    shift = (index & 3) * 8
    return word & ~(np.uint32(0xFF) << shift) | convert_to_integer(U8, np.rint(value)).astype(U32) << shift


def pack_normalized(dtype: DType, *values: Value) -> Value:
    scale = np.iinfo(dtype).max
    return pack_halves(
        *(convert_to_integer(dtype, np.rint(np.clip(x.astype(F64), -1, 1) * scale)) for x in values)
    )


def _define_extrema(t: str) -> None:
    def propagate_nan(function: Function) -> Function:
        return lambda a, b: np.where(np.isnan(a) | np.isnan(b), a + b, function(a, b))

    def compose(first: Function, second: Function) -> Function:
        return lambda a, b, c: second(first(a, b), c)

    for extrema in (
        {"min": get_minimum, "max": get_maximum},
        {"minimum": propagate_nan(get_minimum), "maximum": propagate_nan(get_maximum)},
    ):
        for first_name, first in extrema.items():
            define_operation(f"{first_name}_{t} {first_name}_num_{t}", f"{t} {t} {t}", first)
            for second_name, second in extrema.items():
                name = first_name + ("3" if first is second else second_name)
                define_operation(f"{name}_{t} {name}_num_{t}", f"{t} {t} {t} {t}", compose(first, second))
    define_operation(f"med3_{t} med3_num_{t}", f"{t} {t} {t} {t}", get_median)


def _define_sized_operations(bits: int) -> None:
    t, exponent_type = f"f{bits}", "i16" if bits == 16 else "i32"
    unary, binary, ternary = (" ".join([t] * count) for count in (2, 3, 4))
    define_operation(f"add_{t}", binary, operator.add)
    define_operation(f"sub_{t}", binary, operator.sub)
    define_operation(f"subrev_{t}", binary, lambda a, b: b - a)
    define_operation(f"mul_{t}", binary, operator.mul)
    define_operation(f"fma_{t} fma_legacy_{t} fmaak_{t} fmamk_{t}", ternary, FUSED_MULTIPLY_ADD[t])
    define_operation(f"fmac_{t}", ternary, FUSED_MULTIPLY_ADD[t], accumulates=True)
    names = f"mad_{t} mad_legacy_{t} madak_{t} madmk_{t}"
    define_operation(names, ternary, multiply_add_unfused, flushes_denormals=True)
    define_operation(f"mac_{t}", ternary, multiply_add_unfused, flushes_denormals=True, accumulates=True)
    function: Function
    for name, function in {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rndne": np.rint}.items():
        define_operation(f"{name}_{t}", unary, function)
    define_operation(f"fract_{t}", unary, get_fraction)
    define_operation(f"frexp_mant_{t}", unary, lambda a: np.frexp(a)[0])
    define_operation(f"frexp_exp_{exponent_type}_{t}", f"{exponent_type} {t}", get_exponent)
    define_operation(f"ldexp_{t}", f"{t} {t} {exponent_type}", np.ldexp)
    approximations: dict[str, Function] = {
        "rcp": np.reciprocal,
        "rcp_iflag": np.reciprocal,
        "sqrt": np.sqrt,
        "rsq": _in_double_precision(lambda a: 1 / np.sqrt(a)),
        "exp": _in_double_precision(np.exp2),
        "log": _in_double_precision(np.log2),
    }
    for name, function in approximations.items():
        define_operation(f"{name}_{t} v_s_{name}_{t}", unary, function, flushes_denormals=bits == 32)
    define_operation(f"sin_{t}", unary, _in_double_precision(compute_sine))
    define_operation(f"cos_{t}", unary, _in_double_precision(compute_cosine))
    define_operation(f"div_fixup_{t} div_fixup_legacy_{t}", ternary, rounding.fix_division)
    define_operation(f"div_fmas_{t}", f"{ternary} flag", rounding.finish_division)
    define_operation(f"div_scale_{t}", ternary, rounding.scale_division)
    for name, function in _PREDICATES.items():
        negation = "u" if name == "o" else f"n{name}"
        define_operation(f"cmp_{name}_{t}", f"flag {t} {t}", function)
        define_operation(f"cmp_{negation}_{t}", f"flag {t} {t}", lambda a, b, test=function: ~test(a, b))
    class_type = "u16" if bits == 16 else "u32"
    define_operation(f"cmp_class_{t}", f"flag b{bits} {class_type}", partial(has_class, TYPES[t]))
    _define_extrema(t)


def _define_conversions() -> None:
    for pair in ("f32_f16", "f64_f32", "f32_i32", "f32_u32", "f64_i32", "f64_u32", "f16_i16", "f16_u16"):
        for result, source in (pair.split("_"), pair.split("_")[::-1]):
            function = (
                operator.methodcaller("astype", TYPES[result])
                if result.startswith("f")
                else partial(convert_to_integer, TYPES[result])
            )
            define_operation(f"cvt_{result}_{source}", f"{result} {source}", function)
    for index in range(4):
        define_operation(
            f"cvt_f32_ubyte{index}", "f32 u32", lambda a, shift=8 * index: (a >> shift & 0xFF).astype(F32)
        )
    define_operation("cvt_hi_f32_f16", "f32 u32", lambda a: unpack_halves(a)[1].astype(F32))
    define_operation("cvt_off_f32_i4", "f32 i32", lambda a: (a << 28 >> 28).astype(F32) / 16)
    define_operation(
        "cvt_flr_i32_f32 cvt_floor_i32_f32", "i32 f32", lambda a: convert_to_integer(I32, np.floor(a))
    )
    define_operation(
        "cvt_rpi_i32_f32 cvt_nearest_i32_f32", "i32 f32", lambda a: convert_to_integer(I32, np.floor(a + 0.5))
    )
    define_operation(
        "cvt_pkrtz_f16_f32 cvt_pk_rtz_f16_f32",
        "u32 f32 f32",
        lambda *values: pack_halves(*(round_directed(x, F16, "zero").view(U16) for x in values)),
    )
    define_operation(
        "cvt_pk_f16_f32",
        "u32 f32 f32",
        lambda *values: pack_halves(*(x.astype(F16).view(U16) for x in values)),
    )
    define_operation("cvt_pk_u8_f32", "u32 f32 u32 u32", insert_byte)
    define_operation("pack_b32_f16", "u32 f16 f16", lambda a, b: pack_halves(a.view(U16), b.view(U16)))
    for t in ("i16", "u16"):
        function = partial(convert_to_integer, TYPES[t])
        define_operation(
            f"cvt_pk_{t}_f32", "u32 f32 f32", lambda *values, to=function: pack_halves(*map(to, values))
        )
        for source in ("f16", "f32"):
            names = f"cvt_pknorm_{t}_{source} cvt_pk_norm_{t}_{source}"
            define_operation(names, f"u32 {source} {source}", partial(pack_normalized, TYPES[t]))


def define_float_operations() -> None:
    for bits in (16, 32, 64):
        _define_sized_operations(bits)
    _define_conversions()

    def fma_legacy(a: Value, b: Value, c: Value) -> Value:
        return np.where((a == 0) | (b == 0), c, rounding.fma_f32(a, b, c))

    def mad_legacy(a: Value, b: Value, c: Value) -> Value:
        return flush_denormals(multiply_legacy(a, b)) + c

    # For f32, `legacy` means that zero times anything is zero; for f16 it only names an older encoding.
    ternary = "f32 f32 f32 f32"
    define_operation("mul_legacy_f32 mul_dx9_zero_f32", "f32 f32 f32", multiply_legacy)
    define_operation("fma_legacy_f32 fma_dx9_zero_f32", ternary, fma_legacy)
    define_operation("fmac_legacy_f32 fmac_dx9_zero_f32", ternary, fma_legacy, accumulates=True)
    define_operation("mad_legacy_f32", ternary, mad_legacy, flushes_denormals=True)
    define_operation("mac_legacy_f32", ternary, mad_legacy, flushes_denormals=True, accumulates=True)
    define_operation("trig_preop_f64", "f64 f64 shift32", rounding.look_up_two_over_pi)
    define_operation("dot2_f32_f16", "f32 f16x2 f16x2 f32", compute_dot_product)
    define_operation("dot2_f16_f16", "f16 f16x2 f16x2 f16", compute_dot_product)
    define_operation(
        "dot2c_f32_f16 dot2acc_f32_f16", "f32 f16x2 f16x2 f32", compute_dot_product, accumulates=True
    )
