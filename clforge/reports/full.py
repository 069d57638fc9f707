"""The full HTML report, which adds the ISA, rule descriptions and the changes against a baseline."""

from collections.abc import Callable

from msgspec.structs import asdict

from clforge.builds.build_set import BuildSet
from clforge.engine.rule_registry import get_rules
from clforge.isa.reader import IsaReader
from clforge.reports.changes import Diff, describe_baseline, pair_cells
from clforge.reports.isa import CellCode, CodeSerializer
from clforge.reports.page import Page


def render_full_report(
    build_set: BuildSet,
    baseline: BuildSet | None,
    diff: Diff | None,
    reader: IsaReader,
    notify: Callable[[str], None],
    *,
    source_lines: bool,
) -> str:
    page, serializer = Page(build_set), CodeSerializer(reader, notify)
    codes: dict[CellCode, int] = {}

    def index_codes(builds: BuildSet) -> list[int]:
        cell_codes = serializer.serialize_cells(builds, source_lines=source_lines)
        return [codes.setdefault(code, len(codes)) for code in cell_codes]

    rule_ids = {finding.rule for cell in build_set.cells for finding in cell.findings}
    extra_data: dict[str, object] = {
        "rules": {id: rule for id, rule in get_rules().items() if id in rule_ids},
        "cell_codes": index_codes(build_set),
    }
    if baseline and diff:
        extra_data["baseline"] = {
            "name": describe_baseline(baseline),
            "summary": diff.summary,
            "changes": [
                asdict(change) | {"description": change.description, "where": change.format_targets()}
                for change in diff.changes
            ],
            "targets": baseline.targets,
            "cells": page.serialize_cells(baseline),
            "cell_codes": index_codes(baseline),
            "partners": [
                (new.id, old.id) for old, new in pair_cells(baseline.cells, build_set.cells) if old and new
            ],
        }
    return page.render(extra_data | {"codes": list(codes)}, serializer.blobs)
