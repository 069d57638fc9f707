"""Installs hipRTC's header, which lets HIP device code build without a HIP installation."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import cast

lazy from elftools.elf.elffile import ELFFile
lazy from elftools.elf.sections import SymbolTableSection

from clforge.errors import MachineError
from clforge.llvm.headers import DEVICE_HEADER_VERSION, get_device_header_directory
from clforge.llvm.packages import create_directory_once, explain_download_errors, extract_linux_package

# The device header has their device code, so these need only exist.
_EMPTY_HEADERS = (
    *("hip/hip_common.h", "hip/hip_fp16.h", "hip/hip_vector_types.h", "hip/hip_complex.h"),
    *("hip/hip_math_constants.h", "hip/hip_cooperative_groups.h", "hip/hip_texture_types.h"),
    *("hip/device_functions.h", "hip/math_functions.h", "stdio.h", "stdlib.h", "string.h"),
)
_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")


def install_device_header(notify: Callable[[str], None], *, download: bool = True) -> Path:
    """The header's directory, which is created atomically."""
    directory = get_device_header_directory()
    if not download and not directory.exists():
        raise MachineError(
            "HIP needs headers, and downloads are off. Run `clforge toolchain install hip`, "
            "or set HIP_PATH to a HIP installation."
        )

    def populate(staging_directory: Path) -> Path:
        notify(f"Installing HIP's device header into {directory}: 10 MB to download.")
        with explain_download_errors(
            "HIP's device header", "Try again, or set HIP_PATH to a HIP installation."
        ):
            package = extract_linux_package(f"hip-runtime-amd =={DEVICE_HEADER_VERSION}", staging_directory)
        _write_headers(package, staging_directory / "include")
        return staging_directory / "include"

    return create_directory_once(directory, populate, notify)


def read_embedded_header(library: Path) -> bytes:
    """The library is only read, so it need not match the host."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        symbols = cast("SymbolTableSection", elf.get_section_by_name(".dynsym"))

        def read_symbol(name: str, size: int) -> bytes:
            symbol = next(symbol for symbol in symbols.iter_symbols() if symbol.name == name)
            file.seek(next(elf.address_offsets(symbol["st_value"])))
            return file.read(size)

        size = int.from_bytes(read_symbol("__hipRTC_header_size", 4), "little")
        return read_symbol("__hipRTC_header", size).rstrip(b"\0")


def _write_headers(package: Path, directory: Path) -> None:
    (directory / "hip").mkdir(parents=True)
    library = max(package.glob("lib/libhiprtc-builtins.so*"), key=lambda path: len(path.name))  # not a link
    (directory / "hiprtc_runtime.h").write_bytes(read_embedded_header(library))
    shutil.copyfile(package / "share/doc/hip/LICENSE.txt", directory / "LICENSE.txt")
    for name in _EMPTY_HEADERS:
        (directory / name).touch()
    for name in _C_HEADERS:
        (directory / f"c{name}").write_bytes(f"#include <{name}.h>\n".encode())
