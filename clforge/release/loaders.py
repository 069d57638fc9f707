"""The loaders of a release. The Python module reads the index; the C header holds it as tables."""

import re
from collections.abc import Iterable, Iterator, Mapping
from string import Template

from clforge.files import read_text
from clforge.release.index import Candidate, Index
from clforge.resources import TEMPLATES

_BYTE_LITERALS = [f"{byte}," for byte in range(256)]
_BYTES_PER_LINE = 64


def render_loaders(index: Index, files: Mapping[str, bytes], *, embed: bool) -> dict[str, bytes]:
    """By file name. The template of the header is plain C whose names start with `release_`."""
    if not index.has_loaders:
        return {}
    template = _apply_prefix(read_text(TEMPLATES / "loader" / "loader.h"), index.name)
    tables = "\n".join(_TableWriter(index, files if embed else None).iter_lines())
    header = Template(template).substitute(tables=tables, embedded=int(embed))
    return {
        f"{index.name}_kernels.h": header.encode(),
        f"{index.name}_kernels.py": read_text(TEMPLATES / "loader" / "loader.py").encode(),
    }


def render_bundle_header(name: str, bundles: Mapping[str, bytes]) -> bytes:
    """A C header with a table of the bundles, each ready for hipModuleLoadData."""
    arrays = (
        f"alignas(8) static const unsigned char {name}_bundle_{index}[] = {{{_format_bytes(data)}}};\n"
        for index, data in enumerate(bundles.values())
    )
    rows = (
        f"    {{{_format_c_string(file)}, {name}_bundle_{index}, sizeof {name}_bundle_{index}}},\n"
        for index, file in enumerate(bundles)
    )
    template = Template(_apply_prefix(read_text(TEMPLATES / "loader" / "bundles.h"), name))
    return template.substitute(arrays="".join(arrays), rows="".join(rows)).encode()


def _format_bytes(data: bytes) -> str:
    """Numbers, because compilers limit the length of a string."""
    lines = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    return "".join("\n" + "".join(map(_BYTE_LITERALS.__getitem__, line)) for line in lines)


def _apply_prefix(text: str, name: str) -> str:
    return re.sub(r"\b(release|RELEASE)_", lambda m: f"{name if m[1].islower() else name.upper()}_", text)


def _format_c_string(text: str) -> str:
    """Octal escapes end after three digits, and a question mark could start a trigraph."""
    return (
        '"' + re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], text.encode()).decode() + '"'
    )


class _TableWriter:
    """Each list ends with a null entry, since C has no empty array."""

    def __init__(self, index: Index, embedded: Mapping[str, bytes] | None) -> None:
        self._index, self._embedded = index, embedded
        self._prefix = f"{index.name}_"
        self._arrays: dict[tuple[str, str], str] = {}
        self._arrays_by_digest: dict[str, str] = {}

    def iter_lines(self) -> Iterator[str]:
        index, prefix = self._index, self._prefix
        programs = []
        for name, program in index.programs.items():
            candidates = self._add_rows("candidate", map(self._format_candidate, program.candidates))
            routes = self._add_rows(
                "route",
                (
                    f"{_format_c_string(device)}, {self._add_array('int', ', '.join(map(str, (*order, -1))))}"
                    for device, order in program.routes.items()
                ),
                end="NULL, NULL",
            )
            selectable = self._add_strings(
                sorted({key for candidate in program.candidates for key in candidate.defines})
            )
            defines = ", ".join(
                (selectable, *map(self._add_strings, (program.matrix, program.false_defines)))
            )
            programs.append(f"    {{{_format_c_string(name)}, {candidates}, {routes}, {defines}}},")
        for (item_type, items), array in self._arrays.items():
            yield f"static {item_type} const {array}[] = {{{items}}};"
        yield f"static const {prefix}program {prefix}programs[] = {{"
        yield from (*programs, "    {NULL, NULL, NULL, NULL, NULL, NULL}};")
        drivers = (
            f"{{{_format_c_string(driver.kind)}, {_format_c_string(driver.marker)}}}"
            for driver in index.drivers
        )
        yield f"static const {prefix}driver {prefix}drivers[] = {{{', '.join(drivers)}}};"

    def _format_candidate(self, candidate: Candidate) -> str:
        file = self._index.files[candidate.file]
        fields = (
            int(candidate.kind == "source"),
            _format_c_string(candidate.variant),
            _format_c_string(candidate.file),
            self._add_strings(f"{name}={value}" for name, value in candidate.defines.items()),
            self._add_strings(candidate.kernels),
            self._add_strings(candidate.drivers),
            candidate.address_bits or 0,
            f"{candidate.lds_bytes}UL",
            _format_c_string(candidate.options),
            self._add_strings(candidate.prelude.splitlines(keepends=True)),
            f"{file.size}UL",
            f"{file.crc32}UL",
            self._add_data(candidate.file),
        )
        return ", ".join(map(str, fields))

    def _add_data(self, name: str) -> str:
        if self._embedded is None:
            return "NULL"
        digest, data = self._index.files[name].sha256, self._embedded[name]
        if digest not in self._arrays_by_digest:
            self._arrays_by_digest[digest] = self._add_array("unsigned char", _format_bytes(data))
        return self._arrays_by_digest[digest]

    def _add_strings(self, texts: Iterable[str]) -> str:
        return self._add_array("const char *", ", ".join([*map(_format_c_string, texts), "NULL"]))

    def _add_rows(self, item_type: str, rows: Iterable[str], end: str | None = None) -> str:
        items = "".join(f"\n    {{{row}}}," for row in (*rows, *filter(None, [end])))
        return self._add_array(self._prefix + item_type, items) if items else "NULL"

    def _add_array(self, item_type: str, items: str) -> str:
        return self._arrays.setdefault((item_type, items), f"{self._prefix}table_{len(self._arrays)}")
