"""The sources of a build. A file is read only if it matches the checksum that the build recorded."""

import os
import re
from contextlib import suppress
from pathlib import Path

from clforge.builds.build_set import BuildSet
from clforge.files import hash_bytes
from clforge.model.manifest import Outcome
from clforge.source.names import get_identifier

_MAX_SOURCE_BYTES = 32 << 20


class Sources:
    def __init__(self, build_set: BuildSet) -> None:
        self._build_set = build_set
        self._lines: dict[tuple[Path, str, str], list[str] | None] = {}
        self._kernels: dict[str, dict[str, int]] = {}

    def get_inputs(self, cell: Outcome) -> dict[str, str]:
        return self._build_set.build_by_cell_id[cell.id].manifest.programs[cell.program].inputs

    def read_lines(self, cell: Outcome, file: str) -> list[str] | None:
        if not (digest := self.get_inputs(cell).get(file)):
            return None
        build = self._build_set.build_by_cell_id[cell.id]
        if (key := (build.folder, file, digest)) not in self._lines:
            self._lines[key] = _read_lines(build.project / file, digest)
        return self._lines[key]

    def find_definition(self, cell: Outcome, kernel: str) -> tuple[str, int] | None:
        """Return the file and line that define `kernel`, or None if a macro or header defines it."""
        for file in reversed(cell.recipe.sources):
            if lines := self.read_lines(cell, file):
                digest = self.get_inputs(cell)[file]
                if digest not in self._kernels:
                    self._kernels[digest] = _index_functions(lines)
                if line := self._kernels[digest].get(get_identifier(kernel)):
                    return file, line
        return None

    def get_relative_path(self, cell: Outcome, file: str) -> Path:
        """Return `file` relative to the current directory if it is inside it, otherwise to the project."""
        path = Path(os.path.normpath(self._build_set.build_by_cell_id[cell.id].project / file))
        is_inside = path.is_relative_to(Path.cwd()) and path.is_file()
        return path.relative_to(Path.cwd()) if is_inside else Path(file)


def _read_lines(path: Path, digest: str) -> list[str] | None:
    with suppress(OSError, ValueError):
        if (
            path.is_file()
            and path.stat().st_size <= _MAX_SOURCE_BYTES
            and hash_bytes(data := path.read_bytes()) == digest
        ):
            return re.split(r"\r\n|\r|\n", data.rstrip().decode("utf-8-sig", "replace"))
    return None


def _index_functions(lines: list[str]) -> dict[str, int]:
    text, line_by_name, line, scanned_length = "\n".join(lines), {}, 1, 0
    for match in re.finditer(r"void\s+(?:__\w+__\([^()]*\)\s*)?(\w+)\s*\(", text):
        line += text.count("\n", scanned_length, match.start(1))
        scanned_length = match.start(1)
        line_by_name[match[1]] = line  # a definition follows its prototypes
    return line_by_name
