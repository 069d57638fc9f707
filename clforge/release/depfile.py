"""A Makefile rule that tells Make, Ninja or CMake when to run a build again."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePath

from clforge.cache.inputs import InputTracker
from clforge.config.arguments import PathLike
from clforge.config.reader import read_config
from clforge.config.workspace import check_output_path, normalize_path
from clforge.engine.output import get_file_names
from clforge.errors import UsageError
from clforge.files import hash_bytes, write_atomically
from clforge.model.manifest import FILE_NAME, Build
from clforge.model.test_results import FILE_NAME as TEST_RESULTS_NAME

# Make and Ninja have no common escape for any other path, such as one with `=`, `;`, `|` or a wildcard.
_ESCAPABLE_PATH = re.compile(r"[\w /.#:$+,@(){}!\x80-\U0010ffff-]*(?<![ :)])")


def write_depfile(path: PathLike, build: Build, config: PathLike | None = None) -> None:
    """The manifest depends on the build's inputs, and on `config` with its target files and extra files.

    Paths below the current directory are relative to it, as a Makefile there would name them.
    """
    manifest, tracker, path = build.manifest, InputTracker(build.project), Path(path)
    sources = {source for cell in manifest.cells for source in cell.recipe.sources}
    names = sources.union(*(program.inputs for program in manifest.programs.values()))
    if not config and manifest.config:
        config = build.project / manifest.config.name
    if config:
        settings = read_config(Path(config))
        extra_files = settings.package.get("extra_files")
        files = (*settings.target_files, *(extra_files if isinstance(extra_files, list) else ()))
        names.update([str(Path(config).absolute()), *(normalize_path(str(file)) for file in files)])
    inputs = set(map(tracker.resolve_path, names))
    outputs = (TEST_RESULTS_NAME, *get_file_names(manifest))
    check_output_path(path, [*inputs, *(build.folder / name for name in outputs)])
    path.parent.mkdir(parents=True, exist_ok=True)
    # A new header that shadows another changes only its directory. The build's own outputs change these too.
    written = {
        directory.resolve() for directory in (Path.cwd(), path.parent, build.folder, build.folder.parent)
    }
    source_names = {PurePath(source).name for source in sources}
    for record in manifest.inputs.values():
        # `__has_include` looks up a name without reading a file.
        if record.hashes.keys() - sources or {PurePath(name).name for name in record.names} - source_names:
            inputs.update(
                item for item in tracker.list_searched_directories(record) if item.resolve() not in written
            )
    prerequisites = sorted({_escape_path(_link_if_unescapable(file, build.folder)) for file in inputs})
    rule = " \\\n  ".join([f"{_escape_path(_format_path(build.folder / FILE_NAME))}:", *prerequisites])
    # With a rule of its own, a deleted header causes a build rather than an error.
    write_atomically(path, os.fsencode(rule + "\n" + "".join(f"\n{name}:\n" for name in prerequisites)))


def _link_if_unescapable(path: Path, output_directory: Path) -> str:
    """Build tools follow a link. If none can be made, its absence makes them run the build every time."""
    if _ESCAPABLE_PATH.fullmatch(text := _format_path(path)):
        return text
    link = output_directory / ".clforge" / "inputs" / hash_bytes(os.fsencode(path))[:16]
    with suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.absolute())
    return _format_path(link)


def _format_path(path: Path) -> str:
    path = path.resolve() if ".." in path.parts else path.absolute()
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def _escape_path(text: str) -> str:
    if match := re.search(r"[\n=;|]", text):
        raise UsageError(
            f"A depfile cannot name {text!r}, which contains {match[0]!r}. Choose another --out."
        )
    return re.sub(r"[ #]|(?<!^[A-Za-z]):", r"\\\g<0>", text).replace("$", "$$")
