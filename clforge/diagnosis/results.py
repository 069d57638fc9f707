"""What `diagnose` returns."""

from msgspec import Struct

from clforge.model.finding import Finding
from clforge.model.manifest import Status


class Experiment(Struct, frozen=True):
    """One compile with one thing changed."""

    change: str
    status: Status
    seconds: float
    peak_bytes: int
    remark: str = ""


class Cost(Struct, frozen=True):
    """What a stage of the compiler, a pass or a function took."""

    name: str
    seconds: float
    peak_bytes: int | None = None  # known only for stages


class Profile(Struct, frozen=True):
    stages: tuple[Cost, ...]
    passes: tuple[Cost, ...]
    functions: tuple[Cost, ...]


class Case(Struct, frozen=True, kw_only=True):
    """One failure or slow build, examined on one cell."""

    cell: str
    status: Status
    seconds: float
    peak_bytes: int
    targets: tuple[str, ...]  # all that were seen to end the same way
    findings: tuple[Finding, ...]
    experiments: tuple[Experiment, ...] = ()
    profile: Profile | None = None
    complete: bool = True  # false if an experiment was skipped for lack of budget
    bug_report: str | None = None  # the directory that `reduce` wrote


class Diagnosis(Struct, frozen=True):
    project: str  # the directory that the findings' paths start from
    built: dict[str, float]  # the seconds of each cell that passed
    cases: tuple[Case, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for case in self.cases for finding in case.findings)

    @property
    def passed(self) -> bool:
        return all(case.status == "ok" for case in self.cases)
