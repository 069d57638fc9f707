from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from clforge.cli.terminal import print_bytes, print_json, print_line
lazy from clforge.reports import markdown
lazy from clforge.reports.api import diff

_MAX_CHANGES = 60


def command(
    old: Annotated[Path, Argument(metavar="OLD", help="A build, its manifest, or a directory of shards.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The build to compare with OLD.")],
    format: Annotated[Literal["text", "markdown"], Option("--format", "-f", help="What to print.")] = "text",
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show every change and every target.")] = False,
    json: Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")] = False,
) -> None:
    """Compare two builds. Fail on a new failure, a lost kernel or target, more spills or lower occupancy."""
    result = diff(old, new)
    if json:
        print_json(result)
    elif format == "markdown":
        print_bytes(markdown.render_changes(result).encode())
    else:
        changes = result.changes if verbose else result.changes[: len(result.regressions) + _MAX_CHANGES]
        heading = None
        for change in changes:
            if heading != (heading := (change.regression, change.subject)):
                print_line(
                    f"{'regression' if change.regression else 'changed'}: {change.subject}",
                    "error" if change.regression else None,
                )
            print_line(
                f"  {change.description}  on {change.format_targets(len(change.targets) if verbose else 6)}"
            )
            if change.reason:
                print_line(f"    {change.reason}")
        if hidden_count := len(result.changes) - len(changes):
            print_line(f"{hidden_count:,} more changes are shown by --verbose.")
        print_line(f"{result.summary}.", "error" if result.regressions else "good")
    raise Exit(1 if result.regressions else 0)
