"""A Windows Python and a Windows clang under Wine, installed once into clforge's data directory."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
import tomli

from clforge.files import hash_bytes
from clforge.llvm.packages import create_directory_once
from clforge.resources import get_data_directory
from tests.support import ROOT
from tests.windows.backport import backport_package

MINGW = "x86_64-w64-mingw32-gcc"
_DEPENDENCIES = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
_ZIG = "ziglang==0.17.1"  # it contains a Windows build of clang 22 with the AMDGPU back end


def get_windows_path(path):
    return f"Z:{Path(path).absolute()}".replace("/", "\\")


class WindowsEnvironment:
    def __init__(self, directory, clang22):
        root = get_data_directory() / "wine"
        name = f"python-{hash_bytes(repr((_DEPENDENCIES, _ZIG)).encode())[:8]}"
        self.python_directory = create_directory_once(root / name, _install_python, print)
        self.toolchain = create_directory_once(
            root / f"{name}-clang", lambda staging: self._create_toolchain(staging, clang22), print
        )
        self._copy_package(directory)
        self.variables = {
            "WINEPREFIX": str(root / "prefix"),
            "WINEDEBUG": "-all",
            "PYTHONUTF8": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPATH": get_windows_path(directory),
            "CLFORGE_DATA_DIR": get_windows_path(root / "data"),
            "HIP_PATH": get_windows_path(self.toolchain),
        }
        # Wine's services would otherwise start again for each command, and keep its output pipe open.
        (root / "prefix").mkdir(exist_ok=True)
        for command in (["wineserver", "-p60"], ["wineboot"]):
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run(command, env=os.environ | self.variables, **streams)

    def start_python(self, *arguments):
        cache = {"CLFORGE_CACHE_DIR": get_windows_path(os.environ["CLFORGE_CACHE_DIR"])}
        return subprocess.Popen(
            ["wine", self.python_directory / "python.exe", *map(str, arguments)],
            env=os.environ | self.variables | cache,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_python(self, *arguments, exit_code=0):
        with self.start_python(*arguments) as process:
            output = process.stdout.read()
        assert process.returncode == exit_code and "Traceback" not in output, output
        return output

    def run_clforge(self, *arguments, exit_code=0):
        return self.run_python("-m", "clforge", *arguments, exit_code=exit_code)

    def _create_toolchain(self, staging_directory, clang22):
        """The HIP SDK's layout, with the headers and the original device libraries of the managed clang 22."""
        prefix = staging_directory / "toolchain"
        (prefix / "bin").mkdir(parents=True)
        os.link(self.python_directory / "Lib/site-packages/ziglang/zig.exe", prefix / "bin/zig.exe")
        for name in ("clang", "ld.lld"):
            launcher = Path(__file__).with_name("launcher.c")
            command = [MINGW, f'-DCOMMAND="{name}"', launcher, "-o", prefix / f"bin/{name}.exe"]
            subprocess.run(command, check=True)
        shutil.copytree(
            clang22.details["headers"], prefix / "lib/clang/22/include", ignore_dangling_symlinks=True
        )
        shutil.copytree(Path(clang22.path).parent.parent / "lib/amdgcn", prefix / "amdgcn")
        return prefix

    def _copy_package(self, directory):
        for name in ("clforge", "targets", "templates"):
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        if (self.python_directory / "python314.dll").exists():  # the channel has no later Windows build
            backport_package(directory)


def _install_python(staging_directory):
    prefix, platform = staging_directory / "python", rattler.Subdir("win-64")

    async def install():
        records = await rattler.solve(
            ["conda-forge"], ["python >=3.14,<3.16"], platforms=[platform, "noarch"]
        )
        await rattler.install(records, prefix, platform=platform, show_progress=False)
        return next(str(record.version) for record in records if record.name.normalized == "python")

    options = [
        "--platform",
        "win_amd64",
        "--python-version",
        asyncio.run(install()),
        "--only-binary",
        ":all:",
    ]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *options]
    subprocess.run([*command, "--target", prefix / "Lib/site-packages", *_DEPENDENCIES, _ZIG], check=True)
    return prefix
