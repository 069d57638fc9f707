"""A code object's kernels: the metadata of each, compared with its symbol, descriptor and code."""

from collections.abc import Iterator
from math import prod

from msgspec.structs import replace

from clforge.formats.descriptors import Descriptor, Descriptors
from clforge.formats.elf import Elf
from clforge.formats.errors import FormatError, FormatErrors, Symptom
from clforge.formats.machine_code import check_callee, check_code
from clforge.formats.metadata import KernelEntry
from clforge.formats.rules import INPUT_LIMIT, WRONG_TARGET
from clforge.model.binary import Argument, Kernel
from clforge.model.target import Target
from clforge.source.names import demangle

_ARGUMENT_KINDS = {"by_value", "global_buffer", "dynamic_shared_pointer", "sampler", "image", "pipe", "queue"}
_REQUIRED = (
    "kernarg_segment_size",
    "group_segment_fixed_size",
    "private_segment_fixed_size",
    "wavefront_size",
)


def read_kernels(
    elf: Elf, entries: list[KernelEntry], gpu: Target | None, errors: FormatErrors
) -> list[Kernel]:
    descriptors = Descriptors(elf)
    kernels: dict[str, Kernel] = {}
    for entry in entries:
        if entry.name in kernels:
            errors.append(_make_kernel_error(entry, "is in the metadata twice"))
            continue
        errors.extend(_check_entry(entry))
        kernels[entry.name] = kernel = _parse_kernel(entry)
        if not elf.symbols:  # already reported, once for all kernels
            continue
        try:
            descriptor = _find_descriptor(entry, descriptors)
        except FormatError as error:
            if error.finding.rule == INPUT_LIMIT.id:
                raise
            errors.append(FormatError(str(error), error.symptom, kernel=entry.name))
            continue
        kernels[entry.name] = with_descriptor(kernel, descriptor, gpu)
        errors.extend(_compare_with_descriptor(entry, descriptor, gpu))
    for name, code in descriptors.iter_callees():
        errors.extend(check_callee(name, code))
    symbols_with_metadata = {entry.symbol or f"{entry.name}.kd" for entry in entries}
    for name in descriptors.kernels:
        if name not in symbols_with_metadata:
            kernel_name = name.removesuffix(".kd")
            message = f"Kernel '{kernel_name}' has code, but no metadata that the runtime reads."
            errors.append(FormatError(message, Symptom.KERNEL_NAME, kernel=kernel_name))
    return list(kernels.values())


def with_descriptor(kernel: Kernel, descriptor: Descriptor, gpu: Target | None) -> Kernel:
    """The hardware reads the descriptor, so its values override those of the metadata."""
    return replace(
        kernel,
        vgprs=descriptor.vgprs if kernel.vgprs is None else kernel.vgprs,
        sgprs=descriptor.sgprs if kernel.sgprs is None else kernel.sgprs,
        lds_bytes=descriptor.lds_bytes,
        scratch_bytes=descriptor.scratch_bytes,
        wave_size=kernel.wave_size or descriptor.wave_size,
        cumode=not descriptor.wgp_mode if gpu and gpu.paired_cus else None,
        code_bytes=len(descriptor.code),
        dynamic_stack=kernel.dynamic_stack or descriptor.dynamic_stack,
    )


def _parse_kernel(entry: KernelEntry) -> Kernel:
    required = entry.reqd_workgroup_size
    return Kernel(
        entry.name,
        vgprs=entry.vgpr_count,
        sgprs=entry.sgpr_count,
        agprs=entry.agpr_count,
        lds_bytes=entry.group_segment_fixed_size,
        scratch_bytes=entry.private_segment_fixed_size,
        vgpr_spills=entry.vgpr_spill_count,
        sgpr_spills=entry.sgpr_spill_count,
        wave_size=entry.wavefront_size,
        max_workgroup_size=entry.max_flat_workgroup_size,
        required_workgroup_size=required if required and prod(required) else None,
        dynamic_stack=entry.uses_dynamic_stack,
        demangled_name=demangle(entry.name),
        arguments=tuple(
            Argument(argument.name, argument.type_name, argument.value_kind, argument.size)
            for argument in entry.args
            if not argument.value_kind.startswith("hidden_")
        ),
    )


def _find_descriptor(entry: KernelEntry, descriptors: Descriptors) -> Descriptor:
    if entry.symbol is None:
        raise _make_kernel_error(entry, "has no .symbol in its metadata", Symptom.LOADER)
    if (handle := entry.device_enqueue_symbol) and handle not in descriptors.names:
        raise _make_kernel_error(
            entry, f"is enqueued through '{handle}', which is not in the symbol table", Symptom.LOADER
        )
    symbol = descriptors.kernels.get(entry.symbol)
    if symbol is None:
        problem = (
            "not exported as a kernel" if entry.symbol in descriptors.names else "not in the symbol table"
        )
        raise _make_kernel_error(
            entry, f"has the descriptor '{entry.symbol}', which is {problem}", Symptom.LOADER
        )
    return descriptors.read(symbol)


def _check_entry(entry: KernelEntry) -> Iterator[FormatError]:
    if not entry.max_flat_workgroup_size:
        yield _make_kernel_error(entry, "has no .max_flat_workgroup_size in its metadata", Symptom.LOADER)
    for key in _REQUIRED:
        if getattr(entry, key) is None:
            yield _make_kernel_error(entry, f"has no .{key} in its metadata")
    end = 0
    for argument in entry.args:
        kind = argument.value_kind
        if kind not in _ARGUMENT_KINDS and not kind.startswith("hidden_"):
            yield _make_kernel_error(entry, f"has an argument of the unknown kind '{kind}'")
            return
        end = max(end, argument.offset + argument.size)
    if entry.kernarg_segment_size is not None and end > entry.kernarg_segment_size:
        yield _make_kernel_error(
            entry, f"has {end} bytes of arguments, and room for {entry.kernarg_segment_size}"
        )
    if entry.kernarg_segment_size and not entry.args:
        yield _make_kernel_error(entry, "has room for arguments, but its metadata lists none")


def _compare_with_descriptor(
    entry: KernelEntry, descriptor: Descriptor, gpu: Target | None
) -> Iterator[FormatError]:
    pairs = [
        ("LDS size", entry.group_segment_fixed_size, descriptor.lds_bytes),
        ("scratch size", entry.private_segment_fixed_size, descriptor.scratch_bytes),
        ("argument size", entry.kernarg_segment_size, descriptor.kernarg_bytes or entry.kernarg_segment_size),
    ]
    if gpu and len(gpu.wave_sizes) > 1:  # elsewhere the descriptor's bit is reserved
        pairs.append(("wave size", entry.wavefront_size, descriptor.wave_size))
    for description, declared, actual in pairs:
        if declared is not None and declared != actual:
            yield _make_kernel_error(
                entry, f"has the {description} {declared} in its metadata, and {actual} in its descriptor"
            )
    if gpu is None:
        return
    wave = entry.wavefront_size or gpu.wave_sizes[0]
    if wave not in gpu.wave_sizes:
        message = f"Kernel '{entry.name}' is wave{wave} code, which {gpu.name} in the header cannot run."
        yield FormatError(message, Symptom.UNNOTICED, WRONG_TARGET, kernel=entry.name)
    elif wave in gpu.vgpr_block and (entry.vgpr_count or 0) > (
        allocated := descriptor.vgpr_blocks * gpu.vgpr_block[wave]
    ):
        yield _make_kernel_error(
            entry, f"uses {entry.vgpr_count} VGPRs, and its descriptor allots {allocated}"
        )
    yield from check_code(entry.name, descriptor.code, gpu)


def _make_kernel_error(
    entry: KernelEntry, predicate: str, symptom: Symptom = Symptom.UNNOTICED
) -> FormatError:
    return FormatError(f"Kernel '{entry.name}' {predicate}.", symptom, kernel=entry.name)
