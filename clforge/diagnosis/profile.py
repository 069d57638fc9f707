"""Where the time and memory of a slow compile go."""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from clforge.diagnosis.experiments import ExperimentRunner
from clforge.diagnosis.passes import parse_function_name
from clforge.diagnosis.results import Cost, Profile

_MAX_LISTED = 5
_STOP_EARLY = ("-Xclang", "-disable-llvm-passes")


class _Event(Struct):
    name: str
    ts: int = 0
    dur: int = 0  # microseconds
    args: dict[str, str | int] = {}


class _Trace(Struct, rename="camel"):
    trace_events: list[_Event]


def measure_profile(experimenter: ExperimentRunner) -> Profile | None:
    """Each stage runs as a process of its own, which gives it its own peak. None if one does not finish."""
    commands, target = experimenter.commands, experimenter.cell.target
    files = [experimenter.context.get_temporary_path(name) for name in ("plain.bc", "optimized.bc", "code.o")]
    with_libraries, without = (
        commands.get_compiler_command(target),
        commands.get_compiler_command(target, libraries=False),
    )
    stages: dict[str, tuple[str | Path, ...]] = {
        "front end": (*with_libraries, *commands.get_input_arguments(target), "-emit-llvm", *_STOP_EARLY),
        "optimiser": (*without, "-x", "ir", files[0], "-emit-llvm"),
        "code generation": (*without, "-x", "ir", files[1], *_STOP_EARLY),
    }
    costs: list[Cost] = []
    passes: Counter[str] = Counter()
    functions: Counter[str] = Counter()
    for (name, command), output in zip(stages.items(), files, strict=True):
        run = experimenter.run(
            (*command, "-c", "-ftime-trace", "-Qunused-arguments", "-fno-crash-diagnostics", "-o", output)
        )
        if not run.succeeded:
            return None
        costs.append(Cost(name, round(run.seconds, 3), run.peak_bytes))
        if output != files[0]:
            trace = msgspec.json.decode(output.with_suffix(".json").read_bytes(), type=_Trace)
            _sum_durations(trace.trace_events, passes, functions)
    return Profile(tuple(costs), _select_largest(passes), _select_largest(functions))


def _sum_durations(events: list[_Event], passes: Counter[str], functions: Counter[str]) -> None:
    """Events nest, so each is charged only the time that no event inside it accounts for."""
    enclosing: list[tuple[int, str, str]] = []  # the end, pass and function of each open event
    timed = (event for event in events if event.dur and not event.name.startswith("Total "))
    for event in sorted(timed, key=lambda event: (event.ts, -event.dur)):
        while enclosing and enclosing[-1][0] <= event.ts:
            enclosing.pop()
        _, outer_pass, outer_function = enclosing[-1] if enclosing else (0, "", "")
        detail = str(event.args.get("detail", ""))
        if event.name in ("RunPass", "RunLoopPass"):
            name, function = detail, outer_function
        else:
            name = event.name if event.name.endswith("Pass") else ""
            function = parse_function_name(detail) or outer_function if event.name != "OptModule" else ""
        passes.update({name: event.dur})
        passes.subtract({outer_pass: event.dur})
        functions.update({function: event.dur})
        functions.subtract({outer_function: event.dur})
        enclosing.append((event.ts + event.dur, name, function))


def _select_largest(microseconds: Counter[str]) -> tuple[Cost, ...]:
    named = [Cost(name, round(time / 1e6, 3)) for name, time in microseconds.most_common() if name]
    return tuple(cost for cost in named[:_MAX_LISTED] if cost.seconds >= 0.01)
