import json
import re
import shutil

import jsonschema
import pytest

import clforge
from clforge.resources import PACKAGE
from tests import support
from tests.reporting import copy_build, edit_manifest, get_cell

CELL = "heavy-gfx900-64"


def test_diff_lists_regressions_and_exits_1(tmp_path):
    old, new = copy_build("clean", tmp_path), copy_build("failing", tmp_path)
    result = support.clforge("diff", old, new, "--json")
    assert result.returncode == 1
    document = json.loads(result.stdout)
    jsonschema.validate(document, json.loads((PACKAGE / "schemas/diff.json").read_bytes()))
    changes = {
        (change["program"], change["kernel"], change["what"], target): change["regression"]
        for change in document["changes"]
        for target in change["targets"]
    }
    assert {key for key, regression in changes.items() if regression} == {
        ("dot", None, "status", "gfx900"),
        ("sum", None, "status", "gfx1031"),
        ("heavy", None, "status", "gfx1031"),
        ("sum", "clear", "kernel", "gfx900"),
        ("sum", "clear", "kernel", "gfx1030"),
        ("heavy", "stir", "occupancy", "gfx900"),
    }
    assert changes.keys() >= {
        ("dot", None, "status", "gfx1030"),
        ("sum", "wipe", "kernel", "gfx900"),
        ("sum", "sum", "arguments", "gfx900"),
        ("heavy", "stir", "vgprs", "gfx1030"),
        ("heavy", "stir", "code_bytes", "gfx1030"),
    }
    text, markdown = (support.clforge("diff", old, new, "--format", name) for name in ("text", "markdown"))
    assert (text.returncode, markdown.returncode) == (1, 1)
    assert "regression: sum: clear\n  kernel lost  on gfx900, gfx1030\n" in text.stdout
    assert "  arguments (..., int n [4 B]) -> (..., long n [8 B])  on gfx900, gfx1030\n" in text.stdout
    assert "  cell added: failed  on gfx900\n    '__builtin_amdgcn_sdot4' needs target" in text.stdout
    assert "needs target feature" in markdown.stdout
    assert "| sum: clear | kernel lost | gfx900, gfx1030 |" in markdown.stdout


def test_diff_accepts_manifest_without_binaries(tmp_path):
    directory = copy_build("failing", tmp_path)
    result = support.clforge("diff", shutil.copy(directory / "manifest.json", tmp_path), directory)
    assert (result.returncode, result.stdout) == (0, "No regressions; 0 of 6 cells changed.\n")


ERROR = [{"rule": "runtime-format", "severity": "error", "message": "The driver refuses it."}]
FAILED = {"status": "failed", "kernels": [], "sha256": None}


@pytest.mark.parametrize(
    ("before", "after", "what", "regression"),
    [
        ({}, {"vgpr_spills": 3}, "vgpr_spills", True),
        ({"vgpr_spills": 3}, {"vgpr_spills": 4}, "vgpr_spills", True),
        ({"vgpr_spills": 4}, {"vgpr_spills": 3}, "vgpr_spills", False),
        ({}, {"sgpr_spills": 3}, "sgpr_spills", True),
        ({"sgpr_spills": 3}, {"sgpr_spills": 4}, "sgpr_spills", False),
        ({"occupancy": 4}, {"occupancy": 3}, "occupancy", True),
        ({"occupancy": 3}, {"occupancy": 4}, "occupancy", False),
        ({}, {"vgprs": 200}, "vgprs", False),
        ({}, FAILED, "status", True),
        (FAILED, {}, "status", False),
        (FAILED, FAILED | {"status": "timeout"}, "status", False),
        ({}, {"findings": ERROR}, "status", True),
        ({"findings": ERROR}, FAILED, "status", True),
        ({}, {"sha256": "0", "toolchain": "clang-99", "id": "renamed"}, "binary", False),
    ],
)
def test_diff_classifies_regressions(before, after, what, regression, tmp_path):
    directories = [copy_build("clean", tmp_path / name) for name in ("old", "new")]
    for directory, values in zip(directories, (before, after), strict=True):
        with edit_manifest(directory) as manifest:
            cell = get_cell(manifest, CELL)
            (cell if values.keys() <= cell.keys() else cell["kernels"][0]).update(values)
    assert [(change.what, change.regression) for change in clforge.diff(*directories).changes] == [
        (what, regression)
    ]


def test_report_fails_on_baseline_regression(tmp_path):
    old, new = (copy_build("clean", tmp_path / name) for name in ("old", "new"))
    with edit_manifest(new) as manifest:
        get_cell(manifest, CELL)["kernels"][0]["vgpr_spills"] = 3
    result = support.clforge("report", new, "--baseline", old, "-f", "markdown", "--exit-code")
    assert result.returncode == 1
    assert result.stdout.startswith("## Worse than the baseline")
    assert re.search(r"6 of 6 cells passed. Baseline .*clforge: 1 regression;", result.stdout)


def test_diff_names_width_of_partial_change(tmp_path):
    old, new = (copy_build("clean", tmp_path / name) for name in ("old", "new"))
    with edit_manifest(old) as manifest:
        manifest["cells"].append(get_cell(manifest, CELL) | {"id": "narrow", "bits": 32})
    assert "  cell lost: was ok  on gfx900 (32-bit)\n" in support.clforge("diff", old, new).stdout


def test_diff_pairs_cells_by_toolchain(tmp_path):
    old, new = (copy_build("clean", tmp_path / name) for name in ("old", "new"))
    with edit_manifest(new) as manifest:
        manifest["cells"].insert(
            0, get_cell(manifest, CELL) | {"id": "more", "toolchain": "clang-99"} | FAILED
        )
    assert [(change.cells, change.description) for change in clforge.diff(old, new).changes] == [
        (["more"], "cell added: failed")
    ]


@pytest.mark.parametrize(
    ("values", "exceeded", "met"),
    [
        (60, "max_vgprs = 32", "max_vgprs = 128"),
        (60, "min_occupancy = 8", "min_occupancy = 2"),
        (270, "max_spills = 0", "max_spills = 9999"),
    ],
)
def test_exceeded_budget_fails_build(values, exceeded, met, tmp_path):
    project = copy_build("clean", tmp_path).parent.parent
    config = (project / "clforge.toml").read_text().replace("N = 8", f"N = {values}")
    for budget, exit_code in ((exceeded, 1), (met, 0)):
        (project / "clforge.toml").write_text(f"{config}\n{budget}\n")
        result = support.clforge("build", "--only", CELL, "--toolchain", "clang-19", cwd=project)
        assert result.returncode == exit_code
        assert (f"and {budget.replace('=', 'is')}. " in result.stdout) == bool(exit_code)
