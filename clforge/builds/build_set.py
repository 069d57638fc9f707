"""One or more builds as one set, and the verdict on them that every command and report states."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clforge.builds import merging
from clforge.builds.coverage import (
    Coverage,
    CoverageCalculator,
    Requirements,
    describe_gap,
    iter_findings,
    plan_all_fallbacks,
    select_gaps,
)
from clforge.builds.fallback import Fallbacks
from clforge.builds.issues import Issue
from clforge.builds.loading import BuildPaths, locate_file, read_builds
from clforge.builds.scope import describe_scope, describe_uncovered
from clforge.builds.settings import PackageSettings, read_settings
from clforge.catalog import Catalog, load_catalog
from clforge.errors import UsageError
from clforge.formats.errors import FormatError
from clforge.model.binary import Binary
from clforge.model.finding import Finding, has_error
from clforge.model.manifest import Build, Outcome, Program
from clforge.model.target import Runtime, Target, get_processor
from clforge.model.test_results import TestResult
from clforge.source.language import LANGUAGES, describe_unused_runtime
from clforge.text import format_count, format_list

NOT_READY = "Not ready to ship"
_MAX_PROBLEMS_PER_KIND = 8


class BuildSet(Struct, frozen=True, kw_only=True, dict=True):
    """`merge_builds` reads only manifests. `release.packaging.verify_builds` adds what needs the files."""

    builds: Sequence[Build]
    merged_cells: Sequence[Outcome]  # without coverage findings
    stored_findings: Mapping[str, Sequence[Finding]]  # by cell id
    build_by_cell_id: dict[str, Build]
    programs: dict[str, Program]
    catalog: Catalog
    settings: PackageSettings
    requirements: Requirements
    fallbacks: Mapping[str, Fallbacks]  # by program
    errors: tuple[Issue, ...]  # the issues that the other fields do not imply
    binaries: Mapping[str, Binary] = frozendict()  # by SHA-256, once verified
    test_results: Sequence[TestResult] = ()  # those that are current, once verified
    is_verified: bool = False
    regressed: bool = False  # since the baseline

    @cached_property
    def coverage(self) -> list[Coverage]:
        return [row for rows, _ in self._row_groups for row in rows]

    @cached_property
    def cells(self) -> list[Outcome]:
        """With the coverage findings of the whole set, since one build may cover what another cannot."""
        findings = {
            cell_id: tuple(self._select_findings(cell_id, rows, runtimes))
            for rows, runtimes in self._row_groups
            for cell_id in rows[0].candidates
        }
        return [
            replace(cell, findings=cell.findings + findings.get(cell.id, ())) for cell in self.merged_cells
        ]

    @cached_property
    def issues(self) -> list[Issue]:
        issues = (
            *self.errors,
            *merging.find_failed_cells(self.merged_cells),
            *merging.find_missing_shards(self.builds),
            *merging.find_missing_variants(self.programs, self.merged_cells),
            *self._find_unchecked_cells(),
            *self._find_coverage_gaps(),
        )
        return list(dict.fromkeys(issues))

    @property
    def problems(self) -> list[str]:
        """The messages of the issues that no failed cell or missing shard explains."""
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for issue in self.issues:
            if not (issue.is_cell_failure or ("shard" in groups and issue.kind in ("variant", "coverage"))):
                groups[issue.kind].append(issue.message)
        for messages in groups.values():
            if (omitted_count := len(messages) - _MAX_PROBLEMS_PER_KIND) > 0:
                messages[_MAX_PROBLEMS_PER_KIND:] = [
                    f"{omitted_count:,} more problems of this kind are not listed."
                ]
        return [message for messages in groups.values() for message in messages]

    @property
    def passed(self) -> bool:
        return not self.issues and not self.regressed

    @property
    def verdict(self) -> str:
        kinds = {issue.kind for issue in self.issues}
        if not self.merged_cells:
            return "Nothing was built"
        if not kinds:
            return (
                "Worse than the baseline"
                if self.regressed
                else "Ready to ship"
                if self.is_verified
                else "Build passed"
            )
        is_part = kinds <= {"shard", "variant", "coverage"} and kinds != {"coverage"}
        if is_part and not self.is_verified and all(cell.passed for cell in self.cells):
            return "This shard passed" if "shard" in kinds else "This part passed"
        return NOT_READY

    @property
    def scope(self) -> str:
        return self.format_scope(is_shipped=self.passed)

    @property
    def headline(self) -> str:
        return f"{self.verdict} {self.scope}".strip()

    @property
    def summary(self) -> str:
        return f"{self.headline}: {self.status_summary}."

    @property
    def status_summary(self) -> str:
        passed = (
            f"{sum(cell.passed for cell in self.cells):,} of {format_count(len(self.cells), 'cell')} passed"
        )
        others = Counter(cell.status for cell in self.cells if cell.status not in ("ok", "failed"))
        return ", ".join((passed, *(f"{count:,} {status}" for status, count in others.items())))

    @property
    def targets(self) -> dict[str, Target]:
        """The processors that were built or are required."""
        targets = (*(cell.target for cell in self.merged_cells), *(key[1] for key in self.requirements))
        return {name: self.catalog[name] for name in map(get_processor, targets)}

    @property
    def runtimes(self) -> tuple[Runtime, ...]:
        """Those that the user named."""
        return tuple(dict.fromkeys(name for runtimes in self.requirements.values() for name in runtimes))

    @property
    def unchecked_cells(self) -> list[Outcome]:
        return [cell for cell in self.merged_cells if cell.checks != "all" and cell.passed]

    def format_scope(self, *, is_shipped: bool) -> str:
        """The platforms that are covered, if the builds are shipped; then the platforms and programs that are not."""
        configs = filter(None, (build.manifest.config for build in self.builds))
        unbuilt = format_list(
            name for config in configs for name in config.programs if name not in self.programs
        )
        platforms = (describe_scope if is_shipped else describe_uncovered)(self.coverage)
        return f"{platforms} (programs not built: {unbuilt})".strip() if unbuilt else platforms

    def with_issues(self, issues: Sequence[Issue]) -> BuildSet:
        return replace(self, errors=(*self.errors, *issues)) if issues else self

    def ships_source(self, program: str) -> bool:
        return self.programs[program].source_fallback

    def get_coverage(self, targets: Iterable[str]) -> list[Coverage]:
        """The rows for `targets`, whether or not they were built."""
        keys = dict.fromkeys((program, bits) for program, _, bits in self.requirements)
        return [
            row
            for target in targets
            for program, bits in keys
            for rows in self._calculator.compute_rows(program, target, bits)
            for row in rows
        ]

    def get_target(self, cell: Outcome) -> Target:
        return self.catalog[get_processor(cell.target)]

    def find_file(self, cell: Outcome, name: str | None) -> Path | None:
        """A file that the manifest names, if it exists inside the build directory."""
        with suppress(FormatError):
            return locate_file(self.build_by_cell_id[cell.id], name)
        return None

    @cached_property
    def _calculator(self) -> CoverageCalculator:
        return CoverageCalculator(
            self.merged_cells, self.programs, self.fallbacks, self.catalog, self.binaries
        )

    @cached_property
    def _row_groups(self) -> list[tuple[list[Coverage], Collection[Runtime]]]:
        return [
            (rows, runtimes)
            for (program, target, bits), runtimes in self.requirements.items()
            for rows in self._calculator.compute_rows(program, target, bits)
        ]

    def _select_findings(
        self, cell_id: str, rows: list[Coverage], runtimes: Collection[Runtime]
    ) -> Iterator[Finding]:
        """A stored finding takes precedence, since its build applied `strict` and `ignore`."""
        for finding in iter_findings(rows, runtimes, self.catalog):
            as_error = replace(finding, severity="error")
            if stored := [f for f in self.stored_findings[cell_id] if f in (finding, as_error)]:
                yield from stored
            elif finding == as_error and not self._is_part:
                yield finding

    @cached_property
    def _is_part(self) -> bool:
        return not self.is_verified and any(merging.find_missing_variants(self.programs, self.merged_cells))

    def _find_unchecked_cells(self) -> Iterator[Issue]:
        """Before verification, only checks that failed to finish count: `package` runs the skipped ones."""
        if ids := sorted(
            cell.id for cell in self.unchecked_cells if self.is_verified or cell.checks == "incomplete"
        ):
            yield Issue(
                "check",
                f"The source checks of {format_list(ids)} did not finish. Run `clforge check` for the cause.",
            )

    def _find_coverage_gaps(self) -> Iterator[Issue]:
        failed_ids = {cell.id for cell in self.cells if not cell.passed}
        named_targets = self.catalog.select_named(self.settings.targets)
        for rows, runtimes in self._row_groups:
            candidates = rows[0].candidates
            is_omitted = not candidates and rows[0].target in self.programs[rows[0].program].omitted_targets
            if is_omitted and rows[0].target not in named_targets:
                continue
            is_cell_failure = bool(candidates) and failed_ids.issuperset(candidates)
            gaps = select_gaps(rows, runtimes, self.catalog)
            if not gaps and candidates and has_error(self._select_findings(candidates[0], rows, runtimes)):
                gaps = [row for row in rows if row.runtime in runtimes]  # a warning under `strict`
            for row in gaps:
                reason = row.reason.message if row.reason else "No binary was built for it."
                message = describe_gap(row) + (f" {reason}" if row.served_by == "nothing" else "")
                yield Issue("coverage", message, is_cell_failure)


def load_builds(paths: BuildPaths, project: Path | None = None) -> BuildSet:
    """Merge stored builds by their manifests alone. `project` holds the sources, if the builds have moved."""
    return merge_builds(read_builds(paths, project), PackageSettings())


def merge_builds(builds: Sequence[Build], settings: PackageSettings | None = None) -> BuildSet:
    """`settings` default to the `[package]` table of the builds' config."""
    if settings is None:
        try:
            return merge_builds(builds, read_settings(builds, {}))
        except UsageError as error:
            return merge_builds(builds, PackageSettings()).with_issues([Issue("settings", str(error))])
    stored_targets = {name: gpu for build in builds for name, gpu in build.manifest.targets.items()}
    catalog = Catalog((dict(load_catalog()) | stored_targets).values())
    cells, build_by_cell_id = merging.merge_cells(builds)
    merged_cells = list(map(merging.remove_coverage_findings, cells))
    programs = merging.merge_programs(builds)
    languages = {cell.program: cell.recipe.language for cell in cells}
    unused_runtime = describe_unused_runtime(settings.runtimes or (), set(languages.values()))
    if settings.source_fallback is not None:
        eligible = {name for name, language in languages.items() if LANGUAGES[language].has_source_fallback}
        programs = {
            name: replace(p, source_fallback=settings.source_fallback and name in eligible)
            for name, p in programs.items()
        }
    return BuildSet(
        builds=builds,
        merged_cells=merged_cells,
        stored_findings={cell.id: cell.findings for cell in cells},
        build_by_cell_id=build_by_cell_id,
        programs=programs,
        catalog=catalog,
        settings=settings,
        requirements=_get_requirements(builds, settings, catalog),
        fallbacks=plan_all_fallbacks(merged_cells, programs, catalog),
        errors=(
            *merging.find_conflicts(builds),
            *([Issue("settings", unused_runtime)] if unused_runtime else ()),
        ),
    )


def _get_requirements(builds: Sequence[Build], settings: PackageSettings, catalog: Catalog) -> Requirements:
    """The targets, widths and runtimes of `settings`, or else those of each build."""
    requirements: defaultdict[tuple[str, str, int], dict[Runtime, None]] = defaultdict(dict)
    for manifest in (build.manifest for build in builds):
        available = [name for toolchain in manifest.toolchains.values() for name in toolchain.targets]
        targets = catalog.select(settings.targets, available) or {cell.target for cell in manifest.cells}
        widths = settings.bits or {cell.bits for cell in manifest.cells}
        for key in (
            (name, target, bits) for name in manifest.programs for target in targets for bits in widths
        ):
            requirements[key] |= dict.fromkeys(settings.runtimes or manifest.runtimes)
    ranks = {name: rank for rank, name in enumerate(catalog)}
    keys = sorted(requirements, key=lambda key: (key[0], ranks[get_processor(key[1])], key))
    return {key: requirements[key] for key in keys}
