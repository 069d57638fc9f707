"""Whether the default driver of one runtime loads and launches a binary."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from clforge.audit.resources import describe_lds_excess
from clforge.formats.compatibility import parse_feature_modes
from clforge.formats.errors import Symptom, get_hip_symptom
from clforge.formats.rules import LDS_LIMIT, NOT_LINKED, RUNTIME_FORMAT, STACK_LIMIT
from clforge.model.binary import Binary, Verdict
from clforge.model.finding import Finding, Severity
from clforge.model.target import Runtime, RuntimeLimits, Target

_FIRST_ROCM = {2: "1.9", 3: "2.2", 4: "4.1", 5: "5.3", 6: "6.2"}
_ROCM_RUNTIMES = ("rocm", "hip")
_CONTAINERS = {"hsa": "HSA code objects", "hsail": "HSAIL containers", "amdil": "AMDIL containers"}
_WRONG_CONTAINER = {
    "hsa": Symptom.NO_ISA_NAME,
    "hsail": Symptom.BRIG_INCOMPLETE,
    "amdil": Symptom.OTHER_TARGET,
}
_USE_VERSION_5 = "Build code object version 5 for each processor to reach more drivers."
_VERSION_5_DRIVERS = (
    "Code object version 5 needs a driver from 2022 or later; the first release is unverified."
)
USE_DRIVER = (
    "Build this target with `--backend driver` or `--backend codexl` on a machine with that driver, "
    "or ship the source as a fallback."
)


class Incompatibility(Struct, frozen=True):
    """A finding that stops a driver, or may. `symptom_text` is the symptom with its placeholders filled."""

    finding: Finding
    symptom: Symptom | None = None
    result: Literal["caveat", "refused", "unknown"] = "refused"
    verified: bool = True
    symptom_text: str | None = None


def compute_verdict(
    binary: Binary, runtime: Runtime, gpu: Target | None, host_bits: int | None, common: list[Incompatibility]
) -> Verdict:
    """`common` applies to every driver. The incompatibility that occurs first gives the main reason."""
    incompatibilities = [*common, *(_check_runtime(binary, runtime, gpu, host_bits) if gpu else ())]
    if not incompatibilities:
        version = binary.code_object_version
        if runtime in _ROCM_RUNTIMES and version in _FIRST_ROCM:
            return Verdict(runtime, "loads", _describe_min_rocm(version))
        return Verdict(runtime, "loads", _VERSION_5_DRIVERS if version == 5 else None)
    incompatibilities.sort(
        key=lambda item: (
            item.result != "refused",
            not item.verified,
            item.symptom.order if item.symptom else -1,
        )
    )
    first, *further = (_as_verdict(runtime, incompatibility) for incompatibility in incompatibilities)
    return replace(first, further=tuple(further))


def iter_verdict_findings(verdict: Verdict, result: Literal["caveat", "refused"]) -> Iterator[Finding]:
    """A verdict's caveats or refusals as findings. An unverified one is always a warning."""
    certain: Severity = "error" if result == "refused" else "note"
    for part in (verdict, *verdict.further):
        if part.result == result and part.rule and part.reason:
            yield Finding(part.rule, certain if part.verified else "warning", part.reason, fix=part.fix)


def has_driver(gpu: Target, runtime: Runtime, host_bits: int | None) -> bool:
    limits = gpu.get_limits(runtime)
    return limits is not None and host_bits in (None, *limits.host_bits)


def _as_verdict(runtime: Runtime, incompatibility: Incompatibility) -> Verdict:
    finding = incompatibility.finding
    reason = finding.message if incompatibility.verified else f"{finding.message} This is unverified."
    symptom_text = incompatibility.symptom_text or (
        incompatibility.symptom.value if incompatibility.symptom else None
    )
    if runtime == "hip" and incompatibility.symptom:
        symptom_text = get_hip_symptom(incompatibility.symptom)
    return Verdict(
        runtime,
        incompatibility.result,
        reason,
        symptom_text,
        finding.fix,
        finding.rule,
        incompatibility.verified,
    )


def _check_runtime(
    binary: Binary, runtime: Runtime, gpu: Target, host_bits: int | None
) -> Iterator[Incompatibility]:
    limits = gpu.get_limits(runtime)
    if limits is None:
        yield Incompatibility(
            _make_format_finding(
                f"No {runtime} driver is known for this GPU.", "Choose another runtime for it."
            )
        )
        return
    if not has_driver(gpu, runtime, host_bits):
        message = f"No {runtime} driver is known for {host_bits}-bit applications."
        yield Incompatibility(
            _make_format_finding(message, "Ship a 64-bit application there."), verified=False
        )
    if binary.format not in _CONTAINERS:
        return
    if binary.format not in limits.containers:
        accepted = " or ".join(_CONTAINERS[container] for container in limits.containers)
        message = f"The {runtime} driver for this GPU loads {accepted}, not {_CONTAINERS[binary.format]}."
        fix = "Build this target with `--backend clang`." if "hsa" in limits.containers else USE_DRIVER
        certain = limits.verified or "hsa" in limits.containers  # only the legacy formats are inferred
        yield Incompatibility(
            _make_format_finding(message, fix), _WRONG_CONTAINER[limits.containers[0]], verified=certain
        )
    else:
        yield from _iter_caveats(binary, runtime, gpu, limits)
    yield from _check_launch_limits(binary, runtime, gpu, limits)


def _iter_caveats(
    binary: Binary, runtime: Runtime, gpu: Target, limits: RuntimeLimits
) -> Iterator[Incompatibility]:
    def make_caveat(
        message: str, fix: str, symptom: Symptom | None = None, *, verified: bool
    ) -> Incompatibility:
        return Incompatibility(_make_format_finding(message, fix), symptom, "caveat", verified)

    if limits.caveat or not limits.verified:
        message = (
            limits.caveat or f"What the {runtime} driver loads on this GPU is inferred from related GPUs."
        )
        yield make_caveat(message, "Test it on the driver that your users have.", verified=limits.verified)
    version = binary.code_object_version or 0
    if binary.target and binary.target.partition(":")[0].endswith("-generic"):
        oldest = "ROCm 6.4" if runtime in _ROCM_RUNTIMES else "a driver from after October 2024"
        yield make_caveat(
            f"A generic target needs {oldest} or later.", _USE_VERSION_5, Symptom.UNKNOWN_ISA, verified=False
        )
    elif version > 5 and version in _FIRST_ROCM:
        message = (
            _describe_min_rocm(version)
            if runtime in _ROCM_RUNTIMES
            else f"Older {runtime} drivers lack code object version {version}."
        )
        yield make_caveat(message, _USE_VERSION_5, Symptom.NO_ISA_NAME, verified=runtime in _ROCM_RUNTIMES)
    if binary.format == "amdil" and limits.containers[0] != "amdil":
        message = "Later drivers take AMDIL only when the host passes -legacy to clBuildProgram."
        yield make_caveat(message, "Pass -legacy, or ship an HSAIL container.", verified=True)
    if binary.format == "amdil" and len(gpu.device_names) > 1:
        message = f"It loads only on {binary.device}, not on this processor's other devices."
        yield make_caveat(message, "Build one file for each device.", Symptom.OTHER_TARGET, verified=True)
    if any(finding.rule == NOT_LINKED.id and finding.severity == "warning" for finding in binary.findings):
        yield make_caveat("The driver must compile the file when it loads it.", USE_DRIVER, verified=True)
    if binary.format == "hsa" and (fixed := parse_feature_modes(binary.target or "")):
        setting = " and ".join(f"{name} {'on' if sign == '+' else 'off'}" for name, sign in fixed.items())
        fix = "Build version 4 or later without feature suffixes to support every mode."
        incompatibility = make_caveat(
            f"It loads only on a device with {setting}.", fix, Symptom.OTHER_ISA, verified=True
        )
        yield replace(incompatibility, symptom_text=Symptom.OTHER_ISA.format("<id>", "<id>"))


def _check_launch_limits(
    binary: Binary, runtime: Runtime, gpu: Target, limits: RuntimeLimits
) -> Iterator[Incompatibility]:
    for kernel in binary.kernels:
        lds = kernel.lds_bytes or 0
        if limits.lds_bytes < lds <= gpu.lds_bytes:
            message = describe_lds_excess(kernel, limits.lds_bytes, f"the {runtime} driver allows")
            yield Incompatibility(
                LDS_LIMIT.create_finding(message), Symptom.RESOURCES, verified=limits.verified
            )
        elif limits.safe_lds_bytes and limits.safe_lds_bytes < lds <= gpu.lds_bytes:
            message = describe_lds_excess(
                kernel, limits.safe_lds_bytes, f"recent {runtime} drivers may allow only"
            )
            yield Incompatibility(
                LDS_LIMIT.create_finding(message), Symptom.RESOURCES, "caveat", verified=False
            )
        per_wave = (kernel.scratch_bytes or 0) * (kernel.wave_size or 0)
        if limits.wave_scratch_bytes and per_wave > limits.wave_scratch_bytes:
            message = (
                f"Kernel '{kernel.display_name}' needs {per_wave:,} bytes of scratch for each wave; "
                f"the {runtime} driver allows {limits.wave_scratch_bytes:,}."
            )
            yield Incompatibility(STACK_LIMIT.create_finding(message), Symptom.RESOURCES)


def _describe_min_rocm(version: int) -> str:
    return f"Code object version {version} needs ROCm {_FIRST_ROCM[version]} or later."


def _make_format_finding(message: str, fix: str) -> Finding:
    return RUNTIME_FORMAT.create_finding(message, fix=fix)
