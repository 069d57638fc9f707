"""The clang command lines of a recipe. `get_build_command` defines the binary; the others are parts of it."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from clforge.llvm.headers import find_headers
from clforge.llvm.options import translate_options
from clforge.model.cell import Cell, Recipe, Toolchain
from clforge.model.target import Target, get_processor
from clforge.source.language import HIP, LANGUAGES, OPENCL
from clforge.source.options import iter_macros, parse_options
from clforge.source.raw_string import get_unwrapped_path

# Unoptimized IR, with its use-list order, which also affects the optimizer.
EMIT_IR = ("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-Xclang", "-emit-llvm-uselists")

_WAVE_MACRO = "__AMDGCN_WAVEFRONT_SIZE"  # HIP's device header needs it, and LLVM 22 no longer defines it


def records_uniform_work_groups(toolchain: Toolchain) -> bool:
    """From code object version 5 on, the runtime reads this only from the metadata. LLVM writes it from 16 on."""
    version = toolchain.version if toolchain.backend == "clang" else toolchain.details.get("clang")
    return not version or int(version.partition(".")[0]) >= 16


class Commands:
    def __init__(self, toolchain: Toolchain, recipe: Recipe, gpus: Mapping[str, Target]) -> None:
        """`gpus` is a catalog, or the `targets` of a manifest."""
        self.toolchain, self.recipe, self.gpus = toolchain, recipe, gpus
        self.language = LANGUAGES[recipe.language]
        self.options = translate_options(recipe.options, self.language)
        self.headers = find_headers(toolchain, self.language)
        if self.language is HIP and recipe.sources[-1].endswith(
            HIP.preprocessed_suffix
        ):  # it has the headers
            self.headers = replace(self.headers, flags=(*self.headers.flags, "-nogpuinc"), arguments=())
        self.is_optimized = parse_options(recipe.options).is_optimized
        self.flags = self._get_flags()
        *included_sources, main_source = recipe.sources
        self.source_arguments = (
            *self.headers.arguments,
            *(f"-I{directory}" for directory in recipe.include),
            *self.options.preprocessor,
            *(f"-D{name}={value}" for name, value in recipe.defines),
            *_get_remap_arguments(recipe),
            *(argument for source in included_sources for argument in ("-include", source)),
            main_source,
        )

    @staticmethod
    def from_cell(cell: Cell) -> Commands:
        return Commands(cell.toolchain, cell.recipe, {cell.gpu.name: cell.gpu})

    def get_build_command(self, target: str, output: str) -> tuple[str, ...]:
        """The single call that writes a cell's binary."""
        return (*self.get_compiler_command(target), *self.get_input_arguments(target), "-o", output)

    def get_compiler_command(self, target: str, *, libraries: bool = True) -> tuple[str, ...]:
        """clang and its flags, without inputs, action or output."""
        details = self.toolchain.details
        linker_directory = Path(details["linker"]).parent
        return (
            self.toolchain.path,
            *self.language.get_target_arguments(target),
            f"--rocm-device-lib-path={details['device_libs']}" if libraries else "-nogpulib",
            *(() if linker_directory == Path(details["bin"]) else (f"-B{linker_directory}",)),
            *self.flags,
        )

    def get_runtime_macros(self, target: str) -> dict[str, int]:
        gpu = self.gpus[get_processor(target)]
        macros = self.language.get_predefined_macros(gpu)
        if self.headers.is_device_only and _WAVE_MACRO not in self.toolchain.details["target_macros"].split():
            return macros | {_WAVE_MACRO: self.recipe.wave or gpu.wave_sizes[0]}
        return macros

    def get_input_arguments(self, target: str) -> tuple[str, ...]:
        """The runtime's macros, unless the user sets them, then the user's macros and files."""
        user_macros, macros = dict(iter_macros(self.recipe)), self.get_runtime_macros(target)
        defines = (f"-D{name}={value}" for name, value in macros.items() if name not in user_macros)
        return (*defines, *self.source_arguments)

    @property
    def can_link_separately(self) -> bool:
        """Some releases and forks generate HIP's code in the linker, so only tested ones qualify."""
        details, major = self.toolchain.details, self.toolchain.version.partition(".")[0]
        is_tested = self.language is OPENCL or (details["vendor"] != "AMD" and major in ("19", "22"))
        return is_tested and self.options.shareable and bool(details["link"])

    def get_link_command(self, target: str, object_file: Path, output: Path) -> tuple[str, ...]:
        """The linker call of the build command, as the probe recorded it. Running it directly saves a process."""
        replacements = {
            "probe.hsaco": str(output),
            "-plugin-opt=mcpu=gfx900": f"-plugin-opt=mcpu={get_processor(target)}",
        }
        arguments = (
            str(object_file) if argument.endswith(".o") else replacements.get(argument, argument)
            for argument in shlex.split(self.toolchain.details["link"])
        )
        return (*arguments, "--threads=1")  # other jobs use the other cores

    def _get_flags(self) -> tuple[str, ...]:
        recipe, options = self.recipe, parse_options(self.recipe.options)
        has_standard = any(
            option.startswith(self.language.standard_prefix) for option in self.options.compiler
        )
        flags = [
            *([] if options.optimization_option else ["-O3"]),
            *([] if has_standard else [self.language.standards[0]]),
            *self.language.default_arguments,
            *self.headers.flags,
            f"-mcode-object-version={recipe.code_object_version}",
            *("-mllvm", "-amdgpu-internalize-symbols"),
            *(["-mwavefrontsize64"] if recipe.wave == 64 else []),
            *(["-mcumode"] if recipe.cumode else []),
        ]
        if options.has_debug_info:  # keep this machine's directories out of the binary
            flags += [
                "-fdebug-compilation-dir=.",
                f"-fdebug-prefix-map={self.toolchain.details['headers']}=clang",
                *(f"-fdebug-prefix-map={directory}=clforge" for directory in self.headers.directories),
            ]
        return (*flags, *self.options.compiler)


def _get_remap_arguments(recipe: Recipe) -> Iterator[str]:
    """clang reads the text of a raw string from a copy, and reports it under the name of the original."""
    for source, digest in recipe.raw_strings:
        yield from ("-Xclang", "-remap-file", "-Xclang", f"{source};{get_unwrapped_path(digest)}")
