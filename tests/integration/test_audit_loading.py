"""Each kind of file that AMD's runtime was seen to accept or refuse, and the verdict on it."""

import struct

import pytest

from clforge.audit.inspection import Inspector
from tests.audit_containers import make_amdil, make_hsail
from tests.audit_support import (
    ADD,
    audit_bytes,
    compile_binary,
    get_rule_ids,
    get_section,
    get_section_header_offset,
    get_verdict,
    make_bundle,
    patch_bytes,
    run_llvm_tool,
    with_metadata,
    with_notes,
)

CREATE = "CL_INVALID_BINARY"
INCOMPLETE = "Error while Codegen phase: the binary is incomplete"
NO_METADATA = "COMGR failed to get the metadata"
BAD_METADATA = "create kernel metadata map using COMgr"
NO_ISA = "COMGR failed to get code object ISA name"
UNKNOWN_ISA = "Could not find the program ISA"
OTHER_ISA = "is not compatible with the device ISA"
LOADER = "CL_OUT_OF_HOST_MEMORY"
UNNOTICED = "no error at all"


def modify_bytes(offset, new):
    return lambda clang: patch_bytes(compile_binary(clang), offset, new)


def truncate(count):
    return lambda clang: compile_binary(clang)[:-count]


def edit_metadata(edit):
    return lambda clang: with_metadata(compile_binary(clang), edit)


def remove_key(key):
    return edit_metadata(lambda metadata, kernel: (kernel if key.startswith(".") else metadata).pop(key))


def overwrite_section(name, byte, skip=0):
    def make(clang):
        header = get_section(compile_binary(clang), name)
        return patch_bytes(compile_binary(clang), header.sh_offset + skip, byte * (header.sh_size - skip))

    return make


def link_objects(source, *flags):
    def make(clang):
        unlinked = compile_binary(clang, "gfx900", "-c", "-fvisibility=default", source=source)
        return run_llvm_tool(clang, "ld.lld", "-shared", *flags, inputs=[unlinked])

    return make


def strip_binary(*flags):
    return lambda clang: run_llvm_tool(clang, "llvm-strip", *flags, inputs=[compile_binary(clang)])


def remove_symtab(clang):
    return patch_bytes(
        compile_binary(clang), get_section_header_offset(compile_binary(clang), ".symtab") + 4, bytes(4)
    )


def compile_other_triple(triple, target):
    return lambda clang: compile_binary(clang, target, "-c", triple=triple, source="kernel void k() {}")


CLOVER = struct.pack("<II", 1, 3) + b"add" + bytes(36) + b"\x7fELF"
UNDEFINED_FUNCTION = "int f(int); kernel void add(global int *a) { *a = f(*a); }"
UNDEFINED_VARIABLE = "extern constant int v; kernel void add(global int *a) { *a = v; }"

REFUSED = {
    "empty": (lambda _: b"", "corrupt", "CL_INVALID_VALUE"),
    "text": (lambda _: ADD.encode(), "corrupt", CREATE),
    "bitcode": (lambda clang: compile_binary(clang, "gfx900", "-c", "-emit-llvm"), "runtime-format", CREATE),
    "SPIR-V": (lambda _: b"\x03\x02\x23\x07" + bytes(16), "runtime-format", CREATE),
    "Clover": (lambda _: CLOVER, "runtime-format", CREATE),
    "e_type 4": (modify_bytes(16, b"\4"), "corrupt", CREATE),
    **{f"cut by {count}": (truncate(count), "corrupt", CREATE) for count in (64, 65, 128, 900, 2000, 3000)},
    "no section table": (modify_bytes(40, bytes(8)), "corrupt", CREATE),
    "llvm-strip": (strip_binary(), "corrupt", CREATE),
    "ld.lld -s": (link_objects(ADD, "-s"), "corrupt", CREATE),
    "-c object": (lambda clang: compile_binary(clang, "gfx900", "-c"), "not-linked", INCOMPLETE),
    "e_type 0": (modify_bytes(16, b"\0"), "not-linked", INCOMPLETE),
    "x86 e_machine": (modify_bytes(18, b"\x3e"), "runtime-format", INCOMPLETE),
    "note removed": (lambda clang: with_notes(compile_binary(clang), b""), "corrupt", NO_METADATA),
    "note garbled": (overwrite_section(".note", b"\xc1", skip=20), "corrupt", NO_METADATA),
    "last byte cut": (truncate(1), "corrupt", NO_ISA),
    "HSAIL": (lambda _: make_hsail(), "runtime-format", NO_ISA),
    "no amdhsa.version": (remove_key("amdhsa.version"), "corrupt", BAD_METADATA),
    "no amdhsa.kernels": (remove_key("amdhsa.kernels"), "corrupt", BAD_METADATA),
    "no .name": (remove_key(".name"), "corrupt", BAD_METADATA),
    "amdpal": (compile_other_triple("amdgcn-amd-amdpal", "gfx900"), "runtime-format", NO_ISA),
    "no kernels": (lambda clang: compile_binary(clang, source=""), "no-kernels", "CL_INVALID_KERNEL_NAME"),
    "gfx1010 file": (lambda clang: compile_binary(clang, "gfx1010"), "wrong-target", OTHER_ISA),
    "no -mcpu": (lambda clang: compile_binary(clang, None), "wrong-target", NO_ISA),
    "ABI version 9": (modify_bytes(8, b"\x09"), "corrupt", NO_ISA),
    "OSABI 0": (modify_bytes(7, b"\0"), "runtime-format", UNKNOWN_ISA),
    "undefined function": (link_objects(UNDEFINED_FUNCTION), "undefined-symbol", LOADER),
    "undefined variable": (link_objects(UNDEFINED_VARIABLE), "undefined-symbol", LOADER),
    ".symbol names nothing": (
        edit_metadata(lambda _, k: k.update({".symbol": "other.kd"})),
        "corrupt",
        LOADER,
    ),
    "no .symtab": (remove_symtab, "corrupt", LOADER),
    "no .symbol": (remove_key(".symbol"), "corrupt", LOADER),
    "no .max_flat_workgroup_size": (remove_key(".max_flat_workgroup_size"), "corrupt", LOADER),
    "no .args": (remove_key(".args"), "corrupt", UNNOTICED),
    "no kernarg size": (remove_key(".kernarg_segment_size"), "corrupt", UNNOTICED),
    "unknown .value_kind": (
        edit_metadata(lambda _, k: k[".args"][0].update({".value_kind": "x"})),
        "corrupt",
        UNNOTICED,
    ),
    "gfx1010 code, gfx900 header": (
        lambda clang: patch_bytes(compile_binary(clang, "gfx1010"), 48, b"\x2c"),
        "wrong-target",
        UNNOTICED,
    ),
    ".text of 0xFF": (overwrite_section(".text", b"\xff"), "corrupt", UNNOTICED),
}


@pytest.mark.parametrize(("make", "rule", "sees"), REFUSED.values(), ids=REFUSED)
def test_refused(clang19, make, rule, sees):
    file = audit_bytes(make(clang19), target="gfx900", runtimes=["rocm"])
    assert get_rule_ids(file) == {rule}
    assert (get_verdict(file).result, get_verdict(file).rule) == ("refused", rule)
    assert sees in get_verdict(file).customer_sees
    assert get_verdict(file).fix


@pytest.mark.parametrize(
    ("target", "version", "result", "reason"),
    [
        ("gfx900", 4, "loads", "ROCm 4.1"),
        ("gfx900", 5, "loads", "ROCm 5.3"),
        ("gfx900", 6, "caveat", "ROCm 6.2"),
        ("gfx900:xnack-", 4, "caveat", "xnack off"),
        ("gfx9-generic", 6, "caveat", "unverified"),
    ],
)
def test_accepted(clang19, target, version, result, reason):
    file = audit_bytes(compile_binary(clang19, target, version=version), target="gfx900", runtimes=["rocm"])
    assert (file.passed, file.target, file.code_object_version) == (True, target, version)
    assert get_verdict(file).result == result
    assert reason in get_verdict(file).reason
    assert bool(get_rule_ids(file, "warning")) == (reason == "unverified")


@pytest.mark.parametrize(
    "make", [strip_binary("--strip-debug"), modify_bytes(16, b"\2")], ids=["no debug", "ET_EXEC"]
)
def test_harmless_changes(clang19, make):
    assert audit_bytes(make(clang19), runtimes=["rocm"]).findings == ()


@pytest.mark.parametrize(
    ("built", "device"),
    [
        ("gfx1030", "gfx1031"),
        ("gfx900:xnack+", "gfx900:xnack-"),
        ("gfx906:sramecc+", "gfx906:sramecc-"),
        ("gfx803", "gfx900"),
    ],
)
def test_another_processor_or_mode(clang19, built, device):
    file = audit_bytes(compile_binary(clang19, built), target=device)
    assert get_rule_ids(file) == {"wrong-target"}
    assert get_verdict(file).customer_sees.endswith(f"--{built} {OTHER_ISA} amdgcn-amd-amdhsa--{device}")


@pytest.mark.parametrize("built", ["gfx950", "gfx1250"])
def test_a_newer_processor(clang22, built):
    file = audit_bytes(compile_binary(clang22, built, version=6), target="gfx900")
    assert get_rule_ids(file) == {"wrong-target"}
    assert OTHER_ISA in get_verdict(file).customer_sees


def test_a_bundle_or_an_amdil_file_on_rocm(clang19):
    inspector = Inspector(runtimes=["rocm"])
    bundle_file, entry = inspector.inspect_files(
        ["k"], lambda _: make_bundle({"gfx900": compile_binary(clang19)})
    )
    assert (bundle_file.passed, entry.passed) == (False, True)
    assert CREATE in get_verdict(bundle_file).customer_sees
    assert NO_ISA in get_verdict(audit_bytes(make_amdil())).customer_sees


@pytest.mark.parametrize("version", [2, 3])
def test_old_versions_are_for_one_xnack_mode(clang15, version):
    data = compile_binary(clang15, "gfx900:xnack-", version=version)
    file = audit_bytes(data, target="gfx900:xnack-")
    assert (file.findings, file.code_object_version, file.kernels[0].name) == ((), version, "add")
    assert [argument.kind for argument in file.kernels[0].arguments] == ["global_buffer", "by_value"]
    assert get_rule_ids(audit_bytes(data, target="gfx900:xnack+")) == {"wrong-target"}


@pytest.mark.parametrize("key", [b"SymbolName", b"CodeProps"])
def test_version_2_without_a_key(clang15, key):
    file = audit_bytes(compile_binary(clang15, version=2).replace(key, key.lower()))
    assert "Cannot create kernels" in get_verdict(file).customer_sees


def test_early_version_2_has_no_metadata(clang15):
    file = audit_bytes(compile_binary(clang15, version=2).replace(b"\x0a\0\0\0AMD\0", b"\x63\0\0\0AMD\0"))
    assert (get_rule_ids(file), file.kernels[0].name) == ({"runtime-format"}, "add")
    assert NO_METADATA in get_verdict(file).customer_sees
