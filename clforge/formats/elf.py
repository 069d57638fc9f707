"""Little-endian ELF of either class, with every offset checked against the file.

pyelftools parses the headers. Its ELFFile is not used: it builds its parsers anew for each file,
which costs more than a whole audit, and it returns short data for a section that runs past the end.
"""

import struct
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.structs import ELFStructs

from clforge.formats import limits
from clforge.formats.errors import FormatError, Symptom, check_limit

MAGIC = b"\x7fELF"
UNDEFINED = 0  # the section index of a symbol that the file does not define
OBJECT, FUNCTION, HSA_KERNEL = 1, 2, 10  # symbol types


class Section(NamedTuple):
    name: str
    type: str | int
    executable: bool
    loaded: bool
    address: int
    offset: int
    size: int
    link: int
    info: int


class Segment(NamedTuple):
    type: str | int
    offset: int
    size: int
    address: int
    memory_size: int
    alignment: int


class Symbol(NamedTuple):
    name: str
    type: int
    local: bool
    section: int
    value: int
    size: int


class Note(NamedTuple):
    owner: bytes
    type: int
    data: bytes


class Elf:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._bytes_read = 0
        self._read_limit = min(limits.OVERLAP * len(data), 2 * limits.FILE_BYTES)
        magic, elf_class, byte_order, self.os_abi, self.abi_version = unpack(
            "<4sBBxBB", data, 0, "ELF header"
        )
        if magic != MAGIC or elf_class not in (1, 2) or byte_order != 1:
            raise FormatError("The ELF header is not that of a little-endian 32- or 64-bit file.")
        self.bits: int = 32 * elf_class
        self._layout = _create_layout(self.bits)
        self._header = self._layout.Elf_Ehdr.parse(self.read(0, 52 if self.bits == 32 else 64, "ELF header"))
        self.type: str | int = self._header.e_type
        self.machine: str | int = self._header.e_machine
        self.flags: int = self._header.e_flags

    def read(self, offset: int, size: int, description: str) -> bytes:
        self._check_bounds(offset, size, description)
        self._count_bytes(size)
        return self.data[offset : offset + size]

    def read_section(self, section: Section) -> bytes:
        return self.read(section.offset, section.size, f"section {section.name}")

    def find_section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def read_in_section(self, index: int, offset: int, size: int, description: str) -> bytes:
        """Bytes that must lie inside one section."""
        if not 0 < index < len(self.sections) or not 0 <= offset <= self.sections[index].size - size:
            raise FormatError(f"The {description} lies outside its section.", Symptom.LOADER)
        return self.read(self.sections[index].offset + offset, size, description)

    @cached_property
    def sections(self) -> list[Section]:
        header = self._header
        if not header.e_shoff or not header.e_shnum:
            raise FormatError("The file has no section table, which drivers need.")
        missing = header.e_shoff + header.e_shnum * header.e_shentsize - len(self.data)
        if missing > 0:
            # The runtime's own parser overlooks a partial last entry; the next one in line does not.
            symptom = Symptom.NO_ISA_NAME if missing < header.e_shentsize else Symptom.INVALID_BINARY
            raise FormatError(
                f"The file is truncated: its section table ends {missing:,} bytes past the end of the file.",
                symptom,
            )
        rows = self._read_table(
            self._layout.Elf_Shdr, header.e_shoff, header.e_shnum, header.e_shentsize, "section"
        )
        if header.e_shstrndx >= len(rows):
            raise FormatError("The table of section names does not exist.")
        names = self.read(rows[header.e_shstrndx].sh_offset, rows[header.e_shstrndx].sh_size, "section names")
        sections = [
            Section(
                self._read_string(names, row.sh_name),
                row.sh_type,
                bool(row.sh_flags & SH_FLAGS.SHF_EXECINSTR),
                bool(row.sh_flags & SH_FLAGS.SHF_ALLOC),
                row.sh_addr,
                row.sh_offset,
                row.sh_size,
                row.sh_link,
                row.sh_info,
            )
            for row in rows
        ]
        for section in sections:
            if section.type not in ("SHT_NOBITS", "SHT_NULL"):
                self._check_bounds(section.offset, section.size, f"section {section.name}")
        return sections

    @cached_property
    def segments(self) -> list[Segment]:
        header = self._header
        rows = self._read_table(
            self._layout.Elf_Phdr, header.e_phoff, header.e_phnum, header.e_phentsize, "segment"
        )
        for row in rows:
            self._check_bounds(row.p_offset, row.p_filesz, f"segment {row.p_type}")
        return [
            Segment(row.p_type, row.p_offset, row.p_filesz, row.p_vaddr, row.p_memsz, row.p_align)
            for row in rows
        ]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """Those of `.symtab`, the table that drivers use."""
        table = next((section for section in self.sections if section.type == "SHT_SYMTAB"), None)
        return self.read_symbols(table) if table else []

    def read_symbols(self, table: Section) -> list[Symbol]:
        if table.link >= len(self.sections) or self.sections[table.link].type != "SHT_STRTAB":
            raise FormatError(f"The names of the symbols in {table.name} are missing.")
        names = self.read_section(self.sections[table.link])
        if self.bits == 64:
            rows = self.iter_rows(table, "<IBxHQQ")
        else:
            rows = ((row[0], *row[3:], *row[1:3]) for row in self.iter_rows(table, "<IIIBxH"))
        return [
            Symbol(self._read_string(names, name), info & 0xF, info < 0x10, section, value, size)
            for name, info, section, value, size in rows
        ]

    def iter_rows(self, table: Section, layout: str) -> Iterator[tuple[int, ...]]:
        """The entries of a long table, in bulk: pyelftools takes thirty times as long for each."""
        count, rest = divmod(table.size, struct.calcsize(layout))
        if rest:
            raise FormatError(f"The table {table.name} ends in the middle of an entry.")
        check_limit(count, limits.TABLE_ENTRIES, "entries in one table")
        return struct.iter_unpack(layout, self.read_section(table))

    @cached_property
    def notes(self) -> list[Note]:
        tables = [self.read_section(section) for section in self.sections if section.type == "SHT_NOTE"]
        return parse_notes(b"".join(table + bytes(-len(table) % 4) for table in tables))

    def find_note(self, owner: bytes, type: int) -> bytes | None:
        return next((note.data for note in self.notes if note[:2] == (owner, type)), None)

    def _read_table(self, row: Any, offset: int, count: int, size: int, kind: str) -> list[Any]:
        if count and size != row.sizeof():
            raise FormatError(f"The entries of the {kind} table have the wrong size.")
        table = self.read(offset, count * size, f"{kind} table")
        return [_parse_row(row, table[index * size : (index + 1) * size]) for index in range(count)]

    def _read_string(self, table: bytes, offset: int) -> str:
        end = table.find(0, offset)
        if end < 0:
            raise FormatError("A name lies outside its string table.")
        self._count_bytes(end - offset)
        return decode_text(table[offset:end])

    def _check_bounds(self, offset: int, size: int, description: str) -> None:
        if size and offset + size > len(self.data):
            missing = offset + size - len(self.data)
            raise FormatError(
                f"The file is truncated: its {description} ends {missing:,} bytes past the end of the file."
            )

    def _count_bytes(self, size: int) -> None:
        """Entries that all point at the same bytes would make the work quadratic."""
        self._bytes_read += size
        check_limit(self._bytes_read, self._read_limit, "bytes in parts that overlap")


def parse_notes(data: bytes, *, exact: bool = False) -> list[Note]:
    """pyelftools takes AMD's note types for GNU's, so notes are walked here. `exact` notes fill `data`."""
    notes: list[Note] = []
    offset = 0
    while offset + 12 <= len(data):
        owner_size, size, type = struct.unpack_from("<III", data, offset)
        start = offset + 12 + owner_size + -owner_size % 4
        if start + size > len(data):
            raise FormatError("A note runs past the end of its section.", Symptom.NO_METADATA)
        owner = data[offset + 12 : offset + 11 + owner_size]  # as in LLVM, its last byte is the terminator
        notes.append(Note(owner, type, data[start : start + size]))
        check_limit(len(notes), limits.TABLE_ENTRIES, "notes")
        offset = start + size + -size % 4
    if exact and offset != len(data):
        raise FormatError("The last note is truncated.", Symptom.NO_METADATA)
    return notes


def unpack(layout: str, data: bytes | memoryview, offset: int, description: str) -> tuple[Any, ...]:
    if offset + struct.calcsize(layout) > len(data):
        raise FormatError(f"The {description} is truncated.")
    return struct.unpack_from(layout, data, offset)


def decode_text(data: bytes) -> str:
    return data.decode(errors="replace")


@lru_cache(maxsize=256)
def _parse_row(row: Any, data: bytes) -> Any:
    """Parsing headers is most of a small file's audit, and one program's binaries share most of them."""
    return row.parse(data)


@cache
def _create_layout(bits: int) -> Any:
    layout = ELFStructs(little_endian=True, elfclass=bits)
    layout.create_basic_structs()
    layout.create_advanced_structs()
    return layout
