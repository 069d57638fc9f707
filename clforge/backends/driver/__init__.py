"""AMD's installed OpenCL driver, with its offline devices. Only child processes load it."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.base import ToolchainRequest
from clforge.backends.compiled import CompileResult, interpret_run
from clforge.backends.vendor import VendorBackend, installation
from clforge.backends.vendor.includes import get_search_directories
from clforge.backends.vendor.installation import HostProgram, NotInstalledError, get_device, get_program
from clforge.backends.vendor.source import (
    NO_LLVM_IR,
    Invocation,
    get_driver_options,
    normalize_log,
    quote_argument,
)
from clforge.errors import MachineError
from clforge.llvm.diagnostics import get_last_line, parse_log
from clforge.llvm.probe import ToolchainRejectedError
from clforge.llvm.rules import COMPILER_CRASH
from clforge.model.cell import Cell, Toolchain
from clforge.model.finding import has_error
from clforge.process import Limits, Run, create_temporary_directory

_CHILD_ARGUMENTS = ("-I", "-S", str(Path(__file__).with_name("child.py")))
_RESULT_FILE, _BINARY_FILE = "result.json", "program.bin"
_LIBRARY_DIRECTORIES = ("lib*", "opencl/lib*", "lib/*", ".")
_PYTHON = re.compile(r"(?i)python[\w.-]*")


class _Platform(Struct):
    name: str
    version: str
    offline: bool
    devices: tuple[str, ...]


class _PlatformListing(Struct):
    bits: int
    platforms: list[_Platform]
    libraries: dict[str, list[int]]  # the size and times of each library that the process loaded
    error: str = ""


class _BuildResult(Struct):
    log: str = ""
    error: str = ""


class DriverBackend(VendorBackend):
    name = "driver"
    install_hint = (
        "Install AMD's graphics driver from amd.com/support or, on Linux, ROCm's OpenCL runtime "
        "(rocm-opencl-runtime or rocm-opencl-icd). --toolchain takes its libamdocl64.so."
    )

    def accepts_toolchain(self, name: str) -> bool:
        is_library = re.search(r"(?i)\.(so[.\d]*|dll)$", name)
        return bool(
            installation.is_toolchain_name(name, self.name)
            or is_library
            or _PYTHON.fullmatch(Path(name).name)
        )

    def find_toolchain(self, request: ToolchainRequest) -> Toolchain:
        try:
            return super().find_toolchain(request)
        except MachineError as error:  # the default path is this Python, which always exists
            is_name = installation.is_toolchain_name(request.name, self.name)
            raise (NotInstalledError if is_name else MachineError)(str(error)) from error

    def iter_default_paths(self) -> Iterator[Path]:
        yield Path(sys.executable)

    def probe_toolchain(self, path: Path) -> Toolchain:
        """`path` is a Python, the driver's library or a directory that contains it."""
        pythons, library = [sys.executable, os.environ.get("CLFORGE_PYTHON32", "")], ""
        if path.is_dir():
            files = (
                file for name in _LIBRARY_DIRECTORIES for file in sorted(path.glob(f"{name}/libamdocl64.so*"))
            )
            if not (library := str(next(files, ""))):
                raise ToolchainRejectedError("contains no libamdocl64.so")
        elif _PYTHON.fullmatch(path.name) or path == Path(sys.executable):
            pythons.append(str(path))
        else:
            library = str(path)
        programs, selected, reasons, identity, loaded = {}, None, [], [], list[str]()
        for python in filter(None, dict.fromkeys(pythons)):
            listing = _list_platforms(python, library)
            platform = max(
                listing.platforms,
                key=lambda platform: ("AMD" in platform.name, platform.offline),
                default=None,
            )
            if platform and platform.name == (selected or platform).name:
                selected = selected or platform
                programs[listing.bits] = HostProgram(python, platform.devices)
                identity.append(f"{platform.version} {listing.libraries}")
                loaded += (file for file in listing.libraries if "amdocl" in Path(file).name.lower())
            else:
                reasons.append(
                    f"no devices under {python}: {listing.error or 'no driver is installed for it'}"
                )
        if not selected:
            raise ToolchainRejectedError(f"has {reasons[0]}")
        width_hint = "Pass a Python of that width to --toolchain, or set CLFORGE_PYTHON32."
        toolchain = installation.create_toolchain(
            self.name,
            selected.version.partition(" ")[0],
            programs,
            identity=identity,
            is_cacheable=True,
            platform=selected.name,
            library=library,
            description=selected.version,
            widths=f"It has {reasons[0].rstrip('.')}." if reasons else width_hint,
        )
        return replace(toolchain, path=library or next(iter(loaded), toolchain.path))

    def get_tool_command(self, invocation: Invocation) -> tuple[str, ...]:
        cell, directory = invocation.cell, invocation.directory
        includes = (f"-I {quote_argument(name)}" for name in get_search_directories(cell.recipe))
        return (
            *(str(get_program(cell)), *_CHILD_ARGUMENTS),
            *map(str, (directory / _RESULT_FILE, invocation.source_path, directory / _BINARY_FILE)),
            *(cell.toolchain.details["platform"], str(get_device(cell))),
            " ".join((*includes, *get_driver_options(cell.recipe))),
            # The child drops these from the left until the driver accepts the options.
            f"-code-object-version={cell.recipe.code_object_version} {NO_LLVM_IR}",
        )

    def get_environment(self, cell: Cell) -> dict[str, str]:
        return super().get_environment(cell) | _get_loader_environment(cell.toolchain.details["library"])

    def read_result(self, invocation: Invocation, run: Run, limits: Limits) -> CompileResult:
        build = None
        with suppress(OSError, msgspec.DecodeError):
            build = msgspec.json.decode((invocation.directory / _RESULT_FILE).read_bytes(), type=_BuildResult)
        if build is None or not run.succeeded:
            result = interpret_run(run, limits, normalize_log(run.stderr, invocation))
            if result.status not in ("ok", "failed"):
                return result
            message = f"The driver ended the process with status {run.exit_code}: {get_last_line(result.log)}"
            return replace(result, status="crashed", findings=(COMPILER_CRASH.create_finding(message),))
        log = normalize_log(f"{run.stderr}{build.log}", invocation)
        if not build.error:
            return replace(
                interpret_run(run, limits, log), data=(invocation.directory / _BINARY_FILE).read_bytes()
            )
        if not has_error(parse_log(log)):  # of a driver's own messages, the first is the cause
            log += f"\n{build.error} {''.join(build.log.strip().splitlines()[:1])}"
        return interpret_run(run, limits, log.strip(), has_failed=True)


def _get_loader_environment(library: str) -> dict[str, str]:
    """Makes either of the two OpenCL loaders use this driver."""
    return dict.fromkeys(("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"), library) if library else {}


def _list_platforms(python: str, library: str) -> _PlatformListing:
    with create_temporary_directory() as directory:
        result_file = Path(directory, _RESULT_FILE)
        run = installation.query_tool(
            (python, *_CHILD_ARGUMENTS, result_file), _get_loader_environment(library)
        )
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(result_file.read_bytes(), type=_PlatformListing)
    raise ToolchainRejectedError(
        f"listed no devices under {python} ({run.ending}): {get_last_line(run.stderr)}"
    )


BACKEND = DriverBackend()
