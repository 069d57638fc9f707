"""Finds and reads the config file. Each error names the file, the key and the fix."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import tomli

from clforge.config.schema import Config, Override, ProgramTable, Settings
from clforge.config.test_table import TestTable
from clforge.errors import UsageError, format_suggestion
from clforge.files import read_text

FILE_NAME = "clforge.toml"
_SYNTAX_HINTS = {
    r"\\": "Write paths with / or in single quotes.",
    "[\u2018-\u201e]": "The line has curly quotes: use straight ones.",
    "[\xa0\u200b\ufeff]": "The line has an invisible character, such as a no-break space: type it again.",
}
# msgspec's names of types and bounds, and those that a TOML author knows.
_TOML_TERMS = {
    " | null": "",
    "`array` of length >= 1": "at least one value",
    "`array`": "a list in [brackets]",
    "`object`": "a table",
    "`int`": "an integer",
    "`float`": "a number",
    "`str`": "a quoted string",
    "`bool`": "true or false",
}


def find_config(start: Path) -> Path | None:
    """The nearest `clforge.toml`, or `pyproject.toml` with a clforge table."""
    for directory in (start, *start.parents):
        if (directory / FILE_NAME).is_file():
            return directory / FILE_NAME
        pyproject = directory / "pyproject.toml"
        if pyproject.is_file() and "clforge" in read_text(pyproject) and _read_table(pyproject) is not None:
            return pyproject
        if directory == start:
            _reject_misnamed_config(directory)
    return None


def _reject_misnamed_config(directory: Path) -> None:
    """Ignoring a config that an editor saved as `clforge.toml.txt` would build with none of its settings."""
    for path in directory.glob("[cC]*"):
        if path.name.lower() in (FILE_NAME, f"{FILE_NAME}.txt"):
            raise UsageError(f"{path} is not read under that name. Rename it to {FILE_NAME}.")


def read_config(file: Path) -> Config:
    table = _read_table(file)
    if table is None:
        raise UsageError(f"{file} has no [tool.clforge] table. `clforge init` writes a starter config.")
    return convert(table, Config, f"{file}: ")


def convert[Table: msgspec.Struct](table: Any, table_type: type[Table], prefix: str) -> Table:
    """Validate `table` against `table_type`. An error message is `prefix`, the key and the cause."""
    if not isinstance(table, dict):
        raise UsageError(f"{prefix.rstrip('.: ')} must be a table.")
    keys = table_type.__struct_fields__
    for key in table:
        if key not in keys:
            hint = format_suggestion(key, keys) or f" Choose from {', '.join(sorted(keys))}."
            if key in Config.__struct_fields__ and table_type is not Config:
                hint = " It belongs to the top level: move it above the first [table]."
            raise UsageError(f"{prefix}{key} is not a setting here.{hint}")
    try:
        return msgspec.convert(
            {key: _convert_nested(key, value, prefix) for key, value in table.items()}, table_type
        )
    except msgspec.ValidationError as error:
        raise UsageError(prefix + _format_validation_error(str(error), table_type)) from error


def require_unicode(*values: object) -> None:
    """File names and arguments can hold any bytes, but configs and manifests cannot."""
    try:
        msgspec.json.encode(values)
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{os.fsencode(error.object)!r} is not UTF-8, or the locale is not. Rename it, or set PYTHONUTF8=1."
        ) from error


def _read_table(file: Path) -> Any:
    try:
        document = tomli.loads(read_text(file))
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.{_get_syntax_hint(error)}") from error
    if file.name == "pyproject.toml":
        return document.get("tool", {}).get("clforge")
    return document


def _get_syntax_hint(error: tomli.TOMLDecodeError) -> str:
    if "\0" in error.doc:
        return " It is UTF-16 or a binary file: save it as UTF-8."
    line = error.doc.split("\n")[error.lineno - 1]
    return next((f" {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)), "")


def _convert_nested(key: str, value: Any, prefix: str) -> Any:
    """Nested tables are converted separately, because msgspec's messages omit their names."""
    named: dict[str, type[Settings]] = {"program": ProgramTable, "variant": Settings}
    if key in named and isinstance(value, dict):
        return {
            name: convert(nested_table, named[key], f"{prefix}{key}.{name}.")
            for name, nested_table in value.items()
        }
    listed: dict[str, type[msgspec.Struct]] = {"override": Override, "test": TestTable}
    if key in listed and isinstance(value, list):
        return [
            convert(nested_table, listed[key], f"{prefix}{key}[{n}].")
            for n, nested_table in enumerate(value, 1)
        ]
    return value


def _format_validation_error(message: str, table_type: type[msgspec.Struct]) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", message):
        example = {"name": '"..."', "kernel": '"..."', "global_size": "[64]"}.get(missing[1], '["..."]')
        return f"{missing[1]} is missing. Add {missing[1]} = {example}."
    text, _, path = message.partition(" - at `$.")
    key = re.split(r"\W", path)[0]
    expected_type = next(
        (field.type for field in msgspec.structs.fields(table_type) if field.name == key), None
    )
    if text.startswith("Invalid enum") and (choices := re.search(r"Literal\[(.*?)\]", str(expected_type))):
        return f"{key}: {text.rpartition('value ')[2]} is not allowed. Choose from {choices[1]}."
    for msgspec_term, toml_term in _TOML_TERMS.items():
        text = text.replace(msgspec_term, toml_term)
    return f"{key}: {text}."
