"""The `[[program.NAME.test]]` tables: which cells each applies to, and the files that it reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
lazy from urllib.parse import quote

import msgspec
from msgspec import Struct

from clforge.catalog import Catalog
from clforge.config.matrix import format_value
from clforge.config.schema import Config
from clforge.config.test_table import TestTable
from clforge.config.workspace import normalize_path
from clforge.errors import UsageError, format_suggestion
from clforge.files import hash_bytes, hash_file
from clforge.model.cell import format_matrix_labels
from clforge.model.manifest import Outcome
from clforge.model.target import get_processor

_RECORDED_DIRECTORY = "expected"


class KernelTest(Struct, frozen=True):
    program: str
    table: TestTable
    directory: Path  # the project's
    processors: frozenset[str] | None  # None for all

    @property
    def key(self) -> str:
        """The prefix of an error message about this test."""
        return f"program.{self.program}.test '{self.table.name}': "

    @property
    def compares_targets(self) -> bool:
        expected = self.find_expected()
        return not expected or not expected.keys() >= set(self.table.outputs)

    def is_applicable(self, cell: Outcome) -> bool:
        table = self.table
        labels = {cell.variant, cell.variant.removesuffix(_get_matrix_suffix(cell))}
        return (
            cell.program == self.program
            and (self.processors is None or get_processor(cell.target) in self.processors)
            and (not table.variants or not labels.isdisjoint(table.variants))
            and all(cell.matrix.get(name) == format_value(value) for name, value in table.matrix.items())
        )

    def get_path(self, name: str) -> Path:
        return self.directory / normalize_path(name)

    def get_recorded_name(self, argument: str) -> str:
        """Where `--save-expected` records an output of a test that has no `expected` key."""
        return f"{self._recorded_directory}/{argument}.npy"

    def find_expected(self) -> dict[str, Any]:
        """The `expected` table, or else the recorded outputs."""
        arguments = sorted(path.stem for path in self.get_path(self._recorded_directory).glob("[!.]*.npy"))
        return self.table.expected or {argument: self.get_recorded_name(argument) for argument in arguments}

    def list_input_files(self) -> list[Path]:
        return [self.get_path(name) for name in _iter_file_names(self.table.args)]

    def list_files(self) -> list[Path]:
        return [*self.list_input_files(), *map(self.get_path, _iter_file_names(self.find_expected()))]

    def compute_launch_digest(self) -> str:
        """Changes with everything but the binary that changes the outputs."""
        table = self.table
        sizes = table.global_size, table.local_size, table.global_offset, table.dynamic_lds_bytes
        return _hash_values((table.kernel, sizes, table.max_steps, table.args), self.list_input_files())

    def compute_digest(self) -> str:
        """Changes with everything but the binary that changes the result."""
        return _hash_values((self.table, self.find_expected()), self.list_files())

    @property
    def _recorded_directory(self) -> str:
        return f"{_RECORDED_DIRECTORY}/{quote(self.program, safe='')}.{quote(self.table.name, safe='')}"


def list_tests(config: Config, directory: Path, catalog: Catalog) -> list[KernelTest]:
    tests = []
    for program, program_table in config.program.items():
        names = [table.name for table in program_table.test]
        for table in program_table.test:
            processors = frozenset(map(get_processor, catalog.select(table.targets))) or None
            test = KernelTest(program, table, directory, processors)
            if names.count(table.name) > 1:
                raise UsageError(f"{test.key}name: two tests have this name.")
            for key, known in (("variants", program_table.variant), ("matrix", program_table.matrix)):
                for name in set(getattr(table, key)) - set(known):
                    hint = format_suggestion(name, known)
                    raise UsageError(f"{test.key}{key}: the program has no '{name}'.{hint}")
            for name, value in table.matrix.items():
                if format_value(value) not in map(format_value, program_table.matrix[name]):
                    raise UsageError(f"{test.key}matrix.{name}: the program's matrix has no value {value}.")
            tests.append(test)
    return tests


def _get_matrix_suffix(cell: Outcome) -> str:
    return "".join(f"-{label}" for label in format_matrix_labels(cell.matrix))


def _iter_file_names(values: dict[str, Any] | list[Any]) -> Iterator[str]:
    for value in values.values() if isinstance(values, dict) else values:
        name = value.get("file") if isinstance(value, dict) else value
        if isinstance(name, str):
            yield name


def _hash_values(values: object, files: list[Path]) -> str:
    # MessagePack, unlike JSON, distinguishes nan from inf.
    return hash_bytes(
        msgspec.msgpack.encode([values, [path.is_file() and hash_file(path) for path in files]])
    )
