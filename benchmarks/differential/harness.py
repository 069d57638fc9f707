"""Compiles a case for AMD GPUs, runs it in the emulator, and compares it with the references."""

import copy
import hashlib
import pickle
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import clforge
from benchmarks.differential.references import Launch, get_arrays
from clforge.llvm.headers import RUNTIME_HEADER


class Case(NamedTuple):
    """`compare(actual, expected, target)` maps the name of each result to the flags of its wrong elements."""

    name: str
    launch: Launch
    compare: Callable
    target_options: tuple[str, ...] = ()  # only for the AMD compiler


class Comparison(NamedTuple):
    name: str
    verdict: str  # such as `agrees`, `both report an error` or `DISAGREES`
    detail: str = ""


def compare_exactly(actual, expected, target):
    return {
        "": np.concatenate(
            [(a.view(np.uint8) != b.view(np.uint8)).ravel() for a, b in zip(actual, expected, strict=True)]
        )
    }


def _get_cache_path(directory, key, suffix):
    return Path(directory, hashlib.sha256(pickle.dumps(key)).hexdigest()[:24] + suffix)


def compile_launch(launch, toolchain, target, directory, options=()):
    """`target` may be followed by options, as in `gfx1100 -mwavefrontsize64`."""
    path = _get_cache_path(
        directory, repr((launch.source, launch.options, options, toolchain.name, target)), ".hsaco"
    )
    if not path.exists():
        path.with_suffix(".cl").write_text(launch.source)
        command = [
            *(
                toolchain.path,
                "-target",
                "amdgcn-amd-amdhsa",
                "-O3",
                "-cl-std=CL1.2",
                "-cl-kernel-arg-info",
                "-w",
            ),
            *(f"--rocm-device-lib-path={toolchain.details['device_libs']}", "-include", RUNTIME_HEADER),
            *("-mllvm", "-amdgpu-internalize-symbols", *f"-mcpu={target}".split(), *launch.options, *options),
        ]
        subprocess.run([*command, path.with_suffix(".cl"), "-o", path], check=True)
    return path


def run_emulator(launch, path, toolchain):
    """Returns the run, and the final buffers and images."""
    args = copy.deepcopy(launch.args)
    sizes = {"global_size": launch.global_size, "local_size": launch.local_size}
    return clforge.run_kernel(
        path, launch.kernel, args=args, toolchain=toolchain, max_steps=1_000_000, **sizes
    ), get_arrays(args)


def run_reference(reference, launch, directory):
    contents = [hashlib.sha256(array.tobytes()).hexdigest() for array in get_arrays(launch.args)]
    path = _get_cache_path(directory, repr((reference.name, launch, contents)), ".pickle")
    if not path.exists():
        path.write_bytes(pickle.dumps(reference.run(launch)))
    return pickle.loads(path.read_bytes())


def compare_case(case, toolchain, target, references, directory, *, stops_at_agreement=False):
    """Yields one comparison for each result. A value is right if either reference computes it."""
    path = compile_launch(case.launch, toolchain, target, directory, case.target_options)
    run, actual = run_emulator(case.launch, path, toolchain)
    errors = " ".join(finding.message for finding in run.findings if finding.severity == "error")[:400]
    if run.status == "timeout":
        yield Comparison(case.name, "exceeds the step limit", errors)
        return
    differences = []
    for reference in references:
        result = run_reference(reference, case.launch, directory)
        is_invalid = "Invalid" in result.errors or (result.arrays and result.errors)
        if is_invalid and reference.name == "oclgrind":
            if errors and run.status != "unsupported":
                yield Comparison(case.name, "both report an error")
                return
            detail = " ".join(result.errors.split())[:200]
            yield Comparison(case.name, "only Oclgrind reports an error", detail)
            continue
        if errors:
            yield Comparison(case.name, "DISAGREES", errors)
            return
        if result.arrays:
            with np.errstate(all="ignore"):
                differences.append(case.compare(actual, result.arrays, target))
            if stops_at_agreement and not any(flags.any() for flags in differences[-1].values()):
                break
    if not differences:
        yield Comparison(case.name, "no reference", result.errors[:200])
        return
    for name in differences[0]:
        flags = np.array([difference[name] for difference in differences])
        label, wrong = f"{case.name} {name}".strip(), flags.all(axis=0).nonzero()[0]
        if len(wrong):
            yield Comparison(
                label, "DISAGREES", f"{len(wrong)} of {flags.shape[1]} elements, from {wrong[:4].tolist()}"
            )
        else:
            yield Comparison(label, "agrees with one reference" if flags.any() else "agrees")
