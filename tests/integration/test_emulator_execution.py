"""Launch state, cross-lane operations, calls, images, printf and HIP, on each generation."""

import hashlib
import re
from functools import cache

import numpy as np
import pytest

import clforge
from clforge import Image, Sampler
from clforge.emulator.loader import compute_kernel_digest, read_parameters
from tests.emulator_support import build_runner, get_rules

SOURCE = r"""
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#define ID get_global_id(0)
kernel void get_ids(global uint *out) {
    for (int d = 0; d < 3; d++) {
        global uint *row = out + (get_global_linear_id() * 3 + d) * 6;
        row[0] = get_global_id(d); row[1] = get_local_id(d); row[2] = get_group_id(d);
        row[3] = get_local_size(d); row[4] = get_num_groups(d); row[5] = get_global_size(d) * get_work_dim();
    }
}
kernel void scan(global int *out, global const int *in) {
    int v = in[ID];
    out += 6 * ID;
    out[0] = get_max_sub_group_size(); out[1] = sub_group_scan_inclusive_add(v); out[2] = sub_group_reduce_min(v);
    out[3] = sub_group_broadcast(v, 3); out[4] = work_group_scan_exclusive_add(v);
    if (v & 1) out[5] = __builtin_amdgcn_readfirstlane(v);
}
__attribute__((noinline)) int add_calls(int n, int *calls) { *calls += n; return 2 * n; }
__attribute__((noinline)) int call_twice(int n, int *calls) { return n ? add_calls(n, calls) + add_calls(1, calls) : 9; }
global int counters[2] = {0, 10};
global int *global selected = &counters[1];
kernel void call(global int *out) {
    local int shared[64];
    int own = 0, *calls = ID % 3 == 0 ? &own : ID % 3 == 1 ? (int *)&shared[ID] : (int *)&out[64 + ID];
    *calls = *selected;
    out[ID] = call_twice(ID % 4, calls) * 100;
    out[ID] += *calls;
}
kernel void index_registers(global int16 *values, int index) { int16 v = values[ID] * index; v[index] = v[index + 1] + 1; values[ID] = v; }
kernel void update_atomically(global uint *cells, global uint *old, global atomic_long *wide) {
    old[ID] = atomic_add(&cells[ID % 3], 2); old[128 + ID] = atomic_xchg(&cells[4], ID + 1);
    atomic_min((global int *)&cells[3], 50 - (int)ID); atomic_dec(&cells[5 + ID / 2]);
    __opencl_atomic_fetch_max(wide, (long)ID << 40, memory_order_relaxed, memory_scope_device);
}
kernel void halve(global float *values) { values[ID] *= 0.5f; }
kernel void print(float x) { printf("%d: %5.2f|%-4s|%#v2hlx|%c|%lu%%\n", (int)ID - 1, x, "a:b", (uint2)(10, 11), 'z', 1ul << 40); }
#define ROTATE(x, n) rotate(x, 32u - n)
kernel void hash_block(global uint *state, global const uint *block, constant uint *constants) {
    uint w[64], s[8];
    for (int i = 0; i < 8; i++) s[i] = state[i];
    #pragma unroll 4
    for (int i = 0; i < 64; i++) {
        w[i] = i < 16 ? as_uint(as_uchar4(block[i]).wzyx) : w[i - 16] + w[i - 7]
            + (ROTATE(w[i - 15], 7) ^ ROTATE(w[i - 15], 18) ^ w[i - 15] >> 3) + (ROTATE(w[i - 2], 17) ^ ROTATE(w[i - 2], 19) ^ w[i - 2] >> 10);
        uint t = s[7] + (ROTATE(s[4], 6) ^ ROTATE(s[4], 11) ^ ROTATE(s[4], 25)) + bitselect(s[6], s[5], s[4]) + constants[i] + w[i];
        uint u = (ROTATE(s[0], 2) ^ ROTATE(s[0], 13) ^ ROTATE(s[0], 22)) + bitselect(s[0], s[1], s[0] ^ s[2]);
        for (int j = 7; j; j--) s[j] = s[j - 1];
        s[4] += t; s[0] = t + u;
    }
    for (int i = 0; i < 8; i++) state[i] += s[i];
}
#ifndef __gfx942__
kernel void sample(read_only image2d_t image, sampler_t sampler, global const float2 *points, global float4 *out) {
    out[ID] = read_imagef(image, sampler, points[ID]);
}
kernel void fill(write_only image2d_t image) { write_imagef(image, (int2)((ushort)ID, (ushort)get_global_id(1)), ID); }
kernel void convert(read_only image3d_t volume, read_only image1d_buffer_t row, write_only image2d_array_t layers, global int *sizes) {
    const sampler_t sampler = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
    int4 p = (int4)(ID, get_global_id(1), get_global_id(2), 0);
    write_imagef(layers, p, read_imagef(volume, sampler, p) + read_imagei(row, p.x).x);
    *(global int4 *)sizes = get_image_dim(volume) + (int4)(0, 0, 0, get_image_array_size(layers));
    sizes[4] = get_image_channel_order(layers) == CLK_BGRA && get_image_channel_data_type(layers) == CLK_UNORM_INT8;
}
#endif
"""  # noqa: E501
HIP_SOURCE = r"""
#include <hip/hip_runtime.h>
struct Scale { float factor; int offset; };
extern "C" __global__ void reduce(const float *in, float *out, Scale scale, int count) {
    extern __shared__ float sums[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = i < count ? in[i] * scale.factor + scale.offset : 0;
    for (int distance = warpSize / 2; distance; distance /= 2) sum += __shfl_down(sum, distance);
    if (threadIdx.x % warpSize == 0) sums[threadIdx.x / warpSize] = sum;
    __syncthreads();
    if (threadIdx.x < blockDim.x / warpSize) atomicAdd(out, sums[threadIdx.x]);
}
__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
extern "C" __global__ void recurse(int *out) { out[threadIdx.x] = fibonacci(threadIdx.x); }
extern "C" __global__ void print(double x) { if (threadIdx.x % 64 == 1) printf("%s %d %.1f\n", "thread", threadIdx.x, x); }
"""  # noqa: E501
CONFIGURATIONS = [
    *(("clang19", target) for target in ("gfx803", "gfx900", "gfx942", "gfx1201")),
    ("clang19", "gfx1010", "-mwavefrontsize64", "-mcode-object-version=4"),
    ("clang22", "gfx11-generic", "-mcode-object-version=6", "-mwavefrontsize64"),
]


@pytest.fixture(scope="module")
def get_runner(request, tmp_path_factory):
    @cache
    def build(toolchain_name, target, *options):
        toolchain, directory = request.getfixturevalue(toolchain_name), tmp_path_factory.mktemp("execution")
        return build_runner(toolchain, target, SOURCE, directory, "-cl-std=CL2.0", *options)

    return build


@pytest.fixture(params=CONFIGURATIONS, ids=" ".join)
def runner(request, get_runner):
    return get_runner(*request.param)


@pytest.fixture(params=["gfx803", "gfx1201"])
def image_runner(request, get_runner):
    return get_runner("clang19", request.param)


def run_cleanly(runner, kernel, global_size, *args, **options):
    run = runner(kernel, global_size=global_size, args=args, **options)
    assert (run.status, run.findings) == ("passed", ())
    return run


@pytest.mark.parametrize("global_size", [(10, 6, 8), (11, 7, 5)])
def test_launch_gives_each_work_item_its_ids(runner, global_size):
    local_size, offset = np.array((5, 3, 4)), np.array((7, 0, 100))
    out = np.zeros((*global_size[::-1], 3, 6), np.uint32)
    run_cleanly(runner, "get_ids", global_size, out, local_size=local_size, global_offset=offset)
    ids, totals = np.stack(np.indices(global_size[::-1])[::-1], axis=-1), np.array(global_size)
    sizes = np.minimum(totals - ids // local_size * local_size, local_size)
    fields = (ids + offset, ids % local_size, ids // local_size, sizes, -(-totals // local_size), 3 * totals)
    assert (out == np.stack(np.broadcast_arrays(*fields), axis=-1)).all()


def test_cross_lane_operations_match_numpy(runner):
    values, out = np.random.default_rng(0).integers(-99, 99, 256, np.int32), np.zeros((256, 6), np.int32)
    run = runner("scan", global_size=256, local_size=128, args=[out, values])
    assert run.status == "passed", run.findings
    waves, groups = values.reshape(-1, out[0, 0]), values.reshape(2, 128)
    first_odd = waves[np.arange(len(waves)), (waves & 1).argmax(axis=1)][:, None]
    expected = (
        waves.cumsum(1),
        waves.min(1, keepdims=True),
        waves[:, 3:4],
        (groups.cumsum(1) - groups).reshape(waves.shape),
        first_odd * (waves & 1),
    )
    assert (out[:, 1:] == np.stack(np.broadcast_arrays(*expected), axis=-1).reshape(256, 5)).all()


def test_calls_follow_generic_pointers_and_relocations(runner):
    out = np.zeros(128, np.int32)
    run_cleanly(runner, "call", 64, out)
    assert (out[:64] == np.resize([910, 412, 613, 814], 64)).all()


def test_indexed_registers_move_the_selected_element(runner):
    values = np.arange(64 * 16, dtype=np.int32).reshape(64, 16)
    expected = 5 * values + 6 * (np.arange(16) == 5)
    run_cleanly(runner, "index_registers", 64, values, 5)
    assert (values == expected).all()


def test_atomics_are_serializable(runner):
    cells, old, wide = np.zeros(70, np.uint32), np.zeros(256, np.uint32), np.array([-1])
    run_cleanly(runner, "update_atomically", 128, cells, old, wide)
    assert sorted(old[:128:3]) == list(range(0, 86, 2))
    assert sorted([*old[128:], cells[4]]) == list(range(129))
    assert (*cells.view(np.int32)[[0, 1, 2, 3, 5, 68]], wide[0]) == (86, 86, 84, -77, -2, -2, 127 << 40)


@pytest.mark.parametrize(("target", "is_flushed"), [("gfx803", True), ("gfx900", False)])
def test_denormal_mode_follows_the_descriptor(get_runner, target, is_flushed):
    values = np.array([2**-126, -(2**-126), 2**-125], np.float32)
    run_cleanly(get_runner("clang19", target), "halve", 3, values)
    assert values.tolist() == ([0, 0, 2**-126] if is_flushed else [2**-127, -(2**-127), 2**-126])


def test_printf_output_is_returned(runner):
    lines = run_cleanly(runner, "print", 70, 1.5).output.splitlines()
    assert sorted(lines) == sorted(f"{x}:  1.50|a:b |0xa,0xb|z|1099511627776%" for x in range(-1, 69))


def test_sha256_kernel_gives_the_digest_of_hashlib(runner):
    primes = [x for x in range(2, 312) if all(x % y for y in range(2, x))]
    state, constants = (
        (np.array(primes[:n]) ** (1 / root) % 1 * 2**32).astype(np.uint32) for n, root in ((8, 2), (64, 3))
    )
    run_cleanly(
        runner,
        "hash_block",
        1,
        state,
        np.frombuffer(b"abc\x80".ljust(63, b"\0") + b"\x18", np.uint32),
        constants,
    )
    assert state.byteswap().tobytes() == hashlib.sha256(b"abc").digest()


@pytest.mark.parametrize(
    ("sampler", "x_values", "expected"),
    [
        (Sampler(), [-3, 0.9, 2, 7], [1, 1, 4, 4]),
        (Sampler(addressing="clamp"), [-0.1, 1.5, 3], [0, 2, 0]),
        (Sampler(filter="linear"), [0, 1, 2.25, 9], [1, 1.5, 3.5, 4]),
        (Sampler(True, "repeat"), [0.4, 0.7, 1.1, -0.1], [2, 4, 1, 4]),
        (Sampler(True, "mirrored_repeat"), [1.1, -0.1, 1.5], [4, 1, 2]),
        (Sampler(True, "repeat", "linear"), [0, 0.5], [2.5, 2]),
    ],
)
def test_sampler_addresses_and_filters_as_specified(image_runner, sampler, x_values, expected):
    points, out = np.array([(x, 0.5) for x in x_values], np.float32), np.zeros((len(x_values), 4), np.float32)
    run_cleanly(image_runner, "sample", len(out), np.array([[1, 2, 4]], np.float16), sampler, points, out)
    assert out.tolist() == [[value, 0, 0, 1] for value in expected]


def test_image_store_takes_16_bit_coordinates(image_runner):
    image = np.zeros((3, 4), np.float32)
    run_cleanly(image_runner, "fill", (4, 3), image)
    assert (image == np.arange(4)).all()


def test_images_convert_channels_and_report_writes_outside(image_runner):
    volume = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 4), np.uint8)
    layers, sizes, row = np.zeros_like(volume), np.zeros(5, np.int32), np.array([0, 0, -1, 1, 0], np.int16)
    args = Image(volume, channel_type="UNORM_INT8"), row, Image(layers, "BGRA", "UNORM_INT8"), sizes
    run_cleanly(image_runner, "convert", (4, 3, 2), *args)
    assert (layers == np.clip(volume[..., [2, 1, 0, 3]] + 255 * row[:4, None], 0, 255)).all()
    assert sizes.tolist() == [4, 3, 2, 2, 1]
    run = image_runner("convert", global_size=(5, 3, 2), args=args)
    assert "writes pixel (4, 0, 0) of 'layers', whose size is 4 x 3 x 2" in run.findings[0].message


@pytest.mark.parametrize(("target", "options"), [("gfx90a", ""), ("gfx1100", "-mprintf-kind=buffered")])
def test_run_kernel_runs_hip(workspace, target, options):
    (workspace / "kernels.hip").write_text(HIP_SOURCE)
    clforge.build("kernels.hip", targets=[target], options=options)
    (path,) = workspace.rglob("*.hsaco")
    assert [item.name for item in read_parameters(path, "reduce")] == ["in", "out", "scale", "count"]
    out, scale = np.zeros(1, np.float32), np.array((2, 1), "f4,i4")
    args = [np.arange(500, dtype=np.float32), out, scale, 500]
    run = clforge.run_kernel(path, "reduce", global_size=512, local_size=128, args=args, dynamic_lds_bytes=16)
    assert (get_rules(run), out[0]) == ([], 500**2)
    numbers = np.zeros(8, np.int32)
    run = clforge.run_kernel(path, "recurse", global_size=8, args=[numbers])
    assert (run.findings, numbers.tolist()) == ((), [0, 1, 1, 2, 3, 5, 8, 13])
    run = clforge.run_kernel(path, "print", global_size=128, args=[2.5])
    assert (run.findings, sorted(run.output.splitlines())) == ((), ["thread 1 2.5", "thread 65 2.5"])


def test_run_kernel_disassembles_with_the_release_that_compiled(workspace, clang19, clang22):
    source = "kernel void k(global char4 *v) { v[get_global_id(0)] = v[get_global_id(0)] < v[get_global_id(0)].yxwz; }"
    path, values = (
        build_runner(clang22, "gfx1100", source, workspace).args[0],
        np.array([1, 2, 4, 3], np.int8),
    )
    assert clforge.run_kernel(path, "k", global_size=1, args=[values]).status == "passed"
    assert values.tolist() == [-1, 0, 0, -1]
    assert (
        clforge.run_kernel(path, "k", global_size=1, args=[values], toolchain=clang19).status == "unsupported"
    )


def test_digest_is_equal_only_for_identical_code(clang19, tmp_path):
    def compute_digest(target, constant):
        source = f"kernel void k(global int *out) {{ *out = {constant}; }}"
        return compute_kernel_digest(build_runner(clang19, target, source, tmp_path).args[0], "k")

    digests = [
        compute_digest(*case) for case in (("gfx1030", 1), ("gfx1031", 1), ("gfx1030", 2), ("gfx1010", 1))
    ]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize(
    ("target", "body", "expected"),
    [
        ("gfx700", "*out = 1", "the instruction set of gfx700"),
        ("gfx908", "*out = __builtin_amdgcn_mfma_f32_4x4x1f32(1, 2, *out, 0, 0, 0)", "v_mfma_f32_4x4x1f32"),
    ],
)
def test_run_kernel_names_what_it_does_not_model(clang19, tmp_path, target, body, expected):
    runner = build_runner(clang19, target, f"kernel void k(global float4 *out) {{ {body}; }}", tmp_path)
    run = runner("k", global_size=1, args=[np.zeros(4, np.float32)])
    assert run.status == "unsupported"
    assert re.search(f"does not model .*{expected}", run.findings[0].message)
