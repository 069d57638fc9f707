"""Builtins and instructions that only some GPUs have. Each target's compile reports them."""

from collections.abc import Iterator

from clforge.checks.context import CheckContext
from clforge.checks.results import Refinement, RuleResult
from clforge.model.finding import Rule

TARGET_FEATURE = Rule(
    "target-feature",
    "error",
    "The source uses a builtin or an instruction that this GPU lacks.",
    "Support does not grow steadily with the generation: a newer GPU may lack what an older one has.",
    "Guard it with #if __has_builtin(...) or a target macro and add a fallback, or leave the target out.",
)
_FEATURE_ERRORS = "needs target feature|requires target feature|not supported on this GPU|requires wavesize="


def detect(context: CheckContext) -> Iterator[RuleResult]:
    yield Refinement("compile-error", TARGET_FEATURE.create_finding(""), _FEATURE_ERRORS)
