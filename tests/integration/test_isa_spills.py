"""Spills in a binary without debug information, against the marks of `clang -S`."""

import re

import pytest

from tests.isa_support import analyze_binary, compile_source

# Spills beside an indexed array, a volatile variable, stack arguments and callee-saved registers.
SOURCE = """\
#define N 56
typedef struct { uint16 a, b, c; } Big;
__attribute__((noinline)) uint sum(Big big, uint x) { return big.a[x & 15] + big.b.s3 + big.c.sf; }
__attribute__((noinline)) uint pick(global uint *p, uint x) {
    uint table[40];
    for (int i = 0; i < 40; i++) table[i] = p[i + x];
    table[x % 40] = 1;
    return table[39] + table[38] * table[p[0] % 40];
}
__attribute__((noinline)) uint outer(global uint *p, uint x) {
    uint table[40];
    for (int i = 0; i < 40; i++) table[i] = p[i + x];
    table[x % 40] = 1;
    __asm volatile("" ::: "v40", "v41");
    return sum(*(global Big *)p, x) * table[p[0] % 40] + table[39];
}
__attribute__((amdgpu_num_vgpr(REGISTERS))) kernel void stir(global uint *io, int rounds) {
    uint s[N], table[TABLE];
    volatile uint flag = io[9];
    uint base = __builtin_amdgcn_workitem_id_x() * N;
    for (int i = 0; i < TABLE; i++) table[i] = io[i * 3 + base];
    #pragma unroll
    for (int i = 0; i < N; i++) s[i] = io[base + i];
    for (int r = 0; r < rounds; r++) {
        #pragma unroll
        for (int i = 0; i < N; i++) s[i] += s[(i + 37) % N] ^ r;
        table[s[0] % TABLE] += s[1];
    }
    #pragma unroll
    for (int i = 0; i < N; i++) io[base + i] = s[i];
    io[0] = table[3] + table[TABLE - 1] + flag + outer(io, rounds) + pick(io, rounds);
}
"""


def read_marks(assembly):
    """Returns the mark of each scratch access, by function. LLVM prints none inside a clause."""
    marks = {}
    for name, body in re.findall(r"^(\w+):.*?\n(.*?)^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL):
        marks[name], clause_length = [], 0
        for line in re.findall(r"^\t[a-z].*", body, re.MULTILINE):
            if re.match(r"\t(buffer|scratch)_(load|store)", line):
                mark = "store" if "Folded Spill" in line else "reload" if "Folded Reload" in line else None
                marks[name].append("clause" if clause_length > 0 and not mark else mark)
            clause_length = int(line.split()[1], 0) + 1 if "s_clause" in line else clause_length - 1
    return marks


@pytest.mark.parametrize(
    ("toolchain_name", "target", "table_length", "level"),
    [
        ("clang19", "gfx803", 40, "-O3"),
        ("clang19", "gfx900", 1200, "-O3"),
        ("clang19", "gfx90a", 40, "-O3"),
        ("clang19", "gfx1030", 600, "-O3"),
        ("clang19", "gfx1100", 1200, "-O3"),
        ("clang22", "gfx1201", 40, "-O3"),
    ],
)
def test_find_spills_matches_assembly_marks(request, tmp_path, toolchain_name, target, table_length, level):
    toolchain = request.getfixturevalue(toolchain_name)
    options = level, f"-DTABLE={table_length}", f"-DREGISTERS={24 if target == 'gfx90a' else 48}", "-nogpulib"
    marks = read_marks(
        compile_source(toolchain, target, SOURCE, tmp_path / "k.s", "-S", *options).read_text()
    )
    functions = analyze_binary(
        toolchain, compile_source(toolchain, target, SOURCE, tmp_path / "k.hsaco", *options)
    )
    assert functions.keys() == {"stir", "outer", "pick", "sum"}
    for name, function in functions.items():
        accesses = [
            row for row in function.instructions if re.match("(buffer|scratch)_(load|store)", row.text)
        ]
        pairs = zip(accesses, marks[name], strict=True)
        assert [(name, row.text, mark) for row, mark in pairs if mark not in (row.spill, "clause")] == []
    assert {"store", None} <= set(marks["stir"])
    assert any(loop.spill_reload_count for loop in functions["stir"].loops)
    assert {row.sgpr_spill for row in functions["outer"].instructions} == {"store", "reload", None}
