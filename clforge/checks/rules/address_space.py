"""Pointers that change address space, most often because the source is for another OpenCL C version."""

import re
from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.results import Refinement, RuleResult
from clforge.model.finding import Rule, Step

RULE = Rule(
    "address-space",
    "error",
    "A pointer is used where another address space is required.",
    "An unqualified pointer is __private in OpenCL C 1.2 and generic in 2.0, while a parameter written as "
    "an array stays __private. So code for one version can fail under the other, and RGA defaults to 2.0.",
    "Give both sides the same address space, or set the -cl-std that the source was written for.",
    languages=("opencl",),
)
_MISMATCH = r"changes address space|(?:non-overlapping|mismatching|different) address spaces"


def detect(context: CheckContext) -> Iterator[RuleResult]:
    errors = [error for error in context.diagnostics if re.search(_MISMATCH, error.message)]
    if not errors:
        return
    option = "-cl-std=CL1.2" if context.clang.options.standard == "CL2.0" else "-cl-std=CL2.0"
    builds = context.clang.parse(option).succeeded
    for error in errors:
        if "__generic" in error.message and "parameter of type '" in error.message:
            fix = "make the parameter an unqualified pointer: one of array type stays __private"
        else:
            spaces = re.findall(r"__(?:global|local|constant)", error.message)
            fix = (
                f"qualify the receiving pointer {spaces[0]}"
                if spaces
                else "qualify both pointers the same way"
            )
        verdict = f"The source builds with {option}" if builds else f"It fails with {option} too"
        location = context.clang.locate(error)
        finding = RULE.create_finding(
            f"{error.message}. {verdict}.",
            *location,
            fix=f"Add {option}, or {fix}." if builds else f"{fix[0].upper()}{fix[1:]}.",
            trace=tuple(Step(*context.clang.locate(note), note.message) for note in error.notes if note.file),
        )
        yield Refinement("compile-error", finding, re.escape(error.message), location)
