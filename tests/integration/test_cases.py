"""Small faulty kernels and their correct look-alikes, through `check` and `build`."""

import shutil

import pytest

import clforge
from clforge.model.manifest import group_findings
from tests.building import write
from tests.support import CASES

EIGHT_TARGETS = ["gfx803", "gfx900", "gfx906", "gfx90a", "gfx1010", "gfx1030", "gfx1100", "gfx1200"]
BOTH_WAVES = ["gfx900", "gfx1030"]
CL2 = {"options": "-cl-std=CL2.0"}
FLAGS = {
    "c99_inline/a.cl": {"options": "-O0"},
    "c99_inline/ok.cl": {"options": "-O0"},
    "generic_as/a.cl": CL2,
    "generic_as/ok.cl": CL2,
    **{f"finite_math_nan_test/{name}.cl": {"options": "-cl-fast-relaxed-math"} for name in ("a", "ok")},
    "recursion/a.cl": {"targets": BOTH_WAVES},
    "target_specific/a.cl": {"targets": EIGHT_TARGETS},
    "target_specific/ok.cl": {"targets": EIGHT_TARGETS},
    **{f"wave_size/{name}.cl": {"targets": BOTH_WAVES} for name in ("a", "b", "ok")},
}
# The one finding: its severity, rule and line, a line of its trace, and phrases of its message or fix.
EXPECTED_FINDINGS = {
    "longlong/a.cl": ("error", "reserved-type", 2, 6, ["unsigned long long", "128 bits", "Use ulong"]),
    "longlong/b.cl": ("note", "reserved-type", 5, None, ["harmless"]),
    "scalar_for_array/a.cl": ("error", "scalar-for-array", 8, 6, ["seven is a scalar", "seven["]),
    "sizeof_loop/a.cl": ("error", "out-of-bounds", 5, 11, ["10 elements", "runs to 40", "Divide"]),
    "oob_inlined/a.cl": ("error", "out-of-bounds", 2, 9, ["index 16 of w", "16 elements"]),
    "generic_as/a.cl": ("error", "address-space", 7, 4, ["builds with -cl-std=CL1.2", "pointer"]),
    "generic_as/b.cl": ("error", "address-space", 5, 2, ["Add -cl-std=CL2.0", "pointer __global"]),
    "c99_inline/a.cl": ("error", "inline-without-body", 1, 6, ["scramble", "static inline"]),
    "undefined_symbol/a.cl": ("error", "undefined-symbol", 5, 2, ["finish has no definition", "missing?"]),
    "recursion/a.cl": ("error", "recursion", 2, 6, ["paths calls itself"]),
    "target_specific/a.cl": ("error", "target-feature", 4, None, ["__builtin_amdgcn_sdot4"]),
    "wave_size/a.cl": ("error", "wave-size", 8, 6, ["no barrier", "wave = 64"]),
    "wave_size/b.cl": ("warning", "wave-size", 4, None, ["64 bits", "32 lanes"]),
    "layout_32_64/a.cl": ("warning", "host-layout", 4, 8, ["job has 12 bytes", "24", "uint or ulong"]),
    "divergent_barrier/a.cl": ("warning", "divergent-barrier", 6, 4, ["line 4 never reach"]),
    "misaligned_access/a.cl": ("warning", "misaligned-access", 6, None, ["16 bytes", "samples", "vloadn"]),
    "select_unguarded_load/a.cl": ("warning", "out-of-bounds", 6, None, ["evaluates both operands"]),
    "barrier_fence_flags/a.cl": ("warning", "barrier-flags", 8, 9, ["omit CLK_LOCAL_MEM_FENCE"]),
    "uninitialized_private/a.cl": ("error", "uninitialized-read", 6, 6, ["tap before it is initialized"]),
    "strict_aliasing/a.cl": (
        "warning",
        "strict-aliasing",
        7,
        6,
        ["as short", "union", "-fno-strict-aliasing"],
    ),
    "finite_math_nan_test/a.cl": ("warning", "finite-math", 7, None, ["-cl-fast-relaxed-math", "NaN"]),
}
ONLY_ON = {
    "target_specific/a.cl": ["gfx803", "gfx900", "gfx1010", "gfx1100", "gfx1200"],
    "wave_size/a.cl": ["gfx1030"],
    "wave_size/b.cl": ["gfx1030"],
}
# These rules parse clang's messages. The variants test the other rules with each compiler.
DIAGNOSTIC_CASES = ("scalar_for_array/a.cl", "generic_as/a.cl", "generic_as/b.cl", "undefined_symbol/a.cl")
VALID_CASES = [
    *sorted(path.relative_to(CASES).as_posix() for path in CASES.glob("*/ok.cl")),
    *(f"{kind}/a.cl" for kind in ("printf_link", "driver_macros", "media_ops", "sampler", "workgroup_limit")),
    "sampler/b.cl",
]


@pytest.fixture
def run(clang19, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, case, toolchain=clang19, **flags):
        shutil.copy(CASES / case, "k.cl")
        flags = {"targets": ["gfx900"], "toolchains": [toolchain.path]} | FLAGS.get(case, {}) | flags
        return command("k.cl", **flags).manifest

    return run


def list_findings(manifest):
    return [
        (finding.severity, finding.rule, finding.line, [cell.target for cell in cells])
        for finding, cells in group_findings(manifest.cells)
    ]


def assert_expected_finding(manifest, case):
    severity, rule, line, trace_line, phrases = EXPECTED_FINDINGS[case]
    [(finding, cells)] = group_findings(manifest.cells)
    assert (finding.severity, finding.rule, finding.file, finding.line) == (severity, rule, "k.cl", line)
    assert trace_line is None or trace_line in [step.line for step in finding.trace]
    assert [phrase for phrase in phrases if phrase not in f"{finding.message} {finding.fix}"] == []
    assert "&" not in f"{finding.message} {finding.fix}"
    assert [cell.target for cell in cells] == ONLY_ON.get(case, [cell.target for cell in manifest.cells])
    assert [cell for cell in manifest.cells if cell.status != "ok"] == (cells if severity == "error" else [])


@pytest.mark.parametrize(
    ("compiler", "case"),
    [
        *(("clang22", case) for case in EXPECTED_FINDINGS),
        *(("clang15", case) for case in DIAGNOSTIC_CASES),
    ],
)
def test_check_reports_expected_finding(request, run, compiler, case):
    assert_expected_finding(run(clforge.check, case, request.getfixturevalue(compiler)), case)


def test_target_feature_lists_targets_with_clang_15(run, clang15):
    manifest = run(clforge.check, "target_specific/a.cl", clang15, targets=["gfx906", "gfx1010"])
    assert list_findings(manifest) == [("error", "target-feature", 4, ["gfx1010"])]


@pytest.mark.parametrize("case", EXPECTED_FINDINGS)
def test_build_reports_expected_finding_and_writes_no_invalid_binary(run, case):
    manifest = run(clforge.build, case)
    assert_expected_finding(manifest, case)
    assert all((cell.artifact is None) == (cell.status != "ok") for cell in manifest.cells)


@pytest.mark.parametrize("case", VALID_CASES)
def test_build_reports_nothing_for_valid_code(run, case):
    manifest = run(clforge.build, case)
    assert list_findings(manifest) == []
    assert all(cell.artifact and cell.kernels for cell in manifest.cells)


@pytest.mark.parametrize(
    ("case", "target", "runtime", "severity"),
    [
        ("legacy_inline_asm/a.cl", "gfx900", "amdgpu-pro", "error"),
        ("legacy_inline_asm/a.cl", "gfx900", None, "warning"),
        ("legacy_inline_asm/a.cl", "gfx900", "rocm", None),
        ("legacy_inline_asm/a.cl", "gfx1030", "windows", None),
        ("legacy_inline_asm/ok.cl", "gfx900", "amdgpu-pro", None),
        ("legacy_empty_initializer/a.cl", "Tahiti", "windows", "error"),
        ("legacy_empty_initializer/a.cl", "gfx900", "windows", None),
        ("legacy_empty_initializer/ok.cl", "Tahiti", "windows", None),
    ],
)
def test_legacy_syntax_applies_where_the_source_is_routed(run, case, target, runtime, severity):
    flags = {"targets": [target], "runtimes": [runtime] if runtime else None, "source_fallback": True}
    expected = [(severity, "legacy-syntax", 5 if "asm" in case else 4)] if severity else []
    assert [found[:3] for found in list_findings(run(clforge.check, case, **flags))] == expected


@pytest.mark.parametrize("compiler", ["clang15", "clang22"])
def test_legacy_syntax_finds_empty_initializer_with_other_compilers(request, run, compiler):
    flags = {"targets": ["Tahiti"], "runtimes": ["windows"], "source_fallback": True}
    manifest = run(clforge.check, "legacy_empty_initializer/a.cl", request.getfixturevalue(compiler), **flags)
    assert list_findings(manifest) == [("error", "legacy-syntax", 4, ["gfx600"])]


def test_inline_without_body_is_warning_when_optimized(run):
    manifest = run(clforge.build, "c99_inline/a.cl", options="-O3")
    assert list_findings(manifest) == [("warning", "inline-without-body", 1, ["gfx900"])]
    assert manifest.passed


def test_wave_size_accepts_wave64_build(run):
    assert list_findings(run(clforge.check, "wave_size/a.cl", wave=64)) == []


def test_printf_is_unsupported_with_clang_15(run, clang15):
    [cell] = run(clforge.build, "printf_link/a.cl", clang15).cells
    assert (cell.status, cell.artifact) == ("unsupported", None)
    assert "The source is valid" in cell.findings[0].message


@pytest.mark.parametrize("compiler", ["clang15", "clang19", "clang22"])
def test_lds_limit_locates_array(request, run, compiler):
    targets = ["gfx600", "gfx900", "gfx1010"]
    manifest = run(clforge.build, "lds/a.cl", request.getfixturevalue(compiler), targets=targets)
    assert list_findings(manifest) == [
        ("error", "lds-limit", 4, ["gfx600"]),
        ("warning", "lds-limit", 4, ["gfx900"]),
    ]
    assert "Windows" in manifest.cells[1].findings[0].message


def test_spills_locates_kernel_and_array(run):
    cells = run(clforge.build, "spills/a.cl", targets=["gfx900", "gfx90a", "gfx1030", "gfx1100"]).cells
    for cell in cells:
        [kernel] = cell.kernels
        found = [
            (finding.rule, finding.line, finding.kernel, finding.trace[0].line) for finding in cell.findings
        ]
        assert found == ([] if cell.target == "gfx90a" else [("spills", 3, "stir", 4)])
        assert all(f"{kernel.vgpr_spills} VGPRs" in finding.message for finding in cell.findings)
        assert cell.passed
        assert kernel.occupancy


def test_spills_ignores_unoptimized_code(run):
    assert list_findings(run(clforge.build, "spills/ok.cl", options="-O0")) == []


def test_stack_limit_locates_array(run):
    limits = {"gfx900": "131056", "gfx1030": "262112", "gfx1100": "262136"}
    *failed_cells, passing_cell = run(clforge.build, "stack_limit/a.cl", targets=[*limits, "gfx1200"]).cells
    for cell in failed_cells:
        [finding] = cell.findings
        assert (cell.status, finding.rule, finding.line) == ("failed", "stack-limit", 2)
        assert limits[cell.target] in finding.message
        assert "marks takes 300000 bytes" in finding.trace[0].message
    assert passing_cell.passed


def test_workgroup_limit_rejects_declared_size(run):
    write("launch.toml", "workgroup_sizes = { flip512 = 512 }")
    manifest = run(clforge.build, "workgroup_limit/a.cl", config="launch.toml")
    assert manifest.cells[0].kernels[0].max_workgroup_size == 256
    assert list_findings(manifest) == [("error", "workgroup-limit", 2, ["gfx900"])]
    assert "reqd_work_group_size" in manifest.cells[0].findings[0].fix


def test_build_fails_when_macro_removes_all_kernels(run):
    [cell] = run(clforge.build, "driver_macros/a.cl", options="-U__OPENCL_VERSION__").cells
    assert (cell.status, cell.artifact) == ("incomplete", None)
    assert "no-kernels" in [finding.rule for finding in cell.findings]
