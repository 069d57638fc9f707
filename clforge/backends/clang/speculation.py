"""Starts compiles on idle cores before planning has shown which of them are needed."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import RLock

from clforge.backends.clang.compile import ReducedInputs, compile_target
from clforge.backends.compiled import CompileResult
from clforge.backends.context import BuildContext
from clforge.llvm.command import Commands
from clforge.llvm.equivalence import group_candidate_targets

_SPECULATIVE_PRIORITY = -1.0


class CompileQueue:
    """The compiles of one group. A speculative compile reads the original inputs, so its result is always valid."""

    def __init__(self, context: BuildContext, commands: Commands, priority: float) -> None:
        self._context, self._commands, self._priority = context, commands, priority
        self._speculative: dict[str, Future[CompileResult]] = {}
        self._candidates: list[str] = []
        self._lock = RLock()
        self.has_idle_cores = False  # even with a compile for each group of equivalent targets

    def start_speculation(self, targets: list[str], core_count: int) -> None:
        """Keep `core_count` cores busy, first with the targets that need a compile for any source."""
        groups = group_candidate_targets(self._commands.toolchain, targets)
        self.has_idle_cores = core_count >= len(groups) and len(groups) < len(targets)
        # Code generation takes longest for the newest processors, so they start first.
        self._candidates = [group[0] for group in reversed(groups)]
        # The others are needed if the source distinguishes them. Two more cores are left to planning.
        self._candidates += [target for group in groups for target in group[1:]][
            : max(0, core_count - len(groups) - 2)
        ]
        for _ in range(min(core_count, len(targets))):
            self._start_next_candidate()

    def stop_speculation(self) -> None:
        with self._lock:
            self._candidates = []

    def count_unstarted(self, targets: list[str]) -> int:
        return sum(target not in self._speculative for target in targets)

    def start_compile(self, target: str, inputs: ReducedInputs) -> Future[CompileResult]:
        with self._lock:
            self._candidates = [candidate for candidate in self._candidates if candidate != target]
            future = self._speculative.pop(target, None)
        if future and not future.cancel():
            return future
        if self._context.cluster and inputs.snapshot:
            return self._context.cluster.start_compile(
                self._commands, target, inputs, self._context.runner.limits
            )
        return self._context.submit(self._create_task(target, inputs), self._priority)

    def _start_next_candidate(self, finished: Future[CompileResult] | None = None) -> None:
        if finished and (finished.cancelled() or finished.exception() or finished.result().status != "ok"):
            return
        with self._lock, suppress(RuntimeError):  # raised if the run has ended
            if self._candidates:
                target = self._candidates.pop(0)
                future = self._context.submit(
                    self._create_task(target, ReducedInputs()), _SPECULATIVE_PRIORITY
                )
                self._speculative[target] = future
                future.add_done_callback(self._start_next_candidate)

    def _create_task(self, target: str, inputs: ReducedInputs) -> Callable[[], CompileResult]:
        context = self._context
        directories = context.project.directory, context.temporary_directory
        return partial(
            compile_target,
            self._commands,
            target,
            inputs,
            context.runner,
            *directories,
            context.runner.limits,
        )
