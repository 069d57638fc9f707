"""The offload bundles inside a host executable or shared library, one for each HIP translation unit."""

import re
from collections.abc import Iterator
from mmap import mmap
from typing import cast

from clforge.formats import bundle
from clforge.formats.elf import MAGIC, Elf, unpack
from clforge.formats.errors import FormatError

_NOT_PADDING = re.compile(rb"[^\0]")


def find_section(data: bytes | mmap) -> memoryview | None:
    """The section with the device code of an ELF or PE file. None for any other file."""
    try:
        if data[:2] == b"MZ":
            return _find_pe_section(memoryview(data))
        if data[:4] == MAGIC and (elf := Elf(cast("bytes", data))).machine != "EM_AMDGPU":
            section = elf.find_section(".hip_fatbin")
            if section and section.type == "SHT_PROGBITS":
                return memoryview(data)[section.offset : section.offset + section.size]
    except FormatError:
        pass  # the readers of the other formats report the damage
    return None


def iter_bundles(section: memoryview) -> Iterator[memoryview]:
    offset = 0
    while start := _NOT_PADDING.search(section, offset):
        remainder = section[start.start() :]
        size = bundle.measure_size(remainder)
        yield remainder[:size]
        offset = start.start() + size


def _find_pe_section(data: memoryview) -> memoryview | None:
    (header,) = unpack("<I", data, 0x3C, "DOS header")
    magic, count, optional_size = unpack("<4s2xH12xH2x", data, header, "PE header")
    for index in range(count if magic == b"PE\0\0" else 0):
        row = header + 24 + optional_size + 40 * index
        name, memory_size, size, offset = unpack("<8sI4xII", data, row, "section table")
        if name == b".hip_fat":  # PE truncates section names
            return data[offset : offset + min(size, memory_size)]
    return None
