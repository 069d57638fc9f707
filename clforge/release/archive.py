"""Reproducible .zip and .tar.gz files. Reading one writes nothing to disk."""

import gzip
import io
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from clforge.errors import UsageError
from clforge.files import hash_bytes, open_atomically
from clforge.formats.errors import FormatError, check_limit

MAX_BYTES = 1 << 30  # unpacked
MAX_FILES = 250_000
_ZIP_MAGIC, _GZIP_MAGIC = b"PK\x03\x04", b"\x1f\x8b"
_TAR_OVERHEAD = 2048  # for each file: its headers and padding
_EPOCH, _EPOCH_SECONDS = (1980, 1, 1, 0, 0, 0), 315532800  # the earliest time that a zip file can hold
_MODE = 0o644
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,
)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar.gz", ".tgz"))


def format_checksums(files: Mapping[str, bytes]) -> bytes:
    """As `sha256sum` writes them."""
    return "".join(f"{hash_bytes(files[name])}  {name}\n" for name in sorted(files)).encode()


def check_size(size: int, file_count: int, cause: str) -> None:
    if file_count > MAX_FILES or size > MAX_BYTES:
        raise UsageError(
            f"With {cause}, the release exceeds 1 GiB or {MAX_FILES:,} files. Package it in parts."
        )


def write_archive(path: Path, files: Mapping[str, bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomically(path) as file:
        (_write_zip if path.name.lower().endswith(".zip") else _write_tar)(file, dict(sorted(files.items())))


def read_archive(path: Path) -> dict[str, bytes]:
    """The files by name. Damage, and any member but a regular file or a directory, raises FormatError."""
    files: dict[str, bytes] = {}
    with path.open("rb") as file:
        start = file.peek(4)
        if not start.startswith((_ZIP_MAGIC, _GZIP_MAGIC)):
            raise FormatError("The file is neither a zip nor a tar.gz archive.")
        try:
            for stored_name, data in (_read_zip if start.startswith(_ZIP_MAGIC) else _read_tar)(file):
                name = stored_name.removeprefix("./")
                if name in files:
                    raise FormatError(f"The archive holds {name} twice.")
                files[name] = data
        except (*_DAMAGE_ERRORS, OSError) as error:  # a damaged offset makes a seek fail
            raise FormatError(f"The archive is truncated or damaged: {error}.") from error
    return files


def _write_zip(file: BinaryIO, files: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name, _EPOCH)
            member.create_system, member.external_attr = 3, (stat.S_IFREG | _MODE) << 16  # as on Unix
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, 6)


def _write_tar(file: BinaryIO, files: Mapping[str, bytes]) -> None:
    with (
        gzip.GzipFile("", "wb", 6, file, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(data), _MODE, _EPOCH_SECONDS
            archive.addfile(member, io.BytesIO(data))


def _read_zip(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        _check_limits(len(members), sum(member.file_size for member in members))
        for member in members:
            if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
                raise _make_file_type_error(member.filename)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError(f"{member.filename} uses an unsupported compression method.")
            with archive.open(member) as content:
                yield member.filename, content.read(member.file_size + 1)


def _read_tar(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    # Unpacking it all first bounds the headers too, and reaches the checksum at the stream's end.
    max_bytes = MAX_BYTES + MAX_FILES * _TAR_OVERHEAD
    unpacked = io.BytesIO()
    with gzip.GzipFile(fileobj=file) as stream:
        while chunk := stream.read(1 << 20):
            unpacked.write(chunk)
            check_limit(unpacked.tell(), max_bytes, "bytes when it is unpacked")
    unpacked.seek(0)
    size = 0
    with tarfile.open(fileobj=unpacked, mode="r:", encoding="utf-8", errors="replace") as archive:
        for count, member in enumerate(archive, 1):
            size += abs(member.size)
            _check_limits(count, size)
            if member.isreg() and (content := archive.extractfile(member)):
                yield member.name, content.read()
            elif not member.isdir():
                raise _make_file_type_error(member.name)


def _check_limits(count: int, size: int) -> None:
    check_limit(count, MAX_FILES, "files")
    check_limit(size, MAX_BYTES, "bytes when it is unpacked")


def _make_file_type_error(name: str) -> FormatError:
    return FormatError(f"{name} is a link or a device, not a regular file.")
