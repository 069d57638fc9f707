"""States which platforms a verdict applies to."""

from collections import defaultdict
from collections.abc import Sequence

from clforge.builds.coverage import PlatformCoverage
from clforge.model.target import RUNTIMES
from clforge.text import format_list

_RUNTIME_TITLES = {"rocm": "ROCm", "windows": "Windows", "amdgpu-pro": "AMDGPU-PRO", "hip": "HIP"}


def describe_scope(rows: Sequence[PlatformCoverage]) -> str:
    """As in `for gfx900, gfx1030 on ROCm, Windows (not covered: gfx900 on Windows)`."""
    covered = [row for row in rows if row.variant]
    if not covered:
        return describe_uncovered(rows)
    runtimes = {row.runtime for row in covered}
    titles = ", ".join(_RUNTIME_TITLES[runtime] for runtime in RUNTIMES if runtime in runtimes)
    return f"for {format_list(row.target for row in covered)} on {titles} {describe_uncovered(rows)}".strip()


def describe_uncovered(rows: Sequence[PlatformCoverage]) -> str:
    """The platforms that lack at least one program, in parentheses. Empty if there are none."""
    uncovered = {(row.target, row.bits, row.runtime): None for row in rows if row.served_by == "nothing"}
    covered = {(row.target, row.bits, row.runtime) for row in rows if row.variant} - uncovered.keys()
    titles_by_targets: defaultdict[str, list[str]] = defaultdict(list)
    for runtime, title in _RUNTIME_TITLES.items():
        targets = format_list(
            f"{bits}-bit {target}" if (target, 32 if bits == 64 else 64, runtime) in covered else target
            for target, bits, row_runtime in uncovered
            if row_runtime == runtime
        )
        titles_by_targets[targets].append(title)
    parts = [f"{targets} on {', '.join(titles)}" for targets, titles in titles_by_targets.items() if targets]
    return f"(not covered: {'; '.join(parts)})" if parts else ""
