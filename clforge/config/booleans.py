"""Decides what a define of `false` means for a source: `#ifdef` needs it undefined, and other uses need 0."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clforge.errors import UsageError
from clforge.source.directives import Directive, scan_directives


def needs_undefined_macro(name: str, sources: Sequence[Path], directories: Sequence[Path]) -> bool:
    """Whether `sources` or their headers test that the macro `name` is defined, other than to give it a default."""
    pattern = re.escape(name)
    is_tested = has_default = False
    for path, directives in _scan_include_tree(sources, directories):
        for index, directive in enumerate(directives):
            if directive.is_include and directive.header is None:
                raise _create_error(name, f"a macro names a header at {path.name}:{directive.line}")
            has_default |= _defines_macro(directive, name)
            condition = f"{directive.name} {directive.argument}"
            is_negated = re.fullmatch(rf"(ifndef|if ! ?defined) ?\(? ?{pattern} ?\)?", condition)
            is_guard = is_negated and _requires_value(directives[index + 1 :], name)
            is_test = re.match(rf"(el)?if(n?def | .*\bdefined\b ?\(? ?){pattern}\b", condition)
            is_tested |= bool(is_test and not is_guard)
    if is_tested and has_default:
        raise _create_error(name, "the source both defines it and tests whether it is defined")
    return is_tested


def _requires_value(block: Sequence[Directive], name: str) -> bool:
    """Whether the block after `#ifndef NAME` raises an error, or gives a default and has no other branch."""
    if not block or not _defines_macro(block[0], name):
        return bool(block) and block[0].name == "error"
    depth = 0
    for directive in block:
        if depth == 0 and directive.name.startswith(("el", "endif")):
            return directive.name == "endif"
        depth += directive.name.startswith("if") - (directive.name == "endif")
    return False


def _defines_macro(directive: Directive, name: str) -> bool:
    return directive.name == "define" and re.split(r"\W", directive.argument)[0] == name


def _scan_include_tree(
    sources: Sequence[Path], directories: Sequence[Path]
) -> Iterator[tuple[Path, list[Directive]]]:
    """Every file that an include can name, in any branch and any search directory."""
    pending, seen = list(sources), set()
    for path in pending:
        if os.path.isfile(path) and (real_path := path.resolve()) not in seen:  # noqa: PTH113
            seen.add(real_path)
            directives = scan_directives(path.read_bytes())
            yield path, directives
            headers = [directive.header for directive in directives if directive.header]
            pending += (base / header for header in headers for base in (path.parent, *directories))


def _create_error(name: str, reason: str) -> UsageError:
    return UsageError(
        f"The define {name} = false could mean 0 or undefined, because {reason}. "
        f"Write {name} = 0, or remove the define."
    )
