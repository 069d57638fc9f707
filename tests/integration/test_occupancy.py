"""clforge against LLVM's own figures: occupancy from the compiler, metadata from llvm-readelf."""

import random
import re
import subprocess

import pytest
import yaml

from clforge.catalog import load_catalog
from clforge.formats.occupancy import compute_occupancy
from clforge.formats.reader import read_binary
from clforge.model.binary import Kernel

CATALOG = load_catalog()
# One GPU for each distinct set of limits, and each mode that changes the result.
CONFIGURATIONS = [
    *([name] for name in ("gfx600", "gfx700", "gfx802", "gfx900", "gfx908", "gfx90a", "gfx950", "gfx1250")),
    *(
        [name, *mode]
        for name in ("gfx1010", "gfx1030", "gfx1100", "gfx1201")
        for mode in ([], ["-mwavefrontsize64", "-mcumode"])
    ),
    ["gfx1030", "-mcumode"],
    ["gfx1100", "-mwavefrontsize64"],
]


def generate_kernels(gpu, count, seed=0):
    """Kernels that reserve registers and local memory at random."""
    generator = random.Random(seed)
    for index in range(count):
        size = generator.choice([None, 32, 64, 96, 128, 192, 256, 320, 512, 1024])
        registers = [f"v{generator.randrange(generator.choice([24, 64 if (size or 0) > 256 else 256]))}"]
        registers.append(f"s{generator.randrange(88 if gpu.name in ('gfx802', 'gfx805') else 96)}")
        if "CDNA" in gpu.architectures[0]:
            registers.append(f"a{generator.randrange(32)}")
        element_count = generator.choice(
            [0, generator.randrange(1, 1024), generator.randrange(1, gpu.lds_bytes // 4)]
        )
        granule = gpu.lds_granule // 4  # clang 22 does not round up to it
        element_count = -(-element_count // granule) * granule
        yield f"""
        {f"__attribute__((reqd_work_group_size({size}, 1, 1)))" if size else ""}
        kernel void k{index}(global int *a) {{
            __asm volatile("" ::: {", ".join(f'"{name}"' for name in registers)});
            {f"volatile local int tile[{element_count}]; tile[*a] = 1;" if element_count else "*a = 1;"}
        }}"""


def compare_occupancy(clang, target, flags, directory, count):
    (directory / "k.cl").write_text("".join(generate_kernels(CATALOG[target], count)))
    command = [clang.path, "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-O1", f"-mcpu={target}", *flags]
    command += ["-Rpass-analysis=kernel-resource-usage", "k.cl", "-o", "k.hsaco"]
    log = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stderr
    binary = read_binary((directory / "k.hsaco").read_bytes(), CATALOG)
    expected = dict(re.findall(r"Function Name: (k\d+).*?Occupancy \[waves/SIMD\]: (\d+)", log, re.DOTALL))
    assert (len(expected), binary.findings) == (count, ())
    assert {kernel.name: str(kernel.occupancy) for kernel in binary.kernels} == expected

    notes = subprocess.run(
        [clang.find_tool("llvm-readelf"), "--notes", directory / "k.hsaco"], capture_output=True, text=True
    ).stdout
    metadata = yaml.load(notes[notes.index("---") : notes.index("\n...")], yaml.CSafeLoader)
    assert metadata["amdhsa.target"] == f"amdgcn-amd-amdhsa--{binary.target}"
    keys = (".name", ".vgpr_count", ".sgpr_count", ".group_segment_fixed_size", ".wavefront_size")
    assert [(k.name, k.vgprs, k.sgprs, k.lds_bytes, k.wave_size) for k in binary.kernels] == [
        tuple(kernel[key] for key in keys) for kernel in metadata["amdhsa.kernels"]
    ]


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=" ".join)
def test_compute_occupancy_matches_llvm(clang22, configuration, tmp_path):
    compare_occupancy(clang22, configuration[0], configuration[1:], tmp_path, count=30)


@pytest.mark.parametrize(
    ("target", "lds_bytes", "size", "expected"),
    [
        ("gfx900", 1700, 64, 8),
        ("gfx942", 21800, 256, 2),
        ("gfx1030", 21800, 256, 10),
        ("gfx1201", 21800, 256, 10),
    ],
)
def test_compute_occupancy_rounds_lds_up(target, lds_bytes, size, expected):
    """The expected values are clang 23's."""
    gpu = CATALOG[target]
    kernel = Kernel("k", vgprs=8, wave_size=gpu.wave_sizes[0], lds_bytes=lds_bytes, max_workgroup_size=size)
    assert compute_occupancy(kernel, gpu) == expected
