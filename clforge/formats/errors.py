"""Errors in a binary file, each with the symptom that a driver shows for it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec.structs import replace

from clforge.formats import limits
from clforge.formats.rules import CORRUPT, INPUT_LIMIT, NO_KERNELS
from clforge.model.binary import Binary
from clforge.model.finding import Rule, Severity


class Symptom(StrEnum):
    """A driver's reaction, in the order of the OpenCL calls of a host program."""

    INVALID_VALUE = "clCreateProgramWithBinary: CL_INVALID_VALUE (-30)"
    INVALID_BINARY = "clCreateProgramWithBinary: CL_INVALID_BINARY (-42)"
    BRIG_INCOMPLETE = "clBuildProgram: Error while BRIG Codegen phase: the binary is incomplete"
    OTHER_TARGET = "clBuildProgram: The OCL binary image loading failed: different target"
    INCOMPLETE = "clBuildProgram: Error while Codegen phase: the binary is incomplete"
    NO_ISA_NAME = "clBuildProgram: Error: COMGR failed to get code object ISA name."
    UNKNOWN_ISA = "clBuildProgram: Error: Could not find the program ISA"
    OTHER_ISA = "clBuildProgram: Error: The program ISA {} is not compatible with the device ISA {}"
    NO_METADATA = "clBuildProgram: Error: COMGR failed to get the metadata."
    BAD_METADATA = "clBuildProgram: Error: create kernel metadata map using COMgr"
    NO_CODE_PROPERTIES = "clBuildProgram: Error: Cannot create kernels."
    LOADER = "clCreateKernel: CL_OUT_OF_HOST_MEMORY (-6)"
    KERNEL_NAME = "clCreateKernel: CL_INVALID_KERNEL_NAME (-46)"
    NO_IMAGES = "clCreateImage: CL_INVALID_OPERATION (-59)"
    WORKGROUP_SIZE = "clEnqueueNDRangeKernel: CL_INVALID_WORK_GROUP_SIZE (-54)"
    RESOURCES = "clEnqueueNDRangeKernel: CL_OUT_OF_RESOURCES (-5)"
    UNNOTICED = "Perhaps no error at all: a crash, a hang or wrong results"

    @property
    def order(self) -> int:
        return list(Symptom).index(self)


HIP_NO_BINARY = "hipModuleLoad: hipErrorNoBinaryForGpu (209), or hipErrorInvalidImage (200) in later releases"
_HIP_SYMPTOMS = {
    Symptom.INVALID_VALUE: "hipModuleLoad: hipErrorInvalidImage (200)",
    Symptom.INVALID_BINARY: "hipModuleLoad: hipErrorInvalidImage (200) or hipErrorInvalidKernelFile (218)",
    Symptom.KERNEL_NAME: "hipModuleGetFunction: hipErrorNotFound (500)",
    Symptom.WORKGROUP_SIZE: "hipModuleLaunchKernel: hipErrorLaunchFailure (719)",
    Symptom.RESOURCES: "hipModuleLaunchKernel fails, or the launch aborts the process",
    Symptom.UNNOTICED: Symptom.UNNOTICED.value,
}


def get_hip_symptom(symptom: Symptom) -> str:
    """Every failure to build or load a code object gives one error in the HIP runtime."""
    return _HIP_SYMPTOMS.get(symptom, "hipModuleLoad: hipErrorNoBinaryForGpu (209)")


class FormatError(Exception):
    """A reader raises it when parsing cannot continue, and collects it otherwise."""

    def __init__(
        self,
        message: str,
        symptom: Symptom | None = Symptom.INVALID_BINARY,  # None if a driver may load the file
        rule: Rule = CORRUPT,
        *,
        kernel: str | None = None,
        fix: str | None = None,
        severity: Severity | None = None,
    ) -> None:
        super().__init__(message)
        self.finding = rule.create_finding(message, kernel=kernel, fix=fix, severity=severity)
        self.symptom = symptom


class FormatErrors:
    """The errors that a reader collected. A small file can hold a million, so the count is limited."""

    def __init__(self) -> None:
        self._errors: list[FormatError] = []
        self._counts: Counter[Severity] = Counter()

    def append(self, error: FormatError) -> None:
        self._counts[error.finding.severity] += 1
        if self._counts[error.finding.severity] <= limits.FINDINGS:
            self._errors.append(error)

    def extend(self, errors: Iterable[FormatError]) -> None:
        for error in errors:
            self.append(error)

    def __iter__(self) -> Iterator[FormatError]:
        return iter(self._errors)


def make_no_kernels_error(fix: str | None = None) -> FormatError:
    return FormatError("The binary holds no kernel.", Symptom.KERNEL_NAME, NO_KERNELS, fix=fix)


def make_limit_error(limit: int, description: str) -> FormatError:
    return FormatError(f"The file has more than {limit:,} {description}.", Symptom.UNNOTICED, INPUT_LIMIT)


def check_limit(amount: int, limit: int, description: str) -> None:
    if amount > limit:
        raise make_limit_error(limit, description)


def with_errors(binary: Binary, errors: Iterable[FormatError]) -> Binary:
    """The binary with its findings, ordered by the OpenCL call that fails first."""
    ordered = sorted(
        errors,
        key=lambda error: (
            error.finding.severity != "error",
            error.symptom.order if error.symptom else len(Symptom),
        ),
    )
    symptom = next(
        (error.symptom.value for error in ordered if error.symptom and error.finding.severity == "error"),
        None,
    )
    findings = (*(error.finding for error in ordered), *binary.findings)
    return replace(binary, findings=tuple(dict.fromkeys(findings)), symptom=symptom)
