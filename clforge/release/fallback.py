"""Builds the source fallback, and routes a device to it only if it preprocesses to the project's tokens."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from clforge.builds.build_set import BuildSet
from clforge.builds.drivers import DriverKind, get_source_options
from clforge.builds.fallback import ANY_DEVICE, SourceVariant
from clforge.builds.issues import Issue
from clforge.builds.sources import read_source_text, restore_recipe
from clforge.files import hash_bytes
from clforge.model.cell import Recipe
from clforge.model.manifest import Outcome
from clforge.release.contents import Contents, sanitize_name
from clforge.release.flatten import FileId, Flattener, FlattenError, get_file_id
from clforge.release.index import Candidate
from clforge.release.preprocessing import Environment, Preprocessed, Preprocessor
from clforge.release.privacy import find_absolute_path
from clforge.release.recipes import (
    get_macro_name,
    get_selectable_defines,
    get_used_names,
    scan_identifiers,
)
from clforge.release.source_checks import check_fallbacks
from clforge.source.options import format_directives
from clforge.source.raw_string import unwrap_raw_string
from clforge.text import format_list


class _Job(NamedTuple):
    """Devices with equal jobs get the same tokens."""

    project: Path
    recipe: Recipe
    environment: Environment


class SourcePackager:
    """For one program. `built_identifiers` are those of the files that its builds read."""

    def __init__(
        self,
        build_set: BuildSet,
        program: str,
        built_identifiers: Collection[str],
        preprocessor: Preprocessor,
        executor: Executor,
    ) -> None:
        self._build_set, self._program, self._built_identifiers = build_set, program, built_identifiers
        self._preprocessor, self._executor = preprocessor, executor
        self._fallbacks = check_fallbacks(build_set, program, preprocessor.toolchain)
        self._texts: dict[FileId, bytes] = {}
        self._identifiers = set(built_identifiers)
        self._flattened: dict[tuple[Path, Recipe], bytes] = {}
        self._shared: dict[tuple[Path, Recipe], bytes] = {}  # the texts that do not depend on defines
        self._locations: dict[tuple[str, Recipe], tuple[Path, Recipe]] = {}
        self._get_environment = cache(self._make_environment)
        self._get_prelude = cache(self._format_prelude)
        self.issues: list[Issue] = []

    def verify_sources(self) -> dict[str, list[SourceVariant]]:
        """The program's fallbacks, without the drivers for which the shipped text is another program."""
        expected = self._preprocess_project()
        texts = {}
        for processor, source, _, job in self._iter_jobs():
            if expected[job].token_digest:
                texts[job, self._get_prelude(job.recipe, processor)] = self._flatten_source(source.cell)

        def is_equal(job: _Job, prelude: str, text: bytes) -> bool:
            options = get_source_options(job.recipe)
            actual = self._preprocessor.preprocess_text(prelude.encode() + text, options, job.environment)
            return actual.token_digest == expected[job].token_digest

        futures = {key: self._executor.submit(is_equal, *key, text) for key, text in texts.items()}
        failures: defaultdict[tuple[str, str], dict[DriverKind, str]] = defaultdict(dict)
        mismatches = []
        for processor, source, driver, job in self._iter_jobs():
            if not expected[job].token_digest:
                failures[processor, source.cell.variant][driver] = "it has a preprocessor error there"
            elif not futures[job, self._get_prelude(job.recipe, processor)].result():
                failures[processor, source.cell.variant][driver] = "as one file, it is a different program"
                mismatches.append("unknown devices" if processor == ANY_DEVICE else processor)
        if mismatches:
            message = (
                f"As one file, the source of {self._program} differs from the project's on "
                f"{format_list(mismatches)}. Name each header literally, and keep it in the project."
            )
            self.issues.append(Issue("source", message))
        return {
            processor: [
                source.without_drivers(failures[processor, source.cell.variant]) for source in sources
            ]
            for processor, sources in self._fallbacks.items()
        }

    def add_candidate(self, processor: str, source: SourceVariant, contents: Contents) -> Candidate:
        cell = source.cell
        text, stem = self._flatten_source(cell), f"source/{sanitize_name(self._program)}"
        if contents.files.get(f"{stem}.cl", text) != text:  # another recipe selected other headers
            stem += f"-{hash_bytes(text)[:8]}"
        return Candidate(
            kind="source",
            variant=cell.variant,
            file=contents.add(f"{stem}.cl", text, f"the source of {self._program}"),
            defines=get_selectable_defines(cell, self._built_identifiers),
            drivers=source.drivers,
            address_bits=None,
            lds_bytes=source.lds_bytes,
            kernels=tuple(kernel.name for kernel in source.kernels),
            options=" ".join(get_source_options(cell.recipe)),
            prelude=self._get_prelude(cell.recipe, processor),
        )

    def _preprocess_project(self) -> dict[_Job, Preprocessed]:
        """Also collects the files that any device reads. A new file may distinguish further devices."""
        jobs: list[_Job] = []
        results: dict[_Job, Preprocessed] = {}
        while jobs != (jobs := [job for *_, job in self._iter_jobs()]):
            distinct = list(dict.fromkeys(jobs))
            outputs = self._executor.map(lambda job: self._preprocessor.preprocess_project(*job), distinct)
            results = dict(zip(distinct, outputs, strict=True))
            for job, result in results.items():
                self._read_files(job, result.files)
            self._get_environment.cache_clear()
        return results

    def _read_files(self, job: _Job, paths: Iterable[Path]) -> None:
        sources = {job.project / name for name in job.recipe.sources}
        for path in paths:
            if (file_id := get_file_id(path)) and file_id not in self._texts:
                text = read_source_text(path) or b""
                self._texts[file_id] = unwrap_raw_string(text) if path in sources else text
                self._identifiers |= scan_identifiers(self._texts[file_id])
        self._identifiers |= get_used_names(job.recipe, self._identifiers)

    def _iter_jobs(self) -> Iterator[tuple[str, SourceVariant, DriverKind, _Job]]:
        for processor, sources in self._fallbacks.items():
            for source in sources:
                project, recipe = self._locate_source(source.cell)
                for driver in source.drivers:
                    yield (
                        processor,
                        source,
                        driver,
                        _Job(project, recipe, self._get_environment(processor, driver)),
                    )

    def _locate_source(self, cell: Outcome) -> tuple[Path, Recipe]:
        if (key := (cell.id, cell.recipe)) not in self._locations:
            project = self._build_set.build_by_cell_id[cell.id].project
            self._locations[key] = project, restore_recipe(project, cell)
        return self._locations[key]

    def _make_environment(self, processor: str, driver: DriverKind) -> Environment:
        gpu = self._build_set.catalog.get(processor)
        return self._preprocessor.make_environment(gpu, driver, self._identifiers)

    def _format_prelude(self, recipe: Recipe, processor: str) -> str:
        """The defines that the source uses, after the target macros that it uses."""
        lines = []
        for name, value in self._get_environment(processor, "rocm").target_macros:
            lines += [f"#if defined __AMDGCN__ && !defined {name}", f"#define {name} {value}", "#endif"]
        used = get_used_names(recipe, self._identifiers)
        for line in format_directives(recipe):
            name = get_macro_name(line.partition(" ")[2])
            if name in used or "##" in used:  # token pasting can form any name
                if find_absolute_path(line):
                    raise FlattenError(f"Its define {name} contains a local path.")
                lines.append(line)
        return "".join(f"{line}\n" for line in lines)

    def _flatten_source(self, cell: Outcome) -> bytes:
        project, recipe = self._locate_source(cell)
        shared_key = project, replace(recipe, defines=())
        if text := self._flattened.get((project, recipe)) or self._shared.get(shared_key):
            return text
        selectable = get_selectable_defines(cell, self._built_identifiers)
        flattener = Flattener(project, recipe, self._texts, selectable)
        text = self._flattened[project, recipe] = flattener.flatten()
        if not flattener.has_computed_include:
            self._shared[shared_key] = text
        return text
