"""Releases of HIP programs. Bundles are checked with comgr's look-up, which hipModuleLoad calls."""

import ctypes
import ctypes.util
import json
import multiprocessing
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

import clforge
from clforge.formats.bundle import find_unreachable_ids
from clforge.release.bundle import encode_bundle
from tests import support
from tests.building import TINY, write
from tests.hip_support import SAXPY
from tests.release_support import read_index, unpack_archive

pytestmark = pytest.mark.usefixtures("workspace")

_FATBIN_KIND = 0x10
_RUNTIME_READ_SIZE = 4096  # the size that the HIP runtime declares for every bundle


class CodeObjectInfo(ctypes.Structure):
    _fields_ = (("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64))


def look_up_code_objects(bundle, targets):
    """In a child process: comgr's LLVM aborts if the process has loaded PoCL's."""
    library = support.require(ctypes.util.find_library("amd_comgr"), "libamdhip64-dev")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(call_comgr_lookup, library, bundle), targets))


def call_comgr_lookup(library, bundle, target):
    comgr = ctypes.CDLL(library)
    handle, info = ctypes.c_uint64(), CodeObjectInfo(f"amdgcn-amd-amdhsa--{target}".encode())
    assert comgr.amd_comgr_create_data(_FATBIN_KIND, ctypes.byref(handle)) == 0
    assert comgr.amd_comgr_set_data(handle, ctypes.c_size_t(_RUNTIME_READ_SIZE), bundle) == 0
    comgr.amd_comgr_lookup_code_object(handle, ctypes.byref(info), ctypes.c_size_t(1))
    comgr.amd_comgr_release_data(handle)
    return bundle[info.offset : info.offset + info.size]


def test_example_becomes_bundle_with_entry_for_every_target():
    shutil.copytree(
        support.ROOT / "examples/hip", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("build")
    )
    result = clforge.build()
    assert [row.status for row in clforge.test().results] == ["passed"] * 4
    release = clforge.package(result.folder, out="reduce.zip", embed=True)
    assert release.verdict == "Ready to ship for gfx90a, gfx1030, gfx1031, gfx1100 on HIP"
    directory = unpack_archive(result.project / "reduce.zip")
    (entry,) = read_index(directory)["bundles"]
    bundle = (directory / entry["file"]).read_bytes()
    binaries = [(result.folder / cell.artifact).read_bytes() for cell in result.manifest.cells]
    devices = ("gfx90a:sramecc+:xnack-", "gfx1030", "gfx1031", "gfx1100", "gfx1032")
    assert look_up_code_objects(bundle, devices) == [*binaries, b""]

    archive, *_ = files = list(clforge.inspect("reduce.zip", runtimes="hip"))
    assert all(file.passed for file in files)
    assert [(verdict.runtime, verdict.result) for verdict in archive.verdicts] == [("hip", "loads")]
    assert not next(clforge.inspect("reduce.zip", target="gfx1032")).passed
    assert not next(clforge.inspect("reduce.zip", runtimes="windows")).passed
    container = next(clforge.inspect(directory / entry["file"], runtimes="hip"))
    assert (container.findings, container.covered_targets) == (
        (),
        ("gfx90a", "gfx1030", "gfx1031", "gfx1100"),
    )

    host = "#include <stdio.h>\nint main(void) { fwrite(reduce_bundles[0].data, 1, reduce_bundles[0].size, stdout); }"
    header = directory / "reduce_bundles.h"
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-include", header, write("host.c", host), "-o", "host"], check=True
    )
    assert subprocess.check_output(["./host"]) == bundle

    analysis = json.loads(support.clforge("isa", "--kernel", "reduce<int>", "-t", "gfx1030", "--json").stdout)
    assert [kernel["name"] for kernel in analysis["kernels"]] == ["_Z6reduceIiEvPKT_PS0_i"]


def test_mixed_project_applies_each_runtime_to_its_language():
    write("a.cl", TINY)
    write("b.hip", SAXPY)
    write("clforge.toml", 'targets = ["gfx900"]\nruntimes = ["windows", "hip"]\nsource_fallback = true')
    result = clforge.build()
    release = clforge.package(result.folder, out="mixed.zip", bundle=True)
    served = {
        (row.program, row.runtime): row.served_by for row in release.coverage if row.runtime != "amdgpu-pro"
    }
    assert served == {("a", "rocm"): "binary", ("a", "windows"): "source", ("b", "hip"): "binary"}
    directory = unpack_archive(result.project / "mixed.zip")
    assert read_index(directory)["programs"]["b"]["candidates"] == []
    assert all(file.passed for file in clforge.inspect("mixed.zip", runtimes=["windows", "hip"]))
    output = support.clforge("inspect", directory / "bundles/a-default.hipfb").stdout
    assert "rocm: refused" in output
    assert "hip: loads. hipModuleLoad finds code for gfx900." in output


def test_build_refuses_runtime_without_program():
    with pytest.raises(clforge.UsageError, match="runtime windows is for OpenCL C programs"):
        clforge.build(write("b.hip", SAXPY), runtimes="windows")


def test_find_unreachable_ids_agrees_with_comgr():
    bundle = encode_bundle({f"gfx{number}": b"code" for number in range(1000, 1080)})
    found = look_up_code_objects(bundle, [f"gfx{number}" for number in range(1000, 1080)])
    missed = [number for number, code in enumerate(found, 1000) if not code]
    assert missed
    assert find_unreachable_ids(bundle) == [f"hipv4-amdgcn-amd-amdhsa--gfx{number}" for number in missed]
