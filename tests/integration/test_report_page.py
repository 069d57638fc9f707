"""The views of the report other than the ISA, in Chromium."""
# ruff: noqa: F811 (the tests request the imported fixtures)

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

import clforge
from clforge.reports.light import render_light_report
from tests import support
from tests.browser import PHONE, browser_page, click_copy_button, open_report  # noqa: F401
from tests.hip_support import REDUCE
from tests.reporting import (
    HEAVY,
    MARKUP,
    copy_build,
    decode_blob,
    edit_manifest,
    get_cell,
    get_function,
    read_light_page,
    render_full_page,
)


def search(page, text):
    page.get_by_role("searchbox").fill(text)


def get_answers(page):
    """Return the badges of each runtime in the answer for a GPU."""
    return page.locator(".gpu dt").evaluate_all(
        """(terms) => Object.fromEntries(terms.map((term) =>
            [term.textContent, [...term.nextSibling.querySelectorAll(".badge")].map((badge) => badge.textContent)]))"""
    )


def test_overview_shows_verdict_scope_and_coverage(open_report):
    page = open_report(read_light_page("clean"))
    expect(page.locator("h1")).to_contain_text("Build passed for gfx900, gfx1030, gfx1031")
    expect(page.locator("h1")).to_contain_text("not covered: gfx900 on Windows")
    expect(page.locator(".matrix a.good")).to_have_count(6)
    row = page.locator("tr", has_text="RX Vega 56")
    expect(row.locator(".badge")).to_have_text(["covered", "not covered", "not covered"])
    row.get_by_text("not covered").first.click()
    page.locator(".answer", has_text="The windows driver").get_by_role("link").click()
    expect(page.locator("tr", has_text="The windows driver")).to_contain_text("refused")
    page.get_by_role("link", name="stir").click()
    expect(page.locator("main")).to_contain_text("Run clforge report to add")


def test_verdict_links_to_source_and_log(open_report):
    page = open_report(read_light_page("failing"))
    expect(page.locator("h1")).to_contain_text("Not ready to ship")
    expect(page.locator(".reasons")).to_contain_text("dot.cl:2 · dot on gfx900")
    expect(page.locator(".matrix tbody th").first).to_have_text("dot")
    page.locator(".verdict").get_by_role("link", name="needs target feature").click()
    expect(page.locator("h1")).to_have_text("target-feature")
    expect(page.locator(".excerpt .current")).to_contain_text("v[0] = __builtin_amdgcn_sdot4")
    page.get_by_role("link", name="gfx900").click()
    expect(page.locator(".log")).to_contain_text("dot.cl:2:")
    expect(page.locator("dl").last).to_contain_text("of 300 s")


def test_search_matches_whole_product_names(open_report):
    page = open_report(read_light_page("fallback"))
    for query, gpu, columns in [
        ("RX 7800 XT", "gfx1101", []),  # each word also occurs in a product of gfx1100
        ("RX 570", "gfx803", ["gfx803"]),  # a prefix of gfx1010's RX 5700
        ("rx5700xt", "gfx1010", ["gfx1010"]),
        ("RX 7900", "gfx1100", ["gfx1100"]),
    ]:
        search(page, query)
        assert page.locator(".gpu h3 a").all_inner_texts() == [gpu], query
        assert page.locator(".matrix .targets th").all_inner_texts() == columns, query
    for query in ("RX 5700 GRE", "RX 9999", "GTX 580", "HD 6800"):
        search(page, query)
        expect(page.get_by_role("status")).to_have_text("No cell or known GPU matches.")
    search(page, "lds RX 580")
    expect(page.locator(".matrix tbody th")).to_have_text(["lds"])


@pytest.mark.parametrize("view", ["#overview", "#coverage"])
def test_search_parses_product_and_system_names(view, open_report):
    page = open_report(read_light_page("fallback"), view)
    for query in (
        "Radeon RX 580 Windows",
        "RX580 win10",
        "Sapphire AMD Radeon(TM) RX 580 8GB on Windows 11, 64 bit",
    ):
        search(page, query)
        assert get_answers(page) == {"Windows": ["not covered", "from source"]}, query
    expect(page.locator(".answer b").first).to_have_text("lds")
    search(page, "RX 7900 XTX Linux")
    assert get_answers(page) == {"Linux (ROCm)": ["covered"], "Linux (AMDGPU-PRO)": ["covered"]}
    search(page, "RX 6800 rocm")
    assert get_answers(page) == {"Linux (ROCm)": ["from source"]}
    expect(page.locator(".gpu h3")).to_contain_text("not a target of this build")
    search(page, "RX 7900 XTX 32-bit")
    expect(page.locator(".gpu")).to_contain_text("Nothing was built for 32-bit hosts")


def test_search_finds_products_of_generic_target(open_report):
    page = open_report(read_light_page("generic"))
    search(page, "RX 7600 Windows")
    assert get_answers(page) == {"Windows": ["covered (caveat)"]}  # it needs a recent driver
    expect(page.locator(".matrix .targets th")).to_have_text(["gfx11-generic"])
    search(page, "RX 6800 Windows")
    assert get_answers(page) == {"Windows": ["not covered"]}
    expect(page.locator(".answer")).to_contain_text("Add gfx1030 to the targets")


def test_gpus_view_names_programs_and_explains_source_fallback(open_report):
    page = open_report(read_light_page("fallback"), "#coverage")
    expect(page.locator("main")).to_contain_text("A GPU that is not listed gets the source of each program")
    expect(page.locator("tr", has_text="RX 580").locator(".badge").nth(1)).to_have_text("not covered: lds")
    page.locator("tr", has_text="RX 6900 XT").get_by_role("link", name="from source").first.click()
    expect(page.locator(".answer").first).to_contain_text("the loader passes the source to the driver")
    page.evaluate("location.hash = '#cell?id=sum-gfx803-64'")
    row = page.locator("tr", has=page.get_by_text("Windows", exact=True))
    expect(row.locator(".badge")).to_have_text(["from source", "not used"])
    expect(row).not_to_contain_text("Fix")
    search_result = open_report(read_light_page("fallback"), "#coverage?q=GeForce+4090").get_by_role("status")
    expect(search_result).to_contain_text('knows no GPU named "GeForce 4090"')


@pytest.mark.parametrize(
    ("flags", "config", "rule"),
    [
        ({"runtimes": ["rocm", "windows"], "source_fallback": True}, None, "lds-limit"),
        ({"defines": {"N": 24}}, 'program.heavy = { sources = ["a.cl"], max_vgprs = 16 }', "budget"),
    ],
)
def test_copied_commands_reproduce_failure_and_leave_build_unchanged(
    flags, config, rule, open_report, workspace
):
    Path("a.cl").write_text(HEAVY if config else (support.CASES / "lds/a.cl").read_text())
    if config:
        Path("clforge.toml").write_text(config)
    sources = () if config else ("a.cl",)
    build = clforge.build(*sources, targets=["gfx900"], **flags)
    (cell,), files = build.manifest.cells, sorted(build.folder.iterdir())
    page = open_report((build.folder / "report.html").read_text(encoding="utf-8"), f"#cell?id={cell.id}")
    expect(page.locator("h1 .badge")).to_have_text("failed")
    directory = page.locator("section", has_text="Reproduce").locator("p code").inner_text()
    assert Path(directory) == workspace
    buttons = page.locator(".command button")
    build_command, compiler_command = (
        shlex.split(click_copy_button(page, button)) for button in buttons.all()
    )

    assert build_command[0] == "clforge"
    result = support.clforge(*build_command[1:], cwd=directory)
    assert result.returncode == 1
    assert f"[{rule}]" in result.stdout
    subprocess.run(compiler_command, cwd=directory, check=True)
    assert Path("clforge-debug.hsaco").is_file()
    assert sorted(build.folder.iterdir()) == files


def test_overview_marks_regressions_and_names_baseline(open_report):
    page = open_report(render_full_page("failing", "clean"))
    expect(page.locator(".verdict")).to_contain_text("clean/build/clforge: ")
    expect(page.get_by_label("heavy-gfx900-64")).to_have_text("▼")
    expect(page.get_by_label("heavy-gfx900-64")).to_have_accessible_name(re.compile("occupancy 10 -> 4"))
    page.get_by_role("link", name="Changes").click()
    for query, targets in (("heavy-gfx900-64", {"gfx900"}), ("RX 6800 XT", {"gfx1030"})):
        search(page, query)
        assert set(page.locator("td .chip").all_inner_texts()) == targets
    search(page, "RX 6700 XT")  # only the baseline has gfx1031
    expect(page.locator("tbody tr")).to_contain_text(["cell lost", "cell lost"])


def test_matrix_separates_toolchains_only_if_they_share_targets(open_report, tmp_path):
    directory = copy_build("clean", tmp_path)
    for is_copy, row_count in ((False, 2), (True, 3)):
        with edit_manifest(directory) as manifest:
            cell = get_cell(manifest, "sum-gfx1031-64")
            cell["toolchain"] = "clang-22"
            manifest["cells"] += [
                cell | {"id": "copy", "toolchain": manifest["cells"][0]["toolchain"]}
            ] * is_copy
        page = open_report(render_light_report(clforge.load_build(directory)))
        expect(page.locator(".matrix tbody tr")).to_have_count(row_count)


def test_finding_explains_missing_excerpt(open_report, tmp_path):
    directory = copy_build("failing", tmp_path)
    (tmp_path / "failing/dot.cl").write_text("// edited")
    page = open_report(clforge.report(directory, source_lines=False).text, "#findings")
    expect(page.locator(".finding").first).to_contain_text("dot.cl has changed or moved since the build")


def test_overview_filters_and_keyboard_navigation(open_report):
    page = open_report(read_light_page("failing"))
    cell_links = page.locator(".matrix td a")
    page.keyboard.press("/")
    page.keyboard.type("rx 6800")
    expect(cell_links).to_have_count(3)
    expect(page.locator(".finding")).to_have_count(0)
    expect(page).to_have_url(re.compile("q=rx.6800$"))
    page.reload()
    expect(cell_links).to_have_count(3)
    page.get_by_role("searchbox").fill("wipe")
    expect(cell_links).to_have_count(2)
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Show").select_option("Errors")
    expect(cell_links).to_have_count(1)
    page.get_by_label("Show").select_option("Everything")
    page.get_by_role("combobox", name="Matrix").select_option("Lowest occupancy")
    expect(cell_links.nth(1)).to_have_text("16")
    page.locator(".matrix a[tabindex='0']").focus()
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("sum-gfx1030-64")
    page.go_back()
    expect(page.get_by_role("combobox", name="Matrix")).to_have_value("occupancy")
    expect(page.get_by_label("sum-gfx1030-64")).to_be_focused()
    expect(page.locator(".matrix a[tabindex='0']")).to_be_focused()


def test_findings_view_filters_by_query_and_rule(open_report, tmp_path):
    directory = copy_build("failing", tmp_path)
    with edit_manifest(directory) as manifest:
        manifest["cells"][0]["findings"] = [{"rule": "spills", "severity": "warning", "message": "m"}]
    page = open_report(clforge.report(directory, source_lines=False).text, "#findings")
    expect(page.locator(".finding")).to_have_count(2)
    page.get_by_label("Rule").select_option("spills (1)")
    page.reload()
    expect(page.locator(".finding h3")).to_have_text(["warning m"])
    page.get_by_role("searchbox").fill("dot.cl")
    expect(page.locator("main")).to_contain_text("Nothing matches.")
    page.get_by_label("Rule").select_option("All")
    expect(page.locator(".finding h3")).to_contain_text(["needs target feature"])


def test_kernel_view_shows_limits_and_instruction_mix(open_report, tmp_path):
    html = render_full_page("failing", "clean")
    page = open_report(html, "#kernels")
    page.locator("tbody a").first.click()
    expect(page.locator("h1")).to_have_text("stir")
    cells = clforge.load_build(copy_build("failing", tmp_path)).manifest.cells
    (kernel,) = next(cell for cell in cells if cell.id == "heavy-gfx900-64").kernels
    ceiling = 256 // (kernel.occupancy + 1) // 4 * 4
    row = page.locator(".resources tr", has_text="gfx900")
    expect(row).to_contain_text(f"{kernel.vgprs} / 256")
    expect(row).to_contain_text(f"VGPRs: {kernel.vgprs - ceiling} fewer")
    rows = decode_blob(html, f"blob-{get_function(html, 'heavy-gfx900-64', 'stir')['code']}")["texts"].split(
        "\n"
    )
    counts = page.locator(".mix tr", has_text="gfx900").locator(".figure")
    expect(counts.first).to_have_text(str(len(rows)))
    assert str(sum(row.startswith("v_") for row in rows)) in counts.all_inner_texts()
    expect(page.locator("tr", has_text="rounds").last).to_contain_text("by value")


def test_tests_view_shows_results_and_findings(open_report):
    page = open_report(read_light_page("tested"))
    expect(page.locator("h1")).to_contain_text("Not ready to ship")
    expect(page.get_by_label("scale-gfx900-64: tests not passed")).to_have_class("error")
    page.get_by_role("link", name="2 of 5 test runs passed").click()
    expect(page.locator(".matrix tbody tr")).to_have_text(
        ["scale: <triples>✕✕", "scale: overrun✕", "scale: doubles✓✓"]
    )
    expect(page.locator(".finding", has_text="<triples>").locator(".chip")).to_have_text(
        ["gfx900", "gfx1030"]
    )
    expect(page.locator(".finding", has_text="overrun").locator(".excerpt .current").first).to_contain_text(
        "*= 2"
    )
    page.get_by_label("<triples> on scale-gfx1030-64: failed").click()
    expect(page.locator("tr", has_text="<triples>")).to_contain_text("result-mismatch")


def test_hip_build_shows_its_runtime_and_demangled_names(open_report, workspace):
    Path("reduce.hip").write_text(REDUCE)
    build = clforge.build("reduce.hip", targets=["gfx1100"])
    page = open_report(clforge.report(build, source_lines=False).text, "#coverage?q=RX+7900+XTX+Linux")
    assert get_answers(page) == {"HIP": ["covered"]}
    page.get_by_role("link", name="Kernels").click()
    page.get_by_role("link", name="reduce<float, 256>").click()
    page.locator(".resources").get_by_role("link", name="ISA").click()
    expect(page.get_by_role("combobox", name="Function")).to_contain_text("reduce<float, 256>")


def test_page_escapes_markup(open_report):
    page = open_report(render_full_page("markup"))
    expect(page.locator(".matrix tbody th")).to_have_text(MARKUP)
    expect(page.locator(".excerpt .line")).to_have_text([f"1// {MARKUP}", f"2#error {MARKUP}"])
    page.locator(".matrix td a").click()
    expect(page.locator(".log")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_all_links_resolve_and_fit_phone_width(open_report):
    page = open_report(render_full_page("failing", "clean"))
    page.set_viewport_size(PHONE)
    fragments, views = ["#overview"], set()
    for fragment in fragments:
        view, title, overflow, links = page.evaluate(
            """async (fragment) => {
                history.replaceState(null, "", fragment);
                await renderCurrentView();
                const links = [...document.querySelectorAll("a:not([data-jump])")].map((a) => a.getAttribute("href"));
                const frames = [document.documentElement, ...document.querySelectorAll(".table")];
                const overflow = Math.max(...frames.map((frame) => frame.scrollWidth - frame.clientWidth));
                return [main.dataset.view, document.title, overflow, links];
            }""",
            fragment,
        )
        assert "Not in this report" not in title, fragment
        assert overflow <= 0, fragment
        views.add(view)
        fragments += [link for link in dict.fromkeys(links) if link not in fragments]
    assert views == {
        "overview",
        "findings",
        "finding",
        "cell",
        "kernels",
        "kernel",
        "isa",
        "coverage",
        "gpu",
        "changes",
    }


@pytest.mark.parametrize("fragment", ["#cell?id=gone", "#constructor", "#isa?cell=%"])
def test_unknown_fragment_shows_not_found(fragment, open_report):
    expect(open_report(read_light_page("clean"), fragment).locator("h1")).to_have_text("Not in this report")


def test_page_without_javascript_shows_verdict_and_findings(browser_page, tmp_path):
    with browser_page.context.browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((copy_build("markup", tmp_path) / "report.html").as_uri())
        expect(page.locator("h1")).to_contain_text("Not ready to ship")
        assert MARKUP in page.locator("li").inner_text()


def test_theme_follows_system_and_keeps_choice(open_report):
    page = open_report(read_light_page("clean"))
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.evaluate("localStorage.clear()")
    page.emulate_media(color_scheme="light")
