"""Runs the wavefronts of one batch.

The wavefronts at the lowest location run as one cohort, so those that branched ahead wait for the others.
A cohort that polls, or that runs for long, yields so that the wavefront it waits for can proceed.
"""

from collections.abc import Set

import numpy as np

from clforge.emulator.architecture import MODE_BITS
from clforge.emulator.grid import Batch
from clforge.emulator.memory.system import MemorySystem
from clforge.emulator.registers import Cohort, RegisterFile
from clforge.emulator.results import AbortError, Violation
from clforge.emulator.rules import KERNEL_TRAP, STEP_LIMIT
from clforge.emulator.translation.program import Block, Program
from clforge.emulator.values import Value, collapse_uniform
from clforge.model.common_rules import DIVERGENT_BARRIER
from clforge.model.finding import Severity

_TIME_SLICE_STEPS, _TIME_SLICE_POLLS = 20_000, 16
_ISOLATION_STEPS = 100_000
_NO_LOCATION = 1 << 62
_RUNNING, _FINISHED = -1, -2  # states of a wavefront; any other is the location after its barrier


class Scheduler:
    """`edges` maps each executed pair of blocks to the first work-item that took it."""

    def __init__(
        self, program: Program, memory: MemorySystem, max_steps: int, is_hip: bool, ignored_barriers: Set[int]
    ) -> None:
        self._program, self._memory, self._max_steps = program, memory, max_steps
        # In HIP, a thread that has returned no longer takes part in barriers.
        self._absence_severity: Severity = "warning" if is_hip else "error"
        self.edges: dict[tuple[int, int], str] = {}
        self._ignored_barriers = ignored_barriers
        self._has_isolated_group = False
        self.step_count = 0
        self.max_wave_steps = 0

    def run_batch(self, batch: Batch, registers: RegisterFile, entry: int) -> None:
        self._batch, self._registers = batch, registers
        self._initial_masks = np.broadcast_to(
            registers["exec" if batch.wave_size == 64 else "exec_lo"], (batch.wave_count, 1)
        )[:, 0]
        self._states = np.where(self._initial_masks == 0, _FINISHED, _RUNNING)
        self._steps = np.zeros(batch.wave_count, np.int64)
        self._barrier_addresses: dict[int, int] = {}
        self._is_barrier_ignored = False
        self._ready: dict[int, list[Value]] = {entry: [self._initial_masks.nonzero()[0]]}
        self._yielded: dict[int, list[Value]] = {}
        self.edges.setdefault((-1, entry), batch.format_work_item(0, 0))
        suspended: dict[int, list[Value]] = {}
        while self._ready:
            location = min(self._ready)
            parts = self._ready.pop(location)
            self._run_cohort(parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts)), location)
            if self._ready:
                continue
            self._ready, self._yielded = self._yielded, {}
            self._release_barriers()
            if not self._ready or self._memory.has_polled:
                for location, parts in suspended.items():
                    self._ready.setdefault(location, []).extend(parts)
                suspended = {}
            elif not self._has_isolated_group and self._steps.max() > _ISOLATION_STEPS:
                suspended = self._isolate_group()
        self.max_wave_steps = max(self.max_wave_steps, int(self._steps.max()))

    def _isolate_group(self) -> dict[int, list[Value]]:
        """Suspends all groups but the busiest, in which an endless loop reaches the step limit far sooner."""
        self._has_isolated_group = True
        size, ready = self._batch.waves_per_group, self._ready
        suspended: dict[int, list[Value]] = {}
        running = np.concatenate([part for parts in ready.values() for part in parts])
        slot, self._ready = running[self._steps[running].argmax()] // size, {}
        for location, parts in ready.items():
            waves = np.sort(np.concatenate(parts))
            for queue, flags in ((self._ready, waves // size == slot), (suspended, waves // size != slot)):
                if flags.any():
                    queue[location] = [waves[flags]]
        return suspended

    def _run_cohort(self, waves: Value, location: int) -> None:
        program, memory, edges = self._program, self._memory, self.edges
        cohort = Cohort(self._registers, waves, memory)
        registers, next_waiting = cohort.registers, min(self._ready, default=_NO_LOCATION)
        remaining_steps = self._max_steps - int(self._steps[waves].max())
        is_alone = len(waves) == self._batch.wave_count
        time_slice = min(remaining_steps, _TIME_SLICE_STEPS)
        steps, memory.poll_count, queue = 0, 0, self._ready
        while True:
            block = program[location]
            value = block.procedure.run(registers, cohort)
            steps += block.step_count
            kind, target = block.exit_kind, block.target
            if kind == "branch":
                if value.ndim and 0 < (taken_count := np.count_nonzero(value)) < value.size:
                    self._split(cohort, location, np.where(value, target, block.successor))
                    break
                if not (taken_count if value.ndim else value):
                    target = block.successor
            elif kind == "indirect":
                if (value := collapse_uniform(value)).ndim:
                    self._split(cohort, location, value)
                    break
                target = int(value)
            elif kind == "barrier":
                self._enter_barrier(cohort, location, block, value)
                break
            elif kind == "end":
                self._states[waves] = _FINISHED
                break
            if (location, target) not in edges:
                self._add_edge(cohort, location, target, 0)
            location = target
            if steps > time_slice or (memory.poll_count > _TIME_SLICE_POLLS and not is_alone):
                queue = self._yielded
            elif location < next_waiting:
                continue
            queue.setdefault(location, []).append(waves)
            break
        if kind != "end":
            cohort.store_registers()
        memory.has_polled |= memory.poll_count > 0
        self._steps[waves] += steps
        self.step_count += steps * len(waves)
        if steps > remaining_steps:
            work_item = self._format_work_item(cohort, int(self._steps[waves].argmax()))
            message = f"The wavefront of {work_item} exceeded max_steps ({self._max_steps:,} instructions)."
            raise AbortError(Violation(STEP_LIMIT, "error", message, block.last_address))

    def _format_work_item(self, cohort: Cohort, row: int) -> str:
        """Names the first active lane of a wavefront."""
        masks = cohort.registers["exec" if self._batch.wave_size == 64 else "exec_lo"]
        return self._format_first_lane(cohort.waves[row], int(masks.flat[row if masks.size > 1 else 0]))

    def _format_first_lane(self, wave: int, mask: int) -> str:
        return self._batch.format_work_item(wave, max((mask & -mask).bit_length() - 1, 0))

    def _add_edge(self, cohort: Cohort, source: int, target: int, row: int) -> None:
        work_item = self.edges[source, target] = self._format_work_item(cohort, row)
        if target >> MODE_BITS not in self._program.instructions:
            del self.edges[source, target]
            message = f"The wavefront of {work_item} continues at an address that holds no instruction."
            raise AbortError(Violation(KERNEL_TRAP, "error", message, self._program[source].last_address))

    def _split(self, cohort: Cohort, source: int, targets: Value) -> None:
        targets = targets.ravel()
        for target in set(targets.tolist()):
            rows = (targets == target).nonzero()[0]
            if (source, target) not in self.edges:
                self._add_edge(cohort, source, target, rows[0])
            self._ready.setdefault(target, []).append(cohort.waves[rows])

    def _enter_barrier(self, cohort: Cohort, location: int, block: Block, masks: Value) -> None:
        if (location, block.successor) not in self.edges:
            self._add_edge(cohort, location, block.successor, 0)
        self._is_barrier_ignored |= location in self._ignored_barriers
        self._states[cohort.waves] = block.successor
        self._barrier_addresses[block.successor] = block.last_address
        absent = self._initial_masks[cohort.waves] & ~masks.ravel()
        if absent.any():
            row = absent.nonzero()[0][0]
            work_item = self._format_first_lane(cohort.waves[row], int(absent[row]))
            self._report_divergence(
                block.successor, self._format_work_item(cohort, row), work_item, "does not"
            )

    def _release_barriers(self) -> None:
        states = self._states.reshape(self._batch.group_count, -1)
        latest = states.max(axis=1)
        is_released = (latest >= 0) & (states != _RUNNING).all(axis=1)
        if not is_released.any():
            return
        is_wave_released = is_released.repeat(states.shape[1])
        expected = latest.repeat(states.shape[1])
        for wave in (is_wave_released & (self._states != expected) & (self._initial_masks != 0)).nonzero()[0][
            :1
        ]:
            slot, state = wave // states.shape[1], int(self._states[wave])
            waiting = self._batch.format_work_item(slot * states.shape[1] + states[slot].argmax(), 0)
            action = "has ended" if state == _FINISHED else "waits at another one"
            self._report_divergence(
                int(expected[wave]), waiting, self._batch.format_work_item(wave, 0), action, state
            )
        if not self._is_barrier_ignored:
            self._memory.pass_barrier(is_released, (states == _FINISHED).all(axis=1))
        self._is_barrier_ignored = False
        for location in set(self._states[is_wave_released].tolist()) - {_FINISHED}:
            waves = (is_wave_released & (self._states == location)).nonzero()[0]
            self._ready.setdefault(location, []).append(waves)
            self._states[waves] = _RUNNING

    def _report_divergence(
        self, location: int, waiting: str, absent: str, action: str, other: int = -1
    ) -> None:
        address, other_address = self._barrier_addresses[location], self._barrier_addresses.get(other)
        violation = Violation(
            DIVERGENT_BARRIER,
            self._absence_severity if other_address is None else "error",
            f"{waiting.capitalize()} waits at a barrier, but {absent} of the same work-group {action}.",
            address,
            other_address,
            f"{absent} waits here",
        )
        self._memory.violations.setdefault((DIVERGENT_BARRIER.id, address), violation)
