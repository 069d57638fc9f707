"""CDNA3 has no image instructions, and clang compiles image kernels for it all the same."""

import subprocess

import pytest

import clforge
from clforge.catalog import load_catalog
from tests.building import TINY, assert_plain_bytes, write

pytestmark = pytest.mark.usefixtures("workspace")
COPY = """kernel void copy(read_only image2d_t in, write_only image2d_t out) {
    write_imagef(out, (int2)0, read_imagef(in, (int2)0));
}
"""


def test_inspect_refuses_an_image_kernel_on_a_gpu_without_images():
    write("k.cl", COPY)
    build = clforge.build("k.cl", targets=["gfx90a"])
    command = [argument.replace("gfx90a", "gfx942") for argument in build.manifest.cells[0].command]
    subprocess.run(command, check=True)
    (file,) = clforge.inspect(command[-1])
    assert [(finding.rule, finding.severity) for finding in file.findings] == [("image-support", "warning")]
    assert {verdict.result for verdict in file.verdicts} == {"refused"}
    assert "CL_INVALID_OPERATION" in file.verdicts[0].customer_sees


def test_source_fallback_does_not_cover_a_gpu_without_images():
    build = clforge.build(write("k.cl", COPY), targets=["gfx90a"], source_fallback=True)
    assert clforge.package(build, out="k.zip", targets="gfx908").archive
    with pytest.raises(clforge.ReleaseRefused, match="Nothing covers k on gfx942"):
        clforge.package(build, out="k.zip", targets="gfx942")


def test_the_standard_guard_leaves_the_kernel_out():
    write("k.cl", f"{TINY}#ifdef __IMAGE_SUPPORT__\n{COPY}#endif\n")
    build = clforge.build("k.cl", targets=["gfx90a", "gfx942", "gfx1010"], runtimes=["rocm"])
    assert [len(cell.kernels) for cell in build.manifest.cells] == [2, 1, 2]
    assert [cell.findings for cell in build.manifest.cells] == [(), (), ()]
    assert_plain_bytes(build)


def test_the_tables_agree_with_the_assembler(clang22):
    def assembles(gpu):
        dimension = "" if gpu.family in ("GFX6", "GFX7", "GFX8", "GFX9") else "dim:SQ_RSRC_IMG_1D"
        source = write("image.s", f"image_load v0, v2, s[0:7] dmask:0x1 {dimension}\n")
        command = [clang22.path, "-target", "amdgcn-amd-amdhsa", f"-mcpu={gpu.name}", "-c", source]
        return subprocess.run(command, capture_output=True).returncode == 0

    gpus = [gpu for gpu in load_catalog().values() if gpu.name in clang22.targets]
    assert {gpu.name: gpu.images for gpu in gpus} == {gpu.name: assembles(gpu) for gpu in gpus}
