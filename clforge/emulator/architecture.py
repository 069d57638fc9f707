"""What distinguishes the generations, and the layout of the emulated address space."""

import re
from typing import NamedTuple

from clforge.emulator.errors import UnsupportedError

# Each region of global memory starts in the middle of a window, so a stray address identifies its buffer.
WINDOW_BITS = 36
LDS_BASE, SCRATCH_BASE = 1 << 48, 2 << 48
APERTURES = frozendict(src_shared_base=LDS_BASE, src_private_base=SCRATCH_BASE)
SCRATCH_RESOURCE_FLAG = 1 << 23  # ADD_TID_ENABLE, in the last word of a buffer resource

# A location is `address << MODE_BITS | mode`, so each block is translated for a known mode. Bits 0 to 9 of
# the mode are those of the MODE register; bits 12 to 15 select the operands that M0 indexes.
MODE_BITS = 16
MODE_REGISTER_MASK = 0x3FF
INDEX_MODE_SHIFT = 12


def get_window_base(index: int) -> int:
    return (2 * index + 1) << WINDOW_BITS - 1


CODE_BASE = get_window_base(1)


class Architecture(NamedTuple):
    generation: int
    wave_size: int
    has_packed_ids: bool  # v0 holds all three local IDs


def get_architecture(processor: str, wave_size: int) -> Architecture:
    match = re.fullmatch(r"gfx(8|9|10|11|12)(?:[0-9a-f]{2}|(?:-\d)?-generic)", processor)
    if not match or processor.startswith("gfx125"):
        raise UnsupportedError(f"the instruction set of {processor}")
    generation = int(match[1])
    has_packed_ids = generation >= 11 or processor.startswith(("gfx90a", "gfx94", "gfx95", "gfx9-4"))
    return Architecture(generation, wave_size, has_packed_ids)
