"""The headers that a language needs besides the user's, and the arguments that select them."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clforge.files import read_text
from clforge.llvm import snapshot
from clforge.model.cell import Toolchain
from clforge.model.finding import Finding
from clforge.resources import TEMPLATES, get_data_directory
from clforge.source.language import HIP, Language

RUNTIME_HEADER = TEMPLATES / "clang" / "runtime.h"
DEVICE_HEADER_VERSION = "6.3.3"
_HIP_TEMPLATES = TEMPLATES / "hip"
# The device header is preprocessed for this host, so using it everywhere gives the same binary on every machine.
_DEVICE_HEADER_HOST = "x86_64-unknown-linux-gnu"
_NEEDS_FULL_HEADERS = re.compile(
    r"^'(hip/.*|[a-z_]+|(unistd|time|pthread|errno|sys/\w+)\.h)' file not found"
    r"|(undeclared identifier|unknown type name) '?(__)?hip[A-Z]|no \w+ named '\w+' in namespace 'std'"
)
_FULL_HEADERS_FIX = (
    "Only HIP's device header is installed. It has no host code and no C++ library. Install ROCm or the HIP SDK, "
    "or set HIP_PATH to one; or put the host code under #ifndef __HIPCC_RTC__."
)


class Headers(Struct, frozen=True):
    flags: tuple[str, ...] = ()  # for every compile, also of preprocessed text
    arguments: tuple[str, ...] = ()  # before the user's macros and files
    directories: tuple[str, ...] = ()  # of these headers
    is_device_only: bool = False
    is_installation: bool = False  # HIP's full headers, which include the host's C and C++ libraries
    snapshot_flags: tuple[str, ...] = ("-nogpuinc",)  # for preprocessed text, which holds the headers already

    def explain_finding(self, finding: Finding) -> Finding:
        is_host_code = self.is_device_only and _NEEDS_FULL_HEADERS.search(finding.message)
        return replace(finding, fix=_FULL_HEADERS_FIX) if is_host_code else finding


def find_headers(toolchain: Toolchain, language: Language) -> Headers:
    if language is not HIP:
        return Headers(
            (),
            ("-include", RUNTIME_HEADER.as_posix()),
            (RUNTIME_HEADER.parent.as_posix(),),
            snapshot_flags=snapshot.FLAGS,
        )
    environment = tuple(filter(None, map(os.environ.get, ("HIP_PATH", "ROCM_PATH"))))
    return _find_full_headers(toolchain.details["bin"], environment) or _get_device_headers()


def get_device_header_directory() -> Path:
    return get_data_directory() / "toolchains" / f"hip-{DEVICE_HEADER_VERSION}"


def is_managed(path: str) -> bool:
    """Whether `path` is part of the installed device header. That never changes, and may be newer than a run."""
    return f"{path}/".startswith(f"{get_device_header_directory().as_posix()}/")


def _get_device_headers() -> Headers:
    managed, templates = get_device_header_directory().as_posix(), _HIP_TEMPLATES.as_posix()
    return Headers(
        (
            f"--target={_DEVICE_HEADER_HOST}",
            "-nogpuinc",
            "-nostdinc",
            f"-fmacro-prefix-map={managed}=clforge",
        ),
        ("-isystem", f"{templates}/include", "-isystem", managed, "-include", f"{templates}/runtime.h"),
        (managed, templates),
        is_device_only=True,
    )


@cache
def _find_full_headers(compiler_directory: str, configured_roots: tuple[str, ...]) -> Headers | None:
    for root in _iter_roots(Path(compiler_directory), configured_roots):
        version_file = root / "include" / "hip" / "hip_version.h"
        if version_file.is_file() and version_file.with_name("hip_runtime.h").is_file():
            numbers = re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", read_text(version_file))
            flags = f"--rocm-path={root.as_posix()}", f"--hip-version={'.'.join(numbers)}"
            # clang searches the installation last, after any other HIP in /usr/include.
            arguments = () if root == Path("/usr") else ("-isystem", (root / "include").as_posix())
            return Headers(flags, arguments, (version_file.parent.as_posix(),), is_installation=True)
    return None


def _iter_roots(compiler_directory: Path, configured_roots: tuple[str, ...]) -> Iterator[Path]:
    """The user's choice, then the installation that the compiler is part of, then the default locations."""
    yield from (Path(root).absolute() for root in configured_roots)
    yield from compiler_directory.parents[:3]
    yield Path("/opt/rocm")
    if program_files := os.environ.get("PROGRAMFILES"):
        versions = Path(program_files, "AMD", "ROCm").glob("[0-9]*")
        yield from sorted(
            versions, key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True
        )
