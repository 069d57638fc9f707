"""Searches a log as users paste it: re-encoded, escaped, quoted in mail or wrapped."""

import codecs
import html
import re
from collections.abc import Callable, Iterable

_GAP = "…"
# What a log picks up on its way through consoles, web pages, string literals and mail.
_REPAIRS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\x1b\[[\d;]*[a-zA-Z]|[\0\ufeff]": "",
    r"&(#x?[0-9a-fA-F]{1,6}|amp|lt|gt|quot|apos|nbsp);": lambda entity: html.unescape(entity[0]),
    r"\r+\n?|(?:\\r)?\\n(?=[A-Z ])": "\n",
    r"\\(?=['\"])|^(?:> ?)+": "",
}
# One character for each, so that offsets hold. U+FFFD is what becomes of a curled quote in a Windows code page.
_HOMOGLYPHS = {"'": '["`\u2018\u2019\u201c\u201d\ufffd]', "-": "[\u2212\u2013]", "i": "\u0130"}
_TIME_STAMP = r"(?:\[.*?\]\s*|[\d:.,/TZ-]+\s+)*+"
_LOCATION = re.compile(
    rf"\s*{_TIME_STAMP}"
    r'(?:"(.{1,300}?)", line (\d{1,9}):|(?:error: )?([^<\s].{0,300}?(?:\.\w+|[a-zA-Z])):(\d{1,9}):\d+: )'
)
_COMPILER_ERROR = re.compile(
    r'(?:(?::\d+:\d+|", line \d+|\b(?:ld\.)?lld|\bclang(?:-\d+)?): (?:fatal |catastrophic )?|\bfatal )error: '
)
_UNLOCATED_ERROR = re.compile(r"^[ \t]*error: [^-\d]", re.MULTILINE)


class Log:
    def __init__(self, log: str | bytes) -> None:
        text = _decode_log(log)
        for pattern, repair in _REPAIRS.items():
            text = re.sub(pattern, repair, text, flags=re.MULTILINE)
        self._text = text
        for ascii_character, homoglyphs in _HOMOGLYPHS.items():
            text = re.sub(homoglyphs, ascii_character, text)
        self._folded = text.lower()
        self._unwrapped = self._folded.replace("\n", "")

    def find_first(self, phrases: Iterable[str]) -> int | None:
        """The lowest offset of any phrase."""
        # Substring tests first keep the search of a long log fast.
        candidates = (
            phrase
            for phrase in map(str.lower, phrases)
            if all(token in self._unwrapped for token in phrase.replace(_GAP, " ").split())
        )
        matches = (re.search(_build_pattern(phrase), self._folded) for phrase in candidates)
        return min((match.start() for match in matches if match), default=None)

    def find_compiler_error(self, *, include_unlocated: bool) -> int | None:
        """The offset of the first error in a compiler's format. Any program can print `error:` alone."""
        patterns = (_COMPILER_ERROR, _UNLOCATED_ERROR) if include_unlocated else (_COMPILER_ERROR,)
        matches = (pattern.search(self._text) for pattern in patterns)
        return min((match.start() for match in matches if match), default=None)

    def get_line_number(self, offset: int) -> int:
        return self._text.count("\n", 0, offset) + 1

    def get_line(self, offset: int) -> str:
        start = self._text.rfind("\n", 0, offset) + 1
        return self._text[max(start, offset - 400) : offset + 400].partition("\n")[0].strip()


def parse_location(line: str) -> tuple[str | None, int | None]:
    """The source file and line number that a line of a log names."""
    match = _LOCATION.match(line)
    return (match[1] or match[3], int(match[2] or match[4])) if match else (None, None)


def _decode_log(log: str | bytes) -> str:
    """PowerShell and Notepad write UTF-16. Without its mark, it reads as UTF-8 with NULs between the letters."""
    if isinstance(log, str):
        return log
    if log.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return log.decode("utf-32", "replace")
    is_marked = log.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return log.decode("utf-16" if is_marked else "utf-8", "replace")


def _build_pattern(phrase: str) -> str:
    """Mail programs wrap a line at any space, and consoles inside any word."""
    special = {" ": r"\s+", _GAP: ".{0,200}?"}
    parts = re.split(f"( ?{_GAP} ?| )", phrase)
    pattern = "".join(
        special.get(part.strip() or part) or r"\n?".join(map(re.escape, part)) for part in parts
    )
    if code := re.search(r"-\d+$", phrase):  # an error code, and not the end of `gfx900-64` or of a date
        pattern += rf"(?<![\w-]{code[0]})(?![\w-]|\.\d)"
    return pattern
