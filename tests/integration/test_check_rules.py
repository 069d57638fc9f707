"""Variants of each source rule. A line that must be flagged ends in `// severity rule`; no other may be."""

import re

import msgspec
import pytest

import clforge
from clforge.checks.analysis import analyze_source
from clforge.checks.ir.interpreter import trace_module
from clforge.checks.request import CheckRequest
from clforge.checks.results import Analysis
from clforge.model.cell import Recipe
from clforge.process import Limits, Runner
from tests.support import ROOT

VARIANTS = sorted((ROOT / "tests" / "cases" / "variants").glob("*.cl"))


def analyze_file(toolchain, path, *options, runner=None, **settings):
    flags = "-x cl -target amdgcn-amd-amdhsa -mcpu=gfx900 -nogpulib -O3 -cl-std=CL1.2 -mcode-object-version=4"
    command = (toolchain.path, *flags.split(), *options, path.name)
    request = CheckRequest(
        command,
        path.parent,
        Recipe((path.name,), options=options),
        device_libraries=toolchain.details["device_libs"],
        **settings,
    )
    return analyze_source(request, runner or Runner())


def read_options(path):
    return "".join(re.findall(r"\A// Options: (.*)", path.read_text()))


def list_findings(analysis):
    return sorted((item.finding.line, item.finding.severity, item.finding.rule) for item in analysis.findings)


def list_markers(path, wave=None):
    lines = enumerate(path.read_text().splitlines(), 1)
    markers = (
        (number, re.search(rf"// (error|warning|note) ([\w-]+)(?: {wave})?$", line)) for number, line in lines
    )
    return [(number, *marker.groups()) for number, marker in markers if marker]


@pytest.mark.parametrize(
    ("compiler", "options", "path"),
    [
        *(("clang19", ("-w", "-Werror", "-g0"), path) for path in VARIANTS),
        *(("clang15", (), path) for path in VARIANTS),
        *(("clang22", ("-cl-std=CL2.0",), path) for path in VARIANTS),
    ],
    ids=lambda value: getattr(value, "stem", None),
)
def test_analyze_source_reports_exactly_the_marked_lines(request, compiler, options, path):
    options += tuple(read_options(path).split())
    toolchain = request.getfixturevalue(compiler)
    analysis = analyze_file(
        toolchain, path, *options, run_slow_rules=True, has_32_bit_host=path.stem in ("widths", "layouts")
    )
    assert analysis.complete
    assert analysis.kernels
    assert list_findings(analysis) == list_markers(path)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(analysis), type=Analysis) == analysis


def test_check_reports_exactly_the_marked_hip_lines(clang19, tmp_path, monkeypatch):
    path = VARIANTS[0].with_name("kernels.hip")
    monkeypatch.chdir(path.parent)
    for cell in clforge.check(path.name, targets=["gfx900", "gfx1030"]).manifest.cells:
        found = sorted((finding.line, finding.severity, finding.rule) for finding in cell.findings)
        assert found == list_markers(path, 64 if cell.target == "gfx900" else 32)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("aliasing.cl", "-fno-strict-aliasing"),
        ("aliasing.cl", "-O0"),
        ("finite.cl", "-cl-unsafe-math-optimizations"),
    ],
)
def test_analyze_source_reports_nothing_with_a_safe_option(clang19, name, option):
    assert (
        list_findings(analyze_file(clang19, VARIANTS[0].with_name(name), option, run_slow_rules=True)) == []
    )


def test_interpreter_limits_steps_and_still_finds_last_iteration(clang19, tmp_path, monkeypatch):
    monkeypatch.setattr("clforge.checks.ir.interpreter._MAX_FUNCTION_STEPS", 100)
    loops = "for (int i = 0; i < 900; i++) a[i] = 0;" * 20
    (tmp_path / "k.cl").write_text(
        f"kernel void k() {{ int a[900]; {loops}\nfor (int i = 0; i <= 900; i++) a[i] = 1; }}"
    )
    traces = []
    monkeypatch.setattr(
        "clforge.checks.context.trace_module", lambda module: traces.append(trace_module(module)) or traces[0]
    )
    assert list_findings(analyze_file(clang19, tmp_path / "k.cl", run_slow_rules=True)) == [
        (2, "error", "out-of-bounds")
    ]
    assert len(traces[0].accesses) < 100


def test_out_of_bounds_accepts_inline_assembly(clang19, tmp_path):
    (tmp_path / "k.cl").write_text(
        'kernel void k(global int *o) { int a[2]; __asm("" : "=v"(a[1]) : "v"(o[0])); a[2] = a[1]; }'
    )
    assert list_findings(analyze_file(clang19, tmp_path / "k.cl", run_slow_rules=True)) == [
        (1, "error", "out-of-bounds")
    ]


class CountingRunner(Runner):
    run_count = 0

    def run(self, *arguments, **options):
        self.run_count += 1
        return super().run(*arguments, **options)


@pytest.mark.parametrize("text", [(VARIANTS[0].parent / "barriers.cl").read_text(), "kernel void k( {"])
def test_analyze_source_runs_clang_once(clang19, tmp_path, text):
    (tmp_path / "k.cl").write_text(text)
    runner = CountingRunner()
    analyze_file(clang19, tmp_path / "k.cl", runner=runner)
    assert runner.run_count == 1
    assert [path.name for path in tmp_path.iterdir()] == ["k.cl"]


def test_analyze_source_reports_clang_timeout(clang19, tmp_path):
    doublings = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40))
    (tmp_path / "k.cl").write_text(f"#define M0\n{doublings}M40\n")
    analysis = analyze_file(clang19, tmp_path / "k.cl", runner=Runner(Limits(seconds=0.3)))
    assert not analysis.complete
    [result] = analysis.findings
    assert result.finding.rule == "check-incomplete"
    assert "timeout (0.3 s)" in result.finding.message


def test_out_of_bounds_handles_call_chains_past_the_recursion_limit(clang19, tmp_path):
    chain = "".join(f"static int f{n + 1}(int *p) {{ return f{n}(p) + 1; }}\n" for n in range(1500))
    kernel = "kernel void k(global int *o) { int a[2] = {0}; o[0] = f1500(a); }"
    (tmp_path / "k.cl").write_text(
        f"static int f0(int *p) {{ int b[2]; b[2] = 1; return *p; }}\n{chain}{kernel}"
    )
    assert list_findings(analyze_file(clang19, tmp_path / "k.cl", run_slow_rules=True)) == [
        (1, "error", "out-of-bounds")
    ]


def test_legacy_macro_reports_target_macros_only_with_source_fallback(clang19, tmp_path):
    tests = "#ifdef __gfx900__\n#endif\n#if defined(__gfx1030__)\n#endif\n#if __AMDGCN__\n#endif\n"
    path = tmp_path / "k.cl"
    path.write_text(tests + "kernel void k(global float *o) { o[0] = fma(o[0], o[1], o[2]); }")
    assert list_findings(analyze_file(clang19, path)) == []
    noted = list_findings(analyze_file(clang19, path, "-include", "opencl-c.h", source_fallback=True))
    assert noted == [(1, "note", "legacy-macro"), (3, "note", "legacy-macro")]


def test_generate_macro_header_preserves_definitions(clang19, tmp_path):
    path = tmp_path / "k.cl"
    path.write_text("#if __gfx900__ && __Fiji__ && !defined(__Tahiti__)\nkernel void k() {}\n#endif\n")
    analysis = analyze_file(clang19, path, "-D__Fiji__=1", source_fallback=True)
    assert analysis.kernels == ("k",)
    assert not any("__Fiji__" in item.finding.message for item in analysis.findings)


def test_host_layout_uses_type_names_without_32_bit_compile(clang19, tmp_path):
    path = tmp_path / "k.cl"
    path.write_text(
        "struct s { size_t n; };\nkernel void k(global struct s *o) { __builtin_amdgcn_s_sleep(1); }"
    )
    assert list_findings(analyze_file(clang19, path, has_32_bit_host=True)) == [(1, "warning", "host-layout")]


def test_scalar_for_array_explains_overload_error(clang19, tmp_path):
    path = tmp_path / "k.cl"
    path.write_text("kernel void k(global float2 *o) {\nfloat pair = {1, 2};\no[0] = vload2(0, pair);\n}")
    assert list_findings(analyze_file(clang19, path)) == [(3, "error", "scalar-for-array")]
