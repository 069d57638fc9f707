"""What the interpreter records for the rules."""

from collections.abc import Iterator

from msgspec import Struct

from clforge.checks.ir.code import Instruction
from clforge.checks.ir.memory import Overrun
from clforge.checks.ir.module import IrFunction, create_call_steps
from clforge.checks.ir.values import Value, Variable
from clforge.checks.results import Location
from clforge.model.finding import Step


class Site(Struct, gc=False):
    """An executed instruction, with the call that led to its function."""

    function: IrFunction
    instruction: Instruction
    weight: float  # of the path within `function`
    caller: Site | None

    def __iter__(self) -> Iterator[Site]:
        """This site, then each call on the stack."""
        site: Site | None = self
        while site:
            yield site
            site = site.caller

    @property
    def location(self) -> Location:
        return self.function.get_location(self.instruction)

    @property
    def is_guarded(self) -> bool:
        """Whether an unknown condition decides if the instruction runs."""
        return any(site.weight < 1 for site in self)

    def find_loops(self) -> set[tuple[IrFunction, int]]:
        """The loops around this site and around each call on the stack, by function and header."""
        return {
            (site.function, header)
            for site in self
            for header in site.function.code.list_loops(site.function.code.find_block(site.instruction))
        }

    def trace_calls(self) -> tuple[Step, ...]:
        calls = ((site.caller, site.function) for site in self if site.caller)
        return tuple(
            step for call, callee in calls for step in create_call_steps(call.function, callee, call.location)
        )


class MemoryAccess(Struct, gc=False):
    site: Site
    variable: Variable
    pointer: Value
    size: int
    writes: bool
    barrier_count: int  # the barriers that ran before it

    @property
    def alignment(self) -> int:
        """That the compiler assumes. A copy writes through its first pointer, and reads through its last."""
        alignments = self.site.instruction.alignments
        return alignments[0 if self.writes else -1] if alignments else 1


class UninitializedRead(Struct, gc=False):
    access: MemoryAccess
    is_conditional: bool  # a path that skips the read may have been the only feasible one
    is_partial: bool  # other bytes of the variable were written


class Trace(Struct):
    accesses: list[MemoryAccess] = []  # those with a known variable
    overruns: list[tuple[Site, Overrun, bool]] = []  # the flag is true for a write
    uninitialized_reads: list[UninitializedRead] = []
    lane_operations: list[tuple[Site, list[Value | None]]] = []  # with their arguments
    barrier_count: int = 0
