"""Turns the values of a test's `args` and `expected` into arrays of the kernel's parameter types."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from clforge.config.kernel_tests import KernelTest
from clforge.config.reader import convert
from clforge.emulator.arguments import Image, LocalMemory, Sampler
from clforge.emulator.loader import SCALAR_DTYPES, Parameter
from clforge.errors import UsageError, format_suggestion

Array = NDArray[Any]

_TYPE_NAME = re.compile(rf"({'|'.join(SCALAR_DTYPES)})(2|3|4|8|16)?")


class ElementType(Struct, frozen=True):
    dtype: str
    component_count: int = 1
    is_packed: bool = False

    @property
    def width(self) -> int:
        """Scalars in memory for each element. OpenCL C stores a vector of three as four; HIP packs it."""
        return 4 if self.component_count == 3 and not self.is_packed else self.component_count

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize * self.width


class _ValueTable(Struct, frozen=True):
    """The long form of a value. A number or list is short for `values`, and a string for `file`."""

    type: str | None = None
    values: Any = None
    file: str | None = None
    count: Annotated[int, Meta(ge=0)] | None = None
    shape: tuple[Annotated[int, Meta(gt=0)], ...] | None = None
    fill: int | float | Literal["range", "random"] = 0
    channel_order: str | None = None
    channel_type: str | None = None


class ValueReader:
    def __init__(
        self, test: KernelTest, parameters: tuple[Parameter, ...], max_memory: int, *, is_hip: bool
    ) -> None:
        self._is_hip = is_hip
        self._test, self._max_memory, self._allocated_bytes = test, max_memory, 0
        self.parameters = {parameter.name: parameter for parameter in parameters}
        args = test.table.args
        if isinstance(args, list) and len(args) != len(parameters):
            raise UsageError(
                f"{test.key}args has {len(args)} values, and the kernel takes {len(parameters)}."
            )
        self._args = args if isinstance(args, dict) else dict(zip(self.parameters, args, strict=True))
        self.check_names("args", self._args)
        if missing := [name for name in self.parameters if name not in self._args]:
            raise UsageError(f"{test.key}args lacks {', '.join(missing)}.")

    def check_names(self, key: str, names: Any) -> None:
        for name in names:
            if name not in self.parameters:
                hint = format_suggestion(name, self.parameters) or f" It has {', '.join(self.parameters)}."
                raise UsageError(f"{self._test.key}{key}.{name}: the kernel has no such parameter.{hint}")

    def create_arguments(self) -> dict[str, Any]:
        return {name: self._create_argument(name) for name in self.parameters}

    def get_element_type(self, name: str) -> ElementType | None:
        """From the binary's metadata, or else from the `type` or the `.npy` file of the argument."""
        parameter, table = self.parameters[name], self._parse_table("args", name, self._args[name])
        with self._prefix_errors("args", name):
            declared = _get_declared_type(parameter)
            if table.type is None and not declared and _is_npy(table.file):
                return ElementType(self._map_file(table.file or "").dtype.name)
            if table.type is None:
                return declared
            stated = _parse_type(table.type)
            is_raw_buffer = parameter.kind != "value" and stated.dtype == "uint8"
            if declared and stated.dtype != declared.dtype and not is_raw_buffer:
                raise ValueError(f"type is '{table.type}', and the parameter is {parameter.type_name}")
            return replace(stated, is_packed=self._is_hip)

    def read_expected(self, name: str, value: Any, actual: Array) -> Array:
        """`actual` has a row for each element. An expected `.npy` file may have a more precise type."""
        table, component_count = self._parse_table("expected", name, value), actual.shape[1]
        element_type = ElementType(actual.dtype.name, component_count, self._is_hip)
        with self._prefix_errors("expected", name):
            if table.type and not _is_npy(table.file) and _parse_type(table.type).dtype != element_type.dtype:
                raise ValueError(f"type is '{table.type}', and the buffer holds {element_type.dtype}")
            array = self._create_array(name, table, element_type, allow_other_dtype=True).reshape(-1)
            if array.size != len(actual) * element_type.width:
                raise ValueError(
                    f"it has {array.size / element_type.width:,g} elements, and the buffer {len(actual):,}"
                )
        return array.reshape(-1, element_type.width)[:, :component_count]

    def _create_argument(self, name: str) -> Any:
        parameter = self.parameters[name]
        if parameter.kind == "sampler":
            return convert(self._args[name], Sampler, f"{self._test.key}args.{name}.")
        table, element_type = self._parse_table("args", name, self._args[name]), self.get_element_type(name)
        with self._prefix_errors("args", name):
            if element_type is None and (parameter.kind == "image" or table.file):
                element_type = ElementType("float32" if parameter.kind == "image" else "uint8")
            if element_type is None:
                form = "values = 1" if parameter.kind == "value" else "count = 64"
                raise ValueError(
                    f"the binary does not record the scalar type of {parameter.type_name or 'this parameter'}. "
                    f'State it, as in {{ {form}, type = "float" }}'
                )
            if parameter.kind == "local":
                if not table.count:
                    raise ValueError("a __local pointer takes { count = N }")
                return LocalMemory(table.count * element_type.size)
            if parameter.kind == "buffer" and isinstance(table.values, int | float):
                raise ValueError("a pointer takes a list, a file or { count = N }, not a number")
            array = self._create_array(name, table, element_type)
            if parameter.kind == "image":
                return Image(array, table.channel_order, table.channel_type)
            if parameter.kind == "buffer":
                return array if array.size else None
            if array.nbytes != parameter.size:
                raise ValueError(f"the value has {array.nbytes} bytes, and the parameter {parameter.size}")
            return array.tobytes()

    def _create_array(
        self, name: str, table: _ValueTable, element_type: ElementType, *, allow_other_dtype: bool = False
    ) -> Array:
        if table.file is not None:
            array = self._read_file(table.file, element_type, allow_other_dtype)
        elif table.values is not None:
            array = _convert_numbers(table.values, element_type.dtype)
        else:
            shape = table.shape or ((table.count or 0) * element_type.width,)
            self._reserve_memory(prod(shape) * np.dtype(element_type.dtype).itemsize)
            return _fill_array(prod(shape), element_type.dtype, table.fill, name).reshape(shape)
        if element_type.width > element_type.component_count and array.shape[-1:] == (3,):
            array = np.concatenate([array, np.zeros_like(array[..., :1])], axis=-1)
        if array.size % element_type.width:
            raise ValueError(
                f"its {array.size:,} numbers are not a multiple of the vector width {element_type.width}"
            )
        if table.count not in (None, array.size // element_type.width):
            raise ValueError(
                f"count is {table.count:,}, but it has {array.size // element_type.width:,} elements"
            )
        return array.reshape(table.shape) if table.shape else array

    def _read_file(self, name: str, element_type: ElementType, allow_other_dtype: bool) -> Array:
        path = self._test.get_path(name)
        self._reserve_memory(size := path.stat().st_size)
        if not _is_npy(name):
            if path.suffix.lower() in (".csv", ".txt", ".json", ".npz", ".png"):
                raise ValueError(
                    f"{name} would be read as raw bytes. Convert it to a .npy file, or name it .bin"
                )
            if size % element_type.size:
                raise ValueError(
                    f"{name} has {size:,} bytes, not a multiple of the element size {element_type.size}"
                )
            return np.fromfile(path, element_type.dtype)
        array = self._map_file(name)
        if array.dtype.name != element_type.dtype and not allow_other_dtype:
            raise ValueError(f"{name} holds {array.dtype.name}, and the parameter {element_type.dtype}")
        return np.array(array, array.dtype.name, order="C")

    def _map_file(self, name: str) -> Array:
        array: Array = np.lib.format.open_memmap(self._test.get_path(name), mode="r")
        if array.dtype.kind not in "iuf":
            raise ValueError(f"{name} holds {array.dtype}, not integers or floats")
        return array

    def _reserve_memory(self, size: int) -> None:
        self._allocated_bytes += size
        if self._allocated_bytes > self._max_memory:
            raise ValueError(f"the buffers need more than max_memory ({self._max_memory:,} bytes)")

    def _parse_table(self, key: str, name: str, value: Any) -> _ValueTable:
        if not isinstance(value, dict):
            return _ValueTable(file=value) if isinstance(value, str) else _ValueTable(values=value)
        table = convert(value, _ValueTable, f"{self._test.key}{key}.{name}.")
        has_data = [data for data in ("values", "file") if data in value]
        with self._prefix_errors(key, name):
            if len(has_data) + ("fill" in value) > 1:
                raise ValueError("only one of values, file and fill may be given")
            if not has_data and table.count is None and table.shape is None:
                raise ValueError("the table needs count, shape, values or file")
        return table

    @contextmanager
    def _prefix_errors(self, key: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"{self._test.key}{key}.{name}: {error.filename}: {error.strerror}.") from error
        except (ValueError, OverflowError, EOFError) as error:
            raise UsageError(f"{self._test.key}{key}.{name}: {error}.") from error


def _parse_type(type_name: str) -> ElementType:
    if not (match := _TYPE_NAME.fullmatch(type_name)):
        raise ValueError(f"type '{type_name}' is not an OpenCL scalar or vector type, such as float4")
    return ElementType(SCALAR_DTYPES[match[1]], int(match[2] or 1))


def _get_declared_type(parameter: Parameter) -> ElementType | None:
    if parameter.dtype is None:
        return None
    is_three = parameter.width == 4 and (parameter.type_name or "").rstrip("* ").endswith("3")
    return ElementType(parameter.dtype, 3 if is_three else parameter.width)


def _is_npy(name: str | None) -> bool:
    return name is not None and name.lower().endswith(".npy")


def _convert_numbers(values: Any, dtype: str) -> Array:
    numbers = np.array(values, object, ndmin=1)
    is_float = np.dtype(dtype).kind == "f"
    for number in numbers.flat:
        if not isinstance(number, int | float if is_float else int):
            raise ValueError(f"{number!r} is not {'a number' if is_float else 'an integer'}")
    with np.errstate(over="ignore"):
        array = numbers.astype(dtype)
    if is_float and np.any(np.isinf(array) & np.isfinite(numbers.astype(float))):
        raise ValueError(f"a value is out of the range of {dtype}")
    return array


def _fill_array(size: int, dtype: str, fill: float | str, name: str) -> Array:
    if fill == "range":
        return np.arange(size).astype(dtype)
    if fill != "random":
        return np.full(size, _convert_numbers(fill, dtype)[0])
    # NumPy keeps the raw output of a bit generator stable across releases, unlike its distributions.
    bits: Array = np.random.PCG64(zlib.crc32(name.encode())).random_raw(size)
    if np.dtype(dtype).kind != "f":
        return bits.astype(dtype)
    precision = np.finfo(np.dtype(dtype)).nmant + 1
    values: Array = (bits >> (64 - precision)) / 2.0**precision
    return values.astype(dtype)
