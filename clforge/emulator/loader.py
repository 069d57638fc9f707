"""Reads what a launch needs from a code object. This module does not import NumPy."""

import hashlib
import re
import struct
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from clforge.catalog import load_catalog
from clforge.emulator.architecture import CODE_BASE, Architecture, get_architecture
from clforge.emulator.errors import UnsupportedError
from clforge.errors import UsageError, format_suggestion
from clforge.formats import hsa, limits
from clforge.formats.descriptors import Descriptors
from clforge.formats.elf import MAGIC, UNDEFINED, Elf
from clforge.formats.errors import FormatError, check_limit
from clforge.formats.hsa_target import read_header_target
from clforge.formats.metadata import ArgumentEntry, KernelEntry, read_metadata
from clforge.model.target import Target, get_processor
from clforge.source.names import matches_kernel
from clforge.text import format_list

_KINDS = frozendict(global_buffer="buffer", dynamic_shared_pointer="local", by_value="value")
SCALAR_DTYPES = frozendict(
    char="int8", uchar="uint8", short="int16", ushort="uint16", int="int32", uint="uint32", long="int64",
    ulong="uint64", half="float16", float="float32", double="float64",
)  # fmt: skip
_TYPE_NAME = re.compile(r"([a-z]+)(2|3|4|8|16)?\*?")
_DESCRIPTOR = struct.Struct("<II8xq24xIIHH4x")
_ABSOLUTE_64, _RELATIVE_64 = 3, 13  # relocation types


class Parameter(Struct, frozen=True):
    """A kernel parameter that the host sets. `dtype` and `width` describe the value, or the pointee."""

    name: str
    type_name: str | None
    kind: str  # `buffer`, `local`, `value`, `image`, `sampler`, or the metadata's name of another kind
    size: int
    offset: int
    dtype: str | None = None  # the NumPy name of the scalar type; None for a struct or typedef, and in HIP
    width: int = 1  # scalars per element; a vector of 3 has 4
    is_read_only: bool = False


class Descriptor(NamedTuple):
    lds_bytes: int
    scratch_bytes: int
    entry_offset: int
    resources1: int
    resources2: int
    properties: int
    preload: int


class LoadedKernel(NamedTuple):
    metadata: KernelEntry
    gpu: Target
    architecture: Architecture
    descriptor: Descriptor
    entry_address: int
    image: bytes  # the code and the variables, relocated to CODE_BASE
    printf_formats: tuple[str, ...]
    is_hip: bool
    compiler: str | None  # such as `clang-22`

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        explicit = (item for item in self.metadata.args if not item.value_kind.startswith("hidden_"))
        return tuple(_create_parameter(index, item) for index, item in enumerate(explicit))


def _create_parameter(index: int, entry: ArgumentEntry) -> Parameter:
    match = _TYPE_NAME.fullmatch((entry.type_name or "").replace("unsigned ", "u"))
    dtype = SCALAR_DTYPES.get(match[1]) if match else None
    width = int(match[2] or 1) if match and dtype else 1
    return Parameter(
        entry.name or f"arg{index}",
        entry.type_name,
        _KINDS.get(entry.value_kind, entry.value_kind),
        entry.size,
        entry.offset,
        dtype,
        4 if width == 3 else width,
        entry.is_const or entry.access == "read_only" or entry.address_space == "constant",
    )


def _link_image(elf: Elf) -> bytes:
    """Leaves out the notes and symbol tables, in which targets with identical code differ."""
    sections = [item for item in elf.sections if item.loaded and item.type in ("SHT_PROGBITS", "SHT_NOBITS")]
    size = max(section.address + section.size for section in sections)
    check_limit(size, limits.FILE_BYTES, "bytes of code and variables")
    image = bytearray(size)
    for section in sections:
        if section.type == "SHT_PROGBITS":
            image[section.address : section.address + section.size] = elf.read_section(section)
    for table in elf.sections:
        if table.type != "SHT_RELA" or not table.loaded:
            continue
        symbols = elf.read_symbols(elf.sections[table.link]) if table.link < len(elf.sections) else []
        for address, kind, symbol_index, addend in elf.iter_rows(table, "<QIIq"):
            if symbol_index >= len(symbols) or address + 8 > size:
                raise FormatError(f"A relocation in {table.name} is out of range.")
            symbol = symbols[symbol_index]
            if kind not in (_ABSOLUTE_64, _RELATIVE_64):
                raise UnsupportedError(f"relocations of type {kind}")
            if symbol_index and symbol.section == UNDEFINED:
                raise FormatError(f"The symbol '{symbol.name}' is undefined.")
            struct.pack_into("<Q", image, address, (CODE_BASE + symbol.value + addend) % (1 << 64))
    return bytes(image)


@lru_cache(maxsize=8)
def _parse_kernel(data: bytes, name: str) -> LoadedKernel:
    elf = Elf(data) if data.startswith(MAGIC) else None
    if not elf:
        raise FormatError("It is not an ELF file.")
    if (elf.machine, elf.bits, elf.os_abi) != ("EM_AMDGPU", 64, hsa.OS_ABI):
        raise UnsupportedError("containers other than HSA code objects")
    if not 4 <= (version := elf.abi_version + 2) <= 6:
        raise UnsupportedError(f"code object version {version}")
    if elf.type != "ET_DYN":
        raise FormatError("It is not linked.")
    catalog = load_catalog()
    gpu = catalog[get_processor(read_header_target(elf, version, catalog))]
    metadata, descriptors = read_metadata(elf), Descriptors(elf)
    entries = {entry.name: entry for entry in metadata.kernels}
    matches = [name] if name in entries else [symbol for symbol in entries if matches_kernel(name, symbol)]
    if len(matches) > 1:
        raise UsageError(f"The name '{name}' matches several kernels: {format_list(matches)}.")
    if not matches:
        hint = format_suggestion(name, entries) or f" It has {format_list(entries) or 'none'}."
        raise UsageError(f"The binary has no kernel '{name}'.{hint}")
    name = matches[0]
    if "amdgcn.device.init" in entries:
        raise UnsupportedError("constructors of global variables")
    if not (symbol := descriptors.kernels.get(entries[name].symbol or "")):
        raise FormatError(f"The descriptor of '{name}' is missing.")
    architecture = get_architecture(gpu.name, descriptors.read(symbol).wave_size)
    image = _link_image(elf)
    descriptor = Descriptor(*_DESCRIPTOR.unpack_from(image, symbol.value))
    comment = elf.find_section(".comment")
    # The device libraries add the version that compiled them, which may be older.
    versions = re.findall(rb"clang version (\d+)", elf.read_section(comment)) if comment else []
    return LoadedKernel(
        entries[name],
        gpu,
        architecture,
        descriptor,
        # The first 256 bytes of a kernel with preloaded arguments are for firmware that does not preload.
        symbol.value + descriptor.entry_offset + (256 if descriptor.preload else 0),
        image,
        msgspec.msgpack.decode(metadata.printf, type=tuple[str, ...]) if metadata.printf else (),
        any(item.name.startswith("__hip_cuid_") for item in elf.symbols)
        or any(item.value_kind == "global_buffer" and not item.type_name for item in entries[name].args),
        f"clang-{max(map(int, versions))}" if versions else None,
    )


def read_binary_file(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def load_kernel(path: str | PathLike[str], name: str) -> LoadedKernel:
    try:
        return _parse_kernel(read_binary_file(path), name)
    except (FormatError, struct.error, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a valid code object. {error}") from error


def read_parameters(path: str | PathLike[str], kernel: str) -> tuple[Parameter, ...]:
    return load_kernel(path, kernel).parameters


def compute_kernel_digest(path: str | PathLike[str], kernel: str) -> str:
    """Binaries with equal digests behave identically, and have their instructions at the same addresses."""
    return compute_digest(load_kernel(path, kernel))


def compute_digest(kernel: LoadedKernel) -> str:
    # Processors of one generation may decode the same bytes differently, unless they share an architecture.
    traits = kernel._replace(gpu=(kernel.gpu.architectures, kernel.gpu.lds_bytes))  # type: ignore[arg-type]
    return hashlib.sha256(msgspec.msgpack.encode(traits)).hexdigest()
