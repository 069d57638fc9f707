import re
import runpy

from clforge.engine.rule_registry import get_rules
from tests.support import ROOT

TEXT = (ROOT / "docs" / "rules.md").read_text(encoding="utf-8")


def test_rules_page_matches_definitions():
    render_page = runpy.run_path(str(ROOT / "scripts" / "write_rules.py"))["render_page"]
    assert render_page() == TEXT, "run: python scripts/write_rules.py"


def test_rules_page_links_to_existing_rules():
    assert set(re.findall(r"\[`([\w-]+)`\]\(#\1\)", TEXT)) == get_rules().keys()
