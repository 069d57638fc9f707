"""Compiles and assembles the code objects that the ISA tests read."""

import subprocess
from pathlib import Path

from clforge.catalog import load_catalog
from clforge.formats.reader import read_binary
from clforge.isa.analysis import analyze_disassembly
from clforge.isa.disassembler import disassemble

_DESCRIPTOR = """
.rodata
.p2align 6
.amdhsa_kernel main
  .amdhsa_next_free_vgpr 64
  .amdhsa_next_free_sgpr 64
  {settings}
.end_amdhsa_kernel
"""


def run_clang(toolchain, target, *arguments):
    command = [toolchain.path, "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", *map(str, arguments)]
    subprocess.run(command, check=True)


def compile_source(toolchain, target, source, output_path: Path, *options):
    source_path = output_path.with_suffix(".cl")
    source_path.write_text(source)
    libraries = f"--rocm-device-lib-path={toolchain.details['device_libs']}"
    internalize = ("-mllvm", "-amdgpu-internalize-symbols")
    run_clang(toolchain, target, "-O3", libraries, *internalize, *options, source_path, "-o", output_path)
    return output_path


def assemble_kernel(toolchain, target, code, directory: Path):
    """Returns a code object whose kernel `main` consists of `code`. GFX10 and later use wave32."""
    settings = ".amdhsa_wavefront_size32 1" if len(target) == 7 else ""
    settings += ".amdhsa_accum_offset 32" if target in ("gfx90a", "gfx942") else ""
    source_path, output_path = directory / "main.s", directory / "main.hsaco"
    source_path.write_text(
        f".text\n.globl main\n.p2align 8\n.type main,@function\nmain:\n{code}\n.Lend:\n.size main, .Lend-main\n"
        + _DESCRIPTOR.format(settings=settings)
    )
    run_clang(toolchain, target, source_path, "-o", output_path)
    return output_path


def analyze_binary(toolchain, path):
    """Returns the analysis of each function, by name."""
    kernels = read_binary(path.read_bytes(), load_catalog()).kernels
    functions = analyze_disassembly(disassemble(path, toolchain), kernels)
    return {function.result.name: function.result for function in functions}
