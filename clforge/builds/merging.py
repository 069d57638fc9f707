"""Joins the cells and programs of several builds, and finds what conflicts or is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from clforge.builds.issues import Issue
from clforge.builds.sources import get_public_name
from clforge.errors import UsageError
from clforge.model.cell import Recipe
from clforge.model.manifest import Build, Outcome, Program
from clforge.source.options import iter_macros


def merge_cells(builds: Sequence[Build]) -> tuple[list[Outcome], dict[str, Build]]:
    """The distinct cells, and the build of each by cell id. A second toolchain's ids get its name as a suffix."""
    cells: dict[str, Outcome] = {}
    build_by_cell_id: dict[str, Build] = {}
    toolchains = dict(sorted(((c.id, c.toolchain) for b in builds for c in b.manifest.cells), reverse=True))
    ok_slots = [{cell.slot for cell in build.manifest.cells if cell.status == "ok"} for build in builds]
    all_ok_slots = set().union(*ok_slots)
    for build, own_slots in zip(builds, ok_slots, strict=True):
        for cell in build.manifest.cells:
            if cell.status == "unsupported" and cell.slot in all_ok_slots and cell.slot not in own_slots:
                continue
            if cell.toolchain != toolchains[cell.id]:
                cell = replace(cell, id=f"{cell.id}-{cell.toolchain}")
            first, first_build = cells.setdefault(cell.id, cell), build_by_cell_id.setdefault(cell.id, build)
            if first is not cell and _get_result(first) != _get_result(cell):
                raise UsageError(
                    f"{first_build.folder} and {build.folder} hold different builds of {cell.id}. "
                    "To compare them, use `clforge diff` or --baseline."
                )
    return list(cells.values()), build_by_cell_id


def remove_coverage_findings(cell: Outcome) -> Outcome:
    return replace(cell, findings=tuple(finding for finding in cell.findings if finding.origin != "coverage"))


def _get_result(cell: Outcome) -> tuple[object, ...]:
    return cell.sha256, cell.status, remove_coverage_findings(cell).passed


def merge_programs(builds: Sequence[Build]) -> dict[str, Program]:
    """The result does not depend on the order of `builds`."""
    return {
        name: Program(
            variants=tuple(dict.fromkeys(variant for program in programs for variant in program.variants)),
            inputs={path: digest for program in programs for path, digest in program.inputs.items()},
            omitted_targets=tuple(
                sorted({target for program in programs for target in program.omitted_targets})
            ),
            source_fallback=all(program.source_fallback for program in programs),
            recipes=dict(
                sorted((item for program in programs for item in program.recipes.items()), key=repr)
            ),
        )
        for name, programs in _group_programs(builds).items()
    }


def find_conflicts(builds: Sequence[Build]) -> Iterator[Issue]:
    """Options may differ between builds. Sources, defines and the order of variants may not."""
    recipes: defaultdict[tuple[str, ...], dict[Recipe, None]] = defaultdict(dict)
    for name, programs in _group_programs(builds).items():
        variants = programs[0].variants
        if any(other.variants != tuple(filter(other.variants.__contains__, variants)) for other in programs):
            yield Issue("conflict", f"The builds of {name} disagree on its variants, or on their order.")
        for variant, recipe in (item for program in programs for item in program.recipes.items()):
            recipes[name, variant][recipe] = None
    for cell in (cell for build in builds for cell in build.manifest.cells):
        recipes[cell.program, cell.variant, cell.target][cell.recipe] = None
    for (name, *_), (first, *others) in recipes.items():
        for other in others:
            sources = [" + ".join(map(get_public_name, recipe.sources)) for recipe in (first, other)]
            if sources[0] != sources[1]:
                yield Issue(
                    "conflict", f"The builds of {name} have different sources: {' and '.join(sources)}."
                )
            if differences := dict(iter_macros(first)).items() ^ dict(iter_macros(other)).items():
                macros = ", ".join(sorted({macro for macro, _ in differences}))
                yield Issue("conflict", f"The builds of {name} disagree on the defines {macros}.")


def find_missing_shards(builds: Sequence[Build]) -> Iterator[Issue]:
    shards: defaultdict[tuple[int, frozenset[str]], set[int]] = defaultdict(set)
    for manifest in (build.manifest for build in builds):
        if manifest.shard:
            index, count = manifest.shard
            shards[count, frozenset(cell.backend for cell in manifest.cells)].add(index)
    for count, backends in shards:
        # An empty shard does not record its backend, so it counts for each.
        indexes = set().union(
            *(
                present
                for key, present in shards.items()
                if key[0] == count and (key[1] & backends or not key[1])
            )
        )
        if backends and len(indexes) < count:
            first = next(index for index in range(1, count + 1) if index not in indexes)
            other_count = count - len(indexes) - 1
            suffix = f", and {other_count} more" if other_count else ""
            yield Issue("shard", f"Shard {first}/{count} is missing{suffix}.")


def find_missing_variants(programs: Mapping[str, Program], cells: Iterable[Outcome]) -> Iterator[Issue]:
    built = {(cell.program, cell.variant) for cell in cells}
    for name, program in programs.items():
        for variant in program.variants:
            if (name, variant) not in built:
                yield Issue("variant", f"No build has the variant {variant} of {name}.")


def find_failed_cells(cells: Sequence[Outcome]) -> Iterator[Issue]:
    """The index records these messages, so they omit the compiler's output, which may hold paths and source."""
    for cell in cells:
        if not cell.passed:
            rules = ", ".join(dict.fromkeys(f.rule for f in cell.findings if f.severity == "error"))
            cause = ("failed" if cell.status == "ok" else cell.status) + (f" ({rules})" if rules else "")
            yield Issue("cell", f"{cell.id} did not pass: {cause}.", is_cell_failure=True)
    if not any(cell.passed for cell in cells):
        yield Issue("empty", "No cell passed, so the release would be empty.", is_cell_failure=bool(cells))


def _group_programs(builds: Sequence[Build]) -> dict[str, list[Program]]:
    """Each program's entries in all builds, the one with the most variants first."""
    groups: defaultdict[str, list[Program]] = defaultdict(list)
    for build in builds:
        for name, program in build.manifest.programs.items():
            groups[name].append(program)
    return {name: sorted(groups[name], key=lambda program: -len(program.variants)) for name in sorted(groups)}
