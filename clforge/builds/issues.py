"""The reasons why builds cannot be released."""

from typing import Literal, get_args

from msgspec import Struct

GapKind = Literal["cell", "shard", "variant", "check", "source", "coverage"]
ErrorKind = Literal["conflict", "stale", "missing-source", "binary", "test", "privacy", "settings", "empty"]
GAP_KINDS: tuple[GapKind, ...] = get_args(GapKind)


class Issue(Struct, frozen=True):
    """An error always stops a release. A gap stops it unless a partial release is allowed."""

    kind: GapKind | ErrorKind
    message: str
    is_cell_failure: bool = False  # a failed cell already reports the cause
