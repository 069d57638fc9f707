"""Runs clang's preprocessor with the predefined macros of one GPU and one kind of driver."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from clforge.builds.drivers import CLANG_DRIVERS, DriverKind
from clforge.catalog import Catalog
from clforge.errors import MachineError
from clforge.files import hash_bytes
from clforge.llvm.command import Commands
from clforge.llvm.preprocess import get_dependency_arguments, parse_dependency_file
from clforge.model.cell import Recipe, Toolchain
from clforge.model.target import Target
from clforge.process import Runner, create_temporary_directory
from clforge.source.language import OPENCL
from clforge.source.options import get_driver_arguments, iter_macros, parse_options

_BASE_PROCESSOR = "gfx900"  # for a device that the toolchain does not know
_CLANG_MACROS = ("__AMDGCN__", "__AMDGPU__", "__clang__", "__clang_major__", "__llvm__", "__GNUC__")
# Their values depend on the processor in ways that the catalog does not record.
_PROCESSOR_DEPENDENT = re.compile(
    r"__has_builtin|__HAS_\w+|FP_FAST_FMAF?|__amdgcn_\w+|__AMDGCN_CUMODE__|__gfx|__GFX"
)
# A flattened source has other file names.
_FIXED_MACROS = ("__FILE__", "__FILE_NAME__", "__BASE_FILE__", "__DATE__", "__TIME__", "__TIMESTAMP__")
_TOKEN = re.compile(
    rb""""(?:\\.|[^"\n])*+"|'(?:\\.|[^'\n])*+'|\w+|<<=|>>=|([-+&|<>])\1|->|[-+*/%&|^<>=!]=|\S"""
)


@dataclass(frozen=True)
class Environment:
    """Approximates the compiler of a driver. Two are equal if the source cannot distinguish them."""

    processor: str
    used_macros: tuple[tuple[str, str], ...]  # those of `macros` that the source names
    target_macros: tuple[tuple[str, str], ...]  # those of `used_macros` that the driver may lack
    macros: dict[str, str] = field(compare=False)  # those that differ between drivers and GPUs


class Preprocessed(NamedTuple):
    token_digest: str | None  # None after an error
    files: list[Path]


class Preprocessor:
    def __init__(self, toolchain: Toolchain, catalog: Catalog) -> None:
        self.toolchain, self._catalog, self._runner = toolchain, catalog, Runner()

    def get_target_macros(self, gpu: Target) -> dict[str, str]:
        """clang defines these, but AMD's runtime can lose them to its precompiled header."""
        macros = {f"__{name}__".replace("-", "_"): "1" for name in (gpu.name, gpu.family)}
        macros |= dict.fromkeys(("__amdgcn_processor__", "__amdgcn_target_id__"), f'"{gpu.name}"')
        names = (name for name in self.toolchain.details["target_macros"].split() if "WAVEFRONT_SIZE" in name)
        return macros | dict.fromkeys(names, str(gpu.wave_sizes[0]))

    def make_environment(
        self, gpu: Target | None, driver: DriverKind, identifiers: Collection[str]
    ) -> Environment:
        """`gpu` is None for an unknown device. `identifiers` are those of the source."""
        runtime_macros = OPENCL.get_predefined_macros(gpu or self._catalog[_BASE_PROCESSOR])
        macros, target_macros = {name: str(value) for name, value in runtime_macros.items()}, {}
        if driver in CLANG_DRIVERS:
            target_macros = self.get_target_macros(gpu) if gpu else {}
            macros |= dict.fromkeys((*_CLANG_MACROS, "__AMD__"), "1") | target_macros
        elif gpu or driver == "hsail":
            names = ("AMD", "GPU", *((gpu.name, *gpu.device_names[:1]) if gpu and not gpu.covers else ()))
            macros |= {f"__{name}__": "1" for name in names}
        else:
            macros["__OPENCL_VERSION__"] = "120"
        processor = _BASE_PROCESSOR
        if gpu and target_macros and any(map(_PROCESSOR_DEPENDENT.fullmatch, identifiers)):
            processor = gpu.name if gpu.name in self.toolchain.targets and not gpu.covers else processor
            identifiers = {*identifiers, *target_macros}
        used = tuple((name, value) for name, value in macros.items() if name in identifiers)
        return Environment(processor, used, tuple(item for item in used if item[0] in target_macros), macros)

    def preprocess_project(self, project: Path, recipe: Recipe, environment: Environment) -> Preprocessed:
        options = (
            option for option in parse_options(recipe.options).options if option.arguments[0] != "-mllvm"
        )
        return self._run_clang(
            project, replace(recipe, options=get_driver_arguments(options)), environment, {}
        )

    def preprocess_text(
        self, text: bytes, options: Collection[str], environment: Environment
    ) -> Preprocessed:
        """In an empty directory, as a driver does."""
        with create_temporary_directory() as directory:
            Path(directory, "source.cl").write_bytes(text)
            recipe = Recipe(("source.cl",), options=tuple(options))
            return self._run_clang(
                Path(directory), recipe, environment, dict.fromkeys(dict(environment.target_macros))
            )

    def _run_clang(
        self, directory: Path, recipe: Recipe, environment: Environment, overrides: Mapping[str, None]
    ) -> Preprocessed:
        processor, commands = environment.processor, Commands(self.toolchain, recipe, self._catalog)
        predefined = (*_CLANG_MACROS, "__AMD__", *self.get_target_macros(self._catalog[processor]))
        macros: dict[str, str | None] = {
            **dict.fromkeys(predefined),
            **environment.macros,
            **dict.fromkeys(_FIXED_MACROS, '""'),
            **overrides,
        }
        kept = {*dict(iter_macros(recipe)), *(name for name in _CLANG_MACROS if macros[name])}
        arguments = [
            argument
            for name, value in macros.items()
            if name not in kept
            for argument in (f"-U{name}", *([f"-D{name}={value}"] if value else []))
        ]
        with create_temporary_directory() as scratch:
            output, dependencies = Path(scratch, "output"), Path(scratch, "dependencies")
            command = (
                *commands.get_compiler_command(processor, libraries=False),
                *("-E", "-P", "-w", *get_dependency_arguments(dependencies), *arguments),
                *commands.source_arguments,
            )
            run = self._runner.run(command, directory, stdout=output)
            if run.ending != "exited":
                raise MachineError(f"clang could not preprocess {recipe.sources[-1]}: {run.ending}.")
            tokens = b"\0".join(match[0] for match in _TOKEN.finditer(output.read_bytes()))
            builtin_directories = (self.toolchain.details["headers"], *commands.headers.directories)
            paths = (directory / name for name in parse_dependency_file(dependencies))
            files = [path for path in paths if not any(map(path.is_relative_to, builtin_directories))]
        return Preprocessed(hash_bytes(tokens) if run.succeeded else None, files)
