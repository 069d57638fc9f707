from collections import Counter

from typer import Exit
lazy from msgspec.structs import asdict

from clforge.cli.flags import Json, Sources, with_project_flags
from clforge.cli.terminal import format_count, print_json, print_line
from clforge.config.project import Flags
lazy from clforge.api import check
lazy from clforge.cli.progress import TerminalProgress
lazy from clforge.cli.summary import print_findings
lazy from clforge.model.manifest import group_findings


@with_project_flags
def command(sources: Sources = None, json: Json = False, *, flags: Flags) -> None:
    """Find defects in the sources, without writing binaries."""
    with TerminalProgress(print_lines=False) as progress:
        result = check(*sources or (), progress=progress, **flags)
    groups = group_findings(result.manifest.cells)
    if json:
        findings = [
            asdict(finding)
            | {
                "targets": list(dict.fromkeys(cell.target for cell in cells)),
                "cells": [cell.id for cell in cells],
            }
            for finding, cells in groups
        ]
        print_json({"findings": findings})
    else:
        print_findings(result, verbose=True)
        counts = Counter(finding.severity for finding, _ in groups)
        summary = ", ".join(format_count(count, severity) for severity, count in counts.items())
        print_line(f"{summary or 'No findings'}.", "good" if result.manifest.passed else "error")
    raise Exit(0 if result.manifest.passed else 1)
