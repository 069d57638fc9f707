"""Runs the source rules that a stored build lacks: on its own cells, and on the GPUs that get its source."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain

from msgspec.structs import replace

from clforge.backends.context import BuildContext
from clforge.builds.build_set import BuildSet
from clforge.builds.drivers import DRIVER_KINDS, DriverKind
from clforge.builds.fallback import ANY_DEVICE, Fallbacks, SourceVariant
from clforge.builds.issues import Issue
from clforge.builds.loading import find_build_config, has_project
from clforge.builds.sources import is_absolute, make_stale_issue, restore_recipe
from clforge.checks.rules import legacy_syntax
from clforge.checks.rules.check_incomplete import CHECK_INCOMPLETE
from clforge.config.project import Flags, Project, load_project
from clforge.config.schema import Config, Settings
from clforge.engine.pipeline import CellResult, run_cells
from clforge.engine.plan import plan_cells
from clforge.errors import UsageError
from clforge.llvm.rules import COMPILE_ERROR, COMPILE_WARNING, UNSUPPORTED
from clforge.model.cell import Cell, Toolchain
from clforge.model.common_rules import UNDEFINED_SYMBOL, WAVE_SIZE
from clforge.model.manifest import Build, Outcome
from clforge.model.target import Runtime, Target, get_processor

# The stored binary was compiled and linked, so these describe only the checking compiler.
_COMPILER_RULES = (COMPILE_ERROR.id, COMPILE_WARNING.id, UNSUPPORTED.id, UNDEFINED_SYMBOL.id)
_TYPICAL_GPUS = ("gfx1030", "gfx900")  # an unknown device may be like either
_LEGACY_DRIVERS: tuple[DriverKind, ...] = ("hsail", "other")


def complete_checks(build_set: BuildSet, choose_clang: Callable[[str, list[Target]], Toolchain]) -> BuildSet:
    """Adds the new findings to the cells. A cell whose checks finished gets `checks="all"`.

    `choose_clang` gets a cell's toolchain name and GPU, since versions differ in targets and predefined macros.
    """

    @cache
    def get_clang(toolchain_name: str, processor: str) -> Toolchain:
        return choose_clang(toolchain_name, [build_set.targets[processor]])

    checked: dict[str, Outcome] = {}
    issues: list[Issue] = []
    for build in filter(has_project, build_set.builds):
        cells = {c.id: c for c in build_set.unchecked_cells if build_set.build_by_cell_id[c.id] is build}
        if not cells:
            continue
        groups: dict[str, tuple[Toolchain, list[Outcome]]] = {}  # by fingerprint
        for cell in cells.values():
            clang = get_clang(cell.toolchain, get_processor(cell.target))
            groups.setdefault(clang.fingerprint, (clang, []))[1].append(cell)
        for result in chain.from_iterable(
            _run_checks(build_set, build, group, clang, build.manifest.runtimes)
            for clang, group in groups.values()
        ):
            cell = cells[result.cell.id]
            checked[cell.id] = _merge_findings(cell, result.outcome)
            # An old manifest cannot show a shadowing header, but the same compiler now reads it.
            if result.inputs and not cell.inputs and cell.toolchain == result.outcome.toolchain:
                new_files = result.inputs.hashes.keys() - build.manifest.programs[cell.program].inputs.keys()
                paths = (build.project / file for file in sorted(new_files) if not is_absolute(file))
                issues += (make_stale_issue(build, path, "has become an input") for path in paths)
    merged_cells = [checked.get(cell.id, cell) for cell in build_set.merged_cells]
    return replace(build_set, merged_cells=merged_cells).with_issues(issues)


def check_fallbacks(build_set: BuildSet, program: str, clang: Toolchain) -> Fallbacks:
    """Removes the drivers on which a rule shows the source to fail. One GPU stands for those of its kind."""
    fallbacks, catalog = build_set.fallbacks[program], build_set.catalog

    def get_key(source: SourceVariant, processor: str) -> object:
        gpu = catalog[processor]
        containers = frozenset(limits.containers for limits in gpu.runtimes.values()) - {("hsa",)}
        return source.cell.variant, source.cell.recipe, gpu.wave_sizes[0], containers

    probes: dict[object, Outcome] = {}
    processors = (name for name in clang.targets if name in catalog and not catalog[name].covers)
    for name in sorted(
        processors, key=lambda name: (name not in build_set.targets, name not in _TYPICAL_GPUS)
    ):
        for source in fallbacks[name]:
            if source.drivers and (key := get_key(source, name)) not in probes:
                probes[key] = replace(source.cell, id=f"{source.cell.id}@{name}", target=name, bits=64)
    reasons: dict[str, dict[DriverKind, str]] = defaultdict(dict)  # by probe id
    for build in build_set.builds:
        build_probes = [
            p for p in probes.values() if build_set.build_by_cell_id[p.id.rpartition("@")[0]] is build
        ]
        for result in _run_checks(build_set, build, build_probes, clang, runtimes=()) if build_probes else ():
            for finding in result.outcome.findings:
                if (finding.rule, finding.severity) == (WAVE_SIZE.id, "error"):
                    reasons[result.cell.id] |= dict.fromkeys(DRIVER_KINDS, "it needs another wave size")
                elif finding.rule == legacy_syntax.RULE.id:
                    reasons[result.cell.id] |= dict.fromkeys(_LEGACY_DRIVERS, "the driver rejects its syntax")

    def restrict_source(source: SourceVariant, processor: str) -> SourceVariant:
        for name in _TYPICAL_GPUS if processor == ANY_DEVICE else (processor,):
            if probe := probes.get(get_key(source, name)):
                failures = dict(reasons[probe.id])
                if processor == ANY_DEVICE and "rocm" not in failures:
                    failures.pop("other", None)  # there it means another vendor's driver
                source = source.without_drivers(failures)
        return source

    return {
        name: [restrict_source(source, name) for source in sources] for name, sources in fallbacks.items()
    }


def _run_checks(
    build_set: BuildSet,
    build: Build,
    outcomes: Sequence[Outcome],
    clang: Toolchain,
    runtimes: tuple[Runtime, ...],
) -> Iterator[CellResult]:
    strict, ignored_rules = False, {}
    if config_file := find_build_config(build):
        flags = Flags(config=config_file, backends=["clang"], toolchains=[clang.path])
        flags |= {
            "targets": list({o.target for o in outcomes}),
            "programs": list({o.program for o in outcomes}),
        }
        with suppress(UsageError):  # a changed config is reported as stale
            strict = (configured := load_project((), flags)).config.strict
            planned = plan_cells(configured, lambda _message: None)
            ignored_rules = {(cell.program, cell.variant, cell.target): cell.ignore for cell in planned}
    cells = [
        Cell(
            **{name: getattr(outcome, name) for name in ("id", "program", "variant", "target", "bits")},
            gpu=build_set.get_target(outcome),
            toolchain=clang,
            recipe=restore_recipe(build.project, outcome),
            ignore=ignored_rules.get(outcome.slot[:3], ()),
            source_fallback=build_set.ships_source(outcome.program),
        )
        for outcome in outcomes
    ]
    config = Config(runtimes=runtimes, timeout=build.manifest.timeout, strict=strict)
    catalog, max_memory = build_set.catalog, build.manifest.max_memory
    project = Project(
        build.project, config, "", Settings(), catalog, max_memory, (), cache=True, download=False
    )
    with BuildContext(project, is_check_only=True) as context, closing(run_cells(cells, context)) as results:
        yield from results


def _merge_findings(stored: Outcome, checked: Outcome) -> Outcome:
    if checked.checks != "all" or any(finding.rule == COMPILE_ERROR.id for finding in checked.findings):
        return stored
    kept = [finding for finding in stored.findings if finding.rule != CHECK_INCOMPLETE.id]
    reported = {(finding.rule, finding.file, finding.line, finding.severity) for finding in kept}
    new = (
        finding
        for finding in checked.findings
        if finding.rule not in _COMPILER_RULES
        and (finding.rule, finding.file, finding.line, finding.severity) not in reported
    )
    return replace(stored, findings=(*kept, *new), checks="all")
