"""Real hangs, memory blow-ups, crashes and errors of clang 19."""

import ctypes.util
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

import clforge
from clforge.diagnosis import baseline, reduction, settings, strategy
from clforge.diagnosis.experiments import ExperimentRunner
from tests import standins
from tests.support import CASES, ROOT, require
from tests.support import clforge as run_clforge

SCHEMA = json.loads((ROOT / "clforge/schemas/findings.json").read_text())
POSTOPT = "-Xclang -mlink-builtin-bitcode-postopt"
EIGHT = ["gfx803", "gfx900", "gfx906", "gfx90a", "gfx1010", "gfx1030", "gfx1100", "gfx1200"]
# gfx900 has no such instruction, and only code generation finds that out.
CANNOT_SELECT = """int dot4(int, int, int, bool) __asm("llvm.amdgcn.sdot4");
static int harmless(int x) { return x * 3; }
static int inner(int x) { return dot4(x, x, x, false); }
static int outer(int x) { return harmless(x) + inner(x); }
kernel void first(global int *io) { io[0] = harmless(io[1]); }
kernel void second(global int *io) { io[0] = outer(io[1]); }
kernel void third(global int *io) { io[0] = 3; }
"""


@pytest.fixture
def diagnose(clang19, tmp_path, monkeypatch):
    """The budget never runs out, so that no result depends on wall time."""
    monkeypatch.setattr(ExperimentRunner, "remaining", property(lambda self: self.budget))
    monkeypatch.chdir(tmp_path)

    def diagnose(source, **flags):
        if source.endswith(".cl"):
            shutil.copy(CASES / source, "k.cl")
        else:
            Path("k.cl").write_text(source)
        return clforge.diagnose(
            "k.cl", **{"targets": ["gfx900"], "toolchains": [clang19.path], "budget": 100} | flags
        )

    return diagnose


@pytest.fixture
def source_only(monkeypatch):
    """Each experiment on a hang costs its whole time limit, so only one test runs them all."""
    monkeypatch.setattr(settings, "list_setting_changes", lambda experimenter: [])
    monkeypatch.setattr(settings, "list_target_changes", lambda experimenter: [])
    monkeypatch.setattr(strategy, "bisect_passes", lambda experimenter, traced: None)


@pytest.fixture
def few_settings(monkeypatch):
    """Leaves out the other compilers and targets, which one test of each covers."""
    monkeypatch.setattr(settings, "_has_clang_options", lambda cell: False)
    monkeypatch.setattr(settings, "list_target_changes", lambda experimenter: [])


def get_statuses(case):
    return {row.change: row.status for row in case.experiments}


def get_errors(result):
    return [(entry.rule, entry.line) for entry in result.findings if entry.severity == "error"]


def get_notes(result):
    return " ".join(entry.message for entry in result.findings if entry.severity == "note")


def test_a_hang_is_traced_to_its_pragmas_and_its_pass(diagnose, few_settings):
    result = diagnose("slow_compile/a.cl", timeout=6, targets=["gfx900", "gfx1030", "gfx1200"])
    (case,), main = result.cases, result.findings[0]
    assert (case.status, get_errors(result), main.kernel) == ("timeout", [("slow-compile", 5)], "recode")
    assert [step.line for step in main.trace] == [5, 7, 10]
    assert "200 x 6 x 12" in main.message
    assert main.fix.startswith("Remove the unroll pragmas at k.cl:5, 7, 10.")
    assert (
        get_statuses(case)["-O0"] == get_statuses(case)["remove the unroll pragmas at k.cl:5, 7, 10"] == "ok"
    )
    assert get_statuses(case)["-O1"] == get_statuses(case)["-fno-unroll-loops"] == "timeout"
    assert "The pass that triggers it is Loop" in get_notes(result)
    assert [path.name for path in Path().iterdir()] == ["k.cl"]
    assert Path("k.cl").read_bytes() == (CASES / "slow_compile/a.cl").read_bytes()


def test_running_out_of_memory_is_no_crash(diagnose, source_only):
    result = diagnose("memory_blowup/a.cl", max_memory="250M")
    (case,), main = result.cases, result.findings[0]
    assert (case.status, get_errors(result)) == ("out-of-memory", [("compiler-memory", 4)])
    assert f"peak was {case.peak_bytes >> 20} MiB" in main.message
    assert "4096 x 1024" in main.message
    assert [step.line for step in main.trace] == [4, 6]
    assert get_statuses(case)["-O0"] == "ok"


def test_a_slow_build_is_no_failure_and_shows_where_the_time_goes(diagnose, source_only):
    result = diagnose("slow_compile/b.cl", slow=1, budget=200)
    (case,), main, tree = result.cases, result.findings[0], result.findings[-1]
    assert result.passed
    assert not get_errors(result)
    assert f"took {case.seconds:.1f} s" in main.message
    assert (main.line, main.fix.partition(". ")[0]) == (11, "Add __attribute__((noinline)) at k.cl:11")
    assert (tree.line, [step.line for step in tree.trace]) == (14, [18, 14, 13, 12])
    front, _, back = case.profile.stages
    assert back.peak_bytes > front.peak_bytes
    assert case.profile.functions[0].name == "m256"
    assert "InstCombinePass" in [entry.name for entry in case.profile.passes]


def test_a_long_loop_that_is_not_unrolled_is_not_flagged(diagnose):
    result = diagnose("slow_compile/ok.cl", slow=30)
    assert (result.findings, list(result.built)) == ((), ["k-gfx900-64"])


def test_one_nest_among_many_is_found_through_macros_and_headers(diagnose, source_only):
    """The header is as a Windows editor saves it, and -O0 would trip over its plain `inline`."""
    Path("my ядро").mkdir()
    Path("my ядро/h.h").write_bytes(
        b'\xef\xbb\xbf// gr\xfc\xdfe\r\n#define UNROLL _Pragma("unroll ROUNDS")\r\n'
        b"inline uint stir(uint s) {\r\n  UNROLL for (uint i = 0; i < ROUNDS; i++)\r\n"
        b"    __attribute__((opencl_unroll_hint(1024))) for (uint j = 0; j < 1024; j++)\r\n"
        b"      s = (s << 7) + (s >> 3) * (i + j);\r\n  return s;\r\n}\r\n"
    )
    small_loop = "#pragma unroll\nfor (int i = 0; i < 4; i++) io[i] += i;\n"
    source = f'#include "h.h"\nkernel void k(global uint *io) {{\n{small_loop * 3}io[9] = stir(io[8]); }}\n'
    result = diagnose(source, include=["my ядро"], defines={"ROUNDS": 4096}, max_memory="250M")
    main = result.findings[0]
    assert [(step.file, step.line) for step in main.trace] == [("my ядро/h.h", 4), ("my ядро/h.h", 5)]
    assert get_errors(result) == [("compiler-memory", 4)]
    assert get_statuses(result.cases[0])["-O0 -fgnu89-inline"] == "ok"


def test_forced_inlining_is_found(diagnose, source_only):
    forced = "static __attribute__((always_inline)) uint"
    calls = [f"{forced} f{n}(uint x) {{ return {f'f{n - 1}(' * 40}x{')' * 40}; }}\n" for n in (1, 2, 3)]
    leaf = f"{forced} f0(uint x) {{ {'x = x * x + 1;' * 20} return x; }}\n"
    kernel = "kernel void k(global uint *io) { io[0] = f3(io[1]); }\n"
    result = diagnose("".join([leaf, *calls, kernel]), options="-O0", max_memory="250M")
    assert result.findings[0].fix.startswith("Remove always_inline at k.cl:")
    assert "is forced inline" in result.findings[0].message


def test_a_real_crash_is_traced_to_its_option_and_pass(clang19, clang22):
    arguments = ("sampler/a.cl", "-t", "gfx900", "--toolchain", clang19.path, "--options", POSTOPT, "--json")
    result = run_clforge("diagnose", *arguments, cwd=CASES)
    document = json.loads(result.stdout)
    jsonschema.validate(document, SCHEMA)
    main, ended, trigger, workarounds = document["findings"]
    assert (result.returncode, main["rule"], main["line"], main["kernel"]) == (1, "compiler-crash", 3, "copy")
    assert main["fix"].startswith(f"Build without {POSTOPT}.")
    assert "Function register usage analysis" in ended["message"]
    assert "on __ockl_image_sample_2D" in trigger["message"]
    assert f"--toolchain {clang22.name}" in workarounds["message"]
    assert "-cl-std" not in workarounds["message"]


def test_a_crash_is_traced_to_one_helper_and_reduced(diagnose, source_only, monkeypatch):
    """With one pass, C-Vise ends by itself, however busy the machine is."""
    require(shutil.which("cvise"), "cvise")
    passes = Path("passes.json").absolute()
    passes.write_text('{"first": [{"pass": "lines", "arg": "0"}], "main": [], "last": []}')
    monkeypatch.setattr(
        reduction, "_REDUCER_OPTIONS", (*reduction._REDUCER_OPTIONS, "--pass-group-file", passes)
    )
    earlier = Path("build/clforge/diagnose/k-gfx900-64")
    earlier.mkdir(parents=True)
    result = diagnose(CANNOT_SELECT, reduce=True, budget=300)
    main, directory = result.findings[0], Path(result.cases[0].bug_report)
    assert (main.line, main.kernel) == (3, "second")
    assert "body of inner" in main.message
    assert directory == earlier.absolute().with_name("k-gfx900-64-2")
    assert Path("k.cl").read_text() == CANNOT_SELECT
    reduced = (directory / "kernel.cl").read_text()
    assert "sdot4" in reduced
    assert "third" not in reduced  # diagnose leaves its prototype, so the reducer took it out
    assert result.findings[-1].message.endswith("still fails the same way.")
    assert "clang version 19" in (directory / "versions.txt").read_text()
    assert "Cannot select" in (directory / "log.txt").read_text()
    command = shlex.split((directory / "command.txt").read_text())
    assert "Cannot select" in subprocess.run(command, cwd=directory, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("case", "options", "line", "other"),
    [("generic_as/a.cl", "-cl-std=CL2.0", 7, "-cl-std=CL1.2"), ("generic_as/b.cl", "", 5, "-cl-std=CL2.0")],
)
def test_the_other_language_version_is_tried(diagnose, few_settings, case, options, line, other):
    result = diagnose(case, options=options)
    assert get_errors(result) == [("address-space", line)]
    assert get_notes(result).startswith(f"It builds with {other}")
    assert get_statuses(result.cases[0])["-O0"] == "failed"


def test_a_plain_inline_is_one_error_at_every_level(diagnose, few_settings):
    result = diagnose("c99_inline/a.cl", options="-O0")
    assert get_errors(result) == [("inline-without-body", 1)]
    assert {finding.rule for finding in result.findings} == {"inline-without-body"}
    assert get_statuses(result.cases[0])["-O3"] == "ok"


def test_a_missing_feature_is_one_error_that_lists_both_kinds_of_target(diagnose, source_only):
    result = diagnose("target_specific/a.cl", targets=EIGHT)
    assert get_errors(result) == [("target-feature", 4)]
    listing = "fails on gfx803, gfx900, gfx1010, gfx1100, gfx1200, and builds on gfx906, gfx90a, gfx1030."
    assert result.findings[0].message.endswith(listing)


def test_other_targets_are_tried_when_all_requested_targets_fail(diagnose):
    source = "#ifdef __GFX9__\n#error no\n#endif\nkernel void k(global int *io) { io[0] = 1; }\n"
    assert diagnose(source).findings[0].message.endswith("fails on gfx900, and builds on gfx1030, gfx1200.")


def test_a_change_that_leaves_the_failing_kernel_out_is_no_workaround(diagnose, few_settings):
    source = "kernel void k(global int *io) { io[0] = 1; }\n"
    source += "#if __OPENCL_C_VERSION__ >= 200\nkernel void modern(global int *io) { io[0] = x; }\n#endif\n"
    result = diagnose(source, options="-cl-std=CL2.0 -Ofast")
    assert (get_statuses(result.cases[0])["-cl-std=CL1.2"], get_notes(result)) == ("incomplete", "")


def test_a_crash_before_any_pass_is_one_error_that_names_the_stage(diagnose, source_only):
    result = diagnose("#pragma clang __debug crash\n", options="-O0")
    assert get_errors(result) == [("compiler-crash", None)]
    assert "in the preprocessor" in get_notes(result)


def test_macros_that_multiply_are_named_as_the_cause(diagnose, source_only):
    macros = "".join(f"#define M{n + 1} F({f'M{n} ' * 10})\n" for n in range(9))
    result = diagnose(f"#define F(x) x\n{macros}M9\n", options="-O0", max_memory="200M")
    assert get_errors(result) == [("compiler-memory", None)]
    assert "Preprocessing alone" in get_notes(result)


def test_a_linkers_error_is_blamed_on_no_pass(diagnose, source_only):
    result = diagnose("sampler/a.cl", options="-Wl,--nope")
    assert (get_errors(result), get_notes(result)) == ([("compile-error", None)], "")


def test_no_workaround_is_offered_for_an_error_that_a_compile_would_hide(diagnose):
    result = diagnose("sizeof_loop/a.cl")
    assert (get_errors(result), result.cases[0].experiments) == ([("out-of-bounds", 5)], ())


def test_a_spent_budget_is_reported(diagnose, monkeypatch):
    monkeypatch.setattr(ExperimentRunner, "remaining", 0)
    result = diagnose(CANNOT_SELECT)
    (case,) = result.cases
    assert (get_errors(result), case.complete, case.experiments) == ([("compiler-crash", None)], False, ())


def test_a_limit_failure_of_the_last_build_is_reused_until_the_source_changes(diagnose, clang19, monkeypatch):
    class Listener(clforge.Progress):
        def notify(self, message):
            messages.append(message)

    messages = []
    monkeypatch.setattr(baseline, "_MIN_REUSED_SECONDS", 0)
    monkeypatch.setattr(ExperimentRunner, "remaining", 0)
    shutil.copy(CASES / "memory_blowup/a.cl", "k.cl")
    clforge.build("k.cl", targets=["gfx900"], toolchains=[clang19.path], max_memory="200M")
    assert not diagnose("memory_blowup/a.cl", max_memory="200M", progress=Listener()).passed
    assert "in the last build" in "".join(messages)
    assert diagnose("slow_compile/ok.cl", max_memory="200M", slow=30).passed


def test_a_driver_crash_is_compared_with_clang(diagnose, clang19, tmp_path):
    require(ctypes.util.find_library("OpenCL"), "ocl-icd-opencl-dev")
    driver = standins.driver(tmp_path / "driver", clang19, failure_modes={"gfx900": "crash"})
    result = diagnose("slow_compile/ok.cl", backends=["driver"], toolchains=[driver.directory])
    assert get_statuses(result.cases[0])["-cl-opt-disable"] == "crashed"
    assert result.findings[0].fix.startswith("Build with --backend clang --toolchain")


def test_the_terminal_shows_experiments_and_check_follows_the_same_schema(clang19):
    arguments = ("generic_as/b.cl", "-t", "gfx900", "--toolchain", clang19.path)
    result = run_clforge("diagnose", *arguments, cwd=CASES)
    assert result.returncode == 1
    assert ["-cl-std=CL2.0", "builds"] in [line.split()[:2] for line in result.stdout.splitlines()]
    assert "generic_as/b.cl:5: error: " in result.stdout
    jsonschema.validate(json.loads(run_clforge("check", *arguments, "--json", cwd=CASES).stdout), SCHEMA)


def test_bad_requests_are_refused_before_any_compile(diagnose, monkeypatch):
    for budget in (0.5, float("nan"), float("inf")):
        with pytest.raises(clforge.UsageError, match="--budget"):
            diagnose("slow_compile/a.cl", budget=budget)
    require(shutil.which("cvise"), "cvise")
    monkeypatch.setattr(reduction, "gettempdir", lambda: "/my tmp")
    with pytest.raises(clforge.MachineError, match="Set TMPDIR"):
        diagnose("slow_compile/a.cl", reduce=True)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(clforge.MachineError, match="needs C-Vise"):
        diagnose("slow_compile/a.cl", reduce=True)
