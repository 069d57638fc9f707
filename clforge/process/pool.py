"""Runs CPU-bound Python functions on several cores.

multiprocessing would import the caller's main module again, which breaks a script that has no `__main__` guard.
Here the calling process does the work itself, and workers join in only if it lasts. Each process claims the next
item by creating a file.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clforge.errors import MachineError
from clforge.files import write_atomically
from clforge.process.machine import get_usable_memory
from clforge.process.runner import Cancelled, Limits, Runner
from clforge.process.watchdog import create_temporary_directory

_WORKER_DELAY_SECONDS = 0.1  # shorter work ends before a worker has imported its modules
_POLL_SECONDS = 0.01
_WORK_FILE = "work"


def map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and result as it finishes. `function` and the items must be picklable."""
    if min(jobs, len(items)) <= 1:
        yield from enumerate(map(function, items))
        return
    runner, pending = Runner(Limits(1e6, get_usable_memory())), set(range(len(items)))
    with create_temporary_directory() as name:
        directory = Path(name)
        (directory / _WORK_FILE).write_bytes(pickle.dumps((function, items)))
        workers = [
            threading.Timer(_WORKER_DELAY_SECONDS, _start_worker, (runner, directory))
            for _ in range(min(jobs, len(items)) - 1)
        ]
        try:
            for worker in workers:
                worker.start()
            for index in _claim_indices(directory, len(items)):
                pending.remove(index)
                yield index, function(items[index])
                yield from _collect_results(directory, pending)
            while pending and any(worker.is_alive() for worker in workers):
                time.sleep(_POLL_SECONDS)
                yield from _collect_results(directory, pending)
            yield from _collect_results(directory, pending)
            # A worker died or raised an exception. If that happens again here, the caller sees the cause.
            yield from ((index, function(items[index])) for index in sorted(pending))
        finally:
            runner.cancel()
            for worker in workers:
                worker.cancel()
                worker.join()


def _start_worker(runner: Runner, directory: Path) -> None:
    environment = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
    environment |= {name: value for name, value in os.environ.items() if name.startswith("CLFORGE_")}
    with suppress(Cancelled, MachineError):
        runner.run((sys.executable, "-P", "-m", __name__, directory), directory, env=environment)


def _claim_indices(directory: Path, count: int) -> Iterator[int]:
    for index in range(count):
        try:
            (directory / f"{index}.claim").touch(exist_ok=False)
        except FileExistsError:
            continue
        yield index


def _collect_results(directory: Path, pending: set[int]) -> Iterator[tuple[int, Any]]:
    for path in directory.glob("*.result"):
        result = pickle.loads(path.read_bytes())
        path.unlink()
        pending.remove(int(path.stem))
        yield int(path.stem), result


def _run_worker(directory: Path) -> None:
    function, items = pickle.loads((directory / _WORK_FILE).read_bytes())
    for index in _claim_indices(directory, len(items)):
        write_atomically(directory / f"{index}.result", pickle.dumps(function(items[index])))


if __name__ == "__main__":
    _run_worker(Path(sys.argv[1]))
