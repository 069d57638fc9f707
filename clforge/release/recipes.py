"""The options and defines of a recipe that the index may publish."""

import re
from collections.abc import Collection

from clforge.model.cell import Recipe
from clforge.model.manifest import Outcome
from clforge.source.options import iter_macros, parse_options

_IDENTIFIER = re.compile(
    rb"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\n])*+"|'(?:\\.|[^'\n])*+'|([\w$\x80-\xff]+|##)""", re.DOTALL
)
# Numbers and OpenCL's type names cannot be a path or a user name.
_PUBLIC_VALUE = re.compile(
    r"(?:0[xX][\da-fA-F]++[uUlL]*+|\d[\d.]*+(?:[eE]\d++)?[uUlLfF]*+|[-+*,(){}<>|&~ ]|(?<=[\d) ])/(?=[\d (])"
    r"|(?:u?(?:char|short|int|long)|half|float|double)\d*+\b|true\b|false\b)*+"
)
_PUBLIC_OPTION = re.compile(
    r"(-(?:-?amdgpu|cl-|[fmOWwg]|legacy|pedantic|unroll)[\w+-]*)(?:=(.*))?", re.DOTALL
)
_PUBLIC_OPTION_VALUE = re.compile(r"\d+|CL[\d.]+|true|false|on|off|fast")


def scan_identifiers(source: bytes) -> set[str]:
    """Those outside comments and literals, and `##` if it occurs."""
    return {name.decode(errors="replace") for name in set(_IDENTIFIER.findall(source.replace(b"\\\n", b"")))}


def get_macro_name(definition: str) -> str:
    return re.split(r"[^\w$]", definition, maxsplit=1)[0]


def get_used_names(recipe: Recipe, identifiers: Collection[str]) -> set[str]:
    """The defines that a source with `identifiers` reads, and the identifiers in their values."""
    values = {get_macro_name(name): value or "" for name, value in iter_macros(recipe)}
    used, pending = set(), {name for name in (*values, "##") if name in identifiers}
    while pending:
        used |= pending
        pending = scan_identifiers(" ".join(values.get(name, "") for name in pending).encode()) - used
    return used


def get_public_options(recipe: Recipe) -> tuple[str, ...]:
    arguments: list[str] = []
    for option in parse_options(recipe.options).exclude("macro", "include_directory", "include"):
        matches = [match for argument in option.arguments if (match := _PUBLIC_OPTION.fullmatch(argument))]
        if len(matches) == len(option.arguments):
            arguments += (m[0] if _PUBLIC_OPTION_VALUE.fullmatch(m[2] or "") else m[1] for m in matches)
    return tuple(arguments)


def get_defines(recipe: Recipe) -> dict[str, str]:
    return {name: value for name, value in dict(iter_macros(recipe)).items() if value is not None}


def get_public_defines(cell: Outcome, identifiers: Collection[str]) -> dict[str, str | None]:
    """None stands for a withheld value. Hosts request matrix values, so those are always public.

    A false define has the value 0, which is how a host requests it.
    """
    used = get_used_names(cell.recipe, identifiers)
    return {
        name: value if name in cell.matrix or (name in used and _PUBLIC_VALUE.fullmatch(value)) else None
        for name, value in (get_defines(cell.recipe) | dict.fromkeys(cell.recipe.false_defines, "0")).items()
    }


def get_selectable_defines(cell: Outcome, identifiers: Collection[str]) -> dict[str, str]:
    """The defines that a host can request."""
    return {name: value for name, value in get_public_defines(cell, identifiers).items() if value is not None}
