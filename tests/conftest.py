import shutil
from pathlib import Path

import pytest

from clforge.llvm import discovery, managed
from clforge.process import Runner
from tests.support import SKIP_PREFIX, require


def pytest_terminal_summary(terminalreporter):
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    if packages := sorted({reason.partition(SKIP_PREFIX)[2] for reason in reasons}):
        terminalreporter.section(
            "install these Debian packages, or their equivalents, to run the skipped tests"
        )
        terminalreporter.write_line("\n".join(packages))


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CLFORGE_CACHE_DIR", str(directory))
    return directory


@pytest.fixture(scope="session")
def clang19():
    return discovery.load_toolchain(managed.install(managed.PINS[0], print))


@pytest.fixture(scope="session")
def clang22():
    return discovery.load_toolchain(managed.install(managed.PINS[1], print))


@pytest.fixture(scope="session")
def clang15():
    libraries = any(Path("/usr/lib").glob("*/amdgcn/bitcode"))
    path = require(libraries and shutil.which("clang-15"), "Debian's clang-15, lld-15 and rocm-device-libs")
    return discovery.load_toolchain(Path(path))


@pytest.fixture
def workspace(tmp_path, monkeypatch, clang19):
    """An empty project directory as the current directory. The default toolchain is the pinned clang 19."""
    for name in ("ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def tool_runs(monkeypatch):
    """The command of each tool that this process starts."""
    commands, run = [], Runner.run

    def record_run(self, command, *arguments, **options):
        commands.append([str(argument) for argument in command])
        return run(self, command, *arguments, **options)

    monkeypatch.setattr(Runner, "run", record_run)
    return commands
