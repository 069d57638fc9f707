"""The output directory. A build is published in one short step, and replaces only files that clforge wrote."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec

from clforge.errors import UsageError
from clforge.files import lock_file, open_atomically, write_atomically
from clforge.model.manifest import FILE_NAME, Manifest, load_build, write_manifest

REPORT_NAME = "report.html"


class OutputDirectory:
    def __init__(self, directory: Path, notify: Callable[[str], None]) -> None:
        self.directory, self._notify = directory, notify
        self._private = directory / ".clforge"
        self._staging = self._private / "staging"
        self._file_list = self._private / "written.json"  # survives a deleted or truncated manifest

    def __enter__(self) -> Self:
        if self.directory.exists() and not self.directory.is_dir():
            raise UsageError(f"The output directory {self.directory} is a file. Choose another with --out.")
        self._private.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            message = f"Waiting for another build into {self.directory}."
            stack.enter_context(lock_file(self._private / "lock", lambda: self._notify(message)))
            shutil.rmtree(self._staging, ignore_errors=True)
            self._staging.mkdir()
            stack.callback(shutil.rmtree, self._staging, ignore_errors=True)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._cleanup.close()

    def load_manifest(self) -> Manifest | None:
        with suppress(UsageError):
            return load_build(self.directory).manifest
        return None

    def require_writable(self, names: Iterable[str]) -> None:
        """Refuse to overwrite a file that clforge did not write."""
        written = self._read_file_list()
        for name in (*names, FILE_NAME, REPORT_NAME):
            if name not in written and (self.directory / name).exists():
                raise UsageError(
                    f"clforge did not write {self.directory / name}. Move it away, or choose another --out."
                )

    def stage_files(self, files: Mapping[str, bytes]) -> None:
        """An unchanged file keeps its modification time, for build systems."""
        for name, data in files.items():
            with suppress(OSError):
                if (self.directory / name).read_bytes() == data:
                    continue
            (self._staging / name).write_bytes(data)

    def publish(self, manifest: Manifest, report: bytes) -> None:
        """Every write that can fail comes first. While files are moved, the directory has no manifest."""
        current = get_file_names(manifest)
        self.require_writable(current)
        with open_atomically(self._staging / FILE_NAME) as file:
            write_manifest(manifest, file)
        write_atomically(self._staging / REPORT_NAME, report)
        previous = self._read_file_list()
        self._write_file_list(previous | current)
        for name in (FILE_NAME, *(previous - current)):
            (self.directory / name).unlink(missing_ok=True)
        for name in (*(current - {FILE_NAME}), FILE_NAME):
            with suppress(FileNotFoundError):
                (self._staging / name).replace(self.directory / name)
        self._write_file_list(current)

    def _write_file_list(self, names: set[str]) -> None:
        write_atomically(self._staging / self._file_list.name, msgspec.json.encode(sorted(names)))
        (self._staging / self._file_list.name).replace(self._file_list)

    def _read_file_list(self) -> set[str]:
        try:
            names = msgspec.json.decode(self._file_list.read_bytes(), type=set[str])
        except OSError, ValueError, msgspec.DecodeError:  # CI systems copy directories without hidden files
            names = get_file_names(previous) if (previous := self.load_manifest()) else set()
        return {name for name in names if Path(name).name == name and name not in ("", "..")}


def get_file_names(manifest: Manifest) -> set[str]:
    files = (name for cell in manifest.cells for name in cell.files)
    return {FILE_NAME, REPORT_NAME, *files}
