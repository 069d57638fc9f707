"""Repeats a build whenever one of its inputs changes."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Unpack

from clforge.api import build
from clforge.config.project import Flags, PathLike
from clforge.engine.progress import Progress
from clforge.errors import ClforgeError
from clforge.model.manifest import Build

# Polling works on every file system, and a stat of each input costs far less than a millisecond.
_POLL_SECONDS = 0.02
_EDITOR_SUFFIXES = ("~", ".swp", ".swx", ".tmp", "#")


def watch_build(
    *sources: PathLike, check: bool = True, progress: Progress | None = None, **flags: Unpack[Flags]
) -> Iterator[Build | ClforgeError]:
    """Build, and build again after each change of a source, a header or the config. It never ends.

    An error of the first build is raised. A later one is yielded, since the next change can remove its cause.
    """
    return repeat_on_change(
        partial(build, *sources, check=check, progress=progress, **flags), list_watched_paths
    )


def list_watched_paths(result: Build) -> set[Path]:
    """The files that `result` read, and the directories in which a new file can be a missing header."""
    manifest, project = result.manifest, result.project
    names = {name for program in manifest.programs.values() for name in program.inputs}
    recipes = {cell.recipe for cell in manifest.cells}
    names.update(source for recipe in recipes for source in recipe.sources)
    # A compile that lacks a header lists no inputs, but its errors name the file that includes it.
    names.update(finding.file for cell in manifest.cells for finding in cell.findings if finding.file)
    names.update([manifest.config.name] if manifest.config else ())
    files = {project / name for name in names}
    include_directories = {project / directory for recipe in recipes for directory in recipe.include}
    return files | include_directories | {project, *(file.parent for file in files)}


def repeat_on_change[Result](
    run: Callable[[], Result], get_paths: Callable[[Result], Iterable[Path]]
) -> Iterator[Result | ClforgeError]:
    """Yields the result of `run`, and again after each change of a path that any result has named."""
    signatures: dict[Path, object] = {}
    while True:
        start_time = time.time_ns()
        outcome: Result | ClforgeError
        try:
            outcome = result = run()
        except ClforgeError as error:
            if not signatures:
                raise
            outcome = error
        else:
            for path in set(get_paths(result)) - signatures.keys():
                signatures[path] = _read_signature(path, changed_after=start_time)
        yield outcome
        signatures = _wait_for_change(signatures)


def _wait_for_change(signatures: dict[Path, object]) -> dict[Path, object]:
    """Returns once the paths differ from `signatures` and are stable, since editors save in several steps."""
    previous = signatures
    while (
        current := {path: _read_signature(path) for path in signatures}
    ) != previous or current == signatures:
        previous = current
        time.sleep(_POLL_SECONDS)
    return current


def _read_signature(path: Path, changed_after: int | None = None) -> object:
    """A file that changed after the time `changed_after` gets a signature that equals no other."""
    try:
        if stat.S_ISDIR((status := path.stat()).st_mode):
            # Two changes can have the same modification time, so the listing expires each second too.
            return _list_directory(path, status.st_mtime_ns, int(time.monotonic()))
    except OSError, ValueError:
        return None
    if changed_after and changed_after < max(status.st_mtime_ns, status.st_ctime_ns) <= time.time_ns():
        return object()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


@lru_cache(maxsize=256)
def _list_directory(path: Path, *_version: int) -> frozenset[str]:
    """Returns the names of the files that can be inputs. `_version` is part of the cache key."""
    with os.scandir(path) as entries:
        names = [entry.name for entry in entries if not entry.is_dir()]
    return frozenset(name for name in names if not (name.startswith(".") or name.endswith(_EDITOR_SUFFIXES)))
