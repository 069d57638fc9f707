"""A process tree on Windows: a Job Object, which the system terminates when clforge's handle closes."""

import ctypes
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import IO, Any

import psutil

from clforge.process.tree import Usage, measure_processes
from clforge.process.watchdog import start_watchdog

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000  # the first suppresses the crash dialog
_ACCOUNTING_CLASS, _PID_LIST_CLASS, _LIMITS_CLASS = 1, 3, 9  # JOBOBJECTINFOCLASS
_TICKS_PER_SECOND = 10**7
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = c_void_p


class _Accounting(ctypes.Structure):  # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
    _fields_ = (("user_ticks", c_int64), ("kernel_ticks", c_int64), ("other_counters", c_int64 * 4))


class _PidList(ctypes.Structure):  # JOBOBJECT_BASIC_PROCESS_ID_LIST
    _fields_ = (("assigned_count", c_uint32), ("count", c_uint32), ("pids", c_size_t * 1024))


class _Limits(ctypes.Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (
        ("time_limits", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set_process_and_affinity_limits", c_size_t * 4),
        ("priority_classes", c_uint32 * 2),
        ("io_counters", c_int64 * 6),
        ("memory_limits", c_size_t * 2),
        ("peak_process_bytes", c_size_t),
        ("peak_job_bytes", c_size_t),
    )


class WindowsProcessTree:
    def __init__(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
    ) -> None:
        start_watchdog()
        # Suspended, so that it starts no child outside the job. In its own group, Ctrl+C reaches only clforge.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
        self._root = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            creationflags=flags,
        )
        self._job = c_void_p(_kernel32.CreateJobObjectW(None, None))
        try:
            limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
            self._call_api(
                "SetInformationJobObject", _LIMITS_CLASS, ctypes.byref(limits), ctypes.sizeof(limits)
            )
            self._call_api("AssignProcessToJobObject", c_void_p(self._root._handle))  # type: ignore[attr-defined]
            psutil.Process(self._root.pid).resume()
        except BaseException:
            self._root.kill()
            _kernel32.CloseHandle(self._job)
            raise

    def wait(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._root.wait(timeout)
        return self._root.returncode

    def measure_usage(self) -> Usage:
        accounting = self._query_job(_ACCOUNTING_CLASS, _Accounting())
        cpu_seconds = (accounting.user_ticks + accounting.kernel_ticks) / _TICKS_PER_SECOND
        if self._root.returncode is not None:
            return Usage(cpu_seconds, self._query_job(_LIMITS_CLASS, _Limits()).peak_job_bytes)
        usage = measure_processes(self._list_pids())
        return Usage(max(cpu_seconds, usage.cpu_seconds), usage.memory_bytes)  # Wine keeps no job totals

    def kill(self) -> None:
        self._call_api("TerminateJobObject", 1)
        self._root.wait()
        # Termination is asynchronous, and a directory cannot be removed while a process has a file open in it.
        deadline = time.monotonic() + 10
        while self._list_pids() and time.monotonic() < deadline:
            time.sleep(0.005)
        self._call_api("CloseHandle")

    def _list_pids(self) -> list[int]:
        pid_list = self._query_job(_PID_LIST_CLASS, _PidList())
        return list(pid_list.pids[: pid_list.count])

    def _query_job[T: ctypes.Structure](self, information_class: int, result: T) -> T:
        size = ctypes.sizeof(result)
        self._call_api("QueryInformationJobObject", information_class, ctypes.byref(result), size, None)
        return result

    def _call_api(self, function_name: str, *arguments: Any) -> None:
        if not getattr(_kernel32, function_name)(self._job, *arguments):
            raise ctypes.WinError(ctypes.get_last_error())
