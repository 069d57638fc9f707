"""The pinned toolchains that clforge installs from conda-forge when the machine has no suitable one."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from clforge.model.target import Target
from clforge.resources import get_data_directory
lazy from clforge.llvm import packages

LIBRARY_DIRECTORY = "lib/amdgcn/bitcode"
_DEVICE_LIBS = "rocm-device-libs ==6.4.3"
_AUTOMATIC_MARKER = "installed-by-build"
_ALTERNATIVES = {
    "win32": "install AMD's HIP SDK for Windows, which clforge finds",
    "darwin": "run `brew install llvm@19 lld@19`, and set ROCM_DEVICE_LIB_PATH to a copy of the amdgcn/bitcode "
    "directory of ROCm 6.4 for Linux",
}
_DEFAULT_ALTERNATIVE = "install your distribution's clang, lld, llvm and rocm-device-libs packages"


class Pin(Struct, frozen=True):
    major: int
    version: str  # as conda matches it
    missing_targets: tuple[str, ...] = ()  # dropped from this LLVM, or missing from the device libraries

    @property
    def name(self) -> str:
        return f"clang-{self.major}"

    @property
    def prefix(self) -> Path:
        return get_data_directory() / "toolchains" / self.name

    @property
    def is_automatic(self) -> bool:
        """Whether a build installed it. That must not change the toolchain of any other target."""
        return (self.prefix / _AUTOMATIC_MARKER).exists()

    def supports(self, target: Target) -> bool:
        return target.first_llvm <= self.major and target.name not in self.missing_targets


PINS = (Pin(19, "==19.1.7"), Pin(22, "22.1.*", missing_targets=("gfx940", "gfx941", "gfx1250", "gfx1251")))


def install(pin: Pin, notify: Callable[[str], None], *, automatic: bool = False) -> Path:
    """Returns the pin's prefix."""

    def populate(staging_directory: Path) -> Path:
        notify(f"Installing {pin.name} into {pin.prefix}.")
        tools = "llvm-tools" if sys.platform == "win32" else f"llvm-tools-{pin.major}"
        specifications = [f"{name} {pin.version}" for name in (pin.name, "lld", tools)]
        advice = f"Try again, or {_ALTERNATIVES.get(sys.platform, _DEFAULT_ALTERNATIVE)}."
        with packages.explain_download_errors(pin.name, advice):
            prefix = packages.install_packages(specifications, staging_directory, notify)
            libraries = packages.extract_linux_package(_DEVICE_LIBS, staging_directory)
        shutil.copytree(libraries / LIBRARY_DIRECTORY, prefix / LIBRARY_DIRECTORY)
        if automatic:
            (prefix / _AUTOMATIC_MARKER).touch()
        return prefix

    if not pin.prefix.exists():
        packages.create_directory_once(pin.prefix, populate, notify)
    if pin.is_automatic and not automatic:
        (pin.prefix / _AUTOMATIC_MARKER).unlink(missing_ok=True)
    return pin.prefix
