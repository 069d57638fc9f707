"""Runs clang's front end once for the targets of a preprocessed source, and finds the work that they can share."""

import re
from concurrent.futures import Future
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.clang import libraries
from clforge.backends.clang.compile import ReducedInputs
from clforge.backends.clang.partition import PreprocessedSource
from clforge.backends.clang.speculation import CompileQueue
from clforge.backends.compiled import CompileResult, interpret_run
from clforge.backends.context import BuildContext
from clforge.cache.store import make_cache_key
from clforge.files import hash_bytes
from clforge.llvm import equivalence, snapshot
from clforge.llvm.command import EMIT_IR, Commands
from clforge.llvm.rules import UNSUPPORTED
from clforge.source.language import OPENCL

# Below these, verifying a reduced input costs more time than the compiles save.
_MIN_PRUNED_BYTES = 100_000
_MIN_COMPILES_FOR_TRIMMING = 4
_IMAGE_ARGUMENT = re.compile(r'!"image[123]d\w*_t"')  # in the metadata of a kernel's argument types
_TARGET_DEPENDENT_ERROR = re.compile(r"target feature|target attribute|\basm\b|__asm|__builtin_amdgcn")


class FrontendResult(Struct, frozen=True):
    diagnostics: CompileResult
    code_key: str | None  # unaffected by comments, unused macros and unused functions; None if not cacheable


class Frontend:
    def __init__(
        self,
        context: BuildContext,
        commands: Commands,
        source: PreprocessedSource,
        target: str = "",
        reference: Frontend | None = None,
    ) -> None:
        """If pruning changed nothing for `reference`, a pruned source is parsed without its original."""
        self._context, self._commands, self.source, self._reference = context, commands, source, reference
        self._text = source.read_text()
        self._is_target_specific = snapshot.is_target_specific(self._text)
        self.target = target or source.representative
        self._pruned_run = (
            self._start_emitting_ir(ReducedInputs(source.snapshot)) if source.is_pruned else None
        )
        self._original_run = (
            None if self._pruned_run and reference else self._start_emitting_ir(ReducedInputs())
        )
        self._linking: Future[tuple[CompileResult, str]] | None = None

    @property
    def is_pruned_exactly(self) -> bool:
        """Whether the pruned source gives the original's IR, or fails as that does."""
        return self._pruned_run is not None and self._pruned_run.result()[1] == self._ir

    @property
    def inputs(self) -> ReducedInputs:
        return ReducedInputs(self.source.snapshot if self.is_pruned_exactly and self._ir else None)

    def start_linking(self) -> None:
        """Emit the IR that shows which targets are equivalent, before it is known to be needed."""
        self._linking = self._start_emitting_ir(self.inputs, is_linked=True)

    def split_by_result(self) -> list[tuple[Frontend, list[str]]]:
        """The targets that get the same diagnostics. Only target-specific code needs more than one run."""
        if self._is_target_specific:
            result = self._run.result()[0]
            if (
                self._context.is_check_only
                if result.status == "ok"
                else _TARGET_DEPENDENT_ERROR.search(result.log)
            ):
                groups: dict[object, tuple[Frontend, list[str]]] = {}
                for frontend in [
                    Frontend(self._context, self._commands, self.source, target, self._reference or self)
                    for target in self.source.targets
                ]:
                    result = frontend._run.result()[0]
                    groups.setdefault((result.status, result.log), (frontend, []))[1].append(frontend.target)
                return list(groups.values())
        return [(self, self.source.targets)]

    def get_result(self) -> FrontendResult:
        commands, (result, ir) = self._commands, self._run.result()
        # Device libraries before LLVM 16 define a printf that makes the optimizer delete its callers.
        is_old = int(commands.toolchain.version.partition(".")[0]) < 16
        if is_old and not self._context.is_check_only and _is_called_by_kernel("printf", ir):
            finding = UNSUPPORTED.create_finding(
                f"The source is valid, but {commands.toolchain.name} drops printf and the code around it.",
                fix="Build with --toolchain clang-19, or remove the printf.",
            )
            result = CompileResult("unsupported", findings=(finding,))
        findings = (*commands.options.findings, *map(commands.headers.explain_finding, result.findings))
        result = replace(result, findings=findings, has_image_kernel=bool(_IMAGE_ARGUMENT.search(ir)))
        if not (self.source.snapshot and commands.options.cacheable) or self._has_assembler_inputs():
            return FrontendResult(result, None)
        # The IR omits what is target-specific, and what controls the warnings of code generation.
        if self._is_target_specific or re.search(r"\n#pragma \w+ diagnostic", self._text):
            ir += snapshot.remove_line_numbers(self._text)
        if snapshot.list_system_headers(self._text) & {Path(file).name for file in self.source.inputs.hashes}:
            ir += self.source.digest
        return FrontendResult(
            result,
            make_cache_key(commands.toolchain.fingerprint, commands.flags, hash_bytes(ir.encode("latin-1"))),
        )

    def plan_compiles(self, targets: list[str], queue: CompileQueue) -> tuple[list[list[str]], ReducedInputs]:
        """The groups of targets that share one compile, and the smallest inputs that give the same IR."""
        commands, toolchain = self._commands, self._commands.toolchain
        singletons = [[target] for target in targets]
        if not (commands.options.shareable and self.source.snapshot) or self._has_assembler_inputs():
            return singletons, ReducedInputs()
        candidates = equivalence.group_candidate_targets(toolchain, targets)
        # Reduced inputs help only the compiles that cannot start on an idle core meanwhile.
        waiting_count = queue.count_unstarted([group[0] for group in candidates])
        inputs = self.inputs
        if commands.language is OPENCL and (waiting_count > 1 or self._context.cluster):
            inputs = ReducedInputs(self._write_pruned_snapshot())
        should_trim = waiting_count >= _MIN_COMPILES_FOR_TRIMMING
        if candidates == singletons and not should_trim:
            return singletons, inputs
        linking = self._linking or self._start_emitting_ir(inputs, is_linked=True)
        if should_trim and (trimmed := libraries.trim_libraries(self._context, toolchain, self._ir)):
            overlay = libraries.write_overlay(
                self._context.get_temporary_path("libraries"), trimmed, toolchain
            )
            trimmed_inputs = ReducedInputs(inputs.snapshot, trimmed, overlay)
            trimmed_ir = self._start_emitting_ir(trimmed_inputs, is_linked=True).result()[1]
            if trimmed_ir and libraries.is_same_code(trimmed_ir, linking.result()[1]):
                inputs = trimmed_inputs
        linked_ir = linking.result()[1]
        queries_processor = (
            "__builtin_amdgcn_processor" in self._text or "__builtin_amdgcn_is_invocable" in self._text
        )
        if (
            not linked_ir
            or queries_processor
            or not commands.is_optimized
            or commands.recipe.code_object_version < 4
        ):
            return singletons, inputs
        groups = equivalence.group_equivalent_targets(
            toolchain, targets, linked_ir, target_specific=self._is_target_specific
        )
        return groups, inputs

    @property
    def _run(self) -> Future[tuple[CompileResult, str]]:
        """Only the original gives exact diagnostics, since the preprocessed text has no macros."""
        if not self._original_run:
            assert self._pruned_run
            assert self._reference
            runs = self._pruned_run.result(), self._reference._run.result()
            is_silent = all(ir and not result.log for result, ir in runs) and not self.source.has_warnings
            if is_silent and self._reference.is_pruned_exactly:
                return self._pruned_run
            self._original_run = self._start_emitting_ir(ReducedInputs())
        return self._original_run

    @property
    def _ir(self) -> str:
        return self._run.result()[1]

    def _has_assembler_inputs(self) -> bool:
        return self._is_target_specific and bool(re.search(r"(?i)\.(incbin|include)", self._ir))

    def _write_pruned_snapshot(self) -> Path | None:
        is_required = self._context.cluster is not None  # workers cannot read the project's files
        if not (is_required or len(self._text) > _MIN_PRUNED_BYTES):
            return None
        text = snapshot.prune_functions(self._text, self._ir)
        if not (is_required or len(self._text) - len(text) > _MIN_PRUNED_BYTES):
            return None
        path = self._context.get_temporary_path("snapshot.cl")
        path.write_text(text, "latin-1")
        return path if self._start_emitting_ir(ReducedInputs(path)).result()[1] == self._ir else None

    def _start_emitting_ir(
        self, inputs: ReducedInputs, *, is_linked: bool = False
    ) -> Future[tuple[CompileResult, str]]:
        context, commands = self._context, self._commands

        def emit_ir() -> tuple[CompileResult, str]:
            output = context.get_temporary_path("code.ll")
            clang = (
                *commands.get_compiler_command(self.target, libraries=is_linked),
                *inputs.get_arguments(commands, self.target),
            )
            run = context.run_tool(
                (*clang, *EMIT_IR, "-fno-crash-diagnostics", "-Qunused-arguments", "-o", output)
            )
            ir = output.read_text("latin-1") if run.succeeded and output.exists() else ""
            output.unlink(missing_ok=True)
            return interpret_run(run, context.runner.limits), _remove_locations(ir)

        return context.submit(emit_ir)


def _remove_locations(ir: str) -> str:
    """The lines above the data layout only name the file, and `srcloc` only locates a diagnostic."""
    ir = ir[max(0, ir.find("\ntarget datalayout")) :]
    if nodes := set(re.findall(r", !srcloc (!\d+)", ir)):
        return re.sub(r"\n(!\d+) = .*", lambda node: "" if node[1] in nodes else node[0], ir)
    return ir


def _is_called_by_kernel(callee: str, ir: str) -> bool:
    functions = re.findall(r"\ndefine ([^@]*)@([\w.]+)(.*?)\n}", ir, re.DOTALL) if f"@{callee}(" in ir else []
    callees = {name: re.findall(r"@([\w.]+)\(", body) for _, name, body in functions}
    reachable = [name for signature, name, _ in functions if "amdgpu_kernel" in signature]
    for name in reachable:
        reachable += callees.pop(name, ())
    return callee in reachable
