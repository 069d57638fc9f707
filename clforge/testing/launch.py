"""One run of one test on one binary. It can run in a worker process."""

import time
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import partial

import numpy as np
from msgspec import Struct

from clforge.config.kernel_tests import KernelTest
from clforge.emulator.api import run_kernel
from clforge.emulator.arguments import Image
from clforge.emulator.errors import ArgumentError
from clforge.emulator.loader import Parameter
from clforge.errors import UsageError
from clforge.isa.locations import InlineStack
from clforge.isa.reader import IsaReader
from clforge.isa.source_lines import NoLinesError
from clforge.model.cell import Toolchain
from clforge.model.finding import Finding
from clforge.model.manifest import Build, Outcome
from clforge.model.test_results import TestStatus
from clforge.testing.values import Array, ValueReader

# Set only in the process that prints progress: a callback cannot be sent to a worker.
on_progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("on_progress", default=None)


class Launch(Struct, frozen=True):
    test: KernelTest
    build: Build
    cell: Outcome
    symbol: str
    parameters: tuple[Parameter, ...]
    output_names: tuple[str, ...]
    disassembler: Toolchain
    max_memory: int

    def create_reader(self) -> ValueReader:
        return ValueReader(
            self.test, self.parameters, self.max_memory, is_hip=self.cell.recipe.language == "hip"
        )


class Output(Struct, frozen=True):
    """The contents of a buffer or image after a launch."""

    dtype: str
    shape: tuple[int, ...]
    width: int
    component_count: int
    data: bytes

    def to_array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def to_elements(self) -> Array:
        """A row for each element, without the padding of a vector of three."""
        return self.to_array().reshape(-1, self.width)[:, : self.component_count]


class LaunchResult(Struct, frozen=True):
    status: TestStatus
    is_complete: bool
    findings: tuple[Finding, ...]
    outputs: dict[str, Output]
    printed_text: str
    seconds: float


def run_launch(launch: Launch) -> LaunchResult:
    test, table, start_time = launch.test, launch.test.table, time.process_time()
    reader = launch.create_reader()
    arguments = reader.create_arguments()
    try:
        run = run_kernel(
            launch.build.folder / (launch.cell.artifact or ""),
            launch.symbol,
            global_size=table.global_size,
            local_size=table.local_size,
            global_offset=table.global_offset,
            args=arguments,
            dynamic_lds_bytes=table.dynamic_lds_bytes,
            max_steps=table.max_steps,
            max_memory=launch.max_memory,
            toolchain=launch.disassembler,
            locate=partial(_locate_instructions, launch),
            on_progress=on_progress.get(),
        )
    except UsageError as error:
        key = f"args.{error.argument}: " if isinstance(error, ArgumentError) else ""
        raise UsageError(f"{test.key}{key}{error}") from error
    outputs = {name: _capture_output(reader, name, arguments[name]) for name in launch.output_names}
    return LaunchResult(
        run.status, run.is_complete, run.findings, outputs, run.output, time.process_time() - start_time
    )


def _capture_output(reader: ValueReader, name: str, argument: Array | Image | None) -> Output:
    array = argument.data if isinstance(argument, Image) else np.empty(0) if argument is None else argument
    element_type = reader.get_element_type(name)
    width, component_count = (element_type.width, element_type.component_count) if element_type else (1, 1)
    return Output(array.dtype.name, array.shape, width, component_count, array.tobytes())


def _locate_instructions(launch: Launch, _addresses: Collection[int]) -> Mapping[int, InlineStack]:
    reader = IsaReader()
    reader.add_toolchain(launch.disassembler)
    try:
        return reader.read_cell_locations(launch.build, launch.cell)
    except NoLinesError:
        return {}
