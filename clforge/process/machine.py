"""Properties of the host: its shell, and the cores and memory that control groups leave to clforge."""

import math
import os
import shlex
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from subprocess import list2cmdline

lazy import psutil


def format_command(arguments: Iterable[str]) -> str:
    """A command line for the host's shell: cmd.exe on Windows, sh elsewhere."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    # cmd.exe removes each caret, and passes the character after it to the program.
    line = list2cmdline(arguments)
    program, separator, rest = line.partition('" ' if line.startswith('"') else " ")
    if not set(rest) & set("&|<>^%!"):
        return line
    return program + separator + "".join(f"^{char}" if char in '"&|<>^%!' else char for char in rest)


def count_usable_cores() -> int:
    quotas = (math.ceil(quota / period) for quota, period in _read_cgroup_limits("cpu.max"))
    return min([os.process_cpu_count() or 1, *quotas])


@cache
def get_usable_memory() -> int:
    """The bytes that all tools together may use. A quarter is left to other programs."""
    limits = (limit for (limit,) in _read_cgroup_limits("memory.max"))
    return min([psutil.virtual_memory().total, *limits]) * 3 // 4


def _read_cgroup_limits(filename: str) -> list[list[int]]:
    """The numbers in one limit file of this process's control group, and of each ancestor group."""
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return []
    group = Path(membership.read_text().rpartition("0::/")[2].strip())
    paths = (Path("/sys/fs/cgroup", directory, filename) for directory in (group, *group.parents))
    rows = (path.read_text().split() for path in paths if path.exists())
    return [list(map(int, row)) for row in rows if row[0] != "max"]
