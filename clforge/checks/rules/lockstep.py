"""Local memory that passes between work-items with no barrier, which works only within one wave."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Literal

from clforge.checks.context import CheckContext
from clforge.checks.ir.builtins import BARRIERS
from clforge.checks.ir.module import IrFunction, IrModule, has_store
from clforge.checks.results import Location, RuleResult, ScopedFinding
from clforge.model.common_rules import WAVE_SIZE
from clforge.model.finding import Finding, Step
lazy from clforge.checks.ir.exchanges import ExchangeFinder
lazy from clforge.checks.ir.interpreter import Interpreter, WorkItem
lazy from clforge.checks.ir.trace import MemoryAccess

_TEST_FOR_64 = r"icmp [su](?:[lg][te]) i\d+ %[\w.]+, 6[34],"
_LOCAL_CAST = r"addrspacecast \(?ptr addrspace\(3\)"
_MAX_STEPS = 400_000  # for all lanes of one kernel


def detect(context: CheckContext) -> Iterator[RuleResult]:
    module = context.module
    kernels = [
        kernel for kernel in _find_local_writers(module) if not module.has_variant_for_wave(kernel, 32)
    ]
    if not kernels:
        return
    barriers = module.find_builtin_callers(BARRIERS)
    hints = module.find_callers(
        function.symbol for function in module.reachable if _has_lockstep_pattern(function, barriers)
    )
    for kernel in kernels:
        size = math.prod(kernel.group_size) if kernel.group_size else None
        is_one_wave = (size is not None and size <= 64) or kernel.symbol not in barriers
        if (size and size <= 32) or not (is_one_wave or kernel.symbol in hints):
            continue
        pairs = [
            (store.location, load.location)
            for store, load, barrier in ExchangeFinder(module, kernel, "local").exchanges
            if not (barrier or store.is_atomic or load.is_atomic)
            if not (store.lanes and load.lanes and max(store.lanes, load.lanes) <= 32)
            if is_one_wave or load.is_volatile or store.lanes == 64
        ]
        if pairs and (finding := _check_pairs(_LaneAccesses(module, kernel), pairs)):
            yield ScopedFinding(finding, wave=32)


def _check_pairs(accesses: _LaneAccesses, pairs: list[tuple[Location, Location]]) -> Finding | None:
    severities = {pair: severity for pair in dict.fromkeys(pairs) if (severity := accesses.classify(*pair))}
    if not severities:
        return None
    store, load = min(severities, key=lambda pair: severities[pair] != "error")
    return WAVE_SIZE.create_finding(
        "This reads local memory that another work-item wrote, with no barrier in between. That "
        f"{'needs' if severities[store, load] == 'error' else 'may need'} 64 work-items in lockstep, "
        "but a wave has 32 lanes here.",
        *load,
        severity=severities[store, load],
        trace=(Step(*store, "written here"),),
    )


class _LaneAccesses:
    """The addresses that each of a group's first 64 work-items accesses."""

    def __init__(self, module: IrModule, kernel: IrFunction) -> None:
        self._size = kernel.group_size
        self._accesses: defaultdict[tuple[Location, bool], list[tuple[int, MemoryAccess]]] = defaultdict(list)
        interpreter, body = Interpreter(module), module.get_kernel_body(kernel)
        arguments, barrier_counts, step_count = interpreter.memory.create_arguments(body), set(), 0
        for lane in range(min(64, math.prod(self._size or [64]))):
            trace = interpreter.trace_work_item(
                body, arguments, WorkItem(self._get_local_id(lane), self._size)
            )
            barrier_counts.add(trace.barrier_count)
            if (step_count := step_count + interpreter.steps.total()) > _MAX_STEPS:
                self._accesses.clear()
                break
            for access in trace.accesses:
                if not access.variable.owner and access.site.instruction.types[-1] in ("ptr", "ptr3"):
                    self._accesses[access.site.location, access.writes].append((lane, access))
        self._has_equal_barriers = len(barrier_counts) == 1

    def classify(self, store: Location, load: Location) -> Literal["error", "warning"] | None:
        """None if the data stays within each half of the 64 lanes."""
        stores, loads = self._accesses[store, True], self._accesses[load, False]
        halves: defaultdict[object, set[int]] = defaultdict(set)  # that write each byte
        for lane, access in stores:
            for key in self._list_bytes(access):
                halves[key].add(lane // 32)
        is_known = stores and loads and not any(access.pointer.modulus for _, access in stores + loads)
        severity: Literal["warning"] | None = None if is_known else "warning"
        for lane, access in loads:
            if any(halves.get(key) == {1 - lane // 32} for key in self._list_bytes(access)):
                # Without a required size, the host may launch groups of 32, unless their lanes need the others.
                if self._has_equal_barriers and not access.site.is_guarded and (self._size or lane < 32):
                    return "error"
                severity = "warning"
        return severity

    def _list_bytes(self, access: MemoryAccess) -> list[object]:
        start, phase = access.pointer.number, access.barrier_count * self._has_equal_barriers
        offsets = range(0) if access.pointer.modulus else range(start, start + access.size)
        return [(access.variable, phase, offset) for offset in offsets]

    def _get_local_id(self, lane: int) -> tuple[int, ...]:
        if not self._size:
            return (lane,)
        width, height, _ = self._size
        return lane % width, lane // width % height, lane // (width * height)


def _find_local_writers(module: IrModule) -> list[IrFunction]:
    """The kernels that may write local memory, which includes those that cast it to a generic pointer."""
    casts = module.find_callers(f.symbol for f in module.reachable if re.search(_LOCAL_CAST, f.body))
    kernels = [kernel for kernel in module.kernels if "addrspace(3)" in module.get_kernel_body(kernel).body]
    writers = [kernel for kernel in kernels if kernel.symbol in module.find_writers("local")]
    return [kernel for kernel in module.kernels if kernel in writers or kernel.symbol in casts]


def _has_lockstep_pattern(function: IrFunction, barriers: Container[str]) -> bool:
    """It uses volatile memory, or after its last barrier it lets 64 work-items write local memory."""
    if " volatile " in function.body:
        return True
    tail = function.body[function.find_last_call_end(barriers) :]
    return bool(re.search(_TEST_FOR_64, tail)) and has_store(tail, "local")
