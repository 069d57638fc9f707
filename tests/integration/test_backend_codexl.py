"""CodeXLAnalyzer, against a stand-in written from its source."""

import pytest

import clforge
from clforge.errors import MachineError
from tests import standins
from tests.building import get_locations, get_origins, get_statuses, read_artifact, write

pytestmark = pytest.mark.usefixtures("workspace")

ADD = "kernel void add(global float *a, float b) { a[get_global_id(0)] += b; }\n"


@pytest.fixture
def windows_layout(tmp_path, clang19):
    return standins.codexl(tmp_path / "CodeXL", clang19, both_widths=True)


def build(path, **flags):
    return clforge.build(**{"backends": ["codexl"], "toolchains": [path], "targets": ["RX 580"]} | flags)


def test_each_width_has_its_own_program_and_container(windows_layout):
    write("k.cl", ADD)
    result = build(windows_layout.directory / "CodeXLAnalyzer.exe", bits=[32, 64], runtimes=["windows"])
    assert [(cell.status, cell.binary_format, cell.address_bits) for cell in result.manifest.cells] == [
        ("ok", "hsail", 32),
        ("ok", "hsail", 64),
    ]
    assert [read_artifact(result, cell)[4] for cell in result.manifest.cells] == [1, 2]  # the ELF class
    assert result.manifest.passed
    assert get_origins(build(windows_layout.directory, bits=[32, 64])) == ["cached", "cached"]


def test_source_can_fail_only_at_32_bits(windows_layout):
    write("k.cl", ADD.replace("+= b;", "+= b;\na[0] = as_ulong(get_global_id(0));"))
    result = build(windows_layout.directory, bits=[32, 64])
    assert get_statuses(result) == ["failed", "ok"]
    assert ("compile-error", "k.cl", 2) in get_locations(result.manifest.cells[0])


def test_header_line_is_not_attributed_to_the_source(windows_layout):
    write("h.h", "\n\n#error in the header\n")
    write("k.cl", '#include "h.h"\n' + ADD)
    (finding,) = build(windows_layout.directory).manifest.cells[0].findings
    assert (finding.file, finding.message) == (None, "line 3 of a source or header: in the header")


def test_linux_has_no_32_bit_program_and_its_launcher_is_bypassed(tmp_path, clang19):
    linux = standins.codexl(tmp_path / "Code XL", clang19)
    write("my $inc/h.h", ADD)
    write("k.cl", '#include "h.h"\n')
    result = build(linux.directory / "CodeXLAnalyzer", bits=[32, 64], include=["my $inc"])
    assert get_statuses(result) == ["unsupported", "ok"]
    assert "has no 32-bit program" in result.manifest.cells[0].findings[0].message


def test_its_reports_need_a_kernel_and_it_has_no_flow_graph(windows_layout):
    write("k.cl", ADD)
    result = build(windows_layout.directory, keep=["statistics", "live-registers", "flow-graph"])
    (cell,) = result.manifest.cells
    assert cell.extras == ("k-gfx803-64.add.csv", "k-gfx803-64.add.livereg.txt")
    assert "SCRATCH_REGS" in (result.folder / cell.extras[0]).read_text()
    assert cell.findings[0].message == "CodeXLAnalyzer writes no flow graphs."


def test_missing_tool_or_driver_is_explained(windows_layout, monkeypatch):
    write("k.cl", ADD)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MachineError, match="CodeXL/releases"):
        build("codexl")
    windows_layout.set(no_driver=True)
    with pytest.raises(MachineError, match="needs AMD's OpenCL driver"):
        build(windows_layout.directory)
