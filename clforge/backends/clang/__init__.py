"""clang with lld and the ROCm device libraries."""

from collections.abc import Iterator

from clforge.backends.base import CellGroup, CompileJob, ToolchainRequest
from clforge.backends.clang.job import plan_jobs
from clforge.backends.context import BuildContext
from clforge.llvm import discovery
from clforge.llvm.command import Commands, records_uniform_work_groups
from clforge.model.cell import Cell, Toolchain
from clforge.source.language import LANGUAGES


class ClangBackend:
    artifact_suffix = ".hsaco"
    languages = tuple(LANGUAGES.values())

    def accepts_toolchain(self, name: str) -> bool:
        return False  # a clang may have any name, so this is the default backend

    def find_toolchain(self, request: ToolchainRequest) -> Toolchain:
        name = None if request.name == "clang" else request.name
        return discovery.choose_toolchain(
            name, request.targets, download=request.download, notify=request.notify
        )

    def iter_candidates(self) -> Iterator[discovery.Candidate]:
        return discovery.iter_candidates()

    def get_unsupported_reason(self, cell: Cell) -> str | None:
        name = cell.toolchain.name
        if cell.gpu.name not in cell.toolchain.targets:
            return f"{name} and its device libraries do not have this target."
        if cell.recipe.code_object_version == 5 and not records_uniform_work_groups(cell.toolchain):
            return f"{name} writes code object version 5 without its uniform work-group flag. Use version 4."
        return None

    def get_command(self, cell: Cell, output_path: str, keep: tuple[str, ...]) -> tuple[str, ...]:
        return Commands.from_cell(cell).get_build_command(cell.target, output_path)

    def plan_jobs(self, group: CellGroup, context: BuildContext) -> Iterator[CompileJob]:
        return plan_jobs(group, context)


BACKEND = ClangBackend()
