"""Joins a program's sources and headers into one text, which a driver compiles without any file.

Conditions and macros are kept, since the user's device and driver decide them. clang's -frewrite-includes
cannot be used, because it evaluates each `#if`. `#include MACRO` becomes an `#if` with a branch for each header
that the definitions of the macro can name.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from clforge.builds.sources import get_public_name
from clforge.files import hash_bytes
from clforge.model.cell import Recipe
from clforge.release.expansion import ExpansionLimitError, MacroState, iter_expansions
from clforge.release.recipes import get_defines, get_macro_name
from clforge.source.directives import Directive, scan_directives
from clforge.source.options import parse_options

MAX_BYTES = 64 << 20
_MAX_DEPTH = 200  # as in clang
_MAX_SELF_INCLUDES = 3  # of a file without a guard
_BLANK = re.compile(rb"(?:\s|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_IF_NAMES = ("if", "ifdef", "ifndef")
_ELSE_NAMES = ("else", "elif", "elifdef", "elifndef")
_HEADER = re.compile(r'"[^"]*"|<[^>]*>')
_HAS_INCLUDE = re.compile(rf"\b__has_(include(?:_next)?) ?\( ?({_HEADER.pattern}) ?\)")
_JOIN_MACROS = b"#define CLFORGE_PASTE(a, b) a##b\n#define CLFORGE_JOIN(a, b) CLFORGE_PASTE(a, b)\n"

type FileId = tuple[int, int]  # device and inode, by which clang identifies a file


class FlattenError(Exception):
    """The program cannot be shipped as one text."""


class _File(NamedTuple):
    path: str  # not normalized, since `..` follows symbolic links
    id: FileId
    next_directory: int = 0  # the index in the search path at which `#include_next` starts


def get_file_id(path: Path) -> FileId | None:
    return (status.st_dev, status.st_ino) if path.is_file() and (status := path.stat()) else None


class Flattener:
    """Only the files in `texts` are inlined. A host can change the value of the `selectable` defines."""

    def __init__(
        self, project: Path, recipe: Recipe, texts: Mapping[FileId, bytes], selectable: Collection[str]
    ) -> None:
        options = parse_options(recipe.options)
        self._project, self._texts, self._selectable = project, texts, selectable
        self._roots = (*options.get_paths("-imacros"), *options.get_paths("-include"), *recipe.sources)
        quote_directories, system_directories = options.get_paths("-iquote"), options.get_paths("-isystem")
        directories = dict.fromkeys((*recipe.include, *options.get_paths("-I"), *system_directories))
        self._search_path = (*quote_directories, *directories)
        self._first_angled_directory = len(quote_directories)
        self._scan_directives = cache(scan_directives)
        prelude = "".join(f"#define {name} {value}\n" for name, value in get_defines(recipe).items())
        self._initial = {get_macro_name(d.argument): d.argument for d in scan_directives(prelude.encode())}
        self._output = bytearray()
        self._scopes: list[set[FileId]] = []  # per open `#if` branch, the files that a second include skips
        self._file_numbers: dict[FileId, int] = {}
        self._imported: set[FileId] = set()  # the targets of `#import`
        self._tracked: set[str] = set()  # macros whose definition selects a header
        self.has_computed_include = False  # if so, the text depends on the recipe's defines

    def flatten(self) -> bytes:
        text = self._inline_roots()
        if self._tracked or self._imported:  # the first pass has found them
            text = self._inline_roots()
        return _JOIN_MACROS + text if self._tracked else text

    def _inline_roots(self) -> bytes:
        self._output, self._scopes = bytearray(), [set()]
        for name in self._roots:
            file = self._find_header("include", f'"{name}"', None)
            if not file or file.id not in self._texts:
                raise FlattenError(f"{get_public_name(name)} was not found.")
            self._inline_file(file, ())
        return bytes(self._output)

    def _inline_file(self, file: _File, parents: tuple[FileId, ...]) -> None:
        text, label = self._texts[file.id], self._get_label(file)
        directives = self._scan_directives(text)
        if any(file.id in scope for scope in self._scopes):
            return
        guard, has_pragma = _find_guard(directives), any(map(_is_pragma_once, directives))
        has_guard = bool(guard) and self._is_guard_reliable(guard, text)
        if file.id in parents and (guard or has_pragma or parents.count(file.id) > _MAX_SELF_INCLUDES):
            self._write(f'#ifndef {guard or f"CLFORGE_ONCE_{label}"}\n#error "Recursive include."\n#endif\n')
            return
        if len(parents) > _MAX_DEPTH:
            raise FlattenError(f"{_escape_path(file.path)} is nested more than {_MAX_DEPTH} includes deep.")
        if is_wrapped := has_pragma or file.id in self._imported:
            self._write(f"#ifndef CLFORGE_ONCE_{label}\n#define CLFORGE_SEEN_{label}\n")
        self._write_line_marker(file, 1)
        offset, depth = 0, len(self._scopes)
        for index, directive in enumerate(directives):
            if not (has_guard and index in (0, len(directives) - 1)):
                self._update_scopes(directive.name, depth)
            if (has_guard and index == 1) or (_is_pragma_once(directive) and len(self._scopes) == depth):
                self._scopes[-1].add(file.id)
            pieces = list(self._replace_directive(directive, file))
            is_kept = directive.name == "define" or not pieces
            # A skipped branch skips the line markers inside it, so its end needs another.
            if pieces or (offset and directive.name in (*_ELSE_NAMES, "endif")):
                self._write(text[offset : directive.end if is_kept else directive.start] + b"\n")
                self._write_pieces(pieces, (*parents, file.id))
                self._write_line_marker(file, directive.end_line)
                offset = directive.end
        del self._scopes[depth:]
        # The second line break ends a last line that has a backslash.
        self._write(text[offset:] + (b"\n\n#endif\n" if is_wrapped else b"\n\n"))

    def _write_pieces(self, pieces: Sequence[str | _File], parents: tuple[FileId, ...]) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self._write(piece)
            elif len(pieces) == 1:
                self._inline_file(piece, parents)
            else:  # the other pieces make it conditional
                self._scopes.append(set())
                self._inline_file(piece, parents)
                self._scopes.pop()

    def _update_scopes(self, directive_name: str, min_depth: int) -> None:
        if directive_name in (*_ELSE_NAMES, "endif") and len(self._scopes) > min_depth:
            self._scopes.pop()
        if directive_name in (*_IF_NAMES, *_ELSE_NAMES):
            self._scopes.append(set())

    def _replace_directive(self, directive: Directive, file: _File) -> Iterator[str | _File]:
        """Lines to write, and the headers to inline between them."""
        name, argument = directive.name, directive.argument
        if directive.header is not None and name != "embed":
            yield from self._include_header(name, argument[: len(directive.header) + 2], file)
        elif directive.is_include and name != "embed":
            yield from self._expand_include(directive, file)
        elif _is_pragma_once(directive):
            yield f"#define CLFORGE_ONCE_{self._get_label(file)}\n"
        elif name in ("if", "elif") and _HAS_INCLUDE.search(argument):
            condition = _HAS_INCLUDE.sub(
                lambda m: f"({int(bool(self._find_header(m[1], m[2], file)))})", argument
            )
            yield f"#{name} {condition}\n"
        elif name == "define" and (macro := get_macro_name(argument)) in self._tracked:
            yield f"#undef CLFORGE_WHICH_{macro}\n#define CLFORGE_WHICH_{macro} {_hash_definition(argument)}\n"

    def _include_header(self, directive_name: str, name: str, includer: _File) -> Iterator[str | _File]:
        header = self._find_header(directive_name, name, includer)
        if not header or header.id not in self._texts:
            yield f'#error "The release lacks the header {_escape_path(name[1:-1])}."\n'
        elif directive_name == "import":
            self._imported.add(header.id)
            label = self._get_label(header)
            once = f"#define CLFORGE_ONCE_{label}\n"
            yield from (f"#ifndef CLFORGE_SEEN_{label}\n", header, f"#endif\n{once}")
        else:
            yield header

    def _expand_include(self, directive: Directive, file: _File) -> Iterator[str | _File]:
        self.has_computed_include = True
        try:
            expansions = sorted(iter_expansions(directive.argument, self._definitions), key=repr)
        except ExpansionLimitError:
            expansions = []
        if any(b"pop_macro" in text for text in self._texts.values()):
            expansions = []  # it changes a definition without a trace
        branches = [
            (dict(self._iter_conditions(state, file)), name)
            for state, name in expansions
            if _HEADER.fullmatch(name) and self._find_header(directive.name, name, file)
        ]
        yield "".join(dict.fromkeys(line for conditions, _ in branches for line in conditions.values()))
        yield "#if 0\n"
        for conditions, name in branches:
            yield f"#elif {' && '.join(conditions) or 1}\n"
            yield from self._include_header(directive.name, name, file)
        yield '#else\n#error "The release lacks the header that these macros select."\n#endif\n'

    def _iter_conditions(self, state: MacroState, file: _File) -> Iterator[tuple[str, str]]:
        """The `#if` conditions that hold in `state`, each with the line that must precede it, if any."""
        for name, definition in state.items():
            is_initial = definition == self._initial.get(name)
            if len(self._definitions[name]) > 1:
                self._tracked.add(name)
                tag = "0" if is_initial else _hash_definition(definition or "")
                yield (
                    f"defined {name} && CLFORGE_WHICH_{name} == {tag}" if definition else f"!defined {name}",
                    "",
                )
            if definition and is_initial and name in self._selectable:
                value = definition.removeprefix(name).strip()
                if not re.fullmatch(r"\w+", value) or value in self._definitions:
                    raise FlattenError(
                        f"The define {name} selects a header of {_escape_path(file.path)}, and a host can "
                        "request another value. Make each value an identifier or a number."
                    )
                self._tracked.add(name)
                yield f"CLFORGE_JOIN(CLFORGE_{name}_IS_, {name})", f"#define CLFORGE_{name}_IS_{value} 1\n"

    @cached_property
    def _definitions(self) -> dict[str, list[str | None]]:
        """The possible definitions of each macro. Only a define that no file changes has just one."""
        definitions: dict[str, list[str | None]] = {name: [text] for name, text in self._initial.items()}
        for name, directives in self._macro_directives.items():
            texts = (directive.argument if directive.name == "define" else None for directive in directives)
            definitions[name] = list(dict.fromkeys((*definitions.get(name, ()), None, *texts)))
        return definitions

    @cached_property
    def _macro_directives(self) -> dict[str, list[Directive]]:
        directives: dict[str, list[Directive]] = {}
        for directive in (d for text in self._texts.values() for d in self._scan_directives(text)):
            if directive.name in ("define", "undef"):
                directives.setdefault(get_macro_name(directive.argument), []).append(directive)
        return directives

    def _is_guard_reliable(self, guard: str, text: bytes) -> bool:
        """Whether the guard encloses all of `text`, and nothing else changes its macro."""
        first, *inner, last = self._scan_directives(text)
        depth = 1
        for directive in inner:
            depth += (directive.name in _IF_NAMES) - (directive.name == "endif")
            if depth == 0 or (depth == 1 and directive.name in _ELSE_NAMES):
                return False
        is_enclosed = _BLANK.fullmatch(text[: first.start] + text[last.end :])
        return bool(is_enclosed) and len(self._macro_directives[guard]) == 1 and guard not in self._initial

    def _find_header(self, directive_name: str, name: str, includer: _File | None) -> _File | None:
        """Searches as clang does. `name` has its quotes or angle brackets."""
        is_angled = name.startswith("<")
        start = includer.next_directory if includer and directive_name == "include_next" else 0
        nearest = [] if is_angled or start else [(0, posixpath.dirname(includer.path) if includer else "")]
        listed = list(enumerate(self._search_path, 1))[start or self._first_angled_directory * is_angled :]
        for next_directory, directory in (*nearest, *listed):
            path = posixpath.join(directory, name[1:-1].replace("\\", "/"))
            if file_id := get_file_id(self._project / path):
                return _File(path, file_id, next_directory)
        return None

    def _get_label(self, file: _File) -> int:
        return self._file_numbers.setdefault(file.id, len(self._file_numbers))

    def _write_line_marker(self, file: _File, line: int) -> None:
        self._write(f'#line {line} "{_escape_path(file.path)}"\n')

    def _write(self, text: str | bytes) -> None:
        self._output += text.encode(errors="surrogateescape") if isinstance(text, str) else text
        if len(self._output) > MAX_BYTES:
            raise FlattenError(f"With its headers inlined, it has more than {MAX_BYTES >> 20} MiB.")


def _is_pragma_once(directive: Directive) -> bool:
    return (directive.name, directive.argument) == ("pragma", "once")


def _find_guard(directives: Sequence[Directive]) -> str:
    """The macro of an include guard, or an empty string."""
    start = "\n".join(f"{directive.name} {directive.argument}" for directive in directives[:2])
    match = re.match(r"(?:ifndef|if ! ?defined)[ (]*(\w+)[ )]*\ndefine \1\b", start, re.ASCII)
    return match[1] if match and match[1] == get_macro_name(directives[1].argument) else ""


def _hash_definition(definition: str) -> str:
    """A number for `#if`, which cannot compare text. A define of the recipe has none, and evaluates to 0."""
    return f"0x1{hash_bytes(definition.encode(errors='replace'))[:12]}"


def _escape_path(path: str) -> str:
    return re.sub(r'["\\?\x00-\x1f\ud800-\udfff]', "_", get_public_name(posixpath.normpath(path)))
