"""The searches, and the reading of a preprocessed source."""

from itertools import combinations

import pytest

from clforge.diagnosis.functions import trace_call_tree
from clforge.diagnosis.outline import Outline
from clforge.diagnosis.passes import parse_function_name
from clforge.diagnosis.search import bisect_first_true, shrink


def parse_outline(text):
    return Outline(f'# 1 "k.cl"\n{text}')


@pytest.mark.parametrize("guess", [None, 1, 7])
def test_bisection_finds_every_threshold(guess):
    for threshold in range(1, 21):
        assert bisect_first_true(20, lambda count, minimum=threshold: count >= minimum, guess) == threshold


@pytest.mark.parametrize("size", [1, 2, 3])
def test_shrinking_ends_on_exactly_the_needed_items(size):
    for needed in map(set, combinations(range(7), size)):
        sufficient = [set(range(7))]

        def is_sufficient(items, needed=needed, sufficient=sufficient):
            sufficient += [set(items)] * (needed <= set(items))
            return needed <= set(items)

        shrink(range(7), is_sufficient, max_count=4)
        assert sufficient[-1] == needed


def test_outline_distinguishes_functions_from_types_tables_and_strings():
    outline = parse_outline(
        "typedef struct __attribute__((packed)) { int a; } pair;\n"
        '__constant char text[] = "} void fake() {";\n'
        "__constant int2 table[] = { (int2)(1, 2) };\n"
        "static int twice(int);\n"
        "__attribute__((overloadable)) int pick(int a) { return '}'; }\n"
        "__attribute__((overloadable)) int pick(float a) { return twice(a); }\n"
        "static int\ntwice(int a) { return twice(a - 1); }\n"
        "kernel __attribute__((reqd_work_group_size(64, 1, 1))) void run() { pick(1); pick(2.f); }\n"
    )
    assert {name: len(overloads) for name, overloads in outline.functions.items()} == {
        "pick": 2,
        "twice": 1,
        "run": 1,
    }
    assert (outline.kernels, outline.find_reachable(["run"])) == (["run"], ["run", "pick", "twice"])
    assert (outline.locate_definition("twice", "").line, outline.copies["pick"]) == (8, 2)


def test_every_form_of_unroll_hint_joins_its_nest():
    outline = parse_outline(
        "kernel void run() {\n"
        "#pragma unroll(8)\nfor (;;) if (a)\n"
        "#pragma clang loop unroll_count(N)\nwhile (b) { }\n"
        "#pragma unroll 1\nfor (;;) c();\n"
        "#pragma clang loop unroll(disable)\nfor (;;) c();\n"
        "__attribute__((opencl_unroll_hint(4))) do {\n"
        "#pragma unroll\nfor (;;) c();\n} while (d);\n"
        "#pragma clang loop unroll(full)\nfor (;;) c();\n}\n"
    )
    nests = [
        [(outline.make_step(hint.start, "").line, hint.count) for hint in nest]
        for nest in outline.find_hint_nests("run")
    ]
    assert nests == [[(2, "8"), (4, "N")], [(10, "4"), (11, "")], [(14, "")]]


def test_a_long_chain_of_calls_is_followed():
    chain = "".join(f"void f{n}() {{ f{n - 1}(); }}\n" for n in range(1, 1500))
    outline = parse_outline(f"void f0() {{ for (;;) a; }}\n{chain}kernel void run() {{ {'f1499();' * 16} }}")
    assert trace_call_tree(outline)[0].message == "run calls f1499 16 times"


@pytest.mark.parametrize(
    ("unit", "name"),
    [
        ("(_Z4pickf) (1 node)", "pick"),
        ("loop %<unnamed loop> in function run", "run"),
        ("function (__clang_ocl_kern_imp_run)", "run"),
        ("[module]", None),
        ("module (k.cl)", None),
    ],
)
def test_passes_name_the_sources_function(unit, name):
    assert parse_function_name(unit) == name
