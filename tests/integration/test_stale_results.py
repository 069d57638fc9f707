"""No edit to a project leaves a cached result, a kept cell or a depfile that passes as current."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import clforge
from clforge.cache.inputs import InputTracker
from tests.building import SCALE, TINY, assert_plain_bytes, get_locations, get_origins, get_statuses, write
from tests.integration.test_cache import UNVECTORIZED
from tests.support import require

pytestmark = pytest.mark.usefixtures("workspace")

DIRECTORIES = (".", "src", "first dir", "zweit\u3000é#$", "src/sub", "first dir/sub")
NAMES = ("a.h", "b c.h", "d=é;.h")


def build(*sources, **flags):
    return clforge.build(*sources, **{"targets": ["gfx900"], "jobs": 1} | flags)


class IncludeTree:
    """Headers that each add a unique statement, and include later names in random ways."""

    def __init__(self, seed):
        self.generator = random.Random(seed)
        for directory in DIRECTORIES:
            Path(directory).mkdir(exist_ok=True)
        for name in NAMES:
            self.write_header(Path(DIRECTORIES[3], name))
            self.write_header(Path(DIRECTORIES[3], "sub", name))
        includes = "".join(self.format_include(name) for name in (*NAMES, *NAMES))
        write("src/k.cl", f"kernel void k(global volatile int *p) {{\n{includes}}}\n")

    def format_include(self, name):
        choose = self.generator.choice
        name = choose(["", "", "sub/", "sub/../"]) + name
        forms = [
            '#include "{}"\n',
            "#include <{}>\n",
            '#undef H\n#define H "{}"\n#include H\n',
            '#ifdef __gfx900__\n#include "{}"\n#endif\n',
        ]
        return choose(forms).format(name)

    def write_header(self, path):
        choose, value = self.generator.choice, self.generator.randrange(1 << 30)
        later_names = NAMES[NAMES.index(path.name) + 1 :]
        text = f"*p = {value};\n" + (self.format_include(choose(later_names)) if later_names else "")
        text = choose([text, f"#pragma once\n{text}", f"#ifndef G{value}\n#define G{value}\n{text}#endif\n"])
        path.unlink(missing_ok=True)
        write(path, text.replace("\n", choose(["\n", "\r\n", "\r"])))

    def mutate(self):
        choose = self.generator.choice
        path, action = (
            Path(choose(DIRECTORIES), choose(NAMES)),
            choose(["write", "write", "link", "copy", "delete"]),
        )
        original = Path(DIRECTORIES[3], path.name)
        if action == "write" or path == original:
            self.write_header(path)
            return
        path.unlink(missing_ok=True)
        if action == "link":
            path.symlink_to(original.absolute())
        elif action == "copy":
            shutil.copy(original, path)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLFORGE_TEST_SEEDS", 3))))
def test_record_is_stale_whenever_the_preprocessed_source_changes(seed):
    tree, stale_count = IncludeTree(seed), 0
    result = build("src/k.cl", include=DIRECTORIES[2:4], check=False)
    command = [*result.manifest.cells[0].command[:-2], "-E", "-P"]
    expected = subprocess.run(command, capture_output=True, check=True).stdout
    for _ in range(10):
        tree.mutate()
        actual = subprocess.run(command, capture_output=True, check=True).stdout
        (record,) = result.manifest.inputs.values()
        is_current = InputTracker(Path.cwd()).is_current(record)
        assert actual == expected or not is_current
        if not is_current:
            stale_count += 1
            result, expected = build("src/k.cl", include=DIRECTORIES[2:4], check=False), actual
    assert stale_count
    assert_plain_bytes(result)


@pytest.mark.parametrize("name", ["my\u3000dir/h.h", "no\xa0break/h.h", "a\\b.h", os.fsdecode(b"\xff.h")])
def test_edited_header_with_an_unusual_name_is_checked_again(name):
    write("k.cl", os.fsencode(f'#include "{name}"\n'))
    write(name, TINY)
    assert [get_origins(build()), get_origins(build())] == [["compiled"], ["cached"]]
    write(name, "kernel void k(global long long *p) { p[0] = p[1] << 40; }")
    assert "reserved-type" in [finding.rule for finding in build().manifest.cells[0].findings]


def test_record_includes_a_name_that_has_include_did_not_find():
    write("k.cl", '#if __has_include("extra.h")\n#endif\n' + TINY)
    (record,) = build().manifest.inputs.values()
    write("extra.h", "")
    assert InputTracker(Path.cwd()).find_shadowing_file(record) == "extra.h"


def test_diagnostic_pragma_and_system_header_are_part_of_the_cache_key():
    write("k.cl", UNVECTORIZED)
    assert get_statuses(build()) == ["ok"]
    write("k.cl", '#pragma clang diagnostic error "-Wpass-failed"\n' + UNVECTORIZED)
    assert get_statuses(build()) == ["failed"]
    write("k.cl", "#include <h.h>\n")
    write("inc/h.h", UNVECTORIZED)
    for flag in ("-isystem", "-I"):
        cached, uncached = (
            build(options=f"{flag} inc", cache=cache).manifest.cells[0] for cache in (True, False)
        )
        assert cached.findings == uncached.findings


@pytest.mark.parametrize(
    "source",
    ["float f(float);\nkernel void k(global float *v) { *v = f(v[1]); }", "\nint broken(;"],
    ids=["link", "syntax"],
)
def test_deterministic_failure_is_cached_with_current_line_numbers(source, tool_runs):
    write("k.cl", source)
    first = build().manifest.cells[0]
    tool_runs.clear()
    second = build().manifest.cells[0]
    assert (second.status, second.origin, second.findings, tool_runs) == (
        "failed",
        "cached",
        first.findings,
        [],
    )
    write("k.cl", "\n\n" + source)
    assert get_locations(build().manifest.cells[0]) == [
        (rule, file, line + 2) for rule, file, line in get_locations(first)
    ]


@pytest.mark.parametrize("content", [b"9" * 5000, b"\xff\0", b""], ids=["digits", "binary", "empty"])
def test_damaged_cache_and_output_files_do_not_fail_the_build(content, cache_dir):
    write("k.cl", TINY)
    out = build().folder
    for path in (*cache_dir.rglob("*"), *out.glob(".clforge/*.json")):
        if path.is_file():
            path.write_bytes(content)
    assert (get_statuses(result := build()), get_origins(result)) == (["ok"], ["compiled"])


def test_partial_build_keeps_only_the_cells_that_are_current():
    config = "".join(f'[program.{name}]\nsources = ["{name}.cl"]\ndefines.FACTOR = 2\n' for name in "abcde")
    write("clforge.toml", config)
    for name in "abcde":
        write(f"{name}.cl", SCALE)
    targets = ["gfx1030", "gfx1031"]
    out = build(targets=targets).folder
    assert len(build(targets=targets, only=["a-gfx1030*"]).manifest.cells) == 10
    write("b.cl", SCALE + "// edited")
    write("clforge.toml", config.replace('["c.cl"]', '["c.cl"]\nmax_vgprs = 1'))
    write(out / "d-gfx1031-64.hsaco", "damaged")
    result = build(targets=targets, only=["a-gfx1030*"], defines={"FACTOR": 3})
    expected = ["a-gfx1030-64", "d-gfx1030-64", "e-gfx1030-64", "e-gfx1031-64"]
    assert [cell.id for cell in result.manifest.cells] == expected
    assert sorted(path.stem for path in out.glob("*.hsaco")) == expected
    assert {name: list(program.inputs) for name, program in result.manifest.programs.items()} == {
        name: [f"{name}.cl"] for name in "ade"
    }
    assert clforge.load_build(out).manifest == result.manifest
    assert len(build(targets=targets, programs=["b"]).manifest.cells) == 6


def test_depfile_lists_the_directory_of_an_absent_optional_header():
    write("include/unrelated.txt", "")
    write("k.cl", f'#if __has_include("optional.h")\n#include "optional.h"\n#endif\n{TINY}')
    result = build("k.cl", include="include", out="out")
    clforge.write_depfile("build.d", result)
    assert "\ninclude:\n" in Path("build.d").read_text()
    with pytest.raises(clforge.UsageError, match="would be overwritten"):
        clforge.write_depfile("out/report.html", result)


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_depfile_covers_unusual_paths_extra_files_and_shadowing_headers(tool):
    executable = require(shutil.which(tool), "make and ninja-build")
    headers = ["late/a=b/h.h", "late/c;d|e.h", "late/50%*.h", "late/x #1 $y.h"]
    for name in (*headers, "LICENSE.txt", "early/unrelated.txt"):
        write(name, "")
    write("k.cl", "".join(f'#include "{name.removeprefix("late/")}"\n' for name in headers) + TINY)
    write(
        "clforge.toml",
        'include = ["early", "late"]\n[program.k]\nsources = ["k.cl"]\n[package]\nextra_files = ["LICENSE.txt"]',
    )
    clforge.write_depfile("build.d", build(out="out"))
    write("Makefile", "out/manifest.json:\n\ttouch $@ ran\n-include build.d\n")
    write(
        "build.ninja", "rule r\n  command = touch $out ran\n  depfile = build.d\nbuild out/manifest.json: r\n"
    )

    def runs_rule():
        Path("ran").unlink(missing_ok=True)
        subprocess.run([executable], check=True, capture_output=True)
        return Path("ran").exists()

    runs_rule()  # Ninja has no log yet
    for name in (*headers, "LICENSE.txt", "early"):
        assert not runs_rule()
        os.utime(name, (4 * 10**9, 4 * 10**9))
        assert runs_rule(), name
        os.utime(name, (10**9, 10**9))
