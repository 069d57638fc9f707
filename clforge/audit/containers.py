"""What the HIP runtime finds in a bundle, or in the bundles of a host program."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from clforge.catalog import Catalog
from clforge.formats.compatibility import get_compatible_processors, is_incompatible
from clforge.formats.errors import HIP_NO_BINARY
from clforge.formats.rules import RUNTIME_FORMAT, WRONG_TARGET
from clforge.model.binary import Binary, Verdict
from clforge.model.finding import Finding, has_error
from clforge.text import format_list

SPIRV_SUFFIX = "amdgcnspirv"  # of the id of an entry that the runtime compiles for any GPU
_SPIRV_REASON = "Other GPUs get SPIR-V, which ROCm 6.4 and later compile at load. It was not audited."


def find_covered_targets(entries: Iterable[Binary], catalog: Catalog) -> set[str]:
    """The target ids that one bundle has valid code for. A generic entry stands for its processors."""
    return {
        ":".join([name, *entry.target.split(":")[1:]])
        for entry in entries
        if entry.target and entry.format == "hsa" and not has_error(entry.findings)
        for name in get_compatible_processors(entry, catalog)
        if not name.endswith("generic")
    }


def intersect_coverage(coverages: Sequence[Collection[str]]) -> tuple[set[str], set[str]]:
    """The target ids that every bundle covers, and those that only some do. A bare processor covers its modes."""
    targets = set[str]().union(*coverages)
    complete = {
        target
        for target in targets
        if all(target in covered or target.partition(":")[0] in covered for covered in coverages)
    }
    return complete, targets - complete


def merge_entries(entries: Sequence[Binary]) -> Binary:
    """One target's code from all translation units, with the worst verdict among them."""
    ranks = ("loads", "caveat", "refused")
    return replace(
        max(entries, key=lambda entry: ranks.index(entry.verdicts[0].result)),
        kernels=tuple({kernel.name: kernel for entry in entries for kernel in entry.kernels}.values()),
        variables=tuple(dict.fromkeys(variable for entry in entries for variable in entry.variables)),
        findings=tuple(dict.fromkeys(finding for entry in entries for finding in entry.findings)),
    )


def find_missing_targets(expected: Sequence[str], covered: Collection[str], catalog: Catalog) -> list[str]:
    return [
        target
        for target in expected
        if all(is_incompatible(Binary("hsa", entry), target, catalog) for entry in covered)
    ]


def compute_container_verdict(
    covered: Sequence[str], gap: Finding | None, loader: str, *, has_spirv: bool
) -> Verdict:
    """`gap` names the expected targets that have no entry."""
    reason = f"{loader} finds code for {format_list(covered, len(covered))}." if covered else ""
    if has_spirv:
        return Verdict("hip", "caveat", f"{reason} {_SPIRV_REASON}".strip(), rule=RUNTIME_FORMAT.id)
    if gap or not covered:
        reason = f"{gap.message} {reason}".strip() if gap else "It has no valid code object for any GPU."
        return Verdict("hip", "refused", reason, HIP_NO_BINARY, "Build it for that GPU.", WRONG_TARGET.id)
    return Verdict("hip", "loads", reason)
