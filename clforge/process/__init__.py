"""The only package that starts programs: without a shell, and under limits that cover the whole process tree."""

from clforge.process.machine import (
    count_usable_cores,
    format_command,
    get_usable_memory,
)
from clforge.process.runner import Cancelled, Ending, Limits, Run, Runner
from clforge.process.threads import map_in_threads
from clforge.process.watchdog import create_temporary_directory

__all__ = [
    "Cancelled",
    "Ending",
    "Limits",
    "Run",
    "Runner",
    "count_usable_cores",
    "create_temporary_directory",
    "format_command",
    "get_usable_memory",
    "map_in_threads",
]
