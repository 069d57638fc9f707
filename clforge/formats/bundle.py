"""clang's offload bundles, plain and compressed."""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate
lazy from compression import zstd

from clforge.formats import limits
from clforge.formats.elf import decode_text, unpack
from clforge.formats.errors import FormatError, check_limit

_UNCOMPRESSED, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
MAGICS = (_UNCOMPRESSED, _COMPRESSED)
_HEADERS = {1: "<8xI8s", 2: "<12xI8s", 3: "<16xQ8s"}  # by version: the unpacked size and a digest
_TOTAL_SIZES = {2: "<8xI", 3: "<8xQ"}
_MAX_ID_BYTES = 1024
_MAX_TABLE_BYTES = 4096


def iter_entries(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Each entry's id and bytes. A damaged bundle raises FormatError before the first entry."""
    if data.startswith(_COMPRESSED):
        data = _decompress(data)
    entries, _ = _read_table(data)
    return ((id, data[offset : offset + size]) for id, offset, size in entries)


def measure_size(data: memoryview) -> int:
    """The size of the bundle that `data` starts with."""
    if data[:4] != _COMPRESSED:
        entries, table_size = _read_table(data)
        return max([table_size, *(offset + size for _, offset, size in entries)])
    if (version := unpack("<4xH", data, 0, "bundle's header")[0]) in _TOTAL_SIZES:
        size: int = unpack(_TOTAL_SIZES[version], data, 0, "bundle's header")[0]
        return max(size, len(_COMPRESSED))
    following = re.compile(re.escape(bytes(data[:8]))).search(data, 8)  # version 1 does not state its size
    return following.start() if following else len(data)


def find_unreachable_ids(data: bytes) -> list[str]:
    """The HIP runtime lets comgr read only the start of an uncompressed bundle, so it misses a long table's end."""
    ids = [] if data.startswith(_COMPRESSED) else [id for id, _, _ in _read_table(data)[0]]
    ends = accumulate(24 + len(id.encode()) for id in ids)
    return [id for id, end in zip(ids, ends, strict=True) if 32 + end > _MAX_TABLE_BYTES]


def _read_table(data: bytes | memoryview) -> tuple[list[tuple[str, int, int]], int]:
    """Each entry's id, offset and size, and the size of the table."""
    magic, count = unpack("<24sQ", data, 0, "bundle's header")
    if magic != _UNCOMPRESSED:
        raise FormatError("The data is not an offload bundle.")
    check_limit(count, limits.BUNDLE_ENTRIES, "entries")
    entries, position = [], 32
    for _ in range(count):
        offset, size, id_size = unpack("<QQQ", data, position, "bundle's table")
        check_limit(id_size, _MAX_ID_BYTES, "bytes in the id of an entry")
        (id,) = unpack(f"{id_size}s", data, position + 24, "bundle's table")
        if offset + size > len(data):
            raise FormatError(
                f"The bundle is truncated: its entry {decode_text(id)} ends past the end of the file."
            )
        entries.append((decode_text(id), offset, size))
        position += 24 + id_size
    check_limit(sum(size for _, _, size in entries), len(data), "bytes in entries that overlap")
    return entries, position


def _decompress(data: bytes) -> bytes:
    version, method = unpack("<4xHH", data, 0, "bundle's header")
    if version not in _HEADERS or method not in (0, 1):
        raise FormatError(f"The bundle has the unknown version {version} or compression method {method}.")
    size, digest = unpack(_HEADERS[version], data, 0, "bundle's header")
    max_size = min(limits.FILE_BYTES, max(limits.SMALL_BUNDLE_BYTES, limits.EXPANSION * len(data)))
    check_limit(size, max_size, "bytes when it is unpacked")
    decompressed = (_decompress_zstd if method else _decompress_zlib)(
        data[struct.calcsize(_HEADERS[version]) :], size + 1
    )
    if len(decompressed) != size or hashlib.md5(decompressed, usedforsecurity=False).digest()[:8] != digest:
        raise FormatError("The bundle is truncated or damaged: it does not unpack to its size and checksum.")
    return decompressed


def _decompress_zlib(payload: bytes, max_size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(payload, max_size)
    except zlib.error as error:
        raise FormatError(f"The bundle cannot be unpacked: {error}.") from error


def _decompress_zstd(payload: bytes, max_size: int) -> bytes:
    options = {int(zstd.DecompressionParameter.window_log_max): limits.FILE_BYTES.bit_length() - 1}
    try:
        return zstd.ZstdDecompressor(options=options).decompress(payload, max_size)
    except zstd.ZstdError as error:
        raise FormatError(f"The bundle cannot be unpacked: {error}.") from error
