"""What the legacy driver's two containers, AMDIL and HSAIL, have in common."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats.elf import Elf, Symbol
from clforge.formats.errors import FormatError, FormatErrors, Symptom, make_no_kernels_error, with_errors
from clforge.formats.rules import NOT_LINKED
from clforge.model.binary import Binary

_COMPILABLE = ("llvmir", "spir", "spirv", "brig", "cg")  # what a driver can finish compiling
_EMBEDDED = ("source", "amdil", *_COMPILABLE)

ContentReader = Callable[[Elf, Binary, Catalog, FormatErrors], Binary]


def read_container(elf: Elf, binary: Binary, read_content: ContentReader, catalog: Catalog) -> Binary:
    """`read_content` adds the kernels, and leaves `code_bytes` None for those that have no machine code."""
    errors = FormatErrors()
    try:
        section_names = {section.name for section in elf.sections if section.size}
        binary = replace(binary, embedded=tuple(name for name in _EMBEDDED if f".{name}" in section_names))
        binary = read_content(elf, binary, catalog, errors)
        errors.extend(_check_complete(binary))
    except FormatError as error:
        errors.append(error)
    return with_errors(binary, errors)


def with_device(binary: Binary, device: str, catalog: Catalog) -> Binary:
    """The legacy driver names devices, and one name can cover two processors."""
    names = tuple(name for name, gpu in catalog.items() if device in gpu.device_names)
    return replace(binary, device=device, target=next(iter(names), None), candidates=names)


def find_kernel_symbols(elf: Elf, pattern: str) -> dict[str, Symbol]:
    """Symbols by the kernel name that `pattern` captures."""
    matcher = re.compile(pattern, re.DOTALL)
    return {match[1]: symbol for symbol in elf.symbols if (match := matcher.fullmatch(symbol.name))}


def read_symbol(elf: Elf, symbol: Symbol) -> bytes:
    return elf.read_in_section(symbol.section, symbol.value, symbol.size, f"symbol '{symbol.name}'")


def _check_complete(binary: Binary) -> list[FormatError]:
    kernels_without_code = [kernel.name for kernel in binary.kernels if kernel.code_bytes is None]
    has_metadata = bool(binary.kernels)
    stages = [name for name in binary.embedded if name in _COMPILABLE]
    # Compiled code of no kernels comes with its intermediate forms too, but then with a BRIG module.
    if stages and (kernels_without_code or not (has_metadata or "brig" in stages)):
        message = f"The file lacks machine code, so the driver must compile its {stages[0]} when it loads it."
        fix = "Compile it to machine code with the driver, so that users run the code that you tested."
        return [FormatError(message, Symptom.UNNOTICED, NOT_LINKED, fix=fix, severity="warning")]
    if not has_metadata:
        return [make_no_kernels_error()]
    return [
        FormatError(f"Kernel '{name}' has metadata but no code.", Symptom.BRIG_INCOMPLETE, kernel=name)
        for name in kernels_without_code
    ]
