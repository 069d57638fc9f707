"""Debug information: source-level names, types and lines."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from clforge.checks.results import Location
from clforge.model.finding import Step

_FIELD = r'(\w+): ("[^"]*"|[^,)]+)'


def unquote(text: str) -> str:
    """A name or string of the IR, which writes unusual bytes as `\\XX`."""
    text = text.strip('"')
    if "\\" not in text:
        return text
    escape = rb"\\(\\|[0-9A-F]{2})"
    data = re.sub(escape, lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return data.decode(errors="replace")


class DebugNode:
    """One metadata node, such as `!DIBasicType(name: "int", size: 32)`."""

    def __init__(self, info: DebugInfo, text: str) -> None:
        self._info = info
        self.text = text
        self._fields: dict[str, str] = dict(re.findall(_FIELD, text))

    def __getitem__(self, field: str) -> str:
        return unquote(self._fields.get(field, ""))

    def get_number(self, field: str) -> int:
        return int(self[field]) if self[field].isdigit() else 0

    def get_link(self, field: str) -> DebugNode | None:
        return self._info.get_node(self[field]) if self[field].startswith("!") else None

    def get_links(self, field: str) -> list[DebugNode]:
        """The nodes of a field that holds a list."""
        items = self.get_link(field)
        return [self._info.get_node(item) for item in re.findall(r"!\d+", items.text)[1:]] if items else []

    def iter_bases(self) -> Iterator[DebugNode]:
        """This type, then its aliased, element or pointee type, recursively."""
        node: DebugNode | None = self
        while node:
            yield node
            node = node.get_link("baseType")

    def list_members(self) -> list[DebugNode]:
        """Of a struct or a union, or of the elements of an array of them."""
        for base in self.iter_bases():
            if base["tag"] == "DW_TAG_pointer_type":
                break
            if base["tag"] in ("DW_TAG_structure_type", "DW_TAG_union_type", "DW_TAG_class_type"):
                return base.get_links("elements")
        return []

    def describe(self) -> str:
        return f"{self['name']} {self.location}"

    def create_step(self) -> Step:
        return Step(*self.location, f"{self['name']} is declared here")

    @property
    def size_bytes(self) -> int:
        return next((size for base in self.iter_bases() if (size := base.get_number("size"))), 0) // 8

    @cached_property
    def file(self) -> str:
        if file := self.get_link("file"):
            return file.file
        scope = self.get_link("scope")
        return scope.file if scope else self._info.normalize_path(self["filename"])

    @property
    def location(self) -> Location:
        return self.file, self.get_number("line")


class DebugInfo:
    def __init__(self, text: str, normalize_path: Callable[[str], str]) -> None:
        self.text = text
        self.normalize_path = normalize_path
        self._lines = text.split("\n")  # LLVM numbers the nodes in order, one a line
        self._nodes: dict[str, DebugNode] = {}

    def get_node(self, reference: str) -> DebugNode:
        if reference not in self._nodes:
            self._nodes[reference] = DebugNode(self, self._lines[int(reference[1:])])
        return self._nodes[reference]

    def get_alias_type(self, tag: str) -> str:
        """The accessed type of a `!tbaa` tag, such as `int` for both `int` and `uint`."""
        access_type = re.findall(r"!\d+", self.get_node(tag).text)[2]
        return self.get_node(access_type).text.split('"')[1]

    def find_attached(self, line: str, kind: str = "dbg") -> DebugNode | None:
        """The node that a line of IR names after `!dbg`."""
        match = re.search(rf"!{kind} (!\d+)", line)
        return self.get_node(match[1]) if match else None

    def iter_declarations(self) -> Iterator[DebugNode]:
        """Every variable, parameter, member and function."""
        kinds = r"(?m)^(!\d+) = (?:distinct )?!DI(?:\w+Variable\(|Subprogram|DerivedType\(tag: DW_TAG_member)"
        return map(self.get_node, re.findall(kinds, self.text))
