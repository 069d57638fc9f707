"""Bad input gets a finding: never an exception, a hang or a huge allocation."""

import struct
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clforge.audit.inspection import Inspector
from clforge.formats import limits
from clforge.release.inspection import inspect
from tests.audit_containers import make_amdil, make_elf, make_hsail
from tests.audit_support import (
    audit_bytes,
    compile_binary,
    compress_bundle,
    encode_note,
    get_rule_ids,
    make_bundle,
    patch_bytes,
    with_notes,
)

INSPECTOR = Inspector(runtimes=["rocm", "windows"], bits=32, kernels=["add"])
KINDS = ["hsa", "hsa-v2", "amdil", "hsail", "bundle", "compressed"]
EXTREMES = [bytes(4), b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\xdd\xff\xff\xff\xff"]


@pytest.fixture(scope="module", params=KINDS)
def original(request):
    if request.param == "hsa-v2":
        return compile_binary(request.getfixturevalue("clang15"), version=2)
    real = compile_binary(request.getfixturevalue("clang19"))
    bundle = make_bundle({"gfx900": real})
    return {
        "hsa": real,
        "amdil": make_amdil(),
        "hsail": make_hsail(),
        "bundle": bundle,
        "compressed": compress_bundle(bundle),
    }[request.param]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.randoms(use_true_random=True), st.binary(min_size=1, max_size=4) | st.sampled_from(EXTREMES)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_damage_gives_a_complete_result(original, edits):
    data = original
    for random, new in edits:
        data = patch_bytes(data, random.randrange(len(original)), new)
    for file in INSPECTOR.inspect_files(["k-gfx900.bin"], lambda _: data):
        assert msgspec.json.decode(msgspec.json.encode(file))["format"]
        if get_rule_ids(file) & {"corrupt", "not-linked", "input-limit"}:
            assert {verdict.result for verdict in file.verdicts} == {"refused"}


def test_no_truncation_passes(original):
    for length in {*range(100), *range(0, len(original), 37), *range(len(original) - 70, len(original))}:
        assert "corrupt" in get_rule_ids(audit_bytes(original[:length])), length


def make_old_metadata(clang, text):
    data = compile_binary(clang, version=2)
    isa = struct.pack("<HHIII", 4, 7, 9, 0, 0)
    return with_notes(
        data, encode_note(b"AMD", 1, bytes(8)) + encode_note(b"AMD", 3, isa) + encode_note(b"AMD", 10, text)
    )


def make_new_metadata(clang, body):
    return with_notes(compile_binary(clang), encode_note(b"AMDGPU", 32, body))


def make_overlapping_symbols(_):
    lines = b";ARGSTART:\n;ARGEND" + bytes(50_000)
    symbols = [(f"__OpenCL_k{index}_metadata", 1, ".rodata", 0, len(lines)) for index in range(500)]
    return make_elf(32, 0x3FD, {".rodata": lines}, symbols)


def make_overlapping_entries(_):
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2) + (struct.pack("<QQQ", 0, 999, 1) + b"x") * 2
    return table.ljust(999, b"\0")


def make_empty_kernels(clang, count):
    kernels = [{".name": str(index)} for index in range(count)]
    return make_new_metadata(
        clang, msgspec.msgpack.encode({"amdhsa.version": [1, 1], "amdhsa.kernels": kernels})
    )


HOSTILE = {
    "claims 4 GB": (lambda _: compress_bundle(b"x", declared_size=0xFFFFFFFF), "input-limit"),
    "unpacks to more than it claims": (
        lambda _: compress_bundle(bytes(30 << 20), declared_size=100),
        "corrupt",
    ),
    "zlib that does the same": (
        lambda _: compress_bundle(bytes(30 << 20), method=0, declared_size=100),
        "corrupt",
    ),
    "expands 30,000-fold": (
        lambda _: compress_bundle(make_bundle({"gfx900": bytes(30 << 20)})),
        "input-limit",
    ),
    "entries that overlap": (make_overlapping_entries, "input-limit"),
    "endless entries": (lambda _: patch_bytes(make_bundle({}), 24, b"\xff" * 8), "input-limit"),
    "bundle of nothing": (lambda _: make_bundle({}), "no-kernels"),
    "bundle in a bundle": (lambda _: make_bundle({"gfx900": make_bundle({})}), "runtime-format"),
    "deep YAML": (lambda clang: make_old_metadata(clang, b"- " * 200_000), "input-limit"),
    "long YAML": (lambda clang: make_old_metadata(clang, b"[" + b"a," * 300_000 + b"]"), "input-limit"),
    "too many kernels": (lambda clang: make_empty_kernels(clang, limits.KERNELS + 1), "input-limit"),
    "thousands of errors": (lambda clang: make_empty_kernels(clang, 4000), "corrupt"),
    "YAML aliases": (lambda clang: make_old_metadata(clang, b"a: &a [1]\nb: [*a, *a]"), "corrupt"),
    "deep MessagePack": (lambda clang: make_new_metadata(clang, b"\x81\xa1x" + b"\x91" * 200_000), "corrupt"),
    "long array": (
        lambda clang: make_new_metadata(clang, b"\x81\xadamdhsa.printf\xdd\x0f\xff\xff\xff"),
        "corrupt",
    ),
    "overlapping symbols": (make_overlapping_symbols, "input-limit"),
}


@pytest.mark.parametrize(("make", "rule"), HOSTILE.values(), ids=HOSTILE)
def test_hostile_files_take_little_memory(clang15, make, rule):
    data = make(clang15)
    tracemalloc.start()
    *_, file = Inspector().inspect_files(["k"], lambda _: data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert get_rule_ids(file) == {rule}
    assert peak < 10 << 20


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "huge.bin").open("wb") as huge:
        huge.truncate(limits.FILE_BYTES + 1)
    (file,) = inspect(tmp_path)
    assert (get_rule_ids(file), file.size) == ({"input-limit"}, 0)
