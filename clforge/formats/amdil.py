"""AMDIL containers, from Catalyst's OpenCL 1.2 compiler: text metadata and one nested ELF for each kernel."""

import re
import struct
from collections.abc import Iterator

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats.elf import Elf, decode_text, parse_notes
from clforge.formats.errors import FormatError, FormatErrors, Symptom
from clforge.formats.legacy import find_kernel_symbols, read_container, read_symbol, with_device
from clforge.formats.machine_code import check_code
from clforge.formats.rules import WRONG_TARGET
from clforge.model.binary import Argument, Binary, Kernel

MACHINES = frozenset((*range(1001, 2001), 0x4154, 0x4155))
_DEVICES = {
    0x3FD: "Tahiti",
    0x3FE: "Pitcairn",
    0x3FF: "Capeverde",
    0x402: "Oland",
    0x403: "Bonaire",
    0x404: "Spectre",
    0x405: "Spooky",
    0x406: "Kalindi",
    0x407: "Hainan",
    0x408: "Hawaii",
    0x409: "Iceland",
    0x40A: "Tonga",
    0x40B: "Mullins",
    0x40C: "Fiji",
    0x40D: "Carrizo",
    0x40E: "Ellesmere",
    0x40F: "Baffin",
    0x411: "Stoney",
    0x412: "gfx804",
}
_VGPRS, _SGPRS, _SCRATCH_WORDS = 0x80001041, 0x80001042, 0x80001045
_KINDS = {"value": "by_value", "pointer": "global_buffer", "image": "image", "counter": "global_buffer"}
_NUMBER = r"(\d{1,10})"


def read_amdil(elf: Elf, catalog: Catalog) -> Binary:
    binary = Binary("amdil", address_bits=elf.bits)
    if isinstance(elf.machine, int) and elf.machine in _DEVICES:
        binary = with_device(binary, _DEVICES[elf.machine], catalog)
    return read_container(elf, binary, _read_kernels, catalog)


def find_device(word: str) -> str | None:
    return next((device for device in _DEVICES.values() if device.lower() == word.strip().lower()), None)


def _read_kernels(elf: Elf, binary: Binary, catalog: Catalog, errors: FormatErrors) -> Binary:
    if binary.target is None:
        message = f"The file is for the device {elf.machine}, which is older than GCN or unknown."
        errors.append(FormatError(message, Symptom.OTHER_TARGET, WRONG_TARGET))
    programs = find_kernel_symbols(elf, r"__OpenCL_(.+)_kernel")
    kernels = []
    for name, symbol in find_kernel_symbols(elf, r"__OpenCL_(.+)_metadata").items():
        metadata = decode_text(read_symbol(elf, symbol))
        errors.extend(_check_metadata(name, metadata, binary))
        kernel = _parse_kernel(name, metadata)
        if program := programs.pop(name, None):
            kernel, code = _with_program(kernel, Elf(read_symbol(elf, program)))
            if binary.target:
                errors.extend(check_code(name, code, catalog[binary.target]))
        kernels.append(kernel)
    errors.extend(
        FormatError(f"Kernel '{name}' has code but no metadata.", Symptom.KERNEL_NAME) for name in programs
    )
    return replace(binary, kernels=tuple(kernels))


def _check_metadata(name: str, metadata: str, binary: Binary) -> Iterator[FormatError]:
    if ";ARGSTART:" not in metadata or ";ARGEND" not in metadata:
        raise FormatError(f"The metadata of kernel '{name}' is damaged.", Symptom.UNNOTICED, kernel=name)
    declared = _match_line(r"device:(\w+)", metadata)
    if declared and binary.device and find_device(declared[0]) not in (None, binary.device):
        message = f"The header says {binary.device}, but the code was compiled for {declared[0]}."
        yield FormatError(message, Symptom.UNNOTICED, WRONG_TARGET)
    # The reverse is valid: some drivers leave the line out for a kernel without pointers.
    if ";memory:64bitABI" in metadata and binary.address_bits == 32:
        message = f"Kernel '{name}' has 64-bit addresses, in a 32-bit file."
        yield FormatError(message, Symptom.UNNOTICED, kernel=name)


def _parse_kernel(name: str, metadata: str) -> Kernel:
    lds = _match_line(f"memory:hwlocal:{_NUMBER}", metadata)
    required = _match_line(f"cws:{_NUMBER}:{_NUMBER}:{_NUMBER}", metadata)
    return Kernel(
        name,
        lds_bytes=int(lds[0]) if lds else None,
        wave_size=64,
        required_workgroup_size=tuple(map(int, required)) or None,
        arguments=tuple(_parse_arguments(metadata)),
    )


def _parse_arguments(metadata: str) -> Iterator[Argument]:
    types = dict(re.findall(rf"^;reflection:{_NUMBER}:(.*)", metadata, re.MULTILINE))
    lines = re.findall(rf"^;({'|'.join(_KINDS)}):(\w*):(.*)", metadata, re.MULTILINE)
    for index, (entry, name, details) in enumerate(lines):
        type = types.get(str(index))
        local = entry == "pointer" and ":hl:" in details
        kind = "sampler" if type == "sampler_t" else "dynamic_shared_pointer" if local else _KINDS[entry]
        yield Argument(name, type, kind)


def _with_program(kernel: Kernel, program: Elf) -> tuple[Kernel, bytes]:
    """A program can hold the intermediate language too. Its machine code then comes last."""
    notes = [segment for segment in program.segments if segment.type == "PT_NOTE"]
    code = [section for section in program.sections if section.name == ".text"]
    if not notes or not code:
        raise FormatError(f"The program of kernel '{kernel.name}' is incomplete.", Symptom.UNNOTICED)
    settings: dict[int, int] = {}
    for note in parse_notes(program.read(notes[-1].offset, notes[-1].size, "notes")):
        if note[:2] == (b"ATI CAL", 1) and len(note.data) % 8 == 0:
            settings.update(struct.iter_unpack("<II", note.data))
    return replace(
        kernel,
        vgprs=settings.get(_VGPRS),
        sgprs=settings.get(_SGPRS),
        scratch_bytes=4 * settings[_SCRATCH_WORDS] if _SCRATCH_WORDS in settings else None,
        code_bytes=code[-1].size,
    ), program.read_section(code[-1])


def _match_line(pattern: str, metadata: str) -> tuple[str, ...]:
    match = re.search(f"^;{pattern}", metadata, re.MULTILINE)
    return match.groups() if match else ()
