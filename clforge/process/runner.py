"""Runs tools under limits on CPU time, memory and output size."""

import math
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

from msgspec import Struct

from clforge.errors import MachineError
from clforge.process.machine import get_usable_memory
from clforge.process.tree import ProcessTree

if sys.platform == "win32":
    lazy from clforge.process.windows import WindowsProcessTree as NativeProcessTree
else:
    lazy from clforge.process.posix import PosixProcessTree as NativeProcessTree

Ending = Literal["exited", "crashed", "timeout", "out-of-memory", "flooded"]

# Variables such as CPATH or CCC_OVERRIDE_OPTIONS would change a binary without changing its cache key.
_INHERITED_VARIABLES = "PATH HOME TMPDIR TEMP TMP SYSTEMROOT LD_LIBRARY_PATH SOURCE_DATE_EPOCH"
_MAX_OUTPUT_BYTES = 256 << 20
_MAX_LOG_BYTES = 1 << 20
_POLL_SECONDS = 0.05
_SIGKILL = 9


class Limits(Struct, frozen=True):
    seconds: float = 300.0  # CPU time, so that the load on the machine changes no result
    memory_bytes: int = 4 << 30
    wall_seconds: float = math.inf

    @property
    def idle_seconds(self) -> float:
        """The limit for a tool that hangs without using the CPU. Waiting for a core does not count."""
        return 2 * self.seconds + 2


class Run(Struct, frozen=True):
    """The result of a tool. Of a very long output, the start and the end are kept."""

    ending: Ending
    exit_code: int
    stdout: str
    stderr: str
    seconds: float  # CPU time of the whole process tree
    peak_bytes: int
    wall_seconds: float = 0.0

    @property
    def succeeded(self) -> bool:
        return self.ending == "exited" and self.exit_code == 0


class Cancelled(Exception):
    """The runner was cancelled, and the tool has been killed."""


class Runner:
    """Shared by all threads of one command. It keeps the sum of their tools' memory within `total_memory`."""

    def __init__(self, limits: Limits | None = None, total_memory: int | None = None) -> None:
        self.limits = limits or Limits()
        self._total_memory = total_memory
        self._memory_by_thread: dict[int, int] = {}  # of the running tools, oldest first
        self._max_running = math.inf
        self._condition = threading.Condition()
        self._is_cancelled = False

    def cancel(self) -> None:
        """Make every current and later call of `run` kill its tool and raise Cancelled."""
        with self._condition:
            self._is_cancelled = True
            self._condition.notify_all()

    def run(
        self,
        command: Sequence[str | Path],
        cwd: Path,
        *,
        limits: Limits | None = None,
        env: Mapping[str, str] | None = None,
        stdout: Path | None = None,
    ) -> Run:
        """Run a tool to completion. Output that must not be truncated goes to the file `stdout`."""
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES.split() if name in os.environ}
        environment = {**inherited, "LC_ALL": "C", **(env or {})}
        while True:
            self._acquire_slot()
            try:
                with stdout.open("wb") if stdout else TemporaryFile() as output, TemporaryFile() as errors:
                    try:
                        tree = NativeProcessTree(list(map(str, command)), cwd, environment, output, errors)
                    except OSError as error:
                        raise MachineError(f"Cannot start {command[0]}: {error.strerror}.") from error
                    if run := self._supervise_tree(
                        tree, limits or self.limits, None if stdout else output, errors
                    ):
                        return run
            finally:
                self._release_slot()

    def _supervise_tree(
        self, tree: ProcessTree, limits: Limits, stdout: IO[bytes] | None, stderr: IO[bytes]
    ) -> Run | None:
        """None if the tool was preempted to free memory for older tools."""
        start_time, cpu_seconds, idle_seconds, peak_bytes = time.monotonic(), 0.0, 0.0, 0
        ending: Ending | None = None
        exit_code = None
        try:
            while ending is None:
                exit_code = tree.wait(_POLL_SECONDS)
                if self._is_cancelled:
                    raise Cancelled
                usage, wall_seconds = tree.measure_usage(), time.monotonic() - start_time
                if usage.cpu_seconds <= cpu_seconds and not usage.is_runnable:
                    idle_seconds += _POLL_SECONDS
                cpu_seconds, peak_bytes = (
                    max(cpu_seconds, usage.cpu_seconds),
                    max(peak_bytes, usage.memory_bytes),
                )
                if peak_bytes > limits.memory_bytes:
                    ending = "out-of-memory"
                elif exit_code is not None:
                    ending = _classify_exit_code(exit_code)
                elif peak_bytes > (total_memory := self._total_memory or get_usable_memory()):
                    ending = "out-of-memory"
                elif (
                    cpu_seconds > limits.seconds
                    or idle_seconds > limits.idle_seconds
                    or wall_seconds > limits.wall_seconds
                ):
                    ending = "timeout"
                elif _get_size(stdout) + _get_size(stderr) > _MAX_OUTPUT_BYTES:
                    ending = "flooded"
                elif self._should_preempt(usage.memory_bytes, total_memory):
                    return None
        finally:
            tree.kill()
        exit_code = -1 if exit_code is None else exit_code
        return Run(
            ending, exit_code, _read_log(stdout), _read_log(stderr), cpu_seconds, peak_bytes, wall_seconds
        )

    def _acquire_slot(self) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_cancelled or len(self._memory_by_thread) < self._max_running
            )
            if self._is_cancelled:
                raise Cancelled
            self._memory_by_thread[threading.get_ident()] = 0

    def _release_slot(self) -> None:
        with self._condition:
            del self._memory_by_thread[threading.get_ident()]
            self._condition.notify_all()

    def _should_preempt(self, memory_bytes: int, total_memory: int) -> bool:
        """When memory runs short, the newest tool restarts later, and fewer tools run at once from then on."""
        with self._condition:
            running = self._memory_by_thread
            running[threading.get_ident()] = memory_bytes
            is_newest = len(running) > 1 and next(reversed(running)) == threading.get_ident()
            if should_preempt := is_newest and sum(running.values()) > total_memory:
                self._max_running = len(running) - 1
            return should_preempt


def _classify_exit_code(exit_code: int) -> Ending:
    if exit_code == -_SIGKILL:
        return "out-of-memory"  # clforge did not send it, so the kernel did
    # Windows reports an exception as a status with the two top bits set.
    return "crashed" if exit_code < 0 or exit_code >= 0xC0000000 else "exited"


def _get_size(file: IO[bytes] | None) -> int:
    return os.fstat(file.fileno()).st_size if file else 0


def _read_log(file: IO[bytes] | None) -> str:
    if file is None:
        return ""
    file.seek(0)
    data = file.read(_MAX_LOG_BYTES)
    if _get_size(file) > _MAX_LOG_BYTES:
        file.seek(-_MAX_LOG_BYTES // 2, os.SEEK_END)
        data = data[: _MAX_LOG_BYTES // 2] + b"\n[output truncated]\n" + file.read()
    return data.decode(errors="replace").replace("\r\n", "\n")
