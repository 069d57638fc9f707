"""The parsers of preprocessor output and of the vendors' logs."""

import pytest

from clforge.backends.vendor.source import Invocation, normalize_log
from clforge.catalog import load_catalog
from clforge.llvm import snapshot
from clforge.model.cell import Cell, Recipe


def test_strip_macros_keeps_those_that_a_pragma_reaches():
    text = "\n#define A B\n#define B 2\n#define C 3\n#define cl_khr_fp64 1\n#pragma unroll A\n"
    assert snapshot.strip_macros(text) == text.replace("#define C 3", "")


def test_iter_located_lines_follows_line_markers():
    text = '# 1 "./a.cl"\nfirst\n\nthird\n# 7 "n\\303\\251 w.h" 1\nseventh\n'
    assert list(snapshot.iter_located_lines(text)) == [
        ("a.cl", 1, "first"),
        ("a.cl", 3, "third"),
        ("né w.h", 7, "seventh"),
    ]


def test_prune_functions_keeps_used_bodies_and_line_numbers():
    used = 'static int used(int x) { return "}"[x]; }\nconstant int table[] = {1};\n'
    text = f"static int unused(int x) {{\nif (x) {{ x++; }}\nreturn x;\n}}\n{used}"
    pruned = snapshot.prune_functions(text, "\ndefine internal i32 @used(i32 %x) {")
    assert pruned == f"static int unused(int x) ;\n\n\n\n{used}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [('__asm("s_nop 0");', True), ("__builtin_amdgcn_s_sleep(1);", True), ("int target = plasma(1);", False)],
)
def test_is_target_specific(text, expected):
    assert snapshot.is_target_specific(text) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "k.cl:3:1: error: bad token"),
        ('#include "h.h"', "error: line 3 of a source or header: bad token"),
    ],
)
def test_normalize_log_converts_a_legacy_diagnostic(tmp_path, source, expected):
    cell = Cell("k", "k", "default", "gfx900", load_catalog()["gfx900"], 64, None, Recipe(("k.cl",)))
    invocation = Invocation(cell, tmp_path)
    invocation.source_path.write_text(source)
    log = f'"{invocation.source_path}", line 3: catastrophic error: bad\r\n          token\r\n'
    assert normalize_log(log, invocation) == expected
