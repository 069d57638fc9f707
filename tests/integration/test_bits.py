"""What a 32-bit cell means with clang. test_backend_*.py cover the backends that have 32-bit programs."""

import subprocess
import sys

import pytest

import clforge
from clforge.engine import evaluate
from tests.building import TINY, get_locations, get_origins, get_statuses, read_artifact, write
from tests.support import CASES

pytestmark = pytest.mark.usefixtures("workspace")


def build_both_widths(source, target="gfx1010", **flags):
    write("k.cl", source)
    result = clforge.build(bits=[32, 64], targets=[target], **flags)
    assert get_statuses(result) == ["ok", "ok"]
    return result.manifest.cells


def test_32_bit_cell_shares_the_64_bit_binary():
    write("k.cl", TINY)
    result = clforge.build(bits=[32, 64], targets=["gfx1010"])
    cell_32, cell_64 = result.manifest.cells
    assert (cell_32.status, cell_32.bits, cell_32.address_bits, cell_32.findings) == ("ok", 32, 64, ())
    assert read_artifact(result, cell_32) == read_artifact(result, cell_64)
    assert read_artifact(result, cell_32)[4] == 2  # ELFCLASS64
    assert get_origins(result) == ["compiled", "shared"]


def test_m32_does_not_pass_for_a_32_bit_build():
    cell_32, _ = build_both_widths(TINY, options="-m32")
    assert cell_32.address_bits == 64
    assert "--bits 32" in cell_32.findings[0].message


def test_source_that_builds_only_at_64_bits_is_reported_by_line():
    cell_32, cell_64 = build_both_widths(
        "kernel void k(global ulong *io) {\n  io[0] = as_ulong(get_global_id(0));\n}\n"
    )
    assert (get_locations(cell_32), get_locations(cell_64)) == ([("pointer-width", "k.cl", 2)], [])


def test_shared_type_is_compared_between_the_widths_even_after_a_64_bit_build():
    write("k.cl", (CASES / "layout_32_64" / "a.cl").read_text())
    assert clforge.build(targets=["gfx1010"], check=False).manifest.cells[0].findings == ()
    cell_32, cell_64 = build_both_widths((CASES / "layout_32_64" / "a.cl").read_text(), check=False)
    assert (get_locations(cell_32), get_locations(cell_64)) == ([("host-layout", "k.cl", 4)], [])
    assert "12 bytes with 32-bit pointers and 24 with 64-bit" in cell_32.findings[0].message
    assert build_both_widths((CASES / "layout_32_64" / "ok.cl").read_text())[0].findings == ()


def test_measured_peak_that_a_32_bit_process_cannot_hold_is_an_estimate(monkeypatch):
    source = "kernel void k(global uint *v) {\n#pragma unroll\nfor (int i = 0; i < 300; i++) v[i] *= v[i + 7];\n}\n"
    cell_32, _ = build_both_widths(source)
    assert cell_32.peak_bytes > 20 << 20
    assert cell_32.findings == ()
    # A compile that really takes 1.5 GiB is too slow for a test, so the limit comes down.
    monkeypatch.setattr(evaluate, "_MAX_32_BIT_HOST_BYTES", 20 << 20)
    cell_32, cell_64 = build_both_widths(source)
    (finding,) = cell_32.findings
    assert (finding.rule, finding.severity, cell_64.findings) == ("compiler-memory", "warning", ())
    assert "estimate" in finding.message


@pytest.mark.parametrize(
    ("target", "advice"),
    [("gfx803", "--backend driver"), ("gfx900", "--backend driver"), ("gfx90a", "64-bit")],
)
def test_file_that_no_32_bit_driver_loads_is_reported(target, advice):
    cell_32, cell_64 = build_both_widths(TINY, target)
    (finding,) = cell_32.findings
    assert (finding.rule, finding.severity, cell_64.findings) == ("runtime-format", "warning", ())
    assert advice in finding.fix


def test_build_with_clang_alone_loads_no_other_backend():
    write("k.cl", TINY)
    script = "import clforge, sys; clforge.build(targets=['gfx900'], bits=[32, 64]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "clforge.backends.registry" in modules
    assert [name for name in modules if name.endswith(("vendor", "rga", "codexl", "driver"))] == []
