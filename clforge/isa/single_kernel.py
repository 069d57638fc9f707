"""Compiles one kernel of a program alone, with line tables. The binary is for analysis, and is never shipped.

The front end runs on the whole source. `opt` then deletes all that the kernel does not use, which spares the
optimizer and the code generator the other kernels.
"""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from clforge.files import read_text
from clforge.llvm.command import Commands
from clforge.llvm.preprocess import get_dependency_arguments, parse_dependency_file
from clforge.process import Limits, Run, Runner
from clforge.source.language import HIP, TRIPLE
from clforge.source.names import get_identifier

_KERNEL_DEFINITION = re.compile(r'^define [^@]*\bamdgpu_kernel [^@]*@"?([^"(]+)', re.MULTILINE)


class SingleKernelCompiler:
    """Without a kernel name, or with a toolchain that has no `opt`, it compiles all kernels."""

    def __init__(self, commands: Commands, target: str, runner: Runner, temporary_directory: Path) -> None:
        self._commands, self._target, self._runner = commands, target, runner
        self._directory, self._optimizer = temporary_directory, commands.toolchain.find_tool("opt")
        self._module_path = temporary_directory / "module.bc"
        self.output_path = temporary_directory / "kernel.hsaco"

    def compile_kernel(self, kernel_name: str | None, project_directory: Path, limits: Limits) -> Run:
        """Returns the run of the step that failed, or of the last one."""
        for step in self._get_steps(kernel_name):
            run = self._runner.run(
                step, project_directory, limits=limits, env={"TMPDIR": str(self._directory)}
            )
            if not run.succeeded:
                break
        return run

    def list_inputs(self) -> list[str]:
        builtin = (*self._commands.headers.directories, self._commands.toolchain.details["headers"])
        files = (*self._commands.recipe.sources, *parse_dependency_file(self._directory / "inputs.d"))
        return [file for file in files if not file.startswith(builtin)]

    def list_kernels(self) -> list[str]:
        """Returns the symbols of all kernels in the source, including the deleted ones."""
        if not self._optimizer:
            return []
        text_path = self._directory / "module.ll"
        self._runner.run((self._optimizer, "-S", self._module_path), self._directory, stdout=text_path)
        return _KERNEL_DEFINITION.findall(read_text(text_path))

    def _get_steps(self, kernel_name: str | None) -> list[Sequence[str | Path]]:
        commands, target = self._commands, self._target
        compiler = (*commands.get_compiler_command(target), "-fno-crash-diagnostics")
        source = (
            *commands.get_input_arguments(target),
            *get_dependency_arguments(self._directory / "inputs.d"),
        )
        if not (self._optimizer and kernel_name):
            return [(*compiler, *source, "-w", "-o", self.output_path)]
        bitcode_path, object_path = self._directory / "kernel.bc", self._directory / "kernel.o"
        # The second pattern matches the C++ symbols of a function that `kernel_name` names unmangled.
        identifier, patterns = get_identifier(kernel_name), [glob.escape(kernel_name)]
        if not kernel_name.startswith("_Z"):
            patterns.append(f"_Z*{len(identifier)}{glob.escape(identifier)}*")
        # clang compiles no bitcode for an offload target, and only its HIP driver selects HIP's libraries.
        is_offloaded = commands.language is HIP
        steps: list[Sequence[str | Path]] = [
            (
                *commands.get_compiler_command(target, libraries=is_offloaded),
                *source,
                *("-fno-crash-diagnostics", "-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes"),
                *("-o", self._module_path),
            ),
            (
                *(self._optimizer, "-passes=internalize,globaldce", "--disable-verify"),
                *(f"-internalize-public-api-list={pattern}" for pattern in patterns),
                *(self._module_path, "-o", bitcode_path),
            ),
        ]
        if is_offloaded:
            offload_arguments = HIP.get_target_arguments(target)
            compiler = (
                *(argument for argument in compiler if argument not in offload_arguments),
                *("-target", TRIPLE, f"-mcpu={target}", "-nogpulib"),
            )
        backend = (*compiler, "-w", "-x", "ir", str(bitcode_path))
        if not commands.can_link_separately:
            return [*steps, (*backend, "-o", self.output_path)]
        link = commands.get_link_command(target, object_path, self.output_path)
        return [*steps, (*backend, "-c", "-o", object_path), link]
