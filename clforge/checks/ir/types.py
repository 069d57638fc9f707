"""The sizes and offsets of IR types on amdgcn."""

import re

from msgspec import Struct

_SCALAR_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "fp128": 16, "ptr3": 4, "ptr5": 4}
_OPENING, _CLOSING = "([{<", ")]}>"
_QUOTED_TYPE = re.compile(r'%"((?:struct|class|union)\.[^"]*)"')


class Layout(Struct, frozen=True):
    size: int
    alignment: int
    element: str = ""  # of an array
    count: int = 0
    fields: tuple[tuple[int, str], ...] = ()  # the offsets and types of a struct


def shorten_pointer_types(text: str) -> str:
    """IR with `ptr3` for `ptr addrspace(3)`, so that every scalar type is one token."""
    for space in "1345":
        text = text.replace(f"ptr addrspace({space})", f"ptr{space}")
    return text


def escape_type_names(text: str) -> str:
    """IR with `%struct.A$3c$20` for `%"struct.A< "`, so that the name of a C++ type is one token."""
    return _QUOTED_TYPE.sub(lambda name: "%" + re.sub(r"[^\w.]", _escape_character, name[1]), text)


def _escape_character(match: re.Match[str]) -> str:
    return f"${ord(match[0]):02x}"


def split_list(text: str) -> list[str]:
    """The items of a comma list, whose items may hold lists in brackets."""
    parts = text.split(", ")
    if not re.search(r"[(\[{<]", text):
        return parts
    items: list[list[str]] = []
    depth = 0
    for part in parts:
        if depth:
            items[-1].append(part)
        else:
            items.append([part])
        depth += sum(map(part.count, _OPENING)) - sum(map(part.count, _CLOSING))
    return [", ".join(item) for item in items]


def parse_leading_type(text: str) -> str:
    """The type at the start of `[2 x i32] [i32 1, i32 2]`."""
    if text[0] not in _OPENING:
        return text.partition(" ")[0].rstrip(",")
    depth = 0
    for bracket in re.finditer(r"[\[\]{}<>]", text):
        depth += 1 if bracket[0] in _OPENING else -1
        if depth == 0:
            break
    return text[: bracket.end()]


class TypeLayouts(dict[str, Layout]):
    """Layouts by the text of a type, computed on first use."""

    def __init__(self, header: str) -> None:
        self._named = dict(re.findall(r"\n(%\S+) = type (.*)", header))

    def __missing__(self, name: str) -> Layout:
        self[name] = self._compute_layout(shorten_pointer_types(self._named.get(name, name)))
        return self[name]

    def get_access_size(self, name: str) -> int:
        """The bytes that a load or a store covers. An `i24` has a size of 4, but its last byte is padding."""
        return (int(name[1:]) + 7) // 8 if name[0] == "i" else self[name].size

    def _compute_layout(self, text: str) -> Layout:
        if text.startswith(("{", "<{")):
            return self._compute_struct_layout(text)
        if text[0] in "[<":
            count, _, element = text[1:-1].partition(" x ")
            size = int(count) * self[element].size
            if text[0] == "[":
                return Layout(size, self[element].alignment, element, int(count))
        elif text[0] == "i":
            size = self.get_access_size(text)
        else:
            size = _SCALAR_BYTES.get(text, 8)
        size = 1 << (size - 1).bit_length()
        return Layout(size, min(size, 8) if text[0] == "i" else size)

    def _compute_struct_layout(self, text: str) -> Layout:
        packed = text[0] == "<"
        members = text[2:-2].strip() if packed else text[1:-1].strip()
        offset, max_alignment, fields = 0, 1, []
        for member in split_list(members) if members else ():
            alignment = 1 if packed else self[member].alignment
            offset += -offset % alignment
            fields.append((offset, member))
            offset += self[member].size
            max_alignment = max(max_alignment, alignment)
        return Layout(offset + -offset % max_alignment, max_alignment, fields=tuple(fields))
