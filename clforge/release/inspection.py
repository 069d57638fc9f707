"""`inspect`: audits binaries, directories, builds and archives."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from clforge.audit import discovery
from clforge.audit.inspection import InspectedFile, Inspector
from clforge.catalog import Catalog
from clforge.config.arguments import PathLike, to_list
from clforge.errors import UsageError
from clforge.files import hash_file
from clforge.formats.errors import FormatError
from clforge.formats.rules import CORRUPT, RUNTIME_FORMAT
from clforge.model.finding import Finding
from clforge.model.manifest import FILE_NAME, WITHHELD_SUFFIX, Build
from clforge.release.archive import is_archive_name
lazy from clforge.builds.build_set import BuildSet, merge_builds
lazy from clforge.builds.loading import read_artifact, read_builds
lazy from clforge.builds.sources import SourceFiles
lazy from clforge.release.verification import inspect_archive

_FIX = "Build again."


def inspect(
    paths: Build | PathLike | Iterable[Build | PathLike],
    *,
    target: str | None = None,
    runtimes: str | Sequence[str] | None = None,
    bits: int | None = None,
    kernels: str | Sequence[str] | None = None,
    catalog: Catalog | None = None,
) -> Iterator[InspectedFile]:
    """Invalid arguments raise UsageError at once; the files are audited lazily.

    Without `target`, each file is compared with the target in its name. A refusal by one of `runtimes`
    is an error. `bits` is the width of the host application, and `kernels` must be in every file.
    A build's manifest is among the results only if it has findings.
    """
    inspector = Inspector(target=target, runtimes=runtimes, bits=bits, kernels=kernels, catalog=catalog)
    items: list[Build | PathLike] = to_list(paths)
    roots = [item.folder if isinstance(item, Build) else Path(item) for item in items]
    roots = [root.parent if _is_manifest(str(root)) else root for root in roots]
    names = dict.fromkeys(name for root in roots for name in discovery.find_binaries(root, _is_container))
    archives = [Path(name) for name in names if is_archive_name(name)]
    # A failed cell's binary is not part of the build; its manifest reports the failure.
    withheld = {name for name in names if name.endswith(WITHHELD_SUFFIX) and Path(name) not in roots}
    binaries = [name for name in names if not _is_container(name) and name not in withheld]
    return chain(
        (file for path in archives for file in inspect_archive(path, inspector, is_named=path in roots)),
        inspector.inspect_files(binaries, discovery.load_inspected_file),
        _inspect_manifests(map(Path, filter(_is_manifest, names)), binaries),
    )


def _is_container(name: str) -> bool:
    return is_archive_name(name) or _is_manifest(name)


def _is_manifest(name: str) -> bool:
    """Other tools use the same file name."""
    if not name.endswith(FILE_NAME) or Path(name).name != FILE_NAME or not Path(name).is_file():
        return False
    with Path(name).open("rb") as file:
        return b'"clforge"' in file.read(4096) or any(Path(name).parent.glob("*.hsaco"))


def _inspect_manifests(paths: Iterable[Path], binaries: Sequence[str]) -> Iterator[InspectedFile]:
    groups: defaultdict[Path, list[Build]] = defaultdict(list)
    for path in paths:
        try:
            (build,) = read_builds(path)
            groups[path.parent.parent if build.manifest.shard else path].append(build)
        except UsageError as error:
            yield _make_result(path, [CORRUPT.create_finding(str(error), fix=_FIX)])
    for builds in groups.values():
        try:
            findings = list(_iter_verdict_findings(merge_builds(builds)))
        except UsageError as error:
            findings = [RUNTIME_FORMAT.create_finding(str(error), severity="warning", fix=_FIX)]
        for build in builds:
            messages = _find_mismatches(build, binaries)
            if findings := [*(CORRUPT.create_finding(message, fix=_FIX) for message in messages), *findings]:
                yield _make_result(build.folder / FILE_NAME, findings)
            findings = []


def _find_mismatches(build: Build, binaries: Sequence[str]) -> Iterator[str]:
    cells = build.manifest.cells
    for cell in (cell for cell in cells if cell.artifact):
        try:
            read_artifact(build, cell)
        except FormatError as error:
            yield str(error)
    listed = {name for cell in cells for name in cell.files}
    for path in map(Path, binaries):
        if path.name not in listed and path.parent == build.folder:
            yield f"{path.name} is not a binary of this build."


def _iter_verdict_findings(build_set: BuildSet) -> Iterator[Finding]:
    """The reasons for which `package` would refuse. They are errors only if the build has no binary."""
    sources = SourceFiles(build_set.builds).iter_issues()
    build_set = build_set.with_issues([issue for issue in sources if issue.kind != "missing-source"])
    has_binary = any(cell.artifact for cell in build_set.merged_cells)
    failures = [issue.message for issue in build_set.issues if issue.kind == "cell"]
    for message in (*build_set.problems, *failures):
        yield Finding(
            RUNTIME_FORMAT.id,
            "warning" if has_binary else "error",
            f"The build is not ready to ship. {message}",
        )


def _make_result(path: Path, findings: Sequence[Finding]) -> InspectedFile:
    size, digest = path.stat().st_size, hash_file(path)
    return InspectedFile("manifest", path=str(path), size=size, sha256=digest, findings=tuple(findings))
