"""Runs compiles on a dask.distributed cluster. A task carries its source, so workers share no files."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import distributed

from clforge.backends.clang.compile import ReducedInputs, compile_target
from clforge.backends.clang.libraries import write_overlay
from clforge.backends.compiled import CompileResult
from clforge.cache.store import make_cache_key
from clforge.errors import MachineError
from clforge.llvm import discovery
from clforge.llvm.command import Commands
from clforge.llvm.rules import COMPILER_CRASH
from clforge.model.cell import Cell, Recipe, Toolchain
from clforge.process import Limits, Runner, create_temporary_directory

_CONNECT_TIMEOUT = 15
_NO_WORKER_TIMEOUT = 60
_POLL_SECONDS = 5
_WORKER_RUNNER = Runner()  # shared by a worker's threads, so that one memory limit covers them


class Cluster:
    def __init__(self, address: str, cells: Sequence[Cell], notify: Callable[[str], None]) -> None:
        if not find_spec("distributed"):
            raise MachineError("--scheduler needs dask: install clforge with its `cluster` extra.")
        self._address = address
        toolchains = {
            cell.toolchain.name: cell.toolchain for cell in cells if cell.toolchain.backend == "clang"
        }
        with ExitStack() as stack:
            try:
                connect: Any = distributed.Client  # dask has no type annotations here
                self._client = stack.enter_context(connect(address, timeout=_CONNECT_TIMEOUT))
                self._client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT)
            except (OSError, ValueError) as error:
                raise MachineError(f"Cannot use the scheduler at {address}: {error}") from error
            self._thread_counts = self._select_workers(list(toolchains.values()), notify)
            stack.pop_all()
        self.thread_count = sum(self._thread_counts.values())
        self._executor = ThreadPoolExecutor(2 * self.thread_count)  # each worker thread has a task queued
        notify(f"Compiling on {len(self._thread_counts)} workers with {self.thread_count} threads.")

    def close(self) -> None:
        """Pending compiles raise MachineError."""
        self._client.close()
        self._executor.shutdown()

    def start_compile(
        self, commands: Commands, target: str, inputs: ReducedInputs, limits: Limits
    ) -> Future[CompileResult]:
        source = inputs.snapshot.read_bytes() if inputs.snapshot else b""
        arguments = commands.toolchain, commands.recipe, target, source, inputs.libraries, limits
        return self._executor.submit(self._compile_remotely, arguments)

    def _compile_remotely(self, arguments: Sequence[object]) -> CompileResult:
        try:
            # Workers are selected by name, which a restarted worker keeps.
            future = self._client.submit(
                compile_on_worker, *arguments, workers=list(self._thread_counts), pure=False
            )
            last_seen = time.monotonic()
            while time.monotonic() - last_seen < _NO_WORKER_TIMEOUT:  # the scheduler would wait indefinitely
                try:
                    result: CompileResult = future.result(_POLL_SECONDS)
                    return result
                except TimeoutError:
                    if self._list_workers().keys() & self._thread_counts.keys():
                        last_seen = time.monotonic()
        except distributed.KilledWorker:
            finding = COMPILER_CRASH.create_finding("Each worker that ran this compile died.")
            return CompileResult("crashed", findings=(finding,))
        except Exception as error:  # raised by the worker or the connection
            raise MachineError(
                f"A compile on the cluster at {self._address} could not run: {error}"
            ) from error
        raise MachineError(f"The scheduler at {self._address} has lost all its usable workers.")

    def _list_workers(self) -> dict[Any, dict[str, Any]]:
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        return {worker["name"]: worker | {"address": address} for address, worker in workers.items()}

    def _select_workers(self, toolchains: list[Toolchain], notify: Callable[[str], None]) -> dict[Any, int]:
        """The thread count of each compatible worker, by name."""
        workers = self._list_workers()
        reasons = self._client.run(get_incompatibility, toolchains, make_cache_key(), on_error="return")
        thread_counts, refusals = {}, []
        for name, worker in workers.items():
            if reason := reasons.get(worker["address"], "it did not answer"):
                refusals.append(f"Worker {name} was refused: {reason}.")
                notify(refusals[-1])
            else:
                thread_counts[name] = worker["nthreads"]
        if not thread_counts:
            raise MachineError(f"No worker at {self._address} can be used. {' '.join(refusals)}")
        return thread_counts


def get_incompatibility(toolchains: list[Toolchain], version_key: str) -> str | None:
    """The reason why this worker would not produce the client's binaries."""
    if version_key != make_cache_key():
        return "it runs another version of clforge"
    try:
        for toolchain in toolchains:
            _find_local_toolchain(toolchain)
    except MachineError as error:
        return str(error)
    return None


def compile_on_worker(
    expected: Toolchain,
    recipe: Recipe,
    target: str,
    source: bytes,
    libraries: dict[str, bytes],
    limits: Limits,
) -> CompileResult:
    toolchain = _find_local_toolchain(expected)
    with create_temporary_directory() as name:
        directory = Path(name)
        (directory / "snapshot.cl").write_bytes(source)
        overlay = write_overlay(directory / "libraries", libraries, toolchain) if libraries else None
        inputs = ReducedInputs(directory / "snapshot.cl", libraries, overlay)
        return compile_target(
            Commands(toolchain, recipe, {}), target, inputs, _WORKER_RUNNER, directory, directory, limits
        )


def _find_local_toolchain(expected: Toolchain) -> Toolchain:
    others = []
    for toolchain in filter(None, (candidate.toolchain for candidate in discovery.iter_candidates())):
        if toolchain.fingerprint == expected.fingerprint:
            return toolchain
        others.append(f"{toolchain.name} ({toolchain.fingerprint[:8]})")
    required = f"{expected.name} ({expected.fingerprint[:8]})"
    raise MachineError(f"it has {', '.join(others) or 'no toolchain'}, and the build needs {required}")
