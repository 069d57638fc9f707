"""The parsers of clang's diagnostics and dependency files."""

import os
import subprocess

import pytest

from clforge.llvm.diagnostics import Diagnostic, find_crash_reason, parse_diagnostics, parse_log
from clforge.llvm.preprocess import get_dependency_arguments, parse_dependency_file

LOG = """In file included from k.cl:1:
./inc/../a b.h:3:14: warning: unused variable 'x' [-Wunused-variable]
    3 | k.cl:9:9: error: quoted source
      |              ^
inc\\m.h:7:2: note: expanded from macro 'M'
k.cl:5:1: fatal error: 'v.h' file not found
ld.lld: error: undefined hidden symbol: helper
clang: error: ld.lld command failed with exit code 1
"""


def test_parse_diagnostics_returns_locations_and_notes():
    note = Diagnostic("note", "expanded from macro 'M'", "inc/m.h", 7, 2)
    assert parse_diagnostics(LOG)[:3] == [
        Diagnostic("warning", "unused variable 'x' [-Wunused-variable]", "a b.h", 3, 14, [note]),
        Diagnostic("error", "'v.h' file not found", "k.cl", 5, 1),
        Diagnostic("error", "undefined hidden symbol: helper"),
    ]


def test_parse_log_assigns_rules_and_drops_noise():
    findings = parse_log(LOG)
    assert [finding.rule for finding in findings] == ["compile-warning", "compile-error", "undefined-symbol"]
    assert findings[0].trace[0].line == 7
    assert "-I" in findings[1].fix


def test_parse_log_limits_warnings_but_not_errors():
    log = "".join(f"k.cl:{line}:1: warning: w\n" for line in range(1, 500)) + "k.cl:600:1: error: e\n"
    findings = parse_log(log)
    assert (len(findings), findings[-1].line) == (201, 600)


def test_parse_log_locates_inline_assembly():
    (finding,) = parse_log(
        "<inline asm>:1:2: error: invalid instruction\nk.cl:4:9: note: instantiated here\n"
    )
    assert (finding.file, finding.line, finding.trace) == ("k.cl", 4, ())


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("k.cl:1:1: error: Stack dump:", None),
        ("LLVM ERROR: Cannot select.\nStack dump:", "Cannot select"),
        ("Stack dump:\n1.\tRunning pass 'A'\n2.\tRunning pass 'B'\n", "Running pass 'B'"),
    ],
)
def test_find_crash_reason(log, reason):
    assert find_crash_reason(log) == reason


def test_parse_dependency_file_reads_any_name(tmp_path, clang19):
    names = [
        "a b.h",
        "#1 $x$$.h",
        "wide\u3000\xa0.h",
        'q"t\t:.h',
        "line\nbreak.h",
        "l" * 90,
        os.fsdecode(b"\xe9"),
    ]
    for index, name in enumerate(names):
        (tmp_path / f"{name}{index}").mkdir()
        (tmp_path / f"{name}{index}" / f"{index}.h").touch()
    (tmp_path / "k.c").write_text("".join(f"#include <{index}.h>\n" for index in range(len(names))))
    output = tmp_path / "k.d"
    assert parse_dependency_file(output) == []
    directories = [f"{name}{index}" for index, name in enumerate(names)]
    command = [clang19.path, "-nostdinc", "-fsyntax-only", "k.c", *get_dependency_arguments(output)]
    subprocess.run([*command, *(f"-I{name}" for name in directories)], cwd=tmp_path, check=True)
    assert parse_dependency_file(output) == ["k.c", *(f"{name}/{i}.h" for i, name in enumerate(directories))]
