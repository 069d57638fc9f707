"""The built-in functions and operators of OpenCL C, over their types and edge values."""

from functools import partial
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from benchmarks.differential.harness import Case
from benchmarks.differential.references import Launch

INTEGER_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "i8", "ulong": "u8"
}  # fmt: skip
TYPES = INTEGER_TYPES | {"half": "f2", "float": "f4", "double": "f8"}
ELEMENT_COUNT = 768
_SLOT_BYTES = 8 * ELEMENT_COUNT
_ROUNDING_MODES = ("", "_rte", "_rtz", "_rtp", "_rtn")
# The errors that the specification allows, in units in the last place.
_UNARY_ULPS = {
    0: "ceil floor rint round trunc fabs logb sign",
    2: "cbrt log1p rsqrt degrees radians",
    3: "exp exp2 exp10 expm1 log log2 log10 sqrt",
    4: "acos acosh asin asinh cos cosh cospi sin sinh sinpi",
    5: "acospi asinpi atan atanh atanpi tan tanh",
    6: "tanpi",
    16: "erf erfc tgamma",
}
_BINARY_ULPS = {
    0: "copysign fdim fmod remainder nextafter step",
    4: "hypot",
    6: "atan2 atan2pi",
    16: "pow powr",
}

# Where AMD's device library (ROCm 6.4) computes a wrong value; docs/emulator.md explains each.
_LIBRARY_DEFECTS = {
    ("float", "native_tan(a)"): "1",
    ("float", "tgamma(a)"): "a < -29",
    ("half", "length((T2)(a, b))"): "fabs(a) < 0.01f && fabs(b) < 0.01f",
    **{
        ("half", f"convert_{t}_sat{mode}(a)"): "isnan(a)" for t in ("int", "long") for mode in _ROUNDING_MODES
    },
}


class Expression(NamedTuple):
    """Of the operands `a`, `b`, `c` and the integer `n`. The variables `t` and `e` receive second results."""

    text: str
    result_type: str
    ulps: float = 0
    condition: str = "1"  # under which the specification defines the result
    absolute_error: float = 0


def create_operands(type_name, seed=0):
    """All pairs of edge values, then random values."""
    dtype, generator = np.dtype(TYPES[type_name]), np.random.default_rng(seed)
    operands = generator.integers(0, 256, (3, ELEMENT_COUNT * dtype.itemsize), np.uint8).view(dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [0, 0.5, 1, 2.5, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf]
        edges = np.array([*edges, *(-x for x in edges), np.nan, 1 - limits.epsneg, 127.5, 32768], dtype)
        operands[np.isnan(operands)] = 3
        operands[:, -224:] = generator.normal(size=(3, 224)) * generator.choice([0.5, 4, 100], 224)
    else:
        limits, half = np.iinfo(dtype), 1 << 4 * dtype.itemsize
        edges = [
            0,
            1,
            2,
            3,
            7,
            8,
            31,
            32,
            63,
            64,
            half - 1,
            half,
            limits.max // 2 + 1,
            limits.max - 1,
            limits.max,
        ]
        edges = np.array(
            [x % (1 << 64) for x in (*edges, limits.min, limits.min + 1, -1, -2, -half)], np.uint64
        ).astype(dtype)
        operands[:, -160:] >>= generator.integers(0, 8 * dtype.itemsize, (3, 160)).astype(dtype)
    count = len(edges) ** 2
    operands[:, :count] = edges.repeat(len(edges)), np.tile(edges, len(edges)), generator.choice(edges, count)
    return list(operands.copy())


def _list_integer_expressions(t):
    unsigned, bits = "u" + t.removeprefix("u"), 8 * int(TYPES[t][1])
    texts = [f"({t})((U)a {symbol} (U)b)" for symbol in "+-*"] + [f"a {symbol} b" for symbol in "&|^"]
    texts += ["~a", "a >> b", "(U)a << b", "clz(a)", "popcount(a)", "select(a, b, c)"]
    texts += [
        f"{name}(a, b)" for name in ("add_sat", "sub_sat", "hadd", "rhadd", "max", "min", "mul_hi", "rotate")
    ]
    texts += [f"{name}(a, b, c)" for name in ("mad_hi", "mad_sat", "bitselect")]
    texts += ["clamp(a, min(b, c), max(b, c))", "min(min(a, b), c)", "max(max(a, b), c)"]
    expressions = [Expression(text, t) for text in texts]
    expressions += [Expression(f"a {symbol} b", t, condition="b != 0 && b != (T)-1") for symbol in "/%"]
    expressions += [Expression(f"a {symbol} b", "int") for symbol in ("<", "<=", "==", "!=", ">", ">=")]
    expressions += [Expression("abs(a)", unsigned), Expression("abs_diff(a, b)", unsigned)]
    if bits < 64:
        wide = next(name for name, code in TYPES.items() if code == f"{TYPES[t][0]}{bits // 4}")
        expressions.append(Expression(f"upsample(a, as_{unsigned}(b))", wide))
    if bits == 32:
        expressions += [
            Expression("mul24(a >> 17, b >> 17)", t),
            Expression("mad24(a >> 18, b >> 18, c >> 2)", t),
        ]
    return expressions


def _list_float_expressions(t):
    expressions = [
        Expression(f"{name}({operands})", t, ulps)
        for table, operands in ((_UNARY_ULPS, "a"), (_BINARY_ULPS, "a, b"))
        for ulps, names in table.items()
        for name in names.split()
        if (t, name) != ("half", "nextafter")  # the references compute halves as floats
    ]
    finite, small = "isfinite(a) && isfinite(b) && isfinite(c)", "fabs(a) < 8 && fabs(b) < 8 && fabs(c) < 8"
    tolerance = 512 * float(np.finfo(TYPES[t]).eps)
    expressions += [
        Expression(text, t) for text in ("a + b", "a - b", "a * b", "-a", "fma(a, b, c)", "ldexp(a, n)")
    ]
    expressions += [
        Expression(f"{name}(a, b)", t, 0, "a != b") for name in ("fmin", "fmax", "maxmag", "minmag")
    ]
    expressions += [Expression(f"{name}(a, b)", t, 0, f"{finite} && a != b") for name in ("min", "max")]
    expressions += [
        Expression("a / b", t, 0 if t == "double" else 2.5),
        Expression("pown(a, n)", t, 16),
        Expression("rootn(a, n)", t, 16),
        Expression("clamp(a, fmin(b, c), fmax(b, c))", t, 0, finite, 1e-300),
        Expression("fract(a, &t)", t, t == "half", "a != 0"),
        Expression("(fract(a, &t), t)", t),
        Expression("modf(a, &t)", t),
        Expression("(modf(a, &t), t)", t),
        Expression("frexp(a, &e)", t),
        Expression("(frexp(a, &e), e)", "int", 0, finite),
        Expression("remquo(a, b, &e)", t),
        Expression("(remquo(a, b, &e), e % 8)", "int", 0, f"{finite} && b != 0"),
        Expression("sincos(a, &t)", t, 4),
        Expression("(sincos(a, &t), t)", t, 4),
        Expression("lgamma(a)", t, 16, "a > 0", tolerance),
        Expression("(lgamma_r(a, &e), e)", "int", 0, "isfinite(a) && a != floor(a)"),
        Expression("ilogb(a)", "int", 0, "isfinite(a) && a != 0"),
        Expression("(T)nan(1u)", t),
    ]
    vectors = "(T4)(a, b, c, 1), (T4)(c, a, b, 2)"
    inexact = ["mad(a, b, c)", "mix(a, b, fabs(c) / 8)", "smoothstep((T)-1, (T)2, a)", f"dot({vectors})"]
    inexact += [
        f"cross({vectors}).y",
        f"distance({vectors})",
        "length((T2)(a, b))",
        "normalize((T3)(a, b, 1)).x",
    ]
    expressions += [Expression(text, t, 8, small, tolerance) for text in inexact]
    relations = (
        "isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater isordered isunordered"
    )
    expressions += [Expression(f"{name}(a, b)", "int") for name in relations.split()]
    classes = ["isfinite", "isinf", "isnan"] + ([] if t == "half" else ["isnormal"])
    expressions += [Expression(f"{name}(a)", "int") for name in classes]
    expressions.append(Expression("signbit(a)", "int", 0, "!isnan(a)"))
    if t == "float":
        moderate = "a > 0.01f && a < 8 && b > 0.01f && b < 8"
        texts = [
            f"{x}(a)"
            for x in [
                "cos",
                "exp",
                "exp2",
                "exp10",
                "log",
                "log2",
                "log10",
                "recip",
                "rsqrt",
                "sin",
                "sqrt",
                "tan",
            ]
        ]
        texts = [
            prefix + text
            for prefix in ("half_", "native_")
            for text in (*texts, "divide(a, b)", "powr(a, b)")
        ]
        texts += ["fast_length((T2)(a, b))", f"fast_distance({vectors})", "fast_normalize((T2)(a, b)).x"]
        expressions += [Expression(text, t, 8192, f"{moderate} && {small}", 1e-5) for text in texts]
    return expressions


def _list_conversions(t):
    expressions = []
    for result, mode in product(TYPES, _ROUNDING_MODES):
        if result == "half":
            if t in ("float", "double"):
                text = f"(vstore_half{mode}(a, 0, (private half *)&e), vload_half(0, (private half *)&e))"
                expressions.append(Expression(text, "float"))
        elif result not in INTEGER_TYPES:
            expressions.append(Expression(f"convert_{result}{mode}(a)", result))
        elif t not in INTEGER_TYPES:
            expressions.append(Expression(f"convert_{result}_sat{mode}(a)", result))
            expressions.append(Expression(f"convert_{result}{mode}(a)", result, 0, "a >= 0 && a < 127"))
        elif not mode:
            expressions += [Expression(f"convert_{result}{suffix}(a)", result) for suffix in ("", "_sat")]
    return expressions


def _list_vector_expressions(t):
    """Those that compile to packed or SDWA instructions, and those that exist only for vectors."""
    mask = "u" + next(name for name, code in INTEGER_TYPES.items() if code == f"i{TYPES[t][1]}")
    if t in INTEGER_TYPES:
        texts = [
            "a >> b",
            "a & ~b",
            "min(a, b)",
            "max(a, b)",
            "add_sat(a, b)",
            "sub_sat(a, b)",
            "hadd(a, b)",
            "a < b",
        ]
        texts += ["select(a, b, c)", "rotate(a, b)", "(T4)(any(a < b), all(a < b), 0, 1)"]
        texts = [f"as_{t}4({text})" for text in texts]
        texts += [f"as_{t}4(as_{mask}4(a) {x} as_{mask}4(b.wxzy) + as_{mask}4(c))" for x in ("-", "*", "<<")]
    else:
        texts = [
            "a + b.yxwz",
            "a * -b",
            "fma(a.xxzz, b, -c.yyww)",
            "a - (T)1",
            "a * (T)0.5",
            "fabs(a) + b",
            "a < b ? a : c",
        ]
    if t != "half":
        texts += [f"shuffle(a, as_{mask}4(b))", f"shuffle2(a, c, as_{mask}4(b))"]
        texts += ["(T4)(vload3(0, (global const T *)(as + i)), 0)"]
    return [Expression(text, t) for text in texts]


def _write_alternatives(amd_text, reference_text):
    return f"#ifdef __AMDGCN__\n{amd_text}\n#else\n{reference_text}\n#endif"


def _write_kernel(t, expressions, variant):
    width = "4" if variant == "vector" else ""
    # Neither reference has half arithmetic, so they compute in float and round the result.
    lines = [
        "#pragma OPENCL FP_CONTRACT OFF",
        _write_alternatives(
            "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#define HALF half", "#define HALF float"
        ),
        f"typedef {'HALF' if t == 'half' else t} T; typedef {'ulong' if 'long' in t else 'uint'} U;",
        *(f"typedef T T{count} __attribute__((ext_vector_type({count})));" for count in (2, 3, 4)),
        "kernel void main_kernel(global uchar *restrict out, global const int *restrict ns,",
        ", ".join(f"global const {t}{'' if t == 'half' else width} *restrict {x}s" for x in "abc") + ") {",
        f"size_t i = {'get_group_id' if variant == 'uniform' else 'get_global_id'}(0); int n = ns[i], e; T t;",
    ]
    for x in "abc":
        loads = f"((global const T{width} *){x}s)[i];", f"vload_half{width}(i, {x}s);"
        alternatives = _write_alternatives(*(f"T{width} {x} = {load}" for load in loads))
        lines.append(alternatives if t == "half" else f"T{width} {x} = {x}s[i];")
    for index, (text, result, _, condition, _) in enumerate(expressions):
        slot = f"(out + {index * _SLOT_BYTES})"
        store = f"((global {result}{width} *){slot})[i] = {text};"
        if result == "half":
            reference_store = f"vstore_half{width}({text}, i, (global half *){slot});"
            store = f"\n{_write_alternatives(store, reference_store)}\n"
        lines.append(
            f"if (({condition}) && !({_LIBRARY_DEFECTS[t, text]})) {store}"
            if (t, text) in _LIBRARY_DEFECTS
            else f"if ({condition}) {store}"
        )
    return "\n".join([*lines, "}"])


def find_wrong_values(actual, expected, ulps=0, absolute_error=0):
    if actual.dtype.kind != "f":
        return actual != expected
    is_same = (actual == expected) & (
        (np.signbit(actual) == np.signbit(expected)) | (ulps > 0 or absolute_error > 0)
    )
    limit = np.finfo(actual.dtype).max
    near_actual, near_expected = (np.clip(x, -limit, limit).astype(np.longdouble) for x in (actual, expected))
    spacing = np.spacing(np.minimum(abs(expected), limit / 2)).astype(np.longdouble)
    # The reference may be as far from the exact result as the emulator.
    is_close = (abs(near_actual - near_expected) <= 2 * ulps * spacing + absolute_error) & (
        ulps > 0 or absolute_error > 0
    )
    return ~(is_same | is_close | np.isnan(actual) & np.isnan(expected))


def _is_near_denormal(values):
    return (values != 0) & (abs(values) <= np.finfo(values.dtype).smallest_normal)


def _compare_results(t, expressions, width, actual, expected, target):
    differences = {}
    for index, expression in enumerate(expressions):
        dtype = np.dtype(TYPES[expression.result_type])
        values = [
            x[0][index * _SLOT_BYTES :][: ELEMENT_COUNT * dtype.itemsize].view(dtype)
            for x in (actual, expected)
        ]
        ulps = max(expression.ulps, 0.5) if t == "half" and "fma" in expression.text else expression.ulps
        wrong = find_wrong_values(*values, ulps, expression.absolute_error)
        if target.startswith("gfx8"):  # it flushes single-precision denormals, and the references do not
            for operand in (values[1], *actual[2:]):
                if operand.dtype == np.float32:
                    wrong &= ~_is_near_denormal(operand).reshape(-1, width).any(axis=1).repeat(width)
        differences[expression.text] = wrong
    return differences


def create_case(t, expressions, variant="scalar"):
    """A `uniform` case has one work-item per group, so that it compiles to scalar instructions."""
    exponents = np.resize(
        np.array([0, 1, -1, 2, 3, -3, 7, 24, -24, 130, -150, 1100, -1100], np.int32), ELEMENT_COUNT
    )
    args = [np.zeros(len(expressions) * _SLOT_BYTES, np.uint8), exponents, *create_operands(t)]
    width = 4 if variant == "vector" else 1
    sizes = (ELEMENT_COUNT // width,), (1 if variant == "uniform" else 64,)
    launch = Launch(_write_kernel(t, expressions, variant), "main_kernel", *sizes, args)
    return Case(f"{variant} {t}", launch, partial(_compare_results, t, expressions, width))


def list_expressions(t):
    return _list_integer_expressions(t) if t in INTEGER_TYPES else _list_float_expressions(t)


def iter_function_cases():
    for t in TYPES:
        expressions = list_expressions(t)
        for batch in batched(expressions + _list_conversions(t), 70, strict=False):
            yield create_case(t, batch)
        yield create_case(t, _list_vector_expressions(t), "vector")
        if t != "double":
            yield create_case(t, [item for item in expressions if not item.ulps], "uniform")
