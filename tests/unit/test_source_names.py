import pytest

from clforge.source.names import demangle, get_identifier, matches_kernel
from tests.hip_support import REDUCE_SYMBOL


def test_demangle_keeps_other_names():
    assert demangle(REDUCE_SYMBOL) == "reduce<float, 256>(float const*, float*)"
    assert [demangle(name) for name in ("saxpy", "i", "_Zx")] == [None] * 3


@pytest.mark.parametrize(
    ("request_name", "expected"),
    [
        (REDUCE_SYMBOL, True),
        ("reduce", True),
        ("reduce<float,256>", True),
        ("void reduce<float, 256>(float const*, float*)", True),
        ("reduce<float, 128>", False),
        ("reduc", False),
    ],
)
def test_matches_kernel_takes_either_name(request_name, expected):
    assert matches_kernel(request_name, REDUCE_SYMBOL) == expected


@pytest.mark.parametrize(
    "symbol", ["step", "_ZL4stepi", "_ZN2ns4stepILi2EEEPfi", "_ZNK1S4stepEv", "_Z4stepi.clone"]
)
def test_get_identifier_strips_qualifiers(symbol):
    assert get_identifier(symbol) == "step"
