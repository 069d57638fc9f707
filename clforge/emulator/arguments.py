"""Checks the arguments of a launch against the kernel's parameters."""

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from clforge.emulator.errors import ArgumentError, UnsupportedError
from clforge.emulator.loader import Parameter
from clforge.emulator.memory.images import ADDRESSING_MODES, CHANNEL_ORDERS, CHANNEL_TYPES, MAX_EXTENT
from clforge.emulator.values import Value
from clforge.errors import UsageError, format_suggestion
from clforge.text import format_count

_IMAGE_TYPE = re.compile(r"image([123])d(_array|_buffer)?(_depth)?_t")
_DEFAULT_ORDERS = frozendict({1: "R", 2: "RG", 4: "RGBA"})


class LocalMemory(Struct, frozen=True):
    """The argument of a `__local` pointer."""

    size_bytes: int


class Image(Struct, frozen=True):
    """`data` has the shape ([depth or layers,] [height,] width[, channels]), and is updated in place.

    `channel_order` and `channel_type` are OpenCL's names without `CL_`. They default to what `data` implies.
    """

    data: Any
    channel_order: str | None = None
    channel_type: str | None = None


class Sampler(Struct, frozen=True):
    normalized: bool = False
    addressing: Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"] = "clamp_to_edge"
    filter: Literal["nearest", "linear"] = "nearest"


class CheckedImage(NamedTuple):
    data: Value
    extents: tuple[int, ...]  # the width first
    is_array: bool
    channel_order: str
    channel_type: str


type Argument = bytes | LocalMemory | CheckedImage | Sampler | np.ndarray[Any, Any] | None


def _describe(value: object) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__


def _check_buffer(parameter: Parameter, value: object) -> Argument:
    if value is None:
        return None
    if not isinstance(value, np.ndarray) or value.dtype.hasobject or not value.dtype.isnative:
        raise ArgumentError(
            parameter.name, f"expected a NumPy array of native numbers or None, not {_describe(value)}."
        )
    if parameter.dtype and value.dtype.kind != "V":
        expected, actual = np.dtype(parameter.dtype), value.dtype
        is_raw = (
            actual == np.uint8
            or expected.itemsize == 1
            or (expected.name, actual.name) == ("float16", "uint16")
        )
        is_integer = expected.kind in "iu" and actual.kind in "iu" and expected.itemsize == actual.itemsize
        is_complex = actual.kind == "c" and np.finfo(actual).dtype == expected
        if not (expected == actual or is_raw or is_integer or is_complex):
            raise ArgumentError(
                parameter.name, f"{parameter.type_name} needs an array of {expected}, not of {actual}."
            )
    return value


def _pack_value(parameter: Parameter, value: Any) -> bytes:
    """Without a type in the metadata, a Python number is an integer or a float of the parameter's size."""
    is_raw = isinstance(value, bytes | bytearray) or (
        isinstance(value, np.ndarray | np.generic) and (not parameter.dtype or value.dtype.kind == "V")
    )
    if is_raw:
        data = bytes(value) if isinstance(value, bytes | bytearray) else value.tobytes()
        if len(data) != parameter.size:
            raise ArgumentError(
                parameter.name, f"expected {format_count(parameter.size, 'byte')}, not {len(data)}."
            )
        return data
    items = np.asarray(value, object).ravel().tolist()
    if not all(isinstance(item, numbers.Real) for item in items):
        raise ArgumentError(parameter.name, f"expected a number or bytes, not {_describe(value)}.")
    is_integer = all(isinstance(item, numbers.Integral) for item in items)
    if parameter.dtype:
        dtype = np.dtype(parameter.dtype)
    elif len(items) == 1 and parameter.size in ((1, 2, 4, 8) if is_integer else (2, 4, 8)):
        dtype = np.dtype(f"{('i' if items[0] < 0 else 'u') if is_integer else 'f'}{parameter.size}")
    else:
        raise ArgumentError(
            parameter.name, f"its type is unknown; pass its {parameter.size} bytes or a NumPy value."
        )
    type_name = parameter.type_name or str(dtype)
    if parameter.dtype and type_name.endswith("3") and len(items) == 3:
        items.append(0)
    if len(items) != parameter.width:
        raise ArgumentError(
            parameter.name, f"{type_name} needs {format_count(parameter.width, 'number')}, not {len(items)}."
        )
    if dtype.kind != "f" and not is_integer:
        raise ArgumentError(parameter.name, f"{type_name} needs an integer, not {value!r}.")
    try:
        with np.errstate(over="raise"):
            return np.array([float(x) if dtype.kind == "f" else int(x) for x in items], dtype).tobytes()
    except OverflowError, FloatingPointError:
        raise ArgumentError(parameter.name, f"{value!r} is out of the range of {type_name}.") from None


def _check_image(parameter: Parameter, value: object) -> CheckedImage:
    image = value if isinstance(value, Image) else Image(value)
    data, name = image.data, parameter.name
    if not isinstance(data, np.ndarray):
        raise ArgumentError(name, f"expected a NumPy array or clforge.Image, not {_describe(data)}.")
    if not (match := _IMAGE_TYPE.fullmatch(parameter.type_name or "")):
        raise UnsupportedError(f"images of type {parameter.type_name}")
    rank = int(match[1]) + (match[2] == "_array")
    channel_count = data.shape[-1] if data.ndim == rank + 1 else 1
    if data.ndim not in (rank, rank + 1) or channel_count not in _DEFAULT_ORDERS or not data.size:
        raise ArgumentError(
            name,
            f"{parameter.type_name} needs {rank} dimensions and then 1, 2 or 4 channels, not the shape {data.shape}.",
        )
    if match[2] != "_buffer" and max(data.shape) > MAX_EXTENT:
        raise ArgumentError(name, f"the shape {data.shape} exceeds {MAX_EXTENT:,} pixels in one dimension.")
    orders = [order for order, layout in CHANNEL_ORDERS.items() if layout.channel_count == channel_count]
    types = [item for item, (_, dtype) in reversed(CHANNEL_TYPES.items()) if dtype == data.dtype]
    if not types:
        raise ArgumentError(name, f"no channel type stores {data.dtype}.")
    order, channel_type = (
        image.channel_order or _DEFAULT_ORDERS[channel_count],
        image.channel_type or types[0],
    )
    for key, choice, choices in (("channel_order", order, orders), ("channel_type", channel_type, types)):
        if choice not in choices:
            raise ArgumentError(
                name, f"for this array, {key} must be one of {', '.join(choices)}, not {choice!r}."
            )
    return CheckedImage(data, data.shape[:rank][::-1], match[2] == "_array", order, channel_type)


def _check_sampler(parameter: Parameter, value: object) -> Sampler:
    if not isinstance(value, Sampler):
        raise ArgumentError(parameter.name, f"expected clforge.Sampler, not {_describe(value)}.")
    for key, choices in (("addressing", tuple(ADDRESSING_MODES)), ("filter", ("nearest", "linear"))):
        if (choice := getattr(value, key)) not in choices:
            raise ArgumentError(parameter.name, f"{key} must be one of {', '.join(choices)}, not {choice!r}.")
    if value.addressing.endswith("repeat") and not value.normalized:
        raise ArgumentError(parameter.name, f"addressing {value.addressing!r} needs normalized coordinates.")
    return value


def _check_local_memory(parameter: Parameter, value: object) -> LocalMemory:
    if not isinstance(value, LocalMemory):
        raise ArgumentError(parameter.name, f"expected clforge.LocalMemory, not {_describe(value)}.")
    if not isinstance(value.size_bytes, numbers.Integral) or value.size_bytes < 1:
        raise ArgumentError(
            parameter.name, f"size_bytes must be a positive integer, not {value.size_bytes!r}."
        )
    return LocalMemory(int(value.size_bytes))


_CHECKS: frozendict[str, Callable[[Parameter, Any], Argument]] = frozendict(
    buffer=_check_buffer,
    value=_pack_value,
    image=_check_image,
    sampler=_check_sampler,
    local=_check_local_memory,
)


def check_arguments(
    parameters: Sequence[Parameter], args: Sequence[object] | Mapping[str, object]
) -> dict[Parameter, Argument]:
    names = [parameter.name for parameter in parameters]
    if isinstance(args, Mapping):
        for name in args.keys() - set(names):
            hint = format_suggestion(str(name), names) or f" It has {', '.join(names) or 'none'}."
            raise ArgumentError(name, f"the kernel has no such parameter.{hint}")
        for name in names:
            if name not in args:
                raise ArgumentError(name, "no value is given.")
        args = [args[name] for name in names]
    elif not isinstance(args, list | tuple):
        raise UsageError(f"args must be a list, a tuple or a mapping, not {_describe(args)}.")
    if len(args) != len(names):
        raise UsageError(
            f"The kernel takes {format_count(len(names), 'argument')} ({', '.join(names)}), not {len(args)}."
        )
    for parameter in parameters:
        if parameter.kind not in _CHECKS:
            raise UnsupportedError(f"arguments of kind {parameter.kind}")
    return {item: _CHECKS[item.kind](item, value) for item, value in zip(parameters, args, strict=True)}


def get_array(argument: Argument) -> Value | None:
    """Returns the memory of a buffer or an image."""
    if isinstance(argument, CheckedImage):
        return argument.data
    return argument if isinstance(argument, np.ndarray) else None
