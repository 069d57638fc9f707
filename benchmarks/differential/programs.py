"""Seeded random programs that have no undefined behavior, so every implementation must agree exactly."""

import random

import numpy as np

from benchmarks.differential.functions import INTEGER_TYPES
from benchmarks.differential.harness import Case, compare_exactly
from benchmarks.differential.references import Launch

_VARIABLE_COUNT = 10
_GROUP_SIZE, _GROUP_COUNT = 96, 3
_PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
#define SMALL(T, x) ((T)(short)(x) / 16)
__attribute__((noinline)) uint mix_words(uint x, ulong y, private uint *words) {
    for (uint i = 0; i < (x & 3); i++) y = y * 6364136223846793005ul + words[(x + i) % 20];
    return (uint)(y >> 29) ^ x;
}
kernel void main_kernel(global ulong *out, global const uint *in, global uint *totals, uint seed) {
    local uint tile[96], counters[4];
    const uint id = get_global_id(0), local_id = get_local_id(0), uniform = in[get_group_id(0)] ^ seed;
    uint words[20]; uchar bytes[12];
    for (int i = 0; i < 20; i++) words[i] = in[(id + i) % 256];
    for (int i = 0; i < 12; i++) bytes[i] = words[i] >> 7;
    if (local_id < 4) counters[local_id] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
"""


class _Generator:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._loop_count = 0

    def write_expression(self, depth):
        choose = self._random.choice
        if depth <= 0:
            variable = f"x{self._random.randrange(_VARIABLE_COUNT)}"
            constant = f"{self._random.getrandbits(choose((3, 6, 16, 32, 64)))}ul"
            return choose((variable, variable, variable, variable, constant, "uniform", "seed", "local_id"))
        t, wide, real = (
            choose(list(INTEGER_TYPES)),
            choose(("uint", "uint", "ulong")),
            choose(("float", "double")),
        )
        a, b, c = (self.write_expression(depth - choose((1, 1, 2, 3))) for _ in range(3))
        binary = choose(("min", "max", "add_sat", "sub_sat", "rotate", "hadd", "mul_hi", "abs_diff"))
        templates = (
            f"({wide}){a} {choose('+-*&|^')} ({wide}){b}",
            f"({t})(({wide}){a} {choose('+-*^')} ({wide})({t}){b})",
            f"({wide}){a} << {b}",
            f"({t}){a} >> {choose((b, self._random.randrange(32)))}",
            f"({t}){a} {choose('/%')} ({t})({b} & 0x7f7f7f7f7f | 1)",
            f"({t}){a} {choose('/%')} {self._random.randrange(3, 100)}",
            f"({t}){a} {choose(('<', '<=', '==', '!='))} ({t}){b} ? ({wide}){c} : ({wide}){a}",
            f"{binary}(({t}){a}, ({t}){b})",
            f"{choose(('clz', 'popcount'))}(({t}){a})",
            f"bitselect(({wide}){a}, ({wide}){b}, ({wide}){c})",
            f"as_uint(as_uchar4((uint){a}).{''.join(self._random.choices('xyzw', k=4))} + as_uchar4((uint){b}))",
            f"as_uint(max(as_short2((uint){a}).yx, as_short2((uint){b})))",
            f"(long)(fma(SMALL({real}, {a}), SMALL({real}, {b}), SMALL({real}, {c})) * 3.3f)",
            f"(int){choose(('floor', 'rint', 'fabs'))}(fmin(SMALL({real}, {a}), -SMALL({real}, {b})))",
            f"as_ulong((double)(uint){a} / ((double)(ushort){b} + 1))",
            f"words[(uint){a} % 20]",
            f"bytes[(uint){a} % 12]",
            f"in[(uchar){a}]",
            f"((global const {choose(('char', 'ushort'))} *)in)[(uchar){a}]",
            f"mix_words({a}, {b}, words)",
        )
        return f"({choose(templates)})"

    def write_block(self, depth, is_uniform, count):
        return "\n".join(self.write_statement(depth, is_uniform) for _ in range(count))

    def write_statement(self, depth, is_uniform):
        choose, value = self._random.choice, self.write_expression(2)
        variable = f"x{self._random.randrange(_VARIABLE_COUNT)}"
        kind = choose(
            ("assign",) * 4
            + ("store", "atomic")
            + ("if", "loop", "switch") * (depth > 0)
            + ("exchange",) * is_uniform
        )
        if kind == "assign":
            return f"{variable} ^= {self.write_expression(3)};"
        if kind == "store":
            return f"{choose(('words[(uint)%s %% 20]', 'bytes[(uint)%s %% 12]')) % variable} = {value};"
        if kind == "atomic":
            index = self._random.randrange(4)  # each counter has one operation, so the order does not matter
            name, array = ("add", "xor", "max", "or")[index], choose(("totals", "counters"))
            return f"atomic_{name}(&{array}[{index}], (uint){value});"
        if kind == "exchange":
            barrier, other = "barrier(CLK_LOCAL_MEM_FENCE);", self.write_expression(1)
            return f"tile[local_id] = {value}; {barrier} {variable} ^= tile[(uint){other} % 96]; {barrier}"
        stays_uniform = self._random.random() < 0.4
        selector = f"(uniform >> {self._random.randrange(28)})" if stays_uniform else f"(uint){value}"
        first, second = (self.write_block(depth - 1, is_uniform and stays_uniform, 2) for _ in range(2))
        if kind == "if":
            return f"if ({selector} & 2) {{ {first} }} else {{ {second} }}"
        if kind == "switch":
            return f"switch ({selector} % 5) {{ case 0: {first} case 3: {second} break; case 4: {variable} ^= 5; }}"
        self._loop_count += 1
        counter = f"i{self._loop_count}"
        jump = "" if stays_uniform else f"if ({variable} & 4) {choose(('break', 'continue'))};"
        header = f"for (uint {counter} = {selector} % 6; {counter}; {counter}--)"
        return f"{header} {{ {first} {jump} {variable} ^= {counter}; {second} }}"


def create_program_case(seed, statement_count=10):
    generator, names = _Generator(seed), random.Random(seed).choices(list(INTEGER_TYPES), k=_VARIABLE_COUNT)
    lines = [
        _PRELUDE,
        *(
            f"{name} x{index} = upsample(words[{index}], words[{index + 10}]);"
            for index, name in enumerate(names)
        ),
        generator.write_block(2, True, statement_count),
        "barrier(CLK_LOCAL_MEM_FENCE);",
        "x0 ^= words[id % 20] ^ bytes[id % 12] ^ counters[id % 4];",
        *(f"out[id * {_VARIABLE_COUNT} + {index}] = x{index};" for index in range(_VARIABLE_COUNT)),
        "}",
    ]
    count = _GROUP_SIZE * _GROUP_COUNT
    words = np.random.default_rng(seed).integers(0, 1 << 32, 256, np.uint32)
    args = [
        np.zeros(count * _VARIABLE_COUNT, np.uint64),
        words,
        np.zeros(4, np.uint32),
        words[0] ^ np.uint32(seed),
    ]
    return Case(
        f"program {seed}",
        Launch("\n".join(lines), "main_kernel", (count,), (_GROUP_SIZE,), args),
        compare_exactly,
    )
