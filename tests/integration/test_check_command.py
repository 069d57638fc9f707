"""`clforge check` as a user runs it."""

import json

import jsonschema
import pytest

import clforge as api
from tests.building import get_locations, write
from tests.support import CASES, ROOT, clforge

SCHEMA = json.loads((ROOT / "clforge" / "schemas" / "check.json").read_text())
BARRIER = """kernel void k(global int *io) {
    if (get_local_id(0)) return;
    barrier(CLK_LOCAL_MEM_FENCE);
    io[0] = 1;
}
"""


@pytest.fixture(autouse=True)
def project(clang19, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_check(*arguments):
    return clforge("check", "--targets", "gfx900,gfx1030", *arguments)


def find_locations(*sources, **flags):
    return get_locations(api.check(*sources, targets=["gfx900"], **flags).manifest.cells[0])


def test_check_prints_trace_and_fix_and_writes_no_file(project):
    write("k.cl", (CASES / "sizeof_loop" / "a.cl").read_text())
    result = run_check()
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "k.cl:5: error: Writes index 10 of w, which has 10 elements. "
        "The loop runs to 40, which is its sizeof in bytes. [out-of-bounds]",
        "  k.cl:11: reset calls clear_w",
        "  fix: Divide the sizeof by that of one element, which is 4.",
        "  on: gfx900, gfx1030",
        "",
        "1 error.",
    ]
    assert [path.name for path in project.iterdir()] == ["k.cl"]


def test_check_json_matches_schema_and_strict_fails_on_warning():
    write("k.cl", (CASES / "wave_size" / "b.cl").read_text())
    lenient, strict = run_check("--json"), run_check("--json", "--strict")
    assert (lenient.returncode, strict.returncode) == (0, 1)
    document = json.loads(lenient.stdout)
    jsonschema.validate(document, SCHEMA)
    [finding] = document["findings"]
    assert finding.keys() == SCHEMA["$defs"]["Finding"]["properties"].keys()
    assert (finding["line"], finding["targets"], finding["cells"]) == (4, ["gfx1030"], ["k-gfx1030-64"])


def test_ignore_suppresses_budget_error():
    write("k.cl", "kernel void k(global int *o) { o[0] = o[1] * o[2] + o[get_global_id(0)]; }")
    config = 'targets = ["gfx1030"]\n[program.k]\nsources = ["k.cl"]\nmax_vgprs = 1\n'
    write("clforge.toml", config)
    assert [finding.rule for finding in api.build().manifest.cells[0].findings] == ["budget"]
    write("clforge.toml", config + 'ignore = ["budget"]')
    [cell] = api.build().manifest.cells
    assert (cell.status, cell.findings) == ("ok", ())


def test_check_reports_source_without_kernels():
    write("k.cl", f"#ifdef ENABLED\n{BARRIER}#endif\n")
    assert find_locations("k.cl") == [("no-kernels", None, None)]


@pytest.mark.parametrize(
    ("text", "is_suppressed"),
    [
        (BARRIER.replace("FENCE);", "FENCE); // clforge: ignore[divergent-barrier]"), True),
        (BARRIER.replace("FENCE);", "FENCE); /* clforge: ignore[spills, divergent-barrier] why */"), True),
        (BARRIER.replace("    barrier", "// clforge: ignore[divergent-barrier]\n// why\nbarrier"), True),
        (BARRIER.replace("FENCE);", "FENCE); // clforge: ignore[wave-size]"), False),
        ("// clforge: ignore[divergent-barrier]\n" + BARRIER, False),
    ],
)
def test_comment_suppresses_one_rule_on_one_line(text, is_suppressed):
    write("my headers/é.h", text)
    write("k.cl", '#include "my headers/é.h"')
    assert [rule for rule, *_ in find_locations("k.cl")] == ([] if is_suppressed else ["divergent-barrier"])


def test_config_suppresses_rule_for_one_program():
    write("k.cl", BARRIER)
    write(
        "clforge.toml",
        'program.reported.sources = ["k.cl"]\n[program.suppressed]\nsources = ["k.cl"]\nignore = ["divergent-barrier"]',
    )
    cells = api.check(targets=["gfx900"]).manifest.cells
    assert {cell.program: len(cell.findings) for cell in cells} == {"reported": 1, "suppressed": 0}


def test_compile_error_cannot_be_suppressed():
    write("k.cl", (CASES / "generic_as" / "b.cl").read_text())
    assert find_locations("k.cl", ignore=["address-space", "compile-error"]) == [("address-space", "k.cl", 5)]


def test_cached_build_reports_finding_after_suppression_is_removed():
    write("k.cl", BARRIER.replace("FENCE);", "FENCE); // clforge: ignore[divergent-barrier]"))
    assert get_locations(api.build("k.cl", targets=["gfx900"]).manifest.cells[0]) == []
    write("k.cl", "\n" + BARRIER)
    [cell] = api.build("k.cl", targets=["gfx900"]).manifest.cells
    assert cell.origin == "cached"
    assert get_locations(cell) == [("divergent-barrier", "k.cl", 4)]


def test_check_locates_findings_in_joined_windows_files():
    def encode_as_windows_file(text):
        return b"\xef\xbb\xbf// caf\xe9\r\n" + text.replace("\n", "\r\n").encode()

    write("ядро (1)/first part.cl", encode_as_windows_file("static int größe(int *p) {\nreturn p[2]; }\n"))
    write(
        "main.cl",
        encode_as_windows_file("kernel void k(global int *o) {\nint t = {1, 2}, a[2];\no[0] = größe(a); }\n"),
    )
    assert sorted(find_locations("ядро (1)/first part.cl", "main.cl", join=True)) == [
        ("out-of-bounds", "ядро (1)/first part.cl", 3),
        ("scalar-for-array", "main.cl", 3),
    ]
