"""Compares two builds and classifies the differences as regressions or other changes."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import attrgetter, eq

from msgspec import Struct

from clforge.builds.build_set import BuildSet
from clforge.model.binary import Kernel
from clforge.model.manifest import Outcome
from clforge.source.names import demangle
from clforge.text import format_count, format_list

Value = str | int | None
CellPair = tuple[Outcome | None, Outcome | None]
_Difference = tuple[str | None, str, Value, Value, bool]  # Change.kernel to Change.regression

_LABELS = {
    "vgprs": "VGPRs",
    "sgprs": "SGPRs",
    "agprs": "AGPRs",
    "lds_bytes": "LDS bytes",
    "scratch_bytes": "scratch bytes",
    "vgpr_spills": "VGPR spills",
    "sgpr_spills": "SGPR spills",
    "occupancy": "occupancy",
    "wave_size": "wave size",
    "max_workgroup_size": "largest work-group",
    "code_bytes": "code bytes",
}
_ORDER = ("status", "binary", "kernel", "arguments", *_LABELS)


class Change(Struct, frozen=True):
    """A difference and the cells that have it. `old` is None for an addition, `new` for a removal."""

    program: str
    variant: str
    kernel: str | None
    what: str  # `status`, `kernel`, `arguments`, `binary`, or a kernel metric such as `vgprs`
    old: Value
    new: Value
    regression: bool
    cells: list[str]
    targets: list[str]
    bits: int | None  # None if the change applies to every host width
    reason: str | None = None  # the first error of a cell that now fails

    def format_targets(self, limit: int = 8) -> str:
        return format_list(self.targets, limit) + (f" ({self.bits}-bit)" if self.bits else "")

    @property
    def subject(self) -> str:
        variant = "" if self.variant == "default" else f" ({self.variant})"
        return f"{self.program}{variant}" + (
            f": {demangle(self.kernel) or self.kernel}" if self.kernel else ""
        )

    @property
    def description(self) -> str:
        if self.what == "binary":
            return "different binary with the same metrics"
        if self.what == "kernel":
            return "kernel added" if self.new else "kernel lost"
        if self.what == "status" and None in (self.old, self.new):
            return f"cell added: {self.new}" if self.new else f"cell lost: was {self.old}"
        if self.what == "arguments":
            return f"arguments {_abbreviate_signatures(str(self.old), str(self.new))}"
        return f"{_LABELS.get(self.what, self.what)} {self.old} -> {self.new}"


class Diff(Struct, frozen=True, kw_only=True):
    format: int = 1
    cells: int  # in either build
    changed_cells: int
    changes: list[Change]  # regressions first

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.regression]

    @property
    def summary(self) -> str:
        verdict = format_count(len(self.regressions), "regression") if self.regressions else "No regressions"
        return f"{verdict}; {self.changed_cells:,} of {format_count(self.cells, 'cell')} changed"


def compare_builds(old: BuildSet, new: BuildSet) -> Diff:
    pairs = pair_cells(old.cells, new.cells)
    differences: dict[tuple[str, str, _Difference, str | None], dict[int, list[Outcome]]] = {}
    for before, after in pairs:
        cell = after or before
        assert cell
        for difference in _compare_cells(before, after):
            reason = after.first_error if after and difference[1] == "status" else None
            cells_by_bits = differences.setdefault((cell.program, cell.variant, difference, reason), {})
            cells_by_bits.setdefault(cell.bits, []).append(cell)
    widths = {cell.bits for cell in (*old.cells, *new.cells)}
    changes = [
        Change(program, variant, *difference, [cell.id for cell in cells], _list_targets(cells), bits, reason)
        for (program, variant, difference, reason), cells_by_bits in differences.items()
        for bits, cells in _split_by_bits(cells_by_bits, widths)
    ]
    changes.sort(key=lambda change: (not change.regression, change.subject, _ORDER.index(change.what)))
    return Diff(
        cells=len(pairs),
        changed_cells=len({id for change in changes for id in change.cells}),
        changes=changes,
    )


def describe_baseline(baseline: BuildSet) -> str:
    return format_list((build.folder.as_posix() for build in baseline.builds), 2)


def _split_by_bits(
    cells_by_bits: dict[int, list[Outcome]], widths: set[int]
) -> list[tuple[int | None, list[Outcome]]]:
    """Return one entry if all widths have the same targets, otherwise one entry per width."""
    if len({frozenset(_list_targets(cells_by_bits.get(bits, []))) for bits in widths}) > 1:
        return [*cells_by_bits.items()]
    return [(None, [cell for cells in cells_by_bits.values() for cell in cells])]


def _list_targets(cells: list[Outcome]) -> list[str]:
    return list(dict.fromkeys(cell.target for cell in cells))


def _abbreviate_signatures(old: str, new: str) -> str:
    """Format both signatures with their common prefix and suffix elided."""
    before, after = (signature[1:-1].split(", ") for signature in (old, new))
    start = sum(takewhile(bool, map(eq, before, after, strict=False)))
    end = sum(takewhile(bool, map(eq, reversed(before[start:]), reversed(after[start:]), strict=False)))
    prefix, suffix = ["..."] * bool(start), ["..."] * bool(end)
    parts = (prefix + parameters[start : len(parameters) - end] + suffix for parameters in (before, after))
    return " -> ".join(f"({', '.join(part)})" for part in parts)


def pair_cells(old: Sequence[Outcome], new: Sequence[Outcome]) -> list[CellPair]:
    """Pair cells by slot, preferring the same toolchain, then the same backend, then any."""
    unpaired = {cell.id: cell for cell in old}
    partners: dict[str, Outcome] = {}
    for compiler_fields in (("toolchain",), ("backend",), ()):
        get_key = attrgetter("slot", *compiler_fields)
        queues: dict[object, list[Outcome]] = {}
        for cell in unpaired.values():
            queues.setdefault(get_key(cell), []).append(cell)
        for cell in new:
            if cell.id not in partners and (queue := queues.get(get_key(cell))):
                partners[cell.id] = unpaired.pop(queue.pop(0).id)
    return [*((partners.get(cell.id), cell) for cell in new), *((cell, None) for cell in unpaired.values())]


def _compare_cells(old: Outcome | None, new: Outcome | None) -> list[_Difference]:
    differences: list[_Difference] = []
    if _get_status(old) != _get_status(new):
        is_regression = new is None or (not new.passed and (old is None or old.passed or old.status == "ok"))
        differences.append((None, "status", _get_status(old), _get_status(new), is_regression))
    if not (old and new):
        return differences
    if old.kernels and new.kernels:  # a cell without a binary differs only in status
        before, after = ({kernel.name: kernel for kernel in cell.kernels} for cell in (old, new))
        for name in before | after:
            differences += ((name, *entry) for entry in _compare_kernels(before.get(name), after.get(name)))
    if not differences and old.sha256 != new.sha256:
        differences.append((None, "binary", None, None, False))
    return differences


def _get_status(cell: Outcome | None) -> str | None:
    if cell is None:
        return None
    return "ok with errors" if cell.status == "ok" and not cell.passed else cell.status


def _compare_kernels(old: Kernel | None, new: Kernel | None) -> Iterator[tuple[str, Value, Value, bool]]:
    if not (old and new):
        yield "kernel", old.name if old else None, new.name if new else None, new is None
    elif old != new:
        if (signatures := (_format_signature(old), _format_signature(new)))[0] != signatures[1]:
            yield "arguments", *signatures, False
        for metric in _LABELS:
            before, after = getattr(old, metric), getattr(new, metric)
            if before != after and None not in (before, after):
                is_regression = {
                    "vgpr_spills": after > before,
                    "sgpr_spills": not before,  # SGPRs spill to VGPR lanes, so further spills are cheap
                    "occupancy": after < before,
                }
                yield metric, before, after, is_regression.get(metric, False)


def _format_signature(kernel: Kernel) -> str:
    """Include the size of by-value arguments, which can change while the type name stays."""
    parameters = (
        f"{'local ' if arg.kind == 'dynamic_shared_pointer' else ''}{arg.type or arg.kind} {arg.name or ''}".strip()
        + (f" [{arg.size} B]" if arg.kind == "by_value" and arg.size else "")
        for arg in kernel.arguments
    )
    return f"({', '.join(parameters)})"
