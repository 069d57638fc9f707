"""Expands a project into its cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.registry import find_toolchains, get_backend
from clforge.config.matrix import format_value, iter_combinations
from clforge.config.project import Project
from clforge.config.recipe import RecipeResolver
from clforge.config.schema import ProgramTable, Settings
from clforge.config.workspace import normalize_path
from clforge.errors import UsageError, format_suggestion
from clforge.files import hash_bytes
from clforge.llvm.command import records_uniform_work_groups
from clforge.llvm.equivalence import group_candidate_targets
from clforge.llvm.headers import find_headers
from clforge.model.cell import DEFAULT_VARIANT, Budget, Cell, Recipe, Toolchain
from clforge.model.target import get_processor
from clforge.source.language import LANGUAGES
lazy from clforge.engine.rule_registry import get_rules
lazy from clforge.llvm.device_header import install_device_header

MAX_CELLS = 200_000
type _Compiler = tuple[Toolchain, list[str], str]  # its targets, and the suffix of their cell ids


def plan_cells(project: Project, notify: Callable[[str], None]) -> list[Cell]:
    config, catalog = project.config, project.catalog
    for note in project.notes:
        notify(note)
    required_targets = _select_targets(project, config.targets, "targets", available=())
    _check_rule_ids(project)
    toolchain_lists = find_toolchains(
        config.backends,
        [_resolve_toolchain_request(project, request) for request in config.toolchains],
        [catalog[get_processor(target)] for target in required_targets],
        download=project.download,
        notify=notify,
        include_default=any(selector.strip().lower() == "all" for selector in config.targets),
    )
    compilers = _assign_targets(project, toolchain_lists)
    per_variant = sum(len(targets) for _, targets, _ in compilers) * len(set(config.bits))
    count = per_variant * sum(map(_count_variants, config.program.values()))
    if count > MAX_CELLS:
        raise UsageError(f"The matrix has {count:,} cells, and the limit is {MAX_CELLS:,}. Split the build.")
    cells = [cell for name in config.program for cell in _iter_cells(project, name, compilers)]
    if len({cell.id.lower() for cell in cells}) < len(cells):
        cells = _make_ids_unique(cells)
    for pattern in project.only:
        if not any(fnmatchcase(cell.id, pattern) for cell in cells):
            hint = format_suggestion(pattern, (cell.id for cell in cells))
            raise UsageError(f"No cell matches '{pattern}'.{hint} --dry-run lists them.")
    cells = [cell for cell in cells if any(fnmatchcase(cell.id, pattern) for pattern in project.only or "*")]
    _install_headers(cells, project, notify)
    return cells


def get_default_recipes(project: Project, name: str) -> dict[str, Recipe]:
    """Each variant's recipe for a GPU that no override names."""
    resolver = RecipeResolver(project, name)
    return {
        combination.label: resolver.create_recipe(resolver.merge_settings(combination, ()))
        for combination in iter_combinations(project.config.program[name])
    }


def select_shard(cells: Sequence[Cell], index: int, count: int) -> list[Cell]:
    """Equivalent targets stay in one shard to share a compile, and variants to be evaluated together."""
    if not 1 <= index <= count:
        raise UsageError(f"There is no shard {index} of {count}. Count them from 1.")
    representatives = {cell.target: cell.target for cell in cells}
    for toolchain in {cell.toolchain.name: cell.toolchain for cell in cells}.values():
        for equivalent_targets in group_candidate_targets(toolchain, representatives):
            joined = {representatives[target] for target in equivalent_targets}
            representatives |= {
                name: min(joined) for name in representatives if representatives[name] in joined
            }
    groups: dict[object, list[Cell]] = {}
    for cell in cells:
        key = cell.program, *cell.matrix.values(), representatives[cell.target]
        groups.setdefault(key, []).append(cell)
    shards: list[set[str]] = [set() for _ in range(min(count, len(groups)))]
    for group in sorted(groups.values(), key=len, reverse=True):
        min(shards, key=len).update(cell.id for cell in group)
    return [cell for cell in cells if index <= len(shards) and cell.id in shards[index - 1]]


def _install_headers(cells: Sequence[Cell], project: Project, notify: Callable[[str], None]) -> None:
    for cell in {(cell.toolchain.name, cell.recipe.language): cell for cell in cells}.values():
        language = LANGUAGES[cell.recipe.language]
        if (
            language in get_backend(cell.toolchain.backend).languages
            and find_headers(cell.toolchain, language).is_device_only
        ):
            install_device_header(notify, download=project.download)


def _iter_cells(project: Project, name: str, compilers: list[_Compiler]) -> Iterator[Cell]:
    config, program = project.config, project.config.program[name]
    key_path = f"program.{name}.override"
    overrides = [
        (override, set(_select_targets(project, override.targets, f"{key_path}.targets")))
        for override in program.override
    ]
    for variant in {name for override in program.override for name in override.variants} - {*program.variant}:
        hint = format_suggestion(variant, program.variant)
        raise UsageError(f"{project.origin}{key_path}.variants: there is no variant '{variant}'.{hint}")
    fallback = config.source_fallback if program.source_fallback is None else program.source_fallback
    fallback &= program.get_language().has_source_fallback
    if not any(iter_combinations(program)):
        raise UsageError(f"{project.origin}program.{name}.exclude removes every combination.")
    resolver, named_targets = RecipeResolver(project, name), project.catalog.select_named(config.targets)
    for combination in iter_combinations(program):
        label, variant = combination.label, combination.variant
        resolved: dict[object, tuple[Settings, Recipe]] = {}
        for toolchain, targets, id_suffix in compilers:
            for target in targets:
                gpu = project.catalog[get_processor(target)]
                matching_overrides = [
                    override
                    for override, selected in overrides
                    if selected & {target, gpu.name} and variant in (override.variants or [variant])
                ]
                default_version = 5 if records_uniform_work_groups(toolchain) else 4
                key = default_version, bool(gpu.covers), *map(id, matching_overrides)
                if key not in resolved:
                    settings = resolver.merge_settings(combination, matching_overrides)
                    recipe = resolver.create_recipe(
                        settings, generic=bool(gpu.covers), default_version=default_version
                    )
                    resolved[key] = settings, recipe
                settings, recipe = resolved[key]
                for bits in dict.fromkeys(config.bits):
                    yield Cell(
                        id=_format_cell_id(name, label, target, bits, id_suffix),
                        program=name,
                        variant=label,
                        target=target,
                        gpu=gpu,
                        bits=bits,
                        toolchain=toolchain,
                        recipe=recipe,
                        matrix={key: format_value(settings.defines[key]) for key in combination.defines},
                        kernels=settings.kernels,
                        workgroup_sizes=settings.workgroup_sizes,
                        budget=Budget(settings.max_vgprs, settings.min_occupancy, settings.max_spills),
                        ignore=settings.ignore,
                        source_fallback=fallback,
                        is_target_named=target in named_targets,
                    )


def _format_cell_id(program: str, variant: str, target: str, bits: int, compiler: str) -> str:
    features = re.sub(r":(\w+)([+-])", lambda mode: f"_{mode[1]}_{'on' if mode[2] == '+' else 'off'}", target)
    label = "" if variant == DEFAULT_VARIANT else _sanitize_name(variant)
    return "-".join(filter(None, (_sanitize_name(program), label, features, str(bits), compiler)))


def _sanitize_name(name: str) -> str:
    """A valid file name on every system. A dot could make a name such as `aux.v2` a device on Windows."""
    safe = re.sub(r"[^\w-]+", "_", name).lstrip("-") or "_"
    prefix = safe.encode()[:64].decode(errors="ignore")
    return safe if len(safe.encode()) <= 80 else f"{prefix}_{_hash_name(name)}"


def _make_ids_unique(cells: list[Cell]) -> list[Cell]:
    """Names that differ only in case or punctuation get a hash prefix, since their file names would collide."""
    id_counts = Counter(cell.id.lower() for cell in cells)
    return [
        replace(cell, id=f"{_hash_name(f'{cell.program} {cell.variant} {cell.matrix}')}-{cell.id}")
        if id_counts[cell.id.lower()] > 1
        else cell
        for cell in cells
    ]


def _hash_name(text: str) -> str:
    return hash_bytes(text.encode())[:8]


def _count_variants(program: ProgramTable) -> int:
    return prod(map(len, program.matrix.values())) * (len(program.variant) or 1)


def _select_targets(
    project: Project, selectors: Sequence[str], key: str, available: Sequence[str] | None = None
) -> list[str]:
    try:
        return project.catalog.select(selectors, available)
    except UsageError as error:
        raise UsageError(f"{project.origin}{key}: {error}" if project.origin else str(error)) from error


def _resolve_toolchain_request(project: Project, request: str) -> str:
    path = project.directory / Path(normalize_path(request)).expanduser()
    return str(path) if re.search(r"[/\\]", request) else request


def _assign_targets(project: Project, toolchain_lists: list[list[Toolchain]]) -> list[_Compiler]:
    """Each list builds every target once. Cell ids name the toolchain only if the lists differ."""
    unique = {toolchain.fingerprint: toolchain for toolchains in toolchain_lists for toolchain in toolchains}
    targets: dict[str, dict[str, None]] = {fingerprint: {} for fingerprint in unique}
    for toolchains in toolchain_lists:
        for target in project.catalog.select(project.config.targets, toolchains[0].targets):
            supporting = (toolchain for toolchain in toolchains if get_processor(target) in toolchain.targets)
            targets[next(supporting, toolchains[0]).fingerprint][target] = None
    is_comparison = (
        len({tuple(item.fingerprint for item in toolchains) for toolchains in toolchain_lists}) > 1
    )
    name_counts = Counter(toolchain.name for toolchain in unique.values())
    compilers = []
    for fingerprint, toolchain in unique.items():
        name = f"{toolchain.name}-{fingerprint[:6]}" if name_counts[toolchain.name] > 1 else toolchain.name
        compilers.append(
            (replace(toolchain, name=name), list(targets[fingerprint]), name if is_comparison else "")
        )
    return compilers


def _check_rule_ids(project: Project) -> None:
    programs = project.config.program.values()
    inner = (
        table for program in programs for table in (program, *program.variant.values(), *program.override)
    )
    for rule in {rule for table in (project.config, project.overrides, *inner) for rule in table.ignore}:
        if rule not in get_rules():
            hint = format_suggestion(rule, get_rules())
            raise UsageError(f"{project.origin}ignore: there is no rule '{rule}'.{hint}")
