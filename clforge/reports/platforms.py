"""Summarizes the coverage of every known GPU, so that the page can answer for one that was not built."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from clforge.builds.build_set import BuildSet
from clforge.builds.coverage import Coverage
from clforge.model.manifest import Outcome
from clforge.model.target import Runtime, get_processor

State = Literal["nothing", "source", "caveat", "binary", "no-driver"]
_STATES: tuple[State, ...] = get_args(State)  # worst first


class ProgramGroup(Struct, frozen=True):
    """The programs that have one state and reason on a platform, with a cell of the first."""

    state: State
    programs: tuple[str, ...]  # empty if all programs are in this group
    cell: str | None
    reason: str | None
    fix: str | None


class Platform(NamedTuple):
    target: str
    bits: int
    runtime: Runtime
    is_built: bool
    groups: tuple[ProgramGroup, ...]  # worst first


def iter_platforms(build_set: BuildSet) -> Iterator[Platform]:
    built_targets = {row.target for row in build_set.coverage}
    processors = set(map(get_processor, built_targets))
    other_targets = [
        name for name, gpu in build_set.catalog.items() if name not in processors and not gpu.covers
    ]
    cell_by_id = {cell.id: cell for cell in build_set.cells}
    platforms: defaultdict[tuple[str, int, Runtime], list[Coverage]] = defaultdict(list)
    for row in (*build_set.coverage, *build_set.get_coverage(other_targets)):
        platforms[row.target, row.bits, row.runtime].append(row)
    for (target, bits, runtime), rows in platforms.items():
        yield Platform(target, bits, runtime, target in built_targets, _group_programs(rows, cell_by_id))


def _group_programs(rows: list[Coverage], cell_by_id: Mapping[str, Outcome]) -> tuple[ProgramGroup, ...]:
    members: defaultdict[tuple[State, str | None], list[Coverage]] = defaultdict(list)
    for row in rows:
        members[_describe_row(row, cell_by_id)].append(row)
    groups = [
        ProgramGroup(
            state,
            tuple(" ".join((row.program, *map("=".join, row.matrix.items()))) for row in group)
            if len(members) > 1
            else (),
            next(iter((*group[0].cells, *reversed(group[0].candidates))), None) if reason else None,
            reason,
            _get_fix(group[0]) if state == "nothing" else None,
        )
        for (state, reason), group in members.items()
    ]
    return tuple(sorted(groups, key=lambda group: _STATES.index(group.state)))


def _get_fix(row: Coverage) -> str | None:
    """Return the fix for a platform that is not covered. A failed cell's fix is on its own page."""
    if row.reason:
        return row.reason.fix
    alternative = "" if row.runtime == "hip" else ", or build with `--source-fallback`"
    return None if row.candidates else f"Add {row.target} to the targets{alternative}."


def _describe_row(row: Coverage, cell_by_id: Mapping[str, Outcome]) -> tuple[State, str | None]:
    """Return the state, and the reason for a gap or a caveat."""
    if row.served_by == "nothing":
        errors = (cell_by_id[cell_id].first_error for cell_id in reversed(row.candidates))
        return "nothing", row.reason.message if row.reason else next(errors, None)
    for verdict in cell_by_id[row.cells[0]].verdicts if row.served_by == "binary" else ():
        if (verdict.runtime, verdict.result) == (row.runtime, "caveat"):
            return "caveat", verdict.reason
    return row.served_by, None
