"""Waves per SIMD, as LLVM computes them."""

from math import prod
from typing import Literal

from clforge.model.binary import Kernel
from clforge.model.target import Target

Resource = Literal["vgprs", "sgprs", "workgroup"]


def compute_occupancy(kernel: Kernel, gpu: Target) -> int | None:
    return min(compute_occupancy_limits(kernel, gpu).values(), default=None)


def count_arch_vgprs(kernel: Kernel, gpu: Target) -> int | None:
    """Without the AGPRs, which `kernel.vgprs` includes on a GPU with one register file for both."""
    is_unified = kernel.agprs and gpu.vgpr_file.get(64, 0) > 256
    return kernel.vgprs - (kernel.agprs or 0) if kernel.vgprs and is_unified else kernel.vgprs


def compute_occupancy_limits(kernel: Kernel, gpu: Target) -> dict[Resource, int]:
    """The waves that each resource allows; `workgroup` covers LDS and barriers. Empty if a value is unknown."""
    wave = kernel.wave_size
    if kernel.vgprs is None or wave is None or wave not in gpu.vgpr_file or wave not in gpu.vgpr_granule:
        return {}
    granule = gpu.vgpr_granule[wave]
    sgprs = kernel.sgprs or 0
    waves: dict[Resource, int] = {
        "vgprs": gpu.vgpr_file[wave] // (_divide_up(max(kernel.vgprs, 1), granule) * granule),
        "sgprs": min(
            (waves for min_sgprs, waves in gpu.sgpr_steps.items() if sgprs >= min_sgprs),
            default=gpu.max_waves,
        ),
        "workgroup": _compute_workgroup_limit(kernel, gpu, wave),
    }
    return {resource: max(1, min(count, gpu.max_waves)) for resource, count in waves.items()}


def _compute_workgroup_limit(kernel: Kernel, gpu: Target, wave: int) -> int:
    """For the size that the kernel requires, or else the largest that it allows."""
    size = prod(kernel.required_workgroup_size or (kernel.max_workgroup_size or 256,))
    share = 2 if kernel.cumode and gpu.paired_cus else 1  # in CU mode a group has half of a processor
    simds = 4 // share
    waves_per_group = _divide_up(max(size, 1), wave)
    groups = simds * gpu.max_waves // waves_per_group
    if waves_per_group > 1:
        groups = min(groups, 32 // share if gpu.paired_cus else 16)  # each needs a barrier
    if kernel.lds_bytes:
        allocated_bytes = _divide_up(kernel.lds_bytes, gpu.lds_granule) * gpu.lds_granule
        groups = min(groups, max(gpu.lds_per_cu // share, gpu.lds_bytes) // allocated_bytes)
    return _divide_up(groups * waves_per_group, simds)


def _divide_up(amount: int, unit: int) -> int:
    return -(-amount // unit)
