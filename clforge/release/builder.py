"""Assembles the files of a release in memory, and finds the issues that only they reveal."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from msgspec.structs import astuple, replace

from clforge.builds.build_set import BuildSet
from clforge.builds.coverage import PlatformCoverage
from clforge.builds.fallback import ANY_DEVICE
from clforge.builds.issues import GAP_KINDS, Issue
from clforge.builds.loading import has_project
from clforge.builds.settings import RELEASE_NAME
from clforge.builds.sources import SourceFiles, get_public_name
from clforge.builds.tests import verify_tests
from clforge.errors import MachineError
from clforge.formats.bundle import find_unreachable_ids
from clforge.model.binary import Binary
from clforge.model.cell import Toolchain
from clforge.model.manifest import Outcome, group_findings
from clforge.model.target import Target
from clforge.release import privacy
from clforge.release.archive import format_checksums
from clforge.release.bundle import encode_bundle
from clforge.release.contents import Contents, format_binary_name, sanitize_name
from clforge.release.index import (
    INDEX_NAME,
    SUMS_NAME,
    BinaryEntry,
    BundleEntry,
    Candidate,
    Gap,
    Index,
    Input,
    ProgramEntry,
    describe_files,
    encode_index,
)
from clforge.release.loaders import render_bundle_header, render_loaders
from clforge.release.recipes import get_public_defines, get_public_options, scan_identifiers
from clforge.release.routes import DRIVERS, BinaryCandidate, compute_routes, describe_omitted_devices
from clforge.release.validation import VerifiedBinary, verify_binaries
from clforge.source.language import HIP
from clforge.source.raw_string import unwrap_raw_string
from clforge.text import format_list
from clforge.version import __version__
lazy from clforge.llvm.discovery import choose_toolchain
lazy from clforge.process import count_usable_cores
lazy from clforge.release.fallback import SourcePackager
lazy from clforge.release.flatten import FlattenError
lazy from clforge.release.preprocessing import Preprocessor
lazy from clforge.release.source_checks import complete_checks

_MISSING_SOURCE_FIX = "Run in the project's directory, or pass --allow-missing-sources to `package`."


class ReleaseBuilder:
    """`notify` gets progress messages, such as that of a toolchain download."""

    def __init__(self, build_set: BuildSet, notify: Callable[[str], None]) -> None:
        self.build_set, self._notify = replace(build_set, is_verified=True), notify
        self._sources = SourceFiles(build_set.builds)
        self._binaries: list[VerifiedBinary] = []
        self._path_scanner = privacy.LocalPathScanner(build_set.builds)
        self.contents = Contents()
        self.warnings: list[str] = []

    def add_files(self) -> None:
        """Raises UsageError for invalid settings."""
        settings = self.build_set.settings
        self._verify_sources()
        self._binaries, issues = verify_binaries(self.build_set)
        binaries = {cell.sha256 or "": binary for cell, binary, _ in self._binaries}
        self.build_set = replace(self.build_set, binaries=binaries).with_issues(issues)
        for path in map(Path, settings.extra_files):
            self.contents.add_file(path)
        groups = {
            name: list(group) for name, group in groupby(self._binaries, lambda item: item.cell.program)
        }
        entries: list[BinaryEntry] = []
        programs = {
            name: self._add_program(name, groups.get(name, []), entries) for name in self.build_set.programs
        }
        self.warnings += self._describe_warnings()
        self.warnings += describe_omitted_devices(self._binaries, self.build_set.catalog)
        bundles = self._add_bundles()
        if self._binaries and not any(issue.kind not in GAP_KINDS for issue in self.build_set.errors):
            self._add_index(programs, entries, bundles)
        for name, data in self.contents.files.items():
            self._check_local_paths(name, data)

    def get_gaps(self) -> tuple[Gap, ...]:
        issues = sorted(self.build_set.issues, key=lambda issue: issue.message)
        return tuple(Gap(kind, issue.message) for kind in GAP_KINDS for issue in issues if issue.kind == kind)

    def get_coverage(self) -> tuple[PlatformCoverage, ...]:
        return tuple(
            PlatformCoverage(*astuple(row)[: len(PlatformCoverage.__struct_fields__)])
            for row in self.build_set.coverage
        )

    def _add_issues(self, *issues: Issue) -> None:
        self.build_set = self.build_set.with_issues(issues)

    def _verify_sources(self) -> None:
        for issue in self._sources.iter_issues():
            if issue.kind != "missing-source":
                self._add_issues(issue)
            elif self.build_set.settings.allow_missing_sources:
                self.warnings.append(issue.message)
            else:
                self._add_issues(replace(issue, message=f"{issue.message} {_MISSING_SOURCE_FIX}"))
        if self.build_set.unchecked_cells and not self.build_set.errors:
            self.build_set = complete_checks(self.build_set, self._choose_clang)
        build_set = self.build_set
        results, issues = verify_tests(
            build_set.builds, build_set.merged_cells, build_set.build_by_cell_id, build_set.catalog
        )
        self.build_set = replace(build_set, test_results=results).with_issues(issues)

    def _add_program(
        self, name: str, binaries: Sequence[VerifiedBinary], entries: list[BinaryEntry]
    ) -> ProgramEntry:
        build_set, texts = self.build_set, self._sources.read_texts(name).values()
        identifiers = set().union(*(scan_identifiers(unwrap_raw_string(text)) for text in texts))
        sources = self._add_sources(name, identifiers) if name in build_set.fallbacks else {}
        samples, candidates = privacy.get_source_samples(texts), []
        for verified in binaries:
            cell, binary, data = verified
            file_name = format_binary_name(build_set.settings.file_names, cell, binary)
            self.contents.add(file_name, data, f"{cell.id} ({cell.toolchain})")
            entries.append(_make_binary_entry(cell, binary, file_name, identifiers))
            candidates.append(BinaryCandidate(verified, entries[-1]))
            self._check_privacy(verified, entries[-1], samples)
        inputs = {
            Input(get_public_name(path), digest)
            for build in build_set.builds
            if name in build.manifest.programs
            for path, digest in build.manifest.programs[name].inputs.items()
        }
        variants = build_set.programs[name].variants
        matrix = tuple(sorted({key for cell, _, _ in binaries for key in cell.matrix}))
        if any(
            cell.recipe.language == HIP.name for cell, _, _ in binaries
        ):  # the runtime selects from a bundle
            return ProgramEntry(variants, tuple(sorted(inputs)), (), {}, matrix, HIP.name)
        routes = compute_routes(candidates, sources, variants, build_set.catalog)
        recipes = (*build_set.programs[name].recipes.values(), *(cell.recipe for cell, _, _ in binaries))
        false_defines = tuple(sorted({define for recipe in recipes for define in recipe.false_defines}))
        return ProgramEntry(variants, tuple(sorted(inputs)), *routes, matrix, false_defines=false_defines)

    def _add_sources(self, program: str, identifiers: Collection[str]) -> dict[str, list[Candidate]]:
        """The source candidates by processor. Coverage then counts only those."""
        fallbacks, candidates = self.build_set.fallbacks[program], {}
        if any(source.drivers for sources in fallbacks.values() for source in sources):
            try:
                if not all(
                    has_project(self.build_set.build_by_cell_id[s.cell.id]) for s in fallbacks[ANY_DEVICE]
                ):
                    raise FlattenError("Its files were not found.")
                with ThreadPoolExecutor(count_usable_cores()) as executor:
                    packager = SourcePackager(
                        self.build_set,
                        program,
                        identifiers,
                        Preprocessor(self._clang, self.build_set.catalog),
                        executor,
                    )
                    fallbacks = packager.verify_sources()
                self._add_issues(*packager.issues)
                candidates = {
                    processor: [
                        packager.add_candidate(processor, s, self.contents) for s in sources if s.drivers
                    ]
                    for processor, sources in fallbacks.items()
                }
            except FlattenError as error:
                self._add_issues(Issue("source", f"The source of {program} cannot be shipped. {error}"))
                fallbacks = {}
        self.build_set = replace(self.build_set, fallbacks={**self.build_set.fallbacks, program: fallbacks})
        for source in fallbacks.get(ANY_DEVICE, ()):
            if not source.drivers:
                self.warnings.append(
                    f"An unknown device does not get the source of {program}: {source.reason}."
                )
            elif not source.has_compiled_defines:
                self.warnings.append(
                    f"An unknown GPU gets the source of {program} with defines that no cell compiled. "
                    "Also build a target that no override names."
                )
        return candidates

    @cached_property
    def _clang(self) -> Toolchain:
        """The toolchain that verifies the source fallback."""
        return self._choose_clang(None, self.build_set.targets.values())

    def _choose_clang(self, preferred_name: str | None, targets: Collection[Target]) -> Toolchain:
        """An installed version that the builds used, or else the default. A path in a manifest is never run."""
        names = {cell.toolchain for cell in self.build_set.merged_cells}
        for name in sorted(names, key=lambda name: (name == preferred_name, name), reverse=True):
            with suppress(MachineError):
                if re.fullmatch(r"clang-[\d.]+", name):
                    clang = choose_toolchain(name, list(targets), download=False, notify=self._notify)
                    if any(target.name in clang.targets for target in targets):
                        return clang
        download = not os.environ.get("CLFORGE_NO_DOWNLOAD")
        return choose_toolchain(None, list(targets), download=download, notify=self._notify)

    def _check_privacy(self, verified: VerifiedBinary, entry: BinaryEntry, samples: Sequence[bytes]) -> None:
        cell, binary, data = verified
        if len(text := privacy.decompress_sections(data)) > len(data):
            self._check_local_paths(entry.file, text)
        if self.build_set.ships_source(cell.program):
            return
        withheld = [name for name, value in entry.defines.items() if value is None]
        if privacy.contains_source(text, binary, samples):
            message = (
                f"{cell.id} contains the kernel's source. Build with -fno-bin-source and without -gembed-source "
                "or -fdebug-macro, or pass --source-fallback if the source may be shipped."
            )
            self._add_issues(Issue("privacy", message))
        elif name := privacy.find_recorded_define(text, cell.recipe, withheld):
            self._add_issues(Issue("privacy", f"{cell.id} records the value of the define {name}."))
        elif formats := privacy.get_intermediate_formats(binary):
            self.warnings.append(
                f"Binaries of {cell.program} contain intermediate code ({', '.join(formats)}), which is "
                "easier to read than machine code. The driver's -fno-bin-* options omit it."
            )

    def _check_local_paths(self, name: str, data: bytes) -> None:
        if path := self._path_scanner.find_path(data):
            message = (
                f"{name} contains the local path {path}. Name sources and include directories relative "
                "to the project, and keep paths out of defines and comments."
            )
            self._add_issues(Issue("privacy", message))

    def _describe_warnings(self) -> Iterator[str]:
        """The warnings of the cells that the release ships."""
        for finding, cells in group_findings(cell for cell in self.build_set.cells if cell.passed):
            if finding.severity == "warning":
                location = "".join(f"{part}:" for part in (finding.file, finding.line) if part)
                programs, targets = (
                    format_list(c.program for c in cells),
                    format_list(c.target for c in cells),
                )
                yield f"{location} {finding.message} [{finding.rule}] ({programs} on {targets})".lstrip()

    def _add_bundles(self) -> list[BundleEntry]:
        """One for each variant of a HIP program, and with `bundle` of every program."""
        is_requested = self.build_set.settings.bundle
        groups: defaultdict[tuple[str, str], dict[str, VerifiedBinary]] = defaultdict(dict)
        for verified in self._binaries:
            cell, binary, _ = verified
            if binary.format == "hsa" and (is_requested or cell.recipe.language == HIP.name):
                groups[cell.program, cell.variant][binary.target or cell.target] = verified
        entries = []
        for (program, variant), group in groups.items():
            name = f"bundles/{sanitize_name(f'{program}-{variant}')}.hipfb"
            data = encode_bundle({target: verified.data for target, verified in group.items()})
            if unreachable := find_unreachable_ids(data):
                message = (
                    f"{name} has {len(group)} targets, {len(unreachable)} more than the HIP runtime reads."
                )
                self._add_issues(Issue("settings", f"{message} Build fewer feature modes."))
            self.contents.add(name, data, f"the bundle of {program}, variant {variant}")
            entries.append(
                BundleEntry(name, program, variant, next(iter(group.values())).cell.matrix, tuple(group))
            )
        if is_requested and not entries:
            self.warnings.append("There is no bundle, since no binary is an HSA code object.")
        return entries

    def _add_index(
        self,
        programs: dict[str, ProgramEntry],
        entries: Sequence[BinaryEntry],
        bundles: Sequence[BundleEntry],
    ) -> None:
        contents, settings = self.contents, self.build_set.settings
        toolchains = (item for build in self.build_set.builds for item in build.manifest.toolchains.items())
        release_name = settings.name or _get_default_name(list(programs))
        hip_bundles = [bundle for bundle in bundles if programs[bundle.program].language == HIP.name]
        if settings.embed and hip_bundles:
            files = {bundle.file: contents.files[bundle.file] for bundle in hip_bundles}
            contents.check_size(2 * sum(map(len, files.values())), "the embedded bundles")
            contents.add(
                f"{release_name}_bundles.h", render_bundle_header(release_name, files), "the embedded bundles"
            )
        index = Index(
            name=release_name,
            clforge=__version__,
            gaps=self.get_gaps(),
            toolchains=dict(sorted((name, toolchain.version) for name, toolchain in toolchains)),
            drivers=DRIVERS,
            files=describe_files(contents.files),
            binaries=tuple(entries),
            programs=programs,
            coverage=self.get_coverage(),
            bundles=tuple(bundles),
        )
        if settings.embed:  # each byte takes at least two characters
            contents.check_size(2 * sum(map(len, set(contents.files.values()))), "the embedded files")
        for name, data in render_loaders(index, contents.files, embed=settings.embed).items():
            contents.add(name, data, "a loader")
        contents.add(INDEX_NAME, encode_index(index), "the index")
        contents.add(SUMS_NAME, format_checksums(contents.files), "the checksums")
        contents.check_collisions()


def _get_default_name(programs: Sequence[str]) -> str:
    name = re.sub(r"[ .-]+", "_", programs[0])
    return name if len(programs) == 1 and RELEASE_NAME.fullmatch(name) else "clforge"


def _make_binary_entry(
    cell: Outcome, binary: Binary, file_name: str, identifiers: Collection[str]
) -> BinaryEntry:
    return BinaryEntry(
        file=file_name,
        program=cell.program,
        variant=cell.variant,
        target=cell.target,
        bits=cell.bits,
        address_bits=binary.address_bits,
        format=binary.format,
        kernels=tuple(kernel.name for kernel in binary.kernels),
        backend=cell.backend,
        toolchain=cell.toolchain,
        options=get_public_options(cell.recipe),
        defines=get_public_defines(cell, identifiers),
        wave=cell.recipe.wave,
        cumode=cell.recipe.cumode,
        code_object_version=binary.code_object_version,
    )
