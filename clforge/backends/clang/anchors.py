"""Updates the line numbers of cached findings, since a binary outlives edits that only move its code."""

from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from clforge.backends.compiled import Anchor, CompileResult
from clforge.llvm.snapshot import iter_located_lines
from clforge.model.finding import Finding


class LineIndex:
    """The lines of a preprocessed source, in which `#if` and `#line` are applied and comments are removed."""

    def __init__(self, read_snapshot: Callable[[], str]) -> None:
        self._read_snapshot = read_snapshot

    def get_anchors(self, finding: Finding) -> tuple[Anchor, ...]:
        """`#line` can give several lines the same location."""
        if not finding.file or finding.trace:
            return ()
        return tuple(self._anchors.get((finding.file, finding.line), ()))

    def relocate_findings(self, cached: CompileResult) -> tuple[Finding, ...] | None:
        """None if the current location of a finding is ambiguous."""
        findings = []
        for finding, anchors in zip(cached.findings, cached.anchors, strict=True):
            if finding.file:
                if any(len(self._locations.get(anchor.text, ())) != anchor.count for anchor in anchors):
                    return None
                locations = {self._locations[anchor.text][anchor.index] for anchor in anchors}
                if len(locations) != 1:
                    return None
                file, line = locations.pop()
                finding = replace(finding, file=file, line=line)
            findings.append(finding)
        return tuple(findings)

    @cached_property
    def _anchors(self) -> dict[tuple[str, int | None], list[Anchor]]:
        anchors: dict[tuple[str, int | None], list[Anchor]] = {}
        for text, locations in self._locations.items():
            for index, location in enumerate(locations):
                anchors.setdefault(location, []).append(Anchor(text, index, len(locations)))
        return anchors

    @cached_property
    def _locations(self) -> dict[str, list[tuple[str, int]]]:
        locations: dict[str, list[tuple[str, int]]] = {}
        for file, number, line in iter_located_lines(self._read_snapshot()):
            locations.setdefault("".join(line.split()), []).append((file, number))
        return locations
