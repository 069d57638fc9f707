"""What limits a kernel's occupancy, and how much less of it allows the next level. Runs no tool."""

from bisect import bisect_left
from math import prod
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from clforge.formats.occupancy import Resource, compute_occupancy, compute_occupancy_limits
from clforge.model.binary import Kernel
from clforge.model.target import Target

type LimitingResource = Literal["vgprs", "sgprs", "lds_bytes", "workgroup_size"]

_FIELDS: frozendict[Resource, LimitingResource] = frozendict(
    {"vgprs": "vgprs", "sgprs": "sgprs", "workgroup": "lds_bytes"}
)
_UNITS = frozendict(vgprs="VGPRs", sgprs="SGPRs", lds_bytes="bytes of local memory")
_MAX_AMOUNT = 1 << 20
_ADVICE = frozendict(
    vgprs=(
        "Keep fewer values live at once: unroll less, shrink private arrays, or load a value just before its use.",
        "`__attribute__((amdgpu_waves_per_eu({next_waves})))` makes clang use fewer registers; check that it "
        "does not spill.",
    ),
    sgprs=("Pass fewer kernel arguments, or unroll less where a loop loads uniform values.",),
    lds_bytes=(
        "Shrink or reuse the local arrays, or share them in a larger work-group with `reqd_work_group_size`.",
    ),
    workgroup_size=(
        "A compute unit runs only whole work-groups, and a limited number of them. Try work-groups of 256.",
    ),
)
_SPILL_ADVICE = (
    "The kernel spills, so it needs more VGPRs than it may use. Keep fewer values live at once, and check "
    "whether an attribute or a work-group size above 256 lowers its register limit."
)


class OccupancyLimit(Struct, frozen=True):
    resource: LimitingResource
    used: int
    ceiling: int | None  # the largest amount that allows more waves; None for the work-group size


class Occupancy(Struct, frozen=True):
    """Waves per SIMD. `limits` is empty at the maximum, and has several elements where resources tie."""

    waves: int
    max_waves: int
    next_waves: int | None  # with every limit at its ceiling
    limits: tuple[OccupancyLimit, ...]
    summary: str
    advice: tuple[str, ...]


def explain_occupancy(kernel: Kernel, gpu: Target, required_waves: int | None = None) -> Occupancy | None:
    """The ceilings are for `required_waves`, by default one more wave. None if the binary has no counts."""
    if not (allowed := compute_occupancy_limits(kernel, gpu)):
        return None
    waves = min(allowed.values())
    goal = min(required_waves or waves + 1, gpu.max_waves)
    limits = tuple(
        _find_limit(kernel, gpu, resource, goal) for resource, count in allowed.items() if count < goal
    )
    next_waves = None
    if limits and all(limit.ceiling is not None for limit in limits):
        reduced = replace(kernel, **{limit.resource: limit.ceiling for limit in limits})
        next_waves = compute_occupancy(reduced, gpu)
    advice = [
        text.format(next_waves=next_waves or goal) for limit in limits for text in _ADVICE[limit.resource]
    ]
    if kernel.vgpr_spills and kernel.scratch_bytes:
        advice = [_SPILL_ADVICE]
    summary = _summarize_limits(limits, next_waves) if limits else "No resource limits it."
    return Occupancy(waves, gpu.max_waves, next_waves, limits, summary, tuple(advice))


def _find_limit(kernel: Kernel, gpu: Target, resource: Resource, goal: int) -> OccupancyLimit:
    field = _FIELDS[resource]

    def misses_goal(amount: int) -> bool:
        return compute_occupancy_limits(replace(kernel, **{field: amount}), gpu)[resource] < goal

    used = getattr(kernel, field) or 0
    if first_missing := bisect_left(range(min(used, _MAX_AMOUNT)), True, key=misses_goal):
        return OccupancyLimit(field, used, first_missing - 1)
    size = prod(kernel.required_workgroup_size or (kernel.max_workgroup_size or 256,))
    return OccupancyLimit("workgroup_size", size, None)


def _summarize_limits(limits: tuple[OccupancyLimit, ...], next_waves: int | None) -> str:
    causes = " and ".join(
        f"{limit.used:,} {_UNITS[limit.resource]}"
        if limit.ceiling is not None
        else f"work-groups of {limit.used}"
        for limit in limits
    )
    if next_waves is None:
        return f"It is limited by {causes}."
    ceilings = " and ".join(
        f"{limit.ceiling:,} {_UNITS[limit.resource]} ({limit.used - limit.ceiling:,} fewer)"
        for limit in limits
        if limit.ceiling is not None
    )
    return f"It is limited by {causes}; {ceilings} would allow {next_waves} waves."
