"""Expands the variants and the matrix of a program, and applies the flags that change the matrix."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from clforge.config.schema import ProgramTable, Value
from clforge.errors import UsageError, format_suggestion
from clforge.model.cell import DEFAULT_VARIANT, format_matrix_labels

_VARIANT_KEY = "variant"  # in an `exclude` entry, beside the names of the matrix


class Combination(Struct, frozen=True):
    """One variant table with one value of each matrix define."""

    label: str
    variant: str
    defines: dict[str, Value]


def iter_combinations(program: ProgramTable) -> Iterator[Combination]:
    """Those that no `exclude` entry matches, the most preferred first."""
    axes = [{format_value(value): value for value in values} for values in program.matrix.values()]
    exclusions = [
        {key: _format_values(values) for key, values in exclusion.items()} for exclusion in program.exclude
    ]
    for variant in program.variant or [DEFAULT_VARIANT]:
        for items in product(*(axis.items() for axis in axes)):
            texts = {name: text for name, (text, _) in zip(program.matrix, items, strict=True)}
            keys = {_VARIANT_KEY: variant} | texts
            if not any(all(keys[key] in entry[key] for key in entry) for entry in exclusions):
                labels = [*([variant] if program.variant else []), *format_matrix_labels(texts)]
                defines = {name: value for name, (_, value) in zip(program.matrix, items, strict=True)}
                yield Combination("-".join(labels) or DEFAULT_VARIANT, variant, defines)


def apply_matrix_flags(
    program: ProgramTable, matrix: Mapping[str, tuple[Value, ...]], defines: Mapping[str, Value]
) -> ProgramTable:
    """`matrix` adds or replaces axes. One of `defines` that names an axis leaves it a single value."""
    axes = {name: (value,) for name, value in defines.items() if name in program.matrix} | dict(matrix)
    overrides = tuple(
        replace(table, defines={name: value for name, value in table.defines.items() if name not in axes})
        for table in program.override
    )
    return replace(program, matrix=program.matrix | axes, override=overrides)


def check_exclusions(program: ProgramTable, prefix: str) -> None:
    """A misspelled name or value would exclude nothing."""
    choices: dict[str, Sequence[str]] = {_VARIANT_KEY: list(program.variant)} if program.variant else {}
    choices |= {name: _format_values(values) for name, values in program.matrix.items()}
    for key, values in (item for exclusion in program.exclude for item in exclusion.items()):
        if key not in choices:
            raise UsageError(
                f"{prefix}exclude: '{key}' is not in the matrix.{format_suggestion(key, choices)}"
            )
        for value in _format_values(values):
            if value not in choices[key]:
                raise UsageError(
                    f"{prefix}exclude: {key} has no value {value}. Choose from {', '.join(choices[key])}."
                )


def format_value(value: Value) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _format_values(values: Value | tuple[Value, ...]) -> list[str]:
    return [format_value(value) for value in (values if isinstance(values, tuple) else [values])]
