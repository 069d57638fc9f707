"""The programs of sources that no table lists, and the tables that list a named source."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from clforge.config.schema import ProgramTable
from clforge.config.workspace import Workspace, normalize_path
from clforge.source.language import SOURCE_SUFFIXES


def get_programs(workspace: Workspace) -> dict[str, ProgramTable]:
    """The program tables of the config, or else a program for each source in its directory."""
    return workspace.config.program or create_programs(_find_sources(workspace.directory), join=False)


def find_owning_programs(
    workspace: Workspace, sources: Sequence[Path], *, join: bool
) -> dict[str, set[Path]]:
    """The programs that list any of `sources`, each with those that it lists. With `join`, all, in order."""
    if not workspace.file:
        return {}
    real_paths = [os.path.realpath(source) for source in sources]
    sources_by_real_path = dict(zip(real_paths, sources, strict=True))
    owners = {}
    for name, table in get_programs(workspace).items():
        listed = [os.path.realpath(workspace.directory / normalize_path(path)) for path in table.sources]
        owned = {sources_by_real_path[path] for path in listed if path in sources_by_real_path}
        if listed == real_paths if join else owned:
            owners[name] = owned
    return owners


def create_programs(
    paths: Sequence[str], *, join: bool, existing: Mapping[str, ProgramTable] = frozendict()
) -> dict[str, ProgramTable]:
    """A program is named after its file, or after its path if another program has that name."""
    if join:
        return {_get_program_name(paths[-1]): ProgramTable(sources=tuple(paths))}
    paths = list(dict.fromkeys(paths))
    name_counts = Counter(name.lower() for name in (*map(_get_program_name, paths), *existing))
    names = [
        _get_program_name(path)
        if name_counts[_get_program_name(path).lower()] == 1
        else normalize_path(path).lstrip("./")
        for path in paths
    ]
    if len({*names, *existing}) < len(names) + len(existing):
        names = [f"./{path}" if path in existing else path for path in paths]
    return {name: ProgramTable(sources=(path,)) for name, path in zip(names, paths, strict=True)}


def is_source_name(name: str) -> bool:
    return name.lower().endswith(SOURCE_SUFFIXES) and not name.startswith(".")


def _find_sources(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.iterdir() if is_source_name(path.name) and path.is_file())


def _get_program_name(path: str) -> str:
    stem = Path(normalize_path(path)).stem
    return Path(stem).stem if is_source_name(stem) else stem  # an editor's `blur.cl.txt`
