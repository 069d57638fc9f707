"""The parser of compiler options, as a host passes them to clBuildProgram or a build system to hipcc."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct

from clforge.errors import UsageError
from clforge.model.cell import Recipe

type OptionKind = Literal[
    "macro",
    "include_directory",  # -I
    "include",  # the other options that name a header or a header directory
    "optimization",
    "standard",
    "setting",  # has an equivalent config key, such as `wave`
    "warning",
    "debug",
    "driver",  # read by the driver, with no effect on clang's code
    "target",  # hipcc's --offload-arch
    "host",  # hipcc's options for host code, linking and bundling
    "other",
]

_JOINED_FLAGS = ("-D", "-U", "-I")
_INCLUDE_FLAGS = ("-include", "-imacros", "-isystem", "-iquote")
_SEPARATE_FLAGS = (*_INCLUDE_FLAGS, "-mllvm", "-Xclang", "-Xlinker", "-Xarch_host", "-x")
# What AMD's runtime compiles with in place of these options.
_EQUIVALENT_OPTIONS = {
    "-cl-std=CL1.0": "-cl-std=CL1.2",
    "-cl-std=CL1.1": "-cl-std=CL1.2",
    "-mno-image-support": "-U__IMAGE_SUPPORT__",
}
# Outside quotes, as text that was copied from a web page has them: Unicode spaces, also those of zero width.
_QUOTED_OR_SPACE = re.compile(r"""(\\["']|"(?:\\"|[^"])*+"|'[^']*')|[\s\u180e\u200b\u2060\ufeff]""")
SETTINGS_BY_OPTION: dict[str, dict[str, int | None]] = {
    "-mwavefrontsize64": {"wave": 64},
    "-mno-wavefrontsize64": {"wave": None},
    "-mcumode": {"cumode": True},
    "-m-cumode": {"cumode": True},
    "-mno-cumode": {"cumode": False},
    **{f"-{m}code-object-version={n}": {"code_object_version": n} for m in ("", "m") for n in range(2, 7)},
}
_KIND_PATTERNS: dict[OptionKind, str] = {
    "macro": r"-[DU].+",
    "include_directory": r"-I.+",
    "include": rf"({'|'.join(_INCLUDE_FLAGS)}) .+",
    "optimization": r"-O.*|-cl-opt-disable",
    "standard": r"-cl-std=.*|-std=(c|gnu)\+\+\w+",
    "setting": "|".join(SETTINGS_BY_OPTION),
    "warning": r"-w|-W[\w=+-]+|-pedantic|-ferror-limit=\d+",
    "debug": r"-g.*",
    # The options of AMD's runtime (OPTIONS.def in ROCm 6 and 7) that it does not pass on to clang.
    "driver": (
        r"-f(no-)?((only-)?bin-.*|sc-.*|alias|per-pointer-uav|(user|lib)-no-inline|def-res-id|stack-uav"
        r"|(macro|debug|multi-level)-call|enable-dump|(use|force)-jit|force-llvm|disable-avx|(mad|fma)-enable)"
        r"|-m(32|64|image-support|(no-)?(fast-fmaf?|small-global-objects))|-x cl(c(\+\+)?)?|-Wh,.*"
        r"|-(legacy|time|use-debugil|kernel-cache[\w-]*|print-compile-phases|cl-internal-kernel|sc-xnack-iommu"
        r"|force-wave-size-32|force-wgp-mode|xnack|save-temps(-all)?|frontend|fuse-native|wgs|buildlog"
        r"|(just-)?kernel|dump-(prefix|flags)|srt|apt|unroll-(count|threshold|allow-partial)|licm|mem2reg|aa|ebb"
        r"|bfo|memcombine-max-vec-gen|SRAE-threshold|(prt-opt-)?liveness|fdiv2fmul|stack-alignment|slc|scras"
        r"|scopt|(il[csk]|wok)th|lower-(atomics|pipe-builtins))(=.*)?"
        r"|--(force_disable_spir|single_precision_constant|precise_fp32_divide_sqrt)"
    ),
    "target": r"--(offload-arch|amdgpu-target|cuda-gpu-arch|gpu-architecture)=.+",
    "host": (
        r"-(c|x hip|shared|pthread|pipe|fPI[CE]|fpi[ce]|f(no-)?gpu-rdc|Xarch_host .*|Wl,.*|[lL].+)|-m(arch|tune)=.*"
        r"|--?(genco|hip-link|(cuda|offload)-device-only|(no-)?(offload-compress|gpu-bundle-output)|parallel-jobs=.*)"
    ),
}
# Known to compile the same way for equivalent targets, and with reduced device libraries.
_SHAREABLE = re.compile(
    r"-(cl-[\w.=+-]+|O[\dsz]?|m(no-)?(cumode|wavefrontsize64|unsafe-fp-atomics)|ffp-contract=\w+"
    r"|f(no-)?(unroll-loops|gnu89-inline|inline|inline-functions|fast-math|strict-aliasing|wrapv|(slp-)?vectorize)"
    r"|std=[\w+]+|-gpu-max-threads-per-block=\d+|f(no-)?(gpu-flush-denormals-to-zero|gpu-approx-transcendentals"
    r"|hip-fp32-correctly-rounded-divide-sqrt|finite-math-only|math-errno|exceptions|rtti))"
)
# Known to read and write no file. With any other option, the inputs of a compile cannot be listed.
_CACHEABLE = re.compile(
    r"-(g[\w-]*|m[\w-]+|fvisibility=\w+"
    r"|mllvm --?(amdgpu|unroll|pragma|inline|enable|disable)[\w-]*(=(\d+|true|false))?)"
)
_CODEGEN_NEUTRAL_KINDS: tuple[OptionKind, ...] = (
    "macro",
    "include_directory",
    "include",
    "warning",
    "driver",
)


class Option(Struct, frozen=True):
    """One option with its value."""

    kind: OptionKind
    arguments: tuple[str, ...]  # unwrapped, as clang takes it; `-D X` is `-DX`
    driver_arguments: tuple[str, ...]  # in its `-Wf,` or `-Wb,` wrapper, if it had one

    @property
    def text(self) -> str:
        return " ".join(self.arguments)


class CompilerOptions(Struct, frozen=True):
    options: tuple[Option, ...]

    def select(self, *kinds: OptionKind) -> list[Option]:
        return [option for option in self.options if option.kind in kinds]

    def exclude(self, *kinds: OptionKind) -> list[Option]:
        return [option for option in self.options if option.kind not in kinds]

    def get_paths(self, flag: str) -> list[str]:
        """The values of `-I`, `-iquote`, `-isystem`, `-include` or `-imacros`, with forward slashes."""
        options = (option for option in self.options if option.text.startswith(flag))
        return [
            (option.text[2:] if flag == "-I" else option.arguments[1]).replace("\\", "/")
            for option in options
            if option.kind in ("include_directory", "include")
        ]

    @property
    def macros(self) -> list[tuple[str, str | None]]:
        """Names and values in command-line order. The value is None for `-U`."""
        parsed = ((option.text[1], *option.text[2:].partition("=")) for option in self.select("macro"))
        return [
            (name, None if flag == "U" else value if equals else "1") for flag, name, equals, value in parsed
        ]

    @property
    def optimization_option(self) -> str | None:
        """The option that sets the level. `-cl-opt-disable` overrides every `-O`."""
        texts = [option.text for option in self.select("optimization")]
        return "-cl-opt-disable" if "-cl-opt-disable" in texts else next(reversed(texts), None)

    @property
    def is_optimized(self) -> bool:
        return self.optimization_option not in ("-O0", "-cl-opt-disable")

    @property
    def standard(self) -> str | None:
        """The language standard, such as `CL2.0`."""
        return next((option.text.partition("=")[2] for option in reversed(self.select("standard"))), None)

    @property
    def has_debug_info(self) -> bool:
        return bool(self.select("debug"))

    @property
    def is_shareable(self) -> bool:
        return all(_SHAREABLE.fullmatch(option.text) for option in self.exclude(*_CODEGEN_NEUTRAL_KINDS))

    @property
    def is_cacheable(self) -> bool:
        texts = (option.text for option in self.exclude(*_CODEGEN_NEUTRAL_KINDS))
        return all(_SHAREABLE.fullmatch(text) or _CACHEABLE.fullmatch(text) for text in texts)


def split_options(options: str | Sequence[str]) -> tuple[str, ...]:
    """Split as a shell does, except that a backslash escapes only a quote, which keeps Windows paths intact."""
    if not isinstance(options, str):
        return tuple(options)
    spaced = _QUOTED_OR_SPACE.sub(lambda match: match[1] or " ", options)
    try:
        arguments = shlex.split(re.sub(r"\\(?![\"'])", "\0", spaced))  # NUL hides a backslash from shlex
    except ValueError as error:
        raise UsageError(f"Cannot parse the options `{options}`: {str(error).lower()}.") from error
    return tuple(argument.replace("\0", "\\") for argument in arguments)


@cache
def parse_options(arguments: tuple[str, ...]) -> CompilerOptions:
    options = []
    remaining = _unwrap_arguments(arguments)
    for flag, wrapper in remaining:
        group: tuple[str, ...] = (flag,)
        if flag in _JOINED_FLAGS or flag in _SEPARATE_FLAGS:
            value, _ = next(remaining, (None, ""))
            if value is None:
                raise UsageError(f"The option {flag} needs a value.")
            group = (flag + value,) if flag in _JOINED_FLAGS else (flag, value)
        elif not flag.startswith("-"):
            raise UsageError(f"'{flag}' in the options is not an option. Quote a value that has spaces.")
        wrapped = wrapper + ",".join(group[1:] if wrapper == "-Wb," else group)
        driver_arguments = (wrapped,) if wrapper else group
        group = (_EQUIVALENT_OPTIONS.get(group[0], group[0]), *group[1:])
        options.append(Option(_classify_option(" ".join(group)), group, driver_arguments))
    return CompilerOptions(tuple(options))


def get_arguments(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(argument for option in options for argument in option.arguments)


def get_driver_arguments(options: Iterable[Option]) -> tuple[str, ...]:
    return tuple(argument for option in options for argument in option.driver_arguments)


def iter_macros(recipe: Recipe) -> Iterator[tuple[str, str | None]]:
    """The macros of the options, then the defines. The value is None for a macro that `-U` removes."""
    yield from parse_options(recipe.options).macros
    yield from recipe.defines


def format_directives(recipe: Recipe) -> list[str]:
    """The macros as source lines, because each driver splits and unquotes options differently."""
    return [
        f"#undef {name}" if value is None else f"#define {name} {value}"
        for name, value in iter_macros(recipe)
    ]


def _unwrap_arguments(arguments: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each argument with its wrapper. The runtime passes `-Wf,x` to the front end, and `-Wb,x` to LLVM."""
    for argument in arguments:
        wrapper, values = argument[:4], filter(None, argument[4:].split(","))
        if wrapper == "-Wf,":
            yield from ((value, wrapper) for value in values)
        elif wrapper == "-Wb,":
            yield from ((part, wrapper) for value in values for part in ("-mllvm", value))
        elif argument != "-Xarch_device":  # only device code is compiled
            yield argument, ""


def _classify_option(text: str) -> OptionKind:
    kinds = (kind for kind, pattern in _KIND_PATTERNS.items() if re.fullmatch(pattern, text, re.DOTALL))
    return next(kinds, "other")
