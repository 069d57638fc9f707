"""Byte counts as users write them."""

import re


def parse_size(size: str | int) -> int:
    """Bytes of `2G`, `512 MB` or `1.5GiB`; raises ValueError."""
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])i?)?b?\s*", str(size).lower())
    if not match:
        raise ValueError(f"'{size}' is not a size; write it as 2G or 512M")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
