"""The record of the inputs of a build."""

import os
from pathlib import Path

import msgspec
import pytest

from clforge.cache.inputs import InputTracker
from clforge.model.inputs import Inputs
from tests.building import write


def record_inputs(files, directories=()):
    inputs = InputTracker(Path.cwd()).record_inputs(files, directories)
    return msgspec.json.decode(msgspec.json.encode(inputs), type=Inputs)


def is_current(inputs):
    return InputTracker(Path.cwd()).is_current(inputs)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(InputTracker, "_is_new", lambda self, signature: False)


@pytest.mark.parametrize("name_pattern", ["m{0}/h{0}.h", "m{0}/../common/h{0}.h"])
def test_record_and_lookup_are_linear_in_the_number_of_directories(name_pattern, monkeypatch):
    files = [name_pattern.format(index) for index in range(200)]
    for index, file in enumerate(files):
        Path(f"m{index}").mkdir()
        write(os.path.normpath(file), "")
    inputs = record_inputs(files, [f"m{index}" for index in range(200)])
    calls, resolve_path = [], InputTracker.resolve_path
    monkeypatch.setattr(
        InputTracker, "resolve_path", lambda *arguments: calls.append(1) or resolve_path(*arguments)
    )
    assert is_current(inputs)
    assert len(calls) < 30 * len(files)
    assert len(msgspec.json.encode(inputs)) < 500 * len(files)
    write("m7/h150.h", "")
    assert not is_current(inputs)


@pytest.mark.parametrize("name", ["a\u3000b.h", "a\nb.h", "a\\b.h", os.fsdecode(b"\xff.h"), "\uf7ff.h"])
def test_is_current_detects_edits_and_shadowing_for_any_name(name):
    write(f"late/{name}", "1")
    inputs = record_inputs([f"late/{name}"], ["early", "late"])
    assert is_current(inputs)
    write(f"early/{name}", "1")
    assert not is_current(inputs)
    Path(f"early/{name}").unlink()
    write(f"late/{name}", "2")
    assert not is_current(inputs)


def test_is_current_ignores_unrelated_files():
    write("inc/h.h", "")
    inputs = record_inputs(["inc/h.h"], ["inc"])
    for name in ("other.h", "inc/other.h", "unsearched/h.h"):
        write(name, "")
    Path("h.h").mkdir()
    assert is_current(inputs)
