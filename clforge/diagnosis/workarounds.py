"""Looks for the smallest edit to the source that makes a cell build."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from math import prod
from pathlib import PurePath

from msgspec import Struct

from clforge.diagnosis.experiments import BudgetExceededError, ExperimentRunner
from clforge.diagnosis.outline import TYPICAL_TRIPS, Edit, Hint, Outline
from clforge.diagnosis.search import shrink
from clforge.model.finding import Step
from clforge.model.manifest import Outcome

_MAX_LOCATIONS = 4
_FORCED = r"(?:__)?always_inline(?:__)?"
_INLINE = r"(?:__)?inline(?:__)?"


class EditCandidate(Struct, frozen=True):
    cause: str
    steps: tuple[Step, ...]  # the lines to change
    edits: tuple[Edit, ...]
    weight: int  # how much code it stands for


class EditStrategy(Struct, frozen=True):
    """A kind of edit, and where in a source it can be made."""

    advice: str  # is followed by the locations
    find_candidates: Callable[[Outline, str], Iterator[EditCandidate]]


class Workaround(Struct, frozen=True):
    """An edit that was compiled, and gave a valid binary."""

    strategy: EditStrategy
    candidates: tuple[EditCandidate, ...]
    outcome: Outcome

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(dict.fromkeys(step for candidate in self.candidates for step in candidate.steps))

    @property
    def is_precise(self) -> bool:
        return len(self.candidates) <= _MAX_LOCATIONS

    @property
    def advice(self) -> str:
        many = len(self.steps) > _MAX_LOCATIONS
        return f"{self.strategy.advice} {f'in {len(self.steps)} places' if many else _format_locations(self.steps)}"


def _find_forced_unrolling(outline: Outline, name: str) -> Iterator[EditCandidate]:
    for nest in outline.find_hint_nests(name):
        chain = max((_find_enclosing_hints(outline, nest, hint) for hint in nest), key=_count_copies)
        counts = " x ".join(hint.count or "all" for hint in chain)
        if len(chain) > 1 and all(hint.count.isdigit() for hint in chain):
            counts += f" = {_count_copies(chain):,}"
        loops = f"{len(chain)} nested loops" if len(chain) > 1 else "a loop"
        extent = "completely" if not any(hint.count for hint in chain) else f"into {counts} copies"
        steps = (
            outline.make_step(
                hint.start, f"unrolls a loop {f'{hint.count} times' if hint.count else 'completely'}"
            )
            for hint in nest
        )
        yield EditCandidate(
            f"{name} unrolls {loops} {extent}",
            tuple(steps),
            tuple(Edit(hint.start, hint.end) for hint in nest),
            _count_copies(chain)
            * (outline.find_statement_end(nest[0].end) - nest[0].end)
            * outline.copies[name],
        )


def _find_enclosing_hints(outline: Outline, nest: list[Hint], inner: Hint) -> list[Hint]:
    return [hint for hint in nest if hint.start <= inner.start < outline.find_statement_end(hint.end)]


def _count_copies(hints: list[Hint]) -> int:
    return prod(int(hint.count) if hint.count.isdigit() else TYPICAL_TRIPS for hint in hints)


def _find_forced_inlining(outline: Outline, name: str) -> Iterator[EditCandidate]:
    if edits := outline.remove_specifiers(name, _FORCED):
        steps = tuple(outline.make_step(edit.start, f"{name} is always_inline") for edit in edits)
        cause = f"{name} is forced inline{_format_copy_count(outline, name)}"
        yield EditCandidate(cause, steps, tuple(edits), outline.duplication[name])


def _find_inlining(outline: Outline, name: str) -> Iterator[EditCandidate]:
    if name not in outline.kernels:
        forced = " by always_inline" if outline.remove_specifiers(name, _FORCED) else ""
        yield _add_attribute(
            outline, name, "noinline", f"{name} is inlined{forced}{_format_copy_count(outline, name)}"
        )


def _find_unrolling(outline: Outline, name: str) -> Iterator[EditCandidate]:
    hints = [
        Edit(hint.start, hint.end, "\n#pragma nounroll\n")
        for nest in outline.find_hint_nests(name)
        for hint in nest
    ]
    new_pragmas = [
        Edit(loop, loop, "\n#pragma nounroll\n")
        for loop in outline.find_loops(name)
        if not outline.has_pragma(loop)
    ]
    for edit in (*hints, *new_pragmas):
        weight = (outline.find_statement_end(edit.end) - edit.end) * outline.copies[name]
        step = outline.make_step(edit.start, "the optimizer may unroll this loop")
        yield EditCandidate(f"a loop of {name} is unrolled", (step,), (edit,), weight)


def _find_optimization(outline: Outline, name: str) -> Iterator[EditCandidate]:
    yield _add_attribute(outline, name, "optnone", f"{name} is optimized")


def _add_attribute(outline: Outline, name: str, attribute: str, cause: str) -> EditCandidate:
    """Without `static`, a function that stays `inline` but is not inlined would have no body."""
    marks = (
        Edit(f.name_start, f.name_start, f"__attribute__(({attribute})) ") for f in outline.functions[name]
    )
    removals = outline.remove_specifiers(name, f"{_FORCED}|{_INLINE}")
    step = outline.locate_definition(
        name, f"the definition of {name}{'; drop its inline too' if removals else ''}"
    )
    return EditCandidate(cause, (step,), (*marks, *removals), outline.duplication[name])


def _format_copy_count(outline: Outline, name: str) -> str:
    return f" in up to {outline.copies[name]:,} places" if outline.copies[name] > 1 else ""


def _format_locations(steps: Sequence[Step]) -> str:
    lines: dict[str, list[str]] = {}
    for step in sorted(steps, key=lambda step: step.line):
        lines.setdefault(PurePath(step.file).name, []).append(str(step.line))
    return "at " + "; ".join(f"{file}:{', '.join(dict.fromkeys(numbers))}" for file, numbers in lines.items())


UNROLL_HINTS = EditStrategy("remove the unroll pragmas", _find_forced_unrolling)
# The edits that say most about the cause, and cost least at run time, come first.
STRATEGIES = (
    UNROLL_HINTS,
    EditStrategy("remove always_inline", _find_forced_inlining),
    EditStrategy("add __attribute__((noinline))", _find_inlining),
    EditStrategy("put #pragma nounroll before the loops", _find_unrolling),
)
LAST_RESORT = EditStrategy("add __attribute__((optnone))", _find_optimization)


def find_workaround(
    experimenter: ExperimentRunner, outline: Outline, strategies: Sequence[EditStrategy]
) -> Workaround | None:
    """The first strategy that fixes the build when it is applied everywhere."""
    futures = []
    for strategy in strategies:
        found = (
            candidate for name in outline.copies for candidate in strategy.find_candidates(outline, name)
        )
        if candidates := tuple(sorted(found, key=lambda candidate: -candidate.weight)):
            futures.append((strategy, candidates, _start_edited(experimenter, outline, candidates)))
    for strategy, candidates, future in futures:
        workaround = Workaround(strategy, candidates, future.result())
        experimenter.experiments.append(experimenter.create_experiment(workaround.advice, workaround.outcome))
        if workaround.outcome.passed:
            for *_, later in futures:
                later.cancel()
            return workaround
    return None


def minimize_workaround(experimenter: ExperimentRunner, outline: Outline, broad: Workaround) -> Workaround:
    """The same strategy at as few locations as can be found within the budget."""
    best = broad

    def is_fixed_by(candidates: list[EditCandidate]) -> bool:
        nonlocal best
        outcome = _start_edited(experimenter, outline, candidates).result()
        if outcome.passed:
            best = Workaround(broad.strategy, tuple(candidates), outcome)
        return outcome.passed

    with suppress(BudgetExceededError):
        shrink(broad.candidates, is_fixed_by, _MAX_LOCATIONS)
    if best is not broad:
        experimenter.experiments.append(experimenter.create_experiment(best.advice, best.outcome))
    with suppress(BudgetExceededError):
        _try_each_pragma(experimenter, outline, best)
    return best


def _try_each_pragma(experimenter: ExperimentRunner, outline: Outline, workaround: Workaround) -> None:
    """Of a nest of unrolled loops, the author may want to keep some."""
    nest, *others = workaround.candidates
    if workaround.strategy is UNROLL_HINTS and not others and 1 < len(nest.edits) <= _MAX_LOCATIONS:
        futures = [
            experimenter.start(experimenter.with_source(outline.apply_edits([edit]))) for edit in nest.edits
        ]
        for step, future in zip(nest.steps, futures, strict=True):
            experimenter.experiments.append(
                experimenter.create_experiment(
                    f"remove only the pragma {_format_locations([step])}", future.result()
                )
            )


def _start_edited(
    experimenter: ExperimentRunner, outline: Outline, candidates: Sequence[EditCandidate]
) -> Future[Outcome]:
    return experimenter.start(
        experimenter.with_source(
            outline.apply_edits(edit for candidate in candidates for edit in candidate.edits)
        )
    )
