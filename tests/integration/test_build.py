"""Builds, through the command line and the API."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
lazy import pty

import jsonschema
import pytest

import clforge
from clforge.cli.terminal import print_table
from clforge.process import Runner
from clforge.resources import PACKAGE
from tests.building import SCALE, TINY, assert_plain_bytes, get_locations, get_statuses, read_artifact, write
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")


def test_build_writes_binaries_manifest_and_report():
    write("blur.cl", TINY)
    result = run_clforge("build", "--targets", "gfx900,gfx1010", "--json")
    assert result.returncode == 0
    assert "Using clang-19.1.7" in result.stderr
    manifest = json.loads(result.stdout)
    assert manifest == json.loads(Path("build/clforge/manifest.json").read_bytes())
    jsonschema.validate(manifest, json.loads((PACKAGE / "schemas" / "manifest.json").read_bytes()))
    cell = manifest["cells"][1]
    assert (cell["id"], cell["status"], cell["address_bits"]) == ("blur-gfx1010-64", "ok", 64)
    assert cell["seconds"] > 0 and cell["peak_bytes"] > 20 << 20
    kernel = cell["kernels"][0]
    assert (kernel["name"], kernel["wave_size"], kernel["arguments"][0]["name"]) == ("scale", 32, "v")
    assert Path("build/clforge/report.html").read_text().startswith("<!doctype html>")
    assert_plain_bytes(clforge.load_build(Path("build/clforge").absolute()))


def test_error_in_a_joined_file_is_shown_once_at_its_own_line():
    write("types.cl", "typedef float real;\n")
    write("maths.cl", "\n\nreal half_of(real x) { return x / missing; }\n")
    write("entry.cl", TINY)
    result = run_clforge("build", "--join", "types.cl", "maths.cl", "entry.cl", "--targets", "gfx900,rdna2")
    assert result.returncode == 1
    assert result.stdout.count("error: use of undeclared identifier") == 1
    assert "maths.cl:3: error" in result.stdout
    assert "gfx900, gfx1030" in result.stdout


def test_build_accepts_driver_style_defines_and_options():
    write("my headers/empty.h", "")
    write(
        "k.cl",
        '#include "empty.h"\nconstant int table[] = LIST;\n'
        "kernel void k(global int *p) { TYPE x = table[*p]; *p = x + sizeof(TEXT(a b)); }\n",
    )
    options = '-I "my headers" -D TYPE="unsigned int" -fno-bin-source -legacy -cl-mad-enable -Wf,-w'
    build = clforge.build(targets=["gfx900"], defines={"LIST": "{1, 2, 3}", "TEXT(x)": "#x"}, options=options)
    assert_plain_bytes(build)
    assert "-legacy" in build.manifest.cells[0].findings[0].message


def test_variants_matrices_and_overrides():
    write("k.cl", "kernel void k(global int *p) { local int s[KB * 256]; s[*p] = N; barrier(1); *p = s[9]; }")
    write(
        "clforge.toml",
        """targets = ["gfx900", "RX 5700"]
        [program.k]
        sources = ["k.cl"]
        matrix = { N = [1, 2] }
        variant.fast.defines = { KB = 16 }
        variant.small.defines = { KB = 8 }
        [[program.k.override]]
        targets = ["gfx10*"]
        variants = ["fast"]
        wave = 64
        cumode = true""",
    )
    kernels = {cell.id: cell.kernels[0] for cell in clforge.build().manifest.cells}
    assert len(kernels) == 8
    facts = {name: (kernel.lds_bytes, kernel.wave_size) for name, kernel in kernels.items()}
    assert facts["k-fast-N_2-gfx1010-64"] == (16384, 64)
    assert facts["k-small-N_1-gfx1010-64"] == (8192, 32)
    assert facts["k-small-N_1-gfx900-64"] == (8192, 64)


def test_target_that_the_toolchain_lacks_is_unsupported(clang15):
    write("k.cl", TINY)
    result = run_clforge("build", "--targets", "gfx900,gfx1200", "--toolchain", clang15.path)
    assert result.returncode == 1
    assert get_statuses(clforge.load_build("build/clforge")) == ["ok", "unsupported"]


def test_only_the_newer_target_gets_the_newer_toolchain(clang19, clang22):
    write("k.cl", TINY)
    cells = clforge.build(targets=["gfx900", "gfx950"]).manifest.cells
    assert [(cell.toolchain, cell.status) for cell in cells] == [(clang19.name, "ok"), (clang22.name, "ok")]


def test_printf_is_unsupported_with_old_device_libraries(clang15):
    write("k.cl", 'kernel void k(global int *p) { printf("%d", *p); }')
    assert get_statuses(clforge.build(targets=["gfx900"], toolchains=[clang15.path])) == ["unsupported"]


@pytest.mark.parametrize(
    ("source", "flags", "rule"),
    [
        ("int helper(int x) { return x; }", {}, "no-kernels"),
        (TINY, {"kernels": ["absent"]}, "missing-kernel"),
    ],
)
def test_binary_without_expected_kernels_is_incomplete(source, flags, rule):
    write("k.cl", source)
    cell = clforge.build(targets=["gfx900"], **flags).manifest.cells[0]
    assert (cell.status, cell.artifact) == ("incomplete", None)
    assert rule in [finding.rule for finding in cell.findings]


def test_failed_cell_leaves_no_older_binary_and_other_files_stay():
    write("k.cl", TINY)
    out = clforge.build(targets=["gfx900", "gfx906"]).folder
    write(out / "mine.hsaco", "precious")
    write("k.cl", "broken")
    assert get_statuses(clforge.build(targets=["gfx900"])) == ["failed"]
    assert [path.name for path in out.glob("*.hsaco")] == ["mine.hsaco"]


def test_file_that_clforge_did_not_write_is_never_replaced():
    write("k.cl", TINY)
    mine = write("site/report.html", "precious")
    result = run_clforge("build", "--targets", "gfx900", "--out", "site")
    assert (result.returncode, mine.read_text()) == (2, "precious")
    assert "did not write" in result.stderr


def test_dry_run_lists_commands_and_writes_nothing():
    write("k.cl", TINY)
    result = run_clforge("build", "--targets", "gfx90a:xnack-", "--dry-run")
    assert "k-gfx90a_xnack_off-64" in result.stdout
    assert "-mcpu=gfx90a:xnack-" in result.stdout
    assert "-mcode-object-version=5" in result.stdout
    assert not Path("build").exists()


def test_shards_split_evenly_and_keep_equivalent_targets_together():
    for name in "abcd":
        write(f"{name}.cl", TINY)
    everything, *shards = (
        {cell.id for cell in clforge.build(dry_run=True, shard=shard).manifest.cells}
        for shard in (None, (1, 3), (2, 3), (3, 3))
    )
    assert sorted(cell for shard in shards for cell in shard) == sorted(everything)
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert all(("a-gfx1030-64" in shard) == ("a-gfx1036-64" in shard) for shard in shards)


def test_init_writes_a_config_that_builds():
    write("kernels/a b.cl", TINY)
    write("kernels/types.cl", "typedef int word;")
    assert run_clforge("init", "--targets", "RX 580").returncode == 0
    assert [(cell.id, cell.status) for cell in clforge.build().manifest.cells] == [("a_b-gfx803-64", "ok")]
    assert run_clforge("init").returncode == 2


WARNED = "// café\nkernel void k(global int *p) {\n    char c = 300;\n    *p = c * FACTOR;\n}\n"
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "latin-1": lambda text: text.encode().replace("é".encode(), b"\xe9"),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_encoding_and_line_endings_do_not_change_the_result(save):
    directory = "мои ядра (new) #1 $x"
    config = f"# café\ntargets = ['gfx1030', 'gfx1031']\n[program.k]\nsources = ['{directory}\\K.CL.txt']\n"
    builds = []
    for encode in (str.encode, save):
        write(f"{directory}/K.CL.txt", encode('#include "f.h"\n' + WARNED))
        write(f"{directory}/f.h", encode("#define FACTOR \\\n 3 // café\n"))
        write("clforge.toml", encode(config))
        build = clforge.build(cache=False)
        builds.append([(read_artifact(build, cell), get_locations(cell)) for cell in build.manifest.cells])
    assert builds[0] == builds[1]
    assert builds[0][0][1] == [("compile-warning", f"{directory}/K.CL.txt", 4)]


@pytest.mark.parametrize("file", ["k.cl", "factor.h"])
def test_utf16_is_named(file):
    write("k.cl", '#include "factor.h"\n' + SCALE)
    write("factor.h", "#define FACTOR 2\n")
    write(file, Path(file).read_text().encode("utf-16"))
    result = run_clforge("build", "--targets", "gfx900")
    assert result.returncode in (1, 2)
    assert "UTF-16" in result.stdout + result.stderr


@pytest.mark.parametrize(("name", "fix"), [(r"inc\factor.h", "with /"), ("inc/FACTOR.H", "letter case")])
def test_include_that_works_only_on_windows_names_the_cause(name, fix):
    write("k.cl", f'#include "{name}"\n' + SCALE)
    write("inc/factor.h", "#define FACTOR 2\n")
    assert fix in clforge.build(targets=["gfx900"]).manifest.cells[0].findings[0].fix


def run_in_terminal(*arguments, **environment):

    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "clforge", *arguments]
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "", "CI": ""} | environment
    with (
        subprocess.Popen(command, stdout=writer, stderr=writer, env=environment),
        os.fdopen(reader, "rb", 0) as screen,
    ):
        os.close(writer)
        text = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := screen.read(4096):
                text += more
    return text.decode()


@pytest.mark.parametrize(
    ("environment", "red"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_color_respects_the_environment(environment, red):
    write("k.cl", "broken")
    screen = run_in_terminal("build", "--targets", "gfx900", **environment)
    assert "Failed: 1 failed" in screen
    assert bool(re.search(r"\x1b\[[\d;]*3\d[\d;]*m", screen)) == red


def test_table_wraps_on_a_narrow_terminal_and_not_in_a_pipe():
    screen = run_in_terminal("targets", "RX 580", COLUMNS="60")
    assert max(map(len, screen.splitlines())) <= 60
    piped = run_clforge("targets", "RX 580", env={"COLUMNS": 60}).stdout
    assert (len(piped.splitlines()), piped.split()) == (2, screen.split())
    assert "Ellesmere" in piped


def test_columns_line_up_in_wide_scripts(capsys):
    print_table(("cell", "status"), [("模糊-a", "ok")])
    assert capsys.readouterr().out.splitlines() == ["cell    status", "模糊-a  ok"]


def test_closed_streams_and_pipes():
    write("k.cl", TINY)
    for stream in (1, 2):
        assert run_clforge("build", "-t", "gfx900", preexec_fn=partial(os.close, stream)).returncode == 0
    reader, writer = os.pipe()
    os.close(reader)
    command, environment = (
        [sys.executable, "-m", "clforge", "targets", "gfx900"],
        os.environ | {"PYTHONUNBUFFERED": ""},
    )
    assert subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment).stderr == b""
    os.close(writer)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("build --targets gfx900,rdna3", "gfx900,rdna3 gfx900,rdna3.5"),
        ("check --runtime w", "windows"),
        ("build --ignore out-of-b", "out-of-bounds"),
    ],
)
def test_shell_completes_values(typed, offered):
    environment = {"_CLFORGE_COMPLETE": "complete_bash", "COMP_WORDS": f"clforge {typed}", "COMP_CWORD": 3}
    assert run_clforge(env=environment).stdout.split() == offered.split()


def list_loaded_packages(*arguments):
    script = (
        "import atexit, sys; before = set(sys.modules); from clforge.cli.app import main; "
        "atexit.register(lambda: print(*set(sys.modules) - before)); main()"
    )
    output = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True).stdout
    names = {name.partition(".")[0] for name in output.splitlines()[-1].split()}
    return {name for name in names - sys.stdlib_module_names if not name.startswith("_") and "__" not in name}


def test_command_loads_only_what_it_needs():
    at_start = {"clforge", "typer", "annotated_doc", "shellingham", "typing_extensions", "msgspec", "tomli"}
    assert {"typer", "msgspec"} <= list_loaded_packages("--help") <= at_start
    write("k.cl", TINY)
    clforge.build(targets=["gfx900"])
    rebuild = at_start | {"jinja2", "markupsafe", "platformdirs"}
    assert "jinja2" in list_loaded_packages("build", "--targets", "gfx900")
    assert list_loaded_packages("build", "--targets", "gfx900") <= rebuild


def test_unknown_llvm_option_is_named():
    write("k.cl", TINY)
    (cell,) = clforge.build("k.cl", targets=["gfx900"], options="-mllvm -nope").manifest.cells
    assert "Unknown command line argument '-nope'" in cell.findings[-1].message


IMAGE_KERNEL = (
    "kernel void k(read_only image2d_t in, global float4 *out) { *out = read_imagef(in, (int2)(0, 0)); }"
)


def test_image_kernel_is_unsupported_on_a_named_gpu_without_images():
    write("k.cl", IMAGE_KERNEL)
    build = clforge.build(targets=["gfx90a", "gfx942"])
    assert (get_statuses(build), build.manifest.passed) == (["ok", "unsupported"], False)
    assert not clforge.build(targets=["gfx942*"]).manifest.passed  # nothing would be left
    write("k.cl", f"#ifdef __IMAGE_SUPPORT__\n{IMAGE_KERNEL}\n#endif\n{TINY}")
    assert get_statuses(clforge.build(targets=["gfx942"])) == ["ok"]


def test_image_kernel_leaves_out_a_gpu_that_only_a_pattern_selects():
    write("k.cl", IMAGE_KERNEL)
    write("other.cl", TINY)
    result = run_clforge("build", "--targets", "gfx90a,gfx942*", "--runtime", "rocm")
    assert (result.returncode, get_statuses(clforge.load_build("build/clforge"))) == (0, ["ok"] * 3)
    assert "Left out gfx942 for k" in result.stderr
    assert "not covered: gfx942 on ROCm" in result.stdout
    clforge.package("build/clforge", out="release.zip")
    with pytest.raises(clforge.ReleaseRefused, match="Nothing covers k on gfx942"):
        clforge.package("build/clforge", out="release.zip", targets=["gfx942"])


def test_default_binary_tells_the_runtime_that_work_groups_are_uniform(clang15):
    write("k.cl", TINY)
    build = clforge.build(targets=["gfx1030"], runtimes=["rocm", "windows"])
    (cell,) = build.manifest.cells
    assert b".uniform_work_group_size" in read_artifact(build, cell)
    assert not any("version 5" in finding.message for finding in cell.findings)
    assert "ROCm 5.3" in cell.verdicts[0].reason
    old = {"targets": ["gfx1030"], "toolchains": [clang15.path], "dry_run": True}
    assert clforge.build(**old).manifest.cells[0].recipe.code_object_version == 4
    assert get_statuses(clforge.build(**old, code_object_version=5)) == ["unsupported"]


def test_build_runs_the_slow_rules_unless_told_not_to():
    write(
        "k.cl",
        "kernel void k(global int *p) { int a[4]; for (int i = 0; i < sizeof(a); i++) a[i] = p[i]; *p = a[*p]; }",
    )
    (cell,) = clforge.build(targets=["gfx900"]).manifest.cells
    assert (cell.checks, "out-of-bounds" in [finding.rule for finding in cell.findings]) == ("all", True)
    run_clforge("build", "--targets", "gfx900", "--no-check")
    assert clforge.load_build("build/clforge").manifest.cells[0].checks == "fast"


def test_idle_cores_compile_before_planning_ends(monkeypatch):
    write("k.cl", TINY)
    compile_started, run = threading.Event(), Runner.run

    def run_compile_first(self, command, *arguments, **options):
        if "-c" in command:
            compile_started.set()
        assert compile_started.wait(60)
        return run(self, command, *arguments, **options)

    monkeypatch.setattr(Runner, "run", run_compile_first)
    build = clforge.build(targets=["gfx900", "gfx1030", "gfx1031"], jobs=8)
    assert [cell.origin for cell in build.manifest.cells] == ["compiled", "compiled", "shared"]
    assert_plain_bytes(build)
