"""Finds the clang installations of this machine, and selects one for a build."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from glob import glob
from pathlib import Path

from msgspec import Struct

from clforge.errors import MachineError
from clforge.llvm import managed
from clforge.llvm.probe import ToolchainRejectedError, probe_toolchain
from clforge.model.cell import Toolchain
from clforge.model.target import Target

_CLANG = re.compile(r"clang(-\d+)?(\.exe)?")
_BIN_DIRECTORIES = ("bin", "llvm/bin", "lib/llvm/bin", "Library/bin", ".")
_PIP_PACKAGES = ("lib/python3*/site-packages/_rocm_sdk_core", "Lib/site-packages/_rocm_sdk_core")
_AUTOMATIC_ORIGIN = "installed by a build"
_BUNDLED_LIBRARIES = (
    "lib/amdgcn/bitcode",
    "amdgcn/bitcode",
    "lib/clang/*/lib/amdgcn/bitcode",
    "lib/clang/*/amdgcn/bitcode",
    "../amdgcn/bitcode",
    "../lib/amdgcn/bitcode",
    "../../amdgcn/bitcode",
)
_SYSTEM_LIBRARIES = ("/usr/lib/*/amdgcn/bitcode", "/usr/lib*/amdgcn/bitcode", "/opt/rocm*/amdgcn/bitcode")


class Candidate(Struct, frozen=True):
    """A compiler that was found, and either its toolchain or the reason for its rejection."""

    path: str
    origin: str
    toolchain: Toolchain | None = None
    rejected: str | None = None


def iter_candidates() -> Iterator[Candidate]:
    """In order of preference. Each is probed only when it is reached."""
    seen = set()
    for origin, directory in _iter_search_roots():
        for clang in _find_compilers(directory):
            if (real_path := clang.resolve()) not in seen:
                seen.add(real_path)
                yield _probe_candidate(clang, origin)


def choose_toolchain(
    request: str | None, targets: Sequence[Target], *, download: bool, notify: Callable[[str], None]
) -> Toolchain:
    """The first toolchain that has one of `targets`, or else the first of all.

    The order does not depend on `targets`, so calling it again for the rest gives each target its own first choice.
    """
    if request and (Path(request).exists() or "/" in request or os.sep in request):
        return load_toolchain(Path(request))
    pins = [pin for pin in managed.PINS if request in (None, "clang", "managed", pin.name)]
    found, usable = [], []
    for candidate in iter_candidates():
        found.append(candidate)
        if (toolchain := candidate.toolchain) and _matches_request(candidate, request):
            usable.append(toolchain)
            if download and pins and candidate.origin == _AUTOMATIC_ORIGIN:
                break  # an earlier pin may have the target, whether or not it is installed yet
            if not targets or any(target.name in toolchain.targets for target in targets):
                return toolchain
    suitable_pins = [pin for pin in pins if not targets or any(map(pin.supports, targets))]
    if download and (pin := next(iter(suitable_pins or ([] if usable else pins)), None)):
        try:
            return install_toolchain(pin, notify, automatic=True)
        except MachineError as error:
            if not usable:
                raise
            notify(str(error))
    if usable:
        return usable[0]
    advice = (
        "Downloads are off; `clforge toolchain install` fetches one." if pins else "Give a name or a path."
    )
    reasons = [
        f"\n  {candidate.path}: {candidate.toolchain.name if candidate.toolchain else candidate.rejected}"
        for candidate in found
    ]
    raise MachineError(
        f"No usable toolchain{f' is named {request!r}' if request else ''}. {advice}{''.join(reasons)}"
    )


def install_toolchain(
    pin: managed.Pin, notify: Callable[[str], None], *, automatic: bool = False
) -> Toolchain:
    prefix = managed.install(pin, notify, automatic=automatic)
    try:
        return load_toolchain(prefix)
    except MachineError as error:
        raise MachineError(f"{error} Delete that directory to have it installed again.") from error


def load_toolchain(path: Path) -> Toolchain:
    """The toolchain of an install prefix, or of the compiler itself."""
    if not path.exists():
        raise MachineError(f"The toolchain {path} does not exist.")
    reasons = []
    roots = [*_find_pip_packages(path), path]
    for clang in [clang for root in roots for clang in _find_compilers(root)] if path.is_dir() else [path]:
        candidate = _probe_candidate(clang.absolute(), "named")
        if candidate.toolchain:
            return candidate.toolchain
        reasons.append(f"{clang} {candidate.rejected}")
    raise MachineError(f"No usable toolchain at {path}: {'; '.join(reasons) or 'it contains no clang'}.")


def _matches_request(candidate: Candidate, request: str | None) -> bool:
    """`clang-19` names `clang-19.1.7`, and `rocm` names what was found as ROCm."""
    name = candidate.toolchain.name if candidate.toolchain else ""
    origin = "managed" if candidate.origin == _AUTOMATIC_ORIGIN else candidate.origin
    return request in (None, "clang", origin) or f"{name}.".startswith(f"{request}.")


def _iter_search_roots() -> Iterator[tuple[str, Path]]:
    for variable in ("ROCM_PATH", "HIP_PATH"):
        if root := os.environ.get(variable):
            yield "rocm", Path(root)
    for pattern in ("/opt/rocm", "/opt/rocm*", f"{os.environ.get('PROGRAMFILES', '')}/AMD/ROCm/*"):
        yield from (("rocm", root) for root in _glob_newest_first(pattern))
    for environment in filter(
        None, (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"), sys.prefix)
    ):
        yield from (("rocm", root) for root in _find_pip_packages(Path(environment)))
    if prefix := os.environ.get("CONDA_PREFIX"):
        yield "conda", Path(prefix)
    yield from (("managed", pin.prefix) for pin in managed.PINS if not pin.is_automatic)
    yield from (
        ("system", Path(directory)) for directory in os.get_exec_path() if Path(directory).is_absolute()
    )
    for pattern in ("/usr/lib/llvm-*", "/usr/lib64/llvm*", "/opt/homebrew/opt/llvm*"):
        yield from (("system", root) for root in _glob_newest_first(pattern))
    yield from ((_AUTOMATIC_ORIGIN, pin.prefix) for pin in managed.PINS if pin.is_automatic)


def _find_pip_packages(environment: Path) -> list[Path]:
    """The compiler package of AMD's `rocm` wheels in a Python environment."""
    return [root for pattern in _PIP_PACKAGES for root in environment.glob(pattern)]


def _glob_newest_first(pattern: str) -> list[Path]:
    if not Path(pattern).is_absolute():  # on Windows, /opt would be a directory of the current drive
        return []
    return sorted(map(Path, glob(pattern)), key=_parse_version, reverse=True)  # noqa: PTH207


def _parse_version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _find_compilers(prefix: Path) -> list[Path]:
    for directory in _BIN_DIRECTORIES:
        with suppress(OSError):
            names = filter(_CLANG.fullmatch, os.listdir(prefix / directory))  # noqa: PTH208
            if found := [(prefix / directory / name).absolute() for name in names]:
                return sorted(found, key=_parse_version, reverse=True)
    return []


def _probe_candidate(clang: Path, origin: str) -> Candidate:
    reasons = []
    for libraries in _iter_library_directories(clang, is_named=origin == "named"):
        try:
            return Candidate(str(clang), origin, probe_toolchain(clang, libraries))
        except ToolchainRejectedError as rejection:
            reasons.append(f"{rejection} (with {libraries})")
    missing = "has no ROCm device libraries; install rocm-device-libs or set ROCM_DEVICE_LIB_PATH"
    return Candidate(str(clang), origin, rejected=reasons[0] if reasons else missing)


def _iter_library_directories(clang: Path, *, is_named: bool) -> Iterator[Path]:
    """The user's choice, then the compiler's own, then any on the machine."""

    def iter_directories() -> Iterator[Path]:
        if configured := os.environ.get("ROCM_DEVICE_LIB_PATH"):
            yield Path(configured)
        for pattern in _BUNDLED_LIBRARIES:
            yield from clang.resolve().parent.parent.glob(pattern)
        for pattern in _SYSTEM_LIBRARIES:
            yield from _glob_newest_first(pattern)
        # What a build downloaded must not make another compiler the default.
        pins = (pin for pin in managed.PINS if is_named or not pin.is_automatic)
        yield from (pin.prefix / managed.LIBRARY_DIRECTORY for pin in pins)

    return (directory.resolve() for directory in iter_directories() if (directory / "opencl.bc").is_file())
