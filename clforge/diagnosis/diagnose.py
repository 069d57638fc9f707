"""`diagnose` as a Python function."""

from collections.abc import Sequence
from typing import Unpack

from msgspec.structs import replace

from clforge.backends.context import BuildContext
from clforge.config.project import Flags, PathLike, Project, load_project
from clforge.diagnosis import reduction
from clforge.diagnosis.baseline import build_baseline
from clforge.diagnosis.experiments import ExperimentRunner
from clforge.diagnosis.explain import explain_log
from clforge.diagnosis.results import Case, Diagnosis
from clforge.diagnosis.strategy import Evidence, EvidenceCollector
from clforge.diagnosis.summary import select_findings, summarize_evidence
from clforge.engine.plan import plan_cells
from clforge.engine.progress import Progress
from clforge.errors import UsageError
from clforge.model.cell import Cell
from clforge.model.finding import Finding
from clforge.model.manifest import Outcome

Result = tuple[Cell, Outcome]
_MAX_EXAMINED = 4
_MAX_BUDGET = 1e6


def diagnose(
    *sources: PathLike,
    reduce: bool = False,
    budget: float = 300,
    slow: float = 3,
    progress: Progress | None = None,
    **flags: Unpack[Flags],
) -> Diagnosis:
    """Build the cells, and experiment on each distinct failure. The user's files are never changed.

    The experiments get `budget` seconds, and so does `reduce`. If nothing fails, the slowest cell is
    examined, provided that it took more than `slow` seconds.
    """
    if not (1 <= budget <= _MAX_BUDGET and slow >= 0):
        raise UsageError(f"--budget takes 1 to {_MAX_BUDGET:,.0f} seconds, and --slow 0 or more.")
    progress = progress or Progress()
    project = load_project(sources, flags)
    if reduce:
        reduction.find_reducer()
    cells = plan_cells(project, progress.notify)
    progress.notify(f"Building {len(cells)} cell{'s' * (len(cells) != 1)}, to see what fails.")
    results = build_baseline(project, cells, progress)
    groups = _group_failures(results)
    if not groups and results:
        slowest = max(results, key=lambda result: result[1].seconds)
        groups = [[slowest]] if slowest[1].seconds > slow else []
    examined = [group for group in groups if _can_experiment(group[0][1])][:_MAX_EXAMINED]
    if reduce and not examined:
        progress.notify("Nothing is reduced: the compiler itself neither fails nor is slow.")
    cases = (
        _diagnose_case(project, group, results, budget / len(examined), progress, reduce=reduce)
        if group in examined
        else replace(_create_case(group), complete=not _can_experiment(group[0][1]))
        for group in groups
    )
    built = {outcome.id: outcome.seconds for _, outcome in results if outcome.passed}
    return Diagnosis(str(project.directory), built, tuple(cases))


def _group_failures(results: Sequence[Result]) -> list[list[Result]]:
    """Failures of the compiler itself come first, since they gain most from experiments."""
    groups: dict[object, list[Result]] = {}
    for cell, outcome in results:
        if not outcome.passed:
            errors = frozenset(
                (finding.rule, finding.file, finding.line) for finding in select_findings(outcome)
            )
            key = cell.program, cell.toolchain.name, outcome.status, errors
            groups.setdefault(key, []).append((cell, outcome))
    return sorted(groups.values(), key=lambda group: group[0][1].status in ("failed", "incomplete"))


def _can_experiment(outcome: Outcome) -> bool:
    """If the compiler wrote a binary and only a rule failed, an experiment could only hide the error."""
    is_rule_failure = outcome.status == "failed" and outcome.binary_format is not None
    return outcome.status != "unsupported" and not is_rule_failure


def _create_case(group: Sequence[Result]) -> Case:
    cell, outcome = group[0]
    return Case(
        cell=cell.id,
        status=outcome.status,
        seconds=outcome.seconds,
        peak_bytes=outcome.peak_bytes,
        targets=tuple(dict.fromkeys(cell.target for cell, _ in group)),
        findings=tuple(select_findings(outcome)),
    )


def _diagnose_case(
    project: Project,
    group: Sequence[Result],
    results: Sequence[Result],
    budget: float,
    progress: Progress,
    *,
    reduce: bool,
) -> Case:
    (cell, outcome), case = group[0], _create_case(group)
    siblings = (
        (other, result)
        for other, result in results
        if result.passed and _get_variant_key(other) == _get_variant_key(cell)
    )
    working = list(dict.fromkeys(other.target for other, _ in siblings if other.target not in case.targets))
    state = f"took {outcome.seconds:.1f} s" if outcome.passed else outcome.status
    progress.notify(f"{cell.id}: {state}. Experimenting for up to {budget:.0f} s.")
    with BuildContext(project) as context:
        experimenter = ExperimentRunner(context, cell, outcome, budget)
        vary_targets = not (working or outcome.passed)
        evidence = EvidenceCollector(experimenter, known_targets=case.targets if vary_targets else None).run()
        targets = (replace(row, change=f"--targets {row.change}") for row in evidence.targets)
        case = replace(
            case,
            findings=(
                *summarize_evidence(experimenter, evidence, case.targets, working),
                *_explain_vendor_log(outcome),
            ),
            experiments=(*experimenter.experiments, *evidence.settings, *targets),
            profile=evidence.profile,
            complete=experimenter.complete,
        )
        if reduce and cell.toolchain.backend != "clang":
            progress.notify(f"{cell.id} is not reduced: --reduce needs --backend clang.")
        elif reduce:
            progress.notify(f"{cell.id}: reducing for up to {budget:.0f} s.")
            case = _reduce_case(case, experimenter, evidence)
    return case


def _explain_vendor_log(outcome: Outcome) -> list[Finding]:
    """A driver's messages rarely say what is wrong."""
    explanations = explain_log(outcome.log) if outcome.backend != "clang" and not outcome.passed else ()
    return [Finding(finding.rule, "note", finding.message, fix=finding.fix) for finding in explanations]


def _reduce_case(case: Case, experimenter: ExperimentRunner, evidence: Evidence) -> Case:
    texts = (evidence.failing_function.text if evidence.failing_function else None, evidence.source)
    result = reduction.reduce_source(experimenter, [text for text in texts if text])
    reason = "does not fail on the preprocessed source" if evidence.source else "gives no preprocessed source"
    summary = result.summary if result else f"Nothing was reduced: the compiler {reason}."
    note = Finding(case.findings[0].rule, "note", summary)
    return replace(
        case, findings=(*case.findings, note), bug_report=str(result.directory) if result else None
    )


def _get_variant_key(cell: Cell) -> tuple[str, str, str]:
    return cell.program, cell.variant, cell.toolchain.name
