"""The summary that a build prints."""

from collections import Counter
from collections.abc import Iterable, Sequence

from clforge.cli.terminal import print_finding, print_line, print_table
from clforge.model.manifest import Build, Outcome, group_findings
from clforge.text import format_list

_MAX_NAMES = 40
_MAX_TABLE_ROWS = 64
_MAX_WARNINGS = 50
_RESOURCE_FIELDS = ("vgprs", "lds_bytes", "scratch_bytes", "vgpr_spills")


def print_findings(build: Build, *, verbose: bool) -> None:
    """Each finding once, with the targets that it affects."""
    cells = build.manifest.cells
    groups = group_findings(cells)
    error_count = sum(finding.severity == "error" for finding, _ in groups)
    shown = groups if verbose else groups[: error_count + _MAX_WARNINGS]
    targets_by_program: dict[str, dict[str, None]] = {}
    for cell in cells:
        targets_by_program.setdefault(cell.program, {})[cell.target] = None
    has_several_widths = len({cell.bits for cell in cells}) > 1
    variant_counts = Counter(program for program, _ in {(cell.program, cell.variant) for cell in cells})
    for finding, affected in shown:
        targets = dict.fromkeys(cell.target for cell in affected)
        programs = dict.fromkeys(cell.program for cell in affected)
        unaffected = [
            name for program in programs for name in targets_by_program[program] if name not in targets
        ]
        scope = (
            format_list(targets, _MAX_NAMES)
            if unaffected or len(targets) <= 8
            else f"all {len(targets)} targets"
        )
        axes = (
            (len(targets_by_program) > 1, programs),
            (variant_counts[affected[0].program] > 1, (cell.variant for cell in affected)),
            (has_several_widths, (f"{cell.bits}-bit" for cell in affected)),
            (len(build.manifest.toolchains) > 1, (cell.toolchain for cell in affected)),
        )
        if qualifiers := [format_list(values, _MAX_NAMES) for varies, values in axes if varies]:
            scope += f" ({'; '.join(qualifiers)})"
        if unaffected and finding.rule == "target-feature":
            scope += f"\n  not on: {', '.join(dict.fromkeys(unaffected))}"
        print_finding(finding, scope, build.project)
    if hidden_count := len(groups) - len(shown):
        print_line(f"{hidden_count} more warnings and notes are in the report, and shown by --verbose.")
    if groups:
        print_line()


def print_cells(cells: Sequence[Outcome], *, verbose: bool) -> None:
    """A row for each cell, or for each program when there are many. Resources are the worst kernel's."""
    groups: dict[str, list[Outcome]] = {}
    is_row_per_cell = verbose or len(cells) <= _MAX_TABLE_ROWS
    for cell in cells:
        groups.setdefault(cell.id if is_row_per_cell else cell.program, []).append(cell)
    header = ["cell" if is_row_per_cell else "program", "status"]
    header += ["VGPRs", "LDS", "scratch", "spills", "waves", "time"]
    print_table(header, ((name, *_get_metrics(group)) for name, group in groups.items()))


def format_status_counts(cells: Iterable[Outcome]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(cell.status for cell in cells).items())


def _get_metrics(cells: list[Outcome]) -> tuple[object, ...]:
    def get_values(name: str) -> list[int]:
        return [value for kernel in kernels if (value := getattr(kernel, name)) is not None]

    kernels = [kernel for cell in cells for kernel in cell.kernels]
    compiled = [cell.seconds for cell in cells if cell.origin == "compiled"]
    return (
        format_status_counts(cells) if len(cells) > 1 else cells[0].status,
        *(max(get_values(name), default=None) for name in _RESOURCE_FIELDS),
        min(get_values("occupancy"), default=None),
        f"{sum(compiled):.2f} s" if compiled else cells[0].origin,
    )
