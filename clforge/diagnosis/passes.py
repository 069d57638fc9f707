"""Finds the pass in which a compile ends, and the first pass without which it would not."""

import re
from concurrent.futures import Future

from msgspec import Struct

from clforge.diagnosis.experiments import ExperimentRunner, with_options
from clforge.diagnosis.search import bisect_first_true
from clforge.model.cell import Cell
from clforge.model.manifest import Outcome
from clforge.source.names import get_identifier

_OPTIMIZER = re.compile(r"^Running pass: (\w+).*? on (.*?)(?: \((\d+) instructions?\))?$", re.MULTILINE)
_CODE_GENERATOR = re.compile(r"Executing Pass '(.*)' on (?:Function '(.*)'|.*)\.\.\.$", re.MULTILINE)
_OPTIONAL = re.compile(r"^BISECT: (?:NOT )?running pass \((\d+)\) (.*) on (.*)\n", re.MULTILINE)
_KERNEL_BODY = "__clang_ocl_kern_imp_"


class Pass(Struct, frozen=True):
    name: str
    function: str | None
    instructions: int | None = None

    def __str__(self) -> str:
        return self.name + (f" on {self.function}" if self.function else "")


def start_traced(experimenter: ExperimentRunner, cell: Cell) -> Future[Outcome]:
    """A compile that names each pass as it starts it, so that the log survives a kill."""
    flags = ("-Xclang", "-fdebug-pass-manager", "-mllvm", "-debug-pass=Executions")
    return experimenter.start(with_options(cell, *flags, "-mllvm", "-opt-bisect-limit=-1"))


def find_last_pass(log: str) -> Pass | None:
    """None if the compile ended in the front end."""
    if codegen_passes := _CODE_GENERATOR.findall(log):
        name, unit = codegen_passes[-1]
        return Pass(name, parse_function_name(unit))
    if optimizer_passes := _OPTIMIZER.findall(log):
        name, unit, size = optimizer_passes[-1]
        return Pass(name, parse_function_name(unit), int(size) if size else None)
    return None


def bisect_passes(experimenter: ExperimentRunner, traced: Outcome) -> tuple[int, Pass] | None:
    """The number and name of the optional pass that triggers the failure. None if it needs none."""
    passes: dict[int, Pass] = {}

    def record_passes(log: str) -> None:
        passes.update(
            (int(n), Pass(name, parse_function_name(unit))) for n, name, unit in _OPTIONAL.findall(log)
        )

    def is_failing_after(count: int) -> bool:
        outcome = experimenter.compile_cell(
            with_options(experimenter.cell, "-mllvm", f"-opt-bisect-limit={count}")
        )
        record_passes(outcome.log)
        return experimenter.has_same_failure(outcome)

    record_passes(traced.log)
    if not passes or is_failing_after(0):
        return None
    number = bisect_first_true(
        max(map(int, (match[0] for match in _OPTIONAL.findall(traced.log)))), is_failing_after
    )
    return number, passes.get(number, Pass("a pass whose name was cut from the log", None))


def parse_function_name(unit: str) -> str | None:
    """The source's name for what a pass ran on: a symbol, a loop in one, or the whole module."""
    match = re.fullmatch(r"(?:.* in function |function )?\(?([\w.$]+)\)?(?: \(\d+ nodes?\))?", unit)
    return get_identifier(match[1]).removeprefix(_KERNEL_BODY) if match else None
