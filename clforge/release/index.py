"""`index.json`: the files of a release, how they were built, and which device gets which."""

import zlib
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from clforge.builds.coverage import PlatformCoverage
from clforge.builds.drivers import DriverKind
from clforge.builds.issues import GapKind
from clforge.errors import UsageError
from clforge.files import hash_bytes
from clforge.model.cell import BackendName

FORMAT = 1
INDEX_NAME = "index.json"
SUMS_NAME = "SHA256SUMS"


class File(Struct, frozen=True):
    """A binary, source or bundle in the archive. The C loader checks `crc32`."""

    size: int
    sha256: str
    crc32: int


class Driver(Struct, frozen=True):
    """A device has the first kind whose `marker` is part of its CL_DRIVER_VERSION."""

    kind: DriverKind
    marker: str


class Candidate(Struct, frozen=True, kw_only=True):
    """One way to get a program, and what it requires of the device."""

    kind: Literal["binary", "source"]
    variant: str
    file: str
    defines: dict[str, str]
    drivers: tuple[DriverKind, ...]
    address_bits: int | None
    lds_bytes: int
    kernels: tuple[str, ...]
    options: str
    prelude: str = ""


class Input(Struct, frozen=True, order=True):
    """A source or header that the build read."""

    name: str
    sha256: str


class ProgramEntry(Struct, frozen=True):
    """`routes` maps a lower-case device name to indexes into `candidates`, the most preferred first."""

    variants: tuple[str, ...]
    inputs: tuple[Input, ...]
    candidates: tuple[Candidate, ...]
    routes: dict[str, tuple[int, ...]]
    matrix: tuple[str, ...] = ()  # the defines that a host must request if the candidates differ in them
    language: str = "opencl"  # a HIP program has bundles in place of candidates
    false_defines: tuple[str, ...] = ()  # a request for the value 0 leaves these undefined


class BinaryEntry(Struct, frozen=True, kw_only=True):
    """How one cell was built. The value of a define is null where it is withheld."""

    file: str
    program: str
    variant: str
    target: str
    bits: int
    address_bits: int | None
    format: str
    kernels: tuple[str, ...]
    backend: BackendName
    toolchain: str
    options: tuple[str, ...]
    defines: dict[str, str | None]
    wave: int | None
    cumode: bool | None
    code_object_version: int | None


class BundleEntry(Struct, frozen=True):
    """The code objects of one variant, as hipModuleLoad takes them."""

    file: str
    program: str
    variant: str
    matrix: dict[str, str]
    targets: tuple[str, ...]


class Gap(Struct, frozen=True):
    """What a partial release lacks."""

    kind: GapKind
    message: str


class Index(Struct, frozen=True, kw_only=True):
    """The contents of `index.json` in a release."""

    format: int = FORMAT
    name: str
    clforge: str
    gaps: tuple[Gap, ...]
    toolchains: dict[str, str]  # the version of each
    drivers: tuple[Driver, ...]
    files: dict[str, File]
    binaries: tuple[BinaryEntry, ...]
    programs: dict[str, ProgramEntry]
    coverage: tuple[PlatformCoverage, ...]
    bundles: tuple[BundleEntry, ...] = ()

    @property
    def has_loaders(self) -> bool:
        return any(program.language == "opencl" for program in self.programs.values())


class _Versioned(Struct):
    format: int


def describe_files(files: Mapping[str, bytes]) -> dict[str, File]:
    return {name: File(len(data), hash_bytes(data), zlib.crc32(data)) for name, data in sorted(files.items())}


def encode_index(index: Index) -> bytes:
    return msgspec.json.format(msgspec.json.encode(index), indent=1) + b"\n"


def decode_index(data: bytes) -> Index:
    """Raises ValueError for damage, and UsageError for the index of a later clforge."""
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if version != FORMAT:
            raise UsageError(
                f"The release has format {version}, and this clforge reads {FORMAT}. Upgrade clforge."
            )
        return msgspec.json.decode(data, type=Index)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from error
