"""The output of `--watch`."""

import time
from collections.abc import Callable, Iterable

import msgspec

from clforge.cli.terminal import print_bytes, print_line
from clforge.engine.progress import Progress
from clforge.errors import ClforgeError
from clforge.text import format_list
from clforge.tuning.changes import ChangeTracker, MetricsByCell

_MAX_CHANGES = 40


class WatchProgress(Progress):
    """Prints each notice once, and no progress."""

    def __init__(self) -> None:
        self._messages: set[str] = set()

    def notify(self, message: str) -> None:
        if message not in self._messages:
            self._messages.add(message)
            print_line(message, to_stderr=True)


def print_watch_results[Result](
    results: Iterable[Result | ClforgeError],
    print_result: Callable[[Result], None],
    measure_result: Callable[[Result], MetricsByCell],
    get_document: Callable[[Result], object] | None,
) -> None:
    """With `get_document`, each result is one line of JSON."""
    tracker = ChangeTracker()
    for result in results:
        if isinstance(result, ClforgeError):
            print_line(f"error: {result}", "error", to_stderr=True)
        elif get_document:
            print_bytes(msgspec.json.encode(get_document(result)) + b"\n")
        else:
            print_result(result)
            _print_changes(tracker, measure_result(result))
        print_line(f"[{time.strftime('%H:%M:%S')}] Watching for changes. Ctrl+C stops.\n", to_stderr=True)


def _print_changes(tracker: ChangeTracker, metrics: MetricsByCell) -> None:
    has_baseline, changes = tracker.has_baseline, tracker.update(metrics)
    if not (has_baseline and metrics):
        return
    print_line("\nChanges:" if changes else "\nNo change in registers, spills or occupancy.")
    for change in sorted(changes, key=lambda change: not change.is_worse)[:_MAX_CHANGES]:
        scope = f" ({format_list(change.cells, 3)})" if len(metrics) > 1 else ""
        print_line(f"  {change.kernel}: {change.description}{scope}", "warning" if change.is_worse else None)
    if len(changes) > _MAX_CHANGES:
        print_line(f"  and {len(changes) - _MAX_CHANGES} more")
