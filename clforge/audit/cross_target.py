"""Errors that appear only when one program's binaries for several targets are compared."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from clforge.catalog import Catalog
from clforge.formats.rules import DUPLICATE_BINARY, MISSING_KERNEL
from clforge.model.binary import Kernel
from clforge.model.finding import Finding
from clforge.model.target import get_processor


class Sibling(NamedTuple):
    id: str  # the cell's id, or the file's path
    group: Hashable  # equal for binaries that differ only in their target
    target: str  # the expected target id
    built_for: str | None  # `Binary.target`
    sha256: str
    kernels: tuple[Kernel, ...]


def compare_siblings(siblings: Iterable[Sibling], catalog: Catalog) -> dict[str, list[Finding]]:
    """Findings by id, for those that have any."""
    processors_by_hash: defaultdict[str, dict[str, None]] = defaultdict(dict)
    kernels: defaultdict[Hashable, dict[str, Kernel]] = defaultdict(dict)
    siblings = [sibling for sibling in siblings if sibling.kernels]  # the others have an error already
    for sibling in siblings:
        processors_by_hash[sibling.sha256][get_processor(sibling.target)] = None
        kernels[sibling.group] |= {kernel.name: kernel for kernel in sibling.kernels}
    findings: defaultdict[str, list[Finding]] = defaultdict(list)
    for sibling in siblings:
        processor = get_processor(sibling.target)
        other_processors = [
            name
            for name in processors_by_hash[sibling.sha256]
            if not _is_same_device(name, processor, catalog)
        ]
        if other_processors and not _matches_target(sibling, catalog):
            message = f"The file has the same bytes as the one for {', '.join(other_processors)}."
            findings[sibling.id].append(DUPLICATE_BINARY.create_finding(message))
        present = {kernel.name for kernel in sibling.kernels}
        for name, kernel in kernels[sibling.group].items():
            if name not in present and (catalog[processor].images or not kernel.takes_image):
                message = f"Kernel '{kernel.display_name}' is missing here, though other targets have it."
                findings[sibling.id].append(
                    MISSING_KERNEL.create_finding(message, severity="warning", kernel=name)
                )
    return dict(findings)


def _matches_target(sibling: Sibling, catalog: Catalog) -> bool:
    """Whether the bytes are this target's own, or generic code for it."""
    built_for = catalog.get(get_processor(sibling.built_for or ""))
    return built_for is not None and get_processor(sibling.target) in (built_for.name, *built_for.covers)


def _is_same_device(first: str, second: str, catalog: Catalog) -> bool:
    """A legacy driver writes one binary for the two processors that it calls Hawaii."""
    return first == second or not set(catalog[first].device_names).isdisjoint(catalog[second].device_names)
