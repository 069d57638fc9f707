import pytest

from clforge.source.raw_string import unwrap_raw_string


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b'// R"( in a comment\nR"(\nint a;\n)"\n// end\n', b"\n   \nint a;\n"),
        (b'\xef\xbb\xbf/* a\r\n */\r\nR"cl(f(")")\r\n)cl"', b'\n\n     f(")")\r\n'),
        (b'const char *k =\nR"(in)"\n\nR"(t a;)";', b"\n   in\\\n\\\nt a;"),
    ],
)
def test_unwrap_raw_string_keeps_line_numbers(source, expected):
    assert unwrap_raw_string(source) == expected


@pytest.mark.parametrize("source", [b"", b"int a;", b'R"( unterminated', b'char *s = R"(a)"; void f() {}'])
def test_unwrap_raw_string_keeps_other_sources(source):
    assert unwrap_raw_string(source) is source
