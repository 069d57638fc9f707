"""Compiles the kernels that the emulator's tests run."""

from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import clforge
from clforge.llvm.headers import RUNTIME_HEADER
from tests.isa_support import compile_source


def build_runner(toolchain, target, source, directory, *options):
    """Returns `run_kernel`, bound to the compiled `source`."""
    path = Path(mkdtemp(dir=directory), "kernels.hsaco")
    compile_source(
        toolchain, target, source, path, "-cl-kernel-arg-info", "-include", RUNTIME_HEADER, *options
    )
    return partial(clforge.run_kernel, path, toolchain=toolchain)


def get_rules(run):
    return sorted({(finding.rule, finding.severity) for finding in run.findings})
