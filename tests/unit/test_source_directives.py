import pytest

from clforge.source.directives import scan_directives


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b'#include "a.h"', ["a.h"]),
        (b"\xef\xbb\xbf  # /* c */ include<a//b.h> // c", ["a//b.h"]),
        (b'/* a\nb */ #include "a\\b.h"\n', ["a\\b.h"]),
        (b'#inc\\\r\nlu??/\nde "a.h"\r%:import "b.h"\r\n??=include_next <c.h>', ["a.h", "b.h", "c.h"]),
        (b"#include NAME\n#includes <a.h>", [None]),
        (b'// c \\\n#include "a.h"\n/*\n#include "b.h"\n*/ int x; #include "c.h"', []),
        (b'char *s = "/*";\n#include "a.h"\n#error don\'t /*\n#include "b.h"', ["a.h", "b.h"]),
    ],
)
def test_scan_directives_finds_includes(source, expected):
    assert [directive.header for directive in scan_directives(source) if directive.is_include] == expected


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_scan_directives_reports_source_offsets(newline):
    definition = b'#define A(x) x /* a\nb */ \\\n + "1  2" // c'.replace(b"\n", newline)
    source = newline.join([b"int a; \\", b"", definition, b"#endif", b""])
    first, second = scan_directives(source)
    assert (first.name, first.argument, first.line, first.end_line) == ("define", 'A(x) x + "1  2"', 3, 5)
    assert source[first.start : first.end] == definition
    assert (source[second.start : second.end], second.line) == (b"#endif", 6)
