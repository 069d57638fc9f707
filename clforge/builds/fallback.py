"""Which variants of a program a driver may compile from source, and with which recipe, on each GPU."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from clforge.builds.drivers import DriverKind, get_source_drivers
from clforge.model.binary import Kernel
from clforge.model.cell import Recipe
from clforge.model.manifest import Outcome, Program
from clforge.model.target import Target, get_processor
from clforge.source.options import iter_macros

ANY_DEVICE = "*"


class SourceVariant(Struct, frozen=True):
    """It requires no more than every binary of the variant does. Loaders check the compiled kernels again."""

    cell: Outcome  # has the variant, matrix values and recipe
    kernels: tuple[Kernel, ...]
    lds_bytes: int
    has_compiled_defines: bool  # some cell passed with these defines
    has_failed: bool  # this GPU's own cell failed to compile
    drivers: tuple[DriverKind, ...]  # those that compile it to the same program
    reason: str | None  # why the other drivers do not

    def without_drivers(self, reasons: Mapping[DriverKind, str]) -> SourceVariant:
        drivers = tuple(driver for driver in self.drivers if driver not in reasons)
        return replace(self, drivers=drivers, reason=next(iter(reasons.values()))) if reasons else self


# By each processor of the catalog and ANY_DEVICE, the most preferred variant first.
type Fallbacks = Mapping[str, Sequence[SourceVariant]]


def plan_fallbacks(program: Program, cells: Sequence[Outcome], targets: Mapping[str, Target]) -> Fallbacks:
    planned: dict[tuple[str, str], Outcome] = {}
    passed: defaultdict[tuple[str, str], list[Outcome]] = defaultdict(list)
    # A processor's own cell takes precedence over that of a generic target.
    for cell in sorted(cells, key=lambda cell: (bool(get_processors(cell, targets)[1:]), get_sort_key(cell))):
        for processor in get_processors(cell, targets):
            planned.setdefault((cell.variant, processor), cell)
        for processor in (*get_processors(cell, targets), ANY_DEVICE):
            passed[cell.variant, processor] += [cell] * cell.passed
    variants = [variant for variant in program.variants if passed[variant, ANY_DEVICE]]
    compiled_defines = {
        (c.variant, _get_macros(c.recipe)) for name in variants for c in passed[name, ANY_DEVICE]
    }

    @cache
    def plan_variant(variant: str, processor: str, wave_size: int | None) -> SourceVariant:
        evidence = passed[variant, processor] or passed[variant, ANY_DEVICE]
        cell = planned.get((variant, processor)) or replace(evidence[0], recipe=program.recipes[variant])
        names = set.intersection(*({kernel.name for kernel in other.kernels} for other in evidence))
        drivers, reason = get_source_drivers(cell.recipe, wave_size)
        rules = {finding.rule for finding in cell.findings if finding.severity == "error"} - {"budget"}
        if cell.kernels and rules and not passed[variant, processor]:  # a driver would compile the same error
            drivers, reason = (), f"it has the error {min(rules)} there"
        return SourceVariant(
            cell,
            tuple(kernel for kernel in evidence[0].kernels if kernel.name in names),
            min(get_lds_bytes(other.kernels) for other in evidence),
            (variant, _get_macros(cell.recipe)) in compiled_defines,
            not passed[variant, processor] and cell.status not in ("ok", "unsupported"),
            drivers,
            reason,
        )

    wave_sizes = {ANY_DEVICE: None} | {name: gpu.wave_sizes[0] for name, gpu in targets.items()}
    return {
        name: [plan_variant(v, name if (v, name) in planned else ANY_DEVICE, wave_size) for v in variants]
        for name, wave_size in wave_sizes.items()
    }


def _get_macros(recipe: Recipe) -> frozenset[tuple[str, str | None]]:
    return frozenset(dict(iter_macros(recipe)).items())


def get_processors(cell: Outcome, targets: Mapping[str, Target]) -> tuple[str, ...]:
    """The cell's own processor, then those that its generic target covers."""
    gpu = targets[get_processor(cell.target)]
    return gpu.name, *(name for name in gpu.covers if name in targets)


def get_lds_bytes(kernels: Sequence[Kernel]) -> int:
    return max((kernel.lds_bytes or 0 for kernel in kernels), default=0)


def get_sort_key(cell: Outcome) -> tuple[str | int, ...]:
    """Orders cells independently of the order in which their builds were given."""
    return *cell.slot, cell.toolchain, cell.sha256 or ""
