"""Groups the findings of all cells, so that a report shows each one once."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from clforge.files import hash_bytes
from clforge.model.finding import SEVERITIES, Finding
from clforge.model.manifest import Outcome, group_findings
from clforge.reports.sources import Sources
from clforge.text import format_list

_NUMBER = re.compile(r"\b\d{1,18}(?:,\d{3})*\b")


class FindingGroup(Struct, frozen=True):
    id: str  # stable across builds
    finding: Finding  # the member with the largest numbers in its message
    cells: list[Outcome]
    cells_by_message: dict[str, list[Outcome]]


def group_similar_findings(all_cells: Sequence[Outcome], sources: Sources) -> list[FindingGroup]:
    """Merge a kernel's findings that differ only in numbers. The most severe group comes first."""
    members_by_key: dict[str, list[tuple[Finding, list[Outcome]]]] = {}
    for finding, cells in group_findings(all_cells):
        text = f"{finding.message} {finding.fix}"
        text = _NUMBER.sub("#", text) if finding.kernel else text
        key = repr((finding.rule, finding.severity, finding.file, finding.line, finding.kernel, text))
        members_by_key.setdefault(key, []).append((finding, cells))
    groups = []
    for key, members in members_by_key.items():
        members.sort(key=lambda member: _parse_numbers(member[0].message), reverse=True)
        finding, (first, *_) = members[0]
        if (
            finding.kernel
            and not finding.file
            and (definition := sources.find_definition(first, finding.kernel))
        ):
            finding = replace(finding, file=definition[0], line=definition[1])
        cell_by_id = {cell.id: cell for _, cells in members for cell in cells}
        cells_by_message: dict[str, list[Outcome]] = {}
        for member, cells in members:
            cells_by_message.setdefault(member.message, []).extend(cells)
        groups.append(
            FindingGroup(hash_bytes(key.encode())[:10], finding, list(cell_by_id.values()), cells_by_message)
        )
    return sorted(groups, key=_get_sort_key)


def describe_cells(cells: Sequence[Outcome]) -> str:
    return f"{format_list([cell.program for cell in cells], 3)} on {format_list([cell.target for cell in cells])}"


def _get_sort_key(group: FindingGroup) -> tuple[int, int, str, int]:
    finding = group.finding
    return SEVERITIES.index(finding.severity), -len(group.cells), finding.file or "", finding.line or 0


def _parse_numbers(message: str) -> list[int]:
    return [int(number.replace(",", "")[:18]) for number in _NUMBER.findall(message)]
