"""HSAIL containers, from the drivers for Vega and older: binary metadata around a version 1 code object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats.descriptors import OLD_HEADER_BYTES, Descriptor, Descriptors, parse_old_header
from clforge.formats.elf import MAGIC, Elf, decode_text, unpack
from clforge.formats.errors import FormatError, FormatErrors, Symptom
from clforge.formats.hsa_kernels import with_descriptor
from clforge.formats.hsa_target import read_note_target
from clforge.formats.legacy import find_kernel_symbols, read_container, read_symbol, with_device
from clforge.formats.machine_code import check_code
from clforge.formats.rules import WRONG_TARGET
from clforge.model.binary import Argument, Binary, Kernel
from clforge.model.target import get_processor

MACHINES = {0xAF5A: 32, 0xAF5B: 64}
# Higher device numbers change with the driver's version; those of GFX8 are one of `_LATER_GFX8`.
_DEVICES = {
    1: "Spectre",
    2: "Spooky",
    3: "Kalindi",
    4: "Mullins",
    6: "Bonaire",
    7: "Hawaii",
    8: "Iceland",
    9: "Tonga",
}
_LATER_GFX8 = ("gfx803", "gfx801", "gfx810")
_KINDS = {1: "sampler", 2: "image", 7: "queue"}
_LOCAL_SPACE = 3


class _Layout(NamedTuple):
    header: str  # its size, the required work-group size, the lengths of two names, the number of arguments
    longer_header: str  # from 2016 on: the length of a third name
    argument: str  # its size, the lengths of name and type, the address space, is a pointer, is a pipe, kind


_LAYOUTS = {
    32: _Layout("<I44x3I12x2I24xQ", "<156xI4x", "<3I32x2I2xBxI4x"),
    64: _Layout("<Q48x3Q16x2Q48xQ", "<256xQ8x", "<3Q40x2I2xBxI8x"),
}


def read_hsail(elf: Elf, catalog: Catalog) -> Binary:
    binary = Binary("hsail", address_bits=elf.bits)
    if elf.flags in _DEVICES:
        binary = with_device(binary, _DEVICES[elf.flags], catalog)
    return read_container(elf, binary, _read_kernels, catalog)


def _read_kernels(elf: Elf, binary: Binary, catalog: Catalog, errors: FormatErrors) -> Binary:
    if MACHINES[int(elf.machine)] != elf.bits:
        raise FormatError(f"The header of this {elf.bits}-bit file names the machine of the other width.")
    section = elf.find_section(".text")
    code = elf.read_section(section) if section else b""
    inner = Elf(code) if code.startswith(MAGIC) else None
    binary = _with_target(binary, inner, catalog, errors)
    descriptors = dict(_iter_nested_code(inner) if inner else _iter_raw_code(elf))
    gpu = catalog[binary.candidates[0]] if binary.candidates else None
    kernels = []
    for name, symbol in find_kernel_symbols(elf, r"__OpenCL_&__OpenCL_(.+)_kernel_metadata").items():
        kernel = _parse_kernel(name, read_symbol(elf, symbol), _LAYOUTS[elf.bits])
        if descriptor := descriptors.pop(name, None):
            kernel = with_descriptor(replace(kernel, wave_size=64), descriptor, gpu)
            errors.extend(check_code(name, descriptor.code, gpu) if gpu else ())
        kernels.append(kernel)
    errors.extend(
        FormatError(f"Kernel '{name}' has code but no metadata.", Symptom.KERNEL_NAME) for name in descriptors
    )
    return replace(binary, kernels=tuple(kernels))


def _with_target(binary: Binary, inner: Elf | None, catalog: Catalog, errors: FormatErrors) -> Binary:
    """Before GFX9, only the family in the code object's note can be trusted."""
    note_target = catalog[get_processor(read_note_target(inner, catalog))] if inner else None
    if binary.target:
        if note_target and note_target.family != catalog[binary.target].family:
            message = f"The header says {binary.device}, but the code was compiled for {note_target.family}."
            errors.append(FormatError(message, Symptom.UNNOTICED, WRONG_TARGET))
        return binary
    if note_target and note_target.family not in ("GFX7", "GFX8"):
        return replace(binary, target=note_target.name, candidates=(note_target.name,))
    if note_target is None:
        vega = (name for name, gpu in catalog.items() if "GCN5" in gpu.architectures and not gpu.covers)
        candidates = (*_LATER_GFX8, *vega)
    elif note_target.family == "GFX7":
        candidates = tuple(name for name, gpu in catalog.items() if gpu.family == "GFX7")
    else:
        candidates = _LATER_GFX8
    message = f"The file does not say for certain which of {', '.join(candidates)} it is for."
    fix = "Keep the device's name in the file's name."
    errors.append(FormatError(message, Symptom.UNNOTICED, WRONG_TARGET, fix=fix, severity="note"))
    target = note_target.name if note_target and note_target.name in candidates else None
    return replace(binary, target=target, candidates=candidates)


def _iter_nested_code(inner: Elf) -> Iterator[tuple[str, Descriptor]]:
    descriptors = Descriptors(inner)
    for name, symbol in find_kernel_symbols(inner, r"&__OpenCL_(.+)_kernel").items():
        if symbol.name in descriptors.kernels:
            yield name, descriptors.read(symbol)


def _iter_raw_code(elf: Elf) -> Iterator[tuple[str, Descriptor]]:
    """Drivers of mid-2015 wrote a stub, the header and the code, with no ELF around them."""
    for name, symbol in find_kernel_symbols(elf, r"__ISA_&__OpenCL_(.+)_kernel_binary").items():
        data = read_symbol(elf, symbol)
        (start,) = unpack("<I", data, 0, f"code of '{name}'")
        (header,) = unpack(f"{OLD_HEADER_BYTES}s", data, start, f"code of '{name}'")
        yield name, parse_old_header(header, data[start + OLD_HEADER_BYTES :])


def _parse_kernel(name: str, data: bytes, layout: _Layout) -> Kernel:
    description = f"metadata of kernel '{name}'"
    size, x, y, z, first_name, second_name, count = unpack(layout.header, data, 0, description)
    offset = size + first_name + second_name + 2
    third_name = (
        unpack(layout.longer_header, data, 0, description)[0]
        if size >= struct.calcsize(layout.longer_header)
        else 0
    )
    if third_name or data[offset : offset + 1] == b"\0":
        offset += third_name + 1
    entry_size = struct.calcsize(layout.argument)
    strings = offset + entry_size * (count + 1)
    arguments = []
    for entry in range(offset, offset + entry_size * count, entry_size):
        size, name_size, type_size, space, is_pointer, is_pipe, kind = unpack(
            layout.argument, data, entry, description
        )
        if size != entry_size or strings + name_size + type_size + 2 > len(data):
            raise FormatError(f"The {description} is damaged.", Symptom.UNNOTICED, kernel=name)
        argument, type = (
            decode_text(part) for part in unpack(f"{name_size}sx{type_size}s", data, strings, description)
        )
        strings += name_size + type_size + 2
        pointer = (
            "pipe" if is_pipe else "dynamic_shared_pointer" if space == _LOCAL_SPACE else "global_buffer"
        )
        if not argument.startswith("_."):  # the runtime sets those
            arguments.append(
                Argument(argument, type, pointer if is_pointer else _KINDS.get(kind, "by_value"))
            )
    return Kernel(name, required_workgroup_size=(x, y, z) if x else None, arguments=tuple(arguments))
