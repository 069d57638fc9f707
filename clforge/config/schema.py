"""The tables of `clforge.toml`. docs/configuration.md describes each key."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from clforge.config.test_table import TestTable
from clforge.model.cell import BackendName
from clforge.model.target import Runtime
from clforge.source.language import LANGUAGES, Language, LanguageName, infer_language

Value = str | int | float | bool
Positive = Annotated[int, Meta(gt=0)]
Extra = Literal["isa", "statistics", "live-registers", "flow-graph"]


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Allowed at every level. Lists and tables add to the level above; single values replace it."""

    include: tuple[str, ...] = ()
    options: str | tuple[str, ...] = ()
    defines: dict[str, Value] = {}
    kernels: tuple[str, ...] = ()
    workgroup_sizes: dict[str, Positive] = {}
    wave: Literal[32, 64] | None = None
    cumode: bool | None = None
    code_object_version: Literal[2, 3, 4, 5, 6] | None = None
    max_vgprs: Positive | None = None
    min_occupancy: Positive | None = None
    max_spills: Annotated[int, Meta(ge=0)] | None = None
    ignore: tuple[str, ...] = ()


class Override(Settings, frozen=True, kw_only=True):
    targets: Annotated[tuple[str, ...], Meta(min_length=1)]
    variants: tuple[str, ...] = ()


class ProgramTable(Settings, frozen=True, kw_only=True):
    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    language: LanguageName | None = None  # by default, from the suffix of the last source
    matrix: dict[str, Annotated[tuple[Value, ...], Meta(min_length=1)]] = {}
    exclude: tuple[Annotated[dict[str, Value | tuple[Value, ...]], Meta(min_length=1)], ...] = ()
    variant: dict[str, Settings] = {}
    override: tuple[Override, ...] = ()
    test: tuple[TestTable, ...] = ()
    source_fallback: bool | None = None

    def get_language(self) -> Language:
        return LANGUAGES[self.language] if self.language else infer_language(self.sources[-1])


class Config(Settings, frozen=True, kw_only=True):
    targets: Annotated[tuple[str, ...], Meta(min_length=1)] = ("all",)
    bits: Annotated[tuple[Literal[32, 64], ...], Meta(min_length=1)] = (64,)
    runtimes: tuple[Runtime, ...] = ()
    backends: Annotated[tuple[BackendName, ...], Meta(min_length=1)] = ("clang",)
    toolchains: tuple[str, ...] = ()
    target_files: tuple[str, ...] = ()
    out: str = "build/clforge"
    jobs: Positive | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = 300.0
    max_memory: str | Positive = "4G"
    strict: bool = False
    source_fallback: bool = False
    keep: tuple[Extra, ...] = ()
    program: dict[str, ProgramTable] = {}
    package: dict[str, Any] = {}  # read by `clforge package`
