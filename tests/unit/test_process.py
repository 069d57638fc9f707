import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from clforge.process import Limits, Runner, format_command, runner
from clforge.process.tree import Usage
from tests.building import find_processes, wait_until

SLEEP = "import time; time.sleep(600)"
SPIN = "while True: pass"
ALLOCATE = "block = b'x' * (120 << 20)"


def create_command(code, *arguments):
    return sys.executable, "-S", "-c", code, *map(str, arguments)


def create_parent_command(code, marker, options=""):
    return create_command(f"import subprocess; subprocess.run({create_command(code, marker)!r}, {options})")


@pytest.mark.parametrize(
    ("code", "limits", "ending"),
    [
        (SPIN, Limits(seconds=0.3), "timeout"),
        (SLEEP, Limits(seconds=0.3), "timeout"),
        (SLEEP, Limits(wall_seconds=0.3), "timeout"),
        (f"{ALLOCATE}; {SLEEP}", Limits(memory_bytes=100 << 20), "out-of-memory"),
    ],
)
def test_limits_cover_descendants_in_other_sessions(code, limits, ending, tmp_path):
    marker = str(tmp_path)
    command = create_parent_command(code, marker, "start_new_session=True")
    assert Runner(limits).run(command, tmp_path).ending == ending
    wait_until(lambda: not find_processes(marker))


@pytest.mark.parametrize(
    ("usage", "ending", "poll_count"),
    [
        (Usage(0.5, is_runnable=True), "exited", 10_000),
        (Usage(0.5), "timeout", 82),
        (Usage(1.5, is_runnable=True), "timeout", 1),
    ],
    ids=["starved", "idle", "busy"],
)
def test_timeout_ignores_time_spent_waiting_for_a_core(usage, ending, poll_count, monkeypatch, tmp_path):
    polls = []

    class FakeTree:
        def __init__(self, *_): ...
        def kill(self): ...
        def measure_usage(self):
            return usage

        def wait(self, timeout):
            polls.append(timeout)
            return 0 if len(polls) == 10_000 else None

    monkeypatch.setattr(runner, "NativeProcessTree", FakeTree)
    assert Runner(Limits(seconds=1)).run(["tool"], tmp_path).ending == ending
    assert len(polls) == poll_count


def test_seconds_is_cpu_time_of_the_tree(tmp_path):
    code = "import time\nwhile time.process_time() < 0.2: pass\ntime.sleep(1)"
    run = Runner().run(create_parent_command(code, ""), tmp_path)
    assert 0.2 <= run.seconds < 1


def test_peak_bytes_excludes_the_parent(tmp_path):
    ballast = b"x" * (200 << 20)
    assert Runner().run(["true"], tmp_path).peak_bytes < 20 << 20 < len(ballast)
    run = Runner(Limits(memory_bytes=120 << 20)).run(create_command(f"{ALLOCATE}; {SLEEP}"), tmp_path)
    assert 120 << 20 < run.peak_bytes < 160 << 20


@pytest.mark.parametrize(
    ("code", "ending", "exit_code"),
    [("raise SystemExit(7)", "exited", 7), ("import os; os.abort()", "crashed", -6)],
)
def test_run_classifies_exit_code(code, ending, exit_code, tmp_path):
    run = Runner().run(create_command(code), tmp_path)
    assert (run.ending, run.exit_code) == (ending, exit_code)


def test_run_normalizes_crlf_and_truncates_long_output(tmp_path):
    code = r"import sys; print('a\r\nb\r'); sys.stderr.write('<' + 'x' * (3 << 20) + '>')"
    run = Runner().run(create_command(code), tmp_path)
    assert run.stdout == "a\nb\n"
    assert run.stderr.replace("x", "") == "<\n[output truncated]\n>"
    assert len(run.stderr) < 1.1 * (1 << 20)


def test_newest_tool_restarts_when_total_memory_is_exceeded(tmp_path):
    """Each tool holds its memory until the test creates the file `release`."""
    code = f"""import os, time; open(f"{{os.getpid()}}.pid", "x"); {ALLOCATE}
while not os.path.exists("release"): time.sleep(0.01)"""
    shared_runner, command = Runner(total_memory=200 << 20), create_command(code, tmp_path)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(shared_runner.run, command, tmp_path) for _ in range(2)]
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2 and len(find_processes(str(tmp_path))) == 1)
        (tmp_path / "release").touch()
    assert all(future.result().succeeded for future in futures)
    assert len(list(tmp_path.glob("*.pid"))) == 3


@pytest.mark.parametrize(
    ("platform", "arguments", "expected"),
    [
        ("linux", ["/a b/clang", "-DX=a&b"], "'/a b/clang' '-DX=a&b'"),
        ("win32", [r"C:\a b\clang.exe", "-DX=1", "k 1.cl"], r'"C:\a b\clang.exe" -DX=1 "k 1.cl"'),
        ("win32", [r"C:\a b\clang.exe", "-DX=a & b"], r'"C:\a b\clang.exe" ^"-DX=a ^& b^"'),
    ],
)
def test_format_command_quotes_for_the_host_shell(platform, arguments, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert format_command(arguments) == expected


def test_sigkill_terminates_tools_and_removes_temporary_directories(tmp_path):
    marker = f"marker-{os.getpid()}"
    active_directory, expired_directory = tmp_path / "clforge-run-active", tmp_path / "clforge-run-expired"
    active_directory.mkdir()
    expired_directory.mkdir()
    os.utime(expired_directory, (0, 0))
    code = f"""from clforge.process import Runner, create_temporary_directory
with create_temporary_directory() as directory:
    Runner().run({create_parent_command(SLEEP, marker)!r}, directory)"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen((sys.executable, "-c", code), env=environment, process_group=0) as process:
        wait_until(lambda: find_processes(marker))
        assert len(list(tmp_path.iterdir())) == 3
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not find_processes(marker) and list(tmp_path.iterdir()) == [active_directory])
