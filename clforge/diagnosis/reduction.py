"""Shrinks a failing source with C-Vise, and writes a directory to attach to a compiler bug."""

import platform
import re
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from clforge.diagnosis.experiments import ExperimentRunner
from clforge.diagnosis.failure import Failure, get_failure_signature, is_still_failing
from clforge.diagnosis.outline import strip_line_markers
from clforge.errors import MachineError
from clforge.llvm.command import Commands
from clforge.llvm.headers import RUNTIME_HEADER
from clforge.process import Limits
from clforge.version import __version__

# Without these, a reducer can turn a valid program into one that reads uninitialized variables.
_STAY_VALID = ("-fsyntax-only", "-Werror=uninitialized", "-Werror=return-type", "-Werror=implicit-int")

_REDUCER_OPTIONS = ("--tidy", "--skip-key-off", "--shaddap", "--skip-interestingness-test-check")


class Reduction(Struct, frozen=True):
    directory: Path
    summary: str


def find_reducer() -> str:
    if not (path := shutil.which("cvise")):
        raise MachineError("--reduce needs C-Vise. Install it, for example with `apt install cvise`.")
    if re.search(r"[\s\"'`$&;|<>()\\*?\[]", gettempdir()):  # it gives its test's path to a shell, unquoted
        raise MachineError(
            f"C-Vise cannot work in {gettempdir()}. Set TMPDIR to a path without spaces or shell metacharacters."
        )
    return path


def reduce_source(experimenter: ExperimentRunner, texts: list[str]) -> Reduction | None:
    """Starts from the first of the preprocessed texts that fails. None if none does."""
    failure, runner = _describe_failure(experimenter), experimenter.context.runner
    source_name = _get_source_name(experimenter)
    header = RUNTIME_HEADER.read_text("latin-1").replace("#pragma clang system_header\n", "")
    with TemporaryDirectory(dir=experimenter.context.temporary_directory) as name:
        directory = Path(name)
        source = directory / source_name
        for start in (prefix + strip_line_markers(text) for text in texts for prefix in ("", header)):
            source.write_text(start, "latin-1")
            if first := failure.run_compiler(directory, runner):
                break
        else:
            return None
        ending = _run_reducer(experimenter, failure, directory)
        # An interrupted reducer can leave arbitrary indentation, and a source that it has not tested.
        if ending:
            source.write_text(re.sub(r"(?m)^\s+", "", source.read_text("latin-1")), "latin-1")
        last = failure.run_compiler(directory, runner)
        text = source.read_text("latin-1") if last else start
    report = _create_directory(experimenter.context.project.out / "diagnose", experimenter.cell.id)
    compiled = last or first
    messages = "".join(f"{finding.message}\n" for finding in compiled.findings if finding.severity == "error")
    (report / source_name).write_text(text, "latin-1")
    (report / "command.txt").write_text(shlex.join(failure.command) + "\n", "utf-8")
    (report / "versions.txt").write_text(_format_versions(experimenter), "utf-8")
    cost = f"{compiled.status} after {compiled.seconds:.1f} s, with a peak of {compiled.peak_bytes >> 20} MiB"
    (report / "log.txt").write_text(f"Result: {cost}\n{messages}\n{compiled.log}", "utf-8")
    kept = f"runs past {failure.limits.seconds:g} s" if failure.status == "timeout" else "fails the same way"
    sizes = f"from {len(strip_line_markers(texts[-1])):,} to {len(text):,} bytes"
    return Reduction(report, f"The preprocessed source went {sizes}, and still {kept}.{ending}")


def _get_source_name(experimenter: ExperimentRunner) -> str:
    return f"kernel{experimenter.commands.language.preprocessed_suffix}"


def _describe_failure(experimenter: ExperimentRunner) -> Failure:
    cell, baseline, limits = experimenter.cell, experimenter.baseline, experimenter.context.runner.limits
    recipe = experimenter.get_preprocessed_recipe(_get_source_name(experimenter))
    compiler = Commands(cell.toolchain, recipe, {cell.gpu.name: cell.gpu}).get_compiler_command(cell.target)
    command = (*compiler, "-fno-crash-diagnostics", *recipe.sources, "-o", "kernel.hsaco")
    if baseline.status in ("ok", "timeout"):  # each candidate that is kept costs this long
        seconds = round(min(experimenter.max_timeout, max(experimenter.timeout, experimenter.budget / 30)), 1)
        return Failure(command, replace(limits, seconds=seconds), "timeout", "limit-exceeded")
    return Failure(command, limits, baseline.status, get_failure_signature(baseline))


def _run_reducer(experimenter: ExperimentRunner, failure: Failure, directory: Path) -> str:
    """Returns a sentence on how the reducer ended, unless it simply finished."""
    context = experimenter.context
    description, script, temporary = directory / "failure", directory / "test.sh", directory / "tmp"
    description.write_bytes(msgspec.msgpack.encode(failure))  # JSON has no infinite limit
    package_parent = str(Path(__file__).parents[2])
    program = (
        f"import sys; sys.path.append({package_parent!r}); from {is_still_failing.__module__} import is_still_failing; "
        f"sys.exit(not is_still_failing({str(description)!r}))"
    )
    # Most candidates do not even parse, and the front end alone rejects those in a fraction of the time.
    parse = (*failure.command, *_STAY_VALID)
    is_valid = context.runner.run(parse, directory, limits=failure.limits).succeeded
    steps = [*([parse] if is_valid else []), (sys.executable, "-P", "-c", program)]
    script.write_text(f"#!/bin/sh\n{' && '.join(map(shlex.join, steps))}\n", "utf-8")
    script.chmod(0o700)
    temporary.mkdir()
    timeout = str(int(2 * failure.limits.seconds) + 30)
    options = ("--n", str(context.job_count), "--timeout", timeout, *_REDUCER_OPTIONS)
    memory_bytes = (context.job_count + 1) * (failure.limits.memory_bytes + (256 << 20))
    limits = Limits(
        experimenter.budget * (context.job_count + 1), memory_bytes, wall_seconds=experimenter.budget
    )
    command = (find_reducer(), *options, script, _get_source_name(experimenter))
    run = context.runner.run(
        command, directory, limits=limits, env={"TMPDIR": str(temporary), "LC_ALL": "C.UTF-8"}
    )
    if run.ending == "timeout":
        return " A larger --budget may shrink it further."
    last_line = (run.stdout + run.stderr).strip().rpartition("\n")[2]
    return "" if run.succeeded else f" C-Vise ended early: {last_line or run.ending}"


def _create_directory(parent: Path, name: str) -> Path:
    """An earlier report may have been edited, so none is overwritten."""
    directories = (parent / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    directory = next(directory for directory in directories if not directory.exists())
    directory.mkdir(parents=True)
    return directory


def _format_versions(experimenter: ExperimentRunner) -> str:
    toolchain, context = experimenter.cell.toolchain, experimenter.context
    linker = toolchain.details["linker"]
    banners = (
        context.runner.run((tool, "--version"), context.temporary_directory).stdout
        for tool in (toolchain.path, linker)
    )
    lines = (
        *(banner.strip() for banner in banners),
        f"Device libraries: {toolchain.details['device_libs']}",
        f"Target: {experimenter.cell.target}",
        f"Host: {platform.platform()}",
        f"clforge {__version__}",
    )
    return "\n".join(lines) + "\n"
