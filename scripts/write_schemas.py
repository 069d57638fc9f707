"""Writes those files of clforge/schemas that follow from the types of their documents."""

from typing import TypedDict

import msgspec

from clforge.cache.store import CacheInfo
from clforge.llvm.discovery import Candidate
from clforge.model.manifest import Manifest
from clforge.model.target import Target
from clforge.model.test_results import TestResults
from clforge.release.index import Index
from clforge.release.packaging import Release
from clforge.resources import PACKAGE
from clforge.tuning.results import IsaReport


class Targets(TypedDict):
    targets: list[Target]


class Toolchains(TypedDict):
    toolchains: list[Candidate]


DOCUMENTS = {
    "manifest": Manifest,
    "package": Release,
    "release-index": Index,
    "targets": Targets,
    "toolchains": Toolchains,
    "cache": CacheInfo,
    "tests": TestResults,
    "isa": IsaReport,
}


def schema(name):
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(DOCUMENTS[name]))) + b"\n"


if __name__ == "__main__":
    for name in DOCUMENTS:
        (PACKAGE / "schemas" / f"{name}.json").write_bytes(schema(name))
