import re
import subprocess
from itertools import accumulate
from pathlib import Path

import pytest

import clforge
from tests import support
from tests.reporting import (
    STEP,
    SUM,
    copy_build,
    decode_blob,
    edit_manifest,
    get_cell,
    get_code,
    get_function,
    render_full_page,
)

CELL = "sum-gfx900-64"


@pytest.fixture
def one_cell(tmp_path):
    directory = copy_build("clean", tmp_path)
    with edit_manifest(directory) as manifest:
        manifest["cells"] = [get_cell(manifest, CELL)]
    return directory


def get_listing(html, cell, name):
    return decode_blob(html, f"blob-{get_function(html, cell, name)['code']}")


@pytest.mark.parametrize("cell", [CELL, "sum-gfx1031-64"])
def test_listing_matches_llvm_objdump(cell, clang19, tmp_path):
    binary = copy_build("clean", tmp_path) / f"{cell}.hsaco"
    command = [clang19.find_tool("llvm-objdump"), "--disassemble-symbols=sum", binary]
    expected = re.findall(
        r"\t(.*?) *// \w+:[^<\n]*(?:<sum\+(\w+)>)?", subprocess.check_output(command, text=True)
    )
    listing = get_listing(render_full_page("clean"), cell, "sum")
    texts = listing["texts"].split("\n")
    offsets = list(accumulate((4 * count for count in listing["words"]), initial=0))
    assert sum(bool(destination) for _, destination in expected) >= 2
    for index, (text, (instruction, destination)) in enumerate(zip(texts, expected, strict=False)):
        assert text == (instruction.split()[0] if destination else instruction)
        if destination:
            assert offsets[listing["jumps"][str(index)]] == int(destination, 16)
    assert {instruction for instruction, _ in expected[len(texts) :]} <= {"s_nop 0", "s_code_end"}


def test_equivalent_targets_share_blobs():
    html = render_full_page("clean")
    first, equivalent, other = (get_code(html, f"sum-{gpu}-64") for gpu in ("gfx1030", "gfx1031", "gfx900"))
    assert first == equivalent != other
    blobs = re.findall(r'id="blob-\d+">([^<]*)', html)
    assert len(blobs) == len(set(blobs))


def test_page_embeds_sources():
    html = render_full_page("clean")
    sources = {file: decode_blob(html, f"blob-{blob}") for file, blob in get_code(html, CELL)["sources"]}
    assert sources == {"sum.cl": SUM.splitlines(), "step.h": STEP.splitlines()}


def test_source_lines_are_omitted_if_rebuild_differs(one_cell):
    with edit_manifest(one_cell) as manifest:
        manifest["cells"][0]["recipe"]["defines"] = [["FACTOR", "7"]]
    html = clforge.report(one_cell).text
    assert "different code than the audited binary" in get_function(html, CELL, "sum")["no_lines_reason"]
    assert "lines" not in get_function(html, CELL, "sum")
    assert get_listing(html, CELL, "sum") == get_listing(render_full_page("clean"), CELL, "sum")
    assert "lines" in get_function(html, CELL, "clear")


def test_modified_source_is_omitted(one_cell):
    (one_cell / "../../step.h").write_text(f"\n{STEP}")
    html = clforge.report(one_cell).text
    assert "step.h has changed" in get_function(html, CELL, "sum")["no_lines_reason"]
    assert "sources" not in get_code(html, CELL)


def test_project_option_locates_sources_of_moved_build(one_cell, tmp_path):
    moved = one_cell.rename(tmp_path / "moved")
    assert "--project" in get_function(clforge.report(moved).text, CELL, "sum")["no_lines_reason"]
    assert "lines" in get_function(clforge.report(moved, project=tmp_path / "clean").text, CELL, "sum")


def test_debug_binary_provides_source_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_build("clean", tmp_path).parent.parent)
    build = clforge.build(only=[CELL], options="-g", toolchains=["clang-19"])
    html = clforge.report(build).text
    assert {file for file, _ in get_code(html, CELL)["sources"]} == {"sum.cl", "step.h"}


def test_cell_over_budget_has_listing(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_build("clean", tmp_path).parent.parent)
    with Path("clforge.toml").open("a") as config:
        config.write("max_vgprs = 4")
    build = clforge.build(programs=["heavy"], targets=["gfx900"], toolchains=["clang-19"], out="budget")
    assert not build.manifest.passed
    assert max(get_listing(clforge.report(build).text, "heavy-gfx900-64", "stir")["live"]["vgprs"]) > 4


def test_report_never_runs_manifest_command(one_cell, tmp_path):
    tool = tmp_path / "clang"
    tool.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    tool.chmod(0o755)
    with edit_manifest(one_cell) as manifest:
        manifest["cells"][0]["command"][0] = str(tool)
        for toolchain in manifest["toolchains"].values():
            toolchain["path"] = str(tool)
            toolchain["details"] |= {"bin": str(tmp_path), "linker": str(tool)}
    assert "lines" in get_function(clforge.report(one_cell).text, CELL, "sum")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"options": ["-fplugin=./plugin.so"]},
        {"options": ["-Xclang", "-load", "-Xclang", "plugin.so"]},
        {"options": ["-Wp,-MD,written"]},
        {"options": ["-Wf,-ftime-trace=written"]},
        {"options": ["-owritten"]},
        {"options": ["-include", "@options"]},
        {"include": ["@options"]},
        {"defines": [["@options", "1"]]},
        {"defines": [["A", "\0"]]},
    ],
)
def test_rebuild_rejects_unsafe_options(change, one_cell):
    with edit_manifest(one_cell) as manifest:
        manifest["cells"][0]["recipe"] |= change
    assert "not safe" in get_function(clforge.report(one_cell).text, CELL, "sum")["no_lines_reason"]


@pytest.mark.parametrize("path_kind", ["relative", "absolute", "link"])
def test_report_ignores_files_outside_build_directory(path_kind, one_cell):
    outside = (one_cell / f"{CELL}.hsaco").rename(one_cell.parent / "outside.hsaco")
    (one_cell / "link.hsaco").symlink_to(outside)
    (one_cell / f"{CELL}.sum.dot").symlink_to(one_cell / "../../sum.cl")
    with edit_manifest(one_cell) as manifest:
        names = {"relative": "../outside.hsaco", "absolute": str(outside), "link": "link.hsaco"}
        manifest["cells"][0] |= {"artifact": names[path_kind], "extras": [f"{CELL}.sum.dot"]}
    report = clforge.report(one_cell)
    assert not report.passed
    assert 'id="blob-' not in report.text


def test_excerpt_reads_only_verified_inputs(one_cell, tmp_path):
    (tmp_path / "private").write_text("private words")
    with edit_manifest(one_cell) as manifest:
        manifest["programs"]["sum"]["inputs"]["../private"] = "0" * 64
        manifest["cells"][0]["findings"] = [
            {"rule": "spills", "severity": "note", "message": "m", "file": file, "line": 1}
            for file in (str(tmp_path / "private"), "../private", "step.h")
        ]
    findings = decode_blob(clforge.report(one_cell, source_lines=False).text, "data")["findings"]
    assert [len(finding["excerpt"]) for finding in findings] == [0, 0, 3]


def test_report_warns_if_no_disassembler_is_found(one_cell):
    with edit_manifest(one_cell) as manifest:
        manifest["cells"][0]["target"] = "gfx999"
        manifest["targets"]["gfx999"] = manifest["targets"]["gfx900"] | {"name": "gfx999"}
    result = support.clforge("report", one_cell)
    assert result.returncode == 0
    assert "No llvm-objdump knows this target" in result.stderr
