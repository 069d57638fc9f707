"""Writes the reference at the end of docs/rules.md from the rules' definitions.

Usage: python scripts/write_rules.py
"""

import re
from pathlib import Path

from clforge.engine.rule_registry import get_rules
from clforge.source.language import LANGUAGES

PAGE = Path(__file__).parent.parent / "docs" / "rules.md"
MARKER = "<!-- scripts/write_rules.py writes everything below. -->\n"


def escape_markdown(text):
    """Names such as __local would turn bold; only what is already code stays as it is."""
    return re.sub(r"(`[^`]*`)|(__|[*<|])", lambda match: match[1] or "\\" + "\\".join(match[2]), text)


def format_languages(rule):
    return ", ".join(LANGUAGES[name].title for name in rule.languages)


def render_page():
    rules = sorted(get_rules().values(), key=lambda rule: rule.id)
    rows = (
        f"| [`{rule.id}`](#{rule.id}) | {rule.severity} | {format_languages(rule)} "
        f"| {escape_markdown(rule.summary)} |\n"
        for rule in rules
    )
    sections = (
        f"\n### {rule.id}\n\n{escape_markdown(rule.summary)} {escape_markdown(rule.why)}\n\n"
        f"**Fix:** {escape_markdown(rule.fix)}\n"
        for rule in rules
    )
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return "".join(
        [
            prose,
            MARKER,
            "\n| Rule | Usual severity | Languages | Meaning |\n|---|---|---|---|\n",
            *rows,
            *sections,
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
