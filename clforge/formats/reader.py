"""Selects the reader for a file's format."""

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats import hsa, limits
from clforge.formats.compatibility import get_compatible_processors
from clforge.formats.elf import MAGIC, Elf
from clforge.formats.errors import FormatError, check_limit, with_errors
from clforge.formats.occupancy import compute_occupancy
from clforge.model.binary import Binary
lazy from clforge.formats import amdil, hsail, unsupported


def read_binary(data: bytes, catalog: Catalog) -> Binary:
    """The contents of a file, and the findings that depend on its bytes alone. Bad input never raises."""
    try:
        check_limit(len(data), limits.FILE_BYTES, "bytes")
        binary = _read_container(data, catalog)
    except FormatError as error:
        return with_errors(Binary("unknown"), [error])
    gpu = catalog.get(next(iter(get_compatible_processors(binary, catalog)), ""))
    if gpu is None:
        return binary
    return replace(
        binary, kernels=tuple(replace(k, occupancy=compute_occupancy(k, gpu)) for k in binary.kernels)
    )


def _read_container(data: bytes, catalog: Catalog) -> Binary:
    elf = Elf(data) if data.startswith(MAGIC) else None
    if elf and (elf.machine, elf.bits, elf.os_abi) == ("EM_AMDGPU", 64, hsa.OS_ABI):
        return hsa.read_hsa(elf, catalog)

    if elf is None:
        return unsupported.read_non_elf(data)
    if elf.machine in hsail.MACHINES:
        return hsail.read_hsail(elf, catalog)
    if elf.machine in amdil.MACHINES:
        return amdil.read_amdil(elf, catalog)
    return unsupported.read_unsupported_elf(elf, catalog)
