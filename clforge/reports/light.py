"""The HTML report that `build` and `test` write. It omits the ISA, so it runs no tool."""

from msgspec.structs import replace

from clforge.builds.build_set import merge_builds
from clforge.model.manifest import Build
from clforge.reports.page import Page
lazy from clforge.builds.tests import verify_tests


def render_light_report(build: Build, *, include_tests: bool = False) -> str:
    build_set = merge_builds([build])
    if include_tests:
        results, issues = verify_tests(
            [build], build_set.merged_cells, build_set.build_by_cell_id, build_set.catalog
        )
        build_set = replace(build_set, test_results=results).with_issues(issues)
    return Page(build_set).render({})
