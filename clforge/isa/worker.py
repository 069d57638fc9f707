"""Analyzes a code object, in this process or in a child. Threads alone would share one interpreter lock."""

import gc
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from clforge.cache.store import make_cache_key
from clforge.isa.disassembler import disassemble, select_function_code
from clforge.isa.results import FunctionAnalysis
from clforge.model.binary import Kernel
from clforge.model.cell import Toolchain
from clforge.process import Runner, create_temporary_directory
from clforge.resources import PACKAGE
lazy from clforge.isa.analysis import analyze_disassembly


class AnalysisTask(Struct, frozen=True):
    path: str  # absolute
    toolchain: Toolchain
    kernels: tuple[Kernel, ...]
    kernel_names: tuple[str, ...] | None
    cache_key: str  # equal for binaries whose analysis is equal
    code_bytes: int


def create_task(
    path: Path,
    family: str,
    toolchain: Toolchain,
    kernels: Sequence[Kernel],
    kernel_names: Collection[str] | None,
) -> AnalysisTask:
    """Within a `family` of targets, equal bytes are equal instructions."""
    functions = select_function_code(path, kernel_names)
    code = [function._replace(address=function.address - functions[0].address) for function in functions]
    counts = [(kernel.name, kernel.vgprs, kernel.vgpr_spills) for kernel in kernels]
    return AnalysisTask(
        str(path.absolute()),
        toolchain,
        tuple(kernels),
        None if kernel_names is None else tuple(kernel_names),
        make_cache_key("isa", family, toolchain.fingerprint, code, counts),
        sum(len(function.code) for function in functions),
    )


def run_task(task: AnalysisTask, runner: Runner | None = None) -> tuple[FunctionAnalysis, ...]:
    disassembly = disassemble(Path(task.path), task.toolchain, runner, kernel_names=task.kernel_names)
    return tuple(function.result for function in analyze_disassembly(disassembly, task.kernels))


def run_task_in_child(task: AnalysisTask, runner: Runner) -> tuple[FunctionAnalysis, ...]:
    """A task that fails in the child runs again in this process, which raises its error."""
    with create_temporary_directory() as directory:
        task_path, result_path = Path(directory, "task"), Path(directory, "result")
        task_path.write_bytes(msgspec.msgpack.encode(task))
        command = (sys.executable, "-P", "-m", __name__, task_path, result_path)
        if runner.run(command, Path(directory), env={"PYTHONPATH": str(PACKAGE.parent)}).succeeded:
            return msgspec.msgpack.decode(result_path.read_bytes(), type=tuple[FunctionAnalysis, ...])
    return run_task(task, runner)


if __name__ == "__main__":
    gc.disable()
    _task = msgspec.msgpack.decode(Path(sys.argv[1]).read_bytes(), type=AnalysisTask)
    Path(sys.argv[2]).write_bytes(msgspec.msgpack.encode(run_task(_task)))
