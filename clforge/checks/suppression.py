"""Finds the comments that suppress rules: `// clforge: ignore[wave-size, spills]`."""

import re
from pathlib import Path

from clforge.files import read_text

_COMMENT = r"(?://|/\*).*?\bclforge:\s*ignore\[([^\]]*)\]"


def find_suppressions(path: Path) -> dict[int, tuple[str, ...]]:
    """Rule ids by line. A comment applies to its own line or, if it stands alone, to the next line of code."""
    if not path.is_file() or b"clforge:" not in path.read_bytes():
        return {}
    suppressions: dict[int, tuple[str, ...]] = {}
    rules: tuple[str, ...] = ()
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if comment := re.search(_COMMENT, line):
            rules += tuple(comment[1].replace(",", " ").split())
        if rules and not re.fullmatch(r"\s*(//.*|/\*(?:(?!\*/).)*\*/\s*)", line):
            suppressions[number], rules = rules, ()
    return suppressions
