"""Experiments that do not edit the source: other options, toolchains and targets."""

import math
import re
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.registry import get_unsupported_reason
from clforge.diagnosis.baseline import build_cells
from clforge.diagnosis.experiments import BudgetExceededError, ExperimentRunner, with_options
from clforge.diagnosis.results import Experiment
from clforge.engine.progress import Progress
from clforge.errors import UsageError
from clforge.llvm import discovery
from clforge.llvm.options import translate_options
from clforge.model.cell import Cell
from clforge.model.manifest import Outcome
from clforge.source.language import LANGUAGES
from clforge.source.names import get_identifier
from clforge.source.options import get_driver_arguments, parse_options

_LEVEL = r"-O.*|-cl-opt-disable"
_STANDARD = r"-(cl-)?std=.*"
_MAX_OPTIONS = 8
_INLINE_BODIES = "-fgnu89-inline"


class Change(Struct, frozen=True):
    name: str
    cell: Cell


def list_unoptimized(experimenter: ExperimentRunner) -> list[Change]:
    return [_replace_option(experimenter.cell, "-O0", _LEVEL)] if experimenter.commands.is_optimized else []


def list_setting_changes(experimenter: ExperimentRunner) -> list[Change]:
    """The changes that cost a user least come first."""
    cell = experimenter.cell
    level = [argument for argument in experimenter.commands.flags if re.fullmatch(_LEVEL, argument)][-1]
    levels = [
        _replace_option(cell, argument, _LEVEL)
        for argument in ("-O3", "-O2", "-Os", "-O1")
        if argument != level
    ]
    if experimenter.commands.is_optimized and experimenter.baseline.status != "failed":
        levels.append(_replace_option(cell, "-fno-unroll-loops", "-funroll-loops"))
    return [*_list_portable_changes(experimenter), *levels]


def try_on_vendor(experimenter: ExperimentRunner) -> list[Experiment]:
    """A vendor's tool takes only the runtime's options, and runs only inside a build."""
    project = experimenter.context.project
    changes = _list_portable_changes(experimenter)
    if parse_options(experimenter.cell.recipe.options).is_optimized:
        changes.append(_replace_option(experimenter.cell, "-cl-opt-disable", _LEVEL))
    rounds = math.ceil(len(changes) / experimenter.context.job_count) or 1
    config = replace(project.config, timeout=min(experimenter.max_timeout, experimenter.budget / rounds))
    cells = [replace(change.cell, id=f"experiment-{number}") for number, change in enumerate(changes)]
    outcomes = build_cells(replace(project, config=config), cells, Progress())
    return [
        experimenter.create_experiment(change.name, outcome)
        for change, outcome in zip(changes, outcomes, strict=True)
    ]


def list_target_changes(experimenter: ExperimentRunner) -> list[Change]:
    """A few generations far apart. For a missing feature, all targets: those compiles fail fast."""
    cell, catalog = experimenter.cell, experimenter.context.project.catalog
    lacks_feature = any(finding.rule == "target-feature" for finding in experimenter.baseline.findings)
    names = (
        catalog.select(["all"], cell.toolchain.targets) if lacks_feature else ("gfx900", "gfx1030", "gfx1200")
    )
    changes = (Change(name, replace(cell, target=name, gpu=catalog[name])) for name in names)
    return [
        change
        for change in changes
        if change.name != cell.gpu.name and not get_unsupported_reason(change.cell)
    ]


def try_changes(experimenter: ExperimentRunner, changes: list[Change]) -> list[Experiment]:
    """The experiments that finished within the budget."""
    rows = []
    for change, future in [(change, experimenter.start(change.cell)) for change in changes]:
        with suppress(BudgetExceededError):
            rows.append(_evaluate_change(experimenter, change, future))
    return rows


def _evaluate_change(experimenter: ExperimentRunner, change: Change, future: Future[Outcome]) -> Experiment:
    """A lower level inlines less, which leaves a plain `inline` function undefined. That is not a new error."""
    outcome = future.result()
    # By count, since the outline misreads unusual names.
    if (
        outcome.passed
        and len(outcome.kernels) < len(experimenter.kernels)
        and change.cell.target == experimenter.cell.target
    ):
        lost = experimenter.kernels - {get_identifier(kernel.name) for kernel in outcome.kernels}
        remark = f"It builds only without kernel {', '.join(sorted(lost))}."
        return replace(experimenter.create_experiment(change.name, outcome, remark), status="incomplete")
    has_inline_without_body = any(
        finding.rule == "inline-without-body" for finding in experimenter.baseline.findings
    )
    is_undefined = any(finding.rule == "undefined-symbol" for finding in outcome.findings)
    if not (has_inline_without_body and is_undefined):
        return experimenter.create_experiment(change.name, outcome)
    if experimenter.baseline.status == "failed":
        return replace(
            experimenter.create_experiment(change.name, outcome),
            remark="The same inline function has no body.",
        )
    retry = experimenter.compile_cell(with_options(change.cell, _INLINE_BODIES))
    remark = f"{_INLINE_BODIES} gives a body to the functions that are inline but not static."
    return experimenter.create_experiment(f"{change.name} {_INLINE_BODIES}", retry, remark)


def _list_portable_changes(experimenter: ExperimentRunner) -> list[Change]:
    cell = experimenter.cell
    changes = [] if experimenter.baseline.status == "ok" else [*_iter_option_removals(experimenter)]
    if not experimenter.is_slow:
        standards = LANGUAGES[cell.recipe.language].standards
        current = [
            argument for argument in (standards[0], *cell.recipe.options) if re.fullmatch(_STANDARD, argument)
        ][-1]
        changes += (
            _replace_option(cell, argument, _STANDARD)
            for argument in standards
            if argument.lower() != current.lower()
        )
    backend = "" if cell.toolchain.backend == "clang" else "--backend clang "
    for candidate in discovery.iter_candidates() if _has_clang_options(cell) else ():
        if (toolchain := candidate.toolchain) and toolchain.fingerprint != cell.toolchain.fingerprint:
            changes.append(
                Change(f"{backend}--toolchain {toolchain.name}", replace(cell, toolchain=toolchain))
            )
    return [change for change in changes if not get_unsupported_reason(change.cell)]


def _has_clang_options(cell: Cell) -> bool:
    try:
        translate_options(cell.recipe.options, LANGUAGES[cell.recipe.language])
    except UsageError:
        return False
    return True


def _iter_option_removals(experimenter: ExperimentRunner) -> Iterator[Change]:
    options = [
        " ".join(option.driver_arguments)
        for option in parse_options(experimenter.cell.recipe.options).options
    ]
    untested = rf"{_LEVEL}|{_STANDARD}|-[DUI].*|-i.*|-w"
    for option in [text for text in dict.fromkeys(options) if not re.fullmatch(untested, text)][
        :_MAX_OPTIONS
    ]:
        yield Change(f"without {option}", _remove_options(experimenter.cell, re.escape(option)))
    if experimenter.cell.recipe.wave == 64 and 32 in experimenter.cell.gpu.wave_sizes:
        yield Change(
            "--wave 32", replace(experimenter.cell, recipe=replace(experimenter.cell.recipe, wave=32))
        )


def _replace_option(cell: Cell, option: str, replacing: str) -> Change:
    return Change(option, with_options(_remove_options(cell, replacing), option))


def _remove_options(cell: Cell, pattern: str) -> Cell:
    options = parse_options(cell.recipe.options).options
    kept = (option for option in options if not re.fullmatch(pattern, " ".join(option.driver_arguments)))
    return replace(cell, recipe=replace(cell.recipe, options=get_driver_arguments(kept)))
