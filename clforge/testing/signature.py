"""Reads the types of a HIP kernel's parameters from its mangled name, because the metadata has none."""

import re

from msgspec.structs import replace

from clforge.emulator.loader import Parameter
from clforge.source.names import demangle

# `char` is omitted, since a `char *` often points to data of another type.
_DTYPES = {
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
}
_PARAMETER_LIST = re.compile(r"\(([^()]*)\)$")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_SCALAR_OR_POINTER = re.compile(r"(.*?)(?: const| volatile)*\*?")


def add_signature_types(parameters: tuple[Parameter, ...], symbol: str) -> tuple[Parameter, ...]:
    """Sets `dtype` for each scalar and each pointer to one. An `extern "C"` symbol has no types."""
    match = _PARAMETER_LIST.search(demangle(symbol) or "")
    text = match[1] if match else ""
    while _TEMPLATE_ARGUMENTS.search(text):
        text = _TEMPLATE_ARGUMENTS.sub("[]", text)
    type_names = text.split(", ")
    if len(type_names) != len(parameters):
        return parameters
    return tuple(map(_add_type, parameters, type_names, strict=True))


def _add_type(parameter: Parameter, type_name: str) -> Parameter:
    match = _SCALAR_OR_POINTER.fullmatch(type_name)
    dtype = _DTYPES.get(match[1]) if match else None
    return replace(parameter, type_name=type_name, dtype=dtype) if dtype else parameter
