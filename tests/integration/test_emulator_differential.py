"""A quick, seeded part of the differential tests. `python -m benchmarks.differential` runs them all."""

import random
from pathlib import Path

import pytest

from benchmarks.differential.folding import compare_with_folder
from benchmarks.differential.functions import create_case, list_expressions
from benchmarks.differential.harness import compare_case
from benchmarks.differential.programs import create_program_case
from benchmarks.differential.references import LIBRARIES, Reference
from tests.support import require


@pytest.fixture(scope="module")
def references():
    require(Path(LIBRARIES["oclgrind"]).exists(), "oclgrind")
    require(Path("/etc/OpenCL/vendors/pocl.icd").exists(), "pocl-opencl-icd")
    with Reference("oclgrind") as oclgrind, Reference("pocl") as pocl:
        yield oclgrind, pocl


def assert_agreement(comparisons):
    comparisons = list(comparisons)
    assert comparisons
    assert [item for item in comparisons if not item.verdict.startswith("agrees")] == []


@pytest.mark.parametrize(
    ("type_name", "variant", "toolchain_name", "target"),
    [
        ("float", "scalar", "clang19", "gfx803"),
        ("double", "scalar", "clang19", "gfx90a"),
        ("half", "scalar", "clang22", "gfx1100"),
        ("short", "scalar", "clang19", "gfx900"),
        ("long", "uniform", "clang22", "gfx1201"),
    ],
)
def test_functions_agree_with_references(
    request, references, tmp_path, type_name, variant, toolchain_name, target
):
    case = create_case(type_name, random.Random(0).sample(list_expressions(type_name), 16), variant)
    toolchain = request.getfixturevalue(toolchain_name)
    assert_agreement(compare_case(case, toolchain, target, references, tmp_path, stops_at_agreement=True))


@pytest.mark.parametrize(("seed", "target"), [(0, "gfx803"), (1, "gfx1030 -O0"), (2, "gfx1150")])
def test_random_program_agrees_with_references(references, clang19, tmp_path, seed, target):
    case = create_program_case(seed, statement_count=4)
    assert_agreement(compare_case(case, clang19, target, references[::-1], tmp_path, stops_at_agreement=True))


def test_instructions_agree_with_constant_folder(clang19, tmp_path):
    assert_agreement(compare_with_folder(clang19, "gfx900", tmp_path, step=37))
