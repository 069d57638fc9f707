"""The entry point: what it imports, and how it reports errors."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from clforge.cli import app
from tests.building import TINY, write
from tests.support import clforge as run_clforge

HEAVY_PACKAGES = {"asyncio", "elftools", "numpy", "pydantic", "rattler", "rich", "yaml"}


def list_imported_packages(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "clforge", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"(?m)^import time:.*\| +(\w+)", result.stderr))


def test_cached_build_imports_no_heavy_package(workspace):
    write("k.cl", TINY)
    arguments = ("build", "k.cl", "-t", "gfx900", "-j", "1", "--timeout", "60", "-D", "A", "-o", "out")
    assert "elftools" in list_imported_packages(*arguments)
    assert list_imported_packages(*arguments) & HEAVY_PACKAGES == set()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("build", "--jobs", "many"), "valid integer"),
        (("diff", "a", "b", "--format", "pdf"), "'pdf' is not one of"),
        (("report", "--jobs", "0"), "--jobs"),
    ],
)
def test_invalid_option_value_is_a_usage_error(arguments, expected):
    result = run_clforge(*arguments)
    assert result.returncode == 2
    assert expected in result.stderr


def test_unexpected_exception_prints_one_line_and_logs_the_traceback(monkeypatch, capsys, tmp_path):
    def raise_key_error(arguments):
        raise KeyError("first\nsecond")

    monkeypatch.setattr(app, "create_app", raise_key_error)
    monkeypatch.setattr(app, "_configure_process", lambda: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(SystemExit) as exit_info:
        app.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert exit_info.value.code == 70
    assert "Unexpected KeyError" in line
    assert "in raise_key_error" in Path(line.rpartition(" in ")[2]).read_text()
