"""The manual is true: its commands and examples run, its flags and keys exist, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import clforge
from clforge.cli.app import create_app
from clforge.config.schema import Config, Override, ProgramTable
from clforge.resources import PACKAGE
from tests import standins
from tests.building import SCALE, TINY, get_statuses, write
from tests.support import CASES, ROOT, require

PAGES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SCRIPTS = ("sh", "console", "python")

# Commands and examples that another test runs, or that would run this one.
RUN_ELSEWHERE = (
    "python3 -m venv",
    "pip install",  # test_toolchains.py
    "apt-get install",
    "make ",
    "clforge isa blur.cl -k blur_rows -t gfx1030 --watch",  # test_isa_command.py
    "cmake ",  # test_release_build_systems.py
    "import miner_kernels",  # test_loaders.py
)
# Examples of a faulty kernel, and of a matrix in which RGA lacks a target.
EXIT_WITH_1 = ("tests/cases/", "--backend clang,rga")
# The same experiments, with shorter timeouts.
SHORTER = {"--timeout 10": "--timeout 2 --budget 2", "--budget 60": "--budget 2", "budget=60": "budget=2"}


def find_blocks(page, *languages):
    return [(language, text) for language, text in BLOCK.findall(PAGES[page]) if language in languages]


def build_into(*directories):
    write("k.cl", TINY)
    for directory in directories:
        clforge.build("k.cl", targets=["gfx900"], out=directory)


def prepare_page(page, request):
    """Create the files that the page assumes."""
    if page == "backends":
        write("blur.cl", TINY)
        return standins.rga(Path("rga").absolute(), request.getfixturevalue("clang19")).directory
    if page in ("building", "toolchains"):
        request.getfixturevalue("clang22")
        write("k.cl", TINY)
    elif page == "diagnose":
        require(shutil.which("cvise"), "cvise")
        write("user.log", "Error while BRIG Codegen phase: the binary is incomplete\n")
    elif page == "inspect":
        build_into("build/clforge")
    elif page == "releases":
        require(Path("/etc/OpenCL/vendors/pocl.icd").exists(), "pocl-opencl-icd")
    elif page == "reports":
        build_into("build/clforge", "build/old", "build/new", "baseline", "shards/1")
        write("kernels/k.cl", TINY)
    return Path.cwd()


def parse_steps(language, text):
    """Each command, with the lines that the page shows it printing."""
    if language == "python":
        return [(f"import clforge\n{text}", [])]
    if language == "sh":
        return [(line, []) for line in text.replace("\\\n", "").splitlines() if line]
    transcripts = (part.splitlines() for part in re.split(r"(?m)^\$ ", text)[1:])
    return [(command, printed) for command, *printed in transcripts]


@pytest.mark.parametrize("page", [page for page in PAGES if find_blocks(page, *SCRIPTS)])
def test_the_commands_of_a_page_run_in_order(page, workspace, monkeypatch, request):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("build"))
    shutil.copytree(CASES, "tests/cases")
    tools = [Path(sys.executable).parent, prepare_page(page, request)]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, tools)), prepend=os.pathsep)
    monkeypatch.setenv("POCL_CACHE_DIR", str(workspace / "pocl"))
    for language, text in find_blocks(page, *SCRIPTS):
        for command, printed in parse_steps(language, text):
            if any(line.startswith(RUN_ELSEWHERE) for line in command.splitlines()):
                continue
            if command.startswith("cd "):
                monkeypatch.chdir(command.removeprefix("cd "))
                continue
            for long, short in SHORTER.items():
                command = command.replace(long, short)
            runner = sys.executable if language == "python" else "sh"
            result = subprocess.run([runner, "-c", command], capture_output=True, text=True)
            fails = language != "python" and any(sign in command for sign in EXIT_WITH_1)
            assert result.returncode == fails, f"{command}\n{result.stdout}{result.stderr}"
            assert "Traceback" not in result.stderr
            assert [line for line in printed if line not in result.stdout.splitlines()] == []


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page)
        for page in PAGES
        for _, text in find_blocks(page, "toml")
        if "[program." in text
    ],
)
def test_a_config_of_the_manual_builds(text, workspace):
    write("clforge.toml", text)
    for program in tomllib.loads(text)["program"].values():
        for source in program["sources"]:
            write(source, "")
        write(source, "".join(SCALE.replace("scale", name) for name in program.get("kernels", ["k"])))
    assert clforge.build(dry_run=True).manifest.cells
    build = clforge.build(targets=["gfx1030"], defines={"FACTOR": 2})
    assert set(get_statuses(build)) == {"ok"}
    assert build.manifest.passed


def test_the_example_adds_a_gpu(tmp_path):
    ((_, text),) = find_blocks("targets", "toml")
    catalog = clforge.load_catalog([write(tmp_path / "gpus.toml", text)])
    assert catalog.select(["RX 9099"]) == ["gfx1202"]


def collect_flags(command):
    """With those of its subcommands."""
    flags = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return flags.union(*map(collect_flags, getattr(command, "commands", {}).values()))


@pytest.mark.parametrize("page", PAGES)
def test_each_command_that_a_page_mentions_exists_with_its_flags(page):
    """This reaches prose, Makefiles and CI workflows too."""
    commands = typer.main.get_command(create_app([])).commands
    code = [
        *(text for _, text in find_blocks(page, "make", "yaml")),
        *re.findall("`([^`]+)`", BLOCK.sub("", PAGES[page])),
    ]
    for name, arguments in re.findall(r"(?m)(?:^|\s)clforge ([a-z]+)(.*)", "\n".join(code)):
        used = re.findall(r" (--?[a-zA-Z][\w-]*)", re.sub(r'".*?"', "", arguments))
        assert set(used) <= collect_flags(commands[name]) | {"--help"}, (name, arguments)


def test_every_flag_key_and_variable_is_in_the_manual():
    commands = typer.main.get_command(create_app([])).commands.values()
    flags = [
        {*parameter.opts, *parameter.secondary_opts} for command in commands for parameter in command.params
    ]
    code = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    variables = set(re.findall(r'"(CLFORGE_\w+[A-Z\d])"', code))
    words = set(re.findall(r"[\w-]+", "\n".join(PAGES.values())))
    assert [names for names in flags if min(names).startswith("-") and not names & words] == []
    assert variables - words == set()
    keys = {key for table in (Config, ProgramTable, Override) for key in table.__struct_fields__}
    assert keys - set(re.findall(r"`(\w+)`", PAGES["configuration"])) == set()


def list_anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", BLOCK.sub("", path.read_text(encoding="utf-8")))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    here = ROOT / ("README.md" if page == "README" else f"docs/{page}.md")
    for link in re.findall(r"\]\((?!https://)([^)\s]+)\)", BLOCK.sub("", PAGES[page])):
        file, _, anchor = link.partition("#")
        path = here.parent / file if file else here
        assert path.exists(), link
        assert not anchor or anchor in list_anchors(path), link
    assert page == "README" or f"(docs/{page}.md)" in PAGES["README"]
