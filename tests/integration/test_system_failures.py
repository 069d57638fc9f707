"""Compilers that hang, crash or print without bound, and failing disks. The next build must be correct.

An edit during a build is in test_cache.py, and a download that is cut in test_toolchains.py.
"""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
lazy import resource

import pytest

import clforge
from clforge.files import hash_file
from tests.building import (
    SCALE,
    TINY,
    assert_plain_bytes,
    find_processes,
    get_origins,
    get_statuses,
    wait_until,
    write,
)
from tests.support import CASES
from tests.support import clforge as run_clforge

pytestmark = pytest.mark.usefixtures("workspace")
BUILD = (sys.executable, "-m", "clforge", "build")


def test_slow_compile_is_a_timeout_that_stops_no_other_cell_and_is_not_cached():
    shutil.copy(CASES / "slow_compile" / "a.cl", "slow.cl")
    write("quick.cl", TINY)
    result = run_clforge("build", "--targets", "gfx900", "--timeout", "3")
    assert result.returncode == 1
    assert "clforge diagnose --targets gfx900 --timeout 3 --only slow-gfx900-64" in result.stdout
    again = clforge.build(targets=["gfx900"], timeout=3)
    assert list(zip(get_statuses(again), get_origins(again), strict=True)) == [
        ("ok", "cached"),
        ("timeout", "compiled"),
    ]
    assert again.manifest.cells[1].seconds >= 3


def test_compile_over_max_memory_is_out_of_memory():
    shutil.copy(CASES / "memory_blowup" / "a.cl", "k.cl")
    cell = clforge.build(targets=["gfx900"], max_memory="300M").manifest.cells[0]
    assert (cell.status, cell.findings[0].rule) == ("out-of-memory", "compiler-memory")
    assert cell.peak_bytes > 300 << 20


def test_compiler_crash_is_reported():
    shutil.copy(CASES / "sampler" / "a.cl", "k.cl")
    cell = clforge.build(targets=["gfx900"], options="-Xclang -mlink-builtin-bitcode-postopt").manifest.cells[
        0
    ]
    assert (cell.status, cell.findings[-1].rule) == ("crashed", "compiler-crash")


def test_unbounded_output_and_missing_output_are_reported(clang19):
    compiler = write(
        "tools/clang",
        f"""#!/bin/sh
        case "$*" in
            *gfx906*" -c "*) exec yes >&2 ;;
            *gfx908*" -c "*) exit 0 ;;
        esac
        exec '{clang19.path}' "$@"
        """,
    )
    compiler.chmod(0o755)
    write("k.cl", TINY)
    environment = {"ROCM_DEVICE_LIB_PATH": clang19.details["device_libs"], "CLFORGE_DATA_DIR": "data"}
    run_clforge("build", "--targets", "gfx900,gfx906,gfx908", "--toolchain", compiler, env=environment)
    assert get_statuses(clforge.load_build("build/clforge")) == ["ok", "crashed", "incomplete"]
    assert Path("build/clforge/manifest.json").stat().st_size < 4 << 20


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_cleans_up_and_keeps_the_previous_build(stop, workspace):
    source = f"{workspace.name}-{os.getpid()}.cl"
    write(source, TINY)
    before = clforge.build(targets=["gfx900"])
    shutil.copy(CASES / "slow_compile" / "a.cl", source)
    Path("tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(workspace / "tmp")}
    process = subprocess.Popen(
        [*BUILD, "--targets", "gfx900,gfx1010"],
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )
    wait_until(lambda: any("-c" in process.info["cmdline"] for process in find_processes(source)))
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert find_processes(source) == []
    assert list(Path("tmp").iterdir()) == []
    assert clforge.load_build(before.folder) == before
    assert_checksums_match(before.folder)


def assert_checksums_match(directory):
    for cell in clforge.load_build(directory).manifest.cells:
        assert hash_file(Path(directory, cell.artifact)) == cell.sha256


def test_killed_build_leaves_a_consistent_output_directory():
    write("k.cl", SCALE)
    command = [*BUILD, "--targets", "gfx900,gfx1030,gfx1031"]
    started = time.monotonic()
    subprocess.run([*command, "-DFACTOR=99"], check=True, capture_output=True)
    build_seconds, generator = time.monotonic() - started, random.Random(1)
    for factor in range(3, 11):
        process = subprocess.Popen([*command, f"-DFACTOR={factor}"], stdout=subprocess.DEVNULL)
        time.sleep(generator.uniform(0.3, 1) * build_seconds)
        process.kill()
        process.wait()
        if Path("build/clforge/manifest.json").exists():
            assert_checksums_match("build/clforge")
    assert_plain_bytes(clforge.build(targets=["gfx900", "gfx1030", "gfx1031"], defines={"FACTOR": 10}))
    assert get_origins(clforge.build(targets=["gfx900"], defines={"FACTOR": 99})) == ["cached"]


def test_second_build_into_a_directory_waits_and_then_replaces_the_first():
    write("k.cl", SCALE)
    second = []

    class StartAnother(clforge.Progress):
        def start(self, cells):
            command = [*BUILD, "--targets", "gfx1010", "-DFACTOR=5"]
            second.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            assert "Waiting for another build" in second[0].stderr.readline()

    first = clforge.build(targets=["gfx900"], defines={"FACTOR": 3}, progress=StartAnother())
    second[0].communicate()
    assert (get_statuses(first), second[0].returncode) == (["ok"], 0)
    assert [path.name for path in first.folder.glob("*.hsaco")] == ["k-gfx1010-64.hsaco"]
    assert_plain_bytes(clforge.load_build(first.folder))


@pytest.mark.parametrize("moves", [0, 2, 4])
def test_build_killed_during_publish_leaves_a_consistent_output_directory(moves):
    """Random moments would hardly ever hit this step."""
    write("k.cl", SCALE)
    directory = clforge.build(targets=["gfx900", "gfx906"], defines={"FACTOR": 3}).folder
    script = f"""
import clforge, itertools, os, sys
count = itertools.count()
def kill(event, arguments):
    if event == "os.rename" and "staging" in arguments[0] and "staging" not in arguments[1] and next(count) == {moves}:
        os._exit(9)
sys.addaudithook(kill)
clforge.build(targets=["gfx900", "gfx908"], defines={{"FACTOR": 5}})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    if (directory / "manifest.json").exists():
        assert_checksums_match(directory)
    assert get_statuses(clforge.build(targets=["gfx900"], defines={"FACTOR": 3})) == ["ok"]
    assert_checksums_match(directory)
    assert [path.name for path in directory.glob("*.hsaco")] == ["k-gfx900-64.hsaco"]


def refuse_writes(monkeypatch, directory, code):
    """Tests may run as root, whom permissions do not stop, so the refusal comes at the call."""
    real_open = Path.open

    def open_or_raise(path, mode="r", *arguments, **options):
        if path.absolute().is_relative_to(directory) and mode[0] != "r":
            raise OSError(code, os.strerror(code), str(path))
        return real_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_or_raise)


class Messages(clforge.Progress):
    text = ""

    def notify(self, message):
        self.text += message


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_cache_that_cannot_be_written_costs_only_time(code, cache_dir, monkeypatch):
    write("k.cl", SCALE)
    clforge.build(targets=["gfx900"], defines={"FACTOR": 3})
    refuse_writes(monkeypatch, cache_dir, code)
    messages = Messages()
    assert_plain_bytes(clforge.build(targets=["gfx900"], defines={"FACTOR": 5}, progress=messages))
    assert os.strerror(code) in messages.text
    assert get_origins(clforge.build(targets=["gfx900"], defines={"FACTOR": 3})) == ["cached"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_output_directory_that_cannot_be_written_keeps_the_last_build(code, monkeypatch):
    write("k.cl", SCALE)
    before = clforge.build(targets=["gfx900"], defines={"FACTOR": 3})
    with monkeypatch.context() as context, pytest.raises(OSError, match=os.strerror(code)):
        refuse_writes(context, before.folder, code)
        clforge.build(targets=["gfx900"], defines={"FACTOR": 5})
    assert clforge.load_build(before.folder) == before
    assert_checksums_match(before.folder)
    assert_plain_bytes(clforge.build(targets=["gfx900"], defines={"FACTOR": 5}))


@pytest.mark.parametrize("kilobytes", [1, 8, 40])
def test_full_disk_is_a_machine_error(kilobytes):
    """A limit on file size makes real writes fail, in clforge and in every tool that it starts."""

    write("k.cl", SCALE)
    before = clforge.build(targets=["gfx900"], defines={"FACTOR": 3})
    result = run_clforge(
        *("build", "--targets", "gfx900", "-DFACTOR=5"),
        env={"PYTHONDONTWRITEBYTECODE": 1},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (kilobytes << 10,) * 2),
    )
    assert result.returncode == 3
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert clforge.load_build(before.folder) == before
    assert_plain_bytes(clforge.build(targets=["gfx900"], defines={"FACTOR": 5}))
