"""Runs the clforge command line with each tool replaced by a sleep of its measured CPU time.

A sleeping tool needs no core, so `-j 32` behaves as on 32 cores. The scheduler, the audit and the report run as usual.
A command without a recording runs for real and is recorded. The last line of the output has the number of those,
and the time at which the first compile started.
"""

import atexit
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from clforge.cli.app import main
from clforge.files import hash_bytes
from clforge.process import Cancelled, Run, Runner

RECORDINGS = Path("recordings")
_TEMPORARY_PATH = re.compile(re.escape(os.environ["TMPDIR"]) + r"/.*/(\d+-)?")
_run_tool, _cancelled = Runner.run, threading.Event()
_missed: list[str] = []
_compile_starts: list[float] = []


class Recording(msgspec.Struct):
    arguments: list[str]
    run: Run
    outputs: list[bytes | None]


def replay_tool(runner: Runner, command: Sequence[str | Path], cwd: Path, **options: Any) -> Run:
    start_time, arguments = time.time(), list(map(str, command))
    if "-c" in arguments:
        _compile_starts.append(start_time)
    outputs = [
        Path(cwd, arguments[index + 1]) for index, flag in enumerate(arguments) if flag in ("-o", "-MF")
    ]
    outputs += filter(None, [options.get("stdout")])
    objects = [Path(name).read_bytes() for name in arguments if name.endswith(".o") and "-c" not in arguments]
    key = hash_bytes(msgspec.msgpack.encode([[_TEMPORARY_PATH.sub("", name) for name in arguments], objects]))
    if not (RECORDINGS / key).exists():
        _missed.append(key)
        run = _run_tool(runner, command, cwd, **options)
        contents = [path.read_bytes() if path.exists() else None for path in outputs]
        (RECORDINGS / key).write_bytes(msgspec.msgpack.encode(Recording(arguments, run, contents)))
        return run
    recording = msgspec.msgpack.decode((RECORDINGS / key).read_bytes(), type=Recording)
    renamed = [
        (old.encode(), new.encode())
        for old, new in zip(recording.arguments, arguments, strict=True)
        if old != new
    ]
    for path, data in zip(outputs, recording.outputs, strict=True):
        if data is not None:
            for old, new in renamed if data.isascii() or "-E" in arguments else ():
                data = data.replace(old, new)
            path.write_bytes(data)
    if _cancelled.wait(start_time + recording.run.seconds - time.time()):
        raise Cancelled
    return recording.run


if __name__ == "__main__":
    Runner.run = replay_tool  # type: ignore[method-assign, assignment]
    Runner.cancel = lambda self: _cancelled.set()  # type: ignore[method-assign]
    atexit.register(lambda: print(len(_missed), min(_compile_starts)))
    main()
