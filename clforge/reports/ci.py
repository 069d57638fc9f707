"""The formats that CI systems and spreadsheets read."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import msgspec

from clforge.builds.build_set import BuildSet
from clforge.model.finding import Finding, Rule
from clforge.model.manifest import Outcome
from clforge.reports.grouping import FindingGroup, describe_cells, group_similar_findings
from clforge.reports.sources import Sources
from clforge.reports.test_summary import add_test_findings
from clforge.version import __version__
lazy from clforge.engine.rule_registry import get_rules

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_JUNIT_TAGS = {"skipped": "skipped", "crashed": "error", "timeout": "error", "out-of-memory": "error"}
_CELL_COLUMNS = (
    *("id", "program", "variant", "target", "bits", "toolchain"),
    *("status", "passed", "seconds", "peak_bytes"),
)
_KERNEL_COLUMNS = (
    *("vgprs", "sgprs", "agprs", "lds_bytes", "scratch_bytes", "vgpr_spills", "sgpr_spills"),
    *("occupancy", "wave_size", "code_bytes"),
)


def render_junit(build_set: BuildSet) -> str:
    """Render a test suite per program, with a test case per cell and per result of `clforge test`."""
    root = ElementTree.Element("testsuites", name="clforge")
    suites: dict[str, ElementTree.Element] = {}

    def add_test_case(suite: str, name: str, seconds: float) -> ElementTree.Element:
        if suite not in suites:
            suites[suite] = ElementTree.SubElement(root, "testsuite", name=suite)
        return ElementTree.SubElement(
            suites[suite], "testcase", classname=suite, name=name, time=str(seconds)
        )

    for index, problem in enumerate(build_set.problems, 1):
        ElementTree.SubElement(add_test_case("clforge", f"problem-{index}", 0), "failure", message=problem)
    for cell in build_set.cells:
        test = add_test_case(cell.program, cell.id, cell.seconds)
        message = None if cell.passed else cell.first_error or cell.status
        _add_junit_result(test, cell.status, message, cell.findings, cell.log)
    for result in build_set.test_results:
        test = add_test_case(result.program, f"{result.test}[{result.cell}]", result.seconds)
        errors = (finding.message for finding in result.findings if finding.severity == "error")
        message = None if result.status == "passed" else next(errors, result.status)
        _add_junit_result(test, result.status, message, result.findings)
    for suite in suites.values():
        ElementTree.SubElement(suite, "system-out").text = build_set.summary
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *suites.values()):
        element.attrib |= {name: str(len(list(element.iter(tag)))) for name, tag in counts.items()}
        element.set("time", f"{sum(float(test.attrib['time']) for test in element.iter('testcase')):.3f}")
    ElementTree.indent(root)
    document = _INVALID_XML_CHARACTER.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'


def _add_junit_result(
    test: ElementTree.Element,
    status: str,
    failure_message: str | None,
    findings: Iterable[Finding],
    log: str = "",
) -> None:
    details = "".join(map(_format_finding, findings)) + log
    if failure_message:
        ElementTree.SubElement(
            test, _JUNIT_TAGS.get(status, "failure"), message=failure_message, type=status
        ).text = details
    elif details:
        ElementTree.SubElement(test, "system-out").text = details


def render_sarif(build_set: BuildSet) -> str:
    sources = Sources(build_set)
    groups = group_similar_findings(add_test_findings(build_set), sources)
    rule_ids = {group.finding.rule for group in groups}
    rules = [_make_sarif_rule(rule) for id, rule in sorted(get_rules().items()) if id in rule_ids]
    problems = [{"level": "error", "message": _make_sarif_message(problem)} for problem in build_set.problems]
    run = {
        "tool": {"driver": {"name": "clforge", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not problems, "toolExecutionNotifications": problems}],
        "properties": {"verdict": build_set.headline, "passed": build_set.passed},
        "results": [_make_sarif_result(group, sources) for group in groups],
    }
    document = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def render_github(build_set: BuildSet) -> str:
    """Render workflow commands, which GitHub Actions shows as annotations beside the source."""
    sources = Sources(build_set)
    lines = [f"::error title=clforge::{_escape_command_text(problem)}" for problem in build_set.problems]
    for group in group_similar_findings(add_test_findings(build_set), sources):
        finding = group.finding
        properties = {
            "file": _get_location_path(group, sources).as_posix(),
            "line": finding.line,
            "title": finding.rule,
        }
        settings = ",".join(
            f"{name}={_escape_command_text(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
            if value
        )
        level = "notice" if finding.severity == "note" else finding.severity
        lines.append(f"::{level} {settings}::{_escape_command_text(_describe_group(group))}")
    level = "notice" if build_set.passed else "error"
    lines.append(f"::{level} title=clforge::{_escape_command_text(build_set.summary)}")
    return "".join(f"{line}\n" for line in lines)


def render_csv(build_set: BuildSet) -> str:
    """Render a row per kernel and cell, and one row for a cell without kernels."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow((*_CELL_COLUMNS, "kernel", *_KERNEL_COLUMNS, "verdict"))
    headline, rows = build_set.headline, (row for cell in build_set.cells for row in _iter_csv_rows(cell))
    writer.writerows(map(_escape_formula, (*row, headline)) for row in rows)
    return text.getvalue()


def _iter_csv_rows(cell: Outcome) -> Iterator[list[object]]:
    start = [getattr(cell, column) for column in _CELL_COLUMNS]
    for kernel in cell.kernels or [None]:
        yield start + [kernel and getattr(kernel, column) for column in ("name", *_KERNEL_COLUMNS)]


def _escape_formula(value: object) -> object:
    if not isinstance(value, str):
        return value
    value = _CONTROL_CHARACTER.sub("\ufffd", value)
    return f"'{value}" if re.match(r"\s*[=+@-]|[\t\r\n]", value) else value


def _format_finding(finding: Finding) -> str:
    location = "".join(f"{part}:" for part in (finding.file, finding.line) if part)
    fix = f"\n  fix: {finding.fix}" if finding.fix else ""
    return f"{location} {finding.severity}: {finding.message} [{finding.rule}]{fix}\n".lstrip()


def _describe_group(group: FindingGroup) -> str:
    fix = f"\nFix: {group.finding.fix}" if group.finding.fix else ""
    return f"{group.finding.message}\nIn {describe_cells(group.cells)}.{fix}"


def _get_location_path(group: FindingGroup, sources: Sources) -> Path:
    """Code hosts drop a finding that has no file, so the default is the program's last source."""
    cell = group.cells[0]
    return sources.get_relative_path(cell, group.finding.file or cell.recipe.sources[-1])


def _escape_command_text(text: str) -> str:
    return (
        _CONTROL_CHARACTER.sub("\ufffd", text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    )


def _make_sarif_rule(rule: Rule) -> dict[str, object]:
    return {
        "id": rule.id,
        "shortDescription": _make_sarif_message(rule.summary),
        "fullDescription": _make_sarif_message(rule.why),
        "help": _make_sarif_message(rule.fix),
        "defaultConfiguration": {"level": rule.severity},
    }


def _make_sarif_result(group: FindingGroup, sources: Sources) -> dict[str, object]:
    finding = group.finding
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _make_sarif_message(_describe_group(group)),
        "locations": [_make_sarif_location(_get_location_path(group, sources), finding.line)],
        "relatedLocations": [
            _make_sarif_location(sources.get_relative_path(group.cells[0], step.file), step.line)
            | {"id": index, "message": _make_sarif_message(step.message)}
            for index, step in enumerate(finding.trace)
        ],
        "partialFingerprints": {"clforge/v1": group.id},
        "properties": {"cells": [cell.id for cell in group.cells]},
    }


def _make_sarif_message(text: str) -> dict[str, str]:
    """SARIF reads `{0}` as a placeholder, and `[text](target)` as a link."""
    text = text.replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text)}


def _make_sarif_location(path: Path, line: int | None) -> dict[str, object]:
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": max(line or 1, 1)}}
    }
