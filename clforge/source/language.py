"""The source languages, and what clang needs to compile each."""

from collections.abc import Callable, Collection, Iterable
from typing import Literal

from msgspec import Struct

from clforge.model.target import Runtime, Target

TRIPLE = "amdgcn-amd-amdhsa"
LanguageName = Literal["opencl", "hip"]


class Language(Struct, frozen=True):
    name: str  # the value of `Recipe.language`
    title: str
    suffixes: tuple[str, ...]
    preprocessed_suffix: str
    object_arguments: tuple[str, ...]  # stop before the link
    runtimes: tuple[Runtime, ...]
    host_bits: tuple[int, ...]
    standard_prefix: str  # of the option that names a standard; one of another language is dropped
    standards: tuple[str, ...]  # as options; the default comes first
    default_arguments: tuple[str, ...]  # what the runtime passes to every compile
    get_target_arguments: Callable[[str], tuple[str, ...]]  # selects this language and a target id
    get_predefined_macros: Callable[[Target], dict[str, int]]  # those of the runtime, which clang lacks
    has_source_fallback: bool = False  # its runtimes can compile source

    def select_runtimes(self, runtimes: Iterable[Runtime]) -> tuple[Runtime, ...]:
        """A project names the runtimes of all its languages in one list."""
        return tuple(runtime for runtime in runtimes if runtime in self.runtimes)


def _get_opencl_macros(gpu: Target) -> dict[str, int]:
    macros = {"__OPENCL_VERSION__": 120 if gpu.name.startswith(("gfx6", "gfx7", "gfx8")) else 200}
    return macros | {"__IMAGE_SUPPORT__": 1} if gpu.images else macros


OPENCL = Language(
    name="opencl",
    title="OpenCL C",
    suffixes=(".cl", ".opencl"),
    preprocessed_suffix=".cl",
    object_arguments=("-c",),
    runtimes=("rocm", "windows", "amdgpu-pro"),
    host_bits=(32, 64),
    standard_prefix="-cl-std=",
    standards=("-cl-std=CL1.2", "-cl-std=CL2.0", "-cl-std=CL3.0"),
    default_arguments=("-cl-kernel-arg-info",),
    get_target_arguments=lambda target: ("-x", "cl", "-target", TRIPLE, f"-mcpu={target}"),
    get_predefined_macros=_get_opencl_macros,
    has_source_fallback=True,
)
HIP = Language(
    name="hip",
    title="HIP",
    suffixes=(".hip",),
    preprocessed_suffix=".hipi",
    object_arguments=("-S", "-Xclang", "-emit-obj"),  # with -c, clang links device code
    runtimes=("hip",),
    host_bits=(64,),
    standard_prefix="-std=",
    standards=("-std=c++17", "-std=c++14", "-std=c++20"),
    # The default id is a hash of the source and output paths. Tests pass arguments by name.
    default_arguments=("-cuid=clforge", "-fhip-kernel-arg-name"),
    get_target_arguments=lambda target: (
        *("-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output"),
        f"--offload-arch={target}",
    ),
    get_predefined_macros=lambda _gpu: {},
)
LANGUAGES = {language.name: language for language in (OPENCL, HIP)}
SOURCE_SUFFIXES = tuple(suffix for language in LANGUAGES.values() for suffix in language.suffixes)


def infer_language(source: str) -> Language:
    """By suffix, also under an editor's `.txt`. Any other file is OpenCL C."""
    name = source.lower().removesuffix(".txt")
    return next((language for language in LANGUAGES.values() if name.endswith(language.suffixes)), OPENCL)


def describe_unused_runtime(runtimes: Iterable[Runtime], languages: Collection[str]) -> str | None:
    """Naming a runtime that no program's language has would require nothing."""
    for language in LANGUAGES.values():
        if languages and language.name not in languages and (unused := language.select_runtimes(runtimes)):
            return f"The runtime {unused[0]} is for {language.title} programs, and there is none."
    return None


def format_suffixes() -> str:
    return f"{', '.join(SOURCE_SUFFIXES[:-1])} or {SOURCE_SUFFIXES[-1]}"
