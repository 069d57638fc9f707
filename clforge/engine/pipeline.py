"""Takes the cells of every backend through the same steps: plan, cache lookup, compile, check, audit, store."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from threading import Semaphore
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.base import CellGroup, CompileJob
from clforge.backends.compiled import CompileResult, is_deterministic_failure
from clforge.backends.context import BuildContext
from clforge.backends.registry import get_artifact_name, get_backend, get_unsupported_reason
from clforge.cache.store import make_cache_key
from clforge.checks.results import Analysis
from clforge.config.project import Project
from clforge.engine.evaluate import TargetResult, create_outcome, evaluate_cell, get_omission_reason
from clforge.engine.history import History
from clforge.engine.rules import SOURCE_CHANGED
from clforge.engine.source_checks import SourceChecks, exclude_conditional_kernels, find_check_toolchain
from clforge.llvm.rules import UNSUPPORTED
from clforge.model.binary import Binary
from clforge.model.cell import Cell, Toolchain
from clforge.model.inputs import Inputs
from clforge.model.manifest import Outcome
lazy from clforge.formats.reader import read_binary

_MAX_QUEUED_RESULTS = 64
_MODULES_TO_PRELOAD = ("clforge.formats.reader", "jinja2")


class CellResult(Struct, frozen=True):
    cell: Cell
    outcome: Outcome
    files: dict[str, bytes] = {}  # the artifact and the extras, by name
    inputs: Inputs | None = None
    omission_reason: str | None = None  # why the build may leave the cell out


class _CacheEntry(Struct, frozen=True):
    compiled: CompileResult
    binary: Binary | None


def run_cells(
    cells: Sequence[Cell],
    context: BuildContext,
    history: History | None = None,
    notify: Callable[[str], None] = lambda _message: None,
) -> Generator[CellResult]:
    """Yield each cell's result as it finishes. Closing the generator early cancels `context`."""
    groups: dict[object, list[Cell]] = {}
    for cell in cells:
        if get_unsupported_reason(cell):
            yield CellResult(cell, create_planned_outcome(cell, context.project))
        else:
            groups.setdefault((cell.toolchain.name, cell.recipe), []).append(cell)
    history = history or History(context.project, lambda: None)
    estimate = history.estimate_seconds if len(groups) > 1 else lambda _cells: 0.0
    planned = [
        CellGroup(
            group[0].toolchain, group[0].recipe, group, estimate(group), context.job_count // len(groups)
        )
        for group in groups.values()
    ]
    yield from _Pipeline(context, find_check_toolchain(cells, context.project, notify)).run_groups(planned)


def create_planned_outcome(cell: Cell, project: Project) -> Outcome:
    """The outcome of a cell that is not built."""
    if reason := get_unsupported_reason(cell):
        return create_outcome(cell, "unsupported", [UNSUPPORTED.create_finding(reason)])
    return replace(create_outcome(cell, "skipped"), command=_get_command(cell, project))


class _Pipeline:
    def __init__(self, context: BuildContext, check_toolchain: Toolchain | None) -> None:
        self._context, self._check_toolchain = context, check_toolchain
        self._results: SimpleQueue[CellResult | BaseException] = SimpleQueue()
        self._queue_capacity = Semaphore(_MAX_QUEUED_RESULTS)
        self._catalog_key = make_cache_key(list(context.project.catalog.values()))
        self._analyses: dict[str, Future[Analysis]] = {}
        self._interned: dict[Any, Any] = {}
        self._first_owners: dict[object, tuple[Cell, str, str]] = {}

    def run_groups(self, groups: list[CellGroup]) -> Iterator[CellResult]:
        cell_count = sum(len(group.cells) for group in groups)
        try:
            for group in sorted(groups, key=lambda group: -group.expected_seconds):
                self._submit(partial(self._plan_group, group), group.expected_seconds)
            for _ in range(cell_count):
                if isinstance(result := self._results.get(), BaseException):
                    raise result
                self._queue_capacity.release()
                yield result
        except BaseException:
            self._queue_capacity.release(cell_count)
            self._context.cancel()
            raise

    def _submit(self, task: Callable[[], None], priority: float) -> None:
        def run_task() -> None:
            try:
                task()
            except BaseException as error:  # raised again in the caller's thread
                self._results.put(error)

        self._context.coordinators.submit(run_task, priority)

    def _plan_group(self, group: CellGroup) -> None:
        checks = SourceChecks(self._context, group, self._check_toolchain, self._analyses)
        for job in get_backend(group.toolchain.backend).plan_jobs(group, self._context):
            # Jobs precede the groups that are not yet planned, which bounds the memory of waiting jobs.
            self._submit(partial(self._run_job, job, checks), group.expected_seconds + 1)

    def _run_job(self, job: CompileJob, checks: SourceChecks) -> None:
        context = self._context
        get_analysis = checks.start_analysis(job)
        frontend = job.run_frontend()
        cells: dict[str, list[Cell]] = {}
        uncompiled: list[Cell] = []
        for cell in job.cells:
            is_buildable = frontend.status == "ok" and (cell.gpu.images or not frontend.has_image_kernel)
            (
                cells.setdefault(cell.target, [])
                if is_buildable and not context.is_check_only
                else uncompiled
            ).append(cell)
        job_key = job.get_cache_key()
        keys = {target: job_key and make_cache_key(job_key, target, self._catalog_key) for target in cells}
        with context.get_lock(job_key or job):
            for target, entry, is_cached in self._iter_entries(job, keys):
                compiled = _join_results(frontend, entry.compiled)
                if entry.binary:
                    compiled = job.add_extras(compiled, entry.binary)
                result = TargetResult(compiled, entry.binary, get_analysis(), is_cached, job.device)
                results = self._evaluate(job, cells[target], result)
                if key := keys[target]:
                    if not is_cached and _is_cacheable(job, entry, results):
                        context.cache.put(key, entry)
                    self._discard_if_duplicate(job, results[0], key)
                self._emit(results)
        if uncompiled:
            self._emit(
                self._evaluate(
                    job, uncompiled, TargetResult(frontend, None, get_analysis(), job.is_plan_cached)
                )
            )

    def _iter_entries(
        self, job: CompileJob, keys: dict[str, str | None]
    ) -> Iterator[tuple[str, _CacheEntry, bool]]:
        """Each target's result, and whether it comes from the cache."""
        misses = []
        for target, key in keys.items():
            entry = self._context.cache.get(key, _CacheEntry) if key else None
            if entry and (restored := job.restore_result(entry.compiled)):
                yield target, _CacheEntry(restored, entry.binary), True
            else:
                misses.append(target)
        for module in _MODULES_TO_PRELOAD if misses else ():  # while the compilers run
            self._context.coordinators.submit(partial(import_module, module), math.inf)
        for target, compiled in job.compile_targets(misses) if misses else ():
            binary = (
                read_binary(compiled.data, self._context.project.catalog) if compiled.status == "ok" else None
            )
            yield target, _CacheEntry(compiled, binary), False

    def _evaluate(self, job: CompileJob, cells: list[Cell], result: TargetResult) -> list[CellResult]:
        project = self._context.project
        if edited := self._context.tracker.find_edited_file(job.inputs):
            finding = SOURCE_CHANGED.create_finding("The file changed during the build.", edited)
            result = TargetResult(
                CompileResult("failed", findings=(finding,)), None, Analysis(complete=False)
            )
        if binary := result.binary:
            # Most targets have equal arguments, which are the bulk of a manifest.
            kernels = tuple(
                replace(kernel, arguments=self._intern(kernel.arguments)) for kernel in binary.kernels
            )
            findings = (*binary.findings, *job.check_binary(binary))
            result = replace(result, binary=replace(binary, kernels=self._intern(kernels), findings=findings))
            if not job.check_target:
                result = exclude_conditional_kernels(result, project.directory, cells[0].recipe)
        checks: Literal["all", "fast", "incomplete"] = "all" if self._context.run_slow_rules else "fast"
        if result.analysis.unchecked or not result.analysis.complete:
            checks = "incomplete"
        results: list[CellResult] = []
        for cell in cells:
            outcome = evaluate_cell(cell, result, project)
            outcome = replace(
                outcome,
                command=() if self._context.is_check_only else _get_command(cell, project),
                origin="shared"
                if results and result.binary and outcome.origin == "compiled"
                else outcome.origin,
                checks=checks,
                log=self._intern(outcome.log),
                findings=self._intern(outcome.findings),
            )
            contents = (result.compiled.data, *result.compiled.extras.values())
            files = dict(zip(outcome.files, contents, strict=True)) if outcome.files else {}
            results.append(CellResult(cell, outcome, files, job.inputs, get_omission_reason(cell, result)))
        return results

    def _discard_if_duplicate(self, job: CompileJob, result: CellResult, key: str) -> None:
        """Of two devices with equal bytes, one has the other's binary. Alone, it would later pass the audit."""
        if job.device and result.outcome.sha256:
            identity = result.cell.recipe, result.outcome.sha256
            cell, device, first_key = self._first_owners.setdefault(identity, (result.cell, job.device, key))
            if cell.gpu != result.cell.gpu and device != job.device:
                self._context.cache.discard(first_key)
                self._context.cache.discard(key)

    def _emit(self, results: Iterable[CellResult]) -> None:
        for result in results:
            self._queue_capacity.acquire()
            self._results.put(result)

    def _intern[Value](self, value: Value) -> Value:
        interned: Value = self._interned.setdefault(value, value)
        return interned


def _is_cacheable(job: CompileJob, entry: _CacheEntry, results: list[CellResult]) -> bool:
    """A compiler that wrote an invalid binary runs again in the next build, as does a driver that failed."""
    outcomes = [result.outcome for result in results]
    if any(finding.rule == SOURCE_CHANGED.id for finding in outcomes[0].findings):
        return False
    if entry.binary:
        return all(outcome.status != "incomplete" for outcome in outcomes)
    return not job.device and is_deterministic_failure(entry.compiled)


def _join_results(frontend: CompileResult, codegen: CompileResult) -> CompileResult:
    warnings = (
        f"{finding.file or 'clang'}:{finding.line or 0}: {finding.severity}: {finding.message}\n"
        for finding in codegen.findings
    )
    return replace(
        codegen,
        findings=(*frontend.findings, *codegen.findings),
        log=codegen.log or frontend.log + ("".join(warnings) if codegen.anchors else ""),
        peak_bytes=max(frontend.peak_bytes, codegen.peak_bytes),
    )


def _get_command(cell: Cell, project: Project) -> tuple[str, ...]:
    output_path = project.output_path(get_artifact_name(cell))
    return get_backend(cell.toolchain.backend).get_command(cell, output_path, project.config.keep)
