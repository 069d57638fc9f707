"""Kernel names as a user writes them, and as symbols."""

import re
from functools import cache

lazy import pycxxfilt

_MAX_SYMBOL_LENGTH = 4096  # back references let a demangled name grow much faster than its symbol


def demangle(symbol: str) -> str | None:
    """The C++ name with its parameters, without a kernel's `void`. None if `symbol` is not mangled."""
    if not symbol.startswith("_Z") or len(symbol) > _MAX_SYMBOL_LENGTH:
        return None
    try:
        name: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return name and name.removeprefix("void ")


def matches_kernel(request: str, symbol: str) -> bool:
    """Whether `request` is `symbol`, or its C++ name with or without parameters and template arguments."""
    return request == symbol or _remove_spaces(request.removeprefix("void ")) in _get_aliases(symbol)


def get_identifier(symbol: str) -> str:
    """A function's name without its namespace, template arguments and parameters."""
    name = re.sub(
        r"( const| \(\..*\))+$", "", demangle(symbol) or symbol
    )  # a method's qualifier, a clone's suffix
    return re.split("[: *&]", _remove_last_group(_remove_last_group(name, "()"), "<>"))[-1]


@cache
def _get_aliases(symbol: str) -> set[str]:
    if not (name := demangle(symbol)):
        return set()
    name = _remove_spaces(name)
    without_parameters = _remove_last_group(name, "()")
    aliases = {name, without_parameters, _remove_last_group(without_parameters, "<>")}
    return aliases | {alias.replace("(anonymousnamespace)::", "") for alias in aliases}


def _remove_last_group(name: str, brackets: str) -> str:
    depth = 0
    for index in reversed(range(len(name))):
        depth += (name[index] == brackets[1]) - (name[index] == brackets[0])
        if depth == 0:
            return name[:index] if name[index] == brackets[0] else name
    return name


def _remove_spaces(name: str) -> str:
    return re.sub(r"\s", "", name)
