"""Images and samplers, as the OpenCL specification defines their conversions and filters."""

import struct
from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import NamedTuple, NoReturn

import numpy as np

from clforge.emulator.errors import UnsupportedError
from clforge.emulator.lanes import Lanes
from clforge.emulator.memory.access import Access, Site, get_range, join_pieces
from clforge.emulator.memory.region import Region
from clforge.emulator.semantics.floating import convert_to_integer
from clforge.emulator.values import (
    F16,
    F32,
    I32,
    I64,
    U16,
    U32,
    UNSIGNED,
    DType,
    Value,
    collapse_uniform,
    get_bits,
)

type Abort = Callable[[int, str], NoReturn]
type ImageFunction = Callable[
    [Texture, ImageRequest, Lanes, Sequence[Value], Sequence[Value], Abort], list[Value]
]


class ChannelOrder(NamedTuple):
    code: int  # of the HSA runtime
    sources: (
        str  # for red, green, blue and alpha: the index of the stored channel, or Z for zero, or O for one
    )

    @property
    def channel_count(self) -> int:
        return len(set(filter(str.isdigit, self.sources)))


CHANNEL_ORDERS = frozendict(
    A=ChannelOrder(0, "ZZZ0"),
    R=ChannelOrder(1, "0ZZO"),
    RG=ChannelOrder(3, "01ZO"),
    RA=ChannelOrder(5, "0ZZ1"),
    RGBA=ChannelOrder(8, "0123"),
    BGRA=ChannelOrder(9, "2103"),
    ARGB=ChannelOrder(10, "1230"),
    INTENSITY=ChannelOrder(16, "0000"),
    LUMINANCE=ChannelOrder(17, "000O"),
)
# The code of the HSA runtime, and the stored type.
CHANNEL_TYPES = frozendict(
    SNORM_INT8=(0, "int8"), SNORM_INT16=(1, "int16"), UNORM_INT8=(2, "uint8"), UNORM_INT16=(3, "uint16"),
    SIGNED_INT8=(8, "int8"), SIGNED_INT16=(9, "int16"), SIGNED_INT32=(10, "int32"),
    UNSIGNED_INT8=(11, "uint8"), UNSIGNED_INT16=(12, "uint16"), UNSIGNED_INT32=(13, "uint32"),
    HALF_FLOAT=(14, "float16"), FLOAT=(15, "float32"),
)  # fmt: skip
_REPEAT, _MIRROR, _CLAMP_TO_EDGE, _CLAMP_TO_BORDER = 0, 1, 2, 6
ADDRESSING_MODES = frozendict(
    none=_CLAMP_TO_BORDER,
    clamp=_CLAMP_TO_BORDER,
    clamp_to_edge=_CLAMP_TO_EDGE,
    repeat=_REPEAT,
    mirrored_repeat=_MIRROR,
)
_UNNORMALIZED_BIT, _LINEAR_BIT = 15, 20
_SUBTEXEL_COUNT = 256  # the precision to which the hardware rounds a normalized coordinate
MAX_EXTENT = 16384


class ImageRequest(NamedTuple):
    site: Site
    channels: tuple[int, ...]
    is_half: bool  # the registers hold 16-bit channels
    is_unnormalized: bool


class Texture(NamedTuple):
    name: str
    region: Region
    extents: tuple[int, ...]  # the width first
    is_array: bool  # the last extent counts layers
    order: ChannelOrder
    channel_type: str

    @property
    def dtype(self) -> DType:
        return np.dtype(CHANNEL_TYPES[self.channel_type][1])

    @property
    def is_integer(self) -> bool:
        return "SIGNED" in self.channel_type

    def pack_descriptor(self, handle: int) -> bytes:
        """Holds the fields that the device library reads, and `handle` in place of the address."""
        height = self.extents[1] if len(self.extents) > 1 + self.is_array else 1
        depth = self.extents[-1] if self.is_array or len(self.extents) == 3 else 1
        words = (handle, 0, height - 1 << 14, 0, depth - 1, depth - 1 << 13, 0, 0)
        return struct.pack(
            "<12I", *words, CHANNEL_TYPES[self.channel_type][0], self.order.code, self.extents[0], 0
        )

    def create_access(self, site: Site, lanes: Lanes, coordinates: Sequence[Value]) -> Access:
        size = self.order.channel_count * self.dtype.itemsize
        offsets: Value = sum(
            x.astype(I64) * (size * prod(self.extents[:axis])) for axis, x in enumerate(coordinates)
        )
        return Access(site, lanes, offsets, *get_range(offsets), size)

    def decode(self, words: Sequence[Value], channels: Sequence[int]) -> list[Value]:
        """Returns float32, int32 or uint32 channels."""
        dtype, results = self.dtype, []
        result_dtype = (I32 if dtype.kind == "i" else U32) if self.is_integer else F32
        for source in (self.order.sources[channel] for channel in channels):
            if not source.isdigit():
                results.append(result_dtype.type(source == "O"))
                continue
            index, offset = divmod(int(source) * dtype.itemsize, 4)
            value = (
                words[index]
                if dtype.itemsize == 4
                else (words[index] >> 8 * offset).astype(UNSIGNED[dtype.itemsize])
            )
            value = value.view(dtype).astype(result_dtype, copy=False)
            results.append(
                np.maximum(value / np.iinfo(dtype).max, -1) if "NORM" in self.channel_type else value
            )
        return results

    def encode(self, words: Sequence[Value], is_half: bool) -> list[Value]:
        dtype, pieces = self.dtype, []
        for index in range(self.order.channel_count):
            word = words[self.order.sources.index(str(index))]
            value = word.astype(U16).view(F16).astype(F32) if is_half else word.view(F32)
            if self.is_integer:
                limits = np.iinfo(dtype)
                value = np.clip(word.view(I32 if dtype.kind == "i" else U32), limits.min, limits.max)
            elif "NORM" in self.channel_type:
                value = convert_to_integer(dtype, np.rint(value * np.iinfo(dtype).max))
            pieces.append(get_bits(value.astype(dtype, copy=False)))
        return join_pieces(pieces)


def _get_register_words(request: ImageRequest, values: Sequence[Value]) -> list[Value]:
    if request.is_half:
        return [value.astype(F16).view(U16).astype(U32) for value in values]
    return [value.view(U32) for value in values]


def _create_checked_access(
    texture: Texture, request: ImageRequest, lanes: Lanes, coordinates: Sequence[Value], abort: Abort
) -> Access:
    for coordinate, extent in zip(coordinates, texture.extents, strict=True):
        if coordinate.max() >= extent:
            index = int(lanes.flatten(coordinate >= extent).argmax())
            pixel = ", ".join(str(lanes.flatten(x).view(I32)[index]) for x in coordinates)
            abort(
                index,
                f"pixel ({pixel}) of '{texture.name}', whose size is {' x '.join(map(str, texture.extents))}",
            )
    return texture.create_access(request.site, lanes, coordinates)


def load_texels(
    texture: Texture,
    request: ImageRequest,
    lanes: Lanes,
    coordinates: Sequence[Value],
    _: Sequence[Value],
    abort: Abort,
) -> list[Value]:
    words = texture.region.execute(_create_checked_access(texture, request, lanes, coordinates, abort), ())
    return _get_register_words(request, texture.decode(words, request.channels))


def store_texels(
    texture: Texture,
    request: ImageRequest,
    lanes: Lanes,
    coordinates: Sequence[Value],
    words: Sequence[Value],
    abort: Abort,
) -> list[Value]:
    by_channel = dict(zip(request.channels, map(lanes.compress, words), strict=False))
    encoded = texture.encode([by_channel.get(channel, np.uint32(0)) for channel in range(4)], request.is_half)
    return texture.region.execute(
        _create_checked_access(texture, request, lanes, coordinates, abort), encoded
    )


def _apply_addressing(index: Value, extent: int, mode: int) -> tuple[Value, Value]:
    """Returns the index of a texel, and whether the border replaces it."""
    if mode == _REPEAT:
        return index % extent, np.False_
    if mode == _MIRROR:
        index = index % (2 * extent)
        return np.minimum(index, 2 * extent - 1 - index), np.False_
    if mode not in (_CLAMP_TO_EDGE, _CLAMP_TO_BORDER):
        raise UnsupportedError(f"the sampler's clamp mode {mode}")
    clamped = np.minimum(np.maximum(index, 0), extent - 1)
    return clamped, clamped != index if mode == _CLAMP_TO_BORDER else np.False_


def _get_taps(
    coordinate: Value, extent: int, mode: int, is_normalized: bool, is_linear: bool
) -> list[tuple[Value, ...]]:
    """Returns the index, the border flag and the weight of each texel that contributes along one axis."""
    if is_normalized:
        coordinate = coordinate * extent
    if not is_linear:
        if is_normalized:
            coordinate = np.rint(coordinate * _SUBTEXEL_COUNT) / _SUBTEXEL_COUNT
        return [(*_apply_addressing(convert_to_integer(I32, np.floor(coordinate)), extent, mode), None)]
    start = np.floor(coordinate - 0.5)
    fraction = coordinate - 0.5 - start
    return [
        (*_apply_addressing(convert_to_integer(I32, start + step), extent, mode), weight)
        for step, weight in enumerate((1 - fraction, fraction))
    ]


def sample_image(
    texture: Texture,
    request: ImageRequest,
    lanes: Lanes,
    coordinates: Sequence[Value],
    sampler: Sequence[Value],
    _: Abort,
) -> list[Value]:
    modes, filters = collapse_uniform(sampler[0]), collapse_uniform(sampler[2])
    if modes.ndim or filters.ndim:
        raise UnsupportedError("a sampler that differs between wavefronts", request.site.address)
    is_normalized = not (request.is_unnormalized or modes >> _UNNORMALIZED_BIT & 1)
    is_linear = bool(filters >> _LINEAR_BIT & 1) and not texture.is_integer
    axes = [
        _get_taps(coordinate.view(F32), extent, _CLAMP_TO_EDGE, False, False)
        if texture.is_array and axis == len(coordinates) - 1
        else _get_taps(coordinate.view(F32), extent, int(modes) >> 3 * axis & 7, is_normalized, is_linear)
        for axis, (coordinate, extent) in enumerate(zip(coordinates, texture.extents, strict=True))
    ]
    totals: list[Value] = []
    for taps in product(*axes):
        indexes, border_flags, weights = zip(*taps, strict=True)
        words = texture.create_access(request.site, lanes, indexes).read(texture.region.data)
        for is_border in border_flags:
            if is_border.any():
                words = [word * ~is_border for word in words]
        values = texture.decode(words, request.channels)
        if is_linear:
            weight = prod(factor for factor in weights if factor is not None)
            values = [value * weight for value in values]
        totals = list(map(np.add, totals, values, strict=False)) if totals else values
    return _get_register_words(request, totals)


def pack_sampler(is_normalized: bool, addressing: str, is_linear: bool) -> bytes:
    modes = ADDRESSING_MODES[addressing] * 0o111 | (not is_normalized) << _UNNORMALIZED_BIT
    return struct.pack("<8I", modes, 0, is_linear << _LINEAR_BIT, 0, 0, 0, 0, 0)
