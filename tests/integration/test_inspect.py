import json
import os
import tracemalloc
from pathlib import Path

import jsonschema
import pytest

from clforge import inspect
from tests.audit_containers import make_amdil
from tests.audit_support import (
    ADD,
    SCALE,
    compile_binary,
    compress_bundle,
    get_rule_ids,
    get_verdict,
    make_bundle,
)
from tests.support import ROOT, clforge

SCHEMA = json.loads((ROOT / "clforge/schemas/inspect.json").read_text())


def write(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def index_by_name(directory, **options):
    return {os.path.relpath(file.path, directory): file for file in inspect(directory, **options)}


@pytest.mark.parametrize("template", ["miner-{}.bin", "{}/miner.bin"])
def test_the_gfx1010_binary_under_the_name_of_gfx900(clang19, tmp_path, template):
    navi = compile_binary(clang19, "gfx1010")
    files = index_by_name(
        write(tmp_path, {template.format(target): navi for target in ("gfx900", "gfx1010")})
    )
    right, wrong = (files[template.format(target)] for target in ("gfx1010", "gfx900"))
    assert right.findings == ()
    assert get_rule_ids(wrong) == {"wrong-target", "duplicate-binary"}
    assert get_verdict(wrong, "windows").customer_sees.endswith(
        "BRIG Codegen phase: the binary is incomplete"
    )
    assert "gfx1010 is not compatible" in get_verdict(wrong).customer_sees
    result = clforge("inspect", tmp_path)
    assert result.returncode == 1
    assert "error: The code is for gfx1010, not gfx900. [wrong-target]" in result.stdout
    assert not any(file.passed for file in inspect(wrong.path, target="gfx1010"))


def test_generic_code_is_no_duplicate(clang19, tmp_path):
    generic = compile_binary(clang19, "gfx10-3-generic", version=6)
    names = ["gfx900-32", "gfx900-64", "gfx900_xnack_off-64"]
    files = {f"a-{name}.hsaco": compile_binary(clang19) for name in names}
    files |= {"b-gfx1030.hsaco": generic, "b-gfx1031.hsaco": generic}
    files |= dict.fromkeys(["c-gfx701.bin", "c-gfx702.bin"], make_amdil(machine=0x408, device="hawaii"))
    assert [file.findings for file in inspect(write(tmp_path, files))] == [()] * 7


def test_equivalent_targets_are_no_duplicates(tmp_path):
    """Binaries of equivalent targets differ in the target name. A copy with the other target's name is an error."""
    (tmp_path / "k.cl").write_text("kernel void k(global int *p) { p[get_global_id(0)] += 1; }")
    options = ["--targets", "gfx1030,gfx1031,gfx1032", "--bits", "32,64", "--out", "out", "--json"]
    cells = json.loads(clforge("build", "k.cl", *options, cwd=tmp_path).stdout)["cells"]
    assert [(cell["status"], cell["findings"]) for cell in cells] == [("ok", [])] * 6
    assert len({cell["sha256"] for cell in cells}) == 3
    out = tmp_path / "out"
    assert [file.findings for file in inspect(out)] == [()] * 6
    (out / "k-gfx1030-64.hsaco").unlink()
    (out / "k-gfx1030-64.hsaco").write_bytes((out / "k-gfx1031-64.hsaco").read_bytes())
    failed = {name: get_rule_ids(file) for name, file in index_by_name(out).items() if file.findings}
    assert failed == {
        "k-gfx1030-64.hsaco": {"wrong-target", "duplicate-binary"},
        "manifest.json": {"corrupt"},
    }


def test_features(clang19, tmp_path):
    files = {
        "a.hsaco": compile_binary(clang19, "gfx906:xnack-"),
        "b.hsaco": compile_binary(clang19, "gfx1030"),
    }
    assert [file.features for file in inspect(write(tmp_path, files))] == [
        {"sramecc": "any", "xnack": "off"},
        {},
    ]
    lines = clforge("inspect", tmp_path, "--bits", "32").stdout
    assert "gfx906:xnack-, any sramecc mode" in lines
    assert "rocm: refused (unverified), windows: loads" in lines


def test_what_cannot_be_opened_fails_and_the_rest_is_audited(clang19, tmp_path, monkeypatch):
    """Permissions do not stop root, so the refusals are made here."""
    write(tmp_path, {"a.hsaco": compile_binary(clang19), "locked": b"", "sub-locked/b.hsaco": b""})
    (tmp_path / "loop.bin").symlink_to("loop.bin")

    def deny_access(call):
        def checked(path, *arguments, **options):
            if str(path).endswith("locked"):
                raise PermissionError(13, "Permission denied")
            return call(path, *arguments, **options)

        return checked

    monkeypatch.setattr(os, "scandir", deny_access(os.scandir))
    monkeypatch.setattr(Path, "open", deny_access(Path.open))
    files = index_by_name(tmp_path)
    assert files.pop("a.hsaco").passed
    assert set(files) == {"locked", "sub-locked", "loop.bin"}
    assert all("cannot be read" in file.findings[0].message for file in files.values())


def test_a_kernel_that_siblings_have(clang19, tmp_path):
    files = {
        "a-gfx900.hsaco": compile_binary(clang19),
        "a-gfx1010.hsaco": compile_binary(clang19, "gfx1010", source=ADD + SCALE),
        "b-gfx900.hsaco": compile_binary(clang19),
    }
    found = {
        name: file.findings for name, file in index_by_name(write(tmp_path, files)).items() if file.findings
    }
    ((finding,),) = found.values()
    assert (list(found), finding.rule, finding.kernel) == (["a-gfx900.hsaco"], "missing-kernel", "scale")
    (finding,) = index_by_name(tmp_path, kernels=["scale"])["a-gfx900.hsaco"].findings
    assert finding.severity == "error"
    assert [clforge("inspect", tmp_path, *flags).returncode for flags in ([], ["--strict"])] == [0, 1]


def test_a_directory_yields_its_binaries_only(clang19, tmp_path):
    others = {"manifest.json": b"{}", "report.html": b"<p>", ".lock": b"", ".cache/x.bin": b"", "k.cl": b""}
    write(
        tmp_path,
        others | {"no ending é": compile_binary(clang19), "Ellesmere.dat": make_amdil(), "cut.HSACO": b""},
    )
    (tmp_path / "gone.bin").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.bin")
    passed = {name: file.passed for name, file in index_by_name(tmp_path).items()}
    assert passed == {"no ending é": True, "Ellesmere.dat": True, "cut.HSACO": False, "gone.bin": False}


@pytest.mark.parametrize(
    "pack", [bytes, compress_bundle, lambda uncompressed: compress_bundle(uncompressed, version=3, method=0)]
)
def test_bundles_entry_by_entry(clang19, tmp_path, pack):
    navi = compile_binary(clang19, "gfx1010")
    write(tmp_path, {"k.hipfb": pack(make_bundle({"gfx1010": navi, "gfx900": navi}))})
    bundle_file, right, wrong = inspect(tmp_path)
    assert (bundle_file.format, bundle_file.passed, get_rule_ids(bundle_file, "warning")) == (
        "bundle",
        True,
        {"runtime-format"},
    )
    assert (right.path.partition("#")[2], right.findings) == ("hipv4-amdgcn-amd-amdhsa--gfx1010", ())
    assert get_rule_ids(wrong) == {"wrong-target", "duplicate-binary"}
    assert get_rule_ids(next(inspect(tmp_path, target="gfx1100"))) == {"wrong-target"}


def test_json_follows_its_schema(clang19, tmp_path):
    files = {"a-gfx900.hsaco": compile_binary(clang19), "b.bin": make_amdil(), os.fsdecode(b"\xff.bin"): b"?"}
    result = clforge("inspect", write(tmp_path, files), "--json", "--runtime", "rocm,windows")
    document = json.loads(result.stdout)
    jsonschema.validate(document, SCHEMA)
    first = document["files"][0]
    assert (result.returncode, len(document["files"])) == (1, 3)
    assert (first["format"], first["target"], first["address_bits"]) == ("hsa", "gfx900", 64)
    for name, value in {
        "InspectedFile": first,
        "Kernel": first["kernels"][0],
        "Finding": first["findings"][0],
    }.items():
        assert set(value) == set(SCHEMA["$defs"][name]["properties"])


def test_one_file_is_shown_in_full(clang19, tmp_path):
    path = write(tmp_path, {"k.hsaco": compile_binary(clang19, "gfx803", "-cl-kernel-arg-info")}) / "k.hsaco"
    result = clforge("inspect", path, "--target", "RX 580", "-v")
    assert result.returncode == 0
    assert "add(float* a, float b)" in result.stdout
    assert "the user sees: clBuildProgram: Error while BRIG Codegen phase" in result.stdout
    assert clforge("inspect", path, "--runtime", "windows").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gone"], "does not exist"),
        (["."], "holds no GPU binary"),
        ([".", "--runtime", "window"], "Did you mean 'windows'"),
        ([".", "--bits", "16"], "32 or 64"),
        ([".", "--target", "gfx9000"], "Unknown target"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    result = clforge("inspect", "--json", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_only_paths_are_kept_in_memory(clang19, tmp_path):
    data = compile_binary(clang19, source=ADD + SCALE)

    def measure_peak(count):
        directory = write(tmp_path / str(count), {f"{index}-gfx900.hsaco": data for index in range(count)})
        tracemalloc.start()
        assert sum(file.passed for file in inspect(directory)) == count
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak(1)
    assert (measure_peak(420) - measure_peak(20)) / 400 < len(data) / 4
