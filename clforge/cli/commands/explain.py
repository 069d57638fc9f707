import os
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from clforge.cli.flags import Json
from clforge.cli.terminal import print_json, print_line
from clforge.errors import UsageError
lazy from clforge.diagnosis.explain import MAX_LOG_BYTES, Explanation, explain, suggest_rule

_BASES = {
    "observed": "",
    "source": " (Read in the tool's source.)",
    "reported": " (From a public bug report.)",
    "inferred": " (Inferred, not established.)",
}
_UNKNOWN = (
    "clforge recognizes nothing in this log. It has no known message and no compiler error."
    "\nWith the source, run `clforge diagnose`; with the binary, `clforge inspect`."
)


def command(
    subject: Annotated[
        str,
        Argument(
            metavar="LOG|-|RULE", help="A log file, - for standard input, a rule id, or a quoted message."
        ),
    ],
    json: Json = False,
) -> None:
    """Explain a driver's or compiler's log, or a rule."""
    explanations = _explain_argument(subject)
    if json:
        print_json({"findings": explanations})
    else:
        for explanation in explanations:
            _print_explanation(explanation)
    if not explanations:
        print_line(_UNKNOWN, to_stderr=json)


def _explain_argument(subject: str) -> tuple[Explanation, ...]:
    if subject == "-":
        if not sys.stdin:
            raise UsageError("Standard input is closed. Give a log file.")
        return explain(sys.stdin.buffer.read(MAX_LOG_BYTES + 1))
    # Unlike Path, os.path takes a pasted text that is too long to be a file's name.
    if os.path.exists(subject) and not os.path.isdir(subject):  # noqa: PTH110, PTH112
        try:
            with Path(subject).open("rb") as file:
                return explain(file.read(MAX_LOG_BYTES + 1))
        except OSError as error:
            raise UsageError(f"Cannot read {subject}: {error.strerror}.") from error
    explanations = explain(os.fsencode(subject).decode(errors="replace"))
    if not explanations and re.fullmatch(r"\S*|.*\.(log|txt)", subject):
        raise UsageError(f"'{subject}' is not a log file, a rule or a known message.{suggest_rule(subject)}")
    return explanations


def _print_explanation(explanation: Explanation) -> None:
    if explanation.basis:
        print_line(f"line {explanation.log_line}: {explanation.quote}", "warning")
        print_line(f"  cause: {explanation.message}{_BASES[explanation.basis]} [{explanation.rule}]")
    else:
        print_line(explanation.rule, "warning")
        print_line(f"  {explanation.message}")
    print_line(f"  fix: {explanation.fix}")
    if explanation.command:
        print_line(f"  next: {explanation.command}")
