"""The build cache: checksummed entries under content-derived names, shared between checkouts and runs."""

import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from clforge.errors import UsageError
from clforge.files import PARTIAL_SUFFIX, hash_bytes, lock_file, write_atomically
from clforge.resources import PACKAGE, TARGETS, TEMPLATES, get_cache_directory
from clforge.sizes import parse_size

_DEFAULT_LIMIT = "2G"
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{64}}|\.\w+{re.escape(PARTIAL_SUFFIX)}")
_ABANDONED_SECONDS = 3600


class CacheInfo(msgspec.Struct, frozen=True):
    folder: str
    entries: int
    bytes: int
    limit_bytes: int


def make_cache_key(*parts: object) -> str:
    return hash_bytes(msgspec.msgpack.encode((_hash_implementation(), parts)))


@cache
def _hash_implementation() -> str:
    """Entries hold this code's results, so any change to it invalidates them."""
    layers = ("audit", "backends", "cache", "checks", "engine", "formats", "isa", "llvm", "model", "source")
    files = [file for layer in layers for file in (PACKAGE / layer).rglob("*.py")]
    files += (
        *(TEMPLATES / "clang").glob("*.h"),
        *(TEMPLATES / "hip").rglob("*.h"),
        TARGETS / "equivalence.toml",
    )
    return hash_bytes(b"".join(file.read_bytes() for file in sorted(files)))


class Cache:
    """Reading takes no lock: an entry is written atomically, and a damaged one is a miss."""

    def __init__(self, directory: Path | None = None) -> None:
        self.folder = directory or get_cache_directory()
        self.write_error: OSError | None = None
        self._entries = self.folder / "entries"
        self._size_log = self.folder / "entries.sizes"  # spares each build a walk over all entries
        self._has_grown = False
        try:
            self._limit = parse_size(os.environ.get("CLFORGE_CACHE_SIZE") or _DEFAULT_LIMIT)
        except ValueError as error:
            raise UsageError(f"CLFORGE_CACHE_SIZE: {error}.") from error

    def get[Entry](self, key: str, kind: type[Entry]) -> Entry | None:
        path = self._get_path(key)
        try:
            stored = path.read_bytes()
            if stored[:4] != _compute_checksum(key, stored[4:]):
                return None
            entry = msgspec.msgpack.decode(stored[4:], type=kind)
        except OSError, msgspec.DecodeError:
            return None
        with suppress(OSError):
            os.utime(path)  # eviction is least recently used first
        return entry

    def put(self, key: str, entry: object) -> None:
        """A cache that cannot be written costs time, never the build."""
        path = self._get_path(key)
        try:
            data = msgspec.msgpack.encode(entry)
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._size_log.open("ab") as size_log:
                size_log.write(b"%d\n" % (len(data) + 4))
            self._has_grown = True
            write_atomically(path, _compute_checksum(key, data) + data)
        except OSError as error:
            self.write_error = error
        except UnicodeEncodeError:  # the entry names a path that is not UTF-8
            return

    def discard(self, key: str) -> None:
        try:
            self._get_path(key).unlink(missing_ok=True)
        except OSError as error:
            self.write_error = error

    def trim(self) -> None:
        """Past the limit, evict down to four fifths of it, so that the next builds need not."""
        with suppress(OSError):
            if (
                not self._has_grown
                or sum(map(int, re.findall(rb"\d{1,18}", self._size_log.read_bytes()))) <= self._limit
            ):
                return
            with lock_file(self.folder / "entries.lock"):
                files = sorted(self._iter_files(), key=lambda file: file[1].st_mtime)
                size = sum(status.st_size for _, status in files)
                for path, status in files:
                    abandoned = (
                        path.name.endswith(PARTIAL_SUFFIX)
                        and status.st_mtime < time.time() - _ABANDONED_SECONDS
                    )
                    if abandoned or size > self._limit * 4 // 5:
                        path.unlink(missing_ok=True)
                        size -= status.st_size
                write_atomically(self._size_log, b"%d\n" % size)

    def info(self) -> CacheInfo:
        sizes = [status.st_size for _, status in self._iter_files()]
        return CacheInfo(str(self.folder), len(sizes), sum(sizes), self._limit)

    def clear(self) -> CacheInfo:
        """Delete the entries, and nothing else that the directory holds. Returns what was there."""
        before = self.info()
        for path, _ in self._iter_files():
            path.unlink(missing_ok=True)
        self._size_log.unlink(missing_ok=True)
        return before

    def _get_path(self, key: str) -> Path:
        return self._entries / key[0] / key

    def _iter_files(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self._entries.glob("?/*"):
            with suppress(FileNotFoundError):
                if _ENTRY_NAME.fullmatch(path.name):
                    yield path, path.stat()


def _compute_checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4)
