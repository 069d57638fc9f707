"""The lanes that execute an instruction."""

from functools import cached_property

import numpy as np

from clforge.emulator.values import MAX_WHERE_SIZE, U32, Value, unpack_lanes


def broadcast(value: Value, shape: tuple[int, ...]) -> Value:
    """Returns a contiguous array of `shape`."""
    if value.shape == shape:
        return value
    result = np.empty(shape, value.dtype)
    result[...] = value
    return result


class Lanes:
    """The active lanes of some wavefronts. `flags` is None if all are active.

    A *compressed* value has only the active lanes: it is any value if all are, and otherwise a scalar or 1-D.
    """

    def __init__(self, waves: Value, lane_count: int, flags: Value | None = None) -> None:
        self.waves, self.flags = waves, flags  # `waves` holds ascending indexes into the batch
        self.shape = (len(waves), lane_count)

    @cached_property
    def indexes(self) -> Value:
        return self.get_flags().ravel().nonzero()[0]

    @cached_property
    def count(self) -> int:
        return self.shape[0] * self.shape[1] if self.flags is None else len(self.indexes)

    @property
    def is_empty(self) -> bool:
        return not self.count

    @cached_property
    def _word_masks(self) -> Value:
        return -self.get_flags().astype(U32)

    def get_flags(self) -> Value:
        return np.ones(self.shape, bool) if self.flags is None else self.flags

    def restrict(self, flags: Value) -> Lanes:
        return Lanes(self.waves, self.shape[1], self.get_flags() & flags)

    def mask_flags(self, flags: Value) -> Value:
        return flags if self.flags is None else flags & self.flags

    def merge(self, new: Value, old: Value) -> Value:
        """Returns the words of `new` in active lanes and those of `old` in the others."""
        if self.flags is None:
            return new
        if self.flags.size <= MAX_WHERE_SIZE:
            return np.where(self.flags, new, old)
        return old ^ (old ^ new) & self._word_masks

    def compress(self, value: Value) -> Value:
        if self.flags is None or value.ndim == 0:
            return value
        return broadcast(value, self.shape).ravel()[self.indexes]

    def flatten(self, compressed: Value) -> Value:
        """Returns one element for each active lane."""
        return broadcast(compressed, self.shape if self.flags is None else self.indexes.shape).ravel()

    def expand(self, compressed: Value) -> Value:
        """Inverts `compress`, and `flatten`. Inactive lanes are unspecified."""
        if compressed.ndim != 1:
            return compressed
        if self.flags is None:
            return compressed.reshape(self.shape)
        result = np.zeros(self.shape, compressed.dtype)
        result.ravel()[self.indexes] = compressed
        return result

    def select_rows(self, table: Value) -> Value:
        """Compresses a table that has a row for each wavefront of the batch."""
        return self.compress(table if len(table) == len(self.waves) else table[self.waves])


class FirstLanes(Lanes):
    """One lane for each wavefront, to which a scalar load is attributed: its first active lane, or lane 0."""

    def __init__(self, lanes: Lanes) -> None:
        super().__init__(lanes.waves, 1)
        self._lanes = lanes

    def restrict(self, flags: Value) -> Lanes:
        restricted = FirstLanes(self._lanes)
        restricted.flags = self.get_flags() & flags
        return restricted

    def select_rows(self, table: Value) -> Value:
        return self.compress(table[self.waves, self._lanes.get_flags().argmax(axis=1)][:, None])


def create_lanes(waves: Value, masks: Value) -> Lanes:
    """`masks` is the value of EXEC."""
    lane_count = 8 * masks.itemsize
    if int(masks.min() if masks.ndim else masks) == (1 << lane_count) - 1:
        return Lanes(waves, lane_count)
    return Lanes(waves, lane_count, broadcast(unpack_lanes(masks), (len(waves), lane_count)))
