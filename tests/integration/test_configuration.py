"""Settings and options, from the config or the command line to the binary."""

from pathlib import Path

import pytest

from clforge import build, init
from tests.building import SCALE, TINY, assert_plain_bytes, write
from tests.support import clforge

pytestmark = pytest.mark.usefixtures("workspace")

WAVE64_REDUCTION = """\
__attribute__((reqd_work_group_size(64, 1, 1)))
kernel void total(global const float *in, global float *out) {
    volatile local float part[64];
    uint id = get_local_id(0);
    part[id] = in[get_global_id(0)];
    for (uint stride = 32; stride > 0; stride >>= 1)
        if (id < stride) part[id] += part[id + stride];
    if (id == 0) out[get_group_id(0)] = part[0];
}
"""


@pytest.mark.parametrize(("options", "wave_size"), [("-Wf,-mwavefrontsize64", 64), ("", 32)])
def test_build_checks_wave_size_from_wrapped_option(options, wave_size):
    (cell,) = build(write("k.cl", WAVE64_REDUCTION), targets="gfx1030", options=options).manifest.cells
    assert cell.kernels[0].wave_size == wave_size
    assert ("wave-size" in {finding.rule for finding in cell.findings}) == (wave_size == 32)


def test_build_accepts_runtime_options():
    write("k.cl", f"static int get_one(void) {{ return 1; }}\n{SCALE}")
    options = "-cl-std=CL1.1 -fno-sc-keep-calls -frontend=clang -fuse-native=sin\xa0-DFACTOR=get_one()"
    assert build("k.cl", targets="gfx1030", options=options).manifest.passed


def test_build_leaves_false_define_undefined():
    write("k.cl", f"#ifdef FAST\n#error FAST is defined\n#endif\n{TINY}")
    assert build("k.cl", targets="gfx1030", defines={"FAST": False}, options="-DFAST").manifest.passed


def test_build_unwraps_raw_strings_and_keeps_lines():
    write("types.opencl", '// Types\nR"(\ntypedef float real;\n)"\n')
    main = '// Kernel\nR"(\nkernel void scale(global real *v) {\n#warning here\n  v[0] *= 2;\n}\n)"\n'
    write("scale.opencl", main)
    init(targets=["gfx1030", "gfx1031"])
    result = build()
    assert_plain_bytes(result)
    assert [(item.file, item.line) for item in result.manifest.cells[0].findings] == [("scale.opencl", 4)]
    write("scale.opencl", main.replace("*= 2", "*= 3"))
    assert build().manifest.cells[0].sha256 != result.manifest.cells[0].sha256


def test_build_sweeps_matrix_flag():
    write("k.cl", SCALE)
    output = clforge("build", "-t", "gfx900", "--matrix", "FACTOR=2,max(1,3)", "--dry-run").stdout
    assert "-DFACTOR=2 " in output
    assert "'-DFACTOR=max(1,3)'" in output
    assert "--matrix takes" in clforge("build", "--matrix", "FACTOR").stderr


def test_depfile_option_keeps_inputs():
    write("table.dat", "2")
    write("a.cl", SCALE.replace("FACTOR", '\n#include "table.dat"\n'))
    write("clforge.toml", 'targets = ["gfx1030"]')
    contents = {name: Path(name).read_bytes() for name in ("a.cl", "table.dat", "clforge.toml")}
    for name in contents:
        assert clforge("build", "--depfile", name).returncode == 2
    assert {name: Path(name).read_bytes() for name in contents} == contents


def test_build_rechecks_source_with_unicode_space_in_path():
    source = write("my\u3000kernels/a.cl", TINY)
    assert build(source, targets="gfx1030").manifest.passed
    write(source, "kernel void shift(global long long *out) { out[0] = out[1] << 40; }")
    assert not build(source, targets="gfx1030").manifest.passed
