"""Assembles a manifest from the results of a run, and from the previous build's cells that are still current."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clforge.cache.inputs import InputTracker
from clforge.config.project import Project, hash_config
from clforge.config.reader import read_config
from clforge.config.schema import Config
from clforge.engine.pipeline import CellResult
from clforge.engine.plan import get_default_recipes
from clforge.files import hash_bytes, hash_file
from clforge.model.inputs import Inputs
from clforge.model.manifest import Manifest, Outcome, Program
from clforge.text import format_list
from clforge.version import __version__


def create_manifest(
    project: Project,
    results: Sequence[CellResult],
    notify: Callable[[str], None],
    shard: tuple[int, int] | None = None,
) -> Manifest:
    # A program keeps its unsupported cells if it has no other, so that a build of nothing does not pass.
    built_programs = {result.cell.program for result in results if shard or not result.omission_reason}
    omitted = {
        result.cell.id: result
        for result in results
        if result.omission_reason and result.cell.program in built_programs
    }
    omitted_targets: dict[str, dict[str, None]] = {}
    for cell in (result.cell for result in omitted.values()):
        omitted_targets.setdefault(cell.program, {})[cell.target] = None
    for reason in dict.fromkeys(result.omission_reason for result in omitted.values()):
        cells = [result.cell for result in omitted.values() if result.omission_reason == reason]
        targets, names = format_list(c.target for c in cells), format_list(c.program for c in cells)
        notify(f"note: Left out {targets} for {names}: {reason}.")
    records = {id(result.inputs): result.inputs for result in results if result.inputs}
    record_ids = {key: hash_bytes(msgspec.json.encode(record))[:16] for key, record in records.items()}
    outcomes = [
        replace(result.outcome, inputs=record_ids.get(id(result.inputs)))
        for result in results
        if result.cell.id not in omitted
    ]
    inputs = {record_ids[key]: record for key, record in records.items()}
    cells, hash_settings = [result.cell for result in results], _create_settings_hasher(project)
    programs = {
        name: Program(
            tuple(recipes), {}, fallback, recipes, hash_settings(name), tuple(omitted_targets.get(name, ()))
        )
        for name, fallback in {cell.program: cell.source_fallback for cell in cells}.items()
        for recipes in [get_default_recipes(project, name)]
    }
    is_same_drive = project.directory.drive == project.out.drive
    directory = (
        os.path.relpath(project.directory, project.out.resolve()) if is_same_drive else project.directory
    )
    return Manifest(
        clforge=__version__,
        project=Path(directory).as_posix(),
        config=project.file,
        runtimes=project.config.runtimes,
        shard=shard,
        timeout=project.config.timeout,
        max_memory=project.max_memory,
        toolchains={cell.toolchain.name: cell.toolchain for cell in cells},
        targets={cell.gpu.name: cell.gpu for cell in cells},
        programs=_add_hashes(programs, outcomes, inputs),
        inputs=inputs,
        cells=tuple(outcomes),
    )


def add_current_cells(
    manifest: Manifest, previous: Manifest, project: Project, notify: Callable[[str], None]
) -> Manifest:
    """Extend a build of a part of the matrix with the other cells of the previous build."""
    built = {key for cell in manifest.cells for key in (cell.id, (cell.slot, cell.toolchain))}
    others = [cell for cell in previous.cells if built.isdisjoint((cell.id, (cell.slot, cell.toolchain)))]
    kept = list(_iter_current_cells(others, manifest, previous, project))
    if removed_count := len(others) - len(kept):
        notify(
            f"Removed {removed_count} of the previous build's other cells from {project.out}: they are out of date."
        )
    # Coverage is computed again for the whole matrix.
    kept = [
        replace(
            cell,
            origin="cached",
            rebuilt_because=None,
            findings=tuple(f for f in cell.findings if f.origin != "coverage"),
        )
        for cell in kept
    ]
    positions = {cell.id: index for index, cell in enumerate(previous.cells)}
    cells = sorted((*kept, *manifest.cells), key=lambda cell: positions.get(cell.id, len(positions)))
    inputs = {cell.inputs: previous.inputs[cell.inputs] for cell in kept if cell.inputs} | manifest.inputs
    programs = {cell.program: previous.programs[cell.program] for cell in kept}
    for name, program in manifest.programs.items():
        omitted_targets = {*program.omitted_targets, *programs.get(name, program).omitted_targets}
        programs[name] = replace(program, omitted_targets=tuple(sorted(omitted_targets)))
    return replace(
        manifest,
        toolchains={cell.toolchain: previous.toolchains[cell.toolchain] for cell in kept}
        | manifest.toolchains,
        targets=(previous.targets if kept else {}) | manifest.targets,
        programs=_add_hashes(programs, cells, inputs),
        inputs=inputs,
        cells=tuple(cells),
    )


def _iter_current_cells(
    cells: list[Outcome], manifest: Manifest, previous: Manifest, project: Project
) -> Iterator[Outcome]:
    if any(
        getattr(manifest, name) != getattr(previous, name)
        for name in ("clforge", "project", "runtimes", "shard")
    ):
        return
    tracker, hash_settings = InputTracker(project.directory), _create_settings_hasher(project)
    is_current = cache(lambda record_id: tracker.is_current(previous.inputs[record_id]))
    for cell in cells:
        with suppress(KeyError, OSError):
            program, toolchain = previous.programs[cell.program], previous.toolchains[cell.toolchain]
            if (
                program.config_digest == hash_settings(cell.program)
                and manifest.programs.get(cell.program, program).recipes == program.recipes
                and manifest.toolchains.get(cell.toolchain, toolchain).fingerprint == toolchain.fingerprint
                and (is_current(cell.inputs) if cell.inputs else cell.status == "unsupported")
                and (not cell.artifact or hash_file(project.out / cell.artifact) == cell.sha256)
                and all((project.out / name).is_file() for name in cell.files)
            ):
                yield cell


def _create_settings_hasher(project: Project) -> Callable[[str], str]:
    """The hash of the config file's settings for one program, which edits to the other programs leave equal."""
    config = read_config(project.directory / project.file.name) if project.file else Config()

    @cache
    def hash_settings(name: str) -> str:
        programs = {name: config.program[name]} if name in config.program else {}
        return hash_config(replace(config, program=programs), project.directory)

    return hash_settings


def _add_hashes(
    programs: dict[str, Program], cells: Sequence[Outcome], inputs: dict[str, Inputs]
) -> dict[str, Program]:
    hashes: dict[str, dict[str, str]] = {name: {} for name in programs}
    for name, record_id in dict.fromkeys((cell.program, cell.inputs) for cell in cells):
        hashes[name] |= inputs[record_id].hashes if record_id else {}
    return {
        name: replace(program, inputs=dict(sorted(hashes[name].items())))
        for name, program in programs.items()
    }
