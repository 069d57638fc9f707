"""Syntax that clang accepts and the compilers of AMD's older drivers reject."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.checks.rules.legacy_macro import find_device_tests
from clforge.model.finding import Rule

RULE = Rule(
    "legacy-syntax",
    "error",
    "The source fallback uses syntax that an older driver's compiler rejects.",
    "A driver that cannot load clang's binaries compiles the source itself. The HSAIL and AMDIL compilers have "
    "no inline assembly, and the AMDIL compiler's front end rejects an empty initializer.",
    "Put inline assembly inside #ifdef __AMDGCN__, with a portable alternative. Write {0} for {}.",
    languages=("opencl",),
)

_FLAGS = (
    "-fno-gnu-inline-asm",
    "-Wgnu-empty-initializer",
    "-Wc2x-extensions",
    "-U__clang__",
    "-fsyntax-only",
)
# By the pattern of clang's diagnostic: the construct, the formats of the drivers that reject it, and the fix.
_CONSTRUCTS = {
    "inline assembly is disabled": (
        "inline assembly",
        ("hsail", "amdil"),
        "Put it inside #ifdef __AMDGCN__, with a portable alternative.",
    ),
    "empty initializer": ("an empty initializer", ("amdil",), "Write {0}."),
}


def detect(context: CheckContext) -> Iterator[RuleResult]:
    if not context.request.source_fallback or not context.module.kernels:
        return
    # The older drivers define the device's name, so they may skip code that this run of clang sees.
    is_certain = not any(find_device_tests(context))
    for diagnostic in context.compile_for_spir("spir64", *_FLAGS).diagnostics:
        for pattern, (construct, containers, fix) in _CONSTRUCTS.items():
            if re.search(pattern, diagnostic.message):
                finding = RULE.create_finding(
                    f"The driver that compiles the source fallback rejects {construct}.",
                    *context.clang.locate(diagnostic),
                    severity="error" if is_certain else "warning",
                    fix=fix,
                )
                yield ScopedFinding(finding, containers=containers, cause=construct)
