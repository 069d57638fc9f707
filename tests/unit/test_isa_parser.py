import pytest

from clforge.isa.parser import parse_instruction


def parse_operation(text):
    (operation,) = parse_instruction(text)
    return operation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v7", {"kind": "vgpr", "index": 7, "count": 1, "half": None}),
        ("v2.h", {"kind": "vgpr", "index": 2, "count": 1, "half": "h"}),
        ("s[4:11]", {"kind": "sgpr", "index": 4, "count": 8}),
        ("a[0:15]", {"kind": "agpr", "index": 0, "count": 16}),
        ("ttmp9", {"kind": "ttmp", "index": 9}),
        ("-|v[2:3]|", {"kind": "vgpr", "index": 2, "count": 2, "neg": True, "abs": True}),
        ("sext(v1)", {"kind": "vgpr", "index": 1, "sext": True}),
        ("neg(1.0)", {"kind": "float", "value": 1.0, "neg": True}),
        ("-0.5", {"kind": "float", "value": -0.5, "neg": False}),
        ("-16", {"kind": "integer", "value": -16, "neg": False}),
        ("0x3f800000", {"kind": "integer", "value": 0x3F800000}),
        ("lit(0x1)", {"kind": "integer", "value": 1}),
        ("vcc_lo", {"kind": "special", "value": "vcc_lo"}),
        ("src_shared_base", {"kind": "special", "value": "src_shared_base"}),
        ("hwreg(HW_REG_MODE, 4, 2)", {"kind": "symbol", "value": "hwreg(HW_REG_MODE, 4, 2)"}),
    ],
)
def test_parse_instruction_types_operand(text, expected):
    operand = parse_operation(f"v_mov_b32_e32 v0, {text}").operands[1]
    assert {name: getattr(operand, name) for name in expected} == expected
    assert operand.text == text


@pytest.mark.parametrize(
    ("text", "opcode", "suffix", "operand_count", "modifiers"),
    [
        ("s_waitcnt vmcnt(0) lgkmcnt(1)", "s_waitcnt", "", 0, {"vmcnt": 0, "lgkmcnt": 1}),
        (
            "s_delay_alu instid0(VALU_DEP_1) | instskip(NEXT)",
            "s_delay_alu",
            "",
            0,
            {"instid0": "VALU_DEP_1", "instskip": "NEXT"},
        ),
        (
            "global_load_dword v0, v[0:1], off offset:-16 glc",
            "global_load_dword",
            "",
            3,
            {"offset": -16, "glc": True},
        ),
        (
            "v_mov_b32_e64_dpp v0, v1 quad_perm:[1,0,3,2] row_mask:0xf",
            "v_mov_b32",
            "e64_dpp",
            2,
            {"quad_perm": (1, 0, 3, 2), "row_mask": 15},
        ),
        ("v_or_b32_sdwa v0, v1, v2 dst_sel:WORD_1", "v_or_b32", "sdwa", 3, {"dst_sel": "WORD_1"}),
        (
            "ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,16)",
            "ds_swizzle_b32",
            "",
            2,
            {"offset": "swizzle(SWAP,16)"},
        ),
    ],
)
def test_parse_instruction_separates_modifiers(text, opcode, suffix, operand_count, modifiers):
    operation = parse_operation(text)
    assert (operation.opcode, operation.suffix, len(operation.operands)) == (opcode, suffix, operand_count)
    assert dict(operation.modifiers) == modifiers


def test_parse_instruction_splits_dual_issue():
    first, second = parse_instruction("v_dual_mul_f32 v0, v1, v2 :: v_dual_mov_b32 v3, 1.0")
    assert (first.opcode, second.opcode, second.operands[0].index) == ("v_mul_f32", "v_mov_b32", 3)


def test_parse_instruction_reads_address_list():
    operands = parse_operation("image_bvh_intersect_ray v[0:3], [v9, v4, v[5:7]], s[0:3]").operands
    assert [(item.index, item.count) for item in operands[1].items] == [(9, 1), (4, 1), (5, 3)]


@pytest.mark.parametrize("text", [".long 0xffffffff", "v_mov_b32 v0, s0/*Invalid register*/"])
def test_parse_instruction_returns_nothing_for_invalid_code(text):
    assert parse_instruction(text) == ()
