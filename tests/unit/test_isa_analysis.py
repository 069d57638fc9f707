"""Control flow and liveness of small programs. A comment states the VGPRs that an instruction occupies."""

import pytest

from clforge.isa.analysis import analyze_disassembly
from clforge.isa.instruction import Disassembly, Instruction, IsaFunction
from clforge.isa.parser import parse_instruction
from clforge.isa.registers import iter_bits, merge_halves
from clforge.model.binary import Kernel


def parse_function(text, name="main", address=0, wave_size=64):
    """Every instruction has 4 bytes. A line may start with `label:`, and a branch names a label."""
    rows = [line.partition(";")[0].strip() for line in text.strip().splitlines()]
    labels = {row.partition(": ")[0]: address + 4 * index for index, row in enumerate(rows)}
    instructions = []
    for index, row in enumerate(rows):
        row = row.partition(": ")[2] if row.split()[0].endswith(":") else row
        target = labels[row.split()[-1]] if "branch" in row else None
        instructions.append(Instruction(address + 4 * index, 4, b"", row, parse_instruction(row), target))
    return IsaFunction(name, address, 4 * len(rows), tuple(instructions), name == "main", wave_size)


def analyze_program(text, *callees, wave_size=64, kernels=()):
    return analyze_disassembly(Disassembly((parse_function(text, wave_size=wave_size), *callees)), kernels)[0]


def assert_live_vgprs(text, *callees, **options):
    analyzed = analyze_program(text, *callees, **options)
    lines = text.strip().splitlines()
    expected = {index: line.partition(";")[2].split() for index, line in enumerate(lines) if ";" in line}
    actual = {
        index: [f"v{number}" for number in iter_bits(merge_halves(analyzed.live_registers[index]))]
        for index in expected
    }
    assert expected and actual == expected
    return analyzed.result


PROGRAMS = {
    "straight line": """
        v_mov_b32_e32 v3, 1                  ; v0 v3
        v_add_f32_e32 v4, v0, v3             ; v0 v3 v4
        ds_write_b32 v4, v4                  ; v4
        s_endpgm                             ;
    """,
    "a write under a partial mask keeps the other lanes": """
        v_mov_b32_e32 v3, 1
        v_cmp_gt_u32_e32 vcc, 4, v0          ; v0 v3
        s_and_saveexec_b64 s[0:1], vcc       ; v3
        v_mov_b32_e32 v3, 2
        s_or_b64 exec, exec, s[0:1]
        ds_write_b32 v3, v3
        s_endpgm
    """,
    "writes on both sides end the old value": """
        v_mov_b32_e32 v3, 1
        v_cmp_gt_u32_e32 vcc, 4, v3
        s_and_saveexec_b64 s[0:1], vcc       ;
        s_xor_b64 s[0:1], exec, s[0:1]       ;
        v_mov_b32_e32 v3, 2                  ; v3
        s_andn2_saveexec_b64 s[0:1], s[0:1]  ; v3
        v_mov_b32_e32 v4, 3                  ; v3 v4
        v_mov_b32_e32 v3, v4
        s_or_b64 exec, exec, s[0:1]          ; v3
        ds_write_b32 v3, v3
        s_endpgm
    """,
    "lanes that left a loop keep their result": """
        s_mov_b64 s[0:1], 0
        loop: v_add_u32_e32 v0, 1, v0        ; v0 v3
        v_mul_f32_e32 v3, v0, v0
        v_cmp_gt_u32_e32 vcc, 9, v0
        s_or_b64 s[0:1], vcc, s[0:1]
        s_andn2_b64 exec, exec, s[0:1]
        s_cbranch_execnz loop
        s_or_b64 exec, exec, s[0:1]          ; v3
        ds_write_b32 v3, v3
        s_endpgm
    """,
    "an accumulator is read": """
        v_mov_b32_e32 v3, 1
        s_nop 0                              ; v0 v3
        v_fmac_f32_e32 v3, v0, v0
        ds_write_b32 v3, v3
        s_endpgm
    """,
    "a 16-bit write keeps the other half": """
        v_mov_b32_e32 v3, 1
        v_mov_b32_e32 v4, 1
        s_nop 0                              ; v0 v3
        ds_read_u16_d16_hi v3, v0
        v_mov_b16_e32 v4.l, 0
        v_mov_b16_e32 v4.h, 0
        ds_write_b32 v3, v4
        s_endpgm
    """,
    "an undefined register is not live": """
        s_nop 0                              ; v0
        v_mov_b32_e32 v4, 1                  ; v0 v4
        ds_write_b64 v0, v[4:5]              ; v0 v4
        s_endpgm
    """,
    "dual issue reads before it writes": """
        v_mov_b32_e32 v3, 1
        v_mov_b32_e32 v4, 1
        s_nop 0                              ; v3 v4
        v_dual_mov_b32 v3, v4 :: v_dual_mov_b32 v4, v3
        ds_store_b32 v3, v4
        s_endpgm
    """,
    "a shifted DPP write keeps some lanes": """
        v_mov_b32_e32 v3, 1
        s_nop 0                              ; v0 v3
        v_mov_b32_dpp v3, v0 row_shr:1 row_mask:0xf bank_mask:0xf
        ds_write_b32 v3, v3
        s_endpgm
    """,
    "an indexed read needs the whole array": """
        v_mov_b32_e32 v4, 1
        v_mov_b32_e32 v5, 1
        v_mov_b32_e32 v6, 1
        v_movrels_b32_e32 v3, v4             ; v3 v4 v5 v6
        ds_write_b32 v3, v3                  ; v3
        s_endpgm
    """,
    "an indexed write ends no element": """
        v_mov_b32_e32 v4, 1
        v_mov_b32_e32 v5, 1
        s_set_gpr_idx_on s0, gpr_idx(DST)    ; v0 v4 v5
        v_mov_b32_e32 v4, v0                 ; v0 v4 v5 v6
        s_set_gpr_idx_off
        ds_write_b32 v4, v5
        s_endpgm
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_analyze_disassembly_finds_live_vgprs(name):
    assert_live_vgprs(PROGRAMS[name], kernels=[Kernel("main", vgprs=7)])


def test_analyze_disassembly_counts_sgprs_and_agprs():
    result = analyze_program("""
        s_mov_b64 s[8:9], 0
        v_accvgpr_write_b32 a0, s8
        v_accvgpr_write_b32 a1, s9
        ds_write_b64 v0, a[0:1]
        s_endpgm
    """).result
    counts = [(row.live_sgprs, row.live_agprs) for row in result.instructions]
    assert counts == [(2, 0), (2, 1), (1, 2), (0, 2), (0, 0)]


def test_analyze_disassembly_finds_definitions_at_peak():
    result = analyze_program("""
        v_mov_b32_e32 v3, 1
        v_mov_b32_e32 v3, 2
        s_cbranch_scc1 next
        s_nop 0
        next: v_add_f32_e32 v4, v0, v3
        ds_write_b32 v4, v4
        s_endpgm
    """).result
    assert (result.peak_live_vgprs, result.peak_index) == (3, 4)
    assert [(value.register, value.definition) for value in result.peak_values] == [(0, None), (3, 1), (4, 4)]


def test_analyze_disassembly_follows_far_jump_and_nests_loops():
    result = assert_live_vgprs("""
        v_mov_b32_e32 v3, 1
        ds_write_b32 v3, v3
        inner: s_nop 0                       ; v3
        s_cbranch_scc1 inner
        s_getpc_b64 s[4:5]
        s_add_u32 s4, s4, 0xfffffff0
        s_addc_u32 s5, s5, -1
        s_setpc_b64 s[4:5]                   ; v3
    """)
    assert result.instructions[-1].jump_target == 1
    assert [(loop.depth, loop.instruction_count) for loop in result.loops] == [(1, 7), (2, 2)]


def test_analyze_disassembly_includes_callee():
    callee = """
        v_mul_f32_e32 v1, v0, v0
        v_mul_f32_e32 v2, v0, v1
        v_fma_f32 v0, v0, v1, v2
        s_setpc_b64 s[30:31]
    """
    result = assert_live_vgprs(
        """
        v_mov_b32_e32 v40, 1
        s_getpc_b64 s[4:5]                   ; v0 v40
        s_add_u32 s4, s4, 0xf8
        s_addc_u32 s5, s5, 0
        s_swappc_b64 s[30:31], s[4:5]        ; v0 v1 v2 v40
        ds_write_b32 v40, v0                 ; v0 v40
        s_endpgm
        """,
        parse_function(callee, "helper", 0x100),
    )
    assert result.instructions[4].callee == "helper"


@pytest.mark.parametrize("text", ["v_invented_f32 v1, v0", ".long 0xffffffff", "s_setpc_b64 s[4:5]"])
def test_analyze_disassembly_reports_unknown_instruction(text):
    function = parse_function(f"s_nop 0\n{text}\ns_endpgm")
    (analyzed,) = analyze_disassembly(Disassembly((function,)), ())
    result = analyzed.result
    assert f"`{function.instructions[1].text}` at offset 0x4 of 'main' is unknown" in result.unknown_reason
    assert result.peak_live_vgprs is None
    assert [row.live_vgprs for row in result.instructions] == [None] * 3
