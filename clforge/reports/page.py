"""The HTML page. This module serializes the data, and the scripts in templates/report render it."""

import hashlib
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec
from jinja2 import Environment
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from clforge.builds.build_set import BuildSet
from clforge.formats.occupancy import count_arch_vgprs
from clforge.isa.occupancy import explain_occupancy
from clforge.model.binary import Kernel
from clforge.model.finding import Finding
from clforge.model.manifest import Build, Outcome
from clforge.model.target import Target
from clforge.reports.grouping import FindingGroup, group_similar_findings
from clforge.reports.platforms import iter_platforms
from clforge.reports.reproduction import format_build_command, format_compiler_command
from clforge.reports.sources import Sources
from clforge.reports.test_summary import summarize_tests
from clforge.resources import TEMPLATES

# A script's constants can use those of the scripts before it.
_SCRIPTS = (
    *("core", "data", "address", "widgets", "query", "gpus", "matrix", "overview", "findings", "cell"),
    *(
        "tests",
        "changes",
        "kernels",
        "kernel",
        "isa/virtual-list",
        "isa/listing",
        "isa/pressure",
        "isa/source",
    ),
    *("isa/flow", "isa/rga", "isa/align", "isa/comparison", "isa/view", "main"),
)
_CONTEXT_LINES = 2
_MAX_LINE_LENGTH = 240
_MAX_NOSCRIPT_FINDINGS = 100
_ANONYMOUS_TARGET_FIELDS = dict.fromkeys(
    (
        "name",
        "mach",
        "architectures",
        "features",
        "runtimes",
        "codenames",
        "device_names",
        "products",
        "first_llvm",
        "unverified",
    )
)


class _BuildSettings(Struct, frozen=True):
    project: str
    timeout: float
    max_memory: int


def encode_blob(data: bytes, level: int = 6) -> str:
    """Compress JSON. Base64 prevents user text from closing the enclosing element."""
    return b64encode(zlib.compress(data, level)).decode()


class Page:
    def __init__(self, build_set: BuildSet) -> None:
        self._build_set, self._sources = build_set, Sources(build_set)
        self._shared: dict[Hashable, int] = {}
        self._kernel_table_indices: dict[object, int] = {}
        self._kernel_tables: list[list[tuple[object, ...]]] = []
        self._explanation_indices: dict[tuple[bytes, Kernel], int] = {}
        self._limit_keys: dict[str, bytes] = {}  # equal for processors with equal limits

    def render(self, extra_data: Mapping[str, object], blobs: Sequence[str] = ()) -> str:
        """Render the page with `extra_data`. `blobs` end the file, and a view decodes them on demand."""
        build_set = self._build_set
        groups = group_similar_findings(build_set.cells, self._sources)
        index_by_cell_id = {cell.id: index for index, cell in enumerate(build_set.cells)}
        name = _replace_surrogates(build_set.builds[0].project.name)
        data = {
            "name": name,
            "verdict": build_set.verdict,
            "scope": build_set.scope,
            "status_summary": build_set.status_summary,
            "passed": build_set.passed,
            "problems": build_set.problems,
            "versions": sorted({build.manifest.clforge for build in build_set.builds}),
            "seconds": sum(build.manifest.seconds for build in build_set.builds),
            "runtimes": build_set.runtimes,
            "targets": dict(build_set.catalog),
            "source_programs": list(filter(build_set.ships_source, build_set.programs)),
            "cells": self.serialize_cells(build_set),
            "findings": [self._serialize_group(group, index_by_cell_id) for group in groups],
            "coverage": [
                platform._asdict() | {"groups": self._intern(platform.groups)}
                for platform in iter_platforms(build_set)
            ],
            "tests": self._serialize_tests(),
            "test_summary": summarize_tests(build_set.test_results),
            "kernel_fields": (*Kernel.__struct_fields__, "arch_vgprs", "explanation"),
            "kernel_tables": self._kernel_tables,
            "shared": list(self._shared),
            **extra_data,
        }
        script = "".join(_read_asset(f"{name}.js") for name in _SCRIPTS)
        return (
            Environment(autoescape=True)
            .from_string(_read_asset("page.html"))
            .render(
                name=name,
                build_set=build_set,
                groups=groups[:_MAX_NOSCRIPT_FINDINGS],
                style=_read_asset("style.css"),
                script=script,
                script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
                data=encode_blob(msgspec.json.encode(data), level=1),
                blobs=blobs,
            )
        )

    def serialize_cells(self, build_set: BuildSet) -> list[dict[str, Any]]:
        """Replace values that many cells share with indices into the page's shared tables."""
        served_by: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for row in build_set.coverage:
            for cell_id in row.candidates:
                served_by[cell_id][row.runtime] = row.served_by
        runtimes = build_set.runtimes
        settings = {id(build): self._intern(_get_settings(build)) for build in build_set.builds}

        def serialize_cell(cell: Outcome, build: Build) -> dict[str, Any]:
            return asdict(cell) | {
                **dict.fromkeys(("recipe", "findings", "command")),
                "passed": cell.passed,
                "build": settings[id(build)],
                "verdicts": self._intern(cell.verdicts),
                "served_by": self._intern(frozendict(served_by[cell.id])),
                "log": self._intern(cell.log),
                "kernels": self._intern_kernels(cell, build_set.get_target(cell)),
                "build_command": format_build_command(build.manifest, cell, runtimes),
                "compiler_command": format_compiler_command(cell),
            }

        return [serialize_cell(cell, build_set.build_by_cell_id[cell.id]) for cell in build_set.cells]

    def _intern(self, value: Hashable) -> int:
        return self._shared.setdefault(value, len(self._shared))

    def _intern_kernels(self, cell: Outcome, gpu: Target) -> int:
        if gpu.name not in self._limit_keys:
            self._limit_keys[gpu.name] = msgspec.json.encode(replace(gpu, **_ANONYMOUS_TARGET_FIELDS))
        index = self._kernel_table_indices.setdefault(
            (self._limit_keys[gpu.name], cell.kernels), len(self._kernel_tables)
        )
        if index == len(self._kernel_tables):
            self._kernel_tables.append([self._serialize_kernel(kernel, gpu) for kernel in cell.kernels])
        return index

    def _serialize_kernel(self, kernel: Kernel, gpu: Target) -> tuple[object, ...]:
        key = (
            self._limit_keys[gpu.name],
            replace(kernel, name="", demangled_name=None, code_bytes=None, arguments=()),
        )
        if key not in self._explanation_indices:
            self._explanation_indices[key] = self._intern(explain_occupancy(kernel, gpu))
        fields = astuple(replace(kernel, arguments=self._intern(kernel.arguments)))
        return *fields, count_arch_vgprs(kernel, gpu), self._explanation_indices[key]

    def _serialize_group(self, group: FindingGroup, index_by_cell_id: dict[str, int]) -> dict[str, object]:
        messages = [
            (text, [index_by_cell_id[cell.id] for cell in cells])
            for text, cells in group.cells_by_message.items()
        ]
        return {
            **self._serialize_finding(group.finding, group.cells[0]),
            "id": group.id,
            "messages": messages,
        }

    def _serialize_finding(self, finding: Finding, cell: Outcome) -> frozendict[str, object]:
        file, line = finding.file, finding.line
        lines = self._sources.read_lines(cell, file) if file and line else []
        first = max(1, (line or 0) - _CONTEXT_LINES)
        excerpt = (lines or [])[first - 1 : (line or 0) + _CONTEXT_LINES]
        is_stale = lines is None and file in self._sources.get_inputs(cell)
        return frozendict(
            asdict(finding),
            excerpt=tuple((number, text[:_MAX_LINE_LENGTH]) for number, text in enumerate(excerpt, first)),
            excerpt_error=f"The source is not shown: {file} has changed or moved since the build."
            if is_stale
            else None,
        )

    def _serialize_tests(self) -> list[dict[str, object]]:
        cell_by_id = {cell.id: cell for cell in self._build_set.cells}
        return [
            asdict(result)
            | {
                "findings": self._intern(
                    tuple(self._serialize_finding(f, cell_by_id[result.cell]) for f in result.findings)
                )
            }
            for result in self._build_set.test_results
        ]


def _get_settings(build: Build) -> _BuildSettings:
    return _BuildSettings(
        _replace_surrogates(str(build.project)), build.manifest.timeout, build.manifest.max_memory
    )


def _replace_surrogates(path: str) -> str:
    return path.encode(errors="replace").decode()


def _read_asset(name: str) -> str:
    return (TEMPLATES / "report" / name).read_text(encoding="utf-8")
