"""Schedules and caches the source checks. They use clang's front end, whichever backend compiles."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.base import CellGroup, CompileJob, ToolchainRequest
from clforge.backends.context import BuildContext
from clforge.backends.registry import DEFAULT_BACKEND, get_backend
from clforge.cache.store import make_cache_key
from clforge.checks.request import CheckRequest
from clforge.checks.results import Analysis, Location
from clforge.config.project import Project
from clforge.engine.evaluate import TargetResult
from clforge.errors import MachineError, UsageError
from clforge.formats.rules import MISSING_KERNEL
from clforge.llvm.command import Commands
from clforge.model.cell import Cell, Recipe, Toolchain
from clforge.model.target import get_processor
lazy from clforge.checks.analysis import analyze_source
lazy from clforge.checks.rules.check_incomplete import create_incomplete_finding
lazy from clforge.source.directives import scan_directives

type _ClangJobs = dict[str, tuple[CompileJob, Callable[[], Analysis]]]  # by target


def find_check_toolchain(
    cells: Sequence[Cell], project: Project, notify: Callable[[str], None]
) -> Toolchain | None:
    """The clang that checks the cells of other backends: the matrix's own, if it has one."""
    toolchain = next((cell.toolchain for cell in cells if cell.toolchain.backend == DEFAULT_BACKEND), None)
    if cells and not toolchain:
        gpus = list({cell.gpu.name: cell.gpu for cell in cells}.values())
        with suppress(MachineError):
            request = ToolchainRequest(DEFAULT_BACKEND, gpus, project.download, notify)
            return get_backend(DEFAULT_BACKEND).find_toolchain(request)
    return toolchain


class SourceChecks:
    """The checks of one group."""

    def __init__(
        self,
        context: BuildContext,
        group: CellGroup,
        check_toolchain: Toolchain | None,
        analyses: dict[str, Future[Analysis]],
    ) -> None:
        """`analyses` is shared by the groups of a run, so that equal sources are checked once."""
        self._analyses = analyses
        self._context, self._group, self._check_toolchain = context, group, check_toolchain
        self._clang_jobs: _ClangJobs | None = None
        self._unchecked_reason = "there is no clang for this target"

    def start_analysis(self, job: CompileJob) -> Callable[[], Analysis]:
        """Returns a function that waits for the result."""
        if job.check_target:
            return self._start_clang_analysis(self._group.toolchain, job, job.check_target).result
        with self._context.get_lock(self):
            if self._clang_jobs is None:
                self._clang_jobs = self._plan_clang_jobs()
        if job.cells[0].target not in self._clang_jobs:
            fix = "The checks need a clang that builds this cell; `clforge toolchain install` fetches one."
            finding = create_incomplete_finding(
                f"The source was not checked: {self._unchecked_reason}.",
                is_required=self._context.run_slow_rules,
                fix=fix,
            )
            return lambda: Analysis(unchecked=finding)
        clang_job, get_analysis = self._clang_jobs[job.cells[0].target]
        if not job.is_complete:  # clang can resolve a header that a macro names
            first, second = job.inputs, clang_job.inputs
            job.inputs = self._context.tracker.record_inputs(
                first.hashes | second.hashes,
                first.directories + second.directories,
                first.names + second.names,
            )
        return get_analysis

    def _plan_clang_jobs(self) -> _ClangJobs:
        clang = self._check_toolchain
        jobs: _ClangJobs = {}
        cells = [cell for cell in self._group.cells if clang and cell.gpu.name in clang.targets]
        if clang and cells:
            try:
                for job in get_backend(clang.backend).plan_jobs(
                    replace(self._group, toolchain=clang, cells=cells), self._context
                ):
                    analysis = self._start_clang_analysis(clang, job, str(job.check_target))
                    job.run_frontend()  # caches the plan
                    jobs |= {cell.target: (job, analysis.result) for cell in job.cells}
            except UsageError:
                self._unchecked_reason = "clang does not accept the driver's options"
        return jobs

    def _start_clang_analysis(self, clang: Toolchain, job: CompileJob, target: str) -> Future[Analysis]:
        context, group = self._context, self._group
        commands = Commands(clang, group.recipe, context.project.catalog)
        has_32_bit_host = any(cell.bits == 32 for cell in group.cells)
        source_fallback = any(cell.source_fallback for cell in group.cells)
        arguments = job.get_check_arguments() or commands.get_input_arguments(target)
        request = CheckRequest(
            (*commands.get_compiler_command(target, libraries=False), *arguments),
            context.project.directory,
            group.recipe,
            context.run_slow_rules,
            has_32_bit_host,
            source_fallback,
            clang.details["device_libs"]
            if context.is_check_only
            else "",  # else the linker finds undefined symbols
            (clang.details["headers"], *commands.headers.directories),
            tuple(job.inputs.hashes),
        )
        recipe = group.recipe
        if job.source_digest and not (has_32_bit_host or source_fallback):
            # No rule preprocesses the source for another compiler, so its digest covers the values of the defines.
            recipe = replace(recipe, defines=tuple((name, "") for name, _ in recipe.defines))
        settings = request.run_slow_rules, has_32_bit_host, source_fallback, context.is_check_only
        identity: tuple[object, ...] = target, job.source_digest
        if job.user_digest:  # of all that differs in HIP's headers, only the wave size matters to the rules
            wave = recipe.wave or context.project.catalog[get_processor(target)].wave_sizes[0]
            identity = job.user_digest, wave, job.run_frontend().status, commands.flags
        key = make_cache_key(clang.fingerprint, recipe, identity, job.inputs, settings)
        is_cacheable = job.is_complete and all(job.inputs.hashes.values())

        def run_checks() -> Analysis:
            analysis = analyze_source(request, context.runner)
            if is_cacheable and analysis.complete and not context.tracker.find_edited_file(job.inputs):
                context.cache.put(key, analysis)
            return analysis

        with context.get_lock(key):
            if key not in self._analyses:
                if is_cacheable and (cached := context.cache.get(key, Analysis)):
                    self._analyses[key] = Future()
                    self._analyses[key].set_result(cached)
                else:
                    self._analyses[key] = context.submit(run_checks)
            return self._analyses[key]


def exclude_conditional_kernels(
    result: TargetResult, project_directory: Path, recipe: Recipe
) -> TargetResult:
    """Another compiler's macros may exclude a kernel under an #if, so its absence is only a warning."""
    if not result.binary:
        return result
    built = {kernel.name for kernel in result.binary.kernels}
    required, findings = {}, list(result.binary.findings)
    for name, location in result.analysis.kernel_locations.items():
        if name in built or _is_unconditional(location, project_directory, recipe):
            required[name] = location
        elif built:
            message = f"Kernel '{name}' is missing, though clang sees it: this compiler has other macros."
            findings.append(
                MISSING_KERNEL.create_finding(message, *location, severity="warning", kernel=name)
            )
    analysis = replace(result.analysis, kernel_locations=required)
    return replace(result, analysis=analysis, binary=replace(result.binary, findings=tuple(findings)))


def _is_unconditional(location: Location, project_directory: Path, recipe: Recipe) -> bool:
    file, line = location
    if Path(file) not in map(Path, recipe.sources):
        return False
    directives = scan_directives((project_directory / file).read_bytes())
    names = [directive.name for directive in directives if directive.line <= line]
    return sum(name.startswith("if") for name in names) == names.count("endif")
