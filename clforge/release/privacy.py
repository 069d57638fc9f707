"""Finds what must not reach a release: local paths, and source that the user did not choose to ship."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PureWindowsPath
lazy from compression import zstd

from clforge.builds.sources import is_absolute
from clforge.formats import limits
from clforge.formats.elf import Elf
from clforge.model.binary import Binary
from clforge.model.cell import Recipe
from clforge.model.manifest import Build
from clforge.release.recipes import get_defines
from clforge.source.options import parse_options

_INTERMEDIATE_FORMATS = ("llvmir", "spir", "spirv", "amdil", "brig", "cg")
_MIN_SAMPLE_BYTES = 24
_COMPRESSION_HEADER = re.compile(rb"(?P<type>[\x01\x02])\0{7}.{16}(?P<data>.*)", re.DOTALL)  # Elf64_Chdr
_WINDOWS_HOMES = (b":\\Users\\", b":/Users/")  # a driver on Windows records its temporary files
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s"'<=])((?:/|[A-Za-z]:[/\\]|\\\\)[^\W\d][^"'>]*)""")


class LocalPathScanner:
    """Searches for the home directory and for the absolute directories that the builds name."""

    def __init__(self, builds: Iterable[Build]) -> None:
        home = os.path.expanduser("~")  # noqa: PTH111 - Path.home can raise
        directories = {home, *(directory for build in builds for directory in _iter_directories(build))}
        # A directory such as /src could be part of any relative path. The others are searched without their
        # first slash, which a program that is named after its path lacks.
        distinctive = {path.strip("/\\") for path in directories if len(PureWindowsPath(path).parts) > 2}
        aliases = {path.replace(old, new) for path in distinctive for old, new in ("\\/", "/\\")}
        self._needles = (*sorted(path.encode(errors="replace") for path in aliases), *_WINDOWS_HOMES)

    def find_path(self, data: bytes) -> str | None:
        needle = next((needle for needle in self._needles if needle in data), None)
        match = needle and re.search(rb"(?:[A-Za-z](?=:)|/)?%b[^\s\0\"']{0,80}" % re.escape(needle), data)
        return match[0].decode(errors="replace") if match else None


def find_absolute_path(define_value: str) -> str | None:
    return match[1] if (match := _ABSOLUTE_PATH.search(define_value)) else None


def decompress_sections(data: bytes) -> bytes:
    """`data`, followed by the content of its compressed debug sections."""
    if b".debug_" not in data:
        return data
    elf, parts = Elf(data), [data]
    for section in elf.sections:
        if section.name.startswith(".debug_") and (
            match := _COMPRESSION_HEADER.match(elf.read_section(section))
        ):
            decompressor = zlib.decompressobj() if match["type"] == b"\1" else zstd.ZstdDecompressor()
            with suppress(zlib.error, zstd.ZstdError):  # then the section only resembles a compressed one
                parts.append(decompressor.decompress(match["data"], limits.FILE_BYTES))
    return b"\0".join(parts)


def get_source_samples(texts: Iterable[bytes]) -> list[bytes]:
    """The longest line of each text, unless it is short enough to occur by chance."""
    lines = (max(map(bytes.strip, text.split(b"\n")), key=len) for text in texts)
    return [line for line in lines if len(line) >= _MIN_SAMPLE_BYTES and not re.fullmatch(rb"\w+", line)]


def contains_source(data: bytes, binary: Binary, samples: Iterable[bytes]) -> bool:
    """In a driver's source section, as macros or files in debug information, or anywhere else as text."""
    declared = {name.decode() for name in re.findall(rb"void\s+(\w+)\s*\(", data)}
    return (
        "source" in binary.embedded
        or any(kernel.name in declared for kernel in binary.kernels)
        or any(sample in data for sample in (*samples, b"\0.debug_macro\0", b".debug_macinfo\0"))
    )


def find_recorded_define(data: bytes, recipe: Recipe, withheld: Collection[str]) -> str | None:
    """A `withheld` define that a recorded command line reveals."""
    defines = get_defines(recipe)
    return next((name for name in withheld if f"{name}={defines[name]}".encode() in data), None)


def get_intermediate_formats(binary: Binary) -> list[str]:
    return [name for name in binary.embedded if name in _INTERMEDIATE_FORMATS]


def _iter_directories(build: Build) -> Iterator[str]:
    yield from (str(build.folder.resolve()), str(build.project))
    files = {path for program in build.manifest.programs.values() for path in program.inputs}
    yield from (str(PureWindowsPath(path).parent) for path in files if is_absolute(path))
    for recipe in {cell.recipe for cell in build.manifest.cells}:
        options = parse_options(recipe.options)
        paths = (path for flag in ("-I", "-iquote", "-isystem") for path in options.get_paths(flag))
        yield from filter(is_absolute, (*recipe.include, *paths))
        yield from filter(None, map(find_absolute_path, get_defines(recipe).values()))
