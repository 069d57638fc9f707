"""Runs clang's front end once, and every source rule on its output."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from msgspec.structs import replace

from clforge.checks import rules
from clforge.checks.context import CheckContext
from clforge.checks.frontend import Frontend, FrontendOutput, IncompleteError
from clforge.checks.ir.debug import unquote
from clforge.checks.ir.module import IrModule
from clforge.checks.request import CheckRequest
from clforge.checks.results import Analysis, Refinement, RuleResult, ScopedFinding
from clforge.checks.rules.check_incomplete import create_incomplete_finding
from clforge.checks.rules.legacy_macro import generate_macro_header
from clforge.checks.suppression import find_suppressions
from clforge.llvm.preprocess import get_dependency_arguments, parse_dependency_file
from clforge.model.finding import Finding
from clforge.process import Runner, create_temporary_directory

# LLVM's text format changes between releases; IR that a rule cannot parse must not crash the build.
_CHECK_ERRORS = (IncompleteError, ArithmeticError, LookupError, RecursionError, ValueError)


def analyze_source(request: CheckRequest, runner: Runner) -> Analysis:
    with create_temporary_directory() as directory:
        try:
            return _run_rules(request, Frontend(request, runner, Path(directory)), Path(directory))
        except _CHECK_ERRORS as error:
            finding = _report_incomplete(request, "The source was not checked", error)
            return Analysis(complete=False, findings=(ScopedFinding(finding),))


def _run_rules(request: CheckRequest, clang: Frontend, directory: Path) -> Analysis:
    output = _compile_to_ir(request, clang, directory)
    module = IrModule(output.text if output.succeeded else "", clang.normalize_path)
    context = CheckContext(request, clang, output.diagnostics, module)
    results: list[RuleResult] = []
    complete = True
    for name, rule in _load_rule_modules().items():
        if hasattr(rule, "RULE") and not rule.RULE.supports(request.recipe.language):
            continue
        try:
            for result in rule.detect(context):
                results.append(result)
        except _CHECK_ERRORS as error:
            complete = False
            results.append(_report_incomplete(request, f"The {name} check did not finish", error))
    findings: list[ScopedFinding] = []
    refinements: dict[str, list[Refinement]] = {}
    for result in dict.fromkeys(results):
        if isinstance(result, Refinement):
            refinements.setdefault(result.key, []).append(result)
        else:
            scoped = result if isinstance(result, ScopedFinding) else ScopedFinding(result)
            findings.append(_move_to_user_code(context, scoped))
    files = map(clang.normalize_path, {*request.files, *parse_dependency_file(directory / "inputs")})
    rejection = IncompleteError("clang's front end rejected it")
    return Analysis(
        complete,
        {unquote(kernel.symbol): kernel.location for kernel in module.kernels},
        tuple(findings),
        refinements,
        {file: lines for file in files if (lines := find_suppressions(request.project / file))},
        None if output.succeeded else _report_incomplete(request, "The source was not checked", rejection),
    )


def _compile_to_ir(request: CheckRequest, clang: Frontend, directory: Path) -> FrontendOutput:
    header = directory / "macros.h"
    header.write_text(generate_macro_header(request))
    flags = list(get_dependency_arguments(directory / "inputs"))
    flags += [flag for rule in _load_rule_modules().values() for flag in getattr(rule, "FLAGS", ())]
    return clang.compile_to_ir(flags, prefix=["-include", str(header)])


def _move_to_user_code(context: CheckContext, scoped: ScopedFinding) -> ScopedFinding:
    """A finding inside a builtin header belongs to the user's call."""
    finding = scoped.finding
    steps = [step for step in finding.trace if not context.is_builtin_file(step.file)]
    if finding.file and context.is_builtin_file(finding.file) and steps:
        finding = replace(finding, file=steps[0].file, line=steps.pop(0).line)
    return replace(scoped, finding=replace(finding, trace=tuple(steps)))


def _report_incomplete(request: CheckRequest, summary: str, error: Exception) -> Finding:
    reason = error if isinstance(error, IncompleteError) else f"clforge cannot parse the IR ({error!r})"
    return create_incomplete_finding(f"{summary}: {reason}.", is_required=request.run_slow_rules)


@cache
def _load_rule_modules() -> dict[str, ModuleType]:
    names = (module.name for module in iter_modules(rules.__path__))
    modules = {name.replace("_", "-"): import_module(f"{rules.__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "detect")}
