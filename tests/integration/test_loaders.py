"""Both loaders: the same vectors, a driver that fails at each step, and real runs on PoCL."""

import os
import shutil
import subprocess
import sys
import zlib
from array import array
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace
lazy import pyopencl as cl

import clforge
from clforge.release.index import decode_index, describe_files, encode_index
from clforge.release.loaders import render_loaders
from tests.audit_containers import make_amdil, make_hsail
from tests.release_support import (
    ADD,
    EXAMPLE,
    build_project,
    import_file,
    make_driver_build,
    unpack_archive,
    write_project,
)
from tests.support import ROOT, require

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow")
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
ROCM, PAL, HSAIL, GSL = "3581.0 (HSA1.1,LC)", "3617.0 (PAL,LC)", "3444.0 (PAL,HSAIL)", "3004.8"
K32, K64 = 32768, 65536
SPECIAL_TEXT = 'a"b\\n??/é%s'

# The program, the device, the requested defines; then the variant and file that are chosen.
VECTORS = [
    ("histogram", ("gfx906:sramecc+:xnack-", ROCM, 64, K64), {}, "fast (binaries/histogram-fast-gfx906-64.hsaco)"),
    ("histogram", ("gfx906+sram-ecc", ROCM, 64, K64), {}, "fast (binaries/histogram-fast-gfx906-64.hsaco)"),
    ("histogram", ("gfx906", HSAIL, 64, K32), {}, "small (source/histogram.cl)"),
    ("histogram", ("gfx907", HSAIL, 32, K32), {}, "small (source/histogram.cl)"),
    ("histogram", ("gfx906", HSAIL, 64, K64), {}, "fast (source/histogram.cl)"),
    ("histogram", ("gfx906:xnack-", PAL, 64, K32), {}, "small (binaries/histogram-small-gfx906-64.hsaco)"),
    ("histogram", ("gfx1010:xnack-", ROCM, 64, K64), {}, "fast (binaries/histogram-fast-gfx1010-64.hsaco)"),
    ("histogram", ("gfx1010:xnack-", PAL, 64, K64), {}, "fast (binaries/histogram-fast-gfx1010-64.hsaco)"),
    ("histogram", (" GFX1010 ", PAL, 64, K64 - 1), {}, "small (binaries/histogram-small-gfx1010-64.hsaco)"),
    ("histogram", ("gfx1100", PAL, 64, K64), {"LDS_KB": 32}, "small (binaries/histogram-small-gfx1100-64.hsaco)"),
    ("histogram", ("gfx1100", PAL, 64, K64), {"LDS_KB": 16}, "fast (source/histogram.cl)"),
    ("histogram", ("gfx1100", PAL, 64, K64), {"LDS": 32}, None),
    ("histogram", ("gfx1011", PAL, 64, K64), {}, "fast (source/histogram.cl)"),
    ("histogram", ("gfx101", PAL, 64, K64), {}, "fast (source/histogram.cl)"),
    ("histogram", ("GeForce RTX 3080", "550.54", 64, 49152), {}, "small (source/histogram.cl)"),
    ("histogram", ("", "", 64, 1 << 40), {}, "fast (source/histogram.cl)"),
    ("histogram", ("gfx1010", PAL, 64, 1024), {}, None),
    ("add", ("gfx900:xnack-", ROCM, 64, K64), {}, "default (binaries/add-gfx900-64.hsaco)"),
    ("add", ("gfx901", HSAIL, 64, K32), {}, "default (binaries/add-gfx900-64.bin)"),
    ("add", ("gfx900", HSAIL, 32, K32), {}, "default (binaries/add-gfx900-32.bin)"),
    ("add", ("Ellesmere", GSL, 32, K32), {}, "default (binaries/add-gfx803-32.bin)"),
    ("add", ("Baffin", GSL, 32, K32), {}, None),
    ("add", ("Ellesmere", GSL, 64, K32), {}, None),
    ("add", ("Baffin", ROCM, 64, K64), {}, "default (binaries/add-gfx803-64.hsaco)"),
    ("add", ("gfx90a:sramecc+:xnack+", ROCM, 64, K64), {}, "default (binaries/add-gfx90a_xnack_on-64.hsaco)"),
    ("add", ("gfx90a:sramecc+:xnack-", ROCM, 64, K64), {}, "default (binaries/add-gfx90a-64.hsaco)"),
    ("add", ("gfx90a", ROCM, 64, K64), {}, "default (binaries/add-gfx90a-64.hsaco)"),
    ("add", ("gfx908:sramecc+:xnack-", ROCM, 64, K64), {}, "default (binaries/add-gfx908_xnack_off-64.hsaco)"),
    ("add", ("gfx908:sramecc+:xnack+", ROCM, 64, K64), {}, None),
    ("add", ("gfx908+xnack+sram-ecc", ROCM, 64, K64), {}, None),
    ("add", ("gfx1030", ROCM, 64, K64), {}, "default (binaries/add-gfx1030-64.hsaco)"),
    ("add", ("gfx1031", ROCM, 64, K64), {}, "default (binaries/add-gfx10-3-generic-64.hsaco)"),
    ("add", ("gfx1100", ROCM, 64, K64), {}, None),
    ("sized", ("gfx1010", PAL, 64, K64), {"SIZE": 256}, None),
    ("sized", ("gfx1010", PAL, 64, K64), {}, None),
    ("sized", ("gfx1010", PAL, 64, K64), {"SIZE": 256, "TEXT": "x"},
     "SIZE_256-TEXT_x (binaries/sized-SIZE_256-TEXT_x-gfx1010-64.hsaco)"),
    ("sized", ("gfx1010", PAL, 64, K64), {"TEXT": SPECIAL_TEXT, "SIZE": 64},
     f"SIZE_64-TEXT_{SPECIAL_TEXT} (binaries/sized-SIZE_64-TEXT_a_b_n_é_s-gfx1010-64.hsaco)"),
    ("sized", ("gfx1010", PAL, 64, K64), {"SIZE": 25}, None),
    ("absent", ("gfx1010", PAL, 64, K64), {}, None),
]  # fmt: skip
RADEON_VII = VECTORS[0][1]


@pytest.fixture(scope="module")
def builds(clang19, tmp_path_factory):
    directory = tmp_path_factory.mktemp("loaders")
    targets = '["gfx803", "gfx900", "gfx908:xnack-", "gfx90a", "gfx90a:xnack+", "gfx1030", "gfx10-3-generic"]'
    config = {
        "add": f'targets = {targets}\n[program.add]\nsources = ["add.cl"]',
        "sized": 'targets = ["gfx1010"]\n[program.sized]\nsources = ["add.cl"]\n'
        f"matrix = {{ SIZE = [64, 256], TEXT = ['x', '{SPECIAL_TEXT}'] }}",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLFORGE_CACHE_DIR", str(directory / "cache"))
        example = build_project(
            shutil.copytree(EXAMPLE, directory / "example", ignore=lambda *_: ["build"]), clang19
        )
        add, sized = (
            build_project(write_project(directory / name, {"add.cl": ADD, "clforge.toml": text}), clang19)
            for name, text in config.items()
        )
    containers = {("gfx900", 64): make_hsail(), ("gfx900", 32): make_hsail(32), ("gfx803", 32): make_amdil()}
    return example, add, sized, make_driver_build(add, add.with_name("windows"), containers)


@pytest.fixture(scope="module")
def release(builds, tmp_path_factory):
    """The Windows build names gfx803 at 64 bits too, and has nothing for it."""

    @cache
    def make_release(embed=False):
        archive = tmp_path_factory.mktemp("release") / "test.zip"
        result = clforge.package(*builds, out=archive, name="test", embed=embed, allow_partial=True)
        assert [gap.message.partition(". ")[0] for gap in result.gaps] == [
            "Nothing covers add on gfx803, windows, 64-bit"
        ]
        return unpack_archive(archive)

    return make_release


@pytest.fixture(scope="module")
def example(builds, tmp_path_factory):
    archive = tmp_path_factory.mktemp("example") / "histogram.tar.gz"
    clforge.package(builds[0], out=archive)
    return unpack_archive(archive)


@cache
def compile_host(directory, source, *flags, compiler="gcc"):
    require(
        shutil.which(compiler) and Path("/usr/include/CL/cl.h").exists(), f"{compiler} and OpenCL's headers"
    )
    require("-m32" not in flags or Path("/usr/lib32/crt1.o").exists(), "gcc-multilib")
    program = directory / f"{source.stem}{zlib.crc32(repr(flags).encode())}"
    language = ("-x", "c++", "-std=c++11") if compiler == "g++" else ("-std=c99",)
    command = [compiler, *language, *STRICT, f"-I{directory}", source, *flags, "-o", program]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return program


def compile_test_host(directory, *flags, **options):
    return compile_host(directory, ROOT / "tests" / "loader_host.c", *flags, **options)


def run_command(*command, **environment):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_python_log(loader, program, device, defines):
    try:
        return loader.select(loader.Device(*device), program, defines).log
    except loader.LoadError as error:
        return str(error)


def get_chosen(log):
    last = log.splitlines()[-1]
    return last.removesuffix(": chosen") if last.endswith(": chosen") else None


@pytest.mark.parametrize(("program", "device", "defines", "expected"), VECTORS)
def test_python_loader_passes_the_vectors(release, program, device, defines, expected):
    assert (
        get_chosen(get_python_log(import_file(release() / "test_kernels.py"), program, device, defines))
        == expected
    )


@pytest.mark.parametrize("width", ["-m64", "-m32"])
def test_c_loader_passes_the_vectors_with_the_same_log(release, width):
    host, loader = compile_test_host(release(), width, *SANITIZED), import_file(release() / "test_kernels.py")
    for program, device, defines, expected in VECTORS:
        requested = [f"{name}={value}" for name, value in defines.items()]
        log = run_command(host, "select", ".", program, *device, *requested)
        assert get_chosen(log) == expected
        assert log == get_python_log(loader, program, device, defines)


def test_loader_log_gives_the_reason_for_each_candidate(release):
    assert get_python_log(
        import_file(release() / "test_kernels.py"), "histogram", ("gfx906", HSAIL, 64, K32), {}
    ) == (
        "gfx906: hsail driver, 64-bit addresses, 32768 bytes of local memory\n"
        "fast (binaries/histogram-fast-gfx906-64.hsaco): this driver does not load its format\n"
        "small (binaries/histogram-small-gfx906-64.hsaco): this driver does not load its format\n"
        "fast (source/histogram.cl): needs 65536 bytes of local memory\n"
        "small (source/histogram.cl): chosen\n"
    )


def test_loader_refuses_a_request_that_omits_a_matrix_define(release):
    loader = import_file(release() / "test_kernels.py")
    log = get_python_log(loader, "sized", ("gfx1010", PAL, 64, K64), {"SIZE": 64})
    assert log.endswith("sized was built for several values of TEXT. Request one.\n")


def test_c_loader_compiles_for_msvc_without_deprecated_functions(release, tmp_path):
    """MinGW's headers, with the deprecation that MSVC's /sdl makes an error."""
    compiler = require(shutil.which("x86_64-w64-mingw32-gcc"), "gcc-mingw-w64-x86-64-win32")
    (tmp_path / "CL").symlink_to("/usr/include/CL")
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "share", "CL/cl"))
    poison = "#pragma GCC poison fopen sprintf strcpy strcat strncpy getenv\n#define _MSC_VER 1940\n"
    write_project(
        tmp_path,
        {"host.c": f'#define CL_TARGET_OPENCL_VERSION 120\n{includes}{poison}#include "test_kernels.h"\n'},
    )
    run_command(
        compiler, "-Wall", "-Werror", "-fsyntax-only", f"-I{tmp_path}", f"-I{release()}", tmp_path / "host.c"
    )


def test_coverage_matches_the_loader_choices(release):
    loader, catalog = import_file(release() / "test_kernels.py"), clforge.load_catalog()
    rows = decode_index((release() / "index.json").read_bytes()).coverage
    checked = [row for row in rows if row.served_by != "no-driver" and "generic" not in row.target]
    for row in checked:
        limits = catalog[row.target.partition(":")[0]].runtimes[row.runtime]
        legacy = "hsa" not in limits.containers
        name, driver = (row.target, HSAIL if legacy else ROCM if row.runtime == "rocm" else PAL)
        if "amdil" in limits.containers:
            name, driver = "Ellesmere", GSL
        log = get_python_log(
            loader, row.program, (name, driver, row.bits if legacy else 64, limits.lds_bytes), row.matrix
        )
        directory = {"binary": "binaries", "source": "source"}.get(row.served_by)
        assert (get_chosen(log) or "None (None/").startswith(f"{row.variant} ({directory}/"), row
    assert {row.served_by for row in checked} == {"binary", "source", "nothing"}


@pytest.mark.parametrize(
    ("failures", "expected", "reason"),
    [
        ("", "fast (binaries/histogram-fast-gfx906-64.hsaco)", "chosen"),
        ("c", "small (binaries/histogram-small-gfx906-64.hsaco)", "creating the program failed with -42"),
        ("b", "small (binaries/histogram-small-gfx906-64.hsaco)", "clBuildProgram failed with -11"),
        ("kk", "fast (source/histogram.cl)", "clCreateKernel(histogram) failed with -6"),
        ("ckl", "small (source/histogram.cl)", "needs 1048576 bytes of local memory"),
        ("bbbb", None, "Nothing in this release runs on the device."),
    ],
)
@pytest.mark.parametrize("width", ["-m64", "-m32"])
def test_c_loader_falls_back_after_each_failure(release, width, failures, expected, reason):
    log = run_command(
        compile_test_host(release(), width, *SANITIZED),
        "load",
        release(),
        "histogram",
        *RADEON_VII,
        FAIL=failures,
    )
    assert get_chosen(log) == expected
    assert reason in log


def test_c_loader_embeds_files_and_compiles_as_cpp(release):
    host = compile_test_host(release(embed=True), "-O2", compiler="g++")
    binary = (release() / "binaries/histogram-fast-gfx906-64.hsaco").read_bytes()
    assert run_command(host, "load", "nowhere", "histogram", *RADEON_VII).startswith(
        f"binary {zlib.crc32(binary)}\n"
    )
    defines = b"#define LDS_KB 64\n#undef LDS_KB\n#define LDS_KB 16\n"
    source = defines + (release() / "source/histogram.cl").read_bytes()
    log = run_command(host, "load", "nowhere", "histogram", *RADEON_VII, "LDS_KB=16")
    assert log.startswith(f"source {zlib.crc32(source)}\n")


def test_two_c_loaders_compile_in_one_file_without_opencl(release, example, tmp_path):
    write_project(
        tmp_path,
        {
            "two.c": "#define TEST_NO_OPENCL\n#define HISTOGRAM_NO_OPENCL\n"
            '#include "test_kernels.h"\n#include "histogram_kernels.h"\n'
            "#ifdef CL_SUCCESS\n#error\n#endif\nint main(void) { return TEST_EMBEDDED + HISTOGRAM_EMBEDDED; }\n"
        },
    )
    run_command(compile_host(tmp_path, tmp_path / "two.c", f"-I{release()}", f"-I{example}"))


@pytest.fixture
def damaged(release, tmp_path):
    directory = shutil.copytree(release(), tmp_path / "damaged")
    fast = directory / "binaries/histogram-fast-gfx906-64.hsaco"
    fast.write_bytes(fast.read_bytes()[:-1] + b"\1")
    (directory / "binaries/histogram-small-gfx906-64.hsaco").unlink()
    return directory


def test_c_loader_gives_no_damaged_file_to_the_driver(release, damaged):
    log = run_command(
        compile_test_host(release(), "-m64", *SANITIZED), "load", damaged, "histogram", *RADEON_VII
    )
    assert log.startswith("source ")
    assert log.count("the file is missing or damaged") == 2


@pytest.fixture(scope="module")
def pocl(tmp_path_factory):

    require(Path("/etc/OpenCL/vendors/pocl.icd").exists(), "pocl-opencl-icd")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.mktemp("pocl")))
        (platform,) = (item for item in cl.get_platforms() if "Portable" in item.name)
        device = platform.get_devices()[0]
        yield cl.Context([device]), device


def test_example_hosts_get_source_on_pocl_and_the_right_result(example, pocl):
    host = compile_host(example, EXAMPLE / "host.c", "-lOpenCL", *SANITIZED)
    for output in (
        run_command(host, example, ASAN_OPTIONS="detect_leaks=0"),  # PoCL's own compiler leaks
        run_command(sys.executable, EXAMPLE / "host.py", example),
    ):
        assert output.endswith("fast (source/histogram.cl): chosen\nThe histogram is right.\n")


def test_python_loader_falls_back_from_binaries_that_pocl_refuses(example, pocl):
    loader = import_file(example / "histogram_kernels.py")
    choice = loader.load(*pocl, "histogram", description=loader.Device("gfx1010", PAL, 64, K32))
    assert "small-gfx1010-64.hsaco): clCreateProgramWithBinary failed: INVALID_BINARY" in choice.log
    assert (choice.is_source, choice.variant, choice.defines) == (True, "small", {"LDS_KB": "32"})
    assert import_file(EXAMPLE / "host.py").is_right(*pocl, choice.kernels["histogram"])


def test_python_loader_gives_no_damaged_file_to_the_driver(damaged, pocl):
    loader = import_file(damaged / "test_kernels.py")
    choice = loader.load(*pocl, "histogram", description=loader.Device(*RADEON_VII))
    assert choice.is_source
    assert choice.log.count("the file is missing or damaged") == 2


def test_loaders_leave_a_false_define_undefined(clang19, pocl, tmp_path):
    files = {
        "k.cl": "kernel void k(global int *out) {\n#ifdef FAST\n*out = N;\n#else\n*out = -N;\n#endif\n}\n",
        "clforge.toml": 'targets = ["gfx1010"]\nsource_fallback = true\n[program.k]\nsources = ["k.cl"]\n'
        "defines = { N = 1 }\nmatrix = { FAST = [true, false] }",
    }
    build = build_project(write_project(tmp_path, files), clang19)
    clforge.package(build, out=tmp_path / "test.zip", name="test")
    directory = unpack_archive(tmp_path / "test.zip")
    loader, device = import_file(directory / "test_kernels.py"), ("gfx1010", PAL, 64, K64)
    assert (
        loader.select(loader.Device(*device), "k", {"FAST": False}).file
        == "binaries/k-FAST_0-gfx1010-64.hsaco"
    )
    assert "several values of FAST" in get_python_log(loader, "k", device, {})
    host, queue = compile_test_host(directory, *SANITIZED), cl.CommandQueue(pocl[0])
    for defines, expected in (({"FAST": 0}, -1), ({"FAST": 0, "N": 7}, -7), ({"FAST": 1, "N": 16}, 16)):
        choice, output = loader.load(*pocl, "k", defines), array("i", [0])
        buffer = cl.Buffer(pocl[0], cl.mem_flags.WRITE_ONLY, 4)
        choice.kernels["k"](queue, (1,), None, buffer)
        cl.enqueue_copy(queue, output, buffer)
        assert output[0] == expected
        arguments = (f"{name}={value}" for name, value in defines.items())
        log = run_command(host, "load", directory, "k", "other", "", 64, K64, *arguments)
        assert log.startswith(f"source {zlib.crc32(choice.program.source.encode())}\n")


def test_python_loader_checks_local_memory_of_custom_defines(example, pocl):
    loader = import_file(example / "histogram_kernels.py")
    with pytest.raises(loader.LoadError, match="needs 16384 bytes of local memory"):
        loader.load(*pocl, "histogram", {"LDS_KB": 16}, description=loader.Device("other", "", 64, 8192))


def test_both_loaders_run_a_binary_on_pocl_once_it_has_every_kernel(example, pocl, tmp_path):
    """A release whose index offers PoCL its own binary: first as a variant that lacks a kernel."""
    source = import_file(example / "histogram_kernels.py").load(*pocl, "histogram")
    files = {"pocl.bin": source.program.binaries[0]}
    index = decode_index((example / "index.json").read_bytes())
    program = index.programs["histogram"]
    good = replace(program.candidates[0], variant="good", file="pocl.bin", drivers=("other",))
    bad = replace(good, variant="bad", kernels=("histogram", "absent"))
    program = replace(program, candidates=(bad, good), routes={"*": (), pocl[1].name.strip().lower(): (0, 1)})
    index = replace(index, files=describe_files(files), programs={"histogram": program})
    write_project(
        tmp_path, files | render_loaders(index, files, embed=False) | {"index.json": encode_index(index)}
    )
    for output in (
        run_command(compile_host(tmp_path, EXAMPLE / "host.c", "-lOpenCL"), tmp_path),
        run_command(sys.executable, EXAMPLE / "host.py", tmp_path),
    ):
        assert "bad (pocl.bin): clCreateKernel" in output
        assert output.endswith("good (pocl.bin): chosen\nThe histogram is right.\n")
