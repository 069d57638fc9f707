"""`manifest.json`: with the binaries, the only input to reports and packaging."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec
from msgspec import Meta, Struct

from clforge.errors import UsageError
from clforge.files import read_text
from clforge.model.binary import Kernel, Verdict
from clforge.model.cell import BackendName, Recipe, Toolchain
from clforge.model.finding import SEVERITIES, Finding, has_error
from clforge.model.inputs import Inputs
from clforge.model.target import Runtime, Target

FORMAT = 1
FILE_NAME = "manifest.json"
WITHHELD_SUFFIX = ".withheld"

Origin = Literal["compiled", "shared", "cached"]
Status = Literal[
    "ok", "failed", "crashed", "timeout", "out-of-memory", "incomplete", "unsupported", "skipped"
]


class Outcome(Struct, frozen=True, kw_only=True):
    """The result of one cell."""

    id: str
    program: str
    variant: str
    target: str
    bits: int
    address_bits: int | None = None
    backend: BackendName
    toolchain: str
    status: Status
    artifact: str | None = None  # relative to the manifest; None unless ok
    sha256: str | None = None
    withheld_artifact: str | None = None  # the complete binary of a failed cell, kept for `clforge isa`
    withheld_sha256: str | None = None
    command: tuple[str, ...] = ()
    seconds: float = 0.0  # of the compile that made these bytes, whenever and for whichever cell it ran
    peak_bytes: int = 0
    origin: Origin | None = None
    rebuilt_because: str | None = None
    recipe: Recipe
    matrix: dict[str, str] = {}
    binary_format: str | None = None
    kernels: tuple[Kernel, ...] = ()
    findings: tuple[Finding, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    log: str = ""
    extras: tuple[str, ...] = ()  # further files that the compiler wrote, relative to the manifest
    inputs: str | None = None  # a key of the manifest's `inputs`
    checks: Literal["all", "fast", "incomplete"] = "fast"  # the source rules that ran to completion

    @property
    def passed(self) -> bool:
        return self.status == "ok" and not has_error(self.findings)

    @property
    def first_error(self) -> str | None:
        return next((finding.message for finding in self.findings if finding.severity == "error"), None)

    @property
    def files(self) -> tuple[str, ...]:
        """The names of its binary, withheld or not, and then of its extras."""
        return tuple(filter(None, (self.artifact, self.withheld_artifact, *self.extras)))

    @property
    def slot(self) -> tuple[str, str, str, int]:
        """Its position in the matrix, whichever compiler fills it."""
        return self.program, self.variant, self.target, self.bits


class Program(Struct, frozen=True):
    """What holds for all cells of a program."""

    variants: tuple[str, ...]  # the most preferred comes first
    inputs: dict[str, str]  # the SHA-256 of each source and header that was read, by path
    source_fallback: bool = False
    recipes: dict[str, Recipe] = {}  # of each variant, before any override for a target
    config_digest: str = ""  # of the config's settings for this program
    omitted_targets: tuple[str, ...] = ()  # selected by a pattern, and left out since no runtime can use them


class ConfigFile(Struct, frozen=True):
    """The config that a build read."""

    name: str  # in the project's directory
    digest: str  # of the settings that decide what is built
    programs: tuple[str, ...] = ()  # all of its programs, of which the build may have only some


class Manifest(Struct, frozen=True, kw_only=True):
    """One build."""

    format: int = FORMAT
    clforge: str
    project: Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # the project's directory, relative to the manifest
    config: ConfigFile | None = None
    arguments: tuple[str, ...] | None = None  # of a `clforge build` in the project that plans these cells
    runtimes: tuple[Runtime, ...] = ()  # those that the user named
    shard: tuple[int, int] | None = None  # (I, N) where this is part I of N of the matrix
    seconds: float = 0.0
    timeout: float
    max_memory: int
    toolchains: dict[str, Toolchain]
    targets: dict[str, Target]  # by processor
    programs: dict[str, Program]
    inputs: dict[str, Inputs] = {}
    cells: tuple[Outcome, ...]

    @property
    def passed(self) -> bool:
        return all(cell.passed for cell in self.cells)


class Build(Struct, frozen=True):
    """A manifest and the directory that its paths are relative to."""

    folder: Path
    manifest: Manifest

    @property
    def project(self) -> Path:
        return (self.folder / self.manifest.project).resolve()


class _Versioned(Struct):
    format: int


def load_build(path: Path | str) -> Build:
    """Read a build, given its directory or its manifest."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    try:
        text = read_text(file)
        version = msgspec.json.decode(text, type=_Versioned).format
        if version != FORMAT:
            raise UsageError(
                f"{file} has format {version}, and this clforge reads {FORMAT}. Upgrade clforge."
            )
        return Build(file.parent, msgspec.json.decode(text, type=Manifest))
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}. Give a directory that `clforge build` wrote.") from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{file} is not a clforge manifest: {error}") from error


def write_manifest(manifest: Manifest, file: BinaryIO) -> None:
    """One cell on each line, so that memory stays flat and line-based tools work on it."""
    head = msgspec.json.encode(msgspec.structs.replace(manifest, cells=()))
    file.write(head.removesuffix(b"]}"))
    for index, cell in enumerate(manifest.cells):
        file.write((b",\n" if index else b"\n") + msgspec.json.encode(cell))
    file.write(b"\n]}\n")


def group_findings(cells: Iterable[Outcome]) -> list[tuple[Finding, list[Outcome]]]:
    """Each distinct finding once, worst first, with the cells that have it."""
    groups: dict[Finding, list[Outcome]] = {}
    for cell in cells:
        for finding in cell.findings:
            groups.setdefault(finding, []).append(cell)
    return sorted(groups.items(), key=lambda group: SEVERITIES.index(group[0].severity))
