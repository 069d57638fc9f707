"""The terminal output of `clforge isa`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from clforge.cli.terminal import format_path, print_finding, print_line, print_table
from clforge.files import read_text
from clforge.isa.listing import format_instruction, get_labels
from clforge.isa.results import FunctionAnalysis, LineSummary
from clforge.model.finding import Finding
from clforge.source.names import demangle, get_identifier
from clforge.text import format_count, format_list
from clforge.tuning.results import IsaReport, KernelAnalysis, SkippedBinary

_MAX_LINE_ROWS = 15
_MAX_SOURCE_BYTES = 32 << 20
_MAX_SOURCE_WIDTH = 100
_RESOURCE_NAMES = {
    "vgprs": "VGPRs",
    "sgprs": "SGPRs",
    "lds_bytes": "LDS",
    "workgroup_size": "work-group size",
}


def print_report(report: IsaReport, *, has_details: bool, has_listing: bool) -> None:
    """A row for each kernel. With `has_details`, the first kernel is explained too."""
    if has_details and report.kernels:
        _KernelPrinter(report.kernels[0]).print_kernel(has_listing=has_listing)
    if len(report.kernels) > has_details:
        if has_details:
            print_line("\nThe first of these is explained above; --targets or --only selects another.")
        _print_kernel_table(report.kernels)
    _print_skipped(report.skipped)
    if report.is_preview and report.kernels:
        print_line(
            "\nThis is a preview: the kernel was compiled alone, and a build's code can differ.", "note"
        )


def _print_kernel_table(kernels: Sequence[KernelAnalysis]) -> None:
    def format_row(kernel: KernelAnalysis) -> tuple[object, ...]:
        occupancy, functions = kernel.occupancy, (kernel, *kernel.callees)
        stores, reloads = (
            sum(row.spill_store_count for row in functions),
            sum(row.spill_reload_count for row in functions),
        )
        return (
            kernel.display_name,
            kernel.label,
            f"{kernel.vgprs} ({kernel.agprs} AGPRs)" if kernel.agprs else kernel.vgprs,
            "unknown" if kernel.unknown_reason else kernel.peak_live_vgprs,
            kernel.sgprs,
            kernel.lds_bytes,
            kernel.scratch_bytes,
            f"{stores}/{reloads}" if stores or reloads else 0,
            len(kernel.instructions),
            occupancy and f"{occupancy.waves}/{occupancy.max_waves}",
            (occupancy and ", ".join(_RESOURCE_NAMES[limit.resource] for limit in occupancy.limits)) or None,
        )

    header = (
        "kernel",
        "cell",
        "VGPRs",
        "live",
        "SGPRs",
        "LDS",
        "scratch",
        "spills",
        "instructions",
        "waves",
        "limited by",
    )
    print_table(header, map(format_row, kernels))
    for reason in dict.fromkeys(kernel.unknown_reason for kernel in kernels if kernel.unknown_reason):
        print_line(reason, "warning")


def _print_skipped(skipped: Sequence[SkippedBinary]) -> None:
    labels_by_cause: dict[Finding | str, list[str]] = {}
    for binary in skipped:
        for cause in binary.findings or (binary.reason,):
            labels_by_cause.setdefault(cause, []).append(binary.label)
    for cause, labels in labels_by_cause.items():
        if isinstance(cause, Finding):
            print_finding(cause, format_list(labels, 4), Path.cwd())
        else:
            print_line(f"Not analyzed: {format_list(labels, 4)}. {cause}", "warning")


class _KernelPrinter:
    def __init__(self, kernel: KernelAnalysis) -> None:
        self._kernel = kernel
        self._read_lines = cache(self._read_source_lines)
        self._format_file = cache(lambda file: format_path(Path(kernel.source_directory or "", file)))

    def print_kernel(self, *, has_listing: bool) -> None:
        """The summary follows the listing, so that it stays on the screen."""
        kernel = self._kernel
        for function in (kernel, *kernel.callees) if has_listing else ():
            print_line("\n".join(self._iter_listing(function)))
        print_line(f"{kernel.display_name} in {kernel.label}", "good")
        print_line("\n".join(self._iter_resources()))
        for function in (kernel, *kernel.callees):
            self._print_function(function)
        if kernel.no_lines_reason:
            print_line(f"\nThere are no source lines. {kernel.no_lines_reason}", "note")
        if kernel.occupancy and kernel.occupancy.advice:
            print_line("\n".join(("\nWhat to try:", *(f"  {text}" for text in kernel.occupancy.advice))))

    def _iter_listing(self, function: FunctionAnalysis) -> Iterator[str]:
        labels, previous_location = get_labels(function), None
        agpr_header = " AGPRs" * bool(function.peak_live_agprs)
        yield f"{demangle(function.name) or function.name}:\n  offset VGPRs SGPRs{agpr_header}"
        for index, row in enumerate(function.instructions):
            if index in labels:
                yield f"{labels[index]}:"
            if (
                function.lines
                and (location := (row.file, row.line, [(site.file, site.line) for site in row.inlined_at]))
                != previous_location
            ):
                previous_location = location
                locations = [(row.file, row.line), *location[2]]
                text = ", inlined at ".join(self._format_location(*pair) for pair in locations)
                yield f"; {text}  {self._get_source(row.file, row.line)}".rstrip()
            counts = (row.live_vgprs, row.live_sgprs, row.live_agprs)[: 3 if agpr_header else 2]
            columns = "".join(f"{'?' if count is None else count:>6}" for count in counts)
            marker = "*" if index == function.peak_index else " "
            yield f"{row.offset:8x}{columns} {marker} {format_instruction(row, labels)}"
        yield ""

    def _iter_resources(self) -> Iterator[str]:
        kernel = self._kernel
        counts = [
            ("VGPRs", kernel.vgprs, kernel.peak_live_vgprs),
            *([("AGPRs", kernel.agprs, kernel.peak_live_agprs)] if kernel.agprs else []),
            ("SGPRs", kernel.sgprs, kernel.peak_live_sgprs),
        ]
        for name, allocated, live in counts:
            note = " (with the AGPRs)" * bool(name == "VGPRs" and kernel.agprs)
            yield f"  {name:<10} {_format_number(allocated)} allocated{note}, {_format_number(live)} live at the peak"
        lds, scratch = _format_number(kernel.lds_bytes), _format_number(kernel.scratch_bytes)
        yield f"  Memory     {lds} bytes of LDS, {scratch} of scratch"
        spills = f"; {format_count(kernel.sgpr_spills, 'SGPR')} in VGPR lanes" if kernel.sgpr_spills else ""
        yield f"  Spills     {_format_spills(kernel)}{spills}"
        if occupancy := kernel.occupancy:
            yield f"  Occupancy  {occupancy.waves} of {occupancy.max_waves} waves. {occupancy.summary}"

    def _print_function(self, function: FunctionAnalysis) -> None:
        if not function.is_kernel:
            live = _format_number(function.peak_live_vgprs)
            print_line(
                f"\nIt calls {get_identifier(function.name)}: {live} live VGPRs; spills: {_format_spills(function)}."
            )
        if function.unknown_reason:
            print_line(f"\nThe live registers are unknown. {function.unknown_reason}", "warning")
        if function.is_kernel and function.peak_index is not None:
            self._print_peak(function, function.peak_index)
        if lines := [line for line in function.lines if line.spill_store_count or line.spill_reload_count]:
            lines.sort(key=lambda line: -line.spill_store_count - line.spill_reload_count)
            print_line("\nSpills by line:")
            rows = [
                (line.spill_store_count, line.spill_reload_count, *self._describe_line(line))
                for line in lines
            ]
            _print_rows(("stores", "reloads", "line", "source"), rows)
        if function.loops:
            loops = sorted(function.loops, key=lambda loop: -loop.spill_store_count - loop.spill_reload_count)
            labels = get_labels(function)
            print_line("\nLoops:")
            _print_rows(
                ("label", "depth", "instructions", "live", "spill stores", "reloads", "line"),
                [
                    (
                        labels.get(function.blocks[loop.header].start),
                        *(loop.depth, loop.instruction_count, loop.max_live_vgprs),
                        *(loop.spill_store_count, loop.spill_reload_count),
                        loop.file and self._format_location(loop.file, loop.line),
                    )
                    for loop in loops
                ],
            )

    def _print_peak(self, function: FunctionAnalysis, peak_index: int) -> None:
        peak = function.instructions[peak_index]
        location = f", {self._format_location(peak.file, peak.line)}" if peak.file else ""
        introduction = " Its values were defined by:" if function.lines else ""
        print_line(f"\nThe peak is at offset {peak.offset:#x}{location}.{introduction}")
        if not function.lines:
            return
        lines = sorted(
            (line for line in function.lines if line.live_vgprs_at_peak),
            key=lambda line: -(line.live_vgprs_at_peak or 0),
        )
        rows: list[Sequence[object]] = [
            (line.live_vgprs_at_peak, line.self_live_vgprs_at_peak, *self._describe_line(line))
            for line in lines
        ]
        unlocated = Counter(
            "(an input of the kernel)" if value.definition is None else "(code without a line)"
            for value in function.peak_values
            if value.definition is None or not function.instructions[value.definition].line
        )
        rows += [(count, count, None, description) for description, count in unlocated.items()]
        _print_rows(("VGPRs", "self", "line", "source"), rows)

    def _describe_line(self, line: LineSummary) -> tuple[str, str]:
        return self._format_location(line.file, line.line), self._get_source(line.file, line.line)

    def _format_location(self, file: str | None, line: int | None) -> str:
        return f"{self._format_file(file)}:{line}" if file else "(no line)"

    def _get_source(self, file: str | None, line: int | None) -> str:
        text = "".join(self._read_lines(file)[line - 1 : line]).strip().expandtabs(1) if file and line else ""
        return text if len(text) <= _MAX_SOURCE_WIDTH else f"{text[: _MAX_SOURCE_WIDTH - 3]}..."

    def _read_source_lines(self, file: str) -> list[str]:
        if self._kernel.source_directory is not None:
            with suppress(OSError, ValueError):
                path = Path(self._kernel.source_directory, file)
                if path.is_file() and path.stat().st_size <= _MAX_SOURCE_BYTES:
                    return read_text(path).split("\n")
        return []


def _print_rows(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print_table(
        [f"  {header[0]}", *header[1:]],
        [(f"  {'-' if first is None else first}", *rest) for first, *rest in rows[:_MAX_LINE_ROWS]],
    )
    if len(rows) > _MAX_LINE_ROWS:
        print_line(f"  and {len(rows) - _MAX_LINE_ROWS} more, which --json lists")


def _format_number(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _format_spills(function: FunctionAnalysis) -> str:
    return f"{format_count(function.spill_store_count, 'store')}, {format_count(function.spill_reload_count, 'reload')}"
