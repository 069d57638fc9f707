"""Decides whether two accesses race.

Shadow memory holds a 64-bit record of an access: from the top, the work-group, the clock, the index of the
work-item in its group, and the site. The clock advances at barriers and at atomic operations.
"""

from math import prod

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.grid import Batch, Grid
from clforge.emulator.lanes import Lanes
from clforge.emulator.loader import LoadedKernel
from clforge.emulator.memory.access import VERBS, Site
from clforge.emulator.results import Violation
from clforge.emulator.rules import DATA_RACE
from clforge.emulator.values import U64, Value, collapse_uniform
from clforge.model.common_rules import WAVE_SIZE

_LOCAL_BITS = 10
_RACE, _MAYBE_SYNCHRONIZED, _MAYBE_ATOMIC, _LOCKSTEP, _BENIGN = range(5)
_EXPLANATIONS = frozendict(
    {
        _MAYBE_SYNCHRONIZED: "This is correct only if the atomic operations between the two form a lock or a signal.",
        _MAYBE_ATOMIC: "This is correct only if both accesses are atomic in the source.",
        _LOCKSTEP: "Only the lockstep of a wavefront of {wave_size} work-items orders the two.",
    }
)


class RaceDetector:
    def __init__(self, kernel: LoadedKernel, grid: Grid, sites: list[Site], max_site_count: int) -> None:
        self._grid, self._sites = grid, sites
        self._wave_size = kernel.architecture.wave_size
        # The compiler removes the barriers of a kernel whose work-groups fit in one wavefront.
        self.trusts_lockstep = (
            kernel.metadata.max_flat_workgroup_size or 1 << _LOCAL_BITS
        ) <= self._wave_size
        # An atomic load or store may compile to a plain one, but OpenCL 1.x has neither.
        self._has_atomic_loads = kernel.is_hip or kernel.metadata.language_version >= (2,)
        group_count = prod(grid.group_counts)
        self._local_shift = max_site_count.bit_length()
        self._clock_shift = self._local_shift + _LOCAL_BITS
        self._group_shift = 64 - group_count.bit_length()
        self._group_mask = np.uint64((1 << 64) - (1 << self._group_shift))
        self.item_mask = self._group_mask | (1 << self._clock_shift) - (1 << self._local_shift)
        self.clock = 1
        # By work-group, the clocks of the last atomic operation and of the last one that read a value.
        self._release_clocks, self._acquire_clocks = np.zeros((2, group_count), U64)
        self._has_atomics = False
        self.violations: dict[tuple[int, ...], Violation] = {}

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch
        groups = (batch.first_group + batch.group_slots).astype(U64)
        self.identifiers = groups << self._group_shift | batch.local_indexes.astype(U64) << self._local_shift
        self._barrier_clocks = np.zeros(batch.group_count, U64)
        self._barrier_clock: Value = np.uint64(0)  # a scalar if all groups agree
        self.epoch_start = 0  # in every running group, a barrier follows all accesses before this clock

    def _advance_clock(self) -> None:
        self.clock += 1
        if self.clock >> self._group_shift - self._clock_shift:
            raise UnsupportedError(
                f"more than {self.clock - 1:,} barriers and atomic steps in a launch of this size"
            )

    def pass_barrier(self, is_released: Value, is_finished: Value) -> None:
        """Both arguments have a flag for each group of the batch."""
        self._advance_clock()
        self._barrier_clocks[is_released | is_finished] = self.clock
        self._barrier_clock = collapse_uniform(self._barrier_clocks)
        self.epoch_start = int(self._barrier_clocks.min())

    def record_synchronization(self, site: Site, lanes: Lanes) -> None:
        self._advance_clock()
        self._has_atomics = True
        waves = lanes.waves if lanes.flags is None else lanes.waves[lanes.flags.any(axis=1)]
        groups = self._batch.first_group + waves // self._batch.waves_per_group
        if site.kind != "load":
            self._release_clocks[groups] = self.clock
        if site.is_acquiring:
            self._acquire_clocks[groups] = self.clock

    def create_records(self, site: Site, lanes: Lanes, clock: int, identifiers: Value) -> Value:
        return lanes.flatten(lanes.select_rows(identifiers)) | np.uint64(clock << self._clock_shift | site.id)

    def find_concurrent(self, previous: Value, records: Value) -> Value | None:
        """Returns the indexes at which no barrier separates `previous` from another work-item's `records`."""
        if not previous.any():
            return None
        is_concurrent = (previous ^ records) & self.item_mask != 0
        if not is_concurrent.any():
            return None
        clocks = self._barrier_clock
        if clocks.ndim:
            clocks = clocks[(records >> self._group_shift) - self._batch.first_group]
        # The record of another group gives a difference that is larger than any clock.
        is_concurrent &= (previous - (records & self._group_mask) >= clocks << self._clock_shift) & (
            previous != 0
        )
        return is_concurrent.nonzero()[0] if is_concurrent.any() else None

    def classify(self, previous: Value, records: Value, is_simultaneous: Value) -> Value:
        """Returns the class of each pair of concurrent accesses. Lockstep does not order simultaneous ones."""
        site_ids = previous & (1 << self._local_shift) - 1
        site = self._get_site(int(records[0]))
        distinct_ids, inverse = np.unique(site_ids, return_inverse=True)
        classes = np.array([self._classify_sites(self._sites[x], site) for x in distinct_ids])[inverse]
        if (classes == _BENIGN).all():
            return classes
        is_same_wave = (previous ^ records) & self.item_mask < self._wave_size << self._local_shift
        is_lockstep = is_same_wave & ~is_simultaneous
        classes = np.maximum(classes, is_lockstep * (_BENIGN if self.trusts_lockstep else _LOCKSTEP))
        if self._has_atomics:
            clocks = (previous & ~self._group_mask) >> self._clock_shift
            is_released = self._release_clocks[previous >> self._group_shift] > clocks
            is_acquired = self._acquire_clocks[records >> self._group_shift] > clocks
            classes = np.maximum(classes, (is_released & is_acquired) * _MAYBE_SYNCHRONIZED)
        return classes

    def _classify_sites(self, *sites: Site) -> int:
        for site, other in (sites, sites[::-1]):
            # A compare-and-swap loop starts with a plain load.
            if site.atomic and (
                other.atomic
                or other.is_coherent
                or (site.atomic.is_compare_and_swap and other.kind == "load")
            ):
                return _BENIGN
        return (
            _MAYBE_ATOMIC
            if self._has_atomic_loads and any(x.atomic or x.is_coherent for x in sites)
            else _RACE
        )

    def _get_site(self, record: int) -> Site:
        return self._sites[record & (1 << self._local_shift) - 1]

    def format_work_item(self, record: int) -> str:
        local_index = record >> self._local_shift & (1 << _LOCAL_BITS) - 1
        return self._grid.format_work_item(record >> self._group_shift, local_index)

    def find_new_conflicts(self, previous: Value, records: Value, classes: Value) -> list[tuple[int, int]]:
        """Returns the class and the index of one example of each class that is not yet reported."""
        examples = zip(*(x.tolist() for x in np.unique(classes, return_index=True)), strict=True)
        return [
            (conflict_class, index)
            for conflict_class, index in examples
            if conflict_class != _BENIGN
            and self._get_key(conflict_class, int(previous[index]), int(records[index]))
            not in self.violations
        ]

    def _get_key(self, conflict_class: int, *records: int) -> tuple[int, ...]:
        return conflict_class, *sorted(self._get_site(record).address for record in records)

    def report_conflict(self, conflict_class: int, previous: int, record: int, location: str) -> None:
        site, other_site = self._get_site(record), self._get_site(previous)
        other = f"{self.format_work_item(previous)} {VERBS[other_site.kind]}"
        is_same_group = previous >> self._group_shift == record >> self._group_shift
        explanation = _EXPLANATIONS.get(conflict_class) or (
            "No barrier lies between the two." if is_same_group else "They are in different work-groups."
        )
        self.violations[self._get_key(conflict_class, previous, record)] = Violation(
            WAVE_SIZE if conflict_class == _LOCKSTEP else DATA_RACE,
            "error" if conflict_class == _RACE else "warning",
            f"{self.format_work_item(record).capitalize()} {VERBS[site.kind]} {location}, which {other}. "
            + explanation.format(wave_size=self._wave_size),
            site.address,
            other_site.address,
            f"{other} it here",
        )
