"""Compares two outputs of a kernel within a test's tolerances."""

import numpy as np

from clforge.config.test_table import TestTable
from clforge.testing.values import Array

_DEFAULT_RTOL = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}
_MAX_LISTED_ELEMENTS = 3


def describe_mismatch(actual: Array, reference: Array, table: TestTable) -> str | None:
    """Both arrays have a row for each element. None if they are equal; NaN equals NaN."""
    rtol = _DEFAULT_RTOL.get(actual.dtype.name, 0.0) if table.rtol is None else table.rtol
    if actual.dtype.kind != "f" and reference.dtype.kind != "f":
        is_equal = actual == reference
        if rtol or table.atol:
            # float64 cannot hold every 64-bit integer, so the differences use Python integers.
            values, references = actual[~is_equal].astype(object), reference[~is_equal].astype(object)
            is_equal[~is_equal] = abs(values - references) <= table.atol + rtol * abs(references)
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            is_equal = np.isclose(
                actual.astype(float), reference.astype(float), rtol, table.atol, equal_nan=True
            )
    (indices,) = np.nonzero(~is_equal.all(axis=1))
    if not indices.size:
        return None
    elements = "; ".join(
        f"[{index}] is {_format_element(actual[index])}, not {_format_element(reference[index])}"
        for index in indices[:_MAX_LISTED_ELEMENTS]
    )
    return f"{indices.size:,} of {len(actual):,} elements: {elements}"


def _format_element(components: Array) -> str:
    text = ", ".join(map(str, components))
    return f"({text})" if len(components) > 1 else text
