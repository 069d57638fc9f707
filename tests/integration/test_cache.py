"""Each test counts what was compiled, and compares with plain clang."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import clforge
from clforge.process import Runner
from tests.building import (
    SCALE,
    TINY,
    assert_plain_bytes,
    get_locations,
    get_origins,
    get_statuses,
    read_artifact,
    write,
)
from tests.support import clforge as run_clforge
from tests.support import require

pytestmark = pytest.mark.usefixtures("workspace")

INCLUDING = '#include "factor.h"\n' + SCALE
# The optimizer warns at the first line.
UNVECTORIZED = """kernel void k(global int *p) {
    #pragma clang loop vectorize(enable)
    for (int i = 0; p[i]; i++) p[p[i]] = 3;
}
"""


def build(*expected, **flags):
    result = clforge.build(**{"targets": ["gfx900"]} | flags)
    assert get_origins(result) == list(expected)
    assert_plain_bytes(result)
    return result


def write_factor(name, value):
    write(name, f"#define FACTOR {value}\n")


def test_unchanged_build_starts_no_tool_and_rewrites_no_binary(tool_runs):
    write("k.cl", TINY)
    first = build("compiled", "shared", targets=["gfx1030", "gfx1031"])
    binary = first.folder / first.manifest.cells[0].artifact
    written = binary.stat().st_mtime_ns
    tool_runs.clear()
    build("cached", "cached", targets=["gfx1030", "gfx1031"])
    assert tool_runs == []
    assert binary.stat().st_mtime_ns == written


def test_another_checkout_shares_the_cache(monkeypatch):
    for checkout, origin in (("one", "compiled"), ("two", "cached")):
        write(f"{checkout}/k.cl", TINY)
        with monkeypatch.context() as context:
            context.chdir(checkout)
            build(origin)


def test_edited_header_is_named_even_with_its_size_and_time_kept():
    write("k.cl", INCLUDING)
    write_factor("factor.h", 3)
    build("compiled")
    before = Path("factor.h").stat()
    write_factor("factor.h", 5)
    os.utime("factor.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build("compiled").manifest.cells[0].rebuilt_because == "factor.h changed"


def test_edited_system_header_is_a_miss():
    write("k.cl", "#include <factor.h>\n" + SCALE)
    for value in (3, 5):
        write_factor("system/factor.h", value)
        build("compiled", options="-isystem system")


def test_edited_header_rebuilds_only_the_targets_that_read_it():
    write("k.cl", '#ifdef __gfx1031__\n#include "factor.h"\n#else\n#define FACTOR 9\n#endif\n' + SCALE)
    write_factor("factor.h", 3)
    build("compiled", "compiled", targets=["gfx1030", "gfx1031"])
    write_factor("factor.h", 5)
    build("cached", "compiled", targets=["gfx1030", "gfx1031"])


@pytest.mark.parametrize("shadowing_file", ["a/sub/factor.h", "src/sub/factor.h"])
def test_new_shadowing_header_is_a_miss(shadowing_file):
    write("src/k.cl", '#include "sub/factor.h"\n' + SCALE)
    write("clforge.toml", '[program.k]\nsources = ["src/k.cl"]\ninclude = ["a", "b"]')
    write_factor("b/sub/factor.h", 3)
    build("compiled")
    build("cached")
    write_factor(shadowing_file, 5)
    build("compiled")


def test_new_shadowing_header_with_a_parent_path_is_a_miss():
    write("k.cl", '#include "../shared/factor.h"\n' + SCALE)
    Path("a/inner").mkdir(parents=True)
    Path("b/inner").mkdir(parents=True)
    write_factor("b/shared/factor.h", 3)
    build("compiled", include=["a/inner", "b/inner"])
    write_factor("a/shared/factor.h", 5)
    build("compiled", include=["a/inner", "b/inner"])


def test_retargeted_header_symlink_is_a_miss():
    write("k.cl", INCLUDING)
    write_factor("b/factor.h", 3)
    write_factor("other.h", 5)
    Path("factor.h").symlink_to("b/factor.h")
    build("compiled", include=["b"])
    Path("factor.h").unlink()
    Path("factor.h").symlink_to("other.h")
    build("compiled", include=["b"])
    Path("factor.h").unlink()
    build("cached", include=["b"])


def test_link_that_becomes_a_copy_is_read_despite_pragma_once():
    write("k.cl", 'kernel void k(global int *p) {\n#include "a.h"\n#include "b.h"\n}\n')
    write("a.h", "#pragma once\n*p += 3;\n")
    Path("b.h").symlink_to("a.h")
    build("compiled")
    Path("b.h").unlink()
    shutil.copy("a.h", "b.h")
    build("compiled")


def test_retargeted_directory_symlink_is_a_miss(clang15):
    write("k.cl", '#include "current/all.h"\n' + SCALE)
    for directory, value in (("one", 3), ("two", 5)):
        write(f"{directory}/all.h", '#include "factor.h"\n')
        write_factor(f"{directory}/factor.h", value)
        Path("current").unlink(missing_ok=True)
        Path("current").symlink_to(directory)
        build("compiled", include=["one"], toolchains=[clang15.path])


def test_new_header_that_shadows_a_system_header_is_a_miss():
    require(Path("/usr/include/linux/limits.h").exists(), "Debian's linux-libc-dev")
    write("k.cl", "#include <linux/limits.h>\n" + SCALE.replace("FACTOR", "NAME_MAX"))
    build("compiled", include=["vendored"])
    write("vendored/linux/limits.h", "#define NAME_MAX 3\n")
    build("compiled", include=["vendored"])


def test_has_include_sees_a_new_file():
    write("k.cl", '#if __has_include("extra.h")\n#define FACTOR 3\n#else\n#define FACTOR 5\n#endif\n' + SCALE)
    build("compiled")
    build("cached")
    write("extra.h", "")
    build("compiled")


def test_time_macros_are_evaluated_in_every_build(monkeypatch):
    write("k.cl", SCALE.replace("FACTOR", "__DATE__[10]"))
    for seconds, origin in ((0, "compiled"), (0, "cached"), (40_000_000, "compiled")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(seconds))
        build(origin)


def test_line_and_file_macros_reach_the_code():
    source = SCALE.replace("FACTOR", "__LINE__ + __FILE__[0]")
    write("a.cl", source)
    build("compiled")
    write("a.cl", "// a comment\n" + source)
    build("compiled")
    Path("a.cl").rename("z.cl")
    build("compiled")


def test_changed_device_libraries_are_another_toolchain(clang19, monkeypatch):
    write("k.cl", TINY)
    libraries = Path(shutil.copytree(clang19.details["device_libs"], "libraries"))
    monkeypatch.setenv("ROCM_DEVICE_LIB_PATH", str(libraries.absolute()))
    monkeypatch.setenv("CLFORGE_DATA_DIR", str(Path("data").absolute()))
    build("compiled", toolchains=[clang19.path])
    shutil.copy(libraries / "oclc_finite_only_on.bc", libraries / "oclc_finite_only_off.bc")
    cell = build("compiled", toolchains=[clang19.path]).manifest.cells[0]
    assert cell.rebuilt_because == "the toolchain changed"


@pytest.mark.parametrize("step", ["-E", "-emit-llvm-uselists", "-c"])
def test_edit_during_the_build_is_neither_shipped_nor_stored(step, monkeypatch):
    write("k.cl", INCLUDING)
    write_factor("factor.h", 3)
    run = Runner.run

    def run_and_edit(self, command, *arguments, **options):
        result = run(self, command, *arguments, **options)
        if step in command:
            write_factor("factor.h", 5)
        return result

    with monkeypatch.context() as context:
        context.setattr(Runner, "run", run_and_edit)
        cell = clforge.build(targets=["gfx900"]).manifest.cells[0]
    assert (cell.status, cell.artifact, get_locations(cell)) == (
        "failed",
        None,
        [("source-changed", "factor.h", None)],
    )
    build("compiled")
    write_factor("factor.h", 3)
    build("compiled")


def test_environment_variables_do_not_reach_the_compiler(monkeypatch):
    write("k.cl", "#include <factor.h>\n" + SCALE)
    write_factor("hidden/factor.h", 3)
    for name in ("CPATH", "C_INCLUDE_PATH"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "+-Ihidden")
    assert get_statuses(clforge.build(targets=["gfx900"])) == ["failed"]


def test_debug_information_names_no_directory(workspace):
    write("k.cl", TINY)
    result = build("compiled", options="-g")
    assert bytes(workspace) not in read_artifact(result, result.manifest.cells[0])
    write("k.cl", "\n" + TINY)
    build("compiled", options="-g")


def test_incbin_is_never_cached():
    write("k.cl", 'kernel void k(global int *p) { *p = 1; __asm volatile(".incbin \\"code.bin\\""); }')
    for wait in (0, 1):
        write("code.bin", bytes([wait, 0, 0x80, 0xBF]))  # s_nop
        assert "code.bin" in build("compiled").manifest.programs["k"].inputs


def test_edited_file_named_by_an_option_is_a_miss():
    write("k.cl", SCALE)
    for value in (3, 5):
        write_factor("forced.h", value)
        build("compiled", options="-include forced.h")
        write("flags.cfg", f"-DFACTOR={value}\n")
        assert "flags.cfg" in build("compiled", options="--config=./flags.cfg").manifest.programs["k"].inputs


def test_damaged_entry_is_a_miss(cache_dir):
    write("k.cl", TINY)
    build("compiled")
    for damage in (lambda data: data[:-1], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]):
        for entry in cache_dir.glob("entries/*/*"):
            entry.write_bytes(damage(entry.read_bytes()))
        build("compiled")
    build("cached")


def test_comment_edit_keeps_the_binary_and_relocates_warnings():
    source = (
        "kernel void k(global int *p) {\n"
        "    char c = 300;\n"
        "    #pragma clang loop vectorize(enable)\n"
        "    for (int i = 0; p[i]; i++) p[p[i]] = c;\n"
        "}\n"
    )
    write("k.cl", source)
    first = build("compiled").manifest.cells[0]
    assert [line for _, _, line in get_locations(first)] == [2, 1]
    assert build("cached").manifest.cells[0].findings == first.findings
    write("k.cl", "// Two more\n// lines.\n" + source)
    moved = build("cached", defines={"UNUSED": 1}).manifest.cells[0]
    assert [line for _, _, line in get_locations(moved)] == [4, 3]
    assert moved.findings == build("compiled", cache=False).manifest.cells[0].findings


@pytest.mark.parametrize(
    ("before", "after", "location"),
    [
        ("// a\n#line 1\n@", "// b\n// a\n#line 1\n@", ("k.cl", 1)),
        ('#line 90 "old.py"\n@', '#line 70 "gen/né w.py"\n@', ("gen/né w.py", 70)),
        ("#if 1\n@#else\n@#endif\n", "#if 0\n@#else\n@#endif\n", ("k.cl", 7)),
        ("@/*\n@*/\n", "/*\n@*/\n@", ("k.cl", 7)),
    ],
    ids=["line", "file", "branch", "comment"],
)
def test_cached_warning_follows_line_directives(before, after, location, tool_runs):
    write("k.cl", before.replace("@", UNVECTORIZED))
    build("compiled")
    write("k.cl", after.replace("@", UNVECTORIZED))
    for _ in range(2):
        tool_runs.clear()
        assert get_locations(build("cached").manifest.cells[0]) == [("compile-warning", *location)]
    assert tool_runs == []


def test_comment_above_inline_assembly_keeps_the_binary():
    source = 'kernel void k(global int *p) { __asm volatile("s_nop 0"); *p = 1; }\n'
    write("k.cl", source)
    build("compiled")
    write("k.cl", "// A comment.\n" + source)
    build("cached")


def test_cache_stays_within_its_size(monkeypatch):
    monkeypatch.setenv("CLFORGE_CACHE_SIZE", "16K")
    write("k.cl", SCALE)
    for value in range(3, 9):
        build("compiled", defines={"FACTOR": value})
        assert 0 < clforge.Cache().info().bytes <= 16 << 10
    build("cached", defines={"FACTOR": 8})
    build("compiled", defines={"FACTOR": 3})


def test_clear_deletes_only_entries(cache_dir):
    write("k.cl", TINY)
    build("compiled")
    foreign = write(cache_dir / "entries" / "a" / "notes.txt", "mine")
    assert "0 entries" not in run_clforge("cache", "info").stdout
    assert run_clforge("cache", "clear").returncode == 0
    assert (clforge.Cache().info().entries, foreign.read_text()) == (0, "mine")
    build("compiled")


def test_concurrent_builds_share_one_cache_and_one_directory():
    write("k.cl", TINY)
    command = [sys.executable, "-m", "clforge", "build", "--targets", "gfx900,gfx1010", "--out"]
    builds = [subprocess.Popen([*command, out], stdout=subprocess.DEVNULL) for out in ("a", "a", "b")]
    assert [process.wait() for process in builds] == [0, 0, 0]
    for out in "ab":
        assert_plain_bytes(clforge.load_build(Path(out).absolute()))
    build("cached", "cached", targets=["gfx900", "gfx1010"])
