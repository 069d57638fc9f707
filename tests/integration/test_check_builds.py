"""The source checks in `build`: what fails a cell, and how findings are grouped."""

import resource
import subprocess
import sys

import pytest

import clforge
from clforge.checks.analysis import analyze_source
from tests.building import write

FIBONACCI = "int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }\n"


@pytest.fixture(autouse=True)
def project(clang19, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_source(source, **flags):
    write("k.cl", source)
    return clforge.build("k.cl", **{"targets": ["gfx1030"]} | flags).manifest.cells


def list_findings(cell):
    return [(finding.severity, finding.rule, finding.line) for finding in cell.findings]


def test_build_checks_source_with_wave32_builtin():
    source = (
        FIBONACCI + "kernel void k(global int *o) { *o = __builtin_amdgcn_ballot_w32(*o) + fibonacci(*o); }"
    )
    wave64_cell, wave32_cell = build_source(source, targets=["gfx900", "gfx1030"])
    assert ("error", "target-feature", 2) in list_findings(wave64_cell)
    assert ("error", "recursion", 1) in list_findings(wave32_cell)
    assert "check-incomplete" not in [finding.rule for finding in wave32_cell.findings]


def test_build_fails_when_checks_cannot_finish():
    # Only the IR of the checks, which keeps the variable names, exceeds the file size limit.
    variables = "".join(f"int {'v' * 900}{index} = 1;\n" for index in range(1000))
    write("k.cl", f"kernel void k(global int *o) {{ {variables} o[0] = 1; }}")
    result = subprocess.run(
        [sys.executable, "-m", "clforge", "build", "k.cl", "--targets", "gfx1030"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "error: The source was not checked" in result.stdout + result.stderr


def test_build_rejects_store_of_uninitialized_value():
    [cell] = build_source("kernel void k(global int *o) { int value; o[get_global_id(0)] = value; }")
    assert ("error", "uninitialized-read", 1) in list_findings(cell)
    assert cell.artifact is None


def test_build_reports_kernel_without_store_and_zero_length_array():
    source = """kernel void copy_tile(global const float *in, global float *out) {
        float registers[2 / 4];
        for (int i = 0; i < 2 / 4; i++) registers[i] = in[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < 2 / 4; i++) out[i] = registers[i];
    }
    kernel void count(global int *o) { atomic_inc(o); }
    kernel void draw(write_only image2d_t image) { write_imagef(image, (int2)(0), (float4)(1)); }
    __attribute__((noinline)) void store(global int *o) { *o = 1; }
    kernel void call(global int *o) { store(o); }"""
    for cell in build_source(source, targets=["gfx600", "gfx900", "gfx1030", "gfx1100", "gfx1200"]):
        assert list_findings(cell) == [("warning", "empty-kernel", 1), ("warning", "zero-length-array", 2)]


@pytest.mark.parametrize(("options", "severity"), [("-O3", "warning"), ("-O0", "error")])
def test_inline_without_body_is_one_finding_for_many_functions(options, severity):
    functions = "".join(
        f"INLINE uint add_{index}(uint x) {{ return x * x + {index}; }}\n" for index in range(40)
    )
    calls = "".join(f"o[0] = add_{index}(o[0]);" for index in range(40))
    [cell] = build_source(
        f"#define INLINE inline\n{functions}kernel void k(global uint *o) {{ {calls} }}", options=options
    )
    [finding] = cell.findings
    assert (finding.severity, finding.rule) == (severity, "inline-without-body")
    assert "39 more lines" in finding.message


@pytest.mark.parametrize("compiler", ["clang15", "clang19", "clang22"])
@pytest.mark.parametrize("command", [clforge.build, clforge.check])
def test_inline_without_body_locates_noinline_definition(request, compiler, command):
    write(
        "k.cl",
        "inline __attribute__((noinline)) int f(int x) { return x; }\nkernel void k(global int *o) { *o = f(*o); }",
    )
    toolchains = [request.getfixturevalue(compiler).path]
    [cell] = command("k.cl", targets=["gfx1030"], toolchains=toolchains).manifest.cells
    assert list_findings(cell) == [("error", "inline-without-body", 1)]


def test_out_of_bounds_is_one_finding_for_each_array_after_suppression():
    [cell] = build_source(
        """static uint sum(const uint *block) {
            uint total = block[2]; // clforge: ignore[out-of-bounds]
            total += block[3];
            return total + block[4];
        }
        kernel void k(global uint *o) { uint block[2] = {o[0], o[1]}; o[0] = sum(block) + 1; }"""
    )
    [finding] = (finding for finding in cell.findings if finding.rule == "out-of-bounds")
    assert (finding.line, finding.trace[-1].line) == (3, 4)
    assert finding.message.endswith("1 more line has the same cause.")


def test_compile_error_locates_overaligned_typedef():
    write("types.h", "\ntypedef uint aligned_word __attribute__((aligned(8)));")
    [cell] = build_source('#include "types.h"\nconstant aligned_word table[2] = {1, 2};')
    [finding] = cell.findings
    assert [(step.file, step.line) for step in finding.trace] == [("types.h", 2)]
    assert "aligned(8)" in finding.fix


def test_hip_is_analyzed_once_for_each_distinct_source(monkeypatch):
    requests = []

    def record_request(request, runner):
        requests.append(request)
        return analyze_source(request, runner)

    monkeypatch.setattr("clforge.engine.source_checks.analyze_source", record_request)
    write(
        "k.hip",
        "__global__ void k(int *o) {\nint a[2] = {};\n#ifdef __gfx1100__\na[2] = 1;\n#endif\n*o = a[1]; }",
    )
    cells = clforge.check("k.hip", targets=["gfx900", "gfx90a", "gfx1030", "gfx1100"]).manifest.cells
    assert [list_findings(cell) for cell in cells] == [[], [], [], [("error", "out-of-bounds", 4)]]
    assert len(requests) == 2
