import pytest

from clforge.errors import UsageError
from clforge.llvm.options import translate_options
from clforge.source.options import get_arguments, get_driver_arguments, parse_options, split_options


def parse_text(text):
    return parse_options(split_options(text))


def test_parse_options_unwraps_wf():
    options = parse_text("-Wf,-DFAST,-I,a\\b,-O0 -D N=2 -UOLD -Wf,-cl-std=CL2.0 -Wb,-unroll-count=2")
    assert options.macros == [("FAST", "1"), ("N", "2"), ("OLD", None)]
    assert (options.get_paths("-I"), options.standard, options.is_optimized) == (["a/b"], "CL2.0", False)
    assert get_arguments(options.select("other")) == ("-mllvm", "-unroll-count=2")


def test_get_driver_arguments_keeps_wrappers():
    options = parse_text("-Wf,-fwrapv,-include,a.h -Wb,-x=1,-y -cl-mad-enable")
    arguments = get_driver_arguments(options.options)
    assert arguments == ("-Wf,-fwrapv", "-Wf,-include,a.h", "-Wb,-x=1", "-Wb,-y", "-cl-mad-enable")
    assert parse_options(arguments) == options


def test_get_paths_separates_flags():
    options = parse_text("-Ia -isystem b -iquote 'c d' -include e.h -imacros f.h -include-pch")
    flags = ("-I", "-isystem", "-iquote", "-include", "-imacros")
    assert [options.get_paths(flag) for flag in flags] == [["a"], ["b"], ["c d"], ["e.h"], ["f.h"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("-O0 -O2", True),
        ("-O2 -O0", False),
        ("-cl-opt-disable -O3", False),
        ("-Xclang -O0", True),
    ],
)
def test_is_optimized_uses_last_level(text, expected):
    assert parse_text(text).is_optimized == expected


@pytest.mark.parametrize(
    ("text", "is_shareable", "is_cacheable"),
    [
        ("-DA -Ib -O5 -Wall -cl-mad-enable -fno-bin-source", True, True),
        ("-g", False, True),
        ("-Wb,-amdgpu-early-inline-all=true", False, True),
        ("-Wf,-fplugin=x.so", False, False),
        ("-Wl,--version-script=x", False, False),
    ],
)
def test_parse_options_classifies_effects(text, is_shareable, is_cacheable):
    assert (parse_text(text).is_shareable, parse_text(text).is_cacheable) == (is_shareable, is_cacheable)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-D", "needs a value"),
        ("-DA=1 2", "not an option"),
        ("-DA='", "no closing"),
        ("-Wf,-c", "clforge sets"),
    ],
)
def test_translate_options_rejects_invalid_text(text, message):
    with pytest.raises(UsageError, match=message):
        translate_options(split_options(text))
