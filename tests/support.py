"""Helpers that tests of every layer use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
SKIP_PREFIX = "needs "


def require(present, packages):
    """Skip a test that needs a system package, except in CI, where nothing may be skipped."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(SKIP_PREFIX + packages)
    return present


def clforge(*arguments, cwd=None, env=None, **options):
    """Run the command line as a user would."""
    command = [sys.executable, "-m", "clforge", *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result
