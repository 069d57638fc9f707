"""`package`, and the verdict that reports share with it."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Unpack, cast

from msgspec import Struct
from msgspec.structs import replace

from clforge.builds.build_set import BuildSet, merge_builds
from clforge.builds.coverage import PlatformCoverage
from clforge.builds.issues import GAP_KINDS, Issue
from clforge.builds.loading import BuildPaths, iter_input_paths, read_builds
from clforge.builds.settings import PackageFlags, read_settings
from clforge.config.arguments import PathLike, to_list
from clforge.config.workspace import check_output_path, expand_home
from clforge.errors import ClforgeError, UsageError
from clforge.files import hash_file
from clforge.model.manifest import Build
from clforge.release.archive import is_archive_name, write_archive
from clforge.release.builder import ReleaseBuilder
from clforge.release.index import Gap


class Release(Struct, frozen=True, kw_only=True):
    """What `clforge package --json` prints. `archive` is null if the release was refused."""

    archive: str | None = None
    sha256: str | None = None
    verdict: str = ""  # with its scope
    faults: tuple[str, ...]  # these stop even a partial release
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...]
    coverage: tuple[PlatformCoverage, ...]


class ReleaseRefused(ClforgeError):
    """Nothing was written. `release` holds the reasons."""

    def __init__(self, release: Release) -> None:
        super().__init__("\n".join([*release.faults, *(gap.message for gap in release.gaps)]))
        self.release = release


def package(
    *builds: BuildPaths,
    out: PathLike,
    config: PathLike | None = None,
    allow_partial: bool = False,
    notify: Callable[[str], None] = lambda _message: None,
    **flags: Unpack[PackageFlags],
) -> Release:
    """Write a release to `out`, a .zip or .tar.gz file, or raise ReleaseRefused."""
    archive, config_file = expand_home(out), expand_home(config) if config else None
    if not is_archive_name(archive.name) or archive.is_dir():
        raise UsageError(f"--out takes a file that ends in .zip or .tar.gz, not {out}.")
    paths = cast("list[Build | PathLike]", [path for group in builds for path in to_list(group)])
    loaded = read_builds(paths, config_file.resolve().parent if config_file else None)
    settings = read_settings(loaded, flags, config_file)
    check_output_path(archive, chain(settings.extra_files, *map(iter_input_paths, loaded)))
    builder = ReleaseBuilder(merge_builds(loaded, settings), notify)
    builder.add_files()
    build_set = builder.build_set
    release = Release(
        verdict=build_set.headline,
        faults=tuple(issue.message for issue in build_set.issues if issue.kind not in GAP_KINDS),
        gaps=builder.get_gaps(),
        warnings=tuple(dict.fromkeys(builder.warnings)),
        coverage=builder.get_coverage(),
    )
    if release.faults or (release.gaps and not allow_partial):
        raise ReleaseRefused(release)
    write_archive(archive, builder.contents.files)
    if release.gaps:
        release = replace(
            release, verdict=f"A partial release {build_set.format_scope(is_shipped=True)}".strip()
        )
    return replace(release, archive=str(archive), sha256=hash_file(archive))


def verify_builds(
    paths: BuildPaths, project: Path | None = None, notify: Callable[[str], None] = lambda _message: None
) -> BuildSet:
    """Do all that `package` does except write the archive, so the result passes exactly when it would."""
    builder = ReleaseBuilder(merge_builds(read_builds(paths, project)), notify)
    try:
        builder.add_files()
    except UsageError as error:
        return builder.build_set.with_issues([Issue("settings", str(error))])
    return builder.build_set
