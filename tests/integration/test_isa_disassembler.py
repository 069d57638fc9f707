import pytest

from clforge.isa.disassembler import disassemble
from clforge.isa.locations import read_locations
from clforge.isa.tools import DisassemblyError
from tests.isa_support import assemble_kernel, compile_source

SOURCE = """\
static float square(float x) {
    return x * x;
}
__attribute__((noinline)) float add_one(float x) { return x + 1; }
kernel void first(global float *v) {
    uint i = __builtin_amdgcn_workitem_id_x();
    for (int j = 0; j < i; j++) v[i + j] = square(v[j]);
}
kernel void second(global float *v) { *v = add_one(*v); }
"""


@pytest.mark.parametrize(
    ("toolchain_name", "target", "options", "wave_size"),
    [
        ("clang15", "gfx1030", ["-mwavefrontsize64"], 64),
        ("clang19", "gfx803", [], 64),
        ("clang19", "gfx1100", ["-mwavefrontsize64"], 64),
        ("clang22", "gfx1201", [], 32),
    ],
)
def test_disassemble_decodes_functions(request, tmp_path, toolchain_name, target, options, wave_size):
    toolchain = request.getfixturevalue(toolchain_name)
    path = compile_source(toolchain, target, SOURCE, tmp_path / "k.hsaco", "-gline-tables-only", *options)
    disassembly = disassemble(path, toolchain, kernel_names=["first"])
    assert {function.name: function.is_kernel for function in disassembly.functions} == {
        "first": True,
        "add_one": False,
    }

    instructions = disassembly.get_function("first").instructions
    assert b"".join(instruction.encoding for instruction in instructions) in path.read_bytes()
    compares = [row.operations[0] for row in instructions if row.opcode.startswith("v_cmp_")]
    masks = {compare.operands[0].text for compare in compares if len(compare.operands) == 3}
    assert masks and all((mask == "vcc" or ":" in mask) == (wave_size == 64) for mask in masks)
    branches = [row for row in instructions if row.opcode.startswith("s_cbranch")]
    assert {row.branch_target for row in branches} <= {row.address for row in instructions}
    assert any(row.branch_target < row.address for row in branches)

    multiply = next(row for row in instructions if row.opcode == "v_mul_f32")
    stack = read_locations(path, toolchain, [row.address for row in instructions])[multiply.address]
    assert [(frame.function, frame.line) for frame in stack] == [("square", 2), ("first", 7)]
    assert stack[0].file.endswith("k.cl")


def test_disassemble_keeps_undecodable_bytes(clang19, tmp_path):
    path = assemble_kernel(clang19, "gfx900", "s_nop 0\n.long 0xffffffff\ns_endpgm", tmp_path)
    (function,) = disassemble(path, clang19).functions
    assert [row.opcode for row in function.instructions] == ["s_nop", "", "s_endpgm"]
    assert read_locations(path, clang19, [function.address]) == {}


def test_disassemble_rejects_unsupported_target(clang19, tmp_path):
    path = assemble_kernel(clang19, "gfx700", "s_endpgm", tmp_path)
    with pytest.raises(DisassemblyError, match="llvm-objdump of clang-19"):
        disassemble(path, clang19)
