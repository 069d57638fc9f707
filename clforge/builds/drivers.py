"""The kinds of driver that loaders distinguish, and the options that each gets in clBuildProgram."""

import re
from functools import cache
from typing import Literal, get_args

from clforge.model.binary import Binary
from clforge.model.cell import Recipe
from clforge.model.target import Runtime, Target
from clforge.source.options import parse_options

DriverKind = Literal[
    "pal", "rocm", "hsail", "other"
]  # `other`: AMD's driver for Polaris, or another vendor's
DRIVER_KINDS: tuple[DriverKind, ...] = get_args(DriverKind)
CLANG_DRIVERS: tuple[DriverKind, ...] = ("pal", "rocm")
UNIFORM_OPTION = "-cl-uniform-work-group-size"

# A driver rejects the whole build for one unknown option.
_STANDARD_OPTION = re.compile(
    r"-w|-cl-(single-precision-constant|denorms-are-zero|fp32-correctly-rounded-divide-sqrt|opt-disable"
    r"|mad-enable|no-signed-zeros|unsafe-math-optimizations|finite-math-only|fast-relaxed-math|kernel-arg-info)"
)
# These only tune or permit optimizations, so a correct program stays correct without them.
_OPTIONAL_OPTION = re.compile(
    r"-f(no-)?(unroll-loops|inline|inline-functions|(slp-)?vectorize|fast-math|debug-.*|visibility=.*)"
    r"|-fstrict-aliasing|-ffp-contract=(fast|on)|-m(no-)?(cumode|unsafe-fp-atomics)|-mllvm .*"
    rf"|-cl-(strict-aliasing|no-subgroup-ifp)|{UNIFORM_OPTION}"
)
_FRONTEND_OPTION = re.compile(r"-f[\w-]+(=\w+)?")  # such as -fwrapv; clang-based drivers take it in -Wf,


def get_driver_kind(gpu: Target, runtime: Runtime) -> DriverKind:
    containers = gpu.runtimes[runtime].containers
    if "hsa" in containers:
        return "rocm" if runtime == "rocm" else "pal"
    return "other" if "amdil" in containers else "hsail"


@cache
def get_source_drivers(recipe: Recipe, wave_size: int | None) -> tuple[tuple[DriverKind, ...], str | None]:
    """The drivers that can compile `recipe` unchanged, and why the others cannot.

    `wave_size` is the GPU's default, or None for an unknown device.
    """
    if recipe.wave not in (None, wave_size):
        return (), f"a driver cannot be asked for wave = {recipe.wave}"
    required = _get_required_options(recipe)
    for text in required:
        if not _FRONTEND_OPTION.fullmatch(text):
            return (), f"no driver takes the option {text.partition('=')[0]}"
    if (standard := _get_standard(recipe)) not in ("CL1.2", "CL2.0"):
        is_portable = standard == "CL3.0" and wave_size is None and not required
        return ("other",) if is_portable else (), f"AMD's drivers do not compile -cl-std={standard}"
    return (
        (CLANG_DRIVERS, f"only clang-based drivers take {required[0]}") if required else (DRIVER_KINDS, None)
    )


def get_source_options(recipe: Recipe) -> list[str]:
    return [*_get_standard_options(recipe), *(f"-Wf,{text}" for text in _get_required_options(recipe))]


def get_binary_options(recipe: Recipe, binary: Binary, gpu: Target) -> list[str]:
    if binary.format == "hsa":
        # Below version 5, the runtime takes this property from the options, and only with CL2.0.
        is_unrecorded = (binary.code_object_version or 0) < 5 and assumes_uniform_groups(recipe)
        return ["-cl-std=CL2.0", UNIFORM_OPTION] if is_unrecorded else []
    if (
        binary.format == "hsail"
    ):  # otherwise the driver recompiles the IR, since the build's -I options differ
        return [*_get_standard_options(recipe), "-fno-bin-llvmir"]
    has_hsail_driver = any("hsail" in limits.containers for limits in gpu.runtimes.values())
    return [*_get_standard_options(recipe), *["-legacy"] * has_hsail_driver]


def assumes_uniform_groups(recipe: Recipe) -> bool:
    """Whether the compiler assumes that the local size divides the global size."""
    texts = {option.text for option in parse_options(recipe.options).options}
    return _get_standard(recipe) == "CL1.2" or not texts.isdisjoint(
        (UNIFORM_OPTION, "-foffload-uniform-block")
    )


def _get_standard(recipe: Recipe) -> str:
    standard = (parse_options(recipe.options).standard or "CL1.2").upper()
    return "CL1.2" if standard in ("CL", "CL1.0", "CL1.1") else standard


def _get_standard_options(recipe: Recipe) -> list[str]:
    texts = [option.text for option in parse_options(recipe.options).options]
    options = list(filter(_STANDARD_OPTION.fullmatch, texts))
    if (standard := _get_standard(recipe)) != "CL1.2":  # the default, with which UNIFORM_OPTION is refused
        options += [f"-cl-std={standard}", *[UNIFORM_OPTION] * (UNIFORM_OPTION in texts)]
    return options


def _get_required_options(recipe: Recipe) -> list[str]:
    """The non-standard options that may change the program's results."""
    texts = (option.text for option in parse_options(recipe.options).select("other"))
    return [
        text for text in texts if not (_STANDARD_OPTION.fullmatch(text) or _OPTIONAL_OPTION.fullmatch(text))
    ]
