"""The emulator and Oclgrind side by side, in CPU time. docs/performance.md has the method and the figures."""

import argparse
import os
import random
import time
import tracemalloc
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.differential.corpora import iter_darktable_cases
from benchmarks.differential.harness import compile_launch, run_emulator, run_reference
from benchmarks.differential.references import Launch, Reference
from clforge.emulator import api
from clforge.llvm.discovery import choose_toolchain

SOURCE = """
#define ID get_global_id(0)
#define LID get_local_id(0)
kernel void saxpy(global float *y, global const float *x, int n) { y[ID] += n * x[ID]; }
kernel void reduce(global float *y, global const float *x, int n) {
    local float sums[256];
    sums[LID] = x[ID];
    for (int step = 128; step; step /= 2) { barrier(CLK_LOCAL_MEM_FENCE); if (LID < step) sums[LID] += sums[LID + step]; }
    if (!LID) y[get_group_id(0)] = sums[0];
}
kernel void multiply(global float *y, global const float *x, int n) {
    local float a[16][16], b[16][16];
    int column = ID, row = get_global_id(1), i = LID, j = get_local_id(1);
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        a[j][i] = x[row * n + start + i]; b[j][i] = x[(start + j) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += a[j][k] * b[k][i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[row * n + column] = sum;
}
kernel void hash(global float *y, global const float *x, int n) {
    uint h = ID;
    for (int i = 0; i < n; i++) { h = (h ^ h >> 15) * 0x2c1b3c6d + i; h = rotate(h, 13u) + (h >> 3); }
    y[ID] = h;
}
kernel void collatz(global float *y, global const float *x, int n) {
    uint count = 0;
    for (uint value = ID + 1; value != 1; count++) value = value & 1 ? 3 * value + 1 : value / 2;
    y[ID] = count;
}
kernel void iterate(global float *y, global const float *x, int n) {
    float value = x[ID];
    for (int i = 0; i < n; i++) value = value * 0.5f + x[(ID + i) % 64];
    y[ID] = value;
}
"""  # noqa: E501


def create_launch(kernel, global_size, local_size, n):
    x = np.random.default_rng(0).random(np.prod(global_size), np.float32)
    return Launch(SOURCE, kernel, global_size, local_size, [np.zeros_like(x), x, np.int32(n)])


def measure_emulator(launch, path, toolchain):
    """Returns the CPU time of a first call with its disassembler, and of a second call. Both copy the arguments."""
    api._programs.clear()
    seconds = []
    for _ in range(3):
        start = time.process_time() + sum(os.times()[2:4])
        run, _ = run_emulator(launch, path, toolchain)
        seconds.append(time.process_time() + sum(os.times()[2:4]) - start)
    return run, seconds[0], min(seconds[1:])


def print_table(title, launches, toolchain, options, oclgrind):
    print(f"{title}: launch alone (clforge, Oclgrind, ratio); with disassembly or compilation (the same)")
    ratios = []
    # Oclgrind runs last, since the CPU time of a worker that exits would count as the disassembler's.
    measurements = [
        measure_emulator(launch, compile_launch(launch, toolchain, options.target, options.cache), toolchain)
        for launch in launches
    ]
    for launch, (run, first, repeated) in zip(launches, measurements, strict=True):
        if run.status != "passed" or (reference := run_reference(oclgrind, launch, options.cache)).errors:
            print(f"  {launch.kernel:32} left out: these arguments give errors")
            continue
        total = reference.cpu_seconds + reference.build_cpu_seconds
        ratios.append((reference.cpu_seconds / repeated, total / first))
        figures = (
            f"{repeated:7.4f} {reference.cpu_seconds:6.2f} {ratios[-1][0]:6.1f}x {first:7.3f} {total:6.2f}"
        )
        print(f"  {launch.kernel:32} {figures} {ratios[-1][1]:6.1f}x", flush=True)
    print("  geometric means: {:.1f}x, {:.1f}x".format(*map(geometric_mean, zip(*ratios, strict=True))))


def print_scaling(toolchain, options):
    for count in (1 << 18, 10 << 18):
        launch = create_launch("reduce", (count,), (256,), 0)
        path = compile_launch(launch, toolchain, options.target, options.cache)
        _, _, seconds = measure_emulator(launch, path, toolchain)
        tracemalloc.start()
        run_emulator(launch, path, toolchain)
        print(
            f"reduce, {count:,} work-items: {seconds:.3f} s, peak {tracemalloc.get_traced_memory()[1] >> 20} MiB"
        )
        tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="keeps binaries and Oclgrind's results")
    parser.add_argument("--darktable", type=Path, help="its kernels; they replace the built-in ones")
    parser.add_argument("--target", default="gfx900")
    parser.add_argument("--seed", type=int, default=0, help="selects darktable's kernels")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--size", type=int, default=128, help="the width and height of darktable's launches")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    toolchain = choose_toolchain(None, [], download=True, notify=print)
    with Reference("oclgrind") as oclgrind:
        if options.darktable:
            cases = iter_darktable_cases(
                options.darktable, toolchain, options.target, options.cache, options.size
            )
            launches = [
                case.launch for case in random.Random(options.seed).sample(list(cases), options.count)
            ]
            print_table("darktable", launches, toolchain, options, oclgrind)
            return
        wide = [
            create_launch("saxpy", (1 << 18,), (256,), 2),
            create_launch("reduce", (1 << 18,), (256,), 0),
            create_launch("multiply", (128, 128), (16, 16), 128),
            create_launch("hash", (1 << 14,), (256,), 100),
            create_launch("collatz", (1 << 14,), (256,), 0),
        ]
        print_table("Wide launches", wide, toolchain, options, oclgrind)
        narrow = [create_launch(kernel, (64,), (64,), 20_000) for kernel in ("hash", "iterate")]
        print_table("One wavefront", narrow, toolchain, options, oclgrind)
    print_scaling(toolchain, options)


if __name__ == "__main__":
    main()
