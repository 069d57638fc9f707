"""The scanner of preprocessor directives. It evaluates no condition, so it reports those of every branch."""

import re
from bisect import bisect_right

from msgspec import Struct

_TRIGRAPHS = dict(zip(b"=/'()!<>-", b"#\\^[]|{}~", strict=True))
# What translation phases 1 and 2 replace: a byte-order mark, line splices, trigraphs and line endings.
_REPLACED = re.compile(
    rb"\A\xef\xbb\xbf|(?:\\|\?\?/)[ \t\f\v]*(?:\r\n?|\n)|\?\?(?P<trigraph>[=/'()!<>-])|(?P<newline>\r\n?)"
)
_COMMENT = rb"/\*.*?(?:\*/|\Z)|//[^\n]*"
_LITERAL = rb""""(?:\\[^\n]|[^"\n])*+"?|'(?:\\[^\n]|[^'\n])*+'?"""  # an unterminated one ends with its line
_BLANK = rb"(?:[ \t\f\v]|/\*(?:[^*]|\*(?!/))*+\*/)*+"
_HEADER = rb'"[^"\n]*"|<[^>\n]*>'
_INCLUDE_NAMES = ("include", "include_next", "import", "embed")
_TOKEN = re.compile(
    rb"^%b(?:#|%%:)%b(?:(?P<include>%b)\b%b(?P<header>%b)?|(?P<name>\w*))(?P<rest>(?:%b|%b|[^\n])*+)|%b|%b"
    % (_BLANK, _BLANK, "|".join(_INCLUDE_NAMES).encode(), _BLANK, _HEADER, *(_COMMENT, _LITERAL) * 2),
    re.DOTALL | re.MULTILINE,
)
_WHITESPACE = re.compile(rb"(%b)|(?:\s|%b)+" % (_LITERAL, _COMMENT), re.DOTALL)


class Directive(Struct, frozen=True):
    name: str  # `include`, `define`, `ifdef`; empty for a lone `#`
    argument: str  # on one line, with one space for each run of whitespace and comments
    start: int  # byte offset of its first line
    end: int  # byte offset of the line ending that terminates it
    line: int
    end_line: int
    header: str | None = None  # the file that an include names; None if a macro names it

    @property
    def is_include(self) -> bool:
        return self.name in _INCLUDE_NAMES

    @property
    def is_angled(self) -> bool:
        return self.header is not None and self.argument.startswith("<")


def scan_directives(source: bytes) -> list[Directive]:
    text, text_offsets, source_offsets = _splice_lines(source)

    def get_source_offset(text_offset: int) -> int:
        index = bisect_right(text_offsets, text_offset) - 1
        return source_offsets[index] + text_offset - text_offsets[index]

    directives = []
    end, end_line = 0, 1
    for match in _TOKEN.finditer(text):
        if match["rest"] is None:
            continue
        start = get_source_offset(match.start())
        line = end_line + _count_line_endings(source[end:start])
        end = get_source_offset(match.end())
        end_line = line + _count_line_endings(source[start:end])
        header = match["header"] and _decode(match["header"])
        rest = _decode(_WHITESPACE.sub(lambda token: token[1] or b" ", match["rest"]))
        name, argument = _decode(match["include"] or match["name"]), ((header or "") + rest).strip()
        directives.append(
            Directive(name, argument, start, end, line, end_line, header[1:-1] if header else None)
        )
    return directives


def _splice_lines(source: bytes) -> tuple[bytes, list[int], list[int]]:
    """The text after phases 1 and 2, and the offsets in it and in `source` at which the two realign."""
    text_offsets, source_offsets = [0], [0]

    def replace_match(match: re.Match[bytes]) -> bytes:
        trigraph = match["trigraph"]
        replacement = bytes([_TRIGRAPHS[trigraph[0]]]) if trigraph else b"\n" if match["newline"] else b""
        text_offsets.append(text_offsets[-1] + match.start() - source_offsets[-1] + len(replacement))
        source_offsets.append(match.end())
        return replacement

    return _REPLACED.sub(replace_match, source), text_offsets, source_offsets


def _count_line_endings(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
