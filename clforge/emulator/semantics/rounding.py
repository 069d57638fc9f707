"""Floating-point operations that NumPy lacks: fused multiply-add, directed rounding and division steps."""

from fractions import Fraction
from functools import cache
from math import fma, inf, isfinite, ldexp

import numpy as np

from clforge.emulator.lanes import broadcast
from clforge.emulator.values import F16, F32, F64, I32, U32, U64, DType, Value, get_bits

SMALLEST_NORMAL = frozendict({dtype: np.finfo(dtype).smallest_normal for dtype in (F16, F32, F64)})
_MAX_SERIAL_FMA_COUNT = 128
_MIDPOINT_SHIFT = np.array(4, U32)  # leaves the 28 bits of a double that are zero in a midpoint
_TWO_OVER_PI_BITS = 1201


def flush_denormals(value: Value) -> Value:
    return value * (abs(value) >= SMALLEST_NORMAL[value.dtype])


def round_directed(exact: Value, dtype: DType, direction: str) -> Value:
    """Narrows `exact` toward "positive", "negative" or "zero"."""
    nearest = exact.astype(dtype)
    match direction:
        case "positive":
            is_past, limit = nearest < exact, inf
        case "negative":
            is_past, limit = nearest > exact, -inf
        case _:
            is_past, limit = abs(nearest) > abs(exact), 0
    return np.where(is_past, np.nextafter(nearest, dtype.type(limit)), nearest)


def _add_exactly(a: Value, b: Value) -> tuple[Value, Value]:
    """Knuth's two-sum: the rounded sum and its error."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)


def add_to_odd(a: Value, b: Value) -> Value:
    """Adds doubles with rounding to odd, after which a narrowing conversion rounds correctly."""
    total, error = _add_exactly(a, b)
    is_inexact = abs(error) > 0
    return ((total.view(U64) - (is_inexact & ((error < 0) != (total < 0)))) | is_inexact).view(F64)


def fma_f16(a: Value, b: Value, c: Value) -> Value:
    return (np.multiply(a, b, dtype=F64) + c).astype(F16)


def fma_f32(a: Value, b: Value, c: Value) -> Value:
    """Rounding twice differs from rounding once only if an inexact double is the midpoint of two floats."""
    product, addend = a.astype(F64) * b, c.astype(F64)
    total = product + addend
    low_bits = total.view(U64).astype(U32) << _MIDPOINT_SHIFT
    if not low_bits.all():
        needs_exact_fma = ((total - product != addend) | (total - addend != product)) > low_bits.astype(bool)
        if needs_exact_fma.any():
            total, index = np.array(total), np.flatnonzero(needs_exact_fma)
            total.put(index, add_to_odd(*(broadcast(x, total.shape).take(index) for x in (product, addend))))
    return total.astype(F32)


def _fma_serially(a: float, b: float, c: float) -> float:
    try:
        return fma(a, b, c)
    except ValueError, OverflowError:
        return (
            (inf if Fraction(a) * Fraction(b) + Fraction(c) > 0 else -inf)
            if all(map(isfinite, (a, b, c)))
            else a * b + c
        )


def _split_double(value: Value) -> tuple[Value, Value]:
    scaled = value * float((1 << 27) + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fma_f64(a: Value, b: Value, c: Value) -> Value:
    """Boldo and Melquiond's emulation; elements near the ends of the exponent range use `math.fma`."""
    if max(a.size, b.size, c.size) <= _MAX_SERIAL_FMA_COUNT:
        return np.asarray(np.frompyfunc(_fma_serially, 3, 1)(a, b, c), F64)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split_double(a), _split_double(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, error = _add_exactly(c, product)
    correction = add_to_odd(error, product_error)
    result = np.where(correction == 0, total, total + correction)
    is_extreme = ~np.isfinite(result) | (abs(product) < 2.0**-900) & (a != 0) & (b != 0)
    if is_extreme.any():
        sources = (np.broadcast_to(value, result.shape)[is_extreme] for value in (a, b, c))
        result[is_extreme] = np.frompyfunc(_fma_serially, 3, 1)(*sources)
    return result


def _get_biased_exponent(value: Value) -> Value:
    return (get_bits(value) << 1 >> np.finfo(value.dtype).nmant + 1).astype(I32)


def _get_division_scale(dtype: DType) -> int:
    return 64 if dtype == F32 else 128


def scale_division(value: Value, denominator: Value, numerator: Value) -> tuple[Value, Value]:
    """`v_div_scale`: the scaled `value`, and whether `v_div_fmas` must scale the quotient back."""
    limits, scale = np.finfo(value.dtype), _get_division_scale(value.dtype)
    bound = 2.0 ** (limits.maxexp // 3)
    magnitudes = abs(denominator), abs(numerator)
    # `v_div_fixup` replaces the quotient of a zero, so zeros need no scaling either.
    if not any(((x > bound) | (x < 1 / bound) & (x != 0)).any() for x in magnitudes):
        return value, np.False_
    tiny = limits.smallest_normal
    numerator_exponent = _get_biased_exponent(numerator)
    is_large_quotient = numerator_exponent - _get_biased_exponent(denominator) >= limits.maxexp * 3 // 4
    is_small_quotient = magnitudes[1] / tiny < magnitudes[0]
    is_small_reciprocal = magnitudes[0] > 1 / tiny
    is_denominator = value == denominator
    cases = (
        (is_large_quotient, scale * is_denominator, True),
        (magnitudes[0] < tiny, scale, False),
        (is_small_reciprocal & is_small_quotient, -scale * is_denominator, True),
        (is_small_reciprocal, -scale, False),
        (is_small_quotient, scale * (value == numerator), True),
        (numerator_exponent <= limits.nmant + 1, scale, False),
    )
    conditions, exponents, flags = map(list, zip(*cases, strict=True))
    return np.ldexp(value, np.select(conditions, exponents, 0)), np.select(conditions, flags, False)


def _fma_scaled_exactly(a: float, b: float, c: float, exponent: int) -> float:
    if not all(map(isfinite, (a, b, c))):
        return a * b + c
    try:
        return float((Fraction(a) * Fraction(b) + Fraction(c)) * Fraction(2) ** exponent)
    except OverflowError:
        return inf * c


def finish_division(a: Value, b: Value, c: Value, is_scaled: Value) -> Value:
    """`v_div_fmas`: a fused multiply-add that undoes the scaling before it rounds."""
    result = (fma_f32 if a.dtype == F32 else fma_f64)(a, b, c)
    if not is_scaled.any():
        return result
    exponent = np.where(abs(c) >= 2, 1, -1) * _get_division_scale(a.dtype)
    if a.dtype == F32:
        exact = add_to_odd(np.multiply(a, b, dtype=F64), c.astype(F64))
        return np.where(is_scaled, np.ldexp(exact, exponent).astype(F32), result)
    *sources, is_scaled, result = np.broadcast_arrays(a, b, c, exponent, is_scaled, result)
    result = result.copy()
    result[is_scaled] = np.frompyfunc(_fma_scaled_exactly, 4, 1)(*(x[is_scaled] for x in sources))
    return result


def fix_division(quotient: Value, denominator: Value, numerator: Value) -> Value:
    """`v_div_fixup`: IEEE division decides the sign, zeros, infinities and NaNs; `quotient` decides the rest."""
    reference = numerator / denominator
    is_regular = np.isfinite(reference) & (reference != 0)
    result = np.copysign(quotient, reference)
    return result if is_regular.all() else np.where(is_regular, result, reference)


@cache
def _compute_two_over_pi() -> int:
    """The leading fraction bits of 2/pi, by Machin's formula."""
    precision = _TWO_OVER_PI_BITS + 64

    def compute_arccot(x: int) -> int:
        return sum((-1) ** k * ((1 << precision) // (x ** (2 * k + 1) * (2 * k + 1))) for k in range(300))

    return int((2 << precision + _TWO_OVER_PI_BITS) // (16 * compute_arccot(5) - 4 * compute_arccot(239)))


@cache
def _get_two_over_pi_segment(exponent: int, segment: int) -> float:
    shift = 53 * segment + max(exponent - 1077, 0)
    bits = _compute_two_over_pi() << shift >> _TWO_OVER_PI_BITS - 53 & (1 << 53) - 1
    return ldexp(bits, -53 - shift + (128 if exponent >= 1968 else 0))


def look_up_two_over_pi(value: Value, segment: Value) -> Value:
    """`v_trig_preop_f64`: the 53 bits of 2/pi that range reduction needs for the exponent of `value`."""
    return np.asarray(
        np.frompyfunc(_get_two_over_pi_segment, 2, 1)(_get_biased_exponent(value), segment), F64
    )
