"""RGA's three modes, against a stand-in that has its traps."""

import json
from pathlib import Path

import pytest

import clforge
from clforge.errors import MachineError
from tests import standins
from tests.building import TINY, get_locations, get_origins, get_statuses, read_artifact, write
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")

ADD = "kernel void add(global float *a, float b) { a[get_global_id(0)] += b; }\n"
EVERYTHING = ["isa", "statistics", "live-registers", "flow-graph"]


@pytest.fixture
def rga(tmp_path, clang19):
    return standins.rga(tmp_path / "rga", clang19)


def build(tool, *sources, mode="", **flags):
    toolchain = f"{tool.directory}{mode}"
    return clforge.build(
        *sources, **{"backends": ["rga"], "toolchains": [toolchain], "targets": ["gfx900"]} | flags
    )


def test_one_matrix_of_clang_and_rga_at_both_widths(rga):
    write("k.cl", TINY)
    matrix = ("--backend", "clang,rga", "--bits", "32,64", "--targets", "gfx803,gfx900,gfx1010")
    result = run_clforge("build", "k.cl", *matrix, "--toolchain", rga.directory, "--json")
    cells = json.loads(result.stdout)["cells"]
    assert result.returncode == 1
    assert len({cell["id"] for cell in cells}) == 12
    for cell in cells:
        rules = [finding["rule"] for finding in cell["findings"]]
        if (cell["backend"], cell["target"]) == ("rga", "gfx803"):
            assert (cell["status"], cell["artifact"], rules) == ("unsupported", None, ["unsupported"])
            continue
        assert (cell["status"], cell["address_bits"]) == ("ok", 64)
        assert rules == ["runtime-format"] * (cell["bits"] == 32 and cell["target"] != "gfx1010")
        assert f"amdhsa--{cell['target']}".encode() in Path("build/clforge", cell["artifact"]).read_bytes()
    assert rga.list_compiles() == ["gfx1010 64", "gfx900 64"]


def test_language_macros_and_joining_are_those_of_a_clang_cell(rga):
    write("my ünï inc/h.h", "#define FROM_HEADER 1\n")
    write("first.cl", b"\xef\xbb\xbf#define FROM_FIRST 1 // caf\xe9\r\n")
    write(
        "src/my k.cl",
        '#include "h.h"\n#warning look here\n'
        '_Static_assert(__OPENCL_C_VERSION__ == 120 && FROM_HEADER && FROM_FIRST && NAME_999 == 999, "");\n'
        '_Static_assert(sizeof(T) == 4 && sizeof(TEXT) == 6 && ORDERED, "");\n' + TINY,
    )
    defines = {"T": "unsigned int", "TEXT": r'"a\\b c"', "ORDERED": "(2>1 && 1<2)"}
    defines |= {f"NAME_{number}": number for number in range(1000)}
    result = build(rga, "first.cl", "src/my k.cl", join=True, include=["my ünï inc"], defines=defines)
    assert get_statuses(result) == ["ok"]
    assert get_locations(result.manifest.cells[0]) == [("compile-warning", "src/my k.cl", 2)]


def test_settings_reach_the_compiler(rga):
    write("k.cl", '_Static_assert(__OPENCL_C_VERSION__ == 200, "");\n' + TINY)
    result = build(rga, options="-cl-std=CL2.0", wave=64, targets=["gfx1030", "gfx90a:xnack-", "gfx908"])
    assert get_statuses(result) == ["ok"] * 3
    assert result.manifest.cells[0].kernels[0].wave_size == 64
    assert b"gfx90a:xnack-" in read_artifact(result, result.manifest.cells[1])


def test_failure_with_exit_status_0_fails_only_its_own_target(rga):
    write("k.cl", f"{TINY}#ifdef __gfx900__\n#error not here\n#endif\n")
    result = build(rga, targets=["gfx900", "gfx1030"])
    assert get_statuses(result) == ["failed", "ok"]
    assert get_locations(result.manifest.cells[0]) == [("compile-error", "k.cl", 3)]


def test_tool_failures_are_detected(rga):
    write("k.cl", TINY)
    rga.set(failure_modes={"gfx900": "crash", "gfx906": "nothing", "gfx1010": "as gfx1030"})
    result = build(rga, targets=["gfx900", "gfx906", "gfx1010"])
    assert get_statuses(result) == ["crashed", "incomplete", "incomplete"]
    assert not list(result.folder.glob("*.bin"))


def test_extras_are_kept_by_kernel_and_only_when_asked(rga):
    write("k.cl", TINY + TINY.replace("scale", "gfx900_out"))
    result = build(rga, keep=EVERYTHING)
    kinds = ("isa", "csv", "livereg.txt", "dot")
    expected = {f"k-gfx900-64.{kernel}.{kind}" for kernel in ("scale", "gfx900_out") for kind in kinds}
    assert set(result.manifest.cells[0].extras) == expected
    assert (result.folder / "k-gfx900-64.scale.dot").read_text().startswith("digraph")

    result = build(rga, keep=["statistics"])
    assert {file.suffix for file in result.folder.glob("k-*")} == {".bin", ".csv"}
    assert "gfx900,0,4,4\n" in (result.folder / "k-gfx900-64.scale.csv").read_text()  # ISA_SIZE needs --isa

    rga.set(failure_modes={"gfx900": "no-reports"})
    (cell,) = build(rga, keep=["isa"]).manifest.cells
    assert [finding.message for finding in cell.findings] == ["rga-2.14.2 wrote no isa file."]


def test_another_compiler_in_the_installation_is_not_read_from_the_cache(rga):
    write("k.cl", TINY)
    assert get_origins(build(rga)) + get_origins(build(rga)) == ["compiled", "cached"]
    write(rga.directory / "utils/lc/opencl/bin/clang", "other")
    assert get_origins(build(rga)) == ["compiled"]


def test_old_release_uses_rocm_cl_and_its_codenames(tmp_path, clang19):
    old = standins.rga(tmp_path / "old", clang19, "2.0.1")
    write("k.cl", TINY)
    result = build(old, targets=["gfx803", "gfx802", "gfx805"])
    assert get_statuses(result) == ["ok", "ok", "unsupported"]
    assert result.manifest.cells[0].command[1:5] == ("-s", "rocm-cl", "-c", "ellesmere")


def test_driver_mode_runs_the_program_of_each_width(tmp_path, clang19):
    old = standins.rga(tmp_path / "old", clang19, "2.3.1", both_widths=True)
    write("k.cl", ADD)
    result = build(old, mode=":cl", bits=[32, 64], targets=["gfx803", "gfx906"])
    assert get_statuses(result) == ["ok", "ok", "unsupported", "unsupported"]  # the driver lacks gfx906
    assert [cell.address_bits for cell in result.manifest.cells[:2]] == [32, 64]
    assert old.list_compiles() == ["Ellesmere 32", "Ellesmere 64"]
    assert get_origins(build(old, mode=":cl", targets=["gfx803"])) == [
        "compiled"
    ]  # its driver may have changed
    old.set(no_driver=True)
    with pytest.raises(MachineError, match="needs AMD's OpenCL driver"):
        build(old, mode=":cl")


def test_two_releases_are_two_axes(rga, tmp_path, clang19, monkeypatch):
    old = standins.rga(tmp_path / "old", clang19, "2.4.2")
    monkeypatch.setenv("PATH", str(rga.directory), prepend=":")
    write("k.cl", TINY)
    result = clforge.build(
        backends=["clang", "rga"],
        toolchains=["rga-2.14", old.directory, "clang-19"],
        targets=["gfx900"],
        dry_run=True,
    )
    names = [cell.id.removeprefix("k-gfx900-64-") for cell in result.manifest.cells]
    assert names == ["clang-19.1.7", "rga-2.14.2", "rga-2.4.2"]
    assert "rga-2.14.2 (--backend rga): 6 targets" in run_clforge("toolchain", "list").stdout


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--backend", "rga"], 3, "radeon_gpu_analyzer/releases"),
        (["--backend", "rga", "--toolchain", "nowhere/rga"], 3, "does not exist"),
        (["--backend", "rga", "--toolchain", "rga:cl"], 3, "Source language: cl not supported"),
        (["--backend", "rga", "--toolchain", "broken"], 3, "has no working OpenCL mode"),
        (["--backend", "rga", "--toolchain", "my rga"], 3, "a space"),
        (["--toolchain", "broken"], 2, "needs --backend rga"),
    ],
)
def test_missing_or_unusable_tool_is_explained(rga, tmp_path, clang19, arguments, code, words):
    standins.rga(tmp_path / "broken", clang19, no_compiler=True)
    standins.rga(tmp_path / "my rga", clang19)
    write("k.cl", TINY)
    result = run_clforge("build", *arguments, env={"PATH": rga.directory if "rga:cl" in arguments else ""})
    assert result.returncode == code
    assert words in result.stderr


def test_temporary_directory_that_rga_cannot_read_is_explained(rga, tmp_path):
    write("k.cl", TINY)
    (tmp_path / "tünï").mkdir()
    arguments = ("--backend", "rga", "--toolchain", rga.directory / "rga", "--targets", "gfx900")
    result = run_clforge("build", *arguments, env={"TMPDIR": tmp_path / "tünï"})
    assert result.returncode == 3
    assert "Set TMPDIR" in result.stderr
