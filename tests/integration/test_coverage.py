import pytest

from clforge.audit.evaluate import audit_binary
from clforge.builds.coverage import CoverageCalculator, iter_findings, plan_all_fallbacks
from clforge.catalog import load_catalog
from clforge.formats.reader import read_binary
from clforge.model.binary import Expectation
from clforge.model.cell import Recipe
from clforge.model.manifest import Outcome, Program
from tests.audit_containers import make_hsail
from tests.audit_support import compile_binary

CATALOG = load_catalog()


def make_cell(data, target="gfx900", variant="fast", bits=64, status="ok", **fields):
    binary = audit_binary(read_binary(data, CATALOG), Expectation(target, bits), CATALOG)
    common = {"program": "p", "backend": "clang", "toolchain": "t", "recipe": Recipe(())}
    fields |= {"variant": variant, "target": target, "bits": bits, "status": status}
    return Outcome(id=variant, verdicts=binary.verdicts, kernels=binary.kernels, **common, **fields)


def get_coverage(cells, *runtimes, fallback=False):
    """For each of `runtimes`: what covers it, the cell ids, and the first finding that the cells get."""
    programs = {"p": Program(("fast", "small"), {}, fallback, dict.fromkeys(("fast", "small"), Recipe(())))}
    calculator = CoverageCalculator(cells, programs, plan_all_fallbacks(cells, programs, CATALOG), CATALOG)
    return [
        (
            row.served_by,
            row.cells,
            next(((f.severity, f.rule) for f in findings if runtime in f.message), None),
        )
        for rows in calculator.compute_rows("p", cells[0].target, cells[0].bits)
        for runtime in runtimes
        for findings in [iter_findings(rows, runtimes, CATALOG)]
        for row in rows
        if row.runtime == runtime
    ]


def test_variants_apply_in_order_of_preference():
    cells = [make_cell(make_hsail(), variant="small"), make_cell(make_hsail(lds=64 << 10))]
    assert get_coverage(cells, "amdgpu-pro", "windows") == [
        ("binary", ("fast", "small"), None),
        ("binary", ("small",), None),
    ]
    assert get_coverage(cells[1:], "windows") == [("nothing", (), ("error", "lds-limit"))]


def test_each_matrix_value_needs_its_own_binary():
    cells = [make_cell(make_hsail(lds=size), matrix={"LDS": str(size)}) for size in (1024, 65536)]
    assert [row[0] for row in get_coverage(cells, "windows")] == ["binary", "nothing"]


def test_failed_cell_covers_no_runtime():
    assert get_coverage([make_cell(make_hsail(), status="incomplete")], "windows") == [("nothing", (), None)]


@pytest.mark.parametrize(
    ("target", "bits", "runtimes", "fallback", "last"),
    [
        ("gfx900", 64, ["windows"], False, ("nothing", (), ("error", "runtime-format"))),
        ("gfx900", 64, ["windows"], True, ("source", (), None)),
        ("gfx600", 64, ["windows"], False, ("nothing", (), ("warning", "runtime-format"))),
        ("gfx1010", 32, ["windows"], False, ("binary", ("fast",), None)),
        ("gfx1010", 32, ["windows", "rocm"], False, ("no-driver", (), None)),
        ("gfx90a", 64, ["rocm", "windows"], False, ("no-driver", (), None)),
        ("gfx90a", 32, ["rocm", "windows"], False, ("no-driver", (), None)),
        ("gfx1010", 32, ["rocm"], False, ("no-driver", (), ("warning", "runtime-format"))),
        ("gfx90a", 64, ["windows"], True, ("no-driver", (), ("error", "runtime-format"))),
    ],
)
def test_coverage_of_clang_output(clang19, target, bits, runtimes, fallback, last):
    assert (
        get_coverage(
            [make_cell(compile_binary(clang19, target), target, bits=bits)], *runtimes, fallback=fallback
        )[-1]
        == last
    )
