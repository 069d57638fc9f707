"""The resources that all jobs of one run share."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Self

from clforge.backends.executor import PriorityExecutor
from clforge.cache.inputs import InputTracker
from clforge.cache.store import Cache
from clforge.config.project import Project
from clforge.process import Limits, Run, Runner, count_usable_cores, create_temporary_directory
lazy from clforge.backends.clang.cluster import Cluster


class BuildContext:
    """At most `job_count` tools run at once. The coordinator threads that wait for them do not count."""

    def __init__(
        self,
        project: Project,
        tracker: InputTracker | None = None,
        cluster: Cluster | None = None,
        *,
        run_slow_rules: bool = True,
        is_check_only: bool = False,
    ) -> None:
        self.project, self.cluster = project, cluster
        self.tracker = tracker or InputTracker(project.directory)
        self.run_slow_rules, self.is_check_only = run_slow_rules, is_check_only
        self.job_count = project.config.jobs or count_usable_cores()
        self.runner = Runner(Limits(project.config.timeout, project.max_memory))
        self.coordinators = PriorityExecutor(2 * self.job_count + (cluster.thread_count if cluster else 0))
        self._tools = PriorityExecutor(self.job_count)
        self._file_numbers = count()
        self._locks: dict[object, Lock] = {}
        self._temporary = create_temporary_directory()
        self.temporary_directory = Path(self._temporary.name)
        # Without the user's cache, variants with the same code still compile once.
        self.cache = Cache(None if project.cache else self.temporary_directory / "cache")

    def __enter__(self) -> Self:
        self.tracker.wait_for_clock_tick()
        return self

    def __exit__(self, *_exception: object) -> None:
        with self._temporary:
            self.cancel()
            self.cache.trim()

    def cancel(self) -> None:
        """Kill the running tools, and drop the queued tasks."""
        self.runner.cancel()
        if self.cluster:
            self.cluster.close()
        self._tools.shutdown()
        self.coordinators.shutdown()

    def submit[Result](self, task: Callable[[], Result], priority: float = math.inf) -> Future[Result]:
        """Queue a task that runs tools. Compiles pass their expected seconds; short steps precede them."""
        return self._tools.submit(task, priority)

    def run_tool(self, command: Sequence[str | Path], limits: Limits | None = None) -> Run:
        """Run a tool in the project's directory. Call it from a submitted task."""
        environment = {"TMPDIR": str(self.temporary_directory)}
        return self.runner.run(command, self.project.directory, limits=limits, env=environment)

    def get_temporary_path(self, name: str) -> Path:
        return self.temporary_directory / f"{next(self._file_numbers)}-{name}"

    def get_lock(self, key: object) -> Lock:
        """A thread that needs what another is computing waits on this lock, and then reads the cache."""
        return self._locks.setdefault(key, Lock())
