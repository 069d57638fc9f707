"""HIP sources, built with the device header and with a HIP installation."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import clforge
from clforge import MachineError, build, init
from tests import standins
from tests.building import TINY, assert_plain_bytes, write
from tests.hip_support import REDUCE, REDUCE_SYMBOL, SAXPY, WITH_HOST_CODE
from tests.support import require

pytestmark = pytest.mark.usefixtures("workspace")


def test_build_gives_plain_bytes_and_shares_only_equal_targets():
    """gfx940 and gfx941 are equivalent processors, but the header gives gfx941 another atomicOr."""
    source = f"{REDUCE}__global__ void update(int *flags) {{ atomicOr(flags, 1); }}"
    result = build(write("k.hip", source), targets=["gfx940", "gfx941", "gfx1030", "gfx1031"])
    assert_plain_bytes(result)
    cells = result.manifest.cells
    assert [cell.origin for cell in cells] == ["compiled", "compiled", "compiled", "shared"]
    wave_sizes = [{kernel.name: kernel.wave_size for kernel in cell.kernels}[REDUCE_SYMBOL] for cell in cells]
    assert wave_sizes == [64, 64, 32, 32]
    assert list(result.manifest.programs["k"].inputs) == ["k.hip"]


def test_build_gives_same_bytes_in_any_directory():
    source = f"#include <cassert>\n#include <cmath>\n#include <cstdint>\n{SAXPY}"
    hashes = {
        build(write(f"{name}/k.hip", source), targets="gfx1030", out=name, cache=False)
        .manifest.cells[0]
        .sha256
        for name in ("first", "second")
    }
    assert len(hashes - {None}) == 1


def test_build_defines_wave_size_for_clang_22(clang22):
    source = write("k.hip", f"{SAXPY}static_assert(warpSize == 64);")
    assert_plain_bytes(build(source, targets="gfx1100", wave=64, toolchains=clang22.path))


def test_build_mixes_languages_and_takes_hipcc_options():
    write("a.cl", TINY)
    write("b.cpp", f"{SAXPY}static_assert(__cplusplus >= 202002L);")
    options = (
        "-O2 -std=c++20 -fPIC -c --genco -munsafe-fp-atomics -Xarch_host -march=native --offload-arch=gfx90a"
    )
    write(
        "clforge.toml",
        f'options = "-cl-std=CL2.0"\nprogram.a.sources = ["a.cl"]\n'
        f'program.b = {{ sources = ["b.cpp"], language = "hip", options = "{options}" }}',
    )
    result = build()
    assert [cell.id for cell in result.manifest.cells] == ["a-gfx90a-64", "b-gfx90a-64"]
    assert_plain_bytes(result)


def test_hip_runtime_header_includes_c_headers():
    source = """#include <hip/hip_runtime.h>
    __global__ void k(float *out, uint8_t n) { assert(out != NULL && n < INT_MAX); *out = std::sqrt(M_PI * n); }"""
    result = build(write("k.hip", source), targets="gfx1030")
    assert result.manifest.passed
    assert_plain_bytes(result)


def test_build_names_remedy_for_host_code():
    (cell,) = build(write("k.hip", WITH_HOST_CODE), targets="gfx1030").manifest.cells
    assert cell.status == "failed"
    assert "set HIP_PATH" in cell.findings[0].fix


def test_build_compiles_host_file_with_headers_of_hip_path(monkeypatch, clang19, tmp_path_factory):
    """The copy at HIP_PATH takes precedence over the headers in /usr/include."""
    require(Path("/usr/include/hip/hip_runtime.h").exists(), "libamdhip64-dev")
    monkeypatch.setenv("HIP_PATH", str(root := tmp_path_factory.mktemp("hip")))
    header = shutil.copytree("/usr/include/hip", root / "include/hip") / "hip_runtime.h"
    header.write_text(f"#define IS_COPY 1\n{header.read_text()}")
    source = write("k.hip", f"{WITH_HOST_CODE}static_assert(IS_COPY);")
    result = build(source, targets="gfx1030", toolchains=clang19.path)
    assert_plain_bytes(result)
    assert clforge.package(result.folder, out="k.zip").archive


def test_build_reports_vendor_backend_as_unsupported(clang19):
    rga = standins.rga(Path("rga").absolute(), clang19)
    result = build(write("k.hip", SAXPY), targets="gfx1030", backends="rga", toolchains=rga.directory)
    (cell,) = result.manifest.cells
    assert cell.status == "unsupported"
    assert "cannot compile HIP" in cell.findings[0].message


def test_build_reports_32_bit_host_as_unsupported():
    (cell,) = build(write("k.hip", SAXPY), targets="gfx1030", bits=32).manifest.cells
    assert (cell.status, cell.findings[0].message) == (
        "unsupported",
        "HIP has no runtime for 32-bit applications.",
    )


def test_build_without_downloads_names_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr("clforge.llvm.device_header.get_device_header_directory", lambda: tmp_path / "absent")
    with pytest.raises(MachineError, match="toolchain install hip"):
        build(write("k.hip", SAXPY), targets="gfx1030", download=False)


@pytest.mark.parametrize(
    "condition", ["defined(__gfx1031__)", "__has_builtin(__builtin_amdgcn_image_bvh_intersect_ray)"]
)
def test_build_separates_targets_that_source_tells_apart(condition):
    source = f"#if {condition}\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n"
    write("k.hip", f"{source}__global__ void fill(int *out) {{ *out = VALUE; }}")
    assert_plain_bytes(build("k.hip", targets=["gfx1012", "gfx1031"]))


def test_build_compiles_original_if_pruning_changes_code(monkeypatch):
    def prune_wrongly(text):
        return text.replace("__ockl_get_group_id", "__ockl_get_num_groups")

    monkeypatch.setattr("clforge.backends.clang.partition.prune_declarations", prune_wrongly)
    assert_plain_bytes(build(write("k.hip", SAXPY), targets="gfx1030"))


def test_build_reports_macro_warning_for_every_target():
    source = write("k.hip", f"#define LIMIT 1\n#define LIMIT 2\n{REDUCE}")
    cells = build(source, targets=["gfx900", "gfx1030"]).manifest.cells
    assert [[finding.line for finding in cell.findings] for cell in cells] == [[2], [2]]


def test_draft_of_init_runs_for_hip_source():
    write("k.hip", SAXPY)
    config = init(targets=["gfx1030"])
    head, _, draft = config.read_text().partition("# [[program")
    config.write_text(f"{head}[[program{draft.replace('# ', '')}")
    assert [result.status for result in clforge.test().results] == ["passed"]


def test_float3_values_are_packed_and_global_offset_is_rejected():
    write("k.hip", "__global__ void k(float3 *v, float3 a) { v[threadIdx.x].z += a.z; }")
    config = """targets = ["gfx1030"]
    [program.k]
    sources = ["k.hip"]
    [[program.k.test]]
    name = "t"
    kernel = "k"
    global_size = 2
    args = [{ values = [[1, 2, 3], [4, 5, 6]], type = "float3" }, { values = [0, 0, 10], type = "float3" }]
    expected.v = [[1, 2, 13], [4, 5, 16]]
    """
    write("clforge.toml", config)
    assert clforge.test().passed
    write("clforge.toml", f"{config}global_offset = 1")
    with pytest.raises(clforge.UsageError, match="global_offset: a HIP launch has no offset"):
        clforge.test()


def test_parameter_types_come_from_mangled_name():
    source = """typedef float real;
    template <class T> __global__ void k(T *y, const real *__restrict__ x, int2 unused, size_t n) { *y = x[n]; }
    template __global__ void k(double *, const real *, int2, size_t);"""
    write("k.hip", source)
    config = """targets = ["gfx1030"]
    [program.k]
    sources = ["k.hip"]
    [[program.k.test]]
    name = "t"
    kernel = "k"
    global_size = 1
    args = [{ count = 1 }, "x.npy", { values = [0, 0], type = "int2" }, 1]
    expected.y = [2.5]
    """
    write("clforge.toml", config)
    np.save("x.npy", np.array([1, 2.5], np.float32))
    assert clforge.test().passed
    np.save("x.npy", np.array([1, 2.5], np.float64))
    with pytest.raises(clforge.UsageError, match="holds float64, and the parameter float32"):
        clforge.test()
    write("clforge.toml", config.replace("count = 1", 'count = 1, type = "long"'))
    with pytest.raises(clforge.UsageError, match=r"args\.y: type is 'long', and the parameter is double\*"):
        clforge.test()


def test_check_knows_size_of_local_and_anonymous_structs():
    source = """\
namespace { struct Tile { int values[64]; }; }
__global__ void fill(int *out, int count) {
    struct Storage { struct Part { short values[256]; } part; };
    __shared__ Storage storage;
    __shared__ Tile tile;
    storage.part.values[255] = tile.values[63] = count;
    tile.values[64] = count;
    *out = storage.part.values[255] + tile.values[63];
}
"""
    (cell,) = clforge.check(write("k.hip", source), targets="gfx1030").manifest.cells
    assert [finding.line for finding in cell.findings if finding.rule == "out-of-bounds"] == [7]
