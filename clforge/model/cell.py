"""What to build, and with which compiler."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from clforge.model.target import Target

BackendName = Literal["clang", "rga", "codexl", "driver"]
DEFAULT_VARIANT = "default"


def format_matrix_labels(matrix: dict[str, str]) -> list[str]:
    """The suffixes of a variant's label."""
    return [f"{key}_{value}" for key, value in matrix.items()]


class Toolchain(Struct, frozen=True):
    """One verified installation of a compiler."""

    name: str  # short and safe in a file name: `clang-19.1.7`
    backend: BackendName
    version: str
    path: str  # the executable
    fingerprint: str  # changes with the content of any file that can change a binary
    targets: tuple[str, ...]  # the processors that it builds for
    details: dict[str, str] = {}  # what only its backend needs

    def find_tool(self, name: str) -> Path | None:
        """A program that was installed with this compiler, such as `llvm-objdump`."""
        directory = Path(self.details.get("bin") or Path(self.path).parent)
        major = self.version.partition(".")[0]
        paths = (directory / f"{name}{suffix}" for suffix in (f"-{major}", "", ".exe"))
        return next((path for path in paths if path.is_file()), None)


class Budget(Struct, frozen=True):
    """Limits that the project sets on each kernel."""

    max_vgprs: int | None = None
    min_occupancy: int | None = None
    max_spills: int | None = None


class Recipe(Struct, frozen=True):
    """Everything but the target and the compiler that decides a binary. Paths are relative to the project."""

    sources: tuple[str, ...]
    include: tuple[str, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    options: tuple[str, ...] = ()  # as a host passes them to clBuildProgram
    wave: int | None = None
    cumode: bool | None = None
    code_object_version: int = 4
    language: str = "opencl"
    raw_strings: tuple[tuple[str, str], ...] = ()  # each source that is a C++ raw string, and its text's hash
    false_defines: tuple[
        str, ...
    ] = ()  # set to `false`, and undefined in `options` since the source tests them


class Cell(Struct, frozen=True):
    """One program, variant, target, host width and compiler."""

    id: str
    program: str
    variant: str
    target: str  # a target id: the processor and any features, such as `gfx90a:xnack-`
    gpu: Target
    bits: int
    toolchain: Toolchain
    recipe: Recipe
    matrix: dict[str, str] = {}  # the defines whose values the host requests
    kernels: tuple[str, ...] = ()
    workgroup_sizes: dict[str, int] = {}
    budget: Budget = Budget()
    ignore: tuple[str, ...] = ()
    source_fallback: bool = False
    is_target_named: bool = True  # false if only `all`, a family, a pattern or a range selects it
