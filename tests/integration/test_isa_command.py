"""`clforge isa`, `--keep` with clang, budgets and watch mode."""

import json
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import jsonschema
import pytest

import clforge
from clforge.resources import PACKAGE
from tests import support
from tests.hip_support import REDUCE, SAXPY
from tests.integration.test_hip_inspect import compile_unit
from tests.isa_support import assemble_kernel, compile_source

SOURCE = """\
#include "size.h"
kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void accumulate(global const float *input, global float *output, int row_count) {
    float sums[SIZE] = {0};
    for (int row = 0; row < row_count; row++)
        #pragma unroll
        for (int i = 0; i < SIZE; i++) sums[i] += input[(row * SIZE + i) * 64 + get_local_id(0)];
    #pragma unroll
    for (int i = 0; i < SIZE; i++) output[i * 64 + get_local_id(0)] = sums[i];
}
kernel void clear(global float *output) { *output = 0; }
"""


def write_project(size=40, settings=""):
    Path("size.h").write_text(f"#ifndef SIZE\n#define SIZE {size}\n#endif\n")
    Path("sum.cl").write_text(SOURCE)
    Path("clforge.toml").write_text(f'targets = ["gfx906"]\n[program.sum]\nsources = ["sum.cl"]\n{settings}')


def test_isa_command_explains_last_build(workspace):
    write_project()
    assert "has no build" in support.clforge("isa").stderr
    (cell,) = clforge.build().manifest.cells
    table = support.clforge("isa").stdout.splitlines()
    assert [row.split()[0] for row in table] == ["kernel", "accumulate", "clear"]
    assert table[1].split()[2] == str(cell.kernels[0].vgprs) and table[1].endswith("VGPRs")

    listing = support.clforge(
        "isa", "build/clforge", "--kernel", "accumulate", "--targets", "Radeon VII"
    ).stdout
    assert "; sum.cl:7  for (int i = 0; i < SIZE; i++) sums[i] +=" in listing
    assert "s_cbranch_scc" in listing and "would allow" in listing and "What to try" in listing
    assert "preview" not in listing

    document = json.loads(support.clforge("isa", "--json").stdout)
    jsonschema.validate(document, json.loads((PACKAGE / "schemas" / "isa.json").read_bytes()))
    kernel = document["kernels"][0]
    assert 40 < kernel["peak_live_vgprs"] <= kernel["vgprs"]
    assert max(kernel["lines"], key=lambda line: line["live_vgprs_at_peak"])["line"] == 7

    Path("size.h").write_text("#define SIZE 2\n")
    stale = support.clforge("isa", "-k", "clear")
    assert "size.h has changed since this build" in stale.stderr and "no source lines" in stale.stdout
    with pytest.raises(clforge.UsageError, match="Did you mean 'clear'"):
        clforge.analyze_isa(kernel="claer")
    with pytest.raises(clforge.UsageError, match=r"No cell of .* matches"):
        clforge.analyze_isa(targets="gfx1100")
    with pytest.raises(clforge.UsageError, match="'defines' needs a compile"):
        clforge.analyze_isa("build/clforge", defines={"SIZE": 4})


def test_analyze_isa_reads_code_objects(workspace, clang19):
    source = "kernel void fill(global int *p) {\n    *p = 7;\n}\n"
    with_lines = compile_source(clang19, "gfx1100", source, workspace / "a.hsaco", "-gline-tables-only")
    unknown = assemble_kernel(clang19, "gfx900", ".long 0xffffffff\ns_endpgm", workspace)
    Path("broken.hsaco").write_bytes(with_lines.read_bytes()[:300])
    report = clforge.analyze_isa(with_lines, unknown, "broken.hsaco", sort="name")
    fill, main = report.kernels
    assert (fill.target, fill.cell, fill.lines[0].file) == ("gfx1100", None, str(workspace / "a.cl"))
    assert main.peak_live_vgprs is None and "0xffffffff" in main.unknown_reason
    assert [skipped.label for skipped in report.skipped] == ["broken.hsaco"]
    assert "is unknown" in support.clforge("isa", unknown, "--kernel", "main").stdout
    result = support.clforge("isa", sys.executable)
    assert result.returncode == 1 and "Not analyzed" in result.stdout


def test_analyze_isa_previews_one_kernel_and_ranks_sweep(workspace):
    write_project()
    report = clforge.analyze_isa(
        "sum.cl", kernel="accumulate", matrix={"SIZE": [8, 2, 24]}, sort="vgprs", reverse=True
    )
    assert report.is_preview and not Path("build").exists()
    assert [kernel.matrix["SIZE"] for kernel in report.kernels] == ["2", "8", "24"]
    assert {line.line for line in report.kernels[0].lines} >= {5, 7, 9}

    full = clforge.analyze_isa("sum.cl", defines={"SIZE": 24}, source_lines=False)
    assert not full.is_preview and [kernel.name for kernel in full.kernels] == ["accumulate", "clear"]
    assert [row.text for row in full.kernels[0].instructions] == [
        row.text for row in report.kernels[2].instructions
    ]
    with pytest.raises(clforge.UsageError, match="The kernels are accumulate, clear"):
        clforge.analyze_isa("sum.cl", kernel="x")


def test_isa_command_previews_hip_kernel(workspace):
    Path("k.hip").write_text(SAXPY + REDUCE)
    preview = support.clforge(
        "isa", "k.hip", "-k", "reduce<float, 256>", "-t", "gfx1100", "--no-listing"
    ).stdout
    assert preview.startswith("reduce<float, 256>(float const*, float*) in k-gfx1100-64")
    assert "T sum = in[" in preview and "preview" in preview


def test_analyze_isa_reads_host_library(workspace):
    unit = compile_unit("fill", "--offload-arch=gfx900", "--offload-arch=gfx1030")
    (kernel,) = clforge.analyze_isa(unit, targets="rdna2").kernels
    assert (kernel.demangled_name, kernel.target, kernel.binary) == ("fill(int*)", "gfx1030", "fill.o")


def test_build_keeps_listings_and_explains_missed_budget(workspace):
    write_project(96, "min_occupancy = 4")
    build = clforge.build(keep=["isa", "live-registers", "flow-graph", "statistics"])
    (cell,) = build.manifest.cells
    (finding,) = (finding for finding in cell.findings if finding.rule == "budget")
    assert "limited by" in finding.message and "64 VGPRs" in finding.message
    assert (cell.status, cell.artifact) == ("failed", None)
    assert [file.path for file in clforge.inspect(build.folder) if file.kernels] == []

    kernel = clforge.analyze_isa(source_lines=False).kernels[0]
    texts = {name.partition(".")[2]: (build.folder / name).read_text() for name in cell.extras}
    assert len(texts) == 8
    assert texts["accumulate.isa"].count("//") == len(kernel.instructions)
    assert f"Peak: {kernel.peak_live_vgprs} live VGPRs" in texts["accumulate.livereg.txt"]
    assert texts["accumulate.dot"].count(" -> ") == sum(len(block.successors) for block in kernel.blocks)
    assert f"accumulate,{kernel.vgprs}," in texts["accumulate.csv"]

    write_project(2, "min_occupancy = 4")
    assert clforge.build().manifest.passed
    assert sorted(path.name for path in build.folder.glob("sum-*")) == ["sum-gfx906-64.hsaco"]


def test_watch_isa_follows_headers_and_survives_errors(workspace):
    write_project(4)
    reports = clforge.watch_isa(kernel="accumulate")
    first = next(reports).kernels[0]
    Path("size.h").write_text('#include "missing.h"\n')
    (skipped,) = next(reports).skipped
    assert "missing.h" in skipped.findings[0].message
    Path("missing.h").write_text("#define SIZE 16\n")
    assert next(reports).kernels[0].vgprs > first.vgprs
    Path("clforge.toml").write_text("targets = [")
    assert isinstance(next(reports), clforge.UsageError)
    write_project(4)
    assert next(reports).kernels[0].vgprs == first.vgprs


def test_watch_build_repeats_after_edit_during_build(workspace):
    class EditingProgress(clforge.Progress):
        def finish(self, outcome):
            if "SIZE 2" in Path("size.h").read_text():
                Path("size.h").write_text("#define SIZE 32\n")

    write_project(2)
    builds = clforge.watch_build(progress=EditingProgress())
    next(builds)
    assert next(builds).manifest.cells[0].kernels[0].vgprs > 32


def test_build_watch_prints_changes(workspace):
    def read_until_watching():
        return "".join(takewhile(lambda line: "Watching" not in line, process.stdout))

    write_project(4)
    command = [sys.executable, "-m", "clforge", "build", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert "Changes" not in read_until_watching()
            Path("size.h.tmp").write_text("#define SIZE 40\n")
            Path("size.h.tmp").replace("size.h")
            output = read_until_watching()
        finally:
            process.terminate()
    (change,) = output.partition("Changes:\n")[2].splitlines()
    assert change.startswith("  accumulate: VGPRs ") and "waves 10 -> " in change
    assert process.returncode == 130
