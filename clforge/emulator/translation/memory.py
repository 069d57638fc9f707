"""Translates loads, stores and atomic operations."""

import operator
import re
from collections.abc import Sequence

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.lanes import FirstLanes
from clforge.emulator.memory import images
from clforge.emulator.memory.access import Site
from clforge.emulator.memory.atomics import find_atomic_operation
from clforge.emulator.memory.system import MemorySystem
from clforge.emulator.semantics.integer import pack_halves
from clforge.emulator.translation.builder import Builder
from clforge.emulator.translation.graph import Term
from clforge.emulator.translation.modifiers import check_modifiers, get_integer
from clforge.emulator.values import F16, F32, I8, I16, I32, U8, U16, U32, U64, DType
from clforge.isa.instruction import Operand, Operation

_COHERENCE_MODIFIERS = frozenset({"glc", "dlc", "sc0", "sc1", "scc", "scope"})
_MODIFIERS = _COHERENCE_MODIFIERS | {"slc", "nt", "th", "offset", "offset0", "offset1", "offen", "idxen"}
_IMAGE_MODIFIERS = _MODIFIERS | {"dmask", "dim", "unorm", "da", "d16", "a16"}
_WORD_COUNTS = frozendict(
    {"dword": 1}
    | {f"dwordx{count}": count for count in (2, 3, 4, 8, 16)}
    | {f"b{32 * count}": count for count in (1, 2, 3, 4, 8, 16)}
)
_NARROW_TYPES = frozendict(
    byte=U8, ubyte=U8, sbyte=I8, short=U16, ushort=U16, sshort=I16, b8=U8, u8=U8, i8=I8, b16=U16, u16=U16, i16=I16
)  # fmt: skip


def _parse_data_type(opcode: str) -> tuple[int, DType]:
    """Returns the size in bytes, and the type of an access narrower than a word."""
    for token in opcode.split("_"):
        if token in _WORD_COUNTS:
            return 4 * _WORD_COUNTS[token], None
        if token in _NARROW_TYPES:
            return _NARROW_TYPES[token].itemsize, _NARROW_TYPES[token]
    raise UnsupportedError(f"the instruction {opcode}")


def _get_memory(builder: Builder) -> Term:
    return builder.call(getattr, None, builder.cohort, "memory")


def _get_words(builder: Builder, result: Term, count: int, dtype: DType = U32) -> list[Term]:
    return [builder.call(operator.getitem, dtype, result, index) for index in range(count)]


def _add_offset(builder: Builder, address: Term, offset: Term) -> Term:
    if isinstance(offset, int):
        offset = address.dtype.type(offset % (1 << 8 * address.dtype.itemsize))
    if isinstance(offset, np.generic) and not offset:
        return address
    return builder.call(operator.add, address.dtype, address, offset)


def _read_stored_words(builder: Builder, opcode: str, operand: Operand) -> list[Term]:
    if _parse_data_type(opcode)[1] is None:
        return builder.read_words(operand)
    return [builder.read(operand, U16, "h" if "d16_hi" in opcode else None)]


def _write_loaded_words(builder: Builder, opcode: str, operand: Operand, result: Term) -> None:
    size, dtype = _parse_data_type(opcode)
    if dtype is None:
        builder.write_words(operand, _get_words(builder, result, size // 4))
        return
    value = builder.bitcast(_get_words(builder, result, 1, np.dtype(f"u{size}"))[0], dtype)
    if "d16" in opcode:
        half = builder.convert(value, I16 if dtype.kind == "i" else U16)
        builder.write_half(operand, half, "h" if "d16_hi" in opcode else operand.half or "l")
    else:
        builder.write(operand, builder.convert(value, I32 if dtype.kind == "i" else U32))


def translate_scalar_load(builder: Builder, operation: Operation) -> None:
    check_modifiers(operation, _MODIFIERS)
    destination, base, offset = operation.operands
    address = _add_offset(builder, builder.read(base, U64), get_integer(operation, "offset"))
    address = _add_offset(
        builder, address, offset.value if offset.kind == "integer" else builder.read(offset, U32)
    )
    site = builder.add_site("load", "scalar", _parse_data_type(operation.opcode)[0])
    address = builder.call(
        operator.and_, U64, address, ~np.uint64(min(site.size, 4) - 1)
    )  # as the hardware does
    lanes = builder.call(FirstLanes, None, builder.get_lanes())
    result = builder.call_for_effect(
        MemorySystem.access_flat, None, _get_memory(builder), site, lanes, (), address
    )
    _write_loaded_words(builder, operation.opcode, destination, result)


def _pack_arguments(*arguments: Term) -> tuple[Term, ...]:
    return arguments


def _read_address(builder: Builder, operation: Operation, operands: Sequence[Operand]) -> tuple[Term, ...]:
    """Returns the method of the address space, and its address arguments."""
    offset = get_integer(operation, "offset")
    match operation.opcode.partition("_")[0], operands:
        case "scratch", [vector, scalar]:
            address = _add_offset(builder, builder.read(scalar, U32), offset)
            return MemorySystem.access_scratch, _add_offset(builder, address, builder.read(vector, U32))
        case "buffer", [vector, resource, scalar] if "idxen" not in operation.modifiers:
            address = _add_offset(builder, builder.read(vector, U32), offset)
            return (
                MemorySystem.access_buffer,
                address,
                builder.read(scalar, U32),
                *builder.read_words(resource),
            )
        case "global", [vector, scalar] if scalar.value != "off":
            address = _add_offset(builder, builder.read(scalar, U64), offset)
            return MemorySystem.access_flat, _add_offset(builder, address, builder.read(vector, U32))
        case "global" | "flat", [vector, *_]:
            return MemorySystem.access_flat, _add_offset(builder, builder.read(vector, U64), offset)
    raise UnsupportedError(f"this addressing mode of {operation.opcode}")


def _add_atomic_site(builder: Builder, name: str, counter: str, is_returning: bool) -> Site:
    if not (atomic := find_atomic_operation(name)):
        raise UnsupportedError(f"the instruction {builder.instruction.opcode}")
    return builder.add_site(
        "atomic", counter, atomic.dtype.itemsize, atomic=atomic, is_acquiring=is_returning
    )


def translate_vector_memory(builder: Builder, operation: Operation) -> None:
    """The `flat`, `global`, `scratch` and `buffer` instructions."""
    check_modifiers(operation, _MODIFIERS)
    opcode, modifiers, operands = operation.opcode, operation.modifiers, list(operation.operands)
    space, kind, name = opcode.split("_", 2)
    is_returning = kind == "load" or (
        kind == "atomic"
        and ("glc" in modifiers or "sc0" in modifiers or "RETURN" in str(modifiers.get("th")))
    )
    destination = operands[0]
    if kind == "load" or (is_returning and space != "buffer"):
        del operands[0]
    source = None if kind == "load" else operands.pop(0 if space == "buffer" else 1)
    if kind == "atomic":
        assert source
        site, words = _add_atomic_site(builder, name, "vector", is_returning), builder.read_words(source)
    else:
        is_coherent = not _COHERENCE_MODIFIERS.isdisjoint(modifiers) and modifiers.keys().isdisjoint(
            ("slc", "nt")
        )
        site = builder.add_site(
            "store" if source else "load",
            "vector",
            _parse_data_type(opcode)[0],
            is_coherent=is_coherent,
            is_acquiring=is_coherent and not source,
        )
        words = _read_stored_words(builder, opcode, source) if source else []
    method, *address = _read_address(builder, operation, operands)
    data = builder.call(_pack_arguments, None, *words)
    result = builder.call_for_effect(
        method, None, _get_memory(builder), site, builder.get_lanes(), data, *address
    )
    if kind == "load":
        _write_loaded_words(builder, opcode, destination, result)
    elif is_returning:
        builder.write_words(destination, _get_words(builder, result, site.size // 4))


def translate_lds(builder: Builder, operation: Operation) -> None:
    check_modifiers(operation, _MODIFIERS)
    opcode, operands = operation.opcode, list(operation.operands)
    transfer = re.fullmatch(
        r"ds_(read|load|write|store)(2|_2addr)?(st64|_stride64)?_[biu]\d+(_d16(_hi)?)?", opcode
    )
    is_load = bool(transfer and transfer[1] in ("read", "load"))
    if not transfer and not find_atomic_operation(opcode[3:].replace("_rtn", "")):
        raise UnsupportedError(f"the instruction {opcode}")
    destination = operands.pop(0) if is_load or "_rtn_" in opcode else None
    base = builder.read(operands.pop(0), U32)

    def access(site: Site, offset: int, words: Sequence[Term]) -> Term:
        data = builder.call(_pack_arguments, None, *words)
        arguments = (site, builder.get_lanes(), data, _add_offset(builder, base, offset))
        return builder.call_for_effect(MemorySystem.access_lds, None, _get_memory(builder), *arguments)

    if not transfer:
        site = _add_atomic_site(builder, opcode[3:].replace("_rtn", ""), "lds", destination is not None)
        # Before GFX11 the compared value comes first.
        sources = operands[::-1] if opcode.startswith("ds_cmpst_") else operands
        words = [word for source in sources for word in builder.read_words(source)]
        result = access(site, get_integer(operation, "offset"), words)
        if destination:
            builder.write_words(destination, _get_words(builder, result, site.size // 4))
        return
    size = _parse_data_type(opcode)[0]
    site = builder.add_site("load" if is_load else "store", "lds", size)
    offsets = [get_integer(operation, "offset")]
    if transfer[2]:
        offsets = [
            get_integer(operation, f"offset{index}") * size * (64 if transfer[3] else 1) for index in (0, 1)
        ]
    if destination is None:
        for offset, source in zip(offsets, operands, strict=True):
            access(site, offset, _read_stored_words(builder, opcode, source))
    elif transfer[2]:
        results = [access(site, offset, ()) for offset in offsets]
        builder.write_words(
            destination, [word for x in results for word in _get_words(builder, x, size // 4)]
        )
    else:
        _write_loaded_words(builder, opcode, destination, access(site, offsets[0], ()))


def translate_image(builder: Builder, operation: Operation) -> None:
    """The `image` instructions, and the formatted buffer instructions that access an `image1d_buffer_t`."""
    check_modifiers(operation, _IMAGE_MODIFIERS)
    opcode = operation.opcode
    data, address, resource, *sampler = operation.operands
    is_half = "d16" in operation.modifiers or "d16" in opcode
    if opcode.startswith("buffer"):
        channels = tuple(range(len(opcode.rpartition("_")[2])))
    else:
        channels = tuple(index for index in range(4) if get_integer(operation, "dmask") >> index & 1)
    is_packed = is_half and builder.architecture.generation > 8
    coordinates = builder.read_words(address)
    if builder.architecture.generation >= 12 and not opcode.startswith("buffer"):
        # LLVM 19 prints only the first address register of some stores.
        coordinates = [
            builder.bitcast(builder.get_word(f"v{x}"), U32) for x in builder.instruction.encoding[8:11]
        ]
    elif address.kind == "vgpr":  # before GFX10, the encoding does not state the number of coordinates
        coordinates += [
            builder.bitcast(builder.get_word(f"v{address.index + x}"), U32) for x in range(address.count, 3)
        ]
    is_sampled, is_store = "sample" in opcode, "store" in opcode
    if "a16" in operation.modifiers:
        halves = (builder.get_half(word, half) for word in coordinates for half in ("l", "h"))
        source, wide = (F16, F32) if is_sampled else (U16, U32)
        coordinates = [builder.convert(builder.bitcast(half, source), wide) for half in halves]
    site = builder.add_site("store" if is_store else "load", "sample" if is_sampled else "vector")
    request = images.ImageRequest(site, channels, is_half, "unorm" in operation.modifiers)
    handle = builder.read_words(resource)[0]
    words: list[Term] = []
    if is_sampled:
        words = builder.read_words(sampler[0])
    elif is_store:
        words = builder.read_words(data)
        if is_packed:
            words = [builder.get_half(word, half) for word in words for half in ("l", "h")]
    function = images.sample_image if is_sampled else images.store_texels if is_store else images.load_texels
    arguments = (builder.call(_pack_arguments, None, *terms) for terms in (coordinates[:3], words))
    result = builder.call_for_effect(
        MemorySystem.access_image,
        None,
        _get_memory(builder),
        function,
        request,
        builder.get_lanes(),
        handle,
        *arguments,
    )
    if not is_store:
        words = _get_words(builder, result, len(channels))
        if is_packed:
            words.append(np.uint32(0))
            words = [
                builder.call(pack_halves, U32, *pair) for pair in zip(words[::2], words[1::2], strict=False)
            ]
        builder.write_words(data, words)
