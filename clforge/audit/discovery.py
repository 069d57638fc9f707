"""Finds the GPU binaries in a directory."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path

from clforge.errors import UsageError
from clforge.formats import bundle, fatbin, limits
from clforge.formats.errors import FormatError, check_limit
from clforge.model.manifest import WITHHELD_SUFFIX

_SUFFIXES = (".hsaco", ".co", ".bin", ".clo", ".hipfb")
# An ELF header whose machine is AMDGPU, HSAIL or one of the AMDIL devices.
_GPU_ELF = re.compile(rb"\x7fELF.{14}(\xe0\x00|[\x5a\x5b]\xaf|[\xe9-\xff]\x03|.\x04)", re.DOTALL)


def find_binaries(path: Path, is_container: Callable[[str], bool]) -> list[str]:
    """`path` if it is a file. In a directory, each GPU binary and each path that `is_container` accepts."""
    if path.is_file():
        return [str(path)]
    if not path.is_dir():
        problem = "is neither a file nor a directory" if path.exists() else "does not exist"
        raise UsageError(f"{path} {problem}.")
    binaries = sorted(_walk_directory(str(path), is_container))
    if not binaries:
        raise UsageError(f"{path} holds no GPU binary, and no file that ends in {', '.join(_SUFFIXES)}.")
    return binaries


def load_inspected_file(path: str) -> bytes | mmap:
    """A host program may exceed the size limit, since only one of its bundles is read at a time."""
    with suppress(OSError):
        if Path(path).stat().st_size > limits.FILE_BYTES and fatbin.find_section(data := _map_file(path)):
            return data
    return read_binary_file(path)


def read_binary_file(path: str) -> bytes:
    try:
        check_limit(Path(path).stat().st_size, limits.FILE_BYTES, "bytes")
        return Path(path).read_bytes()
    except OSError as error:
        raise FormatError(
            f"The file cannot be read: {error.strerror}.", fix="Restore it, or its permissions."
        ) from error


def _map_file(path: str) -> mmap:
    with Path(path).open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ)


def _has_device_code(entry: os.DirEntry[str]) -> bool:
    return entry.stat().st_size > 0 and fatbin.find_section(_map_file(entry.path)) is not None


def _walk_directory(root: str, is_container: Callable[[str], bool]) -> Iterator[str]:
    """Also yields unreadable paths: they may be or contain a binary, and reading them reports the error."""
    directories = [root]
    while directories:
        directory = directories.pop()
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.endswith(WITHHELD_SUFFIX):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
                    elif may_be_binary(entry) or (
                        entry.is_file() and (is_container(entry.path) or _has_device_code(entry))
                    ):
                        yield entry.path
        except OSError:
            yield directory


def may_be_binary(entry: os.DirEntry[str] | Path) -> bool:
    has_binary_suffix = is_binary(entry.name, b"")
    try:
        if not entry.is_file():
            return has_binary_suffix and not Path(entry).exists()  # a dangling link is a broken binary
        if has_binary_suffix:
            return True
        with Path(entry).open("rb") as file:
            return is_binary(entry.name, file.read(24))
    except OSError:
        return True


def is_binary(name: str, data: bytes) -> bool:
    return name.lower().endswith(_SUFFIXES) or data.startswith(bundle.MAGICS) or bool(_GPU_ELF.match(data))
