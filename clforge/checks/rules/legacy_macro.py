"""Tests of macros that clang and the user's driver define differently."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.request import CheckRequest
from clforge.checks.results import Location, RuleResult
from clforge.model.finding import Rule
lazy from clforge.catalog import load_catalog

RULE = Rule(
    "legacy-macro",
    "note",
    "The source tests a macro that only some AMD compilers define.",
    "AMD's older compilers define the device's name, such as __Tahiti__, and clang never does. Those "
    "compilers in turn leave clang's __gfx900__ undefined. The same source then takes different branches.",
    "Pass a define of your own for each target, or test for the feature with __has_builtin.",
    languages=("opencl",),
)
FLAGS = ("-Wundef", "-Wdeprecated-pragma")

_DEVICE_NAMES = """
    GPU ATI_RV710 ATI_RV730 ATI_RV770 Cedar Redwood Juniper Cypress Caicos Turks Barts Cayman Loveland
    WinterPark BeaverCreek Devastator Scrapper Tahiti Pitcairn Capeverde Oland Hainan Bonaire Hawaii Kalindi
    Mullins Spectre Spooky Iceland Tonga Carrizo Fiji Stoney Baffin Ellesmere
"""
_LEGACY_MACROS = [f"__{name}__" for name in _DEVICE_NAMES.split()]
_TARGET_MACROS = """
    __amdgcn_processor__ __amdgcn_target_id__ __AMDGCN_WAVEFRONT_SIZE__ __AMDGCN_WAVEFRONT_SIZE
    FP_FAST_FMA FP_FAST_FMAF __GNUC__ __GFX6__ __GFX7__ __GFX8__ __GFX9__ __GFX10__ __GFX11__ __GFX12__
"""


def generate_macro_header(request: CheckRequest) -> str:
    """A header that defines nothing, but makes clang warn wherever a watched macro is tested.

    Only a defined macro can be deprecated, and only a final one stays deprecated after `#undef`.
    """
    lines = []
    watched = _list_target_macros() if request.source_fallback else []
    for name in _LEGACY_MACROS + watched:
        deprecate = f"#pragma clang deprecated({name})"
        lines += [f"#ifndef {name}", f"#define {name}", deprecate, f"#pragma clang final({name})"]
        lines += [f"#undef {name}", *(["#else", deprecate] if name in watched else []), "#endif"]
    return "\n".join(lines) + "\n"


def detect(context: CheckContext) -> Iterator[RuleResult]:
    for name, location in find_device_tests(context):
        message = f"Only AMD's older compilers define {name}; here it is undefined on every target."
        yield RULE.create_finding(message, *location)
    for name, location in _find_tests(
        context, _list_target_macros() if context.request.source_fallback else []
    ):
        yield RULE.create_finding(
            f"An older driver that builds the source fallback leaves {name} undefined.", *location
        )


def find_device_tests(context: CheckContext) -> Iterator[tuple[str, Location]]:
    return _find_tests(context, _LEGACY_MACROS)


def _find_tests(context: CheckContext, names: list[str]) -> Iterator[tuple[str, Location]]:
    for diagnostic in context.diagnostics:
        test = re.match(r"(?:macro )?'(\w+)' (?:is not defined|has been marked as depr)", diagnostic.message)
        if test and test[1] in names:
            yield test[1], context.clang.locate(diagnostic)


def _list_target_macros() -> list[str]:
    return _TARGET_MACROS.split() + [f"__{name.replace('-', '_')}__" for name in load_catalog()]
