import pytest

from clforge.llvm.declarations import prune_declarations
from clforge.llvm.snapshot import iter_located_lines

DEVICE = "__attribute__((device))"


def prune(header, source):
    return prune_declarations(f'# 1 "k.hip"\n# 1 "hip.h" 1 3\n{header}\n# 2 "k.hip" 2\n{source}\n')


@pytest.mark.parametrize(
    ("declaration", "use"),
    [
        (f"{DEVICE} inline int marked(int x) {{ return x == '}}'; }}", "int a = marked(1);"),
        ("template <class T, int N = (1 > 0)> struct marked : base<T> { T x{1}; };", "marked<int> a;"),
        ("typedef struct { int x; } marked, *pointer;", "pointer a;"),
        ("typedef void (*marked)(int);", "marked a;"),
        ("enum color { marked = 1, other };", "int a = other;"),
        ("static constexpr int marked = 32;", "int a = marked;"),
        ("struct box { box(); int f(); };\ninline box::box() : marked{1} { }", "box a;"),
        ("struct box {};\ninline box operator+(box marked, int) { return {}; }", "box a;"),
        ('inline int operator""_km(unsigned long long marked) { return 1; }', "int a = 2_km;"),
        ("namespace groups { inline int marked() { return 1; } }", "int a = groups::marked();"),
        (
            "inline int inner(int marked) { return 1; }\ninline int outer() { return inner(1); }",
            "int a = outer();",
        ),
    ],
)
def test_prune_declarations_keeps_only_reachable(declaration, use):
    assert "marked" in prune(declaration, use)
    assert "marked" not in prune(declaration, "int a;")


def test_prune_declarations_keeps_overloads_for_used_classes():
    header = "struct half {};\nint abs(int whole);\nint abs(float single);\nhalf abs(half narrow);"
    names = ("whole", "single", "narrow")
    assert [name in prune(header, "int a = abs(1);") for name in names] == [True, True, False]
    assert "narrow" in prune(header, "half b; half a = abs(b);")


@pytest.mark.parametrize(
    "declaration",
    [
        f"{DEVICE} void marked() {{}}",
        f"{DEVICE} int marked;",
        f"template <> {DEVICE} int marked<int>() {{ return 1; }}",
        f"static {DEVICE} __attribute__((used)) int marked = 1;",
        "#pragma clang marked",
    ],
)
def test_prune_declarations_keeps_what_is_emitted_unused(declaration):
    assert "marked" in prune(declaration, "int a;")


def test_prune_declarations_keeps_lines_and_user_code():
    text = prune("int unused();\n\nint used();", "static int spare() { return 1; }\n\nint a = used();")
    assert [(file, line) for file, line, _ in iter_located_lines(text)] == [
        ("hip.h", 3),
        ("k.hip", 2),
        ("k.hip", 4),
    ]
