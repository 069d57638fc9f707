"""Hashes and audits each binary again, because a manifest or a binary may have changed since the build."""

from functools import cache, partial
from typing import NamedTuple

from clforge.audit.cross_target import Sibling, compare_siblings
from clforge.audit.evaluate import audit_binary
from clforge.builds.build_set import BuildSet
from clforge.builds.fallback import get_sort_key
from clforge.builds.issues import Issue
from clforge.builds.loading import read_artifact
from clforge.formats.errors import FormatError
from clforge.formats.reader import read_binary
from clforge.model.binary import Binary, Expectation
from clforge.model.manifest import Outcome
from clforge.release.archive import check_size


class VerifiedBinary(NamedTuple):
    cell: Outcome
    binary: Binary  # without verdicts
    data: bytes


def verify_binaries(build_set: BuildSet) -> tuple[list[VerifiedBinary], list[Issue]]:
    """The binaries of the cells that passed, in an order that does not depend on that of the builds."""
    catalog, verified, issues = build_set.catalog, [], []
    parse_binary = cache(partial(read_binary, catalog=catalog))
    cells = sorted((cell for cell in build_set.merged_cells if cell.passed), key=get_sort_key)
    paths = {cell.sha256: build_set.find_file(cell, cell.artifact) for cell in cells}
    check_size(sum(path.stat().st_size for path in paths.values() if path), len(paths), "its binaries")
    for cell in cells:
        build = build_set.build_by_cell_id[cell.id]
        try:
            binary = parse_binary(data := read_artifact(build, cell))
            expected = Expectation(cell.target, cell.bits, tuple(kernel.name for kernel in cell.kernels))
            for finding in audit_binary(binary, expected, catalog).findings:
                if finding.severity == "error":
                    raise FormatError(f"{finding.message} [{finding.rule}]")
            verified.append(VerifiedBinary(cell, binary, data))
        except FormatError as error:
            issues.append(Issue("binary", f"{cell.id} in {build.folder}: {error}"))
    # Each binary is its own group: the build has compared their kernels, so only duplicates remain to find.
    siblings = (
        Sibling(cell.id, cell.id, cell.target, binary.target, cell.sha256 or "", binary.kernels)
        for cell, binary, _ in verified
    )
    for cell_id, findings in compare_siblings(siblings, catalog).items():
        issues += (Issue("binary", f"{cell_id}: {finding.message} [{finding.rule}]") for finding in findings)
    return verified, issues
