"""The registers of a batch of wavefronts, and of the cohort among them that is running."""

from typing import TYPE_CHECKING

import numpy as np

from clforge.emulator.lanes import Lanes, create_lanes
from clforge.emulator.values import Value, collapse_uniform

if TYPE_CHECKING:
    from clforge.emulator.memory.system import MemorySystem

_UNDEFINED_WORD = np.uint32(0)


class RegisterFile(dict[str, Value]):
    """Values by register name, for all wavefronts of a batch."""

    def __init__(self, wave_count: int, wave_size: int) -> None:
        self.wave_count, self.wave_size = wave_count, wave_size
        self.unshared: set[str] = set()  # the registers whose arrays may be modified in place

    def __missing__(self, name: str) -> Value:
        return _UNDEFINED_WORD

    def store_rows(self, name: str, waves: Value, value: Value) -> None:
        old = self[name]
        if old.ndim == value.ndim == 0 and old == value:
            return
        column_count = max(item.shape[1] if item.ndim else 1 for item in (old, value))
        if name not in self.unshared or old.shape[1] < column_count:
            self[name] = np.empty((self.wave_count, column_count), value.dtype)
            self[name][...] = old
            self.unshared.add(name)
        self[name][waves] = value


class _RegisterSubset(dict[str, Value]):
    """Copies the rows of a register when it is first read."""

    def __init__(self, register_file: RegisterFile, waves: Value) -> None:
        self._register_file, self._waves = register_file, waves
        self.loaded: dict[str, Value] = {}

    def __missing__(self, name: str) -> Value:
        value = self._register_file[name]
        if value.ndim and len(value) > 1:
            value = value.take(self._waves, axis=0)
            if value.shape[1] == 1:
                value = collapse_uniform(value)
        self[name] = self.loaded[name] = value
        return value


class Cohort:
    """Wavefronts that are at the same location, and execute together."""

    def __init__(self, register_file: RegisterFile, waves: Value, memory: MemorySystem) -> None:
        self.waves, self.memory, self._register_file = waves, memory, register_file
        self.registers: dict[str, Value] = register_file
        if len(waves) < register_file.wave_count:
            self.registers = _RegisterSubset(register_file, waves)
        else:
            register_file.unshared.clear()
        self._masks: Value = None
        self._lanes_by_masks: dict[tuple[int, bytes], Lanes] = {}

    def get_lanes(self, masks: Value) -> Lanes:
        if masks is not self._masks:
            key = (masks.ndim, masks.tobytes())
            if key not in self._lanes_by_masks:
                if len(self._lanes_by_masks) >= 8:
                    self._lanes_by_masks.clear()
                self._lanes_by_masks[key] = create_lanes(self.waves, masks)
            self._masks, self._lanes = masks, self._lanes_by_masks[key]
        return self._lanes

    def store_registers(self) -> None:
        if isinstance(subset := self.registers, _RegisterSubset):
            for name, value in subset.items():
                if value is not subset.loaded.get(name):
                    self._register_file.store_rows(name, self.waves, value)
