"""The interface between the engine and a compiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from clforge.backends.compiled import CompileResult
from clforge.backends.context import BuildContext
from clforge.llvm.discovery import Candidate
from clforge.model.binary import Binary
from clforge.model.cell import Cell, Recipe, Toolchain
from clforge.model.finding import Finding
from clforge.model.inputs import Inputs
from clforge.model.target import Target
from clforge.source.language import Language


class ToolchainRequest(Struct, frozen=True):
    name: str  # a value of --toolchain, or the backend's name
    targets: Sequence[Target] = ()
    download: bool = False
    notify: Callable[[str], None] = lambda _message: None


class CellGroup(Struct, frozen=True):
    """The cells of one recipe and toolchain, which may share work."""

    toolchain: Toolchain
    recipe: Recipe
    cells: list[Cell]
    expected_seconds: float = 0.0  # of one compile
    core_count: int = 0  # its share of the run's cores, rounded down

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(cell.target for cell in self.cells))


class CompileJob(ABC):
    """Targets of a group that read the same inputs. The engine runs it for those that the cache lacks."""

    cells: list[Cell]
    inputs: Inputs
    is_complete: bool  # `inputs` lists everything that the source's meaning depends on
    is_plan_cached: bool = False  # `run_frontend` returns a cached result
    source_digest: str = ""  # of the preprocessed source, if it is known
    user_digest: str = ""  # of the part of it outside HIP's headers; empty for other languages
    check_target: str | None = None  # clang parses every cell's source as it does for this target, if set
    device: str | None = None  # the compiler's name for the GPU

    def get_check_arguments(self) -> tuple[str, ...] | None:
        """Inputs that clang parses faster than the original ones, with the same result."""
        return None

    def run_frontend(self) -> CompileResult:
        """The diagnostics that precede code generation. Any status but `ok` is the result of every cell."""
        return CompileResult("ok")

    @abstractmethod
    def get_cache_key(self) -> str | None:
        """With a target, it identifies a result. None if the results must not be cached."""

    @abstractmethod
    def compile_targets(self, targets: list[str]) -> Iterator[tuple[str, CompileResult]]:
        """Yield each target's result as it finishes. Tools run through `BuildContext.submit`."""

    def restore_result(self, cached: CompileResult) -> CompileResult | None:
        """A cached result with the current line numbers; None if it has to be compiled again."""
        return cached

    def add_extras(self, result: CompileResult, binary: Binary) -> CompileResult:
        """Add the files of --keep that the compiler does not write itself."""
        return result

    def check_binary(self, binary: Binary) -> Iterable[Finding]:
        """The findings that need the backend's knowledge of its devices."""
        return ()


class Backend(Protocol):
    artifact_suffix: str
    languages: tuple[Language, ...]

    def accepts_toolchain(self, name: str) -> bool:
        """Whether a value of --toolchain is recognizable as this backend's, without running it."""

    def find_toolchain(self, request: ToolchainRequest) -> Toolchain:
        """Raises MachineError if there is none."""

    def iter_candidates(self) -> Iterator[Candidate]:
        """The installations on this machine, usable or not."""

    def get_unsupported_reason(self, cell: Cell) -> str | None:
        """Findings are grouped across targets, so the reason must not name the target."""

    def get_command(self, cell: Cell, output_path: str, keep: tuple[str, ...]) -> tuple[str, ...]:
        """The command that the manifest records."""

    def plan_jobs(self, group: CellGroup, context: BuildContext) -> Iterator[CompileJob]:
        """Each cell of the group is in exactly one job."""
