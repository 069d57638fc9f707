"""What each platform gets: a binary, the source or nothing. A platform is a target, a host width and a runtime."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from clforge.audit.evaluate import audit_binary
from clforge.audit.resources import check_image_support
from clforge.audit.verdicts import has_driver
from clforge.builds.drivers import get_driver_kind
from clforge.builds.fallback import Fallbacks, SourceVariant, get_processors, plan_fallbacks
from clforge.catalog import Catalog
from clforge.formats.compatibility import parse_feature_modes
from clforge.formats.rules import LDS_LIMIT, RUNTIME_FORMAT
from clforge.model.binary import Binary, Expectation, Verdict
from clforge.model.finding import Finding
from clforge.model.manifest import Outcome, Program
from clforge.model.target import Runtime, Target, get_processor
from clforge.source.language import LANGUAGES

ServedBy = Literal["binary", "source", "nothing", "no-driver"]
# By program, target and width: the runtimes that must all be covered. If there are none, any one is enough.
type Requirements = Mapping[tuple[str, str, int], Collection[Runtime]]


class PlatformCoverage(Struct, frozen=True):
    """What one platform gets. `no-driver`: the platform does not exist, as Windows on an Instinct card."""

    program: str
    matrix: dict[str, str]
    target: str
    bits: int
    runtime: Runtime
    served_by: ServedBy
    variant: str | None


class Coverage(PlatformCoverage, frozen=True):
    cells: tuple[str, ...]  # the ids of the binaries that load, the most preferred first
    candidates: tuple[str, ...]  # the ids of all cells of this target and width
    reason: Finding | None  # why nothing loads; None if there is no binary to refuse


class CoverageCalculator:
    """`cells` have no coverage findings. `binaries`, by SHA-256, take precedence over the stored verdicts."""

    def __init__(
        self,
        cells: Sequence[Outcome],
        programs: Mapping[str, Program],
        fallbacks: Mapping[str, Fallbacks],
        catalog: Catalog,
        binaries: Mapping[str, Binary] = frozendict(),
    ) -> None:
        self._fallbacks, self._catalog, self._binaries = fallbacks, catalog, binaries
        self._languages = {cell.program: LANGUAGES[cell.recipe.language] for cell in cells}
        ranks = {
            (name, v): rank for name, program in programs.items() for rank, v in enumerate(program.variants)
        }
        self._cells: defaultdict[str, dict[tuple[tuple[str, str], ...], defaultdict[str, list[Outcome]]]]
        self._cells = defaultdict(dict)  # by program, matrix values and processor
        for cell in sorted(cells, key=lambda cell: ranks[cell.program, cell.variant]):
            by_processor = self._cells[cell.program].setdefault(tuple(cell.matrix.items()), defaultdict(list))
            for processor in get_processors(cell, catalog):
                by_processor[processor].append(cell)

    def compute_rows(self, program: str, target: str, bits: int) -> Iterator[list[Coverage]]:
        """For each combination of matrix values, one row per runtime."""
        gpu, modes = self._catalog[get_processor(target)], parse_feature_modes(target).items()
        fallbacks = self._fallbacks.get(program, {})
        for matrix, by_processor in self._cells[program].items():
            cells = [
                cell for cell in by_processor[gpu.name] if parse_feature_modes(cell.target).items() <= modes
            ]
            candidates = tuple(cell.id for cell in cells if (cell.target, cell.bits) == (target, bits))
            verdicts = [(c, v) for c in cells if c.passed for v in self._get_verdicts(c, target, bits)]
            sources = [
                source
                for source in fallbacks.get(gpu.name, ())
                if source.cell.matrix == dict(matrix)
                and source.has_compiled_defines
                and not source.has_failed
                if not check_image_support(source.kernels, gpu)
            ]
            rows = []
            for runtime in self._languages[program].runtimes:
                runtime_verdicts = [
                    (cell, verdict) for cell, verdict in verdicts if verdict.runtime == runtime
                ]
                loading = [
                    cell for cell, verdict in runtime_verdicts if verdict.result in ("loads", "caveat")
                ]
                served_by, variant, reason = _choose_variant(loading, sources, gpu, runtime, bits)
                if not (variant or reason):
                    refusals = [verdict for cell, verdict in runtime_verdicts if cell.id in candidates]
                    reason = _describe_refusal(refusals or [verdict for _, verdict in runtime_verdicts])
                    if served_by == "nothing" and sources:
                        reason = _add_source_reason(reason, sources[0])
                # The cell that was built for this platform represents the binaries of its variant.
                loading.sort(key=lambda cell: (cell.variant != variant, cell.id not in candidates))
                platform, ids = (program, dict(matrix), target, bits, runtime), tuple(c.id for c in loading)
                rows.append(Coverage(*platform, served_by, variant, ids, candidates, reason))
            yield rows

    def _get_verdicts(self, cell: Outcome, target: str, bits: int) -> tuple[Verdict, ...]:
        """Generic code loads on several GPUs, and a code object in hosts of both widths."""
        binary = self._binaries.get(cell.sha256 or "")
        if not binary and (cell.target, cell.bits) == (target, bits):
            return cell.verdicts
        binary = binary or Binary(
            cell.binary_format or "", cell.target, cell.address_bits, None, cell.kernels
        )
        expected = Expectation(target, bits, language=cell.recipe.language)
        return audit_binary(binary, expected, self._catalog).verdicts


def select_gaps[Row: PlatformCoverage](
    rows: Sequence[Row], runtimes: Collection[Runtime], catalog: Catalog
) -> list[Row]:
    """Of the rows of one program, target and width, those that miss the requirement `runtimes`."""
    if not (runtimes := _select_applicable_runtimes(rows, runtimes)):
        return [] if any(row.variant for row in rows) else [row for row in rows if row.served_by == "nothing"]
    gpu = catalog.get(get_processor(rows[0].target))
    has_no_driver = gpu and not any(map(gpu.get_limits, runtimes))
    return [row for row in rows if row.runtime in runtimes and (has_no_driver or row.served_by == "nothing")]


def describe_gap(row: PlatformCoverage) -> str:
    if row.served_by == "no-driver":
        return f"No {row.runtime} driver is known for {row.target}."
    program = " ".join([row.program, *(f"{name}={value}" for name, value in row.matrix.items())])
    return f"Nothing covers {program} on {row.target}, {row.runtime}, {row.bits}-bit."


def iter_findings(
    rows: Sequence[Coverage], runtimes: Collection[Runtime], catalog: Catalog
) -> Iterator[Finding]:
    """The findings for the cells of `rows`, about the `runtimes` that the user named."""
    gpu = catalog[get_processor(rows[0].target)]
    runtimes = _select_applicable_runtimes(rows, runtimes)
    # A width that no named driver has is reported by the runtimes that support the GPU, if any do.
    supported = [runtime for runtime in runtimes if gpu.get_limits(runtime)] or runtimes
    has_any_driver = any(row.served_by != "no-driver" for row in rows if row.runtime in supported)
    for row in rows:
        if row.reason and row.runtime in supported and (row.served_by == "nothing" or not has_any_driver):
            message = f"No binary covers {row.runtime}. {row.reason.message}"
            yield Finding(
                row.reason.rule, row.reason.severity, message, fix=row.reason.fix, origin="coverage"
            )


def get_coverage_findings(
    cells: Sequence[Outcome], programs: Mapping[str, Program], runtimes: Sequence[Runtime], catalog: Catalog
) -> dict[str, list[Finding]]:
    """By cell id, for the cells of a single build."""
    if not runtimes:
        return {}
    calculator = CoverageCalculator(cells, programs, plan_all_fallbacks(cells, programs, catalog), catalog)
    return {
        cell_id: list(iter_findings(rows, runtimes, catalog))
        for program, target, bits in dict.fromkeys((cell.program, cell.target, cell.bits) for cell in cells)
        for rows in calculator.compute_rows(program, target, bits)
        for cell_id in rows[0].candidates
    }


def plan_all_fallbacks(
    cells: Iterable[Outcome], programs: Mapping[str, Program], catalog: Catalog
) -> dict[str, Fallbacks]:
    groups: defaultdict[str, list[Outcome]] = defaultdict(list)
    for cell in cells:
        if programs[cell.program].source_fallback:
            groups[cell.program].append(cell)
    return {name: plan_fallbacks(programs[name], group, catalog) for name, group in groups.items()}


def _select_applicable_runtimes(
    rows: Sequence[PlatformCoverage], runtimes: Collection[Runtime]
) -> list[Runtime]:
    """A program has rows only for the runtimes of its language."""
    return [runtime for runtime in runtimes if any(row.runtime == runtime for row in rows)]


def _choose_variant(
    loading: Sequence[Outcome], sources: Sequence[SourceVariant], gpu: Target, runtime: Runtime, bits: int
) -> tuple[ServedBy, str | None, Finding | None]:
    if not ((limits := gpu.get_limits(runtime)) and has_driver(gpu, runtime, bits)):
        return "no-driver", None, None
    if loading:
        return "binary", loading[0].variant, None
    sources = [source for source in sources if get_driver_kind(gpu, runtime) in source.drivers]
    for source in sources:
        if source.lds_bytes <= limits.lds_bytes:
            return "source", source.cell.variant, None
    if not sources:
        return "nothing", None, None
    reason = LDS_LIMIT.create_finding(
        f"The smallest variant uses {min(source.lds_bytes for source in sources):,} bytes of local memory, "
        f"also from source; the {runtime} driver allows {limits.lds_bytes:,}.",
        severity="error" if limits.verified else "warning",
        fix=f"Add a variant that uses at most {limits.lds_bytes:,} bytes.",
    )
    return "nothing", None, reason


def _add_source_reason(refusal: Finding | None, source: SourceVariant) -> Finding:
    finding = refusal or RUNTIME_FORMAT.create_finding("No binary was built for it.")
    return replace(finding, message=f"{finding.message} The source fallback does not apply: {source.reason}.")


def _describe_refusal(refusals: Sequence[Verdict]) -> Finding | None:
    """The refusal of the least preferred variant, or an unverified one, since that variant may load."""
    if not refusals:
        return None
    refusal = min(reversed(refusals), key=lambda verdict: verdict.verified)
    reasons = " ".join(part.reason or "" for part in (refusal, *refusal.further) if part.result == "refused")
    return Finding(
        refusal.rule or RUNTIME_FORMAT.id,
        "error" if refusal.verified else "warning",
        reasons,
        fix=refusal.fix,
    )
