"""The files of a release and their names, which must be valid on every operating system."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from clforge.errors import UsageError, format_suggestion
from clforge.model.binary import Binary
from clforge.model.manifest import Outcome
from clforge.model.target import get_processor
from clforge.release import archive

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FORBIDDEN = re.compile(r'[<>:"\\|?*\x00-\x1f\x7f]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)


def sanitize_name(text: str) -> str:
    """One part of a file name."""
    text = re.sub(r":(\w+)([+-])", lambda mode: f"_{mode[1]}_{'on' if mode[2] == '+' else 'off'}", text)
    return re.sub(r"[^\w.-]+", "_", text)


def format_binary_name(template: str, cell: Outcome, binary: Binary) -> str:
    values = cell.matrix | {
        "id": PurePosixPath(cell.artifact or "").stem,  # as stored: merging may add a suffix to `cell.id`
        "program": cell.program,
        "variant": cell.variant,
        "target": cell.target,
        "processor": get_processor(cell.target),
        "device": (binary.device or get_processor(cell.target)).lower(),
        "bits": str(cell.bits),
        "address_bits": str(binary.address_bits),
        "backend": cell.backend,
        "toolchain": cell.toolchain,
        "format": binary.format,
        "ext": "hsaco" if binary.format == "hsa" else "bin",
    }

    def get_value(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in values:
            hint = format_suggestion(placeholder[1], values) or f" Choose from {', '.join(values)}."
            raise UsageError(f"file_names: {cell.id} has no value for {placeholder[0]}.{hint}")
        return sanitize_name(values[placeholder[1]])

    name = _PLACEHOLDER.sub(get_value, template)
    if "{" in name or "}" in name:
        raise UsageError(f"file_names: a brace in '{template}' is unmatched.")
    return name


def get_invalid_name_reason(name: str) -> str | None:
    for part in name.split("/"):
        if part in ("", ".", ".."):
            return "is not a normalized path inside the archive"
        if _FORBIDDEN.search(part) or part.endswith((".", " ")) or _WINDOWS_DEVICE.fullmatch(part):
            return "is not a valid file name on Windows"
        if len(part.encode()) > 255:
            return "is too long for a file name"
    return None


def find_collisions(names: Iterable[str]) -> Iterator[str]:
    """Describes each pair that Windows or macOS treats as one file, or as a file and a directory."""
    seen: dict[tuple[str, ...], str] = {}
    for parts, name in sorted(
        (tuple(unicodedata.normalize("NFC", n).casefold().split("/")), n) for n in names
    ):
        for prefix in filter(seen.__contains__, (parts[: count + 1] for count in range(len(parts)))):
            yield f"{seen[prefix]} and {name} cannot both be unpacked on every system."
        seen[parts] = name


class Contents:
    """The files of a release. Cells may share a name only if they have the same bytes."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._owners: dict[str, str] = {}
        self._size = 0

    def add(self, name: str, data: bytes, owner: str) -> str:
        if reason := get_invalid_name_reason(name):
            raise UsageError(f"'{name}', the name for {owner}, {reason}.")
        if name not in self.files:
            self.check_size(len(data), owner)
            self._size += len(data)
        if self.files.setdefault(name, data) != data:
            raise UsageError(
                f"{self._owners[name]} and {owner} differ, and would both be named {name}. "
                "For binaries, add a distinguishing placeholder to --file-names, such as {target} or {toolchain}."
            )
        self._owners.setdefault(name, owner)
        return name

    def add_file(self, path: Path) -> None:
        if not path.is_file():
            raise UsageError(f"{path}, an extra file of the release, is not a file.")
        self.check_size(path.stat().st_size, str(path))
        self.add(path.name, path.read_bytes(), str(path))

    def check_size(self, added_bytes: int, owner: str) -> None:
        archive.check_size(self._size + added_bytes, len(self.files) + 1, owner)

    def check_collisions(self) -> None:
        for message in find_collisions(self.files):
            raise UsageError(f"{message} Change --file-names.")
