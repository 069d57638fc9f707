"""The work-items of a launch, and their division into batches of whole work-groups."""

import operator
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from clforge.emulator.loader import LoadedKernel
from clforge.emulator.values import U32, Value, collapse_uniform
from clforge.errors import UsageError

type Sizes = int | Sequence[int]

_DEFAULT_GROUP_SIZE = 256
MAX_GROUP_COUNT = 1 << 24


class Grid(NamedTuple):
    """Each tuple has three elements."""

    dimension_count: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    global_offset: tuple[int, ...]

    @property
    def group_counts(self) -> tuple[int, ...]:
        return tuple(-(-total // size) for total, size in zip(self.global_size, self.local_size, strict=True))

    def get_group_sizes(self, group_ids: Sequence[Value]) -> list[Value]:
        """The last group of a dimension may be smaller."""
        return [
            np.minimum(total - index * size, size) if total % size else size
            for index, total, size in zip(group_ids, self.global_size, self.local_size, strict=True)
        ]

    def format_work_item(self, group: int, local_index: int) -> str:
        group_ids = _split_index(group, self.group_counts)
        local_ids = _split_index(local_index, self.get_group_sizes(group_ids))
        parts = zip(group_ids, self.local_size, local_ids, self.global_offset, strict=True)
        ids = [str(index * size + local + offset) for index, size, local, offset in parts]
        return f"work-item {ids[0] if self.dimension_count == 1 else f'({", ".join(ids[: self.dimension_count])})'}"


def _split_index(index: Value, sizes: Sequence[Value]) -> tuple[Value, Value, Value]:
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


def _parse_sizes(
    name: str, sizes: Sizes, minimum: int, dimension_count: int | None = None
) -> tuple[int, ...]:
    try:
        values = tuple(map(operator.index, sizes if np.iterable(sizes) else (sizes,)))
    except TypeError:
        values = ()
    if not 1 <= len(values) <= 3 or not all(minimum <= value < 1 << 32 for value in values):
        raise UsageError(f"{name} must be 1 to 3 integers from {minimum} to 2**32 - 1, not {sizes!r}.")
    if dimension_count not in (None, len(values)):
        raise UsageError(f"{name} {values} must have as many dimensions as global_size ({dimension_count}).")
    return values


def _choose_local_size(global_size: Sequence[int], limit: int) -> tuple[int, ...]:
    sizes = []
    for total in global_size:
        sizes.append(next(size for size in range(min(limit, total), 0, -1) if total % size == 0))
        limit //= sizes[-1]
    return tuple(sizes)


def create_grid(
    kernel: LoadedKernel, global_size: Sizes, local_size: Sizes | None, global_offset: Sizes | None
) -> Grid:
    """Refuses the sizes that a runtime refuses."""
    metadata = kernel.metadata
    totals = _parse_sizes("global_size", global_size, 1)
    count, required = len(totals), metadata.reqd_workgroup_size
    limit = min(metadata.max_flat_workgroup_size or _DEFAULT_GROUP_SIZE, kernel.gpu.max_workgroup_size)
    if local_size is not None:
        sizes = _parse_sizes("local_size", local_size, 1, count)
    else:
        sizes = required[:count] if required else _choose_local_size(totals, min(limit, _DEFAULT_GROUP_SIZE))
    offsets = () if global_offset is None else _parse_sizes("global_offset", global_offset, 0, count)
    grid = Grid(count, (*totals, 1, 1)[:3], (*sizes, 1, 1)[:3], (*offsets, 0, 0, 0)[:3])
    if required and grid.local_size != required:
        raise UsageError(f"local_size is {sizes}, but '{metadata.name}' requires {required}.")
    if prod(sizes) > limit:
        raise UsageError(
            f"local_size {sizes} has {prod(sizes)} work-items, but '{metadata.name}' allows {limit}."
        )
    is_uniform = kernel.is_hip or metadata.uniform_work_group_size or metadata.language_version < (2,)
    if is_uniform and any(total % size for total, size in zip(totals, sizes, strict=True)):
        raise UsageError(f"global_size {totals} is not a multiple of local_size {sizes}.")
    if (group_count := prod(grid.group_counts)) > MAX_GROUP_COUNT:
        raise UsageError(
            f"global_size {totals} has {group_count:,} work-groups; the limit is {MAX_GROUP_COUNT:,}."
        )
    return grid


class Batch:
    """Consecutive work-groups that execute together. Arrays have one row for each wavefront."""

    def __init__(self, grid: Grid, wave_size: int, first_group: int, group_count: int) -> None:
        self.grid, self.wave_size, self.first_group, self.group_count = (
            grid,
            wave_size,
            first_group,
            group_count,
        )
        self.waves_per_group = -(-prod(grid.local_size) // wave_size)
        self.wave_count = group_count * self.waves_per_group
        self.group_slots, self.wave_ids = np.divmod(np.arange(self.wave_count)[:, None], self.waves_per_group)

    @cached_property
    def group_ids(self) -> tuple[Value, ...]:
        return _split_index(self.first_group + self.group_slots, self.grid.group_counts)

    @cached_property
    def local_indexes(self) -> Value:
        return self._repeat_for_groups(self._group_indexes)

    @cached_property
    def _group_indexes(self) -> Value:
        return np.arange(self.waves_per_group * self.wave_size, dtype=U32).reshape(-1, self.wave_size)

    def _repeat_for_groups(self, value: Value) -> Value:
        return np.tile(value, (self.group_count, 1))

    def get_local_ids(self) -> tuple[list[Value], Value]:
        """Returns the three local IDs, and the flags of the lanes that hold a work-item."""
        sizes = self.grid.get_group_sizes(self.group_ids)
        is_uniform = tuple(map(type, sizes)) == (int, int, int)
        indexes = self._group_indexes if is_uniform else self.local_indexes
        flags = indexes < prod(sizes)
        ids = [collapse_uniform((value * flags).astype(U32)) for value in _split_index(indexes, sizes)]
        if not is_uniform:
            return ids, flags
        return [self._repeat_for_groups(x) if x.ndim else x for x in ids], self._repeat_for_groups(flags)

    def format_work_item(self, wave: int, lane: int) -> str:
        slot, wave_id = divmod(int(wave), self.waves_per_group)
        return self.grid.format_work_item(self.first_group + slot, wave_id * self.wave_size + int(lane))
