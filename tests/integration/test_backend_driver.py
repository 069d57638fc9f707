"""The driver backend, through the real OpenCL loader: on a stand-in for AMD's driver, and on PoCL."""

import ctypes.util
import os
import re
from pathlib import Path

import pytest

import clforge
from clforge.backends.vendor.includes import list_inputs
from clforge.engine import pipeline
from clforge.errors import MachineError
from clforge.formats.reader import read_binary
from clforge.llvm import discovery
from clforge.model.cell import Recipe
from clforge.resources import get_data_directory
from tests import standins
from tests.building import TINY, get_locations, get_origins, get_statuses, read_artifact, write
from tests.support import CASES, require
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")

ADD = TINY.replace("scale", "add")
POCL = Path("/etc/OpenCL/vendors/pocl.icd")


@pytest.fixture(autouse=True)
def loader():
    require(ctypes.util.find_library("OpenCL"), "ocl-icd-opencl-dev")


@pytest.fixture
def modern(tmp_path, clang19):
    return standins.driver(tmp_path / "modern", clang19)


@pytest.fixture
def legacy(tmp_path, clang19):
    return standins.driver(tmp_path / "legacy", clang19, standins.HSAIL)


def build(tool, *sources, **flags):
    defaults = {"backends": ["driver"], "toolchains": [tool.directory], "targets": ["gfx900"]}
    return clforge.build(*sources, **defaults | flags)


def get_rule_ids(cell):
    return [finding.rule for finding in cell.findings]


def test_each_target_gets_its_own_devices_binary(modern):
    write("k.cl", TINY)
    result = build(modern, targets=["gfx900", "gfx900:xnack-", "gfx906", "gfx803", "gfx1010:xnack+"])
    assert get_statuses(result) == ["ok", "ok", "ok", "unsupported", "unsupported"]
    built = [
        re.search(rb"amdhsa--([\w:+-]+)", read_artifact(result, cell))[1]
        for cell in result.manifest.cells[:3]
    ]
    assert built == [b"gfx900", b"gfx900:xnack-", b"gfx906:sramecc+:xnack-"]
    assert [get_rule_ids(cell) for cell in result.manifest.cells[:3]] == [[], [], ["wrong-target"]]
    assert "which not every gfx906 loads" in result.manifest.cells[2].findings[0].message


@pytest.mark.parametrize(
    ("failure_mode", "status", "rule"),
    [
        ("crash", "crashed", "compiler-crash"),
        ("exit", "crashed", "compiler-crash"),
        ("nothing", "incomplete", "corrupt"),
        ("cut", "incomplete", "corrupt"),
        ("as gfx1010", "incomplete", "wrong-target"),
        ("as gfx900:xnack+", "incomplete", "wrong-target"),
        ("false-success", "failed", "compile-error"),
    ],
)
def test_driver_failure_affects_one_cell_and_is_not_cached(modern, failure_mode, status, rule):
    write("k.cl", TINY)
    modern.set(failure_modes={"gfx900": failure_mode})
    result = build(modern, targets=["gfx900", "gfx1010"])
    assert get_statuses(result) == [status, "ok"]
    assert rule in get_rule_ids(result.manifest.cells[0])
    assert [file.name for file in result.folder.glob("*.bin")] == ["k-gfx1010-64.bin"]

    modern.set(failure_modes={})
    result = build(modern, targets=["gfx900", "gfx1010"])
    assert (get_statuses(result), get_origins(result)) == (["ok", "ok"], ["compiled", "cached"])


def test_limits_hold_inside_the_driver(modern):
    write("k.cl", TINY)
    modern.set(failure_modes={"gfx900": "hang", "gfx1010": "memory"})
    assert get_statuses(build(modern, timeout=1)) == ["timeout"]
    assert get_statuses(build(modern, targets=["gfx1010"], max_memory="400M")) == ["out-of-memory"]


def test_32_bit_python_gets_the_32_bit_driver(legacy, monkeypatch):
    write("k.cl", ADD)
    assert get_statuses(build(legacy, bits=[32])) == ["unsupported"]
    monkeypatch.setenv("OCL_ICD_VENDORS", str(legacy.directory / "libamdocl64.so"))
    result = build(
        legacy, toolchains=[legacy.directory / "python32"], bits=[32, 64], targets=["gfx900", "gfx1010"]
    )
    assert get_statuses(result) == ["ok"] * 4
    assert [(cell.binary_format, cell.bits, cell.address_bits) for cell in result.manifest.cells] == [
        ("hsail", 32, 32),
        ("hsail", 64, 64),
        ("hsa", 32, 64),
        ("hsa", 64, 64),
    ]
    assert get_rule_ids(result.manifest.cells[0]) == []
    (cell,) = build(legacy, targets=["gfx1010"], code_object_version=4).manifest.cells
    assert [finding.severity for finding in cell.findings] == ["note"]  # this driver writes only version 5


def test_legacy_binary_of_another_width_target_or_device_is_caught(legacy, monkeypatch):
    monkeypatch.setenv("CLFORGE_PYTHON32", str(legacy.directory / "python32"))
    write("k.cl", ADD)
    legacy.set(failure_modes={"gfx900": "other-width", "Ellesmere": "as gfx900", "Baffin": "as Ellesmere"})
    cells = build(legacy, bits=[32], targets=["gfx900", "gfx803"]).manifest.cells
    monkeypatch.setenv("CLFORGE_DEVICES", "baffin")
    cells += build(legacy, bits=[32], targets=["gfx803"], options="-legacy").manifest.cells
    assert [(cell.status, *get_rule_ids(cell)) for cell in cells] == [
        ("incomplete", "wrong-bits"),
        ("incomplete", "wrong-target"),
        ("incomplete", "wrong-target"),
    ]


def test_swap_that_shows_only_between_two_cells_is_not_cached(legacy):
    write("k.cl", ADD)
    assert get_statuses(build(legacy, targets=["gfx803"])) == ["ok"]
    legacy.set(failure_modes={"Carrizo": "as Ellesmere"})
    assert get_statuses(build(legacy, targets=["gfx801", "gfx803"])) == ["incomplete"] * 2
    assert (
        get_origins(build(legacy, targets=["gfx801"])) + get_origins(build(legacy, targets=["gfx803"]))
        == ["compiled"] * 2
    )


def test_headers_of_one_name_and_the_image_macro_are_those_of_a_clang_cell(modern):
    for directory in ("a", "b", "inc"):
        write(f"{directory}/h.h", f"#undef FROM\n#define FROM '{directory[0]}'\n")
    expect = "#include {}\n_Static_assert(FROM == '{}' && __IMAGE_SUPPORT__, \"\");\n".format
    write("a/first.cl", expect('"h.h"', "a"))
    write("b/k.cl", expect('"h.h"', "b") + expect("<h.h>", "i") + TINY)
    result = build(modern, "a/first.cl", "b/k.cl", join=True, include=["inc"])
    assert (get_statuses(result), get_rule_ids(result.manifest.cells[0])) == (["ok"], [])


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("src/k.cl", '#define NAME "h.h"\n#include NAME'),
        ("src/k.cl", '#inc\\\r\nlude "h.h"'),
        ('src/"k".cl', '/* a */ #include /* b */ "h.h"'),
    ],
)
def test_sources_own_header_comes_first_however_it_is_named(modern, source, line):
    write("inc/h.h", "#error the wrong one\n")
    write("src/h.h", TINY)
    write(source, f"{line}\n#warning here\n".encode())
    (cell,) = build(modern, source, include=["inc"]).manifest.cells
    assert (cell.status, get_locations(cell)) == ("ok", [("compile-warning", source, line.count("\n") + 2)])


@pytest.mark.parametrize(
    ("target", "options", "condition"),
    [
        ("gfx900", "-DIMAGES=__IMAGE_SUPPORT__", "IMAGES == 1"),
        ("gfx900", "-U__IMAGE_SUPPORT__", "!defined __IMAGE_SUPPORT__"),
        ("gfx942", "", "!defined __IMAGE_SUPPORT__ && !defined CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE"),
        ("gfx900", "-cl-std=CL2.0", "CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE == 65536"),
    ],
)
def test_macros_that_come_from_the_hardware_are_those_of_a_clang_cell(modern, target, options, condition):
    write("k.cl", f"#if {condition}\n{TINY}#endif\n")
    both = {"backends": ["clang", "driver"], "toolchains": ["clang-19", modern.directory / "libamdocl64.so"]}
    result = build(modern, targets=[target], options=options, **both)
    assert [(cell.status, get_rule_ids(cell)) for cell in result.manifest.cells] == [("ok", [])] * 2


def test_loop_of_links_or_a_name_that_is_not_utf8_does_no_harm(modern):
    Path("loop").symlink_to("loop")
    write(os.fsdecode(b"\xff.h"), "")
    write("k.cl", b'#if 0\n#include "\xff.h"\n#endif\n' + TINY.encode())
    assert get_statuses(build(modern, options="-Iloop")) == ["ok"]


def test_sources_are_joined_with_their_own_lines_macros_and_headers(modern):
    write("a/first.cl", b'\xef\xbb\xbf#include "beside.h" // caf\xe9\r\n#define LAST_LINE 1')
    write("a/beside.h", "#define BESIDE 1\n")
    write("my inc/h.h", "#define HEADER 1\n")
    checks = "BESIDE && HEADER && LAST_LINE && FLAG == 1 && sizeof(T) == 4 && sizeof(TEXT) == 4"
    write(
        "b/k.cl", f'#include "h.h"\n_Static_assert({checks}, "");\n#if !defined GONE\n#error here\n#endif\n'
    )
    flags = {"include": ["my inc"], "defines": {"T": "unsigned int", "TEXT": '"a b"'}}
    result = build(modern, "a/first.cl", "b/k.cl", join=True, options="-D FLAG -DGONE -UGONE", **flags)
    assert get_locations(result.manifest.cells[0]) == [("compile-error", "b/k.cl", 4)]


def test_messages_name_no_directory_that_differs_between_targets(modern):
    write("k.cl", TINY)
    first, second = build(modern, options="-DN=1 -DN=2", targets=["gfx900", "gfx1030"]).manifest.cells
    assert [finding.file for finding in first.findings] == ["TEMP/OCL123.cl"]
    assert first.findings == second.findings


def test_refused_options_and_ignored_settings_are_reported(modern):
    write("k.cl", TINY)
    (cell,) = build(modern, options="-Wall").manifest.cells
    assert cell.status == "failed"
    assert "CL_INVALID_COMPILER_OPTIONS" in cell.findings[0].message
    modern.set(failure_modes={"gfx1010": "wave32"})
    assert get_statuses(build(modern, wave=64, targets=["gfx1030", "gfx1010"])) == ["ok", "unsupported"]


def test_source_is_checked_as_for_clang(modern):
    source = CASES / "scalar_for_array" / "a.cl"
    (clang_cell,) = clforge.build(source, targets=["gfx900"]).manifest.cells
    assert clang_cell.findings
    for _ in range(2):
        assert build(modern, source).manifest.cells[0].findings == clang_cell.findings


def test_cell_without_clang_reports_incomplete_checks(modern, monkeypatch):
    monkeypatch.setattr(discovery, "iter_candidates", lambda: iter(()))
    write("k.cl", TINY)
    for check, status in ((True, "failed"), (False, "ok")):
        (cell,) = build(modern, download=False, check=check).manifest.cells
        assert (cell.status, cell.checks, get_rule_ids(cell)) == (status, "incomplete", ["check-incomplete"])


def test_kernel_may_be_missing_only_where_a_condition_can_leave_it_out(legacy):
    write("k.cl", f"{ADD}#ifndef __AMDIL__\n{TINY}#endif\n")
    (cell,) = build(legacy).manifest.cells
    assert (cell.status, get_locations(cell)) == ("ok", [("missing-kernel", "k.cl", 3)])
    write("k.cl", f"#if 1\n{ADD}#endif\n// #if 0\n/*\n#if 0 */\n{TINY}")
    (cell,) = build(legacy).manifest.cells
    assert (cell.status, get_rule_ids(cell)) == ("incomplete", ["missing-kernel"])


def test_cache_sees_headers_that_only_the_driver_reads(legacy):
    write("k.cl", f'#ifdef __AMDIL__\n#include "old.h"\n#endif\n{ADD}')
    write("inc/old.h", "\n")

    def rebuild():
        result = build(legacy, include=["inc"])
        return *get_origins(result), *get_statuses(result)

    assert [rebuild(), rebuild()] == [("compiled", "ok"), ("cached", "ok")]
    write("inc/old.h", "// edited\n")
    assert rebuild() == ("compiled", "ok")
    library = legacy.directory / "libamdocl64.so"
    library.write_bytes(library.read_bytes() + b"update")
    assert rebuild() == ("compiled", "ok")
    write("old.h", "#error takes the other's place\n")
    assert rebuild() == ("compiled", "failed")


def test_header_named_by_a_macro_is_never_cached(modern):
    write("k.cl", '#define HEADER "h.h"\n#include HEADER\n')
    write("h.h", TINY)
    assert get_origins(build(modern)) == ["compiled"]
    result = build(modern)
    assert get_origins(result) == ["compiled"]
    assert list(result.manifest.programs["k"].inputs) == ["h.h", "k.cl"]


def test_edit_during_the_build_is_caught(modern):
    modern.set(failure_modes={"gfx900": f"edit {write('k.cl', TINY).absolute()}"})
    assert get_rule_ids(build(modern).manifest.cells[0]) == ["source-changed"]


@pytest.mark.parametrize(
    ("text", "options", "complete"),
    [
        ('# /* a */ inc\\\r\nlude /* b */ "sub/h.h"', (), True),
        ("%:include <sub\\\n/h.h>", (), True),
        ("#import <h.h>", ("-I", "sub"), True),
        ('#include "sub/h.h"\nconstant char when[] = __DATE__;', (), False),
        ('#include "sub/h.h"\n#if __has_include("new.h")\n#endif', (), False),
        ('#include "sub/h.h"\n#include <stdint.h>', (), False),
        ('#include "sub/h.h"', ("-include", "other.h"), False),
        ('#include "sub/h.h"', ("-fplugin=x.so",), False),
    ],
)
def test_every_spelling_of_an_include_is_listed(workspace, text, options, complete):
    write("k.cl", text)
    write("sub/h.h", '#include "../sub/h.h"\n#include "deep.h"\n')
    write("sub/deep.h", "")
    listing = list_inputs(workspace, Recipe(("k.cl",), options=options))
    assert (listing.files, listing.is_complete) == (["k.cl", "sub/h.h", "sub/deep.h"], complete)


def test_no_driver_gives_exit_3_and_says_where_to_get_one(tmp_path):
    write("k.cl", TINY)
    result = run_clforge("build", "--backend", "driver", env={"OCL_ICD_VENDORS": tmp_path})
    assert result.returncode == 3
    assert "amd.com/support" in result.stderr


def test_real_runtime_builds_and_its_binary_is_not_taken_for_amds(tmp_path, monkeypatch):
    require(POCL.exists(), "pocl-opencl-icd")
    monkeypatch.setenv("OCL_ICD_VENDORS", POCL.read_text().strip())
    monkeypatch.setenv("CLFORGE_DATA_DIR", str(get_data_directory()))
    monkeypatch.setenv("HOME", str(tmp_path))  # PoCL keeps a cache there
    write("good.cl", TINY)
    write("bad.cl", f"{TINY}kernel void bad(global int *v) {{ v[0] = 1 }}\n")
    with pytest.raises(MachineError, match="finds no AMD GPU, only") as refusal:
        clforge.build(backends=["driver"])
    name = str(refusal.value).rpartition("only ")[2]
    targets = write("cpu.toml", f'[gfx999]\nlike = "gfx900"\nmach = 0xFE\ndevice_names = ["{name}"]\n')
    monkeypatch.setenv("CLFORGE_TARGETS", str(targets))
    audited = []
    monkeypatch.setattr(
        pipeline, "read_binary", lambda data, catalog: audited.append(data) or read_binary(data, catalog)
    )
    bad, good = clforge.build(backends=["driver"]).manifest.cells
    assert (bad.status, good.status) == ("failed", "incomplete")
    assert "bad.cl:2:" in bad.findings[0].message
    assert [data[:7] for data in audited] == [b"poclbin"]
