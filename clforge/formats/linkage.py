"""What AMD's loader requires of a code object's type, segments, symbols and relocations."""

from collections import Counter
from collections.abc import Iterable, Iterator

from clforge.formats import limits
from clforge.formats.elf import OBJECT, UNDEFINED, Elf, Symbol, parse_notes
from clforge.formats.errors import FormatError, Symptom, check_limit
from clforge.formats.rules import NOT_LINKED, UNDEFINED_SYMBOL

_LOADER_RELOCATIONS = {1, 2, 3, 6, 13}  # ABS32_LO, ABS32_HI, ABS64, ABS32, RELATIVE64
_STRIPPED_FIX = "Ship it unstripped; --strip-debug is safe."


def check_linkage(elf: Elf) -> Iterator[FormatError]:
    if elf.find_section(".strtab") is None:
        yield FormatError("The file is stripped: it has no .strtab section.", fix=_STRIPPED_FIX)
    elif not elf.symbols:
        yield FormatError(
            "The file is stripped: it has no .symtab section.", Symptom.LOADER, fix=_STRIPPED_FIX
        )
    if elf.type in ("ET_REL", "ET_NONE"):
        yield FormatError("The file is an object file that was never linked.", Symptom.INCOMPLETE, NOT_LINKED)
    elif elf.type not in ("ET_DYN", "ET_EXEC"):
        yield FormatError(f"The ELF type is {elf.type}, not that of a shared object.")
    else:
        yield from _check_segments(elf)
        yield from _check_note_segments(elf)
        yield from _check_symbols(elf)
        yield from _check_relocations(elf)


def _check_segments(elf: Elf) -> Iterator[FormatError]:
    """The loader copies segments, and the audit reads sections: both must be the same bytes."""
    loads = [segment for segment in elf.segments if segment.type == "PT_LOAD"]
    if not loads:
        yield FormatError("The file has no loadable segment.", Symptom.LOADER)
        return
    check_limit(len(loads), limits.SEGMENTS, "loadable segments")
    if any(load.memory_size < load.size for load in loads):
        yield FormatError("A segment is larger than its memory size.", Symptom.UNNOTICED)
    for section in elf.sections:
        needed = section.loaded and section.size and section.type == "SHT_PROGBITS"
        if needed and not any(
            0 <= section.offset - load.offset == section.address - load.address <= load.size - section.size
            for load in loads
        ):
            yield FormatError(
                f"No segment loads the section {section.name} at its address.", Symptom.UNNOTICED
            )


def _check_note_segments(elf: Elf) -> Iterator[FormatError]:
    """AMD's comgr takes the metadata from note segments, and from sections only if they have none."""
    segments = [segment for segment in elf.segments if segment.type == "PT_NOTE"]
    data = b"".join(elf.read(segment.offset, segment.size, "notes") for segment in segments)
    notes = parse_notes(data, exact=True)
    if (notes and notes != elf.notes) or any(segment.alignment not in (0, 1, 4) for segment in segments):
        yield FormatError("The note segment does not match the note section.", Symptom.NO_METADATA)


def _check_symbols(elf: Elf) -> Iterator[FormatError]:
    variables = [symbol for symbol in elf.symbols if symbol.type == OBJECT and not symbol.local]
    yield from _check_defined(variables)
    for name, count in Counter(symbol.name for symbol in variables).items():
        if count > 1:
            yield FormatError(f"The symbol '{name}' is defined {count} times.", Symptom.LOADER)


def _check_relocations(elf: Elf) -> Iterator[FormatError]:
    end = max((section.address + section.size for section in elf.sections if section.loaded), default=0)
    for table in elf.sections:
        if table.type != "SHT_RELA" or table.info:  # the loader skips what static linking left over
            continue
        symbols = elf.read_symbols(elf.sections[table.link]) if 0 < table.link < len(elf.sections) else []
        rows = list(elf.iter_rows(table, "<QII8x"))
        if any(address >= end or index >= max(len(symbols), 1) for address, _, index in rows):
            yield FormatError("A relocation points outside the program or its symbol table.", Symptom.LOADER)
            continue
        if refused := {type for _, type, _ in rows} - _LOADER_RELOCATIONS:
            yield FormatError(
                f"The loader does not apply relocations of type {min(refused)}.", Symptom.LOADER
            )
        # Only these matter: with -g, every __local array is an undefined symbol that nothing refers to.
        yield from _check_defined(symbols[index] for index in sorted({index for _, _, index in rows} - {0}))


def _check_defined(symbols: Iterable[Symbol]) -> Iterator[FormatError]:
    for symbol in symbols:
        if symbol.section == UNDEFINED:
            yield FormatError(f"The symbol '{symbol.name}' is undefined.", Symptom.LOADER, UNDEFINED_SYMBOL)
