"""`clforge test` on real binaries: values, comparison, the cache, recording and the verdict."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import clforge
from tests.building import write
from tests.support import CASES, ROOT
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")

SAXPY = """kernel void k(global float *y, global const float *x, float a) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}
"""
SAXPY_ARGS = 'args = { y = [1, 1, 1, 1], x = { count = 4, fill = "range" }, a = 2 }\n'
SAXPY_TEST = SAXPY_ARGS + "expected = { y = [1, 3, 5, 7] }\n"
WAVE_SIZE = "kernel void k(global int *out) { out[get_global_id(0)] = __builtin_amdgcn_wavefrontsize(); }\n"


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """One cache for the module, since most tests compile the same kernel."""
    monkeypatch.setenv("CLFORGE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "kernel-tests"))


def write_project(test, source=SAXPY, targets=("gfx900",), kernel="k", size="[4]", program=""):
    write("k.cl", source)
    head = f'targets = {json.dumps(targets)}\n[program.k]\nsources = ["k.cl"]\n{program}\n'
    write(
        "clforge.toml",
        f'{head}[[program.k.test]]\nname = "t"\nkernel = "{kernel}"\nglobal_size = {size}\n{test}',
    )


def get_statuses(run):
    return [result.status for result in run.results]


def get_package_errors():
    try:
        clforge.package("build/clforge", out="k.zip", allow_partial=True)
    except clforge.ReleaseRefused as refusal:
        assert not clforge.report("build/clforge", format="markdown").passed
        return " ".join(refusal.release.faults)
    assert clforge.report("build/clforge", format="markdown").passed
    return ""


def test_equal_code_runs_once_and_is_then_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("CLFORGE_CACHE_DIR", str(tmp_path / "cache"))
    write_project(SAXPY_TEST, targets=["gfx900", "gfx1030", "gfx1031"])
    run = clforge.test()
    assert (run.passed, [result.origin for result in run.results]) == (
        True,
        ["executed", "executed", "shared"],
    )
    write("k.cl", f"// a comment\n{SAXPY}")
    assert {result.origin for result in clforge.test().results} == {"cached"}
    write("k.cl", SAXPY.replace("+=", "-="))
    assert get_statuses(clforge.test(targets="gfx900")) == ["failed"]


def test_mismatch_names_the_first_elements_and_the_correct_targets():
    write_project(
        "args.out = { count = 4 }\nexpected.out = { count = 4, fill = 64 }", WAVE_SIZE, ["gfx900", "gfx1030"]
    )
    correct, wrong = clforge.test().results
    (finding,) = wrong.findings
    assert (correct.status, wrong.status, finding.rule) == ("passed", "failed", "result-mismatch")
    assert "4 of 4 elements: [0] is 32, not 64;" in finding.message
    assert finding.message.endswith("It is correct on gfx900.")


def test_targets_that_disagree_all_fail_and_nothing_is_recorded():
    write_project("args.out = { count = 4 }", WAVE_SIZE, ["gfx900", "gfx1030", "gfx1031"])
    run = clforge.test(save_expected=True)
    assert get_statuses(run) == ["failed"] * 3
    assert "'out' on gfx1030, gfx1031 differs from that on gfx900" in run.results[0].findings[0].message
    assert not Path("expected").exists()
    # Separate passes were never compared with each other, so they do not add up.
    assert clforge.test(only="*gfx900*").passed
    assert clforge.test(only="*gfx103*").passed
    assert "has not run on k-gfx900-64" in get_package_errors()


@pytest.mark.parametrize(
    ("last", "tolerance", "status"),
    [
        ("7.00001", "", "passed"),
        ("7.001", "", "failed"),
        ("7.001", "atol = 0.01", "passed"),
        ("nan", "", "failed"),
    ],
)
def test_tolerances(last, tolerance, status):
    write_project(f"{SAXPY_ARGS}expected = {{ y = [1, 3, 5, {last}] }}\n{tolerance}")
    assert get_statuses(clforge.test()) == [status]


@pytest.mark.parametrize(("offset", "atol", "status"), [(0, 0, "failed"), (2, 1, "passed"), (3, 1, "failed")])
def test_large_integers_are_compared_exactly(offset, atol, status):
    source = "kernel void k(global ulong *v) { v[0] += 1; }"
    write_project(f"args.v = [{2**62}]\nexpected.v = [{2**62 + offset}]\natol = {atol}", source, size="1")
    assert get_statuses(clforge.test()) == [status]


def test_every_kind_of_value_reaches_the_kernel():
    source = """typedef uint word; typedef struct { int a, b; } pair;
    kernel void k(global float3 *out, global const short *npy, constant word *raw, local int *scratch, int2 vector,
                  pair both, global int *null, read_only image2d_t image, sampler_t sampler) {
        scratch[0] = npy[1] + raw[1];
        out[0] += (float3)(scratch[0], vector.y + both.b + !null, read_imagef(image, sampler, (int2)(9, 0)).y);
    }"""
    np.save("shorts.npy", np.asfortranarray(np.array([[1, 2], [3, 4]], ">i2")))
    np.array([10, 20], np.uint32).tofile("words.bin")
    np.save("expected.npy", np.array([[23.0, 112.0, 6.0]]))
    write_project(
        """args = [[[1, 1, 1]], "shorts.npy", "words.bin", { count = 1 }, [5, 10], { values = [7, 100], type = "int" },
            { count = 0 }, { shape = [1, 2, 4], fill = "range" }, { addressing = "clamp_to_edge" }]
        expected.out = "expected.npy" """,
        source,
        size="1",
    )
    assert [(result.status, result.findings) for result in clforge.test().results] == [("passed", ())]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a = 2", 'a = { values = 2, type = "int" }', "args.a: type is 'int', and the parameter is float"),
        ("[1, 3, 5, 7]", '{ count = 4, type = "int" }', "expected.y: type is 'int', and the buffer holds"),
        ("a = 2", "alpha = 2", "args.alpha: the kernel has no such parameter"),
        (", a = 2", "", "args lacks a"),
        ("a = 2", "a = [1, 2]", "args.a: the value has 8 bytes, and the parameter 4"),
        ("a = 2", "a = 1e99", "args.a: a value is out of the range of float32"),
        ("y = [1, 1, 1, 1]", "y = 1", "args.y: a pointer takes a list"),
        ("y = [1, 1, 1, 1]", 'y = [1, "b"]', "args.y: 'b' is not a number"),
        ("y = [1, 1, 1, 1]", 'y = "absent.npy"', "absent.npy: No such file"),
        (
            "y = [1, 1, 1, 1]",
            'y = "doubles.npy"',
            "args.y: doubles.npy holds float64, and the parameter float32",
        ),
        ("y = [1, 1, 1, 1]", 'y = "odd.bin"', "args.y: odd.bin has 5 bytes"),
        ("y = [1, 1, 1, 1]", 'y = "values.csv"', "args.y: values.csv would be read as raw bytes"),
        ("count = 4", "cont = 4", "args.x.cont is not"),
        ("count = 4", f"count = {10**12}", "args.x: the buffers need more than max_memory"),
        ("[1, 3, 5, 7]", "[1, 3]", "expected.y: it has 2 elements, and the buffer 4"),
        ("y = [1, 3, 5, 7]", "a = 2", "expected.a: only a global buffer"),
        ("expected =", "local_size = [2048]\nexpected =", "local_size"),
        ("expected =", "matrix = { N = 1 }\nexpected =", "matrix: the program has no 'N'"),
    ],
)
def test_invalid_test_is_an_error_that_names_the_key(old, new, expected):
    np.save("doubles.npy", np.ones(4))
    write("odd.bin", b"12345")
    write("values.csv", "1,2,3,4\n")
    write_project(SAXPY_TEST.replace(old, new))
    with pytest.raises(clforge.UsageError, match=f"program.k.test 't': .*{re.escape(expected)}"):
        clforge.test()


def test_package_requires_current_passing_results():
    np.save("y.npy", np.array([1, 3, 5, 7], np.float32))
    write_project(f'{SAXPY_ARGS}expected.y = "y.npy"')
    clforge.build()
    assert "has not run" in get_package_errors()
    assert clforge.test().passed
    assert get_package_errors() == ""
    np.save("y.npy", np.zeros(4, np.float32))
    assert "is out of date" in get_package_errors()
    assert not clforge.test().passed
    assert "fails on k-gfx900-64" in get_package_errors()
    assert clforge.test(save_expected=True).passed
    assert (np.load("y.npy").tolist(), get_package_errors()) == ([1, 3, 5, 7], "")
    write("k.cl", SAXPY.replace("+=", "-="))
    clforge.build()
    assert "is out of date" in get_package_errors()


def test_package_rejects_results_of_failed_save_expected():
    np.save("y.npy", np.zeros(4, np.float32))
    write_project(f'{SAXPY_ARGS}expected.y = "y.npy"')
    assert not clforge.test(save_expected=True, targets=["gfx701", "gfx900"]).passed
    clforge.build()
    assert "is out of date on k-gfx900-64" in get_package_errors()


def test_package_rejects_stored_failure_without_config():
    write_project(SAXPY_TEST.replace("7]", "8]"))
    assert not clforge.test().passed
    Path("clforge.toml").unlink()
    with pytest.raises(clforge.ReleaseRefused) as refusal:
        clforge.package("build/clforge", out="k.zip", allow_missing_sources=True)
    assert refusal.value.release.faults == ("Test 't' of k fails on k-gfx900-64.",)


def test_results_of_removed_test_are_dropped():
    write_project(SAXPY_TEST)
    clforge.test()
    write("clforge.toml", Path("clforge.toml").read_text().replace('name = "t"', 'name = "renamed"'))
    clforge.test()
    stored = json.loads(Path("build/clforge/tests.json").read_text())
    assert [result["test"] for result in stored["results"]] == ["renamed"]


def test_package_requires_expected_values_for_separate_builds():
    write_project(SAXPY_ARGS, targets=["gfx900", "gfx1030"])
    assert clforge.test(targets="gfx900", out="a").passed
    assert clforge.test(targets="gfx1030", out="b").passed
    with pytest.raises(clforge.ReleaseRefused) as refusal:
        clforge.package("a", "b", out="k.zip")
    assert "separate builds were not compared" in refusal.value.release.faults[0]
    assert clforge.test(targets="gfx900", out="a", save_expected=True).passed
    assert clforge.test(targets="gfx1030", out="b").passed
    clforge.package("a", "b", out="k.zip")
    assert Path("k.zip").is_file()


def test_command_reports_failed_build_and_inapplicable_test():
    other_test = '[[program.k.test]]\nname = "u"\nkernel = "k"\nglobal_size = 4\ntargets = ["gfx1100"]\n'
    write_project(f'{SAXPY_TEST}{other_test}[program.untested]\nsources = ["untested.cl"]')
    write("untested.cl", "kernel void k() { undeclared; }")
    result = run_clforge("test")
    assert result.returncode == 1
    assert "The build failed on untested-gfx900-64" in result.stdout
    assert "'u': not run" in result.stderr


def test_recorded_outputs_are_expected_from_then_on():
    write_project(SAXPY_ARGS)
    assert clforge.test(save_expected=True).passed
    assert np.load("expected/k.t/y.npy").tolist() == [1, 3, 5, 7]
    write("k.cl", SAXPY.replace("+=", "-="))
    assert get_statuses(clforge.test()) == ["failed"]


def test_save_expected_never_overwrites_an_input():
    np.save("y.npy", np.ones(4, np.float32))
    write_project(SAXPY_ARGS.replace("[1, 1, 1, 1]", '"y.npy"') + 'expected.y = "y.npy"')
    with pytest.raises(clforge.UsageError, match="is also an input"):
        clforge.test(save_expected=True)
    assert np.load("y.npy").tolist() == [1, 1, 1, 1]


RACE_TEST = "args = [{ count = 1024 }, { count = 256 }, 4]"
SLOPES_TEST = "local_size = [8, 8]\nargs = [{ count = 256 }, { count = 256 }, 16]"


@pytest.mark.parametrize(
    ("case", "kernel", "size", "test", "rule", "lines"),
    [
        ("local_race", "sum_mirrored_tiles", "256", RACE_TEST, "data-race", {10, 12}),
        ("global_out_of_bounds", "compute_slopes", "[16, 16]", SLOPES_TEST, "out-of-bounds", {7}),
    ],
)
def test_reported_error_is_found_at_its_lines(case, kernel, size, test, rule, lines):
    write_project(test, (CASES / case / "a.cl").read_text(), ["gfx1030"], kernel, size)
    (result,) = clforge.test().results
    finding = result.findings[0]
    assert (result.status, finding.rule, finding.file) == ("failed", rule, "k.cl")
    assert {finding.line, *(step.line for step in finding.trace)} == lines
    write("k.cl", (CASES / case / "ok.cl").read_text())
    assert [(result.status, result.findings) for result in clforge.test().results] == [("passed", ())]


def test_endless_loop_and_old_gpu_are_no_pass():
    source = "kernel void k(volatile global int *flag) { while (!flag[0]); }"
    write_project("args.flag = [0]\nmax_steps = 1000", source, ["gfx701", "gfx900"], size="1")
    assert get_statuses(clforge.test()) == ["unsupported", "timeout"]
    assert re.search(
        "exceeds max_steps on k-gfx900-64.*cannot be emulated on k-gfx701-64", get_package_errors()
    )


def test_matrix_key_selects_cells():
    source = "kernel void k(global int *out) { out[0] = N; }"
    test = "args.out = [0]\nexpected.out = [2]\nmatrix = { N = 2 }"
    write_project(test, source, size="1", program="matrix = { N = [1, 2] }")
    assert [(result.cell, result.status) for result in clforge.test().results] == [
        ("k-N_2-gfx900-64", "passed")
    ]


def test_command_prints_findings_and_json():
    write_project(SAXPY_TEST.replace("7]", "8]"))
    result = run_clforge("test")
    assert result.returncode == 1
    assert "[3] is 7.0, not 8.0. [result-mismatch]" in result.stdout
    document = json.loads(run_clforge("test", "--json").stdout)
    jsonschema.validate(document, json.loads((ROOT / "clforge/schemas/tests.json").read_text()))
    assert [(item["test"], item["cell"], item["status"]) for item in document["results"]] == [
        ("t", "k-gfx900-64", "failed")
    ]
    assert "Did you mean 't'?" in run_clforge("test", "--test", "tt").stderr


def test_draft_of_init_runs_once_it_is_uncommented():
    write(
        "k.cl",
        """typedef uint word;
        __kernel void k(__global float4 *out, __global const word * restrict in, __local float *tile, unsigned int n,
                        float2 scale, __read_only image2d_t image, sampler_t sampler) {
            size_t i = get_global_id(0);
            tile[get_local_id(0)] = in[i] + n;
            out[i] = read_imagef(image, sampler, (int2)(i, 0)) * scale.y + tile[get_local_id(0)];
        }""",
    )
    config = clforge.init(targets=["gfx900"])
    head, _, draft = config.read_text().partition("# [[program")
    config.write_text(f"{head}[[program{draft.replace('\n# ', '\n')}")
    assert "# check the type: the source has word" in draft
    assert get_statuses(clforge.test()) == ["passed"]


def test_pytest_example_passes():
    shutil.copytree(ROOT / "examples/blur", "blur", ignore=shutil.ignore_patterns("build"))
    result = subprocess.run([sys.executable, "-m", "pytest", "-q", "blur"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout  # pytest exits with 5 if it finds no test
