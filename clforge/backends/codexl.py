"""CodeXLAnalyzer, of CodeXL 2.0 to 2.2. It calls the installed driver."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.compiled import CompileResult
from clforge.backends.vendor import VendorBackend, analyzer, installation
from clforge.backends.vendor.installation import HostProgram, get_device, get_program, query_tool
from clforge.backends.vendor.source import Invocation
from clforge.llvm.probe import ToolchainRejectedError
from clforge.llvm.rules import COMPILE_WARNING
from clforge.model.cell import Cell, Toolchain
from clforge.process import Limits, Run

_NAME = "CodeXLAnalyzer"
# Linux also has a launcher script, which would pass every argument through a shell.
_BITS_BY_PROGRAM = {f"{_NAME}-x64.exe": 64, f"{_NAME}-bin": 64, f"{_NAME}.exe": 32}


class CodexlBackend(VendorBackend):
    name = "codexl"
    install_hint = (
        "Get CodeXL 2.2 or older from https://github.com/GPUOpen-Archive/CodeXL/releases, then pass its "
        "directory to --toolchain. Later releases contain RGA instead: use --backend rga."
    )

    def accepts_toolchain(self, name: str) -> bool:
        return installation.is_toolchain_name(name, self.name) or bool(_find_programs(Path(name)))

    def iter_default_paths(self) -> Iterator[Path]:
        return analyzer.iter_install_paths(
            _NAME, "/opt/CodeXL*", f"{os.environ.get('PROGRAMFILES(X86)', '')}/CodeXL"
        )

    def probe_toolchain(self, path: Path) -> Toolchain:
        programs, banners = {}, []
        for bits, executable in _find_programs(path).items():
            environment = _get_library_environment(executable)
            banner = query_tool((executable, "--version"), environment).stdout
            if "CLI Version" in banner and "Failed to initialize" not in banner:
                listing = query_tool((executable, "-s", "cl", "-l"), environment).stdout
                programs[bits] = HostProgram(executable, tuple(re.findall(r"(?m)^   (\S.*?)\s*$", listing)))
            banners += banner.split()
        output = " ".join(banners)
        version = re.search(r"CLI Version (\d[\d.]*)", output)
        if not (programs and version):
            if "Failed to initialize" in output:
                raise ToolchainRejectedError("needs AMD's OpenCL driver, from amd.com/support")
            raise ToolchainRejectedError(f"contains no working {_NAME}")
        return installation.create_toolchain(
            self.name,
            version[1],
            programs,
            identity=[
                output,
                *installation.get_file_signatures(Path(program.path) for program in programs.values()),
            ],
            is_cacheable=bool(re.search(r"Driver version: \d", output)),
            widths=f"On Windows, clforge runs {_NAME}.exe for 32 bits and {_NAME}-x64.exe for 64.",
        )

    def get_tool_command(self, invocation: Invocation) -> tuple[str, ...]:
        return (
            *(str(get_program(invocation.cell)), "-s", "cl", "-c", str(get_device(invocation.cell))),
            *(("--kernel", "all", "--csv-separator", ",") if invocation.keep else ()),
            *analyzer.iter_output_arguments(_remove_flow_graph(invocation)),
            *analyzer.iter_driver_arguments(invocation),
        )

    def get_environment(self, cell: Cell) -> dict[str, str]:
        return super().get_environment(cell) | _get_library_environment(str(get_program(cell)))

    def read_result(self, invocation: Invocation, run: Run, limits: Limits) -> CompileResult:
        result = analyzer.read_result(_remove_flow_graph(invocation), run, limits)
        if "flow-graph" not in invocation.keep:
            return result
        note = COMPILE_WARNING.create_finding(
            f"{_NAME} writes no flow graphs.", severity="note", fix="Use RGA."
        )
        return replace(result, findings=(*result.findings, note))


def _remove_flow_graph(invocation: Invocation) -> Invocation:
    """CodeXL's --cfg writes a second live-register report instead."""
    return replace(invocation, keep=tuple(kind for kind in invocation.keep if kind != "flow-graph"))


def _find_programs(path: Path) -> dict[int, str]:
    directory = path.resolve().parent if path.name.startswith(_NAME) and path.is_file() else path
    return {
        bits: str(directory / name) for name, bits in _BITS_BY_PROGRAM.items() if (directory / name).is_file()
    }


def _get_library_environment(executable: str) -> dict[str, str]:
    directories = (str(Path(executable).parent), os.environ.get("LD_LIBRARY_PATH"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, directories))}


BACKEND = CodexlBackend()
