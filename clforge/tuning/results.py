"""The document of `clforge isa --json`, and the order of its kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from clforge.isa.occupancy import Occupancy, explain_occupancy
from clforge.isa.results import FunctionAnalysis, find_callees
from clforge.model.binary import Kernel
from clforge.model.finding import Finding
from clforge.model.target import Target
from clforge.source.names import demangle

SortKey = Literal[
    "worst", "vgprs", "live", "sgprs", "lds", "scratch", "spills", "occupancy", "instructions", "name"
]


class KernelAnalysis(FunctionAnalysis, frozen=True, kw_only=True):
    """One kernel of one binary. The resources are those that the binary allocates."""

    demangled_name: str | None
    target: str
    cell: str | None = None  # None for a binary that is named by its path
    binary: str | None = None  # None for a temporary binary
    matrix: dict[str, str]
    source_directory: str | None = None  # the base of relative file names; None if the sources have changed
    vgprs: int | None
    sgprs: int | None
    agprs: int | None
    lds_bytes: int | None
    scratch_bytes: int | None
    vgpr_spills: int | None
    sgpr_spills: int | None
    wave_size: int | None
    occupancy: Occupancy | None
    callees: tuple[FunctionAnalysis, ...]  # the functions that it calls, directly or not

    @property
    def display_name(self) -> str:
        return self.demangled_name or self.name

    @property
    def label(self) -> str:
        return self.cell or f"{self.binary} ({self.target})"


class SkippedBinary(Struct, frozen=True):
    """A cell or a file that could not be analyzed."""

    label: str
    reason: str
    findings: tuple[Finding, ...] = ()  # the errors of its compile, with absolute file names


class IsaReport(Struct, frozen=True):
    kernels: tuple[KernelAnalysis, ...]
    skipped: tuple[SkippedBinary, ...] = ()
    is_preview: bool = False  # each kernel was compiled alone, so its code can differ from a build's


class Origin(Struct, frozen=True, kw_only=True):
    """The fields of `KernelAnalysis` that all kernels of a binary share."""

    target: str
    cell: str | None = None
    binary: str | None = None
    matrix: dict[str, str] = {}
    source_directory: str | None = None


def create_kernel_analyses(
    functions: Sequence[FunctionAnalysis], kernels: Iterable[Kernel], gpu: Target | None, origin: Origin
) -> list[KernelAnalysis]:
    metadata = {kernel.name: kernel for kernel in kernels}
    functions_by_name = {function.name: function for function in functions}
    return [
        KernelAnalysis(
            **asdict(function),
            **asdict(origin),
            demangled_name=demangle(function.name),
            vgprs=kernel.vgprs,
            sgprs=kernel.sgprs,
            agprs=kernel.agprs,
            lds_bytes=kernel.lds_bytes,
            scratch_bytes=kernel.scratch_bytes,
            vgpr_spills=kernel.vgpr_spills,
            sgpr_spills=kernel.sgpr_spills,
            wave_size=kernel.wave_size,
            occupancy=explain_occupancy(kernel, gpu) if gpu else None,
            callees=find_callees(function, functions_by_name),
        )
        for function in functions
        if function.is_kernel
        for kernel in [metadata.get(function.name, Kernel(function.name))]
    ]


def _get_occupancy_share(kernel: KernelAnalysis) -> float:
    return kernel.occupancy.waves / kernel.occupancy.max_waves if kernel.occupancy else 1.0


def _count_spills(kernel: KernelAnalysis) -> int:
    return kernel.spill_store_count + kernel.spill_reload_count


# Each key is smallest for the worst kernel.
_SORT_KEYS: frozendict[str, Callable[[KernelAnalysis], float | str]] = frozendict(
    worst=lambda _: 0,
    vgprs=lambda kernel: -(kernel.vgprs or 0),
    live=lambda kernel: -(kernel.peak_live_vgprs or 0),
    sgprs=lambda kernel: -(kernel.sgprs or 0),
    lds=lambda kernel: -(kernel.lds_bytes or 0),
    scratch=lambda kernel: -(kernel.scratch_bytes or 0),
    spills=lambda kernel: -_count_spills(kernel),
    occupancy=_get_occupancy_share,
    instructions=lambda kernel: -len(kernel.instructions),
    name=lambda kernel: kernel.display_name,
)


def sort_kernels(
    kernels: Iterable[KernelAnalysis], key: SortKey, *, reverse: bool
) -> tuple[KernelAnalysis, ...]:
    """Worst first. Ties are decided by spills, then by occupancy, then by VGPRs."""

    def get_rank(kernel: KernelAnalysis) -> tuple[float | str, ...]:
        return tuple(_SORT_KEYS[name](kernel) for name in (key, "spills", "occupancy", "vgprs"))

    return tuple(sorted(kernels, key=get_rank, reverse=reverse))
