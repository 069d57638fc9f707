"""Sets up the memory and the registers that a runtime and the hardware give a kernel, and runs it once."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from clforge.emulator.architecture import (
    LDS_BASE,
    MODE_BITS,
    SCRATCH_BASE,
    SCRATCH_RESOURCE_FLAG,
    get_window_base,
)
from clforge.emulator.arguments import Argument, CheckedImage, LocalMemory, Sampler, get_array
from clforge.emulator.errors import ArgumentError, UnsupportedError
from clforge.emulator.grid import Batch, Grid
from clforge.emulator.loader import LoadedKernel, Parameter
from clforge.emulator.memory.images import CHANNEL_ORDERS, Texture, pack_sampler
from clforge.emulator.memory.races import RaceDetector
from clforge.emulator.memory.region import RECORD_BYTES, Region
from clforge.emulator.memory.system import MemorySystem
from clforge.emulator.printing import Printer
from clforge.emulator.registers import RegisterFile
from clforge.emulator.results import AbortError, Violation
from clforge.emulator.rules import NOT_EMULATED
from clforge.emulator.scheduler import Scheduler
from clforge.emulator.translation.program import Program
from clforge.emulator.values import U8, U32, UNSIGNED, Value, collapse_uniform, pack_lanes
from clforge.errors import UsageError

_BATCH_LANES = 1 << 15  # wide enough to amortize the interpreter, and narrow enough for the CPU's cache
_PRINTING_BATCH_LANES = 1 << 8  # the lanes of a batch contend for the printf buffer one by one
_BATCH_BYTES = 1 << 27  # of LDS, its shadow state, and scratch
_LDS_GAP_BYTES = 1024
_DYNAMIC_STACK_BYTES = 16384
_KERNARG_PADDING = 64  # the compiler widens loads of the last arguments
_UNSUPPORTED_ARGUMENTS = frozendict(
    hidden_heap_v1="malloc in a kernel",
    hidden_default_queue="device-side enqueue",
    hidden_completion_action="device-side enqueue",
    hidden_multigrid_sync_arg="cooperative launches",
)


class LaunchRequest(NamedTuple):
    kernel: LoadedKernel
    grid: Grid
    arguments: Mapping[Parameter, Argument]
    dynamic_lds_bytes: int
    max_steps: int
    max_memory: int
    lds_fill: int = 0  # the byte that local memory starts with
    ignored_barriers: frozenset[int] = frozenset()  # the blocks whose barrier orders no accesses

    def get_lds_layout(self, gap_bytes: int = 0) -> tuple[dict[Parameter, range], int]:
        """Returns the bytes of each `__local` argument, and the total size."""
        spans, end = {}, self.kernel.descriptor.lds_bytes + self.dynamic_lds_bytes
        alignments = {entry.offset: entry.pointee_align for entry in self.kernel.metadata.args}
        for parameter, argument in self.arguments.items():
            if isinstance(argument, LocalMemory):
                end += gap_bytes if end else 0
                start = end + -end % max(alignments[parameter.offset], 1)
                spans[parameter] = range(start, end := start + argument.size_bytes)
        return spans, end

    def check_limits(self) -> None:
        lds_bytes, gpu = self.get_lds_layout()[1], self.kernel.gpu
        if lds_bytes > gpu.lds_bytes:
            raise UsageError(
                f"The launch needs {lds_bytes:,} bytes of local memory; {gpu.name} has {gpu.lds_bytes:,}."
            )
        total = 0
        for parameter, argument in self.arguments.items():
            if (array := get_array(argument)) is not None:
                granule = min(max(_get_element_size(parameter, array), 4), 16)
                total += array.nbytes + (
                    0 if parameter.is_read_only else array.nbytes // granule * RECORD_BYTES
                )
        self.check_memory(total)

    def check_memory(self, size: int) -> None:
        if size > self.max_memory:
            raise UsageError(
                f"The launch needs {size:,} bytes for its buffers and their shadow state, "
                f"but max_memory is {self.max_memory:,}. Use smaller buffers, or raise max_memory."
            )


def _get_element_size(parameter: Parameter, array: Value) -> int:
    return int(np.dtype(parameter.dtype).itemsize * parameter.width if parameter.dtype else array.itemsize)


def _format_element(name: str, element_size: int, offset: int) -> str:
    element = f"{name}[{offset // element_size}]" if element_size > 1 else f"'{name}'"
    return f"{element} (byte {offset:,})" if element_size > 1 else f"byte {offset:,} of {element}"


def _format_pixel(name: str, extents: tuple[int, ...], pixel_size: int, offset: int) -> str:
    coordinates = np.unravel_index(offset // pixel_size, extents, order="F")
    return f"pixel ({', '.join(map(str, coordinates))}) of '{name}'"


class Launch:
    """Works on copies of the arguments, so that a launch can be repeated."""

    def __init__(self, request: LaunchRequest, program: Program, *, keeps_reads: bool) -> None:
        self._request = request
        kernel, grid = request.kernel, request.grid
        self.memory = MemorySystem(
            RaceDetector(kernel, grid, program.sites, 4 * len(program.instructions)), keeps_reads
        )
        self.scheduler = Scheduler(
            program, self.memory, request.max_steps, kernel.is_hip, request.ignored_barriers
        )
        self.printer = Printer(self.memory, kernel.printf_formats, kernel.is_hip)
        self.buffers: dict[Parameter, Region] = {}
        self.abort: Violation | None = None
        self._memory_bytes = 0
        # Unused local memory separates the arguments, so that an overrun does not reach the next one.
        spans, size = request.get_lds_layout()
        spare_bytes = (kernel.gpu.lds_bytes - size) // max(len(spans), 1) // 128 * 128
        self._lds_spans, self._lds_bytes = request.get_lds_layout(min(spare_bytes, _LDS_GAP_BYTES))
        ends = [
            kernel.descriptor.lds_bytes + request.dynamic_lds_bytes,
            *(x.stop for x in self._lds_spans.values()),
        ]
        self.memory.lds_gaps = [
            range(end, x.start) for end, x in zip(ends, self._lds_spans.values(), strict=False)
        ]
        self._scratch_bytes = (
            kernel.descriptor.scratch_bytes + _DYNAMIC_STACK_BYTES * kernel.metadata.uses_dynamic_stack
        )
        self._groups_per_batch = self._choose_batch_size()
        self._map_bytes(
            kernel.image, "the program's code and variables", self.memory.detector
        )  # at CODE_BASE
        self._queue_address = self._map_bytes(
            struct.pack("<64xII184x", LDS_BASE >> 32, SCRATCH_BASE >> 32), "the queue"
        )
        self._kernarg = self._pack_arguments()
        self._kernarg_address = self._map_bytes(self._kernarg, "the kernel's arguments")
        packet = struct.pack(
            "<2xH3H2x3III8xQ16x",
            *(grid.dimension_count, *grid.local_size, *grid.global_size),
            *(self._scratch_bytes, self._lds_bytes, self._kernarg_address),
        )
        self._packet_address = self._map_bytes(packet, "the dispatch packet")

    def _choose_batch_size(self) -> int:
        kernel, grid = self._request.kernel, self._request.grid
        lane_count = prod(grid.local_size) + -prod(grid.local_size) % kernel.architecture.wave_size
        group_bytes = lane_count * self._scratch_bytes + self._lds_bytes * (1 + RECORD_BYTES // 4)
        self._request.check_memory(group_bytes)
        lanes = _PRINTING_BATCH_LANES if kernel.printf_formats else _BATCH_LANES
        return max(min(lanes // lane_count, _BATCH_BYTES // max(group_bytes, 1), prod(grid.group_counts)), 1)

    def _reserve_memory(self, size: int) -> None:
        self._memory_bytes += size
        self._request.check_memory(self._memory_bytes)

    def _map_bytes(self, data: bytes, name: str, detector: RaceDetector | None = None) -> int:
        region = Region(len(data), lambda offset: f"byte {offset:,} of {name}", detector)
        region.data[: len(data)] = np.frombuffer(data, U8)
        return self.memory.map_region(region)

    def _map_array(self, parameter: Parameter, array: Value, format_location: Callable[[int], str]) -> int:
        for other, region in self.buffers.items():
            other_array = get_array(self._request.arguments[other])
            assert other_array is not None
            if other_array.__array_interface__ == array.__array_interface__:
                self.buffers[parameter] = region
                return next(
                    get_window_base(window) for window, x in self.memory.regions.items() if x is region
                )
            if not (parameter.is_read_only and other.is_read_only) and np.shares_memory(array, other_array):
                raise ArgumentError(
                    parameter.name, f"it overlaps '{other.name}'. Pass the same array, or separate ones."
                )
        self._reserve_memory(array.nbytes)
        region = self.buffers[parameter] = Region(array.nbytes, format_location, self.memory.detector)
        region.reserve_memory = self._reserve_memory
        _get_array_view(region, array)[...] = array
        return self.memory.map_region(region)

    def _map_argument(self, parameter: Parameter, argument: Argument) -> int:
        """Returns the pointer that the kernel receives."""
        name = parameter.name
        match argument:
            case LocalMemory():
                return self._lds_spans[parameter].start
            case Sampler():
                descriptor = pack_sampler(
                    argument.normalized, argument.addressing, argument.filter == "linear"
                )
            case CheckedImage(data, extents, is_array, order, channel_type):
                self._map_array(
                    parameter, data, partial(_format_pixel, name, extents, data.nbytes // prod(extents))
                )
                texture = Texture(
                    name, self.buffers[parameter], extents, is_array, CHANNEL_ORDERS[order], channel_type
                )
                self.memory.textures.append(texture)
                descriptor = texture.pack_descriptor(len(self.memory.textures))
            case np.ndarray():
                element_size = _get_element_size(parameter, argument)
                return self._map_array(parameter, argument, partial(_format_element, name, element_size))
            case _:
                return 0
        return self._map_bytes(descriptor + bytes(16), f"the descriptor of '{name}'")

    def _get_hidden_argument(self, kind: str) -> int:
        grid, name = self._request.grid, kind.removeprefix("hidden_")
        if feature := _UNSUPPORTED_ARGUMENTS.get(kind):
            self.memory.unsupported_windows[window := self.memory.allocate_window()] = feature
            return get_window_base(window)
        if name == "printf_buffer":
            return self.printer.create_buffer()
        if name == "hostcall_buffer":
            return self.printer.create_host_call_buffer(self._create_batch(0).wave_count)
        values = {
            "none": 0,
            "grid_dims": grid.dimension_count,
            "dynamic_lds_size": self._lds_bytes - self._request.kernel.descriptor.lds_bytes,
            "shared_base": LDS_BASE >> 32,
            "private_base": SCRATCH_BASE >> 32,
            "queue_ptr": self._queue_address,
        }
        for axis, total, size, offset in zip(
            "xyz", grid.global_size, grid.local_size, grid.global_offset, strict=True
        ):
            values[f"block_count_{axis}"], values[f"remainder_{axis}"] = divmod(total, size)
            values[f"group_size_{axis}"], values[f"global_offset_{axis}"] = size, offset
        if name not in values:
            raise UnsupportedError(f"the argument {kind}")
        return values[name]

    def _pack_arguments(self) -> bytes:
        metadata = self._request.kernel.metadata
        fields = [
            (item.offset, item.size, value if isinstance(value, bytes) else self._map_argument(item, value))
            for item, value in self._request.arguments.items()
        ]
        fields += [
            (entry.offset, entry.size, self._get_hidden_argument(entry.value_kind))
            for entry in metadata.args
            if entry.value_kind.startswith("hidden_")
        ]
        size = max([metadata.kernarg_segment_size or 0, *(offset + size for offset, size, _ in fields)])
        self._reserve_memory(size)
        data = bytearray(size + _KERNARG_PADDING)
        for offset, size, value in fields:
            data[offset : offset + size] = (
                value if isinstance(value, bytes) else (value % 256**size).to_bytes(size, "little")
            )
        return bytes(data)

    def _format_lds_location(self, offset: int) -> str:
        for parameter, span in reversed(self._lds_spans.items()):
            if offset >= span.start:
                element_size = _get_element_size(parameter, U8)
                return f"{_format_element(parameter.name, element_size, offset - span.start)} in local memory"
        return f"byte {offset:,} of local memory"

    def _create_batch(self, first_group: int) -> Batch:
        grid = self._request.grid
        count = min(self._groups_per_batch, prod(grid.group_counts) - first_group)
        return Batch(grid, self._request.kernel.architecture.wave_size, first_group, count)

    def _get_user_sgprs(self) -> list[int]:
        descriptor = self._request.kernel.descriptor
        values = (
            struct.pack("<4I", 0, 0, 0xFFFFFFFF, SCRATCH_RESOURCE_FLAG),
            *(
                struct.pack("<Q", x)
                for x in (self._packet_address, self._queue_address, self._kernarg_address)
            ),
            bytes(8),  # the dispatch ID
            bytes(8),  # the base of flat scratch
            struct.pack("<I", self._scratch_bytes),
        )
        data = b"".join(value for bit, value in enumerate(values) if descriptor.properties >> bit & 1)
        data += self._kernarg[4 * (descriptor.preload >> 7) :][: 4 * (descriptor.preload & 0x7F)]
        return [word for (word,) in struct.iter_unpack("<I", data + bytes(-len(data) % 4))]

    def _create_registers(self, batch: Batch) -> RegisterFile:
        architecture, settings = self._request.kernel.architecture, self._request.kernel.descriptor.resources2
        registers = RegisterFile(batch.wave_count, batch.wave_size)
        registers.update({f"s{index}": np.uint32(word) for index, word in enumerate(self._get_user_sgprs())})
        x, y, z = (collapse_uniform(ids.astype(U32)) for ids in batch.group_ids)
        wave_ids = collapse_uniform(batch.wave_ids.astype(U32))
        if architecture.generation >= 12:
            registers.update(ttmp9=x, ttmp7=y | z << 16 if settings >> 9 & 1 else y, ttmp8=wave_ids << 25)
        information = (
            (wave_ids == 0).astype(U32) << 31 | wave_ids << 20 | wave_ids << 6 | batch.waves_per_group
        )
        system_sgprs = [value for bit, value in enumerate((x, y, z, information), 7) if settings >> bit & 1]
        registers.update({f"s{index}": value for index, value in enumerate(system_sgprs, settings >> 1 & 31)})
        local_ids, flags = batch.get_local_ids()
        local_ids = local_ids[: (settings >> 11 & 3) + 1]
        if architecture.has_packed_ids:
            local_ids = [sum(ids << 10 * axis for axis, ids in enumerate(local_ids))]
        registers.update(
            {f"v{index}": ids for index, ids in enumerate(local_ids)}, scc=np.False_, vcc=np.uint64(0)
        )
        masks = collapse_uniform(pack_lanes(flags, UNSIGNED[batch.wave_size // 8]))
        registers["exec" if batch.wave_size == 64 else "exec_lo"] = masks
        return registers

    def run(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        kernel, grid = self._request.kernel, self._request.grid
        settings = kernel.descriptor.resources1
        mode = settings >> 12 & 0xFF | (settings >> 21 & 1) << 8 | (settings >> 23 & 1) << 9
        group_count, item_count = prod(grid.group_counts), prod(grid.global_size)
        try:
            for first_group in range(0, group_count, self._groups_per_batch):
                batch = self._create_batch(first_group)
                self.memory.start_batch(
                    batch,
                    self._lds_bytes,
                    self._format_lds_location,
                    self._request.lds_fill,
                    self._scratch_bytes,
                )
                self.scheduler.run_batch(
                    batch, self._create_registers(batch), kernel.entry_address << MODE_BITS | mode
                )
                self.printer.drain_buffer()
                if on_progress:
                    on_progress(item_count * (first_group + batch.group_count) // group_count, item_count)
        except AbortError as error:
            self.abort = error.violation
        except UnsupportedError as error:
            self.abort = create_unsupported_violation(error)
        self.printer.drain_buffer()

    def copy_results(self) -> None:
        """Updates the caller's arrays."""
        written = {item: region for item, region in self.buffers.items() if region.is_written}
        for parameter, region in written.items():
            array = get_array(self._request.arguments[parameter])
            assert array is not None
            if not array.flags.writeable:
                raise ArgumentError(parameter.name, "the kernel writes to it, but the array is read-only.")
            array[...] = _get_array_view(region, array)


def create_unsupported_violation(error: UnsupportedError) -> Violation:
    return Violation(NOT_EMULATED, "error", str(error), error.address)


def _get_array_view(region: Region, array: Value) -> Value:
    return np.ndarray(array.shape, array.dtype, region.data)
