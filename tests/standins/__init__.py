"""Stand-ins for AMD's tools, which no package manager installs. They compile with real clang.

Each keeps to what its original was seen to do, or to what its source says, failure modes included.
"""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT, require

HERE = Path(__file__).parent
LIGHTNING = [
    "gfx900",
    "gfx900:xnack+",
    "gfx900:xnack-",
    "gfx906:sramecc+:xnack-",
    "gfx942",
    "gfx1010",
    "gfx1030",
]
HSAIL = ["Carrizo", "Tonga", "Fiji", "Ellesmere", "Baffin", "gfx900", "gfx1010"]


class Installation:
    """A stand-in's directory. Its programs read `settings.json` at every start, and log their calls."""

    def __init__(self, directory, clang, **settings):
        self.directory = directory
        directory.mkdir(parents=True)
        self._settings = {"clang": clang.path, "libraries": clang.details["device_libs"], "failure_modes": {}}
        self.set(headers=clang.details["headers"], **settings)

    def set(self, **settings):
        self._settings |= settings
        (self.directory / "settings.json").write_text(json.dumps(self._settings))

    def list_compiles(self):
        """The device and width of each compile so far."""
        log = self.directory / "compiles"
        return sorted(log.read_text().splitlines()) if log.exists() else []

    def write_program(self, name, module, bits=64):
        start = f"import sys; sys.path.insert(0, {str(HERE)!r}); import {module}"
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!{sys.executable} -S\n{start}\n{module}.main({str(self.directory)!r}, {bits})\n")
        path.chmod(0o755)
        return path


def rga(directory, clang, version="2.14.2", *, both_widths=False, **settings):
    installation = Installation(directory, clang, version=version, **settings)
    for name, bits in {"x86/rga.exe": 32, "x64/rga.exe": 64}.items() if both_widths else [("rga", 64)]:
        installation.write_program(name, "analyzers", bits)
    (directory / "utils/lc/opencl/bin").mkdir(parents=True)
    (directory / "utils/lc/opencl/bin/clang").write_text("first")
    return installation


def codexl(directory, clang, *, both_widths=False, **settings):
    installation = Installation(directory, clang, version="codexl", **settings)
    if both_widths:
        installation.write_program("CodeXLAnalyzer.exe", "analyzers", 32)
        installation.write_program("CodeXLAnalyzer-x64.exe", "analyzers")
    else:
        installation.write_program("CodeXLAnalyzer-bin", "analyzers")
        (directory / "CodeXLAnalyzer").write_text('#!/bin/sh\neval "$0-bin $*"\n')
        (directory / "CodeXLAnalyzer").chmod(0o755)
    return installation


def driver(directory, clang, devices=LIGHTNING, **settings):
    """`libamdocl64.so` for the real OpenCL loader, and `python32`, under which it acts as a 32-bit driver."""
    installation = Installation(directory, clang, legacy=devices is HSAIL, **settings)
    (directory / "libamdocl64.so").write_bytes(_build_driver_library())
    (directory / "devices").write_text("\n".join(devices))
    installation.write_program("compile", "driver")
    installation.write_program("python32", "narrow_python")
    return installation


@cache
def _build_driver_library():
    require(shutil.which("cc") and Path("/usr/include/CL/cl_icd.h").exists(), "cc and ocl-icd-opencl-dev")
    with TemporaryDirectory() as directory:
        library = Path(directory, "driver.so")
        subprocess.run(
            ["cc", "-shared", "-fPIC", HERE / "icd.c", "-o", library, "-ldl"], check=True, cwd=ROOT
        )
        return library.read_bytes()
