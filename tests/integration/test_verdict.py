"""`build`, `report`, `package` and `inspect` accept the same paths and state the same verdict."""

import random
import shutil
from pathlib import Path

import pytest

import clforge
from tests import support
from tests.building import write
from tests.release_support import ADD, read_index, unpack_archive

PROGRAMS = '[program.a]\nsources = ["k.cl"]\n[program.b]\nsources = ["k.cl"]\n'
TEXT_FORMATS = ("markdown", "csv", "junit", "sarif", "github")


@pytest.fixture(autouse=True)
def project(workspace):
    write("k.cl", ADD)


def is_packaged(builds):
    try:
        return bool(clforge.package(builds, out="r.zip").archive)
    except clforge.ReleaseRefused:
        return False


def configure(targets='"gfx1100"', tables=""):
    write("clforge.toml", f"targets = [{targets}]\n{tables}")


def build_then_edit_source():
    clforge.build(out="out/1")
    write("k.cl", f"{ADD}// edited\n")


def build_variants_with_fallback_then_delete_source():
    configure(tables='source_fallback = true\n[program.k]\nsources = ["k.cl"]\nmatrix = { N = [1, 2] }')
    clforge.build(out="out/1")
    Path("k.cl").unlink()


def build_then_add_target():
    clforge.build(out="out/1")
    configure('"gfx1100", "gfx900"')


def build_both_widths():
    clforge.build(out="out/1", targets=["gfx803", "gfx1100"], bits=[32, 64])


def build_without_package_runtime():
    configure('"gfx803"', '[package]\nruntimes = ["rocm", "windows"]')
    clforge.build(out="out/1")


def build_without_one_program():
    configure('"gfx1100", "gfx900"', PROGRAMS)
    clforge.build(out="out/1", only=["a-*", "b-gfx900-*"])


def build_with_different_defines():
    clforge.build(out="out/1", defines={"X": 1})
    clforge.build(out="out/2", defines={"X": 2}, targets="gfx900")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (build_then_edit_source, "k.cl has changed"),
        (build_variants_with_fallback_then_delete_source, "k.cl is gone"),
        (build_then_add_target, "clforge.toml has changed"),
        (build_both_widths, "Nothing covers k on gfx803, windows, 32-bit"),
        (build_without_package_runtime, "on gfx803, windows, 64-bit"),
        (build_without_one_program, "Nothing covers b on gfx1100"),
        (build_with_different_defines, "disagree on the defines X"),
    ],
)
def test_report_fails_what_package_refuses(build, expected):
    configure()
    build()
    with pytest.raises(clforge.ReleaseRefused, match=expected) as refusal:
        clforge.package("out", out="r.zip")
    report = clforge.report("out", format="markdown")
    assert not report.passed
    assert report.text.startswith(f"## {refusal.value.release.verdict}\n")
    assert refusal.value.release.verdict.startswith("Not ready to ship")


def test_report_exit_code_equals_package_for_random_builds():
    generator, results = random.Random(13), []
    for _ in range(20):
        shutil.rmtree("out", ignore_errors=True)
        write("k.cl", f"#if defined FAIL && defined __gfx900__\n#error\n#endif\n{ADD}")
        setting = generator.choice(
            ["", "", "", 'runtimes = ["windows"]', 'targets = ["gfx1100"]', 'name = "1"']
        )
        configure('"gfx900", "gfx1100"', f"{PROGRAMS}[package]\n{setting}")
        flags = {
            "bits": generator.choice([64, 64, 64, [32, 64]]),
            "runtimes": generator.choice([None, None, "rocm", "windows"]),
            "source_fallback": generator.random() < 0.2,
            "only": generator.choice([None] * 6 + [["a-*", "b-gfx900-*"]]),
        }
        shard_count = generator.choice([1, 2])
        for index in range(1, shard_count + 1):
            defines = generator.choice([{}] * 10 + [{"FAIL": 1}, {"X": index}])
            clforge.build(out=f"out/{index}", shard=(index, shard_count), defines=defines, **flags)
        match generator.randrange(12):
            case 0:
                write("k.cl", ADD)
            case 1:
                shutil.rmtree("out/2", ignore_errors=True)
            case 2:
                min(Path("out").glob("*/*.hsaco")).write_bytes(b"damaged")
        try:
            expected = is_packaged("out")
        except clforge.UsageError:
            expected = False
        assert clforge.report("out", format=generator.choice(TEXT_FORMATS)).passed == expected, (
            setting,
            flags,
        )
        results.append(expected)
    assert 3 < sum(results) < 17


def test_every_command_and_format_states_the_scope():
    scope = "for gfx900 on ROCm (not covered: gfx900 on Windows, AMDGPU-PRO)"
    assert f"Build passed {scope}" in support.clforge("build", "k.cl", "-t", "gfx900", "-o", "out").stdout
    assert f"Build passed {scope}" in Path("out/report.html").read_text()
    assert f"Ready to ship {scope}" in support.clforge("package", "out", "-o", "r.zip").stdout
    for format in (*TEXT_FORMATS, "html"):
        assert f"Ready to ship {scope}" in clforge.report("out", format=format, source_lines=False).text
    assert support.clforge("report", "out", "-f", "csv", "--exit-code").returncode == 0


def test_verdict_names_the_programs_that_a_partial_build_lacks():
    configure(tables=PROGRAMS)
    assert "not built" not in clforge.package(clforge.build(), out="r.zip").verdict
    write("k.cl", f"{ADD}// edited\n")
    build = clforge.build(programs="a")  # removes the stale cell of b
    assert clforge.package(build, out="r.zip").verdict.endswith("(programs not built: b)")
    assert "(programs not built: b)" in clforge.report(build, format="markdown").text


@pytest.mark.parametrize("runtimes", [None, "rocm"])
def test_range_with_a_gpu_that_loads_no_code_object_can_be_packaged(runtimes):
    build = clforge.build("k.cl", targets="gfx908..gfx909", runtimes=runtimes)
    assert [cell.target for cell in build.manifest.cells] == ["gfx908"]
    assert not list(build.folder.glob("*gfx909*"))
    assert is_packaged(build)
    assert clforge.package(build, out="r.zip", targets="gfx908..gfx909").archive
    with pytest.raises(clforge.ReleaseRefused, match="gfx909"):
        clforge.package(build, out="r.zip", targets="gfx909")


def test_build_prints_one_verdict_when_the_package_table_requires_more():
    configure(tables='[package]\ntargets = ["gfx900"]')
    output = support.clforge("build").stdout
    assert "Not ready to ship (not covered: gfx900" in output
    assert "passed" not in output.lower()


def test_inspect_fails_a_build_whose_only_binary_is_withheld():
    configure(tables="max_vgprs = 1")
    assert [(file.format, file.passed) for file in clforge.inspect(clforge.build())] == [("manifest", False)]


def test_build_of_selected_cells_fails_on_an_uncovered_runtime():
    assert not clforge.build("k.cl", targets="gfx900", runtimes="windows", only="k-*").manifest.passed


def test_commands_accept_the_same_paths():
    builds = [
        clforge.build("k.cl", targets=["gfx900", "gfx1100"], shard=(n, 2), out=f"shards/{n}") for n in (1, 2)
    ]
    for paths in ("shards", ["shards/1", Path("shards/2/manifest.json")], builds):
        assert clforge.report(paths, format="csv").passed
        assert is_packaged(paths)
        assert [file.passed for file in clforge.inspect(paths)] == [True, True]


def test_api_accepts_one_value_or_none_for_a_list():
    clforge.build("k.cl", targets="gfx900", out="out")
    assert clforge.package("out", out="r.zip", targets="gfx900", runtimes=None).archive
    for inspect, path in ((clforge.inspect, "out"), (clforge.inspect_release, "r.zip")):
        assert all(file.passed for file in inspect(path, kernels="add", runtimes="rocm"))
        assert not all(file.passed for file in inspect(path, kernels=None, runtimes="windows"))


def test_inspect_uses_the_target_files_of_the_config():
    write("targets.toml", '[gfx900]\nlike = "gfx900"\nmach = 0x2c\nproducts = ["Custom 9000"]\n')
    configure('"Custom 9000"', 'target_files = ["targets.toml"]')
    assert all(file.passed for file in clforge.inspect(clforge.build(), target="Custom 9000"))


def test_source_fallback_gets_a_wrapped_define():
    write("k.cl", f"#ifdef FAST\n{ADD}#endif\n")
    build = clforge.build("k.cl", targets="gfx900", options="-Wf,-DFAST", source_fallback=True)
    clforge.package(build, out="r.zip")
    source = read_index(unpack_archive(Path("r.zip")))["programs"]["k"]["candidates"][-1]
    assert (source["kind"], source["prelude"]) == ("source", "#define FAST 1\n")
