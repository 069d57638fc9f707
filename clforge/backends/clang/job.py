"""Plans and runs clang's jobs. A job is the targets that have the same preprocessed source and diagnostics.

A binary is cached under a key made from its IR, so it survives edits that do not change the code.
A cached plan maps unchanged files to that key without running a tool.
"""

import re
from collections.abc import Iterator
from concurrent.futures import as_completed
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.base import CellGroup, CompileJob
from clforge.backends.clang.anchors import LineIndex
from clforge.backends.clang.compile import ReducedInputs
from clforge.backends.clang.frontend import Frontend, FrontendResult
from clforge.backends.clang.partition import PreprocessedSource, get_scopes, partition_targets
from clforge.backends.clang.speculation import CompileQueue
from clforge.backends.compiled import CompileResult, is_deterministic_failure
from clforge.backends.context import BuildContext
from clforge.cache.store import make_cache_key
from clforge.llvm.command import Commands
from clforge.llvm.equivalence import retarget_binary
from clforge.llvm.snapshot import remove_headers
from clforge.model.binary import Binary
from clforge.model.finding import Finding
from clforge.model.inputs import Inputs
from clforge.model.target import get_processor
from clforge.source.language import HIP
lazy from clforge.backends.clang.extras import derive_extras

_LARGE_SOURCE_BYTES = 1 << 20
_CODEGEN_WARNING = re.compile(r"\[-W(pass-failed|backend-plugin|inline-asm|frame-larger|attribute-warning)")


class _CachedPlan(Struct, frozen=True):
    inputs: Inputs
    source_digest: str
    representative: str
    result: FrontendResult
    user_digest: str


def plan_jobs(group: CellGroup, context: BuildContext) -> Iterator[CompileJob]:
    planner = _Planner(group, context)
    uncached = group.targets
    for plan, targets in planner.load_plans():
        uncached = [target for target in uncached if target not in targets]
        yield ClangJob(planner, targets, plan)
    # A speculative HIP compile parses all headers, and takes four times as long as a planned one.
    is_wasteful = planner.commands.language is HIP and group.core_count < len(uncached) / 2
    if uncached and not (context.cluster or context.is_check_only or is_wasteful):
        # After an edit, the binaries may still be cached, so the front end and the checks get their own cores.
        planner.queue.start_speculation(uncached, group.core_count - (3 if planner.has_stale_plan else 1))
    for shared_frontend in planner.start_frontends(uncached) if uncached else ():
        snapshot = shared_frontend.source.snapshot
        if snapshot and (shared_frontend.source.is_pruned or snapshot.stat().st_size > _LARGE_SOURCE_BYTES):
            planner.queue.stop_speculation()  # each would parse all of it, where a planned compile is pruned
        if planner.queue.has_idle_cores:
            shared_frontend.start_linking()
        for frontend, targets in shared_frontend.split_by_result():
            yield ClangJob(planner, targets, frontend)


class _Planner:
    """The state that the jobs of one group share."""

    def __init__(self, group: CellGroup, context: BuildContext) -> None:
        self.group, self.context = group, context
        self.commands = commands = Commands(group.toolchain, group.recipe, context.project.catalog)
        settings = commands.flags, commands.source_arguments, commands.options.findings, context.is_check_only
        self._key = make_cache_key(group.toolchain.fingerprint, settings)
        self.queue = CompileQueue(context, commands, group.expected_seconds)
        self.has_stale_plan = False

    def load_plans(self) -> list[tuple[_CachedPlan, list[str]]]:
        """The cached plans whose inputs are unchanged, each with its targets."""
        plans: dict[str, _CachedPlan | None] = {}
        groups: dict[object, tuple[_CachedPlan, list[str]]] = {}
        for target in self.group.targets:
            for scope in get_scopes(self.commands, target):
                if scope not in plans:
                    plan = self.context.cache.get(make_cache_key(self._key, scope), _CachedPlan)
                    plans[scope] = plan if plan and self.context.tracker.is_current(plan.inputs) else None
                    self.has_stale_plan |= plan is not plans[scope]
                if plan := plans[scope]:
                    groups.setdefault((plan.source_digest, plan.representative), (plan, []))[1].append(target)
                    break
        return list(groups.values())

    def start_frontends(self, targets: list[str], *, may_prune: bool = True) -> list[Frontend]:
        """Sources that were merged after pruning stay so only if pruning changed nothing."""
        frontends: list[Frontend] = []
        for source in partition_targets(self.context, self.commands, targets, may_prune=may_prune):
            reference = frontends[0] if frontends else None
            frontends.append(Frontend(self.context, self.commands, source, reference=reference))
        if any(frontend.source.is_pruned and not frontend.is_pruned_exactly for frontend in frontends):
            return self.start_frontends(targets, may_prune=False)
        return frontends

    def store_plan(
        self, frontend: Frontend, result: FrontendResult, targets: list[str], user_digest: str
    ) -> None:
        source = frontend.source
        is_repeatable = result.diagnostics.status == "ok" or is_deterministic_failure(result.diagnostics)
        if is_repeatable and not self.context.tracker.find_edited_file(source.inputs):
            plan = _CachedPlan(source.inputs, source.digest, frontend.target, result, user_digest)
            is_split = targets is not source.targets
            for scope in (
                [get_scopes(self.commands, target)[-1] for target in targets] if is_split else source.scopes
            ):
                self.context.cache.put(make_cache_key(self._key, scope), plan)


class ClangJob(CompileJob):
    check_target: str

    def __init__(self, planner: _Planner, targets: list[str], origin: _CachedPlan | Frontend) -> None:
        self._planner, self._targets, self._origin = planner, targets, origin
        self._context, self._commands = planner.context, planner.commands
        self.cells = [cell for cell in planner.group.cells if cell.target in targets]
        self._lines = LineIndex(lambda: self._source.read_text())
        if isinstance(origin, _CachedPlan):
            self.inputs, self.source_digest, self.check_target = (
                origin.inputs,
                origin.source_digest,
                origin.representative,
            )
            self.is_complete = self.is_plan_cached = True
            self.user_digest = origin.user_digest
        else:
            source = origin.source
            if source.snapshot and self._commands.language is HIP:
                self.user_digest = make_cache_key(
                    remove_headers(source.read_text(), self._commands.headers.directories)
                )
            self.inputs, self.source_digest, self.check_target = source.inputs, source.digest, origin.target
            self.is_complete = (
                bool(source.snapshot) and not source.is_volatile and self._commands.options.cacheable
            )

    def get_check_arguments(self) -> tuple[str, ...] | None:
        inputs = self._origin.inputs if isinstance(self._origin, Frontend) else ReducedInputs()
        return inputs.get_arguments(self._commands, self.check_target) if inputs.snapshot else None

    def run_frontend(self) -> CompileResult:
        return self._result.diagnostics

    def get_cache_key(self) -> str | None:
        return self._result.code_key if all(self.inputs.hashes.values()) else None

    def restore_result(self, cached: CompileResult) -> CompileResult | None:
        if cached.source_digest == self.source_digest or not any(finding.file for finding in cached.findings):
            return cached
        if cached.status != "ok":  # its log quotes line numbers too
            return None
        # The new locations are cached too, so that the next build need not run the preprocessor.
        cache, key = (
            self._context.cache,
            make_cache_key(cached.findings, cached.source_digest, self.source_digest),
        )
        findings = cache.get(key, tuple[Finding, ...])
        if not findings and (findings := self._lines.relocate_findings(cached)):
            cache.put(key, findings)
        return replace(cached, findings=findings) if findings else None

    def compile_targets(self, targets: list[str]) -> Iterator[tuple[str, CompileResult]]:
        frontend, queue = self._origin, self._planner.queue
        if not isinstance(frontend, Frontend):
            frontend = Frontend(self._context, self._commands, self._source, self.check_target)
        groups, inputs = frontend.plan_compiles(targets, queue)
        while groups:
            # Code generation takes longest for the newest processors, so they start first.
            futures = {queue.start_compile(group[0], inputs): group for group in reversed(groups)}
            queue.stop_speculation()
            groups = []
            for future in as_completed(futures):
                representative, *equivalent_targets = futures.pop(future)
                result = self._select_codegen_findings(future.result())
                yield representative, result
                for target in equivalent_targets:
                    mach = self._commands.gpus[get_processor(target)].mach
                    data = result.data and retarget_binary(result.data, representative, target, mach)
                    if data is None:
                        groups.append([target])
                    else:
                        yield target, replace(result, data=data, is_shared=True)

    def add_extras(self, result: CompileResult, binary: Binary) -> CompileResult:
        if not self._context.project.config.keep:
            return result
        return derive_extras(result, binary, self._commands.toolchain, self._context)

    @cached_property
    def _source(self) -> PreprocessedSource:
        if isinstance(self._origin, Frontend):
            return self._origin.source
        return partition_targets(self._context, self._commands, self._targets[:1])[0]

    @cached_property
    def _result(self) -> FrontendResult:
        if isinstance(self._origin, _CachedPlan):
            return self._origin.result
        result = self._origin.get_result()
        if self.is_complete and result.code_key:
            self._planner.store_plan(self._origin, result, self._targets, self.user_digest)
        return result

    def _select_codegen_findings(self, result: CompileResult) -> CompileResult:
        """The front end's warnings come from its own run, which always has the current line numbers."""
        frontend_findings = self.run_frontend().findings
        findings = tuple(
            finding
            for finding in result.findings
            if finding.severity == "error"
            or _CODEGEN_WARNING.search(finding.message)
            or not (finding.file or finding in frontend_findings)
        )
        if result.status != "ok":
            return replace(result, findings=findings, source_digest=self.source_digest)
        anchors = tuple(map(self._lines.get_anchors, findings))
        return replace(result, findings=findings, log="", source_digest=self.source_digest, anchors=anchors)
