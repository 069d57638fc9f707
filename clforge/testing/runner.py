"""Runs a project's tests on a build, and stores the results beside its manifest."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from clforge.backends.registry import DEFAULT_BACKEND
from clforge.cache.store import Cache
from clforge.config.kernel_tests import KernelTest, list_tests
from clforge.config.project import Project
from clforge.errors import UsageError, format_suggestion
from clforge.files import write_atomically
from clforge.model.manifest import Build, Outcome
from clforge.model.test_results import FILE_NAME, TestResult, TestResults, load_test_results
from clforge.process import count_usable_cores
lazy from clforge.isa.reader import IsaReader
lazy from clforge.testing.evaluation import evaluate_test
lazy from clforge.testing.planning import plan_test
lazy from clforge.testing.recording import save_outputs
lazy from clforge.testing.scheduling import Scheduler


def select_tests(project: Project, patterns: Sequence[str]) -> list[KernelTest]:
    tests = list_tests(project.config, project.directory, project.catalog)
    if not tests:
        raise UsageError(
            f"{project.origin}There is no test. Add a [[program.NAME.test]] table; `clforge init` drafts one."
        )
    names = [test.table.name for test in tests]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"No test matches '{pattern}'.{format_suggestion(pattern, names)}")
    return [test for test in tests if _matches_any(test.table.name, patterns)]


def run_tests(
    project: Project,
    build: Build,
    tests: list[KernelTest],
    notify: Callable[[str], None],
    *,
    save_expected: bool,
) -> TestResults:
    selected = [cell for cell in build.manifest.cells if _matches_any(cell.id, project.only)]
    isa_reader = IsaReader()
    for name in project.config.toolchains if project.config.backends == (DEFAULT_BACKEND,) else ():
        isa_reader.add_toolchain(name)
    plans = [
        plan_test(test, build, cells, isa_reader, project.max_memory)
        for test in tests
        if (cells := _select_cells(test, selected))
    ]
    if not plans:
        raise UsageError(
            "No test applies to the cells of this build. Check the tests' targets, variants and matrix."
        )
    for test in tests:
        if not _select_cells(test, selected):
            notify(f"{test.key}not run, because it applies to no cell of this build.")
    scheduler = Scheduler(
        Cache() if project.cache else None, project.config.jobs or count_usable_cores(), notify
    )
    launch_digests = [plan.test.compute_launch_digest() for plan in plans]
    scheduler.run_launches({key: launch for plan in plans for key, launch in plan.launches.items()})
    input_files = [file for test in tests for file in test.list_input_files()] if save_expected else []
    results: list[TestResult] = []
    for plan, launch_digest in zip(plans, launch_digests, strict=True):
        test = plan.test
        saved_paths = list(save_outputs(plan, scheduler, input_files)) if save_expected else []
        for path in saved_paths:
            notify(f"Saved {path}.")
        if save_expected and not saved_paths:
            notify(f"{test.key}no output was saved. That needs all cells to pass, and a file for the output.")
        digest, expected = test.compute_digest(), test.find_expected()
        if test.compute_launch_digest() != launch_digest:
            raise UsageError(f"{test.key}an input file changed during the run. Run the test again.")
        is_unsaved = (
            save_expected and not saved_paths and all(isinstance(value, str) for value in expected.values())
        )
        evaluated = evaluate_test(
            plan,
            scheduler,
            {} if is_unsaved else expected,
            strict=project.config.strict,
            across_variants=is_unsaved,
        )
        # A result that skipped the comparison with `expected` must not count as current for a release.
        digest = "" if is_unsaved and expected else digest
        results += (replace(result, test_digest=digest) for result in evaluated)
    _store_results(project, build, results, [plan.test for plan in plans])
    return TestResults(tuple(results), tuple(cell.id for cell in selected if not cell.passed))


def _select_cells(test: KernelTest, cells: list[Outcome]) -> list[Outcome]:
    return [cell for cell in cells if test.is_applicable(cell)]


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _store_results(
    project: Project, build: Build, results: list[TestResult], tests: list[KernelTest]
) -> None:
    """Earlier results stay, except those of a test that compares targets: these cells were not compared with them."""
    compared = {(test.program, test.table.name) for test in tests if test.compares_targets}
    configured = {(test.program, test.table.name) for test in select_tests(project, ())}
    kept = configured - compared
    cell_ids = {cell.id for cell in build.manifest.cells}
    earlier = (
        result
        for result in load_test_results(build.folder)
        if result.cell in cell_ids and (result.program, result.test) in kept
    )
    merged = {(result.test, result.cell): result for result in (*earlier, *results)}
    write_atomically(build.folder / FILE_NAME, msgspec.json.encode(TestResults(tuple(merged.values()))))
