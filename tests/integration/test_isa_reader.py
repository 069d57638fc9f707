import shutil
import sys
from pathlib import Path

import pytest

import clforge
from clforge.cache.store import Cache
from clforge.isa import reader
from clforge.isa.reader import IsaReader
from clforge.isa.source_lines import NoLinesError
from tests.support import CASES, ROOT

SOURCE = """\
#include "square.h"
kernel void scale(global float *v) {
    size_t i = get_global_id(0);
    v[i] = square(v[i]);
}
kernel void clear(global float *v) { *v = 0; }
kernel void fill(global float *v) { *v = 1; }
"""


def build_project(targets):
    Path("square.h").write_text("static float square(float x) {\n    return x * x;\n}\n")
    Path("scale.cl").write_text(SOURCE)
    return clforge.build("scale.cl", targets=targets)


def analyze_build(build, **options):
    return IsaReader().analyze_cells([(build, cell) for cell in build.manifest.cells], **options)


def test_analyze_cells_credits_call_sites_and_shares_equal_code(workspace, tool_runs):
    build = build_project(["gfx1030", "gfx1031"])
    first, second = analyze_build(build, kernel_names=["scale"])
    assert first is second
    assert any("-internalize-public-api-list=scale" in command for command in tool_runs)
    (function,) = first.functions
    (multiply,) = (row for row in function.instructions if row.text.startswith("v_mul_f32"))
    assert (multiply.file, multiply.line) == ("square.h", 2)
    assert [(frame.file, frame.line) for frame in multiply.inlined_at] == [("scale.cl", 4)]
    call_site = next(line for line in function.lines if (line.file, line.line) == ("scale.cl", 4))
    assert call_site.instruction_count > call_site.self_instruction_count > 0

    tool_runs.clear()
    assert analyze_build(build, kernel_names=["scale"]) == [first, first]
    assert tool_runs == []
    locations = IsaReader().read_cell_locations(build, build.manifest.cells[0])
    assert {("square.h", 2), ("scale.cl", 6)} <= {
        (stack[0].file, stack[0].line) for stack in locations.values()
    }


def test_analyze_cells_gives_reasons(workspace):
    build = build_project(["gfx900", "gfx1100"])
    analyze_build(build)
    Path("square.h").write_text("\n" + Path("square.h").read_text())
    (build.folder / build.manifest.cells[1].artifact).write_bytes(b"changed")
    stale, changed = analyze_build(build)
    assert "square.h has changed" in stale.functions[0].no_lines_reason
    assert stale.functions[0].peak_live_vgprs and not stale.functions[0].lines
    assert "has changed since the build" in changed.error
    with pytest.raises(NoLinesError, match=r"square\.h has changed"):
        IsaReader().read_cell_locations(build, build.manifest.cells[0])


def test_analyze_cells_counts_spills_by_line(workspace):
    shutil.copy(CASES / "spills" / "a.cl", "a.cl")
    ((function,),) = (code.functions for code in analyze_build(clforge.build("a.cl", targets="gfx900")))
    spills = {line.line: (line.spill_store_count, line.spill_reload_count) for line in function.lines}
    assert (spills[7], spills[10], spills[13]) == ((314, 0), (132, 132), (0, 320))
    assert [(loop.line, loop.spill_store_count) for loop in function.loops] == [(8, 132)]


def test_analyze_cells_matches_rga_peaks(workspace):
    shutil.copytree(ROOT / "examples" / "blur", "blur")
    build = clforge.build(
        "blur/blur.cl", targets=["gfx900", "gfx1030"], defines={"RADIUS": 2}, code_object_version=4
    )
    peaks = [
        {function.name: function.peak_live_vgprs for function in code.functions}
        for code in analyze_build(build, source_lines=False)
    ]
    assert peaks == [{"blur_rows": 27, "sharpen": 11}, {"blur_rows": 32, "sharpen": 11}]


def test_analyze_cells_gives_equal_results_in_child_processes(workspace, monkeypatch, tool_runs):
    build = build_project(["gfx900", "gfx1100"])
    cells = [(build, cell) for cell in build.manifest.cells]
    expected = IsaReader(jobs=1, build_cache=Cache(workspace / "cache")).analyze_cells(
        cells, source_lines=False
    )
    monkeypatch.setattr(reader, "_MIN_CHILD_CODE_BYTES", 0)
    tool_runs.clear()
    assert IsaReader(jobs=2).analyze_cells(cells, source_lines=False) == expected
    assert [command[0] for command in tool_runs if "objdump" in command[0] or "-m" in command] == [
        sys.executable
    ] * 2
