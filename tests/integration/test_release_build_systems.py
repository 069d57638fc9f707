"""The depfile under Make, and the CMake function on the example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from clforge.resources import TEMPLATES
from tests.release_support import ADD, EXAMPLE, write_project
from tests.support import clforge, require


def test_depfile_makes_make_rebuild_after_a_change(clang19, tmp_path):
    header = "my headers/#1 $cost é.h"
    files = {
        "clforge.toml": 'targets = ["gfx900"]',
        "add.cl": f'#include "{header}"\n{ADD}',
        header: "",
        "unused.h": "",
        "Makefile": "build/clforge/manifest.json:\n\ttrue\n-include build/kernels.d\n",
    }
    write_project(tmp_path, files)
    assert (
        clforge("build", "--toolchain", clang19.path, "--depfile", "build/kernels.d", cwd=tmp_path).returncode
        == 0
    )

    def is_outdated():
        command = [require(shutil.which("make"), "make"), "--question"]
        return {0: False, 1: True}[subprocess.run(command, cwd=tmp_path).returncode]

    later = (tmp_path / "build/clforge/manifest.json").stat().st_mtime + 1
    for name, expected in {"unused.h": False, header: True, "add.cl": True, "clforge.toml": True}.items():
        os.utime(tmp_path / name, (later, later))
        assert is_outdated() == expected, name
        os.utime(tmp_path / name, (10**9, 10**9))
    assert not is_outdated()
    (tmp_path / header).unlink()
    assert is_outdated()


def test_cmake_builds_the_example_and_again_only_after_a_change(clang19, tmp_path):
    require(
        shutil.which("cmake") and Path("/etc/OpenCL/vendors/pocl.icd").exists(), "cmake and pocl-opencl-icd"
    )
    source = shutil.copytree(EXAMPLE, tmp_path / "my source", ignore=lambda *_: ["build"])
    config = source / "clforge.toml"
    config.write_text(
        f"toolchains = ['{clang19.path}']\n"
        + config.read_text().replace(', "RX 5700", "RX 7900 XTX"', "")
        + '[[program.histogram.test]]\nname = "t"\nkernel = "histogram"\nglobal_size = 64\n'
        + "args = { values = [1, 5, 1], count = 3, bins = { count = 16384 } }\n"
    )
    write_project(
        source,
        {"extra.h": "", "histogram.cl": '#include "extra.h"\n' + (source / "histogram.cl").read_text()},
    )
    lists = source / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("EMBED", "EMBED TEST"))
    out = tmp_path / "my build"

    def run_command(*command):
        environment = os.environ | {"POCL_CACHE_DIR": str(tmp_path / "pocl")}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run_command(
        "cmake", "-S", source, "-B", out, f"-DCLFORGE_EXECUTABLE={Path(sys.executable).with_name('clforge')}"
    )
    run_command("cmake", "--build", out)
    assert "Building" not in run_command("cmake", "--build", out)
    (source / "extra.h").write_text("// changed\n")
    output = run_command("cmake", "--build", out)
    assert "Building the kernels" in output
    assert "Building C object" in output
    assert run_command(out / "host", "unused").endswith("The histogram is right.\n")
    assert clforge("inspect", out / "histogram.zip").returncode == 0


def test_cmake_generates_a_source_before_the_build(clang19, tmp_path):
    cmake = require(shutil.which("cmake"), "cmake")
    files = {
        "add.cl.in": ADD,
        "clforge.toml": 'targets = ["gfx900"]\n[program.add]\nsources = ["build/add.cl"]',
        "CMakeLists.txt": f"""
            cmake_minimum_required(VERSION 3.21)
            project(add NONE)
            include("{TEMPLATES}/cmake/Clforge.cmake")
            add_custom_command(OUTPUT add.cl COMMAND "{cmake}" -E copy ../add.cl.in add.cl)
            clforge_add_release(add DEPENDS "${{CMAKE_BINARY_DIR}}/add.cl" BUILD_OPTIONS --toolchain "{clang19.path}")
        """,
    }
    write_project(tmp_path, files)
    executable = f"-DCLFORGE_EXECUTABLE={Path(sys.executable).with_name('clforge')}"
    for arguments in (("-S", ".", "-B", "build", executable), ("--build", "build")):
        subprocess.run([cmake, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "build/add.zip").is_file()
