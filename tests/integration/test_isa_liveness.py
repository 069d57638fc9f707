"""Checks liveness by execution: overwriting every VGPR that is reported dead must change no result."""

import re

import numpy
import pytest

import clforge
from clforge.isa.analysis import analyze_disassembly
from clforge.isa.disassembler import disassemble
from clforge.isa.registers import iter_bits, merge_halves
from tests.isa_support import compile_source, run_clang

SOURCE = """\
kernel void walk(global uint *data, global ushort2 *pairs) {
    uint id = __builtin_amdgcn_workitem_id_x(), x = data[id], y = data[id + 64], result = 7, last = 0;
    if (x & 1) result = data[x & 63] * y;
    else if (y & 2) result += data[y & 63];
    for (uint i = 0; i < (x & 15); i++) {
        last = data[(i + y) & 127] ^ result;
        if (last % 5 == 0) continue;
        for (uint j = last & 3; j; j--) result = result * 3 + data[j + i];
        if (result % 7 == 0) break;
        y += last >> 3;
    }
    switch (y & 3) {
    case 0: x = data[x & 31] + 1; break;
    case 1: if (x > y) return;
    case 2: result ^= data[last & 31];
    }
    uint8 table = (uint8)(x, y, last, result, x + 1, y + 2, last + 3, result + 4);
    table[data[0] & 7] = 9;
    ushort2 pair = (ushort2)(((global ushort *)data)[x & 255], ((global ushort *)data)[y & 255]);
    pairs[id] = pair * (ushort2)(3, 5) + (ushort)last;
    data[128 + id] = result + last + table[data[1] & 7];
}
"""


def insert_overwrites(assembly, function, live_sets):
    """Before each instruction, sets the VGPRs outside its live set in all lanes."""
    width, mask, saved = (
        ("b32", "exec_lo", "s90") if function.wave_size == 32 else ("b64", "exec", "s[90:91]")
    )
    rows = iter(zip(function.instructions, live_sets, strict=True))
    used = (1 << max(live.bit_length() for live in live_sets)) - 1
    lines, is_indexing = [], False
    for line in assembly.splitlines():
        if re.match(r"\t(s|v|ds|flat|global|buffer|scratch)_", line):
            live = next(live for row, live in rows if row.text.split()[0] == line.split()[0])
            if not is_indexing:
                overwrites = (f"v_mov_b32 v{number}, 0x7badbad0" for number in iter_bits(used & ~live))
                lines += [f"s_mov_{width} {saved}, {mask}", f"s_mov_{width} {mask}, -1", *overwrites]
                lines += [f"s_mov_{width} {mask}, {saved}"]
            is_indexing = "gpr_idx_on" in line or (is_indexing and "gpr_idx_off" not in line)
        lines.append(re.sub(r"next_free_sgpr \d+", "next_free_sgpr 92", line))
    return "\n".join(lines)


def run_walk(path, toolchain):
    data = numpy.random.default_rng(1).integers(0, 1 << 32, 192, dtype=numpy.uint32)
    pairs = numpy.zeros(128, numpy.uint16)
    run = clforge.run_kernel(
        path, "walk", global_size=64, local_size=64, args=[data, pairs], toolchain=toolchain
    )
    return run.is_complete, data.tolist(), pairs.tolist()


@pytest.mark.parametrize(
    ("toolchain_name", "target"), [("clang19", "gfx900"), ("clang19", "gfx1100"), ("clang22", "gfx1201")]
)
def test_dead_vgprs_can_be_overwritten(request, tmp_path, toolchain_name, target):
    def run_with_overwrites(live_sets):
        (tmp_path / "changed.s").write_text(insert_overwrites(assembly, function, live_sets))
        run_clang(toolchain, target, tmp_path / "changed.s", "-o", tmp_path / "changed.hsaco")
        return run_walk(tmp_path / "changed.hsaco", toolchain)

    toolchain = request.getfixturevalue(toolchain_name)
    assembly = compile_source(toolchain, target, SOURCE, tmp_path / "k.s", "-S", "-nogpulib").read_text()
    run_clang(toolchain, target, tmp_path / "k.s", "-o", tmp_path / "k.hsaco")
    disassembly = disassemble(tmp_path / "k.hsaco", toolchain, kernel_names=["walk"])
    function = disassembly.get_function("walk")
    live_sets = list(map(merge_halves, analyze_disassembly(disassembly, ())[0].live_registers))
    expected = run_walk(tmp_path / "k.hsaco", toolchain)
    assert expected[0]
    assert run_with_overwrites(live_sets) == expected
    assert run_with_overwrites([live & ~2 for live in live_sets]) != expected
