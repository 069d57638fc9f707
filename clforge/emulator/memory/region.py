"""A buffer or the LDS of a batch, with the shadow state that finds races on it.

Each granule has a record of its last write, and of the highest and the lowest work-item that read it. A
granule is as large as the accesses allow. Reads wait in a log until a write needs them, so those of a buffer
that is never written cost almost nothing.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.memory.access import Access
from clforge.emulator.memory.races import RaceDetector
from clforge.emulator.values import U8, U64, Value, join_words

RECORD_BYTES = 3 * U64.itemsize  # for each granule
_PADDING = 64  # a widened load may read this far past the end
_MAX_LOGGED_LANES = 1 << 20
_MIN_LOGGED_LANES = 1 << 10  # what a log entry counts as, however few lanes it has


class ReadsDiscardedError(Exception):
    """A write follows reads that were dropped from the log. The launch must restart and keep all reads."""


class Region:
    """`format_location` describes a byte offset. A region without a `detector` has no shadow state."""

    def __init__(
        self, size: int, format_location: Callable[[int], str], detector: RaceDetector | None = None
    ) -> None:
        self.size, self.format_location, self.detector = size, format_location, detector
        self.data = np.zeros(size + -size % 16 + _PADDING, U8)
        self.is_written = False
        self.keeps_reads = False
        self.reserve_memory: Callable[[int], None] = lambda _: None
        self._granule = 16
        self._records: list[Value] = []  # the writes; then the highest readers, and the lowest inverted
        self._written_range = self._read_range = (size, 0)
        self._log: list[tuple[Access, int, Value]] = []
        self._logged_lanes = 0
        self._has_discarded_reads = False

    def execute(self, access: Access, words: Sequence[Value]) -> list[Value]:
        """Takes and returns compressed values."""
        site = access.site
        if site.kind == "load":
            if self.detector:
                self._record_read(self.detector, access)
            return access.read(self.data)
        self.is_written = True
        results: list[Value] = []

        def write() -> None:
            if site.atomic:
                results.extend(self._update_atomically(access, words))
            else:
                access.write(self.data, words)

        if self.detector:
            self._record_write(self.detector, access, words, write)
        else:
            write()
        return results

    def _update_atomically(self, access: Access, words: Sequence[Value]) -> list[Value]:
        atomic, words = access.site.atomic, [access.lanes.flatten(word) for word in words]
        assert atomic
        if access.granule < access.size:
            raise UnsupportedError("a misaligned atomic operation", access.site.address)
        operands = list(map(join_words, words[::2], words[1::2], strict=False)) if access.size == 8 else words
        old = atomic.apply(
            self.data.view(atomic.dtype),
            access.flat_offsets // access.size,
            [operand.view(atomic.dtype) for operand in operands],
            access.site.is_acquiring,
        )
        return [] if old is None else list(old.view(np.uint32).reshape(len(old), -1).T.copy())

    def clear_history(self) -> None:
        """A barrier has ordered all accesses so far before all later ones."""
        self._log, self._logged_lanes, self._has_discarded_reads = [], 0, False
        self._written_range = self._read_range = (self.size, 0)

    def get_written_flags(self, access: Access | None = None) -> Value:
        """Returns a row of flags for each lane of `access`, or one flag for each granule of the region."""
        if access is None:
            return self._records[0][: self.size // self._granule] != 0
        self._refine_granule(access.granule)
        return (self._records[0][access.get_index(self._granule)] != 0).reshape(access.lanes.count, -1)

    def _allocate_records(self) -> None:
        self.reserve_memory(U64.itemsize * len(self.data) // self._granule)
        self._records.append(np.zeros(len(self.data) // self._granule, U64))

    def _refine_granule(self, granule: int) -> None:
        if granule < self._granule:
            factor, self._granule = self._granule // granule, granule
            self.reserve_memory(sum(records.nbytes for records in self._records) * (factor - 1))
            self._records = [records.repeat(factor) for records in self._records]
        if not self._records:
            self._allocate_records()

    def _repeat_for_granules(self, access: Access, values: Value) -> Value:
        """Repeats each lane's value for each of its granules."""
        return values if access.size == self._granule else values.repeat(access.size // self._granule)

    def _create_records(
        self, detector: RaceDetector, access: Access, clock: int, identifiers: Value
    ) -> Value:
        self._refine_granule(access.granule)
        return self._repeat_for_granules(
            access, detector.create_records(access.site, access.lanes, clock, identifiers)
        )

    def _record_read(self, detector: RaceDetector, access: Access) -> None:
        if _overlaps_span(self._written_range, access):
            records = self._create_records(detector, access, detector.clock, detector.identifiers)
            previous = self._records[0][access.get_index(self._granule)]
            self._report(detector, access, previous, records, detector.find_concurrent(previous, records))
        if self._has_discarded_reads:
            return
        self._log.append((access, detector.clock, detector.identifiers))
        self._logged_lanes += max(access.lanes.count, _MIN_LOGGED_LANES)
        if self._logged_lanes > _MAX_LOGGED_LANES:
            if self.keeps_reads or self._written_range[1]:
                self._flush_log(detector)
            else:
                self._log, self._has_discarded_reads = [], True

    def _flush_log(self, detector: RaceDetector) -> None:
        for access, clock, identifiers in self._log:
            records = self._create_records(detector, access, clock, identifiers)
            index = access.get_index(self._granule)
            while len(self._records) < 3:
                self._allocate_records()
            for readers, keys in zip(self._records[1:], (records, records ^ detector.item_mask), strict=True):
                if isinstance(index, slice):
                    np.maximum(readers[index], keys, out=readers[index])
                else:
                    np.maximum.at(readers, index, keys)
            self._read_range = _extend_span(self._read_range, access)
        self._log, self._logged_lanes = [], 0

    def _record_write(
        self, detector: RaceDetector, access: Access, words: Sequence[Value], write: Callable[[], None]
    ) -> None:
        if self._has_discarded_reads:
            raise ReadsDiscardedError
        if self._log:
            if access.is_ascending:  # the write's record supersedes a read of the same bytes by the same lane
                self._log = [entry for entry in self._log if not _is_same_footprint(entry[0], access)]
            self._flush_log(detector)
        records = self._create_records(detector, access, detector.clock, detector.identifiers)
        index = access.get_index(self._granule)
        writes = self._records[0]
        is_atomic = access.site.atomic is not None

        def check_writes(previous: Value, conflicts: Value | None, is_simultaneous: bool) -> None:
            if conflicts is not None and not is_atomic:  # storing the value that is already there is benign
                conflicts = conflicts[self._find_differences(access, words)[conflicts]]
            self._report(detector, access, previous, records, conflicts, np.bool_(is_simultaneous))

        if _overlaps_span(self._written_range, access):
            previous = writes[index]
            check_writes(previous, detector.find_concurrent(previous, records), False)
        write()
        writes[index] = records
        self._written_range = _extend_span(self._written_range, access)
        is_shared = np.False_
        if not is_atomic and not access.is_ascending:
            winners = writes[index]
            if (is_overwritten := winners != records).any():
                check_writes(winners, is_overwritten.nonzero()[0], True)
                # Lanes that read a value and then all store it lose updates, even in lockstep.
                is_shared = is_overwritten & (not detector.trusts_lockstep)
        if _overlaps_span(self._read_range, access):
            highest, inverted = (readers[index] for readers in self._records[1:])
            for previous in (highest, (inverted ^ detector.item_mask) * (inverted != 0)):
                self._report(
                    detector,
                    access,
                    previous,
                    records,
                    detector.find_concurrent(previous, records),
                    is_shared,
                )

    def _find_differences(self, access: Access, words: Sequence[Value]) -> Value:
        pairs = zip(access.read(self.data), words, strict=True)
        differs = reduce(np.logical_or, (old != new.astype(old.dtype) for old, new in pairs))
        return self._repeat_for_granules(access, access.lanes.flatten(differs))

    def _report(
        self,
        detector: RaceDetector,
        access: Access,
        previous: Value,
        records: Value,
        conflicts: Value | None,
        is_simultaneous: Value = np.False_,
    ) -> None:
        if conflicts is None or not len(conflicts):
            return
        previous, records = previous[conflicts], records[conflicts]
        classes = detector.classify(
            previous, records, is_simultaneous[conflicts] if is_simultaneous.ndim else is_simultaneous
        )
        for conflict_class, index in detector.find_new_conflicts(previous, records, classes):
            lane, granule_index = divmod(int(conflicts[index]), access.size // self._granule)
            location = self.format_location(int(access.flat_offsets[lane]) + granule_index * self._granule)
            detector.report_conflict(conflict_class, int(previous[index]), int(records[index]), location)


def _overlaps_span(span: tuple[int, int], access: Access) -> bool:
    return access.low < span[1] and span[0] < access.end


def _extend_span(span: tuple[int, int], access: Access) -> tuple[int, int]:
    return min(span[0], access.low), max(span[1], access.end)


def _is_same_footprint(read: Access, write: Access) -> bool:
    return (
        read.lanes is write.lanes
        and (read.low, read.end, read.size) == (write.low, write.end, write.size)
        and ((read.is_contiguous and write.is_contiguous) or np.array_equal(read.offsets, write.offsets))
    )
