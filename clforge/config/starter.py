"""Writes a first `clforge.toml`."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from clforge.catalog import load_catalog
from clforge.config.layout import SourceFile, infer_programs
from clforge.config.reader import FILE_NAME, require_unicode
from clforge.config.test_draft import draft_test
from clforge.errors import UsageError
from clforge.files import write_atomically
from clforge.source.language import format_suffixes

DEFAULT_TARGETS = ("gfx900", "gfx906", "rdna1", "rdna2", "rdna3")
_HEAD = """\
# `clforge targets` lists the GPUs. Names, products, patterns and ranges all work here.
targets = {targets}
# bits = [32, 64]                 # the widths of your host application
# runtimes = ["rocm", "windows"]  # fail when one of these could not load a binary
"""
_PROGRAM = """
[program.{name}]
sources = {sources}{comment}
"""
_MAX_DRAFTS = 3
_JOINED = "  # joined in this order"
_HINTS = """\
# include = ["kernels"]
# options = "-cl-std=CL1.2 -cl-mad-enable"  # what your host passes to clBuildProgram
# defines = { ROUNDS = 24 }
"""


def init(folder: Path | str = ".", targets: Sequence[str] = DEFAULT_TARGETS) -> Path:
    """Write a config with one program for each file under `folder` that holds a kernel."""
    return write_starter(Path(folder), targets)[0]


def write_starter(directory: Path, targets: Sequence[str]) -> tuple[Path, list[str]]:
    """The new config, and the notes on what to review in it."""
    file = directory / FILE_NAME
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory.")
    if file.exists(follow_symlinks=False):
        raise UsageError(f"{file} exists already. Edit it, or move it away first.")
    load_catalog().select(targets)
    root = directory.resolve()
    programs, unused_files = infer_programs(root)
    stem_counts = Counter(sources[-1].stem for sources in programs)
    text, notes = _HEAD.format(targets=_format_toml(list(targets))), []
    drafts = []
    for sources in programs:
        paths = [source.relative_to(root).as_posix() for source in sources]
        name = sources[-1].stem if stem_counts[sources[-1].stem] == 1 else paths[-1]
        key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _format_toml(name)
        text += _PROGRAM.format(name=key, sources=_format_toml(paths), comment=_JOINED * (len(paths) > 1))
        drafts.append(
            draft_test(key, SourceFile(sources[-1]).code, is_hip=sources[-1].suffix.lower() == ".hip")
        )
    if joined_count := sum(len(sources) > 1 for sources in programs):
        notes.append(
            f"Files that define no kernel are joined to {joined_count} of {len(programs)} programs. "
            "Compare each list of sources with what your host joins."
        )
    if not programs:
        notes.append(f"Found no {format_suffixes()} file with a kernel, so the config has no program yet.")
    if unused_paths := [path.relative_to(root).as_posix() for path in unused_files]:
        notes.append(
            f"In no program, because they define no kernel and none uses them: {', '.join(unused_paths)}."
        )
    text += _HINTS + (f"\n# In no program: {_format_toml(unused_paths)}\n" if unused_paths else "")
    text += "".join(drafts[:_MAX_DRAFTS])
    require_unicode(*(str(path) for sources in (*programs, unused_files) for path in sources))
    write_atomically(file, text.encode())
    return file, notes


def _format_toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
