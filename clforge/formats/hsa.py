"""HSA code objects, versions 2 to 6: what clang, ROCm and the drivers for Navi write."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats.descriptors import Descriptors
from clforge.formats.elf import OBJECT, UNDEFINED, Elf
from clforge.formats.errors import FormatError, FormatErrors, Symptom, make_no_kernels_error, with_errors
from clforge.formats.hsa_kernels import read_kernels, with_descriptor
from clforge.formats.hsa_target import read_header_target, read_note_target
from clforge.formats.linkage import check_linkage
from clforge.formats.metadata import read_metadata, read_old_metadata
from clforge.formats.rules import RUNTIME_FORMAT, STACK_LIMIT, WRONG_TARGET
from clforge.model.binary import Binary, Kernel, Variable
from clforge.model.finding import Finding
from clforge.model.target import Target, get_processor
from clforge.source.language import HIP
from clforge.source.names import demangle

OS_ABI = 64
_NEWEST_VERSION = 6
_UNIT_PREFIX = "__hip_cuid_"  # clang marks each HIP translation unit with such a symbol
_INSTANTIATION_FIX = (
    "Check that a __global__ function is left. A template needs an explicit instantiation, "
    "such as `template __global__ void scale<float>(float *);`."
)
_ASSUMED_STACK = 16384  # what the compiler reserves before version 5 for a stack of unknown size


def read_hsa(elf: Elf, catalog: Catalog) -> Binary:
    version = elf.abi_version + 2
    binary = Binary("hsa", address_bits=64, code_object_version=version)
    errors = FormatErrors()
    try:
        if version > _NEWEST_VERSION:
            raise FormatError(
                f"The header gives the unknown code object version {version}.", Symptom.NO_ISA_NAME
            )
        try:
            target = (
                read_header_target(elf, version, catalog) if version > 2 else read_note_target(elf, catalog)
            )
            binary = replace(binary, target=target)
        except FormatError as error:
            errors.append(error)
        errors.extend(check_linkage(elf))
        gpu = catalog[get_processor(binary.target)] if binary.target else None
        kernels = (
            _read_kernels(elf, binary, gpu, errors) if version > 2 else _read_old_kernels(elf, gpu, errors)
        )
        binary = replace(binary, kernels=tuple(kernels), variables=tuple(_read_variables(elf)))
        if any(symbol.name.startswith(_UNIT_PREFIX) for symbol in elf.symbols) or any(
            kernel.demangled_name for kernel in kernels
        ):
            binary = replace(binary, language=HIP.name)
        if not kernels:
            errors.append(make_no_kernels_error(_INSTANTIATION_FIX if binary.language == HIP.name else None))
        # In a file with no function to call, the size of every stack is known.
        if (
            version < 5
            and (warnings := tuple(_check_assumed_stacks(kernels)))
            and any(Descriptors(elf).iter_callees())
        ):
            binary = replace(binary, findings=warnings)
    except FormatError as error:
        errors.append(error)
    return with_errors(binary, errors)


def _read_variables(elf: Elf) -> Iterator[Variable]:
    for symbol in elf.symbols:
        is_internal = symbol.name.startswith((_UNIT_PREFIX, "__oclc_", "llvm.")) or symbol.name.endswith(
            ".kd"
        )
        if symbol.type == OBJECT and symbol.section != UNDEFINED and not (symbol.local or is_internal):
            yield Variable(symbol.name, symbol.size, demangle(symbol.name))


def _read_kernels(elf: Elf, binary: Binary, gpu: Target | None, errors: FormatErrors) -> list[Kernel]:
    metadata = read_metadata(elf)
    if metadata.target and binary.target:
        declared = metadata.target.split("-", 4)[-1]  # after the four parts of the triple
        if sorted(declared.split(":")) != sorted(binary.target.split(":")):
            message = f"The header says {binary.target}, but the code was compiled for {declared}."
            errors.append(FormatError(message, Symptom.UNNOTICED, WRONG_TARGET))
            gpu = None  # every further comparison would repeat this one
    return read_kernels(elf, metadata.kernels, gpu, errors)


def _read_old_kernels(elf: Elf, gpu: Target | None, errors: FormatErrors) -> list[Kernel]:
    if elf.find_note(b"AMD", 1) is None:
        errors.append(FormatError("The note with the code object version is missing.", Symptom.LOADER))
    if notes := [note.data for note in elf.notes if note[:2] == (b"AMD", 10)]:
        return read_kernels(elf, read_old_metadata(notes), gpu, errors)
    message = "This early code object has no OpenCL metadata; only an HSA program can load it."
    errors.append(FormatError(message, Symptom.NO_METADATA, RUNTIME_FORMAT))
    descriptors = Descriptors(elf)
    return [
        with_descriptor(Kernel(name), descriptors.read(symbol), gpu)
        for name, symbol in descriptors.kernels.items()
    ]


def _check_assumed_stacks(kernels: Iterable[Kernel]) -> Iterator[Finding]:
    """Before version 5, only the size hints that a kernel's calls have no known depth."""
    for kernel in kernels:
        if (kernel.scratch_bytes or 0) >= _ASSUMED_STACK and not kernel.dynamic_stack:
            message = (
                f"Kernel '{kernel.name}' reserves 16 KiB or more of scratch. If it makes an indirect or "
                "recursive call, that is only the compiler's estimate."
            )
            yield STACK_LIMIT.create_finding(message, severity="warning", kernel=kernel.name)
