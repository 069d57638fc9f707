"""Finds uses of a register that a load may not yet have written.

The emulator completes each load at once, so this is a data-flow analysis of the edges that a launch executed.
A counter retires its instructions in order, except that scalar loads retire only at a count of zero.
"""

from collections.abc import Iterator, Mapping, Set

from clforge.emulator.results import Violation
from clforge.emulator.rules import MISSING_WAIT
from clforge.emulator.translation.builder import RegisterUse
from clforge.emulator.translation.program import Program

# By counter and register: the number of younger instructions on that counter, and the address of the load.
type PendingLoads = dict[str, dict[str, tuple[int, int]]]

_LDS_STORE = "store@"  # with an address, stands in for a register


class _WaitAnalysis:
    def __init__(self, generation: int, flat_lds_sites: Set[int]) -> None:
        self._generation, self._flat_lds_sites = generation, flat_lds_sites
        self.conflicts: dict[
            int, tuple[int, int, str]
        ] = {}  # by load: the location, the use and the register

    def _iter_counters(self, use: RegisterUse) -> Iterator[str]:
        if site := use.site:
            if site.id in self._flat_lds_sites:
                yield "lds"
            if (
                site.counter in ("lds", "scalar") or use.writes or self._generation < 10
            ):  # then stores got their own
                yield "vector" if site.counter == "sample" and self._generation < 12 else site.counter

    def apply_block(self, location: int, uses: list[RegisterUse], incoming: PendingLoads) -> PendingLoads:
        pending = {counter: dict(loads) for counter, loads in incoming.items()}
        issued = dict.fromkeys(("vector", "sample", "lds", "scalar"), 0)  # an age is stored minus this count
        for use in uses:
            if use.limits:
                for counter, limit in use.limits.items():
                    if counter in pending and (counter != "scalar" or limit == 0):
                        bound = limit - issued[counter]
                        pending[counter] = {
                            name: load for name, load in pending[counter].items() if load[0] < bound
                        }
                        if not pending[counter]:
                            del pending[counter]
                continue
            counters = tuple(self._iter_counters(use)) if use.site else ()
            for counter, loads in pending.items():
                names = use.reads if counter in counters else use.reads + use.writes
                if use.instruction.opcode in ("s_barrier", "s_barrier_signal"):
                    names = [name for name in loads if name.startswith(_LDS_STORE)]
                for name in loads.keys() & names:
                    self.conflicts.setdefault(loads[name][1], (location, use.instruction.address, name))
            for counter in counters:
                issued[counter] += 1
                written = [alias for name in use.writes for alias in _get_aliases(name)]
                if use.site and use.site.counter == "lds" and use.site.kind in ("store", "atomic"):
                    written.append(f"{_LDS_STORE}{use.instruction.address}")
                if written:
                    pending.setdefault(counter, {}).update(
                        dict.fromkeys(written, (-issued[counter], use.instruction.address))
                    )
        return {
            counter: {name: (age + issued[counter], address) for name, (age, address) in loads.items()}
            for counter, loads in pending.items()
        }


def _get_aliases(name: str) -> tuple[str, ...]:
    register, _, half = name.partition(".")
    return (register, name) if half else (name, f"{name}.l", f"{name}.h")


def _merge_pending(target: PendingLoads, source: PendingLoads) -> bool:
    is_changed = False
    for counter, loads in source.items():
        merged = target.setdefault(counter, {})
        for name, load in loads.items():
            if name not in merged or load[0] < merged[name][0]:
                merged[name], is_changed = load, True
    return is_changed


def find_missing_waits(
    program: Program, edges: Mapping[tuple[int, int], str], flat_lds_sites: Set[int]
) -> Iterator[tuple[Violation, int | None]]:
    """With a store that is pending at a barrier comes the location of the barrier's block."""
    successors: dict[int, list[int]] = {}
    work_items: dict[int, str] = {}
    for (source, target), work_item in edges.items():
        if target in program:
            successors.setdefault(source, []).append(target)
            work_items.setdefault(target, work_item)
    analysis = _WaitAnalysis(program.architecture.generation, flat_lds_sites)
    states: dict[int, PendingLoads] = {location: {} for location in successors.get(-1, ())}
    queue = set(states)
    while queue:
        queue.remove(location := min(queue))
        outgoing = analysis.apply_block(location, program[location].uses, states[location])
        for target in successors.get(location, ()):
            is_new = target not in states
            if _merge_pending(states.setdefault(target, {}), outgoing) or is_new:
                queue.add(target)
    for load_address, (location, address, name) in analysis.conflicts.items():
        is_store = name.startswith(_LDS_STORE)
        action = (
            "enters a barrier before it waits for its write to local memory"
            if is_store
            else f"uses {name.partition('.')[0]} before it waits for the instruction that loads it"
        )
        message = f"The wavefront of {work_items[location]} {action}."
        violation = Violation(
            MISSING_WAIT, "error", message, address, load_address, "the memory instruction is here"
        )
        yield violation, location if is_store else None
