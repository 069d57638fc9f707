"""File plumbing that every layer needs."""

import hashlib
import os
import sys
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
lazy import fcntl

lazy from filelock import FileLock, Timeout

PARTIAL_SUFFIX = ".clforge-partial"


def hash_bytes(data: Buffer) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """A user's text file, with or without a byte-order mark; invalid bytes are replaced."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete."""
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with open_atomically(path) as file:
        file.write(data)


@contextmanager
def lock_file(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a lock against other processes. The system frees it when its holder is killed."""
    if sys.platform != "win32":  # importing filelock takes a tenth of a cached build
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    lock = FileLock(path)
    try:
        acquired_lock = lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield
