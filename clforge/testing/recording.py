"""`--save-expected`: writes the outputs of a test as its expected values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clforge.config.workspace import check_output_path
from clforge.errors import UsageError
from clforge.files import open_atomically
from clforge.testing.evaluation import evaluate_test
from clforge.testing.planning import TestPlan
from clforge.testing.scheduling import Scheduler


def save_outputs(plan: TestPlan, scheduler: Scheduler, input_files: list[Path]) -> Iterator[Path]:
    """Yield each file that was written. Nothing is, unless all cells pass the checks and agree."""
    test = plan.test
    results = evaluate_test(plan, scheduler, {}, strict=False, across_variants=True)
    if any(result.status != "passed" for result in results):
        return
    expected = test.find_expected()
    for name, output in scheduler.results[next(iter(plan.launches))].outputs.items():
        value = expected.get(name, None if test.table.expected else test.get_recorded_name(name))
        file_name = value.get("file") if isinstance(value, dict) else value
        if not isinstance(file_name, str):
            continue  # the values are in the config
        path = test.get_path(file_name)
        if path.exists() and any(file.exists() and path.samefile(file) for file in input_files):
            raise UsageError(
                f"{test.key}expected.{name}: {file_name} is also an input, and would be overwritten."
            )
        check_output_path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(path) as file:
            if path.suffix.lower() == ".npy":
                np.save(file, output.to_array())
            else:
                file.write(output.data)
        yield path
