"""Compares a Binary with its Expectation. It imports no ELF reader, so cached builds stay fast."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clforge.audit.resources import (
    check_image_support,
    check_launch_limits,
    check_resource_usage,
    describe_lds_excess,
)
from clforge.audit.verdicts import (
    USE_DRIVER,
    Incompatibility,
    compute_verdict,
    has_driver,
    iter_verdict_findings,
)
from clforge.catalog import Catalog
from clforge.errors import format_suggestion
from clforge.formats.compatibility import get_compatible_processors, is_incompatible
from clforge.formats.errors import Symptom
from clforge.formats.rules import (
    LDS_LIMIT,
    MISSING_KERNEL,
    RUNTIME_FORMAT,
    UNKNOWN_TARGET,
    WORKGROUP_LIMIT,
    WRONG_BITS,
    WRONG_TARGET,
)
from clforge.model.binary import Binary, Expectation
from clforge.model.finding import Finding
from clforge.model.target import RUNTIMES, Runtime, Target, get_processor
from clforge.source.language import LANGUAGES
from clforge.source.names import demangle, matches_kernel

_TRIPLE = "amdgcn-amd-amdhsa--"


def audit_binary(
    binary: Binary,
    expected: Expectation,
    catalog: Catalog,
    runtimes: Sequence[Runtime] = (),
    *,
    must_load: bool = False,
) -> Binary:
    """Add the findings that depend on what was expected, and a verdict for each runtime of its language or named.

    The caveats of the `runtimes` that the user named become findings. A refusal does so only with
    `must_load`, since another variant or a source fallback may cover that runtime.
    """
    device = expected.target or binary.target or next(iter(binary.candidates), "")
    gpu = catalog.get(get_processor(device))
    incompatibilities = [
        *_check_expectation(binary, expected, catalog),
        *(_check_launchable(binary, expected, gpu) if gpu else ()),
    ]
    findings = [*binary.findings, *(incompatibility.finding for incompatibility in incompatibilities)]
    if binary.symptom:
        incompatibilities.insert(0, Incompatibility(binary.findings[0], Symptom(binary.symptom)))
    incompatibilities += (
        Incompatibility(finding, result="unknown")
        for finding in binary.findings
        if finding.rule == UNKNOWN_TARGET.id
    )
    language = LANGUAGES[expected.language or binary.language]
    verdicts = tuple(
        compute_verdict(binary, runtime, gpu, expected.host_bits, incompatibilities)
        for runtime in RUNTIMES
        if runtime in (*language.runtimes, *runtimes)
    )
    for kernel in binary.kernels:
        findings += check_resource_usage(kernel, expected)
    if gpu and not runtimes and "windows" in language.runtimes:
        findings += _check_windows_lds(binary, gpu)
    if gpu and expected.host_bits == 32 and binary.format == "hsa":
        findings += _check_32_bit_driver(gpu)
    for verdict in verdicts:
        if verdict.runtime in runtimes and verdict.result == "caveat":
            findings += iter_verdict_findings(verdict, "caveat")
    if must_load and runtimes:
        refusals = {incompatibility.finding for incompatibility in incompatibilities}
        findings = [replace(f, severity="error") if f in refusals else f for f in findings]
        for runtime in runtimes:
            findings += iter_verdict_findings(
                compute_verdict(binary, runtime, gpu, expected.host_bits, []), "refused"
            )
    return replace(binary, findings=tuple(dict.fromkeys(findings)), verdicts=verdicts, language=language.name)


def _check_expectation(binary: Binary, expected: Expectation, catalog: Catalog) -> Iterator[Incompatibility]:
    if expected.target and is_incompatible(binary, expected.target, catalog):
        actual = binary.target or " or ".join(get_compatible_processors(binary, catalog))
        finding = WRONG_TARGET.create_finding(f"The code is for {actual}, not {expected.target}.")
        if binary.format == "hsa":
            symptom_text = Symptom.OTHER_ISA.format(_TRIPLE + actual, _TRIPLE + expected.target)
            yield Incompatibility(finding, Symptom.OTHER_ISA, symptom_text=symptom_text)
        else:
            yield Incompatibility(finding, Symptom.OTHER_TARGET)
    elif binary.format == "amdil" and binary.device and expected.device not in (None, binary.device):
        finding = WRONG_TARGET.create_finding(f"The code is for {binary.device}, not {expected.device}.")
        yield Incompatibility(finding, Symptom.OTHER_TARGET)
    if binary.format in ("hsail", "amdil") and expected.host_bits not in (None, binary.address_bits):
        message = (
            f"The code has {binary.address_bits}-bit addresses, and the application {expected.host_bits}."
        )
        yield Incompatibility(WRONG_BITS.create_finding(message))
    present = {kernel.name for kernel in binary.kernels}
    if present or binary.symptom in (None, Symptom.KERNEL_NAME):  # of an unreadable file, nothing is known
        for name in expected.kernels:
            if name not in present and not any(matches_kernel(name, symbol) for symbol in present):
                others = (k.display_name for k in binary.kernels if k.name not in expected.kernels)
                message = f"Kernel '{demangle(name) or name}' is missing.{format_suggestion(name, others)}"
                yield Incompatibility(
                    MISSING_KERNEL.create_finding(message, kernel=name), Symptom.KERNEL_NAME
                )


def _check_launchable(binary: Binary, expected: Expectation, gpu: Target) -> Iterator[Incompatibility]:
    for kernel in binary.kernels:
        sizes = (size for name, size in expected.workgroup_sizes.items() if matches_kernel(name, kernel.name))
        for error in check_launch_limits(kernel, gpu, next(sizes, None)):
            yield Incompatibility(
                error, Symptom.WORKGROUP_SIZE if error.rule == WORKGROUP_LIMIT.id else Symptom.RESOURCES
            )
    if warning := check_image_support(binary.kernels, gpu):
        yield Incompatibility(warning, Symptom.NO_IMAGES)


def _check_windows_lds(binary: Binary, gpu: Target) -> Iterator[Finding]:
    limit = gpu.runtimes["windows"].lds_bytes if "windows" in gpu.runtimes else gpu.lds_bytes
    for kernel in binary.kernels:
        if limit < (kernel.lds_bytes or 0) <= gpu.lds_bytes:
            message = describe_lds_excess(kernel, limit, "Windows drivers before Navi allow")
            yield LDS_LIMIT.create_finding(message, severity="warning", kernel=kernel.name)


def _check_32_bit_driver(gpu: Target) -> Iterator[Finding]:
    drivers = [limits for runtime, limits in gpu.runtimes.items() if has_driver(gpu, runtime, 32)]
    if not any("hsa" in limits.containers for limits in drivers):
        message = "No default 32-bit driver for this GPU loads an HSA code object."
        fix = USE_DRIVER if drivers else "Build this target for 64-bit applications only."
        yield RUNTIME_FORMAT.create_finding(message, severity="warning", fix=fix)
