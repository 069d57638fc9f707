"""Decides which launch each cell needs for a test. A wrong name, type or size is an error before any launch."""

from functools import cache

from msgspec import Struct

from clforge.config.kernel_tests import KernelTest
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.loader import compute_kernel_digest, read_parameters
from clforge.emulator.rules import NOT_EMULATED
from clforge.errors import UsageError, format_suggestion
from clforge.isa.reader import IsaReader
from clforge.model.finding import Finding
from clforge.model.manifest import Build, Outcome
from clforge.model.test_results import TestStatus
from clforge.source.names import matches_kernel
from clforge.testing.launch import Launch
from clforge.testing.scheduling import make_launch_key
from clforge.testing.signature import add_signature_types
from clforge.testing.values import ValueReader


class TestPlan(Struct, frozen=True):
    test: KernelTest
    cells: list[Outcome]
    launches: dict[str, Launch]  # by key
    launch_keys: dict[str, str]  # by cell id
    skipped: dict[str, tuple[TestStatus, tuple[Finding, ...]]]  # by cell id: those that have no launch


def plan_test(
    test: KernelTest, build: Build, cells: list[Outcome], isa_reader: IsaReader, max_memory: int
) -> TestPlan:
    plan, launch_digest = TestPlan(test, cells, {}, {}, {}), test.compute_launch_digest()
    is_hip = cells[0].recipe.language == "hip"
    if is_hip and test.table.global_offset is not None:
        raise UsageError(f"{test.key}global_offset: a HIP launch has no offset.")
    select_outputs = cache(
        lambda parameters: _select_outputs(test, ValueReader(test, parameters, max_memory, is_hip=is_hip))
    )
    for cell in cells:
        if cell.status != "ok" or not cell.artifact:
            errors = tuple(finding for finding in cell.findings if finding.severity == "error")
            plan.skipped[cell.id] = "unsupported" if cell.status == "unsupported" else "failed", errors
            continue
        path, symbol = build.folder / cell.artifact, _find_symbol(test, cell)
        try:
            parameters, kernel_digest = read_parameters(path, symbol), compute_kernel_digest(path, symbol)
        except UnsupportedError as error:
            plan.skipped[cell.id] = "unsupported", (NOT_EMULATED.create_finding(str(error)),)
            continue
        if is_hip:
            parameters = add_signature_types(parameters, symbol)
        disassembler = isa_reader.select_toolchain(cell.target, cell.toolchain)
        launch = Launch(
            test, build, cell, symbol, parameters, select_outputs(parameters), disassembler, max_memory
        )
        plan.launch_keys[cell.id] = key = make_launch_key(launch, launch_digest, kernel_digest)
        plan.launches.setdefault(key, launch)
    return plan


def _find_symbol(test: KernelTest, cell: Outcome) -> str:
    name = test.table.kernel
    kernels = [kernel for kernel in cell.kernels if matches_kernel(name, kernel.name)]
    if len(kernels) > 1:
        choices = "; ".join(kernel.display_name for kernel in kernels)
        raise UsageError(f"{test.key}kernel: '{name}' is ambiguous. Choose from {choices}.")
    if not kernels:
        hint = format_suggestion(name, (kernel.display_name for kernel in cell.kernels))
        hint = hint or " If only some cells have it, set the test's targets or variants."
        raise UsageError(f"{test.key}kernel: {cell.id} has no kernel '{name}'.{hint}")
    return kernels[0].name


def _select_outputs(test: KernelTest, reader: ValueReader) -> tuple[str, ...]:
    """The buffers to compare: those in `expected` and `outputs`, or else all that the kernel may write."""
    parameters, expected = reader.parameters.values(), test.find_expected()
    buffers = {parameter.name: parameter for parameter in parameters if parameter.kind in ("buffer", "image")}
    for key, names in (("expected", expected), ("outputs", test.table.outputs)):
        reader.check_names(key, names)
        for name in set(names) - buffers.keys():
            raise UsageError(f"{test.key}{key}.{name}: only a global buffer or an image is an output.")
    writable = (name for name, parameter in buffers.items() if not parameter.is_read_only)
    return tuple(dict.fromkeys((*expected, *test.table.outputs))) or tuple(writable)
