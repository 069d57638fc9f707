"""One clang compile for one target, locally or on a worker."""

from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from clforge.backends.compiled import CompileResult, interpret_run
from clforge.llvm.command import Commands
from clforge.process import Limits, Runner


class ReducedInputs(Struct, frozen=True):
    """Smaller substitutes for the inputs of a compile. Each was verified to give the original's IR."""

    snapshot: Path | None = None
    libraries: dict[str, bytes] = {}
    overlay: Path | None = None  # makes clang read `libraries`

    def get_arguments(self, commands: Commands, target: str) -> tuple[str, ...]:
        source = (
            (*commands.headers.snapshot_flags, str(self.snapshot))
            if self.snapshot
            else commands.get_input_arguments(target)
        )
        return (*source, "-ivfsoverlay", str(self.overlay)) if self.overlay else source


def compile_target(
    commands: Commands,
    target: str,
    inputs: ReducedInputs,
    runner: Runner,
    working_directory: Path,
    temporary_directory: Path,
    limits: Limits,
) -> CompileResult:
    with TemporaryDirectory(dir=temporary_directory, ignore_cleanup_errors=True) as directory:
        object_file, output = Path(directory, "kernel.o"), Path(directory, "kernel.hsaco")
        clang = (
            *commands.get_compiler_command(target),
            *inputs.get_arguments(commands, target),
            "-fno-crash-diagnostics",
        )
        steps: list[tuple[str, ...]] = [(*clang, "-o", str(output))]
        if commands.can_link_separately:
            steps = [
                (*clang, *commands.language.object_arguments, "-o", str(object_file)),
                commands.get_link_command(target, object_file, output),
            ]
        runs = []
        for step in steps:
            runs.append(runner.run(step, working_directory, limits=limits, env={"TMPDIR": directory}))
            if not (runs[-1].succeeded and object_file.exists()):
                break
        log = "".join(run.stderr for run in runs).replace(str(object_file), object_file.name)
        return replace(
            interpret_run(runs[-1], limits, log.replace(f"{directory}/", "")),
            data=output.read_bytes() if runs[-1].succeeded and output.exists() else b"",
            seconds=sum(run.seconds for run in runs),
            peak_bytes=max(run.peak_bytes for run in runs),
        )
