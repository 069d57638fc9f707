"""Computes each device's list of candidates, so that a loader only looks up a name and compares numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import msgspec

from clforge.builds.drivers import DriverKind, get_binary_options
from clforge.builds.fallback import ANY_DEVICE, get_lds_bytes, get_processors
from clforge.catalog import Catalog
from clforge.formats.compatibility import is_incompatible, parse_feature_modes
from clforge.model.target import Target, get_processor
from clforge.release.index import BinaryEntry, Candidate, Driver
from clforge.release.validation import VerifiedBinary

DRIVERS = (Driver("pal", "(PAL,LC)"), Driver("rocm", ",LC)"), Driver("hsail", "HSAIL"), Driver("other", ""))
_DRIVERS_BY_FORMAT: dict[str, tuple[DriverKind, ...]] = {
    "hsa": ("rocm", "pal"),
    "hsail": ("hsail", "other"),
    "amdil": ("other",),
}
_LEGACY_SUFFIXES = {"xnack": "+xnack", "sramecc": "+sram-ecc"}


class BinaryCandidate(NamedTuple):
    verified: VerifiedBinary
    entry: BinaryEntry


def compute_routes(
    binaries: Sequence[BinaryCandidate],
    sources: Mapping[str, Sequence[Candidate]],
    variants: Sequence[str],
    catalog: Catalog,
) -> tuple[tuple[Candidate, ...], dict[str, tuple[int, ...]]]:
    """One program's candidates, and their order for each device name. `sources` is keyed by processor."""
    candidates: dict[bytes, tuple[int, Candidate]] = {}

    def add_candidate(candidate: Candidate) -> int:
        return candidates.setdefault(msgspec.json.encode(candidate), (len(candidates), candidate))[0]

    ranks = {variant: rank for rank, variant in enumerate(variants)}
    binaries_by_device: defaultdict[str, list[tuple[VerifiedBinary, int]]] = defaultdict(list)
    # Hosts of both widths get the same code object, and it is tried once.
    distinct = {(e.variant, e.target, verified.cell.sha256): (verified, e) for verified, e in binaries}
    for verified, entry in distinct.values():
        index = add_candidate(_make_candidate(verified, entry, catalog))
        for name in _iter_device_names(verified, catalog):
            binaries_by_device[name].append((verified, index))
    processors = _get_processors_by_device(catalog)
    routes = {ANY_DEVICE: tuple(map(add_candidate, sources.get(ANY_DEVICE, ())))}
    for name in sorted({*binaries_by_device, *(processors if sources else ())}):
        source_indexes = tuple(map(add_candidate, sources.get(processors[name][0], ())))
        if name not in binaries_by_device and source_indexes == routes[ANY_DEVICE]:
            continue
        has_modes = any(parse_feature_modes(item.binary.target or "") for item, _ in binaries_by_device[name])
        suffixes = _get_modes_by_suffix(catalog[processors[name][0]]) if has_modes else {"": ""}
        for suffix, modes in suffixes.items():
            ranked = sorted(
                (ranks[verified.cell.variant], _rank_binary(verified, modes, catalog), index)
                for verified, index in binaries_by_device[name]
                if not is_incompatible(verified.binary, get_processor(verified.cell.target) + modes, catalog)
            )
            routes[name + suffix] = (*dict.fromkeys(index for *_, index in ranked), *source_indexes)
    return tuple(candidate for _, candidate in candidates.values()), routes


def describe_omitted_devices(binaries: Sequence[VerifiedBinary], catalog: Catalog) -> Iterator[str]:
    """Warnings for processors with several devices, of which the legacy binaries name only some."""
    covered: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for verified in binaries:
        if verified.binary.format != "hsa":
            key = verified.cell.program, get_processor(verified.cell.target)
            covered[key].update(_iter_device_names(verified, catalog))
    for (program, gpu), names in covered.items():
        if omitted := [name for name in catalog[gpu].device_names if name.lower() not in names]:
            yield f"No legacy binary of {program} loads on {', '.join(omitted)}, which are also {gpu}."


def _make_candidate(verified: VerifiedBinary, entry: BinaryEntry, catalog: Catalog) -> Candidate:
    cell, binary, _ = verified
    return Candidate(
        kind="binary",
        variant=cell.variant,
        file=entry.file,
        defines={name: value for name, value in entry.defines.items() if value is not None},
        drivers=_DRIVERS_BY_FORMAT.get(binary.format, ()),
        address_bits=binary.address_bits,
        lds_bytes=get_lds_bytes(binary.kernels),
        kernels=entry.kernels,
        options=" ".join(get_binary_options(cell.recipe, binary, catalog[get_processor(cell.target)])),
    )


def _iter_device_names(verified: VerifiedBinary, catalog: Catalog) -> Iterator[str]:
    cell, binary, _ = verified
    if binary.device:  # such a container loads only on that device
        yield binary.device.lower()
        return
    for gpu in (catalog[name] for name in get_processors(cell, catalog) if not catalog[name].covers):
        yield gpu.name
        # Only HSAIL drivers report one processor under the name of another.
        yield from (
            name.lower() for name in gpu.device_names if binary.format != "hsa" or name not in catalog
        )


def _get_processors_by_device(catalog: Catalog) -> dict[str, list[str]]:
    """The processors that each lower-case device name can stand for, the most likely first."""
    processors = {name: [name] for name, gpu in catalog.items() if not gpu.covers}
    for gpu in catalog.values():
        for name in gpu.device_names:
            processors.setdefault(name.lower(), []).append(gpu.name)
    return processors


def _get_modes_by_suffix(gpu: Target) -> dict[str, str]:
    """Each suffix that a driver can append to the device name, with the feature modes that it states."""
    modes_by_suffix = {}
    for signs in product(("", "+", "-"), repeat=len(gpu.features)):
        stated = {feature: sign for feature, sign in sorted(zip(gpu.features, signs, strict=True)) if sign}
        modes = "".join(f":{feature}{sign}" for feature, sign in stated.items())
        modes_by_suffix[modes] = modes
        if "-" not in signs:
            modes_by_suffix["".join(text for name, text in _LEGACY_SUFFIXES.items() if name in stated)] = (
                modes
            )
    return modes_by_suffix


def _rank_binary(
    verified: VerifiedBinary, device_modes: str, catalog: Catalog
) -> tuple[int, bool, int, bool]:
    """Lower is better: no mode that the device omits, not generic, more modes, and not AMDIL."""
    modes = parse_feature_modes(verified.binary.target or "")
    unstated_count = len(modes.keys() - parse_feature_modes(device_modes).keys())
    is_generic = bool(catalog[get_processor(verified.cell.target)].covers)
    return unstated_count, is_generic, -len(modes), verified.binary.format == "amdil"
