"""Reads stored builds, and locates their projects and files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from clforge.config.arguments import PathLike, to_list
from clforge.config.reader import FILE_NAME as CONFIG_NAME
from clforge.config.reader import find_config
from clforge.errors import UsageError
from clforge.files import hash_bytes
from clforge.formats.errors import FormatError
from clforge.model.cell import Recipe
from clforge.model.finding import Finding
from clforge.model.manifest import FILE_NAME, Build, Outcome, load_build
from clforge.model.target import get_processor
from clforge.source.language import LANGUAGES
lazy from clforge.audit.discovery import read_binary_file

_FILE_NAME = re.compile(r"\w[\w.-]*")  # needs no resolving, which is slow

BuildPaths = Build | PathLike | Sequence[Build | PathLike]


def read_builds(paths: BuildPaths, project: Path | None = None) -> list[Build]:
    """Each path is a manifest, a build directory or a directory of builds. `project` holds the sources."""
    if project and not project.is_dir():
        raise UsageError(f"The project {project} is not a directory.")
    items: list[Build | PathLike] = to_list(paths)
    builds = [
        build for item in items for build in ([item] if isinstance(item, Build) else _read_path(Path(item)))
    ]
    if not builds:
        raise UsageError("Give at least one directory that `clforge build` wrote.")
    for build in builds:
        _check_references(build)
    return [
        Build(
            build.folder, replace(build.manifest, project=str((project or _find_project(build)).absolute()))
        )
        for build in map(_migrate_build, builds)
    ]


def find_manifests(directory: Path) -> list[Path]:
    """Its own manifest, or else those of its subdirectories, which is how CI systems download shards."""
    return sorted(directory.glob(FILE_NAME)) or sorted(directory.glob(f"*/{FILE_NAME}"))


def find_build_config(build: Build) -> Path | None:
    """The config file that the build read, if it exists."""
    config = build.manifest.config
    return path if config and (path := build.project / config.name).is_file() else None


def has_project(build: Build) -> bool:
    return _has_source(build, build.project) or (build.project / CONFIG_NAME).is_file()


def iter_input_paths(build: Build) -> Iterator[Path]:
    """The sources and headers that the build read."""
    project = build.project
    return (project / name for program in build.manifest.programs.values() for name in program.inputs)


def locate_file(build: Build, name: str | None) -> Path:
    """The path of a file that the manifest names. Raises FormatError unless it is in the build directory."""
    if name and _FILE_NAME.fullmatch(name) and (path := build.folder / name).is_file(follow_symlinks=False):
        return path
    directory = build.folder.resolve()
    try:
        path = (directory / (name or "")).resolve()
    except ValueError as error:  # a null byte
        raise FormatError(f"{name} is not a valid path.") from error
    if not path.is_relative_to(directory):
        raise FormatError(f"{name} is outside the build directory.")
    if not path.is_file():
        raise FormatError(f"{name or 'Its binary'} is missing.")
    return path


def read_artifact(build: Build, cell: Outcome) -> bytes:
    """Raises FormatError unless the binary is unchanged since the build."""
    data = read_binary_file(str(locate_file(build, cell.artifact)))
    if hash_bytes(data) != cell.sha256:
        raise FormatError(f"{cell.artifact} was altered after the build.")
    return data


def _read_path(path: Path) -> list[Build]:
    return [load_build(manifest) for manifest in find_manifests(path) or [path]]


def _check_references(build: Build) -> None:
    manifest = build.manifest
    if any(name != gpu.name for name, gpu in manifest.targets.items()):
        raise UsageError(f"{build.folder / FILE_NAME} is damaged: its targets are inconsistent. Build again.")
    for name, entry in manifest.programs.items():
        if not all(map(_is_valid_recipe, entry.recipes.values())):
            raise UsageError(f"{build.folder / FILE_NAME} is damaged: {name} is inconsistent. Build again.")
    for cell in manifest.cells:
        program, gpu = manifest.programs.get(cell.program), manifest.targets.get(get_processor(cell.target))
        has_program = program and cell.variant in program.variants and cell.variant in program.recipes
        has_gpu = gpu and gpu.wave_sizes and min(gpu.vgpr_granule.values(), default=1) > 0
        modes = {feature + sign for feature in (gpu.features if gpu else ()) for sign in "+-"}
        is_valid = _is_valid_recipe(cell.recipe) and modes.issuperset(cell.target.split(":")[1:])
        if not (has_program and has_gpu and is_valid and cell.toolchain in manifest.toolchains):
            raise UsageError(
                f"{build.folder / FILE_NAME} is damaged: {cell.id} is inconsistent. Build again."
            )


def _is_valid_recipe(recipe: Recipe) -> bool:
    return bool(recipe.sources) and recipe.language in LANGUAGES


def _find_project(build: Build) -> Path:
    """A build from another machine belongs to the current directory or its project, if that has its sources."""
    if _has_source(build, build.project):
        return build.project
    config = find_config(Path.cwd())
    directories = (Path.cwd(), *([config.parent] if config else []))
    return next((directory for directory in directories if _has_source(build, directory)), build.project)


def _has_source(build: Build, directory: Path) -> bool:
    sources = {source for cell in build.manifest.cells for source in cell.recipe.sources}
    return any((directory / source).is_file() for source in sources)


def _migrate_build(build: Build) -> Build:
    """Older manifests have no `Finding.origin`, and on Windows their input paths have backslashes."""
    programs = {
        name: replace(program, inputs=dict(_migrate_inputs(program.inputs)))
        for name, program in build.manifest.programs.items()
    }
    cells = tuple(
        replace(cell, findings=tuple(map(_migrate_finding, cell.findings))) for cell in build.manifest.cells
    )
    return Build(build.folder, replace(build.manifest, programs=programs, cells=cells))


def _migrate_inputs(inputs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for path, digest in inputs.items():
        if not path.endswith("\\templates\\clang\\runtime.h"):  # clforge's own header
            yield path.replace("\\", "/").removeprefix("./"), digest


def _migrate_finding(finding: Finding) -> Finding:
    origin = "coverage" if finding.message.startswith("No binary serves ") else finding.origin
    return replace(finding, origin=origin, file=finding.file and finding.file.replace("\\", "/"))
