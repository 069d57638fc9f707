"""The ISA view and the register pressure of the report, in Chromium."""
# ruff: noqa: F811 (the tests request the imported fixtures)

import json
import random
import re
import shutil
from bisect import bisect_left
from pathlib import Path

import pytest
from playwright.sync_api import expect

import clforge
from tests import standins
from tests.browser import PHONE, browser_page, click_copy_button, open_report  # noqa: F401
from tests.reporting import edit_manifest, render_full_page
from tests.support import ROOT

RGA_OUTPUT = ROOT / "tests/fixtures/rga-2.14.2"
SUM = "#isa?cell=sum-gfx900-64&name=sum"
SPILLS = "#isa?cell=spills-gfx900-64"


def get_listing(page):
    return page.get_by_role("region", name="Instructions")


def get_current_row(page):
    return get_listing(page).locator(".current")


def get_source_line(page, number):
    return page.locator(".source .listing .line").filter(
        has=page.get_by_text(str(number), exact=True).and_(page.locator(".gutter"))
    )


def search(page, text):
    page.get_by_label("Search the ISA").fill(text)


def find_texts(page, query):
    """Return the text of each instruction that `query` finds in the open listing."""
    return page.evaluate(
        """async (query) => {
            const [, { cell, name }] = parseHash(), listing = await loadListing(report.cellById.get(cell), name);
            return searchListing(listing, query).map((row) => listing.texts[row]);
        }""",
        query,
    )


def assert_address_restores_selection(page):
    row = get_current_row(page).get_attribute("data-row")
    expect(page).to_have_url(re.compile(rf"[?&]row={row}(&|$)"))
    page.reload()
    expect(get_current_row(page)).to_have_attribute("data-row", row)


def align(page, left, right):
    sides = [{"texts": texts, "sourceTexts": [""] * len(texts)} for texts in (left, right)]
    pairs = page.evaluate("(json) => JSON.stringify(alignListings(...JSON.parse(json)))", json.dumps(sides))
    pairs = json.loads(pairs)
    for side, texts in enumerate((left, right)):
        assert [pair[side] for pair in pairs if pair[side] is not None] == list(range(len(texts)))
    return [(i, j) for i, j in pairs if None not in (i, j) and left[i].split()[0] == right[j].split()[0]]


def compute_lcs_length(left, right):
    """By Hunt and Szymanski's algorithm, which the page does not use."""
    positions, ends = {item: [j for j, other in enumerate(right) if other == item] for item in set(left)}, []
    for item in left:
        for position in reversed(positions[item]):
            index = bisect_left(ends, position)
            ends[index : index + 1] = [position]
    return len(ends)


def test_listing_and_source_mark_spills_and_peak(open_report):
    page = open_report(render_full_page("pressure"), SPILLS)
    for number, stores, reloads in ((7, "314", ""), (10, "132", "132"), (13, "", "320")):
        expect(get_source_line(page, number).locator(".count.wide")).to_have_text([stores, reloads])
    expect(get_source_line(page, 10).locator(".bar.peak")).to_have_text("256")
    expect(page.get_by_role("img", name="Live VGPRs along the code, at most 256")).to_be_visible()
    page.get_by_role("button", name="Peak: 256 live VGPRs").click()
    expect(get_current_row(page).locator(".bar.peak")).to_have_text("256")
    page.get_by_role("button", name="spill reloads").click()
    expect(get_current_row(page)).to_contain_text(re.compile("buffer_load_dword.*spill reload"))
    page.locator(".plot").click(position={"x": 1, "y": 20})
    assert int(get_current_row(page).get_attribute("data-row")) < 10


def test_finding_and_kernel_view_name_spilling_lines(open_report):
    page = open_report(render_full_page("pressure"), "#kernel?program=spills&variant=default&name=stir")
    expect(page.locator(".finding")).to_contain_text("spills.cl:13 320 reloads · spills.cl:7 314 stores")
    expect(page.locator(".lines tr", has_text="spills.cl:10").locator(".figure")).to_contain_text(
        ["132", "132"]
    )
    expect(page.locator(".loops tbody tr")).to_contain_text("spills.cl:8")
    expect(page.locator(".resources tr", has_text="gfx90a")).to_contain_text(
        re.compile(r"256 / 256\+ \d+ AGPRs")
    )
    page.locator(".lines").get_by_role("link", name="spills.cl:13").click()
    expect(page.locator(".source .current")).to_contain_text("io[base + i] = s[i]")


def test_kernels_view_separates_register_files(open_report):
    page = open_report(render_full_page("pressure"), "#kernels")
    stir, scalar = (
        page.locator("tr", has=page.get_by_role("link", name=name)) for name in ("stir", "scalar")
    )
    expect(stir.locator("[data-label=VGPRs]")).to_have_text("256")
    expect(stir.locator("[data-label=AGPRs]")).to_have_text(re.compile(r"1\d\d"))
    expect(stir.locator("[data-label=Occupancy]")).to_have_text("1 / 10 on gfx900")
    expect(scalar.locator("[data-label='SGPR spills']")).to_have_text(re.compile(r"^[1-9]"))


def test_instruction_without_line_belongs_to_no_line(open_report):
    page = open_report(render_full_page("pressure"), SPILLS)
    expect(get_source_line(page, 8).locator(".count").first).to_have_text("20")
    page.locator(".plot").click(position={"x": 350, "y": 20})
    expect(page.locator(".call-stack")).to_have_text("The compiler gave this instruction no line.")
    expect(page.locator(".source .current")).to_have_count(0)


def test_inlined_code_belongs_to_call_site_and_header(open_report):
    page = open_report(render_full_page("clean"), SUM)
    search(page, "V_FMA")
    expect(page.locator(".source .current")).to_contain_text("twice(v[i])")
    expect(page.locator(".call-stack button")).to_have_text(["sum.cl:5", "step.h:2"])
    page.get_by_role("button", name="step.h:2").click()
    expect(page.locator(".source .current")).to_contain_text("return x * x + 3;")
    page.get_by_label("File").select_option("sum.cl")
    get_source_line(page, 5).click()
    expect(page.locator(".related", has_text="v_fma")).to_have_count(1)


def test_address_follows_selection_and_search(open_report):
    page = open_report(render_full_page("clean"), f"{SUM}&row=3")
    search(page, "global_store")
    assert_address_restores_selection(page)
    expect(page.get_by_label("Search the ISA")).to_have_value("global_store")
    expect(get_current_row(page)).to_contain_text("global_store")
    get_listing(page).press("ArrowUp")
    assert_address_restores_selection(page)
    get_source_line(page, 5).click()
    assert_address_restores_selection(page)
    expect(page.locator(".source .current")).to_contain_text("twice(v[i])")
    get_listing(page).press("Home")
    assert "row=0&" in click_copy_button(page, page.get_by_role("button", name="Copy link"))


def test_address_survives_browser_limit_on_history_updates(open_report):
    page = open_report(render_full_page("clean"), SUM)
    page.evaluate("() => { for (let row = 1; row <= 500; row++) updateHash({ row }); }")
    expect(page).to_have_url(re.compile("row=500"))


def test_keyboard_selects_pages_and_source_lines(open_report):
    page = open_report(render_full_page("pressure"), SPILLS)
    page.keyboard.press("PageDown")
    expect(get_current_row(page)).to_be_in_viewport()
    assert int(get_current_row(page).get_attribute("data-row")) > 10
    page.keyboard.press("End")
    expect(get_current_row(page)).to_contain_text("s_endpgm")
    page.get_by_role("region", name="Source").press("ArrowUp")
    expect(page.locator(".source .current")).to_contain_text("io[base + i] = s[i]")
    first_row = get_current_row(page).get_attribute("data-row")
    page.keyboard.press("Enter")
    expect(get_current_row(page)).not_to_have_attribute("data-row", first_row)
    expect(page.locator(".call-stack")).to_have_text("spills.cl:13")


def test_back_from_branch_restores_row_search_and_focus(open_report):
    page = open_report(render_full_page("clean"), SUM)
    search(page, "s_cbranch")
    label = get_current_row(page).locator("a").inner_text()
    get_listing(page).press("Enter")
    expect(get_current_row(page).locator(".label")).to_have_text(f"{label}:")
    page.go_back()
    expect(get_current_row(page)).to_contain_text("s_cbranch")
    expect(page.get_by_label("Search the ISA")).to_have_value("s_cbranch")
    expect(get_listing(page)).to_be_focused()


def test_changing_target_keeps_position(open_report):
    page = open_report(render_full_page("clean"), f"{SUM}&q=global_store")
    page.get_by_role("combobox", name="Target").select_option("gfx1030")
    expect(page.locator(".title")).to_contain_text("sum-gfx1030-64")
    expect(get_current_row(page)).to_contain_text("global_store")


def test_far_jump_and_call_link_to_destination(open_report):
    page = open_report(render_full_page("pressure"), "#isa?cell=calls-gfx900-64&name=caller&q=s_setpc")
    link = get_current_row(page).locator("a")
    label = link.inner_text()
    link.click()
    expect(get_current_row(page).locator(".label")).to_have_text(f"{label}:")
    search(page, "s_swappc")
    get_current_row(page).get_by_role("link", name="cube").click()
    expect(page.locator("h1")).to_have_text("cube")
    page.go_back()
    expect(get_current_row(page)).to_contain_text("s_swappc")


def test_search_finds_registers_offsets_and_lines(open_report):
    page = open_report(render_full_page("pressure"), f"{SPILLS}&name=stir")
    texts = find_texts(page, "v2")
    assert any("v[0:3]" in text for text in texts)
    assert all(re.search(r"\bv2\b|v\[[0-2]:([2-9]|\d\d)\]", text) for text in texts)
    assert len(find_texts(page, "spill store spills.cl:7")) == 314
    assert len(find_texts(page, "line 8")) == len(find_texts(page, "r < rounds")) == 20
    search(page, "0x0018")
    expect(get_current_row(page).locator(".gutter")).to_have_text("0018")


def test_listing_can_be_copied_and_saved(open_report):
    page = open_report(render_full_page("clean"), SUM)
    text = click_copy_button(page, page.get_by_role("button", name="Copy listing"))
    assert re.search(r"\nL0:\n.*v_fma.*live VGPRs, step.h:2, sum.cl:5\n.*s_endpgm", text, re.DOTALL)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    assert download.value.suggested_filename == "sum-gfx900-64.sum.s"
    assert Path(download.value.path()).read_text() == text


def test_listing_fills_enlarged_window_and_stays_virtual(open_report):
    page = open_report(render_full_page("pressure"), SPILLS)
    page.set_viewport_size({"width": 1280, "height": 2600})
    expect(page.locator("[data-row='110']")).to_be_in_viewport()
    assert get_listing(page).locator(".line").count() < 250


def test_flow_graph_shows_loop_and_selects_block(open_report):
    page = open_report(render_full_page("clean"), f"{SUM}&beside=flow-graph")
    expect(page.locator(".edge.back")).to_have_count(1)
    page.locator(".block.in-loop").click()
    expect(page.locator(".block.current")).to_contain_text("L0 · loop · sum.cl:")
    expect(get_current_row(page).locator(".label")).to_have_text("L0:")
    page.get_by_role("region", name="Flow graph").press("End")
    expect(page.locator(".block").last).to_have_class(re.compile("current"))


def test_undecodable_word_makes_pressure_unknown(open_report):
    page = open_report(render_full_page("pressure"), "#isa?cell=scalar-gfx900-64")
    expect(page.locator("main")).to_contain_text("The live registers are unknown.")
    page.get_by_role("button", name="1 word that LLVM cannot decode").click()
    expect(get_current_row(page)).to_contain_text(".long 0xffffffff")


def test_comparison_ignores_register_numbers_and_shows_lines(open_report):
    page = open_report(render_full_page("failing", "clean"), "#changes")
    page.locator("section", has_text="Regressions").get_by_role("link", name="Compare ISA").click()
    expect(page.locator(".comparison .heading").first).to_contain_text("Baseline, gfx900")
    search(page, "v_xad_u32 heavy.cl:7")
    expect(page.locator(".source-lines")).to_contain_text("s[i] += s[(i + 1) % N] ^ r")
    badge = page.locator(".legend .note")
    operand_count = int(badge.inner_text().split()[0])
    page.get_by_label("Count register numbers").check()
    expect(badge).not_to_have_text(f"{operand_count} in operands")
    assert int(badge.inner_text().split()[0]) > operand_count
    page.get_by_role("button", name="Next difference").click()
    expect(page.locator(".both.current:is(.operation-differs, .operands-differs)")).to_have_count(1)
    row = get_current_row(page).get_attribute("data-row")
    page.goto(click_copy_button(page, page.get_by_role("button", name="Copy link")))
    page.reload()
    expect(get_current_row(page)).to_have_attribute("data-row", row)


def test_comparison_shows_both_listings_at_phone_width(open_report):
    page = open_report(render_full_page("clean"), f"{SUM}&beside=sum-gfx1030-64&q=s_endpgm")
    page.set_viewport_size(PHONE)
    search(page, "endpgm")
    operations = get_current_row(page).locator(".operation")
    expect(operations).to_have_text(["s_endpgm"] * 2)
    get_listing(page).evaluate("(list) => list.scrollIntoView()")
    for operation in operations.all():
        expect(operation).to_be_in_viewport(ratio=1)


def test_align_listings_finds_longest_common_subsequence(open_report):
    page, generator = open_report(render_full_page("clean")), random.Random(1)
    for left_count, right_count in ((0, 5), (1, 1), (400, 450), (2500, 1900)):
        left, right = (
            [f"op{generator.randrange(40)}" for _ in range(count)] for count in (left_count, right_count)
        )
        assert len(align(page, left, right)) == compute_lcs_length(left, right)


def test_align_listings_keeps_insertion_together(open_report):
    page, generator = open_report(render_full_page("clean")), random.Random(2)
    left = [f"op{generator.randrange(6)} v{index}, {index}" for index in range(3000)]
    inserted = [f"op{generator.randrange(6)} v1, -1" for _ in range(300)]
    renamed = [text.replace(" v", " v1") for text in left]
    right = ["first", *renamed[:1400], *inserted, *renamed[1400:], "last"]
    assert align(page, left, right) == [
        (index, index + (1 if index < 1400 else 301)) for index in range(3000)
    ]


@pytest.mark.parametrize("container", ["hsa", "amdil"])
def test_views_read_real_rga_output(container, open_report, workspace, clang19):
    """The stand-in compiles; its reports are replaced by those of the real RGA."""
    rga = standins.rga(workspace / "rga", clang19)
    shutil.copy(RGA_OUTPUT / "scale.cl", workspace)
    options = {"backends": ["rga"], "toolchains": [rga.directory], "targets": ["gfx1030"]}
    build = clforge.build("scale.cl", keep=["isa", "live-registers", "flow-graph"], **options)
    (cell,) = build.manifest.cells
    for extra in cell.extras:
        text = (RGA_OUTPUT / extra.partition(".")[2]).read_text()
        (build.folder / extra).write_text(text, newline="\r\n" if container == "amdil" else "\n")
    with edit_manifest(build.folder) as manifest:
        manifest["cells"][0]["binary_format"] = container
    page = open_report(clforge.report(build.folder).text, f"#isa?cell={cell.id}")

    expect(page.get_by_role("button", name="Peak: 3 live VGPRs")).to_be_visible()
    if container == "amdil":
        expect(page.locator(".source")).to_contain_text("This is the listing that rga-2.14.2 wrote.")
        expect(page.locator("[data-row='20']")).to_contain_text(re.compile("^0078.*s_endpgm"))
    beside = page.get_by_label("Beside")
    beside.select_option("Flow graph")
    expect(page.locator(".block")).to_contain_text(["3 live VGPRs"])
    beside.select_option("Live registers from rga-2.14.2")
    expect(page.locator(".line.found")).to_contain_text(
        ["global_load", "s_waitcnt", "v_mul_f32", "global_store"]
    )
    beside.select_option("Flow graph from rga-2.14.2")
    expect(page.locator(".block text:first-of-type")).to_have_text(["entry", "basic_block_1", "exit"])
    expect(page.locator(".block text").nth(-2)).to_have_text("s_endpgm")
    expect(page.locator(".edge.next")).to_have_count(2)
