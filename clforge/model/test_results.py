"""`tests.json`: the results of `clforge test`, stored beside the manifest for reports and packaging."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from clforge.model.finding import Finding

FILE_NAME = "tests.json"

TestStatus = Literal["passed", "failed", "timeout", "unsupported"]


class TestResult(Struct, frozen=True, kw_only=True):
    """One test on one cell."""

    test: str
    program: str
    cell: str
    target: str
    status: TestStatus
    findings: tuple[Finding, ...] = ()
    seconds: float = 0.0  # CPU time of the run that gave this result
    origin: Literal["executed", "shared", "cached"] | None = None
    output: str = ""  # what the kernel printed
    binary_sha256: str | None = None
    test_digest: str = ""  # of the test's table and data files


class TestResults(Struct, frozen=True):
    """What `clforge test --json` prints."""

    results: tuple[TestResult, ...]
    failed_cells: tuple[str, ...] = ()  # the ids of cells that failed the build, with or without a test

    @property
    def passed(self) -> bool:
        return not self.failed_cells and {result.status for result in self.results} == {"passed"}


def load_test_results(directory: Path) -> tuple[TestResult, ...]:
    """A missing or damaged file has no results, so its tests count as not run."""
    try:
        return msgspec.json.decode((directory / FILE_NAME).read_bytes(), type=TestResults).results
    except OSError, msgspec.DecodeError, UnicodeDecodeError:
        return ()
