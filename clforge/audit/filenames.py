"""Parses the target from the path of a binary."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from clforge.catalog import Catalog

_PROCESSOR = r"gfx\d+(?:-\d+)?-generic|gfx[0-9a-f]{3,4}"
_MODE = r"[:_.-](xnack|sramecc)(\+|_on|_off|-)"


class TargetHint(NamedTuple):
    targets: tuple[str, ...]  # a device name such as Hawaii stands for two
    pattern: str  # the path without its target: the same for siblings
    alias: str = ""  # the target or device name as written in the path


class FilenameParser:
    def __init__(self, catalog: Catalog) -> None:
        self._processors: dict[str, list[str]] = {name: [name] for name in catalog}
        for name, gpu in catalog.items():
            for device in gpu.device_names:
                self._processors.setdefault(device.lower(), []).append(name)
        device_names = "|".join(re.escape(name) for name in self._processors if not name.startswith("gfx"))
        self._patterns = [
            re.compile(rf"(?<![a-z])({name})(?![a-z0-9])((?:{_MODE})*)")
            for name in (_PROCESSOR, device_names)
        ]

    def parse_hint(self, path: str) -> TargetHint:
        """The last target in the file's name, or else the directory's name if that is a target."""
        file = PurePosixPath(path.replace("\\", "/"))
        name, directory = file.name.lower(), file.parent.name.lower()
        for pattern in self._patterns:
            for match in reversed(list(pattern.finditer(name))):
                if targets := self._resolve_targets(match):
                    return TargetHint(
                        targets, f"{file.parent}/{name[: match.start()]}*{name[match.end() :]}", match[1]
                    )
        for pattern in self._patterns:
            if (full_match := pattern.fullmatch(directory)) and (
                targets := self._resolve_targets(full_match)
            ):
                return TargetHint(targets, f"{file.parent.parent}/*/{name}", full_match[1])
        return TargetHint((), path)

    def _resolve_targets(self, match: re.Match[str]) -> tuple[str, ...]:
        modes = sorted(name + "-+"[mode in ("+", "_on")] for name, mode in re.findall(_MODE, match[2]))
        return tuple(":".join([name, *modes]) for name in self._processors.get(match[1], ()))
