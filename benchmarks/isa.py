"""The speed and coverage of `clforge isa`. docs/performance.md has the method and the current figures."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

import clforge
from benchmarks.sources import Source, load_sources
from clforge.llvm import discovery, managed
from clforge.process import Limits, Runner

TARGET = "gfx1030"
COVERAGE_TARGETS = ("gfx803", "gfx900", "gfx90a", "gfx1030", "gfx1100", "gfx1201")
LARGE_SOURCE = "m01400_a0-pure"
# A divergent loop and a divergent branch, in 20 instructions.
_BLOCK = """
    s_mov_b32 s0, 0
loop{n}:
    v_add_nc_u32 v{a}, {n}, v{a}
    v_alignbit_b32 v{b}, v{a}, v{b}, 7
    v_xor3_b32 v1, v{a}, v{b}, {n}
    v_cmp_gt_u32 vcc_lo, {n}, v1
    s_or_b32 s0, vcc_lo, s0
    s_andn2_b32 exec_lo, exec_lo, s0
    s_cbranch_execnz loop{n}
    s_or_b32 exec_lo, exec_lo, s0
    v_cmp_eq_u32 vcc_lo, {n}, v{b}
    s_and_saveexec_b32 s1, vcc_lo
    s_cbranch_execz end{n}
    global_load_dword v{a}, v0, s[4:5]
    s_waitcnt vmcnt(0)
    v_mul_lo_u32 v{b}, v{a}, {n}
end{n}:
    s_or_b32 exec_lo, exec_lo, s1
    v_add3_u32 v2, v{a}, v{b}, {n}
    v_xor_b32 v3, {n}, v2
    v_and_or_b32 v{a}, v3, {n}, v{b}
    global_store_dword v0, v{a}, s[4:5]
"""
_KERNEL = """
.globl main
.p2align 8
.type main,@function
main:
{body}
    s_endpgm
.size main, .-main
.rodata
.p2align 6
.amdhsa_kernel main
  .amdhsa_next_free_vgpr 128
  .amdhsa_next_free_sgpr 8
  .amdhsa_wavefront_size32 1
.end_amdhsa_kernel
"""


class Bench:
    """All times are CPU seconds of a process and its children."""

    def __init__(self, directory: Path, source_directory: Path, rounds: int) -> None:
        self._directory, self._source_directory, self._rounds = directory, source_directory, rounds
        self._toolchain = discovery.install_toolchain(managed.PINS[0], print)
        self._runner = Runner(Limits(seconds=3600))

    def measure_large_kernel(self) -> None:
        (source,) = load_sources(self._source_directory, [LARGE_SOURCE], None)
        compile_seconds = self._take_median(lambda: self._compile_source(source, TARGET))
        report = clforge.analyze_isa(self._directory / "k.hsaco", source_lines=False)
        functions = {row.name: row for kernel in report.kernels for row in (kernel, *kernel.callees)}
        instruction_count = sum(len(function.instructions) for function in functions.values())
        seconds = self._take_median(lambda: self._analyze_binary("--json"))
        print(
            f"{source.name}: {instruction_count:,} instructions; clang {compile_seconds:.2f} s, "
            f"isa --json {seconds:.2f} s ({seconds / compile_seconds:.0%})"
        )

    def measure_growth(self) -> None:
        for block_count in (250, 2_500, 10_000):
            body = "".join(_BLOCK.format(n=n, a=4 + n % 61, b=65 + n % 59) for n in range(block_count))
            (self._directory / "k.s").write_text(_KERNEL.format(body=body))
            self._run((*self._get_clang_command(TARGET), "k.s", "-o", "k.hsaco"))
            seconds = self._take_median(lambda: self._analyze_binary("--kernel", "main"))
            print(f"{20 * block_count:,} instructions: isa --kernel {seconds:.2f} s")

    def measure_watch(self) -> None:
        """Edits the kernels of median and of largest size, so that each save changes the code."""
        (source,) = load_sources(self._source_directory, ["basic"], None)
        plain_seconds = self._take_median(lambda: self._compile_source(source, TARGET))
        kernels = clforge.analyze_isa(
            self._directory / "k.hsaco", sort="instructions", source_lines=False
        ).kernels
        for kernel in (kernels[len(kernels) // 2], kernels[0]):
            cpu_seconds, wall_seconds = map(median, zip(*self._time_saves(source, kernel.name), strict=True))
            print(
                f"basic.cl, {kernel.name} ({len(kernel.instructions):,} instructions): clang {plain_seconds:.2f} s, "
                f"watch {cpu_seconds:.2f} s ({cpu_seconds / plain_seconds:.0%}), {wall_seconds:.2f} s after the save"
            )

    def measure_coverage(self) -> None:
        load_sources(self._source_directory, ["basic"], None)
        names = sorted(path.stem for path in self._source_directory.glob("usr/share/darktable/kernels/*.cl"))
        for target in COVERAGE_TARGETS:
            kernels = []
            for source in load_sources(self._source_directory, names, None):
                self._compile_source(source, target)
                kernels += clforge.analyze_isa(self._directory / "k.hsaco", source_lines=False).kernels
            counts = [(kernel.peak_live_vgprs or 0, kernel.vgprs or 0) for kernel in kernels]
            print(
                f"{target}: {len(kernels)} kernels, {sum(bool(kernel.unknown_reason) for kernel in kernels)} unknown, "
                f"{sum(peak > allocated for peak, allocated in counts)} over the allocation, "
                f"median peak {median(peak / allocated for peak, allocated in counts if allocated >= 16):.0%}"
            )

    def _time_saves(self, source: Source, kernel_name: str) -> Iterator[tuple[float, float]]:
        def wait_for_result() -> float:
            assert any("Watching" in line for line in process.stdout or ())
            return sum(psutil.Process(process.pid).cpu_times()[:4])

        (definition, *_) = re.finditer(rb"void\s+%b\s*\([^{]*\{" % kernel_name.encode(), source.text)
        position = definition.end()
        arguments = (
            "isa",
            "k.cl",
            "-k",
            kernel_name,
            "-t",
            TARGET,
            f"--options={shlex.join(source.options)}",
            "--watch",
        )
        with subprocess.Popen(
            (sys.executable, "-m", "clforge", *arguments),
            cwd=self._directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                previous_seconds = wait_for_result()
                for index in range(2 * self._rounds):
                    edit = b'__asm volatile("s_nop %d");' % index
                    (self._directory / "k.cl").write_bytes(
                        source.text[:position] + edit + source.text[position:]
                    )
                    start_time, seconds = time.monotonic(), wait_for_result()
                    yield seconds - previous_seconds, time.monotonic() - start_time
                    previous_seconds = seconds
            finally:
                process.terminate()

    def _take_median(self, measure: Callable[[], float]) -> float:
        return median(measure() for _ in range(self._rounds))

    def _get_clang_command(self, target: str) -> tuple[str, ...]:
        return self._toolchain.path, "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"

    def _compile_source(self, source: Source, target: str) -> float:
        (self._directory / "k.cl").write_bytes(source.text)
        flags = (
            "-O3",
            "-cl-std=CL1.2",
            "-mllvm",
            "-amdgpu-internalize-symbols",
            *source.options,
            *source.plain_options,
        )
        libraries = f"--rocm-device-lib-path={self._toolchain.details['device_libs']}"
        return self._run((*self._get_clang_command(target), *flags, libraries, "k.cl", "-o", "k.hsaco"))

    def _analyze_binary(self, *arguments: str) -> float:
        return self._run((sys.executable, "-m", "clforge", "isa", "k.hsaco", "--no-cache", *arguments))

    def _run(self, command: Sequence[str]) -> float:
        environment = {
            name: value for name, value in os.environ.items() if name.startswith(("CLFORGE_", "XDG_"))
        }
        run = self._runner.run(command, self._directory, env=environment, stdout=self._directory / ".output")
        assert run.succeeded, run.stderr
        return run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=("large", "growth", "watch", "coverage"))
    parser.add_argument("--corpus", type=Path, default=Path("build/corpus"), help="where packages unpack")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        os.environ["CLFORGE_CACHE_DIR"] = str(Path(directory, ".cache"))
        bench = Bench(Path(directory), arguments.corpus.absolute(), arguments.rounds)
        parts = {
            "large": bench.measure_large_kernel,
            "growth": bench.measure_growth,
            "watch": bench.measure_watch,
            "coverage": bench.measure_coverage,
        }
        for name in arguments.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
