"""The operations that NumPy lacks, against exact arithmetic and serial execution."""

from fractions import Fraction

import numpy as np
import pytest

from clforge.emulator.memory.atomics import find_atomic_operation
from clforge.emulator.printing import format_message
from clforge.emulator.semantics import rounding
from clforge.emulator.semantics.floating import FUSED_MULTIPLY_ADD


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def create_floats(dtype, count, seed):
    values = (
        np.random.default_rng(seed).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    )
    return np.where(np.isfinite(values), values, 0)


def round_fraction(value, dtype):
    nearest = dtype(float(value))
    candidates = (nearest, *(np.nextafter(nearest, dtype(limit)) for limit in (-np.inf, np.inf)))
    return min(candidates, key=lambda x: abs(Fraction(float(x)) - value) if np.isfinite(x) else np.inf)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fma_rounds_once(dtype):
    limits, generator = np.finfo(dtype), np.random.default_rng(0)
    # Products that lie at the midpoint of two floats, with addends too small for a wider type to hold.
    a = (1 + generator.integers(0, 1 << limits.nmant, 400) * limits.eps).astype(dtype)
    b = np.resize([1.5, -1.5, 1 + limits.eps], 400).astype(dtype)
    c = np.where(
        np.arange(400) % 4, generator.choice([-1, 1], 400) * limits.smallest_subnormal, -a * b
    ).astype(dtype)
    actual = FUSED_MULTIPLY_ADD[f"f{limits.bits}"](a[None], b[None], c[None])[0]
    exact = (
        Fraction(x) * Fraction(y) + Fraction(z)
        for x, y, z in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    )
    assert actual.tolist() == [float(round_fraction(value, dtype)) for value in exact]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_division_sequence_is_correctly_rounded(dtype):
    numerator, denominator = (create_floats(dtype, 4000, seed)[None] for seed in (0, 1))
    fma, one = FUSED_MULTIPLY_ADD[f"f{np.finfo(dtype).bits}"], dtype(1)
    scaled_denominator, _ = rounding.scale_division(denominator, denominator, numerator)
    scaled_numerator, is_scaled = rounding.scale_division(numerator, denominator, numerator)
    reciprocal = 1 / scaled_denominator
    reciprocal = fma(fma(-scaled_denominator, reciprocal, one), reciprocal, reciprocal)
    quotient = scaled_numerator * reciprocal
    quotient = fma(fma(-scaled_denominator, quotient, scaled_numerator), reciprocal, quotient)
    quotient = rounding.finish_division(
        fma(-scaled_denominator, quotient, scaled_numerator), reciprocal, quotient, is_scaled
    )
    np.testing.assert_array_equal(
        rounding.fix_division(quotient, denominator, numerator), numerator / denominator
    )


@pytest.mark.parametrize("cell_count", [2, 40])
@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("add", lambda old, value: old + value),
        ("sub_u32", lambda old, value: (old - value) % 2**32),
        ("umax_x2", max),
        ("inc", lambda old, value: 0 if old >= value else old + 1),
        ("dec_u32", lambda old, value: value if old == 0 or old > value else old - 1),
        ("wrxchg_b32", lambda old, value: value),
    ],
)
def test_atomic_operation_applies_lanes_in_order(name, update, cell_count):
    operation, generator = find_atomic_operation(name), np.random.default_rng(0)
    index, values = (
        generator.integers(0, cell_count, 100),
        generator.integers(0, 9, 100).astype(operation.dtype),
    )
    cells, expected_cells, expected_old = np.zeros(cell_count, operation.dtype), [0] * cell_count, []
    for cell, value in zip(index, values.tolist(), strict=True):
        expected_old.append(expected_cells[cell])
        expected_cells[cell] = update(expected_cells[cell], value)
    assert operation.apply(cells, index, [values], is_returning=True).tolist() == expected_old
    assert cells.tolist() == expected_cells


@pytest.mark.parametrize(
    ("template", "values", "expected"),
    [
        ("%hhd %hu %#o %#x", [np.int32(255), np.int32(-1), np.int32(8), np.int32(0)], "-1 65535 010 0"),
        ("%*.*f|", [np.int64(-6), np.int64(1), np.float64(2.25)], "2.2   |"),
        ("%a %G", [np.float32(1.5), np.float64(1e-10)], "0x1.8p+0 1E-10"),
        ("%v3hd", [np.array([1, -2, 3, 9], np.int16)], "1,-2,3"),
        ("%d and %d", [np.int32(1)], "1 and %d"),
    ],
)
def test_format_message_follows_c(template, values, expected):
    arguments = (value.tobytes() for value in values)
    assert format_message(template, lambda _: next(arguments, b"")) == expected
