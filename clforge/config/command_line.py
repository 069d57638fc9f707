"""Converts a project and its flags back into arguments of `clforge build`."""

from collections.abc import Iterator, Mapping
from typing import Any

from clforge.config.arguments import to_list
from clforge.config.project import Flags, Project

# These select cells or resources, and do not change the result of a cell.
_OMITTED_FLAGS = ("programs", "only", "out", "jobs", "cache", "download")
_OPTION_NAMES = frozendict(
    runtimes="--runtime", backends="--backend", toolchains="--toolchain", defines="-D", include="-I"
)
_NEGATABLE_FLAGS = ("cumode", "source_fallback", "strict")


def format_arguments(project: Project, flags: Flags, *, has_sources: bool) -> tuple[str, ...]:
    """Return the arguments that plan the same cells when they are run in the project's directory."""
    is_in_config = project.file and not project.standalone_programs and not flags.get("config")
    programs = project.config.program.values() if has_sources and not is_in_config else ()
    arguments = [source for program in programs for source in program.sources]
    # The project has the paths relative to its directory.
    paths = {
        "config": project.file and project.file.name,
        "include": project.overrides.include,
        "toolchains": project.config.toolchains,
    }
    for name, value in flags.items():
        if name not in _OMITTED_FLAGS and value is not None:
            arguments += _format_flag(name, paths.get(name, value))
    return tuple(arguments)


def _format_flag(name: str, value: Any) -> Iterator[str]:
    option = _OPTION_NAMES.get(name, f"--{name.replace('_', '-')}")
    if isinstance(value, bool):
        if value or name in _NEGATABLE_FLAGS:
            yield option if value else f"--no-{option[2:]}"
    elif isinstance(value, Mapping):
        for key, values in value.items():
            texts = (_format_value(item, is_matrix=name == "matrix") for item in to_list(values))
            yield from (option, f"{key}={','.join(texts)}")
    else:
        for item in to_list(value):
            yield from (option, str(item))


def _format_value(value: object, *, is_matrix: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower() if is_matrix else str(int(value))
    return str(value)
