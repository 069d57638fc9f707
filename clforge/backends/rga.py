"""The Radeon GPU Analyzer: with its bundled clang (`-s opencl`, `-s rocm-cl`), or with the driver (`-s cl`)."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.base import ToolchainRequest
from clforge.backends.compiled import CompileResult
from clforge.backends.vendor import VendorBackend, analyzer, installation
from clforge.backends.vendor.installation import HostProgram, get_device, get_program, query_tool
from clforge.backends.vendor.source import Invocation, quote_argument
from clforge.errors import MachineError
from clforge.llvm.command import Commands
from clforge.llvm.probe import ToolchainRejectedError
from clforge.model.cell import Cell, Toolchain
from clforge.process import Limits, Run

_MODES = ("opencl", "rocm-cl", "cl")
_BITS_BY_PROGRAM = {"x86/rga.exe": 32, "x64/rga.exe": 64, "rga.exe": 64, "rga": 64}
_COMPILER_DIRECTORIES = ("utils/lc/opencl", "utils/LC/OpenCL", "utils/ROCm/OpenCL", "ROCm/OpenCL")
_RESPONSE_FILE = "clforge-arguments"


class RgaBackend(VendorBackend):
    name = "rga"
    install_hint = (
        "Get RGA from https://github.com/GPUOpen-Tools/radeon_gpu_analyzer/releases, "
        "then put it on the PATH or pass its directory to --toolchain."
    )

    def __init__(self, modes: Sequence[str] = _MODES) -> None:
        self._modes = modes

    def accepts_toolchain(self, name: str) -> bool:
        name = _split_mode(name)[0]
        programs = _find_programs(Path(name)).values()
        return installation.is_toolchain_name(name, self.name) or any(
            Path(path).stem == "rga" for path in programs
        )

    def find_toolchain(self, request: ToolchainRequest) -> Toolchain:
        name, modes = _split_mode(request.name)
        return VendorBackend.find_toolchain(RgaBackend(modes), replace(request, name=name))

    def iter_default_paths(self) -> Iterator[Path]:
        return analyzer.iter_install_paths(
            "rga", "/opt/rga*", f"{os.environ.get('PROGRAMFILES', '')}/GPUOpen/Radeon GPU*"
        )

    def probe_toolchain(self, path: Path) -> Toolchain:
        if not (paths := _find_programs(path)):
            raise ToolchainRejectedError("contains no rga")
        executable, reasons = paths[max(paths)], []
        for mode in self._modes:
            banner = query_tool((executable, "-s", mode, "--version")).stdout
            version = re.search(r"Radeon GPU Analyzer Version: (\d+\.\d+\.\d+)", banner)
            if version and mode == "cl":  # it does not report which driver it loads, so it is never cached
                programs = {bits: _query_program(program, mode) for bits, program in paths.items()}
                widths = "On Windows, clforge runs x86/rga.exe for 32 bits and x64/rga.exe for 64."
                return installation.create_toolchain(
                    "rga",
                    version[1],
                    programs,
                    identity=[],
                    is_cacheable=False,
                    suffix="-cl",
                    mode=mode,
                    widths=widths,
                )
            if version and (clang := re.search(r"clang version (\d[\d.]*)", banner)):
                return _create_clang_toolchain(_query_program(executable, mode), version[1], mode, clang[1])
            reasons.append(f"-s {mode}: {banner.strip().splitlines()[-1] if banner.strip() else 'no output'}")
        raise ToolchainRejectedError(f"has no working OpenCL mode ({'; '.join(reasons)})")

    def write_inputs(self, invocation: Invocation, project_directory: Path) -> None:
        """RGA splits options at spaces, reads `>` as a redirection and crashes past 8 KB, so clang reads a file."""
        if not str(invocation.directory).isascii():
            raise MachineError(
                f"RGA cannot open files in {invocation.directory.parent.parent}. "
                "Set TMPDIR to a directory whose path has only ASCII characters."
            )
        if _uses_driver(invocation.cell):
            super().write_inputs(invocation, project_directory)
            return
        escaped = (
            re.sub(r'["\\]', r"\\\g<0>", argument) for argument in _get_clang_arguments(invocation.cell)
        )
        (invocation.directory / _RESPONSE_FILE).write_bytes(
            os.fsencode("".join(f'"{argument}"\n' for argument in escaped))
        )
        invocation.source_path.touch()

    def get_tool_command(self, invocation: Invocation) -> tuple[str, ...]:
        cell = invocation.cell
        command = (str(get_program(cell)), "-s", cell.toolchain.details["mode"], "-c", str(get_device(cell)))
        if _uses_driver(cell):
            return (
                *command,
                *analyzer.iter_output_arguments(invocation),
                *analyzer.iter_driver_arguments(invocation),
            )
        return (
            *(*command, *analyzer.iter_output_arguments(invocation)),
            *([] if cell.toolchain.version.startswith("2.0.") else ["-w"]),  # shows warnings, from 2.1 on
            "--OpenCLoption=-cl-std=CL1.2",  # replaces RGA's OpenCL C 2.0; the response file may override it
            f"--OpenCLoption={quote_argument(f'@{invocation.directory / _RESPONSE_FILE}')}",
            str(invocation.source_path),
        )

    def read_result(self, invocation: Invocation, run: Run, limits: Limits) -> CompileResult:
        result = analyzer.read_result(invocation, run, limits)
        if _uses_driver(invocation.cell):
            return result
        return replace(
            result, findings=(*Commands.from_cell(invocation.cell).options.findings, *result.findings)
        )


def _uses_driver(cell: Cell) -> bool:
    return cell.toolchain.details["mode"] == "cl"


def _get_clang_arguments(cell: Cell) -> list[str]:
    """Those of a clang cell. RGA would link several sources where clforge joins them, so all are included."""
    commands = Commands.from_cell(cell)
    *arguments, main_source = commands.get_input_arguments(cell.target)
    has_version_option = int(cell.toolchain.details["clang"].partition(".")[0]) >= 12
    flags = (
        flag for flag in commands.flags if has_version_option or not flag.startswith("-mcode-object-version")
    )
    features = [f"-mcpu={cell.target}"] if ":" in cell.target else []
    return [*features, *flags, "-fno-crash-diagnostics", *arguments, "-include", main_source]


def _split_mode(name: str) -> tuple[str, tuple[str, ...]]:
    """`/opt/rga:cl` selects one mode."""
    path, _, mode = name.rpartition(":")
    return (path, (mode,)) if path and mode in _MODES else (name, _MODES)


def _find_programs(path: Path) -> dict[int, str]:
    if path.is_file() and (path.parent.name, path.name) not in (("x86", "rga.exe"), ("x64", "rga.exe")):
        return {64: str(path)}
    root = path.parent.parent if path.is_file() else path
    return {bits: str(root / name) for name, bits in _BITS_BY_PROGRAM.items() if (root / name).is_file()}


def _create_clang_toolchain(program: HostProgram, version: str, mode: str, clang_version: str) -> Toolchain:
    """This mode writes only 64-bit code, which hosts of both widths load."""
    root = Path(program.path).resolve().parent
    if os.name != "nt" and " " in str(root):
        raise ToolchainRejectedError(
            "cannot find its libraries from a path with a space in it; move the directory"
        )
    compiler = next((root / name for name in _COMPILER_DIRECTORIES if (root / name).is_dir()), root)
    patterns = ("bin/*", "include/opencl-c*.h", "lib/*", "lib/bitcode/*")
    files = [*root.glob("rga*"), *(file for pattern in patterns for file in compiler.glob(pattern))]
    return installation.create_toolchain(
        "rga",
        version,
        {32: program, 64: program},
        identity=installation.get_file_signatures(files),
        is_cacheable=compiler != root,
        mode=mode,
        clang=clang_version,
        bin=str(compiler / "bin"),
        headers=str(compiler / "include"),
        own_clang="yes",
    )


def _query_program(executable: str, mode: str) -> HostProgram:
    """Devices are lines such as `gfx900 (Vega)`, and the indented names from the file `additional-targets`."""
    listing = query_tool((executable, "-s", mode, "-l")).stdout
    matches = re.findall(r"(?m)^(\w[\w ]*?) \(.*\)\s*$|^ +(gfx\w+)\s*$", listing)
    return HostProgram(executable, tuple(builtin or additional for builtin, additional in matches))


BACKEND = RgaBackend()
