"""Searches that need few compiles."""

from collections.abc import Callable, Sequence


def bisect_first_true(count: int, predicate: Callable[[int], bool], guess: int | None = None) -> int:
    """The least number up to `count` for which a test holds. It must hold for `count`, and not for 0."""
    low, high = 0, count
    while high - low > 1:
        middle = guess if guess and low < guess < high else (low + high) // 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high


def shrink[Item](items: Sequence[Item], is_sufficient: Callable[[list[Item]], bool], max_count: int) -> None:
    """Try smaller subsets of `items`, until each remaining item is needed or `max_count` are.

    The likeliest items go first. The last sufficient subset is the result, also after an interruption.
    """
    needed: list[Item] = []
    rest = list(items)

    def is_sufficient_with(count: int) -> bool:
        return is_sufficient([*needed, *rest[:count]])

    while rest and len(needed) < max_count and not (needed and is_sufficient_with(0)):
        del rest[bisect_first_true(len(rest), is_sufficient_with, guess=1) :]
        needed.append(rest.pop())
