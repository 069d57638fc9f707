"""The record from which the hardware launches a kernel, and the code that it points to."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from clforge.formats.elf import FUNCTION, HSA_KERNEL, OBJECT, UNDEFINED, Elf, Section, Symbol
from clforge.formats.errors import FormatError, Symptom
from clforge.formats.machine_code import strip_padding

_DESCRIPTOR = struct.Struct("<III4xq24xI4xH6x")
_OLD_HEADER = struct.Struct("<16xq24xI4xIII4xQ4xHH15xB152x")
OLD_HEADER_BYTES = _OLD_HEADER.size


class Descriptor(NamedTuple):
    lds_bytes: int
    scratch_bytes: int
    kernarg_bytes: int  # 0 where it is not stated
    wave_size: int
    vgpr_blocks: int
    wgp_mode: bool
    dynamic_stack: bool
    code: bytes
    vgprs: int | None = None  # exact counts are only in the header of versions 1 and 2
    sgprs: int | None = None


def parse_old_header(header: bytes, code: bytes) -> Descriptor:
    _, resources, properties, scratch, lds, kernarg, sgprs, vgprs, wave = _OLD_HEADER.unpack(header)
    blocks, wgp_mode = _decode_resources(resources)
    dynamic_stack = bool(properties >> 20 & 1)
    return Descriptor(
        lds, scratch, kernarg, 1 << min(wave, 8), blocks, wgp_mode, dynamic_stack, code, vgprs, sgprs
    )


def _decode_resources(register: int) -> tuple[int, bool]:
    return (register & 0x3F) + 1, bool(register >> 29 & 1)


def _is_kernel(symbol: Symbol) -> bool:
    is_descriptor = symbol.type == OBJECT and not symbol.local and symbol.name.endswith(".kd")
    return symbol.section != UNDEFINED and (is_descriptor or symbol.type == HSA_KERNEL)


class Descriptors:
    """The kernels that the loader finds in the symbol table."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self.kernels = {symbol.name: symbol for symbol in elf.symbols if _is_kernel(symbol)}
        self._functions = {s.name: s for s in elf.symbols if s.type in (FUNCTION, HSA_KERNEL)}

    @cached_property
    def names(self) -> set[str]:
        return {symbol.name for symbol in self._elf.symbols}

    def read(self, symbol: Symbol) -> Descriptor:
        return self._read_old_header(symbol) if symbol.type == HSA_KERNEL else self._read_descriptor(symbol)

    def iter_callees(self) -> Iterator[tuple[str, bytes]]:
        """The name and code of each function that is no kernel."""
        for name, function in self._functions.items():
            if (
                function.size
                and function.section != UNDEFINED
                and self.kernels.keys().isdisjoint((name, f"{name}.kd"))
            ):
                yield name, self._read_at(function, function.value, function.size, f"code of '{name}'")

    def _read_descriptor(self, symbol: Symbol) -> Descriptor:
        raw = self._read_at(symbol, symbol.value, _DESCRIPTOR.size, f"descriptor '{symbol.name}'")
        lds, scratch, kernarg, distance, resources, properties = _DESCRIPTOR.unpack(raw)
        function = self._functions.get(symbol.name.removesuffix(".kd"))
        if self._elf.type == "ET_REL":  # the linker fills in the entry point
            code = self._read_code(function, function.value) if function else b""
        else:
            entry = symbol.value + distance
            function = function or self._find_label(entry)
            if function is None or function.value != entry or entry % 256 or symbol.value % 64:
                raise FormatError(
                    f"The descriptor '{symbol.name}' does not point at its kernel's code.", Symptom.UNNOTICED
                )
            code = self._read_code(function, entry)
        wave_size = 32 if properties >> 10 & 1 else 64
        return Descriptor(
            lds, scratch, kernarg, wave_size, *_decode_resources(resources), bool(properties >> 11 & 1), code
        )

    def _read_old_header(self, symbol: Symbol) -> Descriptor:
        header = self._read_at(symbol, symbol.value, OLD_HEADER_BYTES, f"header of '{symbol.name}'")
        distance = _OLD_HEADER.unpack(header)[0]
        if distance < OLD_HEADER_BYTES:
            raise FormatError(f"The header of '{symbol.name}' does not point at its code.", Symptom.UNNOTICED)
        return parse_old_header(header, self._read_code(symbol, symbol.value + distance))

    def _find_label(self, address: int) -> Symbol | None:
        """Hand-written assembly need not mark its entry point as a function."""
        for index, section in self._text_sections:
            if 0 <= address - section.address < section.size:
                return Symbol(f"{address:#x}", FUNCTION, True, index, address, 0)
        return None

    def _read_code(self, function: Symbol, entry: int) -> bytes:
        description = f"code of '{function.name}'"
        self._read_at(function, entry, 0, description)
        section = self._elf.sections[function.section]
        if not section.executable:
            raise FormatError(f"The {description} is not in an executable section.", Symptom.UNNOTICED)
        if function.value + function.size > entry:
            return self._read_at(function, entry, function.value + function.size - entry, description)
        # No size: either assembly that states none, or a kernel of no instructions that another one follows.
        location = (function.section, entry)
        if location in self._sized_starts:
            return b""
        following = self._starts[(index := bisect_right(self._starts, location)) : index + 1]
        end = (
            following[0][1]
            if following and following[0][0] == function.section
            else self._get_base_address(function) + section.size
        )
        return strip_padding(self._read_at(function, entry, end - entry, description))

    def _read_at(self, symbol: Symbol, address: int, size: int, description: str) -> bytes:
        return self._elf.read_in_section(
            symbol.section, address - self._get_base_address(symbol), size, description
        )

    def _get_base_address(self, symbol: Symbol) -> int:
        """In an object file, a symbol's value is an offset into its section."""
        linked = self._elf.type != "ET_REL" and symbol.section < len(self._elf.sections)
        return self._elf.sections[symbol.section].address if linked else 0

    @cached_property
    def _text_sections(self) -> list[tuple[int, Section]]:
        return [
            (index, section) for index, section in enumerate(self._elf.sections) if section.name == ".text"
        ][:1]

    @cached_property
    def _starts(self) -> list[tuple[int, int]]:
        return sorted((function.section, function.value) for function in self._functions.values())

    @cached_property
    def _sized_starts(self) -> set[tuple[int, int]]:
        return {(function.section, function.value) for function in self._functions.values() if function.size}
