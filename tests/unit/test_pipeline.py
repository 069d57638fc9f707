"""Scheduling and caching, with a fake backend that starts no tool."""

import threading
from contextlib import closing

import pytest

from clforge.backends import registry
from clforge.backends.base import CompileJob
from clforge.backends.compiled import CompileResult, interpret_run, is_deterministic_failure
from clforge.backends.context import BuildContext
from clforge.backends.executor import PriorityExecutor
from clforge.checks.results import Analysis
from clforge.config.project import load_project
from clforge.engine import pipeline
from clforge.engine.evaluate import TargetResult, evaluate_cell
from clforge.engine.history import History
from clforge.model.cell import Cell, Recipe, Toolchain
from clforge.process import Cancelled, Limits, Run
from clforge.source.language import OPENCL
from tests.building import write

TOOLCHAIN = Toolchain("fake", "rga", "1", "fake", "fingerprint", ("gfx900", "gfx1030"))
TIMEOUT = 60  # reached only by a failing test


class FakeJob(CompileJob):
    is_complete = True

    def __init__(self, backend, context, cell):
        self.backend, self.context, self.cells = backend, context, [cell]
        self.inputs = context.tracker.record_inputs(cell.recipe.sources)

    def get_cache_key(self):
        return self.cells[0].id

    def compile_targets(self, targets):
        self.backend.compiled.append(self.cells[0].program)
        yield targets[0], self.backend.compile_cell(self.cells[0], self.context)


class FakeBackend:
    artifact_suffix = ".bin"
    languages = (OPENCL,)

    def __init__(self):
        self.compiled, self.planned = [], []

    def get_unsupported_reason(self, cell):
        return None if cell.target in TOOLCHAIN.targets else "No such target."

    def get_command(self, cell, output_path, keep):
        return ("fake", output_path)

    def plan_jobs(self, group, context):
        self.planned.append(group.cells[0].program)
        for cell in group.cells:
            yield FakeJob(self, context, cell)
            self.on_job_planned()

    def on_job_planned(self):
        pass

    def compile_cell(self, cell, context):
        return CompileResult("ok", b"not a binary")


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backend = FakeBackend()
    for module in (registry, pipeline):
        monkeypatch.setattr(module, "get_backend", lambda name: backend)
    monkeypatch.setattr(pipeline, "find_check_toolchain", lambda *arguments: None)
    return backend


def create_cells(sizes, targets=("gfx900",)):
    project = load_project([write(f"{name}.cl", " " * size) for name, size in sizes.items()], {"jobs": 1})
    return project, [
        Cell(
            f"{name}-{target}",
            name,
            "default",
            target,
            project.catalog[target],
            64,
            TOOLCHAIN,
            Recipe((f"{name}.cl",)),
        )
        for name in sizes
        for target in targets
    ]


def run_cells(project, cells):
    with BuildContext(project) as context:
        return {result.cell.id: result.outcome for result in pipeline.run_cells(cells, context)}


def test_run_cells_audits_every_backend_and_never_caches_an_invalid_binary(backend):
    project, cells = create_cells({"a": 1}, ["gfx900", "gfx803"])
    for _ in range(2):
        outcomes = run_cells(project, cells)
        assert {name: outcome.status for name, outcome in outcomes.items()} == {
            "a-gfx900": "incomplete",
            "a-gfx803": "unsupported",
        }
    assert backend.compiled == ["a", "a"]


def test_run_cells_starts_a_job_while_its_group_is_still_being_planned(backend):
    started, waits = threading.Event(), []
    backend.compile_cell = lambda cell, context: started.set() or CompileResult("crashed")
    backend.on_job_planned = lambda: waits.append(started.wait(TIMEOUT))
    run_cells(*create_cells({"a": 1}, ["gfx900", "gfx1030"]))
    assert waits[0] is True


def test_run_cells_takes_the_longest_group_first_and_its_jobs_before_the_next_group(backend):
    project, cells = create_cells({"short": 10, "long": 900, "medium": 50})
    backend.planned = backend.compiled
    with BuildContext(project) as context:
        context.coordinators = PriorityExecutor(1)
        list(pipeline.run_cells(cells, context, History(project, lambda: None)))
    assert backend.compiled == ["long", "long", "medium", "medium", "short", "short"]


def test_run_cells_raises_the_error_of_a_backend(backend):
    backend.compile_cell = lambda cell, context: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run_cells(*create_cells({"a": 1, "b": 1}))


def test_closing_run_cells_cancels_the_remaining_work(backend):
    project, cells = create_cells({f"p{index}": 1 for index in range(300)})
    with BuildContext(project) as context:
        with closing(pipeline.run_cells(cells, context)) as results:
            next(results)
        with pytest.raises(Cancelled):
            context.run_tool(["true"])
    assert len(backend.compiled) < len(cells)


def test_run_cells_fails_a_cell_whose_source_changes_during_the_compile(backend):
    backend.compile_cell = lambda cell, context: write("a.cl", "edited") and CompileResult("ok")
    (outcome,) = run_cells(*create_cells({"a": 1})).values()
    assert (outcome.status, outcome.findings[0].rule) == ("failed", "source-changed")


def test_priority_executor_orders_by_priority_then_by_submission():
    executor, release, order = PriorityExecutor(1), threading.Event(), []
    executor.submit(lambda: release.wait(TIMEOUT), 9)
    futures = [
        executor.submit(lambda name=name: order.append(name), priority)
        for name, priority in zip("abcd", (1, 2, 1, 3), strict=True)
    ]
    release.set()
    for future in futures:
        future.result()
    executor.shutdown()
    assert order == list("dbac")


@pytest.mark.parametrize(("cpu_seconds", "expected"), [(57, []), (61, ["slow-compile"])])
def test_slow_compile_depends_only_on_cpu_time(backend, cpu_seconds, expected):
    project, (cell,) = create_cells({"a": 1})
    compiled = interpret_run(Run("exited", 0, "", "", cpu_seconds, 0, wall_seconds=900), Limits())
    outcome = evaluate_cell(cell, TargetResult(compiled, None, Analysis()), project)
    assert [finding.rule for finding in outcome.findings] == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("k.cl:1:2: error: expected ';'", True),
        ("ld.lld: error: undefined symbol: f", True),
        ("ld.lld: error: No space left on device", False),
        ("", False),
    ],
)
def test_is_deterministic_failure(log, expected):
    assert is_deterministic_failure(interpret_run(Run("exited", 1, "", log, 0, 0), Limits())) is expected
