"""Checks a release archive in memory: its checksums, its index and every binary."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from clforge.audit.containers import find_missing_targets
from clforge.audit.discovery import is_binary
from clforge.audit.inspection import InspectedFile, Inspector
from clforge.audit.verdicts import has_driver
from clforge.builds.coverage import PlatformCoverage, describe_gap, select_gaps
from clforge.builds.drivers import CLANG_DRIVERS, get_driver_kind
from clforge.builds.fallback import ANY_DEVICE
from clforge.catalog import Catalog
from clforge.config.arguments import PathLike
from clforge.errors import UsageError
from clforge.files import hash_bytes, hash_file
from clforge.formats.errors import FormatError, check_limit
from clforge.formats.rules import CORRUPT, LDS_LIMIT, RUNTIME_FORMAT
from clforge.model.binary import Verdict
from clforge.model.target import Runtime, Target, get_processor
from clforge.release.archive import MAX_BYTES, read_archive
from clforge.release.contents import find_collisions, get_invalid_name_reason
from clforge.release.index import (
    INDEX_NAME,
    SUMS_NAME,
    BinaryEntry,
    Candidate,
    Index,
    decode_index,
    describe_files,
)
from clforge.source.language import HIP, LANGUAGES, OPENCL, describe_unused_runtime

_DAMAGE_FIX = "Download the archive again, or recreate it with `clforge package`."
_GAP_FIX = "Build what is missing, or ship the source as a fallback, and package again."


def inspect_release(
    path: PathLike,
    *,
    target: str | None = None,
    runtimes: str | Sequence[str] | None = None,
    bits: int | None = None,
    kernels: str | Sequence[str] | None = None,
    catalog: Catalog | None = None,
) -> list[InspectedFile]:
    """The audit of the archive itself, then of each binary as `ARCHIVE#NAME`.

    `target`, `runtimes` and `bits` name platforms that the release must cover.
    """
    inspector = Inspector(target=target, runtimes=runtimes, bits=bits, kernels=kernels, catalog=catalog)
    if not Path(path).is_file():
        raise UsageError(f"{path} is not a file.")
    return inspect_archive(Path(path), inspector, is_named=True)


def inspect_archive(path: Path, inspector: Inspector, *, is_named: bool) -> list[InspectedFile]:
    """An archive that a directory search found need not be a release, or hold a binary."""
    archive = InspectedFile("release", path=str(path), size=0, sha256="")
    try:
        archive = replace(archive, size=path.stat().st_size)
        check_limit(archive.size, 2 * MAX_BYTES, "bytes")
        archive, files = replace(archive, sha256=hash_file(path)), read_archive(path)
        if not is_named and SUMS_NAME not in files and not any(name.endswith("_kernels.h") for name in files):
            binaries = {f"{path}#{name}": data for name, data in files.items() if is_binary(name, data)}
            return [
                replace(archive, format="archive"),
                *inspector.inspect_files(binaries, binaries.__getitem__),
            ]
        index = _read_index(files)
    except FormatError as error:
        return [replace(archive, findings=(replace(error.finding, fix=_DAMAGE_FIX),))]
    except OSError as error:
        return [
            replace(
                archive, findings=(CORRUPT.create_finding(f"The file cannot be read: {error.strerror}."),)
            )
        ]
    partial_messages = (f"The release is partial. {gap.message}" for gap in index.gaps)
    findings = (
        *(
            CORRUPT.create_finding(text, fix=_DAMAGE_FIX)
            for text in dict.fromkeys(_find_damage(files, index))
        ),
        *(RUNTIME_FORMAT.create_finding(text, severity="warning", fix=_GAP_FIX) for text in partial_messages),
        *(RUNTIME_FORMAT.create_finding(text, fix=_GAP_FIX) for text in _find_gaps(index, inspector)),
    )
    entries = {entry.file: entry for entry in index.binaries if entry.file in files}
    return [
        replace(
            archive,
            findings=findings,
            verdicts=tuple(_make_verdict(index, name) for name in _list_runtimes(index)),
        ),
        *(
            replace(_audit_entry(entry, files[name], inspector), path=f"{path}#{name}")
            for name, entry in entries.items()
        ),
    ]


def _read_index(files: Mapping[str, bytes]) -> Index:
    for name in (INDEX_NAME, SUMS_NAME):
        if name not in files:
            raise FormatError(
                f"The archive has no {name}, so it is not a clforge release. Unpack it to audit its binaries."
            )
    try:
        return decode_index(files[INDEX_NAME])
    except ValueError as error:
        raise FormatError(f"{INDEX_NAME} is damaged: {error}.") from error


def _find_damage(files: Mapping[str, bytes], index: Index) -> Iterator[str]:
    yield from (f"The name {name} {reason}." for name in files if (reason := get_invalid_name_reason(name)))
    yield from find_collisions(files)
    sums = {line[66:]: line[:64] for line in files[SUMS_NAME].decode(errors="replace").splitlines()}
    unindexed = (
        INDEX_NAME,
        *(f"{index.name}_kernels.{suffix}" for suffix in ("h", "py") if index.has_loaders),
    )
    used = {candidate.file for program in index.programs.values() for candidate in program.candidates}
    used.update(entry.file for entry in index.binaries)
    used.update(bundle.file for bundle in index.bundles)
    yield from (f"{name} is missing." for name in (*sums, *index.files, *unindexed) if name not in files)
    yield from (f"The index uses {name} without listing it." for name in sorted(used - index.files.keys()))
    actual = describe_files({name: files[name] for name in index.files if name in files})
    for name in sorted(files.keys() - {SUMS_NAME}):
        if name not in sums or (name not in unindexed and name not in actual):
            yield f"{name} was added after packaging."
        elif sums[name] != hash_bytes(files[name]) or actual.get(name) != index.files.get(name):
            yield f"{name} was altered after packaging."
    for name, program in index.programs.items():
        if not set().union(*program.routes.values()).issubset(range(len(program.candidates))):
            yield f"A route of {name} refers to a missing candidate."
    if not index.binaries:
        yield "The index lists no binary."


def _audit_entry(entry: BinaryEntry, data: bytes, request: Inspector) -> InspectedFile:
    """The index gives the expected target, so the file name is not used."""
    inspector = Inspector(
        target=entry.target if get_processor(entry.target) in request.catalog else None,
        bits=None if entry.format == "hsa" else 32 if entry.bits == 32 else 64,
        kernels=tuple(dict.fromkeys((*entry.kernels, *request.expected.kernels))),
        catalog=request.catalog,
    )
    audited = next(inspector.inspect_files(["binary"], lambda _: data))
    # Another file may cover a driver that refuses this one.
    coverage_rules = (RUNTIME_FORMAT.id, LDS_LIMIT.id)
    findings = tuple(f for f in audited.findings if f.severity == "error" or f.rule not in coverage_rules)
    return replace(audited, findings=findings)


def _list_runtimes(index: Index) -> list[Runtime]:
    languages = {program.language for program in index.programs.values()}
    return [
        runtime for name, language in LANGUAGES.items() if name in languages for runtime in language.runtimes
    ]


def _make_verdict(index: Index, runtime: Runtime) -> Verdict:
    counts = Counter(row.served_by for row in index.coverage if row.runtime == runtime)
    reason = (
        f"Of its programs, targets and widths, a binary covers {counts['binary']}, "
        f"source {counts['source']} and nothing {counts['nothing']}."
    )
    if not counts["binary"] + counts["source"]:
        return Verdict(runtime, "refused", reason)
    return Verdict(runtime, "caveat" if counts["source"] + counts["nothing"] else "loads", reason)


def _find_gaps(index: Index, request: Inspector) -> Iterator[str]:
    bits = request.expected.host_bits
    if not (request.targets or request.runtimes or bits):
        return
    if message := describe_unused_runtime(
        request.runtimes, {entry.language for entry in index.programs.values()}
    ):
        yield message
    for target in request.targets or dict.fromkeys(row.target for row in index.coverage):
        groups: defaultdict[object, list[PlatformCoverage]] = defaultdict(list)
        for row in index.coverage:
            if row.target in (target, get_processor(target)) and bits in (None, row.bits):
                groups[row.program, *row.matrix.items(), row.target, row.bits].append(row)
        row_groups = list(groups.values()) or list(_follow_routes(index, target, bits, request.catalog))
        if not groups and not any(row.variant for rows in row_groups for row in rows):
            yield f"The release was not made for {target}{f' at {bits} bits' if bits else ''}."
            continue
        for rows in row_groups:
            yield from map(describe_gap, select_gaps(rows, request.runtimes, request.catalog))


def _follow_routes(
    index: Index, target: str, bits: int | None, catalog: Catalog
) -> Iterator[list[PlatformCoverage]]:
    """The coverage of a platform that the index does not list, as a loader would find it."""
    gpu = catalog.get(get_processor(target))
    for row in {(row.program, *row.matrix.items(), bits or row.bits): row for row in index.coverage}.values():
        if not (gpu and (program := index.programs.get(row.program))):
            continue
        route = next(filter(program.routes.__contains__, (target, gpu.name, ANY_DEVICE)), "")
        candidates = [
            program.candidates[i] for i in program.routes.get(route, ()) if 0 <= i < len(program.candidates)
        ]
        platform = replace(row, target=target, bits=bits or row.bits, served_by="nothing", variant=None)
        if program.language == HIP.name:
            yield [_select_bundle(index, platform, catalog)]
        else:
            yield [
                _select_candidate(candidates, replace(platform, runtime=name), gpu)
                for name in OPENCL.runtimes
            ]


def _select_bundle(index: Index, platform: PlatformCoverage, catalog: Catalog) -> PlatformCoverage:
    if not has_driver(catalog[get_processor(platform.target)], platform.runtime, platform.bits):
        return replace(platform, served_by="no-driver")
    for bundle in index.bundles:
        if (bundle.program, bundle.matrix) == (
            platform.program,
            platform.matrix,
        ) and not find_missing_targets([platform.target], bundle.targets, catalog):
            return replace(platform, served_by="binary", variant=bundle.variant)
    return platform


def _select_candidate(
    candidates: Sequence[Candidate], platform: PlatformCoverage, gpu: Target
) -> PlatformCoverage:
    if not has_driver(gpu, platform.runtime, platform.bits):
        return replace(platform, served_by="no-driver")
    driver = get_driver_kind(gpu, platform.runtime)
    for candidate in candidates:
        if (
            platform.matrix.items() <= candidate.defines.items()
            and driver in candidate.drivers
            and candidate.address_bits in (None, 64 if driver in CLANG_DRIVERS else platform.bits)
            and candidate.lds_bytes <= gpu.runtimes[platform.runtime].lds_bytes
        ):
            return replace(platform, served_by=candidate.kind, variant=candidate.variant)
    return platform
