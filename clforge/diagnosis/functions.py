"""Finds the function that a failure needs, by compiling without the bodies of the others."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from clforge.diagnosis.experiments import ExperimentRunner
from clforge.diagnosis.outline import Edit, Outline
from clforge.diagnosis.search import bisect_first_true
from clforge.model.finding import Step

_MANY_COPIES = 16


class FailingFunction(Struct, frozen=True):
    name: str
    kernel: str | None
    text: str  # the smallest source that failed


def bisect_functions(
    experimenter: ExperimentRunner, outline: Outline, likely: str | None
) -> FailingFunction | None:
    """None if the failure needs no function at all, or several kernels."""

    def keep_functions(names: Collection[str]) -> str:
        others = (
            function for name in outline.functions.keys() - names for function in outline.functions[name]
        )
        # An explicit instantiation needs the template to have a body.
        return outline.apply_edits(
            Edit(function.body, function.end, "{ __builtin_trap(); }" if function.is_template else ";")
            for function in others
        )

    def is_failing_with(names: Collection[str]) -> bool:
        return experimenter.has_same_failure(
            experimenter.compile_cell(experimenter.with_source(keep_functions(names)))
        )

    if is_failing_with(()):
        return None
    kernels = sorted(outline.kernels, key=lambda kernel: likely not in outline.find_reachable([kernel]))
    count = bisect_first_true(
        len(kernels), lambda count: is_failing_with(outline.find_reachable(kernels[:count])), guess=1
    )
    kernel = kernels[count - 1] if kernels else None
    names = outline.find_reachable(kernels[count - 1 : count])
    if len(names) < len(outline.functions) and not (names and is_failing_with(names)):
        if is_failing_with(outline.copies):
            return None
        kernel, names = None, outline.find_reachable(outline.functions)  # in code that no kernel calls
    count = bisect_first_true(len(names), lambda count: is_failing_with(names[:count]))
    return FailingFunction(names[count - 1], kernel, keep_functions(names[:count])) if names else None


def trace_call_tree(outline: Outline) -> Sequence[Step]:
    """The calls that multiply the most code, from the kernel's first callee down. Empty if none does."""
    copies = outline.copies
    name = max(copies, key=outline.duplication.__getitem__, default=None)
    if name is None or copies[name] < _MANY_COPIES or not outline.duplication[name]:
        return ()
    steps = [outline.locate_definition(name, f"{name} can be inlined in {copies[name]:,} places")]
    seen = {name}
    while callers := {
        caller: offsets
        for caller in copies
        if caller not in seen and (offsets := outline.find_calls(caller).get(name))
    }:
        caller = max(callers, key=lambda candidate: copies[candidate] * len(callers[candidate]))
        count = len(callers[caller])
        times = f" {count} times" if count > 1 else ""
        steps.append(outline.make_step(callers[caller][0], f"{caller} calls {name}{times}"))
        seen.add(name := caller)
    return steps[::-1]
