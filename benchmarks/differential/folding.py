"""Compares instructions with LLVM's constant folder, which shares no code with the emulator."""

import subprocess
from pathlib import Path

import numpy as np

from benchmarks.differential.functions import TYPES, create_operands, find_wrong_values
from benchmarks.differential.harness import Comparison, compile_launch, run_emulator
from benchmarks.differential.references import Launch

# The result type, the operand type, the call, and the error in ulps of an approximating instruction.
OPERATIONS = (
    ("uint", "uint", "__builtin_amdgcn_ubfe({a}, {b} & 15, {c} & 15)", 0),
    ("int", "uint", "__builtin_amdgcn_sbfe({a}, {b} & 15, {c} & 15)", 0),
    ("uint", "uint", "__builtin_amdgcn_perm({a}, {b}, {c} & 0x0f0f1f07)", 0),
    ("uint", "uint", "__builtin_amdgcn_alignbit({a}, {b}, {c})", 0),
    ("uint", "uint", "__builtin_bitreverse32({a})", 0),
    ("int", "int", "__builtin_elementwise_add_sat({a}, {b})", 0),
    ("uint", "ulong", "__builtin_ctzl({a} | 1ul << 63)", 0),
    ("uint", "ulong", "__builtin_clzl({a} | 1)", 0),
    ("float", "float", "__builtin_amdgcn_fmed3f({a}, 0.25f, 3.0f)", 0),
    ("float", "float", "__builtin_amdgcn_fractf({a})", 0),
    ("float", "float", "__builtin_amdgcn_sinf(__builtin_fminf(__builtin_fabsf({a}) + 0.01f, 200.0f))", 1),
    ("float", "float", "__builtin_amdgcn_cosf(__builtin_fminf(__builtin_fabsf({a}), 200.0f))", 1),
    ("float", "float", "__builtin_amdgcn_rcpf(__builtin_fminf(__builtin_fabsf({a}) + 1e-9f, 1e9f))", 0),
    ("float", "float", "__builtin_amdgcn_frexp_mantf({a})", 0),
    ("int", "float", "__builtin_amdgcn_frexp_expf({a})", 0),
    ("int", "float", "__builtin_amdgcn_classf({a}, as_uint({b}) >> 20 & 1023)", 0),
    ("uint", "float", "as_uint(__builtin_amdgcn_cvt_pkrtz({a}, {b}))", 0),
    ("float", "float", "__builtin_fmaf({a}, {b}, {c})", 0),
    ("float", "float", "__builtin_ldexpf({a}, as_int({b}) >> 23)", 0),
    ("double", "double", "__builtin_fma({a}, {b}, {c})", 0),
    ("double", "double", "{a} / {b}", 0),
    ("double", "double", "__builtin_amdgcn_fract({a})", 0),
    (
        "double",
        "double",
        "__builtin_amdgcn_trig_preop(__builtin_fmin(__builtin_fabs({a}), 1e308), as_ulong({b}) % 3)",
        0,
    ),
    ("float", "double", "(float){a}", 0),
)
_TYPE_SUFFIXES = {4: ("u", np.uint32), 8: ("ul", np.uint64)}


def compare_with_folder(toolchain, target, directory, step=1):
    """Compiles each call with constant operands, which LLVM folds, and with operands that the kernel loads."""
    operands = {t: [x[::step].copy() for x in create_operands(t)] for _, t, _, _ in OPERATIONS}
    count = len(operands["uint"][0])
    folded, computed = [], []
    for index, (result, t, call, _) in enumerate(OPERATIONS):
        suffix, bits = _TYPE_SUFFIXES[operands[t][0].itemsize]
        slot = f"((global {result} *)(out + {index * count}))"
        for row, values in enumerate(zip(*(x.view(bits) for x in operands[t]), strict=True)):
            constants = {name: f"as_{t}({value}{suffix})" for name, value in zip("abc", values, strict=True)}
            folded.append(f"{slot}[{row}] = {call.format(**constants)};")
        loads = {name: f"{t}s[{position * count} + i]" for position, name in enumerate("abc")}
        computed.append(f"{slot}[i] = {call.format(**loads)};")
    parameters = ", ".join(["volatile global ulong *out", *(f"global const {t} *{t}s" for t in operands)])
    args = [np.zeros(len(OPERATIONS) * count, np.uint64), *map(np.concatenate, operands.values())]
    outputs = []
    for body, size in ((folded, 1), (computed, count)):
        source = (
            f"kernel void main_kernel({parameters}) {{ size_t i = get_global_id(0);\n{'\n'.join(body)} }}"
        )
        launch = Launch(source.replace("((global", "((volatile global"), "main_kernel", (size,), (1,), args)
        path = compile_launch(launch, toolchain, target, directory)
        run, arrays = run_emulator(launch, path, toolchain)
        assert run.status == "passed", run.findings
        outputs.append(arrays[0].reshape(-1, count))
        if body is folded:
            _check_folded(toolchain, path)
    for (result, _, call, ulps), expected, actual in zip(OPERATIONS, *outputs, strict=True):
        values = (x.view(TYPES[result])[:count] for x in (actual, expected))
        with np.errstate(all="ignore"):
            wrong = find_wrong_values(*values, ulps, 1e-9 * ulps).nonzero()[0]
        yield Comparison(
            call,
            "DISAGREES" if len(wrong) else "agrees",
            f"elements {wrong[:8].tolist()}" if len(wrong) else "",
        )


def _check_folded(toolchain, path: Path):
    listing = subprocess.run(
        [toolchain.find_tool("llvm-objdump"), "-d", path], capture_output=True, text=True, check=True
    )
    opcodes = {line.split()[0] for line in listing.stdout.splitlines() if line.startswith("\t")}
    unfolded = [
        x for x in opcodes if any(part in x for part in ("_f32", "_f64", "perm", "bfe", "alignbit", "ffb"))
    ]
    assert not unfolded, f"LLVM did not fold {unfolded}"
