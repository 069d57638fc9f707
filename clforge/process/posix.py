"""A process tree on Linux and macOS: a process group, and any descendants that left it."""

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

lazy import psutil

from clforge.process.tree import Usage, measure_processes
from clforge.process.watchdog import notify_watchdog, start_watchdog

_HAS_CHILD_LISTS = Path("/proc/thread-self/children").exists()
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class PosixProcessTree:
    def __init__(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
    ) -> None:
        start_watchdog()
        # Not a new session: Linux would then schedule the tool without regard to `nice`.
        self._root = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
        )
        notify_watchdog(self._root.pid)
        if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_CORE)[0]:
            with suppress(psutil.Error):  # a crash must not write a core file into the project
                psutil.Process(self._root.pid).rlimit(psutil.RLIMIT_CORE, (0, 0))
        self._final_usage = Usage()
        self._reaper = threading.Thread(target=self._reap_root, daemon=True)
        self._reaper.start()

    def wait(self, timeout: float) -> int | None:
        self._reaper.join(timeout)
        return self._root.returncode

    def measure_usage(self) -> Usage:
        return measure_processes(self._list_pids()) if self._root.returncode is None else self._final_usage

    def kill(self) -> None:
        for pid in (*(self._list_pids() if self._root.returncode is None else ()), -self._root.pid):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self._reaper.join()
        notify_watchdog(-self._root.pid)

    def _reap_root(self) -> None:
        """Runs in a thread, since wait4 takes no timeout. No other call gives an exited process's CPU time."""
        _, status, usage = os.wait4(self._root.pid, 0)
        # ru_maxrss starts at the parent's value, so only a larger one is the tool's.
        is_tool_peak = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_bytes = usage.ru_maxrss * _MAXRSS_UNIT if is_tool_peak else 0
        self._final_usage = Usage(usage.ru_utime + usage.ru_stime, peak_bytes)
        self._root.returncode = os.waitstatus_to_exitcode(status)

    def _list_pids(self) -> list[int]:
        pids = [self._root.pid]
        if _HAS_CHILD_LISTS:  # psutil would read every process of the machine on each poll
            for pid in pids:
                with suppress(OSError):
                    for thread in Path(f"/proc/{pid}/task").iterdir():
                        pids += map(int, (thread / "children").read_bytes().split())
        else:
            with suppress(psutil.Error):
                pids += (child.pid for child in psutil.Process(self._root.pid).children(recursive=True))
        return pids
