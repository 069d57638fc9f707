"""Evaluates cells. No other module sets the status `ok`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from clforge.audit.cross_target import Sibling, compare_siblings
from clforge.audit.evaluate import audit_binary
from clforge.backends.compiled import CompileResult
from clforge.backends.registry import get_artifact_name
from clforge.builds.coverage import get_coverage_findings
from clforge.checks.results import Analysis, merge_findings
from clforge.config.project import Project
from clforge.engine.rules import BUDGET
from clforge.files import hash_bytes
from clforge.formats.rules import INTEGRITY
from clforge.llvm.rules import COMPILE_WARNING, COMPILER_MEMORY, SLOW_COMPILE, UNSUPPORTED
from clforge.model.binary import Binary, Expectation, Kernel
from clforge.model.cell import Cell
from clforge.model.finding import Finding, has_error
from clforge.model.manifest import WITHHELD_SUFFIX, Outcome, Program, Status
from clforge.model.target import Target
from clforge.source.language import LANGUAGES
from clforge.source.options import parse_options
lazy from clforge.isa.occupancy import explain_occupancy

_SLOW_CPU_SECONDS = 60
# A 32-bit process has 2 GiB of address space, and the application and the driver need part of it.
_MAX_32_BIT_HOST_BYTES = 1536 << 20


class TargetResult(Struct, frozen=True):
    """Everything that is known about one target, before each of its cells is evaluated."""

    compiled: CompileResult
    binary: Binary | None  # None if the compiler failed, or no binary was requested
    analysis: Analysis
    is_cached: bool = False
    device: str | None = None  # the device that was requested from a driver, such as `Baffin`


def create_outcome(cell: Cell, status: Status, findings: Sequence[Finding] = ()) -> Outcome:
    return Outcome(
        id=cell.id,
        program=cell.program,
        variant=cell.variant,
        target=cell.target,
        bits=cell.bits,
        backend=cell.toolchain.backend,
        toolchain=cell.toolchain.name,
        status=status,
        recipe=cell.recipe,
        matrix=cell.matrix,
        findings=tuple(findings),
    )


def evaluate_cell(cell: Cell, result: TargetResult, project: Project) -> Outcome:
    compiled, binary, status = result.compiled, result.binary, result.compiled.status
    findings = [*compiled.findings, *_check_compile_cost(cell, compiled)]
    if binary:
        expectation = Expectation(
            target=cell.target,
            device=result.device if result.device in cell.gpu.device_names else None,
            host_bits=cell.bits,
            kernels=tuple(dict.fromkeys((*cell.kernels, *result.analysis.kernels))),
            workgroup_sizes=cell.workgroup_sizes,
            language=cell.recipe.language,
            optimized=parse_options(cell.recipe.options).is_optimized,
        )
        runtimes = LANGUAGES[cell.recipe.language].select_runtimes(project.config.runtimes)
        binary = audit_binary(binary, expectation, project.catalog, runtimes)
        setting_findings = list(_check_settings(cell, binary))
        findings += (*setting_findings, *binary.findings, *_check_budget(cell, binary.kernels))
        if has_error(setting_findings):
            status = "unsupported"
        elif has_error(finding for finding in binary.findings if finding.rule in INTEGRITY):
            status = "incomplete"
    if status == "ok" and _lacks_images(cell, result):
        fix = "Leave the target out, or put the kernel under #ifdef __IMAGE_SUPPORT__."
        findings.append(
            UNSUPPORTED.create_finding("A kernel takes an image, and this GPU has no image support.", fix=fix)
        )
        status = "unsupported"
    findings = _apply_strict(
        merge_findings(result.analysis, cell, findings, compiled.status == "ok", project.config.runtimes),
        project,
    )
    if status == "ok" and has_error(findings):
        status = "failed"
    has_artifact = status == "ok" and binary is not None
    is_withheld = status == "failed" and binary is not None
    return replace(
        create_outcome(cell, status, findings),
        address_bits=binary and binary.address_bits,
        artifact=get_artifact_name(cell) if has_artifact else None,
        sha256=hash_bytes(compiled.data) if has_artifact else None,
        withheld_artifact=get_artifact_name(cell) + WITHHELD_SUFFIX if is_withheld else None,
        withheld_sha256=hash_bytes(compiled.data) if is_withheld else None,
        seconds=round(compiled.seconds, 3),
        peak_bytes=compiled.peak_bytes,
        origin="cached" if result.is_cached else "shared" if compiled.is_shared else "compiled",
        binary_format=binary and binary.format,
        kernels=binary.kernels if binary else (),
        verdicts=binary.verdicts if binary and has_artifact else (),
        log=compiled.log,
        extras=tuple(f"{cell.id}.{name}" for name in compiled.extras) if has_artifact or is_withheld else (),
    )


def get_omission_reason(cell: Cell, result: TargetResult) -> str | None:
    """Why the build leaves out a target that the user did not name: no runtime could use its binary."""
    if cell.is_target_named:
        return None
    if _lacks_images(cell, result):
        return "these GPUs have no images"
    loads_code_objects = any("hsa" in limits.containers for limits in cell.gpu.runtimes.values())
    if result.binary and result.binary.format == "hsa" and not loads_code_objects:
        return "no runtime loads a code object on these GPUs"
    return None


def _lacks_images(cell: Cell, result: TargetResult) -> bool:
    """Whether the cell has a kernel that its GPU cannot launch."""
    kernels = result.binary.kernels if result.binary else ()
    return not cell.gpu.images and (
        result.compiled.has_image_kernel or any(kernel.takes_image for kernel in kernels)
    )


def evaluate_matrix(
    cells: Sequence[Cell], outcomes: Sequence[Outcome], programs: dict[str, Program], project: Project
) -> list[Outcome]:
    """Add the findings that compare cells: differences between targets, and runtimes without a binary."""
    siblings = (
        Sibling(
            id=outcome.id,
            group=(outcome.program, outcome.variant, outcome.bits, outcome.toolchain),
            target=outcome.target,
            built_for=outcome.target if outcome.binary_format == "hsa" else None,
            sha256=outcome.sha256,
            kernels=outcome.kernels,
        )
        for outcome in outcomes
        if outcome.sha256
    )
    differences = compare_siblings(siblings, project.catalog)
    ignored_rules = {cell.id: cell.ignore for cell in cells}

    def add_findings(outcome: Outcome, findings: Iterable[Finding]) -> Outcome:
        # A cell of a previous build already has the warnings that its settings allow.
        ignored = ignored_rules.get(outcome.id)
        kept = [
            item
            for item in findings
            if item.severity == "error" or (ignored is not None and item.rule not in ignored)
        ]
        return (
            replace(outcome, findings=(*outcome.findings, *_apply_strict(kept, project))) if kept else outcome
        )

    outcomes = [add_findings(outcome, differences.get(outcome.id, ())) for outcome in outcomes]
    outcomes = [
        replace(outcome, status="incomplete", artifact=None, sha256=None, extras=())
        if has_error(differences.get(outcome.id, ()))
        else outcome
        for outcome in outcomes
    ]
    # A variant that --only left out may cover the runtime.
    variant_counts = Counter((name, target, bits) for name, _, target, bits in {o.slot for o in outcomes})
    is_incomplete = any(count < len(programs[key[0]].variants) for key, count in variant_counts.items())
    runtimes = () if project.only and is_incomplete else project.config.runtimes
    gaps = get_coverage_findings(outcomes, programs, runtimes, project.catalog)
    return [add_findings(outcome, gaps.get(outcome.id, ())) for outcome in outcomes]


def _apply_strict(findings: list[Finding], project: Project) -> list[Finding]:
    if not project.config.strict:
        return findings
    return [
        replace(finding, severity="error") if finding.severity == "warning" else finding
        for finding in findings
    ]


def _check_settings(cell: Cell, binary: Binary) -> Iterator[Finding]:
    """A compiler may silently ignore a setting."""
    recipe, name, fix = cell.recipe, cell.toolchain.name, "Use --backend clang."
    if recipe.wave and any(kernel.wave_size not in (None, recipe.wave) for kernel in binary.kernels):
        yield UNSUPPORTED.create_finding(f"{name} did not build for wave{recipe.wave}.", fix=fix)
    if recipe.cumode and any(kernel.cumode is False for kernel in binary.kernels):
        yield UNSUPPORTED.create_finding(f"{name} did not build for CU mode.", fix=fix)
    if binary.format == "hsa" and binary.code_object_version not in (None, recipe.code_object_version):
        message = f"{name} wrote code object version {binary.code_object_version}, not {recipe.code_object_version}."
        yield COMPILE_WARNING.create_finding(message, severity="note", fix=fix)


def _check_compile_cost(cell: Cell, compiled: CompileResult) -> Iterator[Finding]:
    if compiled.status != "ok":
        return
    if compiled.seconds > _SLOW_CPU_SECONDS:
        yield SLOW_COMPILE.create_finding(
            f"The compile took more than {_SLOW_CPU_SECONDS} s of CPU time.", severity="note"
        )
    if cell.bits == 32 and compiled.peak_bytes > _MAX_32_BIT_HOST_BYTES:
        yield COMPILER_MEMORY.create_finding(
            "The compiler took more than 1.5 GiB here. As an estimate, a driver that compiles this source "
            "inside a 32-bit application would run out of memory.",
            severity="warning",
            fix="Ship a binary to 32-bit hosts, or run `clforge diagnose` to see where the memory goes.",
        )


def _check_budget(cell: Cell, kernels: Sequence[Kernel]) -> Iterator[Finding]:
    budget = cell.budget
    for kernel in kernels:
        violations = []
        if budget.max_vgprs and (kernel.vgprs or 0) > budget.max_vgprs:
            violations.append(f"uses {kernel.vgprs} VGPRs, and max_vgprs is {budget.max_vgprs}")
        if budget.min_occupancy and kernel.occupancy and kernel.occupancy < budget.min_occupancy:
            cause = _explain_missed_occupancy(kernel, cell.gpu, budget.min_occupancy)
            violations.append(
                f"has an occupancy of {kernel.occupancy}, and min_occupancy is {budget.min_occupancy}{cause}"
            )
        if budget.max_spills is not None and (kernel.vgpr_spills or 0) > budget.max_spills:
            violations.append(f"spills {kernel.vgpr_spills} VGPRs, and max_spills is {budget.max_spills}")
        for violation in violations:
            fix = f"`clforge isa --kernel {kernel.name}` shows the lines that use the registers. {BUDGET.fix}"
            message = f"Kernel '{kernel.display_name}' {violation}."
            yield BUDGET.create_finding(message, kernel=kernel.name, fix=fix)


def _explain_missed_occupancy(kernel: Kernel, gpu: Target, min_occupancy: int) -> str:
    if min_occupancy > gpu.max_waves:
        return f". The GPU runs at most {gpu.max_waves} waves"
    occupancy = explain_occupancy(kernel, gpu, min_occupancy)
    return f". {occupancy.summary.removesuffix('.')}" if occupancy else ""
