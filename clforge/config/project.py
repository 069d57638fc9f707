"""Merges the config file, the sources and the flags into one project."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.config.arguments import PathLike as PathLike
from clforge.config.arguments import normalize_flags, to_list
from clforge.config.matrix import apply_matrix_flags, check_exclusions
from clforge.config.programs import create_programs, find_owning_programs, get_programs
from clforge.config.reader import convert, find_config, require_unicode
from clforge.config.schema import Config, ProgramTable, Settings, Value
from clforge.config.workspace import Workspace, expand_home, load_workspace
from clforge.config.workspace import normalize_path as normalize_path
from clforge.errors import UsageError, format_suggestion
from clforge.files import hash_bytes, read_text
from clforge.model.manifest import ConfigFile
from clforge.sizes import parse_size
from clforge.source.language import describe_unused_runtime, format_suffixes
from clforge.source.options import parse_options, split_options

_MIN_MEMORY_BYTES = 1 << 20
_UNHASHED_KEYS = ("package", "out", "jobs", "timeout", "max_memory", "keep")


class Flags(TypedDict, total=False):
    """The flags of `build`, `check` and `diagnose`. Each overrides the config file."""

    config: PathLike
    no_config: bool
    join: bool
    language: str
    programs: Sequence[str]
    only: Sequence[str]  # patterns for cell ids
    targets: Sequence[str]
    bits: Sequence[int]
    runtimes: Sequence[str]
    backends: Sequence[str]
    toolchains: Sequence[PathLike]
    defines: Mapping[str, Value]
    matrix: Mapping[str, Sequence[Value]]
    include: Sequence[PathLike]
    options: str
    kernels: Sequence[str]
    wave: int
    cumode: bool
    code_object_version: int
    ignore: Sequence[str]
    source_fallback: bool
    keep: Sequence[str]
    out: PathLike
    jobs: int
    timeout: float
    max_memory: str | int
    strict: bool
    cache: bool
    download: bool


class Project(Struct, frozen=True):
    directory: Path
    config: Config  # with the flags and the named sources applied
    origin: str  # the prefix of an error message about the config
    overrides: Settings  # from the flags; applied after everything in the config
    catalog: Catalog
    max_memory: int
    only: tuple[str, ...]
    cache: bool
    download: bool
    file: ConfigFile | None = None
    standalone_programs: frozenset[str] = frozenset()  # named sources that get no settings from the config
    is_partial: bool = False  # the flags or the named sources select only some of the config's cells
    notes: tuple[str, ...] = ()  # which config applies to the named sources

    @property
    def out(self) -> Path:
        return self.directory / normalize_path(self.config.out)

    def output_path(self, name: str) -> str:
        """The path of an output file, relative to the project directory."""
        return f"{normalize_path(self.config.out)}/{name}"


def load_project(sources: Sequence[PathLike], flags: Flags) -> Project:
    flags = normalize_flags(flags, Flags)
    paths, join = [expand_home(source).absolute() for source in sources], flags.get("join", False)
    nearest = _load_nearest_workspace(flags)
    workspace, owners = _find_source_workspace(nearest, paths, flags)
    file, directory, config = workspace.file, workspace.directory, workspace.config
    origin = f"{file}: " if file else ""

    listed = get_programs(workspace) if owners or not sources else {}
    all_programs = () if join and not config.program else tuple(listed)
    if sources:
        listed = {name: listed[name] for name in owners}
    elif not listed:
        raise UsageError(
            f"Nothing to build: {directory} has no {format_suffixes()} file. Name a source, or run `clforge init`."
        )
    elif join and not config.program:
        listed = create_programs([table.sources[0] for table in listed.values()], join=True)
    owned_paths = set().union(*owners.values())
    other_paths = [_to_project_path(path, directory) for path in paths if path not in owned_paths]
    unlisted = create_programs(other_paths, join=join, existing=listed) if other_paths else {}
    for name, program in listed.items():
        check_exclusions(program, f"{origin}program.{name}.")

    values = _to_config_values(flags, directory)
    if sources and workspace is not nearest:
        values.setdefault("out", _to_project_path(nearest.out, directory))  # where the next command looks
    overrides = convert(
        {key: values.pop(key) for key in Settings.__struct_fields__ if key in values}, Settings, ""
    )
    programs = _apply_program_flags(listed | unlisted, flags, overrides)
    if config.targets == Config().targets and (targets := _find_offload_targets(config, programs, overrides)):
        values.setdefault("targets", targets)
    flag_config = convert(values, Config, "")
    config = replace(config, program=programs, **{key: getattr(flag_config, key) for key in values})
    require_unicode(config, overrides)
    for name, program in programs.items():
        for source in program.sources:
            _check_source(
                directory, source, f"{origin}program.{name}.sources: " * bool(file and name in listed)
            )
    languages = {
        table.get_language().name for table in (*programs.values(), *workspace.config.program.values())
    }
    if message := describe_unused_runtime(config.runtimes, languages):
        raise UsageError(message)
    standalone_programs = frozenset(() if "config" in flags else unlisted)
    return Project(
        directory=directory,
        origin=origin,
        config=config,
        overrides=overrides,
        catalog=(workspace if file else nearest).catalog,
        max_memory=_parse_memory_limit(config.max_memory, "" if "max_memory" in flags else origin),
        only=tuple(flags.get("only", ())),
        cache=flags.get("cache", True),
        download=flags.get("download", not os.environ.get("CLFORGE_NO_DOWNLOAD")),
        file=ConfigFile(file.name, hash_config(workspace.config, directory), all_programs) if file else None,
        standalone_programs=standalone_programs,
        is_partial=bool(owners) or "programs" in flags or "only" in flags,
        notes=(
            *([f"Using the settings of {', '.join(owners)} in {file}."] if owners else ()),
            *(
                f"{path} is in no program of {file or nearest.file}, so it gets none of that file's settings."
                for path in (other_paths if standalone_programs and (file or nearest.file) else ())
            ),
        ),
    )


def _load_nearest_workspace(flags: Flags) -> Workspace:
    if not flags.get("no_config"):
        return load_workspace(flags.get("config"))
    if "config" in flags:
        raise UsageError("--config and --no-config exclude each other.")
    return Workspace(None, Path.cwd(), Config())


def _find_source_workspace(
    nearest: Workspace, sources: Sequence[Path], flags: Flags
) -> tuple[Workspace, dict[str, set[Path]]]:
    """The workspace whose settings apply to the named `sources`, and its programs that list them."""
    join = flags.get("join", False)
    owners = find_owning_programs(nearest, sources, join=join) if sources else {}
    if not sources or "config" in flags or flags.get("no_config"):
        return nearest, owners
    candidates = [(nearest, owners)] if owners else []
    owned = set().union(*owners.values())
    directories = {source.parent.resolve() for source in sources if source not in owned}
    for file in sorted(
        {file for directory in directories if (file := find_config(directory))} - {nearest.file}
    ):
        workspace = load_workspace(file)
        if owners := find_owning_programs(workspace, sources, join=join):
            candidates.append((workspace, owners))
    if len(candidates) > 1:
        files = " and ".join(str(workspace.file) for workspace, _ in candidates)
        raise UsageError(f"The sources belong to {files}. Build them separately, or pass --no-config.")
    return candidates[0] if candidates else (Workspace(None, Path.cwd(), Config()), {})


def _apply_program_flags(
    programs: dict[str, ProgramTable], flags: Flags, overrides: Settings
) -> dict[str, ProgramTable]:
    for name in flags.get("programs", ()):
        if name not in programs:
            raise UsageError(f"There is no program '{name}'.{format_suggestion(name, programs)}")
    axes: dict[str, list[object]] = {
        name: to_list(values) for name, values in flags.get("matrix", {}).items()
    }
    table = convert({"sources": [""], "matrix": axes, "language": flags.get("language")}, ProgramTable, "")
    matrix = table.matrix
    for name in matrix.keys() & overrides.defines.keys():
        raise UsageError(f"Both -D and --matrix set {name}. Remove one of them.")
    replaced = {key: getattr(table, key) for key in ("source_fallback", "language") if key in flags}
    return {
        name: replace(apply_matrix_flags(programs[name], matrix, overrides.defines), **replaced)
        for name in flags.get("programs") or programs
    }


def _find_offload_targets(
    config: Config, programs: dict[str, ProgramTable], overrides: Settings
) -> list[str]:
    """The targets that hipcc's `--offload-arch` names in the options."""
    tables = (config, *programs.values(), overrides)
    options = (
        option for table in tables for option in parse_options(split_options(table.options)).select("target")
    )
    return [target for option in options for target in option.text.partition("=")[2].split(",")]


def hash_config(config: Config, directory: Path) -> str:
    """Changes with every setting that requires a rebuild, and not with comments or layout."""
    settings = {k: v for k, v in msgspec.to_builtins(config).items() if k not in _UNHASHED_KEYS}
    for program in settings.get("program", {}).values():
        program.pop("test", None)
    tables = [directory / normalize_path(path) for path in config.target_files]
    return hash_bytes(msgspec.json.encode([settings, [read_text(path) for path in tables if path.is_file()]]))


def _to_project_path(path: PathLike, directory: Path) -> str:
    """Convert a path relative to the current directory into one relative to the project `directory`."""
    absolute = expand_home(path).absolute()
    return str(absolute.relative_to(directory) if absolute.is_relative_to(directory) else absolute)


def _to_config_values(flags: Flags, directory: Path) -> dict[str, Any]:
    values: dict[str, Any] = {key: value for key, value in flags.items() if key in Config.__struct_fields__}
    if "out" in values:
        values["out"] = _to_project_path(values["out"], directory)
    if "include" in values:
        values["include"] = [_to_project_path(path, directory) for path in values["include"]]
    if "toolchains" in values:
        values["toolchains"] = [
            str(Path(name).absolute() if Path(name).exists() else name) for name in values["toolchains"]
        ]
    return values


def _check_source(directory: Path, source: str, prefix: str) -> None:
    path = directory / normalize_path(source)
    if path.exists() and not path.is_file():
        raise UsageError(f"{prefix}{source} is not a file. Name the source files themselves.")
    if path.suffix.lower() == ".toml":
        raise UsageError(f"{prefix}{source} is not a source. Name a config with --config.")
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError as error:
        hint = format_suggestion(path.name, (other.name for other in path.parent.glob("*")))
        if re.fullmatch(r"(gfx|[rc]dna)[^.]+", source, re.IGNORECASE):
            hint = " If it is a target, give all targets to --targets, with commas and no spaces."
        raise UsageError(f"{prefix}Cannot read {source}: {error.strerror}.{hint}") from error
    if b"\0" in start:
        raise UsageError(
            f"{prefix}{source} is UTF-16 or a binary file. Compilers need text: save it as UTF-8."
        )


def _parse_memory_limit(size: str | int, prefix: str) -> int:
    try:
        limit = parse_size(size)
    except ValueError as error:
        raise UsageError(f"{prefix}max_memory: {error}.") from error
    if limit < _MIN_MEMORY_BYTES:
        raise UsageError(f"{prefix}max_memory: {size} means {limit} bytes. Add a unit, as in 2G or 512M.")
    return limit
