"""The metadata notes of a code object: MessagePack from version 3, YAML in version 2."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field
lazy import yaml

from clforge.formats import limits
from clforge.formats.elf import Elf
from clforge.formats.errors import FormatError, Symptom, check_limit, make_limit_error

Count = Annotated[int, Meta(ge=0, lt=1 << 32)]
Dimensions = tuple[Count, Count, Count]
_Capped = Meta(max_length=limits.TABLE_ENTRIES)


class ArgumentEntry(Struct, rename=".{}".format, gc=False):
    size: Count
    offset: Count
    value_kind: str
    name: str | None = None
    type_name: str | None = None
    address_space: str | None = None
    access: str | None = None
    is_const: bool = False
    pointee_align: Count = 1


class KernelEntry(Struct, rename=".{}".format, gc=False):
    """All but the name may be absent here, since drivers detect each missing key at a different step."""

    name: str
    symbol: str | None = None
    args: Annotated[list[ArgumentEntry], _Capped] = []
    kernarg_segment_size: Count | None = None
    group_segment_fixed_size: Count | None = None
    private_segment_fixed_size: Count | None = None
    wavefront_size: Count | None = None
    sgpr_count: Count | None = None
    vgpr_count: Count | None = None
    agpr_count: Count | None = None
    sgpr_spill_count: Count = 0
    vgpr_spill_count: Count = 0
    max_flat_workgroup_size: Count | None = None
    reqd_workgroup_size: Dimensions | None = None
    uses_dynamic_stack: bool = False
    device_enqueue_symbol: str | None = None
    language_version: tuple[int, ...] = ()
    uniform_work_group_size: int = 0


class Metadata(Struct, rename="amdhsa.{}".format):
    version: tuple[int, int]
    kernels: Annotated[list[KernelEntry], Meta(max_length=limits.KERNELS)]
    target: str | None = None
    printf: msgspec.Raw = msgspec.Raw()  # only its presence matters


_DECODER = msgspec.msgpack.Decoder(Metadata)


def read_metadata(elf: Elf) -> Metadata:
    """The linker keeps one note for each object file. They are merged as AMD's comgr library does."""
    notes = [note.data for note in elf.notes if note[:2] == (b"AMDGPU", 32)]
    if not notes:
        raise FormatError("The metadata note is missing.", Symptom.NO_METADATA)
    check_limit(sum(map(len, notes)), limits.MSGPACK_BYTES, "bytes of metadata")
    merged = _decode(notes[0])
    for other in map(_decode, notes[1:]):
        if other.version == merged.version and not (merged.printf and other.printf):
            merged.kernels += other.kernels
            check_limit(len(merged.kernels), limits.KERNELS, "kernels")
            merged.printf = merged.printf or other.printf
    return merged


def _decode(note: bytes) -> Metadata:
    try:
        # Skipping over the note first verifies that no array declares more items than there are bytes.
        msgspec.msgpack.decode(note, type=msgspec.Raw)
        return _DECODER.decode(note)
    except msgspec.ValidationError as error:
        if f"length <= {limits.KERNELS} " in str(error):
            raise make_limit_error(limits.KERNELS, "kernels") from error
        raise FormatError(f"The metadata is incomplete: {error}.", Symptom.BAD_METADATA) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError("The metadata note is not valid MessagePack.", Symptom.NO_METADATA) from error


class _OldArgument(Struct, rename="pascal"):
    size: Count
    value_kind: str
    align: Annotated[int, Meta(ge=1, lt=1 << 32)] = 1
    name: str | None = None
    type_name: str | None = None


class _OldAttributes(Struct, rename="pascal"):
    reqd_work_group_size: Dimensions | None = None


class _OldProperties(Struct, rename="pascal"):
    kernarg_segment_size: Count | None = None
    group_segment_fixed_size: Count | None = None
    private_segment_fixed_size: Count | None = None
    wavefront_size: Count | None = None
    max_flat_work_group_size: Count | None = None
    is_dynamic_call_stack: bool = False
    sgprs: Count | None = field(default=None, name="NumSGPRs")
    vgprs: Count | None = field(default=None, name="NumVGPRs")
    sgpr_spills: Count = field(default=0, name="NumSpilledSGPRs")
    vgpr_spills: Count = field(default=0, name="NumSpilledVGPRs")


class _OldKernel(Struct, rename="pascal"):
    name: str
    symbol_name: str | None = None
    args: list[_OldArgument] = []
    attrs: _OldAttributes = field(default_factory=_OldAttributes)
    code_props: _OldProperties | None = None


class _OldMetadata(Struct, rename="pascal"):
    kernels: list[_OldKernel] = []


def read_old_metadata(notes: list[bytes]) -> list[KernelEntry]:
    """Version 2's kernels, in the terms of later versions."""
    check_limit(sum(map(len, notes)), limits.YAML_BYTES, "bytes of metadata")
    try:
        documents = [msgspec.convert(_parse_yaml(note), _OldMetadata, strict=False) for note in notes]
    except msgspec.ValidationError as error:
        raise FormatError(f"The metadata is incomplete: {error}.", Symptom.BAD_METADATA) from error
    return [_convert_old_kernel(kernel) for document in documents for kernel in document.kernels]


def _parse_yaml(note: bytes) -> object:
    source = note.rstrip(b"\0")
    try:
        # libyaml builds nested values by recursion in C, and aliases multiply the size of a document.
        depth = 0
        for count, event in enumerate(yaml.parse(source, yaml.CBaseLoader)):
            check_limit(count, limits.TABLE_ENTRIES, "values in its metadata")
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            check_limit(depth, limits.YAML_DEPTH, "levels of nesting in its metadata")
            if isinstance(event, yaml.AliasEvent):
                raise FormatError(
                    "The metadata uses YAML aliases, which no compiler writes.", Symptom.NO_METADATA
                )
        return yaml.load(source, yaml.CBaseLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise FormatError("The metadata note is not valid YAML.", Symptom.NO_METADATA) from error


def _convert_old_kernel(kernel: _OldKernel) -> KernelEntry:
    if kernel.symbol_name is None or kernel.code_props is None:
        message = f"The metadata of kernel '{kernel.name}' lacks SymbolName or CodeProps."
        raise FormatError(message, Symptom.NO_CODE_PROPERTIES, kernel=kernel.name)
    arguments, end = [], 0
    for old in kernel.args:
        offset = end + -end % old.align
        kind = "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in old.value_kind)
        arguments.append(ArgumentEntry(old.size, offset, kind.lstrip("_"), old.name, old.type_name))
        end = offset + old.size
    code = kernel.code_props
    return KernelEntry(
        kernel.name,
        symbol=kernel.name,
        args=arguments,
        kernarg_segment_size=code.kernarg_segment_size,
        group_segment_fixed_size=code.group_segment_fixed_size,
        private_segment_fixed_size=code.private_segment_fixed_size,
        wavefront_size=code.wavefront_size,
        sgpr_count=code.sgprs,
        vgpr_count=code.vgprs,
        sgpr_spill_count=code.sgpr_spills,
        vgpr_spill_count=code.vgpr_spills,
        max_flat_workgroup_size=code.max_flat_work_group_size,
        reqd_workgroup_size=kernel.attrs.reqd_work_group_size,
        uses_dynamic_stack=code.is_dynamic_call_stack,
    )
