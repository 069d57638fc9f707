"""Routes each access to its address space, and checks its bounds."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from clforge.emulator.architecture import (
    LDS_BASE,
    SCRATCH_BASE,
    SCRATCH_RESOURCE_FLAG,
    WINDOW_BITS,
    get_window_base,
)
from clforge.emulator.errors import UnsupportedError
from clforge.emulator.grid import Batch
from clforge.emulator.lanes import Lanes
from clforge.emulator.memory.access import VERBS, Access, Site, get_range
from clforge.emulator.memory.images import ImageFunction, ImageRequest, Texture
from clforge.emulator.memory.races import RaceDetector
from clforge.emulator.memory.region import Region
from clforge.emulator.memory.scratch import Scratch
from clforge.emulator.results import AbortError, Violation
from clforge.emulator.rules import KERNEL_TRAP
from clforge.emulator.values import I64, U32, Value, collapse_uniform, join_words
from clforge.model.common_rules import OUT_OF_BOUNDS, UNINITIALIZED_READ
from clforge.text import format_count

type Words = Sequence[Value]

_LDS_WINDOW, _SCRATCH_WINDOW = LDS_BASE >> WINDOW_BITS, SCRATCH_BASE >> WINDOW_BITS
_BOUNDS_FIX = "Correct the index, or the size of the buffer or of the launch."


class MemorySystem:
    """The `access_*` methods take whole register values, and return the loaded ones."""

    def __init__(self, detector: RaceDetector, keeps_reads: bool) -> None:
        self.detector, self._keeps_reads = detector, keeps_reads
        self.regions: dict[int, Region] = {}  # by window
        self.unsupported_windows: dict[int, str] = {}
        self.textures: list[Texture] = []
        self.violations: dict[tuple[str, int], Violation] = {}
        self.lds_gaps: list[range] = []  # the bytes before each `__local` argument that belong to none
        self.flat_lds_sites: set[int] = set()
        self.has_only_padding_reads = True  # each read of uninitialized LDS also read initialized bytes
        self.poll_count = 0  # of the running cohort: accesses that may wait for another work-item
        self.has_polled = False
        self.host_call_server: Callable[[], None] = lambda: None
        self._next_window = 1

    def allocate_window(self) -> int:
        self._next_window += 1
        return self._next_window - 1

    def map_region(self, region: Region) -> int:
        """Returns its address."""
        region.keeps_reads = self._keeps_reads
        self.regions[window := self.allocate_window()] = region
        return get_window_base(window)

    def start_batch(
        self,
        batch: Batch,
        lds_bytes: int,
        format_lds: Callable[[int], str],
        lds_fill: int,
        scratch_bytes: int,
    ) -> None:
        self._batch, self._lds_bytes, self._format_lds = batch, lds_bytes, format_lds
        self.detector.start_batch(batch)
        stride = lds_bytes + -lds_bytes % 16
        self._lds = Region(
            stride * batch.group_count, lambda offset: format_lds(offset % stride), self.detector
        )
        self._lds.keeps_reads = self._keeps_reads
        if lds_fill:
            self._lds.data[:] = lds_fill
        self._lds_offsets, self._lds_stride = batch.group_slots * stride, stride
        self._is_lds_initialized = False
        self._scratch = Scratch(scratch_bytes, batch.wave_count if scratch_bytes else 0, batch.wave_size)

    def pass_barrier(self, is_released: Value, is_finished: Value) -> None:
        self.detector.pass_barrier(is_released, is_finished)
        if self.detector.epoch_start == self.detector.clock:
            self._lds.clear_history()
        if self._lds.is_written and not self._is_lds_initialized:
            flags = self._lds.get_written_flags().reshape(self._batch.group_count, -1)
            self._is_lds_initialized = flags[
                :, : flags.shape[1] * self._lds_bytes // self._lds_stride or 1
            ].all()

    def serve_host_calls(self) -> None:
        self.poll_count += 1
        self.host_call_server()

    def format_work_item(self, lanes: Lanes, index: int = 0) -> str:
        """`index` counts active lanes."""
        return self.detector.format_work_item(
            int(lanes.flatten(lanes.select_rows(self.detector.identifiers))[index])
        )

    def report_trap(self, lanes: Lanes, address: int) -> None:
        work_item = "a wavefront" if lanes.is_empty else self.format_work_item(lanes)
        raise AbortError(
            Violation(KERNEL_TRAP, "error", f"{work_item.capitalize()} executes a trap.", address)
        )

    def _describe(self, access: Access, index: int, location: str) -> str:
        work_item = self.format_work_item(access.lanes, index).capitalize()
        return f"{work_item} {VERBS[access.site.kind]} {format_count(access.size, 'byte')} at {location}"

    def _abort(
        self, access: Access, is_outside: Value, format_location: Callable[[int], str], reason: str
    ) -> NoReturn:
        index = int(is_outside.argmax())
        message = (
            f"{self._describe(access, index, format_location(int(access.flat_offsets[index])))}, {reason}."
        )
        raise AbortError(Violation(OUT_OF_BOUNDS, "error", message, access.site.address, fix=_BOUNDS_FIX))

    def _check_bounds(
        self, access: Access, size: int, format_location: Callable[[int], str], owner: str
    ) -> None:
        """The compiler may widen an aligned load to the next power of two, or a scalar load to a word."""
        offsets, site = access.flat_offsets, access.site
        is_outside = (offsets < 0) | (offsets + access.size > size)
        reason = f"but {owner} has {format_count(size, 'byte')}"
        is_scalar_word = site.counter == "scalar" and access.size == 4
        is_widened = (offsets >= 0) & (size - offsets > (0 if is_scalar_word else access.size // 2))
        is_widened &= (offsets % access.size == 0) | (site.counter == "scalar")
        if site.kind != "load" or (is_outside & ~is_widened).any():
            is_fatal = is_outside & ~is_widened if site.kind == "load" else is_outside
            self._abort(access, is_fatal, format_location, reason)
        index = int(is_outside.argmax())
        message = (
            f"{self._describe(access, index, format_location(int(offsets[index])))}, {reason}. "
            "This is harmless if the compiler widened a load that is in bounds."
        )
        violation = Violation(OUT_OF_BOUNDS, "warning", message, site.address, fix=_BOUNDS_FIX)
        self.violations.setdefault((OUT_OF_BOUNDS.id, site.address), violation)

    def _execute(self, region: Region | Scratch, access: Access, words: Words) -> Words:
        site, lanes = access.site, access.lanes
        results = region.execute(access, [lanes.compress(word) for word in words])
        if (site.atomic or site.is_coherent) and getattr(region, "detector", None):
            self.detector.record_synchronization(site, lanes)
        self.poll_count += site.is_acquiring
        return (
            results if lanes.flags is None and not site.atomic else [lanes.expand(word) for word in results]
        )

    def access_flat(self, site: Site, lanes: Lanes, words: Words, address: Value) -> Words:
        if lanes.is_empty:
            return _create_zero_words(site)
        addresses = lanes.compress(address)
        low, high = get_range(addresses)
        window = low >> WINDOW_BITS
        if window != high >> WINDOW_BITS:
            is_first = address >> WINDOW_BITS == window
            parts = [self.access_flat(site, lanes.restrict(x), words, address) for x in (is_first, ~is_first)]
            return [np.where(is_first, first, second) for first, second in zip(*parts, strict=True)]
        if region := self.regions.get(window):
            base = get_window_base(window)
            access = Access(site, lanes, addresses.view(I64) - base, low - base, high - base, site.size)
            if access.low < 0 or access.end > region.size:
                self._check_bounds(access, region.size, region.format_location, "it")
            return self._execute(region, access, words)
        if window == _LDS_WINDOW:
            self.flat_lds_sites.add(site.id)
            return self.access_lds(site, lanes, words, address.astype(U32))
        if window == _SCRATCH_WINDOW:
            return self.access_scratch(site, lanes, words, address.astype(U32))
        if feature := self.unsupported_windows.get(window):
            raise UnsupportedError(feature, site.address)
        access = Access(site, lanes, addresses, low, high, site.size)
        return self._abort(
            access,
            np.True_,
            "address {:#x}".format,
            "through a null pointer" if window == 0 else "which is in no buffer",
        )

    def access_lds(self, site: Site, lanes: Lanes, words: Words, address: Value) -> Words:
        if lanes.is_empty:
            return _create_zero_words(site)
        offsets = lanes.compress(address)
        low, high = get_range(offsets)
        if high + site.size > self._lds_bytes:
            access = Access(site, lanes, offsets.view(np.int32).astype(I64), low, high, site.size)
            self._check_bounds(access, self._lds_bytes, self._format_lds, "the work-group's local memory")
        for gap in self.lds_gaps:
            reach = 1 if site.kind == "load" else site.size  # the compiler may widen a load
            if gap and low < gap.stop and high + reach > gap.start:
                access = Access(site, lanes, offsets.astype(I64), low, high, site.size)
                is_outside = (access.flat_offsets < gap.stop) & (access.flat_offsets + reach > gap.start)
                if is_outside.any():
                    self._abort(access, is_outside, self._format_lds, "which is outside that array")
        if self._batch.group_count == 1:
            offsets = offsets.astype(I64)
        else:
            offsets = lanes.select_rows(self._lds_offsets) + offsets
            low, high = get_range(offsets)
        access = Access(site, lanes, offsets, low, high, site.size)
        if site.kind != "store" and not self._is_lds_initialized:
            self._check_initialized(access)
        return self._execute(self._lds, access, words)

    def _check_initialized(self, access: Access) -> None:
        flags = self._lds.get_written_flags(access)
        if flags.all():
            return
        self.has_only_padding_reads &= bool(flags.any(axis=1).all())
        if (key := (UNINITIALIZED_READ.id, access.site.address)) not in self.violations:
            index, granule_index = divmod(int(flags.argmin()), flags.shape[1])
            offset = int(access.flat_offsets[index]) + granule_index * access.size // flags.shape[1]
            work_item = self.format_work_item(access.lanes, index).capitalize()
            message = f"{work_item} reads {self._lds.format_location(offset)}, which nothing has written."
            fix = "Write local memory before reading it, with a barrier between the two."
            self.violations[key] = Violation(
                UNINITIALIZED_READ, "warning", message, access.site.address, fix=fix
            )

    def access_scratch(self, site: Site, lanes: Lanes, words: Words, address: Value) -> Words:
        if lanes.is_empty:
            return _create_zero_words(site)
        offsets = lanes.compress(address).view(np.int32).astype(I64)
        access = Access(site, lanes, offsets, *get_range(offsets), site.size)
        if access.low < 0 or access.end > self._scratch.size:
            is_outside = (access.flat_offsets < 0) | (access.flat_offsets + site.size > self._scratch.size)
            reason = f"but a work-item has {format_count(self._scratch.size, 'byte')}"
            self._abort(access, is_outside, "byte {:,} of private memory".format, reason)
        return self._execute(self._scratch, access, words)

    def access_buffer(
        self, site: Site, lanes: Lanes, words: Words, offset: Value, scalar_offset: Value, *resource: Value
    ) -> Words:
        base_low, base_high, size, flags = resource
        if (
            flags & SCRATCH_RESOURCE_FLAG
        ).all():  # the base and the scalar offset count bytes of a whole wavefront
            return self.access_scratch(
                site, lanes, words, offset + (base_low + scalar_offset) // lanes.shape[1]
            )
        if (base_high >> 16).any():
            raise UnsupportedError("a buffer resource with a stride", site.address)
        # The hardware drops each word that is out of range, and reads it as zero.
        address = join_words(base_low, base_high) + offset + scalar_offset
        part = site if site.atomic else site._replace(size=min(site.size, 4))
        results: list[Value] = []
        for start in range(0, site.size, part.size):
            is_inside = offset.astype(I64) + scalar_offset + start + part.size <= size
            data = words if site.atomic else words[start // 4 :][:1]
            results += [
                x * is_inside
                for x in self.access_flat(part, lanes.restrict(is_inside), data, address + start)
            ]
        return results

    def access_image(
        self,
        function: ImageFunction,
        request: ImageRequest,
        lanes: Lanes,
        handle: Value,
        coordinates: Words,
        words: Words,
    ) -> Words:
        if lanes.is_empty:
            return [np.uint32(0)] * len(request.channels)
        handle = collapse_uniform(handle)
        if handle.ndim:  # wavefronts use different images
            is_first = handle == handle.flat[0]
            results = [
                self.access_image(function, request, lanes.restrict(flags), handles, coordinates, words)
                for flags, handles in (
                    (is_first, handle.flat[0]),
                    (~is_first, np.where(is_first, handle[~is_first][0], handle)),
                )
            ]
            return [np.where(is_first, first, second) for first, second in zip(*results, strict=True)]
        if not 0 < handle <= len(self.textures):
            raise UnsupportedError("an image descriptor that no argument supplied", request.site.address)
        texture = self.textures[int(handle) - 1]

        def abort(index: int, location: str) -> NoReturn:
            message = (
                f"{self.format_work_item(lanes, index).capitalize()} {VERBS[request.site.kind]} {location}."
            )
            raise AbortError(
                Violation(OUT_OF_BOUNDS, "error", message, request.site.address, fix=_BOUNDS_FIX)
            )

        coordinates = [lanes.compress(word) for word in coordinates[: len(texture.extents)]]
        return [lanes.expand(word) for word in function(texture, request, lanes, coordinates, words, abort)]


def _create_zero_words(site: Site) -> Words:
    if site.kind == "store" or (site.atomic and not site.is_acquiring):
        return []
    return [np.dtype(f"u{min(site.size, 4)}").type(0)] * -(-site.size // 4)
