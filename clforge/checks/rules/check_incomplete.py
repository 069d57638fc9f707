"""Checks that did not finish, which the analysis reports, and sources without a kernel."""

from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.results import RuleResult
from clforge.formats.rules import NO_KERNELS
from clforge.model.finding import Finding, Rule

CHECK_INCOMPLETE = Rule(
    "check-incomplete",
    "error",
    "A source check did not finish.",
    "Errors that the check would have found may still be in the source. With --no-check it is a warning.",
    "If a limit was exceeded, raise --timeout or --max-memory and run again.",
)


def create_incomplete_finding(message: str, *, is_required: bool, fix: str | None = None) -> Finding:
    return CHECK_INCOMPLETE.create_finding(message, severity="error" if is_required else "warning", fix=fix)


def detect(context: CheckContext) -> Iterator[RuleResult]:
    if context.module.code and not context.module.kernels:
        yield NO_KERNELS.create_finding(
            "The source defines no kernel, and most rules look only at code that a kernel runs.",
            severity="warning",
            fix="Give the defines that the kernels need, or use --join with the file that has them.",
        )
