"""What changed in the kernels' resources from one run of watch mode to the next."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from clforge.model.binary import Kernel
from clforge.model.manifest import Build
lazy from clforge.tuning.results import IsaReport, KernelAnalysis

type Metrics = dict[str, int | None]  # by label
type MetricsByCell = dict[str, dict[str, Metrics]]  # then by kernel


class KernelChange(NamedTuple):
    kernel: str
    description: str
    is_worse: bool
    cells: list[str]


def measure_build(build: Build) -> MetricsByCell:
    return {
        cell.id: {
            kernel.display_name: _measure_resources(kernel) | {"waves": kernel.occupancy}
            for kernel in cell.kernels
        }
        for cell in build.manifest.cells
        if cell.kernels
    }


def measure_report(report: IsaReport) -> MetricsByCell:
    metrics: MetricsByCell = {}
    for kernel in report.kernels:
        metrics.setdefault(kernel.label, {})[kernel.display_name] = _measure_resources(kernel) | {
            "waves": kernel.occupancy.waves if kernel.occupancy else None,
            "live VGPRs": kernel.peak_live_vgprs,
            "spill stores": kernel.spill_store_count,
            "spill reloads": kernel.spill_reload_count,
            "instructions": len(kernel.instructions),
        }
    return metrics


class ChangeTracker:
    """Compares each cell with its last result that had kernels, so a failed compile loses no baseline."""

    def __init__(self) -> None:
        self._baseline: MetricsByCell = {}

    @property
    def has_baseline(self) -> bool:
        return bool(self._baseline)

    def update(self, metrics: MetricsByCell) -> list[KernelChange]:
        """Returns each distinct change once, with the cells that have it."""
        cells_by_change: dict[tuple[str, str, bool], list[str]] = {}
        for cell, kernels in metrics.items():
            for change in _compare_kernels(self._baseline.get(cell, {}), kernels):
                cells_by_change.setdefault(change, []).append(cell)
        self._baseline |= metrics
        return [KernelChange(*change, cells) for change, cells in cells_by_change.items()]


def _measure_resources(kernel: Kernel | KernelAnalysis) -> Metrics:
    return {
        "VGPRs": kernel.vgprs,
        "SGPRs": kernel.sgprs,
        "AGPRs": kernel.agprs,
        "LDS bytes": kernel.lds_bytes,
        "scratch bytes": kernel.scratch_bytes,
        "spilled VGPRs": kernel.vgpr_spills,
        "spilled SGPRs": kernel.sgpr_spills,
    }


def _compare_kernels(
    old: Mapping[str, Metrics], new: Mapping[str, Metrics]
) -> Iterable[tuple[str, str, bool]]:
    for name, metrics in new.items():
        if name not in old:
            yield name, f"new, with {metrics['VGPRs']} VGPRs and {metrics['waves']} waves", False
        elif changed := {
            label: (before, after)
            for label, after in metrics.items()
            if (before := old[name][label]) is not None and after is not None and before != after
        }:
            description = ", ".join(
                f"{label} {before:,} -> {after:,}" for label, (before, after) in changed.items()
            )
            waves, spills = changed.get("waves", (0, 0)), changed.get("spilled VGPRs", (0, 0))
            yield name, description, waves[1] < waves[0] or spills[1] > spills[0]
    yield from ((name, "removed", False) for name in old if name not in new)
