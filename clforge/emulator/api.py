"""`clforge.run_kernel`."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from clforge.emulator.arguments import check_arguments
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.grid import Sizes, create_grid
from clforge.emulator.launch import Launch, LaunchRequest, create_unsupported_violation
from clforge.emulator.loader import LoadedKernel, compute_digest, load_kernel
from clforge.emulator.memory.region import ReadsDiscardedError
from clforge.emulator.results import (
    DEFAULT_MAX_MEMORY,
    DEFAULT_MAX_STEPS,
    KernelRun,
    Locator,
    Status,
    Violation,
    create_findings,
)
from clforge.emulator.rules import NOT_EMULATED, STEP_LIMIT
from clforge.emulator.translation.program import Program
from clforge.emulator.waits import find_missing_waits
from clforge.errors import MachineError, UsageError
from clforge.isa.disassembler import disassemble
from clforge.isa.locations import read_locations
from clforge.model.cell import Toolchain
from clforge.model.common_rules import UNINITIALIZED_READ
from clforge.model.finding import has_error
lazy from clforge.llvm.discovery import choose_toolchain

_ALTERNATIVE_LDS_FILLS = (0xFF, 0x7F)  # -1 or NaN, and a large positive number
_ABORT_STATUSES: frozendict[str, Status] = frozendict(
    {STEP_LIMIT.id: "timeout", NOT_EMULATED.id: "unsupported"}
)
_MAX_CACHED_PROGRAMS = 8
_programs: dict[tuple[str, str], Program] = {}


def run_kernel(
    binary: str | PathLike[str],
    kernel: str,
    *,
    global_size: Sizes,
    local_size: Sizes | None = None,
    args: Sequence[object] | Mapping[str, object] = (),
    global_offset: Sizes | None = None,
    dynamic_lds_bytes: int = 0,
    max_steps: int = DEFAULT_MAX_STEPS,
    max_memory: int = DEFAULT_MAX_MEMORY,
    toolchain: Toolchain | str | PathLike[str] | None = None,
    locate: Locator | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> KernelRun:
    """Runs a kernel of a code object on the CPU, and updates the NumPy arrays in `args` in place.

    `max_steps` limits the instructions of each wavefront, and `max_memory` the bytes of the buffers and their
    shadow state. `toolchain` supplies the disassembler. `locate` maps instruction addresses to source lines,
    by default through the binary's own line table. `on_progress` receives the finished and the total number
    of work-items.
    """
    for name, value, minimum in (
        ("dynamic_lds_bytes", dynamic_lds_bytes, 0),
        ("max_steps", max_steps, 1),
        ("max_memory", max_memory, 1),
    ):
        if not isinstance(value, numbers.Integral) or value < minimum:
            raise UsageError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    path = Path(binary)
    try:
        loaded = load_kernel(path, kernel)
        grid = create_grid(loaded, global_size, local_size, global_offset)
        arguments = check_arguments(loaded.parameters, args)
        request = LaunchRequest(
            loaded, grid, arguments, int(dynamic_lds_bytes), int(max_steps), int(max_memory)
        )
        request.check_limits()
        if not isinstance(toolchain, Toolchain):
            toolchain = _find_toolchain(loaded, toolchain)
        program = _get_program(path, loaded, toolchain)
        launch = _run_launch(request, program, on_progress=on_progress)
    except UnsupportedError as error:
        return KernelRun(
            "unsupported", create_findings([create_unsupported_violation(error)], kernel, {}, lambda _: {})
        )
    violations = list(_iter_violations(request, program, launch))
    launch.copy_results()
    findings = create_findings(
        violations, kernel, program.instructions, locate or partial(read_locations, path, toolchain)
    )
    status: Status = "failed" if has_error(findings) else "passed"
    return KernelRun(
        _ABORT_STATUSES.get(launch.abort.rule.id, status) if launch.abort else status,
        findings,
        launch.printer.output,
        launch.abort is None,
        launch.scheduler.step_count,
        grid.local_size[: grid.dimension_count],
    )


def _find_toolchain(kernel: LoadedKernel, request: str | PathLike[str] | None) -> Toolchain:
    """Prefers the release that compiled the kernel, since an older one may not decode all its instructions."""
    choose = partial(choose_toolchain, targets=[kernel.gpu], download=False, notify=lambda _: None)
    if request is None and kernel.compiler:
        with suppress(MachineError):
            return choose(kernel.compiler)
    return choose(None if request is None else str(request))


def _get_program(path: Path, kernel: LoadedKernel, toolchain: Toolchain) -> Program:
    """Keeps the translations of the latest kernels."""
    key = (compute_digest(kernel), toolchain.fingerprint)
    program = _programs.pop(key, None)
    if program is None:
        program = Program(
            disassemble(path, toolchain, kernel_names=[kernel.metadata.name]), kernel.architecture
        )
        if kernel.entry_address not in program.instructions:
            raise UsageError(f"The kernel '{kernel.metadata.name}' of {path} has no instructions.")
    _programs[key] = program
    if len(_programs) > _MAX_CACHED_PROGRAMS:
        del _programs[next(iter(_programs))]
    return program


def _run_launch(
    request: LaunchRequest,
    program: Program,
    on_progress: Callable[[int, int], None] | None = None,
) -> Launch:
    # Freeing a large block raises glibc's thresholds, so that it reuses temporaries and does not unmap them.
    np.empty(31 << 20, np.uint8)
    with np.errstate(all="ignore"):
        try:
            launch = Launch(request, program, keeps_reads=False)
            launch.run(on_progress)
        except ReadsDiscardedError:
            launch = Launch(request, program, keeps_reads=True)
            launch.run(on_progress)
    return launch


def _depends_on_initial_lds(request: LaunchRequest, program: Program, launch: Launch) -> bool:
    """Compilers load padding and unused elements, so only an effect on the results proves an error."""
    request = request._replace(max_steps=min(request.max_steps, 4 * launch.scheduler.max_wave_steps + 1000))
    for fill in _ALTERNATIVE_LDS_FILLS:
        other = _run_launch(request._replace(lds_fill=fill), program)
        if other.abort or other.printer.output != launch.printer.output:
            return True
        for parameter, region in launch.buffers.items():
            data = other.buffers[parameter].data
            changed = data[data != region.data]
            if changed.size and not (launch.memory.has_only_padding_reads and (changed == fill).all()):
                return True
    return False


def _iter_violations(request: LaunchRequest, program: Program, launch: Launch) -> Iterator[Violation]:
    memory = launch.memory
    if launch.abort:
        yield launch.abort
    yield from memory.detector.violations.values()
    is_harmful = None
    for violation in memory.violations.values():
        if violation.rule is UNINITIALIZED_READ and not launch.abort:
            is_harmful = (
                _depends_on_initial_lds(request, program, launch) if is_harmful is None else is_harmful
            )
            effect = "change" if is_harmful else "of this launch do not change"
            message = f"{violation.message} The results {effect} with the initial contents of local memory."
            violation = violation._replace(severity="error" if is_harmful else "warning", message=message)
        yield violation
    waits = list(find_missing_waits(program, launch.scheduler.edges, memory.flat_lds_sites))
    racing_addresses: set[int | None] = set()
    # A pending store matters only if another wavefront relies on the barrier to see it.
    if barriers := frozenset(location for _, location in waits if location is not None):
        races = _run_launch(request._replace(ignored_barriers=barriers), program).memory.detector.violations
        racing_addresses = {race.related_address for race in races.values() if race.severity == "error"}
    yield from (
        item for item, barrier in waits if barrier is None or item.related_address in racing_addresses
    )
