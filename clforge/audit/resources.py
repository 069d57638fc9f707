"""Findings about what each kernel uses, whichever driver loads it."""

from collections.abc import Iterable, Iterator
from math import prod

from clforge.formats.rules import IMAGE_SUPPORT, LDS_LIMIT, SPILLS, STACK_LIMIT, WORKGROUP_LIMIT
from clforge.model.binary import Expectation, Kernel
from clforge.model.finding import Finding
from clforge.model.target import Target


def check_launch_limits(kernel: Kernel, gpu: Target, launch_size: int | None) -> Iterator[Finding]:
    """Errors for resources that exceed the limits of the GPU, under any driver."""
    name = kernel.name
    if (kernel.lds_bytes or 0) > gpu.lds_bytes:
        yield LDS_LIMIT.create_finding(describe_lds_excess(kernel, gpu.lds_bytes, "the GPU has"), kernel=name)
    scratch = gpu.scratch_bytes * gpu.wave_sizes[0] // (kernel.wave_size or gpu.wave_sizes[0])
    if (kernel.scratch_bytes or 0) > scratch:
        usage = f"Kernel '{kernel.display_name}' needs {kernel.scratch_bytes:,} bytes of scratch"
        message = f"{usage}; the limit is {scratch:,}."
        yield STACK_LIMIT.create_finding(message, kernel=name)
    required = prod(kernel.required_workgroup_size) if kernel.required_workgroup_size else None
    max_size = min(kernel.max_workgroup_size or gpu.max_workgroup_size, gpu.max_workgroup_size)
    if required and required > max_size:
        message = f"Kernel '{kernel.display_name}' requires work-groups of {required}, but can have at most {max_size}."
        yield WORKGROUP_LIMIT.create_finding(
            message, kernel=name, fix=f"Require at most {max_size} work-items."
        )
    elif launch_size and (launch_size != required if required else launch_size > max_size):
        allowed = f"exactly {required}" if required else f"at most {max_size}"
        message = f"Kernel '{kernel.display_name}' is launched with work-groups of {launch_size}, but takes {allowed}."
        yield WORKGROUP_LIMIT.create_finding(message, kernel=name)


def check_image_support(kernels: Iterable[Kernel], gpu: Target) -> Finding | None:
    if gpu.images or not (names := [kernel.name for kernel in kernels if kernel.takes_image]):
        return None
    others = f", as do {len(names) - 1} more" if len(names) > 1 else ""
    message = f"This GPU has no images, and kernel '{names[0]}' takes one{others}."
    return IMAGE_SUPPORT.create_finding(message, kernel=names[0])


def check_resource_usage(kernel: Kernel, expected: Expectation) -> Iterator[Finding]:
    name = kernel.name
    if kernel.vgpr_spills and expected.optimized:
        registers = f"{kernel.vgpr_spills} VGPR{'s' * (kernel.vgpr_spills > 1)}"
        yield SPILLS.create_finding(
            f"Kernel '{kernel.display_name}' spills {registers} to scratch.", kernel=name
        )
    if kernel.dynamic_stack:
        message = (
            f"Kernel '{kernel.display_name}' has a stack of unknown size; a work-item gets 16 KiB, unchecked."
        )
        yield STACK_LIMIT.create_finding(message, severity="warning", kernel=name)


def describe_lds_excess(kernel: Kernel, limit: int, limit_description: str) -> str:
    usage = f"Kernel '{kernel.display_name}' uses {kernel.lds_bytes:,} bytes of local memory"
    return f"{usage}; {limit_description} {limit:,}."
