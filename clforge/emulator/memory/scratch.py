"""Private memory. Words of all lanes are interleaved, as on the GPU, so a spill copies one contiguous row."""

from collections.abc import Sequence

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.memory.access import Access, join_pieces, split_words
from clforge.emulator.values import U32, UNSIGNED, Value


class Scratch:
    def __init__(self, size: int, wave_count: int, wave_size: int) -> None:
        self.size = size
        self._words = np.zeros((-(-size // 4), wave_count, wave_size), U32)
        self._lane_offsets = np.arange(0, 4 * wave_count * wave_size, 4).reshape(wave_count, wave_size)

    def execute(self, access: Access, words: Sequence[Value]) -> list[Value]:
        """Takes and returns compressed values."""
        lanes, is_load = access.lanes, access.site.kind == "load"
        if access.site.atomic:
            raise UnsupportedError("an atomic operation on private memory", access.site.address)
        if access.low == access.high and access.granule >= 4 and lanes.flags is None:
            rows = self._words[access.low // 4 : access.end // 4]
            if is_load:
                return [row.take(lanes.waves, axis=0) for row in rows]
            for row, word in zip(rows, words, strict=True):
                row[lanes.waves] = word
            return []
        unit = min(access.granule, 4)
        units, lane_offsets = self._words.ravel().view(UNSIGNED[unit]), lanes.select_rows(self._lane_offsets)
        indexes = [
            (offsets >> 2) * (4 * self._lane_offsets.size) + (offsets & 3) + lane_offsets
            >> unit.bit_length() - 1
            for offsets in (access.offsets + start for start in range(0, access.size, unit))
        ]
        if is_load:
            return join_pieces([units[index] for index in indexes])
        for index, piece in zip(indexes, split_words(words, access.size, unit), strict=True):
            units[index] = piece
        return []
