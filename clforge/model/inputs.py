"""The record of what a compile read. The cache, the depfile and the release check all use it."""

from msgspec import Struct


class Inputs(Struct, frozen=True):
    """The files that a compile read, and where a new file could shadow a header. Paths are project-relative."""

    hashes: dict[str, str]  # the SHA-256 of each file; empty if it was not readable
    directories: tuple[str, ...] = ()  # that were searched for headers
    names: tuple[str, ...] = ()  # that were looked up in them
    # Each existing file with such a name, with the first key of `hashes` that is the same file, or "".
    matches: dict[str, str] = {}
