"""Compares a build with the previous one in its output directory."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from clforge.config.project import Project
from clforge.model.cell import Cell
from clforge.model.manifest import Manifest, Outcome

_SOURCE_BYTES_PER_SECOND = 50_000


class History:
    def __init__(self, project: Project, load_manifest: Callable[[], Manifest | None]) -> None:
        self._project, self._load_manifest = project, load_manifest

    @cached_property
    def manifest(self) -> Manifest | None:
        return self._load_manifest()

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        return {outcome.id: outcome for outcome in self.manifest.cells} if self.manifest else {}

    def estimate_seconds(self, cells: Sequence[Cell]) -> float:
        """The longest previous compile time of cells with one recipe, or an estimate from the source size."""
        previous = (self.outcomes[cell.id].seconds for cell in cells if cell.id in self.outcomes)
        paths = (self._project.directory / source for source in cells[0].recipe.sources)
        size = sum(path.stat().st_size for path in paths if path.is_file())  # a stored build's may be gone
        return max(previous, default=0) or size / _SOURCE_BYTES_PER_SECOND

    def get_rebuild_reason(self, cell: Cell, hashes: Mapping[str, str]) -> str:
        if not self._project.cache:
            return "the cache is off"
        previous = self.outcomes.get(cell.id)
        if not (previous and self.manifest and previous.toolchain in self.manifest.toolchains):
            return "it is new in this output directory, and the cache does not have it"
        if self.manifest.toolchains[previous.toolchain].fingerprint != cell.toolchain.fingerprint:
            return "the toolchain changed"
        program, recipe = self.manifest.programs.get(previous.program), cell.recipe
        changed = [file for file, digest in hashes.items() if program and program.inputs.get(file) != digest]
        changed += (
            key for key in recipe.__struct_fields__ if getattr(recipe, key) != getattr(previous.recipe, key)
        )
        if changed:
            return f"{', '.join(changed)} changed"
        return (
            "the cache does not have it" if previous.status == "ok" else f"its status was {previous.status}"
        )
