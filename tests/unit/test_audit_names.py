import pytest

from clforge.audit.filenames import FilenameParser
from clforge.catalog import load_catalog


@pytest.mark.parametrize(
    ("path", "targets"),
    [
        ("blur-gfx900-64.hsaco", ["gfx900"]),
        ("blur-fast-gfx90a_xnack_off-32.hsaco", ["gfx90a:xnack-"]),
        ("blur-gfx90a_sramecc_on_xnack_off-64.hsaco", ["gfx90a:sramecc+:xnack-"]),
        ("blur-gfx10-3-generic-64.hsaco", ["gfx10-3-generic"]),
        ("gfx900_tuned-gfx1010-64.hsaco", ["gfx1010"]),
        ("fiji-gfx1010-64.hsaco", ["gfx1010"]),
        ("Kernels.so-000-gfx906-xnack-.hsaco", ["gfx906:xnack-"]),
        ("k_gfx1010:xnack-.bin", ["gfx1010:xnack-"]),
        ("ethash_ELLESMERE_lws64.bin", ["gfx803"]),
        ("Hawaii.bin", ["gfx701", "gfx702"]),
        ("kernels/gfx1030/blur.bin", ["gfx1030"]),
        ("kernels\\gfx1030\\blur.bin", ["gfx1030"]),
        ("old-gfx1030-work/blur.bin", []),
        ("gfx9000.bin", []),
        ("icelandic.bin", []),
    ],
)
def test_the_target_in_a_name(path, targets):
    assert list(FilenameParser(load_catalog()).parse_hint(path).targets) == targets
