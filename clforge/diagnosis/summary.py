"""Turns the evidence into findings."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clforge.diagnosis.experiments import ExperimentRunner
from clforge.diagnosis.functions import trace_call_tree
from clforge.diagnosis.results import Experiment
from clforge.diagnosis.strategy import Evidence
from clforge.diagnosis.workarounds import UNROLL_HINTS
from clforge.llvm.rules import COMPILER_CRASH, COMPILER_MEMORY, SLOW_COMPILE
from clforge.model.finding import Finding
from clforge.model.manifest import Outcome

_MAX_STEPS = 12
_COMPILER_RULES = (COMPILER_CRASH.id, COMPILER_MEMORY.id, SLOW_COMPILE.id)


def select_findings(outcome: Outcome) -> list[Finding]:
    """A cell's errors, and the warning that explains why it may not link at another level.

    A compiler failure also stops the checks, so `check-incomplete` is omitted then.
    """
    findings = [f for f in outcome.findings if f.severity == "error" or f.rule == "inline-without-body"]
    is_stopped = any(finding.rule in _COMPILER_RULES for finding in findings)
    return [finding for finding in findings if not (is_stopped and finding.rule == "check-incomplete")]


def summarize_evidence(
    experimenter: ExperimentRunner, evidence: Evidence, failing: Sequence[str], working: Sequence[str]
) -> list[Finding]:
    """The failure with its cause, then the supporting notes, then the cell's other errors."""
    baseline, others = experimenter.baseline, select_findings(experimenter.baseline)
    size = f"{baseline.peak_bytes >> 20} MiB"
    if baseline.status == "ok":
        main = SLOW_COMPILE.create_finding(
            f"The compile took {baseline.seconds:.1f} s and {size}.", severity="note"
        )
    else:
        main = min(
            others, key=lambda finding: (finding.rule not in _COMPILER_RULES, finding.severity != "error")
        )
        others.remove(main)
        if experimenter.is_slow:
            main = _append_sentence(main, f"Its peak was {size}.")
    main = _with_cause(main, evidence)
    failing = [*failing, *(row.change for row in evidence.targets if row.status != "ok")]
    working = [*working, *(row.change for row in evidence.targets if row.status == "ok")]
    if working and baseline.status != "ok":
        main = _append_sentence(
            main, f"It fails on {', '.join(failing)}, and builds on {', '.join(working)}."
        )
    successes = [row for row in evidence.settings if row.status == "ok"]
    if main.rule in _COMPILER_RULES or evidence.workaround:
        main = replace(main, fix=_suggest_fix(experimenter, evidence, successes))
    notes = [*_describe_passes(experimenter, evidence), *_describe_successes(successes)]
    return [
        main,
        *(Finding(main.rule, "note", note, main.file, main.line) for note in notes),
        *_describe_call_tree(experimenter, evidence, main),
        *others,
    ]


def _with_cause(main: Finding, evidence: Evidence) -> Finding:
    outline, workaround, failing_function = evidence.outline, evidence.workaround, evidence.failing_function
    if outline and failing_function:
        location = outline.locate_definition(failing_function.name, "")
        main = replace(main, file=location.file, line=location.line, kernel=failing_function.kernel)
        if failing_function.kernel == failing_function.name:
            main = _append_sentence(main, f"Kernel {failing_function.name} alone is enough for that.")
        else:
            caller = f"kernel {failing_function.kernel}" if failing_function.kernel else "no kernel"
            main = _append_sentence(
                main, f"It takes the body of {failing_function.name}, which {caller} uses."
            )
    hottest = evidence.profile.functions[0] if evidence.profile and evidence.profile.functions else None
    if outline and hottest and hottest.name in outline.functions:
        location = outline.locate_definition(hottest.name, "")
        main = replace(main, file=location.file, line=location.line)
        main = _append_sentence(main, f"{hottest.name} costs most, with what is inlined into it.")
    if workaround:
        main = replace(main, trace=workaround.steps)
    if workaround and workaround.is_precise:
        causes = "; ".join(dict.fromkeys(candidate.cause for candidate in workaround.candidates))
        main = replace(main, file=workaround.steps[0].file, line=workaround.steps[0].line)
        main = _append_sentence(main, f"Cause: {causes}.")
    return main


def _suggest_fix(experimenter: ExperimentRunner, evidence: Evidence, successes: list[Experiment]) -> str:
    if workaround := evidence.workaround:
        advice = workaround.advice[0].upper() + workaround.advice[1:]
        return f"{advice}. With that, it built in {workaround.outcome.seconds:.1f} s."
    if successes:
        return f"Build {_format_change(successes[0])}. That way, it built in {successes[0].seconds:.1f} s."
    more = (
        "A larger --budget gives each experiment longer"
        if experimenter.is_slow
        else "--reduce writes a bug report"
    )
    return f"No edit, option or toolchain that was tried helped. {more}."


def _describe_passes(experimenter: ExperimentRunner, evidence: Evidence) -> Iterator[str]:
    if evidence.early_stage == "preprocessor" and experimenter.is_slow:
        yield "Preprocessing alone went over an experiment's limits. Look for macros or includes that multiply."
    elif evidence.early_stage and experimenter.is_slow:
        yield "When a traced compile was stopped, it was still in the front end."
    elif evidence.early_stage:
        yield f"It happens in the {evidence.early_stage}, before any pass starts."
    # After a mere error the passes run on, so the last one says nothing.
    if (ended_in := evidence.ended_in) and experimenter.baseline.status != "failed":
        size = f", which had {ended_in.instructions:,} instructions" if ended_in.instructions else ""
        when = (
            "When a traced compile was stopped, it was in"
            if experimenter.is_slow
            else "The last pass to start is"
        )
        yield f"{when} '{ended_in.name}'{f' on {ended_in.function}' if ended_in.function else ''}{size}."
    if evidence.trigger:
        number, trigger = evidence.trigger
        yield (
            f"The pass that triggers it is {trigger}: the failure needs -mllvm -opt-bisect-limit={number}, "
            f"and is gone at {number - 1}."
        )


def _describe_successes(successes: list[Experiment]) -> Iterator[str]:
    if successes:
        yield f"It builds {'; '.join(f'{_format_change(row)} ({row.seconds:.1f} s)' for row in successes)}."


def _describe_call_tree(
    experimenter: ExperimentRunner, evidence: Evidence, main: Finding
) -> Iterator[Finding]:
    is_unrolling = evidence.workaround and evidence.workaround.strategy is UNROLL_HINTS
    if (
        experimenter.is_slow
        and evidence.outline
        and not is_unrolling
        and (steps := trace_call_tree(evidence.outline))
    ):
        top = steps[min(1, len(steps) - 2)]  # the first call below the kernel's own
        message = f"This call tree multiplies the code: {steps[-1].message}."
        yield Finding(main.rule, "note", message, top.file, top.line, trace=tuple(steps[:-1][:_MAX_STEPS]))


def _format_change(row: Experiment) -> str:
    return row.change if row.change.startswith("without ") else f"with {row.change}"


def _append_sentence(finding: Finding, sentence: str) -> Finding:
    return replace(finding, message=f"{finding.message.removesuffix('.')}. {sentence}")
