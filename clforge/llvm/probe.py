"""Verifies that a clang, its linker and a set of device libraries work together, and caches the result."""

import os
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from clforge.errors import MachineError
from clforge.files import hash_bytes, hash_file, write_atomically
from clforge.llvm import equivalence
from clforge.model.cell import Toolchain
from clforge.process import Limits, Run, Runner, count_usable_cores, create_temporary_directory
from clforge.resources import TEMPLATES, get_data_directory
from clforge.source.language import TRIPLE
from clforge.version import __version__
lazy from clforge.llvm import device_libs

_PROBE_VERSION = 3  # increment it when the probe's result changes
_KERNEL = "__kernel void probe(__global float *v) { v[get_global_id(0)] = sin(v[0]); }\n"
_LIBRARY_KERNEL, _EQUIVALENCE_KERNEL = (
    TEMPLATES / "probe" / name for name in ("libraries.cl", "equivalence.cl")
)
# Macros that change the language itself, whether or not a source names them.
_LANGUAGE_MACRO = re.compile(r"__opencl_c_|cl_|__BLOCKS__|__block$")


class ToolchainRejectedError(Exception):
    """A candidate cannot be used, for the reason given."""


class _CachedProbe(msgspec.Struct):
    file_signatures: dict[str, tuple[int, ...]]
    result: Toolchain | str  # or the reason for the rejection


def probe_toolchain(clang: Path, libraries: Path) -> Toolchain:
    """Raises ToolchainRejectedError. The probe runs again whenever one of the toolchain's files has changed."""
    identity = f"{__version__} {_PROBE_VERSION} {clang} {libraries} {os.environ.get('LD_LIBRARY_PATH')}"
    key = hash_bytes(os.fsencode(identity) + equivalence.TABLE_FILE.read_bytes())
    cache_path = get_data_directory() / "probes" / f"{key[:32]}.json"
    if not (probe := _load_cached_probe(cache_path)):
        with create_temporary_directory() as directory:
            try:
                probe = _Probe(clang, libraries, Path(directory)).run()
            except (OSError, MachineError) as error:
                raise ToolchainRejectedError(str(error)) from error
        with suppress(OSError):  # a read-only home only makes the next start slower
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(cache_path, msgspec.json.encode(probe))
    if isinstance(probe.result, str):
        raise ToolchainRejectedError(probe.result)
    return probe.result


def _load_cached_probe(path: Path) -> _CachedProbe | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        probe = msgspec.json.decode(path.read_bytes(), type=_CachedProbe)
        if all(_get_file_signature(file) == signature for file, signature in probe.file_signatures.items()):
            return probe
    return None


def _find_program(name: str) -> Path:
    """clang prints a program's path without `.exe`, and only its name if it is to be found on PATH."""
    return Path(shutil.which(name) or name)


def _get_file_signature(path: str | Path) -> tuple[int, ...]:
    status = os.stat(path)  # noqa: PTH116  (runs for about 80 files at every start)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class _Probe:
    def __init__(self, clang: Path, libraries: Path, directory: Path) -> None:
        self._clang, self._libraries, self._directory = clang, libraries, directory
        self._runner = Runner(Limits(seconds=60))
        (directory / "probe.cl").write_text(_KERNEL)

    def run(self) -> _CachedProbe:
        build = ("-mcpu=gfx900", "-O3", "probe.cl", "-o", "probe.hsaco")
        self._require_success(self._run_clang(*build), "cannot build a test kernel")
        if b"probe.kd" not in self._read_output("probe.hsaco"):
            raise ToolchainRejectedError("reports success on a test kernel, but writes no code object")
        plan = self._require_success(self._run_clang(*build, "-###"), "cannot show its commands").stderr
        banner = re.search(r"^(.*)clang version (\d\S*).*", plan, re.MULTILINE)
        steps = [shlex.split(line) for line in plan.splitlines() if line.startswith(' "')]
        if not banner or len(steps) < 2 or "-resource-dir" not in steps[0]:
            raise ToolchainRejectedError("does not print its commands as clang does")
        compiler, linker = _find_program(steps[0][0]).resolve(), _find_program(steps[-1][0])
        resources = Path(steps[0][steps[0].index("-resource-dir") + 1])
        files = [
            *(self._clang.resolve(), compiler, linker),
            *self._find_shared_libraries(compiler, linker),
            *map(Path, re.findall(r"^Configuration file: (.*)", plan, re.MULTILINE)),
            *sorted(resources.glob("include/opencl-c*.h")),
        ]
        watched_paths = [self._clang, compiler.parent, *files, self._libraries, *self._libraries.glob("*.bc")]
        file_signatures = {str(path): _get_file_signature(path) for path in watched_paths}
        if mismatch := self._fit_libraries():
            return _CachedProbe(file_signatures, f"does not fit the device libraries: {mismatch}")
        libraries = sorted(self._libraries.glob("*.bc"))
        file_signatures = {str(path): _get_file_signature(path) for path in libraries} | file_signatures
        with ThreadPoolExecutor(count_usable_cores()) as pool:
            digests = pool.map(hash_file, dict.fromkeys([*files, *libraries]))
            names = self._list_processors()
            macros = {
                name: found
                for name, found in zip(names, pool.map(self._read_macros, names), strict=True)
                if found
            }
            release = equivalence.parse_release(banner[0])
            is_verified = equivalence.verify_release(
                release, list(macros), lambda targets: pool.map(self._compile_equivalence_kernel, targets)
            )
        vendor, version = banner[1].strip(), banner[2].partition("-")[0]
        toolchain = Toolchain(
            name=f"{'rocm-' if vendor == 'AMD' else ''}clang-{version}",
            backend="clang",
            version=version,
            path=str(self._clang),
            fingerprint=hash_bytes("".join(digests).encode()),
            targets=tuple(macros),
            details={
                "vendor": vendor,
                "bin": str(compiler.parent),
                "device_libs": str(self._libraries),
                "headers": str(resources / "include"),
                "link": shlex.join([str(linker), *steps[-1][1:]]) if len(steps) == 2 else "",
                "linker": str(linker),
                "equivalence": release if is_verified else "",
                **_summarize_macros(macros),
            },
        )
        return _CachedProbe(file_signatures, toolchain)

    def _fit_libraries(self) -> str | None:
        """Why the libraries do not fit this clang. Those with older symbol names are replaced by a renamed copy."""

        def build_kernel(standard: str) -> Run:
            options = ("-mcpu=gfx900", "-O3", f"-cl-std={standard}", "-mllvm", "-amdgpu-internalize-symbols")
            return self._run_clang(*options, str(_LIBRARY_KERNEL), "-o", "libraries.hsaco")

        def has_call() -> bool:  # a call whose signature differs from the definition's is never inlined
            return b"async_work_group_copy" in self._read_output("libraries.hsaco")

        run, opencl_library = build_kernel("CL2.0"), self._libraries / "opencl.bc"
        if (
            "undefined" in run.stderr
            and device_libs.OLD_GENERIC_QUALIFIER.encode() in opencl_library.read_bytes()
        ):
            self._libraries = device_libs.adapt_libraries(self._libraries, self._convert_ir, self._directory)
            run = build_kernel("CL2.0")
        self._require_success(run, "cannot build OpenCL C 2.0 with the device libraries")
        # In clang 21 and 22 the type of an event depends on the standard, so no library fits both.
        if has_call() and build_kernel("CL1.2").succeeded and has_call():
            return "its async_work_group_copy has another signature; use libraries that this clang built"
        return None

    def _convert_ir(self, source: Path, output: Path) -> None:
        action = ("-S" if output.suffix == ".ll" else "-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes")
        command = (self._clang, "-target", TRIPLE, "-nogpulib", *action, "-x", "ir", source, "-o", output)
        self._require_success(self._runner.run(command, self._directory), "cannot adapt the device libraries")

    def _compile_equivalence_kernel(self, processor: str) -> bytes:
        options = ("-nogpulib", "-cl-no-stdinc", "-O3", "-c", str(_EQUIVALENCE_KERNEL))
        self._run_clang(f"-mcpu={processor}", *options, "-o", f"{processor}.o")
        return self._read_output(f"{processor}.o")

    def _read_output(self, filename: str) -> bytes:
        path = self._directory / filename
        return path.read_bytes() if path.exists() else b""

    def _run_clang(self, *arguments: str, version: int = 4) -> Run:
        flags = ("-x", "cl", "-target", TRIPLE, f"--rocm-device-lib-path={self._libraries}")
        options = (f"-mcode-object-version={version}", "-fno-crash-diagnostics")
        return self._runner.run((self._clang, *flags, *options, *arguments), self._directory)

    def _require_success(self, run: Run, failure: str) -> Run:
        if not run.succeeded:
            reason = re.search(r"error: (.*)", run.stderr) or re.search(r"(.+)", run.stderr)
            raise ToolchainRejectedError(f"{failure}: {reason[1] if reason else run.ending}")
        return run

    def _list_processors(self) -> list[str]:
        listing = self._run_clang("-nogpulib", "--print-supported-cpus")
        return re.findall(r"^\s*(gfx\S+)", listing.stderr + listing.stdout, re.MULTILINE)

    def _read_macros(self, processor: str) -> set[str]:
        """Empty where the compiler or the device libraries lack the processor."""
        flags = (f"-mcpu={processor}", "-cl-std=CL3.0", "-cl-no-stdinc", "-dM", "-E", "probe.cl")
        run = self._run_clang(*flags, version=6 if processor.endswith("generic") else 4)
        return {line.removeprefix("#define ") for line in run.stdout.splitlines()} if run.succeeded else set()

    def _find_shared_libraries(self, *programs: Path) -> list[Path]:
        """A distribution's clang is a small executable that loads these."""
        try:
            listing = self._runner.run(("ldd", *programs), self._directory).stdout
            found = [Path(path) for path in re.findall(r"=> (.+) \(0x", listing)]
        except MachineError:  # only Linux has ldd
            directories = (programs[0].parent, programs[0].parent.parent / "lib")
            found = [
                path
                for directory in directories
                for path in directory.glob("*")
                if path.suffix in (".dll", ".dylib")
            ]
        return sorted({path.resolve() for path in found if re.search("LLVM|clang|lld", path.name)})


def _summarize_macros(macros: dict[str, set[str]]) -> dict[str, str]:
    """Which predefined macros differ between processors, and which processors get another language."""
    differing = set.union(*macros.values()) - set.intersection(*macros.values()) if macros else set()
    language = {definition for definition in differing if _LANGUAGE_MACRO.match(definition.split()[0])}
    baseline = macros.get("gfx900", set()) & language
    return {
        "target_macros": " ".join(sorted({definition.split()[0] for definition in differing - language})),
        "other_dialects": " ".join(
            name for name, defined in macros.items() if defined & language != baseline
        ),
    }
