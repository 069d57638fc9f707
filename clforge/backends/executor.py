"""A thread pool that starts tasks in order of priority."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from queue import PriorityQueue
from typing import Any


class PriorityExecutor:
    def __init__(self, thread_count: int) -> None:
        self._pool = ThreadPoolExecutor(thread_count)
        self._queue: PriorityQueue[tuple[float, int, Callable[[], Any], Future[Any]]] = PriorityQueue()
        self._sequence = count()
        self._is_cancelled = False

    def submit[Result](self, task: Callable[[], Result], priority: float) -> Future[Result]:
        """Higher priorities start first, and equal ones in order of submission."""
        future: Future[Result] = Future()
        self._queue.put((-priority, next(self._sequence), task, future))
        self._pool.submit(self._run_next_task)
        return future

    def shutdown(self) -> None:
        """Cancel the queued tasks, which wakes the threads that wait for them, and join the running ones."""
        self._is_cancelled = True
        self._pool.shutdown()

    def _run_next_task(self) -> None:
        *_, task, future = self._queue.get()
        if self._is_cancelled:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:  # raised again by Future.result
                future.set_exception(error)
