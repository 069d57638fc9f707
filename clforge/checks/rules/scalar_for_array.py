"""Scalars that were given an array's initializer."""

import re
from collections.abc import Iterator

from msgspec import Struct

from clforge.checks.context import CheckContext
from clforge.checks.results import Location, Refinement, RuleResult
from clforge.files import read_text
from clforge.llvm.diagnostics import Diagnostic
from clforge.model.finding import Rule, Step

SCALAR_FOR_ARRAY = Rule(
    "scalar-for-array",
    "error",
    "A scalar has an array's initializer, and is used as an array.",
    "Only the first value is kept. Taking the scalar's address avoids the compiler's error, but the code then "
    "reads past it, and the optimizer may delete the whole kernel.",
    "Declare it as an array.",
)
FLAGS = ("-Wexcess-initializers", "-Wint-conversion", "-Wno-error=int-conversion")

_EXCESS = "excess elements in scalar initializer"
_MISUSE = (
    "integer to pointer conversion|take the address with &|subscripted value is not|indirection requires"
    "|no matching function"
)
_LOCATION = r"(?:<|, |> )(?:col|(?:line|((?:<[\w -]+>|[^<>,']+?))):(\d+)):(\d+)"


class _Scalar(Struct):
    name: str
    excess: Diagnostic
    addressed: list[Location]


def detect(context: CheckContext) -> Iterator[RuleResult]:
    excesses = [entry for entry in context.diagnostics if entry.message.startswith(_EXCESS)]
    if not excesses:
        return
    locate = context.clang.locate
    misuses = [entry for entry in context.diagnostics if re.search(_MISUSE, entry.message)]
    scalars = _find_scalars(context, excesses)
    for excess in excesses:
        if all(excess is not scalar.excess for scalar in scalars):
            message = "A scalar member or element has an array's initializer, and keeps only the first value."
            yield SCALAR_FOR_ARRAY.create_finding(message, *locate(excess), severity="warning")
        yield Refinement("compile-warning", None, _EXCESS, locate(excess))
    for scalar in scalars:
        declared = locate(scalar.excess)
        message = f"{scalar.name} is a scalar with an array's initializer"
        fix = f"Declare it as an array: {scalar.name}[]."
        trace = (Step(*declared, f"{scalar.name} is declared here and keeps only its first value"),)
        named = (locate(misuse) for misuse in misuses if scalar.name in _read_identifiers(context, misuse))
        uses = [use for use in named if use[0] != declared[0] or use >= declared] + scalar.addressed
        for location in uses:
            finding = SCALAR_FOR_ARRAY.create_finding(
                f"{message}, used as an array.", *location, fix=fix, trace=trace
            )
            yield finding
            yield Refinement("compile-error", finding, _MISUSE, location)
            yield Refinement("compile-warning", None, _MISUSE, location)
        if not uses:
            message += ", and keeps only the first value."
            yield SCALAR_FOR_ARRAY.create_finding(message, *declared, severity="warning", fix=fix)


def _find_scalars(context: CheckContext, excesses: list[Diagnostic]) -> list[_Scalar]:
    """The variables whose braces hold an excess element, from clang's syntax tree."""
    scalars: dict[str, _Scalar] = {}
    file, line, parent = "", 0, ""
    unmatched = list(excesses)
    for node in context.clang.parse("-Xclang", "-ast-dump").text.split("\n"):
        positions = []
        for path, number, column in re.findall(_LOCATION, node):  # clang leaves out what has not changed
            file, line = context.clang.normalize_path(path) if path else file, int(number or line)
            positions.append((file, line, int(column)))
        is_scalar_list = "-InitListExpr" in node and "[" not in node.partition("'")[2]
        if is_scalar_list and positions and (variable := re.search(r"-VarDecl (\w+) [^']* (\S+) '", parent)):
            for excess in unmatched:
                if any(positions[0] <= other <= positions[-1] for other in _list_positions(context, excess)):
                    unmatched.remove(excess)
                    scalars[variable[1]] = _Scalar(variable[2], excess, [])
                    break
        elif "prefix '&'" in parent and (use := re.search(r" Var (\w+)", node)) and use[1] in scalars:
            scalars[use[1]].addressed.append((file, line))
        parent = node
    return list(scalars.values())


def _list_positions(context: CheckContext, diagnostic: Diagnostic) -> list[tuple[str, int, int]]:
    """The file, line and column of a diagnostic and of its macro expansions."""
    expansions = (note for note in diagnostic.notes if note.message.startswith("expanded from"))
    return [(*context.clang.locate(entry), entry.column) for entry in (diagnostic, *expansions)]


def _read_identifiers(context: CheckContext, diagnostic: Diagnostic) -> set[str]:
    """The names on the lines of a diagnostic: clang drops a rejected expression from its tree."""
    names: set[str] = set()
    for file, line, _ in _list_positions(context, diagnostic):
        if (path := context.request.project / file).is_file():
            names.update(re.findall(r"\w+", "".join(read_text(path).split("\n")[line - 1 : line])))
    return names
