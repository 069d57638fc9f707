"""Compares the project's current files with those that the builds read."""

import codecs
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from msgspec.structs import replace

from clforge.builds.issues import Issue
from clforge.builds.loading import find_build_config, has_project
from clforge.cache.inputs import InputTracker
from clforge.config.project import hash_config
from clforge.config.reader import read_config
from clforge.files import hash_bytes
from clforge.formats import limits
from clforge.model.cell import Recipe
from clforge.model.manifest import Build, Outcome
from clforge.source.raw_string import store_unwrapped_source


class SourceFiles:
    """Files that differ only in line endings and a byte-order mark are equal, as between checkouts."""

    def __init__(self, builds: Sequence[Build]) -> None:
        self._builds = [build for build in builds if build.manifest.cells]
        self._read_source = cache(_read_source)

    def read_texts(self, program: str) -> dict[str, bytes]:
        """The existing files that the builds of `program` read, by their path in the manifest."""
        return {
            path: source[0]
            for build in self._builds
            if program in build.manifest.programs
            for path in build.manifest.programs[program].inputs
            if (source := self._read_source(InputTracker(build.project).resolve_path(path)))
        }

    def iter_issues(self) -> Iterator[Issue]:
        # A header outside the project has another path on each machine, so the key is its file name.
        versions: defaultdict[tuple[str, str], dict[Path, set[str]]] = defaultdict(dict)
        missing, found = [], set()
        for build in self._builds:
            project, recorded, config = build.project, build.manifest.config, find_build_config(build)
            if not (is_available := has_project(build)):
                yield _make_missing_issue(build, "its sources were")
            elif recorded and not config:
                yield _make_missing_issue(build, f"its config {recorded.name} was")
            elif recorded and config and hash_config(read_config(config), project) != recorded.digest:
                yield make_stale_issue(build, config, "has changed")
            tracker = InputTracker(project)
            for record in build.manifest.inputs.values() if is_available else ():
                if (file := tracker.find_shadowing_file(record)) and tracker.resolve_path(file).exists():
                    yield make_stale_issue(
                        build, project / file, "may shadow a header, and has appeared or moved"
                    )
                elif file:
                    yield make_stale_issue(build, project / file, "is gone")
            for name, program in build.manifest.programs.items():
                for path, digest in program.inputs.items():
                    source = self._read_source(tracker.resolve_path(path))
                    if source and digest in source[1]:
                        found |= {(get_public_name(path), other) for other in source[1]}
                        digest = hash_bytes(source[0])
                    elif is_available and not source and is_absolute(path):
                        missing.append((build, path, digest))
                    elif is_available:
                        yield make_stale_issue(build, project / path, "has changed" if source else "is gone")
                    versions[name, get_public_name(path)].setdefault(build.folder, set()).add(digest)
        for build, path, digest in missing:
            if (get_public_name(path), digest) not in found:  # another build may have read the same header
                yield _make_missing_issue(build, f"{path} was")
        for (_, name), digests in versions.items():
            first, *others = sorted(digests, key=lambda directory: -len(digests[directory]))
            for other in (other for other in others if not digests[other] <= digests[first]):
                yield Issue("conflict", f"{first} and {other} were built from different versions of {name}.")


def restore_recipe(project: Path, cell: Outcome) -> Recipe:
    """The recipe with which clang reads the sources of a stored cell on this machine."""
    recipe = cell.recipe
    paths = ((name, project / name) for name, _ in recipe.raw_strings)
    raw_strings = tuple(
        (name, digest) for name, path in paths if path.is_file() and (digest := store_unwrapped_source(path))
    )
    # The other backends also search these directories.
    directories = (*(posixpath.dirname(name) or "." for name in reversed(recipe.sources)), ".")
    options = [
        argument
        for directory in directories
        for argument in ("-isystem", directory)
        if cell.backend != "clang"
    ]
    return replace(recipe, raw_strings=raw_strings, options=(*recipe.options, *options))


def read_source_text(path: Path) -> bytes | None:
    """Without a byte-order mark, and with LF line endings."""
    return source[0] if (source := _read_source(path)) else None


def is_absolute(path: str) -> bool:
    """On POSIX or on Windows, since the build may have run on either."""
    return bool(PureWindowsPath(path).anchor)


def get_public_name(path: str) -> str:
    """A file outside the project keeps only its file name."""
    file = PurePosixPath(path.replace("\\", "/"))
    return file.name if is_absolute(path) or ".." in file.parts else str(file)


def make_stale_issue(build: Build, file: Path, change: str) -> Issue:
    return Issue("stale", f"{build.folder} is stale: {file} {change} since the build. Build it again.")


def _make_missing_issue(build: Build, subject: str) -> Issue:
    return Issue("missing-source", f"{build.folder} may be stale: {subject} not found.")


def _read_source(path: Path) -> tuple[bytes, set[str]] | None:
    """The normalized text, and the hash of each equivalent encoding of it."""
    if not path.is_file() or path.stat().st_size > limits.FILE_BYTES:
        return None
    data = path.read_bytes()
    text = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    forms = [bom + body for bom in (b"", codecs.BOM_UTF8) for body in (text, text.replace(b"\n", b"\r\n"))]
    return text, {hash_bytes(form) for form in (data, *forms)}
