"""Counts and lists in messages."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(names: Iterable[str], limit: int = 8) -> str:
    """The distinct `names`, of which at most `limit` are spelled out."""
    distinct = list(dict.fromkeys(names))
    remainder = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + remainder
