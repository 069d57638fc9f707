"""One execution of a memory instruction, and the transfer of its data."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from clforge.emulator.lanes import Lanes
from clforge.emulator.memory.atomics import AtomicOperation
from clforge.emulator.values import U32, UNSIGNED, Value

type AccessKind = Literal["load", "store", "atomic", "permute"]

VERBS = frozendict(load="reads", store="writes", atomic="atomically updates")
_MAX_GRANULE = 16
_MIN_SLICED_LANES = 1024  # below this, a gather costs less than the test for contiguity


class Site(NamedTuple):
    """A memory instruction."""

    id: int
    address: int
    kind: AccessKind
    counter: str  # the wait counter that it increments
    size: int = 0
    atomic: AtomicOperation | None = None
    is_coherent: bool = False  # it bypasses a cache, as volatile and atomic loads and stores do
    is_acquiring: bool = False  # it may observe a signal of another work-item


def get_range(value: Value) -> tuple[int, int]:
    return (int(value.min()), int(value.max())) if value.ndim else (int(value), int(value))


class Access:
    """`offsets` is compressed, signed and relative to a region. `low` and `high` are its extremes."""

    def __init__(self, site: Site, lanes: Lanes, offsets: Value, low: int, high: int, size: int) -> None:
        self.site, self.lanes, self.offsets, self.size = site, lanes, offsets, size
        self.low, self.high, self.end = low, high, high + size
        bits = size | _MAX_GRANULE | (low if low == high else int(np.bitwise_or.reduce(offsets, axis=None)))
        self.granule = bits & -bits  # the largest power of two that divides the size and every offset

    @cached_property
    def flat_offsets(self) -> Value:
        return self.lanes.flatten(self.offsets)

    @cached_property
    def is_ascending(self) -> bool:
        """Whether each lane's bytes follow those of the lane before it, so that none overlap."""
        offsets = self.flat_offsets
        if self.high - self.low < (len(offsets) - 1) * self.size:
            return False
        previous = offsets[:-1] if self.granule == self.size else offsets[:-1] + (self.size - 1)
        return bool((offsets[1:] > previous).all())

    @cached_property
    def is_contiguous(self) -> bool:
        count = self.offsets.size
        return count == self.lanes.count and self.end - self.low == count * self.size and self.is_ascending

    def get_index(self, unit: int) -> Value:
        """Selects the `size // unit` units of each lane, lane by lane."""
        if self.is_contiguous:
            return slice(self.low // unit, self.end // unit)
        index = self.flat_offsets >> unit.bit_length() - 1
        return index if unit == self.size else (index[:, None] + np.arange(self.size // unit)).ravel()

    def read(self, data: Value) -> list[Value]:
        """Returns compressed words, or one narrower value."""
        unit = min(self.granule, 4)
        units, count = data.view(UNSIGNED[unit]), self.size // unit
        if self.low == self.high:
            pieces = list(units[self.low // unit : self.end // unit])
        elif self.offsets.size >= _MIN_SLICED_LANES and self.is_contiguous:
            span = units[self.low // unit : self.end // unit]
            pieces = [span[start::count].copy().reshape(self.offsets.shape) for start in range(count)]
        else:
            index = self.offsets >> unit.bit_length() - 1
            pieces = [units[start:][index] for start in range(count)]
        return join_pieces(pieces)

    def write(self, data: Value, words: Sequence[Value]) -> None:
        """`words` are compressed."""
        unit = min(self.granule, 4)
        units, count = data.view(UNSIGNED[unit]), self.size // unit
        index = (
            slice(self.low // unit, self.end // unit - count + 1, count)
            if self.is_contiguous
            else self.flat_offsets >> unit.bit_length() - 1
        )
        for start, piece in enumerate(split_words(words, self.size, unit)):
            units[start:][index] = self.lanes.flatten(piece) if piece.ndim else piece


def join_pieces(pieces: list[Value]) -> list[Value]:
    """Combines little-endian bytes or halves into words."""
    unit = pieces[0].itemsize
    if unit == 4 or len(pieces) == 1:
        return pieces
    dtype, count = UNSIGNED[min(unit * len(pieces), 4)], 4 // unit
    return [
        sum(
            piece.astype(dtype) << 8 * unit * index
            for index, piece in enumerate(pieces[start : start + count])
        )
        for start in range(0, len(pieces), count)
    ]


def split_words(words: Sequence[Value], size: int, unit: int) -> Sequence[Value]:
    if unit == U32.itemsize:
        return words
    return [(words[start // 4] >> start % 4 * 8).astype(UNSIGNED[unit]) for start in range(0, size, unit)]
