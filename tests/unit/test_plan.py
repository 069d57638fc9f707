"""From a config and flags to cells."""

from pathlib import Path

import pytest

from clforge import UsageError, load_catalog
from clforge.config.project import load_project
from clforge.engine import plan
from tests.building import TINY, write

CONFIG = """\
targets = ["gfx1030"]
out = "binaries"
defines = { TOP = 1 }
[program.miner]
sources = ["types.cl", "k.cl"]
defines = { ROUNDS = 24 }
"""
MINER_DEFINES = (("TOP", "1"), ("ROUNDS", "24"))


@pytest.fixture(autouse=True)
def create_project(workspace):
    for name in ("types.cl", "k.cl", "other.cl"):
        write(name, TINY)
    write("clforge.toml", CONFIG)


def plan_cells(*sources, **flags):
    return plan.plan_cells(load_project(sources, flags), lambda _: None)


def test_named_source_gets_settings_of_its_program():
    Path("link.cl").symlink_to("k.cl")
    for source in ("k.cl", "link.cl", Path("types.cl").absolute()):
        (cell,) = plan_cells(source)
        assert (cell.id, cell.recipe.sources) == ("miner-gfx1030-64", ("types.cl", "k.cl"))
        assert cell.recipe.defines == MINER_DEFINES


def test_named_source_finds_config_beside_it(workspace, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(directory := tmp_path_factory.mktemp("elsewhere"))
    assert plan_cells(workspace / "k.cl")[0].recipe.defines == MINER_DEFINES
    assert load_project([workspace / "k.cl"], {}).out == directory / "build/clforge"


@pytest.mark.parametrize(
    ("sources", "flags", "expected"),
    [
        (["other.cl"], {}, [()]),
        (["k.cl", "other.cl"], {}, [MINER_DEFINES, ()]),
        (["other.cl"], {"config": "clforge.toml"}, [(("TOP", "1"),)]),
        (["k.cl"], {"no_config": True}, [()]),
        (["types.cl", "k.cl"], {"join": True}, [MINER_DEFINES]),
        (["other.cl", "k.cl"], {"join": True}, [()]),
    ],
)
def test_unlisted_source_gets_no_program_settings(sources, flags, expected):
    assert [cell.recipe.defines for cell in plan_cells(*sources, targets="gfx900", **flags)] == expected


def test_unlisted_source_uses_configured_out_and_gets_note(workspace):
    project = load_project(["other.cl"], {})
    assert project.out == workspace / "binaries"
    assert "other.cl is in no program" in project.notes[0]


def test_named_sources_of_two_configs_are_refused():
    write("nested/clforge.toml", "")
    with pytest.raises(UsageError, match="Build them separately"):
        load_project(["k.cl", write("nested/n.cl", TINY)], {})


def test_select_named_omits_groups():
    selectors = ["all", "rdna2", "polaris", "gfx11", "gfx94*", "gfx900..gfx902", "MI300X", "gfx90a:xnack-"]
    assert load_catalog().select_named(selectors) == {"gfx942", "gfx90a:xnack-"}


def test_plan_cells_marks_named_targets():
    cells = plan_cells(targets=["gfx101*", "gfx1011"])
    assert [cell.target for cell in cells if cell.is_target_named] == ["gfx1011"]


@pytest.mark.parametrize(
    ("header", "defines", "options"),
    [
        ("#ifdef X\n#endif", (), ("-UX",)),
        ("#if 0\n#elif Y && !defined ( X )\n#endif", (), ("-UX",)),
        ("#ifndef X\nint slow;\n#endif", (), ("-UX",)),
        ("#ifndef X\n#define X 1\n#endif", (("X", "0"),), ()),
        ("#ifndef X\n#define X 1\n#if A\n#else\n#endif\n#endif", (("X", "0"),), ()),
        ("#if !defined(X)\n#error Set X\n#endif", (("X", "0"),), ()),
        ("#ifdef XY\n#endif\n// #ifdef X\nint a = X;", (("X", "0"),), ()),
    ],
)
def test_false_define_follows_source(header, defines, options):
    write("include/h.h", header)
    write("other.cl", "#include <h.h>")
    (cell,) = plan_cells("other.cl", targets="gfx900", include="include", defines={"X": False})
    assert (cell.recipe.defines, cell.recipe.options) == (defines, options)


@pytest.mark.parametrize(
    "source",
    [
        "#include HEADER",
        "#if A\n#define X\n#endif\n#ifdef X\n#endif",
        "#ifndef X\n#define X 0\n#if A\n#endif\n#else\n#undef X\n#define X 1\n#endif",
    ],
)
def test_ambiguous_false_define_is_refused(source):
    with pytest.raises(UsageError, match="could mean 0 or undefined"):
        plan_cells(write("other.cl", source), targets="gfx900", defines={"X": False})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, "A_1-B_1 A_1-B_2 A_1-B_3 A_2-B_1"),
        ({"matrix": {"B": [3, 4]}}, "A_1-B_3 A_1-B_4 A_2-B_4"),
        ({"matrix": {"C": 5}, "defines": {"B": 1}}, "A_1-B_1-C_5 A_2-B_1-C_5"),
    ],
)
def test_matrix_applies_flags_and_exclusions(flags, expected):
    write(
        "clforge.toml", CONFIG + "matrix = { A = [1, 2], B = [1, 2, 3] }\nexclude = [{ A = 2, B = [2, 3] }]"
    )
    assert [cell.variant for cell in plan_cells(**flags)] == expected.split()


def test_matrix_flag_wins_over_override():
    write("clforge.toml", CONFIG + 'override = [{ targets = ["gfx1030"], defines = { A = 9 } }]')
    assert [cell.matrix for cell in plan_cells(matrix={"A": [1, 2]})] == [{"A": "1"}, {"A": "2"}]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{ TILES = 8 }", "'TILES' is not in the matrix. Did you mean 'TILE'"),
        ("{ TILE = 9 }", "TILE has no value 9"),
        ('{ variant = ["fast", "small"] }', "removes every combination"),
    ],
)
def test_invalid_exclusion_is_refused(entry, message):
    tables = f"matrix.TILE = [8]\nvariant = {{ fast = {{}}, small = {{}} }}\nexclude = [{entry}]"
    write("clforge.toml", CONFIG + tables)
    with pytest.raises(UsageError, match=message):
        plan_cells()
