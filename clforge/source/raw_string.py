"""Kernel files that a host includes as a C++ raw string literal: `R"( ... )"`."""

import re
from pathlib import Path

from clforge.files import hash_bytes, write_atomically
from clforge.resources import get_cache_directory

_BLANK = rb"(?:\s|//[^\r\n]*|/\*.*?\*/)*+"
_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?%b(?:[\w\s:*\[\]]++=%b)?" % (_BLANK, _BLANK), re.DOTALL)
_LITERAL = re.compile(
    rb'%bR"(?P<delimiter>[^\s()\\]{0,16})\((?P<text>.*?)\)(?P=delimiter)"' % _BLANK, re.DOTALL
)
_SUFFIX = re.compile(rb"%b[;,]?%b" % (_BLANK, _BLANK), re.DOTALL)
_LINE_ENDING = re.compile(rb"\r\n?|\n")


def unwrap_raw_string(source: bytes) -> bytes:
    """The text of the literals that `source` consists of, on their original lines; otherwise `source` itself."""
    pieces: list[bytes] = []
    offset = prefix.end() if (prefix := _PREFIX.match(source)) else 0
    while literal := _LITERAL.match(source, offset):
        *lines, indent = _LINE_ENDING.split(source[offset if pieces else 0 : literal.start("text")])
        # Adjacent literals are concatenated, so the lines between them become line splices.
        pieces += b"\\\n" * len(lines) if pieces else b"\n" * len(lines) + b" " * len(indent), literal["text"]
        offset = literal.end()
    return b"".join(pieces) if pieces and _SUFFIX.fullmatch(source, offset) else source


def store_unwrapped_source(path: Path) -> str | None:
    """Write the file that clang reads in place of `path`, and return its hash. None if `path` is not wrapped."""
    source = path.read_bytes()
    if (text := unwrap_raw_string(source)) is source:
        return None
    copy = get_unwrapped_path(digest := hash_bytes(text))
    if not copy.is_file() or copy.read_bytes() != text:
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(copy, text)
    return digest


def get_unwrapped_path(digest: str) -> Path:
    return get_cache_directory() / "unwrapped" / f"{digest}.cl"
