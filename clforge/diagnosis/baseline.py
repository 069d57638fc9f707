"""Builds the cells as `build` would, to see which of them fail."""

from collections.abc import Generator, Sequence
from contextlib import closing

from clforge.backends.context import BuildContext
from clforge.cache.inputs import InputTracker
from clforge.config.project import Project
from clforge.diagnosis.failure import LIMIT_STATUSES
from clforge.engine.pipeline import run_cells
from clforge.engine.progress import Progress
from clforge.errors import UsageError
from clforge.model.cell import Cell
from clforge.model.manifest import Outcome, load_build

_MIN_REUSED_SECONDS = 20


def build_baseline(project: Project, cells: Sequence[Cell], progress: Progress) -> list[tuple[Cell, Outcome]]:
    """Once a cell exceeds a limit, the other cells of its variant are skipped: each would take as long."""
    outcomes = {outcome.id: outcome for outcome in _load_previous_failures(project, cells)}
    for outcome in outcomes.values():
        progress.notify(f"{outcome.id}: {outcome.status} in the last build, and nothing has changed since.")
    while True:
        stopped_variants = {
            (outcome.program, outcome.variant)
            for outcome in outcomes.values()
            if outcome.status in LIMIT_STATUSES
        }
        pending = [
            cell
            for cell in cells
            if cell.id not in outcomes and (cell.program, cell.variant) not in stopped_variants
        ]
        if not pending:
            return [(cell, outcomes[cell.id]) for cell in cells if cell.id in outcomes]
        with closing(_iter_outcomes(project, pending, progress)) as finished:
            for outcome in finished:
                outcomes[outcome.id] = outcome
                if outcome.status in LIMIT_STATUSES:
                    break


def build_cells(project: Project, cells: Sequence[Cell], progress: Progress) -> list[Outcome]:
    outcomes = {outcome.id: outcome for outcome in _iter_outcomes(project, cells, progress)}
    return [outcomes[cell.id] for cell in cells]


def _iter_outcomes(project: Project, cells: Sequence[Cell], progress: Progress) -> Generator[Outcome]:
    """Build with every source check, and keep no binary."""
    with (
        BuildContext(project) as context,
        closing(run_cells(cells, context, notify=progress.notify)) as results,
    ):
        yield from (result.outcome for result in results)


def _load_previous_failures(project: Project, cells: Sequence[Cell]) -> list[Outcome]:
    """Slow limit failures of the previous build, if it had the same inputs and no lower limits."""
    try:
        previous = load_build(project.out).manifest
    except UsageError:
        return []
    if (
        not project.cache
        or previous.timeout < project.config.timeout
        or previous.max_memory < project.max_memory
    ):
        return []
    by_id, tracker = {cell.id: cell for cell in cells}, InputTracker(project.directory)
    return [
        outcome
        for outcome in previous.cells
        if outcome.status in LIMIT_STATUSES
        and outcome.seconds > _MIN_REUSED_SECONDS
        and (cell := by_id.get(outcome.id))
        and (cell.recipe, cell.toolchain) == (outcome.recipe, previous.toolchains[outcome.toolchain])
        and (inputs := previous.inputs.get(outcome.inputs or ""))
        and tracker.is_current(inputs)
    ]
