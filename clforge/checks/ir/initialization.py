"""Tracks which bytes of private memory one call may have written.

A write counts from the time that it is interpreted, whichever path it is on. So a read of bytes that no write
has covered is uninitialized on every path.
"""

from msgspec import Struct

from clforge.checks.ir.module import IrFunction
from clforge.checks.ir.trace import MemoryAccess, UninitializedRead
from clforge.checks.ir.values import Variable

ALL_BYTES = -1
_MAX_TRACKED_BYTES = 1 << 16  # at a higher offset, an access counts as one to the whole variable


class Initialization(Struct):
    """Byte sets are bit masks."""

    function: IrFunction
    findings: list[UninitializedRead]
    written: dict[Variable, int] = {}
    # Reads of the callers' variables that no write in this call precedes, by instruction and bytes.
    exposed_reads: dict[Variable, dict[tuple[int, int], UninitializedRead]] = {}
    is_clobbered: bool = False  # a write through an unknown pointer may have initialized anything

    def record_write(self, variable: Variable, mask: int) -> None:
        self.written[variable] = self.written.get(variable, 0) | mask

    def is_written(self, variable: Variable, mask: int) -> bool:
        return self.is_clobbered or bool(self.written.get(variable, 0) & mask)

    def record_read(
        self, access: MemoryAccess, mask: int, is_conditional: bool, is_partial: bool = False
    ) -> None:
        variable = access.variable
        read = UninitializedRead(access, is_conditional, is_partial or variable in self.written)
        if variable.owner is self.function:
            self.findings.append(read)
        else:
            self.exposed_reads.setdefault(variable, {}).setdefault((id(access.site.instruction), mask), read)

    def list_exposed_reads(self, callee: Initialization) -> list[tuple[int, UninitializedRead]]:
        """The reads in a call that no earlier write in this function covers either."""
        if self.is_clobbered:
            return []
        exposed = []
        for variable, reads in callee.exposed_reads.items():
            written = self.written.get(variable, 0)
            exposed += [(mask, read) for (_, mask), read in reads.items() if not mask & written]
        return exposed

    def merge_writes(self, callee: Initialization) -> None:
        self.is_clobbered |= callee.is_clobbered
        for variable, mask in callee.written.items():
            if variable.owner is not callee.function:
                self.record_write(variable, mask)


def compute_mask(access: MemoryAccess) -> int:
    start = access.pointer.number
    if access.pointer.modulus or not 0 <= start <= _MAX_TRACKED_BYTES - access.size:
        return ALL_BYTES
    return (1 << access.size) - 1 << start
