"""Decides which experiments a failure needs, and in which order."""

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from functools import partial

from msgspec import Struct

from clforge.backends.compiled import interpret_run
from clforge.diagnosis import settings, workarounds
from clforge.diagnosis.experiments import BudgetExceededError, ExperimentRunner
from clforge.diagnosis.failure import LIMIT_STATUSES
from clforge.diagnosis.functions import FailingFunction, bisect_functions
from clforge.diagnosis.outline import Outline, extract_user_text
from clforge.diagnosis.passes import Pass, bisect_passes, find_last_pass, start_traced
from clforge.diagnosis.profile import measure_profile
from clforge.diagnosis.results import Experiment, Profile
from clforge.llvm.headers import RUNTIME_HEADER
from clforge.model.manifest import Outcome
from clforge.source.language import OPENCL

_MAX_SOURCE_BYTES = 64 << 20


class Evidence(Struct):
    """The results of the experiments that finished within the budget."""

    source: str | None = None  # the user's files as one preprocessed text
    early_stage: str | None = None  # the part of the compiler that fails, if no pass ever starts
    outline: Outline | None = None  # only if the preprocessed source fails as the original does
    workaround: workarounds.Workaround | None = None
    failing_function: FailingFunction | None = None
    ended_in: Pass | None = None
    trigger: tuple[int, Pass] | None = None
    settings: list[Experiment] = []
    targets: list[Experiment] = []
    profile: Profile | None = None


class EvidenceCollector:
    def __init__(self, experimenter: ExperimentRunner, *, known_targets: Sequence[str] | None) -> None:
        """Other targets than the known ones are tried too, unless that is None."""
        self._experimenter, self._known_targets = experimenter, known_targets
        self._evidence = Evidence()

    def run(self) -> Evidence:
        experimenter, evidence = self._experimenter, self._evidence
        if experimenter.cell.toolchain.backend != "clang":
            return Evidence(settings=settings.try_on_vendor(experimenter))
        with suppress(BudgetExceededError):
            outline = self._preprocess()
            self._try_unoptimized()
            traced = None if _is_located(experimenter.baseline) else self._trace_source(outline)
            searches: list[Callable[[], None]] = [self._minimize_workaround, self._try_settings]
            if experimenter.baseline.status == "ok":
                searches.insert(0, self._measure_profile)
            elif traced:
                evidence.ended_in = find_last_pass(traced.log)
                if not (evidence.ended_in or evidence.early_stage or traced.status == "failed"):
                    evidence.early_stage = "front end"
                searches[1:1] = (self._bisect_functions, lambda: self._bisect_passes(traced))
            submit = experimenter.context.coordinators.submit
            for future in as_completed(
                [submit(partial(_run_within_budget, search), 0) for search in searches]
            ):
                future.result()
        return evidence

    def _preprocess(self) -> Outline | None:
        experimenter, evidence = self._experimenter, self._evidence
        commands, target, output = (
            experimenter.commands,
            experimenter.cell.target,
            experimenter.context.get_temporary_path("source.i"),
        )
        clang = (
            *commands.get_compiler_command(target, libraries=False),
            *commands.get_input_arguments(target),
        )
        # Macros that multiply could fill the whole budget, and the disk.
        run = experimenter.run(
            (*clang, "-E", "-dD", "-w", "-fno-crash-diagnostics", "-o", output), experimenter.timeout
        )
        if not run.succeeded or output.stat().st_size > _MAX_SOURCE_BYTES:
            status = interpret_run(run, experimenter.context.runner.limits).status
            if status in (("ok", *LIMIT_STATUSES) if experimenter.is_slow else ("crashed",)):
                evidence.early_stage = "preprocessor"
            return None
        builtin_directories = (str(RUNTIME_HEADER.parent), experimenter.cell.toolchain.details["headers"])
        # HIP's headers stay in the text, since the source decides where they are included.
        omitted_directories = builtin_directories if commands.language is OPENCL else ()
        evidence.source = extract_user_text(output.read_text("latin-1"), omitted_directories)
        outline = Outline(evidence.source)
        experimenter.kernels = {
            name for name in outline.kernels if not outline.functions[name][0].is_template
        }
        return outline

    def _try_unoptimized(self) -> None:
        """Most experiments on a hang hang too, so they start with a short limit, scaled to this source."""
        experimenter = self._experimenter
        self._evidence.settings = settings.try_changes(experimenter, settings.list_unoptimized(experimenter))
        if experimenter.is_slow:
            durations = [row.seconds for row in self._evidence.settings if row.status == "ok"]
            experimenter.timeout = min(
                experimenter.timeout,
                max(experimenter.budget / 100, 6 * min(durations, default=experimenter.timeout)),
            )

    def _trace_source(self, outline: Outline | None) -> Outcome | None:
        """Returns a traced compile that failed as the cell does."""
        experimenter, evidence = self._experimenter, self._evidence
        if outline:
            control = start_traced(experimenter, experimenter.with_source(outline.text))
            workaround = self._find_workaround(outline)
            if experimenter.has_same_failure(control.result()):
                evidence.outline, evidence.workaround = outline, workaround
                return control.result()
            experimenter.experiments.clear()
        traced = start_traced(experimenter, experimenter.cell).result()
        return traced if experimenter.has_same_failure(traced) else None

    def _find_workaround(self, outline: Outline) -> workarounds.Workaround | None:
        experimenter = self._experimenter
        while not (workaround := workarounds.find_workaround(experimenter, outline, workarounds.STRATEGIES)):
            longer = min(experimenter.max_timeout, 3 * experimenter.timeout)
            if (
                not experimenter.is_slow
                or longer == experimenter.timeout
                or longer > experimenter.remaining / 12
            ):
                return workarounds.find_workaround(experimenter, outline, [workarounds.LAST_RESORT])
            experimenter.timeout = longer
            experimenter.experiments.clear()
        if experimenter.is_slow:
            experimenter.timeout = min(
                experimenter.max_timeout, max(experimenter.timeout, 3 * workaround.outcome.seconds)
            )
        return workaround

    def _minimize_workaround(self) -> None:
        evidence = self._evidence
        if evidence.outline and evidence.workaround:
            evidence.workaround = workarounds.minimize_workaround(
                self._experimenter, evidence.outline, evidence.workaround
            )

    def _bisect_functions(self) -> None:
        evidence = self._evidence
        if evidence.outline:
            likely = evidence.ended_in.function if evidence.ended_in else None
            evidence.failing_function = bisect_functions(self._experimenter, evidence.outline, likely)

    def _bisect_passes(self, traced: Outcome) -> None:
        self._evidence.trigger = bisect_passes(self._experimenter, traced)

    def _try_settings(self) -> None:
        experimenter, evidence = self._experimenter, self._evidence
        evidence.settings[:0] = settings.try_changes(
            experimenter, settings.list_setting_changes(experimenter)
        )
        if self._known_targets is not None:
            changes = [
                change
                for change in settings.list_target_changes(experimenter)
                if change.name not in self._known_targets
            ]
            evidence.targets = settings.try_changes(experimenter, changes)

    def _measure_profile(self) -> None:
        self._evidence.profile = measure_profile(self._experimenter)


def _run_within_budget(search: Callable[[], None]) -> None:
    with suppress(BudgetExceededError):
        search()


def _is_located(outcome: Outcome) -> bool:
    """An error with a line, or an invalid binary, needs no search through the source."""
    has_line = any(finding.line for finding in outcome.findings if finding.severity == "error")
    return outcome.status == "incomplete" or (outcome.status == "failed" and has_line)
