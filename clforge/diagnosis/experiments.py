"""Compiles changed copies of one cell, in parallel and within a time budget."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.clang.compile import ReducedInputs, compile_target
from clforge.backends.context import BuildContext
from clforge.checks.results import Analysis
from clforge.diagnosis.failure import LIMIT_STATUSES, get_failure_signature
from clforge.diagnosis.results import Experiment
from clforge.engine.evaluate import TargetResult, evaluate_cell
from clforge.formats.reader import read_binary
from clforge.llvm.command import Commands
from clforge.model.cell import Cell, Recipe
from clforge.model.manifest import Outcome
from clforge.process import Limits, Run


class BudgetExceededError(Exception):
    """The remaining time budget is shorter than the timeout of another compile."""


def with_options(cell: Cell, *arguments: str) -> Cell:
    return replace(cell, recipe=replace(cell.recipe, options=(*cell.recipe.options, *arguments)))


class ExperimentRunner:
    def __init__(self, context: BuildContext, cell: Cell, baseline: Outcome, budget: float) -> None:
        self.context, self.cell, self.baseline, self.budget = context, cell, baseline, budget
        self.experiments: list[Experiment] = []
        self.complete = True
        self.kernels: set[str] = set()  # of the source; a change that removes one through #if is not a fix
        self._deadline = time.monotonic() + budget
        self.is_slow = baseline.status in ("ok", *LIMIT_STATUSES)
        self._signature = "limit-exceeded" if self.is_slow else get_failure_signature(baseline)
        # A change counts as a fix for a slow build if it halves the time.
        self.max_timeout = baseline.seconds / 2 if baseline.status == "ok" else context.project.config.timeout
        self.timeout = min(self.max_timeout, budget / 4)  # of each experiment

    @cached_property
    def commands(self) -> Commands:
        return Commands.from_cell(self.cell)

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def has_same_failure(self, outcome: Outcome) -> bool:
        return get_failure_signature(outcome) == self._signature

    def create_experiment(self, change: str, outcome: Outcome, remark: str = "") -> Experiment:
        """The remark names a new error, or an empty kernel, which can be why the compile succeeded."""
        notable = (
            finding
            for finding in outcome.findings
            if finding.severity == "error" or finding.rule == "empty-kernel"
        )
        if outcome.status not in LIMIT_STATUSES and not self.has_same_failure(outcome):
            remark = " ".join(filter(None, (remark, next((finding.message for finding in notable), ""))))
        return Experiment(change, outcome.status, outcome.seconds, outcome.peak_bytes, remark)

    def with_source(self, text: str) -> Cell:
        """The cell with a preprocessed text in place of its files and macros."""
        path = self.context.get_temporary_path(f"experiment{self.commands.language.preprocessed_suffix}")
        path.write_text(text, "latin-1")
        return replace(self.cell, recipe=self.get_preprocessed_recipe(str(path)))

    def get_preprocessed_recipe(self, source: str) -> Recipe:
        options = self.commands.options.compiler
        return replace(
            self.cell.recipe, sources=(source,), include=(), defines=(), options=options, raw_strings=()
        )

    def start(self, cell: Cell) -> Future[Outcome]:
        """Compile and audit, as a build does. The future raises BudgetExceededError if it starts too late."""
        return self.context.submit(lambda: self._compile(cell))

    def compile_cell(self, cell: Cell) -> Outcome:
        return self.start(cell).result()

    def run(self, command: Sequence[str | Path], seconds: float = math.inf) -> Run:
        """Run a part of the compile, at most for as long as the budget allows."""
        context = self.context

        def run_command() -> Run:
            limits = self._make_limits(
                min(seconds, context.project.config.timeout, max(self.remaining - 0.1, 0.1))
            )
            return context.run_tool(command, limits)

        return context.submit(run_command).result()

    def _compile(self, cell: Cell) -> Outcome:
        context, project = self.context, self.context.project
        commands, limits = Commands.from_cell(cell), self._make_limits(self.timeout)
        compiled = compile_target(
            commands,
            cell.target,
            ReducedInputs(),
            context.runner,
            project.directory,
            context.temporary_directory,
            limits,
        )
        binary = read_binary(compiled.data, project.catalog) if compiled.status == "ok" else None
        return evaluate_cell(cell, TargetResult(compiled, binary, Analysis()), project)

    def _make_limits(self, seconds: float) -> Limits:
        if seconds > self.remaining:
            self.complete = False
            raise BudgetExceededError
        return Limits(seconds, self.context.project.max_memory)
