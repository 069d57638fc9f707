"""The flags that `build`, `check` and `diagnose` share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, Option

from clforge.cli import completion
from clforge.config.project import Flags
from clforge.config.schema import Extra, Value
from clforge.errors import UsageError
from clforge.model.cell import BackendName
from clforge.model.target import Runtime

Sources = Annotated[
    list[Path] | None,
    Argument(metavar="SOURCE", help="Default: the programs of clforge.toml, or else each source here."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]


def _define(kind: Any, usage: str, help: str, completer: completion.Completer | None = None) -> Any:
    """The annotation of a flag. `usage` is its names and its metavar, as in `--jobs -j N`."""
    names = [token for token in usage.split() if token.startswith("-")]
    metavar = None if kind is bool else usage.split()[-1]
    option = Option(*names, metavar=metavar, help=help, show_default=False, autocompletion=completer)
    return Annotated[kind | None, option]


def _define_choices(name: str, literal: object, help: str) -> Any:
    completer = completion.create_completer(lambda: get_args(literal))
    return _define(list[str], f"{name} LIST", help.format(", ".join(get_args(literal))), completer)


_FLAGS = {
    "targets": _define(
        list[str], "--targets -t LIST", "Such as gfx900,rdna2,'RX 580'. Default: all.", completion.targets
    ),
    "bits": _define(list[str], "--bits LIST", "Widths of the host application: 32, 64. Default: 64."),
    "runtimes": _define_choices("--runtime", Runtime, "Runtimes to cover: {}."),
    "backends": _define_choices("--backend", BackendName, "The compiler backend: {}. Default: clang."),
    "toolchains": _define(list[str], "--toolchain NAME|PATH", "Such as clang-19; repeat for several."),
    "defines": _define(list[str], "-D NAME[=VALUE]", "Define a macro."),
    "matrix": _define(list[str], "--matrix NAME=V1,V2", "Build a binary for each value of a macro."),
    "include": _define(list[str], "-I DIRECTORY", "Add a header search directory."),
    "options": _define(
        str, "--options TEXT", "The options that your host passes to clBuildProgram, or hipcc's."
    ),
    "join": _define(bool, "--join", "Join the sources, in order, into one program."),
    "language": _define(str, "--language opencl|hip", "The source language. Default: by the file's suffix."),
    "kernels": _define(list[str], "--kernels LIST", "Kernels that every binary must have."),
    "wave": _define(int, "--wave 32|64", "The wave size. Default: the target's native size."),
    "cumode": _define(bool, "--cumode/--no-cumode", "CU mode instead of WGP mode, from gfx10."),
    "code_object_version": _define(int, "--code-object-version N", "2 to 6. Default: 5."),
    "source_fallback": _define(
        bool, "--source-fallback/--no-source-fallback", "The host can compile source."
    ),
    "config": _define(Path, "--config FILE", "Use this config file."),
    "no_config": _define(bool, "--no-config", "Use no config file."),
    "programs": _define(list[str], "--program LIST", "Only these programs of the config."),
    "only": _define(list[str], "--only LIST", "Only the cells whose ids match, such as 'blur-gfx10*'."),
    "ignore": _define(list[str], "--ignore LIST", "Rules to suppress.", completion.rules),
    "strict": _define(bool, "--strict/--no-strict", "Treat warnings as errors."),
    "keep": _define_choices("--keep", Extra, "Files to write for each kernel: {}."),
    "out": _define(Path, "--out -o DIRECTORY", "The output directory. Default: build/clforge."),
    "jobs": _define(int, "--jobs -j N", "Parallel jobs. Default: all usable cores."),
    "timeout": _define(float, "--timeout SECONDS", "CPU time limit for each tool. Default: 300."),
    "max_memory": _define(str, "--max-memory SIZE", "Memory limit for each tool. Default: 4G."),
    "cache": _define(bool, "--cache/--no-cache", "Use the build cache. Default: on."),
    "download": _define(bool, "--download/--no-download", "Install a toolchain if needed. Default: on."),
}
_COMMA_LISTS = ("targets", "bits", "runtimes", "backends", "kernels", "programs", "only", "ignore", "keep")


def split_comma_lists(values: list[str] | None) -> list[str]:
    return [item for value in values or () for item in _split_outside_brackets(value, "<>") if item]


def _split_outside_brackets(text: str, extra_brackets: str = "") -> list[str]:
    """A comma inside brackets belongs to its item, as in `reduce<float,256>` or `{1,2},{3,4}`."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{" + extra_brackets[:1]) - (character in ")]}" + extra_brackets[1:])
        if character == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]


def with_project_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all the shared flags, which it receives together in its parameter `flags`."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        command(flags=_parse_flags(values), **arguments)

    first, *others = (value for name, value in signature(command).parameters.items() if name != "flags")
    kind = Parameter.POSITIONAL_OR_KEYWORD
    shared = [Parameter(name, kind, default=None, annotation=hint) for name, hint in _FLAGS.items()]
    parameters = [first, *shared, *others]
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _parse_flags(values: dict[str, Any]) -> Flags:
    values |= {name: split_comma_lists(values[name]) for name in _COMMA_LISTS if name in values}
    if "bits" in values:
        if not set(values["bits"]) <= {"32", "64"}:
            raise UsageError(f"--bits takes 32, 64 or 32,64, not {','.join(values['bits'])}.")
        values["bits"] = [int(width) for width in values["bits"]]
    if "defines" in values:
        parts = (define.partition("=") for define in values["defines"])
        values["defines"] = {name: value if equals else "1" for name, equals, value in parts}
    if "matrix" in values:
        values["matrix"] = dict(map(_parse_matrix_axis, values["matrix"]))
    return cast(Flags, values)


def _parse_matrix_axis(text: str) -> tuple[str, list[Value]]:
    name, _, listed = text.partition("=")
    if not all(values := _split_outside_brackets(listed)):
        raise UsageError(f"--matrix takes NAME=V1,V2, such as UNROLL=1,2,4, not {text}.")
    booleans: dict[str, Value] = {"true": True, "false": False}
    return name, [booleans.get(value, value) for value in values]
