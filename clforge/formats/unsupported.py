"""Identifies files that no AMD OpenCL driver loads on a GPU."""

import re
from typing import NamedTuple

from clforge.catalog import Catalog
from clforge.formats import bundle
from clforge.formats.elf import MAGIC, Elf
from clforge.formats.errors import FormatError, Symptom, with_errors
from clforge.formats.rules import RUNTIME_FORMAT
from clforge.model.binary import Binary

_BUILD_FIX = "Build the OpenCL source with `clforge build`."
_TRIPLE_FIX = "Build it for the triple amdgcn-amd-amdhsa."


class _FileKind(NamedTuple):
    format: str
    name: str
    fix: str
    symptom: Symptom = Symptom.INVALID_BINARY


_BY_MAGIC = {
    bundle.MAGICS: _FileKind("bundle", "an offload bundle", "Extract each entry with clang-offload-bundler."),
    (b"BC\xc0\xde", b"\xde\xc0\x17\x0b"): _FileKind("bitcode", "LLVM bitcode or SPIR", _BUILD_FIX),
    (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03"): _FileKind("spirv", "SPIR-V", _BUILD_FIX),
    (b"HSA BRIG",): _FileKind("brig", "a raw BRIG module", _BUILD_FIX),
    (b"version https://git-lfs",): _FileKind("git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"): _FileKind(
        "host", "a Windows or macOS program", _BUILD_FIX
    ),
    (b"PK\x03\x04", b"\x1f\x8b", b"!<arch>\n"): _FileKind("archive", "an archive", "Unpack it first."),
}
_CLOVER = _FileKind("mesa", "a module for Mesa's Clover", _TRIPLE_FIX)
_BY_OS_ABI = {
    65: _FileKind("amdpal", "an amdpal file, for graphics drivers", _TRIPLE_FIX, Symptom.NO_ISA_NAME),
    66: _FileKind("mesa", "a mesa3d file, for Mesa's drivers", _TRIPLE_FIX, Symptom.NO_ISA_NAME),
}
_NO_OS = _FileKind("amdgcn", "amdgcn code for no operating system", _TRIPLE_FIX, Symptom.UNKNOWN_ISA)
_R600 = _FileKind(
    "r600", "r600 code, for Mesa on the Radeon HD 2000 to 6000", _TRIPLE_FIX, Symptom.NO_ISA_NAME
)
_CPU = _FileKind("cpu", "a binary for the CPU device of AMD's legacy driver", _BUILD_FIX, Symptom.NO_ISA_NAME)
# A kernel count, then the length and the letters of the first kernel's name.
_CLOVER_START = re.compile(rb"[^\0].\0\0[^\0]\0\0\0[A-Za-z_]", re.DOTALL)
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]+")


def read_non_elf(data: bytes) -> Binary:
    """A file that is not ELF."""
    if not data:
        raise FormatError("The file is empty.", Symptom.INVALID_VALUE)
    for magics, kind in _BY_MAGIC.items():
        if data.startswith(magics):
            return _make_binary(kind)
    if _CLOVER_START.match(data) and MAGIC in data:
        return _make_binary(_CLOVER)
    if _TEXT.fullmatch(data, 0, 4096):
        raise FormatError("The file is text, not a binary.", fix=_BUILD_FIX)
    raise FormatError("The file is in no known binary format.")


def read_unsupported_elf(elf: Elf, catalog: Catalog) -> Binary:
    if elf.machine != "EM_AMDGPU":
        if isinstance(elf.machine, int) and 2000 < elf.machine < 3000:
            return _make_binary(_CPU, bits=elf.bits)
        machine = str(elf.machine).removeprefix("EM_").lower()
        name = f"a program or library for another processor ({machine})"
        return _make_binary(_FileKind("host", name, _BUILD_FIX, Symptom.INCOMPLETE), bits=elf.bits)
    if elf.bits == 32:
        return _make_binary(_R600, bits=32)
    gpu = catalog.find_by_mach(elf.flags & 0xFF)
    return _make_binary(_BY_OS_ABI.get(elf.os_abi, _NO_OS), gpu.name if gpu else None, 64)


def _make_binary(kind: _FileKind, target: str | None = None, bits: int | None = None) -> Binary:
    message = f"The file is {kind.name}, not a binary that AMD's OpenCL drivers load on a GPU."
    return with_errors(
        Binary(kind.format, target, bits), [FormatError(message, kind.symptom, RUNTIME_FORMAT, fix=kind.fix)]
    )
