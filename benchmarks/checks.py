"""Measures what the source checks add to the CPU time of a build with an empty cache.

Both parts are timed within one build, because the difference between two builds is smaller than their noise.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import clforge
from benchmarks.sources import Source, load_sources
from benchmarks.speed import SELECTORS, print_header, print_row
from clforge.checks.request import CheckRequest
from clforge.process import Run, Runner

_HIP = """#include <hip/hip_runtime.h>
__global__ void add_all(const float *in, float *out) {
    float sum = in[blockIdx.x * blockDim.x + threadIdx.x];
    for (int gap = warpSize / 2; gap; gap /= 2) sum += __shfl_down(sum, gap);
    if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}
"""


def measure_build(source: Source) -> tuple[float, float, int]:
    """The CPU seconds of the process and of the checks, with their imports and tools, and the number of analyses."""
    check_seconds: list[float] = []
    requests: list[CheckRequest] = []

    class TimedRunner(Runner):
        def run(self, *arguments: Any, **options: Any) -> Run:
            run = super().run(*arguments, **options)
            check_seconds.append(run.seconds)
            return run

    def analyze_source(request: CheckRequest, runner: Runner) -> object:
        start = time.thread_time()
        analysis = import_module("clforge.checks.analysis").analyze_source(
            request, TimedRunner(runner.limits)
        )
        check_seconds.append(time.thread_time() - start)
        requests.append(request)
        return analysis

    with (
        TemporaryDirectory() as directory,
        patch("clforge.engine.source_checks.analyze_source", analyze_source),
    ):
        os.chdir(directory)
        os.environ["CLFORGE_CACHE_DIR"] = f"{directory}/cache"
        path = Path("k.hip" if source.name == "hip" else "k.cl")
        path.write_bytes(source.text)
        clforge.build(path, targets=SELECTORS.split(","), options=source.options)
    return sum(os.times()[:4]), sum(check_seconds), len(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sources", nargs="+", default=[], metavar="NAME", help="such as tiny, filmic or hip"
    )
    parser.add_argument("--corpus", type=Path, default=Path("build/corpus"), help="where packages unpack")
    arguments = parser.parse_args()
    names = [name for name in arguments.sources if name != "hip"]
    sources = [Source("hip", _HIP.encode())] if "hip" in arguments.sources or not arguments.sources else []
    if names or not arguments.sources:
        sources += load_sources(arguments.corpus.absolute(), names, None)
    print_header("Source", "Build", "Checks", "Analyses", "Added")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for source, (total, checks, count) in zip(sources, pool.map(measure_build, sources), strict=True):
            print_row(
                source.name,
                f"{total:.1f} s",
                f"{checks:.2f} s",
                str(count),
                f"{checks / (total - checks):.1%}",
            )


if __name__ == "__main__":
    main()
