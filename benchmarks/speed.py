"""Compares clforge with plain clang. docs/performance.md has the method and the current figures."""

import argparse
import compileall
import heapq
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from benchmarks.sources import TINY, Source, load_sources
from clforge import load_build, load_catalog
from clforge.backends.base import ToolchainRequest
from clforge.backends.registry import get_backend
from clforge.process import Limits, Run, Runner, count_usable_cores
from clforge.resources import PACKAGE, get_data_directory

SELECTORS = "gfx803,gfx900..gfx90c,gfx942,gfx1010..gfx1036,gfx1100..gfx1152,gfx1200,gfx1201"
TARGETS = load_catalog().select(SELECTORS.split(","))
_CLFORGE = (sys.executable, "-m", "clforge")
_REPLAY = (sys.executable, "-m", "benchmarks.replay")
# Runs the command line, and then prints its own peak memory, without the compilers'.
_PRINT_PEAK_MEMORY = (
    "import atexit; from clforge.cli.app import main; "
    "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main()"
)


class Benchmark:
    def __init__(self, directory: Path, toolchain: str, round_count: int) -> None:
        self._directory, self._round_count = directory, round_count
        self._runner = Runner(Limits(seconds=7200, memory_bytes=1 << 40))
        self.toolchain = get_backend("clang").find_toolchain(ToolchainRequest(toolchain, (), True, print))
        for name in ("tmp", "recordings"):
            (directory / name).mkdir()

    def compare_speed(self, sources: list[Source]) -> None:
        print_header(
            "Source",
            "Plain clang",
            "Empty cache",
            "Ratio",
            "CPU ratio",
            "Comment",
            "One line",
            "Unchanged",
            "Error",
        )
        ratios = []
        for source in sources:
            rounds = [self._run_round(source) for _ in range(self._round_count)]
            one_line, cold, plain, unchanged, comment, error = map(get_median_run, zip(*rounds, strict=True))
            ratios.append(
                (
                    plain.wall_seconds / cold.wall_seconds,
                    plain.seconds / cold.seconds,
                    plain.wall_seconds / comment.wall_seconds,
                )
            )
            print_row(
                source.name,
                *(f"{run.wall_seconds:.2f} s, {run.peak_bytes >> 20} MiB" for run in (plain, cold)),
                *format_ratios(*ratios[-1]),
                f"{one_line.wall_seconds:.2f} s",
                *(f"{run.wall_seconds / one_line.wall_seconds:.1f}" for run in (unchanged, error)),
            )
        print_row(
            "Geometric mean",
            "",
            "",
            *format_ratios(*map(geometric_mean, zip(*ratios, strict=True))),
            "",
            "",
            "",
        )

    def compare_binaries(self, sources: list[Source]) -> None:
        """Each binary against the output of its cell's own command."""
        for source in sources:
            self._write_source(source.text)
            self._run_build(source, is_cold=True)
            build = load_build(self._directory / "build/clforge")
            commands = [(*cell.command[:-1], f"{cell.target}.plain") for cell in build.manifest.cells]
            with ThreadPoolExecutor(count_usable_cores()) as pool:
                list(pool.map(self._run_command, commands))
            for cell in build.manifest.cells:
                if (self._directory / f"{cell.target}.plain").read_bytes() != (
                    build.folder / str(cell.artifact)
                ).read_bytes():
                    sys.exit(f"{source.name} differs from plain clang on {cell.target}.")
            print(f"{source.name}: all {len(commands)} binaries are identical to plain clang's.", flush=True)

    def replay_builds(self, sources: list[Source]) -> None:
        """The baseline assigns the measured CPU time of each plain compile to the next free core, as xargs does."""
        print_header("Source", "Cores", "Plain clang", "clforge", "One line", "Difference", "First compile")
        for source in sources:
            one_line = self._measure_one_line().seconds
            self._write_source(source.text)
            replays = {core_count: self._replay_build(source, core_count) for core_count in (2, 16, 32)}
            durations = [
                self._run_command(self._get_plain_command(source, target)).seconds
                for target in self._list_built_targets()
            ]
            for core_count, (seconds, first_compile) in replays.items():
                finish_times = [0.0] * core_count
                for duration in durations:
                    heapq.heapreplace(finish_times, finish_times[0] + duration)
                plain = max(finish_times)
                times = (f"{value:.2f} s" for value in (plain, seconds, one_line))
                print_row(
                    source.name,
                    core_count,
                    *times,
                    f"{(seconds - plain) / one_line:+.1f}",
                    f"{first_compile / one_line:.1f}",
                )

    def measure_scaling(self, _sources: list[Source]) -> None:
        """Each variant is distinct code, for ten cells."""
        print_header("Cells", "Empty cache", "Unchanged")
        self._write_source(TINY.replace("+= 1", "+= STEP").encode())
        for variant_count in (100, 1000):
            (self._directory / "matrix.toml").write_text(
                'targets = ["gfx1030..gfx1034"]\nbits = [32, 64]\n[program.k]\nsources = ["k.cl"]\n'
                f"matrix = {{ STEP = {list(range(1, variant_count + 1))} }}"
            )
            self._clear_cache()
            command = (sys.executable, "-c", _PRINT_PEAK_MEMORY, "build", "--config", "matrix.toml")
            runs = [self._run_command((*command, "--toolchain", self.toolchain.path)) for _ in range(2)]
            print_row(
                variant_count * 10,
                *(f"{run.wall_seconds:.1f} s, {int(run.stdout.split()[-1]) >> 10} MiB" for run in runs),
            )

    def _run_round(self, source: Source) -> list[Run]:
        runs = [self._measure_one_line()]
        self._write_source(source.text)
        runs.append(self._run_build(source, is_cold=True))
        (self._directory / "targets").write_text("\n".join(self._list_built_targets()))
        xargs = ("xargs", "-a", "targets", f"-P{count_usable_cores()}", "-I@")
        runs += self._run_command((*xargs, *self._get_plain_command(source, "@"))), self._run_build(source)
        self._write_source(b"// An edit that moves every line.\n" + source.text)
        runs.append(self._run_build(source))
        self._write_source(source.text + b"\nint broken(;\n")
        return [*runs, self._run_build(source, exit_code=1)]

    def _replay_build(self, source: Source, core_count: int) -> tuple[float, float]:
        """The median seconds until the end and until the first compile, of the runs that recorded nothing."""
        results: list[tuple[float, float]] = []
        while len(results) < self._round_count:
            self._clear_cache()
            start_time = time.time()
            run = self._run_build(source, "-j", str(core_count), program=_REPLAY)
            missed_count, first_compile = map(float, run.stdout.split()[-2:])
            if not missed_count:
                results.append((run.wall_seconds, first_compile - start_time))
        return median(result[0] for result in results), median(result[1] for result in results)

    def _measure_one_line(self) -> Run:
        self._write_source(TINY.encode())
        return get_median_run(
            self._run_command(self._get_plain_command(Source("tiny", b""), "gfx1030")) for _ in range(5)
        )

    def _get_plain_command(self, source: Source, target: str) -> list[str]:
        if source.language == "hip":  # the recorded command, which names the same headers
            cell = load_build(self._directory / "build/clforge").manifest.cells[0]
            return [argument.replace(cell.target, target) for argument in cell.command[:-1]] + [
                f"{target}.hsaco"
            ]
        return [
            self.toolchain.path,
            *("-x", "cl", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-O3", "-cl-std=CL1.2"),
            *("-mllvm", "-amdgpu-internalize-symbols"),
            f"--rocm-device-lib-path={self.toolchain.details['device_libs']}",
            *(*source.options, *source.plain_options, "k.cl", "-o", f"{target}.hsaco"),
        ]

    def _list_built_targets(self) -> list[str]:
        return [cell.target for cell in load_build(self._directory / "build/clforge").manifest.cells]

    def _run_build(
        self,
        source: Source,
        *arguments: str,
        program: Sequence[str] = _CLFORGE,
        is_cold: bool = False,
        exit_code: int = 0,
    ) -> Run:
        if is_cold:
            self._clear_cache()
        flags = (
            "--toolchain",
            self.toolchain.path,
            "--targets",
            ",".join(_format_selector(target) for target in TARGETS if target in self.toolchain.targets),
            *("--language", source.language),
            "--options",
            shlex.join(source.options),
        )
        return self._run_command((*program, "build", "k.cl", *flags, *arguments), exit_code)

    def _run_command(self, command: Sequence[str], exit_code: int = 0) -> Run:
        directories = {
            "CLFORGE_CACHE_DIR": self._directory / "cache",
            "TMPDIR": self._directory / "tmp",
            "PYTHONPATH": PACKAGE.parent,
            "CLFORGE_DATA_DIR": get_data_directory(),
            "ROCM_DEVICE_LIB_PATH": self.toolchain.details["device_libs"],
        }
        run = self._runner.run(
            command, self._directory, env={name: str(path) for name, path in directories.items()}
        )
        if run.exit_code != exit_code:
            sys.exit(f"{shlex.join(command)} ended with {run.exit_code}:\n{run.stdout}{run.stderr}")
        return run

    def _write_source(self, text: bytes) -> None:
        (self._directory / "k.cl").write_bytes(text)

    def _clear_cache(self) -> None:
        for name in ("cache", "build"):
            shutil.rmtree(self._directory / name, ignore_errors=True)


def _format_selector(target: str) -> str:
    """As a pattern, a GPU without images is left out for an image kernel. The baseline then omits it too."""
    return f"{target}*" if target == "gfx942" else target


def get_median_run(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=lambda run: run.wall_seconds)
    return ordered[len(ordered) // 2]


def format_ratios(wall: float, cpu: float, comment: float) -> tuple[str, ...]:
    return f"{wall:.2f}x", f"{cpu:.2f}x", f"{comment:.0f}x"


def print_row(*values: object) -> None:
    print("|", " | ".join(map(str, values)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def main() -> None:
    parts = {
        "speed": Benchmark.compare_speed,
        "identity": Benchmark.compare_binaries,
        "replay": Benchmark.replay_builds,
        "scale": Benchmark.measure_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="speed")
    parser.add_argument("--toolchain", default="clang-19", help="a name or a path, as for clforge build")
    parser.add_argument(
        "--sources", nargs="+", default=[], metavar="NAME", help="such as tiny, filmic or hip-reduce"
    )
    parser.add_argument("--sample", type=int, metavar="SEED", help="draw sources outside the standard set")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--corpus", type=Path, default=Path("build/corpus"), help="where packages unpack")
    arguments = parser.parse_args()
    sources = load_sources(arguments.corpus.absolute(), arguments.sources, arguments.sample)
    for package in (PACKAGE, Path(__file__).parent):
        compileall.compile_dir(package, quiet=1)  # as pip does when it installs
    with TemporaryDirectory() as directory:
        benchmark = Benchmark(Path(directory), arguments.toolchain, arguments.rounds)
        print(f"{benchmark.toolchain.name}, {count_usable_cores()} cores, {len(TARGETS)} targets.")
        parts[arguments.part](benchmark, sources)


if __name__ == "__main__":
    main()
