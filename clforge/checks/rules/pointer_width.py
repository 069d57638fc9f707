"""Source that builds only with 64-bit pointers."""

from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.results import RuleResult, ScopedFinding
from clforge.model.finding import Rule

RULE = Rule(
    "pointer-width",
    "warning",
    "The source builds only with 64-bit pointers.",
    "In a 32-bit application, older drivers compile with a 32-bit size_t. The 64-bit binary is not "
    "affected, but a source fallback on such a driver fails.",
    "Convert size_t and pointers to a type of fixed width before using them as one.",
    languages=("opencl",),
)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    if not context.request.has_32_bit_host or not context.module.functions or context.spir32.succeeded:
        return
    # Errors that 64-bit SPIR has too, such as an amdgcn builtin, do not depend on the pointer width.
    unrelated = set(map(context.clang.locate, context.compile_for_spir("spir64").errors))
    for error in context.spir32.errors:
        if (location := context.clang.locate(error)) not in unrelated:
            message = f"This builds only with 64-bit pointers. With 32: {error.message}"
            yield ScopedFinding(RULE.create_finding(message, *location), bits=32)
