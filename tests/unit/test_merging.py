"""Merging of manifests, without a compiler."""

from itertools import permutations
from pathlib import Path

import pytest
from msgspec.structs import replace

from clforge import UsageError, load_build
from clforge.builds.build_set import load_builds
from clforge.builds.coverage import PlatformCoverage
from clforge.builds.scope import describe_scope
from clforge.model.finding import Finding
from clforge.model.manifest import Build
from tests.support import ROOT

MANIFEST = load_build(ROOT / "tests/fixtures/format-1").manifest
CELLS = MANIFEST.cells


def make_build(cells=CELLS, **fields):
    return Build(Path("missing"), replace(MANIFEST, cells=tuple(cells), **fields))


def get_messages(builds, kind):
    return [issue.message for issue in load_builds(builds).issues if issue.kind == kind]


def use_toolchain(name, cells):
    toolchains = {name: next(iter(MANIFEST.toolchains.values()))}
    return make_build((replace(cell, toolchain=name) for cell in cells), toolchains=toolchains)


def test_merge_drops_duplicate_cells():
    assert len(load_builds([make_build(), make_build(CELLS[:1])]).cells) == len(CELLS)


def test_merge_rejects_different_builds_of_one_cell():
    with pytest.raises(UsageError, match=f"different builds of {CELLS[0].id}"):
        load_builds([make_build(), make_build([replace(CELLS[0], sha256="0" * 64)])])


def test_merge_names_the_cells_of_two_toolchains_in_any_order():
    for builds in permutations([make_build(CELLS[:1]), use_toolchain("rga", CELLS[:1])]):
        assert set(load_builds(builds).build_by_cell_id) == {CELLS[0].id, f"{CELLS[0].id}-rga"}


def test_merge_drops_an_unsupported_cell_that_another_build_has():
    unsupported = use_toolchain("rga", [replace(CELLS[0], status="unsupported")])
    assert get_messages([unsupported], "cell") != []
    assert get_messages([make_build(), unsupported], "cell") == []


@pytest.mark.parametrize(
    ("indexes", "expected"),
    [((1, 2, 3), []), ((1, 3), ["Shard 2/3 is missing."]), ((3,), ["Shard 1/3 is missing, and 1 more."])],
)
def test_merge_finds_missing_shards(indexes, expected):
    assert get_messages([make_build(shard=(index, 3)) for index in indexes], "shard") == expected


def test_merge_finds_missing_variants():
    build = make_build(cell for cell in CELLS if cell.variant == "fast")
    assert get_messages([build], "variant") == ["No build has the variant small of histogram."]


def test_merge_finds_a_different_variant_order():
    program = MANIFEST.programs["histogram"]
    other = make_build(programs={"histogram": replace(program, variants=program.variants[::-1])})
    assert "disagree on its variants" in get_messages([make_build(), other], "conflict")[0]


def test_load_infers_the_origin_of_format_1_coverage_findings():
    finding = Finding("runtime-format", "error", "No binary serves windows. The driver loads HSAIL.")
    build = make_build([replace(CELLS[0], findings=(finding,)), *CELLS[1:]])
    assert load_builds([build]).passed


def test_describe_scope_names_the_uncovered_platforms():
    rows = [
        PlatformCoverage("p", {}, "gfx900", 64, "rocm", "binary", "default"),
        PlatformCoverage("p", {}, "gfx900", 64, "windows", "nothing", None),
        PlatformCoverage("p", {}, "gfx1030", 64, "windows", "source", "default"),
        PlatformCoverage("p", {}, "gfx1030", 32, "windows", "nothing", None),
        PlatformCoverage("p", {}, "gfx1030", 32, "rocm", "no-driver", None),
    ]
    expected = "for gfx900, gfx1030 on ROCm, Windows (not covered: gfx900, 32-bit gfx1030 on Windows)"
    assert describe_scope(rows) == expected
