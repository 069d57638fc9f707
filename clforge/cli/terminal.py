"""Terminal output. Only a terminal gets color, and control characters in users' text are escaped."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO
lazy from shutil import get_terminal_size
lazy from textwrap import wrap
lazy from unicodedata import combining, east_asian_width

import msgspec
import typer

from clforge.model.finding import Finding

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLORS = {"error": "red", "warning": "yellow", "note": "cyan", "good": "green"}
_MIN_COLUMN_WIDTH = 12


def print_line(text: str = "", style: str | None = None, *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    if stream is None:  # closed by the parent process
        return
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    text = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    if style and is_terminal(stream) and not os.environ.get("NO_COLOR"):
        text = typer.style(text, fg=_COLORS[style])
    print(text, file=stream, flush=True)  # typer handles a broken pipe only here, not at exit


def is_terminal(stream: TextIO | None) -> bool:
    """Whether `stream` supports color and cursor movement."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def print_json(document: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(document)))


def print_bytes(document: bytes) -> None:
    typer.echo(document, nl=False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, a long last column wraps. In a pipe, each row stays one line."""
    lines = [list(header), *([("-" if value is None else str(value)) for value in row] for row in rows)]
    *widths, _ = (max(map(_measure_width, column)) for column in zip(*lines, strict=True))
    indent = sum(widths) + 2 * len(widths)
    available_width = _get_terminal_width() - indent
    text = []
    for *first, last in lines:
        if available_width >= _MIN_COLUMN_WIDTH and len(last) > available_width:
            last = f"\n{' ' * indent}".join(wrap(last, available_width, break_on_hyphens=False))
        padded = (
            value + " " * (width - _measure_width(value)) for value, width in zip(first, widths, strict=True)
        )
        text.append("  ".join([*padded, last]).rstrip())
    print_line("\n".join(text))


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def print_finding(finding: Finding, scope: str = "", project: Path | None = None) -> None:
    """Print a finding as compilers do, so that editors can jump to it. `scope` names the affected cells."""
    location = f"{_format_location(finding.file, finding.line, project)}: " if finding.file else ""
    print_line(f"{location}{finding.severity}: {finding.message} [{finding.rule}]", finding.severity)
    for step in finding.trace:
        print_line(f"  {_format_location(step.file, step.line, project)}: {step.message}")
    if finding.fix:
        print_line(f"  fix: {finding.fix}")
    if scope:
        print_line(f"  on: {scope}")


def format_path(path: Path) -> str:
    """Relative to the current directory, if `path` is inside it."""
    path = Path(os.path.normpath(path.absolute()))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _format_location(file: str, line: int | None, project: Path | None) -> str:
    return (format_path(project / file) if project else file) + (f":{line}" if line else "")


def _get_terminal_width() -> int:
    return get_terminal_size().columns if is_terminal(sys.stdout) else 0


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(character) in "WF" else not combining(character) for character in text)
