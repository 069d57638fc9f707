"""Runs tasks that start tools in parallel."""

from collections.abc import Callable, Iterable
lazy from concurrent.futures import ThreadPoolExecutor

from clforge.process.machine import count_usable_cores
from clforge.process.runner import Runner


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], runner: Runner, job_count: int | None = None
) -> list[Result]:
    """Returns the results in order. An exception or an interrupt cancels `runner`, which `function` uses."""
    with ThreadPoolExecutor(job_count or count_usable_cores()) as pool:
        try:
            return list(pool.map(function, items))
        except BaseException:
            runner.cancel()
            pool.shutdown(cancel_futures=True)
            raise
