"""Errors that no driver detects, unusual but valid files, and the limits of a launch."""

import struct

import pytest

from clforge.audit.evaluate import audit_binary
from clforge.catalog import load_catalog
from clforge.formats.reader import read_binary
from clforge.model.binary import Expectation
from tests.audit_support import (
    ADD,
    SCALE,
    audit_bytes,
    compile_binary,
    get_rule_ids,
    get_section,
    get_segment_header_offset,
    get_symbol_offset,
    get_verdict,
    patch_bytes,
    run_llvm_tool,
    with_lds,
    with_metadata,
)
from tests.support import CASES

ASSEMBLY = """
.text
.globl add
.p2align 8
.type add,@function
add: v_mov_b32 v0, 0
     global_store_dword v0, v0, s[0:1]
     s_endpgm
.rodata
.p2align 6
.amdhsa_kernel add
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 0]
amdhsa.kernels:
  - {.name: add, .symbol: add.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8, .wavefront_size: 64,
     .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .sgpr_count: 1, .vgpr_count: 1,
     .max_flat_workgroup_size: 256, .args: [{.size: 8, .offset: 0, .value_kind: global_buffer}]}
.end_amdgpu_metadata
"""
POINTER_TABLE = """
constant int one = 1, two = 2;
constant int *constant table[] = {&one, &two};
kernel void add(global int *a) { *a = *table[*a]; }
"""


@pytest.mark.parametrize(
    ("offset", "new", "words"),
    [
        (0, b"\1", "LDS size"),
        (4, b"\1", "scratch size"),
        (8, b"\1", "argument size"),
        (17, b"\1", "does not point"),
        (57, b"\0", "wave size"),
    ],
)
def test_descriptor_and_metadata_disagree(clang19, offset, new, words):
    data = compile_binary(clang19, "gfx1030")
    (finding,) = audit_bytes(patch_bytes(data, get_symbol_offset(data, "add.kd") + offset, new)).findings
    assert (finding.rule, finding.kernel) == ("corrupt", "add")
    assert words in finding.message


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda _, kernel: kernel.update({".vgpr_count": 100}), "allots 4"),
        (lambda _, kernel: kernel[".args"][1].update({".offset": 4000}), "room for"),
        (lambda _, kernel: kernel.update({".device_enqueue_symbol": "gone"}), "enqueued through"),
        (lambda metadata, kernel: metadata["amdhsa.kernels"].append(kernel), "twice"),
        (lambda metadata, _: metadata["amdhsa.kernels"].pop(), "no metadata"),
    ],
)
def test_metadata_that_cannot_be_right(clang19, edit, words):
    (finding,) = audit_bytes(with_metadata(compile_binary(clang19, source=ADD + SCALE), edit)).findings
    assert (finding.rule, finding.severity) == ("corrupt", "error")
    assert words in finding.message


@pytest.mark.parametrize("word", ["00000000", "ffffffff", "cdcdcdcd", "000080bf", "00009fbf", "efbeadde"])
def test_filler(clang19, word):
    data = compile_binary(clang19)
    text = get_section(data, ".text")
    assert get_rule_ids(
        audit_bytes(patch_bytes(data, text.sh_offset, bytes.fromhex(word) * (text.sh_size // 4)))
    ) == {"corrupt"}


@pytest.mark.parametrize("filler", [bytes(16), b"\xff" * 16])
def test_filler_in_a_function_that_a_kernel_calls(clang19, filler):
    source = "__attribute__((noinline)) int f(int x) { return x * x + 3; }"
    data = compile_binary(clang19, source=source + "kernel void add(global int *a) { *a = f(*a); }")
    assert audit_bytes(data).findings == ()
    (finding,) = audit_bytes(patch_bytes(data, get_symbol_offset(data, "f"), filler)).findings
    assert (finding.rule, "function 'f' is filler" in finding.message) == ("corrupt", True)


def test_unknown_gpu_gets_unknown_verdicts(clang19):
    binary = audit_bytes(patch_bytes(compile_binary(clang19, "gfx1030"), 48, b"\x7f"))
    assert (get_rule_ids(binary), binary.symptom) == ({"unknown-target"}, None)
    assert {(verdict.result, verdict.customer_sees) for verdict in binary.verdicts} == {("unknown", None)}


def test_relabelled_code_without_a_target_in_its_metadata(clang15):
    assert "wrong-target" in get_rule_ids(
        audit_bytes(patch_bytes(compile_binary(clang15, "gfx1010", version=3), 48, b"\x2c"))
    )
    assert get_rule_ids(
        audit_bytes(patch_bytes(compile_binary(clang15, "gfx1100", version=3), 48, b"\x36"))
    ) == {"corrupt"}


def test_relocations(clang19):
    data = compile_binary(clang19, source=POINTER_TABLE)
    table = get_section(data, ".rela.dyn").sh_offset
    assert audit_bytes(data).findings == ()
    assert "type 5" in audit_bytes(patch_bytes(data, table + 8, b"\5")).findings[0].message
    assert "outside" in audit_bytes(patch_bytes(data, table + 4, b"\5")).findings[0].message


def test_segments(clang19):
    data = compile_binary(clang19)
    assert "no loadable segment" in audit_bytes(patch_bytes(data, 56, bytes(2))).findings[0].message
    code_segment = 64 + 2 * 56
    assert (
        "memory"
        in audit_bytes(patch_bytes(data, code_segment + 40, struct.pack("<Q", 4))).findings[0].message
    )
    assert (
        ".text" in audit_bytes(patch_bytes(data, code_segment + 32, struct.pack("<Q", 4))).findings[0].message
    )


@pytest.mark.parametrize(
    ("field", "change"), [(8, 1), (9, 1), (32, 1), (32, -1), (32, 128), (33, -1), (48, 1)]
)
def test_a_damaged_note_segment(clang19, field, change):
    """The note section is whole, but comgr reads the segment, and was seen to fail."""
    data = compile_binary(clang19)
    offset = get_segment_header_offset(data, "PT_NOTE") + field
    file = audit_bytes(patch_bytes(data, offset, bytes([(data[offset] + change) % 256])))
    assert get_rule_ids(file) == {"corrupt"}
    assert "failed to get the metadata" in get_verdict(file).customer_sees


def test_a_note_whose_owner_lacks_its_terminator(clang19):
    data = compile_binary(clang19)
    assert get_rule_ids(audit_bytes(patch_bytes(data, get_section(data, ".note").sh_offset, b"\6"))) == {
        "corrupt"
    }


def test_a_descriptor_that_the_loader_cannot_see(clang19):
    data = compile_binary(clang19)
    hidden = patch_bytes(
        data, get_section(data, ".symtab").sh_offset + get_section(data, ".symtab").sh_size - 20, b"\1"
    )
    assert "not exported" in audit_bytes(hidden).findings[0].message


@pytest.mark.parametrize("target", ["gfx803", "gfx942", "gfx1100", "gfx1250"])
def test_empty_kernels_warn(clang22, target):
    source = "kernel void a() { __builtin_unreachable(); } kernel void b(global int *p) { int x = *p; }" + ADD
    file = audit_bytes(compile_binary(clang22, target, source=source))
    found = [(finding.rule, finding.severity, finding.kernel) for finding in file.findings]
    assert found == [("empty-kernel", "warning", "a"), ("empty-kernel", "warning", "b")]


def test_unusual_valid_files_pass(clang19, clang22):
    objects = [compile_binary(clang19, "gfx900", "-c", source=source) for source in (ADD, SCALE)]
    two_notes = audit_bytes(run_llvm_tool(clang19, "ld.lld", "-shared", inputs=objects))
    assert ([kernel.name for kernel in two_notes.kernels], two_notes.findings) == (["add", "scale"], ())
    for data in (
        compile_binary(clang19, source=ASSEMBLY, name="k.s", version=5),
        compile_binary(clang19, source=ASSEMBLY.replace(".type add,@function", ""), name="k.s"),
        compile_binary(clang19, source="kernel void add(volatile global int *a) { for (;;) ++*a; }"),
        compile_binary(clang22, "gfx1030", "-g", version=6, source=with_lds(1)),
        compile_binary(clang22, "gfx942", "-O0", version=6),
    ):
        file = audit_bytes(data)
        assert ([kernel.name for kernel in file.kernels], file.findings) == (["add"], ())


def test_local_memory_on_windows(clang19):
    vega, navi = (compile_binary(clang19, target, source=with_lds(40)) for target in ("gfx900", "gfx1010"))
    assert (get_rule_ids(audit_bytes(vega)), get_rule_ids(audit_bytes(vega), "warning")) == (
        set(),
        {"lds-limit"},
    )
    assert get_rule_ids(audit_bytes(vega, runtimes=["windows"])) == {"runtime-format", "lds-limit"}
    assert audit_bytes(vega, runtimes=["rocm"]).findings == ()
    assert audit_bytes(compile_binary(clang19, source=with_lds(32))).findings == ()
    assert audit_bytes(navi).findings == ()
    (doubt,) = audit_bytes(navi, runtimes=["windows"]).findings
    assert (doubt.rule, doubt.severity, "unverified" in doubt.message) == ("lds-limit", "warning", True)


def test_an_unverified_refusal_only_warns(clang19):
    file = audit_bytes(compile_binary(clang19, "gfx600"), runtimes=["windows"])
    assert (get_verdict(file, "windows").result, file.passed) == ("refused", True)
    assert get_rule_ids(file, "warning") == {"runtime-format"}


def test_32_bit_hosts(clang19):
    navi = audit_bytes(compile_binary(clang19, "gfx1010"), bits=32)
    assert (navi.findings, navi.address_bits) == ((), 64)
    assert [verdict.result for verdict in navi.verdicts] == ["refused", "loads", "loads"]
    (finding,) = audit_bytes(compile_binary(clang19), bits=32).findings
    assert (finding.rule, finding.severity) == ("runtime-format", "warning")
    assert "--backend driver" in finding.fix


@pytest.mark.parametrize(
    ("required", "launched", "fails"),
    [(None, 256, False), (None, 257, True), (512, 512, False), (512, 256, True), (2048, None, True)],
)
def test_workgroup_sizes(clang19, required, launched, fails):
    attribute = f"__attribute__((reqd_work_group_size({required}, 1, 1))) " if required else ""
    catalog = load_catalog()
    expected = Expectation(workgroup_sizes={"add": launched} if launched else {})
    binary = audit_binary(
        read_binary(compile_binary(clang19, source=attribute + ADD), catalog), expected, catalog
    )
    assert get_rule_ids(binary) == ({"workgroup-limit"} if fails else set())
    assert ("CL_INVALID_WORK_GROUP_SIZE" in (get_verdict(binary).customer_sees or "")) == fails


@pytest.mark.parametrize("version", [4, 5])
def test_a_stack_of_unknown_size_warns(clang19, version):
    source = "void k2(void) {} void (*volatile f)(void) = k2;\n"
    source += "__attribute__((amdgpu_kernel)) void k(void) { f(); }"
    file = audit_bytes(
        compile_binary(
            clang19, "gfx900", "-fvisibility=protected", source=source, version=version, name="k.c"
        )
    )
    assert (file.passed, get_rule_ids(file, "warning")) == (True, {"stack-limit"})
    assert any("unknown size" in finding.message for finding in file.findings)


@pytest.mark.parametrize(("inlining", "warnings"), [("always_inline", 0), ("noinline", 1)])
def test_a_large_stack_is_not_called_unknown(clang19, inlining, warnings):
    source = f"static __attribute__(({inlining})) int f(int i) {{ volatile int t[5000]; t[i] = 1; return t[i / 2]; }}"
    file = audit_bytes(
        compile_binary(clang19, source=source + "kernel void k(global int *a) { *a = f(*a); }")
    )
    assert file.kernels[0].scratch_bytes >= 20_000
    messages = [finding.message for finding in file.findings if finding.rule == "stack-limit"]
    assert len(messages) == warnings
    assert not any("unknown" in message for message in messages)


def test_too_much_scratch(clang19):
    size = 200_000
    data = with_metadata(
        compile_binary(clang19), lambda _, kernel: kernel.update({".private_segment_fixed_size": size})
    )
    assert get_rule_ids(
        audit_bytes(patch_bytes(data, get_symbol_offset(data, "add.kd") + 4, struct.pack("<I", size)))
    ) == {"stack-limit"}


def test_spills_warn_unless_the_code_is_unoptimized(clang19):
    source = (
        "#define get_global_id(_) __builtin_amdgcn_workitem_id_x()\n" + (CASES / "spills/a.cl").read_text()
    )
    catalog = load_catalog()
    binary = read_binary(compile_binary(clang19, source=source), catalog)
    assert "spills" in get_rule_ids(audit_binary(binary, Expectation(), catalog), "warning")
    assert "spills" not in get_rule_ids(
        audit_binary(binary, Expectation(optimized=False), catalog), "warning"
    )


@pytest.mark.parametrize(
    ("triple", "target", "format"),
    [
        ("amdgcn-amd-amdpal", "gfx900", "amdpal"),
        ("amdgcn-mesa-mesa3d", "gfx900", "mesa"),
        ("amdgcn--", "gfx900", "amdgcn"),
        ("r600--", "cypress", "r600"),
        ("x86_64-linux-gnu", None, "host"),
    ],
)
def test_other_formats_are_named(clang19, triple, target, format):
    file = audit_bytes(compile_binary(clang19, target, "-c", triple=triple, source="kernel void k() {}"))
    assert (file.format, get_rule_ids(file)) == (format, {"runtime-format"})


def test_a_git_lfs_pointer_is_named():
    file = audit_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    assert (file.format, file.findings[0].fix) == ("git-lfs", "Run `git lfs pull`.")
