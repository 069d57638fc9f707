"""The `[package]` table of `clforge.toml`, and the flags that override it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from clforge.builds.loading import find_build_config
from clforge.config.arguments import normalize_flags
from clforge.config.reader import convert, find_config, read_config
from clforge.config.workspace import normalize_path
from clforge.errors import UsageError
from clforge.model.manifest import Build
from clforge.model.target import Runtime

RELEASE_NAME = re.compile(r"(?!cl$|va$)[A-Za-z][A-Za-z0-9_]{0,63}")  # cl_program and va_start are taken


class PackageSettings(Struct, frozen=True, kw_only=True):
    name: str | None = None
    file_names: str = "binaries/{id}.{ext}"
    source_fallback: bool | None = None  # None: as each program was built
    embed: bool = False
    bundle: bool = False
    allow_missing_sources: bool = False
    extra_files: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # empty: those of each build
    runtimes: tuple[Runtime, ...] = ()
    bits: tuple[Literal[32, 64], ...] = ()


class PackageFlags(TypedDict, total=False):
    name: str
    file_names: str
    source_fallback: bool
    embed: bool
    bundle: bool
    allow_missing_sources: bool
    extra_files: Sequence[str]
    targets: Sequence[str]
    runtimes: Sequence[str]
    bits: Sequence[int]


def read_settings(
    builds: Sequence[Build], flags: PackageFlags, config: Path | None = None
) -> PackageSettings:
    """`config` defaults to the config of the first build that has one, or else the nearest one."""
    config = config or next(filter(None, map(find_build_config, builds)), None)
    config = config or find_config(builds[0].project)
    flags = normalize_flags(flags, PackageFlags)
    overrides, settings = convert(dict(flags), PackageSettings, ""), PackageSettings()
    if config:
        settings = convert(read_config(config).package, PackageSettings, f"{config}: package.")
        extra_files = tuple(str(config.parent / normalize_path(path)) for path in settings.extra_files)
        settings = replace(settings, extra_files=extra_files)
    settings = replace(settings, **{key: getattr(overrides, key) for key in flags})
    if settings.name is not None and not RELEASE_NAME.fullmatch(settings.name):
        raise UsageError(
            f"The release name '{settings.name}' is the prefix of the C loader's identifiers. "
            "Use up to 64 ASCII letters, digits and underscores, with a letter first, other than cl and va."
        )
    return settings
