"""Translates the options of clBuildProgram and hipcc into clang's."""

import re
from functools import cache

from msgspec import Struct

from clforge.errors import UsageError
from clforge.llvm.rules import COMPILE_WARNING
from clforge.model.finding import Finding
from clforge.source.language import HIP, OPENCL, Language
from clforge.source.options import CompilerOptions, parse_options

_DROPPED_OPTION_WARNINGS = {
    "-legacy": "-legacy selects the driver's old AMDIL compiler. clang has none, so the option was dropped.",
    "-m32": "-m32 was dropped: clang writes only 64-bit code for these GPUs. For a 32-bit host, use --bits 32.",
    "-x clc++": "-x clc++ selects a dialect that only AMD's old compiler has, so the option was dropped.",
    "-fgpu-rdc": "-fgpu-rdc was dropped: a module is a whole program. Join the sources that call each other.",
    "-fuse-native": (
        "-fuse-native was dropped, because it needs the runtime's separate link step. The binary keeps the "
        "precise functions: call native_sin and the like for the fast ones."
    ),
}
_REJECTED_OPTION_ERRORS = {
    r"-cl-nv-.*": "The option {} is NVIDIA's, and AMD's runtime rejects it. Leave it out.",
    r"-gsplit-dwarf(=.*)?|-[fg]record-(command-line|gcc-switches)": (
        "The option {} would put the path of a temporary file into each binary. Leave it out."
    ),
    r"-(o|c|S|E|M.*|x.*|emit-llvm|fsyntax-only|mcpu=.*|march=.*|-?target(=.*)?|-offload-arch=.*)": (
        "clforge sets what the option {} sets. Leave it out, and use --targets or --out."
    ),
}


class ClangOptions(Struct, frozen=True):
    preprocessor: tuple[str, ...]
    compiler: tuple[str, ...]
    shareable: bool
    cacheable: bool
    findings: tuple[Finding, ...]


@cache
def translate_options(arguments: tuple[str, ...], language: Language = OPENCL) -> ClangOptions:
    options = parse_options(arguments)
    preprocessor: list[str] = []
    compiler: list[str] = []
    warnings: list[str | None] = []
    dropped = options.select("target", "host") if language is HIP else []
    for option in options.options:
        if option.kind == "macro":
            preprocessor += option.arguments
        elif option.kind in ("include_directory", "include"):
            preprocessor += (argument.replace("\\", "/") for argument in option.arguments)
        elif option.kind == "standard" and not option.text.startswith(language.standard_prefix):
            continue  # a project's top-level options may be for the other language
        elif option.kind == "driver" or option in dropped:
            warnings.append(_DROPPED_OPTION_WARNINGS.get(option.text.partition("=")[0]))
        elif re.fullmatch(r"-O[4-9]", option.text):
            warnings.append(f"clang has no {option.text}, so -O3 was used. AMD documents -O5 as -Os.")
            compiler.append("-O3")
        else:
            for pattern, message in _REJECTED_OPTION_ERRORS.items():
                if re.fullmatch(pattern, option.text):
                    raise UsageError(message.format(option.text))
            compiler += option.arguments
    findings = tuple(Finding(COMPILE_WARNING.id, "warning", text) for text in dict.fromkeys(warnings) if text)
    kept = CompilerOptions(tuple(option for option in options.options if option not in dropped))
    return ClangOptions(tuple(preprocessor), tuple(compiler), kept.is_shareable, kept.is_cacheable, findings)
