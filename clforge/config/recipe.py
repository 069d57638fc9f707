"""Merges the levels of settings into the recipes of a program."""

import re
from collections.abc import Sequence
from functools import cache, reduce

from msgspec.structs import asdict

from clforge.config.booleans import needs_undefined_macro
from clforge.config.matrix import Combination, format_value
from clforge.config.project import Project
from clforge.config.schema import Settings
from clforge.config.workspace import normalize_path
from clforge.errors import UsageError
from clforge.model.cell import Recipe
from clforge.source.options import SETTINGS_BY_OPTION, get_driver_arguments, parse_options, split_options
from clforge.source.raw_string import store_unwrapped_source


class RecipeResolver:
    def __init__(self, project: Project, program_name: str) -> None:
        self._project, self._program = project, project.config.program[program_name]
        self._top_level = Settings() if program_name in project.standalone_programs else project.config
        self._sources = tuple(map(normalize_path, self._program.sources))
        self._raw_strings = tuple(
            (source, digest)
            for source in self._sources
            if (digest := store_unwrapped_source(project.directory / source))
        )
        self._needs_undefined_macro = cache(needs_undefined_macro)

    def merge_settings(self, combination: Combination, overrides: Sequence[Settings]) -> Settings:
        variant = self._program.variant.get(combination.variant, Settings())
        base = self._top_level, self._program, variant, Settings(defines=combination.defines)
        return reduce(_merge_settings, [*base, *overrides, self._project.overrides], Settings())

    def create_recipe(self, settings: Settings, *, generic: bool = False, default_version: int = 5) -> Recipe:
        defines = {name: format_value(value) for name, value in settings.defines.items()}
        for name, value in defines.items():
            if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", name):
                raise UsageError(f"'{name}' is not a macro name. Write a define as NAME or NAME=VALUE.")
            if re.search(r"[\n\r\0]", value):
                raise UsageError(f"The value of the define {name} must be one line.")
        undefined = [
            name
            for name, value in settings.defines.items()
            if value is False and self._is_tested(name, settings)
        ]
        return Recipe(
            sources=self._sources,
            include=tuple(dict.fromkeys(map(normalize_path, settings.include))),
            defines=tuple(define for define in defines.items() if define[0] not in undefined),
            options=(*settings.options, *(f"-U{name}" for name in undefined)),
            wave=settings.wave,
            cumode=settings.cumode,
            # Generic targets need version 6.
            code_object_version=6 if generic else settings.code_object_version or default_version,
            language=self._program.get_language().name,
            raw_strings=self._raw_strings,
            false_defines=tuple(undefined),
        )

    def _is_tested(self, name: str, settings: Settings) -> bool:
        options = parse_options(tuple(settings.options))
        files = (*options.get_paths("-imacros"), *options.get_paths("-include"), *self._sources)
        directories = [path for flag in ("-I", "-iquote", "-isystem") for path in options.get_paths(flag)]
        return self._needs_undefined_macro(
            name,
            tuple(self._project.directory / file for file in files),
            tuple(
                self._project.directory / normalize_path(path) for path in (*settings.include, *directories)
            ),
        )


def _merge_settings(lower: Settings, upper: Settings) -> Settings:
    values = asdict(lower)
    options = parse_options(split_options(upper.options))
    for option in options.select("setting"):
        values |= SETTINGS_BY_OPTION[option.text]
    for key in values:
        value = get_driver_arguments(options.exclude("setting")) if key == "options" else getattr(upper, key)
        if isinstance(value, tuple):
            values[key] += value
        elif isinstance(value, dict):
            values[key] = values[key] | value
        elif value is not None:
            values[key] = value
    return Settings(**values)
