"""The functions, loops and hints of a preprocessed source, so that experiments can edit a copy of it.

The parser is approximate. That is safe, because an edit is reported only after it has been compiled.
"""

import codecs
import posixpath
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath

from msgspec import Struct

from clforge.llvm.snapshot import strip_macros
from clforge.model.finding import Step

_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)
_NOT_CODE = re.compile(r"""^#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.MULTILINE)
_UNROLL_PRAGMA = re.compile(
    r"^#pragma (?:unroll\b|clang loop .*unroll(?:_count|\((?=full|enable)))(.*)", re.M
)
_CALL = re.compile(r"\b([^\W\d]\w*)\s*(?:<[\w\s,:*<>]{0,200}>\s*)?\(")
_SYSTEM_SECTION = re.compile(r'^# \d+ ".*"(?: [12])? 3(?: 4)?\n(?:(?!# \d+ ").*\n)*', re.MULTILINE)
_SCOPE = re.compile(r"\b(namespace\b[\w\s:]*|extern\s*)$")
_TEMPLATE = re.compile(r"\btemplate\s*<(?:[^<>]|<[^<>]*>)*>")
# These two only rank the edit candidates.
TYPICAL_TRIPS = 16
_CALL_COST = 8  # in statements


class Edit(Struct, frozen=True, order=True):
    start: int
    end: int
    text: str = ""


class Hint(Struct, frozen=True, order=True):
    """A pragma or attribute that requests loop unrolling."""

    start: int
    end: int
    count: str  # as written; empty where the whole loop is to be unrolled


class SourceFunction(Struct, frozen=True):
    name: str
    start: int
    name_start: int
    body: int
    end: int
    is_kernel: bool
    is_template: bool


def extract_user_text(preprocessed: str, builtin_directories: Iterable[str]) -> str:
    """Of `clang -E -dD`, all but the headers that every compile includes anyway."""
    directories = {PurePath(directory) for directory in builtin_directories}
    sections = re.split(r'(?m)^(?=# \d+ ")', preprocessed)
    files = (
        _decode_filename(marker[2]) if (marker := _MARKER.match(section)) else "" for section in sections
    )
    kept = (
        section
        for section, file in zip(sections, files, strict=True)
        if file != "<built-in>" and PurePath(file).parent not in directories
    )
    return strip_macros("".join(kept))


def strip_line_markers(text: str) -> str:
    return re.sub(r"\n\s*\n", "\n", _MARKER.sub("", text)).lstrip()


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self._markers = list(_MARKER.finditer(text))
        code = _NOT_CODE.sub(_blank_match, _SYSTEM_SECTION.sub(_blank_match, text))
        self._attributes = [
            Edit(match.start(), _find_closing_bracket(code, match.end() - 1))
            for match in re.finditer(r"\b__attribute(?:__)?\s*\(", code)
        ]
        # The same offsets as the text, without its system headers, directives, strings and attributes.
        self._code = _apply_edits(
            code, (Edit(a.start, a.end, " " * (a.end - a.start)) for a in self._attributes)
        )
        self.functions: dict[str, list[SourceFunction]] = {}  # overloads share a name
        self._prototypes: dict[str, list[tuple[int, int]]] = {}
        self._read_declarations()
        self.kernels = [name for name, overloads in self.functions.items() if overloads[0].is_kernel]
        self._calls: dict[str, dict[str, list[int]]] = {}

    def apply_edits(self, edits: Iterable[Edit]) -> str:
        return _apply_edits(self.text, edits)

    def make_step(self, offset: int, message: str) -> Step:
        """The location in the user's files of `offset`."""
        marker = self._markers[bisect(self._markers, offset, key=re.Match.start) - 1]
        return Step(
            _decode_filename(marker[2]), int(marker[1]) + self.text.count("\n", marker.end(), offset), message
        )

    def locate_definition(self, name: str, message: str) -> Step:
        return self.make_step(self.functions[name][0].name_start, message)

    def find_calls(self, name: str) -> dict[str, list[int]]:
        """The offsets of a function's calls, by callee."""
        if name not in self._calls:
            found: dict[str, list[int]] = {}
            for function in self.functions[name]:
                for call in _CALL.finditer(self._code, function.body, function.end):
                    if call[1] in self.functions:
                        found.setdefault(call[1], []).append(call.start())
            self._calls[name] = found
        return self._calls[name]

    def find_reachable(self, roots: Iterable[str]) -> list[str]:
        """The roots and all that they call, nearest first."""
        names = list(roots)
        seen = set(names)
        for name in names:
            names += (callee for callee in self.find_calls(name) if callee not in seen)
            seen.update(self.find_calls(name))
        return names

    @cached_property
    def copies(self) -> dict[str, int]:
        """How often each function that a kernel reaches would be copied if every call were inlined.

        Callers come before their callees, as far as recursion allows.
        """
        names = self.find_reachable(self.kernels)
        pending_caller_counts = Counter(callee for name in names for callee in self.find_calls(name))
        copies = {name: int(name in self.kernels) for name in names}
        ready = [name for name in names if not pending_caller_counts[name]]
        for name in ready:
            for callee, offsets in self.find_calls(name).items():
                copies[callee] += copies[name] * len(offsets)
                pending_caller_counts[callee] -= 1
                if not pending_caller_counts[callee]:
                    ready.append(callee)
        return {name: copies[name] for name in (*ready, *names)}

    @cached_property
    def duplication(self) -> dict[str, int]:
        """Roughly how many statements would be saved if a function were called rather than inlined."""
        sizes: dict[str, int] = {}
        for name in reversed(self.copies):
            statement_count = sum(
                self._code.count(";", *_get_body_span(function)) for function in self.functions[name]
            )
            inlined = sum(
                sizes.get(callee, 0) * len(offsets) for callee, offsets in self.find_calls(name).items()
            )
            sizes[name] = statement_count + TYPICAL_TRIPS * len(list(self.find_loops(name))) + inlined
        return {
            name: max(0, self.copies[name] - 1) * max(0, size - _CALL_COST) for name, size in sizes.items()
        }

    def find_loops(self, name: str) -> Iterator[int]:
        for function in self.functions[name]:
            yield from (
                keyword.start()
                for keyword in re.compile(r"\bfor\b").finditer(self._code, *_get_body_span(function))
            )

    def find_hint_nests(self, name: str) -> list[list[Hint]]:
        """A function's unroll hints. Each list starts with an outermost one, and holds those inside its loop."""
        nests: list[list[Hint]] = []
        end = 0
        for function in self.functions[name]:
            for hint in self._hints[
                slice(*(bisect(self._hints, Hint(at, at, "")) for at in _get_body_span(function)))
            ]:
                if hint.start >= end:
                    nests.append([])
                    end = self.find_statement_end(hint.end)
                nests[-1].append(hint)
        return nests

    def has_pragma(self, loop: int) -> bool:
        """Whether anything but white space stands between a loop and the code before it."""
        start = loop
        while self._code[start - 1].isspace():
            start -= 1
        return bool(_MARKER.sub("", self.text[start:loop]).strip())

    def remove_specifiers(self, name: str, pattern: str) -> list[Edit]:
        """Edits that take a specifier or attribute out of a function's definition and prototypes."""
        heads = [
            *((function.start, function.body) for function in self.functions[name]),
            *self._prototypes.get(name, ()),
        ]
        argument = re.compile(rf"^#.*|\b({pattern})\b", re.MULTILINE)
        return [
            Edit(*match.span()) for head in heads for match in argument.finditer(self.text, *head) if match[1]
        ]

    def find_statement_end(self, offset: int) -> int:
        """Where the statement that starts at or after an offset ends."""
        start = re.compile(r"\s*(?:((?:for|while|if|switch)\s*\()|(do\b)|(\{)|[^;]*;?)").match(
            self._code, offset
        )
        assert start
        if start[1]:
            return self.find_statement_end(_find_closing_bracket(self._code, start.end() - 1))
        if start[2]:
            return self.find_statement_end(start.end())
        return _find_closing_bracket(self._code, start.end() - 1) if start[3] else start.end()

    @cached_property
    def _hints(self) -> list[Hint]:
        hints = [Hint(*match.span(), match[1].strip(" ()")) for match in _UNROLL_PRAGMA.finditer(self.text)]
        for attribute in self._attributes:
            if match := re.search(
                r"opencl_unroll_hint(.*)", self.text[attribute.start : attribute.end], re.DOTALL
            ):
                hints.append(Hint(attribute.start, attribute.end, match[1].strip(" ()")))
        complete_unrolling = ("full", "enable")
        return sorted(
            Hint(hint.start, hint.end, "" if hint.count in complete_unrolling else hint.count)
            for hint in hints
            if hint.count not in ("0", "1")
        )

    def _read_declarations(self) -> None:
        start = 0
        while stop := re.compile(r"[{;]").search(self._code, start):
            head, template_count = _TEMPLATE.subn(_blank_match, self._code[start : stop.start()])
            has_body = stop[0] == "{" and not _SCOPE.search(head)
            end = _find_closing_bracket(self._code, stop.start()) if has_body else stop.end()
            # The declarations after a constexpr or auto function may need its body.
            is_function = head.rstrip().endswith(")") and not re.search(
                r"=|\b(constexpr|auto|operator)\b", head
            )
            if is_function and (name := _CALL.search(head)):
                if stop[0] == ";":
                    self._prototypes.setdefault(name[1], []).append((start, end))
                else:
                    is_hip_kernel = "__attribute__((global))" in self.text[start : stop.start()]
                    is_kernel = is_hip_kernel or bool(re.search(r"\b(__)?kernel\b", head))
                    function = SourceFunction(
                        name[1], start, start + name.start(), stop.start(), end, is_kernel, template_count > 0
                    )
                    self.functions.setdefault(name[1], []).append(function)
            start = end


def _blank_match(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _get_body_span(function: SourceFunction) -> tuple[int, int]:
    return function.body, function.end


def _decode_filename(escaped_path: str) -> str:
    """A line marker writes unusual bytes as C does."""
    data = codecs.decode(escaped_path.encode("latin-1"), "unicode_escape").encode("latin-1")
    return posixpath.normpath(data.decode(errors="replace"))


def _find_closing_bracket(code: str, opening: int) -> int:
    """The offset after the bracket that closes this one."""
    depth = 0
    for bracket in re.compile("[()]" if code[opening] == "(" else "[{}]").finditer(code, opening):
        depth += 1 if bracket[0] in "({" else -1
        if not depth:
            return bracket.end()
    return len(code)


def _apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces: list[str] = []
    copied = 0
    for edit in sorted(set(edits)):
        if edit.start >= copied:
            pieces += (text[copied : edit.start], edit.text)
            copied = edit.end
    return "".join([*pieces, text[copied:]])
