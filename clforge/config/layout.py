"""Infers the programs of a directory tree from the text of its sources, for `clforge init`."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from clforge.config.programs import is_source_name
from clforge.source.directives import scan_directives
from clforge.source.raw_string import unwrap_raw_string

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\r?\n|.)*", re.MULTILINE)
# Macros such as KERNEL_FQ and KERNEL(name) count.
_KERNEL = re.compile(
    r"(?:(?i:kernel)|__global__)[^;{}]{0,400}?\bvoid\b|\bvoid\s+__global__|(?m:^\w*KERNEL\w*\s*\()"
)
_DECLARATOR = re.compile(r"\b(?!__)(\w+)(?=\s*[(;=\[{,])")

_KEYWORDS = {"if", "else", "for", "while", "do", "switch", "return", "struct", "union", "enum"}


class SourceFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        # UTF-16 files are included, so that the build reports their encoding.
        source = unwrap_raw_string(path.read_bytes().replace(b"\0", b""))
        self.directives = scan_directives(source)
        text = _COMMENT_OR_STRING.sub(" ", source.decode("latin-1"))
        self.code = _DIRECTIVE.sub(lambda directive: directive[0] * ("void" in directive[0]), text)
        self.has_kernel = bool(_KERNEL.search(self.code))

    @cached_property
    def declared_names(self) -> set[str]:
        """Macros, and the functions, types and variables at file scope."""
        macros = (re.split(r"\W", item.argument)[0] for item in self.directives if item.name == "define")
        pieces, depth = [], 0
        for piece in re.split(r"(\n\}|[{}()])", self.code):
            if depth == 0:
                pieces.append(piece)
            # A brace in the first column ends a definition, even if `#if` branches opened it twice.
            depth = 0 if piece == "\n}" else max(0, depth + (piece in ("{", "(")) - (piece in ("}", ")")))
        return {*macros, *_DECLARATOR.findall("".join(pieces))} - _KEYWORDS

    @cached_property
    def used_names(self) -> set[str]:
        return set(re.findall(r"\w+", self.code)) - self.declared_names


def infer_programs(directory: Path) -> tuple[list[list[Path]], list[Path]]:
    """The sources of each program, in order, and the files that are part of none."""
    files = {path: SourceFile(path) for path in sorted(_find_sources(directory))}
    files_by_name: dict[str, list[SourceFile]] = {}
    for file in files.values():
        files_by_name.setdefault(file.path.name, []).append(file)
    includes = {file: list(_iter_included_files(file, files, files_by_name)) for file in files.values()}
    included = {header for headers in includes.values() for header in headers}
    roots = [file for file in files.values() if file not in included]
    helpers = [file for file in roots if not any(part.has_kernel for part in (file, *includes[file]))]
    programs = [_join_sources(file, includes[file], helpers, roots) for file in roots if file not in helpers]
    joined = {file for program in programs for file in program}
    return (
        [[file.path for file in program] for program in programs],
        [file.path for file in helpers if file not in joined],
    )


def _find_sources(directory: Path) -> Iterator[Path]:
    for parent, children, names in directory.walk():
        children[:] = [name for name in children if not name.startswith(".") and name != "build"]
        yield from (parent / name for name in names if is_source_name(name) and (parent / name).is_file())


def _iter_included_files(
    file: SourceFile, files: dict[Path, SourceFile], files_by_name: dict[str, list[SourceFile]]
) -> Iterator[SourceFile]:
    """The search directories are unknown, so a header that is not beside `file` is matched by name."""
    for directive in file.directives:
        if directive.is_include or (directive.name == "define" and "." in directive.argument):
            if adjacent := files.get(Path(os.path.normpath(file.path.parent / (directive.header or "")))):
                yield adjacent
            else:
                for name in re.findall(r'[^/\\"<>(),\s]+', directive.argument):
                    yield from (other for other in files_by_name.get(name, ()) if other is not file)


def _join_sources(
    main: SourceFile,
    included: Sequence[SourceFile],
    helpers: Sequence[SourceFile],
    roots: Sequence[SourceFile],
) -> list[SourceFile]:
    """`main` after the files that declare the names that it uses, each after those that it needs itself."""
    parts, candidates = [main], list(helpers)
    while candidates:
        missing = {name for file in parts for name in file.used_names}
        missing.difference_update(*(file.declared_names for file in (*parts, *included)))
        if not (providers := [file for file in candidates if missing & file.declared_names]):
            break
        parts.append(
            min(providers, key=lambda file: (_count_steps(main, file), -len(missing & file.declared_names)))
        )
        # A host that joins files at all may also join one that has kernels of its own.
        siblings = [file for file in roots if file.path.parent == main.path.parent]
        candidates = [file for file in dict.fromkeys([*helpers, *siblings]) if file not in parts]
    ordered: list[SourceFile] = []
    remaining = sorted(parts[1:], key=lambda file: file.path)
    while remaining:
        first = min(
            remaining,
            key=lambda file: sum(len(file.used_names & other.declared_names) for other in remaining),
        )
        ordered.append(first)
        remaining.remove(first)
    return [*ordered, main]


def _count_steps(start: SourceFile, end: SourceFile) -> int:
    """The number of directories between two files."""
    return len(Path(os.path.relpath(end.path.parent, start.path.parent)).parts)
