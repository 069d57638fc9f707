"""Normalizes the arguments of the Python API: one value stands for a list, and None for an unset flag."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast, get_origin

from clforge.errors import UsageError, format_suggestion

PathLike = str | os.PathLike[str]


def to_list[Item](value: Item | Iterable[Item] | None) -> list[Item]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def normalize_flags[Flags: Mapping[str, Any]](flags: Flags, flags_type: type[Flags]) -> Flags:
    """Drop each None, and make a list of each value that the TypedDict `flags_type` declares a Sequence."""
    types = flags_type.__annotations__
    for name in flags.keys() - types.keys():
        raise UsageError(f"There is no setting '{name}'.{format_suggestion(name, types)}")
    values = {name: value for name, value in flags.items() if value is not None}
    for name, value in values.items():
        origin: object = get_origin(types[name])
        if origin is Sequence:
            values[name] = to_list(value)
    return cast(Flags, values)
