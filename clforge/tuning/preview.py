"""A temporary build in which each cell has only one kernel."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from clforge.backends.compiled import interpret_run
from clforge.catalog import Catalog
from clforge.files import hash_bytes, hash_file
from clforge.formats.reader import read_binary
from clforge.isa.single_kernel import SingleKernelCompiler
from clforge.isa.source_lines import add_line_tables
from clforge.llvm.command import Commands
from clforge.model.binary import Kernel
from clforge.model.manifest import Build, Outcome
from clforge.process import Limits, Runner, map_in_threads


def build_preview(planned: Build, kernel_name: str, directory: Path, jobs: int | None) -> Build:
    """Compiles the cells of a dry run into `directory`. No audit or source check runs."""
    manifest = planned.manifest
    runner = Runner(Limits(manifest.timeout, manifest.max_memory))
    compile_cell = partial(_compile_cell, planned, kernel_name, directory, runner)
    results = map_in_threads(compile_cell, manifest.cells, runner, jobs)
    inputs: dict[str, dict[str, str]] = {name: {} for name in manifest.programs}
    for program, file in {(cell.program, file) for cell, files in results for file in files}:
        with suppress(OSError):
            inputs[program][file] = hash_file(planned.project / file)
    programs = {name: replace(program, inputs=inputs[name]) for name, program in manifest.programs.items()}
    cells = tuple(cell for cell, _ in results)
    return Build(directory, replace(manifest, project=str(planned.project), programs=programs, cells=cells))


def _compile_cell(
    planned: Build, kernel_name: str, directory: Path, runner: Runner, cell: Outcome
) -> tuple[Outcome, list[str]]:
    """Returns the outcome, and the files that the compile read."""
    if cell.status == "unsupported":
        return cell, []
    manifest = planned.manifest
    commands = Commands(manifest.toolchains[cell.toolchain], add_line_tables(cell.recipe), manifest.targets)
    (directory / cell.id).mkdir()
    compiler = SingleKernelCompiler(commands, cell.target, runner, directory / cell.id)
    result = interpret_run(
        compiler.compile_kernel(kernel_name, planned.project, runner.limits), runner.limits
    )
    cell = replace(
        cell, status=result.status, findings=tuple(map(commands.headers.explain_finding, result.findings))
    )
    if result.status == "ok":
        binary = read_binary(data := compiler.output_path.read_bytes(), Catalog(manifest.targets.values()))
        cell = replace(
            cell,
            artifact=compiler.output_path.relative_to(directory).as_posix(),
            sha256=hash_bytes(data),
            binary_format=binary.format,
            # The message about a kernel that does not exist names those that do.
            kernels=binary.kernels or tuple(map(Kernel, compiler.list_kernels())),
        )
    return cell, compiler.list_inputs()
