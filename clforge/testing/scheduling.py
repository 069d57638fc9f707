"""Runs each distinct launch once, on all cores, and caches those that had no finding."""

import time
from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from clforge.cache.store import Cache, make_cache_key
from clforge.files import hash_bytes
from clforge.process.pool import map_unordered
from clforge.resources import PACKAGE
from clforge.testing.launch import Launch, LaunchResult, Output, on_progress, run_launch

_PROGRESS_INTERVAL_SECONDS = 2


class _CacheEntry(Struct, frozen=True):
    """Outputs are entries of their own, since most targets give the same bytes."""

    result: LaunchResult
    output_keys: dict[str, str]


class Scheduler:
    def __init__(self, cache: Cache | None, jobs: int, notify: Callable[[str], None]) -> None:
        self._cache, self._jobs, self._notify = cache, jobs, notify
        self._outputs: dict[str, Output] = {}  # equal outputs share one object
        self._last_notification_time = time.monotonic()
        self._progress_text = ""
        self.results: dict[str, LaunchResult] = {}
        self.executed_keys: set[str] = set()

    def run_launches(self, launches: dict[str, Launch]) -> None:
        """Fill `results`. The keys of `launches` come from `make_launch_key`."""
        keys = [key for key in launches if key not in self.results and not self._load_cached(key)]
        self._progress_text = f"0 of {len(keys)} launches done"
        with on_progress.set(self._report_work_items):
            finished = map_unordered(run_launch, [launches[key] for key in keys], self._jobs)
            for count, (index, result) in enumerate(finished, 1):
                self._store_result(keys[index], result)
                self._progress_text = f"{count} of {len(keys)} launches done"
                self._report_progress(self._progress_text)
        if self._cache:
            self._cache.trim()

    def _load_cached(self, key: str) -> bool:
        if not (self._cache and (entry := self._cache.get(key, _CacheEntry))):
            return False
        for output_key in set(entry.output_keys.values()) - self._outputs.keys():
            if not (output := self._cache.get(output_key, Output)):
                return False
            self._outputs[output_key] = output
        self._set_result(key, entry)
        return True

    def _store_result(self, key: str, result: LaunchResult) -> None:
        output_keys = {name: make_cache_key(output) for name, output in result.outputs.items()}
        entry = _CacheEntry(replace(result, outputs={}), output_keys)
        for name, output_key in output_keys.items():
            self._outputs.setdefault(output_key, result.outputs[name])
        # A finding has source lines, which an edit to a comment moves without changing the binary.
        if self._cache and not result.findings:
            for output_key in output_keys.values():
                if not self._cache.get(output_key, Output):
                    self._cache.put(output_key, self._outputs[output_key])
            self._cache.put(key, entry)
        self._set_result(key, entry)
        self.executed_keys.add(key)

    def _set_result(self, key: str, entry: _CacheEntry) -> None:
        outputs = {name: self._outputs[output_key] for name, output_key in entry.output_keys.items()}
        self.results[key] = replace(entry.result, outputs=outputs)

    def _report_work_items(self, done_count: int, total_count: int) -> None:
        self._report_progress(
            f"{self._progress_text}; {done_count:,} of {total_count:,} work-items of the next"
        )

    def _report_progress(self, text: str) -> None:
        if time.monotonic() - self._last_notification_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_notification_time = time.monotonic()
            self._notify(f"Testing: {text}.")


def make_launch_key(launch: Launch, launch_digest: str, kernel_digest: str) -> str:
    """The variant is part of it, because equal code of two variants can have different source lines."""
    cell = launch.cell
    return make_cache_key(
        _hash_emulator(), launch_digest, kernel_digest, launch.output_names, cell.program, cell.variant
    )


@cache
def _hash_emulator() -> str:
    """The packages that `make_cache_key` does not cover."""
    files = sorted(file for package in ("emulator", "testing") for file in (PACKAGE / package).rglob("*.py"))
    return hash_bytes(b"".join(file.read_bytes() for file in files))
