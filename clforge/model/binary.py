"""The contents of a binary, and the verdict of each runtime on it."""

from typing import Literal

from msgspec import Struct

from clforge.model.finding import Finding
from clforge.model.target import Runtime


class Argument(Struct, frozen=True):
    """An argument that the host sets."""

    name: str | None
    type: str | None
    kind: str
    size: int | None = None


class Kernel(Struct, frozen=True):
    """A kernel and its resources; a value is None where the format does not record it."""

    name: str
    vgprs: int | None = None
    sgprs: int | None = None
    agprs: int | None = None
    lds_bytes: int | None = None
    scratch_bytes: int | None = None
    vgpr_spills: int | None = None
    sgpr_spills: int | None = None
    occupancy: int | None = None
    wave_size: int | None = None
    cumode: bool | None = None
    code_bytes: int | None = None
    max_workgroup_size: int | None = None
    required_workgroup_size: tuple[int, ...] | None = None
    dynamic_stack: bool = False
    arguments: tuple[Argument, ...] = ()
    demangled_name: str | None = None  # `name` is the symbol, which the host looks up

    @property
    def display_name(self) -> str:
        return self.demangled_name or self.name

    @property
    def takes_image(self) -> bool:
        return any(argument.kind == "image" for argument in self.arguments)


class Variable(Struct, frozen=True):
    """A device variable that the host can look up."""

    name: str
    size: int
    demangled_name: str | None = None


class Verdict(Struct, frozen=True):
    """Whether one runtime loads and launches a binary."""

    runtime: Runtime
    result: Literal["loads", "caveat", "refused", "unknown"]
    reason: str | None = None
    customer_sees: str | None = None
    fix: str | None = None
    rule: str | None = None
    verified: bool = True  # False where the rule is inferred; it then only warns
    further: tuple[Verdict, ...] = ()  # the other incompatibilities, after this one


class Binary(Struct, frozen=True):
    """What a file holds. `format` is `hsa`, `hsail` or `amdil` for the containers that drivers load."""

    format: str
    target: str | None = None
    address_bits: int | None = None
    code_object_version: int | None = None
    kernels: tuple[Kernel, ...] = ()
    findings: tuple[Finding, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    device: str | None = None  # the device that a legacy container names, such as `Ellesmere`
    candidates: tuple[str, ...] = ()  # the processors that a legacy container may be for
    embedded: tuple[str, ...] = ()  # what a legacy container holds besides code: `source`, `llvmir`, ...
    symptom: str | None = None  # how the first finding appears on a user's machine, if it is an error
    language: str = "opencl"
    variables: tuple[Variable, ...] = ()


class Expectation(Struct, frozen=True):
    """What a binary is meant to be; a field left at its default is not checked."""

    target: str | None = None
    host_bits: int | None = None
    kernels: tuple[str, ...] = ()
    workgroup_sizes: dict[str, int] = {}  # the size that the host launches each kernel with
    optimized: bool = True  # unoptimized code always spills
    device: str | None = None  # an AMDIL container is for one device, such as `Baffin`, of a processor
    language: str | None = None  # older compilers leave no mark of HIP in a binary
