"""Files of format 1, as the first clforge wrote them. Never write them again: later versions must open them."""

import json
import shutil

import jsonschema
import msgspec
import pytest

import clforge
from clforge.release.index import decode_index
from tests.release_support import import_file, unpack_archive
from tests.support import ROOT

STORED = ROOT / "tests" / "fixtures" / "format-1"


def values(document, path=()):
    if isinstance(document, dict | list):
        for key, child in document.items() if isinstance(document, dict) else enumerate(document):
            yield from values(child, (*path, key))
    else:
        yield path, document


@pytest.mark.parametrize(
    ("name", "schema", "read"),
    [
        ("manifest.json", "manifest.json", lambda file: clforge.load_build(file).manifest),
        ("index.json", "release-index.json", lambda file: decode_index(file.read_bytes())),
    ],
)
def test_every_stored_value_is_still_read(name, schema, read):
    stored = json.loads((STORED / name).read_text())
    current = json.loads(msgspec.json.encode(read(STORED / name)))
    assert set(values(stored)) - set(values(current)) == set()
    jsonschema.validate(stored, json.loads((ROOT / "clforge" / "schemas" / schema).read_text()))


def test_todays_loader_chooses_from_the_stored_index():
    loader = import_file(ROOT / "templates" / "loader" / "loader.py")
    for device, choice in {
        ("gfx906:sramecc+:xnack-", "(HSA1.1,LC)", 64, 65536): (False, "fast"),
        ("gfx906:sramecc+:xnack-", "(HSA1.1,LC)", 64, 32768): (False, "small"),
        ("gfx906", "(PAL,HSAIL)", 64, 32768): (True, "small"),
    }.items():
        assert loader.select(loader.Device(*device), "histogram", folder=STORED)[:2] == choice


def test_a_stored_archive_opens_completely(tmp_path):
    stored = shutil.copy(STORED / "release.zip", tmp_path / "old.zip")
    assert [file.passed for file in clforge.inspect_release(stored)] == [True] * 3
    loader = import_file(ROOT / "templates" / "loader" / "loader.py")
    device = loader.Device("gfx1010:xnack-", "(PAL,LC)", 64, 32768)
    assert loader.select(device, "histogram", folder=unpack_archive(stored)).file.endswith(
        "small-gfx1010-64.hsaco"
    )
