"""The interface to one program and its descendants. posix.py and windows.py implement it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from msgspec import Struct
lazy import psutil


class Usage(Struct, frozen=True):
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    is_runnable: bool = False  # a process is running, or waits only for a core or the disk


class ProcessTree(Protocol):
    def wait(self, timeout: float) -> int | None:
        """The root's exit code, or None if it still runs after `timeout` seconds."""

    def measure_usage(self) -> Usage:
        """The current usage or, once the root has exited, the totals that the system recorded."""

    def kill(self) -> None:
        """Terminate every remaining process, and wait for the root."""


def measure_processes(pids: Iterable[int]) -> Usage:
    cpu_seconds, memory_bytes, is_runnable = 0.0, 0, False
    for pid in pids:
        with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
            times = process.cpu_times()
            cpu_seconds += times.user + times.system + times.children_user + times.children_system
            memory_bytes += process.memory_info().rss
            # Windows reports a waiting process as running too.
            is_runnable |= psutil.POSIX and process.status() in ("running", "disk-sleep")
    return Usage(cpu_seconds, memory_bytes, is_runnable)
