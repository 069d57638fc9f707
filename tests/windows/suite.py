"""clforge as a Windows program under Wine. Only `make test-windows` collects this file."""

import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

import clforge
from tests.building import TINY, get_origins, get_statuses, read_artifact, wait_until, write
from tests.support import CASES, ROOT
from tests.support import clforge as run_linux_clforge
from tests.windows.environment import MINGW, WindowsEnvironment, get_windows_path

pytestmark = pytest.mark.usefixtures("workspace")

CONFIG = """targets = ["gfx1030", "gfx1031"]
include = ["first", "second dir"]
source_fallback = true
[program.test]
sources = ["kernels/k.cl"]
"""
SOURCE = '#include "value.h"\nkernel void k(global int *out) { out[0] = VALUE; }\n'


@pytest.fixture(scope="session")
def windows(tmp_path_factory, clang22):
    if not (shutil.which("wine") and shutil.which(MINGW)):
        pytest.exit("Install Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32, or their equivalents.", 1)
    return WindowsEnvironment(tmp_path_factory.mktemp("package"), clang22)


@pytest.fixture
def project():
    write("clforge.toml", CONFIG)
    write("kernels/k.cl", SOURCE.replace("\n", "\r\n"))
    write("second dir/value.h", "#define VALUE 2\r\n")


def load_build():
    return clforge.load_build("build/clforge")


def list_compilers():
    """The running zig.exe processes of this test's directory."""
    processes = psutil.process_iter(["name", "cwd"])
    return [
        item for item in processes if item.info["name"] == "zig.exe" and item.info["cwd"] == str(Path.cwd())
    ]


def write_slow_kernel():
    write("k.cl", next((CASES / "slow_compile").glob("a.cl")).read_text())


def test_toolchain_list_finds_the_sdk_and_its_linker(windows):
    output = windows.run_clforge("toolchain", "list")
    assert output.startswith("clang-22.1.8 (rocm)")
    assert r"bin\ld.lld.exe" in output.lower()


def test_build_uses_the_cache_until_a_header_shadows(windows, project):
    windows.run_clforge("build")
    first = load_build()
    assert (get_statuses(first), get_origins(first)) == (["ok", "ok"], ["compiled", "shared"])
    binary = read_artifact(first, first.manifest.cells[0])
    windows.run_clforge("build")
    assert get_origins(load_build()) == ["cached", "cached"]
    write("first/value.h", "#define VALUE 1\r\n")
    windows.run_clforge("build")
    assert get_origins(load_build()) == ["compiled", "shared"]
    assert read_artifact(first, first.manifest.cells[0]) != binary


def test_printed_command_runs_in_cmd(windows):
    write("k 1.cl", TINY.replace("2", "FACTOR"))
    arguments = ("build", "k 1.cl", "-t", "gfx900", "-D", "FACTOR=(7 & 3) | 1 << 2")
    windows.run_clforge(*arguments)
    binary_path = next(Path("build/clforge").rglob("*.hsaco"))
    binary = binary_path.read_bytes()
    binary_path.unlink()
    command = next(
        line for line in windows.run_clforge(*arguments, "--dry-run").splitlines() if "-mcpu" in line
    )
    write("build.bat", f"{command.strip()}\r\n")
    windows.run_python("-c", "import os; raise SystemExit(os.system('build.bat'))")
    assert [path.read_bytes() for path in Path().rglob("*.hsaco")] == [binary]


@pytest.mark.parametrize(
    ("options", "status"), [(("--timeout", "2"), "timeout"), (("--max-memory", "64M"), "out-of-memory")]
)
def test_limit_terminates_the_compiler(windows, options, status):
    write_slow_kernel()
    windows.run_clforge("build", "-t", "gfx1030", "--no-check", *options, exit_code=1)
    assert get_statuses(load_build()) == [status]
    assert list_compilers() == []


def test_job_object_terminates_tools_of_a_killed_clforge(windows):
    write_slow_kernel()
    code = f"""import os, threading, time
from clforge.process import Runner, create_temporary_directory
directory = create_temporary_directory()
print(directory.name, flush=True)
command = [{get_windows_path(windows.toolchain / "bin/clang.exe")!r}, "--target=amdgcn-amd-amdhsa", "-nogpulib"]
threading.Thread(target=Runner().run, args=([*command, "-O3", "-c", "k.cl"], ".")).start()
while not os.path.exists("kill"): time.sleep(0.05)
os.kill(os.getpid(), 9)"""
    with windows.start_python("-c", code) as process:
        directory = Path(
            windows.variables["WINEPREFIX"], "drive_c", process.stdout.readline()[3:-1].replace("\\", "/")
        )
        wait_until(list_compilers)
        assert directory.is_dir()
        write("kill", "")
    wait_until(lambda: not list_compilers() and not directory.exists())
    assert not Path("k.o").exists()


def test_windows_build_reports_and_packages_on_both_systems(windows, project):
    windows.run_clforge("build")
    windows.run_clforge("report", "-o", "windows.html")
    windows.run_clforge("package", "build/clforge", "--name", "test", "-o", "windows.zip")
    for arguments in (
        ("report", "-o", "linux.html", "--exit-code"),
        ("package", "build/clforge", "--name", "test", "-o", "linux.zip"),
        ("inspect", "windows.zip"),
    ):
        result = run_linux_clforge(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
    write("second dir/value.h", "#define VALUE 3\n")
    assert "second dir/value.h" in run_linux_clforge("package", "build/clforge", "-o", "stale.zip").stdout


def test_linux_build_reports_and_packages_on_windows(windows, project):
    assert get_statuses(clforge.build()) == ["ok", "ok"]
    windows.run_clforge("report", "-o", "report.html", "--exit-code")
    windows.run_clforge("package", "build/clforge", "--name", "test", "-o", "release.zip")
    windows.run_clforge("inspect", "release.zip")


@pytest.mark.parametrize("options", [(), ("--embed",)])
def test_c_loader_compiles_with_mingw_and_reads_its_release(windows, project, options):
    clforge.build()
    assert (
        run_linux_clforge(
            "package", "build/clforge", "--name", "test", "-o", "release.zip", *options
        ).returncode
        == 0
    )
    shutil.unpack_archive("release.zip", "release")
    release = next(Path("release").rglob("test_kernels.h")).parent
    shutil.copytree("/usr/include/CL", "include/CL")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Iinclude", f"-I{release}"]
    subprocess.run([MINGW, *flags, ROOT / "tests/loader_host.c", "-o", "host.exe"], check=True)
    command = [
        "host.exe",
        "load",
        get_windows_path(release),
        "test",
        "gfx1030",
        "3516.0 (PAL,LC)",
        "64",
        "65536",
    ]
    output = windows.run_python("-c", f"import subprocess; subprocess.run({command!r}, check=True)")
    assert "gfx1030" in output
