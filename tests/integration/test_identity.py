"""Each binary is byte for byte what its one plain clang command writes."""

import shutil

import pytest

import clforge
from tests.building import (
    SCALE,
    TINY,
    assert_plain_bytes,
    get_locations,
    get_origins,
    get_statuses,
    read_artifact,
    write,
)
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("workspace")

IMAGING = """
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
kernel void tone(read_only image2d_t in, write_only image2d_t out, global atomic_t *clipped, float gamma) {
    local float sums[64];
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    float4 pixel = read_imagef(in, nearest, at);
    sums[get_local_id(0) % 64] = pow(pixel.y, gamma) / pixel.z;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (pixel.x > 1) atomic_inc(clipped);
    pixel.w = amd_bitalign(as_uint(pixel.x), as_uint(sums[at.y % 64]), 7u) + log(gamma);
    write_imagef(out, at, pixel);
}
""".replace("atomic_t", "int")


@pytest.mark.parametrize("name", ["clang15", "clang19", "clang22"])
def test_every_target_of_each_toolchain_matches_plain_clang(name, request):
    toolchain = request.getfixturevalue(name)
    write(
        "tone.cl",
        IMAGING.replace("read_imagef(in, nearest, at)", "vload4(at.x, (global float *)clipped)")
        .replace("write_imagef(out, at, pixel)", "vstore4(pixel, at.y, (global float *)clipped)")
        .replace("read_only image2d_t in, write_only image2d_t out, ", ""),
    )
    targets = [target for target in toolchain.targets if "generic" not in target]
    build = clforge.build(toolchains=[toolchain.path], targets=targets)
    assert {cell.target for cell in build.manifest.cells} == set(targets)
    assert get_origins(build).count("shared") >= 14
    assert_plain_bytes(build)


def test_image_kernel_and_example_match_plain_clang():
    shutil.copytree(
        ROOT / "examples" / "blur", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("build")
    )
    write("tone.cl", IMAGING)
    targets = ["gfx803", "gfx900", "gfx904", "gfx1010", "gfx1013", "gfx1100", "gfx1200", "gfx1201"]
    build = clforge.build("tone.cl", "blur.cl", targets=targets, defines={"RADIUS": 2})
    assert "shared" in get_origins(build)
    assert_plain_bytes(build)


def format_kernel(code, head=""):
    return f"{head}\nkernel void k(global int *p) {{\n{code}\n}}\n"


TARGET_DEPENDENT_SOURCES = {
    "macro": format_kernel("#ifdef __gfx1031__\n*p = 1;\n#else\n*p = 2;\n#endif"),
    "pasted macro": format_kernel(
        "#if PASTE(__gfx, 1031__)\n*p = 1;\n#else\n*p = 2;\n#endif", "#define PASTE(a, b) a##b"
    ),
    "pasted in a pragma": format_kernel(
        "#pragma unroll PASTE(TIMES_, A)\nfor (int i = 0; i < p[99]; i++) p[i] = i;",
        "#define PASTE(a, b) a##b\n#ifdef __gfx1031__\n#define TIMES_A 2\n#else\n#define TIMES_A 4\n#endif",
    ),
    "restored for a pragma": format_kernel(
        "#pragma unroll N\nfor (int i = 0; i < p[99]; i++) p[i] = i;",
        '#define N 2\n#pragma push_macro("N")\n#undef N\n#define N 4\n'
        '#ifdef __gfx1031__\n#pragma pop_macro("N")\n#endif',
    ),
    "header": format_kernel("*p = VALUE;", '#include "telling.h"'),
    "command line": format_kernel("#if FROM_FLAG\n*p = 1;\n#else\n*p = 2;\n#endif"),
    "processor name": format_kernel("*p = __amdgcn_processor__[6];"),
    "isa version": format_kernel("*p = __oclc_ISA_version;", "extern constant int __oclc_ISA_version;"),
    "isa comparison": format_kernel(
        "*p = __oclc_ISA_version > 10300;", "extern constant int __oclc_ISA_version;"
    ),
    "isa switch": format_kernel(
        "switch (__oclc_ISA_version) { case 10301: *p = 7; break; case 9000: p[1] = 1; }",
        "extern constant int __oclc_ISA_version;",
    ),
    "assembler symbol": format_kernel(
        '__asm volatile("v_mov_b32 %0, .amdgcn.gfx_generation_stepping" : "=v"(*p));'
    ),
}


@pytest.mark.parametrize("source", TARGET_DEPENDENT_SOURCES.values(), ids=TARGET_DEPENDENT_SOURCES)
def test_target_dependent_source_is_compiled_for_each_target(source):
    write("k.cl", source)
    write("telling.h", "#if defined(__gfx1031__)\n#define VALUE 1\n#else\n#define VALUE 2\n#endif\n")
    defines = {"FROM_FLAG": "__gfx1031__"} if "FROM_FLAG" in source else {}
    build = clforge.build(targets=["gfx1030", "gfx1031"], defines=defines)
    assert get_origins(build) == ["compiled", "compiled"]
    assert_plain_bytes(build)
    first, second = (read_artifact(build, cell) for cell in build.manifest.cells)
    assert sum(a != b for a, b in zip(first, second, strict=False)) > 2  # more than the name differs


@pytest.mark.parametrize(
    ("options", "status", "rule"), [("", "ok", "compile-warning"), ("-Werror", "failed", "compile-error")]
)
def test_warning_for_one_equivalent_target_is_not_shared(options, status, rule):
    write("k.cl", "#ifdef __gfx1031__\n#warning untested\n#endif\n" + TINY)
    build = clforge.build(targets=["gfx1030", "gfx1031", "gfx1032"], options=options)
    assert get_statuses(build) == ["ok", status, "ok"]
    assert [get_locations(cell) for cell in build.manifest.cells] == [[], [(rule, "k.cl", 2)], []]
    assert get_origins(build)[2] == "shared"


def test_linkers_warning_is_shown():
    write("k.cl", TINY)
    (finding,) = clforge.build(targets=["gfx900"], options="-Wl,-z,typo").manifest.cells[0].findings
    assert finding.message == "unknown -z value: typo"


@pytest.mark.parametrize("option", ["-gsplit-dwarf", "-grecord-command-line", "-frecord-gcc-switches"])
def test_option_that_records_a_temporary_path_is_refused(option):
    write("k.cl", TINY)
    with pytest.raises(clforge.UsageError, match=f"{option} would put"):
        clforge.build(targets=["gfx900"], options=f"-g {option}")


def test_shards_keep_the_equivalent_targets_of_each_toolchain_together(clang15, clang19):
    write("k.cl", TINY)
    flags = {"targets": ["gfx900", "gfx1200", "gfx1201"], "toolchains": [clang15.path, clang19.path]}
    shards = (clforge.build(dry_run=True, shard=(index, 3), **flags) for index in (1, 2, 3))
    targets = [sorted({cell.target for cell in shard.manifest.cells}) for shard in shards]
    assert targets == [["gfx1200", "gfx1201"], ["gfx900"], []]


def test_conditional_pairs_match_plain_clang():
    half = format_kernel("float x = vload_half(1, (global half *)p); *p = as_int(mad(x, x, as_float(*p)));")
    write("half.cl", half)
    write("fused.cl", half.replace("mad", "fma"))
    write("asks.cl", format_kernel("*p = __has_builtin(__builtin_amdgcn_image_bvh_intersect_ray) + 4;"))
    targets = ["gfx900", "gfx904", "gfx1010", "gfx1013"]
    assert_plain_bytes(clforge.build(targets=targets, options="-cl-denorms-are-zero -cl-mad-enable"))


@pytest.mark.parametrize(
    "flags",
    [
        {"options": "-g"},
        {"options": "-O0"},
        {"options": "-cl-std=CL2.0 -cl-fast-relaxed-math"},
        {"code_object_version": 4, "wave": 64, "cumode": True},
        {"targets": ["gfx900:xnack-", "gfx902:xnack-", "gfx909:xnack+", "gfx10-3-generic"]},
    ],
    ids=str,
)
def test_settings_match_plain_clang(flags):
    write("k.cl", TINY)
    assert_plain_bytes(clforge.build(**{"targets": ["gfx1030", "gfx1031"]} | flags))


def test_kernel_that_contains_its_target_name_matches_plain_clang():
    write("k.cl", format_kernel("*p = name[*p];", 'constant char name[] = "amdgcn-amd-amdhsa--gfx1030";'))
    assert_plain_bytes(clforge.build(targets=["gfx1030", "gfx1031"]))


def test_large_header_of_unused_code_is_parsed_once(tool_runs):
    unused = "static int f{0}(int x) {{\n" + "x = x * {0} + (x >> 3);\n" * 40 + "return x; }}\n"
    write("library.h", "".join(map(unused.format, range(500))))
    write(
        "k.cl",
        format_kernel(
            "#pragma unroll N\nfor (int i = 0; i < p[9]; i++) p[i] = f7(i);", '#include "library.h"'
        ),
    )
    build = clforge.build(targets=["gfx803", "gfx900", "gfx1010", "gfx1100"], defines={"N": 2}, jobs=1)
    compiles = [command for command in tool_runs if "-c" in command]
    assert len(compiles) == 4
    assert not any("k.cl" in command for command in compiles)
    assert all("-ivfsoverlay" in command for command in compiles)
    assert_plain_bytes(build)


def test_widths_and_variants_with_equal_code_compile_once(tool_runs):
    write("k.cl", SCALE)
    write(
        "clforge.toml",
        'targets = ["gfx900"]\nbits = [32, 64]\n[program.k]\nsources = ["k.cl"]\n'
        'matrix = { FACTOR = ["4", "(2+2)"], UNUSED = [1, 2] }',
    )
    build = clforge.build(cache=False, jobs=2)
    assert get_statuses(build) == ["ok"] * 8
    assert len([command for command in tool_runs if "-c" in command]) == 1
    assert_plain_bytes(build)


def test_target_macro_pasted_in_a_pragma_is_not_cached_across_targets():
    """Both sources give gfx900 the same IR, and the preprocessor leaves pragmas as they are."""
    for count in ("64", "PASTE(__AMDGCN_WAVEFRONT_, SIZE)"):
        loop = f"#pragma unroll {count}\nfor (int i = 0; i < p[99]; i++) p[i] = i;"
        write("k.cl", format_kernel(loop, "#define PASTE(a, b) a##b"))
        build = clforge.build("k.cl", targets=["gfx900", "gfx1030"])
    assert_plain_bytes(build)


def test_printf_in_cpp_for_opencl(clang22):
    write("k.cl", format_kernel('printf("%d", *p);'))
    assert_plain_bytes(
        clforge.build("k.cl", targets=["gfx900"], options="-cl-std=clc++", toolchains=[clang22.path])
    )
