"""The catalog of GPUs, and target selectors."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
import tomli

from clforge.errors import UsageError, format_suggestion
from clforge.files import read_text
from clforge.model.target import Target
from clforge.resources import TARGETS

# `like` copies another GPU's limits, but none of these fields.
_IDENTITY_FIELDS = {"mach", "codenames", "device_names", "products", "covers", "first_llvm", "unverified"}
_ARCHITECTURE_ALIASES = {"polaris": "gcn4", "vega": "gcn5"}
_MODEL_NUMBER = re.compile(r"\d.*")  # with its suffix: the RX 6800 and the RX 6800M are different chips
_FEATURE = re.compile(r"(\w+)([+-])")


class Catalog(Mapping[str, Target]):
    """Targets by processor name, oldest first and generic targets last."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self._targets = {target.name: target for target in sorted(targets, key=_get_sort_key)}

    def __getitem__(self, name: str) -> Target:
        return self._targets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)

    def find_by_mach(self, mach: int) -> Target | None:
        return next((target for target in self._targets.values() if target.mach == mach), None)

    def select(self, selectors: Iterable[str], available: Iterable[str] | None = None) -> list[str]:
        """The target ids that the selectors name, each once. `all` means every GPU in `available`."""
        available_names = set(self if available is None else available)
        target_ids: list[str] = []
        for selector in selectors:
            if selector.strip().lower() == "all":
                target_ids += [name for name in self._gpu_names if name in available_names]
            else:
                target_ids += self._expand_selector(selector.strip())
        return list(dict.fromkeys(target_ids))

    def select_named(self, selectors: Iterable[str]) -> set[str]:
        """The target ids of the selectors that name a GPU, rather than `all`, a family, a pattern or a range."""
        groups = {"all"} | {
            _normalize_alias(alias)
            for target in self.values()
            for alias in (target.family, *target.architectures)
        }
        return set(
            self.select(
                selector
                for selector in selectors
                if not re.search(r"[*?[]|\.\.", selector)
                and _normalize_alias(selector.partition(":")[0]) not in groups
            )
        )

    def _expand_selector(self, selector: str) -> list[str]:
        name, *features = selector.lower().replace("+sram-ecc", ":sramecc+").split(":")
        if ".." in name:
            first, last = (self._resolve_range_end(end, selector) for end in name.split("..", 1))
            start, stop = self._gpu_names.index(first[0]), self._gpu_names.index(last[-1])
            names = self._gpu_names[start : stop + 1]
        elif any(wildcard in name for wildcard in "*?["):
            names = [
                candidate
                for candidate in (self if "generic" in name else self._gpu_names)
                if fnmatchcase(candidate, name)
            ]
        else:
            names = self._resolve_name(name, selector)
        if not names:
            raise UsageError(f"No target matches '{selector}'. `clforge targets` lists them, oldest first.")
        return [_format_target_id(self[name], features) for name in names]

    def _resolve_range_end(self, name: str, selector: str) -> list[str]:
        names = self._resolve_name(name, selector)
        if self[names[0]].covers:
            raise UsageError(f"The range '{selector}' cannot start or end with a generic target.")
        return names

    def _resolve_name(self, name: str, selector: str) -> list[str]:
        if name in self:
            return [name]
        if names := self._names_by_alias.get(_normalize_alias(name)):
            return names
        hint = self._suggest_alias(name)
        raise UsageError(f"Unknown target '{selector}'.{hint} `clforge targets` lists them.")

    def _suggest_alias(self, name: str) -> str:
        """Similar model numbers are often different chips, so only the words of a name may be misspelled."""
        model = _MODEL_NUMBER.findall(_normalize_alias(name))
        aliases = (alias for target in self.values() for alias in _get_aliases(target))
        return format_suggestion(
            name, (alias for alias in aliases if _MODEL_NUMBER.findall(_normalize_alias(alias)) == model)
        )

    @cached_property
    def _gpu_names(self) -> list[str]:
        return [name for name, target in self._targets.items() if not target.covers]

    @cached_property
    def _names_by_alias(self) -> dict[str, list[str]]:
        aliases: dict[str, list[str]] = {}
        for name in self._gpu_names:
            for alias in {_normalize_alias(alias) for alias in _get_aliases(self[name])}:
                aliases.setdefault(alias, []).append(name)
        return aliases


def load_catalog(extra_files: Iterable[Path] = ()) -> Catalog:
    """The built-in targets, then those in the files of CLFORGE_TARGETS, then those in `extra_files`."""
    environment_files = [
        Path(path) for path in os.environ.get("CLFORGE_TARGETS", "").split(os.pathsep) if path
    ]
    targets = dict(load_builtin_targets())
    for file in (*environment_files, *extra_files):
        _add_targets(file, targets)
    return Catalog(targets.values())


@cache
def load_builtin_targets() -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for file in sorted(TARGETS.glob("gfx*.toml")):
        _add_targets(file, targets)
    return targets


def _add_targets(file: Path, targets: dict[str, Target]) -> None:
    try:
        tables = msgspec.convert(tomli.loads(read_text(file)), dict[str, dict[str, Any]])
    except (OSError, tomli.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{file} is not a readable target file: {error}") from error
    for name, table in tables.items():
        if not re.fullmatch(r"gfx\d+([0-9a-f]{2}|(-\d+)?-generic)", name):
            raise UsageError(f"{file}: [{name}] must be named as clang's -mcpu names it, such as [gfx1201].")
        inherited = {}
        if (base_name := table.pop("like", None)) is not None:
            if str(base_name) not in targets:
                raise UsageError(
                    f"{file}: {name}.like is not a known target.{format_suggestion(str(base_name), targets)}"
                )
            fields = msgspec.structs.asdict(targets[base_name])
            inherited = {key: value for key, value in fields.items() if key not in _IDENTITY_FIELDS}
        try:
            targets[name] = msgspec.convert(inherited | table | {"name": name}, Target, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"{file}: [{name}]: {error}") from error


def _get_sort_key(target: Target) -> tuple[bool, int, str]:
    version = target.name.removeprefix("gfx")
    major = version.partition("-")[0] if "-" in version else version[:-2]
    return bool(target.covers), int(major), version


def _get_aliases(target: Target) -> tuple[str, ...]:
    return (
        target.name,
        target.family,
        *target.architectures,
        *target.codenames,
        *target.device_names,
        *target.products,
    )


def _normalize_alias(name: str) -> str:
    """A name without its optional words: `AMD Radeon RX 580` is `580`."""
    normalized = re.sub(
        r"\((tm|r)\)|\b(amd|radeon|instinct|series|graphics)\b|\brx|[\s_™®-]", "", name.lower()
    )
    return _ARCHITECTURE_ALIASES.get(normalized, normalized)


def _format_target_id(target: Target, features: list[str]) -> str:
    modes: dict[str, str] = {}
    for feature in features:
        match = _FEATURE.fullmatch(feature)
        if not match or match[1] not in target.features or match[1] in modes:
            choices = ", ".join(f"{name}+ or {name}-" for name in target.features) or "none"
            raise UsageError(
                f"'{feature}' is not a feature setting for {target.name}, which takes {choices}."
            )
        modes[match[1]] = feature
    return ":".join([target.name, *sorted(modes.values())])
