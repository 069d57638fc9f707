"""Progress on standard error: a live bar on a terminal, and plain lines anywhere else."""

import os
import sys
from collections.abc import Sequence
from typing import Self
lazy import threading
lazy from threading import Timer

lazy import rich.progress
lazy from rich import console, progress

from clforge.cli.terminal import is_terminal, print_line
from clforge.engine.progress import Progress
from clforge.model.cell import Cell
from clforge.model.manifest import Outcome

_BAR_DELAY = 0.3  # a build from the cache finishes before rich would have been imported


class TerminalProgress(Progress):
    def __init__(self, *, print_lines: bool = True) -> None:
        self._is_interactive = is_terminal(sys.stderr) and not os.environ.get("CI")
        self._print_lines = print_lines and not self._is_interactive
        self._done_count = self._total_count = self._failed_count = 0
        self._timer: threading.Timer | None = None
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._bar:
            self._bar.stop()

    def notify(self, message: str) -> None:
        print_line(message, to_stderr=True)

    def start(self, cells: Sequence[Cell]) -> None:
        self._total_count = len(cells)
        for toolchain in {cell.toolchain.name: cell.toolchain for cell in cells}.values():
            print_line(f"Using {toolchain.name} ({toolchain.path})", to_stderr=True)
        if self._is_interactive:
            self._timer = Timer(_BAR_DELAY, self._show_bar)
            self._timer.start()

    def finish(self, outcome: Outcome) -> None:
        self._done_count += 1
        self._failed_count += outcome.status != "ok"
        self._update_bar()
        if self._print_lines and outcome.origin != "cached":
            print_line(
                f"[{self._done_count}/{self._total_count}] {outcome.id}: {outcome.status}", to_stderr=True
            )

    def _show_bar(self) -> None:
        columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
        bar = progress.Progress(
            *columns, "{task.description}", console=console.Console(stderr=True), transient=True
        )
        bar.add_task("", total=self._total_count)
        bar.start()
        self._bar = bar
        self._update_bar()

    def _update_bar(self) -> None:
        if self._bar:
            description = f"[red]{self._failed_count} not ok" if self._failed_count else ""
            self._bar.update(self._bar.task_ids[0], completed=self._done_count, description=description)
