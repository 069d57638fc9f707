"""Cleans up after clforge is killed: a separate process that waits for the end of its standard input."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

# Each input line adds a process group or, if negative, removes it. On Windows, Job Objects terminate the tools.
# A directory that is a week old belongs to a run whose watchdog was killed too, as in a power failure.
_SCRIPT = """
import sys
groups = set()
for group in map(int, sys.stdin.buffer):
    groups.add(group) if group > 0 else groups.discard(-group)
import os, time
for group in groups:
    try:
        os.killpg(group, 9)
    except OSError:
        pass
root, prefix = sys.argv[1:]
def is_expired(entry):
    try:
        return entry.name.startswith("clforge-run-") and time.time() - entry.stat().st_mtime > 7 * 86400
    except OSError:
        return False
for attempt in range(50):  # a tool that is being terminated may still write, or hold a file
    paths = [e.path for e in os.scandir(root) if e.name.startswith(prefix) or not attempt and is_expired(e)]
    if not paths:
        break
    import shutil
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
    time.sleep(0.1)
"""
_DIRECTORY_PREFIX = f"clforge-run-{os.urandom(4).hex()}-"
_lock = threading.Lock()
_watchdog: subprocess.Popen[bytes] | None = None


def create_temporary_directory() -> TemporaryDirectory[str]:
    """A temporary directory that is removed even if clforge is killed while its tools run."""
    return TemporaryDirectory(prefix=_DIRECTORY_PREFIX, ignore_cleanup_errors=True)


def start_watchdog() -> None:
    """Called for each tool, so that a run without tools does not pay for a second interpreter."""
    global _watchdog
    with _lock:
        _watchdog = _watchdog or subprocess.Popen(
            (sys.executable, "-I", "-S", "-c", _SCRIPT, gettempdir(), _DIRECTORY_PREFIX),
            cwd=Path(gettempdir()).anchor,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Ctrl+C, or a signal to clforge's group, must not reach it
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # a console of its own
        )
        _watchdog.returncode = 0  # it outlives clforge, which Popen would warn about


def notify_watchdog(signed_group_id: int) -> None:
    if _watchdog and _watchdog.stdin:
        with suppress(BrokenPipeError):
            _watchdog.stdin.write(b"%d\n" % signed_group_id)
